"""What a receiver has answered since it started."""

import time
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple, Self

from msgspec import Struct, field

from hooklake.shared.event import Event

RECENT_REFUSALS = 50
RECENT_MINUTES = 60


class Outcome(StrEnum):
    STORED = "stored"
    SPOOLED = "spooled"
    HANDSHAKE = "handshake"
    UNAUTHENTICATED = "unauthenticated"
    BAD_REQUEST = "bad_request"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    UNAVAILABLE = "unavailable"


ACCEPTED = Outcome.STORED, Outcome.SPOOLED, Outcome.HANDSHAKE


class Refusal(Struct):
    at: float
    outcome: Outcome
    reason: str
    claimed_id: str | None = None


class Summary(NamedTuple):
    """What the counters take from some events."""

    events: int
    problems: int
    last_problem: str | None

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        problems = [event.problem for event in events if event.problem]
        return cls(len(events), len(problems), problems[-1] if problems else None)


class Occurrences(Struct):
    """How often something has happened, and when it last did."""

    count: int = 0
    last_at: float = 0

    def add_one(self) -> None:
        self.count += 1
        self.last_at = time.time()

    @classmethod
    def by_name(cls, parts: Iterable[Mapping[str, Occurrences]]) -> dict[str, Occurrences]:
        totals: dict[str, Occurrences] = {}
        for part in parts:
            for name, each in part.items():
                total = totals.get(name, cls())
                totals[name] = cls(total.count + each.count, max(total.last_at, each.last_at))
        return totals


class Counts(Struct, omit_defaults=True):
    """The requests and events of some span of time."""

    replies: dict[Outcome, int] = field(default_factory=dict)
    events: int = 0
    problems: int = 0
    quarantined: int = 0
    not_quarantined: int = 0

    @property
    def requests(self) -> int:
        return sum(self.replies.values())

    @property
    def refused(self) -> dict[Outcome, int]:
        return {each: count for each, count in self.replies.items() if each not in ACCEPTED}

    @property
    def refused_requests(self) -> int:
        return sum(self.refused.values())

    def add(self, other: Counts) -> None:
        for outcome, count in other.replies.items():
            self.replies[outcome] = self.replies.get(outcome, 0) + count
        self.events += other.events
        self.problems += other.problems
        self.quarantined += other.quarantined
        self.not_quarantined += other.not_quarantined


class SourceStats(Counts):
    """One source's counters. Times are epoch seconds."""

    writes: int = 0
    write_seconds: float = 0
    unregistered_windows: int = 0
    last_event_at: float = 0
    last_problem: str | None = None
    by_minute: dict[int, Counts] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    secrets: dict[str, Occurrences] = field(default_factory=dict)
    """The requests that each secret has proved."""

    def count(self, counts: Counts) -> None:
        self.add(counts)
        self.by_minute.setdefault(int(time.time() // 60), Counts()).add(counts)
        if len(self.by_minute) > RECENT_MINUTES:
            del self.by_minute[min(self.by_minute)]

    def count_events(self, outcome: Outcome, requests: int, summary: Summary) -> None:
        self.count(Counts({outcome: requests}, summary.events, summary.problems))
        self.last_event_at = time.time()
        self.last_problem = summary.last_problem or self.last_problem

    def list_refusal(self, refusal: Refusal) -> None:
        self.refusals.append(refusal)
        del self.refusals[:-RECENT_REFUSALS]

    def recent(self, minutes: int, now: float) -> Counts:
        total = Counts()
        for minute, counts in self.by_minute.items():
            if minute > now // 60 - minutes:
                total.add(counts)
        return total

    @classmethod
    def total(cls, parts: Sequence[SourceStats]) -> SourceStats:
        """The counters of several workers or receivers together."""
        if len(parts) == 1:
            return parts[0]
        total = cls(secrets=Occurrences.by_name(each.secrets for each in parts))
        for each in sorted(parts, key=attrgetter("last_event_at")):
            total.add(each)
            total.writes += each.writes
            total.write_seconds += each.write_seconds
            total.unregistered_windows = max(total.unregistered_windows, each.unregistered_windows)
            total.last_event_at = each.last_event_at
            total.last_problem = each.last_problem or total.last_problem
            total.refusals += each.refusals
            for minute, counts in each.by_minute.items():
                total.by_minute.setdefault(minute, Counts()).add(counts)
        total.refusals = sorted(total.refusals, key=attrgetter("at"))[-RECENT_REFUSALS:]
        return total


class ReceiverStats(Struct):
    """The counters of one worker, or of all the workers of a receiver."""

    started_at: float
    sources: dict[str, SourceStats]
    not_found: int
    unknown_paths: dict[str, Occurrences]
    buffered_bytes: int
    spool_bytes: dict[str, int]
    spool_limit_bytes: int
