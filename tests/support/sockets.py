"""HTTP by hand, for requests that a client library would not make."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.world import signature


@asynccontextmanager
async def socket_to(world):
    reader, stream = await asyncio.open_connection(*world.config.receiver.listen)
    try:
        yield reader, stream
    finally:
        stream.transport.abort()


def head(body, *extra, length=None):
    lines = ["POST /hooks/shop HTTP/1.1", "Host: test", f"X-Signature: {signature(body)}", *extra]
    return "\r\n".join([*lines, f"Content-Length: {length or len(body)}", "", ""]).encode()


async def status_from(reader):
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1])
