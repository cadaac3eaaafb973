"""Decides when it is safe to delete: once no query can still be reading an older view."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from hooklake.compactor.cleanup import clean_up
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import Conflict, Damaged, NotFound
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import Snapshot, State


class DeleteTimer(msgspec.Struct, frozen=True):
    """Since `since`, the views have shown this snapshot or a later one.

    It is kept in the bucket, so the wait outlasts a restart.
    """

    snapshot: Snapshot
    since: datetime
    engine_down_since: datetime | None = None
    latest_at: datetime | None = None
    """The last time at which the snapshot is known to have been the latest."""
    cleaned_until: datetime | None = None
    """Everything that was replaced before this time has been deleted."""

    def waited(self, now: datetime) -> timedelta:
        return (self.engine_down_since or now) - self.since


class Step(Enum):
    START = auto()
    WAIT = auto()
    PAUSE = auto()
    RESUME = auto()
    DELETE = auto()


def next_step(
    timer: DeleteTimer | None, shown: int | None, now: datetime, delete_after: timedelta
) -> Step:
    """`shown` is the oldest snapshot that a view showed, or None if the engine did not say."""
    if not timer:
        return Step.START
    if shown is None:
        return Step.WAIT if timer.engine_down_since else Step.PAUSE
    if shown < timer.snapshot.id:
        return Step.START
    if timer.waited(now) >= delete_after:
        return Step.DELETE
    return Step.RESUME if timer.engine_down_since else Step.WAIT


class Cleaner:
    """Takes one step on each pass. Whatever a deletion meets, the timer moves on after it."""

    def __init__(self, log: SourceLog, publisher: Publisher, delete_after: timedelta) -> None:
        self._log, self._publisher, self._delete_after = log, publisher, delete_after
        self.cleaned_until: datetime | None = None

    async def step(
        self,
        state: State,
        claim: Callable[[], Awaitable[object]],
        *,
        shown_before: int | None,
        shown: int | None,
    ) -> None:
        """The last two say what the views showed before this pass published, and after."""
        log, key = self._log, self._log.layout.delete_timer
        timer, etag = await log.load(key, DeleteTimer, or_none=True)
        now = await log.store.now()
        self.cleaned_until = (timer.cleaned_until or timer.since) if timer else now

        match next_step(timer, shown_before, now, self._delete_after), timer:
            case Step.WAIT, _:
                return
            case Step.PAUSE, DeleteTimer() as running:
                timer = replace(running, engine_down_since=now)
            case Step.RESUME, DeleteTimer() as paused:
                timer = replace(paused, since=now - paused.waited(now), engine_down_since=None)
            case Step.DELETE, DeleteTimer() as due:
                await claim()
                if not await clean_up(log, self._publisher, due.snapshot):
                    self.cleaned_until = due.latest_at or due.since
                timer = await self._started(state, shown or 0, now)
            case _:
                timer = await self._started(state, shown or 0, now)
        # If another compactor has moved the timer, the next pass goes on from there.
        with suppress(Conflict):
            await log.store.swap(key, msgspec.json.encode(timer), expected=etag)

    async def _started(self, state: State, shown: int, now: datetime) -> DeleteTimer:
        is_current = shown >= state.snapshot.id
        try:
            snapshot = state.snapshot if is_current else await self._log.snapshot(shown)
        except NotFound, Damaged:
            snapshot = await self._log.snapshot(0)
        latest_at = now if is_current else max(snapshot.committed_at, self.cleaned_until or now)
        return DeleteTimer(snapshot, now, latest_at=latest_at, cleaned_until=self.cleaned_until)
