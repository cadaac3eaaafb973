"""Arrow arrays of any type as JSON values, as text, or in the type of a table's column."""

from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from hooklake.compactor.arrow import from_arrow
from hooklake.output import text
from hooklake.shared.columns import VARCHAR, Array

FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def json_values(array: pa.Array) -> list[Any]:
    """Values that msgspec can encode. Times are ISO text, since Python's have no nanoseconds."""
    type_ = array.type
    if isinstance(type_, pa.JsonType):
        return [Raw(each) if each else None for each in array.to_pylist()]
    if pa.types.is_dictionary(type_):
        return json_values(array.dictionary_decode())
    if pa.types.is_struct(type_):
        rows = zip(array.is_valid().to_pylist(), *map(json_values, array.flatten()), strict=True)
        names = type_.names
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if pa.types.is_map(type_):
        maps = json_values(_entries(array))
        if from_arrow(type_.key_type) != VARCHAR:
            return maps
        return [None if each is None else {e["key"]: e["value"] for e in each} for each in maps]
    if isinstance(from_arrow(type_), Array):
        items, sizes = iter(json_values(array.flatten())), pc.list_value_length(array).to_pylist()
        return [None if size is None else list(islice(items, size)) for size in sizes]
    return _scalars(array)


def as_texts(array: pa.Array) -> pa.Array:
    """A scalar as its text, and anything nested as JSON."""
    if isinstance(array.type, pa.JsonType) or from_arrow(array.type) == VARCHAR:
        return array.cast(pa.string())
    return pa.array([None if each is None else text(each) for each in json_values(array)], "string")


def fitted(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast, with text for whatever is to be a string, and null for a field that is missing."""
    if array.type == type_:
        return array
    if pa.types.is_string(type_):
        return as_texts(array)
    if pa.types.is_struct(type_):
        own = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [
            fitted(own[each.name], each.type)
            if each.name in own
            else pa.nulls(len(array), each.type)
            for each in type_
        ]
        return pa.StructArray.from_arrays(fields, fields=list(type_), mask=array.is_null())
    if pa.types.is_map(type_):
        entries = _entries(array)
        keys, items = map(
            fitted, entries.flatten().flatten(), (type_.key_type, type_.item_type), strict=True
        )
        return pa.MapArray.from_arrays(_offsets(entries), keys, items, type_, mask=array.is_null())
    if pa.types.is_list(type_):
        items = fitted(array.flatten(), type_.value_type)
        return pa.ListArray.from_arrays(_offsets(array), items, type_, mask=array.is_null())
    return array.cast(type_)


def _scalars(array: pa.Array) -> list[Any]:
    type_ = array.type
    if pa.types.is_duration(type_):
        counts, scale = array.cast(pa.int64()).to_pylist(), -FRACTION_DIGITS[type_.unit]
        return [n if n is None else f"PT{Decimal(n).scaleb(scale).normalize():f}S" for n in counts]
    if pa.types.is_timestamp(type_):
        times = _without_zeros(array.cast(pa.timestamp(type_.unit)).cast(pa.string()))
        array = pc.binary_join_element_wise(pc.replace_substring(times, " ", "T"), "Z", "")
    elif pa.types.is_time(type_) or pa.types.is_date(type_):
        array = _without_zeros(array.cast(pa.string()))
    elif pa.types.is_float32(type_):  # Widened directly, 1.1 would become 1.100000023841858.
        array = array.cast(pa.string()).cast(pa.float64())
    values: list[Any] = array.to_pylist()
    return values


def _without_zeros(times: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(times, r"(\.\d*[1-9])0+$|\.0+$", r"\1")


def _entries(maps: pa.Array) -> pa.Array:
    """Each map as a list of its keys with their values."""
    entry = pa.struct({"key": maps.type.key_type, "value": maps.type.item_type})
    return maps.cast(pa.list_(entry))


def _offsets(lists: pa.Array) -> pa.Array:
    sizes = pc.list_value_length(lists).fill_null(0).cast(pa.int32())
    return pc.cumulative_sum(pa.concat_arrays([pa.array([0], pa.int32()), sizes]))
