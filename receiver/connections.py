"""An HTTP server whose clients cannot make it hold more than a fixed number of bytes.

A request cannot be authenticated until all of it has arrived and had its turn. Until then its bytes
count against one budget. When that runs out, the one that has held most for longest is dropped.
"""

import asyncio
import logging
import resource
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import HttpVersion11, web
from aiohttp.helpers import rfc822_formatted_time

from hooklake.receiver.sender import TooLarge

MAX_CONNECTIONS = 8192
# The rest of the files that a process may open are for the store, Trino and the spool.
SHARE_OF_OPEN_FILES = 0.75
# Load balancers close an idle connection within an hour, and they should close first.
IDLE_SECONDS = 3630
STALL_SECONDS = 60
ACCEPTING_SECONDS = 0.25
# Firehose sends up to 50 KB of attributes in one header.
MAX_HEADER_BYTES = 64 * 2**10
CROWDED_OUT = "too many bodies are arriving at once"

# aiohttp logs the text of a request that it cannot parse, and that may hold a credential.
_SILENT = logging.Logger("aiohttp.server", logging.CRITICAL)

type Pause = Callable[[], Awaitable[None]]


class BodyDropped(Exception):
    """The body stalled, or was crowded out by others."""


class BodyCutShort(Exception):
    """The client hung up, or broke the framing of its body."""


class _PlainOk(web.StreamResponse):
    """An empty 200 on a connection that stays open, for a fifth less time per request."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> None:
        if transport := request.transport:
            date = rfc822_formatted_time().encode()
            transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nDate: %b\r\n\r\n" % date)

    async def write_eof(self, data: bytes = b"") -> None: ...


PLAIN_OK = _PlainOk()


class BoundedServer(web.Server):
    def __init__(
        self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], limit_bytes: int
    ) -> None:
        super().__init__(handler)
        self.limit_bytes = limit_bytes
        self.closing = False
        self.unread_bytes = 0
        self.accepted_at = 0.0
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.max_connections = min(MAX_CONNECTIONS, int(most_files * SHARE_OF_OPEN_FILES))
        self.open = OrderedDict[ClientConnection, None]()
        """The connections, in the order in which their latest requests began."""

    def __call__(self) -> ClientConnection:
        return ClientConnection(self)

    def make_room(self) -> None:
        now = time.monotonic()
        while self.unread_bytes > self.limit_bytes:
            max(
                self.open,
                key=lambda each: (each.unread_bytes * (now - each.since), each.unread_bytes),
            ).drop()


class ClientConnection(web.RequestHandler):
    def __init__(self, server: BoundedServer) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            max_field_size=MAX_HEADER_BYTES,
            read_bufsize=2**15,
            # Signatures cover the bytes as they were sent.
            auto_decompress=False,
            access_log=None,  # type: ignore[arg-type]
            logger=_SILENT,
        )
        self.unread_bytes = 0
        self.since = time.monotonic()
        self.answering = False
        self.server = server
        self._reading: web.BaseRequest | None = None
        self._waiting: asyncio.Timeout | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.server.accepted_at, connections = self.since, self.server.open
        connections[self] = None
        if len(connections) > self.server.max_connections:
            idlest = next(each for each in connections if not each.answering)
            idlest.drop()
            idlest.force_close()
            del connections[idlest]

    def connection_lost(self, exc: BaseException | None) -> None:
        # A request that is waiting still holds its body, and is stored when its turn comes.
        if not self._waiting:
            self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self.unread_bytes and self in self.server.open:
            self.since = time.monotonic()
            self.server.open.move_to_end(self)
        self._count(len(data))
        super().data_received(data)

    @property
    def is_among_newcomers(self) -> bool:
        """Whether connections were being accepted as this request began, so more may be waiting."""
        return self.since - self.server.accepted_at < ACCEPTING_SECONDS

    def stays_open(self, request: web.BaseRequest) -> bool:
        return request.keep_alive and request.version == HttpVersion11 and not self.server.closing

    def release(self) -> None:
        self.server.unread_bytes -= self.unread_bytes
        self.unread_bytes = 0

    def drop(self) -> None:
        self.release()
        if self._reading:
            self._reading.content.set_exception(BodyDropped(CROWDED_OUT))
            self._reading = None
        elif not self._waiting:
            self.force_close()
        elif not self._waiting.expired():
            self._waiting.reschedule(0)

    @asynccontextmanager
    async def droppable(self, body: bytes) -> AsyncIterator[None]:
        """Wait in this block with the body counted. If it is dropped, raise BodyDropped."""
        try:
            async with asyncio.timeout(None) as self._waiting:
                # The count was released if the client has hung up.
                self.server.open.setdefault(self)
                self._count(max(0, len(body) - self.unread_bytes))
                yield
        except TimeoutError:
            raise BodyDropped(CROWDED_OUT) from None
        finally:
            self._waiting = None
            if not self.transport:
                self._forget()

    def _count(self, size: int) -> None:
        server = self.server
        self.unread_bytes += size
        server.unread_bytes += size
        if server.unread_bytes > server.limit_bytes:
            server.make_room()

    def _forget(self) -> None:
        self.release()
        self.server.open.pop(self, None)

    async def read_body(
        self, request: web.BaseRequest, limit_bytes: int, next_turn: Pause
    ) -> bytes:
        """Awaits `next_turn` between pieces. Raises TooLarge, BodyDropped or BodyCutShort."""
        try:
            if request.content.is_eof() and request.content.total_bytes <= limit_bytes:
                return request.content.read_nowait()
            return await self._read_as_it_arrives(request, limit_bytes, next_turn)
        except OSError, web.RequestPayloadError:
            raise BodyCutShort("the body was cut short") from None

    async def _read_as_it_arrives(
        self, request: web.BaseRequest, limit_bytes: int, next_turn: Pause
    ) -> bytes:
        if (request.content_length or 0) > limit_bytes:
            raise TooLarge.over(limit_bytes)
        if request.headers.get("Expect", "").lower() == "100-continue" and self.transport:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size, self._reading = [], 0, request
        try:
            while chunk := await asyncio.wait_for(request.content.readany(), STALL_SECONDS):
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit_bytes:
                    raise TooLarge.over(limit_bytes)
                # Tiny chunks are slow to parse, and thousands more may have arrived already.
                if not request.content.at_eof():
                    await next_turn()
            return b"".join(chunks)
        except TimeoutError:
            raise BodyDropped(f"the body stalled for {STALL_SECONDS} s") from None
        finally:
            self._reading = None
            # An error's traceback would otherwise keep the chunks in memory.
            chunks.clear()
