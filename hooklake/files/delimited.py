"""CSV as spreadsheets save it: any separator, title lines, blank rows, local spellings."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hooklake.files.cells import Cells, keep_different
from hooklake.files.formats import MAX_RECORD_BYTES, FileFormat, ReadOptions
from hooklake.files.hive import check_distinct
from hooklake.files.inputs import InputFile
from hooklake.shared.columns import Column
from hooklake.shared.errors import InputError

SEPARATORS = ",;\t|"
HEAD_CHARACTERS = 2**17
INDEX_COLUMN = "column_1"


class CsvLayout(NamedTuple):
    separator: str
    skipped_lines: int
    names: list[str]


class Csv(FileFormat):
    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._columns: dict[str, Cells] = {}
        self._layouts: dict[InputFile, CsvLayout] = {}

    def survey(self, file: InputFile) -> None:
        layout = self._layouts[file] = _layout(file, self.options.encoding)
        for name in filter(None, layout.names):
            cells = Cells(name, self.options, points_may_group=layout.separator == ";")
            self._columns.setdefault(name, cells)
        last = None
        for rows in self._text(file):
            for name in rows.column_names:
                self._columns[name].add(rows[name].combine_chunks())
            last = rows[0][-1].as_py()
        is_total = re.fullmatch(r"(?i)(grand )?(total|sum)s?:?", last or "")
        if is_total and self.options.footer_rows is None:
            raise InputError(
                f"its last row, {last!r}, may add up the others: "
                "pass --footer-rows 1 to leave it out, or --footer-rows 0 to keep it"
            )

    def columns(self) -> Sequence[Column]:
        columns = self._columns.values()
        for cells in columns:
            cells.decide()
        keep_different(columns, (rows for file in self._layouts for rows in self._text(file)))
        self.notes = [cells.note for cells in columns if cells.note]
        return [Column(cells.name, cells.type) for cells in columns]

    def read(self, file: InputFile) -> Iterator[pa.Table]:
        for rows in self._text(file):
            yield pa.table(
                {
                    name: self._columns[name].read(rows[name].combine_chunks())
                    for name in rows.column_names
                }
            )

    def _text(self, file: InputFile) -> Iterator[pa.Table]:
        """The rows between the header and the footer."""
        to_skip, held = self.options.header_rows - 1, None
        for rows in self._filled_rows(file, self._layouts[file]):
            rows, to_skip = rows[to_skip:], max(0, to_skip - len(rows))
            rows = pa.concat_tables([held, rows]) if held else rows
            end = max(0, len(rows) - (self.options.footer_rows or 0))
            held = rows[end:]
            if end:
                yield rows[:end]

    def _filled_rows(self, file: InputFile, layout: CsvLayout) -> Iterator[pa.Table]:
        """The rows that are not blank, trimmed, with null for an empty cell."""
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f"{layout.separator} \t\r\x1a`"):
                ragged.append(f"{row.text[:60]!r} has {row.actual_columns} cells")
            return "skip"

        positions = [str(position) for position in range(len(layout.names))]
        with file.open() as stream:
            for batch in pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_RECORD_BYTES // 8,
                    skip_rows=layout.skipped_lines,
                    column_names=positions,
                    encoding=self.options.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
            ):
                if ragged:
                    break
                if len(rows := _without_filler(pa.table(batch), layout.names)):
                    yield rows
        if ragged:
            raise InputError(f"the row {ragged[0]}, and the header {len(positions)}: mend it")


def _without_filler(rows: pa.Table, names: list[str]) -> pa.Table:
    """Less blank rows, the header where it is repeated, and empty columns with no name."""
    trimmed = [pc.utf8_trim_whitespace(cells) for cells in rows.columns]
    empty = [pc.equal(cells, "") for cells in trimmed]
    is_header = reduce(pc.and_, map(pc.equal, trimmed, names, strict=True))
    for position, name in enumerate(names):
        if not name and not pc.all(empty[position], min_count=0).as_py():
            raise InputError(f"column {position + 1} has values and no name: give it one")
    columns = {
        name: pc.if_else(is_empty, None, cells)
        for name, cells, is_empty in zip(names, trimmed, empty, strict=True)
        if name
    }
    return pa.table(columns).filter(pc.invert(pc.or_(reduce(pc.and_, empty), is_header)))


def _layout(file: InputFile, encoding: str) -> CsvLayout:
    with file.text(encoding) as stream:
        lines = io.StringIO(stream.read(HEAD_CHARACTERS)).readlines()
    layouts = [_layout_by(separator, lines) for separator in SEPARATORS]
    if not (found := [each for each in layouts if each]):
        raise InputError("it is empty")
    layout = max(found, key=lambda each: each[0])[1]
    check_distinct(names := [name for name in layout.names if name])
    if all(re.fullmatch(r"[-\d.,/: ]+", name) for name in names):
        raise InputError(
            f"its first row starts with {names[0]!r}: add a header with the columns' names"
        )
    return layout


def _layout_by(separator: str, lines: list[str]) -> tuple[tuple[bool, int, int], CsvLayout] | None:
    """How well the separator fits, and the header under it."""
    reader, rows = csv.reader(lines, delimiter=separator), []
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not re.fullmatch(r"sep=.?", row[0]):
            rows.append((reader.line_num, cells))
    if not rows:
        return None
    # A title fills one cell, or too few to name the columns that have values.
    used = len({position for _, cells in rows for position, cell in enumerate(cells) if cell})
    least = 1 if used == 1 else max(2, (used + 1) // 2)
    line, names = next((row for row in rows if sum(map(bool, row[1])) >= least), rows[0])
    # pandas and R write their index in a first column that has no name.
    if not names[0] and all(names[1:]) and any(cells[0] for at, cells in rows if at > line):
        names = [INDEX_COLUMN, *names[1:]]
    alike = sum(len(cells) == len(names) for at, cells in rows if at >= line)
    # Prose in one column may have the odd comma.
    splits = (
        len(names) > 1
        and alike * 2 > sum(at >= line for at, _ in rows)
        and (line == rows[0][0] or alike > 1)
    )
    return (splits, alike, len(names)), CsvLayout(separator, line, names)
