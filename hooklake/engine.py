"""Queries, on Trino or on embedded DuckDB."""

import asyncio
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from trino.types import NamedRowTuple

from shared.catalog.client import Trino
from shared.catalog.view import TRINO, Dialect
from shared.config.values import suggestion
from shared.errors import InputError
from shared.lake import Lake
from shared.names import Names
from shared.threads import in_daemon_thread

T = TypeVar("T")

PAGE_ROWS = 1000

Row = dict[str, Any]
Reader = Callable[[list[str], Iterator[list[Any]]], T]


class Engine(Protocol):
    def dialect(self, names: Names) -> Dialect: ...

    async def read(self, sql: str, reader: Reader[T]) -> T:
        """Call `reader` in a thread, with the column names and a stream of rows."""


def engine_for(lake: Lake, connection: str = "default") -> Engine:
    if connection in lake.engines:
        return TrinoEngine(lake.engines[connection])
    if connection == "default" and len(lake.engines) == 1:
        return TrinoEngine(*lake.engines.values())
    if connection == "default" and not lake.engines:
        return EmbeddedEngine(lake)
    raise InputError(f"no connection {connection!r}{suggestion(connection, [*lake.engines])}")


async def fetch(engine: Engine, sql: str) -> list[Row]:
    return await engine.read(
        sql, lambda names, rows: [dict(zip(names, row, strict=True)) for row in rows]
    )


class TrinoEngine:
    def __init__(self, trino: Trino) -> None:
        self._trino = trino

    def dialect(self, names: Names) -> Dialect:
        return TRINO

    async def read(self, sql: str, reader: Reader[T]) -> T:
        def read() -> T:
            with self._trino.cursor() as cursor:
                cursor.execute(sql)
                rows = ([_plain(value) for value in row] for row in _rows(cursor))
                return reader(_names(cursor), rows)

        return await in_daemon_thread(read)


class EmbeddedEngine:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake

    def dialect(self, names: Names) -> Dialect:
        from shared.catalog.embedded import duckdb_dialect

        return duckdb_dialect(names)

    async def read(self, sql: str, reader: Reader[T]) -> T:
        return await self._run(sql, lambda cursor: reader(_names(cursor), map(list, _rows(cursor))))

    async def _run(self, sql: str, use: Callable[[Any], T]) -> T:
        from shared.catalog.duck import duckdb_over
        from shared.catalog.embedded import EmbeddedSource

        lake, loop, text = self._lake, asyncio.get_running_loop(), sql.lower()
        # Only what the query names, unless it names nothing, as SHOW TABLES does.
        named = [source for source in lake.sources() if Names.of(source.name).view in text]
        sources = [await EmbeddedSource.load(lake.table(each)) for each in named or lake.sources()]

        def run() -> T:
            with duckdb_over(lake.store, loop) as session:
                for source in sources:
                    names = Names.of(source.table.source.name)
                    typed = not named or names.typed in text or re.search(r"\bf\d+\b", text)
                    source.define(session, typed=bool(typed))
                return use(session.execute(sql))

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
