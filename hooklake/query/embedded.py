"""A source's tables and views in a DuckDB session, made from the latest snapshot."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse

import duckdb

from hooklake.query.duck import duckdb_type, read_json
from hooklake.query.functions import define_functions, duckdb_dialect
from hooklake.query.read_ahead import ReadAhead
from hooklake.shared.catalog.relations import (
    ExternalTable,
    external_tables,
    kind_rows,
    kind_views,
    views,
)
from hooklake.shared.columns import VARCHAR
from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import check_intact
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.names import LATEST, RelationNames
from hooklake.shared.prefetch import overlapped
from hooklake.shared.sql import identifier, literals
from hooklake.shared.store import Entry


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

    def define(self, session: duckdb.DuckDBPyConnection, *, query: str | None) -> None:
        """Create the views. Of those that take long to set up, only the ones that a query names."""
        log, state = self.log, self.state
        names, schema = RelationNames.of(log.source.name), state.schema
        typed = query is None or bool(re.search(r"_typed|\bf\d+\b", query))
        words = set(re.findall(r"\w+", query or ""))
        kinds = [
            kind
            for kind in schema.kinds
            if query is None or words & {(name := names.kind_prefix + kind.name), name + LATEST}
        ]
        has_kinds = bool(kinds) or query is None or "kind" in words or names.kind_rows in words

        tables = external_tables(log, state)
        for table, keys in [
            (tables.raw, self.segments),
            (tables.erased, state.erasure_keys),
            (tables.compacted, _files(state, state.windows)),
            (tables.merged, _files(state, state.parts)),
        ]:
            urls = [log.store.url(key) for key in keys]
            session.execute(f"CREATE VIEW {table.name} AS {_scan(table, urls, typed or has_kinds)}")

        dialect = duckdb_dialect(names)
        wanted = [
            view
            for view in views(log, state, dialect)
            if typed or view.name in (names.rows, names.view)
        ]
        if typed:
            define_functions(session, names, schema.fields)
        if has_kinds and schema.kinds:
            wanted.append(kind_rows(log, state, dialect, for_views=names.view))
        for kind in kinds:
            define_functions(session, names, kind.columns)
            of_kind = kind_views(log.source.name, state, kind, dialect)
            wanted += [view for view in of_kind if query is None or view.name in words]
        for view in wanted:
            session.execute(f"CREATE VIEW {view.name} AS {view.text}")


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
