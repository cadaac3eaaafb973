"""Gives new fields their columns while their window is still open."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.rows import without_erased
from hooklake.compactor.typed.evolve import evolve_schema
from hooklake.compactor.typed.scan import TooWide
from hooklake.compactor.windows import BUSY_BYTES, BUSY_SEGMENTS, Segments
from hooklake.shared.catalog.publisher import Claim
from hooklake.shared.format.erasures import Erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import Window
from hooklake.shared.store import Entry


class Preview:
    """Reads each raw segment once. It reads only the start of a busy window, which ends soon."""

    def __init__(self, log: SourceLog, erasures_of: Callable[[State], Awaitable[Erasures]]) -> None:
        self._log, self._erasures_of = log, erasures_of
        self._read = set[Entry]()
        self._baseline = 0

    async def step(self, state: State, listed: Segments, claim: Claim) -> State | None:
        """Commit the schema that the listed segments call for, if it is a new one."""
        schema, first = state.schema, _first(listed)
        if not (state.snapshot.id and schema.rules.stores_values):
            return None
        if self._baseline != schema.baseline:
            self._read, self._baseline = set(), schema.baseline
        unread = {
            window: [each for each in segments if each not in self._read]
            for window, segments in first.items()
        }
        async for stored in raw_rows(self._log, unread, unreadable=[], may_vanish=True):
            rows = await without_erased(await self._erasures_of(state), stored)
            with suppress(TooWide):
                schema, _ = await asyncio.to_thread(evolve_schema, schema, rows)
        committed = None
        if schema != state.schema:
            await claim()
            committed = await self._log.commit(state, "columns", schema=schema)
        self._read = {each for segments in first.values() for each in segments}
        return committed


def _first(listed: Segments) -> dict[Window, list[Entry]]:
    first, count, size = dict[Window, list[Entry]](), 0, 0
    for window, segments in listed.items():
        for segment in segments:
            if count >= BUSY_SEGMENTS or size >= BUSY_BYTES:
                return first
            first.setdefault(window, []).append(segment)
            count, size = count + 1, size + segment.size
    return first
