"""A source's commit log, and the seal that keeps receivers ahead of it."""

import dataclasses
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from hooklake.shared.config import Source
from hooklake.shared.errors import (
    Conflict,
    Damaged,
    HistoryLost,
    NewerFormat,
    NotFound,
    RefusedCommit,
)
from hooklake.shared.format.copies import copy_of, json_decoder, put_twice, read_either
from hooklake.shared.format.invariants import broken_invariants
from hooklake.shared.format.layout import Layout, OwnKey
from hooklake.shared.format.snapshot import FORMAT, FileSet, Settings, Snapshot, State
from hooklake.shared.format.window import BEGINNING, MINUTE, Window, window_at
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import Entry, Store
from hooklake.shared.typed import Schema
from hooklake.shared.typed.rules import Rules
from hooklake.shared.typed.schema_builder import with_rules

decode_manifest = json_decoder(tuple[FileSet, ...])
decode_schema = json_decoder(Schema)


class _FormatHeader(msgspec.Struct):
    format: int


def decode_snapshot(url: str, body: bytes) -> Snapshot:
    if (version := json_decoder(_FormatHeader)(url, body).format) > FORMAT:
        raise NewerFormat(f"{url} has format {version}: upgrade Hooklake")
    return json_decoder(Snapshot)(url, body)


