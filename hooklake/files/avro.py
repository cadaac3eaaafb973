"""Avro files, in any codec."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

import fastavro
import pyarrow as pa

from hooklake.compactor.arrow import arrow_schema, to_arrow
from hooklake.files.columnar import SelfDescribing
from hooklake.files.formats import BATCH_ROWS, JSON
from hooklake.files.inputs import InputFile
from hooklake.output import json_text, text
from hooklake.shared.columns import (
    MAX_PRECISION,
    VARCHAR,
    Array,
    Column,
    ColumnType,
    Decimal,
    Map,
    Row,
    Text,
    within,
)
from hooklake.shared.errors import HooklakeError, InputError
from hooklake.shared.type_parser import parse_type

TYPES = {
    "null": "varchar",
    "boolean": "boolean",
    "int": "integer",
    "long": "bigint",
    "float": "real",
    "double": "double",
    "string": "varchar",
    "enum": "varchar",
    "bytes": "varbinary",
    "fixed": "varbinary",
    "date": "date",
    "timestamp-millis": "timestamp",
    "timestamp-micros": "timestamp",
    "local-timestamp-millis": "timestamp",
    "local-timestamp-micros": "timestamp",
    "timestamp-nanos": "timestamp(9)",
    "local-timestamp-nanos": "timestamp(9)",
    "time-millis": "time",
    "time-micros": "time",
    "uuid": "uuid",
    "duration": "interval",
}


class Avro(SelfDescribing):
    def schema_of(self, file: InputFile) -> pa.Schema:
        return arrow_schema(_fields_of(file))

    def read(self, file: InputFile, names: list[str] | None = None) -> Iterator[pa.Table]:
        fields = _fields_of(file)
        for records in _batches(file):
            yield pa.table({field.name: _array(field, records) for field in fields})


@contextmanager
def _reader(file: InputFile) -> Iterator[Any]:
    try:
        with file.open() as stream:
            yield fastavro.reader(stream)
    except HooklakeError:
        raise
    except EOFError:
        raise InputError("it cannot be read as Avro: it is cut short") from None
    except Exception as error:  # fastavro passes on whatever its codecs and parsers raise.
        cause = str(error) or type(error).__name__
        raise InputError(f"it cannot be read as Avro: {cause}") from None


def _fields_of(file: InputFile) -> tuple[Column, ...]:
    with _reader(file) as reader:
        row = _column_type(reader.writer_schema, {})
    if not isinstance(row, Row):
        raise InputError("its schema is not a record")
    return row.fields


def _batches(file: InputFile) -> Iterator[Sequence[Any]]:
    with _reader(file) as reader:
        yield from batched(reader, BATCH_ROWS, strict=False)


def _column_type(schema: Any, named: dict[str, ColumnType]) -> ColumnType:
    """`named` gathers the types that the schema defines as it goes."""
    match schema:
        case [*choices]:
            types = [_column_type(choice, named) for choice in choices if choice != "null"]
            if len(types) == 1:
                return types[0]
            return JSON if any(each.members or each == JSON for each in types) else Text("union")
        case str() if schema in TYPES:
            return parse_type(TYPES[schema])
        case str():
            return named.get(schema, JSON)  # A record that holds itself has no type yet.
        case {"type": "array", "items": items}:
            return Array(_column_type(items, named))
        case {"type": "map", "values": values}:
            return Map(VARCHAR, _column_type(values, named))
        case {"fields": fields}:
            members = (Column(each["name"], _column_type(each["type"], named)) for each in fields)
            type_: ColumnType = Row(tuple(members))
        case {"logicalType": "decimal", "precision": digits}:
            fits = digits <= MAX_PRECISION
            type_ = Decimal(digits, schema.get("scale", 0)) if fits else Text("decimal")
        case {"logicalType": logical} if logical in TYPES:
            type_ = parse_type(TYPES[logical])
        case _:
            type_ = _column_type(schema["type"], named)
    named[schema.get("name", "")] = type_
    return type_


def _array(field: Column, records: Sequence[Any]) -> pa.Array:
    values = [record[field.name] for record in records]
    if any(isinstance(type_, Text) for _, type_ in within(field)):
        values = [_with_text(value, field.type) for value in values]
    return pa.array(values, pa.json_() if field.type == JSON else to_arrow(field.type))


def _with_text(value: Any, type_: ColumnType) -> Any:
    """The value with text in place of each part that has no column type."""
    match None if value is None else type_:
        case Text():
            return json_text(value) if type_ == JSON else text(value)
        case Array(element):
            return [_with_text(item, element) for item in value]
        case Map(_, inner):
            return {key: _with_text(item, inner) for key, item in value.items()}
        case Row(fields):
            return {name: _with_text(value[name], inner) for name, inner in fields}
    return value
