"""An operator's slips, and damage that used to spread. Each test keeps the services going."""

import asyncio
import os
import shutil
import signal
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from pathlib import Path

import pytest

from hooklake.compactor import readmit
from hooklake.compactor.service import CompactorService
from hooklake.compactor.source import SourceCompactor
from hooklake.shared.catalog.publisher import Publisher
from hooklake.shared.errors import (
    ConfigError,
    Conflict,
    Damaged,
    HistoryLost,
    HooklakeError,
    QueryError,
    StoreUnavailable,
)
from hooklake.shared.format.layout import segment_name
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_segment
from tests.support.stores import Wrapped, keys_in
from tests.support.world import SHOP, event_at, eventually

pytestmark = [pytest.mark.slow, pytest.mark.long_on_trino]


def in_the_past(world, **age):
    """Commands use the real clock, so what they work on is stored before now."""
    world.clock.advance(**{unit: -amount for unit, amount in age.items()})


async def try_a_pass(world):
    with suppress(HooklakeError):
        await world.compact()


async def right_or_failing(world, expected):
    with suppress(HooklakeError):
        assert await world.ids() == expected


async def test_files_that_no_snapshot_explains_are_kept_and_recovered(local):
    in_the_past(local, days=3)
    await local.send({"id": "a", "n": 1}, {"id": "b", "n": 2})
    await local.merge()
    await local.outlast_delete_after()
    await local.store.delete(await keys_in(local.store, "shop/snapshot/"))

    await local.send({"id": "c", "n": 4})
    for _ in range(30):
        await try_a_pass(local)
    await right_or_failing(local, ["a", "b", "c"])
    assert "snapshot" in (await local.cli("verify", fails=True)).out
    assert "recovered 2 events" in (await local.cli("repair")).out
    await local.outlast_delete_after()
    assert await local.column("SELECT sum(n) FROM webhook_shop_typed") == [7]


async def test_a_commit_that_was_paused_while_the_history_was_lost_does_not_succeed(local):
    await local.send({"id": "a"})
    stale = await local.compact()

    class Paused(Wrapped):
        async def around(self, operation, key, request):
            if operation == "swap" and key.endswith(f"/snapshot-{stale.next_id}"):
                for event_id in "bcd":
                    await local.send({"id": event_id})
                    await local.compact()
                await local.store.delete(await keys_in(local.store, "shop/snapshot/"))
            return await request()

    with pytest.raises(Conflict, match="has gone"):
        await SourceLog(Paused(local.store), local.log.source).commit(stale, "settings")
    with pytest.raises(HistoryLost):
        await local.compactor().run()
    await local.cli("repair")
    await local.outlast_delete_after()
    assert await local.ids() == list("abcd")


async def test_parquet_alone_gives_the_source_back(world):
    in_the_past(world, days=3)
    await world.send({"id": "a", "n": 1}, {"id": "a", "n": 1})
    await world.merge()
    await world.send({"id": "b", "n": 2.5}, {"id": "a", "n": 1})
    await world.compact()
    before = await world.query("SELECT * FROM webhook_shop ORDER BY 1")
    await world.store.delete([key for key in await keys_in(world.store) if "/data/" not in key])

    await world.cli("repair")
    assert await world.query("SELECT * FROM webhook_shop ORDER BY 1") == before
    world.clock.offset = timedelta(0)
    await world.send({"id": "b"}, {"id": "c", "n": 4})
    await world.outlast_delete_after()
    assert await world.column("SELECT sum(n) FROM webhook_shop_typed") == [7.5]
    await world.cli("verify")


@pytest.mark.parametrize("how", ["empty", "missing"])
@pytest.mark.real_time
async def test_no_event_is_acknowledged_behind_the_watermark_when_the_seal_is_lost(local, how):
    await local.send({"id": "a"})
    await local.cli("compact", "--now")
    await local.damage("shop/seal", how)
    await local.start_receiver()
    assert (await local.request({"id": "b"})).status == 503
    await local.cli("repair")
    await local.send({"id": "b"})
    assert await local.ids() == ["a", "b"]


async def test_events_behind_a_seal_that_was_put_back_too_low_are_stored_again(local):
    await local.send({"id": "a"})
    await local.compactor().run(now=True)
    await local.store.put("shop/seal", b'"2020-01-01T00:00:00Z"')
    await local.start_receiver()
    await local.send({"id": "b"})
    await local.outlast_delete_after()
    assert await local.ids() == ["a", "b"]


async def test_a_retention_under_a_day_is_refused(local):
    with pytest.raises(ConfigError, match="minutes"):
        local.configure(shop={"retention": "6m"})


