"""Seals windows and turns them into Parquet."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from itertools import filterfalse

import pyarrow as pa
import structlog

from hooklake.compactor.duplicates import SeenIds
from hooklake.compactor.rows import raw_rows, with_columns, without_erased
from hooklake.compactor.transaction import Transaction
from hooklake.shared.errors import InputError
from hooklake.shared.format.erasures import Erasures, read_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import Damage, State
from hooklake.shared.format.window import BEGINNING, MINUTE, Window, day_of, end_of

# Most writes that began in a window land within this time. A later one is just written again.
GRACE = timedelta(seconds=2)
MAX_SEAL_LEAD = 10 * MINUTE

logger = structlog.get_logger()


def seal_for(windows: Sequence[Window], *, now: datetime, length: timedelta) -> Window:
    """The seal that closes those of the windows that have ended."""
    ends = [end_of(window, length) for window in windows]
    return max((end for end in ends if end + GRACE <= now), default=BEGINNING)


async def seal_open_windows(log: SourceLog, state: State) -> None:
    """Close every window that holds a segment, ended or not."""
    listed = await log.raw_windows(state.snapshot.raw_from)
    if not (windows := [window for window in listed if listed[window]]):
        return
    seal = windows[-1] + MINUTE
    # Events are filed under the seal while it is ahead, so it must not run away from the clock.
    excess = seal - MAX_SEAL_LEAD - await log.store.now()
    if excess > MAX_SEAL_LEAD:
        url = log.store.url(log.layout.raw_window(windows[-1]))
        raise InputError(f"{url} lies in the future: check the clocks of the receivers")
    if excess > timedelta(0):
        logger.warning(
            "waiting for the clock, because windows were closed early many times in a row",
            seconds=round(excess.total_seconds()),
        )
        await asyncio.sleep(excess.total_seconds())
    await log.raise_seal(seal)


class WindowCompactor:
    """Keeps the lookback's ids between passes, so that a pass reads only what is new."""

    def __init__(self, log: SourceLog) -> None:
        self._log = log
        self._seen: tuple[SeenIds, State] | None = None
        self._erasures: tuple[object, Erasures] | None = None

    async def compact(self, state: State, until: Window) -> State:
        """Commit the windows before `until`. A segment that cannot be read is noted as damage."""
        # Seal, then list. A receiver writes, then reads the seal. So either this listing has its
        # segment, or it sees the seal and writes the events again before it answers.
        await self._log.raise_seal(until)
        windows = await self._log.raw_windows(state.snapshot.raw_from, before=until)

        seen, erasures = await self._seen_ids(state), await self._erasures_of(state)
        transaction = Transaction(self._log, state)
        segments_from = state.snapshot.segments_from

        async def rows_of(window: Window) -> AsyncIterator[pa.Table]:
            nonlocal segments_from
            unreadable: list[str] = []
            async for stored in raw_rows(self._log, window, windows[window], unreadable):
                rows = await without_erased(erasures, stored)
                # Segments that hold an erased event must not be kept.
                if len(rows) < len(stored):
                    segments_from = window + MINUTE
                rows = await transaction.stamp_new_rows(rows)
                yield with_columns(rows, **(await asyncio.to_thread(seen.mark, rows))._asdict())
            transaction.damage += [Damage(key, day_of(window)) for key in sorted(unreadable)]

        for window in filter(windows.get, windows):
            await transaction.add_window(window, rows_of(window))
        state = await transaction.commit("compact", raw_from=until, segments_from=segments_from)
        seen.forget_before(until)
        self._seen = seen, state
        return state

    async def _erasures_of(self, state: State) -> Erasures:
        version = state.erasure_keys, state.snapshot.active_fallbacks
        if not self._erasures or self._erasures[0] != version:
            self._erasures = version, await read_erasures(self._log, state)
        return self._erasures[1]

    async def _seen_ids(self, state: State) -> SeenIds:
        # Drop it until the commit, because a failure would leave ids in it that were never stored.
        remembered, self._seen = self._seen, None
        snapshot, reachable = state.snapshot, state.within_lookback(state.file_sets)
        seen, known_until = SeenIds(snapshot.settings.dedup_lookback_minutes), BEGINNING
        if remembered:
            then = remembered[1].snapshot
            same_ids = (then.rewrites, then.settings) == (snapshot.rewrites, snapshot.settings)
            if same_ids and then.id <= snapshot.id:
                seen, known_until = remembered[0], then.raw_from
        new = [file_set for file_set in reachable if file_set.last_window >= known_until]
        # The repair of a damaged file set marks the rows after it again.
        await seen.learn(self._log.store, [*filterfalse(snapshot.is_damaged, new)])
        return seen
