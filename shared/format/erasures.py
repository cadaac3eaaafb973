"""The digests that stand for erased events, and keep their later copies out.

The list holds only SHA-256 digests, of three sorts:

- An event's id and key. A later row with both is a retry, and is dropped.
- Fallbacks, for retries that are read under other settings than the erased event was. The id
  alone applies once the key's rule has changed, and the payload once the id's rule has.
- The value that was erased, with the time. It drops events that were in a spool at that time.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from compression import zstd
from datetime import UTC, datetime
from functools import partial
from itertools import chain

import msgspec

from hooklake.shared.errors import Damaged, NotFound, as_damaged
from hooklake.shared.event import Event
from hooklake.shared.format.copies import put_twice, read_either
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import DECODE_ERRORS, compress
from hooklake.shared.format.snapshot import ErasureList, State
from hooklake.shared.format.window import Window
from hooklake.shared.jsonpath import JsonPath, render_path
from hooklake.shared.payload.spans import Cursor
from hooklake.shared.prefetch import overlapped


class Erasure(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    rule: str | None = None
    """A fallback applies once the rule with this fingerprint has changed."""
    before: datetime | None = None
    """The digest of a value applies to events that were received before this time."""


def event_digest(event_id: str, key: str | None) -> str:
    """The digest covers the key, so that other people's events stay if they share an id."""
    return _sha256(f"{event_id}\n{key or ''}")


def id_digest(event_id: str) -> str:
    return _sha256(f"\nid\n{event_id}")


def payload_digest(payload: str) -> str:
    return _sha256(f"\npayload\n{payload}")


def value_digest(path: JsonPath | None, text: str) -> str:
    """The digest of a scalar at a path of the payload. Without a path, it is of the event's key."""
    return _sha256(f"\nvalue\n{'key' if path is None else render_path(path)}\n{text}")


class Erasures:
    """The erasure list, as it applies under one snapshot."""

    def __init__(self, records: list[Erasure], active_fallbacks: list[str]) -> None:
        self.records, self.active_fallbacks = records, active_fallbacks
        self._digests = {each.digest for each in records if each.rule in (None, *active_fallbacks)}
        self._values = {each.digest: each.before for each in records if each.before}

    def __bool__(self) -> bool:
        return bool(self.records)

    def covers(self, event_id: str, key: str | None, payload: str | None) -> bool:
        digests = [event_digest(event_id, key)]
        if self.active_fallbacks:
            digests += [id_digest(event_id), *([payload_digest(payload)] if payload else [])]
        return not self._digests.isdisjoint(digests)

    def covers_spooled(self, event: Event) -> bool:
        received_at = event.received_at.replace(tzinfo=UTC)
        if self.covers(event.event_id, event.key, event.payload):
            return True
        if not any(received_at < before for before in self._values.values()):
            return False
        payload = Cursor((event.payload or "null").encode())
        values = chain([(None, event.key)], _scalars(payload, ()))
        digests = (value_digest(path, text) for path, text in values if text is not None)
        return any(received_at < self._values.get(digest, received_at) for digest in digests)


def decode_erasures(url: str, body: bytes) -> list[Erasure]:
    with as_damaged(url, *DECODE_ERRORS):
        return msgspec.json.Decoder(Erasure).decode_lines(zstd.decompress(body))


async def read_erasures(log: SourceLog, state: State) -> Erasures:
    read = partial(read_either, log.store, decode=decode_erasures)
    try:
        records = [*chain.from_iterable(await overlapped(read, state.erasure_keys))]
    except NotFound as error:
        raise Damaged(f"{error}: run `hooklake repair`") from None
    if not state.snapshot.erasure_list and len(state.erasure_keys) < state.snapshot.erasures:
        url = log.store.url(log.layout.erased)
        raise Damaged(f"{url} lacks the digests of an erasure: run `hooklake repair`")
    return Erasures(records, state.snapshot.active_fallbacks)


async def write_erasures(
    log: SourceLog, base: State, records: Iterable[Erasure], fallbacks: dict[str, Window]
) -> ErasureList:
    """Write the list for the commit after `base`, without the fallbacks that have run out."""
    known = base.snapshot.erasure_list.fallbacks if base.snapshot.erasure_list else {}
    live = {
        rule: until
        for rule, until in (known | fallbacks).items()
        if until >= base.snapshot.raw_from
    }
    kept = [each for each in dict.fromkeys(records) if each.rule is None or each.rule in live]
    key, body = (
        log.layout.new_erasures(base.next_id),
        compress(msgspec.json.Encoder().encode_lines(kept)),
    )
    await put_twice(log.store, key, body)
    return ErasureList(key, len(body), live)


def _scalars(cursor: Cursor, path: JsonPath) -> Iterator[tuple[JsonPath | None, str | None]]:
    if cursor.is_at_container:
        for step in cursor.members():
            yield from _scalars(cursor, (*path, step))
    elif (text := cursor.text[slice(*cursor.skip())]) != b"null":
        yield path, json.loads(text) if text.startswith(b'"') else text.decode()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
