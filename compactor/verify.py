"""Audits a source: its objects against its manifests, and its catalog against both."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import chain
from operator import attrgetter
from typing import Any

import pyarrow as pa

from hooklake.compactor.cleanup import unexplained
from hooklake.compactor.delete_timer import DeleteTimer
from hooklake.compactor.lease import LeaseRecord
from hooklake.compactor.parquet.reader import checksum, read_rows
from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.readmit import late_segments
from hooklake.compactor.rows import has_foreign_blobs
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import Damaged, HistoryLost, NotFound, QueryError
from hooklake.shared.event import Body
from hooklake.shared.format.blob import read_body
from hooklake.shared.format.copies import Decoder, read_both
from hooklake.shared.format.erasures import decode_erasures, read_erasures
from hooklake.shared.format.layout import Kind
from hooklake.shared.format.log import SourceLog, decode_manifest, decode_schema, decode_snapshot
from hooklake.shared.format.segment import segment_events
from hooklake.shared.format.snapshot import FORMAT, FileSet, State
from hooklake.shared.format.window import BEGINNING, Window
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import Entry

LOOKS = 3
PAUSE_SECONDS = 1
PARQUET_KINDS = (Kind.WINDOW_FILE, Kind.MERGED_FILE)


async def verify(log: SourceLog, publisher: Publisher) -> AsyncIterator[str]:
    """What is wrong, a sentence each. Changes nothing."""
    url = log.store.url
    try:
        state = await sound_history(log)
    except Damaged as error:
        yield str(error)
        return
    problems = await _lasting(lambda: _metadata_problems(log))
    problems += [f"{url(entry.key)} {reason}" for entry, reason in await strays(log, state)]
    for problem in problems:
        yield problem

    async def problems_in(file_set: FileSet) -> list[str]:
        return await damage_in(log, file_set) or await check_blobs(log, file_set)

    for problem in chain(*await overlapped(problems_in, state.file_sets, size=attrgetter("size"))):
        yield problem
    for damage in state.snapshot.damage:
        yield f"{url(damage.key)} was found damaged, and queries on its day fail"
    unreadable, raw_from = await unreadable_late_segments(log), state.snapshot.raw_from
    kept = await log.raw_windows(state.snapshot.segments_from, before=raw_from)
    async for _ in raw_rows(log, kept, unreadable, may_vanish=True):
        pass
    async for rows in raw_rows(log, await log.raw_windows(raw_from), unreadable, may_vanish=True):
        for problem in (await lost_blobs(log, rows)).values():
            yield problem
    for key in unreadable:
        yield f"the segment {url(key)} cannot be read"
    for problem in await catalog_problems(log, publisher):
        yield problem


async def sound_history(log: SourceLog) -> State:
    """The latest state. Raise `Damaged` if it cannot be read, or if a later one has existed."""
    ids = [await witnessed_id(log)]
    ids += {key.id - 1 async for _, key in log.own_objects(log.layout.data)}
    # The snapshot is read last, so that a commit in between does not look like a loss.
    if (state := await log.latest()).snapshot.id < max(ids):
        raise HistoryLost(f"{log.store.url(log.layout.snapshot(max(ids)))} does not exist")
    return state


async def witnessed_id(log: SourceLog) -> int:
    """The newest snapshot that the lease or the delete timer says has existed."""
    lease, _ = await log.load(log.layout.lease, LeaseRecord, or_none=True)
    timer, _ = await log.load(log.layout.delete_timer, DeleteTimer, or_none=True)
    return max(lease.snapshot_id if lease else 0, timer.snapshot.id if timer else 0)


async def metadata_objects(log: SourceLog, state: State) -> dict[str, Decoder[Any]]:
    """The objects that are stored twice, with the way to read each."""
    snapshot, layout = state.snapshot, log.layout
    objects: dict[str, Decoder[Any]] = {
        layout.snapshot(each.id): decode_snapshot
        for each in (await log.history()).values()
        if each.format == FORMAT
    }
    if snapshot.format == FORMAT:
        manifests = filter(None, [snapshot.windows_manifest, snapshot.parts_manifest])
        objects |= dict.fromkeys(manifests, decode_manifest)
        if snapshot.schema_id:
            objects[layout.schema(snapshot.schema_id)] = decode_schema
        if snapshot.erasure_list:
            objects[snapshot.erasure_list.key] = decode_erasures
    return objects


async def strays(log: SourceLog, state: State) -> list[tuple[Entry, str]]:
    """The objects that do not belong where they are, each with the reason."""
    found, unlisted, history = [], {}, await log.history(until=state.snapshot.id)
    live = {file.key for file in state.files}
    directories = tuple(file_set.directory for file_set in state.file_sets)
    async for entry in log.store.list(log.layout.root):
        key = log.layout.parse(entry.key)
        is_unread = key and not (key.temporary or key.id in history)
        if not key:
            found.append((entry, "was not written by Hooklake"))
        elif key.kind in PARQUET_KINDS and key.id <= state.snapshot.id and entry.key not in live:
            if entry.key.startswith(directories) and not key.temporary:
                found.append((entry, "is in no manifest"))
            else:
                unlisted[entry] = key
        elif key.kind is Kind.SNAPSHOT and key.id < state.snapshot.id and is_unread:
            found.append((entry, "is an old snapshot that cannot be read"))
    files = {entry.key: key for entry, key in unlisted.items()}
    doubtful = set(await unexplained(log, state, history, files))
    return found + [
        (entry, "is explained by no snapshot") for entry in unlisted if entry.key in doubtful
    ]


async def damage_in(log: SourceLog, file_set: FileSet) -> list[str]:
    problems = []
    for file in file_set.files:
        try:
            if await checksum(log.store, Entry(file.key, file.size)) != file.sha256:
                problems.append(f"{log.store.url(file.key)} does not match its checksum")
        except NotFound:
            problems.append(f"{log.store.url(file.key)} is missing or cut short")
    return problems


async def check_blobs(log: SourceLog, file_set: FileSet) -> list[str]:
    problems: list[str] = []
    async for rows in read_rows(log.store, [file_set], ["body"]):
        problems += (await lost_blobs(log, rows)).values()
        if has_foreign_blobs(rows, log.layout):
            problems.append(
                f"{log.store.url(file_set.directory)} names the blobs of another source"
            )
    return problems


async def lost_blobs(log: SourceLog, rows: pa.Table) -> dict[str, str]:
    """What is wrong with each of the rows' blobs that cannot be read, by its URI."""
    lost = {}

    async def check(body: Body) -> None:
        try:
            await read_body(log, body)
        except Damaged as error:
            lost[str(body.uri)] = str(error)

    blobs = (Body(**body) for body in rows["body"].drop_null().to_pylist() if body["uri"])
    await overlapped(check, blobs, size=lambda body: body.size or 0)
    return lost


