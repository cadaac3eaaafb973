"""A page of a source's events: the newest that match, each id once."""

import math
from datetime import UTC, timedelta
from operator import attrgetter

import pyarrow as pa
from msgspec.structs import replace

from hooklake.search.scan import Scan
from hooklake.search.terms import Listed, Listing, Query
from hooklake.shared.format.log import SourceLog

PAGE_EVENTS = 50
COLUMNS = list(Listed.__struct_fields__)
NEWEST_FIRST = [("received_at", "descending"), ("event_id", "descending")]

_arrival = attrgetter("received_at", "event_id")


async def list_events(log: SourceLog, query: Query, seconds: float = math.inf) -> Listing:
    """An event that was delivered several times is listed at the last that the query covers."""
    among = "event_id", "event_type", "key"
    scan = Scan(log, await log.latest(), query, among=among, columns=COLUMNS, seconds=seconds)
    events: list[Listed] = []
    for tables in (scan.raw(), scan.compacted()):
        async for rows in tables:
            # One more than a page shows whether there is a next.
            events = _newest(events, rows, PAGE_EVENTS + 1)
            if len(events) > PAGE_EVENTS:
                scan.floor = events[-1].received_at

    older = None
    if unread := scan.coverage.searched_back_to:
        events = [event for event in events if event.received_at > unread]
        older = replace(query, before=unread + timedelta(microseconds=1), before_id="")
    if len(events) > PAGE_EVENTS:
        *events, _ = events
        older = replace(query, before=events[-1].received_at, before_id=events[-1].event_id)
        scan.coverage.searched_back_to = None
    return Listing(events, older, scan.coverage)


def _newest(known: list[Listed], rows: pa.Table, count: int) -> list[Listed]:
    found: dict[str, Listed] = {}
    for batch in rows.sort_by(NEWEST_FIRST).to_batches(count):
        for row in batch.to_pylist():
            row["received_at"] = row["received_at"].replace(tzinfo=UTC)
            found.setdefault(row["event_id"], Listed(**row))
        if len(found) >= count:
            break
    oldest_first = sorted([*known, *found.values()], key=_arrival)
    latest = {event.event_id: event for event in oldest_first}
    return sorted(latest.values(), key=_arrival, reverse=True)[:count]
