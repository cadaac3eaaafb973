"""The events of one JSON text, which may be a batch."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from hooklake.shared.config import Source
from hooklake.shared.event import Event, headers_size
from hooklake.shared.jsonpath import parse_path, parse_pattern
from hooklake.shared.payload.document import PathExtractor, Splitter, is_json
from hooklake.shared.payload.explode import Exploder
from hooklake.shared.payload.limits import Limits
from hooklake.shared.payload.reader import POSITION, EventReader, as_text
from hooklake.shared.payload.redaction import Redactor

type Headers = dict[str, str]


class BatchReader:
    """Follows a source's `split` and `explode`, and keeps the `batch:` values as headers."""

    def __init__(self, source: Source) -> None:
        self.event_reader = EventReader(source)
        self._splitter = Splitter(parse_path(source.split)) if source.split else None
        self._no_list = f"the body has no list at {source.split}"
        self._exploder = None
        if source.explode:
            self._exploder = Exploder([*map(parse_pattern, source.explode)])
        self._unsplit_redactor = None
        if self._splitter and self._splitter.path and source.redacted:
            at = self._splitter.path
            self._unsplit_redactor = Redactor([(*at, *path) for path in source.redacted])
        self._around = {term.key: term.path for term in source.kept_terms if term.kind == "batch"}
        self._extract_around = PathExtractor([*self._around.values()]).extract

    def read(
        self, text: bytes, headers: Headers, received_at: datetime, limits: Limits
    ) -> list[Event]:
        """Raises Unreadable if the text is not JSON, and TooMuch if it is past the limits."""
        elements = self.split(text, limits)
        # Senders that batch in a bare list send a lone event without one.
        if elements is None and self._splitter and self._splitter.path:
            headers = self._with_batch_values(text, headers)
            event = self.event_reader.read_json(self._unsplit(text), headers, received_at)
            event.problem = self._no_list
            return [event]
        return self.read_split(text, elements, headers, received_at, limits)

    def split(self, text: bytes, limits: Limits) -> list[bytes] | None:
        """The elements of the text's list, or None if it is not a batch."""
        return self._splitter.split(text, limits) if self._splitter else None

    def read_split(
        self,
        text: bytes,
        elements: list[bytes] | None,
        headers: Headers,
        received_at: datetime,
        limits: Limits,
    ) -> list[Event]:
        """The events of a batch that `split` has taken apart, or else of the text itself."""
        if self._around:
            headers = self._with_batch_values(text, headers)
        if elements is None and not self._exploder:
            return [self.event_reader.read_json(text, headers, received_at)]
        return self._events([text] if elements is None else elements, headers, received_at, limits)

    def read_lines(
        self, lines: Iterable[bytes], headers: Headers, received_at: datetime, limits: Limits
    ) -> list[Event]:
        """A line that is not JSON becomes an event with a `body`."""
        if splitter := self._splitter:
            lines = (text for line in lines for text in self._split_line(splitter, line, limits))
        return self._events(limits.counted(lines), headers, received_at, limits)

    def _with_batch_values(self, text: bytes, headers: Headers) -> Headers:
        values = zip(self._around, map(as_text, self._extract_around(text)), strict=True)
        return headers | {key: value for key, value in values if value}

    def _split_line(self, splitter: Splitter, line: bytes, limits: Limits) -> list[bytes]:
        if not is_json(line):
            return [line]
        elements = splitter.split(line, limits)
        return [self._unsplit(line)] if elements is None else elements

    def _unsplit(self, text: bytes) -> bytes:
        """Redact a body that has one event at the place where the list should be."""
        return self._unsplit_redactor.redact(text) if self._unsplit_redactor else text

    def _events(
        self, texts: list[bytes], headers: Headers, received_at: datetime, limits: Limits
    ) -> list[Event]:
        if self._exploder:
            texts = limits.counted(_exploded(self._exploder, texts, limits))
        limits.check(len(texts), (len(texts) - 1) * headers_size(headers))
        read = self.event_reader.read
        if not self.event_reader.needs_position:
            return [read(text, headers, received_at) for text in texts]
        return [
            read(text, headers | {POSITION: str(position)}, received_at)
            for position, text in enumerate(texts)
        ]


def _exploded(exploder: Exploder, texts: list[bytes], limits: Limits) -> Iterator[bytes]:
    copied_bytes = 0
    for text in texts:
        copied_bytes -= len(text)
        for copy in exploder.explode(text) if is_json(text) else [text]:
            limits.check(0, copied_bytes := copied_bytes + len(copy))
            yield copy
