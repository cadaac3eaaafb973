"""One receiver process: its sources, its spool and its server."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from itertools import chain

from aiohttp import web
from prometheus_client import Metric

from hooklake.receiver.batcher import Buffer
from hooklake.receiver.connections import BoundedServer
from hooklake.receiver.hooks import Hook, Hooks
from hooklake.receiver.intake import Intake
from hooklake.receiver.metrics import receiver_metrics
from hooklake.receiver.parsers import Parsers
from hooklake.receiver.quarantine.writer import QuarantineWriter
from hooklake.receiver.sender import Sender
from hooklake.receiver.spool import Destination, Spool
from hooklake.receiver.stats import ReceiverStats, SourceStats
from hooklake.receiver.worker_stats import WorkerStats
from hooklake.receiver.writer import StoreHealth
from hooklake.shared.admin import listening
from hooklake.shared.config import Config, Source
from hooklake.shared.lake import Lake
from hooklake.shared.store import Store
from hooklake.shared.tasks import Tasks

# A receiver reports itself ready after this long, even if Trino has not answered.
START_SECONDS = 30
# The port stays open this long after /readyz fails, so that load balancers can react.
UNREADY_SECONDS = 2
DRAIN_SECONDS = 15
RETIRE_SECONDS = 600
STATS_SECONDS = 1
QUARANTINE_DRAIN_SECONDS = 5


class ReceiverService:
    def __init__(
        self,
        config: Config,
        store: Store,
        worker_stats: WorkerStats,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        settings = config.receiver
        self._store, self._worker_stats, self._clock = store, worker_stats, clock
        self._started_at = time.time()
        self._buffer = Buffer(int(settings.max_buffer_bytes))
        self._quarantine_buffer = Buffer(self._buffer.limit_bytes // 4)
        self._spool = Spool(settings.spool, int(settings.max_spool_bytes))
        self._health, self._parsers, self._hooks = StoreHealth(), Parsers(), Hooks()
        self._server = BoundedServer(self._hooks.handle, self._buffer.limit_bytes)
        self._tasks, self._quarantine_writes = Tasks(), Tasks()
        self._listening = False
        self.config_error: str | None = None
        self.lake = Lake(config, store)
        self._first_preparation = self.apply(config)

    @property
    def ready(self) -> bool:
        """This stays true while the store or Trino is down, since we can still spool or refuse."""
        started = self._first_preparation.done() or time.time() > self._started_at + START_SECONDS
        return started and self._listening and not self._server.closing

    def apply(self, config: Config) -> asyncio.Task[None]:
        """Serve these sources from the next request on, or raise and change nothing."""
        if password := config.receiver.admin_password:
            password.reveal()
        lake = Lake(config, self._store)
        compiled = [(Sender(source), lake.publisher(source)) for source in lake.sources()]
        old = {name: hook.intake for name, hook in self._hooks.by_name.items()}
        hooks = {}
        for sender, publisher in compiled:
            source, intake = sender.source, old.get(sender.source.name)
            if intake and self.lake.settings_of(source.name) == lake.settings_of(source.name):
                del old[source.name]
            else:
                intake = Intake(
                    lake.log(source),
                    publisher,
                    buffer=self._buffer,
                    spool=self._spool,
                    health=self._health,
                    stats=intake.stats if intake else SourceStats(),
                    clock=self._clock,
                )
                self._tasks.start(intake.registrar.run())
            quarantine = self._quarantine_writer(lake, source, intake.stats)
            hooks[source.name] = Hook(sender, intake, quarantine, self._parsers, config.receiver)
        self._close_quarantines()
        secrets = (each.source.secret + each.source.verify_token for each, _ in compiled)
        self._hooks.secrets = {secret.reveal() for secret in chain(*secrets)}
        self.lake, self._hooks.by_name = lake, hooks
        largest = max((hook.max_body_bytes for hook in hooks.values()), default=0)
        self._server.limit_bytes = max(self._buffer.limit_bytes, 2 * largest)
        # Requests that are under way still use the old intakes, so those stop later.
        for intake in old.values():
            asyncio.get_running_loop().call_later(RETIRE_SECONDS, intake.registrar.stop)
        return self._tasks.start(self._prepare())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Leaving the block writes the buffered events and answers their requests."""
        settings = self.lake.config.receiver
        runner = web.ServerRunner(self._server, shutdown_timeout=DRAIN_SECONDS)
        try:
            await self._spool.measure()
            if any(source.on_outage == "spool" for source in self.lake.sources()):
                await self._spool.check()
            async with listening(
                runner, settings.listen, "receiver.listen", shared=settings.workers > 1
            ):
                self._listening = True
                self._tasks.start(self._spool.run(self._destinations))
                if settings.workers > 1:
                    self._tasks.start(self._publish_stats())
                yield
            self._close_quarantines()
            await asyncio.gather(
                *(hook.intake.batcher.drain() for hook in self._hooks.by_name.values())
            )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._quarantine_writes.wait(), QUARANTINE_DRAIN_SECONDS)
        finally:
            await self._quarantine_writes.cancel()
            await self._tasks.cancel()
            await self._parsers.stop()

    async def start_draining(self) -> None:
        self._server.closing = True
        await asyncio.sleep(UNREADY_SECONDS)

    def stats(self) -> ReceiverStats:
        own = self._own_stats()
        return self._worker_stats.total(own) if self.lake.config.receiver.workers > 1 else own

    def metrics(self) -> Iterator[Metric]:
        return receiver_metrics(self.stats(), self.lake.config)

    def _own_stats(self) -> ReceiverStats:
        intakes = {name: hook.intake for name, hook in self._hooks.by_name.items()}
        for intake in intakes.values():
            intake.stats.unregistered_windows = len(intake.registrar.pending)
        return ReceiverStats(
            self._started_at,
            {name: intake.stats for name, intake in intakes.items()},
            self._hooks.unknown_paths.requests,
            self._hooks.unknown_paths.recent,
            self._buffer.held_bytes,
            self._spool.bytes_by_source,
            self._spool.limit_bytes,
        )

    def _quarantine_writer(
        self, lake: Lake, source: Source, stats: SourceStats
    ) -> QuarantineWriter | None:
        if not source.quarantine_bytes:
            return None
        buffer, spool = self._quarantine_buffer, lake.config.receiver.spool
        return QuarantineWriter(lake.log(source), stats, buffer, spool, self._quarantine_writes)

    def _close_quarantines(self) -> None:
        for hook in self._hooks.by_name.values():
            if hook.quarantine:
                hook.quarantine.close()

    def _destinations(self) -> dict[str, Destination]:
        return {name: hook.intake.destination for name, hook in self._hooks.by_name.items()}

    async def _prepare(self) -> None:
        # Go one source at a time, so that Trino has room for a source that gets an event now.
        for hook in self._hooks.by_name.values():
            await hook.intake.registrar.prepare()

    async def _publish_stats(self) -> None:
        while True:
            self._worker_stats.post(self._own_stats())
            await asyncio.sleep(STATS_SECONDS)
