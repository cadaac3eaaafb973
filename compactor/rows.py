"""Segments as Arrow rows, streamed in chunks of bounded size."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from operator import attrgetter

import pyarrow as pa
from msgspec.structs import asdict

from shared.catalog.relations import EVENT_TYPES, PARQUET_TYPES
from shared.columns import parse_type
from shared.columns.arrow import to_arrow
from shared.event import Event
from shared.store import Entry, Store, Versioned
from shared.table.segment import decode_segment, decoded_size
from shared.table.window import Window

CHUNK_BYTES = 4 * 2**20
FETCH_BYTES = 16 * 2**20
FETCHES_AT_ONCE = 16

ROW_SCHEMA = pa.schema({name: to_arrow(parse_type(sql)) for name, sql in PARQUET_TYPES.items()})


def event_rows(events: Sequence[Event], windows: Window | Sequence[Window]) -> pa.Table:
    """The events' own columns, and `window_start`."""
    columns = {name: list(map(attrgetter(name), events)) for name in EVENT_TYPES}
    if any(columns["body"]):
        columns["body"] = [body and asdict(body) for body in columns["body"]]
    rows = pa.table(
        {name: pa.array(columns[name], ROW_SCHEMA.field(name).type) for name in columns}
    )
    return with_columns(rows, window_start=windows)


def with_columns(rows: pa.Table, **columns: object) -> pa.Table:
    """Set columns of `ROW_SCHEMA`, each to a list, an array or one value for all rows."""
    for name, values in columns.items():
        field = ROW_SCHEMA.field(name)
        if isinstance(values, list):
            values = pa.array(values, field.type)
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.repeat(pa.scalar(values, field.type), len(rows))
        rows = rows.drop_columns({name} & {*rows.column_names}).append_column(field, values)
    return rows


async def raw_rows(
    store: Store, window: Window, segments: Sequence[Entry]
) -> AsyncGenerator[pa.Table]:
    """A window's rows in stored order."""

    def decode(chunk: dict[str, bytes]) -> pa.Table:
        events = [event for item in chunk.items() for event in decode_segment(*item)]
        return event_rows(events, window)

    chunk, size = {}, 0
    async with aclosing(_fetch(store, segments)) as fetched:
        async for key, segment in fetched:
            chunk[key] = segment
            size += decoded_size(segment)
            if size >= CHUNK_BYTES:
                yield await asyncio.to_thread(decode, chunk)
                chunk, size = {}, 0
    if chunk:
        yield await asyncio.to_thread(decode, chunk)


async def _fetch(store: Store, entries: Sequence[Entry]) -> AsyncGenerator[tuple[str, bytes]]:
    """Objects in order, with the next few already on their way."""
    waiting = deque(entries)
    started = deque[tuple[Entry, asyncio.Task[Versioned]]]()
    try:
        while waiting or started:
            while (
                waiting
                and len(started) < FETCHES_AT_ONCE
                and sum(entry.size for entry, _ in started) < FETCH_BYTES
            ):
                entry = waiting.popleft()
                started.append((entry, asyncio.create_task(store.get(entry.key))))
            entry, fetch = started.popleft()
            yield entry.key, (await fetch).body
    finally:
        for _, fetch in started:
            fetch.cancel()
        await asyncio.gather(*(fetch for _, fetch in started), return_exceptions=True)
