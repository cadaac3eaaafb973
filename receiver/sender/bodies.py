"""From an authenticated request to its events. Whatever the body holds, none of it is dropped."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

from multidict import MultiMapping

from hooklake.receiver.sender.delivery import Delivery
from hooklake.receiver.sender.encodings import UTF_8
from hooklake.receiver.sender.forms import FORM, MULTIPART
from hooklake.receiver.sender.messages import Unsearchable
from hooklake.shared.config import Source
from hooklake.shared.errors import Unreadable
from hooklake.shared.event import Event
from hooklake.shared.payload.batches import BatchReader, Headers
from hooklake.shared.payload.document import storable
from hooklake.shared.payload.reader import as_text

_JSON_LINES = re.compile(r"ndjson|jsonl|json-?lines|ldjson")
_LINE = re.compile(rb"\S[^\n]*")


class BodyReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._batches = BatchReader(source)
        self._reader = self._batches.event_reader
        names = dict.fromkeys(term.key for term in source.kept_terms if term.kind == "header")
        self._names = [name for name in names if "*" not in name and not source.is_credential(name)]
        self._prefixes = tuple(name[:-1] for name in names if "*" in name)

    def read(self, delivery: Delivery, received_at: datetime) -> list[Event]:
        """Raises Unreadable, for `read_whole`, or Unsearchable."""
        headers, limits = self._kept(delivery.request.headers), delivery.reading.limits
        text, media_type = delivery.text(), delivery.media_type
        if media_type != "application/json":
            if _JSON_LINES.search(media_type) and text.strip():
                events = self._batches.read_lines(_lines(text), headers, received_at, limits)
                return self._searched(events)
            if delivery.has_files:
                event = self._reader.read_json(text, headers, received_at)
                event.body = self._reader.body_of(delivery.content(), _label(delivery))
                return [event]
        if media_type.startswith(self._source.split_content_type or ""):
            return self._batches.read(text, headers, received_at, limits)
        return self._batches.read_split(text, None, headers, received_at, limits)

    def read_whole(self, delivery: Delivery, received_at: datetime, problem: str) -> list[Event]:
        """One event with the bytes in its `body`. Raises Unsearchable."""
        redactor, label, is_expected = self._reader.body_redactor, _label(delivery), True
        try:
            content = delivery.content()
        except Unreadable:
            if redactor:
                raise Unsearchable(f"{problem}, so the body cannot be redacted") from None
            content = delivery.request.body
        else:
            is_expected = bool(self._source.split) or _should_parse(delivery.media_type, content)
        if redactor and delivery.codec not in (None, UTF_8):
            # Names are searched for in UTF-8, so a body that has one is stored in that.
            with suppress(Unreadable):
                if redactor.redact(text := delivery.text()) != text:
                    content, label = text, f"{delivery.media_type}; charset=utf-8"
        headers = self._kept(delivery.request.headers)
        event = self._reader.read_bytes(
            content, headers, received_at, label, problem if is_expected else None
        )
        return self._searched([event])

    def _searched(self, events: list[Event]) -> list[Event]:
        if redactor := self._reader.body_redactor:
            for body in (event.body for event in events if event.body):
                if redactor.may_have_missed(body.inline or b""):
                    raise Unsearchable(
                        "the body may hold a redacted field, in a format that cannot be searched"
                    )
        return events

    def _kept(self, sent: MultiMapping[str]) -> Headers:
        names = self._names
        if self._prefixes:
            wanted = (name for name in map(str.lower, sent) if name.startswith(self._prefixes))
            names = names + [n for n in wanted if n.isascii() and not self._source.is_credential(n)]
        kept = {}
        for name in names:
            if value := sent.get(name):
                if self._source.unquote_headers:
                    value = unquote(value.strip('"'), errors="surrogateescape")
                kept[name] = as_text(storable(value)) or ""
        return kept


def _lines(text: bytes) -> Iterator[bytes]:
    return (line[0].removesuffix(b"\r") for line in _LINE.finditer(text))


def _label(delivery: Delivery) -> str | None:
    return as_text(storable(delivery.request.headers.get("Content-Type", "")))


def _should_parse(media_type: str, content: bytes) -> bool:
    """Whether the body claims to be JSON or a form. An image or XML is no problem in itself."""
    claims = media_type in ("", FORM, MULTIPART) or "json" in media_type
    return claims or content.lstrip().startswith((b"{", b"["))
