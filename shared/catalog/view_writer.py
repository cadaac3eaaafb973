"""Writes views, and remembers for a while which ones the catalog has refused."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.catalog.relations import View
from hooklake.shared.errors import ViewRefused

type Write = Callable[[View], Awaitable[None]]
# A refusal can take a minute, so the next try waits this many times as long as the last took.
PATIENCE = 30


class _Refusal(NamedTuple):
    reason: str
    comment: str | None
    """That of the view which the catalog was left with."""
    retry_at: float


class ViewWriter:
    def __init__(self, metastore: Metastore) -> None:
        self._metastore = metastore
        self._refusals: dict[str, _Refusal] = {}

    def standing_refusal(self, name: str, comment: str | None) -> str | None:
        """Why the view that has this comment was not replaced, if it is too soon to try again."""
        known, now = self._refusals.get(name), asyncio.get_running_loop().time()
        return known.reason if known and known.comment == comment and now < known.retry_at else None

    async def replace(self, view: View, comment: str | None, write: Write) -> list[str]:
        """Replace the view that has this comment. Return the reason if the catalog refuses."""
        if not self.standing_refusal(view.name, comment):
            clock = asyncio.get_running_loop().time
            started = clock()
            try:
                await write(view)
                self._refusals.pop(view.name, None)
                return []
            except ViewRefused as error:
                retry_at = clock() + PATIENCE * (clock() - started)
                self._refusals[view.name] = _Refusal(str(error), comment, retry_at)
        if view.snapshot_id is not None:
            # The old view would keep its files, erased events among them, from being deleted.
            stand_in = view.failing("The catalog refused this view: run hooklake compact")
            if comment != stand_in.comment:
                await write(stand_in)
            comment = stand_in.comment
        elif view.belongs_with and comment:
            # A kind's old view would read slots that are no longer filled.
            await self._metastore.drop(views=[view.name])
            comment = None
        self._refusals[view.name] = known = self._refusals[view.name]._replace(comment=comment)
        return [known.reason]
