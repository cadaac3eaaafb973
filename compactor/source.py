"""A pass over one source: compact, merge, expire, publish, clean up."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

import structlog

from hooklake.compactor.cleanup import clean_up
from hooklake.compactor.delete_timer import Cleaner
from hooklake.compactor.lease import Busy, Lease
from hooklake.compactor.merges import next_merge, next_retyping
from hooklake.compactor.preview import Preview
from hooklake.compactor.readmit import late_segments, readmit, stranded_segments
from hooklake.compactor.rewrites.expire import expire
from hooklake.compactor.scrub import Scrubber
from hooklake.compactor.settings import commit_settings, settings_differ
from hooklake.compactor.transaction import Transaction
from hooklake.compactor.windows import WindowCompactor, seal_for, seal_open_windows
from hooklake.shared.catalog.publisher import Claim, Publisher
from hooklake.shared.config import Source
from hooklake.shared.errors import (
    ConfigError,
    Conflict,
    Damaged,
    EngineUnavailable,
    HistoryLost,
    StoreUnavailable,
)
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.quarantine import Quarantine
from hooklake.shared.format.snapshot import State, stored_bytes
from hooklake.shared.format.window import BEGINNING, HOUR, Window, end_of
from hooklake.shared.lake import Lake
from hooklake.shared.store import Entry

SEGMENTS_PER_COMMIT = 5000
LARGE_MERGE_BYTES = 8 * 2**20
ATTEMPTS = 8

logger = structlog.get_logger()


class SourceCompactor:
    """Every step starts from the latest snapshot, so a pass may die or lose a race anywhere."""

    def __init__(self, log: SourceLog, publisher: Publisher, *, delete_after: timedelta) -> None:
        self.log = log
        self.publisher = publisher
        self.cleaner = Cleaner(log, publisher, delete_after)
        # The metrics and the status page read these, which each pass updates.
        self.state: State | None = None
        self.raw_windows: list[Window] = []
        self.published = False
        self.listed: dict[Window, list[Entry]] = {}
        self.refusals: list[str] = []
        self._quarantine_due = BEGINNING
        self._windows = WindowCompactor(log)
        self._preview = Preview(log, self._windows.erasures_of)
        self._scrubber = Scrubber(log)
        self._configured = self._overruled = False
        self._logger = logger.bind(source=log.source.name)

    async def run(self, *, now: bool = False, wait: bool = True) -> State:
        """Return once the views show all that was due, and with `now` the open window too.

        Without `wait`, raise `Busy` if there is work and another compactor is at it, and
        take only one step through a stale history, so that other sources get their turn.
        """
        async with Lease(self.log, wait=wait) as lease:
            if now:
                # Late events go to the open window, so they must get there before it closes.
                if await late_segments(self.log):
                    await _until_current(partial(self._pass, lease, wait=wait))
                await seal_open_windows(self.log, await self.log.latest())
            return await _until_current(partial(self._pass, lease, wait=wait))

    def check_views(self) -> None:
        """Raise if the catalog refused a view on the last pass."""
        if self.refusals:
            raise ConfigError(self.refusals[0])

    @property
    def has_stale_history(self) -> bool:
        return bool(self.state and next_retyping(self.state))

    async def is_idle(self) -> bool:
        """Whether nothing has been stored or committed since the last pass."""
        if not (self.state and self.published) or self.raw_windows or self.has_stale_history:
            return False
        snapshot = self.state.snapshot
        if any((await self.log.raw_windows(snapshot.raw_from, limit=1)).values()):
            return False
        return await self.log.latest_id() == snapshot.id

    async def rewrite(self, operation: Callable[[State], Awaitable[object]]) -> State:
        """Compact and publish everything, let `operation` commit, and publish that."""
        await self.run(now=True)

        async def on_published(state: State) -> None:
            await self.publisher.publish(state)  # The operation may query it.
            await operation(state)

        await self.exclusively(on_published)
        return await self.run()

    async def publish(self) -> None:
        await self.exclusively(self.publisher.publish)

    async def exclusively[T](self, action: Callable[[State], Awaitable[T]]) -> T:
        """Act on the latest state under the lease. A lost race calls `action` again."""

        async def attempt() -> T:
            await lease.check_history()
            return await action(await self.log.latest())

        async with Lease(self.log, wait=True) as lease:
            await lease.take()
            return await _until_current(attempt)

    async def clean_up_now(self) -> list[str]:
        """Delete without waiting, and return why anything was kept. Running queries may fail."""

        async def delete(state: State) -> list[str]:
            await self.publisher.publish(state)
            return await clean_up(self.log, self.publisher, state.snapshot)

        return await self.exclusively(delete)

    async def _pass(self, lease: Lease, *, wait: bool) -> State:
        """A step that fails holds up no other. The first failure is raised at the end."""
        state, failures = await self.log.latest(), list[Exception]()

        async def claim() -> bool:
            """Take the lease for work on `state`, and return whether that took a wait."""
            if await lease.take() and await lease.check_history() != state.snapshot.id:
                raise Conflict("the last holder of the lease has done this")
            return lease.waited

        async def take(step: Callable[[State, Claim], Awaitable[State | None]]) -> bool:
            """Return whether the step committed anything."""
            nonlocal state
            with _noted_in(failures):
                if committed := await step(state, claim):
                    self._report(state, committed)
                    state = committed
                    return True
            return False

        steps = self._scrub, self._configure, self._compact, self._readmit, self._add_columns
        may_retype = True
        while True:
            for step in (*steps, partial(self._merge, large=False), self._expire):
                while await take(step):
                    pass
            shown_before, shown = await self._publish(state, claim, failures)
            await self.cleaner.step(state, claim, shown_before=shown_before, shown=shown)
            # A large merge takes a while, so each comes just after a swap and is followed by one.
            if await take(partial(self._merge, large=True)):
                continue
            if not (may_retype and await take(self._retype)):
                break
            may_retype = wait
        await self._expire_quarantine()
        if failures:
            raise failures[0]
        return state

    def _report(self, old: State, new: State) -> None:
        self._logger.info("committed", kind=new.snapshot.kind, snapshot=new.snapshot.id)
        for damage in {*new.snapshot.damage} - {*old.snapshot.damage}:
            self._logger.error("damaged: run `hooklake repair`", url=self.log.store.url(damage.key))

    async def _scrub(self, state: State, claim: Claim) -> State | None:
        if (damage := await self._scrubber.damage(state)) == state.snapshot.damage:
            return None
        await claim()
        # Duplicates may have been missed while a file could not be read, so ids are read again.
        rewrites = state.snapshot.rewrites + 1
        return await self.log.commit(state, "scrub", damage=damage, rewrites=rewrites)

    async def _configure(self, state: State, claim: Claim) -> State | None:
        """Commit this config once. If another compactor then commits its own, follow that."""
        if not settings_differ(self.log.source, state):
            self._configured, self._overruled = True, False
        elif not (self._configured and state.snapshot.id):
            await claim()
            return await commit_settings(self.log, state)
        elif not self._overruled:
            self._overruled = True
            self._logger.warning(
                "following the settings of another compactor, which differ from this config"
            )
        return None

    async def _compact(self, state: State, claim: Claim) -> State | None:
        log, length = self.log, self.log.source.window
        seal = await self._sound_seal(state, claim)
        listed, windows = await self._list_raw(state), self.raw_windows
        if not (windows and state.snapshot.id):
            return None
        ended = seal_for(listed, now=await log.store.now(), length=length)
        # A backlog is taken a few windows at a time, even if all of it is sealed.
        until = min(max(ended, seal), end_of(windows[-1], length))
        if until <= windows[0]:
            return None
        await claim()
        return await self._windows.compact(state, until)

    async def _list_raw(self, state: State) -> dict[Window, list[Entry]]:
        listed = await self.log.raw_windows(state.snapshot.raw_from, limit=SEGMENTS_PER_COMMIT)
        self.listed = listed
        self.raw_windows = [window for window in listed if listed[window]]
        return listed

    async def _sound_seal(self, state: State, claim: Claim) -> Window:
        """Mend a seal that is lost or too low, and store the events that it let go astray."""
        log, seal = self.log, None
        with suppress(Damaged):
            seal = await log.seal()
        if seal and seal >= state.snapshot.raw_from:
            return seal
        await claim()
        await log.replace_lost_seal(state.snapshot.raw_from)
        self._logger.warning("wrote the seal again, which was lost or too low")
        if seal:
            await readmit(log, state, await stranded_segments(log, state, seal))
        return await log.seal()

    async def _readmit(self, state: State, claim: Claim) -> State | None:
        """This follows compaction, so that a copy from a try that was cut short is in Parquet."""
        if segments := await late_segments(self.log):
            await claim()
            _, unreadable = await readmit(self.log, state, segments)
            await self._list_raw(state)
            await self.log.store.delete([key for key, _ in segments if key not in unreadable])
            if unreadable:
                raise Damaged(
                    f"{self.log.store.url(unreadable[0])} cannot be read: run `hooklake repair`"
                )
        return None

    async def _add_columns(self, state: State, claim: Claim) -> State | None:
        return await self._preview.step(state, self.listed, claim)

    async def _retype(self, state: State, claim: Claim) -> State | None:
        if not (runs := next_retyping(state)):
            return None
        await claim()
        transaction = Transaction(self.log, state)
        for run in runs:
            await transaction.merge(run)
        return await transaction.commit("retype")

    async def _merge(self, state: State, claim: Claim, *, large: bool) -> State | None:
        due = next_merge(state, await self.log.store.now())
        if not due or large != (stored_bytes(due) >= LARGE_MERGE_BYTES):
            return None
        await claim()
        transaction = Transaction(self.log, state)
        await transaction.merge(due)
        return await transaction.commit("merge")

    async def _expire(self, state: State, claim: Claim) -> State | None:
        source, now = self.log.source, await self.log.store.now()
        # Where two compactors disagree, the longer retention holds.
        retention = max(source.retention, state.snapshot.retention.at(now))
        if not (expired := state.expired(retention, now, source.window)):
            return None
        await claim()
        return await expire(self.log, state, expired)

    async def _expire_quarantine(self) -> None:
        """This looks even if the source has no quarantine, since it may have had one."""
        if (now := await self.log.store.now()) >= self._quarantine_due:
            await Quarantine(self.log).expire(now)
            self._quarantine_due = end_of(now, HOUR)

    async def _publish(
        self, state: State, claim: Claim, failures: list[Exception]
    ) -> tuple[int | None, int | None]:
        """Return the oldest snapshot that the views showed before and after, where known."""
        self.state, self.published = state, False
        with _noted_in(failures):
            before, refusals = await self.publisher.publish(state, claim)
            if before != state.snapshot.id:
                self._logger.info("published", snapshot=state.snapshot.id)
            for refusal in refusals if not self.refusals else ():
                self._logger.error("a view was refused", reason=refusal)
            self.refusals = refusals
            if self.raw_windows:
                await self.publisher.sync_raw(self.listed)
            self.published = not refusals
            return before or 0, state.snapshot.id
        if not isinstance(failures[-1], EngineUnavailable):
            with _noted_in(failures):
                shown, _ = await self.publisher.shown(state)
                return shown, shown
        return None, None


def compactor_for(lake: Lake, source: Source) -> SourceCompactor:
    delete_after = lake.config.compactor.delete_after
    return SourceCompactor(lake.log(source), lake.publisher(source), delete_after=delete_after)


@contextmanager
def _noted_in(failures: list[Exception]) -> Iterator[None]:
    """Note a failure and go on, unless it is one that every later step would meet as well."""
    try:
        yield
    except Busy, Conflict, HistoryLost, StoreUnavailable:
        raise
    except Exception as error:
        failures.append(error)


async def _until_current[T](attempt: Callable[[], Awaitable[T]]) -> T:
    for number in range(ATTEMPTS - 1):
        with suppress(Conflict):
            return await attempt()
        await asyncio.sleep(random.uniform(0, 0.02 * 2**number))
    try:
        return await attempt()
    except Conflict as error:
        raise Conflict(f"gave up after {ATTEMPTS} lost races, the last because {error}") from None
