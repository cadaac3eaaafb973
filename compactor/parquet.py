"""Reads chosen columns of stored Parquet, fetching only their bytes, a row group at a time."""

import asyncio
import mmap
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from shared.errors import Damaged, NotFound
from shared.store import Store
from shared.table.snapshot import DataFile, Partition

TAIL_BYTES = 128 * 2**10  # holds the footer as a rule, and all of a quiet window's file
MAX_GAP_BYTES = 64 * 2**10  # less is cheaper to read through than to ask around


async def read_rows(
    store: Store, partitions: Iterable[Partition], columns: list[str] | None = None
) -> AsyncIterator[pa.Table]:
    for partition in partitions:
        for file in partition.files:
            with _blaming(store, file):
                async for rows in _row_groups(store, file, columns):
                    yield rows


async def _row_groups(
    store: Store, file: DataFile, columns: list[str] | None
) -> AsyncIterator[pa.Table]:
    async def last(size: int) -> bytes:
        return await store.read(file.key, max(0, file.size - size), size)

    tail = await last(TAIL_BYTES)
    if (footer_size := int.from_bytes(tail[-8:-4], "little") + 8) > len(tail):
        tail = await last(footer_size)
    footer = pq.read_metadata(pa.BufferReader(tail))
    tail_start = file.size - len(tail)

    for number in range(footer.num_row_groups):
        # An anonymous map stands in for the file: only the parts filled in take memory.
        sparse = mmap.mmap(-1, file.size, flags=mmap.MAP_PRIVATE)
        sparse[tail_start:] = tail
        for start, end in _ranges(footer.row_group(number), columns):
            if start < tail_start:
                sparse[start:end] = await store.read(file.key, start, end - start)
        reader = pq.ParquetFile(
            pa.BufferReader(sparse), metadata=footer, page_checksum_verification=True
        )
        yield await asyncio.to_thread(reader.read_row_group, number, columns, use_threads=False)


def _ranges(group: pq.RowGroupMetaData, columns: list[str] | None) -> list[list[int]]:
    ranges: list[list[int]] = []
    for chunk in map(group.column, range(group.num_columns)):
        if columns is None or chunk.path_in_schema.partition(".")[0] in columns:
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            if not ranges or start - ranges[-1][1] > MAX_GAP_BYTES:
                ranges.append([start, start])
            ranges[-1][1] = start + chunk.total_compressed_size
    return ranges


@contextmanager
def _blaming(store: Store, file: DataFile) -> Iterator[None]:
    try:
        yield
    except (NotFound, OSError, IndexError, pa.ArrowInvalid) as error:
        raise Damaged(
            f"{store.url(file.key)} cannot be read ({error}): run `hooklake repair`"
        ) from error
