"""Finds the paths that have values and no column, and tells fields from keys that are data."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hooklake.compactor.typed.decode import Unparsed
from hooklake.compactor.typed.documents import Values
from hooklake.compactor.typed.profile import FEW_KEYS, Profile, Profiler
from hooklake.shared.jsonpath import JsonPath, Pattern, Step, render_path
from hooklake.shared.sql import literal

MAX_DEPTH = 12  # An object this deep is one column of JSON text.
MAX_KEYS = 1024  # One object may bring this many keys in one chunk.
MAX_PATHS = 50_000
MANY_KEYS = 150
# A path is written into the view several times, and Trino limits the length of a statement.
MAX_PATH_LENGTH = 160

IS_DATA = re.compile(
    r"""
    ^\d{4,}$ | \d{6} | \d{4}-\d\d-\d\d | \d\.\d+\.\d+\.\d | \w@\w   # ids, dates and addresses
    | [\da-fA-F]{8}-[\da-fA-F]{4}- | [\da-fA-F]{16}                 # UUIDs and hashes
    | ^[a-z]{2,5}_ (?=\w*\d[a-zA-Z]) [a-zA-Z\d]{14,}$               # cus_NffrFeUfNV2Hib
    | [\x00-\x1f\ud800-\udfff] | ^.{101}
    """,
    re.VERBOSE,
)


class Candidate(NamedTuple):
    path: JsonPath
    declared: str
    filled: int


def majority_type(profile: Profile) -> str | None:
    """The type of most values, so that an odd one does not decide. Empty lists have none."""
    kinds, half = profile.kinds, profile.filled / 2
    elements = set(profile.elements.kinds) if profile.elements else set()
    if kinds["integer"] + kinds["long"] + kinds["fraction"] > half:
        return "double" if kinds["fraction"] > kinds["long"] else "bigint"
    if kinds["boolean"] > half:
        return "boolean"
    if kinds["text"] > half or not (kinds["list"] or kinds["object"]):
        return "varchar"
    if not elements and kinds.keys() <= {"list", "object"}:
        return None
    if kinds["list"] > half and elements == {"text"}:
        return "array(varchar)"
    if kinds["list"] > half and elements and elements <= {"integer", "long"}:
        return "array(bigint)"
    return "json"


class Survey(Profiler):
    def __init__(self, covered: Iterable[JsonPath]) -> None:
        """`covered` are the paths that have a column."""
        super().__init__()
        self._covered = {(), *covered}
        self._known_keys: defaultdict[Pattern, set[Step]] = defaultdict(set)
        for path in self._covered:
            for depth, step in enumerate(path):
                self._known_keys[path[:depth]].add(step)
        self._room = MAX_PATHS
        self._skipped_payloads = False

    def add(self, documents: Values) -> None:
        if Unparsed in documents.kinds:
            self._skipped_payloads = True
        else:
            super().add(documents)

    def counts_kinds(self, path: Pattern) -> bool:
        return path not in self._covered

    def descends(self, path: Pattern, container: type) -> bool:
        return ... not in path and (container is list or len(path) < MAX_DEPTH)

    def admits(self, profile: Profile, path: Pattern, key: str) -> bool:
        has_room = self._room > 0 and len(profile.children) < MAX_KEYS
        is_field = has_room and type(key) is str and not IS_DATA.search(key)
        is_field = is_field and len(literal(render_path((*path, key)))) <= MAX_PATH_LENGTH
        admitted = is_field or key in self._known_keys.get(path, ())
        self._room -= admitted
        return admitted

    def findings(self) -> tuple[list[Candidate], list[JsonPath]]:
        """The paths that deserve a column, in the order first seen, and those passed over."""
        candidates: list[Candidate] = []
        passed_over: list[JsonPath] = [()] if self._skipped_payloads else []

        def collect(profile: Profile, path: JsonPath) -> None:
            is_leaf = len(path) == MAX_DEPTH
            if profile.kinds and (is_leaf or profile.filled > profile.objects):
                if declared := "json" if is_leaf and profile.objects else majority_type(profile):
                    candidates.append(Candidate(path, declared, profile.filled))
                else:
                    passed_over.append(path)
            fields = self._fields(profile, path)
            if profile.skipped_keys or len(fields) < len(profile.children):
                passed_over.append(path)
            for key in fields:
                collect(profile.children[key], (*path, key))

        collect(self.root, ())
        return candidates, passed_over

    def _fields(self, profile: Profile, path: JsonPath) -> list[str]:
        """The keys that are field names. In an object keyed by data, only those that recur."""
        known, children = self._known_keys.get(path, set()), profile.children
        new = children.keys() - known
        common = {key for key, child in children.items() if child.filled * 2 >= profile.objects}
        is_record = any(key in known or children[key].filled > 1 for key in common)
        is_first_sight = not known and profile.objects <= 2
        is_crowded = len(new - common if not path else new) > MANY_KEYS
        if not is_crowded and (is_record or is_first_sight or len(new | known) <= FEW_KEYS):
            return list(children)
        least = max(3, profile.objects // 100)
        return [key for key, child in children.items() if key in known or child.filled >= least]
