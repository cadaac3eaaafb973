"""The text of the views, as a pure function of a snapshot.

The watermarks and the live parts stand in it as literals. So replacing the view moves windows
from raw to Parquet in one step, and the engine prunes each side while it plans.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shared.columns import FILE
from shared.names import Names
from shared.sql import identifier, literal, literals
from shared.table.snapshot import Partition, State
from shared.table.window import Labels, Window
from shared.typed import Field, trino_expression

PLAIN_COLUMNS = ["event_id", "event_type", "key", "received_at", "event_time", "payload"]
EVENT_COLUMNS = [*PLAIN_COLUMNS, "headers", "body", "problem"]
VIEW_COLUMNS = [*EVENT_COLUMNS, "compacted", "commit_id", "window_start", *Labels._fields]

WINDOW_START = "CAST(dt || ' ' || hour || ':' || minute || ':00' AS timestamp(6))"


class Dialect(NamedTuple):
    """The little that the engines spell differently."""

    typed_value: Callable[[Field], str]
    sha256: str


TRINO = Dialect(trino_expression, "lower(to_hex(sha256(to_utf8({}))))")


def view_statement(
    names: Names,
    state: State,
    dialect: Dialect = TRINO,
    *,
    fields: Sequence[Field] = (),
    with_duplicates: bool = False,
) -> str:
    """Every event once: the view's columns, `line`, then `fields` under their stored names."""
    sides = [_raw_side(names, state, dialect, fields, with_duplicates)]
    for side in _parquet_sides(names, state, state.windows, state.parts):
        columns = [*EVENT_COLUMNS, "true", "commit_id", *side.window_columns]
        columns += ["line", *(_stored_value(field, side.partitions, dialect) for field in fields)]
        visible = "" if with_duplicates else " AND NOT duplicate"
        sides.append(f"SELECT {', '.join(columns)}\nFROM {side.rows}{visible}")
    return "\nUNION ALL\n".join(sides)


def named_columns(rows: str, fields: Sequence[Field] = (), *, also: Sequence[str] = ()) -> str:
    """What analysts select from. Its text does not change when windows are swapped."""
    typed = [f"{field.stored} AS {identifier(field.name)}" for field in fields if not field.retired]
    return f"SELECT {', '.join([*VIEW_COLUMNS, *also, *typed])} FROM {rows}"


def _raw_side(
    names: Names, state: State, dialect: Dialect, fields: Sequence[Field], with_duplicates: bool
) -> str:
    body = (
        'IF(body IS NOT NULL, CAST(ROW(body.uri, body."offset", body.size, body.content_type, '
        f"body.checksum, from_base64(body.inline)) AS {FILE.sql}), NULL) AS body"
    )
    columns = [*PLAIN_COLUMNS, "map_from_entries(headers) AS headers", body, "problem"]
    columns += ["false AS compacted", "CAST(NULL AS bigint) AS commit_id"]
    columns += ["window_start", *Labels._fields, "line"]
    columns += [f"{dialect.typed_value(field)} AS {field.stored}" for field in fields]
    raw = (
        f'(SELECT *, "$path" AS segment, {WINDOW_START} AS window_start FROM {names.raw} '
        f"WHERE {_since(state.snapshot.raw_from)})"
    )
    select = f"SELECT {', '.join(columns)}\nFROM {raw} raw"
    if with_duplicates:
        return select
    # A second, narrow scan picks the rows to show. Ranking the rows themselves would hold their
    # payloads in memory, and would keep a filter on past days from pruning this side away.
    firsts = _first_copies(names, state, dialect, raw)
    return f"{select}\nJOIN ({firsts}) firsts USING (segment, line)"


def _first_copies(names: Names, state: State, dialect: Dialect, raw: str) -> str:
    """The raw rows that no copy precedes within reach: the rule of `compactor.duplicates`."""
    settings = state.snapshot.settings
    oldest = f"copies.window_start - INTERVAL '{settings.reach_minutes}' MINUTE"
    rows = (
        "(SELECT event_id, key, segment, line, window_start, lag(window_start) OVER "
        f"(PARTITION BY event_id ORDER BY segment, line) AS previous FROM {raw} raw) copies"
    )
    conditions = [f"(previous IS NULL OR previous < {oldest})"]

    windows, parts = map(state.within_reach, (state.windows, state.parts))
    if sides := _parquet_sides(names, state, windows, parts):
        earlier = " UNION ALL ".join(
            f"SELECT event_id, window_start FROM {side.rows}" for side in sides
        )
        # On the left, the horizon's many ids stream past a hash table of the few raw ones.
        rows = (
            f"({earlier}) earlier\nRIGHT JOIN {rows}\n"
            f"ON earlier.event_id = copies.event_id AND earlier.window_start >= {oldest}"
        )
        conditions.append("earlier.event_id IS NULL")
    if state.snapshot.erasures:
        digest = dialect.sha256.format("copies.event_id || chr(10) || coalesce(copies.key, '')")
        conditions.append(f"{digest} NOT IN (SELECT digest FROM {names.erased})")
    return f"SELECT segment, line FROM {rows}\nWHERE {' AND '.join(conditions)}"


class _Side(NamedTuple):
    partitions: Sequence[Partition]
    rows: str
    window_columns: list[str]


def _parquet_sides(
    names: Names, state: State, windows: Sequence[Partition], parts: Sequence[Partition]
) -> list[_Side]:
    sides = []
    if windows:
        between = f"{_since(windows[0].first_window)} AND NOT {_since(state.snapshot.raw_from)}"
        # From the labels rather than the file, so that a filter on it prunes partitions.
        columns = [WINDOW_START, *Labels._fields]
        sides.append(_Side(windows, f"{names.compacted} WHERE {between}", columns))
    if parts:
        live = literals(part.part_labels[1] for part in parts)
        clock = [
            f"lpad(CAST({unit}(window_start) AS varchar), 2, '0')" for unit in ("hour", "minute")
        ]
        columns = ["window_start", "dt", *clock]
        sides.append(_Side(parts, f"{names.merged} WHERE part IN ({live})", columns))
    return sides


def _since(window: Window) -> str:
    dt, hour, minute = map(literal, Labels.of(window))
    return f"(dt > {dt} OR dt = {dt} AND (hour > {hour} OR hour = {hour} AND minute >= {minute}))"


def _stored_value(field: Field, partitions: Sequence[Partition], dialect: Dialect) -> str:
    """The stored column, or the payload's value in rows that were written without it."""
    if field.retired:
        return dialect.typed_value(field)
    if field.backfill and any(
        file.fields < field.id for partition in partitions for file in partition.files
    ):
        return f"IF(fields >= {field.id}, {field.stored}, {dialect.typed_value(field)})"
    return field.stored
