"""The tables and views that a snapshot calls for."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from hooklake.shared.catalog.dialect import TRINO, Dialect
from hooklake.shared.catalog.kind_views import KindQuery, kind_columns
from hooklake.shared.catalog.typed_view import typed_columns
from hooklake.shared.catalog.view import (
    NO_EXTRA_COLUMNS,
    ExtraColumns,
    RowsQuery,
    failing_rows,
    named_columns,
)
from hooklake.shared.columns import VARCHAR, ColumnType
from hooklake.shared.format.columns import PARQUET_COLUMNS, SEGMENT_COLUMNS
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import WindowPartition
from hooklake.shared.names import LATEST, RelationNames
from hooklake.shared.store import Store
from hooklake.shared.typed import Kind
from hooklake.shared.typed.slots import banks

INTERNAL = "Internal to Hooklake: do not query it."


@dataclass(frozen=True)
class ExternalTable:
    name: str
    format: str
    location: str
    columns: dict[str, ColumnType]
    partitioned_by: tuple[str, ...] = ()
    manifest: str | None = None
    """The manifest that lists the table's partitions. A new one changes the comment."""
    about: str = INTERNAL

    @property
    def all_columns(self) -> dict[str, ColumnType]:
        return self.columns | dict.fromkeys(self.partitioned_by, VARCHAR)

    @property
    def comment(self) -> str:
        """Written last, so a matching comment proves that columns and partitions are in place."""
        return f"{self.about} Hooklake table {digest(repr(self))} at {self.location}"

    @property
    def first_comment(self) -> str:
        return f"{self.about} Hooklake table new at {self.location}"


@dataclass(frozen=True)
class View:
    name: str
    text: str
    snapshot_id: int | None = None  # Only the views that a swap replaces have one.
    about: str = INTERNAL
    belongs_with: str | None = None
    """What a publisher reads back from the comment: see `kind_views` and `kind_rows`."""
    extra: ExtraColumns = NO_EXTRA_COLUMNS

    def failing(self, message: str) -> View:
        """A stand-in for a swapped view that cannot be stored. It reads no file."""
        return replace(self, text=failing_rows(message, self.extra.types))

    @property
    def comment(self) -> str:
        shows = "" if self.snapshot_id is None else f" of snapshot {self.snapshot_id}"
        belongs = f" with {self.belongs_with}" if self.belongs_with else ""
        return f"{self.about} Hooklake view {digest(self.text)}{belongs}{shows}"


def s3_location(store: Store, prefix: str) -> str:
    return store.url(prefix).rstrip("/")


def location_in(comment: str | None) -> str | None:
    match = re.search(r"Hooklake table \w+ at (.+)", comment or "")
    return match[1] if match else None


def belonging_in(comment: str | None) -> str | None:
    match = re.search(r" Hooklake view \w+ with (\w+)( of snapshot \d+)?$", comment or "")
    return match[1] if match else None


def snapshot_in(comment: str | None) -> int | None:
    match = re.search(r" of snapshot (\d+)$", comment or "")
    return int(match[1]) if match else None


class ExternalTables(NamedTuple):
    raw: ExternalTable
    compacted: ExternalTable
    merged: ExternalTable
    erased: ExternalTable


def external_tables(log: SourceLog, state: State) -> ExternalTables:
    names, layout, snapshot = RelationNames.of(log.source.name), log.layout, state.snapshot
    typed = {field.stored: field.type for field in state.schema.live}
    if state.schema.rules.kind is not None:
        typed |= {"kind": VARCHAR, **banks(state.schema, whole=True)}
    # Adding a column takes a statement, so a table gets its typed columns only once it has files.
    window_types = PARQUET_COLUMNS | (typed if state.windows else {})
    merged_types = PARQUET_COLUMNS | (typed if state.parts else {})
    return ExternalTables(
        ExternalTable(
            names.raw,
            "JSON",
            s3_location(log.store, layout.raw),
            SEGMENT_COLUMNS,
            WindowPartition._fields,
        ),
        ExternalTable(
            names.compacted,
            "PARQUET",
            s3_location(log.store, layout.windows),
            window_types,
            WindowPartition._fields,
            snapshot.windows_manifest,
        ),
        ExternalTable(
            names.merged,
            "PARQUET",
            s3_location(log.store, layout.parts),
            merged_types,
            ("dt", "part"),
            snapshot.parts_manifest,
        ),
        ExternalTable(
            names.erased,
            "JSON",
            s3_location(log.store, layout.erased),
            {"digest": VARCHAR, "rule": VARCHAR},
        ),
    )


def views(log: SourceLog, state: State, dialect: Dialect = TRINO) -> list[View]:
    """The views but those of the kinds, in an order in which they can be created.

    The typed columns have a swapped view of their own, so that plain queries do not plan them.
    """
    names, schema = RelationNames.of(log.source.name), state.schema
    events = f"Each event of the source {log.source.name}, once"
    wanted = [
        _swapped(names.rows, RowsQuery(log, state, dialect)),
        View(names.view, named_columns(names.rows, dialect), about=f"{events}, with its payload."),
    ]
    if state.snapshot.settings.typed:
        # A retired field stays, for the moment in which the typed view still names it.
        columns = typed_columns(schema, schema.fields, dialect)
        typed = named_columns(names.typed_rows, dialect, schema.live)
        wanted += [
            _swapped(names.typed_rows, RowsQuery(log, state, dialect, columns)),
            View(names.typed, typed, about=f"{events}, with columns for its commonest fields."),
        ]
    return wanted


def kind_rows(
    log: SourceLog, state: State, dialect: Dialect = TRINO, *, for_views: str | None
) -> View:
    """`for_views` is the digest of the kinds' views, or None while they are being replaced."""
    columns = kind_columns(state, dialect, from_payloads=for_views is None)
    name = RelationNames.of(log.source.name).kind_rows
    return replace(_swapped(name, RowsQuery(log, state, dialect, columns)), belongs_with=for_views)


def kind_views(source: str, state: State, kind: Kind, dialect: Dialect = TRINO) -> Iterator[View]:
    """Their comments name the source's view, which tells them from other views of such names."""
    names = RelationNames.of(source)
    name, query = names.kind_prefix + kind.name, KindQuery(names, state, kind, dialect)
    about = f"Each {kind.value} event of the source {source}, once, with a column for each field."
    yield View(name, query.events, about=about, belongs_with=names.view)
    if kind.has_entity:
        about = f"The last {kind.value} event of each entity in the source {source}: its state now."
        yield View(name + LATEST, query.latest, about=about, belongs_with=names.view)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _swapped(name: str, query: RowsQuery) -> View:
    return View(name, query.sql, query.state.snapshot.id, extra=query.extra)
