"""`/hooks/{source}`: from an HTTP request to its reply."""

import math
import time

import structlog
from aiohttp import web

from hooklake.receiver.connections import PLAIN_OK, BodyCutShort, BodyDropped, ClientConnection
from hooklake.receiver.fair_reader import FairReader, Turns
from hooklake.receiver.intake import Intake
from hooklake.receiver.parsers import Parsed, Parsers
from hooklake.receiver.quarantine.writer import QuarantineWriter
from hooklake.receiver.sender import (
    Reply,
    Request,
    Sender,
    TooLarge,
    Unauthenticated,
    Unsearchable,
    WrongSignature,
)
from hooklake.receiver.sender.messages import called_url
from hooklake.receiver.stats import Counts, Occurrences, Outcome
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.receiver.unknown_paths import UnknownPaths
from hooklake.shared.config.model import ReceiverSettings

RETRY_AFTER_SECONDS = 5
STRANGERS_PER_TURN = 4
FULL = "receiver.max_buffer is full"
WRONG_METHOD = "the method is not among the source's `methods`"
STATUS = {
    Outcome.BAD_REQUEST: 400,
    Outcome.UNAUTHENTICATED: 401,
    Outcome.TOO_LARGE: 413,
    Outcome.RATE_LIMITED: 429,
    Outcome.UNAVAILABLE: 503,
}

logger = structlog.get_logger()


class Hook:
    """One source's endpoint."""

    def __init__(
        self,
        sender: Sender,
        intake: Intake,
        quarantine: QuarantineWriter | None,
        parsers: Parsers,
        settings: ReceiverSettings,
    ) -> None:
        self.intake, self.quarantine = intake, quarantine
        before = intake.stats.secrets
        intake.stats.secrets = {
            name: before.get(name, Occurrences()) for name in sender.secret_names
        }
        self._matches = [intake.stats.secrets[name] for name in sender.secret_names]
        self.requests_under_way = 0
        self.max_body_bytes = int(sender.source.max_body_bytes)
        self._sender = sender
        self._reader = FairReader(sender, parsers)
        self._public_url = settings.public_url
        self._rate = None
        if sender.source.rate_limit:
            rate = sender.source.rate_limit / settings.workers
            self._rate = TokenBucket(rate, burst=max(1, rate))

    async def answer(
        self,
        http: web.BaseRequest,
        connection: ClientConnection,
        token: str,
        query: str,
        is_crowded: bool,
    ) -> web.StreamResponse:
        """`is_crowded` says that other sources may be waiting for the event loop."""
        url = http.raw_path
        if self._sender.signs_url:
            url = called_url(self._public_url, http.host, url)
        request = Request(http.method, url, token, query, http.headers, b"")
        batcher = self.intake.batcher
        try:
            request.body = await connection.read_body(
                http, self.max_body_bytes, self._reader.next_turn
            )
            if is_crowded:
                await self._reader.give_way(request, connection)
            if not batcher.has_room(len(request.body)):
                return self._refuse(request, Outcome.UNAVAILABLE, FULL)
            received = await self._reader.read(request, connection, is_crowded)
        except Unauthenticated as refusal:
            if self.quarantine and isinstance(refusal, WrongSignature):
                self.quarantine.add(request, http.raw_path)
            return self._refuse(request, Outcome.UNAUTHENTICATED, str(refusal))
        except Unsearchable as reason:
            return self._refuse(request, Outcome.BAD_REQUEST, str(reason))
        except TooLarge as reason:
            return self._refuse_and_close(request, Outcome.TOO_LARGE, str(reason))
        except BodyDropped as reason:
            return self._refuse_and_close(request, Outcome.UNAVAILABLE, str(reason))
        except BodyCutShort as reason:
            return self._refuse_and_close(request, Outcome.BAD_REQUEST, str(reason))
        finally:
            connection.release()

        if isinstance(received, Reply):
            if received.status < 400:
                self.intake.stats.count(Counts({Outcome.HANDSHAKE: 1}))
            else:
                self.intake.refuse(Outcome.BAD_REQUEST, WRONG_METHOD, [None])
            return _response(received)
        proved_by = received.proved_by if isinstance(received, Parsed) else request.proved_by
        if proved_by is not None:
            self._matches[proved_by].add_one()
        if self._rate and not self._rate.allows(now := time.monotonic()):
            wait = math.ceil(self._rate.wait(now))
            return self._refuse(request, Outcome.RATE_LIMITED, "over rate_limit", wait)

        if isinstance(received, Parsed):
            request.body = b""
            events, reply = received.events, received.reply
        else:
            events, reply = received, self._sender.reply(request, 200)
        if not events:
            self.intake.stats.count(Counts({Outcome.STORED: 1}))
        elif not (durable := batcher.add(events)):
            return self._refuse(request, Outcome.UNAVAILABLE, FULL)
        else:
            connection.answering = True
            outcome = await durable
            connection.answering = False
            if outcome is Outcome.UNAVAILABLE:
                return self._refusal(request, outcome)
        if not reply and connection.stays_open(http):
            return PLAIN_OK
        return _response(reply or Reply(200))

    def _refuse_and_close(self, request: Request, outcome: Outcome, reason: str) -> web.Response:
        response = self._refuse(request, outcome, reason)
        response.force_close()
        return response

    def _refuse(
        self,
        request: Request,
        outcome: Outcome,
        reason: str,
        retry_after: int = RETRY_AFTER_SECONDS,
    ) -> web.Response:
        """The reason goes to the log, and not to the caller."""
        self.intake.refuse(outcome, reason, [self._reader.claimed_id(request)])
        return self._refusal(request, outcome, retry_after)

    def _refusal(
        self, request: Request, outcome: Outcome, retry_after: int = RETRY_AFTER_SECONDS
    ) -> web.Response:
        status = STATUS[outcome]
        reply = self._sender.reply(request, status)
        response = _response(reply) if reply else web.Response(status=status)
        if status >= 429:
            response.headers["Retry-After"] = str(retry_after)
        return response


class Hooks:
    """Routes requests itself, because `web.Application` would cost a third of the rate."""

    def __init__(self) -> None:
        self.by_name: dict[str, Hook] = {}
        self.secrets: set[str] = set()
        self.unknown_paths = UnknownPaths()
        self._requests_under_way = 0
        self._strangers = Turns(STRANGERS_PER_TURN)

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        connection: ClientConnection = http.protocol  # type: ignore[assignment]
        path, _, query = http.raw_path.partition("?")
        name, _, token = path[len("/hooks/") :].partition("/")
        if (hook := self.by_name.get(name)) and path.startswith("/hooks/"):
            has_neighbours = self._requests_under_way > hook.requests_under_way
            is_crowded = has_neighbours or connection.is_among_newcomers
            self._requests_under_way += 1
            hook.requests_under_way += 1
            try:
                response = await hook.answer(http, connection, token, query, is_crowded)
            except Exception:
                # Answer 503 rather than 500, because more senders retry it.
                logger.exception("request failed", source=name)
                response = web.Response(
                    status=503, headers={"Retry-After": str(RETRY_AFTER_SECONDS)}
                )
            finally:
                self._requests_under_way -= 1
                hook.requests_under_way -= 1
        else:
            connection.release()
            if not (found := path == "/healthz"):
                self.unknown_paths.count(http.method, path, self.by_name, self.secrets)
            response = web.Response(status=200 if found else 404)
        # A flood of strangers goes no faster than it is answered.
        if response.status in (401, 404):
            await self._strangers.wait()
        # Closing sends the client's next request to another replica.
        if connection.server.closing:
            response.force_close()
        return response


def _response(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
