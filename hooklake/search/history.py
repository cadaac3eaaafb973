"""One event, with every delivery of it."""

import math
from datetime import UTC
from typing import Any

import pyarrow as pa

from hooklake.compactor.duplicates import SeenIds
from hooklake.compactor.hashes import with_hashes
from hooklake.search.content import content_of
from hooklake.search.scan import Scan
from hooklake.search.terms import EventHistory, Query, StoredDelivery
from hooklake.shared.errors import Damaged
from hooklake.shared.event import Body, Event
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.payload.reader import content_filter

# A wrong `id` setting can give one id to every event. Past these limits, the oldest are kept.
MAX_DELIVERIES = 200
MAX_BYTES = 64 * 2**20
COLUMNS = [*Event.__struct_fields__, "window_start", "duplicate"]


async def event_history(
    log: SourceLog, event_id: str, *, room: int, seconds: float = math.inf
) -> EventHistory:
    """`room` is for the characters of the contents, all together."""
    state = await log.latest()
    scan = Scan(log, state, Query(event_id), among=["event_id"], columns=COLUMNS, seconds=seconds)
    rows, found = None, 0
    for tables in (scan.raw(), scan.compacted()) if event_id else ():
        async for older in tables:
            found += len(older)
            rows = _oldest(older if rows is None else pa.concat_tables([older, rows]))
    if not rows:
        return EventHistory([], 0, scan.coverage)
    history = EventHistory(_deliveries(log, state, rows), found - len(rows), scan.coverage)
    for each in [history.main, *(each for each in history.deliveries if each.differs)]:
        try:
            each.content = await content_of(log, each.event, room)
            room -= len(each.content.text)
        except Damaged:
            scan.coverage.unreadable.append(str(each.event.body and each.event.body.uri))
    return history


def _oldest(rows: pa.Table) -> pa.Table:
    rows = rows.sort_by("window_start")
    count = min(len(rows), MAX_DELIVERIES)
    while count > 1 and rows[:count].nbytes > MAX_BYTES:
        count //= 2
    return rows[:count]


def _deliveries(log: SourceLog, state: State, rows: pa.Table) -> list[StoredDelivery]:
    """The rows are in stored order."""
    rows = with_hashes(rows, content_filter(log.source))
    marks = SeenIds(state.snapshot.settings.dedup_lookback_minutes).mark(rows)
    deliveries: dict[tuple[object, int], StoredDelivery] = {}
    for row, repeats in zip(rows.to_pylist(), marks.duplicate.to_pylist(), strict=True):
        window = row["window_start"].replace(tzinfo=UTC)
        is_compacted = window < state.snapshot.raw_from
        is_hidden = row["duplicate"] if is_compacted else repeats
        delivery = StoredDelivery(_event(row), window, is_compacted, is_hidden, differs=False)
        # A receiver may write one request twice, and that is still one delivery.
        if (
            request := (row["received_at"], row["content_hash"])
        ) not in deliveries or not is_hidden:
            deliveries[request] = delivery
    _, shown_content = min(deliveries, key=lambda each: deliveries[each].is_hidden)
    for (_, content), delivery in deliveries.items():
        delivery.differs = content != shown_content
    return sorted(deliveries.values(), key=lambda delivery: delivery.event.received_at)


def _event(row: dict[str, Any]) -> Event:
    event = Event(**{name: row[name] for name in Event.__struct_fields__})
    event.headers = row["headers"] and dict(row["headers"])
    event.body = row["body"] and Body(**row["body"])
    return event
