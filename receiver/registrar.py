"""Registers a source's raw windows with the engine, so that its events are seen at once."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

import structlog

from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import ForeignTables, HooklakeError
from hooklake.shared.format.window import BEGINNING, MINUTE, Window, end_of

# An engine that takes longer than this counts as down.
TIMEOUT_SECONDS = 2
RETRY_SECONDS = 1
REMEMBERED_WINDOWS = 8
# The compactor may close a window at the next minute once it has had this many writes from here.
BUSY_WRITES = 15


class Registrar:
    """Works in the background, and keeps trying through an outage."""

    def __init__(
        self, publisher: Publisher, window_length: timedelta, logger: structlog.BoundLogger
    ) -> None:
        self._tried = asyncio.Event()
        self.pending: dict[Window, asyncio.Event] = {}
        self._publisher = publisher
        self._length = window_length
        self._logger = logger
        self._deadlines: dict[Window, float] = {}
        self._window, self._writes = BEGINNING, 0
        self._has_work = asyncio.Event()
        self._stopped = False
        self._foreign_tables: str | None = None

    async def prepare(self) -> None:
        """Return once an attempt to create the tables has ended, well or badly."""
        self._has_work.set()
        await self._tried.wait()

    def request(self, window: Window, now: datetime) -> None:
        """Start to register the window, and those that may follow, so that no reply waits then."""
        self._window, self._writes = window, self._writes + 1 if window == self._window else 1
        is_busy = self._writes >= BUSY_WRITES
        early_end = end_of(max(window, now), MINUTE) if is_busy else window
        for wanted in (window, early_end, end_of(window, self._length)):
            if wanted not in self._deadlines:
                self._deadlines[wanted] = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
                self.pending[wanted] = asyncio.Event()
                self._has_work.set()
        while len(self._deadlines) > REMEMBERED_WINDOWS:
            del self._deadlines[next(iter(self._deadlines))]

    async def wait(self, window: Window) -> None:
        """Return once the window is registered, or the engine counts as down."""
        if registered := self.pending.get(window):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._deadlines.get(window, 0)):
                    await registered.wait()

    def check_tables(self) -> None:
        """Raise if the tables show something else, since no event stored now would be seen."""
        if self._foreign_tables:
            raise ForeignTables(self._foreign_tables)

    def stop(self) -> None:
        self._stopped = True
        self._has_work.set()

    async def run(self) -> None:
        failing = True
        await self._has_work.wait()
        while not self._stopped:
            self._has_work.clear()
            try:
                # After a failure the catalog may be new, and lack the tables.
                if failing:
                    await self._publisher.create()
                    self._foreign_tables = None
                for window in list(self.pending):
                    await self._publisher.register_raw_window(window)
                    self.pending.pop(window).set()
            except HooklakeError as error:
                if isinstance(error, ForeignTables):
                    self._foreign_tables = str(error)
                if not (failing and self._tried.is_set()):
                    self._logger.warning("new events will not be visible yet", reason=str(error))
                self._tried.set()
                await asyncio.sleep(RETRY_SECONDS if failing else 0)
                failing = True
            else:
                self._tried.set()
                failing = False
                await self._has_work.wait()
