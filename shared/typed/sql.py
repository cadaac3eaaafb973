"""A field's values as a Trino expression over `payload`, for rows that do not store it."""

import re
from json import dumps

from hooklake.shared.columns import TIMESTAMP
from hooklake.shared.jsonpath import EACH, JsonPath
from hooklake.shared.payload import times
from hooklake.shared.sql import literal
from hooklake.shared.type_parser import parse_type
from hooklake.shared.typed import patterns
from hooklake.shared.typed.schema import Field

# These match JSON text, in which a string keeps its quotes and so is never taken for a number.
NUMBER = rf"\A-?(?:{patterns.DOUBLE_INTEGER}|[0-9]+[.E].*)\z"
LISTS = {
    "array(varchar)": r'\A\[(?:"(?:[^"\\]++|\\.)*+"|null|,)*+\]\z',
    "array(bigint)": r"\A\[[-0-9,nul]*\]\z",
}


def trino_expression(field: Field, is_checked: str | None = None) -> str:
    """The value that `extract` gives, which is null for what does not fit.

    In rows where `is_checked` holds, a fraction in a column that has yet to widen fails the query.
    """
    return _value(field, "payload", field.path, is_checked)


def fraction_message(field: Field) -> str:
    return f"{field.name} has got a fraction: try again in a minute, or run hooklake compact"


def text_size(field: Field) -> int:
    """At least what the field adds to the stored text of a kind's view, in bytes."""
    expression = _value(field, "element_at(item1, '')", field.path, "is_checked")
    return len(dumps([expression, field.name * 4], ensure_ascii=False).encode()) + 260


def _value(field: Field, document: str, path: JsonPath, is_checked: str | None) -> str:
    arguments = f"{document}, {literal(_json_path(path))}"
    text, json = f"json_extract_scalar({arguments})", f"json_format(json_extract({arguments}))"
    if field.declared == "rows":
        # The first cast drops repeated keys, on which the last would fail.
        items = f"CAST(TRY_CAST(json_extract({arguments}) AS array(json)) AS json)"
        fitting = f"TRY_CAST({items} AS array(map(varchar, json)))"
    else:
        fitting = (
            _parsed(text, field.declared) if field.parses else _read(text, json, field.declared)
        )
    if field.sibling_of is not None:
        return f"IF({fitting} IS NULL, coalesce({text}, {_read(text, json, 'json')}))"
    if field.may_widen and is_checked:
        is_fraction = rf"regexp_like({json}, '\A-?[0-9]+\.')"
        fail = f"fail({literal(fraction_message(field))})"
        return f"coalesce({fitting}, IF({is_checked} AND {is_fraction}, {fail}))"
    return _rows(field, fitting, is_checked) if field.members else fitting


def _rows(field: Field, items: str, is_checked: str | None) -> str:
    item, values = f"item{field.path.count(EACH)}", []
    for member in field.members:
        key, *path = member.path_in_item
        value = _value(member, f"element_at({item}, {literal(str(key))})", (*path,), is_checked)
        values.append(f"with_timezone({value}, 'UTC')" if member.type == TIMESTAMP else value)
    row = f"CAST(ROW({', '.join(values)}) AS {field.type.members[0].type.sql})"
    return f"transform({items}, {item} -> IF({item} IS NOT NULL, {row}))"


def _read(text: str, json: str, declared: str) -> str:
    match declared:
        case "varchar":
            return text
        case "json":
            return f"nullif({json}, 'null')"
        case "boolean":
            return f"CASE {json} WHEN 'true' THEN true WHEN 'false' THEN false END"
        case "bigint":
            return f"TRY_CAST({json} AS bigint)"
        case "double":
            return f"CAST({_matching(json, NUMBER)} AS double)"
        case "iso":
            return _in_utc(_from_plain_iso(text))
        case "epoch":
            return _in_utc(f"coalesce({_from_plain_epoch(text)}, {_from_plain_iso(text)})")
    return f"TRY_CAST(json_parse({_matching(json, LISTS[declared])}) AS {declared})"


def _parsed(text: str, declared: str) -> str:
    if declared == "timestamp(6)":
        return _in_utc(f"coalesce({_from_iso(text)}, {_from_epoch(text)})")
    return f"TRY_CAST({_matching(text, patterns.pattern_for(parse_type(declared)))} AS {declared})"


def _in_utc(moment: str) -> str:
    return f"CAST({moment} AT TIME ZONE 'UTC' AS timestamp(6))"


def _from_plain_iso(text: str) -> str:
    """Other text becomes a zone alone, which does not cast."""
    respelled = rf"regexp_replace({text}, '(?s)\A(?:{patterns.ISO_TIME}|.*)\z', '$1 $2$3 UTC$4')"
    return f"TRY_CAST({respelled} AS timestamp(6) with time zone)"


def _from_plain_epoch(text: str) -> str:
    digits = _matching(text, rf"\A(?:{patterns.EPOCH})\z")
    return f"from_unixtime(CAST(regexp_replace({digits}, '(.{{13}})', '$1e-3') AS double), 'UTC')"


def _from_iso(text: str) -> str:
    """The steps of `parse_time`. A group that did not match is null, and so is text made of one."""
    month = f"lpad(CAST(strpos('{times.MONTHS}', g[2]) / 4 + 1 AS varchar), 2, '0')"
    date = f"g[3] || '-' || {month} || '-' || lpad(g[1], 2, '0')"
    iso = f"regexp_replace(upper({text}), '{times.RFC_2822_DATE}', g -> {date})"
    hour, minute, second, fraction, offset_minutes = (
        f"coalesce(g[{group}], '00')" for group in (4, 5, 6, 7, 9)
    )
    plain = (
        f"concat(g[1], '-', g[2], '-', g[3], ' ', {hour}, ':', {minute}, ':', {second}, '.', "
        f"{fraction}, ' ', coalesce(g[8], '+00'), ':', {offset_minutes})"
    )
    respelled = rf"regexp_replace({iso}, '(?s)\A(?:{times.ISO}|.*)\z', g -> {plain})"
    return f"TRY_CAST({respelled} AS timestamp(6) with time zone)"


def _from_epoch(text: str) -> str:
    digits = _matching(f"upper({text})", rf"\A{times.NUMBER}\z")
    units = " ".join(
        f"WHEN abs(n) < {bound}. THEN {nanoseconds or 'NULL'}"
        for bound, nanoseconds in times.UNITS.items()
    )
    moment = f"from_unixtime_nanos(truncate(n * CASE {units} END, -3))"
    return f"transform(ARRAY[TRY_CAST({digits} AS decimal(28, 9))], n -> {moment})[1]"


def _matching(text: str, pattern: str) -> str:
    return f"regexp_extract({text}, {literal(pattern)})"


def _json_path(path: JsonPath) -> str:
    return "$" + "".join(_step(str(step)) for step in path)


def _step(key: str) -> str:
    if re.fullmatch(r"\w+", key, re.ASCII):
        return f".{key}"
    return '["' + re.sub(r'["\\]', r"\\\g<0>", key) + '"]'
