"""Overlaps the stages of a stream."""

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
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def prefetch(
    work: Callable[[T], Coroutine[Any, Any, R]],
    items: AsyncIterable[T],
    *,
    weight: Callable[[T], int] = lambda _: 1,
    limit: int,
) -> AsyncGenerator[R]:
    """Yield the results in order. Work on later items starts until they weigh `limit` in all."""
    started = deque[tuple[int, asyncio.Task[R]]]()
    try:
        async for item in items:
            started.append((weight(item), asyncio.create_task(work(item))))
            while sum(weight for weight, _ in started) >= limit:
                yield await started.popleft()[1]
        while started:
            yield await started.popleft()[1]
    finally:
        for _, task in started:
            task.cancel()
        await asyncio.gather(*(task for _, task in started), return_exceptions=True)


async def each_of(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
