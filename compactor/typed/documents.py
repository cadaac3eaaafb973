"""Payloads as columns of Python values, found at each path the way Trino finds them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate, chain, pairwise, repeat
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.typed.decode import EXACT_DECODER, LAST_KEY_DECODER, Unparsed, decode_fast
from hooklake.compactor.typed.jsontext import json_texts
from hooklake.shared.jsonpath import EACH, JsonPath, Step
from hooklake.shared.payload.spans import STRING, Cursor

# Payloads are decoded this many bytes at a time, so that the objects fit the CPU's cache.
SLICE_BYTES = 2**18
# Each payload of a slice also takes a place in the list of values of each field.
ROW_BYTES = 64
# A payload with more commas and opening brackets than this is dense. Decoded, it could take over
# 150 MB, so only the values that have a column are taken from its text.
DENSE_MARKS = 500_000
# Trino treats a path's step of this form both as an object's key and as a list's index.
INDEX = re.compile(r"\+?\d+|-0+")
ESCAPED_COLON = re.compile(rb"\\u003[aA]")
FLAT_LIST = re.compile(rb"\[(?:%b|[-0-9\s,nul]++)*+\]" % STRING)
NEGATIVE_ZERO = re.compile(rb"-0(?:[],}\s]|\Z)")
# The group takes what only looks like one: an escaped backslash, or a whole pair.
LONE_SURROGATE = re.compile(r"(\\\\|\\uD[89AB]..\\uD[C-F]..)|\\uD[89A-F]..")
ITEM_KINDS = {dict, NoneType}
NOTHING: dict[str, Any] = {}


class Items(NamedTuple):
    """The items of those values that are lists of objects."""

    values: Values
    offsets: pa.Array
    is_other: pa.BooleanArray

    def as_lists(self, array: pa.Array) -> pa.Array:
        """Group an array that has an entry for each item."""
        return pa.ListArray.from_arrays(self.offsets, array, mask=self.is_other)


class Values:
    """What each payload holds at one path: None where it has nothing."""

    def __init__(
        self, items: list[Any], children: dict[str, Values] | None = None, *, is_plain: bool = False
    ) -> None:
        """`is_plain` says that the fast decoder read them, so they hold nothing that it loses."""
        self.items, self.is_plain = items, is_plain
        self.kinds = set(map(type, items))
        self.filled = len(items)
        if type(None) in self.kinds:
            self.kinds.remove(type(None))
            self.filled -= items.count(None)
        self._children = children or {}
        self.arrays: dict[object, pa.Array] = {}
        """What has been made of these values, since two views may want the same."""

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The items, with an empty object in place of each one that is not an object."""
        if self.kinds == {dict} and self.filled == len(self.items):
            return self.items
        return [item if type(item) is dict else NOTHING for item in self.items]

    @property
    def elements(self) -> Values:
        """The elements of all the items that are lists."""
        return Values([*chain.from_iterable(item for item in self.items if type(item) is list)])

    @cached_property
    def copy(self) -> Values:
        """Trino takes a list of objects apart by way of JSON text. That respells its numbers, and
        keeps the last value of a repeated key."""
        text = f"[{','.join(json_texts(self.items).fill_null('null').to_pylist())}]"
        try:
            return Values(decode_fast(text), is_plain=True)
        except ValueError:
            text = LONE_SURROGATE.sub(lambda found: found[1] or "?", text)
            return Values(LAST_KEY_DECODER.decode(text), is_plain=True)

    @cached_property
    def listed_objects(self) -> Items:
        fitting = [
            each if type(each) is list and {*map(type, each)} <= ITEM_KINDS else None
            for each in (self if self.is_plain else self.copy).items
        ]
        return Items(
            Values([*chain.from_iterable(filter(None, fitting))], is_plain=True),
            pa.array(accumulate((len(each or ()) for each in fitting), initial=0), pa.int32()),
            pa.array([each is None for each in fitting], pa.bool_()),
        )

    @property
    def unparsed(self) -> bytes:
        """The text of a dense payload's object or list here, if it has one."""
        return bytes(self.items[0].text) if Unparsed in self.kinds else b""

    def with_flat_list(self) -> Values:
        """The same, but with an unparsed list decoded if it holds only strings and integers."""
        return Values(_decode([text])) if FLAT_LIST.fullmatch(text := self.unparsed) else self

    def at(self, path: JsonPath) -> Values:
        values = self
        for step in path:
            values = values.listed_objects.values if step == EACH else values.child(str(step))
        return values

    def child(self, key: str) -> Values:
        if not self.filled:
            return self
        if key not in self._children:
            found = list(map(dict.get, self.objects, repeat(key)))
            if list in self.kinds and INDEX.fullmatch(key):
                for row, item in enumerate(self.items):
                    if type(item) is list and int(key) < len(item):
                        found[row] = item[int(key)]
            self._children[key] = Values(found, is_plain=self.is_plain)
        return self._children[key]


