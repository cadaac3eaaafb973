"""Cuts JSON of any size into its records, each as it was written.

The text may be JSON lines, an array, or any values one after another, however they are indented.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from hooklake.files.formats import CHUNK_BYTES, MAX_RECORD_BYTES
from hooklake.files.inputs import InputFile
from hooklake.shared.errors import InputError, Unreadable
from hooklake.shared.jsonpath import JsonPath, render_path
from hooklake.shared.payload.document import checked, is_json
from hooklake.shared.payload.spans import STRING, value_end

# Between records there may be commas, comments, record separators, and the byte order marks of
# files that were joined.
GAP = re.compile(rb"(?:[\s,\x1a\x1e]++|\xef\xbb\xbf|//[^\n]*+)*+")
# This finds what Python and JavaScript write but JSON forbids. It matches strings to skip them.
NOT_JSON = re.compile(STRING + rb"|NaN|-?Infinity|,(?=\s*[]}])")
AS_JSON = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"', b",": b""}
MAX_PAGE_DEPTH = 3


class Record(NamedTuple):
    text: bytes
    number: int
    """The line on which it starts, or its row in a table."""


class TooLarge(InputError):
    """A value is too large to be one record."""


@contextmanager
def scan(file: InputFile, encoding: str) -> Iterator[Scanner]:
    with file.text(encoding, newline="") as stream:
        try:
            yield Scanner(stream)
        except RecursionError:
            raise InputError("the JSON is nested too deeply") from None


class Scanner:
    """Holds no more of the stream than the record that it is at."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._text, self._at, self._line = stream, b"", 0, 1
        self.is_lines = True
        """Whether each line so far was one object, in strict JSON."""

    def records(self, path: JsonPath | None) -> Iterator[Record]:
        """The values at the path, with each list replaced by its items.

        The empty path gives every value whole, even a list.
        """
        if not path:
            yield from self._lines()
        while self._at < len(self._text) or self._read_more():
            self.is_lines = False
            if self._peek():
                yield from [self._value()] if path == () else self._items_at(path or ())

    def lists(self) -> dict[JsonPath, Record | None]:
        """The lists in the first object, each with its first item."""
        while self._peek() in (b"[", b"]"):
            self._at += 1
        return dict(self._lists(()))

    def _lines(self) -> Iterator[Record]:
        """Take whole lines for as long as each is an object, which is the quickest way."""
        while True:
            end = self._text.find(b"\n", self._at) + 1
            if not end and self._text[self._at : self._at + 1] in b"{" and self._read_more():
                continue
            line = self._text[self._at : end or None]
            if not (line.startswith(b"{") and is_json(line)):
                return
            yield Record(line.rstrip(), self._line)
            self._move(self._at + len(line))

    def _items_at(self, path: JsonPath, depth: int = 0) -> Iterator[Record]:
        if self._peek() == b"[":
            for _ in self._members():
                yield from self._items_at(path, depth)
        elif depth == len(path):
            yield self._value()
        else:
            line, is_found = self._line, False
            for key in self._members() if self._peek() == b"{" else ():
                if key == path[depth]:
                    is_found = True
                    yield from self._items_at(path, depth + 1)
                else:
                    self._skip()
            if not is_found:
                raise InputError(f"line {line}: the value has nothing at {render_path(path)}")

    def _lists(self, path: JsonPath) -> Iterator[tuple[JsonPath, Record | None]]:
        if self._peek() == b"[":
            yield path, next(items := self._items_at(()), None)
            deque(items, maxlen=0)
        elif self._peek() == b"{" and len(path) < MAX_PAGE_DEPTH:
            for key in self._members():
                yield from self._lists((*path, key))
        else:
            self._skip()

    def _members(self) -> Iterator[str]:
        """Stop at each value of the object or list here. The caller must move past the value."""
        line, closer = self._line, b"}" if self._peek() == b"{" else b"]"
        self._at += 1
        while (first := self._peek()) != closer:
            if not first:
                raise InputError(f"line {line}: the JSON that starts here is cut short")
            yield self._key() if closer == b"}" else ""
        self._at += 1

    def _key(self) -> str:
        key = self._value() if self._peek() == b'"' else None
        if not key or self._peek() != b":":
            raise InputError(f"line {self._line}: not JSON (a quoted key and a colon are expected)")
        self._at += 1
        return str(json.loads(key.text))

    def _skip(self) -> None:
        deque(self._items_at(()), maxlen=0)

    def _value(self) -> Record:
        while (end := value_end(self._text, self._at)) == len(self._text) and self._read_more():
            pass
        text, line = self._text[self._at : max(end, self._at + 1)], self._line
        if len(text) > MAX_RECORD_BYTES:
            raise TooLarge(
                f"line {line}: the JSON that starts here is not closed, or is over "
                f"{MAX_RECORD_BYTES >> 20} MiB. If it holds a list of records, pass --records"
            )
        self._move(end)
        return Record(text if is_json(text) else _mended(text, line), line)

    def _peek(self) -> bytes:
        """Move to the next value or bracket, and return its first byte, or none at the end."""
        while True:
            gap = GAP.match(self._text, self._at)
            end = gap.end() if gap else self._at
            # The last byte of the buffer may be the first slash of a comment.
            if end + 1 < len(self._text) or not self._read_more():
                self._move(end)
                return self._text[end : end + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count(b"\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Double the unread text. False if the stream has ended, or no record can be so large."""
        unread = len(self._text) - self._at
        room = MAX_RECORD_BYTES + CHUNK_BYTES - unread
        more = self._stream.read(min(max(CHUNK_BYTES, unread), room)) if room > 0 else ""
        if more:
            self._text, self._at = self._text[self._at :] + more.encode(), 0
        return bool(more)


def _mended(text: bytes, line: int) -> bytes:
    mended = NOT_JSON.sub(lambda match: AS_JSON.get(match[0], match[0]), text)
    try:
        checked(mended)
    except Unreadable as error:
        reason = str(error).removeprefix("the body is not JSON: ")
        start = text[:30].decode(errors="ignore")
        hint = "" if start.startswith(("{", "[")) else ". For another format, pass --as"
        raise InputError(f"line {line}: {start!r} is not JSON: {reason}{hint}") from None
    return mended
