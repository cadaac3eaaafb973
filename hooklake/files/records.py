"""JSON as a table: exact column types from every one of its records, and the rows."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import pyarrow as pa

from hooklake.compactor.typed.arrays import READERS
from hooklake.compactor.typed.decode import EXACT_DECODER, NumberText, RepeatedKey
from hooklake.compactor.typed.documents import Values
from hooklake.compactor.typed.profile import Profile, Profiler
from hooklake.files.formats import JSON, FileFormat, ReadOptions, in_chunks
from hooklake.files.hive import are_field_names, hive_type
from hooklake.files.inputs import InputFile
from hooklake.files.scanner import scan
from hooklake.shared.columns import BIGINT, BOOLEAN, DOUBLE, VARCHAR, Array, Column, ColumnType, Row
from hooklake.shared.errors import InputError
from hooklake.shared.jsonpath import JsonPath, render_path

MAX_DEPTH = 32
MAX_KEYS = 2000
# Trino reads no other compression of JSON lines.
NATIVE_COMPRESSIONS = None, "gzip", "zstd"


class JsonRecords(FileFormat):
    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._profiler = RecordProfiler()
        self.native = "JSON" if options == ReadOptions() else None

    def survey(self, file: InputFile) -> None:
        with file.open() as stream:
            # Trino does not read a byte order mark.
            if stream.read(1) != b"{" or file.compression not in NATIVE_COMPRESSIONS:
                self.native = None
        for records in self._records(file):
            self._profiler.add(Values(records))

    def columns(self) -> Sequence[Column]:
        root, columns = self._profiler.root, []
        for name, profile in root.children.items():
            type_ = exact_type(profile)
            if not is_plain(profile):
                self.native = None
            if root.objects == 1 and profile.elements and profile.elements.objects > 1:
                self.notes.append(
                    f"The table has one row. For a row for each item of {name!r}, "
                    f"register it with --records '{render_path([name])}'."
                )
            if wanted := self.options.types.get(name.lower()):
                type_ = JSON if wanted == JSON or _is_nested(profile) else VARCHAR
            columns.append(Column(name, type_))
        self._row = Row(tuple(columns))
        return [Column(name, hive_type(type_)) for name, type_ in columns]

    def read(self, file: InputFile) -> Iterator[pa.Table]:
        for records in self._records(file):
            try:
                yield pa.Table.from_struct_array(array_as(self._row, Values(records)))
            except RecursionError:
                raise InputError("the JSON is nested too deeply") from None

    def _records(self, file: InputFile) -> Iterator[list[dict[str, Any]]]:
        with scan(file, self.options.encoding) as scanner:
            records = scanner.records(self.options.records)
            yield from in_chunks((_decode(text, line), len(text)) for text, line in records)
            if not scanner.is_lines:
                self.native = None


def _decode(text: bytes, line: int) -> dict[str, Any]:
    if not text.startswith(b"{"):
        raise InputError(f"line {line}: {text[:30].decode(errors='ignore')} is not a JSON object")
    try:
        # Half of a surrogate pair is valid JSON, but no column can hold it. msgspec refuses it.
        if b"\\ud" in text or b"\\uD" in text:
            msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        raise InputError(f"line {line}: {error}") from None
    record: dict[str, Any] = EXACT_DECODER.decode(text.decode())
    return record


class RecordProfiler(Profiler):
    """Leaves out the keys of a nested object that no row can hold, and marks that it did."""

    def descends(self, path: JsonPath, container: type) -> bool:
        return len(path) < MAX_DEPTH

    def admits(self, profile: Profile, path: JsonPath, key: str) -> bool:
        is_repeated = isinstance(key, RepeatedKey)
        if not is_repeated and len(profile.children) < MAX_KEYS:
            return True
        if path:
            profile.skipped_keys = True
            return False
        if is_repeated:
            raise InputError(f"{str(key)!r} appears twice in one record: keep one")
        raise InputError(f"the records have over {MAX_KEYS:,} keys: nest some in an object")


def exact_type(profile: Profile) -> ColumnType:
    """The type that holds every value. The order of the records does not change it."""
    kinds, children = set(profile.kinds), profile.children
    if kinds == {"object"} and not profile.skipped_keys and are_field_names(children):
        return Row(tuple(Column(key, exact_type(child)) for key, child in children.items()))
    if kinds == {"list"} and profile.elements:
        return Array(exact_type(profile.elements))
    if _is_nested(profile):
        return JSON
    if kinds == {"boolean"}:
        return BOOLEAN
    if kinds and kinds <= {"integer", "long"}:
        return BIGINT
    if kinds - {"integer"} == {"fraction"} and not profile.overflows_double:
        return DOUBLE
    return VARCHAR


def is_plain(profile: Profile) -> bool:
    """Whether every value has its column's own JSON type, so that any reader agrees on it."""
    if (type_ := exact_type(profile)).members:
        return all(map(is_plain, filter(None, [*profile.children.values(), profile.elements])))
    return type_ not in (VARCHAR, JSON) or profile.kinds.keys() <= {"text"}


def array_as(type_: ColumnType, values: Values) -> pa.Array:
    if type_ == JSON:
        return pa.array([None if item is None else _json(item) for item in values.items], "string")
    if not type_.members:
        return READERS[type_.sql.lower()](values)
    nulls = pa.array([item is None for item in values.items], pa.bool_())
    if isinstance(type_, Array):
        ends = pa.array(accumulate((len(item or ()) for item in values.items), initial=0), "int32")
        return pa.ListArray.from_arrays(ends, array_as(type_.element, values.elements), mask=nulls)
    fields = {name: array_as(inner, values.child(name)) for name, inner in type_.members}
    return pa.StructArray.from_arrays([*fields.values()], [*fields], mask=nulls)


def _json(value: object) -> bytes:
    """JSON text that keeps every digit of a number and every value of a repeated key."""
    match value:
        case dict():
            pairs = [b"%b:%b" % (_json(str(key)), _json(item)) for key, item in value.items()]
            return b"{%b}" % b",".join(pairs)
        case list():
            return b"[%b]" % b",".join(map(_json, value))
        case NumberText():
            return value
    return msgspec.json.encode(value)


def _is_nested(profile: Profile) -> bool:
    return "object" in profile.kinds or "list" in profile.kinds
