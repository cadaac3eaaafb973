"""The typed view's columns in each branch of its swapped view."""

from collections.abc import Sequence

from hooklake.shared.catalog.dialect import Dialect
from hooklake.shared.catalog.view import ExtraColumns
from hooklake.shared.typed import Field, Schema
from hooklake.shared.typed.schema import TOO_WIDE

# The schema has been fitted to all other rows, or soon will be.
IS_CHECKED = f"fields > {TOO_WIDE}"


def typed_columns(schema: Schema, fields: Sequence[Field], dialect: Dialect) -> ExtraColumns:
    def value(field: Field, lowest: int | None) -> str:
        """The stored column, or the payload's value in rows that were written without it."""
        if not field.name:
            return "CAST(NULL AS varchar)"
        if lowest is None:
            return dialect.typed_value(field, "true")
        if not field.retired and lowest >= (needed := schema.stored_from(field)):
            return field.stored
        from_payload = dialect.typed_value(field, IS_CHECKED)
        if field.retired:
            return from_payload
        return f"IF(fields >= {needed}, {field.stored}, {from_payload})"

    types = {field.stored: field.type for field in fields}
    return ExtraColumns(types, lambda lowest: [value(field, lowest) for field in fields])
