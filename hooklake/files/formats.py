"""What every format's reader does, what a user can tell it, and the reader of plain text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from hooklake.files.inputs import InputFile
from hooklake.shared.columns import (
    TIMESTAMP,
    VARBINARY,
    VARCHAR,
    Column,
    ColumnType,
    Decimal,
    Scalar,
    Text,
)
from hooklake.shared.errors import InputError
from hooklake.shared.jsonpath import JsonPath, parse_path
from hooklake.shared.type_parser import parse_type

CHUNK_BYTES = 2**20
MAX_RECORD_BYTES = 32 * 2**20
BATCH_ROWS = 8192
JSON = Text("json")


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say where a file does not."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    day_first: bool | None = None
    header_rows: int = 1
    footer_rows: int | None = None
    records: JsonPath | None = None
    """Where each JSON value or each row holds its records."""
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    """The types that are not to be inferred, by each column's name in lower case."""


class FileFormat:
    """Infers columns from all of its files, and then reads each file."""

    native: str | None = None
    """The Hive format under which engines read the surveyed files as they are, if any."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.notes: list[str] = []
        """What a user may not expect about the columns."""

    def survey(self, file: InputFile) -> None:
        """Learn what the file holds."""

    def columns(self) -> Sequence[Column]:
        """Call this once, when every file has been surveyed. Hive can hold all of the types."""
        raise NotImplementedError

    def read(self, file: InputFile) -> Iterator[pa.Table]:
        """A chunk may lack a column, or hold it in the file's own type."""
        raise NotImplementedError


class PlainText(FileFormat):
    def columns(self) -> Sequence[Column]:
        return [Column("line", VARCHAR)]

    def read(self, file: InputFile) -> Iterator[pa.Table]:
        for lines in in_chunks((line, len(line)) for line in self._lines(file)):
            yield pa.table({"line": [line.removesuffix("\n") for line in lines]})

    def _lines(self, file: InputFile) -> Iterator[str]:
        with file.text(self.options.encoding) as stream:
            while line := stream.readline(MAX_RECORD_BYTES):
                if len(line) == MAX_RECORD_BYTES:
                    raise InputError(f"a line is over {MAX_RECORD_BYTES >> 20} MiB")
                yield line


def in_chunks[T](sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Gather items, each given with its size, into lists of about `CHUNK_BYTES`."""
    chunk, total = [], 0
    for item, size in sized:
        chunk.append(item)
        if (total := total + size) >= CHUNK_BYTES:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def parse_types(settings: Iterable[str] | None) -> dict[str, ColumnType]:
    """Read settings of the form `NAME=TYPE`."""
    types = {}
    for setting in settings or ():
        name, _, written = setting.lower().rpartition("=")
        type_ = parse_type(written) if name else None
        is_scalar = isinstance(type_, Scalar | Decimal) and type_ != VARBINARY
        if not type_ or not (is_scalar or type_ in (TIMESTAMP, JSON)):
            raise InputError(
                f"cannot use {setting!r}: write NAME=TYPE, with a type such as varchar, boolean, "
                "bigint, double, decimal(12,2), date, timestamp or json"
            )
        types[name.strip()] = type_
    return types


def parse_records(text: str | None) -> JsonPath | None:
    if text is None:
        return None
    try:
        path = parse_path(text.removesuffix("[*]"))
    except ValueError as error:
        raise InputError(f"--records: {error}") from None
    if not all(isinstance(step, str) for step in path):
        raise InputError(f"--records: {text} must lead by names alone, as $.data does")
    return path
