"""A bucket as a blocking, read-only file system, for DuckDB and pyarrow.

DuckDB's own S3 reader is a download away and has a credential chain of its own.
"""

import asyncio
from collections.abc import Coroutine
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from hooklake.query.read_ahead import ReadAhead


class StoreFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Opens `store.url(key)` from any thread but the one that runs `loop`."""

    protocol = "s3"
    cachable = False

    def __init__(self, files: ReadAhead, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._files, self._loop = files, loop
        self._root = files.store.url("").removeprefix("s3://")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        key = self._key(path)
        if key not in self._files.sizes:
            self._wait(self._files.expect_directory_of(key))
        if key not in self._files.sizes:
            raise FileNotFoundError(path)
        return {"name": self._root + key, "size": self._files.sizes[key], "type": "file"}

    def modified(self, path: str) -> datetime:
        # Objects never change, so any fixed time will do.
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        size = min(end, self.info(path)["size"]) - start
        return self._wait(self._files.read(self._key(path), start, size))

    def _open(self, path: str, **options: Any) -> Any:
        # Without a cache of its own, a file fetches only the columns that a query reads.
        return super()._open(path, **options, cache_type="none")

    def _key(self, path: str) -> str:
        return path.removeprefix("s3://").removeprefix(self._root)

    def _wait[T](self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
