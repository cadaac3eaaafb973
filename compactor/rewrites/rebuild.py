"""Takes id, type, key and time afresh from the stored payloads, and can redact those too."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from msgspec.structs import asdict

from hooklake.compactor.progress import Progress
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.rewrites.imports import overridden
from hooklake.compactor.rows import ROW_SCHEMA, with_columns
from hooklake.shared.config import Source
from hooklake.shared.config.terms import parse_choice, terms_of
from hooklake.shared.event import Body, Event
from hooklake.shared.format.blob import read_body, write_blob
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX, EventReader
from hooklake.shared.payload.redaction import BodyRedactor

DERIVED = ["event_id", "event_type", "key", "event_time", "problem"]

type Record = dict[str, Any]


async def rebuild(
    log: SourceLog, state: State, since: datetime, progress: Progress, *, redact: bool
) -> None:
    """All days change in one commit, so a rebuild that is killed has changed nothing."""
    rewrite = Rewrite(log, state, todays_horizon=True)
    chosen = [file_set for file_set in state.file_sets if file_set.first_window >= since]
    redactor = BodyRedactor(log.source.redacted) if redact and log.source.redacted else None
    written = [*DERIVED, "commit_id", *(["payload", "body"] if redactor else [])]
    readers: dict[str | None, _Rereader] = {}

    def reread(row: Record) -> Record:
        if (overrides := row["overrides"]) not in readers:
            source = overridden(log.source, json.loads(overrides or "{}"))
            readers[overrides] = _Rereader(source, redact=redact)
        return row | readers[overrides].read(row)

    async def with_redacted_body(row: Record, redactor: BodyRedactor) -> Record:
        body = Body(**row["body"])
        content = await read_body(log, body)
        if (clean := await asyncio.to_thread(redactor.redact, content)) == content:
            return row
        if not body.uri:
            return row | {"body": row["body"] | {"inline": clean}}
        key = log.layout.new_blob(row["window_start"].replace(tzinfo=UTC), state.next_id)
        blob = await write_blob(log.store, key, Body(content_type=body.content_type, inline=clean))
        return row | {"body": asdict(blob)}

    async def edit(day: datetime, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        async for rows in rewrite.as_stored(file_sets):
            old = rows.select(ROW_SCHEMA.names).to_pylist()
            new = [
                await with_redacted_body(row, redactor) if redactor and row["body"] else row
                for row in old
            ]
            new = await asyncio.to_thread(list, map(reread, new))
            for was, now in zip(old, new, strict=True):
                now["commit_id"] = was["commit_id"] if was == now else state.next_id
            rows = with_columns(rows, **{name: [row[name] for row in new] for name in written})
            yield await rewrite.derived(rows)
            advance(len(rows))

    with progress("Rebuilding", sum(file_set.rows for file_set in chosen)) as advance:
        await rewrite.edit({file_set.day for file_set in chosen}, edit)
    if chosen:
        await rewrite.finish("rebuild", segments_until=state.snapshot.raw_from)


class _Rereader:
    """Reads a stored row under today's settings, and keeps what cannot be worked out again."""

    def __init__(self, source: Source, *, redact: bool) -> None:
        self._reader = EventReader(source)
        # While a payload still holds a value that is redacted today, `erase --key` must find it.
        keeps_values = source.redacted and not redact
        plain = source.model_copy(update={"redact": ()})
        self._plain_reader = EventReader(plain) if keeps_values else None
        self._redact = redact
        places = {"event_type": source.type, "key": source.key, "event_time": [source.time]}
        self._from_headers = {
            name
            for name, parts in places.items()
            if any(t.kind != "$" for t in terms_of(*map(parse_choice, filter(None, parts))))
        }

    def read(self, row: Record) -> Record:
        event = _read(self._reader, row)
        shown = _read(self._plain_reader, row) if self._plain_reader else event
        new = {name: getattr(shown, name) for name in DERIVED} | {"event_id": event.event_id}
        old_payload = row["payload"] or ""
        new["payload"] = event.payload if self._redact and row["payload"] else row["payload"]
        # Format 1 did not record how a row was imported, nor that it was.
        may_be_imported = row["overrides"] is None and not row["headers"]
        may_be_imported &= row["received_at"] == row["event_time"]

        for name in ("event_type", "key"):
            if new[name] is None and row[name] and (may_be_imported or name in self._from_headers):
                was_redacted = row[name] in old_payload and row[name] not in new["payload"]
                new[name] = None if was_redacted else row[name]
        if "event_time" in self._from_headers and new["event_time"] == row["received_at"]:
            new["event_time"] = row["event_time"]
        if event.event_id.startswith(GENERATED_ID_PREFIX):
            # A row that shows keeps its id. One that its id hid may be a different event.
            is_kept = not row["duplicate"] or row["event_id"].startswith(GENERATED_ID_PREFIX)
            new["event_id"] = row["event_id"] if is_kept else _arrival_id(row)
            new["problem"] = row["problem"] if is_kept else new["problem"]
        return new


def _read(reader: EventReader, row: Record) -> Event:
    headers, received_at = dict(row["headers"] or ()), row["received_at"]
    if row["payload"] is None:
        return reader.read_bytes(_content(row), headers, received_at, None, row["problem"])
    return reader.read(_content(row), headers, received_at)


def _content(row: Record) -> bytes:
    if row["payload"] is None and (body := row["body"]):
        return bytes(body["inline"] or (body["checksum"] or "").encode())
    return str(row["payload"] or "").encode()


def _arrival_id(row: Record) -> str:
    """An id that is unique to the arrival, and the same for an arrival that was written twice."""
    arrival = f"{row['received_at']} {row['line']} ".encode() + _content(row)
    return GENERATED_ID_PREFIX + hashlib.sha256(arrival).hexdigest()[:32]
