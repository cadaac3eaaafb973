"""Some files of one format, read as one table. `register` and `import` both read through this."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from hooklake.compactor.arrow import to_arrow
from hooklake.files.arrays import as_texts
from hooklake.files.avro import Avro
from hooklake.files.cells import Cells
from hooklake.files.columnar import Orc, Parquet
from hooklake.files.delimited import Csv
from hooklake.files.formats import JSON, FileFormat, PlainText, ReadOptions
from hooklake.files.hive import hive_type
from hooklake.files.inputs import InputFile
from hooklake.files.records import JsonRecords
from hooklake.output import note, progress
from hooklake.shared.columns import Column
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import InputError

FORMATS: dict[str, type[FileFormat]] = {
    "json": JsonRecords,
    "csv": Csv,
    "parquet": Parquet,
    "orc": Orc,
    "avro": Avro,
    "text": PlainText,
}
ALIASES = {
    "jsonl": "json",
    "ndjson": "json",
    "tsv": "csv",
    "pq": "parquet",
    "txt": "text",
    "log": "text",
}
# A file whose name does not tell its format may start with one of these.
STARTS = {b"PAR1": "parquet", b"ORC": "orc", b"Obj\x01": "avro", b"{": "json", b"[": "json"}


def kind_of(files: Sequence[InputFile], given: str | None, *, otherwise: str | None = None) -> str:
    """`otherwise` is the kind of a file that is plain text or does not tell."""
    kinds = {ALIASES.get(given, given)} if given else set(map(_kind_of, files))
    if otherwise and not given:
        kinds = {kind if kind in FORMATS and kind != "text" else otherwise for kind in kinds}
    if len(kinds) > 1 or not kinds <= FORMATS.keys():
        found = f"is of the kind {' and '.join(map(repr, sorted(kinds)))}"
        raise InputError(
            f"the input {found if any(kinds) else 'does not tell its format'}: "
            f"pass --as with one of {', '.join(FORMATS)}"
        )
    return kinds.pop()


def _kind_of(file: InputFile) -> str:
    if (kind := ALIASES.get(file.suffix[1:], file.suffix[1:])) in FORMATS:
        return kind
    with file.named_in_errors(), file.open() as stream:
        head = stream.read(4)
    return next((each for start, each in STARTS.items() if head.startswith(start)), kind)


class Dataset:
    def __init__(self, files: Sequence[InputFile], kind: str, options: ReadOptions) -> None:
        self.files, self._options, self._format = files, options, FORMATS[kind](options)
        self._retyped: dict[str, Cells] = {}

    @property
    def native(self) -> str | None:
        """The Hive format under which engines read the files as they are, if any."""
        return None if self._options.types else self._format.native

    def survey(self) -> list[Column]:
        """Learn the columns from all the files. Call this before `read`."""
        with progress("Reading", sum(file.size for file in self.files)) as advance:
            for each in self.files:
                with each.counted(advance).named_in_errors() as file:
                    self._format.survey(file)
            columns, types = self._format.columns(), self._options.types
        names = [column.name.lower() for column in columns]
        for name in types.keys() - names:
            raise InputError(f"there is no column {name!r}{suggestion(name, names)}")
        for message in dict.fromkeys(self._format.notes):
            note(message)
        options = replace(self._options, decimal=self._options.decimal or ".")
        self._retyped = {name: Cells(name, options) for name, _ in columns if name.lower() in types}
        return [Column(name, hive_type(types.get(name.lower(), own))) for name, own in columns]

    def read(self, file: InputFile) -> Iterator[pa.Table]:
        """A chunk may lack a column, or hold it in the file's own type."""
        for rows in self._format.read(file):
            for name in self._retyped.keys() & rows.column_names:
                values = self._in_chosen_type(name, rows[name].combine_chunks())
                rows = rows.set_column(rows.column_names.index(name), name, values)
            yield rows

    def _in_chosen_type(self, name: str, values: pa.Array) -> pa.Array:
        type_, cells = self._options.types[name.lower()], self._retyped[name]
        if values.type == (pa.json_() if type_ == JSON else to_arrow(type_)):
            return values
        cells.add(texts := as_texts(values))
        cells.decide()
        return cells.read(texts)
