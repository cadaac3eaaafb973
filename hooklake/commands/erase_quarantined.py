"""Finds the quarantined requests that an erasure must take with it."""

import asyncio
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from hooklake.compactor.rewrites.erase import Identity
from hooklake.query import conditions
from hooklake.query.functions import duckdb_dialect
from hooklake.query.selection import shown_state
from hooklake.query.unstored import positions_matching
from hooklake.receiver.quarantine.reader import (
    BATCH_BYTES,
    Place,
    Quarantined,
    read_quarantine,
    remove_from_quarantine,
)
from hooklake.receiver.sender import Sender
from hooklake.shared.config import Source
from hooklake.shared.config.auth import Auth
from hooklake.shared.errors import HooklakeError, QueryError
from hooklake.shared.event import Event, size_of
from hooklake.shared.format.log import SourceLog
from hooklake.shared.lake import Lake
from hooklake.shared.names import RelationNames
from hooklake.shared.threads import in_thread

# With these settings a source reads every request, and needs no secret.
WITHOUT_PROOF = {"auth": (Auth(type="none"),), "secret": (), "verify_token": (), "handshakes": ()}


@dataclass
class Found:
    matching: set[Place] = field(default_factory=set)
    unsearchable: set[Place] = field(default_factory=set)
    is_removed: bool = False

    async def remove(self, log: SourceLog) -> None:
        if places := self.matching | self.unsearchable:
            await remove_from_quarantine(log, places)
        self.is_removed = True


async def search_quarantine(
    lake: Lake, source: Source, key: str | None, where: str | None, erased: Collection[Identity]
) -> Found:
    """Anyone can put a request there, so what matches never widens the erasure of stored events."""
    found, log, names = Found(), lake.log(source), RelationNames.of(source.name)
    reader = Sender(source.model_copy(update=WITHOUT_PROOF))
    async for requests in read_quarantine(log, lake.config.receiver):
        state = await shown_state(lake, source)
        condition = await conditions.of(log, state, key, where, duckdb_dialect(names))
        async for events, places in in_thread(_events_of(requests, reader, found)):
            try:
                matches = await asyncio.to_thread(
                    positions_matching, events, names, state, condition.sql
                )
            except QueryError:
                found.unsearchable.update(places)
                continue
            for position, event in enumerate(events):
                if position in matches or (event.event_id, event.key) in erased:
                    found.matching.add(places[position])
    return found


def _events_of(
    requests: list[Quarantined], reader: Sender, found: Found
) -> Iterator[tuple[list[Event], list[Place]]]:
    """Events with the place of each, a few at a time, since a small request can inflate."""
    events, places, size = list[Event](), list[Place](), 0
    for each in requests:
        try:
            own = each.events(reader)
        except HooklakeError:
            found.unsearchable.add(each.place)
            continue
        events += own
        places += [each.place] * len(own)
        if (size := size + size_of(own)) >= BATCH_BYTES:
            yield events, places
            events, places, size = [], [], 0
    yield events, places