async def test_a_shorter_retention_waits_a_day_and_status_says_what_will_go(local):
    in_the_past(local, days=5)
    await local.send({"id": "a"})
    await local.merge()
    local.clock.offset = timedelta(0)
    local.configure(shop={"retention": "1d"})
    await local.outlast_delete_after()
    assert "1 event from" in (await local.cli("status")).out

    local.configure(shop={"retention": "365d"})
    await local.merge()
    assert await local.ids() == ["a"]
    assert "will be deleted" not in (await local.cli("status")).out
    local.configure(shop={"retention": "1d"})
    for expected in (["a"], []):
        await local.merge()
        assert await local.ids() == expected


async def test_clean_up_goes_on_after_a_repair(local):
    in_the_past(local, hours=1)
    await local.send({"id": "a"})
    (file,) = (await local.compact()).files
    await local.store.delete([file.key])
    await local.cli("repair")
    await local.merge()
    await local.outlast_delete_after()
    assert await keys_in(local.store, "shop/raw/") == []
    assert await local.ids() == ["a"]


async def test_a_view_that_cannot_be_published_holds_up_only_what_it_still_reads(local):
    class Stuck(Publisher):
        async def publish(self, state, claim=None):
            raise QueryError("the view is too long", "HIVE_METASTORE_ERROR")

        async def shown(self, state):
            return shown.snapshot.id, False

    in_the_past(local, days=2)
    local.configure(shop={"segment_retention": "0s"})
    await local.send({"id": "a"})
    shown = await local.compact()
    await local.send({"id": "b"})
    stuck = SourceCompactor(local.log, Stuck(), delete_after=timedelta(hours=1))
    for _ in range(4):
        local.clock.advance(minutes=61)
        with pytest.raises(QueryError):
            await stuck.run()
    assert len(await keys_in(local.store, "shop/raw/")) == 1

    def overdue(service):
        (metric,) = (each for each in service.metrics() if "overdue" in each.name)
        return metric.samples[0].value

    local.clock.offset = timedelta(0)
    service = CompactorService(local.config, local.store)
    await service.aclose()
    (loop,) = service.loops.values()
    loop.compactor = stuck
    assert overdue(service) > 86400
    loop.compactor = local.compactor()
    await local.outlast_delete_after()
    assert (overdue(service), await keys_in(local.store, "shop/raw/")) == (0, [])


async def test_a_foreign_key_does_not_move_the_watermark(local):
    local.clock.set("2026-03-01T08:00")
    await local.send({"id": "a"})
    await local.compact()
    for name in ("hour=10/.DS_Store", "hour=99/minute=00/x.jsonl.zst", "notes"):
        await local.store.put(f"shop/raw/dt=2026-03-01/{name}", b"foreign")
    await local.send({"id": "b"})
    before = (await local.compact()).snapshot.raw_from
    local.clock.set("2026-03-01T11:00")
    await local.send({"id": "c"})
    assert (await local.compact()).snapshot.raw_from > before
    assert await local.ids("compacted") == ["a", "b", "c"]


async def test_a_copy_of_a_source_stands_alone(local):
    in_the_past(local, hours=1)
    await local.send({"id": "a"}, large := b"\xff" * 100_000)
    await local.compact()
    data = Path(local.config.store.url)
    shutil.copytree(data / "shop", data / "copy")
    local.configure(sources={"copy": SHOP})
    await local.cli("repair", "copy")
    await local.cli("drop", "shop", "--purge", "--yes")

    await local.cli("verify", "copy")
    assert len(await local.ids(view="webhook_copy")) == 2
    (uri,) = await local.column("SELECT body.uri FROM webhook_copy WHERE payload IS NULL")
    assert (data / uri).read_bytes() == large


@pytest.mark.long
async def test_a_rename_that_keeps_the_views_name_is_refused_until_the_objects_move(lakehouse):
    world, view = lakehouse, "webhook_a_b"
    world.configure(sources={"a-b": SHOP})
    await world.send({"id": "old"}, source="a-b")
    await world.compact("a-b")
    del world.document["sources"]["a-b"]
    world.configure(sources={"a_b": SHOP})
    await world.start_receiver()
    assert (await world.request({"id": "new"}, source="a_b")).status == 503
    assert "move its objects" in (await world.cli("repair", "a_b", fails=True)).err

    for key in await keys_in(world.store, "a-b/"):
        await world.store.put(key.replace("a-b", "a_b", 1), (await world.store.get(key)).body)
    await world.store.delete(await keys_in(world.store, "a-b/"))

    async def accepted():
        return (await world.request({"id": "new"}, source="a_b")).status == 200

    await eventually(accepted)
    assert await world.ids(view=view) == ["new", "old"]


