"""One source's way into the store: batch, write, and fall back on the spool."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime

import structlog

from hooklake.receiver.batcher import Batch, Batcher, Buffer
from hooklake.receiver.registrar import Registrar
from hooklake.receiver.spool import Destination, Spool
from hooklake.receiver.stats import RECENT_REFUSALS, Counts, Outcome, Refusal, SourceStats
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.receiver.writer import SegmentWriter, StoreHealth
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import HooklakeError
from hooklake.shared.format.appender import Content
from hooklake.shared.format.log import SourceLog

MAX_CLAIMED_ID_LENGTH = 200


class Intake:
    def __init__(
        self,
        log: SourceLog,
        publisher: Publisher,
        *,
        buffer: Buffer,
        spool: Spool,
        health: StoreHealth,
        stats: SourceStats,
        clock: Callable[[], datetime],
    ) -> None:
        self._source = source = log.source
        self._spool, self._health = spool, health
        self._logger = structlog.get_logger().bind(source=source.name)
        # Warnings are rate-limited, so that a flood of requests does not flood the log.
        self._log_bucket = TokenBucket(rate=1, burst=20)
        self.stats = stats
        self.registrar = Registrar(publisher, source.window, self._logger)
        self.writer = SegmentWriter(log, self.registrar, health, clock)
        self.destination = Destination(log, self.writer.write, clock)
        self.batcher = Batcher(self._write, buffer, source.flush_interval)

    def refuse(
        self, outcome: Outcome, reason: str, claimed_ids: Sequence[str | None], requests: int = 1
    ) -> None:
        self.stats.count(Counts({outcome: requests}))
        for claimed in claimed_ids:
            claimed = claimed and claimed[:MAX_CLAIMED_ID_LENGTH]
            # A stranger's escape codes must not reach the terminal that shows the log.
            if claimed and not claimed.isprintable():
                claimed = ascii(claimed)[1:-1]
            self.stats.list_refusal(Refusal(time.time(), outcome, reason, claimed))
        self._warn("refused", outcome=outcome.value, reason=reason, claimed_id=claimed)

    async def _write(self, batch: Batch) -> Outcome:
        stats, started = self.stats, time.monotonic()
        try:
            outcomes = [await self._make_durable(each, batch.size) for each in batch.contents]
        except HooklakeError as error:
            ids = [event.event_id for event in batch.events[-RECENT_REFUSALS:]]
            self.refuse(Outcome.UNAVAILABLE, str(error), ids or [None], batch.requests)
            return Outcome.UNAVAILABLE
        finally:
            stats.writes += 1
            stats.write_seconds += time.monotonic() - started

        outcome = Outcome.SPOOLED if Outcome.SPOOLED in outcomes else Outcome.STORED
        stats.count_events(outcome, batch.requests, summary := batch.summary)
        if summary.problems:
            self._warn(
                "stored with a problem", events=summary.problems, problem=summary.last_problem
            )
        return outcome

    async def _make_durable(self, content: Content, size: int) -> Outcome:
        # With a spool to fall back on, nothing is gained by keeping the sender waiting.
        may_spool = self._source.on_outage == "spool"
        waits_in_full = not may_spool and self._health.is_worth_waiting_for()
        try:
            await self.writer.write(content, size, waits_in_full=waits_in_full)
        except HooklakeError as error:
            if not may_spool:
                raise
            await self._spool.add(self._source.name, content)
            self._warn("spooled", reason=str(error))
            return Outcome.SPOOLED
        return Outcome.STORED

    def _warn(self, message: str, **details: object) -> None:
        if self._log_bucket.allows(time.monotonic()):
            self._logger.warning(message, **details)
