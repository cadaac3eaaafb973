"""Column types, for registered files, exports and the views. Each renders as Trino's SQL."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hooklake.shared.errors import InputError
from hooklake.shared.sql import identifier

INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
SCALARS = ("BOOLEAN", *INTEGERS, "REAL", "DOUBLE", "VARCHAR", "VARBINARY", "DATE")
MAX_PRECISION = 38


class ColumnType:
    @property
    def sql(self) -> str:
        raise NotImplementedError

    @property
    def members(self) -> tuple[Column, ...]:
        """What a nested type holds."""
        return ()

    @property
    def declarable(self) -> bool:
        """Whether a Hive table can have this type, its members aside."""
        return True


class Column(NamedTuple):
    name: str
    type: ColumnType

    @property
    def sql(self) -> str:
        return f"{identifier(self.name)} {self.type.sql}"


@dataclass(frozen=True)
class Scalar(ColumnType):
    name: str

    @property
    def sql(self) -> str:
        return self.name


@dataclass(frozen=True)
class Decimal(ColumnType):
    precision: int = MAX_PRECISION
    scale: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.scale <= self.precision and 1 <= self.precision <= MAX_PRECISION):
            raise InputError(
                f"there is no {self.sql}: the precision runs from 1 to {MAX_PRECISION}, "
                "and the scale from 0 to the precision"
            )

    @property
    def sql(self) -> str:
        return f"DECIMAL({self.precision},{self.scale})"


@dataclass(frozen=True)
class Timestamp(ColumnType):
    """Microseconds hold every coarser precision, and are all that the Hive catalog accepts."""

    zoned: bool = False
    nanoseconds: bool = False

    @property
    def sql(self) -> str:
        return f"TIMESTAMP({9 if self.nanoseconds else 6}){' WITH TIME ZONE' * self.zoned}"

    @property
    def declarable(self) -> bool:
        return not (self.zoned or self.nanoseconds)


@dataclass(frozen=True)
class Text(ColumnType):
    """A type that only a query has, such as TIME or UUID. Its values are written as strings."""

    original: str

    @property
    def sql(self) -> str:
        return self.original

    @property
    def declarable(self) -> bool:
        return False


@dataclass(frozen=True)
class Array(ColumnType):
    element: ColumnType

    @property
    def sql(self) -> str:
        return f"ARRAY({self.element.sql})"

    @property
    def members(self) -> tuple[Column, ...]:
        return (Column("element", self.element),)


@dataclass(frozen=True)
class Map(ColumnType):
    key: ColumnType
    value: ColumnType

    @property
    def sql(self) -> str:
        return f"MAP({self.key.sql}, {self.value.sql})"

    @property
    def members(self) -> tuple[Column, ...]:
        return Column("key", self.key), Column("value", self.value)


@dataclass(frozen=True)
class Row(ColumnType):
    fields: tuple[Column, ...]

    @property
    def sql(self) -> str:
        return f"ROW({', '.join(field.sql for field in self.fields)})"

    @property
    def members(self) -> tuple[Column, ...]:
        return self.fields

    @property
    def declarable(self) -> bool:
        return bool(self.fields)


BOOLEAN = Scalar("BOOLEAN")
INTEGER = Scalar("INTEGER")
BIGINT = Scalar("BIGINT")
DOUBLE = Scalar("DOUBLE")
VARCHAR = Scalar("VARCHAR")
VARBINARY = Scalar("VARBINARY")
DATE = Scalar("DATE")
TIMESTAMP = Timestamp()
ZONED_TIMESTAMP = Timestamp(zoned=True)
# Parquet's FILE type refers to bytes. Spark matches these fields by position, so keep the order.
_FILE_FIELDS = {"uri": VARCHAR, "offset": BIGINT, "size": BIGINT}
_FILE_FIELDS |= {"content_type": VARCHAR, "checksum": VARCHAR, "inline": VARBINARY}
FILE = Row(tuple(Column(*field) for field in _FILE_FIELDS.items()))


def within(column: Column) -> Iterator[Column]:
    """The column and everything nested in it, each named by its dotted path."""
    yield column
    for name, type_ in column.type.members:
        yield from within(Column(f"{column.name}.{name}", type_))
