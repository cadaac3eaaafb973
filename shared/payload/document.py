"""Checking JSON text and picking values out of it, without building the document."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from hooklake.shared.errors import Unreadable
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.payload.limits import MAX_EVENTS, Limits
from hooklake.shared.payload.spans import find_spans

MAX_DEPTH = 512

# A number with a fraction, and a boolean, come as their text. Objects and lists come as None.
type Value = str | int | None

_TOO_DEEP = f"the JSON is nested over {MAX_DEPTH} levels deep"
_FAILURES = (msgspec.DecodeError, RecursionError, UnicodeError)
_SURROGATE = re.compile(rb"\\(?=u[dD][89a-fA-F][0-9a-fA-F]{2})")
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{"))
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_UP_AND_DOWN = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_skim = msgspec.json.Decoder(Raw).decode


def storable(text: str) -> str:
    """The text with each half of a surrogate pair spelled out, since UTF-8 has no bytes for it."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def checked(text: bytes) -> bytes:
    """Raise Unreadable unless the text is JSON. Returns it in a form that msgspec reads.

    JSON allows the escape of half a surrogate pair and msgspec does not, so the backslash of such
    an escape is swapped for the byte FF, which UTF-8 never uses.
    """
    try:
        text.decode()
        try:
            _skim(text)
        except msgspec.DecodeError:
            text = _SURROGATE.sub(b"\xff", text.replace(b"\\\\", b"\xff\xff"))
            _skim(text)
    except UnicodeError:
        raise Unreadable("the body is not valid UTF-8") from None
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except msgspec.DecodeError as error:
        reason = str(error).removeprefix("JSON is malformed: ").lower()
        raise Unreadable(f"the body is not JSON: {reason if text else 'it is empty'}") from None
    return text


def is_json(text: bytes) -> bool:
    try:
        checked(text)
    except Unreadable:
        return False
    return True


def check_depth(text: bytes) -> None:
    if len(text.translate(None, _ALL_BUT_OPENERS)) <= MAX_DEPTH:
        return
    plain = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = plain.translate(_UP_AND_DOWN, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    moves = re.sub(rb'"[^"]*"', b"", structure)
    if max(accumulate(memoryview(moves).cast("b"), initial=0)) > MAX_DEPTH:
        raise Unreadable(_TOO_DEEP)


class PathExtractor:
    """Takes the values at some paths, in the same pass that checks the syntax."""

    def __init__(self, paths: Sequence[JsonPath]) -> None:
        self._each = [_compile([path], Raw, Raw()) for path in paths]
        self._all = _compile(paths, Value, None) if paths and _fit_together(paths) else None

    def extract(self, text: bytes) -> Sequence[Value]:
        if self._all:
            try:
                return self._all(text)
            except _FAILURES:
                pass  # Either it is not JSON, or it has another shape than the paths suppose.
        return _LazyValues(self._each, checked(text))


class _LazyValues(Sequence[Value]):
    """Takes a pass over the text for each value that is asked for, which are usually few."""

    def __init__(self, takes: Sequence[_Take], text: bytes) -> None:
        self._takes, self._text = takes, text

    def __len__(self) -> int:
        return len(self._takes)

    def __getitem__(self, slot: Any) -> Any:
        return _value(self._takes[slot], self._text)


class Splitter:
    """Takes the elements of the list at a path, each as it was written."""

    def __init__(self, path: JsonPath) -> None:
        self.path = path
        self._elements = _compile([path], list[Raw], None)
        self._whole = _compile([path], Raw, Raw())
        self._names = [msgspec.json.encode(step) for step in path if isinstance(step, str)]

    def split(self, text: bytes, limits: Limits) -> list[bytes] | None:
        """None if there is no list at the path."""
        # msgspec cannot stop early in a vast list, and keeps only the last of a repeated key.
        vast = len(text) > 2 * MAX_EVENTS and text.count(b",") > 2 * MAX_EVENTS
        if not vast and all(text.count(name) == 1 for name in self._names):
            try:
                (elements,) = self._elements(text)
                return None if elements is None else [*map(bytes, limits.counted(elements))]
            except _FAILURES:
                pass
        if not _raw(self._whole, checked(text)).startswith(b"["):
            return None
        return [
            text[slice(*span)] for span in limits.counted(find_spans(text, [(*self.path, ...)]))
        ]


_Take = Callable[[bytes], Sequence[Any]]


def _raw(take: _Take, text: bytes) -> bytes:
    try:
        return bytes(take(text)[0]).replace(b"\xff", b"\\")
    except _FAILURES:
        return b""


def _value(take: _Take, text: bytes) -> Value:
    raw = _raw(take, text)
    if raw.startswith(b'"'):
        return storable(json.loads(raw))
    return None if raw[:1] in b"[{n" else raw.decode()


def _fit_together(paths: Sequence[JsonPath]) -> bool:
    """Whether one document could hold a value at each of the paths."""
    roles: dict[JsonPath, type] = {}
    return all(
        roles.setdefault(path[:depth], role) is role
        for path in paths
        for depth, role in enumerate([*map(type, path), object])
    )


def _compile(paths: Sequence[JsonPath], leaf: Any, absent: object) -> _Take:
    """A decoder into Structs that have a field for each step, and so skip everything else."""
    names: dict[JsonPath, str] = {}

    def shape(at: JsonPath) -> tuple[Any, object]:
        if at in paths:
            return leaf, absent
        steps = [*dict.fromkeys(path[len(at)] for path in paths if path[: len(at)] == at)]
        fields: list[Any] = []
        if positions := [step for step in steps if isinstance(step, int)]:
            for position in range(max(positions) + 1):
                wanted = shape((*at, position)) if position in positions else (Raw, None)
                fields.append((names.setdefault((*at, position), f"f{position}"), *wanted))
        else:
            for number, step in enumerate(steps):
                kind, default = shape((*at, step))
                field = msgspec.field(default=default, name=str(step))
                fields.append((names.setdefault((*at, step), f"f{number}"), kind, field))
        struct = msgspec.defstruct("At", fields, array_like=bool(positions), frozen=True, gc=False)
        return struct, struct()

    decode = msgspec.json.Decoder(shape(())[0]).decode
    if () in paths:
        return lambda text: [decode(text)] * len(paths)
    get = attrgetter(*(".".join(names[p[: n + 1]] for n in range(len(p))) for p in paths))
    if len(paths) == 1:
        return lambda text: (get(decode(text)),)
    return lambda text: get(decode(text))
