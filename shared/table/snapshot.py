"""What a commit records."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct

from shared.config import Source
from shared.table.layout import part_of
from shared.table.window import BEGINNING, DAY, MINUTE, Labels, Window
from shared.typed import Schema

FORMAT = 1


class DataFile(Struct, frozen=True):
    key: str
    size: int
    sha256: str
    rows: int
    duplicates: int  # rows that the view hides
    fields: int  # the highest id among the typed fields it was written with


class Partition(Struct, frozen=True):
    """A directory of Parquet files: one compacted window, or the part that holds a merged day."""

    directory: str
    first_window: Window
    last_window: Window
    last_received_at: datetime
    files: tuple[DataFile, ...]

    @property
    def events(self) -> int:
        return sum(file.rows - file.duplicates for file in self.files)

    @property
    def window_labels(self) -> Labels:
        return Labels.of(self.first_window)

    @property
    def part_labels(self) -> tuple[str, str]:
        return self.window_labels.dt, part_of(self.directory)


class Settings(Struct, frozen=True):
    """The config that shapes the views, so that they follow from a snapshot alone."""

    reach_minutes: int
    typed: bool

    @classmethod
    def of(cls, source: Source) -> "Settings":
        # Copies are compared by their windows' starts, which may be a window further apart.
        return cls((source.dedup_horizon + source.window) // MINUTE, source.typed)

    @property
    def reach(self) -> timedelta:
        """How far before its own window a row looks for an earlier copy."""
        return self.reach_minutes * MINUTE


class Snapshot(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: int = 0
    kind: str = "empty"
    committed_at: datetime = BEGINNING
    settings: Settings

    # The watermarks. None ever goes down.
    raw_from: Window = BEGINNING  # W: from here on, the view reads segments
    compacted_from: Window = BEGINNING  # M: before this, it reads merged parts
    segments_from: Window = BEGINNING  # older segments no longer match the Parquet

    windows_manifest: str | None = None
    parts_manifest: str | None = None
    schema_id: int = 0
    erasures: int = 0
    rewrites: int = 0  # counts commits that changed which ids are stored before W


@dataclass(frozen=True)
class State:
    """A snapshot, with the manifests and the schema that it names."""

    snapshot: Snapshot
    windows: tuple[Partition, ...]
    parts: tuple[Partition, ...]
    schema: Schema

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """Oldest first."""
        return self.parts + self.windows

    @property
    def files(self) -> list[DataFile]:
        return [file for partition in self.partitions for file in partition.files]

    @property
    def events(self) -> int:
        return sum(partition.events for partition in self.partitions)

    @property
    def next_id(self) -> int:
        return self.snapshot.id + 1

    def within_reach(self, partitions: tuple[Partition, ...]) -> list[Partition]:
        """Those that may hold an earlier copy of a raw event."""
        oldest = self.snapshot.raw_from - self.snapshot.settings.reach
        return [partition for partition in partitions if partition.last_window >= oldest]

    def partitions_of(self, day: datetime) -> list[Partition]:
        return [each for each in self.partitions if day <= each.first_window < day + DAY]
