"""Writes a stream of rows as Parquet: to one local file, or to a directory of the store."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, aclosing
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from hooklake.shared.disk import scratch_file
from hooklake.shared.prefetch import prefetch
from hooklake.shared.store import Store

ROW_GROUP_BYTES = 32 * 2**20
FILE_BYTES = 128 * 2**20
# The last file of a directory says in its footer how many there are. The others say 0.
FILE_COUNT = "hooklake.files"


class ParquetWriter:
    """Writes one local file. A row group is encoded in a thread while the next is gathered."""

    def __init__(self, file: IO[bytes], schema: pa.Schema, **options: Any) -> None:
        self.file, self.schema = file, schema
        self.rows = self.size = self._gathered_bytes = 0
        self._writer = pq.ParquetWriter(file, schema, compression="zstd", **options)
        self._gathered: list[pa.Table] = []
        self._encoder = ThreadPoolExecutor(1)
        self._encoding: Future[None] | None = None

    def add(self, rows: pa.Table) -> None:
        self.rows += len(rows)
        self._gathered.append(rows)
        self._gathered_bytes += rows.get_total_buffer_size()
        if self._gathered_bytes >= ROW_GROUP_BYTES:
            self._encode()

    def flush(self) -> None:
        while self._gathered or self._encoding:
            self._encode()

    def finish(self, footer: dict[str, str] | None = None) -> None:
        self.flush()
        self._writer.add_key_value_metadata(footer or {})
        self.close()
        self.size = self.file.tell()

    def close(self) -> None:
        """Release the file, whether or not it is finished."""
        self._encoder.shutdown()
        self._writer.close()

    def _encode(self) -> None:
        if self._encoding:
            self._encoding.result()
        self.size, self._encoding = self.file.tell(), None
        if self._gathered:
            group = pa.concat_tables(self._gathered)
            self._encoding = self._encoder.submit(self._writer.write_table, group)
            self._gathered, self._gathered_bytes = [], 0


async def upload_parquet[Writer: ParquetWriter](
    store: Store,
    directory: str,
    chunks: AsyncIterable[pa.Table],
    new_writer: Callable[[IO[bytes], pa.Schema], Writer],
) -> dict[str, Writer]:
    """Write `0.parquet` and onwards. A file ends when it is full or when the columns change."""

    async def filled() -> AsyncIterator[tuple[int, Writer, bool]]:
        writer, number = None, 0
        async for rows in chunks:
            if writer and (rows.schema != writer.schema or writer.size >= FILE_BYTES):
                yield number, writer, False
                writer, number = None, number + 1
            if not writer:
                file = scratch.enter_context(scratch_file())
                writer = new_writer(file, rows.schema)
                scratch.callback(writer.close)
            await asyncio.to_thread(writer.add, rows)
        if writer:
            yield number, writer, True

    async def upload(item: tuple[int, Writer, bool]) -> tuple[str, Writer]:
        number, writer, is_last = item
        await asyncio.to_thread(writer.finish, {FILE_COUNT: str(number + 1 if is_last else 0)})
        with writer.file:
            await store.put(key := f"{directory}{number}.parquet", writer.file)
        return key, writer

    with ExitStack() as scratch:
        # One file is uploaded while the next is written.
        async with aclosing(prefetch(upload, filled(), limit=2)) as uploaded:
            return {key: writer async for key, writer in uploaded}
