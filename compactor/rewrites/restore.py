"""Writes damaged file sets again from what else holds their rows, or gives up on what is lost."""

import dataclasses
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter

import pyarrow as pa
from msgspec.structs import replace

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.rows import has_foreign_blobs, with_columns, without_erased
from hooklake.compactor.verify import damage_in, lost_blobs
from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.format.erasures import read_erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import Damage, FileSet, State
from hooklake.shared.format.window import MINUTE
from hooklake.shared.prefetch import overlapped

LOST_BODY = "the blob that held the body was lost"


class Restore:
    """Looks for damage with `plan`, and mends it with `commit`."""

    def __init__(self, log: SourceLog, state: State) -> None:
        self.mended: list[str] = []
        self.losses: list[str] = []
        self._log, self._state = log, state
        self._rewrite = Rewrite(log, state)
        # For each damaged file set, the file sets that stand in for it. None means its segments.
        self._sources: dict[FileSet, list[FileSet] | None] = {}
        self._lost_blobs: set[str] = set()
        self._days: set[datetime] = set()
        self._days_with_losses: set[datetime] = set()

    async def plan(self) -> None:
        await overlapped(self._plan_for, self._state.file_sets, size=attrgetter("size"))
        self.mended.sort()
        self.losses.sort()

    async def commit(self, *, accept_loss: bool) -> State:
        """Without `accept_loss`, a day that would lose something stays as it is."""
        rewrite, state = self._rewrite, self._state
        days = (
            self._days | self._days_with_losses
            if accept_loss
            else self._days - self._days_with_losses
        )
        rewrite.damage = [damage for damage in rewrite.damage if not damage.key.endswith("/")]
        rewrite.damage += [Damage(each.directory, each.day) for each in self._sources]
        # The engine passes over the days that are marked as damaged.
        rewrite.base = dataclasses.replace(
            state, snapshot=replace(state.snapshot, damage=tuple(rewrite.damage))
        )
        if not days and {*rewrite.damage} == {*state.snapshot.damage}:
            return state
        await rewrite.edit(days, self._rows_of)
        return await rewrite.finish("repair")

    async def _plan_for(self, file_set: FileSet) -> None:
        if await damage_in(self._log, file_set):
            await self._plan_file_set(file_set)
        else:
            await self._plan_blobs(file_set)

    async def _plan_file_set(self, file_set: FileSet) -> None:
        url = self._log.store.url(file_set.directory)
        self._days.add(file_set.day)
        if originals := await self._merged_from(file_set):
            self._sources[file_set] = originals
            self.mended.append(f"wrote {url} again from the files that it was merged from")
        elif sum([len(rows) async for rows in self._segment_rows(file_set)]) >= file_set.rows:
            self._sources[file_set] = None
            self.mended.append(f"wrote {url} again from its segments")
        else:
            singles = [replace(file_set, files=(file,)) for file in file_set.files]
            intact = [each for each in singles if not await damage_in(self._log, each)]
            self._sources[file_set] = intact
            self._days_with_losses.add(file_set.day)
            self.losses.append(
                f"{file_set.events - sum(each.events for each in intact):,} of the events stored "
                f"from {file_set.first_window:%Y-%m-%d %H:%M} to {file_set.last_window:%H:%M} "
                f"were only in {url}"
            )

    async def _plan_blobs(self, file_set: FileSet) -> None:
        async for rows in read_rows(self._log.store, [file_set], ["event_id", "body"]):
            if has_foreign_blobs(rows, self._log.layout) and file_set.day not in self._days:
                self._days.add(file_set.day)
                self.mended.append(
                    f"pointed the rows of {file_set.day:%Y-%m-%d} at this source's blobs"
                )
            if lost := await lost_blobs(self._log, rows):
                self._lost_blobs.update(map(self._log.layout.own, lost))
                self._days_with_losses.add(file_set.day)
                self.losses += [
                    f"the body of the event {row['event_id']}: {lost[row['body']['uri']]}"
                    for row in rows.to_pylist()
                    if row["body"] and row["body"]["uri"] in lost
                ]

    async def _merged_from(self, file_set: FileSet) -> list[FileSet]:
        """The file sets that a plain merge made this one from, if they are all still intact."""
        log = self._log
        with suppress(NotFound, Damaged):
            if (await log.snapshot(file_set.commit_id)).kind == "merge":
                before = await log.snapshot(file_set.commit_id - 1)
                listed = await log.manifest(before.parts_manifest) + await log.manifest(
                    before.windows_manifest
                )
                originals = [each for each in listed if each.overlaps(file_set)]
                if not any([await damage_in(log, each) for each in originals]):
                    return originals
        return []

    async def _segment_rows(self, file_set: FileSet) -> AsyncIterator[pa.Table]:
        if self._state.snapshot.has_segments_of(file_set):
            erasures = await read_erasures(self._log, self._state)
            end = file_set.last_window + MINUTE
            windows = await self._log.raw_windows(file_set.first_window, before=end)
            async for rows in raw_rows(self._log, windows, unreadable=[]):
                yield await without_erased(erasures, rows)

    async def _rows_of(
        self, day: datetime, file_sets: Sequence[FileSet]
    ) -> AsyncIterator[pa.Table]:
        rewrite = self._rewrite
        for file_set in file_sets:
            sources = self._sources.get(file_set, [file_set])
            rewrite.added_rows += sum(each.rows for each in sources or ()) - file_set.rows
            if sources is None:
                async for rows in self._segment_rows(file_set):
                    yield await rewrite.stamp_new_rows(rows)
            else:
                async for rows in rewrite.stored(sources):
                    yield self._without_lost_blobs(rows) if self._lost_blobs else rows

    def _without_lost_blobs(self, rows: pa.Table) -> pa.Table:
        records = rows.select(["body", "problem", "commit_id"]).to_pylist()
        for row in records:
            if row["body"] and row["body"]["uri"] in self._lost_blobs:
                body = {"content_type": row["body"]["content_type"], "inline": b""}
                row.update(body=body, problem=LOST_BODY, commit_id=self._state.next_id)
        return with_columns(rows, **{name: [row[name] for row in records] for name in records[0]})
