"""A source's sender, compiled once from its settings."""

from contextlib import suppress
from datetime import timedelta
from itertools import chain

import msgspec

from hooklake.receiver.sender.bodies import BodyReader
from hooklake.receiver.sender.delivery import Delivery, Reading, lookup
from hooklake.receiver.sender.messages import (
    Reply,
    Request,
    TooLarge,
    Unauthenticated,
    WrongSignature,
)
from hooklake.receiver.sender.replies import HandshakeResponder, ReplyTemplate
from hooklake.receiver.sender.schemes import Absent, Proof, schemes_of
from hooklake.shared.config import Source
from hooklake.shared.config.terms import parse_choice, terms_of
from hooklake.shared.errors import ConfigError, HooklakeError, Unreadable
from hooklake.shared.event import Event
from hooklake.shared.jsonpath import Pattern, parse_path, parse_pattern
from hooklake.shared.payload.limits import Limits, TooMuch
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX
from hooklake.shared.payload.times import EPOCH

MAX_HANDSHAKE_BYTES = 64 * 2**10
# A request within these limits is light: at worst it takes about a tenth of a second to read.
LIGHT_BYTES = 128 * 2**10
LIGHT_LIMITS = Limits(events=2000, copied_bytes=2**19)


class Sender:
    def __init__(self, source: Source) -> None:
        """Reads the source's secrets, and raises ConfigError if it cannot use them."""
        self.signs_url = source.signs_url
        self.secret_names = [each.place or f"#{at}" for at, each in enumerate(source.secret, 1)]
        try:
            self.source = source = source.with_secrets_read()
            self.schemes = schemes_of(source)
            self._responders = [
                HandshakeResponder(each, source, self.schemes) for each in source.handshakes
            ]
        except ConfigError as error:
            raise ConfigError(f"sources.{source.name}: {error}") from None
        most, json_fields = int(source.max_body_bytes), _json_fields(source)
        self._in_full = Reading(most, Limits(), json_fields)
        self._lightly = Reading(min(most, LIGHT_BYTES), LIGHT_LIMITS, json_fields)
        self._as_handshake = Reading(min(most, MAX_HANDSHAKE_BYTES), Limits(), json_fields)
        id_headers = [t for t in terms_of(*map(parse_choice, source.id)) if t.kind == "header"]
        self._find_id_header = lookup(tuple(id_headers)) if id_headers else lambda _: None
        self._methods = source.methods
        self._bodies = BodyReader(source)
        self._reply = ReplyTemplate(source.reply) if source.reply else None

    def receive(self, request: Request, now: float) -> Reply | list[Event]:
        """The answer to a handshake, or else the events to store: none, for an empty batch.

        Raises Unauthenticated, TooLarge or Unsearchable, and nothing else.
        """
        return self._receive(request, now, self._in_full)

    def receive_if_light(self, request: Request, now: float) -> Reply | list[Event] | None:
        """The same, or None as soon as the request turns out to be heavy."""
        sent = chain.from_iterable(request.headers.items())
        if sum(map(len, sent), len(request.body)) > LIGHT_BYTES:
            return None
        try:
            return self._receive(request, now, self._lightly)
        except TooLarge, TooMuch:
            return None

    def claimed_id(self, request: Request) -> str | None:
        """The id of a refused request's first event. Of a heavy one, only headers are read."""
        with suppress(HooklakeError):
            delivery = Delivery(request, self._lightly, is_proved=False)
            for event in self._bodies.read(delivery, EPOCH)[:1]:
                if not event.event_id.startswith(GENERATED_ID_PREFIX):
                    return event.event_id
        return self._find_id_header(self._without_body(request))

    def reply(self, request: Request, status: int) -> Reply | None:
        """What this sender needs to be told with a status. None if the status is enough."""
        if not self._reply:
            return None
        # A refused body is not worth inflating or parsing.
        delivery = (
            self._without_body(request) if status >= 300 else Delivery(request, self._in_full)
        )
        return self._reply.fill(delivery, status)

    def _without_body(self, request: Request) -> Delivery:
        return Delivery(msgspec.structs.replace(request, body=b""), self._in_full)

    def _receive(self, request: Request, now: float, reading: Reading) -> Reply | list[Event]:
        if self._responders and (answer := self._answer_handshake(request, now)):
            return answer
        delivery = Delivery(request, reading, is_proved=False)
        if request.method not in self._methods:
            return Reply(405, headers={"Allow": ", ".join(self._methods)})
        if proof := self._authenticate(delivery, now, if_signed=WrongSignature):
            request.proved_by = proof.secret
        delivery.is_proved, received_at = True, EPOCH + timedelta(0, now)
        try:
            return self._bodies.read(delivery, received_at)
        except Unreadable as problem:
            if isinstance(problem, TooMuch) and reading is self._lightly:
                raise
            return self._bodies.read_whole(delivery, received_at, str(problem))

    def _answer_handshake(self, request: Request, now: float) -> Reply | None:
        with suppress(TooLarge):
            delivery = Delivery(request, self._as_handshake)
            for responder in self._responders:
                if responder.matches(delivery):
                    must_prove = responder.handshake.authenticate
                    proof = self._authenticate(delivery, now) if must_prove else None
                    return responder.answer(delivery, proof.key if proof else None)
        return None

    def _authenticate(
        self, delivery: Delivery, now: float, if_signed: type[Unauthenticated] = Unauthenticated
    ) -> Proof | None:
        """Any one scheme will do. If none does, blame the first that the request tried."""
        reason, tried, error = None, False, Unauthenticated
        for scheme in self.schemes:
            try:
                return scheme.verify(delivery, now)
            except Absent as absence:
                reason = reason or str(absence)
            except Unauthenticated as refusal:
                reason, tried = reason if tried else str(refusal), True
                error = if_signed if scheme.auth.is_signature else error
        if reason:
            raise error(reason)
        return None


def _json_fields(source: Source) -> set[object]:
    """The names at the top of a body that some setting looks inside."""
    paths: list[Pattern]
    if source.split:
        paths = [(*parse_path(source.split), ...), *(term.path for term in source.kept_terms)]
    else:
        paths = [*source.redacted, *map(parse_pattern, source.explode)]
        paths += [term.path for term in source.event_terms]
    return {path[0] for path in paths if len(path) > 1}
