"""The receiver's HTTP contract, its bounds, and what it does when the store fails."""

import asyncio
import gzip
import json
import logging
import math
import random
from contextlib import AsyncExitStack

import pytest

from hooklake.receiver import batcher, connections, writer
from hooklake.receiver.spool import Spool
from hooklake.receiver.stats import Outcome
from hooklake.shared.config import Source
from hooklake.shared.errors import ConfigError, StoreUnavailable
from tests.simulation.fakes import in_virtual_time, now, seconds
from tests.support.servers import free_ports
from tests.support.sockets import head, socket_to, status_from
from tests.support.stores import Switchable, keys_in
from tests.support.world import SECRET, SHOP, event_at, eventually


@pytest.fixture
async def store(local):
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    return store


def stats(world):
    return world.receiver.stats().sources["shop"]


async def test_paths_and_methods(local):
    assert (await local.request({"id": "a"}, source="shop/")).status == 200
    assert (await local.request({"id": "b"}, source="shop?x=1")).status == 200
    assert (await local.request({"id": "c"}, source="shopping")).status == 404
    assert (await local.request({"id": "d"}, method="PUT")).status == 405
    for path, status in {"/healthz": 200, "/metrics": 404, "/": 404, "/other/shop": 404}.items():
        async with local.session.get(local.url + path) as reply:
            assert reply.status == status
    assert await local.ids() == ["a", "b"]


@pytest.mark.parametrize(
    "headers",
    [[], ["X-Signature: sha256=ñ"], ["X-Signature: sha256=00", "X-Signature: sha256=11"]],
)
async def test_a_bad_signature_gets_401_and_only_the_log_says_why(local, store, caplog, headers):
    async with socket_to(local) as (reader, stream):
        lines = ["POST /hooks/shop HTTP/1.1", "Host: test", "Content-Length: 2", *headers, "", "{}"]
        stream.write("\r\n".join(lines).encode())
        reply = await reader.readuntil(b"\r\n\r\n")
    assert reply.startswith(b"HTTP/1.1 401")
    assert b"Content-Length: 0" in reply
    assert "signature" in caplog.text.lower()
    assert await keys_in(local.store) == []


async def test_credentials_reach_neither_the_bucket_nor_the_log(local, caplog):
    caplog.set_level(logging.DEBUG, "hooklake")
    local.configure(shop={"redact": ["$.token"], "keep_headers": ["Authorization", "X-Tenant"]})
    headers = {"Authorization": "Bearer hunter2", "X-Tenant": "one"}
    await local.send(
        {"id": "a", "token": "hunter2"},
        '{"token": "hunter2", ',
        source="shop?t=hunter2",
        headers=headers,
    )
    await local.request(
        {"token": "hunter2"}, source="shop/hunter2", headers={"X-Signature": "hunter2"}
    )
    async with socket_to(local) as (reader, stream):
        stream.write(b"POST /hooks/shop HTTP/1.1\r\nAuthorization : hunter2\r\n\r\n")
        assert await status_from(reader) == 400

    stored = str(await local.query("SELECT * FROM webhook_shop"))
    assert "one" in stored
    assert "refused" in caplog.text
    assert not any(secret in stored + caplog.text for secret in ("hunter2", SECRET))


async def test_the_reply_waits_for_the_write(local, store):
    store.flowing.clear()
    request = asyncio.create_task(local.request({"id": "a"}))
    await store.writing.wait()
    await asyncio.sleep(0.1)
    assert not request.done()
    store.flowing.set()
    assert (await request).status == 200


async def test_a_window_sealed_during_the_write_takes_no_acknowledged_event(local, store):
    await local.send({"id": "a"})
    store.flowing.clear()
    store.writing.clear()
    request = asyncio.create_task(local.send({"id": "late"}))
    await store.writing.wait()
    await local.compactor().run(now=True)
    store.flowing.set()
    await request

    assert len(await keys_in(local.store, "shop/raw/")) == 3
    assert await local.ids("NOT compacted") == ["late"]


async def test_requests_share_segments_and_a_full_batch_does_not_wait(local, store, monkeypatch):
    monkeypatch.setattr(batcher, "BURST_SEGMENTS", 1)
    monkeypatch.setattr(batcher, "FLOOD_REQUESTS", 50)
    local.configure(shop={"flush_interval": "10s"})
    await local.send({"id": "first"})
    async with asyncio.timeout(5):
        await asyncio.gather(*(local.send({"id": number}) for number in range(50)))
    assert store.requests["put"] == 2
    assert len(await local.ids()) == 51


