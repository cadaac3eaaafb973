import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from threading import Thread


async def in_thread[T](items: Iterator[T]) -> AsyncIterator[T]:
    """Step through a blocking iterator without holding up the event loop."""
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item


async def in_daemon_thread[T](call: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, for a call that may hang on a frozen server.

    It takes no thread from the pool that disk writes use, and does not hold up the exit.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
