"""Results on standard output, as a table, JSON lines or CSV. All else on standard error."""

import codecs
import csv
import io
import re
import sys
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from enum import StrEnum
from functools import partial
from itertools import chain, islice
from numbers import Number

from hooklake.shared.errors import InputError

# A table's widths come from this many rows, so that the rest can stream.
SAMPLED_ROWS = 1000
TERMINAL_CELL_WIDTH = 80
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
FORMULA = re.compile(r"(?![+-]?[\d.]+\Z)[=+\-@\t\r]")


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def configure_stdout(encoding: str | None = None) -> None:
    """Write a character that the encoding lacks as its escape, such as `\\u20ac`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def write_rows(
    format: OutputFormat,
    names: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    clip: bool = True,
) -> None:
    """JSON and CSV are always UTF-8. With `clip`, a table on a terminal cuts long values short."""
    if format is OutputFormat.JSON:
        keys = distinct(names)
        configure_stdout(encoding="utf-8")
        sys.stdout.writelines(json_text(dict(zip(keys, row, strict=True))) + "\n" for row in rows)
    elif format is OutputFormat.CSV:
        write_csv(chain([names], rows))
    else:
        _write_table(names, iter(rows), clip and sys.stdout.isatty() and len(names) > 2)


def write_csv(rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        # A spreadsheet would run text such as =cmd(...); the apostrophe keeps it text.
        is_formula = isinstance(value, str) and FORMULA.match(value)
        return f"'{value}" if is_formula else text(value)

    configure_stdout(encoding="utf-8")
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(cell, row) for row in rows)


def text(value: object) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bytes():
            return b64encode(value).decode()
        case bool() | dict() | list() | tuple():
            return json_text(value)
    return str(value)


def printable(value: object) -> str:
    """One line in which a sender's escape codes cannot reach the terminal."""
    return CONTROL.sub(lambda match: repr(match[0])[1:-1], text(value))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_size(count: int) -> str:
    from pydantic import ByteSize

    return ByteSize(count).human_readable(separator=" ")


def format_duration(duration: timedelta) -> str:
    seconds = max(0, duration.total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def note(message: str) -> None:
    print(message, file=sys.stderr)


def confirm(question: str, *, yes: bool) -> None:
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InputError("nothing was changed: answer y, or pass --yes")


@contextmanager
def progress(action: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar, on a terminal. Call the function with each amount of work done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # Lines that are printed meanwhile go above the bar, unless they are meant for a file.
    with Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield partial(bar.advance, bar.add_task(action, total=total))


def _write_table(names: Sequence[str], rows: Iterable[Sequence[object]], clip: bool) -> None:
    limit = TERMINAL_CELL_WIDTH if clip else sys.maxsize
    is_unicode = codecs.lookup(sys.stdout.encoding or "utf-8").name.startswith("utf")
    rule, ellipsis = "─…" if is_unicode else "-~"

    def cell(value: object) -> str:
        shown = printable(value)
        return shown if len(shown) <= limit else shown[: limit - 1] + ellipsis

    sample = list(islice(rows, SAMPLED_ROWS))
    columns = list(zip(names, *sample, strict=True))
    widths = [
        min(TERMINAL_CELL_WIDTH, max(len(cell(each)) for each in column)) for column in columns
    ]
    aligners = [
        str.rjust if any(isinstance(each, Number) for each in column) else str.ljust
        for column in columns
    ]
    for row in chain([names, [rule * width for width in widths]], sample, rows):
        cells = zip(aligners, row, widths, strict=True)
        print("  ".join(align(cell(value), width) for align, value, width in cells).rstrip())


def distinct(names: Sequence[str]) -> list[str]:
    return [f"{name}_{at + 1}" if name in names[:at] else name for at, name in enumerate(names)]


def json_text(value: object) -> str:
    import msgspec

    return msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value).decode()
