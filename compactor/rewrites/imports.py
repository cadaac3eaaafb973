"""`import`: past events, each into the day of its time."""

import asyncio
import json
import os
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.duplicates import SeenIds
from hooklake.compactor.progress import Progress
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.rows import CHUNK_BYTES, event_rows, with_columns, without_erased
from hooklake.compactor.source import SourceCompactor
from hooklake.compactor.windows import WindowCompactor
from hooklake.shared.config import Source, parse_config
from hooklake.shared.disk import scratch_file
from hooklake.shared.errors import ConfigError, InputError
from hooklake.shared.event import EVENT_OVERHEAD_BYTES, Event
from hooklake.shared.format.erasures import read_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_lines
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import DAY, MINUTE, day_of, window_at
from hooklake.shared.payload.reader import as_text

# A `type` that starts like this says where to find the type. Any other is the type itself.
PLACE = re.compile(r"\s*(\$\s*([.\[|]|$)|header:|batch:)")
# No row stores this header. `rebuild` keeps a value that came from a header that was not stored.
UNSTORED_HEADER = "header:hooklake-imported-type"


async def import_events(
    compactor: SourceCompactor,
    events: Iterable[Event],
    overrides: dict[str, str],
    progress: Progress,
) -> tuple[int, int]:
    """Return how many events were added, and how many were skipped.

    The events are taken in a thread, so they may come from a blocking reader. `overrides` are the
    settings that they were read with in place of the source's own.
    """
    added = 0
    with scratch_file() as scratch:
        # Every event is read before anything is written, so a bad one stops the whole import.
        days = Days(scratch, compactor.log.source, now=await compactor.log.store.now())
        await asyncio.to_thread(days.add, events)

        async def rewrite(state: State) -> None:
            nonlocal added
            added += await _import(compactor.log, state, days, overrides, progress)

        if days.events:
            await compactor.rewrite(rewrite)
    return added, days.events - added


def overridden(source: Source, overrides: dict[str, str]) -> Source:
    """A file has no headers, so its events may hold their id or type elsewhere."""
    if constant_type(overrides):
        overrides = overrides | {"type": UNSTORED_HEADER}
    section = {"auth": {"type": "none"}, **overrides}
    try:
        config = parse_config({"sources": {source.name: section}}, Path())
    except ConfigError as error:
        raise InputError(str(error).replace(f"sources.{source.name}.", "--")) from None
    parsed = config.source(source.name)
    return source.model_copy(update={name: getattr(parsed, name) for name in overrides})


def constant_type(overrides: dict[str, str]) -> str | None:
    """The type of every event, if the overrides give a type and not the place of one."""
    given = overrides.get("type", "")
    return None if PLACE.match(given) else as_text(given)


async def _import(
    log: SourceLog, state: State, days: Days, overrides: dict[str, str], progress: Progress
) -> int:
    if days.last_window >= state.snapshot.raw_from:  # A part must lie before the watermark.
        state = await WindowCompactor(log).compact(state, days.last_window + MINUTE)
    rewrite, settings = Rewrite(log, state), state.snapshot.settings
    seen, unread = SeenIds(settings.dedup_lookback_minutes), list(state.file_sets)
    erasures = await read_erasures(log, state)
    # `rebuild` reads the rows again in the way that they were imported.
    read_with = json.dumps(overrides) if overrides else ""

    async def with_imported(day: datetime, stored: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        nonlocal unread
        # The first stored wins, so a stored copy counts even if its window is later.
        near = [each for each in unread if each.first_window < day + DAY + settings.dedup_lookback]
        unread = unread[len(near) :]
        seen.forget_before(day)
        await seen.learn(
            log.store, [each for each in near if each.last_window >= day - settings.dedup_lookback]
        )
        async for rows in rewrite.stored(stored):
            yield rows
        for chunk in days.rows_of(day):
            rows = await without_erased(
                erasures, chunk.filter(pc.invert(seen.mark(chunk).duplicate))
            )
            advance(len(chunk))
            yield await rewrite.stamp_new_rows(with_columns(rows, overrides=read_with))

    with progress("Writing", days.events) as advance:
        await rewrite.edit(days.chunks.keys(), with_imported)
    if rewrite.added_rows:
        await rewrite.finish("import", segments_until=day_of(days.last_window) + DAY)
    return rewrite.added_rows


class Days:
    """Events sorted by day, in a scratch file that has no name and so dies with the process."""

    def __init__(self, scratch: IO[bytes], source: Source, *, now: datetime) -> None:
        self.chunks = defaultdict[datetime, list[tuple[int, int]]](list)
        """The size and offset of each chunk of a day's lines."""
        self.events = 0
        self.last_window = datetime.min.replace(tzinfo=UTC)
        self._scratch, self._source, self._now = scratch, source, now

    def add(self, events: Iterable[Event]) -> None:
        by_day, size = defaultdict[datetime, list[Event]](list), 0
        for event in events:
            window = window_at(
                min(event.event_time.replace(tzinfo=UTC), self._now), self._source.window
            )
            if self._now - window >= self._source.retention:
                raise InputError(
                    f"an event of {window.date()} would expire at once: raise `retention`"
                )
            self.last_window = max(self.last_window, window)
            by_day[day_of(window)].append(event)
            if (size := size + len(event.payload or "") + EVENT_OVERHEAD_BYTES) >= CHUNK_BYTES:
                self._append(by_day)
                size = 0
        self._append(by_day)

    def rows_of(self, day: datetime) -> Iterator[pa.Table]:
        now = pa.scalar(self._now, pa.timestamp("us"))
        for size, offset in self.chunks[day]:
            rows = event_rows(os.pread(self._scratch.fileno(), size, offset))
            times = pc.min_element_wise(rows["event_time"], now)
            windows = pc.floor_temporal(times, self._source.window // MINUTE, "minute")
            yield with_columns(rows, window_start=windows)

    def _append(self, by_day: dict[datetime, list[Event]]) -> None:
        while by_day:
            day, events = by_day.popitem()
            lines = encode_lines(events, first_line=self.events)
            self.chunks[day].append((len(lines), self._scratch.tell()))
            self._scratch.write(lines)
            self.events += len(events)
        self._scratch.flush()
