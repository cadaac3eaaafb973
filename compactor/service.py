"""The long-lived compactor: one loop per source, so that none holds up another."""

import asyncio
import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import structlog
from prometheus_client import Metric

from hooklake.compactor.lease import Busy
from hooklake.compactor.source import compactor_for
from hooklake.compactor.windows import GRACE
from hooklake.shared.admin import metric
from hooklake.shared.config import Config, Source
from hooklake.shared.errors import HooklakeError
from hooklake.shared.format.window import MINUTE, end_of
from hooklake.shared.lake import Lake
from hooklake.shared.store import Store
from hooklake.shared.tasks import Tasks

# With nothing to do, the wait between passes grows to this many polls.
IDLE_POLLS = 12
# A source with no events yet waits less, so that its first columns come within a minute.
NEW_SOURCE_POLLS = 4
PASSES_AT_ONCE = 8
LOOP_METRICS = [
    ("compaction_lag_seconds", "lag_seconds", "How long ago the oldest raw window ended"),
    ("view_unpublished", "unpublished", "1 while the views may not show the latest snapshot"),
    ("cleanup_overdue_seconds", "overdue_seconds", "How long dead bytes have outlived their time"),
    ("compactor_failures_total", "failures", "Passes that ended in an error"),
]
STATE_METRICS = [
    ("compacted_events", "events", "Events in Parquet"),
    ("compacted_duplicates", "duplicates", "Copies in Parquet that the view hides"),
    ("differing_duplicates", "differing", "Hidden rows that differ from the row that is shown"),
    ("damaged_objects", "damaged_objects", "Objects that are known to need `repair`"),
    ("compacted_bytes", "size", "Size of the live Parquet files"),
]

logger = structlog.get_logger()


def deletion_time(config: Config) -> timedelta:
    """The longest that bytes stay after a commit has removed them, if all is well."""
    settings = config.compactor
    between_passes = IDLE_POLLS * settings.poll + timedelta(seconds=len(config.sources))
    return 2 * (settings.delete_after + between_passes)


class CompactorService:
    ready = True

    def __init__(self, config: Config, store: Store) -> None:
        self.lake = Lake(config, store)
        self.config_error: str | None = None
        self.loops: dict[str, SourceLoop] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(PASSES_AT_ONCE)
        self._tasks = Tasks()
        self.apply(config)

    def apply(self, config: Config) -> None:
        """Restart the loops whose settings changed. A pass may be cut short anywhere."""
        lake = Lake(config, self.lake.store)
        kept = {
            name: loop
            for name, loop in self.loops.items()
            if name in config.sources and self.lake.settings_of(name) == lake.settings_of(name)
        }
        new = {
            each.name: SourceLoop(lake, each) for each in lake.sources() if each.name not in kept
        }
        for name in self.loops.keys() - kept.keys():
            self._running.pop(name).cancel()
        for name, loop in new.items():
            self._running[name] = self._tasks.start(loop.run(self._slots))
        self.lake, self.loops = lake, kept | new

    async def aclose(self) -> None:
        await self._tasks.cancel()

    def metrics(self) -> Iterator[Metric]:
        loops = self.loops.items()
        for name, value, meaning in LOOP_METRICS:
            yield metric(name, meaning, {source: getattr(loop, value) for source, loop in loops})
        states = [(source, state) for source, loop in loops if (state := loop.compactor.state)]
        for name, value, meaning in STATE_METRICS:
            yield metric(name, meaning, {source: getattr(state, value) for source, state in states})


class SourceLoop:
    def __init__(self, lake: Lake, source: Source) -> None:
        self.compactor = compactor_for(lake, source)
        self.failures = 0
        self.failure: str | None = None
        """Why the last pass failed."""
        self.current_at: datetime | None = None
        """When the compactor's state was last known to be the source's."""
        self._started_at = datetime.now(UTC)
        self._source = source
        # A full pass queries Trino. Idle sources take turns, at about one such pass a second.
        self._idle_seconds, self._idle_until = len(lake.config.sources) - 1, 0.0
        self._deletion_time = deletion_time(lake.config)
        self._poll_seconds = lake.config.compactor.poll.total_seconds()

    @property
    def unpublished(self) -> bool:
        return not self.compactor.published

    @property
    def overdue_seconds(self) -> float:
        """Until a pass has read the timer, this counts from when the loop started."""
        cleaned_until = self.compactor.cleaner.cleaned_until or self._started_at
        return max(0, (datetime.now(UTC) - cleaned_until - self._deletion_time).total_seconds())

    @property
    def lag_seconds(self) -> float:
        ends = [end_of(window, self._source.window) for window in self.compactor.raw_windows[:1]]
        return max([0, *(time.time() - end.timestamp() for end in ends)])

    async def run(self, slots: asyncio.Semaphore) -> None:
        polls = 1
        while True:
            async with slots:
                seconds_to_edge = await self._pass()
            if seconds_to_edge is None:
                polls, seconds_to_edge = 1, self._poll_seconds
            # The jitter spreads sources, and the compactors that share one, over a poll.
            wait = min(polls * self._poll_seconds, seconds_to_edge)
            await asyncio.sleep(wait + random.uniform(0, self._poll_seconds / 5))
            state = self.compactor.state
            is_new = not (state and state.file_sets)
            polls = min(2 * polls, NEW_SOURCE_POLLS if is_new else IDLE_POLLS)

    async def _pass(self) -> float | None:
        """Return how long it is until the open window can be sealed, or None to try again soon."""
        try:
            started = await self.compactor.log.store.now()
            if time.monotonic() > self._idle_until or not await self.compactor.is_idle():
                await self.compactor.run(wait=False)
                self._idle_until = time.monotonic() + self._idle_seconds
            self.current_at, self.failure = started, None
            if self.compactor.has_stale_history:
                return None
            # A window that has segments may be busy by the end of the minute.
            length = MINUTE if self.compactor.raw_windows else self._source.window
            edge = end_of(started - GRACE, length) + GRACE
            return max(0, (edge - await self.compactor.log.store.now()).total_seconds())
        except Busy:
            pass
        except Exception as error:
            # A fault in one source must not stop the others.
            self.failures += 1
            foreseen = isinstance(error, HooklakeError)
            self.failure = str(error) if foreseen else f"{type(error).__name__}: see its log"
            logger.error(
                "pass failed", source=self._source.name, reason=str(error), exc_info=not foreseen
            )
        return None
