"""The text that a signature covers, put together from a scheme's template."""

import re
from collections.abc import Callable
from hashlib import sha256
from urllib.parse import unquote

from hooklake.receiver.sender.delivery import Delivery, lookup
from hooklake.receiver.sender.encodings import UTF_8
from hooklake.receiver.sender.forms import form_fields
from hooklake.receiver.sender.messages import Unauthenticated, wire_bytes
from hooklake.shared.config.auth import Auth
from hooklake.shared.config.terms import Choice, parse_template
from hooklake.shared.errors import Unreadable

# Takes the request, its timestamp and its URL.
type SignedText = Callable[[Delivery, str, str], bytes]

_DECODED_ESCAPES = re.compile("%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)")
_ORIGIN = re.compile(r"(https?)://(\[[^\]]*\]|[^:/?]*)(:[0-9]+)?")


def signed_text(auth: Auth, endpoint_id: str | None) -> SignedText:
    parts = [_part(part, auth, endpoint_id or "") for part in parse_template(auth.signed)]
    if len(parts) == 1:
        return parts[0]
    return lambda delivery, stamp, url: b"".join([part(delivery, stamp, url) for part in parts])


def url_spellings(url: str) -> list[str]:
    """The URL, and the same with its port added or left out: senders sign either."""
    if not (origin := _ORIGIN.match(url)):
        return [url]
    scheme, host, port = origin.groups()
    other = "" if port else ":443" if scheme == "https" else ":80"
    return [url, f"{scheme}://{host}{other}{url[origin.end() :]}"]


def _part(part: str | Choice, auth: Auth, endpoint_id: str) -> SignedText:
    if isinstance(part, str) or part[0].kind == "endpoint_id":
        constant = (part if isinstance(part, str) else endpoint_id).encode()
        return lambda delivery, stamp, url: constant
    match part[0].kind:
        case "body":
            return lambda delivery, stamp, url: delivery.request.body
        case "timestamp":
            return lambda delivery, stamp, url: wire_bytes(stamp)
        case "method":
            return lambda delivery, stamp, url: wire_bytes(delivery.request.method)
        case "url":
            return lambda delivery, stamp, url: wire_bytes(url)
        case "decoded_url":
            return lambda delivery, stamp, url: wire_bytes(
                _DECODED_ESCAPES.sub(lambda escape: unquote(escape[0]), url)
            )
        case "form":
            return lambda delivery, stamp, url: _sorted_form(delivery, auth.body_hash)
    find = lookup(part)

    def found(delivery: Delivery, stamp: str, url: str) -> bytes:
        if not (value := find(delivery)):
            raise Unauthenticated(f"{part[0].name} is missing")
        return wire_bytes(value)

    return found


def _sorted_form(delivery: Delivery, body_hash: str | None) -> bytes:
    """Each field's name and value. Any other body is covered through its hash in the URL."""
    body = delivery.request.body
    if body_hash and body_hash in delivery.query:
        if delivery.query[body_hash] != sha256(body).hexdigest():
            raise Unauthenticated(f"the body does not match {body_hash}")
        return b""
    try:
        return "".join(map("".join, sorted(set(form_fields(body, UTF_8))))).encode()
    except Unreadable as error:
        raise Unauthenticated(str(error)) from None
