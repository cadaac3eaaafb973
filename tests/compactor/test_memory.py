"""Whatever a receiver has stored, of this version or of format 1, compacts within a gibibyte."""

import hashlib
import subprocess

import pytest

from hooklake.shared.format.appender import Appender
from hooklake.shared.payload.spans import nest, put
from hooklake.shared.typed.schema import TOO_WIDE
from tests.support import costly
from tests.support.world import HOOKLAKE, event_at

pytestmark = [pytest.mark.slow, pytest.mark.long_on_trino]

CAP_MIB = 1024
ALWAYS = "one exponent"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == ALWAYS else pytest.mark.long)
        for name in costly.VALUES
    ],
)
async def test_the_costliest_events_compact_within_the_cap(local, long, name):
    local.configure(shop={"columns": costly.PINS if long else {}})
    await local.send({"id": "small", "n": 5, "z": 6})
    await local.send(payload := costly.payload(name))
    assert (await local.measured("compact", "--now")).peak_mib < CAP_MIB
    stored = "webhook_shop_typed WHERE id = 'large' AND compacted"
    assert await local.query(f"SELECT n, z, sha256(payload) AS hash FROM {stored}") == [
        {"n": 1, "z": 3, "hash": hashlib.sha256(payload).hexdigest()}
    ]


@pytest.mark.long
async def test_costly_events_in_a_row_are_compacted_merged_and_rebuilt_within_the_cap(local):
    local.configure(shop={"columns": costly.PINS})
    local.clock.advance(days=-2)
    names = ["quotes and an emoji", "short strings", "quotes and an emoji", "nested lists"] * 2
    await local.send(*(costly.payload(name, event_id=str(at)) for at, name in enumerate(names)))
    for command in (["compact"], ["rebuild", "shop", "--since", "2020-01-01"]):
        assert (await local.measured(*command)).peak_mib < CAP_MIB, command
    assert [each.events for each in (await local.log.latest()).parts] == [len(names)]


async def test_a_dense_event_adds_no_column_and_fills_those_that_come_later(world):
    await world.send(costly.payload("zeros", 1_200_000))
    assert (await world.compact()).schema.live == ()
    await world.send({"id": "small", "z": 4, "a": [1]})
    for step in (world.compact, world.merge):
        await step()
        sums = "SELECT sum(z) AS z, count(a) AS lists FROM webhook_shop_typed"
        assert await world.query(sums) == [{"z": 7, "lists": 2}]


@pytest.mark.long
async def test_a_small_segment_that_holds_600_mb_of_headers_is_compacted_and_read(world):
    headers = {f"ce-h{number}": "x" * 1000 for number in range(6)}
    now = world.clock()
    events = [event_at(now, str(number), headers=headers) for number in range(100_000)]
    window = await Appender(world.log, world.clock).append(events)
    await world.publisher.create()
    await world.publisher.register_raw_window(window)

    count = "SELECT count(*), max(length(headers['ce-h5'])) FROM webhook_shop"
    before = await world.query(count)
    assert list(before[0].values()) == [100_000, 1000]
    for command in (["compact", "--now"], ["verify"], ["rebuild", "shop", "--since", "2020-01-01"]):
        assert (await world.measured(*command)).peak_mib < CAP_MIB, command
    assert await world.query(count) == before


async def test_a_full_scratch_disk_is_named_and_loses_nothing(local):
    await local.send({"id": "a", "text": hashlib.shake_128().hexdigest(100_000)})
    command = ["prlimit", "--fsize=20000", *HOOKLAKE, "compact", "--now"]
    ran = subprocess.run(command, cwd=local.directory, capture_output=True, text=True)
    assert ran.returncode == 1
    assert "TMPDIR" in ran.stderr
    assert "Traceback" not in ran.stderr
    await local.cli("compact", "--now")
    assert await local.ids("compacted") == ["a"]


async def test_an_event_whose_columns_would_hold_it_many_times_is_read_from_its_payload(
    world, long
):
    """Each step of the path has had a number and objects, so its column is JSON text."""
    steps = 12 if long else 9
    for depth in range(1, steps + 1):
        await world.send(nest(["a"] * depth, b"1"))
    await world.compact()
    text = b'"%b"' % (b"x" * (costly.LARGE if long else 2**23))
    await world.send(put(nest(["a"] * steps, text), ("id",), b'"large"'))

    length = "SELECT length(a) FROM webhook_shop_typed WHERE event_id = 'large'"
    expected = [len(nest(["a"] * (steps - 1), text))]
    assert await world.column(length) == expected
    assert (await world.measured("compact", "--now")).peak_mib < CAP_MIB
    assert (await world.log.latest()).files[-1].fields == TOO_WIDE
    assert await world.column(length) == expected
    await world.merge()
    assert await world.column(length) == expected
