"""A source's tables and views in a DuckDB session, made from the latest snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, filterfalse

import duckdb
import pyarrow as pa

from hooklake.compactor.typed.scan import extract
from hooklake.query.duck import duckdb_type, read_json
from hooklake.query.read_ahead import ReadAhead
from hooklake.shared.catalog.relations import ExternalTable, external_tables, views
from hooklake.shared.catalog.view import Dialect
from hooklake.shared.columns import VARCHAR
from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import check_intact
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.jsonpath import parse_path, render_path
from hooklake.shared.names import RelationNames
from hooklake.shared.prefetch import overlapped
from hooklake.shared.sql import identifier, literal, literals
from hooklake.shared.store import Entry
from hooklake.shared.typed import Field

SCALAR_AT = "hooklake_scalar"


def duckdb_dialect(names: RelationNames) -> Dialect:
    # Typed values of raw rows come from the compactor's own code, so they cannot differ.
    return Dialect(
        lambda field: f"{_function(names, field)}(payload)",
        sha256="sha256({})",
        fail="error({})",
        scalar_at=lambda path: f"{SCALAR_AT}(payload, {literal(render_path(path))})",
    )


@dataclass(frozen=True)
class EmbeddedSource:
    log: SourceLog
    state: State
    segments: list[str]

    @classmethod
    async def load(cls, log: SourceLog, files: ReadAhead) -> EmbeddedSource:
        # Read the snapshot, then list. Each acknowledged event is then in one of the two.
        state = await log.latest()
        segments = [*chain(*(await log.raw_windows(state.snapshot.raw_from)).values())]
        files.expect([*(Entry(file.key, file.size) for file in state.files), *segments])

        async def check(key: str) -> None:
            """DuckDB would read what there is of a file that is cut short, without complaint."""
            try:
                if key in files.sizes:
                    body = await files.read(key, 0, files.sizes[key])
                else:
                    body = (await log.store.get(key)).body
            except NotFound as error:
                raise Damaged(f"{error}: run `hooklake repair`") from None
            check_intact(log.store.url(key), body)

        keys = [key for key, _ in segments]
        await overlapped(check, [*keys, *state.erasure_keys], size=lambda k: files.sizes.get(k, 0))
        return cls(log, state, keys)

    def define(self, session: duckdb.DuckDBPyConnection, *, typed: bool) -> None:
        """Create the views; with `typed`, also those that take longer to set up."""
        names, state = RelationNames.of(self.log.source.name), self.state
        tables = external_tables(self.log, state)
        for table, keys in [
            (tables.raw, self.segments),
            (tables.erased, state.erasure_keys),
            (tables.compacted, _files(state, state.windows)),
            (tables.merged, _files(state, state.parts)),
        ]:
            urls = [self.log.store.url(key) for key in keys]
            session.execute(f"CREATE VIEW {table.name} AS {_scan(table, urls, typed)}")
        if typed:
            define_functions(session, names, state.schema.fields)
        for view in views(self.log, state, duckdb_dialect(names)):
            if typed or view.name in (names.rows, names.view):
                session.execute(f"CREATE VIEW {view.name} AS {view.text}")


def define_functions(
    session: duckdb.DuckDBPyConnection, names: RelationNames, fields: Sequence[Field]
) -> None:
    """Create the function that `duckdb_dialect` calls for each field."""
    extractor = _Extractor(fields)
    for field in fields:
        session.create_function(
            _function(names, field),
            partial(extractor.values, field),
            [duckdb.sqltype("varchar")],
            duckdb.sqltype(duckdb_type(field.type)),
            type="arrow",  # type: ignore[call-overload]
            null_handling="special",
        )


def define_scalar_at(session: duckdb.DuckDBPyConnection) -> None:
    def scalars(payloads: pa.ChunkedArray, paths: pa.ChunkedArray) -> pa.Array:
        field = Field(0, "", parse_path(paths[0].as_py()), "varchar")
        return extract([field], payloads.combine_chunks())[field.stored]

    varchar = duckdb.sqltype("varchar")
    session.create_function(
        SCALAR_AT,
        scalars,
        [varchar, varchar],
        varchar,
        type="arrow",  # type: ignore[call-overload]
        null_handling="special",
    )


def _scan(table: ExternalTable, urls: list[str], typed: bool) -> str:
    types = table.all_columns | {"$path": VARCHAR}
    nulls = ", ".join(
        f"CAST(NULL AS {duckdb_type(type_)}) AS {identifier(name)}" for name, type_ in types.items()
    )
    no_rows = f"SELECT {nulls} WHERE false"
    if not urls:
        return no_rows
    files = f"[{literals(urls)}], filename = '$path'"
    files += ", hive_partitioning = true, hive_types_autocast = false"
    if table.format == "JSON":
        return "SELECT * FROM " + read_json(files, table.columns)
    # Only the typed columns differ from file to file, and matching them opens every file.
    rows = f"SELECT * FROM read_parquet({files}, union_by_name = {typed})"
    return f"{no_rows} UNION ALL BY NAME {rows}" if typed else rows


def _files(state: State, file_sets: Sequence[FileSet]) -> list[str]:
    """The view itself fails on a damaged day, and the other days can be read without its files."""
    intact = filterfalse(state.snapshot.is_damaged, file_sets)
    return [file.key for file_set in intact for file in file_set.files]


def _function(names: RelationNames, field: Field) -> str:
    return f"{names.view}_{field.stored}"


class _Extractor:
    """DuckDB asks for one field at a time. When it asks for a second, extract all at once."""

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
