"""Each service leaves a report in the bucket, so that any of them can show them all."""

import asyncio
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable
from compression import zstd
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Literal

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from hooklake.receiver.stats import ReceiverStats
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.shared.errors import HooklakeError, NotFound
from hooklake.shared.format.quarantine import KEPT_FOR
from hooklake.shared.format.segment import DECODE_ERRORS, compress
from hooklake.shared.format.window import BEGINNING, HOUR
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import Entry, Store
from hooklake.shared.tasks import Tasks
from hooklake.status.figures import Figures

PREFIX = "_status/"
# A report is written this often. After a quiet spell, the first few changes go out at once.
INTERVAL_SECONDS = 20
BURST_WRITES = 10
POLL_SECONDS = 1
LAST_WRITE_SECONDS = 2
MISSING_AFTER = timedelta(seconds=3 * INTERVAL_SECONDS)

logger = structlog.get_logger()


class Report(Struct, frozen=True):
    id: str
    """New at each start, so that a restart leaves the list of what was refused before it."""
    service: Literal["receiver", "compactor"]
    address: str
    at: datetime = BEGINNING
    has_stopped: bool = False
    config_error: str | None = None
    stats: ReceiverStats | None = None
    # A compactor has these, by source.
    figures: dict[str, Figures] = {}
    failures: dict[str, str] = {}

    def is_running(self, now: datetime) -> bool:
        return not self.has_stopped and now - self.at < MISSING_AFTER


def new_report(service: Literal["receiver", "compactor"], port: int) -> Report:
    return Report(f"{service}-{secrets.token_hex(6)}", service, f"{socket.gethostname()}:{port}")


@asynccontextmanager
async def reporting(store: Store, report: Callable[[], Report]) -> AsyncIterator[None]:
    """Keep the service's report current, and mark it as stopped at the end."""
    (tasks := Tasks()).start(_keep_current(store, report))
    try:
        yield
    finally:
        await tasks.cancel()
        with suppress(HooklakeError, TimeoutError):
            last = replace(report(), has_stopped=True)
            await asyncio.wait_for(_write(store, last), LAST_WRITE_SECONDS)


async def _keep_current(store: Store, report: Callable[[], Report]) -> None:
    bucket = TokenBucket(1 / INTERVAL_SECONDS, BURST_WRITES)
    written, written_at, is_failing = b"", 0.0, False
    while True:
        content = msgspec.json.encode(current := report())
        # The pause is longer than a token takes to come, so that a quiet service saves some up.
        if content != written or time.monotonic() - written_at > 1.25 * INTERVAL_SECONDS:
            bucket.spend(time.monotonic())
            try:
                await _write(store, current)
            except HooklakeError as error:
                if not is_failing:
                    logger.warning("other status pages will lack this service", reason=str(error))
                is_failing = True
            else:
                written, written_at, is_failing = content, time.monotonic(), False
        await asyncio.sleep(max(POLL_SECONDS, bucket.wait(time.monotonic())))


async def _write(store: Store, report: Report) -> None:
    content = msgspec.json.encode(replace(report, at=await store.now()))
    await store.put(PREFIX + report.id, compress(content))


class ReportReader:
    """The reports of the last three days. It reads that of a service which has ended only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[Entry, Report | None] = {}

    async def read(self) -> list[Report]:
        now = await self._store.now()

        async def read(entry: Entry) -> tuple[Entry, Report | None]:
            known = self._known.get(entry)
            if known and (known.has_stopped or now - known.at > HOUR):
                return entry, known
            # A report of another version may not decode.
            with suppress(NotFound, *DECODE_ERRORS):
                content = zstd.decompress((await self._store.get(entry.key)).body)
                return entry, msgspec.json.decode(content, type=Report)
            return entry, None

        entries = [entry async for entry in self._store.list(PREFIX)]
        self._known = dict(await overlapped(read, entries))
        return [each for each in self._known.values() if each and now - each.at < KEPT_FOR]

    async def delete_old(self) -> None:
        recent = {report.id for report in await self.read()}
        known = self._known.items()
        await self._store.delete(
            [key for (key, _), each in known if each and each.id not in recent]
        )


async def keep_deleting_old_reports(store: Store) -> None:
    reader = ReportReader(store)
    while True:
        with suppress(HooklakeError):
            await reader.delete_old()
        await asyncio.sleep(HOUR.total_seconds())
