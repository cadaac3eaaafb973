"""The read-only status page: HTML from one template, with no script and nothing to fetch."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from hooklake.receiver.stats import ReceiverStats
from hooklake.shared.jsonpath import render_path
from hooklake.shared.lake import Lake
from hooklake.status.report import format_duration, format_size, from_epoch, gather_status

if TYPE_CHECKING:
    from jinja2 import Template

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}


def add_status_page(
    app: web.Application, lake: Callable[[], Lake], stats: Callable[[], ReceiverStats | None]
) -> None:
    async def page(request: web.Request) -> web.Response:
        name, replica = request.match_info.get("name"), stats()
        if name and name not in lake().config.sources:
            raise web.HTTPNotFound
        statuses = await gather_status(lake(), lake().sources(name), replica)
        # Those that need attention come first.
        statuses.sort(key=lambda status: min((each.level for each in status.findings), default="~"))
        html = _template().render(statuses=statuses, replica=replica, detailed=bool(name))
        return web.Response(text=html, content_type="text/html", headers=HEADERS)

    async def replica(_: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(stats()), content_type="application/json")

    app.add_routes(
        [web.get("/", page), web.get("/sources/{name}", page), web.get("/replica", replica)]
    )


@cache
def _template() -> Template:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("hooklake.status", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "from_epoch": from_epoch,
        "duration": format_duration,
        "number": "{:,}".format,
        "size": format_size,
        "path": render_path,
    }
    return environment.get_template("page.html")
