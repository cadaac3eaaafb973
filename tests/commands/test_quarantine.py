"""What a wrong secret refused, from the 401 to `admit`, `erase` and expiry."""

import asyncio
import json
import random
import time
from contextlib import AsyncExitStack

import msgspec
import pytest

from hooklake.commands.admit import admit
from hooklake.commands.erase import erase
from hooklake.receiver.quarantine import writer
from hooklake.shared.errors import ConfigError, InputError, StoreUnavailable
from hooklake.shared.format.quarantine import Quarantine, Record
from tests.support.stores import Switchable, keys_in
from tests.support.world import SECRET, SHOP, eventually, signature

pytestmark = pytest.mark.real_time

MISTYPED = {"secret": "mistyped", "quarantine": "1MiB"}


@pytest.fixture(autouse=True)
def _quick_writes(monkeypatch):
    monkeypatch.setattr(writer, "GATHER_SECONDS", 0.02)


async def refuse(world, *bodies, earlier=0, **options):
    """Post each, and return once the quarantine has them and so many earlier ones."""
    for body in bodies:
        assert (await world.request(body, **options)).status == 401

    async def has_them_all():
        return world.receiver.stats().sources["shop"].quarantined == earlier + len(bodies)

    await eventually(has_them_all, seconds=10)


async def stored_bytes(world, prefix=""):
    keys = await keys_in(world.store, prefix)
    return b"".join([(await world.store.get(key)).body for key in keys])


async def correct_and_admit(world, **options):
    world.configure(shop={"secret": SECRET})
    await admit(world.lake, "shop", discard=options.get("discard", False))


@pytest.mark.slow
@pytest.mark.long_on_trino
async def test_each_real_event_is_admitted_once_and_no_forged_one(world):
    world.configure(shop=MISTYPED)
    receiver, compactor = (
        await world.start_process("receiver"),
        await world.start_process("compactor"),
    )
    real = [{"id": f"real-{number:02}", "amount": number} for number in range(30)]
    requests = [(json.dumps(event), SECRET) for event in [*real, real[0], {"no": "id"}]]
    requests += [(json.dumps({"id": f"forged-{number}"}), "guess") for number in range(30)]
    requests += [(json.dumps({"id": "real-07", "amount": -1}), "guess")]
    random.Random(1).shuffle(requests)
    started = time.time()
    for body, secret in requests:
        headers = {"X-Signature": signature(body.encode(), secret)}
        assert (await world.request(body, headers=headers, url=receiver.url)).status == 401
    assert await world.ids() == []
    assert "Admitted 0 events" in (await world.cli("admit", "shop")).out
    refused_until = time.time()

    receiver.path.write_text(receiver.path.read_text().replace("mistyped", SECRET))
    world.configure(shop={"secret": SECRET})

    async def is_retry_taken():
        return (await world.request(real[1], url=receiver.url)).status == 200

    await eventually(is_retry_taken)
    first, second = await world.cli("admit", "shop"), await world.cli("admit", "shop")
    assert "Admitted 30 events" in first.out
    assert "Admitted 0 events" in second.out
    assert "Kept 31 requests that did not pass" in second.out

    async def check():
        rows = await world.query("SELECT payload, received_at FROM webhook_shop ORDER BY event_id")
        assert [json.loads(row["payload"]) for row in rows] == [{"no": "id"}, *real]
        late = [row for row in rows if not started < row["received_at"].timestamp() < refused_until]
        assert [json.loads(row["payload"]) for row in late] == [real[1]]

    await check()
    await world.send(*real[:5], url=receiver.url)
    await world.cli("compact", "--now")
    await check()
    await world.cli("verify")
    assert "Discarded 31" in (await world.cli("admit", "shop", "--discard")).out
    assert "is empty" in (await world.cli("admit", "shop")).out
    assert "error" not in compactor.log.read_text()


async def test_admit_that_dies_before_it_clears_the_quarantine_repeats_nothing(local, monkeypatch):
    local.configure(shop=MISTYPED | {"id": None, "dedup_horizon": "1h"})
    await refuse(local, {"n": 1}, {"n": 1}, {"n": 2})

    async def fail(*_):
        raise StoreUnavailable("killed")

    with monkeypatch.context() as patch:
        patch.setattr(Quarantine, "remove", fail)
        with pytest.raises(StoreUnavailable):
            await correct_and_admit(local)
    local.clock.advance(days=2)
    await correct_and_admit(local)
    assert sorted(await local.column("SELECT payload FROM webhook_shop")) == [
        '{"n": 1}',
        '{"n": 1}',
        '{"n": 2}',
    ]
    assert await keys_in(local.store, "shop/quarantine/") == []


