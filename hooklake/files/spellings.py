"""The ways in which people write numbers, times and truth in a CSV cell."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.arrow import to_arrow
from hooklake.files.formats import JSON
from hooklake.shared.columns import BIGINT, BOOLEAN, DATE, DOUBLE, TIMESTAMP, VARCHAR, ColumnType
from hooklake.shared.payload.document import is_json
from hooklake.shared.payload.times import MONTHS, parse_time

MONTH_NAMES = pa.array(MONTHS.lower().split("|"))
# Spaces and apostrophes group digits in any country.
GROUPING = r"'’ \x{a0}\x{202f}"  # noqa: RUF001
TIME = r"(?P<h>\d\d?):(?P<min>\d\d)(?P<s>:\d\d(?:\.\d{1,6})?)? ?(?P<half>[AaPp][Mm])?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?"  # noqa: E501
YEAR, MONTH, DAY, NAME = (
    r"(?P<y>\d{4})",
    r"(?P<m>\d\d?)",
    r"(?P<d>\d\d?)",
    r"(?P<m>[A-Za-z]{3})[a-z]*",
)
SERIAL_OF_1970 = 25569
SHORT_YEAR = r"^\d\d?[-/. ](\d\d?|[A-Za-z]{3})[-/. ]\d\d( \d.*)?$"


class Spelling(NamedTuple):
    type: ColumnType
    pattern: str
    convert: Callable[[pa.Array], pa.Array]
    decimal: str | None = None
    day_first: bool | None = None

    def read(self, cells: pa.Array) -> pa.Array | None:
        """None unless every cell is written in this way."""
        # Try the first cell alone first, since it rules out most spellings.
        for some in (cells.drop_null()[:1], cells):
            if pc.all(pc.match_substring_regex(some, self.pattern)).as_py() is False:
                return None
        try:
            values = self.convert(cells).cast(to_arrow(self.type))
        except pa.ArrowInvalid:
            # A cell is out of range, such as 30 February or an integer beyond BIGINT.
            return None
        return values if values.null_count == cells.null_count else None


def spellings_of(type_: ColumnType) -> list[Spelling]:
    """The spellings of a type that a user has chosen, which include those too loose to infer."""
    own = [spelling for spelling in SPELLINGS if spelling.type == type_]
    if type_ == VARCHAR:
        return []
    if type_ == JSON:
        return [Spelling(JSON, "", _valid_json)]
    if type_ == BOOLEAN:
        return [Spelling(BOOLEAN, "^(?i:true|false|yes|no|[tfyn10])$", _truth)]
    if type_ == DATE:
        return [
            *own,
            Spelling(DATE, r"^\d{5}$", _serial_dates),
            Spelling(DATE, r"^(?:19|20)\d{6}$", _event_times),
        ]
    if type_ == TIMESTAMP:
        return [
            *own,
            Spelling(TIMESTAMP, r"^\d{5}(?:\.\d+)?$", _serial_dates),
            Spelling(TIMESTAMP, "", _event_times),
        ]
    return [_any_number(type_, decimal) for decimal in ".,"]


def _valid_json(cells: pa.Array) -> pa.Array:
    texts = cells.to_pylist()
    return pa.array([text if text and is_json(text.encode()) else None for text in texts], "string")


def _truth(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, "^[TtYy1]")


def _serial_dates(cells: pa.Array) -> pa.Array:
    """Spreadsheets count days, to the millisecond."""
    days = pc.subtract(cells.cast(pa.float64()), SERIAL_OF_1970)
    return pc.round(pc.multiply(days, 86_400_000)).cast(pa.int64()).cast(pa.timestamp("ms"))


def _event_times(cells: pa.Array) -> pa.Array:
    """Read the cells as a source reads an event's time."""
    return pa.array([text and parse_time(text) for text in cells.to_pylist()], pa.timestamp("us"))


