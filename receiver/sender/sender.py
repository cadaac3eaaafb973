"""A source's sender, compiled once from its settings."""

import time
from collections.abc import Mapping
from datetime import timedelta

import msgspec
from multidict import CIMultiDict

from receiver.sender.bodies import BodyReader
from receiver.sender.delivery import Delivery
from receiver.sender.keys import Key
from receiver.sender.messages import Reply, Request, Unauthenticated
from receiver.sender.replies import Greeter, ReplyTemplate
from receiver.sender.schemes import Absent, schemes_of
from receiver.sender.signing import Draft, in_envelope, sample_event
from receiver.sender.times import EPOCH
from shared.config import Source
from shared.errors import ConfigError
from shared.event import Event


class Sender:
    def __init__(self, source: Source) -> None:
        """Reads the source's secrets, and raises ConfigError if it cannot use them."""
        self.source = source
        self.signs_url = source.signs_url
        try:
            self._schemes = schemes_of(source)
            self._greeters = [Greeter(each, source, self._schemes) for each in source.handshakes]
        except ConfigError as error:
            raise ConfigError(f"sources.{source.name}: {error}") from None
        self._max_body_bytes = int(source.max_body_bytes)
        self._methods = source.methods
        self._bodies = BodyReader(source)
        self._reply = ReplyTemplate(source.reply) if source.reply else None

    def receive(self, request: Request, now: float) -> Reply | list[Event]:
        """The answer to a handshake, or else the events to store: none, for an empty batch.

        Raises Unauthenticated or TooLarge, and nothing else.
        """
        delivery = Delivery(request, self._max_body_bytes)
        for greeter in self._greeters:
            if greeter.matches(delivery):
                key = self._authenticate(delivery, now) if greeter.handshake.authenticate else None
                return greeter.answer(delivery, key)
        if request.method not in self._methods:
            return Reply(405, headers={"Allow": ", ".join(self._methods)})
        self._authenticate(delivery, now)
        return self._bodies.read(delivery, EPOCH + timedelta(0, now))

    def reply(self, request: Request, status: int) -> Reply | None:
        """What this sender needs to be told with a status. None if the status is enough."""
        if not self._reply:
            return None
        if status >= 300:
            # A refused body is not worth inflating or parsing.
            request = msgspec.structs.replace(request, body=b"")
        return self._reply.fill(Delivery(request, self._max_body_bytes), status)

    def sign(
        self,
        url: str,
        body: bytes,
        *,
        now: float,
        headers: Mapping[str, str] | None = None,
        private_key: str | None = None,
    ) -> Request:
        """A request as the sender would make it. The proof may change the URL or the body."""
        draft = Draft(self.source, url, body, CIMultiDict(headers or {}))
        draft.describe(now)
        if self._schemes:
            fitting = (s for s in self._schemes if s.auth.is_asymmetric == bool(private_key))
            draft.prove(next(fitting, self._schemes[0]), now, private_key)
        return draft.request()

    def sample(self) -> bytes:
        """A body with one new, made-up event that reads without a problem once it is signed."""
        return self.envelope(sample_event(self.source, time.time()))

    def envelope(self, payload: str | bytes) -> bytes:
        """A body that splits into this one event."""
        return in_envelope(self.source, payload.encode() if isinstance(payload, str) else payload)

    def _authenticate(self, delivery: Delivery, now: float) -> Key | None:
        """Any one scheme will do. If none does, blame the first that the request tried."""
        reason, tried = None, False
        for scheme in self._schemes:
            try:
                return scheme.verify(delivery, now)
            except Absent as absence:
                reason = reason or absence.reason
            except Unauthenticated as refusal:
                reason, tried = reason if tried else refusal.reason, True
        if reason:
            raise Unauthenticated(reason)
        return None
