"""Seals windows and turns them into Parquet."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta

import pyarrow as pa

from compactor.change import Change
from compactor.duplicates import SeenIds
from compactor.erasures import erased_digests, without
from compactor.rows import raw_rows, with_columns
from shared.errors import Damaged
from shared.table.handle import Table
from shared.table.snapshot import State
from shared.table.window import BEGINNING, MINUTE, Window, end_of

# Lets most writes that began in a window land in it. One that is later is only written again.
GRACE = timedelta(seconds=2)
MAX_SEAL_LEAD = 10 * MINUTE


def seal_for(windows: Sequence[Window], *, now: datetime, length: timedelta) -> Window:
    """The seal that closes those of the windows that have ended."""
    ends = [end_of(window, length) for window in windows]
    return max((end for end in ends if end + GRACE <= now), default=BEGINNING)


async def seal_open_windows(table: Table, state: State) -> None:
    """Close every window that holds a segment, ended or not."""
    if windows := await table.raw_windows(state.snapshot.raw_from):
        seal = windows[-1] + MINUTE
        # Events are filed under the seal while it is ahead, so it must not run away from the clock.
        if (excess := seal - MAX_SEAL_LEAD - await table.store.now()) > timedelta(0):
            await asyncio.sleep(excess.total_seconds())
        await table.raise_seal(seal)


class WindowCompactor:
    """Remembers the ids within reach between passes, so that a pass reads only what is new."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._seen: tuple[SeenIds, State] | None = None

    async def compact(self, state: State, until: Window) -> State:
        """Commit the windows from W up to `until`, or those before one that cannot be read."""
        # Seal, then list. A receiver writes, then reads the seal. So either this listing has its
        # segment, or it sees the seal and writes the events again before it answers.
        await self._table.raise_seal(until)
        windows = await self._table.raw_windows(state.snapshot.raw_from, before=until)

        seen = await self._seen_ids(state)
        erased = await erased_digests(self._table, state)
        change = Change(self._table, state)
        segments_from = state.snapshot.segments_from

        async def rows_of(window: Window) -> AsyncIterator[pa.Table]:
            nonlocal segments_from
            segments = await self._table.segments(window)
            async for stored in raw_rows(self._table.store, window, segments):
                rows = await without(erased, stored)
                if len(rows) < len(stored):  # the segments of an erased event must not be kept
                    segments_from = window + MINUTE
                duplicate = await asyncio.to_thread(seen.mark, rows)
                yield await change.fresh(with_columns(rows, duplicate=duplicate))

        for window in windows:
            try:
                await change.add_window(window, rows_of(window))
            except Damaged:
                if window == windows[0]:
                    raise
                return await change.commit("compact", raw_from=window, segments_from=segments_from)
        state = await change.commit("compact", raw_from=until, segments_from=segments_from)
        seen.forget_before(until)
        self._seen = seen, state
        return state

    async def _seen_ids(self, state: State) -> SeenIds:
        # Given up until the commit: a failure would leave ids in it that were never stored.
        remembered, self._seen = self._seen, None
        snapshot, reachable = state.snapshot, state.within_reach(state.partitions)
        seen, known_until = SeenIds(snapshot.settings.reach_minutes), BEGINNING
        if remembered:
            then = remembered[1].snapshot
            same_ids = (then.rewrites, then.settings) == (snapshot.rewrites, snapshot.settings)
            if same_ids and then.id <= snapshot.id:
                seen, known_until = remembered[0], then.raw_from
        new = [partition for partition in reachable if partition.last_window >= known_until]
        await seen.learn(self._table.store, new)
        return seen
