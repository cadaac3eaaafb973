"""Snapshots, duplicates, clean-up and failures, on the local directory."""

import asyncio
import random
from datetime import timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hooklake.compactor import duplicates, raw_rows
from hooklake.compactor.cleanup import clean_up
from hooklake.compactor.duplicates import SeenIds
from hooklake.compactor.lease import Busy, Lease
from hooklake.compactor.parquet import writer
from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rows import ROW_SCHEMA
from hooklake.compactor.service import CompactorService
from hooklake.compactor.source import SourceCompactor
from hooklake.compactor.windows import MAX_SEAL_LEAD, seal_open_windows
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import Conflict, EngineUnavailable, NewerFormat
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import BEGINNING, MINUTE, window_at
from tests.support.stores import Wrapped, keys_in
from tests.support.world import SHOP, event_at, eventually


@pytest.fixture
def world(local):
    local.clock.set("2026-03-01T10:00")
    return local


async def write_segment(world, ids, payload="{}"):
    now = world.clock()
    events = [event_at(now, id, payload=payload) for id in ids]
    key = world.log.layout.new_segment(window_at(now, world.log.source.window), now)
    await world.store.put(key, encode_segment(events))
    return key


arrivals = st.tuples(st.sampled_from("abcdef"), st.integers(0, 4), st.integers(1, 2))


@given(st.lists(st.lists(arrivals)), st.booleans())
def test_a_row_is_a_duplicate_if_a_copy_precedes_it_within_the_lookback(chunks, tiny_runs):
    seen, minute, last, shown = SeenIds(dedup_lookback_minutes=5), 0, {}, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(duplicates, "RUN_IDS", 4 if tiny_runs else duplicates.RUN_IDS)
        for chunk in chunks:
            seen.forget_before(BEGINNING + minute * MINUTE)
            table, expected = [], []
            for event_id, step, content in chunk:
                minute += step
                if not (is_duplicate := minute - last.get(event_id, -99) <= 5):
                    shown[event_id] = content
                expected.append({"duplicate": is_duplicate, "differs": shown[event_id] != content})
                last[event_id] = minute
                window = BEGINNING + minute * MINUTE
                table.append(
                    {"event_id": event_id, "window_start": window, "content_hash": content}
                )
            marks = seen.mark(pa.Table.from_pylist(table, ROW_SCHEMA))
            assert pa.table(marks._asdict()).to_pylist() == expected


@pytest.mark.parametrize("seed", range(2))
async def test_the_view_and_the_compactor_pick_the_same_copies(world, seed):
    rng = random.Random(seed)
    world.configure(shop={"dedup_horizon": "1h"})
    copies = "SELECT event_id, payload, window_start FROM webhook_shop ORDER BY 2, 1"
    for number in range(40):
        await write_segment(world, rng.choices("abcdefghijkl", k=3), f"{number}")
        world.clock.advance(minutes=rng.choice([0, 0, 5, 20, 65]))
        if number % 8 == 7:
            raw = await world.query(copies)
            await world.compact()
            assert await world.query(copies) == raw


@pytest.mark.parametrize("size", [999_700, 999_880, 1_000_000, 2_500_000])
async def test_lines_around_a_megabyte_are_compacted_like_any_other(world, size):
    world.configure(shop={"keep_headers": ["X-Tenant"]})
    await world.send({"id": "a"}, {"id": "b", "s": "x" * size}, b"\xff", headers={"X-Tenant": "t"})
    rows = "SELECT event_id, received_at, payload, headers, body FROM webhook_shop ORDER BY 1"
    raw = await world.query(rows)
    assert (await world.compact()).events == 3
    assert await world.query(rows) == raw


async def test_the_log_gives_snapshots_in_order_and_by_id(world):
    assert (await world.log.latest()).snapshot.id == 0
    for number in range(11):
        await write_segment(world, [str(number)])
        world.configure(compactor={"delete_after": "1d"})
        await world.compact()
    assert await world.log.snapshot_ids() == list(range(1, 13))
    assert (await world.log.state(await world.log.snapshot(4))).events == 3
    assert (await world.log.latest()).events == 11


async def test_a_stale_commit_fails_even_after_its_id_has_expired(world):
    stale = await world.log.latest()
    for event_id in "ab":
        await write_segment(world, [event_id])
        await world.compact()
    for _ in ("taken", "expired"):
        with pytest.raises(Conflict):
            await world.log.commit(stale, "compact")
        assert await world.ids("compacted") == ["a", "b"]
        await world.compactor().run(now=True)
        await world.compactor().clean_up_now()
    assert await world.log.snapshot_ids() == [3]


async def test_a_newer_format_is_refused_by_name(world):
    await world.store.put(world.log.layout.snapshot(1), b'{"format": 3}')
    with pytest.raises(NewerFormat, match="upgrade Hooklake"):
        await world.log.latest()


async def test_only_ended_windows_are_sealed_and_the_seal_never_goes_down(world):
    await write_segment(world, ["a"])
    world.clock.set("2026-03-01T10:04:30")
    await world.compactor().run()
    assert await world.log.seal() == BEGINNING
    await world.compact()
    await world.log.raise_seal(BEGINNING + MINUTE)
    assert f"{await world.log.seal():%H:%M}" == "10:05"


