"""A commit that is being prepared: new file sets, and the schema that their rows call for."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.hashes import with_hashes
from hooklake.compactor.parquet.file_sets import write_file_set
from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rows import with_columns, with_fields, with_own_blobs
from hooklake.compactor.typed.evolve import evolve_schema
from hooklake.compactor.typed.scan import TooWide
from hooklake.compactor.typed.stored import carried_over
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import DAY, MINUTE, Window
from hooklake.shared.payload.reader import content_filter
from hooklake.shared.typed.schema import TOO_WIDE


class Transaction:
    def __init__(self, log: SourceLog, base: State) -> None:
        self.log = log
        self.base = base
        self.windows = list(base.windows)
        self.parts = list(base.parts)
        self.schema = base.schema
        self.merged_until = base.snapshot.merged_until
        self.damage = list(base.snapshot.damage)
        self.added_rows = 0
        """The rows added less those removed. The log checks the files against this."""
        self._without_ignored = content_filter(log.source)

    async def stamp_new_rows(self, rows: pa.Table) -> pa.Table:
        """Give rows that are stored for the first time their commit id and derived columns."""
        self.added_rows += len(rows)
        return await self.derived(with_columns(rows, commit_id=self.base.next_id))

    async def derived(self, rows: pa.Table) -> pa.Table:
        """Work out the hashes and the typed columns, and evolve the schema."""
        return await self._typed(await asyncio.to_thread(with_hashes, rows, self._without_ignored))

    async def stored(self, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        """The stored rows, with the typed columns of the current schema."""
        async for rows in self.as_stored(file_sets):
            schema = self.schema
            if schema.rules.stores_values and schema.is_stored_in(pc.min(rows["fields"]).as_py()):
                yield with_fields(rows, carried_over(schema, rows), schema.last_id)
            else:
                yield await self._typed(rows)

    async def as_stored(self, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        """The stored rows, with whichever typed columns they had."""
        async for rows in read_rows(self.log.store, file_sets):
            rows = with_own_blobs(rows, self.log.layout)
            if "overrides" not in rows.column_names:  # Format 1 did not have these columns.
                rows = with_columns(rows, overrides=None, differs=False)
                rows = await asyncio.to_thread(with_hashes, rows, self._without_ignored)
            yield rows

    async def _typed(self, rows: pa.Table) -> pa.Table:
        """The views take the values of rows that store none from their payloads."""
        if not self.schema.rules.stores_values:
            return with_fields(rows, {}, 0)
        try:
            self.schema, values = await asyncio.to_thread(evolve_schema, self.schema, rows)
        except TooWide:
            return with_fields(rows, {}, TOO_WIDE)
        return with_fields(rows, values, self.schema.last_id)

    async def add_window(self, window: Window, chunks: AsyncIterable[pa.Table]) -> None:
        directory = self.log.layout.new_window(window, self.base.next_id)
        if file_set := await write_file_set(self.log.store, directory, chunks):
            self.windows.append(file_set)

    async def add_part(self, day: datetime, chunks: AsyncIterable[pa.Table]) -> None:
        """No window may be left before it."""
        directory = self.log.layout.new_part(day, self.base.next_id)
        if part := await write_file_set(self.log.store, directory, chunks):
            self.parts = sorted([*self.parts, part], key=lambda each: each.first_window)
            self.merged_until = max(self.merged_until, part.last_window + MINUTE)

    async def merge(self, file_sets: Sequence[FileSet]) -> None:
        """Make one part of consecutive file sets of a day."""
        await self.add_part(file_sets[0].day, self.stored(file_sets))
        self._remove(file_sets)

    async def merge_windows(self, *, before: Window) -> None:
        while self.windows and (day := self.windows[0].day) < before:
            await self.merge([each for each in self.windows if each.day == day])

    async def replace_day(self, day: datetime, chunks: AsyncIterable[pa.Table]) -> None:
        """Replace all that the day holds with one part of these rows.

        A partition that a view reads cannot be repointed without a gap, so every change goes to
        a new one. Windows of earlier days are merged first, because `merged_until` passes them.
        """
        await self.merge_windows(before=day)
        await self.add_part(day, chunks)
        self._remove(self.base.file_sets_of(day))
        self.merged_until = max(self.merged_until, min(day + DAY, self.base.snapshot.raw_from))

    def _remove(self, file_sets: Sequence[FileSet]) -> None:
        gone = {file_set.directory for file_set in file_sets}
        self.windows = [each for each in self.windows if each.directory not in gone]
        self.parts = [each for each in self.parts if each.directory not in gone]
        self.damage = [damage for damage in self.damage if damage.key not in gone]

    async def commit(self, kind: str, **changes: Any) -> State:
        return await self.log.commit(
            self.base,
            kind,
            added_rows=self.added_rows,
            windows=tuple(self.windows),
            parts=tuple(self.parts),
            schema=self.schema,
            merged_until=self.merged_until,
            damage=tuple(self.damage),
            **changes,
        )