def _any_number(type_: ColumnType, decimal: str) -> Spelling:
    def convert(cells: pa.Array) -> pa.Array:
        # Arrow reads neither +1 nor 1.0 as an integer.
        return pc.replace_substring_regex(_plain_number(decimal, cells), r"^\+|(\d)\.0+$", r"\1")

    whole, fraction = rf"\d+|{_grouped(decimal)}", rf"[{decimal}]\d+"
    pattern = rf"^[-+]?(?:(?:{whole})(?:{fraction})?|{fraction})(?:[eE][+-]?\d\d?)?$"
    return Spelling(type_, pattern, convert, decimal)


def _grouping(decimal: str) -> str:
    return f"[{GROUPING}{'.' if decimal == ',' else ','}]"


def _grouped(decimal: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:{_grouping(decimal)}\d{{3}}){{1,4}}"


def _plain_number(decimal: str, cells: pa.Array) -> pa.Array:
    bare = pc.replace_substring_regex(cells, _grouping(decimal), "")
    return pc.replace_substring(bare, decimal, ".")


def _numbers(decimal: str) -> list[Spelling]:
    convert, grouped = partial(_plain_number, decimal), _grouped(decimal)
    # A leading zero or plus marks a code, such as 00501 or +4930123, which stays text.
    fraction = rf"[{decimal}]\d+"
    real = rf"(?:(?:0|[1-9]\d{{0,14}}|{grouped})(?:{fraction})?|{fraction})(?:[eE][+-]?\d\d?)?"
    return [
        Spelling(BIGINT, rf"^-?(?:0|[1-9]\d*|{grouped})$", convert, decimal),
        Spelling(DOUBLE, rf"^-?{real}$", convert, decimal),
    ]


def _times(date: str, day_first: bool | None = None) -> list[Spelling]:
    with_time = rf"^{date}(?:(?:T|,? ){TIME})?$"

    def convert(cells: pa.Array) -> pa.Array:
        found = pc.extract_regex(cells, with_time)
        year, month, day, hour, minute, second, half, zone = (
            pc.struct_field(found, name)
            for name in ("y", "m", "d", "h", "min", "s", "half", "zone")
        )
        if NAME in date:
            month = pc.add(pc.index_in(pc.ascii_lower(month), MONTH_NAMES).fill_null(-1), 1)
        hour, half = pc.ascii_lpad(hour, 2, "0").cast(pa.int32()), pc.ascii_lower(half)
        hour = pc.if_else(pc.and_(pc.equal(hour, 12), pc.not_equal(half, "")), 0, hour)
        hour = pc.if_else(pc.equal(half, "pm"), pc.add(hour, 12), hour)
        month, day, hour, minute = (
            pc.ascii_lpad(each.cast(pa.string()), 2, "0") for each in (month, day, hour, minute)
        )
        zone = pc.if_else(pc.equal(zone, ""), "Z", zone)
        iso = pc.binary_join_element_wise(
            year, "-", month, "-", day, "T", hour, ":", minute, second, zone, ""
        )
        return iso.cast(pa.timestamp("us", "UTC"))

    return [
        Spelling(DATE, rf"^{date}$", convert, day_first=day_first),
        Spelling(TIMESTAMP, with_time, convert, day_first=day_first),
    ]


# Of two that give the same values, the first counts.
SPELLINGS = [
    Spelling(BOOLEAN, "^(?i:true|false)$", pc.ascii_lower),
    Spelling(BIGINT, r"^-?(?:0|[1-9]\d*)$", lambda cells: cells),
    *_numbers("."),
    *_numbers(","),
    *_times(f"{YEAR}[-/.]{MONTH}[-/.]{DAY}"),
    *_times(rf"{DAY}\.{MONTH}\.{YEAR}"),
    *_times(f"{DAY}[-/]{MONTH}[-/]{YEAR}", day_first=True),
    *_times(f"{MONTH}[-/]{DAY}[-/]{YEAR}", day_first=False),
    *_times(f"{DAY}[- ]{NAME}[- ]{YEAR}"),
    *_times(f"{NAME} {DAY},? {YEAR}"),
]
