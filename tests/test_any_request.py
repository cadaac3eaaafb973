"""Any request within the limits is stored, compacted within a gibibyte, and read the same."""

import pytest

from hooklake.shared.sql import identifier
from tests.support.requests import SOURCE, Requests

CAP_MIB = 1024
COLUMNS = ["event_id", "key", "received_at", "event_time", "payload", "headers", "body", "problem"]


async def digests(world, columns, size):
    """For each request, its number of events and a hash of each column. Values can be large."""
    digest = "checksum({0}) AS {0}" if world.lake.engines else "sum(hash({0})) AS {0}"
    rows = await world.query(
        "SELECT headers['x-case'] AS request, count(*) AS events, "
        f"{', '.join(digest.format(identifier(name)) for name in columns)} "
        f"FROM webhook_shop_typed WHERE headers['x-case'] LIKE '{size}%' GROUP BY 1"
    )
    return {row["request"]: row for row in rows}


async def check(world, size, requests, typed_columns):
    """Only the columns that exist already are compared, since raw rows have no others."""
    counts, columns = {}, COLUMNS + typed_columns
    for number, request in enumerate(requests):
        counts[case := f"{size} {number}"] = request.events
        await world.send(request.body, headers=request.headers | {"X-Case": case})
    before = await digests(world, columns, size)
    assert {case: before.get(case, {}).get("events", 0) for case in counts} == counts
    assert (await world.measured("compact", "--now")).peak_mib < CAP_MIB
    assert await world.ids("NOT compacted") == []
    assert await digests(world, columns, size) == before


async def run(world, seed, *, small, large):
    world.configure(shop=SOURCE)
    made = Requests(seed)
    requests = [made.small() for _ in range(small)]
    await check(world, "first", requests, [])
    fields = (await world.log.latest()).schema.live
    await check(world, "again", requests, [field.name for field in fields])
    # An engine parses a raw payload once for each column, so only those that these fill are read.
    filled = [field.name for field in fields if field.path in [("a",), ("n",)]]
    await check(world, "large", [made.at_a_limit() for _ in range(large)], filled)


@pytest.mark.slow
async def test_on_duckdb(local, long):
    await run(local, 1, small=150 if long else 60, large=2 if long else 1)


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 3])
async def test_on_trino(lakehouse, seed):
    await run(lakehouse, seed, small=300, large=5)
