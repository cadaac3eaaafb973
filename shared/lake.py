"""A config put to use: each source's table in the store, and its tables in the engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shared.catalog.client import Trino
from shared.catalog.metastore import Metastore
from shared.catalog.tables import NoTables, Tables, TrinoTables
from shared.config import Config, Source
from shared.store import Store, open_store
from shared.table.handle import Table


class Lake:
    def __init__(self, config: Config, store: Store) -> None:
        self.config = config
        self.store = store
        self.engines = {name: Trino(settings) for name, settings in config.connections.items()}

    def table(self, source: Source) -> Table:
        return Table(self.store, source)

    def tables(self, source: Source) -> Tables:
        if trino := self.engines.get(source.connection):
            return TrinoTables(self.table(source), Metastore(trino))
        return NoTables()

    def settings_of(self, name: str) -> object:
        """Equal for two configs if the source is served in the same way."""
        source = self.config.sources[name]
        return source, self.config.connections.get(source.connection), self.config.compactor

    def sources(self, name: str | None = None) -> list[Source]:
        """The named source, or all of them."""
        return [self.config.source(name)] if name else list(self.config.sources.values())


@asynccontextmanager
async def open_lake(config: Config) -> AsyncIterator[Lake]:
    async with open_store(config.store) as store:
        yield Lake(config, store)
