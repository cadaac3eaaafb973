"""Metadata is stored twice, so that one lost or damaged object loses nothing.

The second copy lies beside the first, and its name starts with `_`, which Trino skips.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from hooklake.shared.errors import Damaged, NotFound, as_damaged
from hooklake.shared.store import Store

# Takes an object's URL and its bytes, and raises `Damaged` if it cannot read them.
type Decoder[T] = Callable[[str, bytes], T]


def copy_of(key: str) -> str:
    directory, _, name = key.rpartition("/")
    return f"{directory}/_{name}"


def json_decoder[T](kind: type[T]) -> Decoder[T]:
    def decode(url: str, body: bytes) -> T:
        with as_damaged(url, msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(body, type=kind)

    return decode


async def put_twice(store: Store, key: str, body: bytes) -> None:
    await asyncio.gather(store.put(key, body), store.put(copy_of(key), body))


async def read_either[T](store: Store, key: str, decode: Decoder[T]) -> T:
    """If neither copy can be read, raise what was wrong with the first."""
    try:
        return decode(store.url(key), (await store.get(key)).body)
    except NotFound, Damaged:
        with suppress(NotFound, Damaged):
            return decode(store.url(key), (await store.get(copy_of(key))).body)
        raise


async def read_both(store: Store, key: str, decode: Decoder[Any]) -> dict[str, bytes | None]:
    """The bytes of each copy, or None for one that is missing or cannot be read."""
    bodies: dict[str, bytes | None] = dict.fromkeys([key, copy_of(key)])
    for each in bodies:
        with suppress(NotFound, Damaged):
            decode(store.url(each), body := (await store.get(each)).body)
            bodies[each] = body
    return bodies


async def mend_copy(store: Store, key: str, decode: Decoder[Any]) -> str | None:
    """If one copy is bad and the other good, write the bad one again and return its key."""
    bodies = await read_both(store, key, decode)
    bad = [each for each, body in bodies.items() if body is None]
    if len(bad) != 1:
        return None
    await store.put(bad[0], next(body for body in bodies.values() if body is not None))
    return bad[0]
