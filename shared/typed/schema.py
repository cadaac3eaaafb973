"""A source's typed columns, as stored in `schema-N`."""

import msgspec

from hooklake.shared.columns import VARCHAR, ColumnType
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.type_parser import parse_type


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column. Its values never change meaning: a new type is a new field with a new id."""

    id: int
    name: str
    path: JsonPath
    declared: str
    """The type that values must fit, in lower case. `json` takes any value, as JSON text."""
    backfill: bool = False
    """Whether rows stored without this field may have a value for it in their payload."""
    pinned: bool = False
    sibling_of: int | None = None
    """The id of the field whose mismatched values this one holds, as text."""
    outgrew_double: bool = False
    """Whether it has held an integer that DOUBLE would round, and so may not widen."""
    retired: bool = False

    @classmethod
    def blank(cls, field_id: int) -> Field:
        """What is left of a field whose name and path were erased or lost. Its id stays taken."""
        return cls(field_id, "", (), "varchar", retired=True)

    @property
    def stored(self) -> str:
        """The column's name in Parquet."""
        return f"f{self.id}"

    @property
    def type(self) -> ColumnType:
        is_text = self.sibling_of is not None or self.declared == "json"
        return VARCHAR if is_text else parse_type(self.declared)

    @property
    def is_array(self) -> bool:
        return self.declared.startswith("array")

    @property
    def takes_containers(self) -> bool:
        return self.is_array or self.declared == "json" or self.sibling_of is not None

    @property
    def parses(self) -> bool:
        """A pinned scalar is read from a value's text, so that "12.50" can be a decimal."""
        return self.pinned and not self.declared.startswith(("varchar", "json", "array"))


class Schema(msgspec.Struct, frozen=True, omit_defaults=True):
    fields: tuple[Field, ...] = ()
    """Every field there has been. Ids count up from 1."""
    has_rows: bool = False
    passed_over: tuple[JsonPath, ...] = ()
    """Values at or below these paths have gone without a column."""

    @property
    def live(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if not field.retired)
