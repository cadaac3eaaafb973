"""One event: its redacted payload, and its id, type, key and time."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from hashlib import sha256
from itertools import count
from textwrap import shorten

from hooklake.shared.config import Source
from hooklake.shared.config.terms import Term, parse_choice, terms_of
from hooklake.shared.errors import Unreadable
from hooklake.shared.event import MAX_PAYLOAD_BYTES, Body, Event
from hooklake.shared.jsonpath import parse_pattern
from hooklake.shared.payload.document import MAX_DEPTH, PathExtractor, Value, check_depth
from hooklake.shared.payload.redaction import REDACTED, BodyRedactor, Redactor
from hooklake.shared.payload.times import parse_time

GENERATED_ID_PREFIX = "hl_"
# Kept in `headers` where the events of a batch would otherwise share their request's id.
POSITION = "batch:position"
MAX_TEXT = 1024
# Earlier times stand for "not set", and engines disagree on their calendar.
FIRST_YEAR = 1900

# Its arguments are the values at the source's paths, the kept headers and the event's bytes.
_Read = Callable[[Sequence[Value], dict[str, str], bytes], str | None]
type ContentFilter = Callable[[bytes], bytes]
_generated_ids: Iterator[str]


def _start_ids() -> None:
    global _generated_ids
    _generated_ids = map(f"{GENERATED_ID_PREFIX}{os.urandom(12).hex()}_%x".__mod__, count())


_start_ids()
os.register_at_fork(after_in_child=_start_ids)


def as_text(value: Value) -> str | None:
    """A value as a column holds it. A long one ends in its hash, and so stays distinct."""
    if value is None or value == "" or value == REDACTED:
        return None
    text = str(value)
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[: MAX_TEXT - 65]}~{sha256(text.encode()).hexdigest()}"


def content_filter(source: Source) -> ContentFilter:
    """Takes out what `content_ignores` names, so that an event and its retry become equal."""
    if not source.content_ignores:
        return bytes
    redactor = Redactor([*map(parse_pattern, source.content_ignores)])

    def without_ignored(text: bytes) -> bytes:
        try:
            return redactor.redact(text)
        except Unreadable:
            return text

    return without_ignored


class EventReader:
    """Reads events as a source describes them. It needs no secrets."""

    def __init__(self, source: Source) -> None:
        self._paths = [*dict.fromkeys(t.path for t in source.event_terms if t.kind == "$")]
        self._extract = PathExtractor(self._paths).extract
        self._redactor = Redactor(source.redacted) if source.redacted else None
        self.body_redactor = BodyRedactor(source.redacted) if source.redacted else None
        self._without_ignored = content_filter(source)

        id_terms = terms_of(*map(parse_choice, source.id))
        self.needs_position = any(term.kind in ("header", "batch") for term in id_terms)
        expects_id = source.id and Term("unique") not in id_terms
        self._no_id = (
            f"the event has no id at {' and '.join(map(_briefly, source.id))}"
            if expects_id
            else None
        )
        self._bad_time = (
            f"{_briefly(source.time or '')} is not a time from the years {FIRST_YEAR} to 9999"
        )

        self._time = self._first(parse_choice(source.time)) if source.time else None
        self._id = self._identity(source.id) if source.id else None
        self._type = self._joined(source.type, ".") if source.type else None
        self._key = self._joined(source.key, "|") if source.key else None

    def read(self, payload: str | bytes, headers: dict[str, str], received_at: datetime) -> Event:
        """One event of JSON. What `payload` cannot hold comes back in `body`, with a `problem`."""
        text = payload.encode("utf-8", "surrogatepass") if isinstance(payload, str) else payload
        try:
            return self.read_json(text, headers, received_at)
        except Unreadable as problem:
            return self.read_bytes(text, headers, received_at, "application/json", str(problem))

    def read_json(self, text: bytes, headers: dict[str, str], received_at: datetime) -> Event:
        """Raises Unreadable if `payload` cannot hold the text."""
        if self._redactor:
            text = self._redactor.redact(text)
        values = self._extract(text)
        if len(text) > 2 * MAX_DEPTH:
            if len(text) > MAX_PAYLOAD_BYTES:
                raise Unreadable(f"the event is over {MAX_PAYLOAD_BYTES >> 20} MiB")
            check_depth(text)
        try:
            payload = text.decode()
        except UnicodeError:
            raise Unreadable("the body is not valid UTF-8") from None
        return self._event(values, headers, text, received_at, payload)

    def read_bytes(
        self,
        content: bytes,
        headers: dict[str, str],
        received_at: datetime,
        content_type: str | None,
        problem: str | None,
    ) -> Event:
        """An event that has bytes in place of a payload."""
        body = self.body_of(content, content_type)
        event = self._event(
            [None] * len(self._paths), headers, body.inline or b"", received_at, None
        )
        event.body, event.problem = body, problem or event.problem
        return event

    def body_of(self, content: bytes, content_type: str | None) -> Body:
        inline = self.body_redactor.redact(content) if self.body_redactor else content
        return Body(content_type=content_type, inline=inline)

    def _event(
        self,
        values: Sequence[Value],
        headers: dict[str, str],
        text: bytes,
        received_at: datetime,
        payload: str | None,
    ) -> Event:
        event_id = self._id(values, headers, text) if self._id else None
        event = Event(
            event_id=event_id or next(_generated_ids),
            event_type=self._type(values, headers, text) if self._type else None,
            key=self._key(values, headers, text) if self._key else None,
            received_at=received_at,
            event_time=received_at,
            payload=payload,
            headers=headers or None,
        )
        if self._time and (written := self._time(values, headers, text)):
            if (time := parse_time(written)) and time.year >= FIRST_YEAR:
                event.event_time = time
            else:
                event.problem = self._bad_time
        if not event_id and self._no_id:
            event.problem = self._no_id
        return event

    def _term(self, term: Term) -> _Read:
        if term.kind == "$":
            slot = self._paths.index(term.path)
            return lambda values, headers, text: as_text(values[slot])
        if term.kind == "content":
            return lambda values, headers, text: sha256(self._without_ignored(text)).hexdigest()
        if term.kind == "time" and self._time:
            return self._time
        if term.kind in ("time", "unique"):
            return lambda values, headers, text: None
        key = term.key
        return lambda values, headers, text: headers.get(key)

    def _first(self, choice: Sequence[Term]) -> _Read:
        first = self._term(choice[0])
        if len(choice) == 1:
            return first
        rest = self._first(choice[1:])
        return lambda *event: first(*event) or rest(*event)

    def _joined(self, parts: Sequence[str], separator: str) -> _Read:
        """Join those parts for which the event has a value."""
        reads = [self._first(parse_choice(part)) for part in parts]
        if len(reads) == 1:
            return reads[0]
        return lambda *event: as_text(separator.join(filter(None, [r(*event) for r in reads])))

    def _identity(self, parts: Sequence[str]) -> _Read:
        """Join all the parts, or give None: half an id would merge distinct events."""
        choices = [[(t.kind, self._term(t)) for t in parse_choice(part)] for part in parts]

        def identity(values: Sequence[Value], headers: dict[str, str], text: bytes) -> str | None:
            found, is_own = [], False
            for choice in choices:
                for kind, read in choice:
                    if value := read(values, headers, text):
                        found.append(value)
                        is_own |= kind in ("$", "content")
                        break
                else:
                    return None
            if not is_own and POSITION in headers:
                found.append(headers[POSITION])
            if len(found) == 1:
                return found[0]
            return as_text("|".join(v.replace("\\", "\\\\").replace("|", "\\|") for v in found))

        if len(parts) == 1 and not self.needs_position:
            return self._first(parse_choice(parts[0]))
        return identity


def _briefly(setting: str) -> str:
    """A setting as a problem quotes it. Each event of a batch may repeat the problem."""
    return shorten(setting, 100, placeholder=" ...")