@pytest.mark.parametrize(
    ("rate", "connections", "segments"),
    [(1, 99, 60), (20, 99, 154), (1000, 9999, 154), (math.inf, 1, 154), (math.inf, 32, 380)],
)
def test_a_minute_has_few_segments_unless_a_pool_of_connections_waits(rate, connections, segments):
    batches, rng = [], random.Random(1)

    async def write(batch):
        batches.append(batch)
        await asyncio.sleep(0.05)
        return Outcome.STORED

    async def minute():
        interval = Source(name="shop", auth={"type": "none"}).flush_interval
        batching, free = (
            batcher.Batcher(write, batcher.Buffer(2**30), interval),
            asyncio.Semaphore(connections),
        )
        while seconds() < 60:
            await free.acquire()
            batching.add([event_at(now(), "a")]).add_done_callback(lambda _: free.release())
            await asyncio.sleep(rng.expovariate(rate))
        await batching.drain()

    in_virtual_time(minute())
    assert len(batches) == pytest.approx(segments, rel=0.2)


async def test_a_body_over_the_limit_is_refused_unread(local, store):
    local.configure(shop={"max_body": "1KiB"})
    async with socket_to(local) as (reader, stream):
        stream.write(head(b"", length=10**9))
        assert await status_from(reader) == 413
    async with socket_to(local) as (reader, stream):
        stream.write(b"POST /hooks/shop HTTP/1.1\r\nHost: t\r\nTransfer-Encoding: chunked\r\n\r\n")
        stream.write(b"800\r\n" + b"x" * 0x800 + b"\r\n")
        assert await status_from(reader) == 413
    assert (await local.request(b" " * 1025)).status == 413
    assert (await local.request(b" " * 1024)).status == 200


async def test_a_gigabyte_of_gzipped_zeros_gets_413(local):
    bomb = gzip.compress(bytes(2**25)) * 32
    assert (await local.request(bomb, headers={"Content-Encoding": "gzip"})).status == 413


async def test_a_slow_client_and_one_that_hangs_up_lose_nothing_and_hold_up_nobody(local, store):
    slow, hasty = b'{"id":"slow"}', b'{"id":"hasty"}'
    async with socket_to(local) as (reader, stream):
        stream.write(head(slow, "Expect: 100-continue"))
        assert await status_from(reader) == 100
        for number, byte in enumerate(slow):
            await local.send({"id": f"other{number}"})
            stream.write(bytes([byte]))
        assert await status_from(reader) == 200

    store.flowing.clear()
    store.writing.clear()
    async with socket_to(local) as (_, stream):
        stream.write(head(hasty) + hasty)
        await store.writing.wait()
    store.flowing.set()
    await eventually(lambda: local.ids("event_id = 'hasty'"))
    assert len(await local.ids()) == len(slow) + 2


async def test_a_connection_is_served_again_after_minutes_of_idling(local, store, monkeypatch):
    loop, body = asyncio.get_running_loop(), b"{}"
    real_time = loop.time
    async with socket_to(local) as (reader, stream):
        for idle_seconds in (0, 600):
            monkeypatch.setattr(loop, "time", lambda skip=idle_seconds: real_time() + skip)
            await asyncio.sleep(0.01)
            stream.write(head(body) + body)
            assert await status_from(reader) == 200


async def test_unfinished_requests_cannot_fill_the_memory(local):
    local.configure(shop={"max_body": "512KiB"}, receiver={"max_buffer": "1MiB"})
    await local.start_receiver()
    async with AsyncExitStack() as clients:
        bodies, heads = [], []
        for _ in range(8):
            reader, stream = await clients.enter_async_context(socket_to(local))
            stream.write(head(b"", length=500_000) + bytes(400_000))
            bodies.append(reader)
            await asyncio.sleep(0.02)
        assert [await status_from(reader) for reader in bodies[:6]] == [503] * 6

        for _ in range(3):
            reader, stream = await clients.enter_async_context(socket_to(local))
            stream.write(b"POST /hooks/shop HTTP/1.1\r\n" + (b"A: " + b"a" * 50_000 + b"\r\n") * 15)
            heads.append(reader)
            await asyncio.sleep(0.05)
        assert await heads[0].read() == b""
        await local.send({"id": "a"})


