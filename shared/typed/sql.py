"""A field's values as a Trino expression over `payload`, for rows that do not store it."""

import re

from hooklake.shared.jsonpath import JsonPath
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


def trino_expression(field: Field) -> str:
    """The value that `extract` gives. It never fails, and is null for what does not fit."""
    arguments = f"payload, {literal(_json_path(field.path))}"
    text, json = f"json_extract_scalar({arguments})", f"json_format(json_extract({arguments}))"
    fitting = _parsed(text, field.declared) if field.parses else _read(text, json, field.declared)
    if field.sibling_of is None:
        return fitting
    return f"IF({fitting} IS NULL, coalesce({text}, {_read(text, json, 'json')}))"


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
    return f"TRY_CAST(json_parse({_matching(json, LISTS[declared])}) AS {declared})"


def _parsed(text: str, declared: str) -> str:
    if declared == "timestamp(6)":
        moment = f"coalesce({_from_iso(text)}, {_from_epoch(text)})"
        return f"CAST({moment} AT TIME ZONE 'UTC' AS timestamp(6))"
    return f"TRY_CAST({_matching(text, patterns.pattern_for(parse_type(declared)))} AS {declared})"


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
