"""Stores a batch in time for its sender, and waits until the engine can see it."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from hooklake.receiver.registrar import Registrar
from hooklake.shared.errors import StoreUnavailable
from hooklake.shared.format.appender import Appender, Content
from hooklake.shared.format.log import SourceLog

# A store that is slower than this counts as down, while most senders are still listening.
TIMEOUT_SECONDS = 5
# Some senders listen for only three seconds.
SHORT_TIMEOUT_SECONDS = 2
SLOWEST_BYTES_PER_SECOND = 8 * 2**20
REMEMBERED_SECONDS = 60


class StoreHealth:
    """Remembers, for all of a process's sources, that the store has stopped answering."""

    def __init__(self) -> None:
        self._down_until: float | None = None

    def is_worth_waiting_for(self) -> bool:
        """While it is down, one write a minute waits in full, in case the store is only slow."""
        if self._down_until is None:
            return True
        if is_due := asyncio.get_running_loop().time() >= self._down_until:
            self.note_failure()
        return is_due

    def note_failure(self) -> None:
        self._down_until = asyncio.get_running_loop().time() + REMEMBERED_SECONDS

    def note_success(self) -> None:
        self._down_until = None


class SegmentWriter:
    def __init__(
        self,
        log: SourceLog,
        registrar: Registrar,
        health: StoreHealth,
        clock: Callable[[], datetime],
    ) -> None:
        self._registrar, self._health = registrar, health
        self._appender = Appender(log, clock, registrar.request)

    async def write(self, content: Content, size: int, *, waits_in_full: bool = True) -> None:
        self._registrar.check_tables()
        sending_seconds = size / SLOWEST_BYTES_PER_SECOND
        timeout_seconds = sending_seconds + (
            TIMEOUT_SECONDS if waits_in_full else SHORT_TIMEOUT_SECONDS
        )
        try:
            async with asyncio.timeout(timeout_seconds):
                window = await self._appender.append(content, size)
        except TimeoutError:
            if waits_in_full:
                self._health.note_failure()
            raise StoreUnavailable(f"the store did not answer in {timeout_seconds:.0f} s") from None
        self._health.note_success()
        await self._registrar.wait(window)
        self._registrar.check_tables()
