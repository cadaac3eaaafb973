"""Reads chosen columns of stored Parquet, fetching only their bytes, in bounded memory."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterable
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from hooklake.compactor.store_file import StoreFile, read_in_pieces
from hooklake.shared.errors import NotFound, as_damaged
from hooklake.shared.format.snapshot import FileSet
from hooklake.shared.store import Entry, Store
from hooklake.shared.threads import in_thread

SMALL_FILE_BYTES = 128 * 2**10  # A file this small is fetched whole, in one request.
WHOLE_ROWS_AT_ONCE = 8192
READ_ERRORS = NotFound, OSError, pa.ArrowInvalid


async def read_rows(
    store: Store, file_sets: Iterable[FileSet], columns: list[str] | None = None
) -> AsyncIterator[pa.Table]:
    for file in (file for file_set in file_sets for file in file_set.files):
        reader = await ParquetReader.open(store, Entry(file.key, file.size))
        async for rows in reader.rows(columns):
            yield rows


class ParquetReader:
    """One stored file. Whatever keeps it from being read is raised as `Damaged`."""

    def __init__(self, url: str, file: pq.ParquetFile) -> None:
        self._url, self.file = url, file

    @classmethod
    async def open(cls, store: Store, entry: Entry) -> Self:
        with as_damaged(url := store.url(entry.key), *READ_ERRORS):
            if entry.size <= SMALL_FILE_BYTES:
                source = pa.BufferReader((await store.get(entry.key)).body)
            else:
                source = StoreFile(store, *entry, asyncio.get_running_loop())
            file = await asyncio.to_thread(
                pq.ParquetFile, source, pre_buffer=True, page_checksum_verification=True
            )
        return cls(url, file)

    async def rows(self, columns: list[str] | None) -> AsyncIterator[pa.Table]:
        with as_damaged(self._url, *READ_ERRORS):
            for group in range(self.file.num_row_groups):
                # Headers take little room in a file, since they repeat, and much more once read.
                size = WHOLE_ROWS_AT_ONCE if columns is None else self.file.metadata.num_rows
                batches = self.file.iter_batches(size, [group], columns, use_threads=False)
                async for batch in in_thread(batches):
                    yield pa.Table.from_batches([batch])


async def checksum(store: Store, file: Entry) -> str:
    digest = hashlib.sha256()
    async for piece in read_in_pieces(store, file):
        digest.update(piece)
    return digest.hexdigest()
