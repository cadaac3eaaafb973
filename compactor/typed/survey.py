"""Finds the paths that have values and no column, and tells fields from keys that are data."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from hooklake.compactor.typed.arrays import READERS
from hooklake.compactor.typed.decode import Unparsed
from hooklake.compactor.typed.documents import INDEX, Values
from hooklake.compactor.typed.profile import FEW_KEYS, Profile, Profiler
from hooklake.shared.jsonpath import EACH, JsonPath, Step, render_path
from hooklake.shared.sql import literal
from hooklake.shared.typed.rules import TableRules
from hooklake.shared.typed.schema import Field, LeftOut, Reason
from hooklake.shared.typed.table_builder import Candidate

MAX_DEPTH = 12  # An object this deep is one column of JSON text.
MAX_LIST_DEPTH = 2  # So is a list of objects that lies within this many others.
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
    def __init__(self, covered: Collection[Field], rules: TableRules) -> None:
        """`covered` are the fields whose paths need no other column."""
        super().__init__()
        self._rules = rules
        self._covered = {(), *(field.path for field in covered)}
        self._lists = {field.path for field in covered if field.declared == "rows"}
        self._known_keys: defaultdict[JsonPath, set[Step]] = defaultdict(set)
        for path in self._covered:
            for depth, step in enumerate(path):
                self._known_keys[path[:depth]].add(step)
        self._room = MAX_PATHS
        # Why keys were skipped, by the path of their object.
        self._skipped: defaultdict[JsonPath, dict[LeftOut, None]] = defaultdict(dict)

    def add(self, documents: Values) -> None:
        if Unparsed in documents.kinds:
            self._skipped[()][LeftOut((), Reason.DENSE)] = None
        else:
            super().add(documents)

    def count(self, profile: Profile, path: JsonPath, values: Values) -> None:
        if path in self._covered or (path[-1] == EACH and path[:-1] in self._lists):
            return
        super().count(profile, path, values)
        if self._rules.is_kind and values.kinds & {str, int}:
            times = READERS[self._time_type(path)](values)
            profile.times += len(times) - times.null_count

    def elements(self, path: JsonPath, values: Values) -> Values:
        return values.listed_objects.values if path in self._lists else values.elements

    def descends(self, path: JsonPath, container: type) -> bool:
        if container is list:
            return path in self._lists or (path not in self._covered and path[-1] != EACH)
        return len(path) < MAX_DEPTH and path.count(EACH) <= self._list_depth

    def admits(self, profile: Profile, path: JsonPath, key: str) -> bool:
        if type(key) is not str:
            return False
        if key not in self._known_keys.get(path, ()) and (why := self._refusal(profile, path, key)):
            self._skipped[path][why] = None
            profile.ignored_keys.update([key] if why.reason is Reason.EXCLUDED else [])
            return False
        self._room -= 1
        return True

    def findings(self) -> tuple[list[Candidate], list[LeftOut]]:
        """The paths that deserve a column, in the order first seen, and those that get none."""
        found = list(self._findings(self.root, ()))
        candidates = [each for each in found if isinstance(each, Candidate)]
        return candidates, [each for each in found if isinstance(each, LeftOut)]

    @property
    def _list_depth(self) -> int:
        return MAX_LIST_DEPTH if self._rules.is_kind else 0

    def _refusal(self, profile: Profile, path: JsonPath, key: str) -> LeftOut | None:
        if IS_DATA.search(key):
            return LeftOut(path, Reason.DATA_KEYS)
        if len(literal(render_path((*path, key)))) > MAX_PATH_LENGTH:
            return LeftOut(path, Reason.LONG_PATHS)
        if (*path, key) in self._rules.excluded:
            return LeftOut((*path, key), Reason.EXCLUDED)
        if self._room <= 0 or len(profile.children) >= MAX_KEYS:
            return LeftOut(path, Reason.CHANGING_KEYS)
        return None

    def _findings(self, profile: Profile, path: JsonPath) -> Iterator[Candidate | LeftOut]:
        found = None if path in self._covered or path[-1] == EACH else self._finding(profile, path)
        if found:
            yield found
        is_list = path in self._lists or (isinstance(found, Candidate) and found.declared == "rows")
        if is_list and profile.elements:
            yield from self._findings(profile.elements, (*path, EACH))
        yield from self._skipped.get(path, ())
        if len(keys := self._fields(profile, path)) < len(profile.children):
            yield LeftOut(path, Reason.CHANGING_KEYS)
        # A field that has a column may have been excluded since, and then gets no more below it.
        for key in keys:
            if (*path, key) not in self._rules.excluded:
                yield from self._findings(profile.children[key], (*path, key))

    def _finding(self, profile: Profile, path: JsonPath) -> Candidate | LeftOut | None:
        is_leaf = len(path) >= MAX_DEPTH
        if profile.filled == profile.objects and not (is_leaf and profile.objects):
            if not profile.filled and path in self._rules.epochs and path not in self._known_keys:
                return Candidate(path, self._rules.pinned_types.get(path, "epoch"), 0)
            return None if profile.children else LeftOut(path, Reason.NULL)
        declared = "json" if is_leaf and profile.objects else self._type_of(profile, path)
        if not declared:
            return LeftOut(path, Reason.EMPTY)
        if declared == "json" and self._rules.excluded.has_path_within(path):
            return LeftOut(path, Reason.HOLDS_EXCLUDED)
        # Earlier rows may have had an object here, or a list at an index on the way.
        has_index = any(
            INDEX.fullmatch(str(step)) and path[:at] in self._covered
            for at, step in enumerate(path)
        )
        return Candidate(path, declared, profile.filled, declared == "json" or has_index)

    def _type_of(self, profile: Profile, path: JsonPath) -> str | None:
        if pinned := self._rules.pinned_types.get(path):
            return pinned
        if profile.times > profile.filled / 2:
            return self._time_type(path)
        holds_objects = profile.elements and profile.elements.kinds.keys() == {"object"}
        has_room = path.count(EACH) < self._list_depth and len(path) + 1 < MAX_DEPTH
        if holds_objects and has_room and profile.kinds["list"] > profile.filled / 2:
            return "rows"
        return majority_type(profile)

    def _time_type(self, path: JsonPath) -> str:
        return "epoch" if path in self._rules.epochs else "iso"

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
