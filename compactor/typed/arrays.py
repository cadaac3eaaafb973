"""A field's values as an Arrow array. `shared.typed.sql` says the same to Trino."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.arrow import to_arrow
from hooklake.compactor.typed.decode import INTEGERS, NumberText, Unparsed, scalar_text
from hooklake.compactor.typed.documents import Values
from hooklake.compactor.typed.jsontext import json_texts
from hooklake.shared.columns import DOUBLE
from hooklake.shared.jsonpath import EACH
from hooklake.shared.payload.times import parse_time
from hooklake.shared.type_parser import parse_type
from hooklake.shared.typed import patterns
from hooklake.shared.typed.schema import Field

CONTAINERS = dict, list, Unparsed
STRINGS = pa.list_(pa.string())
BIGINTS = pa.list_(pa.int64())
EPOCH_SECONDS = r"\A[0-9]{10}\z"
RFC_3339 = (
    rf"\A{patterns.DATE}T([01][0-9]|2[0-3])(:[0-5][0-9]){{2}}(\.[0-9]{{1,6}})?"
    r"(Z|[+-](0[0-9]|1[0-3]):[0-5][0-9])\z"
)


def array_of(field: Field, values: Values) -> pa.Array:
    """Null where the payload has no value, or one that does not fit."""
    if field.members:
        return _rows(field, values)
    if NumberText in values.kinds and EACH in field.path and field.type != DOUBLE:
        values = values.copy
    if (key := (field.declared, field.parses, field.sibling_of is None)) not in values.arrays:
        values.arrays[key] = _array_of(field, values)
    return values.arrays[key]


def _array_of(field: Field, values: Values) -> pa.Array:
    if field.parses:
        fitting = _parsed(values, field.declared)
    else:
        fitting = READERS[field.declared](values.with_flat_list() if field.is_array else values)
    if field.sibling_of is None:
        return fitting
    if len(fitting) - fitting.null_count == values.filled:
        return pa.nulls(len(fitting), pa.string())
    is_mismatch = fitting.is_null().to_pylist()
    mismatches = [
        item if odd else None for item, odd in zip(values.items, is_mismatch, strict=True)
    ]
    containers = [item if type(item) in CONTAINERS else None for item in mismatches]
    return pc.coalesce(_texts(Values(mismatches)), json_texts(containers))


def is_bigint(item: Any) -> bool:
    return type(item) in INTEGERS and -(2**63) <= item < 2**63


def _booleans(values: Values) -> pa.Array:
    items = values.items
    if values.kinds - {bool}:
        items = [item if type(item) is bool else None for item in items]
    return pa.array(items, pa.bool_())


def _integers(values: Values) -> pa.Array:
    if values.kinds <= {int}:
        with suppress(OverflowError):
            return pa.array(values.items, pa.int64())
    return pa.array([item if is_bigint(item) else None for item in values.items], pa.int64())


def _doubles(values: Values) -> pa.Array:
    return pa.array(list(map(_double, values.items)), pa.float64())


def _double(item: Any) -> float | None:
    if type(item) is NumberText:
        return number if math.isfinite(number := float(item)) else None
    if type(item) in INTEGERS and abs(item) < patterns.DOUBLE_INTEGER_BOUND:
        return float(item)
    return None


def _texts(values: Values) -> pa.Array:
    texts = values.items if values.kinds <= {str} else list(map(scalar_text, values.items))
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        return pa.array(_without_surrogates(texts), pa.string())


def _without_surrogates(texts: list[Any]) -> list[Any]:
    """Trino reads a lone surrogate as a question mark."""
    return [text and text.encode(errors="replace") for text in texts]


def _lists(values: Values, fits: Callable[[object], bool]) -> list[Any]:
    return [
        item if type(item) is list and all(one is None or fits(one) for one in item) else None
        for item in values.items
    ]


def _string_lists(values: Values) -> pa.Array:
    lists = values.items
    if values.kinds - {list} or set(map(type, chain.from_iterable(filter(None, lists)))) - {str}:
        lists = _lists(values, lambda element: type(element) is str)
    try:
        return pa.array(lists, STRINGS)
    except UnicodeEncodeError:
        return pa.array([texts and _without_surrogates(texts) for texts in lists], STRINGS)


def _positions(values: Values) -> pa.Array:
    """Each object's position in its list, from 1."""
    items = values.listed_objects
    offsets = items.offsets.to_numpy()
    positions = np.arange(1, offsets[-1] + 1) - np.repeat(offsets[:-1], np.diff(offsets))
    return items.as_lists(pa.array(positions, pa.int32(), mask=_is_null(items.values)))


def _rows(field: Field, values: Values) -> pa.Array:
    items = values.listed_objects
    members = [
        array_of(each, items.values.at(each.path_in_item)).cast(to_arrow(each.shown_type))
        for each in field.members
    ]
    names, mask = [each.name for each in field.members], pa.array(_is_null(items.values))
    return items.as_lists(pa.StructArray.from_arrays(members, names, mask=mask))


def _is_null(values: Values) -> Any:
    return np.array([item is None for item in values.items], np.bool_)


def times_in(declared: str, texts: pa.Array) -> pa.Array:
    return _timestamps(_matching(texts, patterns.TIMES[declared]))


def _parsed(values: Values, declared: str) -> pa.Array:
    if declared == "bigint" and values.kinds <= {int}:
        return _integers(values)
    if declared == "timestamp(6)":
        return _timestamps(_texts(values))
    type_ = parse_type(declared)
    texts = _matching(_texts(values), patterns.pattern_for(type_))
    # Arrow counts trailing zeros against the precision.
    if declared.startswith("decimal"):
        texts = pc.replace_substring_regex(texts, r"(\.[0-9]*[1-9])0+\z|\.0+\z", r"\1")
    return _try_cast(texts, to_arrow(type_))


def _timestamps(texts: pa.Array) -> pa.Array:
    """Arrow casts the two commonest spellings, and `parse_time` reads the rest."""
    seconds = _matching(texts, EPOCH_SECONDS).cast(pa.int64()).cast(pa.timestamp("s"))
    moments = seconds.cast(pa.timestamp("us"))
    if moments.null_count > texts.null_count:
        zoned = _try_cast(_matching(texts, RFC_3339), pa.timestamp("us", "UTC"))
        moments = pc.coalesce(moments, zoned.cast(moments.type))
    if moments.null_count > texts.null_count:
        left = pc.if_else(moments.is_null(), texts, None).to_pylist()
        parsed = [parse_time(text) if text else None for text in left]
        moments = pc.coalesce(moments, pa.array(parsed, moments.type))
    return moments


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _try_cast(texts: pa.Array, to: pa.DataType) -> pa.Array:
    """Cast, with null for what is out of range, such as 30 February."""
    try:
        return texts.cast(to)
    except pa.ArrowInvalid:
        if len(texts) == 1:
            return pa.nulls(1, to)
    half = len(texts) // 2
    return pa.concat_arrays([_try_cast(texts[:half], to), _try_cast(texts[half:], to)])


READERS: dict[str, Callable[[Values], pa.Array]] = {
    "array(varchar)": _string_lists,
    "array(bigint)": lambda values: pa.array(_lists(values, is_bigint), BIGINTS),
    "boolean": _booleans,
    "bigint": _integers,
    "double": _doubles,
    "varchar": _texts,
    "json": lambda values: json_texts(values.items),
    "iso": lambda values: times_in("iso", _texts(values)),
    "epoch": lambda values: times_in("epoch", _texts(values)),
    "rows": _positions,
}
