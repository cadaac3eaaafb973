"""Removes events for good: their rows, and the columns and kinds that only they brought."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.compactor.typed.documents import slices
from hooklake.compactor.typed.kinds import KIND_SOURCES, kinds_of
from hooklake.shared.errors import Damaged
from hooklake.shared.format import erasures
from hooklake.shared.format.erasures import Erasure, event_digest
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import day_of
from hooklake.shared.jsonpath import JsonPath
from hooklake.shared.typed import Schema
from hooklake.shared.typed.rules import Rules
from hooklake.shared.typed.schema_builder import without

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

    rewrite, erased = Rewrite(log, state), _Names()

    async def kept(day: datetime, file_sets: Sequence[FileSet]) -> AsyncIterator[pa.Table]:
        nonlocal erased
        async for rows in rewrite.stored(file_sets):
            matches = _matches(rows, events)
            gone = rows.select(KIND_SOURCES).filter(matches)
            rewrite.added_rows -= len(gone)
            for payload in gone["payload"].drop_null().to_pylist():
                records.append(Erasure(erasures.payload_digest(payload), settings.id_rule))
            others = _Names.of(rewrite.schema) - erased
            erased += await asyncio.to_thread(others.found_in, gone, rewrite.schema.rules)
            yield rows.filter(pc.invert(matches))

    await rewrite.edit(days, kept)
    # A sender may use personal data as a JSON key, and a column is named after its key.
    unused, rules = erased, rewrite.schema.rules
    newest_first = reversed(rewrite.parts + rewrite.windows if unused else ())
    async with aclosing(read_rows(log.store, newest_first, KIND_SOURCES)) as chunks:
        async for rows in chunks:
            if not (unused := unused - await asyncio.to_thread(unused.found_in, rows, rules)):
                break
    rewrite.schema = without(rewrite.schema, unused.paths, unused.kinds)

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


@dataclass(frozen=True)
class _Names:
    """What a schema has taken from its events."""

    paths: frozenset[JsonPath] = frozenset()
    kinds: frozenset[str] = frozenset()

    @classmethod
    def of(cls, schema: Schema) -> _Names:
        paths = {field.path for table in schema.tables for field in table.fields}
        paths |= {each.path for table in schema.tables for each in table.left_out}
        return cls(frozenset(paths) - {()}, frozenset(kind.value for kind in schema.kinds))

    def found_in(self, rows: pa.Table, rules: Rules) -> _Names:
        """Those of the paths at which some row has a value, and of the kinds that some row is."""
        left = self.paths
        for documents in slices(rows["payload"], self.paths) if left else ():
            if not (left := frozenset(path for path in left if not documents.at(path).filled)):
                break
        kinds = kinds_of(rules, rows).unique().to_pylist() if self.kinds else ()
        return _Names(self.paths - left, self.kinds.intersection(kinds))

    def __add__(self, other: _Names) -> _Names:
        return _Names(self.paths | other.paths, self.kinds | other.kinds)

    def __sub__(self, other: _Names) -> _Names:
        return _Names(self.paths - other.paths, self.kinds - other.kinds)

    def __bool__(self) -> bool:
        return bool(self.paths or self.kinds)
