"""Events as Arrow rows, in the columns of a Parquet file."""

import asyncio
from base64 import b64decode
from itertools import repeat

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hooklake.compactor.arrow import arrow_schema
from hooklake.shared.columns import TIMESTAMP, VARCHAR
from hooklake.shared.format.columns import PARQUET_COLUMNS, SEGMENT_COLUMNS
from hooklake.shared.format.erasures import Erasures
from hooklake.shared.format.layout import Layout

CHUNK_BYTES = 6 * 2**20

ROW_SCHEMA = arrow_schema(PARQUET_COLUMNS.items())
# The values of a row that has not been compared with the other copies of its event.
UNCOMPARED = dict.fromkeys(["content_hash", "id_hash", "id_check"]) | {
    "duplicate": False,
    "differs": False,
}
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
        ids, keys = rows["event_id"].to_pylist(), rows["key"].to_pylist()
        erased = map(erasures.covers, ids, keys, payloads, strict=False)
        return rows.filter(pc.invert(pa.array(erased, pa.bool_())))

    return await asyncio.to_thread(kept) if erasures else rows


def with_fields(rows: pa.Table, values: dict[str, pa.Array], last_id: int) -> pa.Table:
    """Replace the typed columns."""
    rows = with_columns(rows, fields=last_id).select(ROW_SCHEMA.names)
    return pa.table([*rows.columns, *values.values()], names=[*rows.column_names, *values])
