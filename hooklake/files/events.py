"""The events in some files, for `import`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta

from hooklake.compactor.rewrites.imports import constant_type, overridden
from hooklake.files.dataset import Dataset, kind_of
from hooklake.files.formats import ReadOptions
from hooklake.files.inputs import InputFile
from hooklake.files.payloads import column_payloads, row_payloads
from hooklake.files.scanner import Record, TooLarge, scan
from hooklake.files.text_ids import TextIds
from hooklake.output import note, progress
from hooklake.shared.config import Source
from hooklake.shared.config.terms import Term
from hooklake.shared.errors import InputError, Unreadable
from hooklake.shared.event import Event
from hooklake.shared.jsonpath import JsonPath, parse_path, render_path
from hooklake.shared.payload.batches import BatchReader
from hooklake.shared.payload.limits import Limits, TooMuch
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX
from hooklake.shared.payload.times import EPOCH

NO_TIME = datetime.min  # noqa: DTZ901
SKIP_ROW = "or leave the row out with --header-rows or --footer-rows"
# A spreadsheet's serial date, read as epoch seconds, falls before this.
SERIAL_DATES_END = EPOCH + timedelta(days=1)


class FileEvents:
    """Reads the events of one import, as the source and the overrides describe them."""

    def __init__(self, source: Source, overrides: dict[str, str], options: ReadOptions) -> None:
        self._source = source = overridden(source, overrides)
        if not source.time:
            raise InputError(
                f"{source.name} does not say when an event happened: set `time`, or pass --time"
            )
        self._overrides, self._options = overrides, options
        self._type = constant_type(overrides)
        self._batches = BatchReader(source)
        self._has_batches = bool(parse_path(source.split or "$"))
        self._unfound = {"id": source.id, "type": source.type, "key": source.key}
        """The settings that have given no event a value so far."""
        if Term("unique") in source.event_terms:
            del self._unfound["id"]

    def read(self, inputs: Sequence[Sequence[InputFile]], kind: str | None) -> Iterator[Event]:
        """Each of the inputs is a file, or the files of a directory."""
        has_events = False
        for files in inputs:
            for event in self._events_in(files, kind_of(files, kind, otherwise="json")):
                has_events = True
                yield event
        if has_events:
            self._report_unfound()
        else:
            note("Warning: the input holds no events.")

    def _events_in(self, files: Sequence[InputFile], kind: str) -> Iterator[Event]:
        dataset = None if kind == "json" else Dataset(files, kind, self._options)
        if dataset:
            dataset.survey()
        elif self._options.types:
            raise InputError("JSON is imported as it is written: leave out --column-type")
        with progress("Reading", sum(file.size for file in files)) as advance:
            for each in files:
                with each.counted(advance).named_in_errors() as file, closing(TextIds()) as ids:
                    records = self._rows(dataset, file) if dataset else self._json(file)
                    for text, number in records:
                        try:
                            yield from self._completed(text, ids, is_row=bool(dataset))
                        except (InputError, Unreadable) as error:
                            place = "row" if dataset else "line"
                            raise InputError(f"{place} {number}: {error}") from None

    def _rows(self, dataset: Dataset, file: InputFile) -> Iterator[Record]:
        if path := self._options.records:
            texts = column_payloads(dataset, file, path)
        else:
            texts = row_payloads(dataset, file, self._source)
        return (Record(text, number) for number, text in enumerate(texts, 1))

    def _json(self, file: InputFile) -> Iterator[Record]:
        path = self._options.records
        if path is None and re.match(r"\$\[\d", self._source.time or ""):
            path = ()  # Each of this sender's events is itself a list.
        if path is None and (path := self._page_list(file)):
            note(f"Reading the events at {render_path(path)} in {file.url}.")
        with scan(file, self._options.encoding) as scanner:
            yield from scanner.records(path)

    def _page_list(self, file: InputFile) -> JsonPath | None:
        """Where the file's first value has its events, if it is a page that an API gave."""
        with scan(file, self._options.encoding) as scanner, suppress(TooLarge, TooMuch):
            first = next(scanner.records(None), None)
            if not first or self._elements(first.text) is not None or self._is_event(first.text):
                return None
        with scan(file, self._options.encoding) as scanner:
            lists = scanner.lists()
        found = [path for path, item in lists.items() if item and self._has_time(item.text)]
        if len(found) > 1:
            places = " and ".join(map(render_path, found))
            raise InputError(f"it has events at {places}: choose with --records")
        return found[0] if found else ("data",) if lists.get(("data",), True) is None else None

    def _elements(self, text: bytes) -> list[bytes] | None:
        """The events of a record that is a batch. The scanner has taken bare lists apart."""
        return self._batches.split(text, Limits()) if self._has_batches else None

    def _is_event(self, text: bytes) -> bool:
        """Whether the text has a time, a key or an id of its own, as a page does not."""
        event = self._batches.event_reader.read(text, {}, NO_TIME)
        has_id = _has_id(event) and Term("content") not in self._source.event_terms
        return event.event_time != NO_TIME or bool(event.key) or has_id

    def _has_time(self, text: bytes) -> bool:
        with suppress(Unreadable):
            return any(event.event_time != NO_TIME for event, _ in self._parsed(text))
        return False

    def _parsed(self, text: bytes) -> list[tuple[Event, bytes]]:
        """The events of a record, each with the text that stands in for an id."""
        elements = self._elements(text)
        events = self._batches.read_split(text, elements, {}, NO_TIME, Limits())
        if elements is None:
            return [(event, text) for event in events]
        return [(event, (event.payload or "").encode()) for event in events]

    def _completed(self, text: bytes, ids: TextIds, *, is_row: bool) -> Iterator[Event]:
        for event, own_text in self._parsed(text):
            if event.payload is None:
                raise InputError(event.problem)
            if event.event_time == NO_TIME:
                raise InputError(
                    f"no ISO or epoch time at {self._source.time}: say where it is with --time, "
                    + (SKIP_ROW if is_row else "or where the events are with --records")
                )
            if is_row and EPOCH < event.event_time < SERIAL_DATES_END:
                raise InputError(
                    f"{self._source.time} holds a serial number: "
                    "to read it as a spreadsheet's date, pass --column-type NAME=timestamp"
                )
            event.received_at = event.event_time
            event.event_type = self._type or event.event_type
            if self._unfound:
                found = {"id": _has_id(event), "type": event.event_type, "key": event.key}
                self._unfound = {k: at for k, at in self._unfound.items() if at and not found[k]}
            if not _has_id(event):
                event.event_id = ids.next_for(own_text)
            yield event

    def _report_unfound(self) -> None:
        """An option that finds nothing is a mistake. A source's own setting may need a header."""
        for name, parts in self._unfound.items():
            problem = f"no event has a value for its {name} at {' and '.join(parts)}"
            if name in self._overrides:
                raise InputError(f"{problem}: correct --{name}. Nothing was imported")
            note(f"Warning: {problem}. The option --{name} says where it is.")


def _has_id(event: Event) -> bool:
    return not event.event_id.startswith(GENERATED_ID_PREFIX)
