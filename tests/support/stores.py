"""Stores that wrap another, to move its clock or to watch and disturb its calls."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from hooklake.shared.errors import StoreUnavailable


class Clock:
    """The real time plus an offset, until a test sets it. Then only the test moves it."""

    def __init__(self):
        self.offset = timedelta(0)
        self.stopped_at = None

    def __call__(self):
        self.advance(microseconds=1)  # so that segments sort in the order written
        return (self.stopped_at or datetime.now(UTC)) + self.offset

    def advance(self, **duration):
        self.offset += timedelta(**duration)

    def run_from(self, moment):
        self.offset = datetime.fromisoformat(moment).replace(tzinfo=UTC) - datetime.now(UTC)

    def set(self, moment):
        self.stopped_at = datetime.fromisoformat(moment).replace(tzinfo=UTC)
        self.offset = timedelta(0)


class Wrapped:
    """Passes every request through `around`, which subclasses override."""

    def __init__(self, inner, clock=None):
        self.inner, self.clock = inner, clock
        self.requests = Counter()

    async def around(self, operation, key, request):
        self.requests[operation] += 1
        return await request()

    def url(self, key):
        return self.inner.url(key)

    async def now(self):
        return self.clock() if self.clock else await self.inner.now()

    async def list(self, prefix, **options):
        async def listing():
            return [entry async for entry in self.inner.list(prefix, **options)]

        for entry in await self.around("list", prefix, listing):
            yield entry

    def __getattr__(self, operation):
        def call(*arguments, **options):
            def request():
                return getattr(self.inner, operation)(*arguments, **options)

            return self.around(operation, arguments[0] if arguments else "", request)

        return call


async def keys_in(store, prefix=""):
    return [entry.key async for entry in store.list(prefix)]


class Switchable(Wrapped):
    """A store that can be turned off, or made to hold its writes."""

    def __init__(self, inner):
        super().__init__(inner)
        self.down = False
        self.flowing, self.writing = asyncio.Event(), asyncio.Event()
        self.flowing.set()

    async def around(self, operation, key, request):
        if operation == "put":
            self.writing.set()
            await self.flowing.wait()
        if self.down:
            raise StoreUnavailable("the store is off")
        return await super().around(operation, key, request)
