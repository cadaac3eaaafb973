"""Looks for a value in every object of a store, however it is encoded."""

import io
from compression import zstd

import pyarrow.parquet as pq

from tests.support.stores import keys_in


async def holders_of(store, value):
    """The objects that hold the value in any form."""
    holders = []
    for key in await keys_in(store):
        content = (await store.get(key)).body
        if key.endswith(".zst"):
            content += zstd.decompress(content)
        elif key.endswith(".parquet"):
            content += str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
        if value.encode() in content + key.encode():
            holders.append(key)
    return holders
