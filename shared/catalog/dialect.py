"""The expressions that Trino and DuckDB spell differently."""

from collections.abc import Callable
from typing import NamedTuple

from hooklake.shared.columns import ColumnType
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.typed import Field, trino_expression


class Dialect(NamedTuple):
    """Each text is a template for `str.format`."""

    typed_value: Callable[[Field, str], str]
    """Reads a field from `payload`, with a condition as that of `trino_expression`."""
    scalar_at: Callable[[JsonPath], str]
    type_name: Callable[[ColumnType], str]
    sha256: str
    fail: str
    zoned: str
    """Gives a time in UTC its zone."""
    zoned_member: str
    map_value: str
    transform: str
    same_id_hashes: str | None = None
    """Tests `event_id` against `id_hash` and `id_check`, where the engine has their functions."""
    has_partitions_table: bool = False
    folds_through_unions: bool = False
    """Whether a constant in a branch of one view simplifies the expressions of a view above it."""


TRINO = Dialect(
    trino_expression,
    scalar_at=lambda path: trino_expression(Field(0, "", path, "varchar")),
    type_name=lambda type_: type_.sql,
    sha256="lower(to_hex(sha256(to_utf8({}))))",
    fail="fail({})",
    # A filter passes through the cast, and so skips row groups. That is right only in UTC.
    zoned=(
        "IF(current_timezone() = 'UTC', CAST({0} AS timestamp(6) with time zone), "
        "with_timezone({0}, 'UTC'))"
    ),
    zoned_member="with_timezone({}, 'UTC')",
    map_value="element_at({}, {})",
    transform="transform({0}, {1} -> {2})",
    # These are the hashes of `compactor.hashes`. A join on one bigint is Trino's quickest, so
    # the second test is written in a way that keeps it out of the join's key.
    same_id_hashes=(
        "id_hash = from_big_endian_64(xxhash64(to_utf8(event_id))) "
        "AND id_check - crc32(to_utf8(event_id)) / 2 = 0"
    ),
    has_partitions_table=True,
    folds_through_unions=True,
)
