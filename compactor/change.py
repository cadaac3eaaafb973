"""One commit in the making: new partitions, and the schema that their rows call for."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Collection, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from compactor.duplicates import SeenIds
from compactor.parquet import read_rows
from compactor.rows import with_columns
from compactor.writer import with_fields, write_partition
from shared.table.handle import Table
from shared.table.snapshot import Partition, State
from shared.table.window import DAY, Window, day_of
from shared.typed.evolve import absorb
from shared.typed.scan import extract

DayRows = Callable[[datetime, Sequence[Partition]], AsyncIterable[pa.Table]]


class Change:
    def __init__(self, table: Table, base: State) -> None:
        self.table = table
        self.base = base
        self.windows = list(base.windows)
        self.parts = list(base.parts)
        self.schema = base.schema
        self.compacted_from = base.snapshot.compacted_from
        self._typed = base.snapshot.settings.typed

    async def fresh(self, rows: pa.Table) -> pa.Table:
        """Rows that are stored for the first time: stamp them, and give their fields columns."""
        rows = with_columns(rows, commit_id=self.base.next_id)
        if not self._typed:
            return with_fields(rows, {}, 0)
        self.schema, values = await asyncio.to_thread(
            absorb,
            self.schema,
            self.table.source,
            rows["payload"].combine_chunks(),
            self.base.next_id,
        )
        return with_fields(rows, values, len(self.schema.fields))

    async def stored(self, partitions: Sequence[Partition]) -> AsyncIterator[pa.Table]:
        """The partitions' rows as they are, but with the typed columns of today."""
        async for rows in read_rows(self.table.store, partitions):
            if not self._typed:
                yield with_fields(rows, {}, 0)
                continue
            live = self.schema.live
            values = {name: rows[name] for name in rows.column_names}
            if missing := [field for field in live if field.stored not in values]:
                values |= await asyncio.to_thread(
                    extract, missing, rows["payload"].combine_chunks()
                )
            typed = {field.stored: values[field.stored] for field in live}
            yield with_fields(rows, typed, len(self.schema.fields))

    async def add_window(self, window: Window, chunks: AsyncIterable[pa.Table]) -> None:
        directory = self.table.layout.new_window(window, self.base.next_id)
        if partition := await write_partition(self.table, directory, chunks):
            self.windows.append(partition)

    async def rewrite(self, days: Collection[datetime], rows_of: DayRows | None = None) -> None:
        """Replace all that each day holds with one new part, oldest day first.

        A partition that a view reads cannot be repointed without a gap, so every rewrite goes
        through a new part. Windows of earlier days are merged too, because M passes them.
        """
        last_day = max(days)
        passed = {day for each in self.windows if (day := day_of(each.first_window)) <= last_day}
        for day in sorted(passed.union(days)):
            old = self.base.partitions_of(day)
            rows = rows_of(day, old) if rows_of and day in days else self.stored(old)
            directory = self.table.layout.new_part(day, self.base.next_id)
            new = await write_partition(self.table, directory, rows)
            self.remove(old)
            self.parts += [new] if new else []
        self.parts.sort(key=lambda part: part.first_window)
        self.compacted_from = max(self.compacted_from, self.end_of_day(last_day))

    async def rewrite_since(self, first_day: datetime, rows_of: DayRows) -> None:
        """Rewrite every day from the first on, and work out afresh which rows are duplicates."""
        settings, partitions = self.base.snapshot.settings, self.base.partitions
        seen = SeenIds(settings.reach_minutes)
        reachable = [each for each in partitions if each.last_window >= first_day - settings.reach]
        await seen.learn(
            self.table.store, [each for each in reachable if each.first_window < first_day]
        )

        async def marked(day: datetime, old: Sequence[Partition]) -> AsyncIterator[pa.Table]:
            seen.forget_before(day)
            async for rows in rows_of(day, old):
                duplicate = await asyncio.to_thread(seen.mark, rows)
                # A row that comes into view is new to an incremental reader.
                changed = pc.not_equal(duplicate, rows["duplicate"])
                commit_id = pc.if_else(changed, self.base.next_id, rows["commit_id"])
                yield with_columns(rows, duplicate=duplicate, commit_id=commit_id)

        days = {day_of(each.first_window) for each in partitions if each.first_window >= first_day}
        if days:
            await self.rewrite(days, marked)

    def remove(self, partitions: Sequence[Partition]) -> None:
        gone = {partition.directory for partition in partitions}
        self.windows = [each for each in self.windows if each.directory not in gone]
        self.parts = [each for each in self.parts if each.directory not in gone]

    def end_of_day(self, day: datetime) -> Window:
        """Or of as much of the day as is compacted."""
        return min(day + DAY, self.base.snapshot.raw_from)

    async def commit(self, kind: str, **changes: Any) -> State:
        return await self.table.commit(
            self.base,
            kind,
            windows=self.windows,
            parts=self.parts,
            schema=self.schema,
            compacted_from=self.compacted_from,
            **changes,
        )

    async def commit_rewrite(self, kind: str, *, until: Window, **changes: Any) -> State:
        """Commit rows that differ from what the segments before `until` hold, which then go."""
        snapshot = self.base.snapshot
        segments_from = max(snapshot.segments_from, until)
        return await self.commit(
            kind, segments_from=segments_from, rewrites=snapshot.rewrites + 1, **changes
        )
