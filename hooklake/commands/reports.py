"""`status`, `snapshots` and `schema`."""

from datetime import datetime
from typing import Any

import aiohttp
import msgspec

from hooklake.engine import engine_for, fetch
from hooklake.output import Format, counted, note, printable, write_rows
from hooklake.selection import stored_rows
from hooklake.status.report import SourceStatus, at, gather_status, size, span
from receiver.tally import Replica
from shared.errors import InputError
from shared.jsonpath import render_path
from shared.lake import Lake
from shared.names import Names
from shared.sql import identifier, literal
from shared.table.window import DAY, Labels


async def status(lake: Lake, name: str | None, format: Format) -> None:
    replica = await _local_replica(lake)
    statuses = await gather_status(lake, lake.sources(name), replica)
    records = [_record(each) | {"warnings": await _warnings(lake, each)} for each in statuses]
    if format is not Format.TABLE:
        write_rows(
            format, list(records[0]) if records else [], [[*each.values()] for each in records]
        )
        return
    for each, record in zip(statuses, records, strict=True):
        _print_status(each, record["warnings"])
    admin = lake.config.receiver.admin_listen
    note(f"* from the receiver at {admin} alone" if replica else f"No receiver answers at {admin}.")


def _record(status: SourceStatus) -> dict[str, Any]:
    tally, state = status.tally, status.state
    return {
        "source": status.name,
        "state": status.findings[0].title if status.findings else "receiving",
        "url": status.url,
        "view": status.view,
        "last_event_at": status.last_event_at,
        "events": status.events,
        "duplicates": status.duplicates,
        "lag_seconds": round(status.lag.total_seconds()),
        "storage_bytes": status.storage_bytes,
        "snapshot": state and state.snapshot.id,
        "typed_columns": state and len(state.schema.live),
        "replies": tally and tally.replies,
        "problems": tally and tally.problems,
        "refusals": tally and tally.refusals,
        "spool_bytes": tally and status.spool_bytes,
    }


def _print_status(status: SourceStatus, warnings: list[str]) -> None:
    last, tally = status.last_event_at, status.tally
    lines = [("!", warning) for warning in warnings]
    lines += [
        ("last event", f"{span(status.now - last)} ago" if last else "never"),
        (
            "compacted",
            f"{counted(status.events, 'event')}, {status.duplicates:,} duplicates hidden, "
            f"{size(status.storage_bytes)}",
        ),
        ("last 30 days", _sparkline(status.events_by_day(30))),
        ("lag", span(status.lag)),
        ("typed columns", str(len(status.state.schema.live) if status.state else 0)),
    ]
    if tally:
        replies = ", ".join(f"{count:,} {outcome}" for outcome, count in tally.replies.items())
        lines += [
            ("last hour *", _sparkline(status.events_by_minute(60))),
            ("replies *", replies or "none"),
            ("problems *", f"{tally.problems:,} {tally.last_problem or ''}"),
            ("spool *", size(status.spool_bytes)),
            *(
                ("refused *", f"{at(each.at):%b %d %H:%M:%S} {each.reason}")
                for each in tally.refusals[-3:]
            ),
        ]
    print(f"{status.name}: {status.url} -> {status.view}")
    for label, value in lines:
        print(f"  {label:<14} {printable(value)}".rstrip())
    print()


def _sparkline(counts: dict[datetime, int]) -> str:
    most = max(counts.values())
    return "".join("▁▂▃▄▅▆▇█"[7 * count // most] if count else "·" for count in counts.values())


async def _warnings(lake: Lake, status: SourceStatus) -> list[str]:
    warnings = [f"{finding.title}: {finding.detail}" for finding in status.findings]
    if status.state and status.hides_many and not status.view_trouble:
        since = Labels.of(status.state.partitions[-1].last_window - DAY).dt
        rows = await stored_rows(lake, status.source)
        (row,) = await fetch(
            engine_for(lake, status.source.connection),
            "SELECT count(*) - count(DISTINCT event_id) AS differing FROM "
            f"(SELECT DISTINCT event_id, payload FROM {rows} WHERE dt >= {literal(since)}) copies",
        )
        if row["differing"]:
            warnings.append(
                f"{row['differing']:,} hidden events differ from the one shown: "
                f"if they are not retries, fix `id` and run `hooklake rebuild {status.name}`"
            )
    return warnings


async def _local_replica(lake: Lake) -> Replica | None:
    url = f"{lake.config.receiver.admin_listen.url}/replica"
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(2)) as reply:
            return msgspec.json.decode(await reply.read(), type=Replica)
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
        return None


async def snapshots(lake: Lake, name: str, snapshot_id: int | None, format: Format) -> None:
    """The snapshots that have not expired, or the files of one."""
    table = lake.table(lake.config.source(name))
    ids = await table.snapshot_ids()
    if snapshot_id is None:
        columns = ["id", "kind", "committed_at", "raw_from", "compacted_from", "schema_id"]
        found = [await table.snapshot(each) for each in ids]
        write_rows(
            format, columns, ([getattr(each, column) for column in columns] for each in found)
        )
        return
    if snapshot_id not in ids:
        kept = f"it keeps {ids[0]} to {ids[-1]}" if ids else "it has none yet"
        raise InputError(f"{name} has no snapshot {snapshot_id}: {kept}")
    state = await table.state(await table.snapshot(snapshot_id))
    columns = ["key", "rows", "duplicates", "size", "sha256"]
    rows = ([getattr(file, column) for column in columns] for file in state.files)
    write_rows(format, columns, rows, clip=False)


async def schema(lake: Lake, name: str, format: Format) -> None:
    source = lake.config.source(name)
    if not source.typed:
        raise InputError(f"{name} has no typed columns: set typed = true")
    state = await lake.table(source).latest()
    fields, rows = state.schema.live, []
    if fields:
        # Over the last week that has events, so that the answer is quick however old the source.
        recent = (
            state.partitions[-1].last_window - 7 * DAY
            if state.partitions
            else state.snapshot.raw_from
        )
        counts = ", ".join(f"count({identifier(field.name)}) AS {field.stored}" for field in fields)
        (filled,) = await fetch(
            engine_for(lake, source.connection),
            f"SELECT count(*) AS events, {counts} FROM {Names.of(name).typed} "
            f"WHERE compacted AND dt >= {literal(Labels.of(recent).dt)}",
        )
        for field in fields:
            share = round(filled[field.stored] / filled["events"], 4) if filled["events"] else None
            rows.append(
                [field.name, field.type.sql.lower(), render_path(field.path), share, field.pinned]
            )
    write_rows(format, ["name", "type", "path", "filled", "pinned"], rows, clip=False)
