"""The pages that show events are served only to those who know `admin_password`."""

from base64 import b64decode
from contextlib import suppress

from aiohttp import web

from hooklake.pages.render import error_page
from hooklake.receiver.sender.schemes import is_among
from hooklake.shared.config.values import Secret
from hooklake.shared.errors import ConfigError

TURNED_OFF = (
    "These pages show what your senders sent, so they are served only behind a password. To turn "
    'them on, add `admin_password = { env = "HOOKLAKE_ADMIN_PASSWORD" }` under `[receiver]`, and '
    "set that variable. In a terminal, `hooklake show SOURCE EVENT_ID` needs no password."
)
CHALLENGE = {"WWW-Authenticate": 'Basic realm="Hooklake", charset="UTF-8"'}


def check_password(request: web.Request, password: Secret | None) -> None:
    if not password:
        raise error_page(web.HTTPForbidden, "Event pages are off", TURNED_OFF)
    try:
        expected = password.reveal()
    except ConfigError as error:
        message = f"This service cannot read `admin_password`: {error}."
        raise error_page(web.HTTPForbidden, "Event pages are off", message) from None
    if not is_among(_given_password(request), [expected]):
        message = "Give any user name, and the config's `admin_password`."
        raise error_page(web.HTTPUnauthorized, "Password needed", message, **CHALLENGE)


def _given_password(request: web.Request) -> str:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return b64decode(encoded).decode().partition(":")[2]
    return ""
