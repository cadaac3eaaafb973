"""`status`."""

from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import Any

import aiohttp
import msgspec

from hooklake.output import (
    OutputFormat,
    counted,
    format_duration,
    format_size,
    note,
    printable,
    write_rows,
)
from hooklake.shared.lake import Lake
from hooklake.status.findings import Finding
from hooklake.status.model import SourceStatus
from hooklake.status.reader import StatusReader
from hooklake.status.reports import Report
from hooklake.status.services import from_epoch

SHOWN_REFUSALS = 3
UNKNOWN = "unknown"


async def status(lake: Lake, name: str | None, format: OutputFormat) -> None:
    async with aclosing(StatusReader(lake)) as reader:
        found = await reader.read(lake.sources(name), await _local_report(lake))
    if format is OutputFormat.TABLE:
        for each in found.sources:
            print(f"{each.name}: {each.url} -> {each.view}")
            for label, value in _lines(each, all_refusals=bool(name)):
                print(f"  {label:<14} {printable(value)}".rstrip())
            print()
    else:
        records = list(map(_record, found.sources))
        write_rows(format, list(records[0]) if records else [], [[*r.values()] for r in records])
    for finding in found.services.findings:
        note(f"! {printable(_sentence(finding))}")


def _record(status: SourceStatus) -> dict[str, Any]:
    stats, reading, figures = status.stats, status.reading, status.figures
    state = reading.state if reading else None
    return {
        "source": status.name,
        "state": status.health.title,
        "url": status.url,
        "view": status.view,
        "last_event_at": status.last_event_at,
        "events": figures and figures.events,
        "raw_events": reading and reading.raw_by_day.total(),
        "duplicates": state and state.duplicates,
        "differing_duplicates": state and state.differing,
        "lag_seconds": figures and round(figures.lag.total_seconds()),
        "storage_bytes": state and state.size,
        "snapshot": state and state.snapshot.id,
        "typed_columns": state and len(state.schema.live),
        "replies": stats and stats.replies,
        "problems": stats and stats.problems,
        "refusals": stats and stats.refusals,
        "spool_bytes": status.spool_bytes,
        "quarantine_bytes": reading and reading.quarantine_bytes,
        "warnings": list(map(_sentence, status.findings)),
    }


def _lines(status: SourceStatus, *, all_refusals: bool) -> Iterator[tuple[str, str]]:
    for finding in status.findings:
        yield "!", _sentence(finding)
    last, never = status.last_event_at, "never" if status.figures else UNKNOWN
    yield "last event", f"{format_duration(status.now - last)} ago" if last else never
    yield from _bucket_lines(status)
    if not (stats := status.stats):
        yield "replies", UNKNOWN
        return
    minutes = status.counts_by_minute() or {}
    yield "last hour", _sparkline(counts.events for counts in minutes.values())
    replies = ", ".join(f"{count:,} {outcome}" for outcome, count in stats.replies.items())
    yield "replies", replies or "none"
    yield "problems", f"{stats.problems:,} {stats.last_problem or ''}"
    yield "spool", UNKNOWN if status.spool_bytes is None else format_size(status.spool_bytes)
    for each in stats.refusals[0 if all_refusals else -SHOWN_REFUSALS :]:
        claimed = f"{each.claimed_id}: " if each.claimed_id else ""
        yield "refused", f"{from_epoch(each.at):%b %d %H:%M:%S} {claimed}{each.reason}"


def _bucket_lines(status: SourceStatus) -> Iterator[tuple[str, str]]:
    if not (reading := status.reading):
        yield "events", UNKNOWN
        return
    state, figures = reading.state, reading.figures
    at_least = "at least " * figures.has_uncounted
    yield "events", f"{at_least}{figures.events:,}, of which {reading.raw_by_day.total():,} raw"
    hidden = f"{state.duplicates:,} duplicates hidden"
    yield "compacted", f"{counted(state.events, 'event')}, {hidden}, {format_size(state.size)}"
    yield "last 30 days", _sparkline((status.events_by_day(30) or {}).values())
    yield "lag", format_duration(figures.lag)
    yield "typed columns", str(len(state.schema.live))
    if limit := status.source.quarantine_bytes:
        yield "quarantine", f"{format_size(reading.quarantine_bytes)} of {format_size(limit)}"


def _sentence(finding: Finding) -> str:
    return f"{finding.title}: {finding.detail}"


def _sparkline(values: Iterable[int]) -> str:
    most = max(counts := list(values))
    return "".join("▁▂▃▄▅▆▇█"[7 * count // most] if count else "·" for count in counts)


async def _local_report(lake: Lake) -> Report | None:
    """This is newer than the one in the bucket, and is there while the store is down."""
    url = f"{lake.config.receiver.admin_listen.url}/report"
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(2)) as reply:
            return msgspec.json.decode(await reply.read(), type=Report)
    except aiohttp.ClientError, TimeoutError, msgspec.DecodeError:
        return None
