"""Answers that a sender needs: to its handshakes, and to its events."""

import hmac
import json
import time
from collections.abc import Callable, Sequence
from html import escape

from hooklake.receiver.sender.delivery import Delivery, lookup
from hooklake.receiver.sender.keys import Key
from hooklake.receiver.sender.messages import Reply, Unauthenticated, wire_bytes
from hooklake.receiver.sender.schemes import Scheme, Signature, is_among
from hooklake.shared.config import Source
from hooklake.shared.config.auth import PLACES
from hooklake.shared.config.sender import Handshake, ReplySettings
from hooklake.shared.config.terms import parse_choice, parse_template
from hooklake.shared.errors import ConfigError, Unreadable
from hooklake.shared.payload.document import storable

# Replies echo a caller's text, so each piece is short, printable and escaped for its place.
MAX_ECHO = 2048

_Fill = Callable[[Delivery, dict[str, str]], str]


class ReplyTemplate:
    def __init__(self, settings: ReplySettings) -> None:
        self._content_type = settings.content_type
        quote = _quoting(settings.content_type)
        self._body = _template(settings.body, quote)
        self._error_body = _template(settings.error_body, quote) if settings.error_body else None
        self._headers = {name: _template(text, str) for name, text in settings.headers.items()}

    def fill(self, delivery: Delivery, status: int, **values: str) -> Reply | None:
        if not (template := self._body if status < 300 else self._error_body):
            return None
        values["now_ms"] = str(time.time_ns() // 10**6)
        headers = {name: fill(delivery, values) for name, fill in self._headers.items()}
        if body := template(delivery, values).encode():
            headers |= {"Content-Type": self._content_type, "X-Content-Type-Options": "nosniff"}
        return Reply(status, body, headers)


class HandshakeResponder:
    """Recognises one handshake and answers it."""

    def __init__(self, handshake: Handshake, source: Source, schemes: Sequence[Scheme]) -> None:
        self.handshake = handshake
        self._reply = ReplyTemplate(handshake.reply)
        when = {parse_choice(place): value for place, value in handshake.when.items()}
        self._when = [(lookup(choice), value) for choice, value in when.items()]
        # A handshake's body must hold this text. Looking for it spares events a second parse.
        self._hints = [
            str(word).encode()
            for (term, *others), value in when.items()
            if term.kind == "$" and not others
            for word in (*term.path[-1:], value)
            if str(word).replace(".", "_").isidentifier()
        ]
        self._tokens = [token.reveal() for token in source.verify_token]
        self._endpoint_id = source.endpoint_id
        self._signers = [scheme for scheme in schemes if isinstance(scheme, Signature)]
        self._find_token = handshake.verify_token and lookup(parse_choice(handshake.verify_token))
        self._find_text = handshake.sign and lookup(parse_choice(handshake.sign))
        if handshake.sign and not handshake.derive_key and not self._signers:
            raise ConfigError("its handshake is signed, so it needs auth of type hmac")

    def matches(self, delivery: Delivery) -> bool:
        try:
            if delivery.request.method != self.handshake.method or not all(
                hint in delivery.content() for hint in self._hints
            ):
                return False
        except Unreadable:
            return False
        return all(
            (found := find(delivery)) and value in ("*", found) for find, value in self._when
        )

    def answer(self, delivery: Delivery, key: Key | None) -> Reply:
        """`key` is the one that signed the request, if any did."""
        if self._find_token and not is_among(self._find_token(delivery) or "", self._tokens):
            raise Unauthenticated("the handshake's token is not the source's verify_token")
        values = {}
        if self._find_text and self._signers:
            values = self._signed(wire_bytes(self._find_text(delivery) or ""), key)
        return self._reply.fill(delivery, 200, **values) or Reply(200)

    def _signed(self, text: bytes, key: Key | None) -> dict[str, str]:
        scheme = next((s for s in self._signers if key in s.keys), self._signers[0])
        material, auth = (key or scheme.keys[0]).material, scheme.auth
        if auth.signs("endpoint_id"):
            material += f".{self._endpoint_id}".encode()
        if label := self.handshake.derive_key:
            # Nothing signed with the derived key passes as an event.
            material = hmac.digest(material, label.encode(), auth.algorithm)
        signature = hmac.digest(material, text, auth.algorithm)
        return {"signature": scheme.encode(signature), "prefix": auth.prefix}


def _quoting(content_type: str) -> Callable[[str], str]:
    if "json" in content_type:
        return lambda text: json.dumps(text)[1:-1]
    return escape if "xml" in content_type or "html" in content_type else str


def _template(text: str, quote: Callable[[str], str]) -> _Fill:
    def piece(part: object) -> _Fill:
        if not isinstance(part, tuple):
            return lambda delivery, values: str(part)
        if part[0].kind not in PLACES:
            return lambda delivery, values: values.get(part[0].kind, "")
        find = lookup(part)
        return lambda delivery, values: quote(_echo(find(delivery) or ""))

    pieces = [*map(piece, parse_template(text))]
    return lambda delivery, values: "".join([piece(delivery, values) for piece in pieces])


def _echo(text: str) -> str:
    return storable(text) if len(text) <= MAX_ECHO and text.isprintable() else ""
