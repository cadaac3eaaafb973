"""Segments as Arrow rows, streamed in chunks of bounded size."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from itertools import repeat

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hooklake.compactor.arrow import arrow_schema
from hooklake.compactor.prefetch import each_of, prefetch
from hooklake.shared.columns import TIMESTAMP, VARCHAR
from hooklake.shared.errors import Damaged
from hooklake.shared.format.columns import PARQUET_COLUMNS, SEGMENT_COLUMNS
from hooklake.shared.format.erasures import Erasures
from hooklake.shared.format.layout import Layout
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import decoded_size, line_blocks
from hooklake.shared.format.window import Window
from hooklake.shared.store import Entry
from hooklake.shared.threads import in_thread

CHUNK_BYTES = 6 * 2**20
MAX_CHUNK_BYTES = 16 * 2**20
FETCH_BYTES = 16 * 2**20
FETCHES_AT_ONCE = 16
PARSE_ERRORS = ValueError, OSError, msgspec.DecodeError

ROW_SCHEMA = arrow_schema(PARQUET_COLUMNS.items())
# The values of a row that has not been compared with the other copies of its event.
UNCOMPARED = {"content_hash": None, "duplicate": False, "differs": False}
_LINE_SCHEMA = arrow_schema(SEGMENT_COLUMNS.items())
_LINE_OPTIONS = pyarrow.json.ParseOptions(_LINE_SCHEMA, unexpected_field_behavior="ignore")
_TIMES_AS_TEXT = arrow_schema(
    (name, VARCHAR if type_ == TIMESTAMP else type_) for name, type_ in SEGMENT_COLUMNS.items()
)


def event_rows(lines: bytes | pa.Buffer) -> pa.Table:
    """A segment's lines as the events' own columns. Arrow parses them without the GIL."""
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines))
    try:
        rows = pyarrow.json.read_json(pa.BufferReader(lines), whole, _LINE_OPTIONS)
    except pa.ArrowInvalid:  # Arrow's reader refuses a line over a megabyte.
        records = msgspec.json.Decoder(dict).decode_lines(lines)
        rows = pa.Table.from_pylist(records, _TIMES_AS_TEXT).cast(_LINE_SCHEMA)
    if rows["event_id"].null_count:
        raise pa.ArrowInvalid("an event has no id")
    bodies = None
    if rows["body"].null_count < len(rows):
        bodies = rows["body"].to_pylist()
        for body in filter(None, bodies):
            body["inline"] = body["inline"] and b64decode(body["inline"])
    lists = rows["headers"].combine_chunks()
    headers = pa.MapArray.from_arrays(lists.offsets, *lists.values.flatten(), mask=lists.is_null())
    return with_columns(rows, headers=headers, body=bodies, overrides="", **UNCOMPARED)


def with_columns(rows: pa.Table, **columns: object) -> pa.Table:
    """Set columns of `ROW_SCHEMA`, each to a list, an array or one value for all rows."""
    for name, values in columns.items():
        field = ROW_SCHEMA.field(name)
        if isinstance(values, list):
            values = pa.array(values, field.type)
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.repeat(pa.scalar(values, field.type), len(rows))
        if name in rows.column_names:
            rows = rows.set_column(rows.column_names.index(name), field, values)
        else:
            rows = rows.append_column(field, values)
    return rows


def with_own_blobs(rows: pa.Table, layout: Layout) -> pa.Table:
    """Point the rows at this source's blobs, if they were written under another source's name."""
    if not has_foreign_blobs(rows, layout):
        return rows
    bodies = rows["body"].to_pylist()
    for body in filter(None, bodies):
        body["uri"] = body["uri"] and layout.own(body["uri"])
    return with_columns(rows, body=bodies)


def has_foreign_blobs(rows: pa.Table, layout: Layout) -> bool:
    own = pc.starts_with(pc.struct_field(rows["body"], "uri"), layout.root)
    return pc.all(own).as_py() is False


async def without_erased(erasures: Erasures, rows: pa.Table) -> pa.Table:
    def kept() -> pa.Table:
        payloads = rows["payload"].to_pylist() if erasures.active_fallbacks else repeat(None)
        erased = map(
            erasures.covers, rows["event_id"].to_pylist(), rows["key"].to_pylist(), payloads
        )
        return rows.filter(pc.invert(pa.array(erased, pa.bool_())))

    return await asyncio.to_thread(kept) if erasures else rows


def with_fields(rows: pa.Table, values: dict[str, pa.Array], highest_id: int) -> pa.Table:
    """Replace the typed columns."""
    rows = with_columns(rows, fields=highest_id).select(ROW_SCHEMA.names)
    return pa.table([*rows.columns, *values.values()], names=[*rows.column_names, *values])


async def raw_rows(
    log: SourceLog, window: Window, segments: Sequence[Entry], unreadable: list[str]
) -> AsyncGenerator[pa.Table]:
    """A window's rows in stored order. The keys of segments that it skips go in `unreadable`."""

    async def fetch(entry: Entry) -> tuple[str, bytes]:
        return entry.key, await log.store.read(entry.key, 0, entry.size)

    async def chunks() -> AsyncIterator[dict[str, bytes]]:
        chunk, size = {}, 0
        async for key, segment in fetched:
            chunk[key] = segment
            if (size := size + decoded_size(segment)) >= CHUNK_BYTES:
                yield chunk
                chunk, size = {}, 0
        if chunk:
            yield chunk

    def in_blocks(chunk: dict[str, bytes]) -> Iterator[pa.Table]:
        for key, segment in chunk.items():
            try:
                yield from map(event_rows, line_blocks(key, segment))
            except (Damaged, *PARSE_ERRORS):
                unreadable.append(key)

    def at_once(chunk: dict[str, bytes]) -> pa.Table | None:
        """None if the chunk is too large for that, or if some segment cannot be read."""
        sizes = list(map(decoded_size, chunk.values()))
        if all(sizes) and sum(sizes) <= MAX_CHUNK_BYTES:
            with suppress(*PARSE_ERRORS):
                return event_rows(pa.decompress(b"".join(chunk.values()), sum(sizes), "zstd"))
        return None

    async def decode(chunk: dict[str, bytes]) -> AsyncIterator[pa.Table]:
        rows = await asyncio.to_thread(at_once, chunk)
        return in_thread(in_blocks(chunk)) if rows is None else each_of([rows])

    least = FETCH_BYTES // FETCHES_AT_ONCE
    fetched = prefetch(
        fetch, each_of(segments), weight=lambda entry: max(entry.size, least), limit=FETCH_BYTES
    )
    decoded = prefetch(decode, chunks(), limit=3)
    async with aclosing(fetched), aclosing(decoded):
        async for tables in decoded:
            async for rows in tables:
                yield with_columns(with_own_blobs(rows, log.layout), window_start=window)
