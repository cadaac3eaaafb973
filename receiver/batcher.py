"""Gathers a source's events into batches, so that many requests share one write."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import NamedTuple, Self

from hooklake.receiver.stats import Outcome, Summary
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.shared.event import Event, size_of
from hooklake.shared.format.appender import Content
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.tasks import Tasks

BURST_SEGMENTS = 20
FULL_BYTES = 4 * 2**20
# A sender that has used all its connections sends nothing more until it is answered. So a batch
# does not wait out its interval if it gets FLOOD_REQUESTS in its first tick, or if it has
# POOL_REQUESTS and a tick brings no more.
TICKS_PER_INTERVAL = 8
FLOOD_REQUESTS = 160
POOL_REQUESTS = 8
# Each source may hold this share of the buffer even when others have filled it.
RESERVED_SHARE = 1 / 128


class Buffer:
    """The bytes that all of a process's sources hold between reading and answering."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.held_bytes = 0


class Packed(NamedTuple):
    """The events of a request that fills a batch, encoded so that the event loop need not."""

    contents: list[Content]
    summary: Summary
    size: int

    @classmethod
    def of(cls, events: list[Event]) -> Self:
        # A blob's key depends on the window, so these events are encoded only when it is known.
        large = [event for event in events if event.needs_blob]
        rest = [event for event in events if not event.needs_blob]
        segment = encode_segment(rest) if rest else b""
        contents: list[Content] = [each for each in (segment, large) if each]
        return cls(contents, Summary.of(events), len(segment) + size_of(large))


@dataclass
class Batch:
    done: asyncio.Future[Outcome]
    opened_at: float = 0
    events: list[Event] = field(default_factory=list)
    requests: int = 0
    size: int = 0
    packed: Packed | None = None

    @property
    def contents(self) -> list[Content]:
        return self.packed.contents if self.packed else [self.events]

    @property
    def summary(self) -> Summary:
        return self.packed.summary if self.packed else Summary.of(self.events)


class Batcher:
    def __init__(
        self, write: Callable[[Batch], Awaitable[Outcome]], buffer: Buffer, interval: timedelta
    ) -> None:
        self._write = write
        self._buffer = buffer
        self._held_bytes = 0
        self._bucket = TokenBucket(1 / max(interval.total_seconds(), 1e-6), BURST_SEGMENTS)
        self._tick_seconds = interval.total_seconds() / TICKS_PER_INTERVAL
        self._loop = asyncio.get_running_loop()
        self._batch: Batch | None = None
        self._timer: asyncio.Handle | None = None
        self._writes = Tasks()

    def has_room(self, size: int) -> bool:
        """One source may fill half of the buffer, so that it cannot shut out the others."""
        limit, own = self._buffer.limit_bytes, self._held_bytes
        is_within_share = self._buffer.held_bytes < limit and own * 2 < limit
        return is_within_share or own + size <= limit * RESERVED_SHARE

    def add(self, events: list[Event] | Packed) -> asyncio.Future[Outcome] | None:
        """The future is shared by the batch, and says whether its events are durable.

        Return None if there is no room for the events.
        """
        size = events.size if isinstance(events, Packed) else size_of(events)
        if not self.has_room(size):
            return None
        self._hold(size)
        if isinstance(events, Packed):
            alone = Batch(self._loop.create_future(), requests=1, size=size, packed=events)
            self._writes.start(self._finish(alone))
            return alone.done

        if (batch := self._batch) is None:
            batch = self._batch = Batch(self._loop.create_future(), self._loop.time())
            self._wait(batch)
        batch.events += events
        batch.requests += 1
        batch.size += size
        if batch.size >= FULL_BYTES:
            self._flush()
        # Flush in the next turn of the loop, to include requests that have already arrived.
        elif batch.requests == FLOOD_REQUESTS and self._is_in_first_tick(batch):
            self._call_in(0, self._flush)
        return batch.done

    async def drain(self) -> None:
        """Write what is held, and return once every batch has its answer."""
        self._flush()
        await self._writes.wait()

    def _is_in_first_tick(self, batch: Batch) -> bool:
        return self._loop.time() - batch.opened_at < self._tick_seconds

    def _wait(self, batch: Batch) -> None:
        seconds = self._bucket.wait(self._loop.time())
        if seconds <= self._tick_seconds:
            self._call_in(seconds, self._flush)
        else:
            self._call_in(self._tick_seconds, partial(self._tick, batch, batch.requests))

    def _tick(self, batch: Batch, requests_before: int) -> None:
        if batch.requests == requests_before >= POOL_REQUESTS:
            self._flush()
        else:
            self._wait(batch)

    def _call_in(self, seconds: float, callback: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, callback)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        if batch := self._batch:
            self._batch = None
            self._bucket.spend(self._loop.time())
            self._writes.start(self._finish(batch))

    async def _finish(self, batch: Batch) -> None:
        outcome = Outcome.UNAVAILABLE
        try:
            outcome = await self._write(batch)
        finally:
            self._hold(-batch.size)
            if not batch.done.cancelled():
                batch.done.set_result(outcome)

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        self._buffer.held_bytes += size
