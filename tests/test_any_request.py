"""Any request within the limits is stored, compacted within a gibibyte, and read the same."""

import pytest

from tests.support.requests import SOURCE, Requests

CAP_MIB = 1024
# Values can be large and rows many, so each engine hashes a row's values and sums up a request's.
ON_TRINO = "checksum(ROW({}))"
ON_DUCKDB = "sum(hash({}))"
COLUMNS = "event_id, event_type, key, received_at, event_time, payload, headers, body, problem"


async def digests(world, columns):
    digest = (ON_TRINO if world.lake.engines else ON_DUCKDB).format(columns)
    rows = await world.query(
        f"SELECT headers['x-case'] AS request, count(*) AS events, {digest} AS digest "
        "FROM webhook_shop_typed GROUP BY 1"
    )
    return {int(row["request"]): (row["events"], row["digest"]) for row in rows}


async def check(world, seed, *, small, large):
    """The requests go twice. The first time gives the columns that raw rows are read with."""
    world.configure(shop=SOURCE)
    made = Requests(seed)
    requests = [made.small() for _ in range(small)] + [made.at_a_limit() for _ in range(large)]
    columns, counts = COLUMNS, {}
    for _ in range(2):
        for request in requests:
            case = len(counts)
            counts[case] = request.events
            await world.send(request.body, headers=request.headers | {"X-Case": str(case)})
        before = await digests(world, columns)
        assert {case: before.get(case, [0])[0] for case in counts} == counts
        assert (await world.measured("compact", "--now")).peak_mib < CAP_MIB
        assert await world.ids("NOT compacted") == []
        assert await digests(world, columns) == before
        if columns == COLUMNS:
            typed = [f'"{field.name}"' for field in (await world.log.latest()).schema.live]
            columns = ", ".join([COLUMNS, *typed])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1])
async def test_on_duckdb(local, seed):
    await check(local, seed, small=150, large=2)


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 3, 4])
async def test_on_trino(lakehouse, seed):
    await check(lakehouse, seed, small=300, large=4)
