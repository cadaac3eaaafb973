"""Segments as Arrow rows, streamed in chunks of bounded size."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from operator import attrgetter

import pyarrow as pa
from msgspec.structs import asdict

from compactor.ahead import ahead
from shared.catalog.relations import EVENT_TYPES, PARQUET_TYPES
from shared.columns import parse_type
from shared.columns.arrow import to_arrow
from shared.event import Event
from shared.store import Entry, Store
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

    async def listed() -> AsyncIterator[Entry]:
        for entry in segments:
            yield entry

    async def fetch(entry: Entry) -> tuple[str, bytes]:
        return entry.key, await store.read(entry.key, 0, entry.size)

    async def chunks() -> AsyncIterator[dict[str, bytes]]:
        chunk, size = {}, 0
        async for key, segment in fetched:
            chunk[key] = segment
            if (size := size + decoded_size(segment)) >= CHUNK_BYTES:
                yield chunk
                chunk, size = {}, 0
        if chunk:
            yield chunk

    def decode(chunk: dict[str, bytes]) -> pa.Table:
        events = [event for item in chunk.items() for event in decode_segment(*item)]
        return event_rows(events, window)

    least = FETCH_BYTES // FETCHES_AT_ONCE
    fetched = ahead(fetch, listed(), weight=lambda entry: max(entry.size, least), limit=FETCH_BYTES)
    decoded = ahead(partial(asyncio.to_thread, decode), chunks(), limit=3)
    async with aclosing(fetched), aclosing(decoded):
        async for rows in decoded:
            yield rows
