"""The columns of a segment, of a Parquet file and of the views, derived from `Event`."""

from datetime import datetime

from hooklake.shared import columns
from hooklake.shared.columns import VARCHAR, Array, Column, ColumnType, Map, Row
from hooklake.shared.event import Body, Event
from hooklake.shared.format.window import WindowPartition

_TYPES: dict[object, ColumnType] = {
    str: VARCHAR,
    str | None: VARCHAR,
    int: columns.INTEGER,
    datetime: columns.TIMESTAMP,
    dict[str, str] | None: Map(VARCHAR, VARCHAR),
    Body | None: columns.FILE,
}
EVENT_COLUMNS = {name: _TYPES[annotation] for name, annotation in Event.__annotations__.items()}

# JSON has no maps and no bytes, so headers are a list of pairs and an inline body is base64.
SEGMENT_COLUMNS = EVENT_COLUMNS | {
    "headers": Array(Row((Column("key", VARCHAR), Column("value", VARCHAR)))),
    "body": Row((*columns.FILE.fields[:-1], Column("inline", VARCHAR))),
}
PARQUET_COLUMNS = EVENT_COLUMNS | {
    "window_start": columns.TIMESTAMP,
    "duplicate": columns.BOOLEAN,
    "commit_id": columns.BIGINT,
    "fields": columns.INTEGER,
    "overrides": VARCHAR,
    "content_hash": columns.INTEGER,
    "differs": columns.BOOLEAN,
    "id_hash": columns.BIGINT,
    "id_check": columns.INTEGER,
}
VIEW_TYPES = {
    **{name: type_ for name, type_ in EVENT_COLUMNS.items() if name != "line"},
    "compacted": columns.BOOLEAN,
    "commit_id": columns.BIGINT,
    "window_start": columns.TIMESTAMP,
    **dict.fromkeys(WindowPartition._fields, VARCHAR),
}
VIEW_COLUMNS = list(VIEW_TYPES)
# No typed column may have one of these names.
RESERVED = frozenset([*VIEW_COLUMNS, "line", "duplicate", "part"])
