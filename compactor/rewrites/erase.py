"""Removes events for good: their rows, and the names of columns that only they brought."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.typed.documents import slices
from hooklake.shared.errors import Damaged
from hooklake.shared.format import erasures
from hooklake.shared.format.erasures import Erasure, event_digest
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import day_of
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.typed import Field, Schema

type Identity = tuple[str, str | None]
"""An event's id and key."""


async def erase(
    log: SourceLog, state: State, events: Collection[Identity], values: Sequence[Erasure] = ()
) -> State:
    """Remove every copy of the events, and keep later copies out. `values` are for the spools."""
    snapshot, settings = state.snapshot, state.snapshot.settings
    if snapshot.damage:
        raise Damaged(
            f"{log.source.name} is damaged, so not all of it can be searched: run `hooklake repair`"
        )
    records = [*(await erasures.read_erasures(log, state)).records, *values]
    for event_id, key in sorted(events, key=str):
        records.append(Erasure(event_digest(event_id, key)))
        records.append(Erasure(erasures.id_digest(event_id), settings.key_rule))

    days = set[datetime]()
    searched = state.file_sets if events else ()
    async for rows in read_rows(log.store, searched, ["event_id", "key", "window_start"]):
        windows = rows["window_start"].filter(_matches(rows, events)).unique().to_pylist()
        days.update(day_of(window.replace(tzinfo=UTC)) for window in windows)

    rewrite, schema = Rewrite(log, state), state.schema
    named = {field.path for field in schema.fields if field.name} | {*schema.passed_over}
    erased_paths: set[JsonPath] = set()

    async def kept(day: datetime, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        async for rows in rewrite.stored(file_sets):
            matches = _matches(rows, events)
            payloads = rows["payload"].filter(matches)
            rewrite.added_rows -= len(payloads)
            for payload in payloads.drop_null().to_pylist():
                records.append(Erasure(erasures.payload_digest(payload), settings.id_rule))
            erased_paths.update(await asyncio.to_thread(_paths_in, payloads, named - erased_paths))
            yield rows.filter(pc.invert(matches))

    await rewrite.edit(days, kept)
    # A sender may use personal data as a JSON key, and a column is named after its key.
    unused = erased_paths - {()}
    newest_first = reversed(rewrite.parts + rewrite.windows if unused else ())
    async with aclosing(read_rows(log.store, newest_first, ["payload"])) as chunks:
        async for rows in chunks:
            if not (unused := unused - await asyncio.to_thread(_paths_in, rows["payload"], unused)):
                break
    rewrite.schema = _without_paths(schema, unused)

    until = snapshot.raw_from + settings.dedup_lookback
    fallbacks = dict.fromkeys([settings.id_rule, settings.key_rule] if events else [], until)
    return await rewrite.finish(
        "erase",
        segments_until=snapshot.raw_from if events else snapshot.segments_from,
        erasures=snapshot.erasures + 1,
        erasure_list=await erasures.write_erasures(log, state, records, fallbacks),
        # A schema with the highest id so far lets clean-up delete those of failed commits.
        write_all=True,
    )


def _matches(rows: pa.Table, events: Collection[Identity]) -> pa.BooleanArray:
    identities = zip(rows["event_id"].to_pylist(), rows["key"].to_pylist(), strict=True)
    return pa.array(map(events.__contains__, identities), pa.bool_())


def _paths_in(payloads: pa.ChunkedArray, paths: set[JsonPath]) -> set[JsonPath]:
    """Those of the paths at which some payload has a value."""
    left = set(paths)
    for documents in slices(payloads, paths):
        if not (left := {path for path in left if not documents.at(path).filled}):
            break
    return paths - left


def _without_paths(schema: Schema, paths: set[JsonPath]) -> Schema:
    """A pin stays, since its name and path come from the config."""
    fields = tuple(
        Field.blank(field.id) if field.path in paths and not field.pinned else field
        for field in schema.fields
    )
    passed_over = tuple(path for path in schema.passed_over if path not in paths)
    return replace(schema, fields=fields, passed_over=passed_over)
