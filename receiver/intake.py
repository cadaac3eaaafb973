"""One source's way into the store: batch, write, and fall back on the spool."""

import time
from collections.abc import Callable
from datetime import datetime

import structlog

from receiver.batcher import Batch, Batcher, Buffer
from receiver.pace import TokenBucket
from receiver.registrar import Registrar
from receiver.spool import Spool
from receiver.tally import Outcome, Tally
from receiver.writer import SegmentWriter
from shared.catalog.tables import Tables
from shared.errors import HooklakeError
from shared.table.handle import Table


class Intake:
    def __init__(
        self,
        table: Table,
        tables: Tables,
        *,
        buffer: Buffer,
        spool: Spool,
        tally: Tally,
        clock: Callable[[], datetime],
    ) -> None:
        self._source = source = table.source
        self._spool = spool
        self._log = structlog.get_logger().bind(source=source.name)
        self._log_pace = TokenBucket(rate=1, burst=20)  # a flood of requests is not one of logs
        self.tally = tally
        self.registrar = Registrar(tables, source.window, self._log)
        self.writer = SegmentWriter(table, self.registrar, clock)
        self.batcher = Batcher(self._write, buffer, source.flush_interval)

    def refuse(self, outcome: Outcome, reason: str, requests: int = 1) -> None:
        self.tally.refuse(outcome, reason, requests)
        self._warn("refused", outcome=outcome.value, reason=reason)

    async def _write(self, batch: Batch) -> Outcome:
        tally, started = self.tally, time.monotonic()
        try:
            outcome = await self._make_durable(batch)
        except HooklakeError as error:
            self.refuse(Outcome.UNAVAILABLE, str(error), batch.requests)
            return Outcome.UNAVAILABLE
        finally:
            tally.writes += 1
            tally.write_seconds += time.monotonic() - started

        tally.count(outcome, batch.requests)
        tally.count_events(len(batch.events), batch.events[-1].event_type)
        if problems := [event.problem for event in batch.events if event.problem]:
            tally.problems += len(problems)
            tally.last_problem = problems[-1]
            self._warn("stored with a problem", events=len(problems), problem=problems[-1])
        return outcome

    async def _make_durable(self, batch: Batch) -> Outcome:
        try:
            await self.writer.write(batch.events, batch.size)
        except HooklakeError as error:
            if self._source.on_outage != "spool":
                raise
            await self._spool.add(self._source.name, batch.events)
            self._warn("spooled", events=len(batch.events), reason=str(error))
            return Outcome.SPOOLED
        return Outcome.STORED

    def _warn(self, message: str, **details: object) -> None:
        if self._log_pace.allows(time.monotonic()):
            self._log.warning(message, **details)