async def test_a_flood_costs_few_writes_and_two_receivers_stay_within_the_size(local, monkeypatch):
    monkeypatch.setattr(writer, "BURST_WRITES", 3)
    local.configure(shop={"quarantine": "200KiB"})
    forged, urls, receivers = {"X-Signature": "sha256=00"}, [], []
    async with AsyncExitStack() as running:
        for _ in range(2):
            receivers.append(await local.start_receiver(exits=running))
            urls.append(local.url)
        for wave in range(20):
            flood = (local.request("x" * 500, headers=forged, url=urls[n % 2]) for n in range(50))
            assert {reply.status for reply in await asyncio.gather(*flood)} == {401}
            await local.send({"id": wave}, url=urls[0])
    assert 150 * 1024 < len(await stored_bytes(local, "shop/quarantine/")) <= 200 * 1024
    # Each receiver has its burst and a last write, and any of those may lose a race once.
    assert local.store.requests["swap"] <= 2 * (3 + 1) * 2
    stats = [each.stats().sources["shop"] for each in receivers]
    assert sum(each.quarantined + each.not_quarantined for each in stats) == 1000


async def test_no_reply_waits_for_the_quarantine_which_is_written_after_an_outage(local):
    local.configure(shop=MISTYPED)
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    store.down = True
    assert (await local.request({"id": "a"})).status == 401
    await asyncio.sleep(0.2)
    store.down = False
    local.configure(shop={"secret": SECRET})
    await eventually(lambda: keys_in(local.store, "shop/quarantine/"), seconds=10)
    await correct_and_admit(local)
    assert await local.ids() == ["a"]


async def test_no_token_password_or_redacted_value_can_be_read_in_the_bucket(local, capsys):
    token = {"type": "token", "from": "header:X-Key | query:key | path"}
    local.configure(
        shop=MISTYPED | {"auth": [SHOP["auth"], token], "redact": "$.card", "keep_headers": "X-*"}
    )
    headers = {
        "Authorization": "Basic hunter2",
        "Cookie": "hunter2",
        "X-Key": "hunter2",
        "X-Shop": "kept",
    }
    await refuse(local, {"id": "plain"}, {"id": "private", "card": "hunter2"}, headers=headers)
    body = b'{"id": "in the url"}'
    url, signed = f"{local.url}/hooks/shop/hunter2?key=hunter2", {"X-Signature": signature(body)}
    async with local.session.post(url, data=body, headers=signed) as reply:
        assert reply.status == 401
    assert (
        await local.request({"id": "unsigned"}, headers={"X-Signature": None, "X-Key": "x"})
    ).status == 401
    await refuse(local, {"id": "last"}, earlier=3)
    assert b"hunter2" not in await stored_bytes(local)

    spool, local.receiver = local.config.receiver.spool, None
    local.configure(receiver={"spool": "on-another-machine"})
    await correct_and_admit(local, discard=True)
    assert "Kept 1 request that cannot be read here" in capsys.readouterr().out
    assert await local.ids() == ["in the url", "last", "plain"]
    local.configure(receiver={"spool": str(spool)})
    await correct_and_admit(local)
    (row,) = await local.query(
        "SELECT payload, headers FROM webhook_shop WHERE event_id = 'private'"
    )
    assert row == {
        "payload": '{"id": "private", "card": "[redacted]"}',
        "headers": {"x-shop": "kept"},
    }


async def test_a_source_that_takes_only_tokens_has_no_quarantine(local):
    with pytest.raises(ConfigError, match="a token or password is never kept"):
        local.configure(shop={"auth": {"type": "basic"}, "quarantine": "1MiB"})


async def test_requests_are_kept_for_three_days_even_once_the_quarantine_is_off(local):
    local.configure(shop=MISTYPED)
    await refuse(local, {"id": "a"})
    local.configure(shop={"quarantine": None})
    local.clock.advance(days=3, minutes=-1)
    await local.compactor().run()
    assert await keys_in(local.store, "shop/quarantine/")
    local.clock.advance(minutes=61)
    await local.compactor().run()
    assert await keys_in(local.store, "shop/quarantine/") == []


