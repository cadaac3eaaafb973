"""Writes events as a file set, and gathers what its manifest entry says about them."""

import hashlib
import sys
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.parquet.writer import ParquetWriter, upload_parquet
from hooklake.shared.format.snapshot import DataFile, FileSet
from hooklake.shared.store import Store

# Statistics on the bulky columns would copy whole values, and unique values need no dictionary.
BULKY = {"payload", "headers", "body"}
UNIQUE = {"event_id", "received_at", "event_time", "payload", "content_hash", "id_hash", "id_check"}
# A column with more distinct values than fit here is smaller, and quicker to write, without one.
DICTIONARY_BYTES = 8 * 2**10
LARGE_PAYLOAD_BYTES = 4 * 2**20


async def write_file_set(
    store: Store, directory: str, chunks: AsyncIterable[pa.Table]
) -> FileSet | None:
    """Write the chunks in order. Return None if they hold no rows."""
    windows: list[datetime] = []
    arrivals: list[datetime] = []

    async def measured() -> AsyncIterator[pa.Table]:
        async for rows in chunks:
            if len(rows):
                windows.extend(extremes(rows["window_start"]))
                arrivals.extend(extremes(rows["received_at"]))
                yield rows

    writers = await upload_parquet(store, directory, measured(), _EventWriter)
    files = tuple(writer.entry(key) for key, writer in writers.items())
    return FileSet(directory, min(windows), max(windows), max(arrivals), files) if files else None


def extremes(times: pa.ChunkedArray) -> list[datetime]:
    return [time.replace(tzinfo=UTC) for time in pc.min_max(times).as_py().values()]


def _leaves(field: pa.Field, prefix: str = "") -> Iterator[str]:
    """The paths by which Parquet knows the values of a column."""
    path = f"{prefix}{field.name}"
    if pa.types.is_struct(field.type):
        for member in field.type:
            yield from _leaves(member, f"{path}.")
    elif pa.types.is_list(field.type):
        yield from _leaves(field.type.value_field.with_name("element"), f"{path}.list.")
    else:
        yield path


class _EventWriter(ParquetWriter):
    def __init__(self, file: IO[bytes], schema: pa.Schema) -> None:
        leaves = [leaf for field in schema if field.name not in BULKY for leaf in _leaves(field)]
        super().__init__(
            file,
            schema,
            compression_level=1,
            use_dictionary=[name for name in leaves if name not in UNIQUE],
            dictionary_pagesize_limit=DICTIONARY_BYTES,
            write_statistics=leaves,
            write_page_checksum=True,
            store_schema=False,
        )
        self._duplicates = self._differing = 0
        self._fields = sys.maxsize

    def add(self, rows: pa.Table) -> None:
        self._duplicates += pc.sum(rows["duplicate"]).as_py()
        self._differing += pc.sum(rows["differs"]).as_py()
        self._fields = min(self._fields, pc.min(rows["fields"]).as_py())
        super().add(rows)
        # A large event takes many times its size at each stage, so the stages must not overlap.
        if (pc.max(pc.binary_length(rows["payload"])).as_py() or 0) > LARGE_PAYLOAD_BYTES:
            self.flush()
            pa.default_memory_pool().release_unused()

    def finish(self, footer: dict[str, str] | None = None) -> None:
        super().finish(footer)
        self.file.seek(0)
        self._sha256 = hashlib.file_digest(self.file, "sha256").hexdigest()  # type: ignore[call-overload]

    def entry(self, key: str) -> DataFile:
        counts = self.rows, self._duplicates, self._fields, self._differing
        return DataFile(key, self.size, self._sha256, *counts, has_id_hashes=True)
