"""Where values stand in JSON text, so that one can be cut out or replaced and the rest left be."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from hooklake.shared.jsonpath import JsonPath, Pattern, Step, after_step

type Span = tuple[int, int]

STRING = rb'"(?:[^"\\]++|\\.?)*+"?'
_SCALAR = re.compile(STRING + rb"|[^\s,\]}]*", re.DOTALL)
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+(?:([\[{])|[\]}]|\Z)' % STRING, re.DOTALL)
_KEY = re.compile(rb"[\s,]*+(%b)\s*:\s*" % STRING)
_GAP = re.compile(rb"[\s,]*")


class Cursor:
    """Moves through valid JSON without building its values, and so in constant memory."""

    def __init__(self, text: bytes) -> None:
        self.text, self.at = text, _past(_GAP, text, 0)

    @property
    def is_at_container(self) -> bool:
        return self.text[self.at] in b"[{"

    def skip(self) -> Span:
        """Move past the value here, and return where it was."""
        start, self.at = self.at, value_end(self.text, self.at)
        return start, self.at

    def members(self) -> Iterator[Step]:
        """Stop at each value of the object or list here. The caller must move past it."""
        text, position = self.text, 0
        self.at += 1
        if text[self.at - 1] in b"{":
            while key := _KEY.match(text, self.at):
                self.at, name = key.end(), key[1]
                yield json.loads(name) if b"\\" in name else name[1:-1].decode()
        while text[at := _past(_GAP, text, self.at)] not in b"]}":
            self.at = at
            yield position
            position += 1
        self.at = at + 1

    def leave(self) -> None:
        """Move past the rest of the object or list whose members are being visited."""
        self.at = _container_end(self.text, self.at, depth=1)


def find_spans(text: bytes, patterns: Collection[Pattern]) -> Iterator[Span]:
    """Every value that a pattern names in valid JSON, in order, under repeated keys too."""
    cursor, entered = Cursor(text), list[tuple[Iterator[Step], Collection[Pattern]]]()
    while True:
        if () in patterns:
            yield cursor.skip()
        elif patterns and cursor.is_at_container:
            entered.append((cursor.members(), patterns))
        else:
            cursor.skip()
        while entered:
            members, outer = entered[-1]
            if (step := next(members, None)) is not None:
                patterns = after_step(outer, step)
                break
            entered.pop()
        else:
            return


def value_end(text: bytes, at: int) -> int:
    """Where the value that starts here ends, or the text does if it is cut short."""
    if text.startswith((b"{", b"["), at):
        return _container_end(text, at, depth=0)
    return _past(_SCALAR, text, at)


def splice(text: bytes, spans: Iterable[Span], replacement: bytes) -> bytes:
    result, at = bytearray(), 0
    for start, end in spans:
        result += text[at:start] + replacement
        at = end
    return bytes(result + text[at:]) if at else text


def nest(path: Sequence[Step], value: bytes) -> bytes:
    """The smallest document that has this JSON value at the path."""
    for step in reversed(path):
        if isinstance(step, int):
            value = b"[%b%b]" % (b"null," * step, value)
        else:
            value = b"{%b:%b}" % (json.dumps(step).encode(), value)
    return value


def put(text: bytes, path: JsonPath, value: bytes) -> bytes:
    """Valid JSON with the value at the path, in place of whatever is in the way."""
    for depth in range(len(path), -1, -1):
        for start, end in find_spans(text, [path[:depth]]):
            new, old = nest(path[depth:], value), text[start:end]
            if depth < len(path) and old[:1] == new[:1] == b"{" and old[1:-1].strip():
                new = old[:-1] + b"," + new[1:]
            return splice(text, [(start, end)], new)
    raise AssertionError("the empty path names every document")


def _past(pattern: re.Pattern[bytes], text: bytes, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _container_end(text: bytes, at: int, depth: int) -> int:
    for bracket in _TO_BRACKET.finditer(text, at):
        depth += 1 if bracket.lastindex else -1
        if not depth:
            return bracket.end()
    return len(text)
