"""A request being looked at: each part is decoded when it is first needed, and only once."""

from codecs import BOM_UTF8
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from hooklake.receiver.sender.encodings import UTF_8, decode, inflate, parse_content_type
from hooklake.receiver.sender.forms import (
    FORM,
    MULTIPART,
    FilePart,
    form_fields,
    form_json,
    multipart_fields,
)
from hooklake.receiver.sender.messages import Request, TooLarge, Unauthenticated, wire_bytes
from hooklake.shared.config.terms import Choice, Term
from hooklake.shared.errors import Unreadable
from hooklake.shared.payload.document import PathExtractor
from hooklake.shared.payload.limits import Limits

# Until a request is authenticated, its body may inflate only this many times.
MAX_UNPROVED_RATIO = 100


class Reading(NamedTuple):
    """How far a request is read, and which fields of a form may hold JSON."""

    max_body_bytes: int
    limits: Limits = Limits()
    json_fields: Collection[object] = ()


class Delivery:
    def __init__(self, request: Request, reading: Reading, *, is_proved: bool = True) -> None:
        if len(request.body) > reading.max_body_bytes:
            raise TooLarge.over(reading.max_body_bytes)
        self.request, self.reading, self.is_proved = request, reading, is_proved
        self.media_type, self.codec = parse_content_type(request.headers.get("Content-Type", ""))
        if request.method == "GET" and not request.body:
            self.media_type = FORM
        self.has_files = False
        self._inflated: bytes | None = None
        self._text: bytes | None = None

    def content(self) -> bytes:
        """The body without its compression. For a GET request, the query stands in for it."""
        request = self.request
        if "Content-Encoding" not in request.headers:
            return request.body or (wire_bytes(request.query) if request.method == "GET" else b"")
        if self._inflated is None:
            self._inflated = self._inflate(request.headers["Content-Encoding"].strip().lower())
        return self._inflated

    def text(self) -> bytes:
        """The content in UTF-8, and a form's as JSON. Raises Unreadable."""
        if self._text is None:
            self._text = self._decode(self.content().removeprefix(BOM_UTF8))
        return self._text

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.request.query, errors="surrogateescape"))

    def _inflate(self, encoding: str) -> bytes:
        body, limit = self.request.body, self.reading.max_body_bytes
        allowed = limit if self.is_proved else min(limit, MAX_UNPROVED_RATIO * len(body))
        content = inflate(body, encoding, allowed + 1)
        if len(content) > limit:
            raise TooLarge.over(limit)
        if len(content) > allowed:
            raise Unauthenticated(
                f"the proof is in a body that inflates over {MAX_UNPROVED_RATIO} times"
            )
        return content

    def _decode(self, content: bytes) -> bytes:
        # curl and many scripts label JSON as a form. A real form escapes its brackets.
        if self.media_type == FORM and content and not content.lstrip().startswith((b"{", b"[")):
            return form_json(form_fields(content, self.codec), self.reading.json_fields)
        if self.media_type == MULTIPART:
            fields = multipart_fields(content, self.request.headers["Content-Type"], self.codec)
            self.has_files = any(isinstance(value, FilePart) for _, value in fields)
            return form_json(fields, self.reading.json_fields)
        if self.codec and self.codec != UTF_8:
            return decode(content, self.codec).encode().removeprefix(BOM_UTF8)
        return content


type Lookup = Callable[[Delivery], str | None]


def lookup(choice: Choice) -> Lookup:
    """Finds the first of the alternatives that a request has."""
    first = _lookup(choice[0])
    if len(choice) == 1:
        return first
    rest = lookup(choice[1:])
    return lambda delivery: first(delivery) or rest(delivery)


def _lookup(term: Term) -> Lookup:
    name = term.name
    if term.kind == "header":
        return lambda delivery: delivery.request.headers.get(name)
    if term.kind == "query":
        return lambda delivery: delivery.query.get(name)
    if term.kind == "path":
        return lambda delivery: unquote(delivery.request.path_token.removesuffix("/"))
    extractor = PathExtractor([term.path])

    def field(delivery: Delivery) -> str | None:
        try:
            (value,) = extractor.extract(delivery.text())
        except Unreadable:
            return None
        return None if value is None else str(value)

    return field
