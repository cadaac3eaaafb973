"""The typed view's columns: which there are, and their values in Arrow and in Trino."""

from shared.typed.evolve import absorb
from shared.typed.scan import extract
from shared.typed.schema import Field, Schema
from shared.typed.sql import trino_expression

__all__ = ["Field", "Schema", "absorb", "extract", "trino_expression"]
