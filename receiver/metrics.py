"""A receiver's counters, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import Metric

from hooklake.receiver.stats import Outcome, ReceiverStats
from hooklake.shared.admin import metric
from hooklake.shared.config import Config

SOURCE_METRICS = [
    ("events_total", "events", "Events acknowledged, retries included"),
    ("problems_total", "problems", "Events stored with a problem"),
    ("quarantined_total", "quarantined", "Requests that were kept in the quarantine"),
    ("not_quarantined_total", "not_quarantined", "Requests for which it had no room"),
    ("writes_total", "writes", "Batches written or refused"),
    ("write_seconds_total", "write_seconds", "Time spent on those batches"),
    ("last_event_timestamp_seconds", "last_event_at", "When the last event came, or 0"),
    ("unregistered_windows", "unregistered_windows", "Windows that Trino cannot see yet"),
]


def receiver_metrics(stats: ReceiverStats, config: Config) -> Iterator[Metric]:
    sources = stats.sources.items()
    yield metric(
        "requests_total",
        "Requests, by how they were answered",
        {(name, each): own.replies.get(each, 0) for name, own in sources for each in Outcome},
        labels=("source", "outcome"),
    )
    yield metric(
        "secret_matches_total",
        "Requests, by the secret that proved them",
        {(name, each): own.secrets[each].count for name, own in sources for each in own.secrets},
        labels=("source", "secret"),
    )
    for name, attribute, meaning in SOURCE_METRICS:
        yield metric(name, meaning, {source: getattr(own, attribute) for source, own in sources})
    limits = {name: source.silent_after.total_seconds() for name, source in config.sources.items()}
    yield metric("silent_after_seconds", "The source's silent_after", limits)
    spooled = dict.fromkeys(stats.sources, 0) | stats.spool_bytes
    yield metric("spool_bytes", "Size of what waits in the spool", spooled)
    for name, value, meaning in [
        ("receiver_start_timestamp_seconds", stats.started_at, "When the receiver started"),
        ("spool_limit_bytes", stats.spool_limit_bytes, "receiver.max_spool"),
        ("buffered_bytes", stats.buffered_bytes, "Size of the events that await an answer"),
        ("unknown_source_requests_total", stats.not_found, "Requests answered 404"),
    ]:
        yield metric(name, meaning, {(): value}, labels=())
