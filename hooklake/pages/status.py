"""The overview, and each source's page."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec
from aiohttp import web

from hooklake.pages.render import STATIC, page, source_in
from hooklake.shared.catalog.client import target_for
from hooklake.shared.config import Source
from hooklake.shared.lake import Lake
from hooklake.shared.names import LATEST, RelationNames
from hooklake.shared.sql import identifier
from hooklake.status.model import SourceStatus, Status
from hooklake.status.reader import FEW_SOURCES, StatusReader
from hooklake.status.reports import Report

# A page waits this long for the bucket and the catalog, and then says what it does not know.
WAIT_SECONDS, WAIT_FOR_FEW_SECONDS = 1.2, 3


class ListedView(NamedTuple):
    name: str
    about: str
    query: str


def add_status_pages(
    app: web.Application, lake: Callable[[], Lake], own_report: Callable[[], Report]
) -> None:
    reader = StatusReader(lake())

    async def read(sources: list[Source]) -> Status:
        nonlocal reader
        if reader.lake is not lake():  # The config has been reloaded.
            old, reader = reader, StatusReader(lake())
            await old.aclose()
        seconds = WAIT_FOR_FEW_SECONDS if len(sources) <= FEW_SOURCES else WAIT_SECONDS
        return await reader.read(sources, own_report(), seconds=seconds)

    async def overview(_: web.Request) -> web.Response:
        return page("overview.html", status=await read(lake().sources()))

    async def source_page(request: web.Request) -> web.Response:
        status = await read([source_in(request, lake())])
        (source,) = status.sources
        days, minutes = source.events_by_day(30), source.counts_by_minute()
        return page(
            "source.html",
            status=status,
            source=source,
            views=list(_views(source)),
            days=days and [(day, events, 0) for day, events in days.items()],
            minutes=minutes
            and [(at, each.events, each.refused_requests) for at, each in minutes.items()],
        )

    async def report(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(own_report()), content_type="application/json")

    async def close(_: web.Application) -> None:
        await reader.aclose()

    app.on_cleanup.append(close)
    app.add_routes(
        [
            web.get("/", overview),
            web.get("/sources/{name}", source_page),
            web.get("/report", report),
            web.static("/static", STATIC),
        ]
    )


def _views(status: SourceStatus) -> Iterator[ListedView]:
    names = RelationNames.of(status.name)
    connection = status.services.config.connections.get(status.source.connection)

    def listed(name: str, about: str) -> ListedView:
        schema = f"{identifier(*target_for(connection))}." if connection else ""
        return ListedView(name, about, f"SELECT * FROM {schema}{name} LIMIT 20")

    yield listed(names.view, "Every event")
    if not status.reading:
        return
    state = status.reading.state
    if state.snapshot.settings.typed:
        yield listed(names.typed, "Every event, with typed columns")
    for kind in sorted(state.schema.kinds, key=lambda kind: kind.name):
        yield listed(names.kind_prefix + kind.name, f"Events of the kind {kind.value}")
        if kind.has_entity:
            yield listed(names.kind_prefix + kind.name + LATEST, "The latest state of each")
