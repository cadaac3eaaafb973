"""How senders spell times. A source's `time` and a `timestamp` pin both follow these patterns.

The patterns are for text in upper case, and Python and Trino read them alike.
"""

import re
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"

# The date of "Wed, 29 Apr 2026 14:38:00 +0000". With that respelled, the whole is ISO text.
RFC_2822_DATE = rf"\A(?:[A-Z]{{3}}, )?([0-9]{{1,2}}) ({MONTHS}) ([0-9]{{4}})"
# The groups are the year, month, day, hour, minute, second and microseconds, and the hours and
# minutes of the offset.
ISO = (
    # Digits alone are a date only if there are 8, 12, 14 or 17, and they start with 19 or 20.
    r"(?:(?![0-9]+$)|(?=(?:19|20)(?:[0-9]{6}|[0-9]{10}|[0-9]{12}|[0-9]{15})$))"
    # Behind UTC, the last day would end in the year 10000.
    r"(?!9999.?12.?31.*-)"
    r"([1-9][0-9]{3})[-/]?([01][0-9])[-/]?([0-3][0-9])"
    r"(?:[T ]?([01][0-9]|2[0-3])(?::?([0-5][0-9])(?::?([0-5][0-9])(?:[.,]?([0-9]{1,6})[0-9]*)?)?)?"
    r"(?: ?([+-](?:0[0-9]|1[0-3]|14(?!:?0?[1-9])))(?::?([0-5][0-9]))?)?)?"
    r"(?: ?(?:Z|UTC?|GMT|\(UTC\)))?"
)
NUMBER = r"-?[0-9]{1,19}(?:\.[0-9]{1,30})?(?:E\+?[0-9]{1,2})?"
# An epoch number's size tells its unit: below each bound, a unit has this many nanoseconds.
# One of 14 or 17 digits is no time, since it would lie before 1974 or after 2285.
UNITS = {10**10: 10**9, 10**13: 10**6, 10**14: None, 10**16: 10**3, 10**17: None, 10**19: 1}

_rfc_2822_date = re.compile(RFC_2822_DATE).match
_iso, _number = re.compile(ISO).fullmatch, re.compile(NUMBER).fullmatch
_EXACT = Context(prec=150, rounding=ROUND_HALF_UP)


def parse_time(text: str) -> datetime | None:
    """The time in UTC and without a zone, or None. Text that names no zone is in UTC."""
    text = text.upper()
    if date := _rfc_2822_date(text):
        day, month, year = date.groups()
        text = f"{year}-{MONTHS.index(month) // 4 + 1:02}-{day:0>2}{text[date.end() :]}"
    if (fields := _iso(text)) and (time := _from_fields(*fields.groups("00"))):
        return time
    return _from_epoch(text) if _number(text) else None


def _from_fields(*fields: str) -> datetime | None:
    try:
        time = datetime.fromisoformat("{}-{}-{}T{}:{}:{}.{}".format(*fields))
    except ValueError:  # The calendar has no such day.
        return None
    hours, minutes = fields[-2:]
    if hours == "00":
        return time
    return time - timedelta(hours=int(hours), minutes=int(hours[0] + minutes))


def _from_epoch(text: str) -> datetime | None:
    if text.isdecimal():
        billionths = int(text) * 10**9
    else:
        billionths = int(_EXACT.to_integral(_EXACT.scaleb(Decimal(text), 9).copy_abs()))
    for bound, nanoseconds in UNITS.items():
        if billionths < bound * 10**9:
            if nanoseconds is None:
                break
            since = timedelta(0, 0, billionths * nanoseconds // 10**12)
            return EPOCH - since if text.startswith("-") else EPOCH + since
    return None
