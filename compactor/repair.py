"""Rebuilds what can be rebuilt: Parquet from raw segments, and the catalog from the bucket."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from compactor.change import Change
from compactor.erasures import erased_digests, without
from compactor.rows import raw_rows, with_columns
from compactor.source import SourceCompactor
from compactor.verify import catalog_problems, damage_in
from shared.errors import ConfigError, Damaged, QueryError
from shared.table.handle import Table
from shared.table.snapshot import Partition, State
from shared.table.window import MINUTE, day_of


async def repair(compactor: SourceCompactor) -> AsyncIterator[str]:
    """What was done, a sentence each."""
    table, tables = compactor.table, compactor.tables
    await table.raise_seal((await table.latest()).snapshot.raw_from)

    mended: list[Partition] = []
    failure = None

    async def mend(state: State) -> None:
        damaged = [each for each in state.partitions if await damage_in(table.store, each)]
        if damaged:
            await _restore(table, state, damaged)
            mended.extend(damaged)

    try:
        await compactor.exclusively(mend)
    except Damaged as error:  # the rest of the source can still be shown
        failure = error
    for partition in mended:
        yield f"wrote {table.store.url(partition.directory)} again from its segments"

    with suppress(ConfigError, QueryError):  # the gentle way, which leaves readers undisturbed
        await compactor.publish()
    if failure:
        raise failure
    if problems := await catalog_problems(table, tables):
        await tables.drop()
        await compactor.publish()
        yield f"made the tables and views again ({problems[0]})"


async def _restore(table: Table, state: State, damaged: Sequence[Partition]) -> None:
    change = Change(table, state)
    erased = await erased_digests(table, state)

    async def from_segments(partition: Partition) -> AsyncIterator[pa.Table]:
        missing = sum(file.rows for file in partition.files)
        if partition.first_window >= state.snapshot.segments_from:
            end = partition.last_window + MINUTE
            for window in await table.raw_windows(partition.first_window, before=end):
                async for stored in raw_rows(table.store, window, await table.segments(window)):
                    rows = await without(erased, stored)
                    missing -= len(rows)
                    yield await change.fresh(with_columns(rows, duplicate=False))
        if missing > 0:
            raise Damaged(
                f"{table.store.url(partition.directory)} is damaged and its segments are gone: "
                "restore its files from a backup"
            )

    async def rows_of(day: datetime, partitions: Sequence[Partition]) -> AsyncIterator[pa.Table]:
        for each in partitions:
            async for rows in from_segments(each) if each in damaged else change.stored([each]):
                yield rows

    # A window may hold a segment that came after the seal, whose events were written again
    # later. So duplicates are marked afresh, from the first damaged day on.
    await change.rewrite_since(day_of(damaged[0].first_window), rows_of)
    await change.commit("repair", rewrites=state.snapshot.rewrites + 1)
