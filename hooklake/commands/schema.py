"""`schema`: a source's columns and kinds, and what has been left without either."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hooklake.compactor.typed.kinds import can_be_kind
from hooklake.output import OutputFormat, write_rows
from hooklake.query.engines import engine_for, fetch
from hooklake.query.selection import shown_state
from hooklake.shared.catalog.kind_views import kind_columns
from hooklake.shared.catalog.view import RowsQuery
from hooklake.shared.config import Source
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import InputError
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import DAY, WindowPartition
from hooklake.shared.jsonpath import render_path
from hooklake.shared.lake import Lake
from hooklake.shared.names import LATEST, RelationNames
from hooklake.shared.sql import identifier, literal
from hooklake.shared.typed import Field, Kind, Table
from hooklake.shared.typed.rules import MAX_KINDS
from hooklake.shared.typed.schema import Reason

MAX_LISTED_KINDS = 1000
EXPLANATIONS = {
    Reason.NULL: "only null or {} so far",
    Reason.EMPTY: "only [] so far",
    Reason.EXCLUDED: "excluded by the config or the preset",
    Reason.HOLDS_EXCLUDED: "its JSON text would hold an excluded field",
    Reason.DATA_KEYS: "has keys that are data, such as ids or dates",
    Reason.LONG_PATHS: "has keys whose paths are too long",
    Reason.CHANGING_KEYS: "has keys that keep changing",
    Reason.FULL: "the view, or its list, has no room for more columns",
    Reason.DENSE: "an event had too many values to search for new fields",
    Reason.UNLISTED: "has more fields without a column than are listed",
}


class _List(NamedTuple):
    title: str
    names: list[str]
    rows: Sequence[Sequence[object]]


async def schema(
    lake: Lake, name: str, kind: str | None, only: str | None, format: OutputFormat
) -> None:
    source = lake.config.source(name)
    if not (source.typed or source.has_kind_views):
        raise InputError(f"{name} has no typed columns: set typed = true")
    report = _Report(lake, source, await shown_state(lake, source), kind)
    lists = {"columns": report.columns, "kinds": report.kinds, "left-out": report.left_out}
    if only or format is not OutputFormat.TABLE:
        write_rows(format, *(await lists[only or "columns"]())[1:], clip=False)
        return
    for make in lists.values():
        title, names, rows = await make()
        if rows or make == report.columns:
            print(f"{title}\n")
            write_rows(format, names, rows, clip=False)
            print()


class _Report:
    """On one kind's view, or else on the typed view and all the kinds."""

    def __init__(self, lake: Lake, source: Source, state: State, kind: str | None) -> None:
        self._log, self._state = lake.log(source), state
        self._engine = engine_for(lake, source.connection)
        self._names = names = RelationNames.of(source.name)
        self._kinds = state.schema.kinds if kind is None else (self._kind_called(kind),)
        self._tables: dict[str, Table] = {}
        if kind is None and state.snapshot.settings.typed:
            self._tables[names.typed] = state.schema
        self._tables |= {self._view_of(each): each for each in self._kinds}
        self._view = names.typed if kind is None else self._view_of(self._kinds[0])

    async def columns(self) -> _List:
        table = self._tables.get(self._view, Table())
        columns = table.shown_columns
        rows: list[Sequence[object]] = []
        if columns:
            counts = ", ".join(f"count({identifier(f.name)}) AS {f.stored}" for f in columns)
            where = f"compacted AND {self._is_recent}"
            (filled,) = await self._fetch(
                f"SELECT count(*) AS events, {counts} FROM {self._view} WHERE {where}"
            )
            for each in columns:
                share = (
                    round(filled[each.stored] / filled["events"], 4) if filled["events"] else None
                )
                rows += _described(each, each.name, share)
        return _List(f"Columns of {self._view}", ["name", "type", "path", "filled", "pinned"], rows)

    async def kinds(self) -> _List:
        events, rows = await self._recent_events_by_kind(), list[Sequence[object]]()
        for kind in self._kinds:
            view, columns = self._view_of(kind), len(kind.shown_columns)
            latest = view + LATEST if kind.has_entity else None
            rows.append([kind.value, events.get(kind.value, 0), view, latest, columns, None])
        if self._view == self._names.typed:
            known = {kind.value for kind in self._kinds}
            unknown = (each for each in events.items() if each[0] not in known)
            rows += [
                [value, count, None, None, None, self._why_no_view(value)]
                for value, count in unknown
            ]
        names = ["kind", "events", "view", "latest", "columns", "no_view_because"]
        return _List("Kinds, with their events of the last week", names, rows)

    async def left_out(self) -> _List:
        """A field that several views leave out for one reason is listed once."""
        views: dict[tuple[str, str], list[str]] = {}
        for view, table in self._tables.items():
            for path, reason in table.left_out:
                views.setdefault((render_path(path), EXPLANATIONS[reason]), []).append(view)
        rows = [[*entry, " ".join(names)] for entry, names in sorted(views.items())]
        return _List("Fields that are only in payload", ["path", "reason", "views"], rows)

    async def _recent_events_by_kind(self) -> dict[str | None, int]:
        if self._state.schema.rules.kind is None:
            return {}
        dialect = self._engine.dialect(self._names)
        rows = RowsQuery(self._log, self._state, dialect, kind_columns(self._state, dialect)).sql
        found = await self._fetch(
            f"SELECT kind, count(*) AS events FROM ({rows}) kinds WHERE {self._is_recent} "
            f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_LISTED_KINDS}"
        )
        return {row["kind"]: row["events"] for row in found}

    def _why_no_view(self, value: str | None) -> str:
        if not value:
            return "these events have no kind: see the settings type and kind"
        if not can_be_kind(value):
            return "it looks like data, such as an id or a date"
        if len(self._kinds) >= MAX_KINDS:
            return f"a source has at most {MAX_KINDS} kinds"
        return "the compactor has yet to see it, other than in test events"

    @property
    def _is_recent(self) -> str:
        """The last week that has events, so that an old source answers as quickly."""
        file_sets, raw_from = self._state.file_sets, self._state.snapshot.raw_from
        since = file_sets[-1].last_window - 7 * DAY if file_sets else raw_from
        return f"dt >= {literal(WindowPartition.of(since).dt)}"

    def _kind_called(self, name: str) -> Kind:
        kinds = self._state.schema.kinds
        known = {each.name: each for each in kinds} | {each.value: each for each in kinds}
        if name not in known:
            raise InputError(
                f"{self._log.source.name} has no kind {name!r}{suggestion(name, [*known])}"
            )
        return known[name]

    def _view_of(self, kind: Kind) -> str:
        return self._names.kind_prefix + kind.name

    async def _fetch(self, sql: str) -> list[dict[str, Any]]:
        return await fetch(self._engine, sql)


def _described(field: Field, name: str, share: float | None) -> Iterator[Sequence[object]]:
    """A list of rows, and then each of its members."""
    type_ = "array(row)" if field.members else field.shown_type.sql.lower()
    yield [name, type_, render_path(field.path), share, field.pinned]
    for member in field.members:
        yield from _described(member, f"{name}.{member.name}", None)
