"""What a kind's view should hold, by a plain reading of the payloads with `json`."""

import json
from datetime import UTC, datetime


def value_at(document, path):
    for step in path:
        document = document.get(step) if isinstance(document, dict) else None
    return document


def fitting(field, value):
    """The value as its column shows it, or None if it does not fit."""
    kind = type(value)
    match field.declared:
        case "rows" if kind is list and all(isinstance(each, dict | None) for each in value):
            return [each if each is None else row_of(field.members, each) for each in value]
        case "iso" | "epoch" if kind is str and value[10:11] in ("T", " "):
            moment = datetime.fromisoformat(value)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        case "epoch" if kind is int:
            return datetime.fromtimestamp(value / (1000 if value > 10**12 else 1), UTC)
        case "varchar" if kind not in (dict, list):
            return text_of(value)
        case "json":
            return value if value is None else json_of(value)
        case "boolean" if kind is bool:
            return value
        case "bigint" if kind is int:
            return value
        case "double" if kind in (int, float):
            return float(value)
        case "array(varchar)" | "array(bigint)" if kind is list:
            wanted = str if "varchar" in field.declared else int
            return value if {*map(type, value)} <= {wanted, type(None)} else None
    return None


def json_of(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def text_of(value):
    return value if value is None or isinstance(value, str) else json_of(value)


def row_of(columns, document):
    row = {}
    for field in columns:
        value = value_at(document, field.path_in_item)
        shown = fitting(field, value)
        row[field.name] = (text_of(value) if shown is None else None) if field.sibling_of else shown
    return row


async def assert_views_match_payloads(world, source="shop"):
    """Return the number of rows in each kind's view."""
    counts = {}
    for kind in (await world.lake.log(world.config.source(source)).latest()).schema.kinds:
        columns = [field for field in kind.columns if not field.is_hidden]
        rows = await world.query(f"SELECT * FROM webhook_{source}__{kind.name}")
        for row in rows:
            expected = row_of(columns, json.loads(row["payload"]))
            assert {name: row[name] for name in expected} == expected, kind.name
        counts[kind.name] = len(rows)
    return counts
