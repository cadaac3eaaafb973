"""Reads Trino's type text, in any letter case: `array(row(a bigint, "b c" varchar))`."""

import re
from functools import lru_cache

from hooklake.shared.columns import (
    SCALARS,
    Array,
    Column,
    ColumnType,
    Decimal,
    Map,
    Row,
    Scalar,
    Text,
    Timestamp,
)
from hooklake.shared.errors import InputError

MAX_DEPTH = 100
ALIASES = {"INT": "INTEGER", "DOUBLE PRECISION": "DOUBLE"}

QUOTED = r'"(?:[^"]|"")*"'
TYPE = re.compile(r"(?P<name>[a-z][\w\s]*)(?:\((?P<arguments>.*)\)(?P<rest>[\w\s]*))?", re.I | re.S)
FIELD = re.compile(rf'(?P<name>{QUOTED}|[^\s"(]+)\s+(?P<type>[a-z].*)', re.I | re.S)
# Types of several words, whose first is not a field's name.
MULTI_WORD_TYPE = re.compile(
    r"time(stamp)?\s+with(out)?\s|interval\s+(year|day)\s|double\s+precision$", re.I
)


@lru_cache
def parse_type(text: str, *, depth: int = 0) -> ColumnType:
    """A well-formed type that the model does not know is `Text`."""
    text = text.strip()
    if not (match := TYPE.fullmatch(text)) or depth > MAX_DEPTH:
        raise _malformed(text)
    name = " ".join(f"{match['name']} {match['rest'] or ''}".upper().split())
    arguments = [] if match["arguments"] is None else _split(match["arguments"])

    match ALIASES.get(name, name), arguments:
        case "ARRAY", [element]:
            return Array(parse_type(element, depth=depth + 1))
        case "MAP", [key, value]:
            return Map(parse_type(key, depth=depth + 1), parse_type(value, depth=depth + 1))
        case "ROW", [_, *_]:
            return Row(tuple(_field(field, at, depth + 1) for at, field in enumerate(arguments)))
        case "DECIMAL", [] | [_] | [_, _]:
            return Decimal(*_numbers(arguments, text))
        case "TIMESTAMP" | "TIMESTAMP WITHOUT TIME ZONE" | "TIMESTAMP WITH TIME ZONE", [] | [_]:
            digits = max(_numbers(arguments, text), default=0)
            return Text(text) if digits > 9 else Timestamp(" WITH " in name, digits > 6)
        case "VARCHAR", [length] if length.isdecimal():
            return Scalar("VARCHAR")
        case known, [] if known in SCALARS:
            return Scalar(known)
        case known, _ if known in (*SCALARS, "ARRAY", "MAP", "ROW", "DECIMAL", "TIMESTAMP"):
            raise _malformed(text)
    return Text(text)


def _field(text: str, position: int, depth: int) -> Column:
    if MULTI_WORD_TYPE.match(text) or not (match := FIELD.fullmatch(text)):
        return Column(f"_col{position}", parse_type(text, depth=depth))
    name = match["name"]
    if name.startswith('"'):
        name = name[1:-1].replace('""', '"')
    return Column(name, parse_type(match["type"], depth=depth))


def _split(arguments: str) -> list[str]:
    """Split at the commas that stand outside quotes and brackets."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"{QUOTED}|[(),]", arguments):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth < 0:
            raise _malformed(arguments)
        if token[0] == "," and not depth:
            parts.append(arguments[start : token.start()].strip())
            start = token.end()
    return [*parts, arguments[start:].strip()]


def _numbers(arguments: list[str], text: str) -> list[int]:
    if not all(map(str.isdecimal, arguments)):
        raise _malformed(text)
    return list(map(int, arguments))


def _malformed(text: str) -> InputError:
    return InputError(f"{text[:80]!r} is not a type: write one such as bigint or decimal(12,2)")
