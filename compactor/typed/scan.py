"""One pass over a chunk of payloads."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from hooklake.compactor.arrow import to_arrow
from hooklake.compactor.typed.arrays import array_of
from hooklake.compactor.typed.documents import slices
from hooklake.compactor.typed.survey import Survey
from hooklake.shared.typed.schema import Field

# Columns of JSON text can hold one another, so an event's values may be many times its own size.
MAX_STORED_BYTES = 48 * 2**20
MAX_STORED_COMMAS = 10**6


class TooWide(Exception):
    """The values of an event are too large to store beside its payload."""


@dataclass
class ScannedColumn:
    array: pa.Array
    has_mismatches: bool
    kinds: set[type]
    """The Python types of the values at the field's path, whether or not they fit."""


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
def scan(
    fields: Iterable[Field],
    payloads: pa.Array,
    survey: Survey | None = None,
    *,
    to_store: bool = False,
) -> dict[int, ScannedColumn]:
    """Read the fields, by id, and show the survey every payload on the way.

    With `to_store`, raise TooWide in place of reading an event that would cost too much.
    """
    pieces: dict[Field, list[pa.Array]] = {field: [] for field in fields}
    readings = {field.id: ScannedColumn(None, False, set()) for field in pieces}
    paths = [field.path for field in pieces]
    for documents in slices(payloads, paths) if pieces or survey else ():
        size = 0
        for field, arrays in pieces.items():
            values, reading = documents.at(field.path), readings[field.id]
            if (
                to_store
                and field.takes_containers
                and values.unparsed.count(b",") > MAX_STORED_COMMAS
            ):
                raise TooWide
            arrays.append(array := array_of(field, values))
            if to_store and (size := size + array.get_total_buffer_size()) > MAX_STORED_BYTES:
                raise TooWide
            reading.has_mismatches |= len(array) - array.null_count < values.filled
            reading.kinds |= values.kinds
        if survey:
            survey.add(documents)
    for field, arrays in pieces.items():
        whole = pa.concat_arrays(arrays) if arrays else pa.nulls(0, to_arrow(field.type))
        readings[field.id].array = whole
        arrays.clear()
    return readings


def extract(
    fields: Iterable[Field], payloads: pa.Array, *, to_store: bool = False
) -> dict[str, pa.Array]:
    """The fields' values in each payload, by stored name."""
    fields = list(fields)
    readings = scan(fields, payloads, to_store=to_store)
    return {field.stored: readings[field.id].array for field in fields}
