"""Gathers a source's figures from the bucket, the catalog and a receiver, and judges them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from pydantic import ByteSize

from receiver.tally import Outcome, Refusal, Replica, Tally
from shared.config import Source
from shared.errors import HooklakeError
from shared.lake import Lake
from shared.names import Names
from shared.table.layout import segment_time
from shared.table.snapshot import State
from shared.table.window import DAY, MINUTE, day_of, end_of

TIMEOUT_SECONDS = 5
SOURCES_AT_ONCE = 8
RAW_WINDOWS_LISTED = 12
LATE = 5 * MINUTE
RECENT = 60 * MINUTE
SUSPECT_DUPLICATE_SHARE = 0.3


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    title: str
    detail: str


@dataclass
class SourceStatus:
    source: Source
    url: str
    now: datetime
    tally: Tally | None = None
    spool_bytes: int = 0
    state: State | None = None
    lag: timedelta = timedelta(0)
    last_stored_at: datetime | None = None
    store_trouble: str | None = None
    view_trouble: str | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def view(self) -> str:
        return Names.of(self.name).view

    @property
    def events(self) -> int:
        return self.state.events if self.state else 0

    @property
    def duplicates(self) -> int:
        return sum(file.duplicates for file in self.state.files) if self.state else 0

    @property
    def storage_bytes(self) -> int:
        return sum(file.size for file in self.state.files) if self.state else 0

    @property
    def last_event_at(self) -> datetime | None:
        here = at(self.tally.last_event_at) if self.tally and self.tally.events else None
        return max(filter(None, [self.last_stored_at, here]), default=None)

    @property
    def hides_many(self) -> bool:
        """Whether so many of the last day's events are copies that the id may be wrong."""
        partitions = self.state.partitions if self.state else ()
        recent = [
            each for each in partitions if each.last_window >= partitions[-1].last_window - DAY
        ]
        hidden = sum(file.duplicates for each in recent for file in each.files)
        return hidden >= max(
            5, SUSPECT_DUPLICATE_SHARE * (hidden + sum(each.events for each in recent))
        )

    def events_by_day(self, days: int) -> dict[datetime, int]:
        counts = Counter[datetime]()
        for partition in self.state.partitions if self.state else ():
            counts[day_of(partition.first_window)] += partition.events
        return {
            (day := day_of(self.now) - back * DAY): counts[day] for back in reversed(range(days))
        }

    def events_by_minute(self, minutes: int) -> dict[datetime, int]:
        counts, last = (
            self.tally.events_by_minute if self.tally else {},
            int(self.now.timestamp() // 60),
        )
        return {
            at(minute * 60): counts.get(minute, 0) for minute in range(last - minutes + 1, last + 1)
        }

    @property
    def findings(self) -> list[Finding]:
        """What needs attention, worst first."""
        return list(self._findings())

    def _findings(self) -> Iterator[Finding]:
        last = self.last_event_at
        if self.store_trouble:
            yield Finding("error", "store not readable", self.store_trouble)
        if refusal := self._standing_refusal():
            wrong_secret = refusal.outcome is Outcome.UNAUTHENTICATED
            yield Finding(
                "error", "wrong secret?" if wrong_secret else "refusing requests", refusal.reason
            )
        if self.view_trouble:
            yield Finding("error", "view not current", self.view_trouble)
        if self.spool_bytes:
            yield Finding("warning", "spooling", "events wait on this replica's disk for the store")
        if self.lag > LATE:
            yield Finding("warning", "compaction behind", "is the compactor running? See its log")
        if last and self.now - last > self.source.silent_after:
            yield Finding("warning", "silent", f"no event for {span(self.now - last)}")
        if not (last or refusal or self.store_trouble):
            yield Finding("warning", "no events yet", f"give the sender {self.url}")
        if self.hides_many:
            yield Finding("warning", "many duplicates", "if the sender is not retrying, check `id`")

    def _standing_refusal(self) -> Refusal | None:
        """The last refusal, if it is recent and nothing has been accepted since."""
        if not (self.tally and self.tally.refusals):
            return None
        refusal = self.tally.refusals[-1]
        stands = refusal.at > self.tally.last_event_at and self.now - at(refusal.at) < RECENT
        return refusal if stands else None


def at(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(epoch_seconds, UTC)


def size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")


def span(duration: timedelta) -> str:
    seconds = max(0, duration.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


async def gather_status(
    lake: Lake, sources: list[Source], replica: Replica | None
) -> list[SourceStatus]:
    turns, settings = asyncio.Semaphore(SOURCES_AT_ONCE), lake.config.receiver

    async def one(source: Source) -> SourceStatus:
        url = f"{settings.public_url or settings.listen.url}/hooks/{source.name}"
        status = SourceStatus(source, url, datetime.now(UTC))
        if replica:
            status.tally = replica.sources.get(source.name)
            status.spool_bytes = replica.spool_bytes.get(source.name, 0)
        async with turns:
            status.store_trouble = await _trouble_with(_read_bucket(lake, status))
            if status.state:
                status.view_trouble = await _trouble_with(_read_catalog(lake, source, status.state))
        return status

    return await asyncio.gather(*map(one, sources))


async def _trouble_with(reading: Awaitable[None]) -> str | None:
    try:
        await asyncio.wait_for(reading, TIMEOUT_SECONDS)
    except TimeoutError:
        return f"no answer in {TIMEOUT_SECONDS} s"
    except HooklakeError as error:
        return str(error)
    return None


async def _read_bucket(lake: Lake, status: SourceStatus) -> None:
    table, length = lake.table(status.source), status.source.window
    state = await table.latest()
    status.last_stored_at = max((each.last_received_at for each in state.partitions), default=None)
    if windows := await table.raw_windows(state.snapshot.raw_from, limit=RAW_WINDOWS_LISTED):
        status.lag = max(timedelta(0), status.now - end_of(windows[0], length))
        windows += await table.raw_windows(max(windows[-1] + MINUTE, status.now - RECENT))
        if segments := await table.segments(windows[-1]):
            status.last_stored_at = segment_time(segments[-1].key)
    status.state = state


async def _read_catalog(lake: Lake, source: Source, state: State) -> None:
    shown, in_step = await lake.tables(source).shown(state)
    if shown is None:
        raise HooklakeError("it does not exist: start a receiver or the compactor")
    if not in_step and datetime.now(UTC) - state.snapshot.committed_at > MINUTE:
        raise HooklakeError(
            f"it shows snapshot {shown} of {state.snapshot.id}: see the compactor's log"
        )
