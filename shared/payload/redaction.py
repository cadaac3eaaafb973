"""Taking values out of a body before it is stored."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import quote_plus, unquote_plus

from hooklake.shared.jsonpath import ANY_DEPTH, Pattern
from hooklake.shared.payload.document import checked
from hooklake.shared.payload.spans import Span, find_spans, splice, value_end

REDACTED = "[redacted]"
_AS_JSON = f'"{REDACTED}"'.encode()
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)

# Each of these finds a field with one of the names. The last group that matches is its value.
_MULTIPART_FIELD = rb"""\bname="?(?:[^"\r]{0,200}\[)?(?:%b)\]?"?(?:\r\n[^\r]++){0,8}\r\n\r\n
    (.*?)(?=\r\n--|\Z)"""
_XML_ELEMENT = rb"<((?:[\w.-]{1,64}:)?(?:%b))(?:\s[^<>]*)?(?<!/)>(.*?)(?=</\1\s*>|\Z)"
_ASSIGNMENT = rb"""(?<![\w-])(?:%b)\\?["']?\s*+[:=]\s*+(?!["']?\[redacted\])
    (?: \\"((?:(?!\\").)*+) | "((?:[^"\\]|\\.)*+) | '([^']*) | ([^\r\n&"]*) )"""
_FORM_FIELD = re.compile(rb"(?:\A|(?<=&))([^&=]{1,1024}+)=([^&]*)")
# This is how JSON, XML, a multipart form or a form starts.
_SEARCHED_FORMAT = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:[{\[<]|--|[\w%.\[\]-]++=)[^\0]")
# These are the first bytes of gzip, Zstandard, zlib, zip, bzip2 and xz.
_COMPRESSED = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x78[\x01\x9c\xda]|PK\x03\x04|BZh\d|\xfd7zXZ")


class Redactor:
    """Replaces the values at some paths of JSON."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        anywhere = [pattern for pattern in patterns if _is_a_name_anywhere(pattern)]
        self._paths = [pattern for pattern in patterns if pattern not in anywhere]
        self._path_keys = _Keys(_last_names(self._paths))
        self._anywhere_keys = _Keys(_last_names(anywhere))

    def redact(self, text: bytes) -> bytes:
        """Raises Unreadable if the text has one of the names and is not JSON."""
        # Searching for a name is ten times as fast as following a path to it.
        if self._anywhere_keys.may_be_in(text):
            checked(text)
            text = splice(text, self._anywhere_keys.values(text), _AS_JSON)
        if self._path_keys.may_be_in(text):
            checked(text)
            text = splice(text, find_spans(text, self._paths), _AS_JSON)
        return text


class BodyRedactor:
    """For bytes in which paths cannot be followed: replaces every field with a path's last name.

    It knows the fields of broken JSON, forms, multipart forms and XML, and `name: value`.
    """

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._names = _last_names(patterns)
        self._keys = _Keys(self._names)
        self._quoted = [quote_plus(f'"{name}"').encode() for name in self._names]
        names = b"|".join(re.escape(name.encode()) for name in self._names)
        self._multipart, self._xml, self._assignment = (
            re.compile(field % names, re.DOTALL | re.VERBOSE)
            for field in (_MULTIPART_FIELD, _XML_ELEMENT, _ASSIGNMENT)
        )
        self._mention = re.compile(rb"(?:%b)(?!\W{1,16}\[redacted\])" % names)

    def redact(self, body: bytes) -> bytes:
        body = splice(body, self._keys.values(body), _AS_JSON)
        body = splice(body, self._form_values(body), REDACTED.encode())
        # The loosest pattern would alter the files of a multipart form.
        for field in (self._xml, self._multipart if b"\r\n--" in body else self._assignment):
            values = (match.span(match.lastindex or 0) for match in field.finditer(body))
            body = splice(body, values, REDACTED.encode())
        return body

    def may_change(self, body: bytes) -> bool:
        """A quick test, which is true of every body that has one of the names or may hide it."""
        if b"\0" in body or _COMPRESSED.match(body) or self._keys.may_be_in(body):
            return True
        spellings = (form for name in self._names for form in (name, quote_plus(name)))
        return any(spelling.encode() in body for spelling in spellings)

    def may_have_missed(self, redacted: bytes) -> bool:
        """Whether the bytes are compressed, or are in another format and have one of the names."""
        if _COMPRESSED.match(redacted):
            return True
        # Without its zero bytes, a name in UTF-16 or UTF-32 reads as ASCII.
        is_searched = _SEARCHED_FORMAT.match(redacted)
        return not is_searched and bool(self._mention.search(redacted.replace(b"\0", b"")))

    def _form_values(self, body: bytes) -> Iterator[Span]:
        for field in _FORM_FIELD.finditer(body):
            steps = re.split(r"[][]", unquote_plus(field[1].decode(errors="replace")))
            # A field may hold escaped JSON, which goes whole if it has one of the names.
            if self._names.intersection(steps) or any(name in field[2] for name in self._quoted):
                yield field.span(2)


class _Keys:
    """Finds some names as the keys of JSON objects, with whatever escapes they are spelled."""

    def __init__(self, names: Collection[str]) -> None:
        self._hints = [f'"{name}"'.encode() for name in names]
        # Only a few escapes can stand for a character of a plain name.
        are_plain = all(map(_PLAIN_NAME.fullmatch, names))
        self._escape = re.compile(rb"\\u00(?:2[deDE]|3[0-9]|[4-7])" if are_plain else rb"\\")
        spellings = b"|".join(b"".join(map(_spellings, name)) for name in names)
        self._key = re.compile(rb'"(?<!\\")(?:%b)"\s*+:\s*+' % spellings)

    def may_be_in(self, text: bytes) -> bool:
        for hint in self._hints:
            if hint in text:
                return True
        return bool(self._hints and self._escape.search(text))

    def values(self, text: bytes) -> Iterator[Span]:
        at = 0
        while key := self._key.search(text, at):
            at = value_end(text, key.end())
            yield key.end(), at


def _spellings(character: str) -> bytes:
    plain = re.escape(json.dumps(character, ensure_ascii=False)[1:-1].encode())
    units = character.encode("utf-16-be").hex(" ", 2).encode().split()
    return b"(?:%b|%b)" % (plain, b"".join(rb"\\u(?i:%b)" % unit for unit in units))


def _last_names(patterns: Sequence[Pattern]) -> set[str]:
    return {[step for step in pattern if isinstance(step, str)][-1] for pattern in patterns}


def _is_a_name_anywhere(pattern: Pattern) -> bool:
    name = pattern[-1]
    return pattern == (ANY_DEPTH, name) and bool(
        isinstance(name, str) and _PLAIN_NAME.fullmatch(name)
    )
