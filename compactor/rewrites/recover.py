"""Makes a new snapshot from the Parquet files, for a source whose history is lost."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hooklake.compactor.aside import set_aside
from hooklake.compactor.parquet.file_sets import extremes
from hooklake.compactor.parquet.reader import ParquetReader
from hooklake.compactor.parquet.writer import FILE_COUNT
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.rows import without_erased
from hooklake.compactor.verify import witnessed_id
from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.format.erasures import Erasure, Erasures, decode_erasures, write_erasures
from hooklake.shared.format.layout import directory_of
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import DataFile, FileSet, State
from hooklake.shared.format.window import MINUTE
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import Entry
from hooklake.shared.typed import Schema
from hooklake.shared.typed.rules import Rules
from hooklake.shared.typed.schema_builder import with_rules

ID_GAP = 1000


class _Candidate(NamedTuple):
    """A directory of Parquet files, which may be live, replaced, or left by a failed commit."""

    file_set: FileSet
    is_whole: bool

    @property
    def rank(self) -> tuple[bool, int, int]:
        return self.is_whole, self.file_set.commit_id, self.file_set.rows


async def recover(log: SourceLog, say: Callable[[str], None]) -> State:
    """Commit a snapshot of the newest files of each window. What else is readable is used too."""
    last = [await log.snapshot(0), *(await log.history()).values()][-1]
    schema_ids = {key.id async for _, key in log.own_objects(log.layout.schemas)}
    directories = defaultdict[str, list[Entry]](list)
    ids = [await witnessed_id(log), await log.latest_id(), *schema_ids]
    async for entry, key in log.own_objects(log.layout.data):
        ids.append(key.id)
        if not key.temporary:
            directories[directory_of(entry.key)].append(entry)
    candidates = await overlapped(lambda item: _examine(log, *item), directories.items())
    chosen = _newest(filter(None, candidates))
    file_sets = tuple(each.file_set for each in chosen)

    raw_from = max([last.raw_from, *(each.last_window + MINUTE for each in file_sets)])
    await log.replace_lost_seal(raw_from)
    # The gap keeps clear of ids that were lost without trace, and that a process may remember.
    last_id = max(ids) + ID_GAP
    snapshot = replace(
        last,
        id=last_id,
        schema_id=last_id,
        rewrites=last_id,
        raw_from=raw_from,
        recovered_until=raw_from,
        merged_until=raw_from,
        damage=(),
    )
    highest = max((file.fields for file_set in file_sets for file in file_set.files), default=0)
    stored = await _stored_schema(log, schema_ids, highest)
    # The files may be of other commits than the schema, so their values are all read again.
    schema = with_rules(stored or Schema(ids_taken=highest + ID_GAP), Rules.of(log.source))
    if file_sets and schema.rules.stores_values and not stored:
        say("inferring the typed columns again, so their names and types may change")
    state = await _commit(log, State(snapshot, (), file_sets, schema))
    say(
        f"recovered {state.events:,} events from the Parquet files, as snapshot {state.snapshot.id}"
    )

    # What a whole, later file set covers is dead, and is cleaned up as usual. Nothing else is.
    live = {file.key for file_set in file_sets for file in file_set.files}
    for candidate, files in zip(candidates, directories.values(), strict=True):
        if not (candidate and any(_replaces(each, candidate) for each in chosen)):
            for entry in (entry for entry in files if entry.key not in live):
                moved = await set_aside(log, entry)
                say(f"cannot use {log.store.url(entry.key)}: moved it to {moved}")
    for each in chosen:
        if not each.is_whole:
            say(f"{log.store.url(each.file_set.directory)} has lost files, and the events in them")
    return state


async def _commit(log: SourceLog, found: State) -> State:
    """Write every day again, without erased rows and with its duplicates worked out afresh.

    A file that was found may be of a failed commit. The catalog would not know it, and a clean-up
    that began before the loss may be about to delete it.
    """
    rewrite, erasures = Rewrite(log, found), Erasures(await readable_erasures(log), [])

    async def kept(day: datetime, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        async for stored in rewrite.stored(file_sets):
            rows = await without_erased(erasures, stored)
            rewrite.added_rows -= len(stored) - len(rows)
            yield rows

    await rewrite.edit({file_set.day for file_set in found.file_sets}, kept)
    erasure_list = await write_erasures(log, found, erasures.records, {}) if erasures else None
    return await rewrite.finish(
        "recover", write_all=True, erasures=int(bool(erasures)), erasure_list=erasure_list
    )


def _newest(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """The best file sets that do not overlap, in order."""
    chosen = defaultdict[datetime, list[_Candidate]](list)
    for new in sorted(candidates, key=lambda each: each.rank, reverse=True):
        of_day = chosen[new.file_set.day]
        rivals = [each for each in of_day if each.file_set.overlaps(new.file_set)]
        # A part that has lost a file may still hold more than is left of what it was made from.
        holds_more = not new.is_whole and new.file_set.rows > sum(r.file_set.rows for r in rivals)
        if holds_more or not rivals:
            of_day[:] = [*(each for each in of_day if each not in rivals), new]
    return sorted(chain(*chosen.values()), key=lambda each: each.file_set.first_window)


def _replaces(new: _Candidate, old: _Candidate) -> bool:
    ours, theirs = new.file_set, old.file_set
    covers = ours.first_window <= theirs.first_window and theirs.last_window <= ours.last_window
    is_later = ours.commit_id >= theirs.commit_id and ours.rows >= theirs.rows
    return new is not old and new.is_whole and covers and is_later


async def _examine(log: SourceLog, directory: str, entries: list[Entry]) -> _Candidate | None:
    files, windows, arrivals, counts = [], [], [], []
    for entry in sorted(entries, key=lambda entry: (len(entry.key), entry.key)):
        rows = duplicates = fields = 0
        try:
            reader = await ParquetReader.open(log.store, entry)
            columns = ["window_start", "received_at", "duplicate", "fields"]
            async for chunk in reader.rows(columns):
                rows, fields = rows + len(chunk), chunk["fields"][0].as_py()
                duplicates += pc.sum(chunk["duplicate"]).as_py()
                windows += extremes(chunk["window_start"])
                arrivals += extremes(chunk["received_at"])
        except Damaged, KeyError:
            continue
        footer = reader.metadata.metadata or {}
        counts.append(int(footer.get(FILE_COUNT.encode(), len(entries))))
        # The file is written again before it is committed, so it needs no checksum.
        files.append(DataFile(*entry, "", rows, duplicates, fields))
    if not files:
        return None
    file_set = FileSet(directory, min(windows), max(windows), max(arrivals), tuple(files))
    return _Candidate(file_set, max(counts) == len(files))


async def _stored_schema(log: SourceLog, schema_ids: set[int], highest: int) -> Schema | None:
    """The newest schema that can be read and has the fields up to `highest`."""
    for schema_id in sorted(schema_ids, reverse=True):
        with suppress(NotFound, Damaged):
            if (schema := await log.schema(schema_id)).last_id >= highest:
                return schema
    return None


async def readable_erasures(log: SourceLog) -> list[Erasure]:
    """The records of every erasure list that can be read, whichever commit it was written for."""
    records = []
    async for entry, _ in log.own_objects(log.layout.erased):
        with suppress(NotFound, Damaged):
            records += decode_erasures(entry.key, (await log.store.get(entry.key)).body)
    return records
