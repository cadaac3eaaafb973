"""Keeps a source's tables and views in step with its snapshots."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from hooklake.shared.catalog.dialect import TRINO, Dialect
from hooklake.shared.catalog.kind_publisher import KindPublisher
from hooklake.shared.catalog.metastore import Comments, Metastore
from hooklake.shared.catalog.relations import (
    ExternalTable,
    View,
    external_tables,
    location_in,
    s3_location,
    snapshot_in,
    views,
)
from hooklake.shared.catalog.view_writer import ViewWriter
from hooklake.shared.errors import Conflict, ForeignTables
from hooklake.shared.format.layout import commit_of
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import FileSet, State
from hooklake.shared.format.window import BEGINNING, Window, WindowPartition
from hooklake.shared.names import RelationNames

# Takes the right to write, and returns whether it had to wait for another writer.
type Claim = Callable[[], Awaitable[bool]]


class Published(NamedTuple):
    shown_before: int | None
    """The oldest snapshot that a view showed before."""
    refusals: list[str]
    """A sentence for each view that the catalog would not store."""


class Publisher:
    """Each operation is safe to repeat, and finishes what an interrupted one began.

    This base class serves embedded DuckDB, which has no catalog to keep.
    """

    async def create(self) -> None:
        """Make what is missing, from the latest snapshot. Never replace a view."""

    async def shown(self, state: State) -> tuple[int | None, bool]:
        """The oldest snapshot that a view shows, and whether all is as `state` calls for."""
        return state.snapshot.id, True

    async def publish(self, state: State, claim: Claim | None = None) -> Published:
        """Register what the snapshot adds, then replace the views: the swap.

        Call `claim` first if there is anything to write. Raise `Conflict` if the snapshot is no
        longer the latest.
        """
        return Published(state.snapshot.id, [])

    async def register_raw_window(self, window: Window) -> None:
        """Let the view see a window's segments, those written later included."""

    async def sync_raw(self, windows: Iterable[Window]) -> None:
        """Register those of the windows that a receiver could not, or that the catalog has lost."""

    async def audit(self, state: State) -> list[str]:
        """What is wrong with the catalog and the view, given the latest state."""
        return []

    async def retire(self, state: State) -> None:
        """Unregister what neither this snapshot nor any later one reads."""

    async def drop(self) -> None:
        """Remove the tables and views, and leave the objects."""

    async def check_owner(self, *, may_have_moved: bool = False) -> None:
        """Raise `ForeignTables` if the tables show events that are not this source's.

        Tables that show where the source used to be are dropped, to be made again.
        """


