"""Local files: those that are replaced in one step, and scratch files."""

import errno
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hooklake.shared.errors import ScratchFull

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path, which takes the place of `path` if the block succeeds.

    It lies beside `path`, and its name starts with a dot so that readers skip it.
    """
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A file with no name, so that not even a killed process leaves events in it."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise ScratchFull(
            f"no room for scratch files in {tempfile.gettempdir()} ({error.strerror}): "
            "free some, or set TMPDIR to a larger disk"
        ) from None
