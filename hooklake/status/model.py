"""The status of a source, and of the whole installation. What is not known is None."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from operator import attrgetter

from hooklake.output import format_duration
from hooklake.receiver.stats import RECENT_MINUTES, Counts, Occurrences, ReceiverStats, SourceStats
from hooklake.shared.config import Source
from hooklake.shared.format.window import DAY, MINUTE, day_of
from hooklake.shared.names import RelationNames
from hooklake.status.figures import Figures, Reading
from hooklake.status.findings import Finding, from_replies
from hooklake.status.services import NO_RECEIVER, Services, from_epoch

LATE = 5 * MINUTE
RECEIVING = Finding("ok", "receiving", "")


@dataclass(frozen=True)
class SourceStatus:
    source: Source
    services: Services
    from_checks: list[Finding]
    """What came of asking the store and the catalog."""
    figures: Figures | None = None
    reading: Reading | None = None

    @property
    def now(self) -> datetime:
        return self.services.now

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def view(self) -> str:
        return RelationNames.of(self.name).view

    @property
    def url(self) -> str:
        settings = self.services.config.receiver
        origin = settings.public_url or settings.listen.url
        return f"{origin}/hooks/{self.name}{self.source.secret_in_url}"

    @cached_property
    def stats(self) -> SourceStats | None:
        """Of every receiver that has reported, those that have stopped included."""
        found = [each.stats.sources.get(self.name) for each in self.services.reports if each.stats]
        parts = list(filter(None, found))
        return SourceStats.total([each for each in parts if each.replies]) if parts else None

    @cached_property
    def last_hour(self) -> Counts | None:
        return self.stats.recent(RECENT_MINUTES, self.now.timestamp()) if self.stats else None

    @cached_property
    def receivers(self) -> list[ReceiverStats]:
        """Those that are running with this source."""
        running = (each.stats for each in self.services.running)
        return [each for each in running if each and self.name in each.sources]

    @property
    def secrets(self) -> dict[str, Occurrences]:
        return Occurrences.by_name(each.sources[self.name].secrets for each in self.receivers)

    @property
    def spool_bytes(self) -> int | None:
        sizes = [each.spool_bytes.get(self.name, 0) for each in self.receivers]
        return sum(sizes) if sizes else None

    @property
    def last_event_at(self) -> datetime | None:
        """None means never only if there are figures."""
        stored = self.figures and self.figures.last_event_at
        answered = self.stats and self.stats.events and from_epoch(self.stats.last_event_at)
        return max((each for each in (stored, answered) if each), default=None)

    def events_by_day(self, days: int) -> dict[datetime, int] | None:
        if not self.reading:
            return None
        counts = self.reading.raw_by_day.copy()
        for file_set in self.reading.state.file_sets:
            counts[file_set.day] += file_set.events
        today = day_of(self.now)
        return {(day := today - back * DAY): counts[day] for back in reversed(range(days))}

    def counts_by_minute(self) -> dict[datetime, Counts] | None:
        if not self.stats:
            return None
        last = int(self.now.timestamp() // 60)
        return {
            from_epoch(minute * 60): self.stats.by_minute.get(minute, Counts())
            for minute in range(last - RECENT_MINUTES + 1, last + 1)
        }

    @cached_property
    def findings(self) -> list[Finding]:
        """Worst first."""
        return sorted(self._findings(), key=attrgetter("rank"))

    @property
    def health(self) -> Finding:
        if self.findings:
            return self.findings[0]
        return RECEIVING if self.receivers else NO_RECEIVER

    def _findings(self) -> Iterator[Finding]:
        yield from self.from_checks
        if self.stats:
            yield from from_replies(self.source, self.stats, self.now)
        if self.figures:
            yield from self.figures.findings
        # If none runs at all, that is said once, and not for each source.
        if self.services.running_as("receiver") and not self.receivers:
            yield NO_RECEIVER
        if self.spool_bytes:
            yield Finding("warning", "spooling", "events wait on a receiver's disk for the store")
        running = self.services.running
        if failures := [each.failures[self.name] for each in running if self.name in each.failures]:
            yield Finding("warning", "compaction failing", failures[0])
        if self.figures and self.figures.lag > LATE:
            yield Finding("warning", "compaction behind", "is the compactor running? See its log")
        if self.figures:
            yield from self._silence()

    def _silence(self) -> Iterator[Finding]:
        if last := self.last_event_at:
            if self.now - last > self.source.silent_after:
                detail = f"no event for {format_duration(self.now - last)}"
                yield Finding("warning", "silent", detail)
        elif not (self.stats and self.stats.refusals):
            detail = f"give the sender {self.url}"
            if not self.services.config.receiver.public_url:
                detail = f"set `receiver.public_url` to where the sender can reach {self.url}"
            yield Finding("warning", "no events yet", detail)


@dataclass(frozen=True)
class Status:
    services: Services
    sources: list[SourceStatus]
    is_complete: bool
    """False if some reading is still under way."""

    @property
    def worst_first(self) -> list[SourceStatus]:
        return sorted(self.sources, key=lambda each: (each.health.rank, each.name))

    @property
    def levels(self) -> Counter[str]:
        return Counter(each.health.level for each in self.sources)

    @property
    def oldest_figures(self) -> datetime | None:
        return min((each.figures.read_at for each in self.sources if each.figures), default=None)
