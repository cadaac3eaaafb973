"""Every key of a source: how each is made, and how it is recognised."""

import re
import secrets
from datetime import UTC, datetime
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from hooklake.shared.format.window import BEGINNING, Window, WindowPartition

SEGMENT_SUFFIX = ".jsonl.zst"
SEGMENT_TIME = "%Y%m%dT%H%M%S%f"
# The views check these two names too, so that they skip the rows of a foreign file.
SEGMENT_NAME = r"[0-9]{8}T[0-9]{12}-[0-9a-f]+\.jsonl\.zst"
PARQUET_NAME = r"[0-9]+\.parquet"

_DAY = "dt=(?P<dt>[0-9-]{10})"
_WINDOW = _DAY + "/hour=(?P<hour>[0-9]{2})/minute=(?P<minute>[0-9]{2})"
_COMMIT = "c(?P<id>[1-9][0-9]*)-[0-9a-f]{8}"
# A directory store writes to a name of this form, and then renames the file.
_TEMPORARY = re.compile(r"(?<=/)\.([^/]+)\.[0-9a-f]{8}\Z")


class Kind(Enum):
    """The kinds of object, each with the pattern of its keys below the source's prefix."""

    SEGMENT = f"raw/{_WINDOW}/{SEGMENT_NAME}"
    MARKER = f"raw/{_WINDOW}/_registered"
    LATE = f"raw/_late/{SEGMENT_NAME}"
    QUARANTINE = "quarantine/(?P<dt>[0-9-]{10})T(?P<hour>[0-9]{2})-(?P<id>[0-9]{8})"
    BLOB = f"blobs/{_WINDOW}/(?:{_COMMIT}|[0-9a-f]{{32}})"
    WINDOW_FILE = f"data/windows/{_WINDOW}/{_COMMIT}/{PARQUET_NAME}"
    MERGED_FILE = f"data/parts/{_DAY}/part={_COMMIT}/{PARQUET_NAME}"
    SNAPSHOT = "snapshot/_?snapshot-(?P<id>[1-9][0-9]*)"
    MANIFEST = f"manifest/_?{_COMMIT}"
    SCHEMA = "schema/_?schema-(?P<id>[1-9][0-9]*)"
    ERASURES = rf"erased/(?:_?{_COMMIT}|[0-9a-f]{{16}})\.jsonl\.zst"
    MUTABLE = "seal|lease|sighting"
    SET_ASIDE = "aside/.+"


_PATTERNS = {kind: re.compile(kind.value, re.DOTALL) for kind in Kind}


class OwnKey(NamedTuple):
    """What the key of one of Hooklake's own objects says."""

    kind: Kind
    window: Window
    """The window that the object lies in. For a part, that is its day's start."""
    id: int
    """The commit that the object was written for, or else its own number, or else zero."""
    temporary: bool

    @property
    def is_segment(self) -> bool:
        return self.kind is Kind.SEGMENT and not self.temporary


class Layout:
    """Methods named `new_...` give a key that nobody has used."""

    def __init__(self, source: str) -> None:
        self.root = f"{source}/"
        self.raw = f"{source}/raw/"
        self.late = f"{source}/raw/_late/"
        self.quarantine = f"{source}/quarantine/"
        self.blobs = f"{source}/blobs/"
        self.data = f"{source}/data/"
        self.windows = f"{source}/data/windows/"
        self.parts = f"{source}/data/parts/"
        self.erased = f"{source}/erased/"
        self.manifests = f"{source}/manifest/"
        self.snapshots = f"{source}/snapshot/"
        self.schemas = f"{source}/schema/"
        self.aside = f"{source}/aside/"
        self.seal = f"{source}/seal"
        self.lease = f"{source}/lease"
        self.delete_timer = f"{source}/sighting"

    def parse(self, key: str) -> OwnKey | None:
        """Return None for a foreign key, which is any that Hooklake would not write."""
        final, temporary = _TEMPORARY.subn(r"\1", key)
        for kind, pattern in _PATTERNS.items():
            if match := pattern.fullmatch(final, len(self.root)):
                parts = match.groupdict()
                if window := _window(parts.get("dt"), parts.get("hour"), parts.get("minute")):
                    return OwnKey(kind, window, int(parts.get("id") or 0), bool(temporary))
        return None

    def own(self, key: str) -> str:
        """The key under this source's prefix. A copied or renamed source has stored another."""
        return self.root + key.partition("/")[2]

    def raw_window(self, window: Window) -> str:
        return self.raw + _directories(window)

    def marker(self, window: Window) -> str:
        return f"{self.raw_window(window)}_registered"

    def new_segment(self, window: Window, now: datetime) -> str:
        return self.raw_window(window) + segment_name(now)

    def quarantined(self, hour: datetime, number: int) -> str:
        return f"{self.quarantine}{hour:%Y-%m-%dT%H}-{number:08}"

    def blobs_of(self, day: datetime) -> str:
        return f"{self.blobs}dt={WindowPartition.of(day).dt}/"

    def new_blob(self, window: Window, commit_id: int = 0) -> str:
        """A blob that a rewrite makes is named for its commit, like any other file of it."""
        name = _unique(commit_id) if commit_id else secrets.token_hex(16)
        return self.blobs + _directories(window) + name

    def new_window(self, window: Window, commit_id: int) -> str:
        return f"{self.windows}{_directories(window)}{_unique(commit_id)}/"

    def new_part(self, day: datetime, commit_id: int) -> str:
        return f"{self.parts}dt={WindowPartition.of(day).dt}/part={_unique(commit_id)}/"

    def new_manifest(self, commit_id: int) -> str:
        return self.manifests + _unique(commit_id)

    def new_erasures(self, commit_id: int) -> str:
        return self.erased + _unique(commit_id) + SEGMENT_SUFFIX

    def new_aside(self, key: str) -> str:
        return f"{self.aside}{secrets.token_hex(4)}/{key.removeprefix(self.root)}"

    def snapshot(self, snapshot_id: int) -> str:
        return f"{self.snapshots}snapshot-{snapshot_id}"

    def schema(self, schema_id: int) -> str:
        return f"{self.schemas}schema-{schema_id}"


def segment_name(now: datetime) -> str:
    """Names sort by time, so that of two copies in a window the older one wins."""
    return f"{now:{SEGMENT_TIME}}-{secrets.token_hex(6)}{SEGMENT_SUFFIX}"


def segment_time(key: str) -> datetime:
    written = key.rpartition("/")[2].partition("-")[0]
    return datetime.strptime(written, SEGMENT_TIME).replace(tzinfo=UTC)


def directory_of(key: str) -> str:
    return key[: key.rfind("/") + 1]


def part_of(directory: str) -> str:
    """The last step of a file set's directory, which holds its commit's id."""
    return directory.rstrip("/").rpartition("/")[2].removeprefix("part=")


def commit_of(part: str) -> int | None:
    match = re.fullmatch(_COMMIT, part)
    return int(match["id"]) if match else None


@lru_cache(maxsize=64)
def _window(dt: str | None, hour: str | None, minute: str | None) -> Window | None:
    try:
        return WindowPartition(dt, hour or "00", minute or "00").window if dt else BEGINNING
    except ValueError:
        return None


def _directories(window: Window) -> str:
    return "dt={}/hour={}/minute={}/".format(*WindowPartition.of(window))


def _unique(commit_id: int) -> str:
    return f"c{commit_id}-{secrets.token_hex(4)}"
