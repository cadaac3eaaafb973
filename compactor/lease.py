"""Keeps two compactors from doing the same work. Safety never depends on it."""

import asyncio
import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from typing import Self

import msgspec
import structlog

from hooklake.shared.errors import Conflict, HistoryLost, HooklakeError, Unavailable
from hooklake.shared.format.log import SourceLog

TERM = timedelta(seconds=20)
RETRY_SECONDS = 0.25
QUIET_RETRIES = 12

logger = structlog.get_logger()


class Busy(HooklakeError):
    """Another compactor holds the lease."""


class LeaseRecord(msgspec.Struct):
    holder: str
    until: datetime
    snapshot_id: int = 0
    """The newest snapshot that any holder has seen, which reveals it if that one is lost."""


class Lease:
    """A lease is taken only when there is work, so an idle source costs no writes."""

    def __init__(self, log: SourceLog, *, wait: bool) -> None:
        self._log = log
        self.waited = False
        self._witnessed_id = 0
        self._wait = wait
        self._holder = secrets.token_hex(8)
        self._renewal: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
            with suppress(Unavailable, TimeoutError):  # The lease then runs out by itself.
                await asyncio.wait_for(self._claim(timedelta(0)), 5)

    async def take(self) -> bool:
        """Return whether it was taken just now, and so whether what was read before is stale."""
        if self._renewal:
            return False
        retries = count()
        while not await self._claim(TERM):
            if not self._wait:
                raise Busy(f"another compactor is working on {self._log.source.name}")
            if next(retries) == QUIET_RETRIES:
                logger.warning(
                    "waiting for another compactor to finish", source=self._log.source.name
                )
            self.waited = True
            await asyncio.sleep(RETRY_SECONDS)
        self._renewal = asyncio.create_task(self._renew())
        return True

    async def check_history(self) -> int:
        """Return the id of the latest snapshot, or raise if an earlier holder saw a later one."""
        if (latest_id := await self._log.latest_id()) < self._witnessed_id:
            url = self._log.store.url(self._log.layout.snapshot(self._witnessed_id))
            raise HistoryLost(f"{url} does not exist")
        return latest_id

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(TERM.total_seconds() / 4)
            with suppress(Unavailable):
                await self._claim(TERM)

    async def _claim(self, term: timedelta) -> bool:
        store, key = self._log.store, self._log.layout.lease
        record, etag = await self._log.load(key, LeaseRecord, or_none=True)
        now = await store.now()
        # A lease that ends too far ahead came from a clock that was wrong.
        if record and record.holder != self._holder and now < record.until < now + 3 * TERM:
            return False
        self._witnessed_id = record.snapshot_id if record else 0
        # Compactors read the store's clock a little apart, so a freed lease ends well in the past.
        until = now + term if term else now - TERM
        record = LeaseRecord(self._holder, until, max(self._witnessed_id, self._log.highest_id))
        try:
            await store.swap(key, msgspec.json.encode(record), expected=etag)
        except Conflict:
            return False
        return True
