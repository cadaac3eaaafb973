"""A source's quarantine: requests that failed their signature, kept outside every view."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from hashlib import sha256

import msgspec

from hooklake.shared.errors import Conflict, NotFound
from hooklake.shared.format.layout import OwnKey
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.window import BEGINNING, HOUR, window_at
from hooklake.shared.store import Entry

KEPT_FOR = timedelta(days=3)
RECORD_OVERHEAD_BYTES = 64


class Record(msgspec.Struct, frozen=True, array_like=True):
    arrived_at: float
    request: bytes
    key_id: str | None = None
    """The key that `request` is encrypted with, if it is."""

    @property
    def digest(self) -> str:
        return sha256(msgspec.msgpack.encode(self)).hexdigest()[:32]


class Quarantine:
    def __init__(self, log: SourceLog) -> None:
        self._log, self._store = log, log.store

    async def objects(self) -> dict[Entry, OwnKey]:
        """Oldest first."""
        return {each: key async for each, key in self._log.own_objects(self._log.layout.quarantine)}

    async def add(self, records: Sequence[Record], limit_bytes: int) -> int:
        """Store, in one object, those that there is room for. Return how many that is."""
        # Two writers that have seen the same room choose the same key, so only one gets it.
        while True:
            objects, hour = await self.objects(), window_at(await self._store.now(), HOUR)
            room = limit_bytes - sum(entry.size for entry in objects)
            if not (fitting := list(_fitting(records, room))):
                return 0
            last = max(((key.window, key.id) for key in objects.values()), default=(BEGINNING, 0))
            key = self._log.layout.quarantined(max(hour, last[0]), last[1] + 1)
            with suppress(Conflict):
                await self._store.swap(key, msgspec.msgpack.encode(fitting), expected=None)
                return len(fitting)

    async def read(self, key: str) -> list[Record]:
        """An object that has been damaged reads as one record, whose request cannot be read."""
        try:
            body, _ = await self._store.get(key)
            return msgspec.msgpack.decode(body, type=list[Record])
        except NotFound:
            return []
        except msgspec.DecodeError, UnicodeError:
            return [Record(0, b"")]

    async def remove(self, key: str, digests: Collection[str]) -> None:
        """The caller holds the lease. This reads again, since a deleted key can be used again."""
        if kept := [each for each in await self.read(key) if each.digest not in digests]:
            await self._store.put(key, msgspec.msgpack.encode(kept))
        else:
            await self._store.delete([key])

    async def expire(self, now: datetime) -> None:
        objects = (await self.objects()).items()
        if old := [entry.key for entry, key in objects if now >= key.window + HOUR + KEPT_FOR]:
            await self._store.delete(old)


def _fitting(records: Sequence[Record], room: int) -> Iterator[Record]:
    """One that is too large does not keep out the smaller ones after it."""
    for record in records:
        if (size := len(record.request) + RECORD_OVERHEAD_BYTES) <= room:
            room -= size
            yield record
