"""Deletes what no view can read any more, and only what is proved to be dead."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime

import pyarrow.compute as pc
import structlog

from hooklake.compactor.parquet.reader import read_rows
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import Damaged, NotFound, QueryError
from hooklake.shared.format.copies import copy_of
from hooklake.shared.format.layout import Kind, OwnKey
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import Snapshot, State
from hooklake.shared.format.window import BEGINNING, DAY, Window, day_of, window_at
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import delete_each

logger = structlog.get_logger()


async def clean_up(log: SourceLog, publisher: Publisher, snapshot: Snapshot) -> list[str]:
    """Delete what neither this snapshot nor any later one needs. Return why anything was kept.

    The caller vouches that no query still reads an older view. That stays true however late this
    runs, so a stale compactor does no harm here.
    """
    try:
        # The id may have expired in a later clean-up, and been filled again by a stale writer.
        stored = await log.snapshot(snapshot.id)
        if (stored.id, stored.committed_at) != (snapshot.id, snapshot.committed_at):
            return []
        cleanup = _CleanUp(log, await log.state(stored), await log.latest())
    except (NotFound, Damaged) as error:
        has_expired = snapshot.id < min(await log.snapshot_ids(), default=0)
        kept = [] if has_expired else [str(error)]
    else:
        kept = await cleanup.run(publisher)
    for reason in kept[:10]:
        logger.warning("clean-up kept something", source=log.source.name, reason=reason)
    return kept


async def unexplained(
    log: SourceLog, state: State, history: dict[int, Snapshot], files: dict[str, OwnKey]
) -> list[str]:
    """Of files that the state does not list, those with no proof that they are dead.

    A file is dead if it was never committed, or if it was replaced. `history` ends at `state`.
    """
    by_commit = sorted(state.file_sets, key=lambda each: each.commit_id)
    newest_of_day = {file_set.day: file_set.commit_id for file_set in by_commit}
    # The snapshot with a file's commit id shows whether it was committed, and a file set that
    # was committed later for the same day shows that the day's events are accounted for.
    left = {
        key
        for key, file in files.items()
        if not (file.temporary or file.id in history)
        and file.id > newest_of_day.get(day_of(file.window), 0)
    }
    # What an earlier snapshot lists was removed by a commit that the log checked.
    manifests = {
        key for old in history.values() for key in (old.windows_manifest, old.parts_manifest)
    }

    async def account_for(manifest: str | None) -> None:
        with suppress(NotFound, Damaged):
            for file_set in await log.manifest(manifest) if left else ():
                left.difference_update(file.key for file in file_set.files)

    await overlapped(account_for, sorted(filter(None, manifests)))
    return sorted(left)


class _CleanUp:
    def __init__(self, log: SourceLog, state: State, latest: State) -> None:
        self._log, self._state, self._latest = log, state, latest
        self._kept: list[str] = []
        # A repair may need whatever a damaged day still has.
        self._damaged_days = {damage.day for damage in latest.snapshot.damage if damage.day}

    async def run(self, publisher: Publisher) -> list[str]:
        log, snapshot, source = self._log, self._state.snapshot, self._log.source
        dead_files = await self._dead_files()
        try:
            # Unregister first: a query that finds a partition must also find its files.
            await publisher.retire(self._state)
        except QueryError as error:
            # No view reads those partitions, so they do no harm until the next try.
            logger.warning(
                "cannot unregister old partitions", source=source.name, reason=str(error)
            )

        expired = window_at(await log.store.now() - source.segment_retention, source.window)
        segments_from = min(snapshot.raw_from, max(snapshot.segments_from, expired))
        # A day's blobs go before its files and segments, which are how the day is found again.
        days = {day_of(file.window) for file in dead_files.values()}
        days |= {day async for day in self._raw_days(segments_from)}
        for day in sorted(days - self._damaged_days):
            try:
                await self._delete_unused_blobs(day, segments_from)
            except Damaged as error:
                self._kept.append(str(error))
                self._damaged_days.add(day)
        await delete_each(log.store, self._dead_segments(segments_from))
        await log.store.delete([key for key, file in dead_files.items() if self._may_go(file)])
        await self._delete_metadata()
        if held := days & self._damaged_days:
            self._kept.append(f"{min(held):%Y-%m-%d} is damaged: run `hooklake repair`")
        return self._kept

    def _may_go(self, key: OwnKey) -> bool:
        return day_of(key.window) not in self._damaged_days

    async def _dead_files(self) -> dict[str, OwnKey]:
        log, state, latest = self._log, self._state, self._latest
        listed = {
            entry.key: (entry.size, key) async for entry, key in log.own_objects(log.layout.data)
        }
        for file_set in latest.file_sets:
            if any(listed.get(file.key, [None])[0] != file.size for file in file_set.files):
                self._damaged_days.add(file_set.day)
        live = {file.key for file in state.files + latest.files}
        dead = {
            key: file
            for key, (_, file) in listed.items()
            if key not in live and file.id <= state.snapshot.id
        }
        history = await log.history(until=state.snapshot.id) if dead else {}
        for key in await unexplained(log, state, history, dead):
            self._kept.append(f"no snapshot explains {log.store.url(key)}: run `hooklake repair`")
            del dead[key]
        return dead

    async def _raw_days(self, before: Window) -> AsyncIterator[datetime]:
        """The days that have raw objects before a window, at one listing a day."""
        after = self._log.layout.raw_window(BEGINNING)
        while True:
            async with aclosing(self._log.own_objects(self._log.layout.raw, after)) as listing:
                first = await anext(listing, None)
            if not first or first[1].window >= before:
                return
            yield (day := day_of(first[1].window))
            after = self._log.layout.raw_window(day + DAY)

    async def _dead_segments(self, before: Window) -> AsyncIterator[str]:
        async with aclosing(self._log.own_objects(self._log.layout.raw)) as listing:
            async for entry, key in listing:
                if key.window >= before:
                    return
                if key.kind is not Kind.LATE and self._may_go(key):
                    yield entry.key

    async def _delete_unused_blobs(self, day: datetime, segments_from: Window) -> None:
        log = self._log
        unused = {
            entry.key
            async for entry, key in log.own_objects(log.layout.blobs_of(day))
            if key.window < segments_from and key.id <= self._state.snapshot.id
        }
        file_sets = dict.fromkeys(self._state.file_sets_of(day) + self._latest.file_sets_of(day))
        async for rows in read_rows(log.store, file_sets if unused else (), ["body"]):
            uris = pc.struct_field(rows["body"], "uri").drop_null().to_pylist()
            unused.difference_update(map(log.layout.own, uris))
        await log.store.delete(sorted(unused))

    async def _delete_metadata(self) -> None:
        """Snapshots go before the rest, so that none is left that names a deleted object."""
        log, layout, snapshot = self._log, self._log.layout, self._state.snapshot
        live = {snapshot.windows_manifest, snapshot.parts_manifest, *self._state.erasure_keys}
        live |= {copy_of(key) for key in live if key}
        first_kept_ids = {layout.schemas: snapshot.schema_id}
        if snapshot.erasure_list:
            first_kept_ids[layout.erased] = snapshot.id + 1
        # The old snapshots and manifests are the proof that a damaged day's files are dead.
        if not self._damaged_days:
            history = {layout.snapshots: snapshot.id, layout.manifests: snapshot.id + 1}
            first_kept_ids = history | first_kept_ids
        for prefix, first_kept in first_kept_ids.items():
            listing = log.own_objects(prefix)
            dead = (
                entry.key
                async for entry, key in listing
                if key.id < first_kept and entry.key not in live
            )
            await delete_each(log.store, dead)
