"""`aside/`, where `repair` puts what it cannot use and has no proof that it may delete."""

import re

from hooklake.compactor.store_file import read_in_pieces
from hooklake.shared.disk import scratch_file
from hooklake.shared.format.log import SourceLog
from hooklake.shared.store import Entry, Store

_MAY_HOLD_EVENTS = re.compile(r"\.parquet|\.zst|/blobs/|/_?schema-[0-9]")


async def set_aside(log: SourceLog, entry: Entry) -> str:
    """Move the object, and return its new URL."""
    await move(log.store, entry, key := log.layout.new_aside(entry.key))
    return log.store.url(key)


async def move(store: Store, entry: Entry, to: str) -> None:
    with scratch_file() as file:
        async for piece in read_in_pieces(store, entry):
            file.write(piece)
        await store.put(to, file)
    await store.delete([entry.key])


async def aside_events(log: SourceLog) -> list[str]:
    """The keys of set-aside objects that may hold events. `erase` cannot search them."""
    start = len(log.layout.aside)
    return [
        key
        async for key, _ in log.store.list(log.layout.aside)
        if _MAY_HOLD_EVENTS.search(key, start)
    ]
