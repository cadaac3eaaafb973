"""Finds the paths that have values and no column, and tells fields from keys that are data."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from shared.columns.decode import Numeral
from shared.typed.arrays import is_bigint
from shared.typed.documents import Values
from shared.typed.patterns import DOUBLE_INTEGER_BOUND
from shared.typed.schema import Path

MAX_DEPTH = 12  # an object this deep is one column of JSON text
MAX_KEYS = 1024  # of one object, in one chunk
MAX_PATHS = 50_000
FEW_KEYS = 12
MANY_KEYS = 150

IS_DATA = re.compile(
    r"""
    ^\d{4,}$ | \d{6} | \d{4}-\d\d-\d\d | \d\.\d+\.\d+\.\d | \w@\w   # ids, dates and addresses
    | [\da-fA-F]{8}-[\da-fA-F]{4}- | [\da-fA-F]{16}                 # UUIDs and hashes
    | ^[a-z]{2,5}_ (?=\w*\d[a-zA-Z]) [a-zA-Z\d]{14,}$               # cus_NffrFeUfNV2Hib
    | [\x00-\x1f\ud800-\udfff] | ^.{101}
    """,
    re.VERBOSE,
)
KINDS = {bool: "boolean", str: "text", Numeral: "fraction", list: "list", dict: "object"}


class Candidate(NamedTuple):
    path: Path
    declared: str
    filled: int


class Tally:
    """What one path has held."""

    def __init__(self) -> None:
        self.filled = self.objects = 0
        self.kinds: Counter[str] = Counter()
        self.elements: set[str] = set()
        self.children: dict[str, Tally] = {}
        self.skipped_keys = False

    def count(self, values: Values) -> None:
        self.kinds += _kinds(values)
        if list in values.kinds:
            lists = (item for item in values.items if type(item) is list)
            self.elements.update(_kinds(Values(list(chain.from_iterable(lists)))))

    def best_type(self) -> str | None:
        """The type of most values, so that an odd one does not decide. None for empty lists."""
        kinds, half = self.kinds, self.filled / 2
        if kinds["integer"] + kinds["long"] + kinds["fraction"] > half:
            return "double" if kinds["fraction"] > kinds["long"] else "bigint"
        if kinds["boolean"] > half:
            return "boolean"
        if kinds["text"] > half or not (kinds["list"] or kinds["object"]):
            return "varchar"
        if not self.elements and kinds.keys() <= {"list", "object"}:
            return None
        if kinds["list"] > half and self.elements == {"text"}:
            return "array(varchar)"
        if kinds["list"] > half and self.elements and self.elements <= {"integer", "long"}:
            return "array(bigint)"
        return "json"


def _kinds(values: Values) -> Counter[str]:
    if len(values.kinds) == 1 and int not in values.kinds:
        return Counter({KINDS[kind]: values.filled for kind in values.kinds})
    return Counter(_kind(item) for item in values.items if item is not None)


def _kind(item: Any) -> str:
    if type(item) is not int:
        return KINDS[type(item)]
    return "integer" if abs(item) < DOUBLE_INTEGER_BOUND else "long" if is_bigint(item) else "huge"


class Survey:
    def __init__(self, covered: Iterable[Path]) -> None:
        """`covered` are the paths that have a column."""
        self._covered = set(covered)
        self._known_keys: defaultdict[Path, set[str | int]] = defaultdict(set)
        for path in self._covered:
            for depth, step in enumerate(path):
                self._known_keys[path[:depth]].add(step)
        self._root = Tally()
        self._room = MAX_PATHS

    def add(self, documents: Values) -> None:
        self._visit(self._root, (), documents)

    def findings(self) -> tuple[list[Candidate], list[Path]]:
        """The paths that deserve a column, in the order first seen, and those passed over."""
        candidates: list[Candidate] = []
        passed_over: list[Path] = []

        def collect(tally: Tally, path: Path) -> None:
            is_leaf = len(path) == MAX_DEPTH
            if tally.kinds and (is_leaf or tally.filled > tally.objects):
                if declared := "json" if is_leaf and tally.objects else tally.best_type():
                    candidates.append(Candidate(path, declared, tally.filled))
                else:
                    passed_over.append(path)
            fields = self._fields(tally, path)
            if tally.skipped_keys or len(fields) < len(tally.children):
                passed_over.append(path)
            for key in fields:
                collect(tally.children[key], (*path, key))

        collect(self._root, ())
        return candidates, passed_over

    def _visit(self, tally: Tally, path: Path, values: Values) -> None:
        tally.filled += values.filled
        if path and path not in self._covered:
            tally.count(values)
        if dict not in values.kinds:
            return
        is_mixed = len(values.kinds) > 1
        tally.objects += list(map(type, values.items)).count(dict) if is_mixed else values.filled
        if len(path) < MAX_DEPTH:
            for key, found in _members(values, self._admit(tally, path, values)):
                self._visit(tally.children[key], (*path, key), found)

    def _admit(self, tally: Tally, path: Path, values: Values) -> list[str]:
        """Give each new key a tally, within bounds. Return the keys that have one."""
        keys = set().union(*values.objects)
        if new := keys - tally.children.keys():
            known = self._known_keys.get(path, ())
            for key in dict.fromkeys(chain.from_iterable(values.objects)):
                if key not in new or type(key) is not str:
                    continue
                has_room = self._room > 0 and len(tally.children) < MAX_KEYS
                if key in known or (has_room and not IS_DATA.search(key)):
                    tally.children[key] = Tally()
                    self._room -= 1
                else:
                    tally.skipped_keys = True
        return [key for key in tally.children if key in keys]

    def _fields(self, tally: Tally, path: Path) -> list[str]:
        """The keys that are field names. In an object keyed by data, only those that recur."""
        known, children = self._known_keys.get(path, set()), tally.children
        new = children.keys() - known
        common = {key for key, child in children.items() if child.filled * 2 >= tally.objects}
        is_record = any(key in known or children[key].filled > 1 for key in common)
        is_first_sight = not known and tally.objects <= 2
        is_crowded = len(new - common if not path else new) > MANY_KEYS
        if not is_crowded and (is_record or is_first_sight or len(new | known) <= FEW_KEYS):
            return list(children)
        least = max(3, tally.objects // 100)
        return [key for key, child in children.items() if key in known or child.filled >= least]


def _members(values: Values, keys: list[str]) -> Iterator[tuple[str, Values]]:
    """The values under each key. Where most objects lack most keys, only those present."""
    objects = values.objects
    if len(keys) <= FEW_KEYS or len(keys) * len(objects) <= 4 * sum(map(len, objects)):
        yield from ((key, values.child(key)) for key in keys)
        return
    found: dict[str, list[Any]] = {key: [] for key in keys}
    for members in objects:
        for key in found.keys() & members.keys():
            found[key].append(members[key])
    yield from ((key, Values(items)) for key, items in found.items())
