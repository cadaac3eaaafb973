"""Deletes what no view can read any more."""

from contextlib import aclosing
from datetime import datetime, timedelta

import msgspec
import pyarrow.compute as pc
from msgspec.structs import replace

from compactor.parquet import read_rows
from shared.catalog.tables import Tables
from shared.errors import Damaged
from shared.store import Store
from shared.table.handle import Table
from shared.table.layout import commit_of, window_of
from shared.table.snapshot import Snapshot, State
from shared.table.window import BEGINNING, DAY, day_of, window_at

DELETES_AT_ONCE = 1000


class Sighting(msgspec.Struct, frozen=True):
    """Since `since`, the views have shown this snapshot or a later one.

    It is kept in the bucket, so the wait outlasts a restart.
    """

    snapshot: Snapshot
    since: datetime
    engine_down_since: datetime | None = None

    def waited(self, now: datetime) -> timedelta:
        return (self.engine_down_since or now) - self.since

    def paused(self, now: datetime) -> "Sighting":
        return replace(self, engine_down_since=self.engine_down_since or now)

    def resumed(self, now: datetime) -> "Sighting":
        return Sighting(self.snapshot, now - self.waited(now))


async def sweep(table: Table, tables: Tables, snapshot: Snapshot) -> None:
    """Delete what neither this snapshot nor any later one needs.

    The caller vouches that no query still reads an older view. That stays true however late this
    runs, so a stale compactor does no harm here.
    """
    store, layout = table.store, table.layout
    if (await table.load(layout.snapshot(snapshot.id), Snapshot))[0] != snapshot:
        return  # a later sweep has begun
    state = await table.state(snapshot)

    def is_past(key: str) -> bool:
        return (commit_of(key) or snapshot.id + 1) <= snapshot.id

    stored = {key: size async for key, size in store.list(layout.data)}
    for file in state.files:
        if stored.pop(file.key, None) != file.size:
            raise Damaged(f"{store.url(file.key)} is missing or cut short: run `hooklake repair`")
    dead_files = list(filter(is_past, stored))

    old_ids = [each for each in await table.snapshot_ids() if each < snapshot.id]
    await store.delete([layout.snapshot(each) for each in old_ids])
    # Unregister first: a query that finds a partition must also find its files.
    await tables.retire(state)

    source = table.source
    expired = window_at(await store.now() - source.segment_retention, source.window)
    segments_from = min(snapshot.raw_from, max(snapshot.segments_from, expired))
    dead_windows = await table.raw_windows(BEGINNING, before=segments_from, step=DAY)
    # Blobs first: the dead files are how a sweep that was cut short finds these days again.
    for day in sorted(set(map(day_of, [*dead_windows, *map(window_of, dead_files)]))):
        await _sweep_blobs(table, state, day)
    if dead_windows:
        await delete_all(store, layout.raw, before=layout.raw_window(segments_from))
    await store.delete(dead_files)

    live = {snapshot.windows_manifest, snapshot.parts_manifest}
    manifests = [key async for key, _ in store.list(layout.manifests) if key not in live]
    await store.delete(list(filter(is_past, manifests)))


async def delete_all(store: Store, prefix: str, *, before: str | None = None) -> None:
    keys = []
    async with aclosing(store.list(prefix)) as entries:
        async for key, _ in entries:
            if before and key >= before:
                break
            keys.append(key)
            if len(keys) == DELETES_AT_ONCE:
                await store.delete(keys)
                keys = []
    await store.delete(keys)


async def _sweep_blobs(table: Table, state: State, day: datetime) -> None:
    blobs = table.store.list(table.layout.blobs_of(day))
    unused = {key async for key, _ in blobs if window_of(key) < state.snapshot.raw_from}
    if unused:
        async for rows in read_rows(table.store, state.partitions_of(day), ["body"]):
            unused.difference_update(pc.struct_field(rows["body"], "uri").drop_null().to_pylist())
        await table.store.delete(sorted(unused))
