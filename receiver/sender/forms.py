"""A form's fields as a JSON object."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from io import BytesIO
from urllib.parse import unquote_to_bytes

import msgspec
from multipart import MultipartError, MultipartParser, MultipartPart, parse_options_header

from hooklake.receiver.sender.encodings import UTF_8, codec_for, decode, parse_content_type
from hooklake.shared.errors import Unreadable
from hooklake.shared.payload.document import is_json

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
MAX_FIELDS = 10_000

_BRACKETED = re.compile(r"([^][]+)((?:\[[^][]+\]){0,16})(\[\])?")
# Browsers declare a form's charset in a field of the first name, and PayPal in one of the second.
_CHARSET_FIELD = re.compile(rb"(?:\A|&)(?:_charset_|charset)=([\w-]+)(?:&|\Z)")
# Unquoting takes over 100 bytes of memory for each escape, so a long value is done in pieces.
_PIECE = re.compile(rb".{1,65536}[^%]*", re.DOTALL)


class FilePart(msgspec.Struct):
    """What the JSON says of a part that is not text. The bytes stay in the event's `body`."""

    filename: str | None
    content_type: str
    size: int
    sha256: str


type Fields = Sequence[tuple[str, str | FilePart]]


@dataclass
class _Field:
    values: list[object] = field(default_factory=list)
    is_list: bool = False
    inner: dict[str, _Field] = field(default_factory=dict)

    def as_json(self) -> object:
        own = self.values[0] if len(self.values) == 1 and not self.is_list else self.values
        if not self.inner:
            return own
        inner = {name: child.as_json() for name, child in self.inner.items()}
        # Both `a` and `a[b]` were sent. No step in brackets is empty, so that name is free.
        return {"": own} | inner if self.values else inner


def form_fields(body: bytes, codec: str | None) -> list[tuple[str, str]]:
    if not codec:
        declared = b"charset" in body and _CHARSET_FIELD.search(body)
        codec = codec_for(declared[1].decode()) if declared else UTF_8
    if body.count(b"&") >= MAX_FIELDS:
        raise Unreadable(f"the form has over {MAX_FIELDS:,} fields")
    pairs = (each.partition(b"=") for each in body.replace(b"+", b" ").split(b"&") if each)
    return [(_unquote(name, codec), _unquote(value, codec)) for name, _, value in pairs]


def multipart_fields(body: bytes, content_type: str, codec: str | None) -> Fields:
    boundary, limit = parse_options_header(content_type)[1].get("boundary", ""), len(body) + 1
    try:
        parts = MultipartParser(
            BytesIO(body), boundary, part_limit=MAX_FIELDS, spool_limit=limit, memory_limit=limit
        )
        return [(part.name, _part_value(part, codec or UTF_8)) for part in parts]
    except MultipartError:
        raise Unreadable("the multipart form is malformed") from None


def form_json(fields: Fields, json_fields: Collection[object]) -> bytes:
    """A repeated name gives a list, and `a[b]` an object. A lone `payload` gives its own JSON.

    An object or list in `payload`, or in one of `json_fields`, is taken as JSON and not as text.
    """
    root = _Field()
    for name, value in fields:
        may_be_json = name == "payload" or name in json_fields
        nested = _container(value) if may_be_json and isinstance(value, str) else None
        if nested and len(fields) == 1 and name == "payload" and not _is_batch(nested, json_fields):
            return nested
        match = _BRACKETED.fullmatch(name)
        place = root
        for step in [match[1], *re.findall(r"[^][]+", match[2])] if match else [name]:
            place = place.inner.setdefault(step, _Field())
        place.values.append(msgspec.Raw(nested) if nested else value)
        place.is_list |= bool(match and match[3])
    return msgspec.json.encode(root.as_json() if fields else {})


def _is_batch(payload: bytes, json_fields: Collection[object]) -> bool:
    """Whether a setting, such as `split = "$.payload"`, expects this list under its name."""
    return "payload" in json_fields and payload.lstrip().startswith(b"[")


def _unquote(text: bytes, codec: str) -> str:
    if b"%" in text:
        text = b"".join(map(unquote_to_bytes, _PIECE.findall(text)))
    return decode(text, codec)


def _part_value(part: MultipartPart, codec: str) -> str | FilePart:
    content = part.raw
    if not part.filename:
        with suppress(Unreadable):
            _, declared = parse_content_type(part.headers.get("Content-Type", ""))
            return decode(content, declared or codec)
    return FilePart(part.filename, part.content_type, len(content), sha256(content).hexdigest())


def _container(text: str) -> bytes | None:
    encoded = text.encode()
    return encoded if encoded.lstrip().startswith((b"{", b"[")) and is_json(encoded) else None
