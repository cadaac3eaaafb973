"""Stores events that lie outside the open windows, unless they are in Parquet already.

Late events come from a spool that was uploaded after the horizon. Stranded ones lie in a segment
behind the watermark, because the seal was lost or the segment was restored from a backup. Others
come from the quarantine.
"""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from datetime import UTC
from itertools import filterfalse

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.raw_rows import raw_rows
from hooklake.shared.errors import Damaged
from hooklake.shared.event import Body, Event, size_of
from hooklake.shared.format.appender import Appender
from hooklake.shared.format.blob import read_body
from hooklake.shared.format.erasures import read_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import segment_events
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import Window
from hooklake.shared.store import Entry

BATCH_BYTES = 16 * 2**20


async def late_segments(log: SourceLog) -> list[Entry]:
    return [entry async for entry, key in log.own_objects(log.layout.late) if not key.temporary]


async def readmit(log: SourceLog, state: State, segments: list[Entry]) -> tuple[int, list[str]]:
    """Write the segments' missing events to the open window.

    Return how many there were, and the keys of the segments that cannot be read.
    """
    if not segments:
        return 0, []
    blocks = segment_events(log.store, segments, unreadable := list[str]())
    return await store_missing(log, state, blocks), unreadable


async def store_missing(log: SourceLog, state: State, blocks: AsyncIterable[list[Event]]) -> int:
    """Write those events that are neither in Parquet nor erased, and return how many that is."""
    stored, size, events = 0, 0, list[Event]()
    erasures = await read_erasures(log, state)
    async for block in blocks:
        events += filterfalse(erasures.covers_spooled, block)
        if (size := size + size_of(block)) >= BATCH_BYTES:
            stored += await _store_batch(log, state, events)
            events, size = [], 0
    return stored + await _store_batch(log, state, events)


async def _store_batch(log: SourceLog, state: State, events: list[Event]) -> int:
    if not events:
        return 0
    first = min(event.received_at for event in events).replace(tzinfo=UTC)
    oldest = first - state.snapshot.settings.dedup_lookback
    missing = {event.event_id: event for event in events}
    for file_set in state.file_sets:
        if missing and file_set.last_window >= oldest:
            await _drop_stored(log, file_set, missing)
    events = [await _with_inline_body(log, each) for each in events if each.event_id in missing]
    if events:
        now = await log.store.now()
        await Appender(log, lambda: now).append(events)
    return len(missing)


async def _drop_stored(log: SourceLog, file_set: FileSet, events: dict[str, Event]) -> None:
    ids, times = pa.array(events), []
    async for rows in read_rows(log.store, [file_set], ["event_id", "received_at"]):
        for event_id in rows["event_id"].filter(pc.is_in(rows["event_id"], ids)).to_pylist():
            events.pop(event_id, None)
        arrivals = pa.array([event.received_at for event in events.values()], pa.timestamp("us"))
        times += rows["received_at"].filter(pc.is_in(rows["received_at"], arrivals)).to_pylist()
    # A rebuild may have changed an id, but not when the event arrived or what it said.
    by_arrival = {(event.received_at, event.payload): event.event_id for event in events.values()}
    async for rows in read_rows(log.store, [file_set] if times else [], ["received_at", "payload"]):
        for row in rows.filter(pc.is_in(rows["received_at"], pa.array(times))).to_pylist():
            if row["payload"]:
                events.pop(by_arrival.get((row["received_at"], row["payload"]), ""), None)


async def _with_inline_body(log: SourceLog, event: Event) -> Event:
    """A blob is cleaned up with its window, so the event gets a new one in its new window."""
    if body := event.body:
        with suppress(Damaged):
            inline = await read_body(log, body)
            return replace(event, body=Body(content_type=body.content_type, inline=inline))
    return event


async def stranded_segments(log: SourceLog, state: State, since: Window) -> list[Entry]:
    """The segments of each compacted window that has rows in them that Parquet may lack."""
    snapshot, unreadable = state.snapshot, list[str]()
    windows = await log.raw_windows(max(since, snapshot.segments_from), before=snapshot.raw_from)
    file_sets = [each for each in state.file_sets if windows and each.last_window >= min(windows)]
    compacted = await _rows_by_window(read_rows(log.store, file_sets, ["window_start"]))
    raw = await _rows_by_window(raw_rows(log, windows, unreadable, may_vanish=True))
    return [
        segment
        for window, segments in windows.items()
        if raw[window] > compacted[window] or any(key in unreadable for key, _ in segments)
        for segment in segments
    ]


async def _rows_by_window(chunks: AsyncIterator[pa.Table]) -> Counter[Window]:
    counts = Counter[Window]()
    async for rows in chunks:
        for each in rows["window_start"].value_counts().to_pylist():
            counts[each["values"].replace(tzinfo=UTC)] += each["counts"]
    return counts
