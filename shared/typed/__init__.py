"""The columns of the typed view and of each kind's view, and the SQL for their values."""

from hooklake.shared.typed.schema import Field, Kind, Schema, Table
from hooklake.shared.typed.sql import trino_expression

__all__ = ["Field", "Kind", "Schema", "Table", "trino_expression"]
