"""The kind of each row. `shared.catalog.kind_views` says the same in SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.typed.scan import extract
from hooklake.compactor.typed.survey import IS_DATA
from hooklake.shared.config.typed import kind_places
from hooklake.shared.typed import Field
from hooklake.shared.typed.rules import Rules

KIND_SOURCES = ["event_type", "payload", "headers"]


def kinds_of(rules: Rules, rows: pa.Table) -> pa.Array:
    """The rows need the columns of `KIND_SOURCES`."""
    if rules.kind is None:
        return pa.nulls(len(rows), pa.string())
    if not (places := kind_places(rules.kind)):
        types = rows["event_type"].combine_chunks()
        return pc.replace_substring_regex(types, rules.type_pattern, r"\1")
    fields = {
        term: Field(number, "", term.path, "varchar")
        for number, term in enumerate(places)
        if term.kind == "$"
    }
    found = extract(fields.values(), rows["payload"].combine_chunks())
    headers = rows["headers"].combine_chunks()
    return pc.coalesce(
        *(
            found[fields[term].stored]
            if term in fields
            else pc.map_lookup(headers, term.key, "first")
            for term in places
        )
    )


def can_be_kind(value: str | None) -> bool:
    """An id, a date or an address would fill the catalog with views."""
    return bool(value and not IS_DATA.search(value))
