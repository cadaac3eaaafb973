"""`status` and `snapshots`."""

from datetime import datetime
from operator import attrgetter
from typing import Any

import aiohttp
import msgspec

from hooklake.output import OutputFormat, counted, note, printable, write_rows
from hooklake.receiver.stats import ReceiverStats
from hooklake.shared.errors import InputError
from hooklake.shared.lake import Lake
from hooklake.shared.prefetch import overlapped
from hooklake.status.report import (
    SourceStatus,
    format_duration,
    format_size,
    from_epoch,
    gather_status,
)


async def status(lake: Lake, name: str | None, format: OutputFormat) -> None:
    replica = await _local_replica(lake)
    statuses = await gather_status(lake, lake.sources(name), replica)
    records = list(map(_record, statuses))
    if format is not OutputFormat.TABLE:
        write_rows(
            format, list(records[0]) if records else [], [[*each.values()] for each in records]
        )
        return
    for each, record in zip(statuses, records, strict=True):
        _print_status(each, record["warnings"])
    admin = lake.config.receiver.admin_listen
    note(f"* from the receiver at {admin} alone" if replica else f"No receiver answers at {admin}.")


def _record(status: SourceStatus) -> dict[str, Any]:
    stats, state = status.stats, status.state
    return {
        "source": status.name,
        "state": status.findings[0].title if status.findings else "receiving",
        "url": status.url,
        "view": status.view,
        "last_event_at": status.last_event_at,
        "events": status.events,
        "duplicates": status.duplicates,
        "differing_duplicates": state and state.differing,
        "lag_seconds": round(status.lag.total_seconds()),
        "storage_bytes": status.storage_bytes,
        "snapshot": state and state.snapshot.id,
        "typed_columns": state and len(state.schema.live),
        "replies": stats and stats.replies,
        "problems": stats and stats.problems,
        "refusals": stats and stats.refusals,
        "spool_bytes": stats and status.spool_bytes,
        "warnings": [f"{finding.title}: {finding.detail}" for finding in status.findings],
    }


def _print_status(status: SourceStatus, warnings: list[str]) -> None:
    last, stats = status.last_event_at, status.stats
    lines = [("!", warning) for warning in warnings]
    lines += [
        ("last event", f"{format_duration(status.now - last)} ago" if last else "never"),
        (
            "compacted",
            f"{counted(status.events, 'event')}, {status.duplicates:,} duplicates hidden, "
            f"{format_size(status.storage_bytes)}",
        ),
        ("last 30 days", _sparkline(status.events_by_day(30))),
        ("lag", format_duration(status.lag)),
        ("typed columns", str(len(status.state.schema.live) if status.state else 0)),
    ]
    if stats:
        replies = ", ".join(f"{count:,} {outcome}" for outcome, count in stats.replies.items())
        lines += [
            ("last hour *", _sparkline(status.events_by_minute(60))),
            ("replies *", replies or "none"),
            ("problems *", f"{stats.problems:,} {stats.last_problem or ''}"),
            ("spool *", format_size(status.spool_bytes)),
            *(
                ("refused *", f"{from_epoch(each.at):%b %d %H:%M:%S} {each.reason}")
                for each in stats.refusals[-3:]
            ),
        ]
    print(f"{status.name}: {status.url} -> {status.view}")
    for label, value in lines:
        print(f"  {label:<14} {printable(value)}".rstrip())
    print()


def _sparkline(counts: dict[datetime, int]) -> str:
    most = max(counts.values())
    return "".join("▁▂▃▄▅▆▇█"[7 * count // most] if count else "·" for count in counts.values())


async def _local_replica(lake: Lake) -> ReceiverStats | None:
    url = f"{lake.config.receiver.admin_listen.url}/replica"
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(2)) as reply:
            return msgspec.json.decode(await reply.read(), type=ReceiverStats)
    except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
        return None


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
