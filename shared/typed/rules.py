"""The settings that shape typed columns. A schema holds them, so all compactors agree."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from typing import NamedTuple, Self

from msgspec import Struct

from hooklake.shared.config import Source
from hooklake.shared.config.typed import KEY, KIND, KindSettings
from hooklake.shared.jsonpath import JsonPath, covers, parse_path, parse_pattern, reaches_into
from hooklake.shared.names import LATEST, MAX_RELATION_NAME, RelationNames, kind_name

MAX_KINDS = 256
MAX_KIND_COLUMNS = 400
# These pins give a kind's latest view what it ranks by. No view shows them.
ENTITY, VERSION, STAGE = "$entity", "$version", "$stage"


class Pin(NamedTuple):
    path: JsonPath
    declared: str


class FieldSet:
    """The fields that some patterns name. A pattern is a path, or a key that may have wildcards."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._paths = [parse_pattern(each) for each in patterns if each.startswith("$")]
        keys = [translate(each) for each in patterns if not each.startswith("$")]
        self._keys = re.compile("|".join(keys) or "(?!)")

    def __contains__(self, path: JsonPath) -> bool:
        return bool(path and self._keys.match(str(path[-1]))) or covers(self._paths, path)

    def covers(self, path: JsonPath) -> bool:
        """Whether the set has the field, or one that contains it."""
        return any(path[: depth + 1] in self for depth in range(len(path)))

    def has_path_within(self, path: JsonPath) -> bool:
        return reaches_into(self._paths, path)


@dataclass(frozen=True)
class TableRules:
    """What the rules say about the columns of one view."""

    max_columns: int
    pins: Mapping[str, Pin]
    excluded: FieldSet
    is_kind: bool = False
    """Only a kind's view infers times and lists of rows."""
    root: JsonPath = ()
    epochs: FieldSet = field(default_factory=FieldSet)
    pinned_types: Mapping[JsonPath, str] = field(default_factory=dict)
    """A source's pin also sets the type of that field in each kind that has it."""

    def about(self, path: JsonPath) -> object:
        """Equal for two rules if they give the field the same column."""
        exclusion = self.excluded.covers(path), self.excluded.has_path_within(path)
        return self.root, exclusion, path in self.epochs, self.pinned_types.get(path)


class KindRules(Struct, frozen=True, omit_defaults=True):
    root: JsonPath = ()
    pins: dict[str, Pin] = {}
    entity_is_key: bool = False

    @classmethod
    def of(cls, source: Source, own: KindSettings) -> Self:
        pins = _pins(own)
        entity = source.entity if own.entity is None else own.entity
        ranking = {
            ENTITY: (entity != KEY and entity, "varchar"),
            VERSION: (own.version or source.version, "epoch"),
            STAGE: (source.stage, "varchar"),
        }
        for name, (path, declared) in ranking.items():
            if entity and path:
                pins[name] = Pin(parse_path(path), declared)
        return cls(parse_path(own.root or source.root or "$"), pins, entity == KEY)

    @property
    def has_entity(self) -> bool:
        return self.entity_is_key or ENTITY in self.pins


class Rules(Struct, frozen=True, omit_defaults=True):
    stores_values: bool = False
    max_columns: int = 0
    pins: dict[str, Pin] = {}
    exclude: tuple[str, ...] = ()

    kind: str | None = None
    """None if the source has no views of kinds."""
    max_kind_name: int = 0
    kinds: dict[str, KindRules] = {}
    other_kinds: KindRules = KindRules()
    epochs: tuple[str, ...] = ()
    stages: tuple[str, ...] = ()
    has_sender_time: bool = False

    @classmethod
    def of(cls, source: Source) -> Self:
        if not (source.typed or source.has_kind_views):
            return cls()
        typed = True, source.max_columns * source.typed, _pins(source), source.exclude
        if not source.has_kind_views:
            return cls(*typed)
        around_name = f"{RelationNames.of(source.name).kind_prefix}_{MAX_KINDS}{LATEST}"
        return cls(
            *typed,
            kind=source.kind,
            max_kind_name=MAX_RELATION_NAME - len(around_name),
            kinds={
                kind_name(name): KindRules.of(source, own) for name, own in source.kinds.items()
            },
            other_kinds=KindRules.of(source, KindSettings()),
            epochs=source.epochs,
            stages=source.stages,
            has_sender_time=bool(source.time),
        )

    @property
    def type_pattern(self) -> str:
        """A regular expression whose group is the kind, where that is taken from the event type."""
        before, _, after = str(self.kind).partition(KIND)
        return rf"(?s)\A{wildcard_pattern(before)}(.+?){wildcard_pattern(after)}\z"

    def of_kind(self, value: str) -> KindRules:
        return self.kinds.get(kind_name(value), self.other_kinds)

    def of_table(self, kind: str | None = None) -> TableRules:
        """Those of a kind's view, or else of the typed view."""
        excluded = FieldSet(self.exclude)
        if kind is None:
            return TableRules(self.max_columns, self.pins, excluded)
        own = self.of_kind(kind)
        return TableRules(
            MAX_KIND_COLUMNS,
            own.pins,
            excluded,
            is_kind=True,
            root=own.root,
            epochs=FieldSet(self.epochs),
            pinned_types=dict(self.pins.values()),
        )


def wildcard_pattern(text: str) -> str:
    """The regular expression for a text in which `*` stands for anything."""
    return ".*".join(map(re.escape, text.split("*")))


def _pins(settings: KindSettings) -> dict[str, Pin]:
    return {name: Pin(parse_path(pin.path), pin.type) for name, pin in settings.columns.items()}
