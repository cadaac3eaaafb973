"""The long-lived compactor: one loop per source, so that none holds up another."""

import asyncio
import random
import time
from collections.abc import Iterator

import structlog
from prometheus_client import Metric

from compactor.lease import Busy
from compactor.source import compactor_for
from compactor.windows import GRACE
from shared.admin import metric
from shared.config import Config, Source
from shared.errors import HooklakeError
from shared.lake import Lake
from shared.store import Store
from shared.table.window import end_of
from shared.tasks import Tasks

IDLE_POLLS = 12  # with nothing to do, the wait between passes grows to this many polls
PASSES_AT_ONCE = 8

log = structlog.get_logger()


class CompactorService:
    def __init__(self, config: Config, store: Store) -> None:
        self.lake = Lake(config, store)
        self._loops: dict[str, _Loop] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(PASSES_AT_ONCE)
        self._tasks = Tasks()
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Restart the loops whose settings changed. A pass may be cut short anywhere."""
        lake = Lake(config, self.lake.store)
        kept = {
            name: loop
            for name, loop in self._loops.items()
            if name in config.sources and self.lake.settings_of(name) == lake.settings_of(name)
        }
        new = {each.name: _Loop(lake, each) for each in lake.sources() if each.name not in kept}
        for name in self._loops.keys() - kept.keys():
            self._running.pop(name).cancel()
        for name, loop in new.items():
            self._running[name] = self._tasks.start(loop.run(self._turns))
        self.lake, self._loops = lake, kept | new

    async def close(self) -> None:
        await self._tasks.cancel()

    def metrics(self) -> Iterator[Metric]:
        loops = self._loops
        states = {name: state for name, loop in loops.items() if (state := loop.compactor.state)}
        yield metric(
            "compaction_lag_seconds",
            "How long ago the oldest window that is not compacted ended",
            {name: loop.lag_seconds for name, loop in loops.items()},
        )
        yield metric(
            "view_unpublished",
            "1 while the views are not known to show the latest snapshot",
            {name: not loop.compactor.published for name, loop in loops.items()},
        )
        yield metric(
            "compactor_failures_total",
            "Passes that ended in an error",
            {name: loop.failures for name, loop in loops.items()},
        )
        yield metric(
            "compacted_events",
            "Events in Parquet",
            {name: state.events for name, state in states.items()},
        )
        yield metric(
            "compacted_duplicates",
            "Copies in Parquet that the view hides",
            {name: sum(file.duplicates for file in state.files) for name, state in states.items()},
        )
        yield metric(
            "compacted_bytes",
            "Size of the live Parquet files",
            {name: sum(file.size for file in state.files) for name, state in states.items()},
        )


class _Loop:
    def __init__(self, lake: Lake, source: Source) -> None:
        self.compactor = compactor_for(lake, source)
        self.failures = 0
        self._source = source
        # A pass asks Trino a question. Between them, idle sources ask about one a second.
        self._rest_seconds, self._rest_until = len(lake.config.sources) - 1, 0.0
        self._poll_seconds = lake.config.compactor.poll.total_seconds()

    @property
    def lag_seconds(self) -> float:
        ends = [end_of(window, self._source.window) for window in self.compactor.raw_windows[:1]]
        return max([0, *(time.time() - end.timestamp() for end in ends)])

    async def run(self, turns: asyncio.Semaphore) -> None:
        polls = 1
        while True:
            async with turns:
                seconds_to_edge = await self._pass()
            if seconds_to_edge is None:
                polls, seconds_to_edge = 1, self._poll_seconds
            # The jitter spreads sources, and the compactors that share one, over a poll.
            wait = min(polls * self._poll_seconds, seconds_to_edge)
            await asyncio.sleep(wait + random.uniform(0, self._poll_seconds / 5))
            polls = min(2 * polls, IDLE_POLLS)

    async def _pass(self) -> float | None:
        """Return how long it is until the open window can be sealed, or None to try again soon."""
        try:
            if time.monotonic() > self._rest_until or not await self.compactor.is_idle():
                await self.compactor.run(wait=False)
                self._rest_until = time.monotonic() + self._rest_seconds
            now = await self.compactor.table.store.now()
            return (end_of(now - GRACE, self._source.window) + GRACE - now).total_seconds()
        except Busy:
            pass
        except Exception as error:  # a fault in one source must not stop the others
            self.failures += 1
            foreseen = isinstance(error, HooklakeError)
            log.error(
                "pass failed", source=self._source.name, reason=str(error), exc_info=not foreseen
            )
        return None
