"""JSON text as Trino's `json_format` writes it, so that raw and stored rows read alike."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.typed.decode import NumberText, Unparsed

# Finds, at C speed, the few texts that Trino may spell otherwise than orjson.
DIFFERS = r"[\x{10000}-\x{10FFFF}]|\\u|(^|[:,\[])-?([0-9]{8,}\.|0\.000|[0-9.]+e)"
# Each of these matches text that stays as it is, and then the next token that may change.
UP_TO_CHARACTER = re.compile(
    rb"((?:[^\\\xf0-\xf4]++|\\[^u/])*+)(\\u....|\\/|[\xf0-\xf4]...|\Z)", re.DOTALL
)
UP_TO_NUMBER_OR_SPACE = re.compile(
    rb'((?:[][{},:a-z]++|"(?:[^"\\]++|\\.)*+"|(?:0|-?[1-9][0-9]*+)(?![.eE]))*+)([^][{},:"\s]+|)\s*'
)


def json_texts(items: list[Any]) -> pa.Array:
    if len(items) == 1 and type(items[0]) is Unparsed:
        return pa.array([_respell(items[0].text)], pa.string())
    written = [None if item is None else _write(item) for item in items]
    texts = pa.array(written, pa.string())
    if not (differing := pc.indices_nonzero(pc.match_substring_regex(texts, DIFFERS)).to_pylist()):
        return texts
    for row in differing:
        written[row] = _respell(written[row] or b"")
    return pa.array(written, pa.string())


def _write(item: Any) -> bytes:
    try:
        # The copy sheds the kilobytes of spare room in each of orjson's results.
        return bytes(memoryview(orjson.dumps(item, default=_double)))
    except TypeError:
        # orjson refuses a long integer, a repeated key, a lone surrogate and deep nesting.
        text = json.dumps(item, default=_double, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")


def _double(numeral: NumberText) -> float | str:
    number = float(numeral)
    return number if math.isfinite(number) else "-Infinity" if number < 0 else "Infinity"


def _respell(text: bytes | memoryview) -> bytes:
    """Any valid JSON, without decoding it."""
    return _replace(UP_TO_CHARACTER, _character, _replace(UP_TO_NUMBER_OR_SPACE, _number, text))


def _replace(
    pattern: re.Pattern[bytes], respell: Callable[[bytes], bytes], text: bytes | memoryview
) -> bytes:
    """`re.sub` would hold a hundred bytes for each of what may be millions of matches."""
    result = bytearray()
    for same, token in map(re.Match.groups, pattern.finditer(text)):
        result += same
        if token:
            result += respell(token) if len(token) > 32 else _remembered(respell, token)
    return bytes(result)


@lru_cache(maxsize=2**16)
def _remembered(respell: Callable[[bytes], bytes], token: bytes) -> bytes:
    return respell(token)


def _number(token: NumberText) -> bytes:
    if token == b"-0":
        return b"0"
    if isinstance(number := _double(token), str):
        return b'"%b"' % number.encode()
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    if abs(number) == math.ulp(0):  # Java writes the smallest double with a second digit.
        return f"{number:.1E}".encode()
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits}{'' if '.' in digits else '.0'}E{exponent.lstrip('+')}".encode()


def _character(token: bytes) -> bytes:
    """Trino escapes control characters and UTF-16 surrogates, with digits in upper case."""
    character = json.loads(b'"%b"' % token)
    is_surrogate = "\ud800" <= character <= "\udfff" or character > "\uffff"
    written = json.dumps(character, ensure_ascii=is_surrogate)[1:-1]
    return (written.upper().replace("U", "u") if written.startswith("\\u") else written).encode()
