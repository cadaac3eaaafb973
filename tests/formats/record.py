"""Writes the sample of a stored format: `python -m tests.formats.record tests/formats/vN`.

Run it once, at the commit that releases the format, with the servers of `tests.support.servers`.
"""

import asyncio
import json
import os
import secrets
import shutil
import sys
import tempfile
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path

from tests.support import servers
from tests.support.stores import Wrapped, keys_in
from tests.support.world import SHOP, World

SOURCE = SHOP | {
    "time": "$.at",
    "keep_headers": ["X-Tenant"],
    "on_outage": "spool",
    "segment_retention": "30d",
    "columns": {"price": {"path": "$.price", "type": "decimal(12,2)"}},
}
ROWS = "SELECT * FROM webhook_shop_typed ORDER BY event_id"


class Hanging(Wrapped):
    async def put(self, key, body):
        await asyncio.Event().wait()


async def fill(world):
    """Leave an object of every kind, and a value in every optional field."""
    tenant = {"X-Tenant": "one"}
    world.clock.advance(days=-2)
    await world.start_receiver(exits=(running := AsyncExitStack()))
    first = {"id": "merged", "type": "paid", "customer": "bob", "n": 1, "big": 2**62}
    first |= {"price": "12.50", "tags": ["a"], "none": [], "to": {"city": "Oslo"}}
    await world.send(first, first, {"id": "erased", "customer": "ann"}, headers=tenant)
    await world.send(b"\xff" * 70_000, headers={"Content-Type": "image/png"})
    await world.merge()

    world.clock.offset = timedelta(0)
    (world.directory / "past.jsonl").write_text('{"id":"imported","at":"2026-03-01T10:07:00Z"}')
    await world.cli("import", "shop", "past.jsonl")
    await world.cli("erase", "shop", "--key", "ann", "--yes")
    (directory := world.directory / "people/city=Oslo").mkdir(parents=True)
    (directory / "part.csv").write_text("name,born\nbob,1990-01-31\n")
    await world.cli("register", "people", "people")

    await world.send({"id": "compacted", "n": 2.5, "tags": 7, "late": True}, b"<broken")
    await world.compact()
    raw = {"id": "raw", "type": "paid", "customer": "bob", "n": 3, "at": 1772359620}
    await world.send(raw, first, {"id": "erased", "customer": "ann"}, headers=tenant)
    await world.send(b"\xfe" * 70_000, b"\xfd")

    await running.aclose()  # It would upload the spool.
    async with AsyncExitStack() as outage:
        await world.start_receiver(store=Hanging(world.store), exits=outage)
        await world.send({"id": "spooled", "n": 4})


async def catalog_of(world):
    """The statements that make the catalog, with names in place of this run's own."""
    statements, trino = [], world.lake.engines["default"]
    execute = trino.execute

    async def recording(statement, **options):
        if statement.startswith(("CREATE", "ALTER", "COMMENT", "CALL")):
            portable = statement.replace(world.store.url(""), "STORE/")
            statements.append(portable.replace(trino.connection.schema_name, "SCHEMA_NAME"))
        return await execute(statement, **options)

    trino.execute = recording
    await world.publisher.create()
    return statements


async def record(target, scratch):
    async with World(scratch, sources={"shop": SOURCE}) as world:
        world.configure(compactor={"delete_after": "1d"})
        await fill(world)
        rows = (await world.cli("query", ROWS, "--format", "json")).records
        sample = {"now": f"{world.clock():%FT%T}", "source": SOURCE, "rows": rows}
    shutil.copytree(scratch / "hooklake-data", target / "store")
    shutil.copytree(scratch / "hooklake-spool/shop", target / "spool/shop")

    urls, name = json.loads(os.environ["HOOKLAKE_TEST_SERVERS"]), f"s{secrets.token_hex(6)}"
    async with World(
        scratch,
        sources={"shop": SOURCE},
        store={"url": f"s3://{servers.BUCKET}/{name}", "endpoint": urls["s3"]},
        connections={"default": {"url": urls["trino"], "catalog": "hive", "schema": name}},
    ) as moved:
        for key in await keys_in(world.store):
            await moved.store.put(key, (target / "store" / key).read_bytes())
        sample["catalog"] = await catalog_of(moved)
    (target / "sample.json").write_text(json.dumps(sample, indent=1) + "\n")


if __name__ == "__main__":
    os.environ.update(servers.AWS_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(record(Path(sys.argv[1]), Path(directory)))
