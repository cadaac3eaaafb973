"""Writes rows as a partition's Parquet files, in bounded memory."""

import asyncio
import hashlib
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from compactor.ahead import ahead
from compactor.rows import ROW_SCHEMA, with_columns
from shared.store import Store
from shared.table.handle import Table
from shared.table.snapshot import DataFile, Partition
from shared.table.window import Window

ROW_GROUP_BYTES = 32 * 2**20
FILE_BYTES = 128 * 2**20
# A dictionary does nothing for these, and statistics on the bulky ones would copy whole values.
BULKY = {"payload", "headers", "body"}
UNIQUE = {"event_id", "received_at", "event_time", "payload"}


async def write_partition(
    table: Table, directory: str, chunks: AsyncIterable[pa.Table]
) -> Partition | None:
    """Write the chunks in order. None if there are no rows.

    A chunk has the columns of `ROW_SCHEMA` and its typed fields; when those change, a file ends.
    """
    windows: list[Window] = []
    arrivals: list[datetime] = []

    async def drafts() -> AsyncIterator[_Draft]:
        draft, numbers = None, count()
        async for rows in chunks:
            if not len(rows):
                continue
            if draft and not draft.takes(rows):
                yield draft
                draft = None
            if not draft:
                draft = _Draft(table.layout.data_file(directory, next(numbers)), rows)
                unfinished.push_async_callback(draft.discard)
            await draft.add(rows)
            windows.extend(_extremes(rows["window_start"]))
            arrivals.extend(_extremes(rows["received_at"]))
        if draft:
            yield draft

    # One file is uploaded while the next is written.
    uploads = ahead(lambda draft: draft.upload(table.store), drafts(), limit=2)
    async with AsyncExitStack() as unfinished, aclosing(uploads):
        files = tuple([file async for file in uploads])
    return Partition(directory, min(windows), max(windows), max(arrivals), files) if files else None


def with_fields(rows: pa.Table, values: dict[str, pa.Array], highest_id: int) -> pa.Table:
    """Replace the typed fields."""
    rows = with_columns(rows, fields=highest_id).select(ROW_SCHEMA.names)
    return pa.table([*rows.columns, *values.values()], names=[*rows.column_names, *values])


def _extremes(times: pa.ChunkedArray) -> list[datetime]:
    return [time.replace(tzinfo=UTC) for time in pc.min_max(times).as_py().values()]


class _Draft:
    """One file. A row group is encoded in a thread while the next one is gathered."""

    def __init__(self, key: str, first: pa.Table) -> None:
        self._scratch = TemporaryDirectory(prefix="hooklake-")
        self._key, self._path, self._schema = key, Path(self._scratch.name, "draft"), first.schema
        self._fields = first["fields"][0].as_py()
        self._rows = self._duplicates = self._gathered_bytes = 0
        self._gathered: list[pa.Table] = []
        self._encoding: asyncio.Future[None] | None = None
        names = first.column_names
        self._writer = pq.ParquetWriter(
            self._path,
            first.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=[name for name in names if name not in UNIQUE],
            write_statistics=[name for name in names if name not in BULKY],
            write_page_checksum=True,
            store_schema=False,
        )

    def takes(self, rows: pa.Table) -> bool:
        return rows.schema == self._schema and self._path.stat().st_size < FILE_BYTES

    async def add(self, rows: pa.Table) -> None:
        self._rows += len(rows)
        self._duplicates += pc.sum(rows["duplicate"]).as_py()
        self._gathered.append(rows)
        self._gathered_bytes += rows.get_total_buffer_size()
        if self._gathered_bytes >= ROW_GROUP_BYTES:
            await self._encode()

    async def upload(self, store: Store) -> DataFile:
        await self._encode()
        await self._close()
        with self._path.open("rb") as file:
            digest = await asyncio.to_thread(hashlib.file_digest, file, "sha256")
        size = self._path.stat().st_size
        await store.put(self._key, self._path)
        await self.discard()
        return DataFile(
            self._key, size, digest.hexdigest(), self._rows, self._duplicates, self._fields
        )

    async def discard(self) -> None:
        with self._scratch:
            await self._close()

    async def _close(self) -> None:
        try:
            if self._encoding:
                await asyncio.shield(self._encoding)
        finally:
            self._writer.close()

    async def _encode(self) -> None:
        if self._encoding:
            await asyncio.shield(self._encoding)
        if self._gathered:
            group = pa.concat_tables(self._gathered)
            self._gathered, self._gathered_bytes = [], 0
            loop = asyncio.get_running_loop()
            self._encoding = loop.run_in_executor(None, self._writer.write_table, group)
