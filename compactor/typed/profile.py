"""Counts what each path of some JSON documents holds. All inference of types starts from this."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from hooklake.compactor.typed.arrays import is_bigint
from hooklake.compactor.typed.decode import INTEGERS, NumberText
from hooklake.compactor.typed.documents import Values
from hooklake.shared.jsonpath import EACH, JsonPath
from hooklake.shared.typed.patterns import DOUBLE_INTEGER_BOUND

FEW_KEYS = 12
KINDS = {bool: "boolean", str: "text", NumberText: "fraction", list: "list", dict: "object"}


class Profile:
    """What one path has held.

    `kinds` counts an int as an "integer" if DOUBLE holds it, as "long" if only BIGINT does, and
    otherwise as "huge".
    """

    def __init__(self) -> None:
        self.filled = self.objects = self.times = 0
        self.kinds: Counter[str] = Counter()
        self.overflows_double = False
        self.elements: Profile | None = None
        self.children: dict[str, Profile] = {}
        self.skipped_keys = False
        self.ignored_keys: set[str] = set()


class Profiler:
    """Profiles every path. A subclass limits that by overriding the public methods."""

    def __init__(self) -> None:
        self.root = Profile()

    def add(self, documents: Values) -> None:
        self._visit(self.root, (), documents)

    def count(self, profile: Profile, path: JsonPath, values: Values) -> None:
        profile.kinds += _kinds(values)
        profile.overflows_double |= NumberText in values.kinds and any(
            math.isinf(float(item)) for item in values.items if type(item) is NumberText
        )

    def elements(self, path: JsonPath, values: Values) -> Values:
        return values.elements

    def descends(self, path: JsonPath, container: type) -> bool:
        """Whether to look inside the objects, or the lists, at this path."""
        return True

    def admits(self, profile: Profile, path: JsonPath, key: str) -> bool:
        """Whether a new key of the objects at this path gets a profile."""
        return True

    def _visit(self, profile: Profile, path: JsonPath, values: Values) -> None:
        profile.filled += values.filled
        self.count(profile, path, values)
        if list in values.kinds and self.descends(path, list):
            profile.elements = profile.elements or Profile()
            self._visit(profile.elements, (*path, EACH), self.elements(path, values))
        if dict in values.kinds:
            is_mixed = len(values.kinds) > 1
            profile.objects += [*map(type, values.items)].count(dict) if is_mixed else values.filled
            if self.descends(path, dict):
                for key, found in _members(values, self._keys(profile, path, values)):
                    self._visit(profile.children[key], (*path, key), found)

    def _keys(self, profile: Profile, path: JsonPath, values: Values) -> list[str]:
        """The objects' keys that have a profile, in the order first seen."""
        keys = set().union(*values.objects)
        if new := keys - profile.children.keys() - profile.ignored_keys:
            for key in filter(new.__contains__, dict.fromkeys(chain.from_iterable(values.objects))):
                if self.admits(profile, path, key):
                    profile.children[key] = Profile()
                else:
                    profile.skipped_keys |= type(key) is str
        return [key for key in profile.children if key in keys]


def _kinds(values: Values) -> Counter[str]:
    if len(values.kinds) == 1 and values.kinds.isdisjoint(INTEGERS):
        return Counter({KINDS[kind]: values.filled for kind in values.kinds})
    return Counter(_kind(item) for item in values.items if item is not None)


def _kind(item: Any) -> str:
    if type(item) not in INTEGERS:
        return KINDS[type(item)]
    return "integer" if abs(item) < DOUBLE_INTEGER_BOUND else "long" if is_bigint(item) else "huge"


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