async def unreadable_late_segments(log: SourceLog) -> list[str]:
    unreadable: list[str] = []
    async for _ in segment_events(log.store, await late_segments(log), unreadable):
        pass
    return unreadable


async def catalog_problems(log: SourceLog, publisher: Publisher) -> list[str]:
    async def look() -> list[str]:
        try:
            return await publisher.audit(await log.latest())
        except QueryError as error:
            return [f"the view cannot be queried: {error}"]

    return await _lasting(look)


async def mutable_problems(log: SourceLog, state: State) -> list[str]:
    problems, layout = [], log.layout
    kinds = {layout.seal: Window, layout.lease: LeaseRecord, layout.delete_timer: DeleteTimer}
    for key, kind in kinds.items():
        value, etag = await log.load(key, kind, or_none=True)
        is_due = state.snapshot.raw_from > BEGINNING if key == layout.seal else state.snapshot.id
        if value is None and (etag or is_due):
            problems.append(f"{log.store.url(key)} {'cannot be read' if etag else 'is missing'}")
        elif isinstance(value, Window) and value < state.snapshot.raw_from:
            problems.append(f"{log.store.url(key)} is too low, and hides new events")
    return problems


async def _metadata_problems(log: SourceLog) -> list[str]:
    state = await log.latest()
    problems = await mutable_problems(log, state)
    objects = (await metadata_objects(log, state)).items()
    for copies in await overlapped(lambda each: read_both(log.store, *each), objects):
        for copy, body in copies.items():
            if body is None:
                problems.append(f"{log.store.url(copy)} is missing or cannot be read")
    try:
        await read_erasures(log, state)
    except Damaged as error:
        problems.append(str(error))
    return problems


async def _lasting(look: Callable[[], Awaitable[list[str]]]) -> list[str]:
    """Look more than once, since a compactor may be between two of its writes."""
    for number in range(LOOKS):
        await asyncio.sleep(number * PAUSE_SECONDS)
        if not (problems := await look()):
            break
    return problems
