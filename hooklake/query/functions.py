"""DuckDB's dialect. Its typed values come from the compactor's own code, so they cannot differ."""

from collections.abc import Sequence
from functools import partial

import duckdb
import pyarrow as pa

from hooklake.compactor.typed.scan import ScannedColumn, extract, scan
from hooklake.query.duck import duckdb_type
from hooklake.shared.catalog.dialect import Dialect
from hooklake.shared.columns import BOOLEAN, VARCHAR, ColumnType
from hooklake.shared.errors import InputError
from hooklake.shared.jsonpath import parse_path, render_path
from hooklake.shared.names import RelationNames
from hooklake.shared.sql import literal
from hooklake.shared.typed import Field
from hooklake.shared.typed.sql import fraction_message

SCALAR_AT = "hooklake_scalar"


def duckdb_dialect(names: RelationNames) -> Dialect:
    return Dialect(
        lambda field, is_checked: f"{_function(names, field)}(payload, {is_checked})",
        scalar_at=lambda path: f"{SCALAR_AT}(payload, {literal(render_path(path))})",
        type_name=duckdb_type,
        sha256="sha256({})",
        fail="error({})",
        zoned="timezone('UTC', {})",
        zoned_member="timezone('UTC', {})",
        map_value="{}[{}]",
        transform="list_transform({0}, lambda {1}: {2})",
    )


def define_functions(
    session: duckdb.DuckDBPyConnection, names: RelationNames, fields: Sequence[Field]
) -> None:
    """Create the function that `duckdb_dialect` calls for each field."""
    extractor = _Extractor(fields)
    for field in fields:
        values = partial(extractor.values, field)
        _define(session, _function(names, field), values, [VARCHAR, BOOLEAN], field.type)


def define_scalar_at(session: duckdb.DuckDBPyConnection) -> None:
    def scalars(payloads: pa.ChunkedArray, paths: pa.ChunkedArray) -> pa.Array:
        field = Field(0, "", parse_path(paths[0].as_py()), "varchar")
        return extract([field], payloads.combine_chunks())[field.stored]

    _define(session, SCALAR_AT, scalars, [VARCHAR, VARCHAR], VARCHAR)


def _define(
    session: duckdb.DuckDBPyConnection,
    name: str,
    function: object,
    parameters: Sequence[ColumnType],
    result: ColumnType,
) -> None:
    *taken, given = (session.sqltype(duckdb_type(type_)) for type_ in (*parameters, result))
    session.create_function(name, function, taken, given, type="arrow", null_handling="special")  # type: ignore[call-overload]


def _function(names: RelationNames, field: Field) -> str:
    return f"{names.view}_{field.stored}"


class _Extractor:
    """DuckDB asks for one field at a time. When it asks for a second, extract all at once."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._last: tuple[pa.ChunkedArray | None, dict[int, ScannedColumn]] = None, {}

    def values(
        self, field: Field, payloads: pa.ChunkedArray, is_checked: pa.ChunkedArray
    ) -> pa.Array:
        last_payloads, columns = self._last
        if last_payloads is None or not payloads.equals(last_payloads):
            columns = _scan([field], payloads)
        elif field.id not in columns:
            columns = _scan(self._fields, payloads)
        self._last = payloads, columns
        for each in field.with_members:
            if _must_widen(each, columns) and _must_widen(
                each, _scan([each], payloads.filter(is_checked))
            ):
                raise InputError(fraction_message(each))
        return columns[field.id].array


def _scan(fields: Sequence[Field], payloads: pa.ChunkedArray) -> dict[int, ScannedColumn]:
    """A list's members that may widen are read by themselves too, to see whether they must."""
    members = [each for field in fields for each in field.with_members if each.may_widen]
    return scan({*fields, *members}, payloads.combine_chunks())


def _must_widen(field: Field, columns: dict[int, ScannedColumn]) -> bool:
    return field.may_widen and columns[field.id].fit.has_fractions
