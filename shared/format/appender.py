"""Writes events as a segment of the open window."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from hooklake.shared.event import Event
from hooklake.shared.format.blob import write_blob
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import BEGINNING, Window, open_window
from hooklake.shared.prefetch import overlapped

# Events, or a segment that is encoded already and needs no blob.
type Content = list[Event] | bytes

# A larger batch is encoded in a thread, since it would block the loop for over 30 ms.
SMALL_BYTES = 8 * 2**20


class Appender:
    def __init__(
        self,
        log: SourceLog,
        clock: Callable[[], datetime],
        on_window: Callable[[Window, datetime], None] = lambda window, now: None,
    ) -> None:
        """`on_window` is called before each write, with the window and the time."""
        self._log, self._clock, self._on_window = log, clock, on_window
        self._seal = BEGINNING

    async def append(self, content: Content, size: int = SMALL_BYTES) -> Window:
        """Return once the events are in a window that the compactor has yet to list."""
        log = self._log
        while True:
            now = self._clock()
            window = open_window(now=now, seal=self._seal, length=log.source.window)
            self._on_window(window, now)
            segment = await self._segment(content, size, window)
            await log.store.put(log.layout.new_segment(window, now), segment)

            # Write, then read the seal. The compactor seals, then lists. So if the window is
            # still open, its listing will have this segment. If not, it may or may not: write
            # the events again, and their ids will hide one copy.
            seal = await log.seal()
            self._seal = max(self._seal, seal)
            if seal <= window:
                return window

    async def _segment(self, content: Content, size: int, window: Window) -> bytes:
        if isinstance(content, bytes):
            return content
        events = await self._with_blobs(content, window)
        if size < SMALL_BYTES:
            return encode_segment(events)
        return await asyncio.to_thread(encode_segment, events)

    async def _with_blobs(self, events: list[Event], window: Window) -> list[Event]:
        large = {at: each.body for at, each in enumerate(events) if each.body and each.needs_blob}
        if not large:
            return events
        store, new_key = self._log.store, self._log.layout.new_blob
        blobs = await overlapped(lambda at: write_blob(store, new_key(window), large[at]), large)
        moved = events.copy()  # The next try may go to another window, with blobs of its own.
        for at, blob in zip(large, blobs, strict=True):
            moved[at] = replace(events[at], body=blob)
        return moved
