"""A segment: a batch of events as Zstandard-compressed JSON lines."""

from collections.abc import Iterable
from itertools import starmap

import msgspec
import zstandard
from msgspec.structs import asdict, astuple, replace

from hooklake.shared.errors import as_damaged
from hooklake.shared.event import Event

LEVEL = -3  # Segments last a day, so the receiver's time is worth more than their size.
DECODE_ERRORS = zstandard.ZstdError, msgspec.DecodeError, UnicodeError


class _Header(msgspec.Struct, gc=False):
    key: str
    value: str


class _Line(Event, kw_only=True):
    """An event as it is stored. Arrow's JSON reader cannot read a map, so headers are a list."""

    headers: list[_Header] | None = None  # type: ignore[assignment]


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(_Line)


def encode_lines(events: Iterable[Event], first_line: int = 0) -> bytes:
    lines = []
    for line, event in enumerate(events, first_line):
        event.line = line  # The view needs a row's position to tell which copy came first.
        if event.headers:
            event = replace(event, headers=[*starmap(_Header, event.headers.items())])
        lines.append(event)
    return _encoder.encode_lines(lines)


def compress(lines: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=LEVEL, write_checksum=True).compress(lines)


def encode_segment(events: Iterable[Event]) -> bytes:
    return compress(encode_lines(events))


def decompress(key: str, segment: bytes) -> bytes:
    with as_damaged(key, *DECODE_ERRORS):
        return zstandard.decompress(segment)


def decode_segment(key: str, segment: bytes) -> list[Event]:
    with as_damaged(key, *DECODE_ERRORS):
        lines = _decoder.decode_lines(decompress(key, segment))
    return [
        replace(Event(**asdict(line)), headers=line.headers and dict(map(astuple, line.headers)))
        for line in lines
    ]


def decoded_size(segment: bytes) -> int:
    """The size of the decompressed lines, or zero if these bytes are not a segment."""
    try:
        return max(0, zstandard.frame_content_size(segment))
    except zstandard.ZstdError:
        return 0