class SourceLog:
    def __init__(self, store: Store, source: Source) -> None:
        self.store = store
        self.source = source
        self.layout = Layout(source.name)
        self.highest_id = 0
        """The newest snapshot that this process has seen."""
        self._schemas = {0: Schema()}
        self._manifests: dict[str | None, tuple[FileSet, ...]] = {None: ()}

    async def own_objects(
        self, prefix: str, after: str = ""
    ) -> AsyncGenerator[tuple[Entry, OwnKey]]:
        """List a prefix without its foreign keys."""
        async with aclosing(self.store.list(prefix, after=after)) as entries:
            async for entry in entries:
                if parsed := self.layout.parse(entry.key):
                    yield entry, parsed

    async def raw_windows(
        self, since: Window, *, before: Window | None = None, limit: float = math.inf
    ) -> dict[Window, list[Entry]]:
        """The segments of each window, up to the window in which they come to `limit`.

        A window that a receiver has only registered is there too, with no segments.
        """
        windows: dict[Window, list[Entry]] = {}
        found = 0
        listing = self.own_objects(self.layout.raw, after=self.layout.raw_window(since))
        async with aclosing(listing):
            async for entry, key in listing:
                if key.window not in windows and (
                    found >= limit or (before and key.window >= before)
                ):
                    break
                segments = windows.setdefault(key.window, [])
                if key.is_segment:
                    found += 1
                    segments.append(entry)
        return windows

    async def snapshot_ids(self) -> list[int]:
        """The snapshots that have not expired, oldest first."""
        keys = self.own_objects(self.layout.snapshots)
        return sorted({key.id async for _, key in keys if not key.temporary})

    async def latest_id(self) -> int:
        # List rather than probe for the next id, because a stale writer may fill an expired id.
        latest_id = max(await self.snapshot_ids(), default=0)
        self.highest_id = max(self.highest_id, latest_id)
        return latest_id

    async def snapshot(self, snapshot_id: int) -> Snapshot:
        """Snapshot 0 is the empty one that every source starts from. It is not stored."""
        if not snapshot_id:
            return Snapshot(settings=Settings.of(self.source))
        stored = await read_either(self.store, self.layout.snapshot(snapshot_id), decode_snapshot)
        own, erasures = self.layout.own, stored.erasure_list
        return replace(
            stored,
            windows_manifest=stored.windows_manifest and own(stored.windows_manifest),
            parts_manifest=stored.parts_manifest and own(stored.parts_manifest),
            erasure_list=erasures and replace(erasures, key=own(erasures.key)),
            damage=tuple(replace(each, key=own(each.key)) for each in stored.damage),
        )

    async def history(self, *, until: float = math.inf) -> dict[int, Snapshot]:
        """The snapshots that have not expired and can be read, oldest first."""

        async def read(snapshot_id: int) -> Snapshot | None:
            with suppress(NotFound, Damaged):
                return await self.snapshot(snapshot_id)
            return None

        found = await overlapped(
            read, (each for each in await self.snapshot_ids() if each <= until)
        )
        return {snapshot.id: snapshot for snapshot in found if snapshot}

    async def schema(self, schema_id: int) -> Schema:
        return await read_either(self.store, self.layout.schema(schema_id), decode_schema)

    async def manifest(self, key: str | None) -> tuple[FileSet, ...]:
        own = self.layout.own
        return tuple(
            replace(
                each,
                directory=own(each.directory),
                files=tuple(replace(file, key=own(file.key)) for file in each.files),
            )
            for each in (await read_either(self.store, key, decode_manifest) if key else ())
        )

    async def erasure_keys(self, snapshot: Snapshot) -> tuple[str, ...]:
        if snapshot.erasure_list:
            return (snapshot.erasure_list.key,)
        if not snapshot.erasures:
            return ()
        listing = self.own_objects(self.layout.erased)
        return tuple([entry.key async for entry, key in listing if not (key.id or key.temporary)])

    async def state(self, snapshot: Snapshot) -> State:
        keys, cached = (snapshot.windows_manifest, snapshot.parts_manifest), self._manifests

        async def manifest(key: str | None) -> tuple[FileSet, ...]:
            return cached[key] if key in cached else await self.manifest(key)

        manifests = dict(zip(keys, await overlapped(manifest, keys), strict=True))
        schema = self._schemas.get(snapshot.schema_id) or await self.schema(snapshot.schema_id)
        self._manifests, self._schemas = manifests, {0: Schema(), snapshot.schema_id: schema}
        if not snapshot.id:  # A receiver makes the first views from this, with the pins.
            schema = with_rules(schema, Rules.of(self.source))
        windows, parts = (manifests[key] for key in keys)
        return State(snapshot, windows, parts, schema, await self.erasure_keys(snapshot))

    async def latest(self) -> State:
        while True:
            latest_id = await self.latest_id()
            try:
                if not latest_id:
                    await self._check_is_new()
                return await self.state(await self.snapshot(latest_id))
            except NotFound as error:
                if await self.latest_id() == latest_id:  # Otherwise it expired as it was read.
                    raise HistoryLost(str(error)) from None

    async def commit(
        self,
        base: State,
        kind: str,
        *,
        added_rows: int = 0,
        windows: tuple[FileSet, ...] | None = None,
        parts: tuple[FileSet, ...] | None = None,
        schema: Schema | None = None,
        write_all: bool = False,
        **changes: Any,
    ) -> State:
        """Commit the snapshot after `base`, or raise `RefusedCommit`.

        `Conflict` says that the caller is behind, not that the commit failed. So clean up
        nothing: read the latest state, and see what is left to do.
        """
        old, commit_id, now = base.snapshot, base.next_id, await self.store.now()
        new = State(
            replace(old, format=FORMAT, id=commit_id, kind=kind, committed_at=now, **changes),
            base.windows if windows is None else windows,
            base.parts if parts is None else parts,
            base.schema if schema is None else schema,
        )
        seal = await self.seal() if new.snapshot.raw_from > old.raw_from else old.raw_from
        if broken := list(broken_invariants(base, new, added_rows=added_rows, seal=seal)):
            raise RefusedCommit(f"refused a {kind} commit of {self.source.name}: {broken[0]}")

        # Format 1 kept no second copies, so an upgrade writes everything again.
        write_all, written = write_all or old.format < FORMAT, dict[str, Any]()
        if write_all or new.windows != base.windows:
            written["windows_manifest"] = await self._write_manifest(new.windows, commit_id)
        if write_all or new.parts != base.parts:
            written["parts_manifest"] = await self._write_manifest(new.parts, commit_id)
        if write_all or not old.id or new.schema != base.schema:
            written["schema_id"] = await self._write_schema(new.schema, old.schema_id)
        # Commit last: a crash before this leaves orphans, never a dangling reference.
        await self._write_snapshot(snapshot := replace(new.snapshot, **written))
        erasure_keys = await self.erasure_keys(snapshot)
        return dataclasses.replace(new, snapshot=snapshot, erasure_keys=erasure_keys)

    async def seal(self) -> Window:
        """Windows that start before the seal take no more segments. Raise if it is lost."""
        seal, _ = await self.load(self.layout.seal, Window)
        if not seal and (await self.snapshot(await self.latest_id())).raw_from > BEGINNING:
            # The first compaction may have come between those two reads.
            seal, _ = await self.load(self.layout.seal, Window)
            if not seal:
                url = self.store.url(self.layout.seal)
                raise Damaged(f"{url} is missing: run a compactor, or `hooklake repair`")
        return seal or BEGINNING

    async def raise_seal(self, to: Window) -> None:
        """A seal that cannot be read is overwritten."""
        key = self.layout.seal
        # Each conflict means that another writer has raised the seal, so this loop ends.
        while True:
            seal, etag = await self.load(key, Window, or_none=True)
            if seal and seal >= to:
                return
            with suppress(Conflict):
                await self.store.swap(key, msgspec.json.encode(to), expected=etag)
                return

    async def replace_lost_seal(self, raw_from: Window) -> None:
        """Write a seal that is as high as the lost one can have been."""
        windows = [each for each, found in (await self.raw_windows(raw_from)).items() if found]
        newest = max([window_at(await self.store.now(), MINUTE), *windows])
        await self.raise_seal(max(raw_from, newest + MINUTE))

    async def load[T](
        self, key: str, kind: type[T], *, or_none: bool = False
    ) -> tuple[T | None, str | None]:
        """A small mutable object and its ETag. With `or_none`, a damaged one reads as None."""
        try:
            body, etag = await self.store.get(key)
        except NotFound:
            return None, None
        try:
            return json_decoder(kind)(self.store.url(key), body), etag
        except Damaged:
            if not or_none:
                raise
        return None, etag

    async def _check_is_new(self) -> None:
        """The first commit has no files, so files without a snapshot mean that one is lost."""
        async with aclosing(self.own_objects(self.layout.data)) as files:
            if await anext(files, None):
                raise NotFound(f"{self.store.url(self.layout.snapshots)} holds no snapshot")

    async def _write_snapshot(self, snapshot: Snapshot) -> None:
        key, body = self.layout.snapshot(snapshot.id), msgspec.json.encode(snapshot)
        # If the history has just been lost, this id may be free although it was used.
        if snapshot.kind != "recover" and await self.latest_id() != snapshot.id - 1:
            raise Conflict(f"snapshot {snapshot.id - 1} is no longer the latest")
        await self.store.swap(key, body, expected=None)
        try:
            await self.store.swap(copy_of(key), body, expected=None)
        except Conflict:
            # The id was free only because the first copy of a real commit had been lost.
            with suppress(NotFound):
                if (real := (await self.store.get(copy_of(key))).body) != body:
                    await self.store.put(key, real)
                    raise
        # The id may have been free because it had expired. The newest never expires.
        if (ids := await self.snapshot_ids())[-1:] != [snapshot.id]:
            raise Conflict(f"{self.source.name} has moved past snapshot {snapshot.id}")
        # Or the history may have been lost while this process was paused before its write.
        if snapshot.kind != "recover" and snapshot.id - 1 not in (0, *ids):
            raise Conflict(f"snapshot {snapshot.id - 1} has gone since it was the latest")
        self.highest_id = max(self.highest_id, snapshot.id)

    async def _write_manifest(self, file_sets: tuple[FileSet, ...], commit_id: int) -> str | None:
        if not file_sets:
            return None
        key = self.layout.new_manifest(commit_id)
        await put_twice(self.store, key, msgspec.json.encode(file_sets))
        return key

    async def _write_schema(self, schema: Schema, previous_id: int) -> int:
        body, ids = msgspec.json.encode(schema), count(previous_id + 1)
        while True:
            key = self.layout.schema(schema_id := next(ids))
            # Another commit, failed or under way, may have taken this id.
            with suppress(Conflict):
                await self.store.swap(key, body, expected=None)
                await self.store.put(copy_of(key), body)
                return schema_id
