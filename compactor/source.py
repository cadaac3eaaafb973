"""A pass over one source: compact, merge, expire, publish, clean up."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

import msgspec
import pyarrow as pa
import structlog

from compactor.change import Change
from compactor.lease import Lease
from compactor.sweep import Sighting, sweep
from compactor.windows import WindowCompactor, seal_for, seal_open_windows
from shared.catalog.tables import Tables
from shared.config import Source
from shared.errors import Conflict, Damaged, EngineUnavailable
from shared.lake import Lake
from shared.table.handle import Table
from shared.table.snapshot import Settings, State
from shared.table.window import DAY, MINUTE, Window, day_of, end_of
from shared.typed.evolve import absorb

T = TypeVar("T")

NO_PAYLOADS = pa.array([], pa.string())
WINDOWS_PER_COMMIT = 72
MERGE_DELAY = 10 * MINUTE  # lets a day's last window be compacted, so the day is written once

log = structlog.get_logger()


class SourceCompactor:
    """Every step starts from the latest snapshot, so a pass may die or lose a race anywhere."""

    def __init__(self, table: Table, tables: Tables, *, delete_after: timedelta) -> None:
        self.table = table
        self.tables = tables
        # As the last pass left them, for metrics.
        self.state: State | None = None
        self.raw_windows: list[Window] = []
        self.published = False
        self._delete_after = delete_after
        self._windows = WindowCompactor(table)
        self._log = log.bind(source=table.source.name)

    async def run(self, *, now: bool = False, wait: bool = True) -> State:
        """Return once the views show all that was due, and with `now` the open window too.

        Without `wait`, raise `Busy` if there is work and another compactor is at it.
        """
        if now:
            await seal_open_windows(self.table, await self.table.latest())
        async with Lease(self.table, wait=wait) as lease:
            return await _until_current(lambda: self._pass(lease))

    async def is_idle(self) -> bool:
        """Whether nothing has been stored or committed since the last pass."""
        if not (self.state and self.published) or self.raw_windows:
            return False
        snapshot = self.state.snapshot
        if await self.table.raw_windows(snapshot.raw_from, limit=1):
            return False
        return await self.table.latest_id() == snapshot.id

    async def rewrite(self, change: Callable[[State], Awaitable[object]]) -> State:
        """Compact and publish everything, let `change` commit, and publish that."""
        await self.run(now=True)

        async def on_published(state: State) -> None:
            await self.tables.publish(state)  # `change` may query it
            await change(state)

        await self.exclusively(on_published)
        return await self.run()

    async def publish(self) -> None:
        await self.exclusively(self.tables.publish)

    async def exclusively(self, action: Callable[[State], Awaitable[object]]) -> None:
        """Act on the latest state under the lease. A lost race calls `action` again."""

        async def attempt() -> None:
            await action(await self.table.latest())

        async with Lease(self.table, wait=True) as lease:
            await lease.take()
            await _until_current(attempt)

    async def sweep_now(self) -> None:
        """Delete without waiting. Queries that are running may fail."""
        await sweep(self.table, self.tables, (await self.run(now=True)).snapshot)

    async def _pass(self, lease: Lease) -> State:
        try:
            state = await self._commit_due(lease)
        except Damaged:
            await self._publish(lease, await self.table.latest())  # what came before the damage
            raise
        shown = await self._publish(lease, state)
        await self._clean(lease, state, shown)
        return state

    async def _commit_due(self, lease: Lease) -> State:
        state = await self.table.latest()
        for step in (self._apply_settings, self._compact, self._merge, self._expire):
            while committed := await step(lease, state):
                state = committed
                self._log.info("committed", kind=state.snapshot.kind, snapshot=state.snapshot.id)
        return state

    async def _apply_settings(self, lease: Lease, state: State) -> State | None:
        source = self.table.source
        settings, schema = Settings.of(source), state.schema
        if source.typed:
            was_off = not state.snapshot.settings.typed
            schema, _ = absorb(schema, source, NO_PAYLOADS, state.next_id, unseen_rows=was_off)
        if (settings, schema) == (state.snapshot.settings, state.schema):
            return None
        await self._claim(lease, state)
        return await self.table.commit(state, "settings", settings=settings, schema=schema)

    async def _compact(self, lease: Lease, state: State) -> State | None:
        table = self.table
        windows = await table.raw_windows(state.snapshot.raw_from, limit=WINDOWS_PER_COMMIT)
        self.raw_windows = windows
        if not windows:
            return None
        ended = seal_for(windows, now=await table.store.now(), length=table.source.window)
        # A backlog is taken a few windows at a time, even if all of it is sealed.
        until = min(max(ended, await table.seal()), end_of(windows[-1], table.source.window))
        if until <= windows[0]:
            return None
        await self._claim(lease, state)
        return await self._windows.compact(state, until)

    async def _merge(self, lease: Lease, state: State) -> State | None:
        if not state.windows:
            return None
        day = day_of(state.windows[0].first_window)
        if await self.table.store.now() < day + DAY + MERGE_DELAY:
            return None
        await self._claim(lease, state)
        change = Change(self.table, state)
        await change.rewrite([day])
        return await change.commit("merge")

    async def _expire(self, lease: Lease, state: State) -> State | None:
        source, now = self.table.source, await self.table.store.now()
        expired = [
            partition
            for partition in state.partitions
            if now - end_of(partition.last_window, source.window) >= source.retention
        ]
        if not expired:
            return None
        await self._claim(lease, state)
        change = Change(self.table, state)
        change.remove(expired)
        until = expired[-1].last_window + MINUTE
        change.compacted_from = max(change.compacted_from, until)
        return await change.commit_rewrite("expire", until=until)

    async def _publish(self, lease: Lease, state: State) -> int | None:
        """Return the snapshot that the views showed before."""
        self.state, self.published = state, False
        try:
            shown, in_step = await self.tables.shown(state)
            if not in_step:
                await self._claim(lease, state)
                await self.tables.publish(state)
                self._log.info("published", snapshot=state.snapshot.id)
            self.published = True
            if self.raw_windows:
                await self.tables.sync_raw(self.raw_windows)
        except EngineUnavailable:
            sighting, etag = await self._sighting()
            if sighting and not sighting.engine_down_since:
                with suppress(Conflict):
                    await self._record(sighting.paused(await self.table.store.now()), etag)
            raise
        return shown

    async def _clean(self, lease: Lease, state: State, shown: int | None) -> None:
        """Sweep up to the sighted snapshot once it has been in view for `delete_after`."""
        if not state.snapshot.id:
            return
        sighting, etag = await self._sighting()
        now = await self.table.store.now()
        if sighting and sighting.snapshot.id <= min(shown or 0, state.snapshot.id):
            if sighting.waited(now) < self._delete_after:
                if sighting.engine_down_since:
                    await self._record(sighting.resumed(now), etag)
                return
            await self._claim(lease, state)
            await sweep(self.table, self.tables, sighting.snapshot)
        await self._record(Sighting(state.snapshot, now), etag)

    async def _sighting(self) -> tuple[Sighting | None, str | None]:
        return await self.table.load(self.table.layout.sighting, Sighting)

    async def _record(self, sighting: Sighting, etag: str | None) -> None:
        body = msgspec.json.encode(sighting)
        await self.table.store.swap(self.table.layout.sighting, body, expected=etag)

    async def _claim(self, lease: Lease, state: State) -> None:
        if await lease.take() and await self.table.latest_id() != state.snapshot.id:
            raise Conflict("the last holder of the lease has done this")


def compactor_for(lake: Lake, source: Source) -> SourceCompactor:
    delete_after = lake.config.compactor.delete_after
    return SourceCompactor(lake.table(source), lake.tables(source), delete_after=delete_after)


async def _until_current(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(Conflict):
            return await attempt()
