"""Reads chosen columns of stored Parquet, fetching only their bytes, in bounded memory."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from contextlib import aclosing
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from hooklake.compactor.store_file import FetchedFile, read_in_pieces
from hooklake.shared.errors import NotFound, as_damaged
from hooklake.shared.format.snapshot import FileSet
from hooklake.shared.prefetch import each_of, overlapped, prefetch
from hooklake.shared.store import Entry, Store
from hooklake.shared.threads import in_thread

SMALL_FILE_BYTES = 256 * 2**10  # A file this small is fetched whole, in one request.
TAIL_BYTES = 64 * 2**10  # Arrow reads this much of a file's end first.
GAP_BYTES = 32 * 2**10  # Columns that lie closer than this are fetched together.
WHOLE_ROWS_AT_ONCE = 8192
READ_ERRORS = NotFound, OSError, pa.ArrowInvalid


async def read_rows(
    store: Store, file_sets: Iterable[FileSet], columns: list[str] | None = None
) -> AsyncGenerator[pa.Table]:
    files = (Entry(file.key, file.size) for file_set in file_sets for file in file_set.files)
    readers = prefetch(partial(ParquetReader.open, store), each_of(files))
    async with aclosing(readers), aclosing(_rows(readers, columns)) as chunks:
        async for rows in chunks:
            yield rows


class ParquetReader:
    """One stored file. Whatever keeps it from being read is raised as `Damaged`."""

    def __init__(self, store: Store, entry: Entry, tail: bytes) -> None:
        self._store, self._entry, self.key = store, entry, entry.key
        self._tail = {entry.size - len(tail): tail}
        self.metadata = pq.read_metadata(FetchedFile(entry.size, self._tail))

    @classmethod
    async def open(cls, store: Store, entry: Entry) -> Self:
        key, size = entry
        with as_damaged(store.url(key), *READ_ERRORS):
            wanted = size if size <= SMALL_FILE_BYTES else TAIL_BYTES
            tail = await store.read(key, size - wanted, wanted)
            # A file ends with its footer, the footer's length, and four letters.
            if wanted < (footer := int.from_bytes(tail[-8:-4], "little") + 8) <= size:
                tail = await store.read(key, size - footer, footer)
            return cls(store, entry, tail)

    def bounds(self, group: int, column: str) -> tuple[Any, Any] | None:
        """The least and the greatest value of a column in a row group, if the footer has them."""
        statistics = self.metadata.row_group(group).column(self._positions[column]).statistics
        return (statistics.min, statistics.max) if statistics and statistics.has_min_max else None

    async def read(self, group: int, columns: list[str]) -> pa.Table:
        pieces = await self.fetch(self.spans(group, columns))
        return pa.concat_tables([rows async for rows in self.decode(group, pieces, columns)])

    def has_column(self, column: str) -> bool:
        return column in self._positions

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Of the stored columns, by path. A nested column is stored as several."""
        schema = self.metadata.schema
        return {schema.column(at).path: at for at in range(len(schema))}

    def rows(self, columns: list[str] | None) -> AsyncIterator[pa.Table]:
        return _rows(each_of([self]), columns)

    def spans(self, group: int, columns: list[str] | None) -> list[range]:
        """The bytes of a row group's columns that have yet to be fetched."""
        if 0 in self._tail:
            return []
        spans: list[range] = []
        for path, at in self._positions.items():
            if columns is None or path.partition(".")[0] in columns:
                chunk = self.metadata.row_group(group).column(at)
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                end = start + chunk.total_compressed_size
                if spans and start - spans[-1].stop < GAP_BYTES:
                    start = spans.pop().start
                spans.append(range(start, end))
        return spans

    async def fetch(self, spans: list[range]) -> dict[int, bytes]:
        async def piece(span: range) -> tuple[int, bytes]:
            return span.start, await self._store.read(self._entry.key, span.start, len(span))

        with as_damaged(self._store.url(self._entry.key), *READ_ERRORS):
            return dict(await overlapped(piece, spans)) or self._tail

    async def decode(
        self, group: int, pieces: dict[int, bytes], columns: list[str] | None
    ) -> AsyncIterator[pa.Table]:
        with as_damaged(self._store.url(self._entry.key), *READ_ERRORS):
            source = FetchedFile(self._entry.size, pieces)
            file = pq.ParquetFile(
                source, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True
            )
            # Headers take little room in a file, since they repeat, and much more once read.
            size = WHOLE_ROWS_AT_ONCE if columns is None else self.metadata.num_rows
            async for batch in in_thread(file.iter_batches(size, [group], columns, False)):
                yield pa.Table.from_batches([batch])


class _RowGroup(NamedTuple):
    reader: ParquetReader
    number: int
    spans: list[range]

    def size(self) -> int:
        return sum(map(len, self.spans))

    async def fetched(self) -> tuple[Self, dict[int, bytes]]:
        return self, await self.reader.fetch(self.spans)


async def _rows(
    readers: AsyncIterable[ParquetReader], columns: list[str] | None
) -> AsyncGenerator[pa.Table]:
    groups = (
        _RowGroup(reader, number, reader.spans(number, columns))
        async for reader in readers
        for number in range(reader.metadata.num_row_groups)
    )
    async with aclosing(prefetch(_RowGroup.fetched, groups, size=_RowGroup.size)) as fetched:
        async for (reader, number, _), pieces in fetched:
            async for rows in reader.decode(number, pieces, columns):
                yield rows


async def checksum(store: Store, file: Entry) -> str:
    digest = hashlib.sha256()
    async for piece in read_in_pieces(store, file):
        await asyncio.to_thread(digest.update, piece)
    return digest.hexdigest()