async def test_closing_the_open_window_waits_rather_than_run_ahead_of_the_clock(world):
    for number in range(MAX_SEAL_LEAD // MINUTE):
        await world.send({"id": number})
        await world.compactor().run(now=True)
    await world.send({"id": "one more"})
    world.clock.advance(seconds=1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(seal_open_windows(world.log, await world.log.latest()), 0.3)
    assert f"{await world.log.seal():%H:%M}" == "10:10"


async def test_a_large_window_is_streamed_into_several_files_and_its_ids_read_alone(
    world, monkeypatch
):
    monkeypatch.setattr(raw_rows, "CHUNK_BYTES", 2**18)
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 2**19)
    monkeypatch.setattr(writer, "FILE_BYTES", 2**20)
    world.configure(shop={"typed": False})
    rng, ids = random.Random(1), [f"{number:03}" for number in range(200)]
    for event_id in ids:
        await write_segment(world, [event_id], f'"{rng.randbytes(20_000).hex()}"')
    state = await world.compact()
    assert len(state.files) > 1

    class Measuring(Wrapped):
        bytes_read = 0

        async def read(self, *where):
            self.bytes_read += len(data := await self.inner.read(*where))
            return data

    store = Measuring(world.store)
    read = [chunk async for chunk in read_rows(store, state.windows, ["event_id", "window_start"])]
    assert pa.concat_tables(read)["event_id"].to_pylist() == ids
    assert store.bytes_read < sum(file.size for file in state.files) / 10
    assert (await world.merge()).events == len(ids)


async def test_nothing_goes_before_delete_after_and_time_without_the_engine_does_not_count(world):
    class Flaky(Publisher):
        down = False

        async def publish(self, state, claim):
            if self.down:
                raise EngineUnavailable("down")
            return await super().publish(state, claim)

    world.configure(shop={"segment_retention": "0s"})
    tables, segment = Flaky(), await write_segment(world, ["a"])

    async def kept_after(minutes):
        world.clock.advance(minutes=minutes)
        await SourceCompactor(world.log, tables, delete_after=timedelta(hours=1)).run()
        return segment in await keys_in(world.store)

    assert await kept_after(6)
    assert await kept_after(50)
    tables.down = True
    with pytest.raises(EngineUnavailable):
        await kept_after(0)
    tables.down = False
    assert await kept_after(600)
    assert await kept_after(9)
    assert not await kept_after(2)


async def test_segments_stay_for_their_retention_and_orphans_go(world):
    await world.send({"id": "a"}, b"\xff" * 100_000)
    layout, window = world.log.layout, window_at(world.clock(), MINUTE)
    orphans = [
        layout.new_window(window, 2) + "0.parquet",
        layout.new_manifest(1),
        layout.new_blob(window),
    ]
    await world.compactor().run()
    for key in orphans:
        await world.store.put(key, b"")
    await world.compact()
    await world.compactor().run(now=True)
    await world.compactor().clean_up_now()
    assert len(await keys_in(world.store, layout.raw)) == 2
    assert len(await keys_in(world.store, layout.blobs)) == 2

    state = await world.merge()
    under_way = layout.new_part(window, state.next_id) + "0.parquet"
    await world.store.put(under_way, b"")
    await world.compactor().run(now=True)
    await world.compactor().clean_up_now()
    assert await keys_in(world.store, layout.raw) == []
    assert await keys_in(world.store, layout.data) == sorted([state.files[0].key, under_way])
    assert not {*orphans} & {*await keys_in(world.store)}
    assert await keys_in(world.store, layout.blobs) == await world.column(
        "SELECT body.uri FROM webhook_shop WHERE payload IS NULL"
    )


async def test_segments_are_kept_while_their_parquet_is_missing(world):
    world.configure(shop={"segment_retention": "0s"})
    segment = await write_segment(world, ["a"])
    state = await world.compact()
    await world.store.delete([state.files[0].key])
    (reason,) = await clean_up(world.log, world.publisher, state.snapshot)
    assert "repair" in reason
    assert segment in await keys_in(world.store)


async def test_a_source_is_idle_until_something_is_stored_or_committed(world):
    compactor = world.compactor()
    assert not await compactor.is_idle()
    await compactor.run()
    assert await compactor.is_idle()
    await world.log.commit(await world.log.latest(), "settings")
    assert not await compactor.is_idle()
    await compactor.run()
    await write_segment(world, ["a"])
    assert not await compactor.is_idle()


async def test_a_lease_keeps_a_second_compactor_off_until_it_is_freed_or_runs_out(world):
    await write_segment(world, ["a"])
    async with Lease(world.log, wait=False) as lease:
        await lease.take()
        await seal_open_windows(world.log, await world.log.latest())
        with pytest.raises(Busy):
            await world.compactor().run(wait=False)
        world.clock.advance(seconds=21)
        assert (await world.compactor().run(wait=False)).events == 1


async def test_an_unreadable_segment_is_reported_and_holds_up_no_source(world, caplog):
    world.configure(sources={"other": SHOP}, compactor={"poll": "20ms"})
    await write_segment(world, ["before"])
    world.clock.advance(minutes=5)
    key = await write_segment(world, ["damaged"])
    intact = (await world.store.get(key)).body
    await world.store.put(key, intact[:-5])
    await world.send({"id": "a"}, source="other")
    world.clock.advance(minutes=6)

    async def compacted(source, events):
        return (await world.lake.log(world.config.sources[source]).latest()).events == events

    async def reported():
        return key in caplog.text

    service = CompactorService(world.config, world.store)
    try:
        await eventually(lambda: compacted("other", 1))
        await eventually(reported)
        await eventually(lambda: compacted("shop", 1))
        await write_segment(world, ["after"])
        world.clock.advance(minutes=6)
        await eventually(lambda: compacted("shop", 2))
    finally:
        await service.aclose()
