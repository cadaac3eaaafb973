"""On a store that is far away: requests overlap, and one that fails in passing is made again."""

import asyncio
import json
from itertools import count

import pytest

from hooklake.commands import tail
from hooklake.commands.erase import erase
from hooklake.compactor.verify import verify
from hooklake.shared.errors import StoreUnavailable
from hooklake.shared.event import Body
from hooklake.shared.format.appender import Appender
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import MINUTE, window_at
from hooklake.shared.prefetch import overlapped
from tests.support.world import event_at

IDS = [f"{number:02}" for number in range(40)]


async def put_segment(world, at, event_id):
    key = world.log.layout.new_segment(window_at(at, 5 * MINUTE), at)
    payload = json.dumps({"customer": event_id})
    await world.store.put(
        key, encode_segment([event_at(at, event_id, key=event_id, payload=payload)])
    )


async def quiet_hours(world):
    world.clock.set("2026-03-01T10:00")
    await overlapped(lambda id: put_segment(world, world.clock() - int(id) * 5 * MINUTE, id), IDS)
    world.clock.advance(minutes=6)


async def problems(world):
    return [problem async for problem in verify(world.log, world.publisher)]


async def test_each_segment_is_fetched_once_and_many_at_a_time(proxied, proxy):
    await quiet_hours(proxied)
    proxy.delay_seconds = 0.05
    for command in (proxied.ids, proxied.compactor().run, lambda: problems(proxied)):
        proxy.counts()
        await command()
        fetched = [each for each in proxy.requests if ".zst" in each.target.partition("?")[0]]
        assert len(fetched) == len(IDS)
        assert proxy.most_waiting >= 8
        assert len(proxy.requests) < 2.5 * len(IDS)


async def test_the_blobs_of_a_batch_are_written_together(proxied, proxy):
    proxy.delay_seconds = 0.05
    bodies = [Body(inline=each.encode() * 40_000) for each in IDS]
    events = [
        event_at(proxied.clock(), id, body=body) for id, body in zip(IDS, bodies, strict=True)
    ]
    await Appender(proxied.log, proxied.clock).append(events)
    assert proxy.most_waiting >= 8
    assert await proxied.ids("body.size = 80000") == IDS


async def test_a_reply_that_is_cut_short_is_asked_for_again(proxied, proxy):
    await quiet_hours(proxied)
    tries = {}
    proxy.cuts = lambda request: (
        request.method == "GET" and next(tries.setdefault(request.target, count())) % 4 == 0
    )
    assert await proxied.ids() == IDS
    await erase(proxied.lake, "shop", key="00", where=None, dry_run=False, yes=True, now=True)
    assert await proxied.ids("compacted") == IDS[1:]
    assert await problems(proxied) == []

    proxy.cuts = lambda request: True
    with pytest.raises(StoreUnavailable):
        await proxied.store.get("shop/seal")


async def test_writes_suit_object_lock_older_minio_and_r2(proxied, proxy):
    """The first two want Content-MD5, and the last refuses a quick second write to a key."""
    writes = count()

    def answer(request):
        if request.method in ("PUT", "POST") and "content-md5" not in request.headers:
            return "400 Bad Request"
        return "429 Too Many Requests" if request.method == "PUT" and next(writes) == 1 else None

    proxy.answer = answer
    etag = await proxied.store.swap("key", b"first", expected=None)
    await proxied.store.swap("key", b"second", expected=etag)
    assert (await proxied.store.get("key")).body == b"second"
    await proxied.store.delete(["key"])
    assert proxy.counts() == {"PUT": 3, "GET": 1, "POST": 1}


async def test_a_pass_reads_the_erasure_list_only_when_it_has_changed(proxied, proxy):
    await quiet_hours(proxied)
    await erase(proxied.lake, "shop", key="00", where=None, dry_run=False, yes=True, now=False)
    for event_id in "ab":
        await put_segment(proxied, proxied.clock(), event_id)
        proxy.counts()
        await proxied.compact()
    assert [each.target for each in proxy.requests if "/erased/c" in each.target] == []
    assert await proxied.ids("compacted AND event_id >= 'a'") == ["a", "b"]


async def test_tail_finds_a_segment_that_lands_behind_newer_ones(local, monkeypatch):
    for name, value in {"POLL_SECONDS": 0.01, "SWEEP_SECONDS": 0.2, "OVERLAPPING_POLLS": 1}.items():
        monkeypatch.setattr(tail, name, value)
    monkeypatch.setattr(tail, "note", lambda _: following.set())
    local.clock.set("2026-03-01T10:03")
    following, events = asyncio.Event(), tail.follow(local.log)
    first = asyncio.ensure_future(anext(events))
    await following.wait()
    await put_segment(local, local.clock(), "newer")
    assert (await first).event_id == "newer"
    for event_id in ("lagging", "lagging more"):
        await put_segment(local, local.clock() - len(event_id) * MINUTE / 5, event_id)
        assert (await anext(events)).event_id == event_id
    await events.aclose()
