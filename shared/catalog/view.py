"""The text of the views, as a pure function of a snapshot.

The watermarks and the names of the parts are literals in that text. So replacing the view
moves windows from raw to Parquet in one step, and the engine prunes each branch while it plans.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hooklake.shared.catalog.dialect import TRINO, Dialect
from hooklake.shared.columns import FILE, INTEGER, TIMESTAMP, ColumnType
from hooklake.shared.format.columns import VIEW_COLUMNS, VIEW_TYPES
from hooklake.shared.format.layout import SEGMENT_NAME
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State, have_id_hashes
from hooklake.shared.format.window import Window, WindowPartition
from hooklake.shared.names import RelationNames
from hooklake.shared.sql import identifier, literal, literals
from hooklake.shared.typed import Field

WINDOW_START = "CAST(dt || ' ' || hour || ':' || minute || ':00' AS timestamp(6))"
RAW_HEADERS = "map_from_entries(headers)"

# Trino reads every file in a directory, so the view leaves out the rows of foreign ones.
IS_SEGMENT = f"regexp_extract(\"$path\", '/{SEGMENT_NAME}$') <> ''"
# Up to this many names of Parquet files are quicker to test one by one than as a pattern.
MAX_FILE_NAMES = 32


class ExtraColumns(NamedTuple):
    """What a swapped view has after the columns that they all have."""

    types: Mapping[str, ColumnType] = {}
    values: Callable[[int | None], Sequence[str]] = lambda _: ()
    """Their SQL in a branch, given the lowest `fields` of its files, or None for raw rows."""


NO_EXTRA_COLUMNS = ExtraColumns()


def named_columns(
    rows: str, dialect: Dialect, fields: Sequence[Field] = (), *, also: Sequence[str] = ()
) -> str:
    """What analysts select from. Its text does not change when windows are swapped."""
    columns = [(name, name, type_) for name, type_ in VIEW_TYPES.items()]
    columns += [(identifier(each.name), each.stored, each.type) for each in fields]
    shown = (
        _aliased(dialect.zoned.format(stored) if type_ == TIMESTAMP else stored, name)
        for name, stored, type_ in columns
    )
    return f"SELECT {', '.join([*shown, *also])} FROM {rows}"


def failing_rows(message: str, extra_types: Mapping[str, ColumnType]) -> str:
    """Has the columns of `RowsQuery` in little text, and fails every query with the message."""
    types = {**VIEW_TYPES, "line": INTEGER, **extra_types}
    columns = ", ".join(f"CAST(e AS {type_.sql}) {name}" for name, type_ in types.items())
    return f"SELECT {columns} FROM (SELECT fail({literal(message)}) e) WHERE CAST(e AS boolean)"


class _Branch(NamedTuple):
    file_sets: Sequence[FileSet]
    rows: str
    expressions: dict[str, str]


@dataclass(frozen=True)
class RowsQuery:
    """Selects every event once: the view's columns, `line`, and then the extra ones."""

    log: SourceLog
    state: State
    dialect: Dialect = TRINO
    extra: ExtraColumns = NO_EXTRA_COLUMNS
    with_duplicates: bool = False

    @property
    def sql(self) -> str:
        branches = [self._raw_branch()]
        for branch in self._parquet_branches(self.state.windows, self.state.parts):
            extra = self.extra.values(min(each.fields for each in branch.file_sets))
            select = self._select({"compacted": "true"} | branch.expressions, extra)
            visible = "" if self.with_duplicates else " AND NOT duplicate"
            branches.append(f"{select}\nFROM {branch.rows}{visible}")
        return "\nUNION ALL\n".join([*branches, *self._failing_branches()])

    @property
    def _names(self) -> RelationNames:
        return RelationNames.of(self.log.source.name)

    def _select(self, expressions: dict[str, str], extra: Sequence[str]) -> str:
        """A column that has no expression is selected as it is stored."""
        values = {name: expressions.get(name, name) for name in [*VIEW_COLUMNS, "line"]}
        values |= zip(self.extra.types, extra, strict=True)
        return f"SELECT {', '.join(_aliased(sql, name) for name, sql in values.items())}"

    def _raw_branch(self) -> str:
        body = (
            'IF(body IS NOT NULL, CAST(ROW(body.uri, body."offset", body.size, body.content_type, '
            f"body.checksum, from_base64(body.inline)) AS {FILE.sql}), NULL)"
        )
        expressions = {
            "headers": RAW_HEADERS,
            "body": body,
            "compacted": "false",
            "commit_id": "CAST(NULL AS bigint)",
        }
        select = self._select(expressions, self.extra.values(None))
        raw = (
            f'(SELECT *, "$path" AS segment, {WINDOW_START} AS window_start FROM {self._names.raw} '
            f"WHERE {_since(self.state.snapshot.raw_from)} AND {IS_SEGMENT}) raw"
        )
        return f"{select}\nFROM {raw if self.with_duplicates else self._first_copies(raw)}"

    def _first_copies(self, raw: str) -> str:
        """The raw rows with no earlier copy in the lookback, as in `compactor.duplicates`.

        Segments arrive while a query runs, so two scans could disagree. This has only one.
        """
        state, minutes = self.state, self.state.snapshot.settings.dedup_lookback_minutes
        oldest = f"window_start - INTERVAL '{minutes}' MINUTE"
        # An erased row is as good as absent, so it hides no other.
        rows = (
            "(SELECT *, lag(window_start) OVER (PARTITION BY event_id ORDER BY segment, line) "
            f"AS previous FROM {raw}{self._not_erased()}) copies"
        )
        if self.dialect.has_partitions_table:
            rows = f"({rows}\n{self._join_to_prune_by()})"
        conditions = [f"(previous IS NULL OR previous < {oldest})"]
        windows, parts = map(state.within_lookback, (state.windows, state.parts))
        if branches := self._parquet_branches(windows, parts):
            ids, is_same_id = self._id_match([*windows, *parts])
            earlier = " UNION ALL ".join(
                f"SELECT {ids}, window_start AS earlier_window FROM {each.rows}"
                for each in branches
            )
            # Trino hashes a join's right side, so the few raw rows go there and the many stream by.
            rows = (
                f"({earlier}) earlier\nRIGHT JOIN {rows}\n"
                f"ON {is_same_id} AND earlier_window >= {oldest}"
            )
            conditions.append("earlier_window IS NULL")
        return f"{rows}\nWHERE {' AND '.join(conditions)}"

    def _id_match(self, file_sets: Sequence[FileSet]) -> tuple[str, str]:
        """What to read of an earlier row's id, and the test that a raw row has the same."""
        if self.dialect.same_id_hashes and have_id_hashes(file_sets):
            return "id_hash, id_check", self.dialect.same_id_hashes
        return "event_id AS earlier_id", "earlier_id = event_id"

    def _join_to_prune_by(self) -> str:
        """This drops no row: it lists the partitions as the query runs, after the scan has.

        A filter on time cannot pass the ranking to prune the scan. It does reach this join's other
        side, and if it leaves nothing there, Trino skips the rest.
        """
        raw_from = self.state.snapshot.raw_from
        # Trino sees that a filter excludes these days only if the bound stands by itself.
        since = f"dt >= {literal(WindowPartition.of(raw_from).dt)}"
        return (
            f"JOIN (SELECT dt AS open_dt, {WINDOW_START} AS open_window "
            f'FROM "{self._names.raw}$partitions" WHERE {since}) windows '
            "ON dt = open_dt AND window_start = open_window"
        )

    def _not_erased(self) -> str:
        """The check of `Erasures.covers`, as a WHERE clause."""
        if not self.state.erasure_keys:
            return ""
        urls = literals(map(self.log.store.url, self.state.erasure_keys))
        digests = f'SELECT digest FROM {self._names.erased} WHERE "$path" IN ({urls})'
        texts = {"event_id || chr(10) || coalesce(key, '')": digests}
        if rules := self.state.snapshot.active_fallbacks:
            for name, column in (("id", "event_id"), ("payload", "coalesce(payload, '')")):
                text = f"chr(10) || '{name}' || chr(10) || {column}"
                texts[text] = f"{digests} AND rule IN ({literals(rules)})"
        sha256 = self.dialect.sha256.format
        checks = (f"{sha256(text)} NOT IN ({select})" for text, select in texts.items())
        return f" WHERE {' AND '.join(checks)}"

    def _parquet_branches(
        self, windows: Sequence[FileSet], parts: Sequence[FileSet]
    ) -> list[_Branch]:
        branches, names = [], self._names
        if windows:
            raw_from = self.state.snapshot.raw_from
            between = f"{_since(windows[0].first_window)} AND NOT {_since(raw_from)}"
            rows = f"{names.compacted} WHERE {between} AND {_is_data_file(windows)}"
            # Computed from the partition's values, a filter on `window_start` prunes partitions.
            branches.append(_Branch(windows, rows, {"window_start": WINDOW_START}))
        if parts:
            live = literals(part.part_partition[1] for part in parts)
            rows = f"{names.merged} WHERE part IN ({live}) AND {_is_data_file(parts)}"
            clock = {
                unit: f"lpad(CAST({unit}(window_start) AS varchar), 2, '0')"
                for unit in ("hour", "minute")
            }
            branches.append(_Branch(parts, rows, clock))
        return branches

    def _failing_branches(self) -> Iterator[str]:
        """A query fails if it includes a damaged day, since its answer might lack events."""
        name = self.log.source.name
        days = {each.day and WindowPartition.of(each.day).dt for each in self.state.snapshot.damage}
        for dt in sorted(days, key=str):
            what = f"The events of {dt} are" if dt else "The erasure list is"
            fail = self.dialect.fail.format(literal(f"{what} damaged: run hooklake repair {name}"))
            # Every column fails, so that no filter but one on `dt` can prune the branch.
            expressions = dict.fromkeys([*VIEW_COLUMNS, "line"], fail)
            expressions |= {"dt": literal(dt)} if dt else {}
            select = self._select(expressions, [fail] * len(self.extra.types))
            yield f"{select}\nFROM (VALUES (1)) damaged (n) WHERE CAST({fail} AS boolean)"


def _is_data_file(file_sets: Sequence[FileSet]) -> str:
    """This runs for each row, where a regular expression would cost more than reading the row."""
    names = sorted({file.key.rpartition("/")[2] for each in file_sets for file in each.files})
    if len(names) > MAX_FILE_NAMES:
        directory = 'rtrim(substr("$path", 1, length("$path") - 8), \'0123456789\')'
        return f"\"$path\" LIKE '%.parquet' AND {directory} LIKE '%/'"
    tests = (f'"$path" LIKE {literal(f"%/{name}")}' for name in names)
    return f"({' OR '.join(tests)})"


def _aliased(sql: str, name: str) -> str:
    return sql if sql == name else f"{sql} AS {name}"


def _since(window: Window) -> str:
    dt, hour, minute = map(literal, WindowPartition.of(window))
    return f"(dt > {dt} OR dt = {dt} AND (hour > {hour} OR hour = {hour} AND minute >= {minute}))"
