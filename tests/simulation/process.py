"""A simulated process, whose requests meet the run's faults."""

import asyncio

from hooklake.compactor.source import SourceCompactor
from hooklake.shared.catalog.publisher import TrinoPublisher
from hooklake.shared.errors import EngineUnavailable, StoreUnavailable
from hooklake.shared.format.log import SourceLog
from tests.simulation.fakes import seconds
from tests.simulation.reader import DIALECT
from tests.support.stores import Wrapped

MINUTE = 60
READS = {"get", "read", "list", "comments", "names_starting", "partitions", "file_in", "count"}


class Process:
    """One life of a service. Its requests are delayed, refused, left unanswered, or its last."""

    def __init__(self, run, *, freezes, source=None):
        self.run, self.freezes = run, freezes
        self.dead = asyncio.Event()
        self.frozen_until = self.troubled_until = 0
        self.store = Through(self, run.store, StoreUnavailable, run.store_outages)
        self.metastore = Through(self, run.metastore, EngineUnavailable, run.engine_outages)
        self.log = SourceLog(self.store, source or run.source)
        self.publisher = TrinoPublisher(self.log, self.metastore, DIALECT)
        self.compactor = SourceCompactor(self.log, self.publisher, delete_after=run.delete_after)

    async def request(self, operation, key, request, error, outages):
        run, writes = self.run, operation not in READS
        fault = run.fault(key, writes=writes, store=error is StoreUnavailable)
        if fault in ("refuse", "lose reply", "slow"):
            self.troubled_until = seconds() + 25
        await self._pause(fault == "freeze before", fault == "crash before")
        if fault == "refuse" or run.within(outages):
            raise error("refused")
        if fault == "slow":  # the write lands even if the caller has given up by then
            await asyncio.wait([landing := run.late(request, key)])
            result = landing.result()
        else:
            result = await request()
            if writes and "lease" not in str(key) and "sighting" not in str(key):
                run.check(f"{operation} {getattr(key, 'name', key)}")
        await self._pause(fault == "freeze after", fault == "crash after")
        if fault == "lose reply":
            raise error("no reply")
        return result

    async def _pause(self, freeze, crash):
        rng = self.run.random
        if freeze and self.freezes:
            self.frozen_until = seconds() + rng.choice([30, 90, 4 * MINUTE, 35 * MINUTE])
        await asyncio.sleep(max(rng.uniform(0.001, 0.03), self.frozen_until - seconds()))
        if crash:
            self.dead.set()
        if self.dead.is_set():
            raise asyncio.CancelledError


class Through(Wrapped):
    def __init__(self, process, inner, error, outages):
        super().__init__(inner)
        self.around = lambda *request: process.request(*request, error, outages)
