"""Seals windows and turns them into Parquet."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import filterfalse, groupby

import pyarrow as pa
import structlog

from hooklake.compactor import merges
from hooklake.compactor.duplicates import SeenIds
from hooklake.compactor.parquet.file_sets import extremes
from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.rows import with_columns, without_erased
from hooklake.compactor.transaction import Transaction
from hooklake.shared.errors import Damaged, InputError
from hooklake.shared.format.erasures import Erasures, read_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import Damage, State
from hooklake.shared.format.window import BEGINNING, MINUTE, Window, day_of, end_of, window_at
from hooklake.shared.store import Entry

# Most writes that began in a window land within this time. A later one is just written again.
GRACE = timedelta(seconds=2)
MAX_SEAL_LEAD = 10 * MINUTE
# Every query reads all of an open window, so one that holds this much ends with the minute.
BUSY_SEGMENTS = 60
BUSY_BYTES = 16 * 2**20

type Segments = Mapping[Window, Sequence[Entry]]

logger = structlog.get_logger()


def seal_for(windows: Segments, *, now: datetime, length: timedelta) -> Window:
    """The seal that closes those of the windows that have ended, or that must end early."""
    seal, minute = BEGINNING, window_at(now - GRACE, MINUTE)
    for window, segments in windows.items():
        sizes = [size for _, size in segments]
        is_busy = len(sizes) >= BUSY_SEGMENTS or sum(sizes) >= BUSY_BYTES
        if sizes and (end := end_of(window, length)) <= minute:
            seal = max(seal, end)
        elif is_busy and window < minute:
            seal = max(seal, minute)
        elif not all(sizes):  # Trino reads an empty segment without complaint.
            seal = max(seal, window + MINUTE)
    return seal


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
        listed = await self._log.raw_windows(state.snapshot.raw_from, before=until)
        windows = list(filter(listed.get, listed))

        seen, erasures = await self._seen_ids(state), await self.erasures_of(state)
        transaction = Transaction(self._log, state)
        segments_from = state.snapshot.segments_from

        async def rows_of(of_day: list[Window]) -> AsyncIterator[pa.Table]:
            nonlocal segments_from
            segments, unreadable = {window: listed[window] for window in of_day}, list[str]()
            async for stored in raw_rows(self._log, segments, unreadable):
                rows = await without_erased(erasures, stored)
                # Segments that hold an erased event must not be kept.
                if len(rows) < len(stored):
                    segments_from = extremes(stored["window_start"])[-1] + MINUTE
                rows = await transaction.stamp_new_rows(rows)
                yield with_columns(rows, **(await asyncio.to_thread(seen.mark, rows))._asdict())
            transaction.damage += [Damage(key, day_of(of_day[0])) for key in sorted(unreadable)]

        # A backlog goes straight into parts, unless a damaged window must stay before it.
        is_backlog = len(windows) >= merges.WINDOWS_PER_PART and not state.snapshot.damage
        if is_backlog:
            with suppress(Damaged):
                await transaction.merge_windows(before=until)
        if is_backlog and not transaction.windows:
            for day, of_day in groupby(windows, day_of):
                await transaction.add_part(day, rows_of(list(of_day)))
        else:
            for window in windows:
                await transaction.add_window(window, rows_of([window]))
        state = await transaction.commit("compact", raw_from=until, segments_from=segments_from)
        seen.forget_before(until)
        self._seen = seen, state
        return state

    async def erasures_of(self, state: State) -> Erasures:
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
