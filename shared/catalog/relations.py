"""The tables and views that a snapshot calls for."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hooklake.shared.catalog.view import TRINO, Dialect, RowsQuery, failing_rows, named_columns
from hooklake.shared.columns import VARCHAR, ColumnType
from hooklake.shared.format.columns import PARQUET_COLUMNS, SEGMENT_COLUMNS
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import WindowPartition
from hooklake.shared.names import RelationNames
from hooklake.shared.store import Store
from hooklake.shared.typed import Field


@dataclass(frozen=True)
class ExternalTable:
    name: str
    format: str
    location: str
    columns: dict[str, ColumnType]
    partitioned_by: tuple[str, ...] = ()
    manifest: str | None = None
    """The manifest that lists the table's partitions. A new one changes the comment."""

    @property
    def all_columns(self) -> dict[str, ColumnType]:
        return self.columns | dict.fromkeys(self.partitioned_by, VARCHAR)

    @property
    def comment(self) -> str:
        """Written last, so a matching comment proves that columns and partitions are in place."""
        return f"Hooklake table {_digest(repr(self))} at {self.location}"

    @property
    def first_comment(self) -> str:
        return f"Hooklake table new at {self.location}"


@dataclass(frozen=True)
class View:
    name: str
    text: str
    snapshot_id: int | None = None  # Only the views that a swap replaces have one.
    fields: Sequence[Field] = ()

    def failing(self, message: str) -> View:
        """A stand-in for a swapped view that cannot be stored. It reads no file."""
        return replace(self, text=failing_rows(message, self.fields))

    @property
    def comment(self) -> str:
        shows = "" if self.snapshot_id is None else f" of snapshot {self.snapshot_id}"
        return f"Hooklake view {_digest(self.text)}{shows}"


def s3_location(store: Store, prefix: str) -> str:
    return store.url(prefix).rstrip("/")


def location_in(comment: str | None) -> str | None:
    match = re.fullmatch(r"Hooklake table \w+ at (.+)", comment or "")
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
    """The views, in an order in which they can be created.

    The typed columns have a swapped view of their own, so that plain queries do not plan them.
    """
    names, snapshot, fields = RelationNames.of(log.source.name), state.snapshot, state.schema.fields
    wanted = [
        View(names.rows, RowsQuery(log, state, dialect).sql, snapshot.id),
        View(names.view, named_columns(names.rows)),
    ]
    if snapshot.settings.typed:
        wanted += [
            View(names.typed_rows, RowsQuery(log, state, dialect, fields).sql, snapshot.id, fields),
            View(names.typed, named_columns(names.typed_rows, fields)),
        ]
    return wanted


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
