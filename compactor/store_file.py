"""Reads a large object in pieces: as a stream, or as a blocking file for other libraries."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import Any

from hooklake.shared.prefetch import each_of, prefetch
from hooklake.shared.store import Entry, Store

PIECE_BYTES = 4 * 2**20


def read_in_pieces(store: Store, file: Entry) -> AsyncIterator[bytes]:
    async def piece(offset: int) -> bytes:
        return await store.read(file.key, offset, PIECE_BYTES)

    return prefetch(piece, each_of(range(0, file.size, PIECE_BYTES)), size=lambda _: PIECE_BYTES)


class _RangeFile(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        data = self._range(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _range(self, offset: int, size: int) -> bytes:
        raise NotImplementedError


class StoreFile(_RangeFile):
    """Each read is one request, made on `loop`. So use it from any other thread."""

    def __init__(self, store: Store, key: str, size: int, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(size)
        self._store, self._key, self._loop = store, key, loop

    def _range(self, offset: int, size: int) -> bytes:
        request = self._store.read(self._key, offset, size)
        return asyncio.run_coroutine_threadsafe(request, self._loop).result()


class FetchedFile(_RangeFile):
    """A file of which only some pieces, given by their offsets, are at hand."""

    def __init__(self, size: int, pieces: dict[int, bytes]) -> None:
        super().__init__(size)
        self._pieces = pieces

    def _range(self, offset: int, size: int) -> bytes:
        for start, piece in self._pieces.items():
            if start <= offset and offset + size <= start + len(piece):
                return piece[offset - start : offset - start + size]
        raise OSError("it is cut short")
