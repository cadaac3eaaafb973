"""Gathers the status in a bounded time, and with a bounded number of requests."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from hooklake.shared.config import Source
from hooklake.shared.errors import HooklakeError, Unavailable
from hooklake.shared.format.window import BEGINNING, MINUTE
from hooklake.shared.lake import Lake
from hooklake.shared.tasks import Tasks
from hooklake.status.figures import BucketReader, Figures, Reading
from hooklake.status.findings import Finding
from hooklake.status.model import SourceStatus, Status
from hooklake.status.reports import Report, ReportReader
from hooklake.status.services import Services

TIMEOUT_SECONDS = 5
# Up to this many sources are read afresh for each page.
FEW_SOURCES = 24
# The figures of more may be this much older for each, which limits the rate of requests.
AGE_PER_SOURCE = timedelta(seconds=0.5)
NOT_READ = Finding("unknown", "unknown", "its objects are still being read")
VIEW_NOT_CHECKED = Finding("unknown", "unknown", "Trino has yet to say whether its view is current")


class _Server:
    """Limits the readings under way. If the server fails one, those that were waiting fail too."""

    def __init__(self, readings_at_once: int) -> None:
        self._slots = asyncio.Semaphore(readings_at_once)
        self._failure, self._failed_at = "", 0.0

    async def error_from(self, read: Callable[[], Awaitable[None]]) -> str | None:
        queued_at = time.monotonic()
        async with self._slots:
            if self._failed_at < queued_at:
                try:
                    await asyncio.wait_for(read(), TIMEOUT_SECONDS)
                    return None
                except (TimeoutError, Unavailable) as error:
                    self._failure = str(error) or f"no answer in {TIMEOUT_SECONDS} s"
                    self._failed_at = time.monotonic()
                except HooklakeError as error:
                    return str(error)
            return self._failure


class _SourceReader:
    """Keeps the outcome of the last reading of a source's objects, and of its view."""

    def __init__(self, lake: Lake, source: Source) -> None:
        self._bucket, self._publisher = BucketReader(lake.log(source)), lake.publisher(source)
        self.reading: Reading | None = None
        self.findings = [NOT_READ]

    async def refresh(self, store: _Server, catalog: _Server) -> None:
        before = self.reading
        if error := await store.error_from(self._read_bucket):
            self.reading, self.findings = None, [Finding("error", "store not readable", error)]
        elif reading := self.reading:
            if not before or reading.figures.read_at - before.figures.read_at > MINUTE:
                self.findings = [VIEW_NOT_CHECKED]
            error = await catalog.error_from(partial(self._check_view, reading))
            self.findings = [Finding("error", "view not current", error)] if error else []

    async def _read_bucket(self) -> None:
        self.reading = await self._bucket.read()

    async def _check_view(self, reading: Reading) -> None:
        snapshot = reading.state.snapshot
        shown, is_up_to_date = await self._publisher.shown(reading.state)
        if shown is None:
            raise HooklakeError("it does not exist: start a receiver or the compactor")
        if not is_up_to_date and reading.figures.read_at - snapshot.committed_at > MINUTE:
            raise HooklakeError(
                f"it shows snapshot {shown} of {snapshot.id}: see the compactor's log"
            )


class StatusReader:
    """A reading that outlasts one call goes on in the background, for the next."""

    def __init__(self, lake: Lake) -> None:
        self.lake = lake
        self._report_reader = ReportReader(lake.store)
        self._reports: list[Report] = []
        self._store_error: str | None = None
        self._clock_offset = timedelta(0)
        self._sources = {each.name: _SourceReader(lake, each) for each in lake.sources()}
        self._store = _Server(readings_at_once=16)
        self._catalogs = {each.connection: _Server(readings_at_once=4) for each in lake.sources()}
        self._tasks = Tasks()
        self._under_way: dict[str, asyncio.Task[None]] = {}

    async def read(
        self, sources: list[Source], own: Report | None, *, seconds: float | None = None
    ) -> Status:
        """`own` is a service's report as of now. Without `seconds`, read all and wait for it."""
        is_afresh = seconds is None or len(sources) <= FEW_SOURCES
        reports = self._start("_reports", self._read_reports)
        readings = [self._refresh(each) for each in sources] if is_afresh else []
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.wait([reports])
                readings = readings or [*map(self._refresh, filter(self._is_outdated, sources))]
                await asyncio.wait([reports, *readings])

        now = self._now()
        known = {each.id: each for each in self._reports}
        known |= {own.id: replace(own, at=now)} if own else {}
        error = self._store_error or (None if reports.done() else f"no answer in {seconds} s")
        is_complete = all(each.done() for each in (reports, *readings))
        services = Services(self.lake.config, now, list(known.values()), error)
        statuses = [self._status(each, services, is_afresh) for each in sources]
        return Status(services, statuses, is_complete)

    async def aclose(self) -> None:
        await self._tasks.cancel()

    def _refresh(self, source: Source) -> asyncio.Task[None]:
        catalog = self._catalogs[source.connection]
        return self._start(
            source.name, partial(self._sources[source.name].refresh, self._store, catalog)
        )

    def _start(
        self, name: str, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        if name not in self._under_way or self._under_way[name].done():
            self._under_way[name] = self._tasks.start(work())
        return self._under_way[name]

    async def _read_reports(self) -> None:
        async def read() -> None:
            self._reports = await self._report_reader.read()
            self._clock_offset = await self.lake.store.now() - datetime.now(UTC)

        self._store_error = await _Server(readings_at_once=1).error_from(read)

    def _now(self) -> datetime:
        """By the store's clock, as the reports' times are. It may be unreachable just now."""
        return datetime.now(UTC) + self._clock_offset

    def _is_current(self, figures: Figures) -> bool:
        return self._now() - figures.read_at < len(self._sources) * AGE_PER_SOURCE

    def _is_outdated(self, source: Source) -> bool:
        reading = self._sources[source.name].reading
        return not (self._reported(source) or (reading and self._is_current(reading.figures)))

    def _reported(self, source: Source) -> Figures | None:
        """A compactor's figures, if they are current and newer than any that were read here."""
        reading = self._sources[source.name].reading
        read_at = reading.figures.read_at if reading else BEGINNING
        found = [each.figures[source.name] for each in self._reports if source.name in each.figures]
        newer = [each for each in found if each.read_at > read_at and self._is_current(each)]
        return max(newer, key=attrgetter("read_at"), default=None)

    def _status(self, source: Source, services: Services, is_afresh: bool) -> SourceStatus:
        reader = self._sources[source.name]
        if error := services.store_error:
            # What was read before may no longer be true.
            return SourceStatus(source, services, [Finding("error", "store not readable", error)])
        if not is_afresh and (figures := self._reported(source)):
            return SourceStatus(source, services, [], figures)
        figures = reader.reading.figures if reader.reading else None
        return SourceStatus(source, services, reader.findings, figures, reader.reading)