class TrinoPublisher(Publisher):
    """Every table and view carries a comment that says what it was made from.

    Publishing redoes those whose comment differs, so a crash, a stale compactor or a wiped
    catalog heals on the next pass, and a pass with nothing new writes nothing. Partitions change
    one at a time, because a Hive metastore can deadlock on several of one table.
    """

    def __init__(self, log: SourceLog, metastore: Metastore, dialect: Dialect = TRINO) -> None:
        self._log = log
        self._metastore = metastore
        self._dialect = dialect
        self._names = RelationNames.of(log.source.name)
        self._writer = ViewWriter(metastore)
        self._kinds = KindPublisher(log, metastore, self._writer, dialect)

    async def create(self) -> None:
        names = self._names
        needed = [names.raw, names.rows, names.view]
        comments = await self._without_moved(await self._metastore.comments(needed))
        # The views are made last, so all is there if they are.
        if not all(comments.get(name) for name in needed):
            state = await self._log.latest()
            await self._reconcile(state, await self._read_comments(state), replace=False)

    async def shown(self, state: State) -> tuple[int | None, bool]:
        comments = await self._read_comments(state)
        return _oldest_shown(comments), comments == self._comments(state)

    async def publish(self, state: State, claim: Claim | None = None) -> Published:
        comments, refusals = await self._read_comments(state), []
        if comments != self._comments(state) or await self._kinds.lacks_views(state):
            if claim and await claim():
                comments = await self._read_comments(state)
            refusals = await self._reconcile(
                state, await self._without_moved(comments), replace=True
            )
        return Published(_oldest_shown(comments), refusals)

    async def check_owner(self, *, may_have_moved: bool = False) -> None:
        await self._without_moved(await self._metastore.comments([self._names.raw]), may_have_moved)

    async def register_raw_window(self, window: Window) -> None:
        # When two callers register an empty directory, the loser's rollback deletes it, along
        # with any segment that has landed since. The marker keeps the directory from being empty.
        await self._log.store.put(self._log.layout.marker(window), b"")
        location = self._location(self._log.layout.raw_window(window))
        await self._metastore.register(self._names.raw, _values(window), location)

    async def sync_raw(self, windows: Iterable[Window]) -> None:
        # Trino's own FULL sync is no use here: it drops a window that is registered early.
        registered = await self._metastore.partitions(self._names.raw)
        for window in windows:
            if WindowPartition.of(window) not in registered:
                await self.register_raw_window(window)

    async def audit(self, state: State) -> list[str]:
        names, snapshot, metastore = self._names, state.snapshot, self._metastore
        comments = await self._read_comments(state)
        wanted_comments = self._comments(state).items()
        stale = [name for name, wanted in wanted_comments if comments.get(name) != wanted]
        if stale in ([], [names.kind_rows]):
            stale = await self._kinds.outdated(state) or stale
        if stale:
            return [f"missing or not as snapshot {snapshot.id} has it: {', '.join(stale)}"]

        raw = await self._log.raw_windows(snapshot.raw_from)
        problems = []
        needed: dict[str, set[tuple[str, ...]]] = {
            names.raw: {WindowPartition.of(window) for window in raw if raw[window]},
            names.compacted: {window.window_partition for window in state.windows},
            names.merged: {part.part_partition for part in state.parts},
        }
        for name, wanted in needed.items():
            if missing := sorted(wanted - await metastore.partitions(name)):
                problems.append(
                    f"{name} lacks {len(missing)} partitions, such as {'/'.join(missing[0])}"
                )
        if snapshot.damage:  # The view refuses to be counted.
            return problems
        shown = await metastore.count(names.view, "compacted")
        if shown != state.events:
            problems.append(f"{names.view} shows {shown} compacted events of {state.events}")
        return problems

    async def retire(self, state: State) -> None:
        names, snapshot, metastore = self._names, state.snapshot, self._metastore
        for table, live_from in (
            (names.raw, snapshot.raw_from),
            (names.compacted, snapshot.merged_until),
        ):
            for values in sorted(await metastore.partitions(table)):
                if (window := WindowPartition(*values).window) < live_from:
                    await metastore.unregister(table, _values(window))
        live = {part.part_partition for part in state.parts}
        for dt, part in sorted(await metastore.partitions(names.merged) - live):
            if (commit_of(part) or 0) <= snapshot.id:
                await metastore.unregister(names.merged, {"dt": dt, "part": part})

    async def drop(self) -> None:
        names = self._names
        await self._kinds.drop()
        await self._metastore.drop(
            views=[names.typed, names.view, names.typed_rows, names.rows],
            tables=[names.raw, names.compacted, names.merged, names.erased],
        )

    async def _reconcile(self, state: State, comments: Comments, *, replace: bool) -> list[str]:
        """Return why views were refused."""

        async def still_latest() -> None:
            if await self._log.latest_id() != state.snapshot.id:
                raise Conflict(f"snapshot {state.snapshot.id} is no longer the latest")

        names, metastore = self._names, self._metastore
        if not comments:
            await metastore.create_schema()
        for table in external_tables(self._log, state):
            if comments.get(table.name) != table.comment:
                if table.name not in comments:
                    await metastore.create_table(table)
                await metastore.add_columns(table)
                # Columns come first: a partition keeps those that its table had at registration.
                await self._register(table, state, shown=_oldest_shown(comments) or 0)
                await metastore.set_comment(table)
        write, refusals = partial(metastore.write_view, replace=replace, confirm=still_latest), []
        for view in views(self._log, state, self._dialect):
            if view.name not in comments or (replace and comments[view.name] != view.comment):
                refusals += await self._writer.replace(view, comments.get(view.name), write)
        if replace and not state.snapshot.settings.typed:
            left = [name for name in (names.typed, names.typed_rows) if name in comments]
            await metastore.drop(views=left)
        if replace:
            refusals += await self._kinds.reconcile(state, comments.get(names.kind_rows), write)
        return refusals

    async def _register(self, table: ExternalTable, state: State, *, shown: int) -> None:
        names, metastore = self._names, self._metastore
        if table.name == names.raw:
            await self.sync_raw(await self._log.raw_windows(state.snapshot.raw_from))
        file_sets: dict[tuple[str, ...], FileSet] = {}
        if table.name == names.compacted:
            file_sets = {each.window_partition: each for each in state.windows}
        elif table.name == names.merged:
            file_sets = {each.part_partition: each for each in state.parts}
        registered = await metastore.partitions(table.name) if file_sets else set()
        for partition, file_set in file_sets.items():
            values = dict(zip(table.partitioned_by, partition, strict=True))
            location = self._location(file_set.directory)
            if partition in registered:
                # A window's name does not tell its directory. If the views have never shown this
                # one, the partition may be left from a store that was wiped or rolled back.
                if table.name == names.merged or file_set.commit_id <= shown < state.snapshot.id:
                    continue
                file = await metastore.file_in(table.name, values)
                if file and file.startswith(f"{location}/"):
                    continue
                await metastore.unregister(table.name, values)
            await metastore.register(table.name, values, location)

    async def _without_moved(self, comments: Comments, may_have_moved: bool = False) -> Comments:
        """Drop the tables if they show the source's old place, and return the comments left."""
        log, location = self._log, location_in(comments.get(self._names.raw))
        if location in (None, self._location(log.layout.raw)):
            return comments
        shows, root = f"{self._names.view} shows {location}", log.store.url("")
        other = str(location).removeprefix(root).removesuffix("/raw")
        if RelationNames.of(other) == self._names:
            # Two names that differ only in - and _ have the same tables.
            old = SourceLog(log.store, log.source.model_copy(update={"name": other}))
            if await old.latest_id() or any((await old.raw_windows(BEGINNING, limit=1)).values()):
                raise ForeignTables(
                    f"{shows}, which holds the events of {other}: to rename that source, move its "
                    f"objects to {log.store.url(log.layout.root)}; or else run `hooklake drop`"
                )
        elif not may_have_moved:
            raise ForeignTables(
                f"{shows}, not this store: "
                "choose another schema, or run `hooklake repair` if the data has moved"
            )
        await self.drop()
        return {}

    async def _read_comments(self, state: State) -> Comments:
        names = self._names
        unwanted = [] if state.snapshot.settings.typed else [names.typed, names.typed_rows]
        unwanted += [] if state.schema.kinds else [names.kind_rows]
        wanted = [each for each in names if each not in unwanted]
        return await self._metastore.comments(wanted, unwanted)

    def _comments(self, state: State) -> dict[str, str]:
        relations: list[ExternalTable | View] = [
            *external_tables(self._log, state),
            *views(self._log, state, self._dialect),
            *self._kinds.rows_view(state),
        ]
        return {each.name: each.comment for each in relations}

    def _location(self, prefix: str) -> str:
        return s3_location(self._log.store, prefix)


def _values(window: Window) -> dict[str, str]:
    return WindowPartition.of(window)._asdict()


def _oldest_shown(comments: Comments) -> int | None:
    ids = [snapshot_in(comment) for comment in comments.values()]
    return min((each for each in ids if each is not None), default=None)