@pytest.mark.real_time
async def test_a_write_that_landed_before_a_long_outage_shows_once(local):
    class LosesTheSeal(Wrapped):
        down = False

        async def around(self, operation, key, request):
            self.down |= key == "shop/seal"
            if self.down:
                raise StoreUnavailable("the store is off")
            return await request()

    local.configure(shop={"on_outage": "spool", "dedup_horizon": "1h"})
    async with AsyncExitStack() as outage:
        await local.start_receiver(store=LosesTheSeal(local.store), exits=outage)
        await local.send({"id": "landed"}, {"id": "only spooled"})
    local.clock.advance(hours=3)
    await local.start_receiver()

    async def drained():
        return not list(local.config.receiver.spool.rglob("*.zst"))

    await eventually(drained)
    await local.outlast_delete_after()
    assert await local.ids() == ["landed", "only spooled"]


async def test_damaged_parquet_is_not_blamed_on_a_late_segment(local, monkeypatch):
    monkeypatch.setattr(readmit, "BATCH_BYTES", 1)
    await local.send({"id": "a"})
    state = await local.compact()
    await local.damage(state.files[0].key, "cut short")
    key = local.log.layout.late + segment_name(local.clock())
    await local.store.put(key, encode_segment([event_at(local.clock(), "late")]))
    store_missing, tried = readmit._store_batch, []

    async def once(*arguments):
        assert not tried, "the error was taken for the segment's"
        tried.append(True)
        return await store_missing(*arguments)

    monkeypatch.setattr(readmit, "_store_batch", once)
    with pytest.raises(Damaged, match="parquet"):
        await readmit.readmit(local.log, state, await readmit.late_segments(local.log))


async def test_a_race_that_never_ends_is_given_up_on(local):
    class AlwaysBeaten(Wrapped):
        async def swap(self, key, body, *, expected):
            if "/snapshot/" in key:
                raise Conflict(key)
            return await self.inner.swap(key, body, expected=expected)

    await local.send({"id": "a"})
    local.lake.store = AlwaysBeaten(local.store)
    with pytest.raises(Conflict, match="gave up"):
        await asyncio.wait_for(local.compactor().run(now=True), 20)


async def test_two_compactors_with_different_pins_settle(local):
    compactors = []
    for type_ in ("bigint", "varchar"):
        local.configure(shop={"columns": {"n": {"path": "$.n", "type": type_}}})
        compactors.append(local.compactor())
    await local.send({"id": "a", "n": 1})
    local.clock.advance(minutes=6)
    ids = [(await compactor.run()).snapshot.id for compactor in compactors * 4]
    assert len(set(ids[1:])) == 1
    assert await local.column("SELECT n FROM webhook_shop_typed") == ["1"]


async def test_six_erasures_in_a_row_do_not_wait_for_the_clock(local):
    async def keep_sending():
        while True:
            await local.send({"customer": "others"})
            await asyncio.sleep(0.05)

    await local.send(*({"id": n, "customer": f"c{n}"} for n in range(6)))
    async with asyncio.timeout(50), asyncio.TaskGroup() as tasks:
        traffic = tasks.create_task(keep_sending())
        for n in range(6):
            await local.cli("erase", "shop", "--key", f"c{n}", "--yes", "--now")
        traffic.cancel()
    assert set(await local.column("SELECT key FROM webhook_shop")) == {"others"}


@pytest.mark.real_time
async def test_an_erasure_that_has_to_wait_for_the_clock_says_so(local):
    await local.log.raise_seal(
        local.clock().replace(second=0, microsecond=0) + timedelta(minutes=11)
    )
    await local.send({"id": "a", "customer": "ann"})
    erase = await local.start_cli("erase", "shop", "--key", "ann", "--yes")
    try:
        async with asyncio.timeout(20):
            await erase.stderr.readuntil(b"waiting for the clock")
    finally:
        erase.kill()
        await erase.wait()
    assert await local.ids() == ["a"]


async def test_the_receiver_outlives_its_compactor_which_is_started_again(local):
    serve = await local.start_process("serve")

    async def started(times):
        return serve.log.read_text().count("compactor started") == times

    await eventually(lambda: started(1))
    children = Path(f"/proc/{serve.popen.pid}/task/{serve.popen.pid}/children").read_text().split()
    (compactor,) = [pid for pid in children if "libarrow" in Path(f"/proc/{pid}/maps").read_text()]
    os.kill(int(compactor), signal.SIGKILL)
    await eventually(lambda: started(2), 20)
    await local.send({"id": "a"}, url=serve.url)
