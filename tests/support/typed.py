import json

import pyarrow as pa

from hooklake.compactor.typed.scan import extract
from hooklake.shared.sql import literal
from hooklake.shared.typed import trino_expression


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
        if row[position] != value
    ]
    assert differences == []
