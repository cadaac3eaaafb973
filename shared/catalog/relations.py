"""The tables and views that a snapshot calls for."""

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from shared.catalog.view import TRINO, Dialect, named_columns, view_statement
from shared.columns import FILE
from shared.names import Names
from shared.store import Store
from shared.table.handle import Table
from shared.table.snapshot import State
from shared.table.window import Labels

EVENT_TYPES = {
    "event_id": "varchar",
    "event_type": "varchar",
    "key": "varchar",
    "received_at": "timestamp(6)",
    "event_time": "timestamp(6)",
    "payload": "varchar",
    "headers": "map(varchar, varchar)",
    "body": FILE.sql,
    "problem": "varchar",
    "line": "integer",
}
RAW_TYPES = EVENT_TYPES | {
    "headers": "array(row(key varchar, value varchar))",
    "body": FILE.sql.replace("VARBINARY", "VARCHAR"),  # base64
}
PARQUET_TYPES = EVENT_TYPES | {
    "window_start": "timestamp(6)",
    "duplicate": "boolean",
    "commit_id": "bigint",
    "fields": "integer",
}


@dataclass(frozen=True)
class ExternalTable:
    name: str
    format: str
    location: str
    columns: dict[str, str]
    partitioned_by: tuple[str, ...] = ()
    manifest: str | None = None  # lists its partitions, and so belongs in its comment

    @property
    def comment(self) -> str:
        """Set once the table has its columns and partitions, so that it says what is in place."""
        return f"Hooklake table {_digest(repr(self))} at {self.location}"


@dataclass(frozen=True)
class View:
    name: str
    text: str
    snapshot_id: int | None = None  # set on the views that a swap replaces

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


def external_tables(table: Table, state: State) -> ExternalTables:
    names, layout, snapshot = Names.of(table.source.name), table.layout, state.snapshot
    typed = {field.stored: field.type.sql for field in state.schema.live}
    # Adding a column takes a statement, so a table waits with that until the view reads it.
    window_types = PARQUET_TYPES | (typed if state.windows else {})
    part_types = PARQUET_TYPES | (typed if state.parts else {})
    return ExternalTables(
        ExternalTable(
            names.raw, "JSON", s3_location(table.store, layout.raw), RAW_TYPES, Labels._fields
        ),
        ExternalTable(
            names.compacted,
            "PARQUET",
            s3_location(table.store, layout.windows),
            window_types,
            Labels._fields,
            snapshot.windows_manifest,
        ),
        ExternalTable(
            names.merged,
            "PARQUET",
            s3_location(table.store, layout.parts),
            part_types,
            ("dt", "part"),
            snapshot.parts_manifest,
        ),
        ExternalTable(
            names.erased, "JSON", s3_location(table.store, layout.erased), {"digest": "varchar"}
        ),
    )


def views(names: Names, state: State, dialect: Dialect = TRINO) -> list[View]:
    """Each after the one that it selects from.

    The typed columns have a swapped view of their own, so that plain queries do not plan them.
    """
    snapshot, fields = state.snapshot, state.schema.fields
    wanted = [
        View(names.rows, view_statement(names, state, dialect), snapshot.id),
        View(names.view, named_columns(names.rows)),
    ]
    if snapshot.settings.typed:
        wanted += [
            View(
                names.typed_rows, view_statement(names, state, dialect, fields=fields), snapshot.id
            ),
            View(names.typed, named_columns(names.typed_rows, fields)),
        ]
    return wanted


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
