"""`tail`: follows a source's segments, so it needs no engine and sees every replica."""

import asyncio
import sys
from collections.abc import AsyncIterator
from itertools import chain

from hooklake.output import OutputFormat, note, printable, write_csv, write_rows
from hooklake.shared.event import Event
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import event_blocks
from hooklake.shared.format.window import MINUTE, Window, window_at
from hooklake.shared.lake import Lake

POLL_SECONDS = 0.5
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


async def follow(log: SourceLog) -> AsyncIterator[Event]:
    """Events stored from now on, without the retries of those that it has given."""
    ids: dict[str, None] = {}
    since = await _oldest_open(log)
    known = await _segment_keys(log, since)
    note(f"Following {log.source.name}. Ctrl-C stops.")
    while True:
        await asyncio.sleep(POLL_SECONDS)
        # In this order, a window is listed once more after it has closed.
        next_since = await _oldest_open(log)
        keys = await _segment_keys(log, since)
        for key in sorted(keys - known):
            blocks = event_blocks(log.store.url(key), (await log.store.get(key)).body)
            for event in chain.from_iterable(blocks):
                if event.event_id not in ids:
                    ids[event.event_id] = None
                    yield event
        known, since = keys, next_since
        if len(ids) > 2 * REMEMBERED_IDS:
            ids = dict.fromkeys(list(ids)[-REMEMBERED_IDS:])


async def _oldest_open(log: SourceLog) -> Window:
    """With no compactor to seal them, windows are taken as closed some minutes after they end."""
    recent = window_at(await log.store.now() - 5 * MINUTE, log.source.window)
    return max(recent, await log.seal())


async def _segment_keys(log: SourceLog, since: Window) -> set[str]:
    return {key for segments in (await log.raw_windows(since)).values() for key, _ in segments}
