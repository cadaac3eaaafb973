"""The one model of a column's type, for registered files, exports and the typed view.

`shared.columns.arrow` maps it to and from Arrow. It is apart because pyarrow is slow to import.
"""

from shared.columns.model import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    FILE,
    TIMESTAMP,
    VARBINARY,
    VARCHAR,
    Array,
    Column,
    ColumnType,
    Decimal,
    File,
    Map,
    Row,
    Scalar,
    Text,
    Timestamp,
    within,
)
from shared.columns.parse import parse_type

__all__ = [
    "BIGINT",
    "BOOLEAN",
    "DATE",
    "DOUBLE",
    "FILE",
    "TIMESTAMP",
    "VARBINARY",
    "VARCHAR",
    "Array",
    "Column",
    "ColumnType",
    "Decimal",
    "File",
    "Map",
    "Row",
    "Scalar",
    "Text",
    "Timestamp",
    "parse_type",
    "within",
]
