"""Gathers a source's numbers from the bucket, the catalog and a receiver, and judges them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from pydantic import ByteSize

from hooklake.output import counted
from hooklake.receiver.stats import Outcome, ReceiverStats, Refusal, SourceStats
from hooklake.shared.config import Source
from hooklake.shared.errors import HooklakeError
from hooklake.shared.format.layout import segment_time
from hooklake.shared.format.snapshot import RETENTION_GRACE, DataFile, State
from hooklake.shared.format.window import DAY, MINUTE, day_of, end_of
from hooklake.shared.lake import Lake
from hooklake.shared.names import RelationNames

TIMEOUT_SECONDS = 5
SOURCES_AT_ONCE = 8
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
    stats: SourceStats | None = None
    spool_bytes: int = 0
    state: State | None = None
    lag: timedelta = timedelta(0)
    last_stored_at: datetime | None = None
    store_error: str | None = None
    view_error: str | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def view(self) -> str:
        return RelationNames.of(self.name).view

    @property
    def events(self) -> int:
        return self.state.events if self.state else 0

    @property
    def duplicates(self) -> int:
        return self.state.duplicates if self.state else 0

    @property
    def storage_bytes(self) -> int:
        return self.state.size if self.state else 0

    @property
    def last_event_at(self) -> datetime | None:
        here = from_epoch(self.stats.last_event_at) if self.stats and self.stats.events else None
        return max(filter(None, [self.last_stored_at, here]), default=None)

    @property
    def recent_files(self) -> list[DataFile]:
        """The files of the last day that has events."""
        file_sets = self.state.file_sets if self.state else ()
        recent = (each for each in file_sets if each.last_window >= file_sets[-1].last_window - DAY)
        return [file for file_set in recent for file in file_set.files]

    @property
    def has_many_duplicates(self) -> bool:
        """Whether so many of the last day's events are copies that the id may be wrong."""
        files = self.recent_files
        suspect = max(5, SUSPECT_DUPLICATE_SHARE * sum(file.rows for file in files))
        return sum(file.duplicates for file in files) >= suspect

    def events_by_day(self, days: int) -> dict[datetime, int]:
        counts = Counter[datetime]()
        for file_set in self.state.file_sets if self.state else ():
            counts[day_of(file_set.first_window)] += file_set.events
        return {
            (day := day_of(self.now) - back * DAY): counts[day] for back in reversed(range(days))
        }

    def events_by_minute(self, minutes: int) -> dict[datetime, int]:
        counts, last = (
            self.stats.events_by_minute if self.stats else {},
            int(self.now.timestamp() // 60),
        )
        return {
            from_epoch(minute * 60): counts.get(minute, 0)
            for minute in range(last - minutes + 1, last + 1)
        }

    @property
    def findings(self) -> list[Finding]:
        """What needs attention, worst first."""
        return list(self._findings())

    def _findings(self) -> Iterator[Finding]:
        last = self.last_event_at
        if self.store_error:
            yield Finding("error", "store not readable", self.store_error)
        if refusal := self._unresolved_refusal():
            wrong_secret = refusal.outcome is Outcome.UNAUTHENTICATED
            yield Finding(
                "error", "wrong secret?" if wrong_secret else "refusing requests", refusal.reason
            )
        if self.view_error:
            yield Finding("error", "view not current", self.view_error)
        if self.state and (damage := self.state.snapshot.damage):
            detail = f"{damage[0].key} cannot be read: run `hooklake repair {self.name}`"
            yield Finding("error", "damaged", detail)
        yield from self._about_to_expire()
        if self.spool_bytes:
            yield Finding("warning", "spooling", "events wait on this replica's disk for the store")
        if self.lag > LATE:
            yield Finding("warning", "compaction behind", "is the compactor running? See its log")
        if last and self.now - last > self.source.silent_after:
            yield Finding("warning", "silent", f"no event for {format_duration(self.now - last)}")
        if not (last or refusal or self.store_error):
            yield Finding("warning", "no events yet", f"give the sender {self.url}")
        if differing := sum(file.differing for file in self.recent_files):
            yield Finding(
                "warning",
                "different events hidden?",
                f"{counted(differing, 'hidden event')} {'differs' if differing == 1 else 'differ'} "
                f"from the one shown. If they are not retries, fix `id` and run `hooklake rebuild "
                f"{self.name} --since DATE`. If they are, put what changes in `content_ignores`",
            )
        if self.has_many_duplicates:
            yield Finding("warning", "many duplicates", "if the sender is not retrying, check `id`")

    def _about_to_expire(self) -> Iterator[Finding]:
        """What a retention that has just been shortened will delete, once it takes effect."""
        if not self.state:
            return
        window = self.source.window
        retention = self.state.snapshot.retention.set_to(self.source.retention, self.now)
        due = max(self.now, retention.changed_at + RETENTION_GRACE)
        anyway = self.state.expired(retention.at(self.now), due, window)
        if going := self.state.expired(self.source.retention, due, window)[len(anyway) :]:
            events = counted(sum(each.events for each in going), "event")
            yield Finding(
                "warning",
                "retention shortened",
                f"{events} from {going[0].day:%Y-%m-%d} to "
                f"{going[-1].day:%Y-%m-%d} will be deleted at {due:%Y-%m-%d %H:%M} UTC, "
                "unless `retention` is raised by then",
            )

    def _unresolved_refusal(self) -> Refusal | None:
        """The last refusal, if it is recent and nothing has been accepted since."""
        if not (self.stats and self.stats.refusals):
            return None
        refusal = self.stats.refusals[-1]
        stands = (
            refusal.at > self.stats.last_event_at and self.now - from_epoch(refusal.at) < RECENT
        )
        return refusal if stands else None


def from_epoch(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(epoch_seconds, UTC)


def format_size(count: int) -> str:
    return ByteSize(count).human_readable(separator=" ")


def format_duration(duration: timedelta) -> str:
    seconds = max(0, duration.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


async def gather_status(
    lake: Lake, sources: list[Source], replica: ReceiverStats | None
) -> list[SourceStatus]:
    slots, settings = asyncio.Semaphore(SOURCES_AT_ONCE), lake.config.receiver

    async def one(source: Source) -> SourceStatus:
        url = f"{settings.public_url or settings.listen.url}/hooks/{source.name}"
        status = SourceStatus(source, url, datetime.now(UTC))
        if replica:
            status.stats = replica.sources.get(source.name)
            status.spool_bytes = replica.spool_bytes.get(source.name, 0)
        async with slots:
            status.store_error = await _error_from(_read_bucket(lake, status))
            if status.state:
                status.view_error = await _error_from(_read_catalog(lake, source, status.state))
        return status

    return await asyncio.gather(*map(one, sources))


async def _error_from(reading: Awaitable[None]) -> str | None:
    try:
        await asyncio.wait_for(reading, TIMEOUT_SECONDS)
    except TimeoutError:
        return f"no answer in {TIMEOUT_SECONDS} s"
    except HooklakeError as error:
        return str(error)
    return None


async def _read_bucket(lake: Lake, status: SourceStatus) -> None:
    log, length = lake.log(status.source), status.source.window
    state = await log.latest()
    status.last_stored_at = max((each.last_received_at for each in state.file_sets), default=None)
    windows = await log.raw_windows(state.snapshot.raw_from, limit=1)
    if filled := list(filter(windows.get, windows)):
        status.lag = max(timedelta(0), status.now - end_of(filled[0], length))
        windows |= await log.raw_windows(max(filled[-1] + MINUTE, status.now - RECENT))
        status.last_stored_at = segment_time(windows[max(filter(windows.get, windows))][-1].key)
    status.state = state


async def _read_catalog(lake: Lake, source: Source, state: State) -> None:
    shown, up_to_date = await lake.publisher(source).shown(state)
    if shown is None:
        raise HooklakeError("it does not exist: start a receiver or the compactor")
    if not up_to_date and datetime.now(UTC) - state.snapshot.committed_at > MINUTE:
        raise HooklakeError(
            f"it shows snapshot {shown} of {state.snapshot.id}: see the compactor's log"
        )
