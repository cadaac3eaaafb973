"""Goes through a source's rows from the newest back, and reads as little of each as it can."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.hashes import with_id_hashes
from hooklake.compactor.parquet.reader import ParquetReader
from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.rows import without_erased
from hooklake.search.terms import Coverage, Query
from hooklake.shared.errors import Damaged
from hooklake.shared.format.erasures import read_erasures
from hooklake.shared.format.layout import segment_time
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import Window
from hooklake.shared.payload.document import storable
from hooklake.shared.payload.reader import as_text
from hooklake.shared.prefetch import REQUESTS_AT_ONCE, overlapped
from hooklake.shared.store import Entry

# A row group that has a match is read in all the wanted columns, which may take 32 MiB.
MATCHES_AT_ONCE = 4


class _RowGroup(NamedTuple):
    reader: ParquetReader
    number: int


class Scan:
    """Gives the rows that match, hidden ones included, and notes what it has to leave out."""

    def __init__(
        self,
        log: SourceLog,
        state: State,
        query: Query,
        *,
        among: Sequence[str],
        columns: list[str],
        seconds: float = math.inf,
    ) -> None:
        """A row matches if one of the columns `among` equals the query's text."""
        self.floor = query.since
        """Nothing older is wanted. The caller may raise it as it goes."""
        self.coverage = Coverage()
        self._log, self._state, self._query = log, state, query
        self._columns, self._deadline = columns, time.monotonic() + seconds
        text = as_text(storable(query.text)) or query.text
        self._values = dict.fromkeys(among if text else (), text)
        self._id_hash = with_id_hashes(pa.table({"event_id": [text]}))["id_hash"][0].as_py()
        self._matches = asyncio.Semaphore(MATCHES_AT_ONCE)

    async def raw(self) -> AsyncIterator[pa.Table]:
        """Each table is in stored order, and was stored before the one that it follows."""
        log, state = self._log, self._state
        windows = await log.raw_windows(state.snapshot.raw_from)
        erasures = await read_erasures(log, state)
        segments = [(window, each) for window in windows for each in windows[window]]
        for wave in self._waves((segment_time(each[1].key), each) for each in reversed(segments)):
            wanted: dict[Window, list[Entry]] = {}
            for window, segment in reversed(wave):
                wanted.setdefault(window, []).append(segment)
            found = [
                (await without_erased(erasures, self._matching(rows))).select(self._columns)
                async for rows in raw_rows(log, wanted, self.coverage.unreadable)
            ]
            if found:
                yield pa.concat_tables(found)

    async def compacted(self) -> AsyncIterator[pa.Table]:
        files = [
            (file_set.last_received_at, Entry(file.key, file.size))
            for file_set in reversed(self._state.file_sets)
            for file in reversed(file_set.files)
        ]
        for wave in self._waves(sorted(files, key=itemgetter(0), reverse=True)):
            groups = [each for found in await overlapped(self._row_groups, wave) for each in found]
            for some in self._waves(sorted(groups, key=itemgetter(0), reverse=True)):
                for rows in filter(None, await overlapped(self._read, some)):
                    yield rows

    def _waves[T](self, items: Iterable[tuple[datetime, T]]) -> Iterator[list[T]]:
        """Groups to read together. They start small, since the first may have all that is wanted.

        Each item comes with the last time at which one of its rows can have arrived.
        """
        wanted, size = (item for item in items if item[0] >= self.floor), 2
        while wave := list(islice(wanted, size)):
            if time.monotonic() > self._deadline:
                unread = max(newest for newest, _ in chain(wave, wanted))
                coverage = self.coverage
                coverage.searched_back_to = max(unread, coverage.searched_back_to or unread)
                return
            yield [item for _, item in wave]
            size = min(4 * size, REQUESTS_AT_ONCE)

    async def _row_groups(self, file: Entry) -> list[tuple[datetime, _RowGroup]]:
        try:
            reader = await ParquetReader.open(self._log.store, file)
        except Damaged:
            self.coverage.unreadable.append(file.key)
            return []
        groups, before = [], self._query.before
        for number in range(reader.metadata.num_row_groups):
            times = reader.bounds(number, "received_at") or (datetime.min, datetime.max)  # noqa: DTZ901
            oldest, newest = (each.replace(tzinfo=UTC) for each in times)
            if not before or oldest <= before:
                groups.append((newest, _RowGroup(reader, number)))
        return groups

    async def _read(self, group: _RowGroup) -> pa.Table | None:
        reader, number = group
        try:
            if self._values and not await self._may_match(group):
                return None
            async with self._matches:
                rows = await reader.read(number, [*{*self._columns, *self._values}])
                return self._matching(rows).select(self._columns)
        except Damaged:
            self.coverage.unreadable.append(reader.key)
            return None

    async def _may_match(self, group: _RowGroup) -> bool:
        """The footer rules out most columns, and an id's hash is a third the size of the id."""
        reader, number = group
        values: dict[str, object] = {}
        for column, text in self._values.items():
            least, greatest = reader.bounds(number, column) or (text, text)
            if least <= text <= greatest:
                values[column] = text
        if "event_id" in values and reader.has_column("id_hash"):
            del values["event_id"]
            values["id_hash"] = self._id_hash
        if not values:
            return False
        rows = await reader.read(number, list(values))
        return bool(pc.any(_any_equal(rows, values)).as_py())

    def _matching(self, rows: pa.Table) -> pa.Table:
        if self._values:
            rows = rows.filter(_any_equal(rows, self._values))
        arrival, query = pc.field("received_at"), self._query
        wanted = arrival >= self.floor.replace(tzinfo=None)
        if query.before:
            before = query.before.replace(tzinfo=None)
            is_tie = (arrival == before) & (pc.field("event_id") < query.before_id)
            wanted &= (arrival < before) | is_tie
        return rows.filter(wanted)


def _any_equal(rows: pa.Table, values: Mapping[str, object]) -> pa.ChunkedArray:
    return reduce(pc.or_kleene, (pc.equal(rows[name], value) for name, value in values.items()))
