"""The processes that read heavy requests. In a thread, a long call would stall the event loop."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import AsyncIterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace
from multidict import CIMultiDict

from hooklake.receiver.batcher import FULL_BYTES, Packed
from hooklake.receiver.sender import Reply, Request, Sender
from hooklake.shared.config import Source
from hooklake.shared.event import Event, size_of

# A source uses one parser at a time, so the other is always there for the rest.
PARSERS = 2
NICENESS = 10


class Parsed(NamedTuple):
    events: list[Event] | Packed
    reply: Reply | None
    """What the sender needs to be told once the events are stored. It may quote the body."""


class Parser:
    """One process, which starts when it is first needed and again if it is killed."""

    def __init__(self) -> None:
        self._process: ProcessPoolExecutor | None = None

    async def parse(self, source: Source, request: Request, now: float) -> Reply | Parsed:
        """Raises what `Sender.receive` does."""
        job = pickle.dumps(source), replace(request, headers=CIMultiDict(request.headers)), now
        with suppress(BrokenExecutor):
            return await self._run(*job)
        return await self._run(*job)

    async def _run(self, source: bytes, request: Request, now: float) -> Reply | Parsed:
        if not self._process:
            self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
        try:
            return await asyncio.wrap_future(self._process.submit(_parse, source, request, now))
        except BrokenExecutor:
            self._process = None
            raise

    async def stop(self) -> None:
        if self._process:
            await asyncio.to_thread(self._process.shutdown)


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


def _start() -> None:
    """The receiver goes first for the CPU, and decides when this process ends."""
    os.nice(NICENESS)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _parse(source: bytes, request: Request, now: float) -> Reply | Parsed:
    sender = _sender(source)
    if isinstance(received := sender.receive(request, now), Reply):
        return received
    events = Packed.of(received) if size_of(received) >= FULL_BYTES else received
    return Parsed(events, sender.reply(request, 200))


@lru_cache(maxsize=64)
def _sender(source: bytes) -> Sender:
    return Sender(pickle.loads(source))
