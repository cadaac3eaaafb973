"""Early closes and merges, which keep the number of objects that a query opens small."""

import random

import pytest

from hooklake.compactor import merges, source, windows
from hooklake.compactor.rewrites.repair import Repair
from hooklake.shared.errors import Damaged
from hooklake.shared.format.appender import Appender
from tests.support.merging import play
from tests.support.stores import keys_in
from tests.support.world import event_at, eventually

DAY_MINUTES = 24 * 60


@pytest.fixture(autouse=True)
def _small_parts(request, monkeypatch):
    if {"local", "world"} & {*request.fixturenames}:
        monkeypatch.setattr(merges, "WINDOWS_PER_PART", 3)
        monkeypatch.setattr(merges, "PARTS_PER_PART", 2)
        monkeypatch.setattr(merges, "GROWTH", 2)


async def store(world, *ids):
    await Appender(world.log, world.clock).append([event_at(world.clock(), each) for each in ids])


async def windows_of(world, ids):
    for event_id in ids:
        await world.send({"id": event_id, "n": 1})
        state = await world.compact()
    return state


@pytest.mark.parametrize(
    "rows_in",
    [
        lambda minute, rng: 1200,
        lambda minute, rng: minute % 5 == 0,
        lambda minute, rng: DAY_MINUTES - minute,
        lambda minute, rng: int(rng.paretovariate(1.2) * 100),
    ],
    ids=["busy", "quiet", "fading", "spiky"],
)
def test_a_day_never_has_many_file_sets_and_a_row_is_rewritten_a_few_times(rows_in):
    rng = random.Random(1)
    rows = [rows_in(minute, rng) for minute in range(DAY_MINUTES)]
    passes = list(play(rows))
    assert max(len(state.file_sets) for state, _ in passes) <= 28
    assert sum(part.rows for _, merged in passes for part in merged) < 5 * sum(rows)
    assert passes[-1][0].rows == sum(rows)


def test_no_merge_of_a_vast_day_keeps_compaction_waiting_for_long():
    passes = list(play([60_000] * DAY_MINUTES + [0] * 15))
    during_the_day = [part for _, merged in passes[:DAY_MINUTES] for part in merged]
    assert max(part.size for part in during_the_day) <= merges.PART_BYTES
    finished = passes[-1][0]
    assert max(part.size for part in finished.parts) <= merges.FINISHED_PART_BYTES
    assert (len(finished.windows), len(finished.parts)) == (0, 14)


async def test_a_busy_window_ends_with_the_minute_and_no_reply_waits_for_the_next(world):
    world.clock.set("2026-03-01T10:00:30")
    await world.send(*({"id": number} for number in range(windows.BUSY_SEGMENTS - 1)))
    world.clock.set("2026-03-01T10:01:03")
    assert (await world.compactor().run()).events == 0
    await world.send({"id": "the last"})
    world.clock.set("2026-03-01T10:02:01")
    state = await world.compactor().run()
    assert (state.events, f"{state.snapshot.raw_from:%R}") == (windows.BUSY_SEGMENTS, "10:01")

    if world.lake.engines:
        registered = """SELECT 1 FROM "webhook_shop_raw$partitions" WHERE minute = '01'"""
        await eventually(lambda: world.column(registered))
    await world.send({"id": "next"}, {"id": 0})
    assert await world.ids("NOT compacted AND minute = '01'") == ["next"]


@pytest.mark.long_on_trino
async def test_every_event_keeps_its_row_through_the_merges_of_a_day(world):
    world.clock.set("2026-03-01T10:00")
    rows, seen = "SELECT event_id, n, window_start, hour, minute FROM webhook_shop_typed", []
    for event_id in "abcdefa":
        await world.send({"id": event_id, "n": 1})
        state = await world.compact()
        found = await world.query(f"{rows} ORDER BY 1")
        assert found[: len(seen)] == seen
        seen = found
    assert len(seen) == 6
    assert [[each.rows for each in kind] for kind in (state.parts, state.windows)] == [[6], [1]]
    await world.outlast_delete_after()
    assert await keys_in(world.store, "shop/data/") == [file.key for file in state.files]
    assert await world.query(f"{rows} ORDER BY 1") == seen


async def test_a_backlog_goes_straight_into_a_part_for_each_day(local):
    local.clock.set("2026-03-01T23:35")
    await windows_of(local, "a")
    for event_id in "bcdeab":
        await store(local, event_id)
        local.clock.advance(minutes=5)
    local.clock.set("2026-03-02T00:09")
    await store(local, "raw")
    state = await local.compactor().run(now=True)
    assert ([part.rows for part in state.parts], state.windows) == ([5, 3], ())
    assert await local.ids() == [*"abcde", "raw"]


async def test_a_window_that_cannot_be_merged_holds_up_no_backlog(local):
    local.clock.set("2026-03-01T10:00")
    (file,) = (await windows_of(local, "a")).files
    await local.store.put(file.key, bytes(file.size))
    for event_id in "bcd":
        await store(local, event_id)
        local.clock.advance(minutes=6)
    with pytest.raises(Damaged):
        await local.compactor().run()
    assert (await local.log.latest()).events == 4
    await Repair(local.compactor(), print).run()
    assert await local.ids() == list("abcd")


async def test_the_swap_does_not_wait_for_a_large_merge(local, monkeypatch):
    monkeypatch.setattr(source, "LARGE_MERGE_BYTES", 0)
    local.clock.set("2026-03-01T10:00")
    await windows_of(local, "ab")
    publisher, published = local.compactor().publisher, []

    async def publish(state, claim):
        published.append(state.snapshot.kind)
        return await type(publisher).publish(publisher, state, claim)

    publisher.publish = publish
    await windows_of(local, "c")
    assert published == ["compact", "merge"]


@pytest.mark.parametrize("cleaned_up", [False, True])
async def test_a_day_of_several_parts_is_recovered_from_its_parquet(local, monkeypatch, cleaned_up):
    monkeypatch.setattr(merges, "PARTS_PER_PART", 3)
    local.clock.set("2026-03-01T10:00")
    state = await windows_of(local, "abcdefghijklmna")
    assert len(state.parts) > 1
    if cleaned_up:
        await local.compactor().clean_up_now()
    before = await local.query("SELECT * FROM webhook_shop ORDER BY 1")
    await local.store.delete([key for key in await keys_in(local.store) if "/data/" not in key])

    local.configure()
    await Repair(local.compactor(), print).run()
    await local.outlast_delete_after()
    assert await local.query("SELECT * FROM webhook_shop ORDER BY 1") == before
    assert await keys_in(local.store, "shop/aside/") == []
