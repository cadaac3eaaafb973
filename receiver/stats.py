"""What a receiver has answered since it started, summed over its workers."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import structlog
from msgspec import Struct, field
from prometheus_client import Metric

from hooklake.shared.admin import metric
from hooklake.shared.disk import replacing
from hooklake.shared.event import Event

RECENT_REFUSALS = 10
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


class Refusal(Struct, order=True):
    at: float
    outcome: Outcome
    reason: str


class Summary(NamedTuple):
    """What the counters take from some events."""

    events: int
    last_type: str | None
    problems: int
    last_problem: str | None

    @classmethod
    def of(cls, events: Sequence[Event]) -> Self:
        problems = [event.problem for event in events if event.problem]
        last_problem = problems[-1] if problems else None
        return cls(len(events), events[-1].event_type, len(problems), last_problem)


class SourceStats(Struct):
    """One source's counters. Times are epoch seconds."""

    replies: dict[Outcome, int] = field(default_factory=dict)
    events: int = 0
    problems: int = 0
    writes: int = 0
    write_seconds: float = 0
    unregistered_windows: int = 0
    last_event_at: float = 0
    last_event_type: str | None = None
    last_problem: str | None = None
    events_by_minute: dict[int, int] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)

    def count(self, outcome: Outcome, requests: int = 1) -> None:
        self.replies[outcome] = self.replies.get(outcome, 0) + requests

    def count_events(self, summary: Summary) -> None:
        self.events += summary.events
        self.problems += summary.problems
        self.last_event_at, self.last_event_type = time.time(), summary.last_type
        self.last_problem = summary.last_problem or self.last_problem
        minute = int(self.last_event_at // 60)
        self.events_by_minute[minute] = self.events_by_minute.get(minute, 0) + summary.events
        if len(self.events_by_minute) > RECENT_MINUTES:
            del self.events_by_minute[min(self.events_by_minute)]

    def refuse(self, outcome: Outcome, reason: str, requests: int = 1) -> None:
        self.count(outcome, requests)
        self.refusals.append(Refusal(time.time(), outcome, reason))
        del self.refusals[:-RECENT_REFUSALS]

    def __add__(self, other: SourceStats) -> SourceStats:
        older, newer = sorted([self, other], key=lambda stats: stats.last_event_at)
        return SourceStats(
            Counter(self.replies) + Counter(other.replies),
            self.events + other.events,
            self.problems + other.problems,
            self.writes + other.writes,
            self.write_seconds + other.write_seconds,
            max(self.unregistered_windows, other.unregistered_windows),
            newer.last_event_at,
            newer.last_event_type,
            newer.last_problem or older.last_problem,
            Counter(self.events_by_minute) + Counter(other.events_by_minute),
            sorted(self.refusals + other.refusals)[-RECENT_REFUSALS:],
        )


class ReceiverStats(Struct):
    """The counters of one worker, or of all the workers of a receiver."""

    started_at: float
    sources: dict[str, SourceStats]
    not_found: int = field(name="unknown_source_requests")
    buffered_bytes: int
    spool_bytes: dict[str, int]
    spool_limit_bytes: int

    def metrics(self) -> Iterator[Metric]:
        by_source = self.sources.items()
        yield metric(
            "requests_total",
            "Requests, by how they were answered",
            {
                (name, each): stats.replies.get(each, 0)
                for name, stats in by_source
                for each in Outcome
            },
            labels=("source", "outcome"),
        )
        for name, attribute, meaning in [
            ("events_total", "events", "Events acknowledged, retries included"),
            ("problems_total", "problems", "Events stored with a problem"),
            ("writes_total", "writes", "Batches written or refused"),
            ("write_seconds_total", "write_seconds", "Time spent on those batches"),
            ("last_event_timestamp_seconds", "last_event_at", "When the last event came, or 0"),
            ("unregistered_windows", "unregistered_windows", "Windows that Trino cannot see yet"),
        ]:
            yield metric(
                name, meaning, {source: getattr(stats, attribute) for source, stats in by_source}
            )
        spooled = dict.fromkeys(self.sources, 0) | self.spool_bytes
        yield metric("spool_bytes", "Size of what waits in the spool", spooled)
        for name, value, meaning in [
            ("receiver_start_timestamp_seconds", self.started_at, "When the receiver started"),
            ("spool_limit_bytes", self.spool_limit_bytes, "receiver.max_spool"),
            ("buffered_bytes", self.buffered_bytes, "Size of the events that await an answer"),
            ("unknown_source_requests_total", self.not_found, "Requests answered 404"),
        ]:
            yield metric(name, meaning, {(): value}, labels=())


class WorkerStats:
    """A directory where each worker posts its counters.

    Every counter is read from a file, a worker's own too, so that no counter goes down when
    the next scrape reaches another worker.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._can_post = True

    def post(self, stats: ReceiverStats) -> None:
        try:
            with replacing(self._directory / f"{os.getpid()}.json") as file:
                file.write_bytes(msgspec.json.encode(stats))
            self._can_post = True
        except OSError as error:
            if self._can_post:
                structlog.get_logger().warning(
                    "each worker shows only its own counters",
                    reason=f"cannot write to {self._directory}: {error.strerror}",
                )
            self._can_post = False

    def total(self, own: ReceiverStats) -> ReceiverStats:
        self.post(own)
        if not self._can_post:
            return own
        files = self._directory.glob("*.json")
        workers = [msgspec.json.decode(file.read_bytes(), type=ReceiverStats) for file in files]
        return ReceiverStats(
            min(worker.started_at for worker in workers),
            {
                name: sum(
                    (worker.sources.get(name, SourceStats()) for worker in workers), SourceStats()
                )
                for name in own.sources
            },
            sum(worker.not_found for worker in workers),
            sum(worker.buffered_bytes for worker in workers),
            own.spool_bytes,
            own.spool_limit_bytes,
        )
