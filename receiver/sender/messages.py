"""What passes between the HTTP server and a sender, and the ways a request can fail."""

from typing import Self

import msgspec
from multidict import MultiMapping

from hooklake.shared.errors import HooklakeError


class Request(msgspec.Struct, gc=False):
    """A request as it was sent: the URL and query still escaped, the body still compressed."""

    method: str
    url: str
    path_token: str
    query: str
    headers: MultiMapping[str]
    body: bytes
    proved_by: int | None = None
    """The position among the source's secrets of the one that matched. The sender sets it."""


class Reply(msgspec.Struct):
    status: int
    body: bytes = b""
    headers: dict[str, str] = {}


class Unauthenticated(HooklakeError):
    """Answer 401. The reason is for the log, and quotes nothing from the request."""


class WrongSignature(Unauthenticated):
    """The request is signed, so it may pass once the source's settings are corrected."""


class TooLarge(HooklakeError):
    """Answer 413."""

    @classmethod
    def over(cls, limit_bytes: int) -> Self:
        return cls(f"the body is over max_body, {limit_bytes:,} bytes, as sent or inflated")


class Unsearchable(HooklakeError):
    """Answer 400, since storing the body might store a value that the source redacts."""


def called_url(public_url: str | None, host: str, target: str) -> str:
    """The URL that a sender called, given the path and query that reached the receiver."""
    return (public_url or f"http://{host}") + target


def wire_bytes(text: str) -> bytes:
    """The bytes that a header or URL arrived as."""
    return text.encode("utf-8", "surrogateescape")