def is_dense(text: bytes) -> bool:
    return len(text) > DENSE_MARKS and sum(map(text.count, b",[{")) > DENSE_MARKS


def slices(payloads: pa.Array | pa.ChunkedArray, paths: Collection[JsonPath]) -> Iterator[Values]:
    """Decode the payloads, a slice at a time. A dense one has values only at the paths."""
    if not len(payloads):
        return
    texts = payloads.cast(pa.large_binary()).fill_null(b"null")
    ends = np.cumsum(pc.binary_length(texts).to_numpy() + ROW_BYTES)
    cuts = np.flatnonzero(np.diff(ends // SLICE_BYTES)) + 1
    for start, stop in pairwise([0, *cuts, len(texts)]):
        some = texts[start:stop].to_pylist()
        # A payload that is longer than a slice starts one, so no other can be dense.
        if is_dense(some[0]):
            yield _outline(Cursor(some.pop(0)), paths)
        if some:
            plain = _decode_fast(some)
            yield Values(plain or _decode_in_parts(some), is_plain=bool(plain))


def _outline(cursor: Cursor, paths: Collection[JsonPath]) -> Values:
    """The value at the cursor and those at the paths below it, with containers left unparsed."""
    if not cursor.is_at_container:
        return Values(_decode([cursor.text[slice(*cursor.skip())]]))
    start, wanted = cursor.at, defaultdict[Step, list[JsonPath]](list)
    for path in filter(None, paths):
        if cursor.text[start] in b"{":
            wanted[str(path[0])].append(path)
        elif INDEX.fullmatch(str(path[0])):
            wanted[int(path[0])].append(path)
    children: dict[str, Values] = {}
    for step in cursor.members():
        if below := wanted.pop(step, None):
            child = _outline(cursor, [path[1:] for path in below])
            children |= {str(path[0]): child for path in below}
        elif wanted:
            cursor.skip()
        else:
            cursor.leave()
            break
    return Values([Unparsed(memoryview(cursor.text)[start : cursor.at])], children)


def _decode(texts: list[bytes]) -> list[Any]:
    return _decode_fast(texts) or _decode_in_parts(texts)


def _decode_in_parts(texts: list[bytes]) -> list[Any]:
    """Narrow down the payloads in which the fast decoder loses something."""
    if len(texts) <= 8:
        return list(map(_decode_exactly, texts))
    size = len(texts) // 8 + 1
    return [found for at in range(0, len(texts), size) for found in _decode(texts[at : at + size])]


def _decode_fast(texts: list[bytes]) -> list[Any] | None:
    try:
        documents = list(map(decode_fast, texts))
        kept = _colons(msgspec.json.encode(documents))
    except ValueError, RecursionError:
        return None
    # A repeated key that was dropped takes its colon with it.
    sent = b" ".join(texts)
    is_whole = kept == _colons(sent) + len(ESCAPED_COLON.findall(sent))
    return documents if is_whole and not NEGATIVE_ZERO.search(sent) else None


def _decode_exactly(text: bytes) -> Any:
    try:
        return EXACT_DECODER.decode(text.decode())
    except ValueError, RecursionError:
        return None


def _colons(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":")))
