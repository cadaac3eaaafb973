"""Reads quarantined requests back, and removes those that have been dealt with."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from operator import attrgetter
from typing import NamedTuple

from hooklake.receiver.quarantine.kept import KeptRequest
from hooklake.receiver.quarantine.local_key import LocalKey
from hooklake.receiver.sender import Reply, Request, Sender, Unauthenticated
from hooklake.shared.config.model import ReceiverSettings
from hooklake.shared.event import Event
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.quarantine import Quarantine
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX
from hooklake.shared.prefetch import each_of, overlapped, prefetch
from hooklake.shared.store import Entry

BATCH_BYTES = 16 * 2**20


class Place(NamedTuple):
    """Where a request is: its object's key, and its record's digest."""

    key: str
    digest: str


class Quarantined(NamedTuple):
    place: Place
    arrived_at: float
    request: Request | None
    """None if it is encrypted with a key that is not on this machine, or is damaged."""

    def events(self, sender: Sender) -> list[Event]:
        """What the sender would have made of it when it arrived. Raises what `receive` does."""
        if not self.request:
            raise Unauthenticated("it cannot be read on this machine")
        if isinstance(events := sender.receive(self.request, self.arrived_at), Reply):
            raise Unauthenticated("it is not an event under today's settings")
        for position, event in enumerate(events):
            # With an id that is the same each time, an event that is stored twice shows once.
            if event.event_id.startswith(GENERATED_ID_PREFIX):
                event.event_id = f"{GENERATED_ID_PREFIX}{self.place.digest}_{position:x}"
        return events


async def read_quarantine(
    log: SourceLog, settings: ReceiverSettings
) -> AsyncGenerator[list[Quarantined]]:
    """The requests in batches, oldest first."""
    quarantine = Quarantine(log)
    objects = await quarantine.objects()
    key = LocalKey.find(settings.spool) if objects else None

    async def read(entry: Entry) -> tuple[int, list[Quarantined]]:
        found = []
        for record in await quarantine.read(entry.key):
            kept, place = KeptRequest.of(record, key), Place(entry.key, record.digest)
            request = kept.request(settings.public_url) if kept else None
            found.append(Quarantined(place, record.arrived_at, request))
        return entry.size, found

    batch, batch_bytes = list[Quarantined](), 0
    async with aclosing(prefetch(read, each_of(objects), size=attrgetter("size"))) as fetched:
        async for size, found in fetched:
            batch += found
            if (batch_bytes := batch_bytes + size) >= BATCH_BYTES:
                yield batch
                batch, batch_bytes = [], 0
    if batch:
        yield batch


async def remove_from_quarantine(log: SourceLog, places: Iterable[Place]) -> None:
    digests: dict[str, set[str]] = {}
    for key, digest in places:
        digests.setdefault(key, set()).add(digest)
    quarantine = Quarantine(log)
    changed = [entry for entry in await quarantine.objects() if entry.key in digests]
    await overlapped(
        lambda entry: quarantine.remove(entry.key, digests[entry.key]),
        changed,
        size=attrgetter("size"),
    )
