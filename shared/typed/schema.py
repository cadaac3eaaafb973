"""A source's typed columns and its kinds, as stored in `schema-N`."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from hooklake.shared.columns import (
    INTEGER,
    TIMESTAMP,
    VARCHAR,
    ZONED_TIMESTAMP,
    Array,
    Column,
    ColumnType,
    Row,
)
from hooklake.shared.jsonpath import EACH, JsonPath
from hooklake.shared.type_parser import parse_type
from hooklake.shared.typed.rules import Rules

# Rows have this in `fields` if their values were too large to store.
TOO_WIDE = -1
# A list of objects stores its items' positions. Its members hold their values.
_TYPES = {"json": VARCHAR, "iso": TIMESTAMP, "epoch": TIMESTAMP, "rows": Array(INTEGER)}


def list_around(path: JsonPath) -> JsonPath:
    """The path up to and with its last step into a list's items. Empty if it has no such step."""
    return path[: len(path) - path[::-1].index(EACH)] if EACH in path else ()


class Field(Struct, frozen=True, omit_defaults=True):
    """One column. Its values never change meaning: a new type is a new field with a new id."""

    id: int
    name: str
    path: JsonPath
    declared: str
    """What values must fit: a type in lower case; `json`, which is any value as JSON text; `iso`,
    a time as ISO text; `epoch`, such text or a number; or `rows`, a list of objects."""
    backfill: bool = False
    """Whether rows stored without this field may have a value for it in their payload."""
    pinned: bool = False
    sibling_of: int | None = None
    """The id of the field whose mismatched values this one holds, as text."""
    outgrew_double: bool = False
    """Whether it has held an integer that DOUBLE would round, and so may not widen."""
    retired: bool = False
    slot: int | None = None
    """A kind's field is stored in the slot of this number, among those of its type."""
    members: tuple[Field, ...] = ()
    """The fields of a list's objects. `Table.columns` fills this in, and it is never stored."""

    @classmethod
    def blank(cls, field_id: int) -> Field:
        """What is left of an erased field, so that a view which still names it goes on working."""
        return cls(field_id, "", (), "varchar", retired=True)

    @property
    def stored(self) -> str:
        """The column's name within a view, and for the typed view also in Parquet."""
        return f"f{self.id}"

    @property
    def type(self) -> ColumnType:
        if self.members:
            return Array(Row(tuple(Column(each.name, each.shown_type) for each in self.members)))
        if self.sibling_of is not None:
            return VARCHAR
        return _TYPES.get(self.declared) or parse_type(self.declared)

    @property
    def shown_type(self) -> ColumnType:
        return ZONED_TIMESTAMP if self.type == TIMESTAMP else self.type

    @property
    def stored_type(self) -> ColumnType:
        """A member is stored as a list, with a value for each item of the list that it is in."""
        type_ = replace(self, members=()).type
        for _ in range(self.path.count(EACH)):
            type_ = Array(type_)
        return type_

    @property
    def path_in_item(self) -> JsonPath:
        return self.path[len(list_around(self.path)) :]

    @property
    def with_members(self) -> Iterator[Field]:
        """This field and all that are nested in it."""
        return chain([self], *(member.with_members for member in self.members))

    @property
    def is_hidden(self) -> bool:
        return self.name.startswith("$")

    @property
    def is_array(self) -> bool:
        return self.declared.startswith("array")

    @property
    def takes_containers(self) -> bool:
        return self.is_array or self.declared in ("json", "rows") or self.sibling_of is not None

    @property
    def parses(self) -> bool:
        """A pinned scalar is read from a value's text, so that "12.50" can be a decimal."""
        return self.pinned and not self.declared.startswith(("varchar", "json", "array", "epoch"))

    @property
    def may_widen(self) -> bool:
        is_inferred = not self.pinned and self.sibling_of is None
        return self.declared == "bigint" and is_inferred and not self.outgrew_double


class Reason(StrEnum):
    """Why a field has no column."""

    NULL = "null"
    EMPTY = "empty"
    EXCLUDED = "excluded"
    HOLDS_EXCLUDED = "holds_excluded"
    DATA_KEYS = "data_keys"
    LONG_PATHS = "long_paths"
    CHANGING_KEYS = "changing_keys"
    FULL = "full"
    DENSE = "dense"
    UNLISTED = "unlisted"


class LeftOut(NamedTuple):
    path: JsonPath
    reason: Reason


class Table(Struct, frozen=True, omit_defaults=True):
    """The fields of one view: the typed view, or a kind's."""

    fields: tuple[Field, ...] = ()
    left_out: tuple[LeftOut, ...] = ()

    @property
    def live(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if not field.retired)

    @property
    def columns(self) -> tuple[Field, ...]:
        """The live fields, with those of a list's objects as its members."""
        by_list: dict[JsonPath, list[Field]] = {}
        for field in self.live:
            by_list.setdefault(list_around(field.path), []).append(field)

        def nested(around: JsonPath) -> Iterator[Field]:
            for field in by_list.get(around, ()):
                if field.declared != "rows" or field.sibling_of is not None:
                    yield field
                elif members := tuple(nested((*field.path, EACH))):
                    yield replace(field, members=members)

        return tuple(nested(()))

    @property
    def shown_columns(self) -> tuple[Field, ...]:
        return tuple(field for field in self.columns if not field.is_hidden)


class Kind(Table, frozen=True, omit_defaults=True, kw_only=True):
    value: str
    """What the sender calls it."""
    name: str
    slots: dict[str, int] = {}
    """How many slots it has taken of each stored type."""
    has_entity: bool = False


class Schema(Table, frozen=True, omit_defaults=True):
    """The typed view's table, and the kinds.

    The ids of all their fields come from one count. A file says in `fields` how far that had got
    when it was written, which tells whose values it holds.
    """

    kinds: tuple[Kind, ...] = ()
    has_kinds_left_out: bool = False
    rules: Rules = Rules()
    ids_taken: int = 0
    baseline: int = 0
    """A file from before this id is stale: the schema may not fit its rows."""

    @property
    def last_id(self) -> int:
        return self.ids_taken or len(self.fields)  # Format 1 had only the typed view's ids.

    @property
    def tables(self) -> tuple[Table, ...]:
        return self, *self.kinds

    def stored_from(self, column: Field) -> int:
        """The lowest `fields` of a file that has the column's values, or has no need of them."""
        needed = (
            each.id if each.backfill else min(each.id, self.baseline)
            for each in column.with_members
        )
        return max(1, *needed)

    def is_stale(self, fields: int) -> bool:
        return self.rules.stores_values and TOO_WIDE < fields < self.baseline

    def is_stored_in(self, fields: int) -> bool:
        """Whether rows with this `fields` hold the values of every column."""
        newer = (each for table in self.tables for each in table.live if each.id > fields)
        return fields >= self.baseline and not any(each.backfill for each in newer)
