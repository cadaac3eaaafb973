"""A local directory as a store, safe across processes and against power loss."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO

from hooklake.shared.disk import replacing
from hooklake.shared.errors import Conflict, NotFound, StoreUnavailable
from hooklake.shared.store.protocol import Entry, Versioned

PAGE = 1000


class DirectoryStore:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    def url(self, key: str) -> str:
        return str(self._root / key)

    async def now(self) -> datetime:
        return datetime.now(UTC)

    async def get(self, key: str) -> Versioned:
        return await self._on_disk(key, _versioned)

    async def read(self, key: str, offset: int, size: int) -> bytes:
        def read(path: Path) -> bytes:
            with path.open("rb") as file:
                return os.pread(file.fileno(), size, offset)

        return await self._on_disk(key, read)

    async def list(
        self, prefix: str, *, after: str = "", limit: int | None = None
    ) -> AsyncGenerator[Entry]:
        entries = islice(self._walk(prefix, after), limit)
        while page := await self._on_disk(prefix, lambda _: tuple(islice(entries, PAGE))):
            for entry in page:
                yield entry

    async def put(self, key: str, body: bytes | IO[bytes]) -> None:
        await self._on_disk(key, lambda path: self._write(path, body))

    async def swap(self, key: str, body: bytes, *, expected: str | None) -> str:
        def swap(path: Path) -> str:
            with self._lock():
                if expected != (_versioned(path).etag if path.exists() else None):
                    raise Conflict(f"{path} was written by another process")
                self._write(path, body)
            return _etag(body)

        return await self._on_disk(key, swap)

    async def delete(self, keys: Sequence[str]) -> None:
        def delete(root: Path) -> None:
            for key in keys:
                (root / key).unlink(missing_ok=True)
                with suppress(OSError):  # It stops at the first directory that is not empty.
                    for parent in Path(key).parents[:-1]:
                        (root / parent).rmdir()

        await self._on_disk("", delete)

    async def keeps_versions(self) -> bool:
        return False

    async def _on_disk[T](self, key: str, action: Callable[[Path], T]) -> T:
        path = self._root / key
        try:
            return await asyncio.to_thread(action, path)
        except FileNotFoundError:
            raise NotFound(f"{path} does not exist") from None
        except OSError as error:
            raise StoreUnavailable(f"cannot use {path}: {error.strerror}") from error

    def _walk(self, prefix: str, after: str) -> Iterator[Entry]:
        try:
            with os.scandir(self._root / prefix) as found:
                children = {prefix + child.name + "/" * child.is_dir(): child for child in found}
        except FileNotFoundError:
            return
        for key in sorted(children):
            if key.endswith("/"):
                if key > after or after.startswith(key):
                    yield from self._walk(key, after)
            elif key > after:
                with suppress(FileNotFoundError):
                    yield Entry(key, children[key].stat().st_size)

    def _write(self, path: Path, body: bytes | IO[bytes]) -> None:
        with replacing(path) as temporary:
            while True:
                with suppress(FileNotFoundError):  # A delete may remove the empty directory.
                    _make_directory(path.parent)
                    file = temporary.open("wb")
                    break
            with file:
                if isinstance(body, bytes):
                    file.write(body)
                else:
                    body.seek(0)
                    shutil.copyfileobj(body, file)
                file.flush()
                os.fsync(file.fileno())
        _sync(path.parent)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        _make_directory(self._root)
        with _opened(self._root) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


def _versioned(path: Path) -> Versioned:
    body = path.read_bytes()
    return Versioned(body, _etag(body))


def _etag(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


def _sync(directory: Path) -> None:
    with _opened(directory) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
