"""What a Hive table can hold. Trino creates some tables that it can then neither read nor drop."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from hooklake.shared.columns import (
    TIMESTAMP,
    VARCHAR,
    Array,
    Column,
    ColumnType,
    Decimal,
    Map,
    Row,
    Scalar,
    Timestamp,
)
from hooklake.shared.errors import InputError

MAX_NAME_LENGTH = 128
HIDDEN_COLUMNS = {"$path", "$bucket", "$partition", "$file_size", "$file_modified_time"}


def hive_type(type_: ColumnType) -> ColumnType:
    """The type with every time in UTC and microseconds, and text for what Hive cannot hold."""
    match type_:
        case Scalar() | Decimal():
            return type_
        case Timestamp():
            return TIMESTAMP
        case Array(element):
            return Array(hive_type(element))
        case Map(key, value) if not key.members:
            return Map(hive_type(key), hive_type(value))
        case Row(fields) if are_field_names([name for name, _ in fields]):
            return Row(tuple(Column(name, hive_type(inner)) for name, inner in fields))
    return VARCHAR


def check_column_names(names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if problem := _name_problem(name):
            raise InputError(f"the column {name!r} {problem}: rename it")
        if (earlier := seen.get(name.lower())) is not None:
            raise InputError(
                f"the column {name!r} has the same name in SQL as {earlier!r}: rename one"
            )
        seen[name.lower()] = name


def check_distinct(names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{times} columns are named {name!r}: rename all but one")


def are_field_names(names: Collection[str]) -> bool:
    """Whether a row can have fields of these names."""
    # Hive reads a type's text one UTF-16 unit at a time.
    others = re.sub(r"[_.$ ]", "", "".join(names))
    return (
        0 < len(names) == len({name.lower() for name in names})
        and not any(map(_name_problem, names))
        and all((each.isalpha() or each.isdecimal()) and each <= "\uffff" for each in others)
    )


def _name_problem(name: str) -> str | None:
    if not name or len(name) > MAX_NAME_LENGTH:
        return f"needs a name of 1 to {MAX_NAME_LENGTH} characters"
    if name != name.strip():
        return "starts or ends with a space"
    if "," in name or not name.isprintable():
        return "has a comma or an unprintable character"
    if name.lower() in HIDDEN_COLUMNS or len(name.lower()) != len(name):
        return "has a name that Trino cannot use"
    return None
