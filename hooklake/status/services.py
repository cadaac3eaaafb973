"""The services that have reported, and the trouble that belongs to no one source."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property
from operator import attrgetter

from hooklake.output import counted, format_duration
from hooklake.receiver.stats import Occurrences
from hooklake.shared.config import Config
from hooklake.shared.format.window import HOUR
from hooklake.status.findings import Finding
from hooklake.status.reports import Report

SHOWN_PATHS = 5
NO_RECEIVER = Finding(
    "error",
    "no receiver",
    "is one running with this config, and may it write to `_status/` in the store?",
)


@dataclass(frozen=True)
class Services:
    config: Config
    now: datetime
    reports: list[Report]
    store_error: str | None
    """If this is set, reports may be missing or old."""

    @cached_property
    def running(self) -> list[Report]:
        running = (each for each in self.reports if each.is_running(self.now))
        return sorted(running, key=attrgetter("service", "address"))

    def running_as(self, service: str) -> list[Report]:
        return [each for each in self.running if each.service == service]

    @property
    def findings(self) -> list[Finding]:
        found = []
        if self.store_error:
            detail = f"{self.store_error}. Counts of requests may lack other receivers'"
            found.append(Finding("error", "store not readable", detail))
        elif not self.running_as("receiver"):
            found.append(NO_RECEIVER)
        return [*found, *self._refused_configs(), *self._unknown_urls()]

    def _refused_configs(self) -> Iterator[Finding]:
        by_reason: dict[str, list[str]] = {}
        for each in self.running:
            if each.config_error:
                by_reason.setdefault(each.config_error, []).append(f"{each.service} {each.address}")
        for reason, services in by_reason.items():
            detail = f"the last good one is in force on {', '.join(services)}, because {reason}"
            yield Finding("error", "config refused", detail)

    def _unknown_urls(self) -> Iterator[Finding]:
        paths = Occurrences.by_name(each.stats.unknown_paths for each in self.reports if each.stats)
        for path, seen in sorted(paths.items(), key=lambda item: -item[1].last_at)[:SHOWN_PATHS]:
            if (age := self.now - from_epoch(seen.last_at)) < HOUR:
                yield Finding(
                    "warning",
                    "unknown URL",
                    f"`{path}` got 404 for {counted(seen.count, 'request')}, the last "
                    f"{format_duration(age)} ago{self._guess(path)}",
                )

    def _guess(self, path: str) -> str:
        names = list(self.config.sources)
        nearest = [each for step in path.split("/") for each in get_close_matches(step, names, 1)]
        return f". Was it meant for `/hooks/{nearest[-1]}`?" if nearest else ""


def from_epoch(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(epoch_seconds, UTC)
