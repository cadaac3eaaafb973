"""Templates as HTML. Every value is escaped, and the only script that may run is the pages' own."""

from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web
from markupsafe import Markup

from hooklake.output import counted, format_duration, format_size
from hooklake.shared.config import Source
from hooklake.shared.jsonpath import render_path
from hooklake.shared.lake import Lake
from hooklake.status.services import from_epoch

if TYPE_CHECKING:
    from jinja2 import Environment

STATIC = Path(__file__).parent / "static"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def page(template: str, /, **values: object) -> web.Response:
    return web.Response(text=_html(template, values), content_type="text/html", headers=HEADERS)


def error_page(
    kind: type[web.HTTPError], title: str, message: str, **headers: str
) -> web.HTTPError:
    html = _html("message.html", {"title": title, "message": message})
    return kind(text=html, content_type="text/html", headers=HEADERS | headers)


def source_in(request: web.Request, lake: Lake) -> Source:
    if source := lake.config.sources.get(request.match_info["name"]):
        return source
    raise error_page(web.HTTPNotFound, "No such source", "The config has no source of that name.")


def _html(template: str, values: dict[str, object]) -> str:
    return _environment().get_template(template).render(values)


def _with_code(text: str) -> Markup:
    """A message, with what stands between backticks as code."""
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in pieces)


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("hooklake.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": counted,
        "duration": format_duration,
        "from_epoch": from_epoch,
        "moment": _moment,
        "number": "{:,}".format,
        "path": render_path,
        "size": format_size,
        "with_code": _with_code,
    }
    return environment
