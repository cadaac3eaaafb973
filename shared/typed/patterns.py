"""Which texts fit a type. Arrow and Trino match the same patterns, so they agree."""

from hooklake.shared.columns import ColumnType, Decimal

# DOUBLE holds every integer up to 2^53. This round bound just below it can be a pattern.
DOUBLE_INTEGER_BOUND = 9 * 10**15
DOUBLE_INTEGER = "[1-8]?[0-9]{1,15}"

DATE = "[1-8][0-9]{3}-[01][0-9]-[0-3][0-9]"
EXPONENT = "[eE][+-]?[0-9]{1,2}"
SCALARS = {
    "BOOLEAN": "true|false",
    "DOUBLE": rf"-?(?:{DOUBLE_INTEGER}|[0-9]{{1,99}}(?:\.[0-9]+|(?:\.[0-9]+)?{EXPONENT}))",
    "DATE": DATE,
}
INTEGER = "-?[0-9]{1,19}"

# These are the few spellings in `payload.times` that cannot be anything but a time. The groups
# are the date, the time, its microseconds and the offset.
ISO_TIME = (
    rf"({DATE})[T ]((?:[01][0-9]|2[0-3])(?::[0-5][0-9]){{2}})(?:(\.[0-9]{{1,6}})[0-9]*)?"
    "(?:Z|([+-](?:(?:0[0-9]|1[0-3]):?[0-5][0-9]|14:?00)))?"
)
EPOCH = "0|[0-9]{9,10}|[0-9]{13}"
TIMES = {"iso": rf"\A{ISO_TIME}\z", "epoch": rf"\A(?:{ISO_TIME}|{EPOCH})\z"}


def pattern_for(type_: ColumnType) -> str:
    """Matches the texts that a cast to the type does not round. The cast may still refuse one."""
    if isinstance(type_, Decimal):
        whole = type_.precision - type_.scale
        before = f"[0-9]{{1,{whole}}}" if whole else "0"
        fraction = rf"\.[0-9]{{1,{type_.scale}}}0{{0,18}}" if type_.scale else r"\.0{1,18}"
        return rf"\A-?{before}(?:{fraction})?\z"
    return rf"\A(?:{SCALARS.get(type_.sql, INTEGER)})\z"
