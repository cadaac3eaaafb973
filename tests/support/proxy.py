"""Stands before an S3 server, to count its requests and to make it slow or unreliable."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from email.utils import format_datetime
from threading import Thread
from typing import NamedTuple

import uvloop
from yarl import URL

from tests.support.servers import free_ports


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]

    @property
    def kind(self):
        return "LIST" if "list-type=" in self.target else self.method


class Proxy:
    """`answer` may give a request a status of its own, and `cuts` may cut its reply short."""

    def __init__(self, upstream, delay_seconds=0.0):
        self.upstream, self.delay_seconds = URL(upstream), delay_seconds
        self.answer = self.cuts = lambda request: None
        self.clock = None
        """If it is set, this gives the time that the store tells."""
        self.requests = []
        self.waiting = self.most_waiting = 0
        (self._port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self._port}"

    def counts(self):
        """Return the number of requests of each kind, and start counting afresh."""
        requests, self.requests, self.most_waiting = self.requests, [], 0
        return Counter(request.kind for request in requests)

    def __enter__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", self._port))
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _stop(self):
        self._server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0.01)

    async def _serve(self, from_client, to_client):
        streams, cut = [to_client], []
        with suppress(OSError, EOFError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(
                self.upstream.host, self.upstream.port, limit=2**20
            )
            streams.append(to_server)
            replies = asyncio.create_task(self._pass_replies(from_server, to_client, cut))
            while not replies.done():
                head = await from_client.readuntil(b"\r\n\r\n")
                await self._pass_request(head, from_client, to_client, to_server, cut)
        for stream in streams:
            stream.close()

    async def _pass_request(self, head, from_client, to_client, to_server, cut):
        method, target, _ = head.decode().split(" ", 2)
        headers = {k.lower(): v for k, v in re.findall(r"\n([\w-]+): (.*)\r", head.decode())}
        self.requests.append(request := Request(method, target, headers))
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        await asyncio.sleep(self.delay_seconds)
        self.waiting -= 1

        left = int(headers.get("content-length", 0))
        if status := self.answer(request):
            await from_client.readexactly(left)
            to_client.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n".encode())
            return
        cut[:] = [True] * bool(self.cuts(request))
        to_server.write(head)
        while left:
            to_server.write(piece := await from_client.readexactly(min(left, 2**20)))
            left -= len(piece)
            await to_server.drain()

    async def _pass_replies(self, from_server, to_client, cut):
        with suppress(OSError):
            while piece := await from_server.read(2**20):
                if self.clock and piece.startswith(b"HTTP/1.1 200"):
                    date = format_datetime(self.clock(), usegmt=True).encode()
                    piece = re.sub(rb"(?<=\nDate: )[^\r]*", date, piece, count=1)
                if cut:
                    to_client.write(piece[:-1])
                    break
                to_client.write(piece)
                await to_client.drain()
        to_client.close()
