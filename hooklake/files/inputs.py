"""The files under a path, local, in a bucket or piped in, with their `name=value` directories."""

import asyncio
import io
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import unquote

import pyarrow as pa

from hooklake.compactor.store_file import StoreFile
from hooklake.shared.config import StoreSettings
from hooklake.shared.disk import scratch_file
from hooklake.shared.errors import InputError
from hooklake.shared.store import Store, open_store
from hooklake.shared.threads import in_daemon_thread

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
# The suffix that a stream would have as a file, by its first bytes.
COMPRESSED_STARTS = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst", b"BZh9": ".bz2"}
READ_BYTES = 4 * 2**20


@dataclass(frozen=True)
class InputFile:
    """A file that can be read more than once."""

    url: str
    relative: PurePosixPath
    size: int
    open_stored: Callable[[], io.RawIOBase]
    advance: Callable[[int], None] = field(default=lambda _: None, compare=False)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(self.relative.suffix.lower())

    @property
    def suffix(self) -> str:
        """The suffix that names the format, such as `.csv` in `a.csv.gz`."""
        return (self.relative.with_suffix("") if self.compression else self.relative).suffix.lower()

    @property
    def partition(self) -> dict[str, str]:
        pairs = (directory.partition("=") for directory in self.relative.parts[:-1])
        return {unquote(name): unquote(value) for name, equals, value in pairs if equals}

    def open(self) -> pa.NativeFile:
        stored = pa.PythonFile(_Counted(self.open_stored(), self.advance), "r")
        return pa.CompressedInputStream(stored, self.compression) if self.compression else stored

    def text(self, encoding: str, newline: str | None = None) -> IO[str]:
        return io.TextIOWrapper(self.open(), encoding, newline=newline)

    def counted(self, advance: Callable[[int], None]) -> InputFile:
        """The same file, reporting the bytes that are read from it."""
        return replace(self, advance=advance)

    @contextmanager
    def named_in_errors(self) -> Iterator[InputFile]:
        """Name this file in any error about what it holds."""
        try:
            yield self
        except UnicodeError:
            raise InputError(
                f"{self.url} is not UTF-8: pass --encoding with the one it has, "
                "such as windows-1252 or utf-16"
            ) from None
        except (InputError, OSError, EOFError, LookupError, ValueError, pa.ArrowException) as error:
            raise InputError(f"{self.url}: {str(error) or type(error).__name__}") from None


class _Counted(io.BufferedReader):
    def __init__(self, file: io.RawIOBase, advance: Callable[[int], None]) -> None:
        super().__init__(file, READ_BYTES)
        self._advance = advance

    def read(self, size: int | None = -1) -> bytes:
        self._advance(len(data := super().read(size)))
        return data


@asynccontextmanager
async def open_inputs(settings: StoreSettings, path: str) -> AsyncIterator[list[InputFile]]:
    """The files at a local path or an `s3://` URL, or standard input for `-`."""
    if path.startswith("s3://"):
        name, _, key = path.removeprefix("s3://").rstrip("/").partition("/")
        async with open_store(settings.model_copy(update={"url": f"s3://{name}"})) as bucket:
            yield await _bucket_inputs(bucket, key)
    elif path == "-" or await asyncio.to_thread(Path(path).is_fifo):
        with scratch_file() as scratch:
            yield [await in_daemon_thread(partial(_copied_stream, path, scratch))]
    else:
        yield await asyncio.to_thread(_local_inputs, Path(path))


def _copied_stream(path: str, scratch: IO[bytes]) -> InputFile:
    """A pipe can be read only once, so keep what it gives."""
    with io.FileIO(0, closefd=False) if path == "-" else io.FileIO(path) as stream:
        shutil.copyfileobj(stream, scratch)
    size = scratch.tell()
    scratch.seek(0)
    head = scratch.read(4)
    suffixes = (suffix for start, suffix in COMPRESSED_STARTS.items() if head.startswith(start))
    return InputFile(
        "standard input" if path == "-" else path,
        PurePosixPath(Path(path).name if Path(path).suffix else f"stream{next(suffixes, '')}"),
        size,
        partial(io.FileIO, f"/dev/fd/{scratch.fileno()}"),
    )


def _local_inputs(path: Path) -> list[InputFile]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    root, files = (path, sorted(path.rglob("*"))) if path.is_dir() else (path.parent, [path])
    found = [
        InputFile(
            str(file),
            PurePosixPath(file.relative_to(root)),
            file.stat().st_size,
            partial(io.FileIO, file),
        )
        for file in files
        if file.is_file()
    ]
    return _visible(found, str(path)) if path.is_dir() else found


async def _bucket_inputs(bucket: Store, key: str) -> list[InputFile]:
    """The files in the directory at the key, or else the one object at that key."""
    root = f"{key}/" if key else ""
    if not (entries := [entry async for entry in bucket.list(root)]):
        root = key[: key.rfind("/") + 1]
        entries = [entry async for entry in bucket.list(root) if entry.key == key]
    found = [
        InputFile(
            bucket.url(each),
            PurePosixPath(each.removeprefix(root)),
            size,
            partial(StoreFile, bucket, each, size, asyncio.get_running_loop()),
        )
        for each, size in entries
    ]
    return _visible(found, bucket.url(key))


def _visible(inputs: list[InputFile], where: str) -> list[InputFile]:
    """Skip names such as `_SUCCESS` and `.DS_Store`, as Trino does."""
    visible = [each for each in inputs if not any(part[0] in "._" for part in each.relative.parts)]
    if not visible:
        raise InputError(f"there are no files at {where}")
    for each in visible:
        if list(each.partition) != list(visible[0].partition):
            raise InputError(
                f"{each.url} and {visible[0].url} have different name=value directories"
            )
    return visible
