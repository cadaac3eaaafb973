"""Erased events: the digests that stand for them, and the rewrite that removes them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime

import msgspec
import pyarrow as pa

from compactor.change import Change
from compactor.parquet import read_rows
from shared.table.handle import Table
from shared.table.segment import compress, decompress
from shared.table.snapshot import Partition, State
from shared.table.window import day_of


class _Erased(msgspec.Struct):
    digest: str


def digest_of(event_id: str, key: str | None) -> str:
    """The key is part of it, so that under a wrongly chosen id other people's events stay."""
    return hashlib.sha256(f"{event_id}\n{key or ''}".encode()).hexdigest()


async def erased_digests(table: Table, state: State) -> set[str]:
    digests: set[str] = set()
    if state.snapshot.erasures:
        for key in await table.erasure_keys():
            lines = decompress(key, (await table.store.get(key)).body).splitlines()
            digests.update(table.decode(key, line, _Erased).digest for line in lines)
    return digests


async def without(digests: Collection[str], rows: pa.Table) -> pa.Table:
    def kept() -> pa.Table:
        found = map(digest_of, rows["event_id"].to_pylist(), rows["key"].to_pylist())
        return rows.filter(pa.array([digest not in digests for digest in found], pa.bool_()))

    return await asyncio.to_thread(kept) if digests else rows


async def erase(table: Table, state: State, digests: set[str]) -> State:
    """Remove every copy of the events from Parquet, and keep later copies out."""
    # Recorded first: once the commit is in, the view and the compactor must find the digests.
    records = msgspec.json.Encoder().encode_lines(map(_Erased, sorted(digests)))
    await table.store.put(table.layout.new_erasure(), compress(records))

    days = set()
    for partition in state.partitions:
        async for rows in read_rows(table.store, [partition], ["event_id", "key"]):
            if len(await without(digests, rows)) < len(rows):
                days.add(day_of(partition.first_window))

    async def kept(day: datetime, partitions: Sequence[Partition]) -> AsyncIterator[pa.Table]:
        async for rows in change.stored(partitions):
            yield await without(digests, rows)

    change = Change(table, state)
    if days:
        await change.rewrite(days, kept)
    snapshot = state.snapshot
    return await change.commit_rewrite(
        "erase", until=snapshot.raw_from, erasures=snapshot.erasures + 1
    )
