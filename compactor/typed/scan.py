"""One pass over a chunk of payloads."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hooklake.compactor.arrow import to_arrow
from hooklake.compactor.typed.arrays import array_of, times_in
from hooklake.compactor.typed.decode import NumberText
from hooklake.compactor.typed.documents import Values, is_dense, slices
from hooklake.compactor.typed.survey import Survey
from hooklake.shared.jsonpath import EACH, JsonPath
from hooklake.shared.typed.patterns import DOUBLE_INTEGER_BOUND, TIMES
from hooklake.shared.typed.schema import Field
from hooklake.shared.typed.table_builder import Fit

# Columns of JSON text can hold one another, so an event's values may be many times its own size.
MAX_STORED_BYTES = 48 * 2**20
MAX_STORED_COMMAS = 10**6
POINTER_BYTES = 8


class TooWide(Exception):
    """The values of an event are too large to store beside its payload."""


class ScannedColumn(NamedTuple):
    array: pa.Array
    fit: Fit


class Scanner:
    """Reads some fields from each slice of payloads that it is given, and shows it to a survey.

    With `to_store`, it raises TooWide in place of reading an event that would cost too much.
    """

    def __init__(
        self, fields: Iterable[Field], survey: Survey | None = None, *, to_store: bool = False
    ) -> None:
        self.survey = survey
        self.columns = [_Column(field) for field in fields]
        self._to_store = to_store

    def add(self, documents: Values) -> None:
        size = 0
        for column in self.columns:
            if self._to_store and column.field.takes_containers:
                _check_size(column.field, documents.at(column.field.path).unparsed)
            size += column.add(documents)
            if self._to_store and size > MAX_STORED_BYTES:
                raise TooWide
        if self.survey:
            self.survey.add(documents)

    def results(self) -> dict[int, ScannedColumn]:
        """By the fields' ids."""
        arrays = {column: column.joined() for column in self.columns}
        # Each call compiles regular expressions, so all the times of a type are parsed in one.
        for declared in TIMES:
            if timed := [each for each in self.columns if each.unparsed_type == declared]:
                times = times_in(declared, pa.concat_arrays([arrays[each] for each in timed]))
                length = len(times) // len(timed)
                arrays |= {each: times.slice(at * length, length) for at, each in enumerate(timed)}
        return {column.field.id: column.result(array) for column, array in arrays.items()}


class _Column:
    def __init__(self, field: Field) -> None:
        self.field = self._read_as = field
        self.unparsed_type = None
        self._lists = [field.path[:at] for at, step in enumerate(field.path) if step == EACH]
        if field.declared in TIMES and field.sibling_of is None and not self._lists:
            self.unparsed_type, self._read_as = field.declared, replace(field, declared="varchar")
        self._arrays: list[pa.Array] = []
        self._filled = 0
        self._has_fractions = False

    def add(self, documents: Values) -> int:
        """Return the memory that this took."""
        values = documents.at(self.field.path)
        array = array_of(self._read_as, values)
        self._filled += values.filled
        self._has_fractions |= NumberText in values.kinds
        for path in reversed(self._lists):
            array = documents.at(path).listed_objects.as_lists(array)
        self._arrays.append(array)
        return int(array.get_total_buffer_size()) + POINTER_BYTES * len(values.items)

    def joined(self) -> pa.Array:
        field, arrays, self._arrays = self._read_as, self._arrays, []
        if not arrays:
            return pa.nulls(0, to_arrow(field.type if field.members else field.stored_type))
        return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)

    def result(self, array: pa.Array) -> ScannedColumn:
        values = array
        for _ in self._lists:
            values = values.flatten()
        has_mismatches = len(values) - values.null_count < self._filled
        is_long = self.field.may_widen and _has_long_integers(values)
        return ScannedColumn(array, Fit(has_mismatches, self._has_fractions, is_long))


def _check_size(field: Field, unparsed: bytes) -> None:
    if unparsed.count(b",") > MAX_STORED_COMMAS or (
        field.declared == "rows" and is_dense(unparsed)
    ):
        raise TooWide


def _has_long_integers(numbers: pa.Array) -> bool:
    extremes = pc.min_max(numbers).as_py().values()
    return any(abs(extreme or 0) >= DOUBLE_INTEGER_BOUND for extreme in extremes)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Decoded JSON has no cycles, and looking for them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def feed(payloads: pa.Array, *scanners: Scanner) -> None:
    """Decode the payloads once for all the scanners."""
    paths: list[JsonPath] = [each.field.path for scanner in scanners for each in scanner.columns]
    if paths or any(scanner.survey for scanner in scanners):
        for documents in slices(payloads, paths):
            for scanner in scanners:
                scanner.add(documents)


def scan(
    fields: Iterable[Field], payloads: pa.Array, *, to_store: bool = False
) -> dict[int, ScannedColumn]:
    feed(payloads, scanner := Scanner(fields, to_store=to_store))
    return scanner.results()


def extract(fields: Iterable[Field], payloads: pa.Array) -> dict[str, pa.Array]:
    """The fields' values in each payload, by stored name."""
    fields = list(fields)
    scanned = scan(fields, payloads)
    return {field.stored: scanned[field.id].array for field in fields}
