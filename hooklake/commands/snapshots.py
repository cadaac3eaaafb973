"""`snapshots`."""

from operator import attrgetter

from hooklake.output import OutputFormat, write_rows
from hooklake.shared.errors import InputError
from hooklake.shared.lake import Lake
from hooklake.shared.prefetch import overlapped


async def snapshots(lake: Lake, name: str, snapshot_id: int | None, format: OutputFormat) -> None:
    """The snapshots that have not expired, or the files of one."""
    log = lake.log(lake.config.source(name))
    ids = await log.snapshot_ids()
    if snapshot_id is None:
        columns = ["id", "kind", "committed_at", "raw_from", "compacted_from", "schema_id"]
        cells = attrgetter("id", "kind", "committed_at", "raw_from", "merged_until", "schema_id")
        write_rows(format, columns, map(cells, await overlapped(log.snapshot, ids)))
        return
    if snapshot_id not in ids:
        kept = f"it keeps {ids[0]} to {ids[-1]}" if ids else "it has none yet"
        raise InputError(f"{name} has no snapshot {snapshot_id}: {kept}")
    state = await log.state(await log.snapshot(snapshot_id))
    columns = ["key", "rows", "duplicates", "size", "sha256"]
    rows = ([getattr(file, column) for column in columns] for file in state.files)
    write_rows(format, columns, rows, clip=False)
