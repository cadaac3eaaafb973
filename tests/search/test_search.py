"""Searches of the bucket, against the view's own answers."""

import random
from datetime import UTC, timedelta

import pytest

from hooklake.commands.erase import erase
from hooklake.compactor.parquet import writer
from hooklake.search import history, listing
from hooklake.search.history import event_history
from hooklake.search.listing import list_events
from hooklake.search.terms import Query
from hooklake.shared.format.appender import Appender
from tests.support.stores import keys_in
from tests.support.world import event_at


async def store(world, *events):
    await Appender(world.log, world.clock).append(list(events))


async def every_page(log, query, **options):
    found = []
    while query:
        page = await list_events(log, query, **options)
        assert len({event.event_id for event in page.events}) == len(page.events)
        found += page.events
        query = page.older
    return found


async def history_of(world, event_id):
    return await event_history(world.log, event_id, room=10**6)


@pytest.mark.parametrize("seed", range(3))
async def test_pages_give_what_the_view_does_of_raw_compacted_and_merged_rows(
    local, monkeypatch, seed
):
    monkeypatch.setattr(listing, "PAGE_EVENTS", 7)
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 1)
    rng, ids = random.Random(seed), (f"e{n}" for n in random.Random(seed).sample(range(999), 999))
    local.configure(shop={"typed": False})
    for step in (local.merge, local.compact, local.merge, local.compact, local.compact, None):
        for _ in range(4):
            # The events of a batch share their time, and those from a spool are stored late.
            at = local.clock() - timedelta(hours=rng.choice([0, 0, 30]))
            fields = (
                {"event_type": rng.choice(["a", "b", None]), "key": rng.choice(["a", "k", None])}
                for _ in range(rng.randint(1, 12))
            )
            await store(local, *(event_at(at, next(ids), **each) for each in fields))
        if step:
            await step()
    rows = await local.query("SELECT * FROM webhook_shop ORDER BY received_at DESC, event_id DESC")
    for text in ("", "a", "k", "none", *(row["event_id"] for row in rng.sample(rows, 5))):
        since, before = sorted(row["received_at"] for row in rng.sample(rows, 2))
        matches = [
            row
            for row in rows
            if not text or text in (row["event_id"], row["event_type"], row["key"])
        ]
        between = [row for row in matches if since <= row["received_at"] < before]
        for query, expected in ((Query(text), matches), (Query(text, since, before), between)):
            found = await every_page(local.log, query)
            assert [event.event_id for event in found] == [row["event_id"] for row in expected]


async def test_recent_events_cost_the_same_however_long_the_history(local):
    local.configure(shop={"typed": False})
    costs = []
    for day in range(24):
        await store(local, *(event_at(local.clock(), f"{day}-{n}") for n in range(60)))
        await local.merge()
        local.store.requests.clear()
        await list_events(local.log, Query())
        costs.append(local.store.requests.total())
    assert costs[-1] == costs[3]


async def test_a_search_that_runs_out_of_time_says_how_far_it_got(local):
    await store(local, event := event_at(local.clock(), "a"))
    await local.compact()
    page = await list_events(local.log, Query("a"), seconds=-1)
    assert (page.events, page.coverage.searched_back_to) == (
        [],
        event.received_at.replace(tzinfo=UTC),
    )
    assert [each.event_id for each in await every_page(local.log, page.older)] == ["a"]


async def test_every_delivery_stands_as_the_view_has_it_before_and_after_compaction(local):
    local.configure(shop={"dedup_horizon": "1h", "content_ignores": "$.try"})
    first = event_at(local.clock(), "a", payload='{"n":1,"try":1}')
    await store(local, first)
    await store(local, first)  # The receiver wrote it twice.
    await local.compact()
    await store(local, event_at(local.clock(), "a", payload='{"n":1,"try":2}'))
    await store(local, event_at(local.clock(), "a", payload='{"n":2,"try":3}'))
    local.clock.advance(hours=2)
    await store(local, event_at(local.clock(), "a", payload='{"n":1,"try":4}'))
    standings = ["shown", "hidden as a retry", "hidden as a retry, with other content", "shown"]
    for step in (local.compact, local.merge, local.merge):
        found = await history_of(local, "a")
        assert [each.standing for each in found.deliveries] == standings
        assert found.main.content.text == '{\n  "n": 1,\n  "try": 1\n}'
        assert len(await local.ids()) == standings.count("shown")
        await step()


async def test_an_id_that_every_event_has_gives_its_oldest_deliveries(local, monkeypatch):
    monkeypatch.setattr(history, "MAX_DELIVERIES", 3)
    for number in range(8):
        await store(local, event_at(local.clock(), "same", payload=str(number)))
        if number == 1:
            await local.compact()
    found = await history_of(local, "same")
    assert ([each.content.text for each in found.deliveries], found.omitted) == (["0", "1", "2"], 5)


async def test_an_erased_event_and_its_retry_are_not_found(local):
    await local.send(order := {"id": "a", "customer": "ann"}, {"id": "b"})
    await erase(local.lake, "shop", key="ann", where=None, dry_run=False, yes=True, now=False)
    await local.send(order)
    assert [each.event_id for each in await every_page(local.log, Query())] == ["b"]
    assert (await history_of(local, "a")).deliveries == []


async def test_what_cannot_be_read_is_named_and_the_rest_is_searched(local):
    for event_id, step in (("a", local.merge), ("b", local.compact), ("c", None)):
        await store(local, event_at(local.clock(), event_id))
        if step:
            await step()
    lost = [(await local.log.latest()).files[0].key, (await keys_in(local.store, "shop/raw/"))[-1]]
    for key in lost:
        await local.damage(key, "cut short")
    page = await list_events(local.log, Query())
    assert ([each.event_id for each in page.events], sorted(page.coverage.unreadable)) == (
        ["b"],
        lost,
    )


@pytest.mark.slow
async def test_show_prints_an_event_as_text_and_fails_if_there_is_none(proxied):
    proxied.configure(shop={"id": "header:X-Id"})
    payload = '{"type": "\\u001b[2J", "raw": "\x9b2J", "half": "\\ud800", "amount": 1.50}'
    await proxied.send(payload, payload, headers={"X-Id": "-1"})
    await proxied.send(
        b"\xff" + b"x" * 70_000, headers={"X-Id": "blob", "Content-Type": "image/png"}
    )
    shown = (await proxied.cli("show", "shop", "--", "-1")).out
    assert all(part in shown for part in ("x-id: -1", "raw, hidden as a retry", '"amount": 1.50'))
    assert not {"\x1b", "\x9b"} & set(shown)
    (record,) = (await proxied.cli("show", "shop", "--format", "json", "--", "-1")).records
    assert record["payload"] == payload
    assert [each["duplicate"] for each in record["deliveries"]] == [False, True]
    assert "image/png\n\\xffxxx" in (await proxied.cli("show", "shop", "blob")).out
    assert "no event with the id '1'" in (await proxied.cli("show", "shop", "1", fails=True)).err
