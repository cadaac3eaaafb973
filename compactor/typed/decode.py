"""JSON decoding that loses nothing: every number keeps its text and every key its values.

A number with a fraction or an exponent decodes to its text as `bytes`, a type that JSON has no
other use for and that costs no Python call to make.
"""

import json
from typing import Any, NamedTuple

import msgspec

NumberText = bytes

# Python's `int` refuses text that is much longer than this.
MAX_INTEGER_DIGITS = 4000

decode_fast = msgspec.json.Decoder(float_hook=str.encode).decode
"""Keeps only the last value of a repeated key, and refuses lone surrogates."""


class Unparsed(NamedTuple):
    """The text of an object or a list that may be too large to decode."""

    text: memoryview


class RepeatedKey(str):
    """A key's second appearance in an object. It equals no other, so lookups find the first."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        members[RepeatedKey(key) if key in members else key] = value
    return members


class NegativeZero(int):
    """`-0` is an integer whose text is not that of its value."""

    def __str__(self) -> str:
        return "-0"


def _integer(text: str) -> int | NumberText:
    if text == "-0":
        return NegativeZero()
    return int(text) if len(text) < MAX_INTEGER_DIGITS else text.encode()


def _constant(text: str) -> None:
    raise ValueError(f"{text} is not JSON")


EXACT_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=str.encode, parse_int=_integer, parse_constant=_constant
)


LAST_KEY_DECODER = json.JSONDecoder(parse_float=str.encode, parse_int=_integer)
INTEGERS = int, NegativeZero


def scalar_text(value: object) -> str | None:
    """A scalar as it was written, a string without its quotes. None for anything else."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case int():
            return str(value)
        case NumberText():
            return value.decode()
    return None
