"""Runs searches in a process of their own, so that they take no time or memory from a service."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import uvloop

from hooklake.search.terms import EventHistory, Listing, Query
from hooklake.shared.child_process import ChildProcess
from hooklake.shared.config import Source, StoreSettings
from hooklake.shared.errors import StoreUnavailable
from hooklake.shared.format.log import SourceLog
from hooklake.shared.store import open_store
from hooklake.shared.tasks import Tasks

# A search goes back for this long, and then says how far it got.
SEARCH_SECONDS = 10
TIMEOUT_SECONDS = 20
IDLE_SECONDS = 900
# A page shows this much of an event's contents.
SHOWN_CHARACTERS = 1_000_000


class Searcher:
    def __init__(self) -> None:
        self._process, self._tasks = ChildProcess(), Tasks()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def listing(self, store: StoreSettings, source: Source, query: Query) -> Listing:
        self._stop_when_idle()
        return await self._process.run(_listing, store, source, query)

    async def history(self, store: StoreSettings, source: Source, event_id: str) -> EventHistory:
        self._stop_when_idle()
        return await self._process.run(_history, store, source, event_id)

    async def aclose(self) -> None:
        self._process.kill()
        await self._process.stop()

    def _stop_when_idle(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, lambda: self._tasks.start(self._process.stop())
        )


def _listing(store: StoreSettings, source: Source, query: Query) -> Listing:
    from hooklake.search.listing import list_events

    return _on_log(store, source, lambda log: list_events(log, query, SEARCH_SECONDS))


def _history(store: StoreSettings, source: Source, event_id: str) -> EventHistory:
    from hooklake.search.history import event_history

    search = partial(
        event_history, event_id=event_id, room=SHOWN_CHARACTERS, seconds=SEARCH_SECONDS
    )
    history = _on_log(store, source, search)
    for each in history.deliveries:  # The service needs only the contents, which have a limit.
        each.event.payload = each.event.body = None
    return history


def _on_log[T](
    settings: StoreSettings, source: Source, search: Callable[[SourceLog], Awaitable[T]]
) -> T:
    async def run() -> T:
        async with asyncio.timeout(TIMEOUT_SECONDS), open_store(settings) as store:
            return await search(SourceLog(store, source))

    try:
        return uvloop.run(run())
    except TimeoutError:
        raise StoreUnavailable(f"the store did not answer in {TIMEOUT_SECONDS} s") from None
