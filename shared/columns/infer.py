"""Column types from every one of a file's JSON records, and the records as those types."""

import json
import math
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from shared.columns.decode import EXACT, Numeral, RepeatedKey, scalar_text
from shared.columns.model import BIGINT, BOOLEAN, DOUBLE, VARCHAR, Array, Column, ColumnType, Row
from shared.errors import InputError

MAX_DEPTH = 32
MAX_KEYS = 2000
CONTAINERS: dict[type, str] = {dict: "an object", list: "a list"}


class SecondValue(InputError):
    """More follows the first JSON value."""


class TooDeep(InputError):
    """Objects and lists are nested past `MAX_DEPTH`."""

    def __init__(self) -> None:
        super().__init__(f"the JSON is nested over {MAX_DEPTH} levels deep")


class ShapeConflict(InputError):
    """One key holds two of: an object, a list, a scalar."""


def decode_record(text: str) -> dict[str, Any]:
    try:
        record = EXACT.decode(text)
    except RecursionError:
        raise TooDeep from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data":
            raise SecondValue("a second value follows the first: give one a line") from None
        raise InputError(
            f"not JSON ({getattr(error, 'msg', error)}): give one object a line"
        ) from None
    if type(record) is not dict:
        raise InputError("not a JSON object: give one object a line")
    return record


class Shape:
    """What one path has held. Adding only ever widens it, so the order of records is no matter."""

    def __init__(self, path: str = "", depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise TooDeep
        self._path, self._depth = path, depth
        self._kinds: set[type] = set()
        self._outgrows_bigint = self._outgrows_double = False
        self._keys: dict[str, Shape] = {}
        self._elements: Shape | None = None

    def add(self, values: Iterable[Any]) -> None:
        present = [value for value in values if value is not None]
        self._kinds.update(map(type, present))
        if len(self._kinds) > 1 and self._kinds & {dict, list}:
            shapes = {CONTAINERS.get(kind, "a scalar") for kind in self._kinds}
            raise ShapeConflict(f"{self._path!r} holds both {' and '.join(sorted(shapes))}")
        if dict in self._kinds:
            self._add_objects(present)
        elif list in self._kinds:
            self._elements = self._elements or Shape(f"{self._path}[]", self._depth + 1)
            self._elements.add(chain.from_iterable(present))
        elif self._kinds & {int, Numeral}:
            integers = [0, *(each for each in present if type(each) is int)]
            least, most = min(integers), max(integers)
            self._outgrows_bigint |= least < -(2**63) or most >= 2**63
            self._outgrows_double |= max(-least, most) > 2**53 or any(
                math.isinf(float(each)) for each in present if type(each) is Numeral
            )

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column(key, shape.type) for key, shape in self._keys.items())

    @property
    def type(self) -> ColumnType:
        if self._keys:
            return Row(self.columns)
        if self._elements:
            return Array(self._elements.type)
        if self._kinds == {bool}:
            return BOOLEAN
        if self._kinds == {int} and not self._outgrows_bigint:
            return BIGINT
        if self._kinds - {int} == {Numeral} and not self._outgrows_double:
            return DOUBLE
        return VARCHAR

    @property
    def is_plain(self) -> bool:
        """Whether every value has its column's own JSON type, so that any reader agrees on it."""
        inner = [*self._keys.values(), *filter(None, [self._elements])]
        as_text = self.type == VARCHAR and self._kinds - {str}
        return not as_text and all(shape.is_plain for shape in inner)

    def conform(self, values: list[Any]) -> list[Any]:
        """The values as Python objects of `type`."""
        if self.is_plain and self.type in (BOOLEAN, BIGINT, VARCHAR):
            return values
        if self._keys:
            objects = [value or {} for value in values]
            columns = [
                shape.conform([each.get(key) for each in objects])
                for key, shape in self._keys.items()
            ]
            rows = zip(values, zip(*columns, strict=True), strict=True)
            return [None if value is None else row for value, row in rows]
        if self._elements:
            elements = iter(self._elements.conform([*chain.from_iterable(filter(None, values))]))
            return [value and list(islice(elements, len(value))) for value in values]
        if self.type == DOUBLE:
            return [None if value is None else float(value) for value in values]
        return ["{}" if value == {} else scalar_text(value) for value in values]

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        members: dict[str, list[Any]] = {}
        for each in objects:
            for key, value in each.items():
                members.setdefault(key, []).append(value)
        for key, values in members.items():
            path = f"{self._path}.{key}" if self._path else str(key)
            if isinstance(key, RepeatedKey):
                raise InputError(f"{path!r} appears twice in one object: keep one")
            if key not in self._keys:
                if len(self._keys) == MAX_KEYS:
                    raise InputError(f"{path!r} is one of over {MAX_KEYS:,} keys: make them a list")
                self._keys[key] = Shape(path, self._depth + 1)
            self._keys[key].add(values)
