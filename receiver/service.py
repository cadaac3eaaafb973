"""One receiver process: its sources, its spool and its server."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import Metric

from receiver.batcher import Buffer
from receiver.connections import BoundedServer
from receiver.hooks import Hook, Hooks
from receiver.intake import Intake
from receiver.sender import Sender
from receiver.spool import Spool, Upload
from receiver.tally import Board, Replica, Tally
from shared.admin import listening, metric
from shared.config import Config
from shared.lake import Lake
from shared.store import Store
from shared.tasks import Tasks

START_SECONDS = 30  # ready by then, even if Trino has not answered
NOTICE_SECONDS = 2  # between failing /readyz and closing the port, for load balancers to act
DRAIN_SECONDS = 15
RETIRE_SECONDS = 600
POST_SECONDS = 1


class ReceiverService:
    def __init__(
        self,
        config: Config,
        store: Store,
        board: Board,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        settings = config.receiver
        self._store, self._board, self._clock = store, board, clock
        self._started_at = time.time()
        self._buffer = Buffer(int(settings.max_buffer_bytes))
        self._spool = Spool(settings.spool, int(settings.max_spool_bytes))
        self._hooks = Hooks()
        self._server = BoundedServer(self._hooks.handle, self._buffer.limit_bytes)
        self._tasks = Tasks()
        self._listening = False
        self.lake = Lake(config, store)
        self._first_preparation = self._apply(config)

    @property
    def ready(self) -> bool:
        """Stays true while the store or Trino is down: the spool and the 503 are ours to give."""
        started = self._first_preparation.done() or time.time() > self._started_at + START_SECONDS
        return started and self._listening and not self._server.closing

    def apply(self, config: Config) -> None:
        """Serve these sources from the next request on, or raise and change nothing."""
        self._apply(config)

    def _apply(self, config: Config) -> asyncio.Task[None]:
        lake = Lake(config, self._store)
        compiled = [(Sender(source), lake.tables(source)) for source in lake.sources()]
        old = {name: hook.intake for name, hook in self._hooks.by_name.items()}
        hooks = {}
        for sender, tables in compiled:
            source, intake = sender.source, old.get(sender.source.name)
            if intake and self.lake.settings_of(source.name) == lake.settings_of(source.name):
                del old[source.name]
            else:
                intake = Intake(
                    lake.table(source),
                    tables,
                    buffer=self._buffer,
                    spool=self._spool,
                    tally=intake.tally if intake else Tally(),
                    clock=self._clock,
                )
                self._tasks.start(intake.registrar.run())
            hooks[source.name] = Hook(sender, intake, config.receiver)
        self.lake, self._hooks.by_name = lake, hooks
        largest = max((hook.max_body_bytes for hook in hooks.values()), default=0)
        self._server.limit_bytes = max(self._buffer.limit_bytes, 2 * largest)
        for intake in old.values():  # requests that are under way still end up in these
            asyncio.get_running_loop().call_later(RETIRE_SECONDS, intake.registrar.stop)
        return self._tasks.start(self._prepare())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Leaving it writes and answers what is held."""
        settings = self.lake.config.receiver
        runner = web.ServerRunner(self._server, shutdown_timeout=DRAIN_SECONDS)
        try:
            await self._spool.measure()
            async with listening(
                runner, settings.listen, "receiver.listen", shared=settings.workers > 1
            ):
                self._listening = True
                self._tasks.start(self._spool.run(self._uploads))
                if settings.workers > 1:
                    self._tasks.start(self._post_figures())
                yield
            await asyncio.gather(
                *(hook.intake.batcher.drain() for hook in self._hooks.by_name.values())
            )
        finally:
            await self._tasks.cancel()

    async def give_notice(self) -> None:
        self._server.closing = True
        await asyncio.sleep(NOTICE_SECONDS)

    def figures(self) -> Replica:
        return self._board.total(self._own_figures())

    def metrics(self) -> Iterator[Metric]:
        yield from self.figures().metrics()
        limits = {
            source.name: source.silent_after.total_seconds() for source in self.lake.sources()
        }
        yield metric("silent_after_seconds", "The source's silent_after", limits)

    def _own_figures(self) -> Replica:
        intakes = {name: hook.intake for name, hook in self._hooks.by_name.items()}
        for intake in intakes.values():
            intake.tally.unregistered_windows = len(intake.registrar.pending)
        return Replica(
            self._started_at,
            {name: intake.tally for name, intake in intakes.items()},
            self._hooks.unknown_source_requests,
            self._buffer.held_bytes,
            self._spool.bytes_by_source,
            self._spool.limit_bytes,
        )

    def _uploads(self) -> dict[str, Upload]:
        return {name: hook.intake.writer.write for name, hook in self._hooks.by_name.items()}

    async def _prepare(self) -> None:
        # One at a time: a source that gets an event goes ahead by itself, and finds Trino free.
        for hook in self._hooks.by_name.values():
            await hook.intake.registrar.prepare()

    async def _post_figures(self) -> None:
        while True:
            self._board.post(self._own_figures())
            await asyncio.sleep(POST_SECONDS)
