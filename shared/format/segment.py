"""A segment: a batch of events as Zstandard-compressed JSON lines."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import aclosing
from io import BytesIO
from itertools import starmap
from operator import attrgetter

import msgspec
from msgspec.structs import asdict, astuple, replace

from hooklake.shared.errors import Damaged, NotFound, as_damaged
from hooklake.shared.event import Event
from hooklake.shared.prefetch import each_of, prefetch
from hooklake.shared.store import Entry, Store
from hooklake.shared.threads import in_thread

# A small segment may decompress to gigabytes, so it is read this many bytes at a time.
BLOCK_BYTES = 4 * 2**20
BLOCK_EVENTS = 4096
DECODE_ERRORS = zstd.ZstdError, EOFError, msgspec.DecodeError, UnicodeError
_OPTIONS: dict[int, int] = {
    # Segments last a day, so the receiver's time is worth more than their size.
    zstd.CompressionParameter.compression_level: -3,
    zstd.CompressionParameter.checksum_flag: True,
}


class _Header(msgspec.Struct, gc=False):
    key: str
    value: str


class _Line(Event, kw_only=True):
    """An event as it is stored. Arrow's JSON reader cannot read a map, so headers are a list."""

    headers: list[_Header] | None = None  # type: ignore[assignment]


class _IdOnly(msgspec.Struct, gc=False):
    event_id: str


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


def compress(*blocks: bytes) -> bytes:
    """One frame, which states the size of its content."""
    compressor = zstd.ZstdCompressor(options=_OPTIONS)
    compressor.set_pledged_input_size(sum(map(len, blocks)))
    pieces = [compressor.compress(block) for block in blocks[:-1]]
    return b"".join([*pieces, compressor.compress(blocks[-1], compressor.FLUSH_FRAME)])


def encode_segment(events: Sequence[Event]) -> bytes:
    starts = range(0, len(events), BLOCK_EVENTS)
    return compress(*(encode_lines(events[at : at + BLOCK_EVENTS], at) for at in starts))


def decoded_size(segment: bytes) -> int:
    """The size of the decompressed lines, or zero if these bytes are not a segment."""
    try:
        return zstd.get_frame_info(segment).decompressed_size or 0
    except zstd.ZstdError:
        return 0


def check_intact(url: str, segment: bytes) -> None:
    with as_damaged(url, *DECODE_ERRORS), zstd.open(BytesIO(segment)) as lines:
        while lines.read(BLOCK_BYTES):
            pass


def line_blocks(url: str, segment: bytes) -> Iterator[bytes]:
    """The segment's lines, a block at a time. It gives none unless its checksum matches."""
    with as_damaged(url, *DECODE_ERRORS):
        if decoded_size(segment) <= BLOCK_BYTES:
            yield zstd.decompress(segment)
            return
        check_intact(url, segment)
        with zstd.open(BytesIO(segment)) as lines:
            while block := lines.read(BLOCK_BYTES):
                yield block if block.endswith(b"\n") else block + lines.readline()


def event_blocks(url: str, segment: bytes) -> Iterator[list[Event]]:
    with as_damaged(url, *DECODE_ERRORS):
        for lines in map(_decoder.decode_lines, line_blocks(url, segment)):
            yield list(map(_event, lines))


def event_ids(url: str, segment: bytes) -> Iterator[str]:
    with as_damaged(url, *DECODE_ERRORS):
        for lines in map(msgspec.json.Decoder(_IdOnly).decode_lines, line_blocks(url, segment)):
            yield from (line.event_id for line in lines)


def _event(line: _Line) -> Event:
    return replace(Event(**asdict(line)), headers=line.headers and dict(map(astuple, line.headers)))


async def fetch_segments(
    store: Store, segments: Iterable[Entry], *, may_vanish: bool
) -> AsyncGenerator[tuple[str, bytes]]:
    """Each one's key and bytes. `may_vanish` skips those that a compactor has deleted since."""

    async def fetch(entry: Entry) -> tuple[str, bytes | None]:
        try:
            return entry.key, await store.read(entry.key, 0, entry.size)
        except NotFound:
            if not may_vanish:
                raise
        return entry.key, None

    async with aclosing(prefetch(fetch, each_of(segments), size=attrgetter("size"))) as fetched:
        async for key, body in fetched:
            if body is not None:
                yield key, body


async def segment_events(
    store: Store, segments: Iterable[Entry], unreadable: list[str]
) -> AsyncIterator[list[Event]]:
    """The events of those segments that still exist, in blocks."""
    async with aclosing(fetch_segments(store, segments, may_vanish=True)) as fetched:
        async for key, body in fetched:
            try:
                async for block in in_thread(event_blocks(key, body)):
                    yield block
            except Damaged:
                unreadable.append(key)
