"""What a commit records."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct, field

from hooklake.shared.config import Source
from hooklake.shared.config.values import FOREVER
from hooklake.shared.format.layout import commit_of, part_of
from hooklake.shared.format.window import (
    BEGINNING,
    DAY,
    MINUTE,
    Window,
    WindowPartition,
    day_of,
    end_of,
)
from hooklake.shared.typed import Schema

FORMAT = 2
RETENTION_GRACE = DAY


class DataFile(Struct, frozen=True):
    key: str
    size: int
    sha256: str
    rows: int
    duplicates: int  # The number of rows that the view hides.
    fields: int  # The schema's last id when the file was written.
    differing: int = 0  # The number of hidden rows that differ from the row that is shown.
    has_id_hashes: bool = False  # The files of format 1 lack `id_hash` and `id_check`.


class FileSet(Struct, frozen=True):
    """A directory of Parquet files: one compacted window, or a part, which merges several."""

    directory: str
    first_window: Window
    last_window: Window
    last_received_at: datetime
    files: tuple[DataFile, ...]

    @property
    def events(self) -> int:
        return sum(file.rows - file.duplicates for file in self.files)

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def day(self) -> datetime:
        return day_of(self.first_window)

    @property
    def fields(self) -> int:
        return min(file.fields for file in self.files)

    @property
    def commit_id(self) -> int:
        return commit_of(part_of(self.directory)) or 0

    def overlaps(self, other: FileSet) -> bool:
        return self.first_window <= other.last_window and other.first_window <= self.last_window

    @property
    def window_partition(self) -> WindowPartition:
        return WindowPartition.of(self.first_window)

    @property
    def part_partition(self) -> tuple[str, str]:
        return self.window_partition.dt, part_of(self.directory)


def stored_bytes(file_sets: Iterable[FileSet]) -> int:
    return sum(file_set.size for file_set in file_sets)


def have_id_hashes(file_sets: Iterable[FileSet]) -> bool:
    return all(file.has_id_hashes for file_set in file_sets for file in file_set.files)


class Settings(Struct, frozen=True):
    """The config that shapes the views, so that they follow from a snapshot alone."""

    dedup_lookback_minutes: int = field(name="reach_minutes")
    typed: bool
    # These are fingerprints of the settings that an event's id and key depend on.
    id_rule: str = ""
    key_rule: str = ""

    @classmethod
    def of(cls, source: Source) -> Settings:
        # Copies are compared by their windows' starts, which may be a window further apart.
        return cls(
            (source.dedup_horizon + source.window) // MINUTE,
            source.typed,
            _fingerprint("id", source.id, source.content_ignores, source.time),
            _fingerprint("key", source.key, source.redact),
        )

    @property
    def dedup_lookback(self) -> timedelta:
        """How far before its own window a row looks for an earlier copy."""
        return self.dedup_lookback_minutes * MINUTE


def _fingerprint(*settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]


class Retention(Struct, frozen=True):
    """A shorter retention takes effect a day after it is set, so that a slip can be corrected."""

    minutes: int = FOREVER // MINUTE
    previous_minutes: int = FOREVER // MINUTE
    changed_at: datetime = BEGINNING

    def at(self, now: datetime) -> timedelta:
        in_grace = now < self.changed_at + RETENTION_GRACE
        return MINUTE * max(self.minutes, self.previous_minutes * in_grace)

    def set_to(self, retention: timedelta, now: datetime) -> Retention:
        if retention // MINUTE == self.minutes:
            return self
        return Retention(retention // MINUTE, self.at(now) // MINUTE, now)


class ErasureList(Struct, frozen=True):
    """The object that holds the digests of every erasure so far."""

    key: str
    size: int
    fallbacks: dict[str, Window] = {}
    """For each rule that has fallback digests, the window up to which they can apply."""


class Damage(Struct, frozen=True):
    """An object that is missing or unreadable. Queries on its day fail until it is repaired."""

    key: str
    day: datetime | None
    """None stands for every day."""


class Snapshot(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: int = 0
    kind: str = "empty"
    committed_at: datetime = BEGINNING
    settings: Settings

    # The view reads parts before `merged_until`, segments from `raw_from` on, and
    # compacted windows in between. Segments before `segments_from` no longer match the Parquet.
    raw_from: Window = BEGINNING
    merged_until: Window = field(default=BEGINNING, name="compacted_from")
    segments_from: Window = BEGINNING
    # A recovery cannot tell which days were rewritten, so their segments may lack rows.
    recovered_until: Window = BEGINNING

    windows_manifest: str | None = None
    parts_manifest: str | None = None
    schema_id: int = 0
    retention: Retention = Retention()
    longest_lookback_minutes: int = 0
    damage: tuple[Damage, ...] = ()
    erasure_list: ErasureList | None = None
    erasures: int = 0
    rewrites: int = 0  # The number of commits that changed which ids are in Parquet.

    @property
    def active_fallbacks(self) -> list[str]:
        """The rules that have changed since an erasure whose retries may still come."""
        current = self.settings.id_rule, self.settings.key_rule
        fallbacks = self.erasure_list.fallbacks.items() if self.erasure_list else ()
        return [rule for rule, until in fallbacks if rule not in current and until >= self.raw_from]

    def has_segments_of(self, file_set: FileSet) -> bool:
        """Whether every row of the file set came, as it is, from a segment."""
        return file_set.first_window >= max(self.segments_from, self.recovered_until)

    def is_damaged(self, file_set: FileSet) -> bool:
        return any(damage.key == file_set.directory for damage in self.damage)


@dataclass(frozen=True)
class State:
    """A snapshot, with the manifests and the schema that it names."""

    snapshot: Snapshot
    windows: tuple[FileSet, ...]
    parts: tuple[FileSet, ...]
    schema: Schema
    erasure_keys: tuple[str, ...] = ()
    """The erasure list. Format 1 had an object for each erasure."""

    @property
    def file_sets(self) -> tuple[FileSet, ...]:
        """The parts and the windows, oldest first."""
        return self.parts + self.windows

    @property
    def files(self) -> list[DataFile]:
        return [file for file_set in self.file_sets for file in file_set.files]

    @property
    def events(self) -> int:
        return sum(file_set.events for file_set in self.file_sets)

    @property
    def rows(self) -> int:
        return sum(file_set.rows for file_set in self.file_sets)

    @property
    def duplicates(self) -> int:
        return sum(file.duplicates for file in self.files)

    @property
    def differing(self) -> int:
        return sum(file.differing for file in self.files)

    @property
    def size(self) -> int:
        return stored_bytes(self.file_sets)

    @property
    def damaged_objects(self) -> int:
        return len(self.snapshot.damage)

    @property
    def next_id(self) -> int:
        return self.snapshot.id + 1

    @property
    def stale(self) -> list[FileSet]:
        """The file sets whose typed values are due to be worked out again."""
        is_stale = self.schema.is_stale
        return [each for each in self.file_sets if any(is_stale(one.fields) for one in each.files)]

    def within_lookback(self, file_sets: tuple[FileSet, ...]) -> list[FileSet]:
        """The file sets that may hold an earlier copy of a raw event."""
        oldest = self.snapshot.raw_from - self.snapshot.settings.dedup_lookback
        return [file_set for file_set in file_sets if file_set.last_window >= oldest]

    def file_sets_of(self, day: datetime) -> list[FileSet]:
        return [each for each in self.file_sets if each.day == day]

    def expired(self, retention: timedelta, now: datetime, window: timedelta) -> list[FileSet]:
        """The file sets of each day whose last window ended at least `retention` ago."""
        ends = {each.day: end_of(each.last_window, window) for each in self.file_sets}
        return [each for each in self.file_sets if now - ends[each.day] >= retention]
