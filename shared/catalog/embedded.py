"""A source's tables and views in a DuckDB session, made from the latest snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa

from shared.catalog.duck import duckdb_type, read_json
from shared.catalog.relations import ExternalTable, external_tables, views
from shared.catalog.view import Dialect
from shared.columns import parse_type
from shared.names import Names
from shared.sql import identifier, literals
from shared.table.handle import Table
from shared.table.snapshot import Partition, State
from shared.typed import Field
from shared.typed.scan import extract


def duckdb_dialect(names: Names) -> Dialect:
    # Typed values of raw rows come from the compactor's own code, so they cannot differ.
    return Dialect(lambda field: f"{_function(names, field)}(payload)", "sha256({})")


@dataclass(frozen=True)
class EmbeddedSource:
    table: Table
    state: State
    segments: list[str]
    erasures: list[str]

    @classmethod
    async def load(cls, table: Table) -> "EmbeddedSource":
        # In this order, every event acknowledged by now is on one side of the watermark.
        state = await table.latest()
        segments = await table.segment_keys(state.snapshot.raw_from)
        return cls(table, state, segments, await table.erasure_keys())

    def define(self, session: duckdb.DuckDBPyConnection, *, typed: bool) -> None:
        """Create the views; with `typed`, also those that take longer to set up."""
        names, state = Names.of(self.table.source.name), self.state
        tables = external_tables(self.table, state)
        for table, keys in [
            (tables.raw, self.segments),
            (tables.erased, self.erasures),
            (tables.compacted, _files(state.windows)),
            (tables.merged, _files(state.parts)),
        ]:
            urls = [self.table.store.url(key) for key in keys]
            session.execute(f"CREATE VIEW {table.name} AS {_scan(table, urls, typed)}")
        extractor = _Extractor(state.schema.fields)
        for field in state.schema.fields if typed else ():
            session.create_function(
                _function(names, field),
                partial(extractor.values, field),
                [duckdb.sqltype("varchar")],
                duckdb.sqltype(duckdb_type(field.type)),
                type="arrow",  # type: ignore[call-overload]
                null_handling="special",
            )
        for view in views(names, state, duckdb_dialect(names)):
            if typed or view.name in (names.rows, names.view):
                session.execute(f"CREATE VIEW {view.name} AS {view.text}")


def _scan(table: ExternalTable, urls: list[str], typed: bool) -> str:
    types = table.columns | dict.fromkeys([*table.partitioned_by, "$path"], "varchar")
    nulls = ", ".join(
        f"CAST(NULL AS {duckdb_type(parse_type(sql))}) AS {identifier(name)}"
        for name, sql in types.items()
    )
    no_rows = f"SELECT {nulls} WHERE false"
    if not urls:
        return no_rows
    files = f"[{literals(urls)}], hive_partitioning = true, hive_types_autocast = false"
    if table.format == "JSON":
        return "SELECT * FROM " + read_json(f"{files}, filename = '$path'", table.columns)
    # Only the typed columns differ from file to file, and matching them opens every file.
    rows = f"SELECT * FROM read_parquet({files}, union_by_name = {typed})"
    return f"{no_rows} UNION ALL BY NAME {rows}" if typed else rows


def _files(partitions: Sequence[Partition]) -> list[str]:
    return [file.key for partition in partitions for file in partition.files]


def _function(names: Names, field: Field) -> str:
    return f"{names.view}_{field.stored}"


class _Extractor:
    """DuckDB asks for one field at a time. A second on the same payloads reads them all."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._last: tuple[pa.ChunkedArray | None, dict[str, pa.Array]] = None, {}

    def values(self, field: Field, payloads: pa.ChunkedArray) -> pa.Array:
        last_payloads, values = self._last
        if last_payloads is None or not payloads.equals(last_payloads):
            values = extract([field], payloads.combine_chunks())
        elif field.stored not in values:
            values = extract(self._fields, payloads.combine_chunks())
        self._last = payloads, values
        return values[field.stored]
