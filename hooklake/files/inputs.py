"""The files under a path, local or in a bucket, with their `name=value` directories."""

import asyncio
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from shared.errors import InputError
from shared.store import Store

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
READ_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Input:
    url: str
    relative: PurePosixPath
    size: int
    open_stored: Callable[[], IO[bytes]]

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.relative.suffix.lower())

    @property
    def suffix(self) -> str:
        """The one that names the format."""
        return (self.relative.with_suffix("") if self.compression else self.relative).suffix.lower()

    @property
    def partition(self) -> dict[str, str]:
        pairs = (directory.partition("=") for directory in self.relative.parts[:-1])
        return {unquote(name): unquote(value) for name, equals, value in pairs if equals}

    def open(self) -> pa.NativeFile:
        stored = pa.PythonFile(self.open_stored(), "r")
        return pa.CompressedInputStream(stored, self.compression) if self.compression else stored

    def text(self, encoding: str) -> IO[str]:
        return io.TextIOWrapper(self.open(), encoding)

    def counted(self, advance: Callable[[int], None]) -> "Input":
        """The same file, reporting the bytes that are read from it."""
        return replace(
            self, open_stored=lambda: io.BufferedReader(_Counted(self.open_stored(), advance))
        )

    @contextmanager
    def blamed(self) -> Iterator["Input"]:
        """Name this file in any error about what it holds."""
        try:
            yield self
        except UnicodeError:
            raise InputError(f"{self.url} is not UTF-8: save it so, or pass --encoding") from None
        except (InputError, OSError, EOFError, LookupError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{self.url}: {error}") from None


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def _open_local(path: Path) -> IO[bytes]:
    return path.open("rb")


def local_inputs(path: Path) -> list[Input]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    root, files = (path, sorted(path.rglob("*"))) if path.is_dir() else (path.parent, [path])
    found = [
        Input(
            str(file),
            PurePosixPath(file.relative_to(root)),
            file.stat().st_size,
            partial(_open_local, file),
        )
        for file in files
        if file.is_file()
    ]
    return _visible(found, str(path)) if path.is_dir() else found


async def bucket_inputs(bucket: Store, key: str) -> list[Input]:
    """The directory at the key, or else the one object."""
    from shared.store.filesystem import StoreFileSystem

    files = StoreFileSystem(bucket, asyncio.get_running_loop())
    root = f"{key}/" if key else ""
    if not (entries := [entry async for entry in bucket.list(root)]):
        root = key[: key.rfind("/") + 1]
        entries = [entry async for entry in bucket.list(root) if entry.key == key]
    found = [
        Input(
            bucket.url(each),
            PurePosixPath(each.removeprefix(root)),
            size,
            partial(files.open, bucket.url(each), block_size=READ_BYTES),
        )
        for each, size in entries
    ]
    return _visible(found, bucket.url(key))


def _visible(inputs: list[Input], where: str) -> list[Input]:
    """As for Trino, names such as `_SUCCESS` and `.DS_Store` are no data."""
    visible = [each for each in inputs if not any(part[0] in "._" for part in each.relative.parts)]
    if not visible:
        raise InputError(f"there are no files at {where}")
    for each in visible:
        if list(each.partition) != list(visible[0].partition):
            raise InputError(
                f"{each.url} and {visible[0].url} have different name=value directories"
            )
    return visible
