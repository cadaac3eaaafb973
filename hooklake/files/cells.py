"""A column of text as a column of values, in the one spelling that all of its cells share."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.arrow import to_arrow
from hooklake.files.formats import JSON, ReadOptions
from hooklake.files.spellings import SHORT_YEAR, SPELLINGS, Spelling, spellings_of
from hooklake.shared.columns import DOUBLE, VARCHAR, ColumnType
from hooklake.shared.errors import InputError

# This matches a typeset minus, and an amount as accountants write a loss: (3.75) or 3.75-.
NEGATIVE = r"^(?:\x{2212}(.*)|\((.*[.,]\d+)\)|(.*[.,]\d+)-)$"
# In a column that a user calls a number, (4) and 4- are losses too, and not footnotes or ranges.
ANY_NEGATIVE = r"^(?:\x{2212}(.*)|\((.+)\)|(.+)-)$"
CURRENCY = r" ?\p{Sc} ?"
# These mean no value, in a column whose other cells are not text.
PLACEHOLDERS = pa.array(
    ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "-", "\\N"]
)
NUMBER = r"^-?(?:0|[1-9]\d*)(?:[.,]\d+)*$"
NUMERALS = pa.schema({"position": pa.int32(), "value": pa.float64(), "digits": pa.string()})


class Cells:
    """Give it all of a column's cells with `add`, call `decide`, and then `read` them."""

    def __init__(self, name: str, options: ReadOptions, *, points_may_group: bool = False) -> None:
        """With `points_may_group`, 1.234 is not taken for a fraction without evidence."""
        self.name, self._points_may_group = name, points_may_group
        self.chosen_type = options.types.get(name.lower())
        self.note: str | None = None
        self._example: str | None = None
        self._has_short_years = not self.chosen_type
        self._spellings = [
            spelling
            for spelling in (spellings_of(self.chosen_type) if self.chosen_type else SPELLINGS)
            if None in (spelling.decimal, options.decimal) or spelling.decimal == options.decimal
            if None in (spelling.day_first, options.day_first)
            or spelling.day_first == options.day_first
        ]
        self._disputes: dict[tuple[Spelling, Spelling], str] = {}

    @property
    def type(self) -> ColumnType:
        return self._spellings[0].type if self._spellings else VARCHAR

    def add(self, cells: pa.Array) -> None:
        if not (self._spellings or self._has_short_years):
            return
        if not len(cells := self._bare(cells).drop_null()):
            return
        self._has_short_years &= pc.all(pc.match_substring_regex(cells, SHORT_YEAR)).as_py()
        readings = self._readings(cells)
        if self._spellings and not readings:
            self._explain_misfit(cells)
        self._example = self._example or cells[0].as_py()
        self._spellings = list(readings)
        for pair in combinations(readings, 2):
            are_rivals = len({(each.decimal, each.day_first) for each in pair}) > 1
            if are_rivals and len(differing := cells.filter(_differ(*map(readings.get, pair)))):
                self._disputes.setdefault(pair, differing[0].as_py())

    def decide(self) -> None:
        """Raise if the cells so far can be read in two ways."""
        if not self._example:
            self._spellings = self._spellings if self.chosen_type else []
        elif self._has_short_years and not self._spellings and "." not in self._example:
            raise InputError(
                f"{self.name!r} holds {self._example!r}: write years in four digits, "
                f"or keep the column as text with the type {self.name}=varchar"
            )
        for (first, other), cell in self._disputes.items():
            if other in self._spellings and first == self._spellings[0]:
                if first.day_first is not None:
                    raise InputError(
                        f"{self.name!r} holds {cell!r}: pass --day-first or --month-first"
                    )
                if "," in cell or self._points_may_group:
                    raise InputError(
                        f"{self.name!r} holds {cell!r}: say which mark is decimal with --decimal"
                    )

    def read(self, cells: pa.Array) -> pa.Array:
        if not self._spellings:
            return cells
        values = self._spellings[0].read(self._bare(cells))
        if values is None:
            raise InputError(f"{self.name!r} changed while it was being read")
        return values.cast(pa.json_() if self.type == JSON else to_arrow(self.type))

    def numerals(self, cells: pa.Array) -> tuple[pa.Array, pa.Array]:
        """The distinct numbers, and the digits that each was written with."""
        written = self._spellings[0].convert(self._bare(cells.unique()).drop_null())
        return written.cast(pa.float64()), pc.utf8_ltrim(written, "-")

    def keep_as_text(self, reason: str) -> None:
        self._spellings = []
        self.note = f"The column {self.name!r} is text unless you set its type, because {reason}."

    def _readings(self, cells: pa.Array) -> dict[Spelling, pa.Array]:
        return {each: found for each in self._spellings if (found := each.read(cells)) is not None}

    def _explain_misfit(self, cells: pa.Array) -> None:
        """Name the cell that rules out the chosen type, or that spoils a column of numbers."""
        if self.chosen_type:
            at = bisect_left(
                range(len(cells)), True, key=lambda n: not self._readings(cells[: n + 1])
            )
            raise InputError(
                f"{self.name!r} holds {cells[at].as_py()[:60]!r}, which does not fit the type "
                f"{self.chosen_type.sql.lower()}"
            )
        odd = cells.filter(pc.invert(pc.match_substring_regex(cells, NUMBER)))
        if 0 < len(odd) < len(cells) / 2:
            self.keep_as_text(f"it holds {odd[0].as_py()[:60]!r} among its numbers")

    def _bare(self, cells: pa.Array) -> pa.Array:
        if not self.chosen_type:
            cells = pc.replace_substring_regex(cells, NEGATIVE, r"-\1\2\3")
        elif self.chosen_type != JSON:
            cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), CURRENCY, "")
            cells = pc.replace_substring_regex(cells, ANY_NEGATIVE, r"-\1\2\3")
        return pc.if_else(pc.is_in(cells, PLACEHOLDERS), None, cells)


def keep_different(columns: Iterable[Cells], chunks: Iterable[pa.Table]) -> None:
    """Keep a column as text if two of its cells, such as 10.1 and 10.10, would be one double."""
    if not (doubles := [each for each in columns if each.type == DOUBLE and not each.chosen_type]):
        return

    def numerals() -> Iterator[pa.RecordBatch]:
        for rows in chunks:
            for position, cells in enumerate(doubles):
                if cells.name in rows.column_names:
                    values, digits = cells.numerals(rows[cells.name].combine_chunks())
                    yield pa.record_batch([[position] * len(values), values, digits], NUMERALS)

    # Imported here, because DuckDB is slow to import. It groups on disk what memory cannot hold.
    from hooklake.query.duck import duckdb_session

    with duckdb_session(memory_limit="128MiB", threads=1) as session:
        session.register("numerals", pa.RecordBatchReader.from_batches(NUMERALS, numerals()))
        merged = session.execute(
            "SELECT position, min(value) FROM ("
            "  SELECT position, value FROM numerals GROUP BY ALL"
            "  HAVING min(hash(digits)) <> max(hash(digits))"
            ") GROUP BY position"
        ).fetchall()
    for position, value in merged:
        doubles[position].keep_as_text(f"cells that differ would all be the number {value}")


def _differ(first: pa.Array, second: pa.Array) -> pa.Array:
    common = pa.float64() if pa.types.is_integer(first.type) else first.type
    return pc.not_equal(first.cast(common, safe=False), second.cast(common, safe=False))
