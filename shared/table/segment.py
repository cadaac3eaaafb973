"""A segment: a batch of events as Zstandard-compressed JSON lines."""

from collections.abc import Sequence

import msgspec
import zstandard

from shared.errors import Damaged
from shared.event import Event

LEVEL = -3  # segments last a day, and the receiver's time is worth more than their size

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Event)


def compress_lines(records: Sequence[object]) -> bytes:
    compressor = zstandard.ZstdCompressor(level=LEVEL, write_checksum=True)
    return compressor.compress(_encoder.encode_lines(records))


def encode_segment(events: Sequence[Event]) -> bytes:
    # SQL cannot see a row's place in its file, and the rule for duplicates needs it.
    for line, event in enumerate(events):
        event.line = line
    return compress_lines(events)


def decode_segment(key: str, segment: bytes) -> list[Event]:
    try:
        return _decoder.decode_lines(zstandard.decompress(segment))
    except (zstandard.ZstdError, msgspec.DecodeError, UnicodeError) as error:
        raise Damaged(
            f"the segment {key} cannot be read ({error}): "
            "restore it from a backup, or delete it and lose its events"
        ) from None


def decoded_size(segment: bytes) -> int:
    """About how much memory the events take. Zero if it is no segment, as decoding will say."""
    try:
        return max(0, zstandard.frame_content_size(segment))
    except zstandard.ZstdError:
        return 0