async def test_past_the_connection_limit_the_longest_idle_one_is_closed(local, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    await local.start_receiver()
    async with socket_to(local) as (oldest, _), socket_to(local):
        await local.send({"id": "a"})
        assert await oldest.read() == b""


async def test_a_stalled_source_gets_503_past_its_share_and_leaves_room_for_others(local):
    local.configure(sources={"other": SHOP}, receiver={"max_buffer": "100KiB"})
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    store.flowing.clear()
    held = asyncio.create_task(local.send({"id": "big", "text": "x" * 60_000}))
    await store.writing.wait()

    refused = await local.request({"id": "excess"})
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    other = asyncio.create_task(local.send({"id": "a"}, source="other"))
    await asyncio.sleep(0.1)
    store.flowing.set()
    await asyncio.gather(held, other, local.send({"id": "again"}, source="other"))
    assert await local.ids() == ["big"]


async def test_the_rate_limit_counts_only_authenticated_requests(local):
    local.configure(shop={"rate_limit": 0.01})
    for _ in range(3):
        assert (await local.request({}, headers={"X-Signature": "wrong"})).status == 401
    await local.send({"id": "a"})
    refused = await local.request({"id": "b"})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "100")


async def test_a_sender_that_retries_is_told_to_when_the_store_fails_or_hangs(
    local, store, monkeypatch
):
    monkeypatch.setattr(writer, "TIMEOUT_SECONDS", 0.2)
    store.down = True
    assert (await local.request({"id": "a"})).status == 503
    store.down = False
    store.flowing.clear()
    assert (await local.request({"id": "a"})).status == 503
    assert local.receiver.ready
    assert stats(local).replies == {"unavailable": 2}


async def test_spooled_events_outlast_an_outage_and_a_restart(local):
    local.configure(shop={"on_outage": "spool"})
    store, large = Switchable(local.store), b"\xff" * 100_000
    store.down = True
    async with AsyncExitStack() as first_life:
        await local.start_receiver(store=store, exits=first_life)
        await local.send({"id": "a"}, large, {"id": "a"})
        assert stats(local).replies == {"spooled": 3}
    assert await local.ids() == []

    await local.start_receiver(store=store)
    assert local.receiver.stats().spool_bytes["shop"] > 0
    store.down = False

    async def drained():
        return not list(local.config.receiver.spool.rglob("*.zst"))

    await eventually(drained)
    assert await local.column("SELECT body.size FROM webhook_shop ORDER BY 1") == [len(large), None]


async def test_a_full_spool_answers_503(local):
    local.configure(shop={"on_outage": "spool"}, receiver={"max_spool": "200B"})
    store = Switchable(local.store)
    store.down = True
    await local.start_receiver(store=store)
    assert [(await local.request({"id": id})).status for id in "ab"] == [200, 503]
    assert "max_spool" in stats(local).refusals[-1].reason


async def test_events_are_acknowledged_while_trino_is_down_and_seen_when_it_returns(lakehouse):
    world, trino = lakehouse, lakehouse.document["connections"]["default"]
    world.configure(
        connections={"default": trino | {"url": f"http://127.0.0.1:{free_ports(1)[0]}"}}
    )
    await world.send({"id": "a"})
    assert stats(world).unregistered_windows == 2

    world.receiver = None  # it stays cut off, so it is for the compactor to register the window
    world.configure(connections={"default": trino})
    await world.compactor().run()
    assert await world.ids() == ["a"]


async def test_stopping_writes_and_answers_what_is_held(local):
    store = Switchable(local.store)
    running = AsyncExitStack()
    await local.start_receiver(store=store, exits=running)
    store.flowing.clear()
    request = asyncio.create_task(local.send({"id": "a"}))
    await store.writing.wait()
    asyncio.get_running_loop().call_later(0.2, store.flowing.set)
    await running.aclose()
    await request
    assert await local.ids() == ["a"]


async def test_a_config_with_a_missing_secret_changes_nothing(local, store):
    with pytest.raises(ConfigError, match="NOT_SET"):
        local.configure(
            shop={"id": "$.other"}, sources={"new": SHOP | {"secret": {"env": "NOT_SET"}}}
        )
    await local.send(json.dumps({"id": "a"}))
    assert await local.ids() == ["a"]


async def test_a_write_that_overlaps_a_measurement_of_the_spool_still_counts(tmp_path):
    spool = Spool(tmp_path, 15)
    await asyncio.gather(spool.measure(), spool.add("shop", b"ten bytes."))
    with pytest.raises(StoreUnavailable, match="is full"):
        await spool.add("shop", b"ten bytes.")
    await spool.measure()
    assert spool.bytes_by_source == {"shop": 10}
