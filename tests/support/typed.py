import json

import pyarrow as pa

from hooklake.compactor.typed.evolve import evolve_schema
from hooklake.compactor.typed.scan import extract
from hooklake.query.engines import _plain as plain
from hooklake.shared import config
from hooklake.shared.sql import literal
from hooklake.shared.typed import Schema, trino_expression
from hooklake.shared.typed.rules import Rules
from hooklake.shared.typed.schema_builder import with_rules


class Source:
    """A schema that follows the events that it is given, with no store."""

    def __init__(self, **settings):
        self.schema = Schema()
        self.configure(**settings)

    def configure(self, **settings):
        source = config.Source(name="shop", auth={"type": "none"}, **settings)
        self.schema = with_rules(self.schema, Rules.of(source))

    def evolve_schema(self, *events, types=None):
        """The chunk's values by the name of the typed view's column."""
        texts = [e if e is None or isinstance(e, str) else json.dumps(e) for e in events]
        self.payloads, nulls = pa.array(texts, pa.string()), pa.nulls(len(texts), pa.string())
        rows = {"payload": self.payloads, "key": nulls, "event_type": types or nulls}
        rows["headers"] = pa.nulls(len(texts), pa.map_(pa.string(), pa.string()))
        self.schema, self.arrays = evolve_schema(self.schema, pa.table(rows))
        return {name: self.arrays[f.stored].to_pylist() for name, f in self.fields.items()}

    @property
    def fields(self):
        return {field.name: field for field in self.schema.live}

    def kind(self, *events, value="thing"):
        """Add events of one kind, and return it."""
        self.evolve_schema(*events, types=[value] * len(events))
        return next(kind for kind in self.schema.kinds if kind.value == value)


def assert_trino_agrees(trino, fields, payloads):
    # One literal plans much faster than a row of VALUES for each.
    texts = f"CAST(JSON {literal(json.dumps(payloads))} AS array(varchar))"
    rows = f"UNNEST({texts}) WITH ORDINALITY t(payload, at)"
    columns = ", ".join(map(trino_expression, fields))
    with trino.cursor() as cursor:
        cursor.execute(f"SELECT {columns} FROM {rows} ORDER BY at")
        raw = cursor.fetchall()
    stored = extract(fields, pa.array(payloads))
    differences = [
        (field.path, field.declared, field.sibling_of, payload[:200], row[position], value)
        for position, field in enumerate(fields)
        for payload, row, value in zip(payloads, raw, stored[field.stored].to_pylist(), strict=True)
        if plain(row[position]) != value
    ]
    assert not differences, "\n".join(map(str, differences[:10]))
