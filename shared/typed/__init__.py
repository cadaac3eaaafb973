"""The typed view's columns: which there are, and their values in Arrow and in Trino.

`evolve.absorb` and `scan.extract` are left out here, so that receivers do not load pyarrow.
"""

from shared.typed.schema import Field, Schema
from shared.typed.sql import trino_expression

__all__ = ["Field", "Schema", "trino_expression"]
