"""Overlaps requests, and the stages of a stream."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
)
from typing import Any

REQUESTS_AT_ONCE = 32
BYTES_AT_ONCE = 16 * 2**20


async def prefetch[T, R](
    work: Callable[[T], Coroutine[Any, Any, R]],
    items: AsyncIterable[T],
    *,
    size: Callable[[T], int] = lambda _: 0,
    limit: int = REQUESTS_AT_ONCE,
) -> AsyncGenerator[R]:
    """Yield the results in order, with up to `limit` items under way: fewer if they are large."""
    started = deque[tuple[int, asyncio.Task[R]]]()
    try:
        async for item in items:
            started.append((size(item), asyncio.create_task(work(item))))
            while len(started) >= limit or sum(size for size, _ in started) >= BYTES_AT_ONCE:
                yield await started.popleft()[1]
        while started:
            yield await started.popleft()[1]
    finally:
        for _, task in started:
            task.cancel()
        await asyncio.gather(*(task for _, task in started), return_exceptions=True)


async def overlapped[T, R](
    work: Callable[[T], Coroutine[Any, Any, R]],
    items: Iterable[T],
    *,
    size: Callable[[T], int] = lambda _: 0,
) -> list[R]:
    """The results in order. The first failure cancels the rest."""
    return [result async for result in prefetch(work, each_of(items), size=size)]


async def each_of[T](items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
