"""The processes that read heavy requests."""

import asyncio
import pickle
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace
from multidict import CIMultiDict

from hooklake.receiver.batcher import FULL_BYTES, Packed
from hooklake.receiver.sender import Reply, Request, Sender
from hooklake.shared.child_process import ChildProcess
from hooklake.shared.config import Source
from hooklake.shared.event import Event, size_of

# A source uses one parser at a time, so the other is always there for the rest.
PARSERS = 2


class Parsed(NamedTuple):
    events: list[Event] | Packed
    reply: Reply | None
    """What the sender needs to be told once the events are stored. It may quote the body."""
    proved_by: int | None


class Parser(ChildProcess):
    async def parse(self, source: Source, request: Request, now: float) -> Reply | Parsed:
        """Raises what `Sender.receive` does."""
        request = replace(request, headers=CIMultiDict(request.headers))
        return await self.run(_parse, pickle.dumps(source), request, now)


class Parsers:
    def __init__(self) -> None:
        self._all = [Parser() for _ in range(PARSERS)]
        # The one that was used last is taken first, so the second starts only if it is needed.
        self._free = asyncio.LifoQueue[Parser]()
        for parser in self._all:
            self._free.put_nowait(parser)

    @asynccontextmanager
    async def free(self) -> AsyncIterator[Parser]:
        parser = await self._free.get()
        try:
            yield parser
        finally:
            self._free.put_nowait(parser)

    async def stop(self) -> None:
        await asyncio.gather(*(parser.stop() for parser in self._all))


def _parse(source: bytes, request: Request, now: float) -> Reply | Parsed:
    sender = _sender(source)
    if isinstance(received := sender.receive(request, now), Reply):
        return received
    events = Packed.of(received) if size_of(received) >= FULL_BYTES else received
    return Parsed(events, sender.reply(request, 200), request.proved_by)


@lru_cache(maxsize=64)
def _sender(source: bytes) -> Sender:
    return Sender(pickle.loads(source))
