"""A clock, a store and a Trino catalog that live in memory, so that hours pass in milliseconds."""

import asyncio
import hashlib
import selectors
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

from sortedcontainers import SortedDict

from hooklake.shared.errors import Conflict, NotFound, QueryError
from hooklake.shared.store import Entry, Versioned
from tests.simulation.reader import ROOT, Reader

START = datetime(2026, 3, 1, 23, 20, tzinfo=UTC)
TRANSACTION_IDLE_SECONDS = 300
REGISTER_SECONDS = 0.3


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of sleeping, and runs thread work in line."""

    def __init__(self):
        loop = self

        class Jumping(selectors.SelectSelector):
            def select(self, timeout):
                assert timeout is not None, "every task waits, and none for a time"
                loop.seconds += timeout
                return []

        self.seconds = 0.0
        super().__init__(Jumping())
        self._clock_resolution = 1e-6  # a year's seconds leave a float no finer

    def time(self):
        return self.seconds

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


def in_virtual_time(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)


def seconds():
    return asyncio.get_running_loop().time()


def now():
    return START + timedelta(seconds=seconds())


class MemoryStore:
    def __init__(self):
        self.objects = SortedDict()

    def url(self, key):
        return ROOT + key

    def keys(self, prefix, after=""):
        keys = self.objects.irange(max(prefix, after), inclusive=(False, True))
        return takewhile(lambda key: key.startswith(prefix), keys)

    async def now(self):
        return now()

    async def get(self, key):
        if key not in self.objects:
            raise NotFound(key)
        return Versioned(self.objects[key], hashlib.md5(self.objects[key]).hexdigest())

    async def read(self, key, offset, size):
        return (await self.get(key)).body[offset : offset + size]

    async def list(self, prefix, *, after="", limit=None):
        for key in tuple(islice(self.keys(prefix, after), limit)):
            yield Entry(key, len(self.objects[key]))

    async def put(self, key, body):
        if not isinstance(body, bytes):
            body.seek(0)
            body = body.read()
        self.objects[key] = body

    async def swap(self, key, body, *, expected):
        if expected != ((await self.get(key)).etag if key in self.objects else None):
            raise Conflict(key)
        self.objects[key] = body
        return (await self.get(key)).etag

    async def delete(self, keys):
        for key in keys:
            self.objects.pop(key, None)


class MemoryMetastore:
    """Does what `Metastore`'s statements do to Trino's catalog."""

    def __init__(self, store):
        self.store = store
        self.reader = Reader(self)
        self.notes, self.tables, self.definitions, self.views = {}, {}, {}, {}

    async def comments(self, names, also=()):
        return {name: self.notes[name] for name in (*names, *also) if name in self.notes}

    async def names_starting(self, prefix):
        return [name for name in self.notes if name.startswith(prefix)]

    async def create_schema(self):
        pass

    async def create_table(self, table):
        self.tables.setdefault(table.name, {})
        self.definitions.setdefault(table.name, table)
        self.notes.setdefault(table.name, table.first_comment)

    async def add_columns(self, table):
        self._table(table.name)
        known = self.definitions[table.name]
        self.definitions[table.name] = replace(known, columns=known.columns | table.columns)

    async def set_comment(self, table):
        self._table(table.name)
        self.notes[table.name] = table.comment

    async def partitions(self, table):
        return set(self._table(table))

    async def register(self, table, values, location):
        """As in Trino, the loser of a race deletes a directory that was empty when it began."""
        partition = tuple(values.values())
        if partition not in self._table(table):
            was_empty = not self.keys_in(location)
            await asyncio.sleep(REGISTER_SECONDS)
            if partition in self._table(table) and was_empty:
                await self.store.delete(self.keys_in(location))
            self._table(table).setdefault(partition, location)

    async def unregister(self, table, values):
        self._table(table).pop(tuple(values.values()), None)

    async def file_in(self, table, values):
        keys = self.keys_in(self._table(table).get(tuple(values.values()), "nowhere"))
        return ROOT + keys[0] if keys else None

    async def count(self, view, condition):
        return sum(row["compacted"] for row in self.reader.rows(self.views[f"{view}_rows"]))

    async def write_view(self, view, *, replace, confirm):
        opened = seconds()
        await confirm()
        if seconds() - opened > TRANSACTION_IDLE_SECONDS:
            raise QueryError("the transaction has expired", "UNKNOWN_TRANSACTION")
        if replace or view.name not in self.views:
            self.views[view.name], self.notes[view.name] = view.text, view.comment

    async def drop(self, *, views=(), tables=()):
        for name in (*views, *tables):
            for kind in (self.notes, self.tables, self.definitions, self.views):
                kind.pop(name, None)

    def keys_in(self, location):
        return list(self.store.keys(location.removeprefix(ROOT) + "/"))

    def _table(self, name):
        if name not in self.tables:
            raise QueryError(f"no table {name}", "TABLE_NOT_FOUND")
        return self.tables[name]
