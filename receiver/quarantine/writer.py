"""Writes refused requests to the quarantine in the background, and seldom."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import structlog

from hooklake.receiver.batcher import Buffer
from hooklake.receiver.quarantine.kept import KeptRequest, RequestFilter
from hooklake.receiver.quarantine.local_key import LocalKey
from hooklake.receiver.sender import Request
from hooklake.receiver.stats import Counts, SourceStats
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.shared.errors import HooklakeError
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.quarantine import Quarantine, Record
from hooklake.shared.tasks import Tasks

GATHER_SECONDS = 0.5
# After a first burst, a worker writes this often, and sooner only once it has FULL_BYTES.
INTERVAL_SECONDS = 30
BURST_WRITES = 20
FULL_BYTES = 4 * 2**20
REQUEST_OVERHEAD_BYTES = 600


class QuarantineWriter:
    """No reply waits for it. What it has no room for, in memory or in the store, it drops."""

    def __init__(
        self, log: SourceLog, stats: SourceStats, buffer: Buffer, key_directory: Path, tasks: Tasks
    ) -> None:
        self._quarantine, self._limit_bytes = Quarantine(log), int(log.source.quarantine_bytes or 0)
        self._filter = RequestFilter(log.source)
        self._stats, self._buffer, self._tasks = stats, buffer, tasks
        self._key_directory = key_directory
        self._logger = structlog.get_logger().bind(source=log.source.name)
        self._bucket = TokenBucket(1 / INTERVAL_SECONDS, BURST_WRITES)
        self._waiting: list[tuple[float, KeptRequest]] = []
        self._held_bytes = 0
        self._is_writing = self._is_blocked = self._is_closed = False
        self._is_due = asyncio.Event()

    def add(self, request: Request, target: str) -> None:
        """A request of any size is taken while nothing is held."""
        buffer, size = self._buffer, len(request.body)
        is_over = buffer.held_bytes and buffer.held_bytes + size > buffer.limit_bytes
        if is_over or self._held_bytes >= 2 * FULL_BYTES or size > self._limit_bytes:
            self._stats.count(Counts(not_quarantined=1))
            return
        kept = self._filter.kept(request, target)
        self._waiting.append((time.time(), kept))
        self._hold(kept.size + REQUEST_OVERHEAD_BYTES)
        if self._held_bytes >= FULL_BYTES and not self._is_blocked:
            self._is_due.set()
        if not self._is_writing:
            self._is_writing = True
            self._tasks.start(self._run())

    def close(self) -> None:
        """Write what is held now, since the operator may be about to run `admit`."""
        self._is_closed = True
        self._is_due.set()

    async def _run(self) -> None:
        try:
            while self._waiting:
                wait = INTERVAL_SECONDS if self._is_blocked else self._bucket.wait(time.monotonic())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_due.wait(), max(wait, GATHER_SECONDS))
                self._bucket.spend(time.monotonic())
                await self._write()
        finally:
            self._is_writing = False

    async def _write(self) -> None:
        batch, held_bytes = self._waiting.copy(), self._held_bytes
        try:
            records = await asyncio.to_thread(self._records, batch)
            stored = await self._quarantine.add(records, self._limit_bytes) if records else 0
        except HooklakeError as error:
            self._logger.warning("cannot write to the quarantine", reason=str(error))
            self._is_blocked = True
        else:
            del self._waiting[: len(batch)]
            self._hold(-held_bytes)
            self._stats.count(Counts(quarantined=stored, not_quarantined=len(batch) - stored))
            self._is_blocked = stored < len(records)
            if self._is_blocked:
                self._logger.warning("the quarantine is full: run `hooklake admit`")
        is_full = self._held_bytes >= FULL_BYTES
        if not self._is_blocked and (is_full or self._is_closed):
            self._is_due.set()
        else:
            self._is_due.clear()

    def _records(self, batch: list[tuple[float, KeptRequest]]) -> list[Record]:
        """Those that may hold a secret are encrypted, or left out if there is no key."""
        are_secret = [self._filter.may_hold_a_secret(kept) for _, kept in batch]
        key = None
        try:
            key = LocalKey.find_or_create(self._key_directory) if any(are_secret) else None
        except OSError as error:
            self._logger.error("cannot keep a key: change receiver.spool", reason=error.strerror)
        return [
            kept.record(arrived_at, key if is_secret else None)
            for (arrived_at, kept), is_secret in zip(batch, are_secret, strict=True)
            if key or not is_secret
        ]

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        self._buffer.held_bytes += size