@pytest.mark.long_on_trino
@pytest.mark.parametrize(
    ("key", "where"),
    [
        ("ann", None),
        (None, "email = 'ann@example.com'"),
        (None, "payload LIKE '%ann@%' AND dt > '2020' AND received_at > TIMESTAMP '2020-01-01'"),
    ],
)
@pytest.mark.parametrize("is_stored_too", [True, False])
async def test_erase_takes_what_matches_out_of_the_quarantine(world, key, where, is_stored_too):
    def order(event_id, name):
        return {"id": event_id, "customer": name, "email": f"{name}@example.com"}

    await world.send(order("stored", "bob"), *[order("hers", "ann")] * is_stored_too)
    await world.compactor().run(now=True)
    world.configure(shop=MISTYPED)
    # A stranger's request that matches must not erase the event whose id it has taken.
    await refuse(
        world,
        order("a", "ann"),
        order("b", "bob"),
        order("stored", "bob") | {"email": "ann@example.com"} if where else order("c", "ann"),
    )
    options = {"key": key, "where": where, "yes": True, "now": True}
    await erase(world.lake, "shop", dry_run=True, **options)
    assert b"ann@" in await stored_bytes(world, "shop/quarantine/")
    await erase(world.lake, "shop", dry_run=False, **options)
    assert b"ann@" not in await stored_bytes(world, "shop/quarantine/")
    await correct_and_admit(world)
    assert await world.ids() == ["b", "stored"]


async def test_erase_says_what_it_cannot_search_and_keeps_out_what_was_on_its_way(local, capsys):
    await local.send({"id": "stored", "customer": "ann"})
    local.configure(shop=MISTYPED | {"redact": "$.card"})
    await refuse(local, {"id": "a", "customer": "ann"}, {"id": "b", "customer": "bob", "card": 1})
    on_its_way = {
        key: (await local.store.get(key)).body
        for key in await keys_in(local.store, "shop/quarantine/")
    }
    spool, local.receiver = local.config.receiver.spool, None
    local.configure(receiver={"spool": "on-another-machine"})
    options = {"where": None, "dry_run": False, "yes": True, "now": False}
    with pytest.raises(InputError, match="1 quarantined request cannot be searched here"):
        await erase(local.lake, "shop", key="nobody", **options)
    await erase(local.lake, "shop", key="ann", **options)
    assert "and 1 quarantined request that cannot be searched here" in capsys.readouterr().out
    assert await keys_in(local.store, "shop/quarantine/") == []

    for key, body in on_its_way.items():
        await local.store.put(key, body)
    local.configure(receiver={"spool": str(spool)})
    await correct_and_admit(local)
    assert await local.ids() == ["b"]


@pytest.mark.long
async def test_no_odd_value_makes_erase_give_up_on_the_rest(lakehouse):
    await lakehouse.send({"id": "stored", "n": 1, "code": "1"})
    await lakehouse.compactor().run(now=True)
    lakehouse.configure(shop=MISTYPED)
    await refuse(
        lakehouse,
        {"id": "a", "n": 7},
        {"id": "b", "code": "7"},
        {"id": "odd", "n": 0.5, "code": "x"},
    )
    where = "n > 6 OR CAST(json_extract_scalar(payload, '$.code') AS integer) = 7"
    await erase(lakehouse.lake, "shop", key=None, where=where, dry_run=False, yes=True, now=False)
    await correct_and_admit(lakehouse)
    assert await lakehouse.ids() == ["odd", "stored"]


async def test_an_object_in_the_documented_format_is_admitted_beside_a_damaged_one(local, capsys):
    body, encode = b'{"id": "a"}', msgspec.msgpack.encode
    request = encode(["POST", b"", [[b"X-Signature", signature(body).encode()]], body])
    prefix = f"shop/quarantine/{local.clock():%Y-%m-%dT%H}"
    await local.store.put(f"{prefix}-00000001", encode([[time.time(), request, None]]))
    await local.store.put(f"{prefix}-00000002", b"cut sho")
    await correct_and_admit(local)
    assert await local.ids() == ["a"]
    assert "Kept 1 request that cannot be read here" in capsys.readouterr().out


async def test_a_request_that_does_not_fit_leaves_the_room_to_later_ones(local):
    quarantine, small = Quarantine(local.log), Record(0, b"small")
    assert await quarantine.add([Record(0, b"x" * 1000), small], limit_bytes=1000) == 1
    assert [await quarantine.read(key) for key, _ in await quarantine.objects()] == [[small]]
