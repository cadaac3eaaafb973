"""What the bucket says of a source. A compactor knows it, and anyone else has to read it."""

import asyncio
from collections import Counter
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Self

from msgspec import Struct

from hooklake.shared.config import Source
from hooklake.shared.errors import Damaged
from hooklake.shared.format.layout import segment_time
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.quarantine import Quarantine
from hooklake.shared.format.segment import event_ids, fetch_segments
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import HOUR, MINUTE, Window, day_of, end_of
from hooklake.shared.store import Entry
from hooklake.status.findings import Finding, from_state

# Raw events are counted in so many segments. There are more only if compaction is far behind.
COUNTED_SEGMENTS = 1000
COUNTED_BYTES = 8 * 2**20

type Segments = dict[Window, list[Entry]]


class Figures(Struct, frozen=True):
    read_at: datetime
    events: int
    has_uncounted: bool
    """Whether there are raw events that `events` leaves out."""
    last_event_at: datetime | None
    lag: timedelta
    """How long ago the oldest raw window ended."""
    findings: list[Finding]

    @classmethod
    def of(
        cls,
        source: Source,
        state: State,
        raw: Segments,
        now: datetime,
        raw_events: int = 0,
        *,
        is_counted: bool = False,
    ) -> Self:
        filled = [window for window in raw if raw[window]]
        times = [each.last_received_at for each in state.file_sets]
        times += [segment_time(raw[window][-1].key) for window in filled[-1:]]
        return cls(
            now,
            state.events + raw_events,
            bool(filled) and not is_counted,
            max(times, default=None),
            max([timedelta(0), *(now - end_of(window, source.window) for window in filled[:1])]),
            list(from_state(source, state, now)),
        )


@dataclass(frozen=True)
class Reading:
    """The figures, with what only reading the bucket gives."""

    figures: Figures
    state: State
    raw_by_day: Counter[datetime]
    quarantine_bytes: int


class BucketReader:
    """Reads one source again and again, and fetches only what is new."""

    def __init__(self, log: SourceLog) -> None:
        self.log = log
        self._id_hashes: dict[str, list[int]] = {}

    async def read(self) -> Reading:
        log, source, now = self.log, self.log.source, await self.log.store.now()
        state = await log.latest()
        raw = await log.raw_windows(state.snapshot.raw_from, limit=COUNTED_SEGMENTS)
        by_day, is_counted = await self._count(raw)
        if sum(map(len, raw.values())) >= COUNTED_SEGMENTS:
            raw |= await log.raw_windows(max(max(raw) + MINUTE, now - HOUR))
        quarantined = await Quarantine(log).objects() if source.quarantine_bytes else {}
        figures = Figures.of(source, state, raw, now, by_day.total(), is_counted=is_counted)
        return Reading(figures, state, by_day, sum(entry.size for entry in quarantined))

    async def _count(self, raw: Segments) -> tuple[Counter[datetime], bool]:
        """Each raw id once, by day, and whether that is all of them."""
        segments = [each for window in raw for each in raw[window]]
        totals = accumulate(each.size for each in segments)
        wanted = [
            each for each, total in zip(segments, totals, strict=True) if total <= COUNTED_BYTES
        ]
        wanted = wanted[: COUNTED_SEGMENTS - 1]
        known = {key: self._id_hashes[key] for key, _ in wanted if key in self._id_hashes}
        self._id_hashes = known
        new = [each for each in wanted if each.key not in known]
        async with aclosing(fetch_segments(self.log.store, new, may_vanish=True)) as fetched:
            async for key, body in fetched:
                with suppress(Damaged):
                    known[key] = await asyncio.to_thread(list, map(hash, event_ids(key, body)))

        seen, by_day = set[int](), Counter[datetime]()
        for window in raw:
            before = len(seen)
            seen.update(*(known.get(key, ()) for key, _ in raw[window]))
            by_day[day_of(window)] += len(seen) - before
        return by_day, len(known) == len(segments)
