"""Reads one source's requests, however costly they are, without holding up another's."""

import asyncio
import time
from contextlib import AsyncExitStack

from hooklake.receiver.connections import ClientConnection
from hooklake.receiver.parsers import Parsed, Parsers
from hooklake.receiver.sender import Reply, Request, Sender
from hooklake.shared.event import Event

# A source may spend this share of the event loop's time on reading, and run this far ahead of it.
# Writing takes as long again, so the share is smaller while others need the loop.
LOOP_SHARE, CROWDED_LOOP_SHARE = 0.75, 0.33
SLACK_SECONDS = 0.04
REQUESTS_PER_TURN = 16
# Strangers can ask for any number of refusals, so reading their ids has a small share of its own.
REFUSALS_SHARE, REFUSALS_SLACK_SECONDS = 0.02, 5


class Turns:
    """Lets only a few requests go on in each turn of the event loop.

    A write takes a dozen turns, so a flood that made each turn long would hold up others.
    """

    def __init__(self, requests_per_turn: int) -> None:
        self._places = asyncio.Semaphore(requests_per_turn)

    async def wait(self) -> None:
        async with self._places:
            await asyncio.sleep(0)


class FairReader:
    """Light requests are read on the event loop, and heavy ones by a parser. Both take turns."""

    def __init__(self, sender: Sender, parsers: Parsers) -> None:
        self._sender, self._parsers = sender, parsers
        self._loop_turn, self._parser_turn = asyncio.Lock(), asyncio.Lock()
        self.next_turn = Turns(REQUESTS_PER_TURN).wait
        self._paid_until = self._refusals_paid_until = 0.0

    async def give_way(self, request: Request, connection: ClientConnection) -> None:
        async with connection.droppable(request.body):
            await self.next_turn()

    def claimed_id(self, request: Request) -> str | None:
        started = time.monotonic()
        if self._refusals_paid_until - started > REFUSALS_SLACK_SECONDS:
            return None
        cpu_before = time.thread_time()
        claimed = self._sender.claimed_id(request)
        spent = time.thread_time() - cpu_before
        self._refusals_paid_until = max(self._refusals_paid_until, started) + spent / REFUSALS_SHARE
        return claimed

    async def read(
        self, request: Request, connection: ClientConnection, is_crowded: bool
    ) -> Reply | list[Event] | Parsed:
        """Raises what `Sender.receive` does, or BodyDropped if too many requests are waiting."""
        now, started = time.time(), time.monotonic()
        if self._paid_until - started > SLACK_SECONDS:
            async with connection.droppable(request.body), self._loop_turn:
                await asyncio.sleep(self._paid_until - time.monotonic() - SLACK_SECONDS)
            started = time.monotonic()
        try:
            if (received := self._sender.receive_if_light(request, now)) is not None:
                return received
        finally:
            share = CROWDED_LOOP_SHARE if is_crowded else LOOP_SHARE
            spent = time.monotonic() - started
            self._paid_until = max(self._paid_until, started) + spent / share

        async with AsyncExitStack() as turn:
            async with connection.droppable(request.body):
                await turn.enter_async_context(self._parser_turn)
                parser = await turn.enter_async_context(self._parsers.free())
            connection.release()
            return await parser.parse(self._sender.source, request, now)
