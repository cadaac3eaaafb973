"""Keeps the views of a source's kinds in step with its schema."""

from dataclasses import replace
from itertools import chain

from hooklake.shared.catalog.dialect import Dialect
from hooklake.shared.catalog.metastore import Comments, Metastore
from hooklake.shared.catalog.relations import View, belonging_in, digest, kind_rows, kind_views
from hooklake.shared.catalog.view_writer import ViewWriter, Write
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.snapshot import State
from hooklake.shared.names import RelationNames
from hooklake.shared.prefetch import each_of, prefetch
from hooklake.shared.typed import Schema

VIEWS_AT_ONCE = 4


class KindPublisher:
    """The comment of the kinds' swapped view has a digest of their own views, and is written last.

    So a swap that brings no new field does not look at those, however many they are.
    """

    def __init__(
        self, log: SourceLog, metastore: Metastore, writer: ViewWriter, dialect: Dialect
    ) -> None:
        self._log, self._metastore, self._writer, self._dialect = log, metastore, writer, dialect
        self._names = RelationNames.of(log.source.name)
        self._made: tuple[Schema, dict[str, View], str] | None = None
        self._has_seen_all = False

    def rows_view(self, state: State) -> list[View]:
        """The swapped view, which a source has only while it has kinds."""
        if not state.schema.kinds:
            return []
        return [kind_rows(self._log, state, self._dialect, for_views=self._wanted(state)[1])]

    async def lacks_views(self, state: State) -> bool:
        """Whether one has been dropped. Once all are found, this asks no more."""
        if state.schema.kinds and not self._has_seen_all:
            listed = await self._metastore.names_starting(self._names.kind_prefix)
            self._has_seen_all = self._wanted(state)[0].keys() <= {*listed}
            return not self._has_seen_all
        return False

    async def outdated(self, state: State) -> list[str]:
        wanted, _ = self._wanted(state)
        found = await self._metastore.comments([], list(wanted))
        return [name for name, view in wanted.items() if found.get(name) != view.comment]

    async def reconcile(self, state: State, comment: str | None, write: Write) -> list[str]:
        """`comment` is that of the swapped view. Return why views were refused."""
        if not state.schema.kinds:
            if comment:
                await self.drop()
            return []
        (rows,), refusals = self.rows_view(state), list[str]()
        if belonging_in(comment) != rows.belongs_with or await self.lacks_views(state):
            comment, refusals = await self._replace_views(state, comment, write)
            self._has_seen_all = not refusals
        if refusals:
            # Without the true digest, every later pass tries those views again and reports them.
            rows = replace(rows, belongs_with="refusals")
        if comment != rows.comment:
            refusals += await self._writer.replace(rows, comment, write)
        return refusals

    async def drop(self) -> None:
        own = self._own(await self._found())
        await self._metastore.drop(views=[*own, self._names.kind_rows])

    async def _replace_views(
        self, state: State, comment: str | None, write: Write
    ) -> tuple[str | None, list[str]]:
        """Return the comment that the swapped view is left with, and the refusals."""
        wanted, found = self._wanted(state)[0], await self._found()
        own, due, refusals = self._own(found), [], []
        for name, view in wanted.items():
            if name in found and name not in own:
                refusals.append(f"{name} exists and is not Hooklake's: rename or drop it")
            elif refusal := self._writer.standing_refusal(name, found.get(name)):
                refusals.append(refusal)
            elif found.get(name) != view.comment:
                due.append(view)
        await self._metastore.drop(views=[name for name in own if name not in wanted])
        if not due:
            return comment, refusals

        async def update(view: View) -> list[str]:
            return await self._writer.replace(view, found.get(view.name), write)

        interim = kind_rows(self._log, state, self._dialect, for_views=None)
        if comment != interim.comment:
            await self._writer.replace(interim, comment, write)
        written = [each async for each in prefetch(update, each_of(due), limit=VIEWS_AT_ONCE)]
        return interim.comment, [*refusals, *chain(*written)]

    async def _found(self) -> Comments:
        listed = await self._metastore.names_starting(self._names.kind_prefix)
        return await self._metastore.comments(listed)

    def _own(self, found: Comments) -> list[str]:
        return [name for name in found if belonging_in(found[name]) == self._names.view]

    def _wanted(self, state: State) -> tuple[dict[str, View], str]:
        """The kinds' views by name, and their digest."""
        if not self._made or self._made[0] != state.schema:
            source, dialect = self._log.source.name, self._dialect
            each = (kind_views(source, state, kind, dialect) for kind in state.schema.kinds)
            views = {view.name: view for view in chain(*each)}
            comments = "".join(name + view.comment for name, view in views.items())
            self._made = state.schema, views, digest(comments)
        return self._made[1:]
