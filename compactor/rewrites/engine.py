"""The one way in which stored rows change: erase, import, rebuild, repair and expiry all use it."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.duplicates import Marks, SeenIds, mark_columns
from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rows import with_columns
from hooklake.compactor.transaction import Transaction
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import BEGINNING, DAY, MINUTE, Window

# Takes a day and its file sets, and gives the rows that the day is to hold from now on.
type Edit = Callable[[datetime, Sequence[FileSet]], AsyncIterable[pa.Table]]


class Rewrite(Transaction):
    """Edits some days, and works out afresh which rows are duplicates wherever that can change."""

    def __init__(self, log: SourceLog, base: State, *, todays_horizon: bool = False) -> None:
        """A hidden row stays hidden under the horizon that hid it, unless `todays_horizon`."""
        super().__init__(log, base)
        self._lookback = base.snapshot.settings.dedup_lookback_minutes
        longest = 0 if todays_horizon else base.snapshot.longest_lookback_minutes
        self._longest = max(self._lookback, longest)
        self._seen = SeenIds(self._longest)

    async def edit(self, days: Collection[datetime], edit: Edit) -> None:
        near = self._longest * MINUTE + DAY
        for day in sorted({*days, *(file_set.day for file_set in self.base.file_sets)}):
            file_sets = self.base.file_sets_of(day)
            self._seen.forget_before(day)
            if day in days:
                await self.replace_day(day, self._marked(edit(day, file_sets)))
            elif any(map(self.base.snapshot.is_damaged, file_sets)):
                continue  # Its repair marks it, and the days after it.
            elif any(edited < day < edited + near for edited in days):
                await self._mark_again(day, file_sets)
            elif any(day < edited < day + near for edited in days):
                await self._seen.learn(self.log.store, file_sets)

    async def finish(
        self, kind: str, *, segments_until: Window = BEGINNING, **changes: Any
    ) -> State:
        """Commit. The segments before `segments_until` no longer match the Parquet, and so go."""
        snapshot = self.base.snapshot
        segments_from = max(snapshot.segments_from, min(segments_until, snapshot.raw_from))
        rewrites = snapshot.rewrites + 1
        return await self.commit(kind, segments_from=segments_from, rewrites=rewrites, **changes)

    async def _marked(self, chunks: AsyncIterable[pa.Table]) -> AsyncIterator[pa.Table]:
        async for rows in chunks:
            yield self._with_marks(rows, await asyncio.to_thread(self._marks, rows))

    async def _mark_again(self, day: datetime, file_sets: Sequence[FileSet]) -> None:
        """Read only the ids of a day that is not edited, and rewrite it only if a mark changes."""
        marks, changed = [], False
        columns = [*mark_columns(file_sets), "duplicate"]
        async for rows in read_rows(self.log.store, file_sets, columns):
            marks.append(await asyncio.to_thread(self._marks, rows))
            changed |= marks[-1].duplicate != rows["duplicate"].combine_chunks()
        differing = sum(file.differing for file_set in file_sets for file in file_set.files)
        changed |= differing != sum(each.differs.true_count for each in marks)

        async def marked() -> AsyncIterator[pa.Table]:
            left = pa.concat_tables(pa.table(each._asdict()) for each in marks)
            async for rows in self.stored(file_sets):
                yield self._with_marks(rows, Marks(*left[: len(rows)].columns))
                left = left[len(rows) :]

        if changed:
            await self.replace_day(day, marked())

    def _marks(self, rows: pa.Table) -> Marks:
        was_hidden = rows["duplicate"].to_numpy()
        return self._seen.mark(rows, np.where(was_hidden, self._longest, self._lookback))

    def _with_marks(self, rows: pa.Table, marks: Marks) -> pa.Table:
        # A row that comes into view is new to an incremental reader.
        changed = pc.not_equal(marks.duplicate, rows["duplicate"])
        commit_id = pc.if_else(changed, self.base.next_id, rows["commit_id"])
        return with_columns(rows, commit_id=commit_id, **marks._asdict())
