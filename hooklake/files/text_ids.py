"""Ids for imported events that have none of their own."""

import hashlib
import sqlite3

from hooklake.shared.errors import ScratchFull
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX


class TextIds:
    """Ids that are the same on every import, and different for two equal texts in one file."""

    def __init__(self) -> None:
        # SQLite keeps a database with no name in a temporary file, which bounds the memory.
        self._counts = sqlite3.connect("", check_same_thread=False)
        self._counts.execute("CREATE TABLE texts (digest PRIMARY KEY, copies) WITHOUT ROWID")

    def next_for(self, text: bytes) -> str:
        digest = hashlib.sha256(text).digest()[:16]
        try:
            (copy,) = self._counts.execute(
                "INSERT INTO texts VALUES (?, 1) "
                "ON CONFLICT DO UPDATE SET copies = copies + 1 RETURNING copies",
                [digest],
            ).fetchone()
        except sqlite3.OperationalError as error:
            raise ScratchFull(f"cannot write a scratch file ({error}): check TMPDIR") from None
        return f"{GENERATED_ID_PREFIX}{digest.hex()}_{copy}"

    def close(self) -> None:
        self._counts.close()
