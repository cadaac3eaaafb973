"""A query's result as a Parquet file with its exact types. Both functions block."""

from base64 import b64decode
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from hooklake.compactor.arrow import arrow_schema, from_arrow, to_arrow
from hooklake.compactor.parquet.writer import ParquetWriter
from hooklake.output import distinct, text
from hooklake.shared.catalog.client import Trino
from hooklake.shared.columns import VARBINARY, Column, ColumnType, Map, Row, Text, Timestamp, within
from hooklake.shared.disk import replacing
from hooklake.shared.errors import InputError
from hooklake.shared.sql import identifier
from hooklake.shared.type_parser import parse_type

PAGE_ROWS = 2048


class Exported(NamedTuple):
    rows: int
    as_text: dict[str, str]
    """The columns and fields that Parquet has no type for, with the types that they had."""


def export_from_trino(trino: Trino, sql: str, path: Path) -> Exported:
    # The client's own conversion would round times to microseconds.
    with trino.cursor(legacy_primitive_types=True) as cursor:
        described = cursor.execute(sql).description or ()
        names = distinct([each.name for each in described])
        types = [_exportable(each.type_code) for each in described]
        columns = list(map(Column, names, types, strict=True))
        pages = iter(lambda: cursor.fetchmany(PAGE_ROWS), [])
        chunks = (
            pa.table([*map(_array, types, zip(*page, strict=True), strict=True)], names)
            for page in pages
        )
        return Exported(_write(path, arrow_schema(columns), chunks), _text_in(columns))


def export_from_duckdb(session: Any, sql: str, path: Path) -> Exported:
    if (relation := session.sql(sql)) is None:
        raise InputError("the statement has no result to export")
    as_text, selected = {}, []
    arrow_types = relation.limit(0).to_arrow_table().schema.types
    for position, name in enumerate(distinct(relation.columns)):
        value, own_type = f"#{position + 1}", str(relation.types[position])
        if own_type in ("UUID", "JSON") or _text_in(
            [Column(name, from_arrow(arrow_types[position]))]
        ):
            value, as_text[name] = f"CAST({value} AS varchar)", own_type
        selected.append(f"{value} AS {identifier(name)}")
    reader = relation.project(", ".join(selected)).to_arrow_reader(PAGE_ROWS)
    return Exported(_write(path, reader.schema, map(pa.table, reader)), as_text)


def _write(path: Path, schema: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    """A query that fails halfway leaves no file, and an old one as it was."""
    try:
        with (
            replacing(path) as temporary,
            temporary.open("wb") as file,
            closing(ParquetWriter(file, schema)) as writer,
        ):
            for rows in chunks:
                writer.add(rows)
            writer.finish()
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"cannot export to {path}: {error}") from None
    return writer.rows


def _exportable(type_text: str) -> ColumnType:
    """Trino sends a map's keys as text, from which a nested key cannot be read back."""
    type_ = parse_type(type_text)
    if any(isinstance(t, Map) and t.key.members for _, t in within(Column("", type_))):
        return Text(type_text)
    return type_


def _text_in(columns: Sequence[Column]) -> dict[str, str]:
    nested = chain.from_iterable(map(within, columns))
    return {name: type_.original for name, type_ in nested if isinstance(type_, Text)}


def _array(type_: ColumnType, values: Sequence[Any]) -> pa.Array:
    """Build an array from the JSON values of Trino's protocol."""
    arrow = to_arrow(type_)
    if type_.members:
        return _nested(
            type_, values, mask=pa.array([value is None for value in values], pa.bool_())
        )
    if isinstance(type_, Timestamp) and type_.zoned:
        values = [value and _with_offset(value) for value in values]
    elif type_ == VARBINARY:
        return pa.array([None if value is None else b64decode(value) for value in values], arrow)
    elif pa.types.is_floating(arrow):  # NaN and the infinities come as text.
        return pa.array([None if value is None else float(value) for value in values], arrow)
    elif isinstance(type_, Text):
        values = [None if value is None else text(value) for value in values]
    return pa.array(values).cast(arrow)


def _nested(type_: ColumnType, values: Sequence[Any], mask: pa.Array) -> pa.Array:
    arrow = to_arrow(type_)
    if isinstance(type_, Row):
        fields = [
            _array(field.type, [row and row[at] for row in values])
            for at, field in enumerate(type_.fields)
        ]
        return pa.StructArray.from_arrays(fields, fields=list(arrow), mask=mask)
    offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    present = [value for value in values if value]
    inner = _array(type_.members[0].type, [*chain.from_iterable(present)])
    if isinstance(type_, Map):
        items = _array(type_.value, [item for value in present for item in value.values()])
        return pa.MapArray.from_arrays(offsets, inner, items, arrow, mask=mask)
    return pa.ListArray.from_arrays(offsets, inner, arrow, mask=mask)


def _with_offset(value: str) -> str:
    moment, _, zone = value.rpartition(" ")
    if zone[0] in "+-" or zone == "UTC":
        return moment + zone.replace("UTC", "Z")
    local = datetime.fromisoformat(moment).replace(tzinfo=ZoneInfo(zone))
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise InputError(f"{value} happened twice: select the column AT TIME ZONE 'UTC'")
    # Old local times are not a whole number of minutes from UTC. Zones never change a fraction.
    return f"{local.astimezone(UTC).replace(tzinfo=None).isoformat(' ', 'seconds')}{moment[19:]}Z"
