"""A source's recent events, with a search, and each event's own page."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from aiohttp import web

from hooklake.pages.password import check_password
from hooklake.pages.render import error_page, page, source_in
from hooklake.pages.searcher import Searcher
from hooklake.search.terms import Query
from hooklake.shared.config import Source
from hooklake.shared.errors import HooklakeError
from hooklake.shared.format.window import BEGINNING
from hooklake.shared.lake import Lake

type Handler = Callable[[web.Request], Awaitable[web.Response]]


def add_event_pages(app: web.Application, lake: Callable[[], Lake]) -> None:
    searcher = Searcher()

    def guarded(show: Callable[[web.Request, Source], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            check_password(request, lake().config.receiver.admin_password)
            try:
                return await show(request, source_in(request, lake()))
            except HooklakeError as error:
                title = "The events cannot be read"
                raise error_page(web.HTTPServiceUnavailable, title, str(error)) from None

        return handle

    async def events(request: web.Request, source: Source) -> web.Response:
        query = _query(request)
        listing = await searcher.listing(lake().config.store, source, query)
        older = listing.older and request.rel_url.update_query(
            before=str(listing.older.before), before_id=listing.older.before_id
        )
        return page(
            "events.html",
            source=source,
            query=query,
            listing=listing,
            older=older,
            beginning=BEGINNING,
            now=datetime.now(UTC),
        )

    async def event(request: web.Request, source: Source) -> web.Response:
        event_id = request.query.get("id", "")
        history = await searcher.history(lake().config.store, source, event_id)
        response = page(
            "event.html", source=source, event_id=event_id, history=history, now=datetime.now(UTC)
        )
        response.set_status(200 if history.deliveries else 404)
        return response

    async def close(_: web.Application) -> None:
        await searcher.aclose()

    app.on_cleanup.append(close)
    app.add_routes(
        [
            web.get("/sources/{name}/events", guarded(events)),
            web.get("/sources/{name}/event", guarded(event)),
        ]
    )


def _query(request: web.Request) -> Query:
    text, before_id = request.query.get("q", "").strip(), request.query.get("before_id", "")
    return Query(text, _time(request, "since") or BEGINNING, _time(request, "before"), before_id)


def _time(request: web.Request, name: str) -> datetime | None:
    if not (text := request.query.get(name, "").strip()):
        return None
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        message = f"Write `{name}` as a date or a time in UTC, such as `2027-01-02T09:30`."
        raise error_page(web.HTTPBadRequest, "That is not a time", message) from None
