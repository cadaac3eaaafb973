"""Bodies too large for a row, kept as objects of their own."""

import hashlib

from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.event import Body
from hooklake.shared.format.log import SourceLog
from hooklake.shared.store import Store


async def write_blob(store: Store, key: str, body: Body) -> Body:
    await store.put(key, data := body.inline or b"")
    return Body(key, 0, len(data), body.content_type, _checksum(data))


async def read_body(log: SourceLog, body: Body) -> bytes:
    if body.uri is None:
        return body.inline or b""
    store, key = log.store, log.layout.own(body.uri)
    try:
        data = await store.read(key, body.offset or 0, body.size or 0)
    except NotFound:
        raise Damaged(f"the blob {store.url(key)} is missing") from None
    if _checksum(data) != body.checksum:
        raise Damaged(f"the blob {store.url(key)} does not match its checksum")
    return data


def _checksum(data: bytes) -> str:
    return f"SHA-256:{hashlib.sha256(data).hexdigest()}"
