"""Audits a source: its objects against its manifests, and its catalog against both."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

import pyarrow as pa

from compactor.parquet import read_rows
from compactor.rows import raw_rows
from shared.catalog.tables import Tables
from shared.errors import Damaged, NotFound, QueryError
from shared.event import Body
from shared.store import Store
from shared.table.blob import read_body
from shared.table.handle import Table
from shared.table.snapshot import DataFile, Partition

READ_BYTES = 16 * 2**20
CATALOG_LOOKS = 3


async def verify(table: Table, tables: Tables) -> AsyncIterator[str]:
    """What is wrong, a sentence each. Changes nothing."""
    store = table.store
    try:
        state, seal = await table.latest(), await table.seal()
    except Damaged as error:
        yield str(error)
        return
    if seal < state.snapshot.raw_from:
        yield f"{store.url(table.layout.seal)} is too low, and hides new events: run repair"

    for partition in state.partitions:
        if problems := await damage_in(store, partition):
            for problem in problems:
                yield problem
        else:
            async for problem in _damaged_blobs(store, read_rows(store, [partition], ["body"])):
                yield problem
    for window in await table.raw_windows(state.snapshot.raw_from):
        segments = await table.segments(window)
        async for problem in _damaged_blobs(store, raw_rows(store, window, segments)):
            yield problem
    for problem in await catalog_problems(table, tables):
        yield problem


async def damage_in(store: Store, partition: Partition) -> list[str]:
    problems = [problem for file in partition.files if (problem := await _damage(store, file))]
    listed = {file.key for file in partition.files}
    # Trino reads whatever lies in the directory.
    async for key, _ in store.list(partition.directory):
        if key not in listed:
            problems.append(f"{store.url(key)} is in no manifest")
    return problems


async def catalog_problems(table: Table, tables: Tables) -> list[str]:
    """Looks more than once, since a compactor may be between its commit and its swap."""
    for look in range(CATALOG_LOOKS):
        await asyncio.sleep(look)
        try:
            problems = await tables.audit(await table.latest())
        except QueryError as error:
            problems = [f"the view cannot be queried: {error}"]
        if not problems:
            break
    return problems


async def _damage(store: Store, file: DataFile) -> str | None:
    digest = hashlib.sha256()
    try:
        for offset in range(0, file.size, READ_BYTES):
            digest.update(await store.read(file.key, offset, READ_BYTES))
    except NotFound:
        return f"{store.url(file.key)} is missing"
    if digest.hexdigest() != file.sha256:
        return f"{store.url(file.key)} does not match its checksum"
    return None


async def _damaged_blobs(store: Store, chunks: AsyncIterator[pa.Table]) -> AsyncIterator[str]:
    try:
        async for rows in chunks:
            for body in rows["body"].drop_null().to_pylist():
                try:
                    await read_body(store, Body(**body))
                except Damaged as error:
                    yield str(error)
    except Damaged as error:
        yield str(error)
