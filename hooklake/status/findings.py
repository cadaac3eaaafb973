"""What needs attention, judged from a source's snapshot and from its receivers' counters."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from hooklake.output import counted
from hooklake.receiver.stats import RECENT_MINUTES, Counts, Outcome, SourceStats
from hooklake.shared.config import Source
from hooklake.shared.format.snapshot import RETENTION_GRACE, State
from hooklake.shared.format.window import DAY

type Level = Literal["error", "warning", "unknown", "ok"]

WORST_FIRST: list[Level] = ["error", "warning", "unknown", "ok"]
# A public endpoint always gets some strangers' requests, so it is their share that counts.
WARNING_SHARE, ERROR_SHARE = 0.05, 0.2
LATEST_MINUTES = 5
SUSPECT_DUPLICATE_SHARE = 0.3


class Finding(NamedTuple):
    level: Level
    title: str
    detail: str

    @property
    def rank(self) -> int:
        return WORST_FIRST.index(self.level)


def from_replies(source: Source, stats: SourceStats, now: datetime) -> Iterator[Finding]:
    spans = _Spans(
        *(stats.recent(each, now.timestamp()) for each in (LATEST_MINUTES, RECENT_MINUTES))
    )
    if trouble := spans.trouble(lambda counts: (counts.refused_requests, counts.requests)):
        refused = trouble.counts.refused
        outcome = max(refused, key=refused.__getitem__)
        reasons = [each.reason for each in stats.refusals if each.outcome is outcome]
        reason = reasons[-1] if reasons else outcome.replace("_", " ")
        detail = f"refused {trouble.share('request')}: {reason}"
        if outcome is not Outcome.UNAUTHENTICATED:
            yield Finding(trouble.level, "refusing requests", detail)
        else:
            remedy = f". Once it is corrected, run `hooklake admit {source.name}`"
            yield Finding(
                trouble.level, "wrong secret?", detail + remedy * bool(source.quarantine_bytes)
            )
    if trouble := spans.trouble(lambda counts: (counts.problems, counts.events)):
        detail = f"stored {trouble.share('event')} with a problem: {stats.last_problem}"
        yield Finding(trouble.level, "events with problems", detail)
    if dropped := spans.hour.not_quarantined:
        yield Finding(
            "warning",
            "quarantine full",
            f"it had no room for {counted(dropped, 'request')} in the last hour: "
            f"run `hooklake admit {source.name} --discard`, or raise `quarantine`",
        )


class _Trouble(NamedTuple):
    level: Level
    span: str
    counts: Counts
    bad: int
    total: int

    def share(self, noun: str) -> str:
        return f"{self.bad:,} of {counted(self.total, noun)} in the last {self.span}"


class _Spans(NamedTuple):
    """The short span shows a busy source's trouble soon. The long one keeps it in sight."""

    latest: Counts
    hour: Counts

    def trouble(self, measure: Callable[[Counts], tuple[int, int]]) -> _Trouble | None:
        """`measure` gives how many went badly, and of how many."""
        _, since_then = measure(self.latest)
        for counts, span in ((self.latest, f"{LATEST_MINUTES} minutes"), (self.hour, "hour")):
            bad, total = measure(counts)
            if bad and bad >= WARNING_SHARE * total:
                has_eased = counts is self.hour and since_then
                is_grave = bad >= ERROR_SHARE * total and not has_eased
                return _Trouble("error" if is_grave else "warning", span, counts, bad, total)
        return None


def from_state(source: Source, state: State, now: datetime) -> Iterator[Finding]:
    if damage := state.snapshot.damage:
        detail = f"{damage[0].key} cannot be read: run `hooklake repair {source.name}`"
        yield Finding("error", "damaged", detail)
    yield from _about_to_expire(source, state, now)
    yield from _hidden_rows(source, state)


def _about_to_expire(source: Source, state: State, now: datetime) -> Iterator[Finding]:
    """What a retention that has just been shortened will delete, once it takes effect."""
    retention = state.snapshot.retention.set_to(source.retention, now)
    if source.retention >= retention.at(now):
        return
    due = max(now, retention.changed_at + RETENTION_GRACE)
    anyway = state.expired(retention.at(now), due, source.window)
    if going := state.expired(source.retention, due, source.window)[len(anyway) :]:
        events = counted(sum(each.events for each in going), "event")
        yield Finding(
            "warning",
            "retention shortened",
            f"{events} from {going[0].day:%Y-%m-%d} to {going[-1].day:%Y-%m-%d} will be deleted "
            f"at {due:%Y-%m-%d %H:%M} UTC, unless `retention` is raised by then",
        )


def _hidden_rows(source: Source, state: State) -> Iterator[Finding]:
    """Signs of a wrong id, in the last day that has events."""
    if not (file_sets := state.file_sets):
        return
    since = file_sets[-1].last_window - DAY
    files = [file for each in file_sets if each.last_window >= since for file in each.files]
    if differing := sum(file.differing for file in files):
        yield Finding(
            "warning",
            "different events hidden?",
            f"{counted(differing, 'hidden event')} {'differs' if differing == 1 else 'differ'} "
            f"from the one shown. If they are not retries, fix `id` and run `hooklake rebuild "
            f"{source.name} --since DATE`. If they are, put what changes in `content_ignores`",
        )
    suspect = max(5, SUSPECT_DUPLICATE_SHARE * sum(file.rows for file in files))
    if sum(file.duplicates for file in files) >= suspect:
        yield Finding("warning", "many duplicates", "if the sender is not retrying, check `id`")
