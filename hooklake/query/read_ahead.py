"""Fetches small objects before an engine asks for them, since it would ask for one at a time."""

import asyncio
from collections.abc import Iterable

from hooklake.shared.prefetch import REQUESTS_AT_ONCE
from hooklake.shared.store import Entry, Store

SMALL_BYTES = 2**20
KEPT_BYTES = 96 * 2**20


class ReadAhead:
    """Reading a small object starts the fetch of those that were expected after it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.sizes: dict[str, int] = {}
        self._small: list[str] = []
        self._positions: dict[str, int] = {}
        self._fetches: dict[str, asyncio.Task[bytes]] = {}
        self._kept_bytes = 0

    def expect(self, entries: Iterable[Entry]) -> None:
        for key, size in entries:
            self.sizes[key] = size
            if size <= SMALL_BYTES and key not in self._positions:
                self._positions[key] = len(self._small)
                self._small.append(key)

    async def expect_directory_of(self, key: str) -> None:
        self.expect([entry async for entry in self.store.list(key[: key.rfind("/") + 1])])

    async def read(self, key: str, offset: int, size: int) -> bytes:
        if (at := self._positions.get(key)) is None:
            return await self.store.read(key, offset, size)
        fetch, *_ = map(self._fetch, self._small[at : at + REQUESTS_AT_ONCE])
        return (await fetch)[offset : offset + size]

    async def aclose(self) -> None:
        for fetch in self._fetches.values():
            fetch.cancel()
        await asyncio.gather(*self._fetches.values(), return_exceptions=True)

    def _fetch(self, key: str) -> asyncio.Task[bytes]:
        if key not in self._fetches:
            self._make_room(self.sizes[key])
            self._fetches[key] = asyncio.create_task(self.store.read(key, 0, self.sizes[key]))
        return self._fetches[key]

    def _make_room(self, size: int) -> None:
        self._kept_bytes += size
        while self._kept_bytes > KEPT_BYTES:
            oldest = next(iter(self._fetches))
            self._kept_bytes -= self.sizes[oldest]
            # A fetch that nobody awaits would otherwise log its failure.
            self._fetches.pop(oldest).add_done_callback(lambda t: t.cancelled() or t.exception())
