"""`tail`: follows a source's segments, so it needs no engine and sees every replica."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from hooklake.output import OutputFormat, note, printable, write_csv, write_rows
from hooklake.shared.event import Event
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import segment_events
from hooklake.shared.format.window import BEGINNING, MINUTE, Window, window_at
from hooklake.shared.lake import Lake
from hooklake.shared.store import Entry

POLL_SECONDS = 0.4
OVERLAPPING_POLLS = 10
SWEEP_SECONDS = 5
REMEMBERED_IDS = 100_000
COLUMNS = ["received_at", "event_id", "event_type", "key", "problem", "payload"]


async def tail(lake: Lake, name: str, format: OutputFormat) -> None:
    if format is OutputFormat.CSV:
        write_csv([COLUMNS])
    async for event in follow(lake.log(lake.config.source(name))):
        row = [getattr(event, column) for column in COLUMNS]
        if format is OutputFormat.JSON:
            write_rows(format, COLUMNS, [row])
        elif format is OutputFormat.CSV:
            write_csv([row])
        else:
            print("  ".join(printable(value) for value in row if value is not None))
        sys.stdout.flush()


async def follow(log: SourceLog) -> AsyncGenerator[Event]:
    """Events stored from now on, without the retries of those that it has given."""
    ids: dict[str, None] = {}
    async with aclosing(_Watcher(log).new_segments()) as polls:
        async for segments in polls:
            async for events in segment_events(log.store, segments, unreadable := list[str]()):
                for event in events:
                    if event.event_id not in ids:
                        ids[event.event_id] = None
                        yield event
            for key in unreadable:
                note(f"Warning: {log.store.url(key)} cannot be read: run `hooklake repair`")
            if len(ids) > 2 * REMEMBERED_IDS:
                ids = dict.fromkeys(list(ids)[-REMEMBERED_IDS:])


class _Watcher:
    """Each poll lists only the end of the open windows, and a sweep now and then lists them whole.

    The sweep finds what a slow write or a lagging clock has put further back.
    """

    def __init__(self, log: SourceLog) -> None:
        self._log = log
        self._since = BEGINNING
        self._known = set[str]()
        self._newest = deque[str](maxlen=OVERLAPPING_POLLS)

    async def new_segments(self) -> AsyncGenerator[list[Entry]]:
        self._since = await self._oldest_open()
        self._unseen(await self._sweep(pause=0))
        note(f"Following {self._log.source.name}. Ctrl-C stops.")
        sweep = asyncio.create_task(self._sweep(SWEEP_SECONDS))
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                found = await self._segments_after(self._newest[0])
                if sweep.done():
                    found += sweep.result()
                    sweep = asyncio.create_task(self._sweep(SWEEP_SECONDS))
                yield self._unseen(found)
        finally:
            sweep.cancel()
            await asyncio.gather(sweep, return_exceptions=True)

    def _unseen(self, found: list[Entry]) -> list[Entry]:
        start = self._log.layout.raw_window(self._since)
        self._newest.append(max([start, *self._newest, *(key for key, _ in found)]))
        unseen = sorted({entry for entry in found if entry.key not in self._known})
        self._known.update(key for key, _ in unseen)
        return unseen

    async def _sweep(self, pause: float) -> list[Entry]:
        await asyncio.sleep(pause)
        start = self._log.layout.raw_window(self._since)
        oldest = min([start, *self._newest])
        self._known = {key for key in self._known if key >= oldest}
        # In this order, a window is listed once more after it has closed.
        next_since = await self._oldest_open()
        found = await self._segments_after(start)
        self._since = next_since
        return found

    async def _oldest_open(self) -> Window:
        """With no compactor to seal them, windows count as closed some minutes after they end."""
        recent = window_at(await self._log.store.now() - 5 * MINUTE, self._log.source.window)
        return max(recent, await self._log.seal())

    async def _segments_after(self, key: str) -> list[Entry]:
        listing = self._log.own_objects(self._log.layout.raw, after=key)
        return [each async for each, own in listing if own.is_segment]
