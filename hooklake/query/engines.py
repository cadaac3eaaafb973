"""Queries, on Trino or on embedded DuckDB."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trino.types import NamedRowTuple

from hooklake.query.read_ahead import ReadAhead
from hooklake.query.registry import Registration, read_registration, registered_names
from hooklake.shared.catalog.client import Trino
from hooklake.shared.catalog.dialect import TRINO, Dialect
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import InputError
from hooklake.shared.lake import Lake
from hooklake.shared.names import RelationNames
from hooklake.shared.prefetch import overlapped
from hooklake.shared.sql import identifier
from hooklake.shared.threads import in_daemon_thread

if TYPE_CHECKING:
    from hooklake.query.export import Exported


PAGE_ROWS = 1000

type Engine = TrinoEngine | EmbeddedEngine
type Record = dict[str, Any]
# A reader runs in a thread, and gets the column names and a stream of rows.
type Reader[T] = Callable[[list[str], Iterator[list[Any]]], T]


def trino_for(lake: Lake, connection: str) -> Trino | None:
    """None stands for embedded DuckDB. A lone connection is the default, whatever its name."""
    if connection in lake.engines:
        return lake.engines[connection]
    if connection == "default" and len(lake.engines) <= 1:
        return next(iter(lake.engines.values()), None)
    raise InputError(f"no connection {connection!r}{suggestion(connection, [*lake.engines])}")


def engine_for(lake: Lake, connection: str = "default") -> Engine:
    trino = trino_for(lake, connection)
    return TrinoEngine(trino) if trino else EmbeddedEngine(lake)


async def fetch(engine: Engine, sql: str) -> list[Record]:
    return await engine.read(
        sql, lambda names, rows: [dict(zip(names, row, strict=True)) for row in rows]
    )


class TrinoEngine:
    def __init__(self, trino: Trino) -> None:
        self._trino = trino

    def dialect(self, names: RelationNames) -> Dialect:
        return TRINO

    async def read[T](self, sql: str, reader: Reader[T]) -> T:
        def read() -> T:
            with self._trino.cursor() as cursor:
                cursor.execute(sql)
                rows = ([_plain(value) for value in row] for row in _rows(cursor))
                return reader(_names(cursor), rows)

        return await in_daemon_thread(read)

    async def export(self, sql: str, path: Path) -> Exported:
        from hooklake.query.export import export_from_trino

        return await in_daemon_thread(lambda: export_from_trino(self._trino, sql, path))


class EmbeddedEngine:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    def dialect(self, names: RelationNames) -> Dialect:
        from hooklake.query.functions import duckdb_dialect

        return duckdb_dialect(names)

    async def read[T](self, sql: str, reader: Reader[T]) -> T:
        def read(session: Any) -> T:
            cursor = session.execute(sql)
            return reader(_names(cursor), map(list, _rows(cursor)))

        return await self._run(sql, read)

    async def export(self, sql: str, path: Path) -> Exported:
        from hooklake.query.export import export_from_duckdb

        return await self._run(sql, lambda session: export_from_duckdb(session, sql, path))

    async def _run[T](self, sql: str, use: Callable[[Any], T]) -> T:
        from hooklake.query.duck import duckdb_over
        from hooklake.query.embedded import EmbeddedSource
        from hooklake.query.functions import define_scalar_at

        lake, loop, text = self._lake, asyncio.get_running_loop(), sql.lower()
        # Only what the query names, unless it asks what there is.
        everything = re.search(r"^\s*show\b|information_schema|duckdb_", text)
        named = [s for s in lake.sources() if everything or RelationNames.of(s.name).view in text]
        objects = ReadAhead(lake.store)

        async def registered() -> list[Registration]:
            names = [
                each for each in await registered_names(lake.store) if everything or each in text
            ]
            return await overlapped(partial(read_registration, lake.store), names)

        def run() -> T:
            with duckdb_over(objects, loop) as session:
                if sources:
                    define_scalar_at(session)
                for source in sources:
                    source.define(session, query=None if everything else text)
                for each in files:
                    select = each.duckdb_select(lake.store)
                    session.execute(f"CREATE VIEW {identifier(each.name)} AS {select}")
                return use(session)

        async with aclosing(objects):
            loading = overlapped(lambda each: EmbeddedSource.load(lake.log(each), objects), named)
            sources, files = await asyncio.gather(loading, registered())
            return await in_daemon_thread(run)


def _names(cursor: Any) -> list[str]:
    return [column[0] for column in cursor.description or ()]


def _rows(cursor: Any) -> Iterator[Any]:
    while page := cursor.fetchmany(PAGE_ROWS):
        yield from page


def _plain(value: Any) -> Any:
    """Trino's rows as dictionaries, which is how DuckDB gives them."""
    if isinstance(value, NamedRowTuple):
        names = [name or f"field{number}" for number, name in enumerate(value._names)]
        return dict(zip(names, map(_plain, value), strict=True))
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value
