"""Segments as Arrow rows, streamed in chunks of bounded size."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, suppress
from itertools import chain, groupby
from typing import NamedTuple

import msgspec
import pyarrow as pa

from hooklake.compactor.rows import CHUNK_BYTES, event_rows, with_columns, with_own_blobs
from hooklake.shared.errors import Damaged
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import decoded_size, fetch_segments, line_blocks
from hooklake.shared.format.window import Window
from hooklake.shared.prefetch import each_of, prefetch
from hooklake.shared.store import Entry
from hooklake.shared.threads import in_thread

MAX_CHUNK_BYTES = 16 * 2**20
PARSE_ERRORS = ValueError, OSError, msgspec.DecodeError


class _Segment(NamedTuple):
    window: Window
    key: str
    body: bytes


async def raw_rows(
    log: SourceLog,
    windows: Mapping[Window, Sequence[Entry]],
    unreadable: list[str],
    *,
    may_vanish: bool = False,
) -> AsyncGenerator[pa.Table]:
    """The windows' rows in stored order. The keys of segments that it skips go in `unreadable`.

    `may_vanish` says that a clean-up may be deleting the segments.
    """

    async def decode(chunk: list[_Segment]) -> AsyncIterator[pa.Table]:
        rows = await asyncio.to_thread(_at_once, chunk)
        return in_thread(_in_blocks(chunk, unreadable)) if rows is None else each_of([rows])

    window_of = {key: window for window in windows for key, _ in windows[window]}
    fetched = fetch_segments(log.store, chain(*windows.values()), may_vanish=may_vanish)
    segments = (_Segment(window_of[key], key, body) async for key, body in fetched)
    decoded = prefetch(decode, _chunks(segments), limit=3)
    async with aclosing(fetched), aclosing(decoded):
        async for tables in decoded:
            async for rows in tables:
                yield with_own_blobs(rows, log.layout)


async def _chunks(segments: AsyncIterable[_Segment]) -> AsyncIterator[list[_Segment]]:
    chunk, size = [], 0
    async for segment in segments:
        chunk.append(segment)
        if (size := size + decoded_size(segment.body)) >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _at_once(chunk: list[_Segment]) -> pa.Table | None:
    """None if the chunk is too large for that, or if some segment cannot be read."""
    sizes = [decoded_size(each.body) for each in chunk]
    if all(sizes) and sum(sizes) <= MAX_CHUNK_BYTES:
        with suppress(*PARSE_ERRORS):
            by_window = groupby(chunk, lambda each: each.window)
            tables = [_window_rows(window, list(segments)) for window, segments in by_window]
            return tables[0] if len(tables) == 1 else pa.concat_tables(tables).combine_chunks()
    return None


def _window_rows(window: Window, segments: list[_Segment]) -> pa.Table:
    frames = [each.body for each in segments]
    lines = pa.decompress(b"".join(frames), sum(map(decoded_size, frames)), "zstd")
    return with_columns(event_rows(lines), window_start=window)


def _in_blocks(chunk: list[_Segment], unreadable: list[str]) -> Iterator[pa.Table]:
    for window, key, body in chunk:
        try:
            for lines in line_blocks(key, body):
                yield with_columns(event_rows(lines), window_start=window)
        except (Damaged, *PARSE_ERRORS):
            unreadable.append(key)
