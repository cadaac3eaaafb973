"""The formats whose files state their schema, and two of them: Parquet and ORC."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc
import pyarrow.parquet as pq

from hooklake.compactor.arrow import columns_of, from_arrow, to_arrow
from hooklake.files.arrays import fitted
from hooklake.files.formats import BATCH_ROWS, CHUNK_BYTES, FileFormat, ReadOptions
from hooklake.files.hive import check_distinct, hive_type
from hooklake.files.inputs import InputFile
from hooklake.shared.columns import Column, Timestamp, within
from hooklake.shared.errors import InputError


class SelfDescribing(FileFormat):
    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._first: pa.Schema | None = None
        self._types: dict[str, pa.DataType] = {}

    def schema_of(self, file: InputFile) -> pa.Schema:
        raise NotImplementedError

    def read(self, file: InputFile, names: list[str] | None = None) -> Iterator[pa.Table]:
        """With `names`, the other columns may be left out."""
        raise NotImplementedError

    def survey(self, file: InputFile) -> None:
        own = self.schema_of(file)
        check_distinct(own.names)
        types = {name: to_arrow(hive_type(type_)) for name, type_ in columns_of(own)}
        types |= dict.fromkeys(self._too_fine(file, own, types), pa.string())
        self._first = first = self._first or own
        if not own.types == [*types.values()] == first.types or own.names != first.names:
            self.native = None
        for name, type_ in types.items():
            self._types[name] = _wider(self._types.get(name, type_), type_)

    def columns(self) -> Sequence[Column]:
        return [Column(name, hive_type(from_arrow(type_))) for name, type_ in self._types.items()]

    def _too_fine(self, file: InputFile, own: pa.Schema, types: dict[str, pa.DataType]) -> set[str]:
        """The columns that hold a time finer than a microsecond."""
        names = [column.name for column in columns_of(own) if _has_nanoseconds(column)]
        found: set[str] = set()
        for rows in self.read(file, names) if names else ():
            for name in set(names) - found:
                try:
                    fitted(rows[name].combine_chunks(), types[name])
                except pa.ArrowInvalid:
                    found.add(name)
                    if name.lower() not in self.options.types:
                        self.notes.append(f"The column {name!r} is text, to keep its nanoseconds.")
        return found


class Parquet(SelfDescribing):
    native = "PARQUET"

    def schema_of(self, file: InputFile) -> pa.Schema:
        with file.open() as stream:
            return pq.read_schema(stream)

    def read(self, file: InputFile, names: list[str] | None = None) -> Iterator[pa.Table]:
        """Spark and Hive write times as INT96, which has both nanoseconds and the year 9999.

        No unit of Arrow's holds both, so those columns are read in two units.
        """
        with file.open() as stream, file.open() as again:
            coarse, fine = _parquet(stream, "us"), _parquet(again, "ns")
            pairs = zip(coarse.schema_arrow, fine.schema_arrow, strict=True)
            int96 = [field.name for field, other in pairs if field != other]
            for group in range(coarse.num_row_groups):
                finer = fine.iter_batches(BATCH_ROWS, [group], int96)
                for batch in coarse.iter_batches(BATCH_ROWS, [group], names):
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name, nanos in zip(
                        int96, next(finer).columns if int96 else (), strict=True
                    ):
                        columns[name] = _exact_times(name, columns[name], nanos)
                    yield pa.table(columns)


class Orc(SelfDescribing):
    def schema_of(self, file: InputFile) -> pa.Schema:
        with file.open() as stream:
            return pyarrow.orc.ORCFile(stream).schema

    def read(self, file: InputFile, names: list[str] | None = None) -> Iterator[pa.Table]:
        with file.open() as stream:
            orc = pyarrow.orc.ORCFile(stream)
            for stripe in range(orc.nstripes):
                rows = pa.table(orc.read_stripe(stripe, names))
                yield from (rows[at : at + BATCH_ROWS] for at in range(0, len(rows), BATCH_ROWS))


def _parquet(stream: pa.NativeFile, int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream, buffer_size=CHUNK_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )


def _exact_times(name: str, micros: pa.Array, nanos: pa.Array) -> pa.Array:
    """The times in microseconds if that is exact, and otherwise in a form that is."""
    # Far from 1970, nanoseconds wrap around. They do so alike in this cast.
    rounded = micros.cast(nanos.type, safe=False)
    if rounded == nanos:
        return micros
    if pa.types.is_timestamp(micros.type):
        rest = pc.subtract(nanos.cast(pa.int64()), rounded.cast(pa.int64())).cast(pa.string())
        times = pc.replace_substring(micros.cast(pa.string()), " ", "T")
        return pc.binary_join_element_wise(times, pc.ascii_lpad(rest, 3, "0"), "Z", "")
    if nanos.cast(micros.type, safe=False) == micros:
        return nanos
    raise InputError(f"{name!r} nests both nanoseconds and times outside the years 1970 to 2261")


def _has_nanoseconds(column: Column) -> bool:
    return any(isinstance(type_, Timestamp) and type_.nanoseconds for _, type_ in within(column))


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """A type for a column that two files disagree on, which is text if nothing else holds both."""
    schemas = [pa.schema({"column": type_}) for type_ in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowTypeError, pa.ArrowInvalid:
        return pa.string()
