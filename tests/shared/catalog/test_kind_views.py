"""The view of each kind, and that of its latest state, on both engines."""

import asyncio
import json
from base64 import b64encode
from contextlib import suppress
from itertools import count

import pytest

from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.errors import ConfigError, EngineUnavailable, QueryError
from tests.support.kinds import assert_views_match_payloads
from tests.support.traces import holders_of

ORDERS = {"kind": "{kind}.*", "root": "$.order", "entity": "$.order.id", "epochs": ["*_at"]}


def order(number, **changes):
    line = {"sku": "Tèa", "n": number, "at": "2026-03-01 10:00:00", "tags": ["a"]}
    line |= {"taxes": [{"rate": 0.19}, None], "from": {"city": "Oslo"}}
    fields = {"id": number, "amount": 5, "gift": False, "paid_at": 1772359200, "due_at": None}
    fields |= {"made": "2026-03-01T11:00:00.25+01:00", "lines": [line, None, {}]}
    return {"id": f"o{number}", "type": "order.paid", "order": fields | changes}


def refund(number):
    return {"id": f"r{number}", "type": "refund.made", "amount": 0.5, "why": "late", "ids": [1]}


@pytest.mark.long_on_trino
async def test_every_value_is_the_payloads_raw_compacted_and_merged(world):
    world.configure(shop=ORDERS)
    await world.send(order(1), refund(1), {"id": "no kind"}, b"<no JSON")
    await world.merge()
    changed = {"amount": 2.5, "gift": "yes", "due_at": "2026-03-02T00:00:00Z"}
    await world.send(order(2, **changed, lines=[{"n": "two", "new": True}]), refund(2))
    await world.compact()
    await world.send(order(3, lines=[]), order(3), order(4, lines=[7]), order(5), refund(3))
    state = await world.compactor().run()
    assert await assert_views_match_payloads(world) == {"order": 5, "refund": 3}
    names = {field.name for field in state.schema.kinds[0].live}
    assert names >= {"gift__text", "lines__text", "n__text", "new", "from__city", "rate"}

    lines = "FROM webhook_shop__order o CROSS JOIN UNNEST(lines) AS l"
    totals = f"SELECT sum(o.amount) AS amount, sum(l.n) AS n, max(l.at - made) AS took {lines}"
    (before,) = await world.query(totals)
    assert (before["amount"], before["n"], before["took"].total_seconds()) == (32.5, 6, -0.25)
    await world.merge()
    assert await world.query(totals) == [before]


@pytest.mark.long_on_trino
@pytest.mark.parametrize("kind", ["header:X-Topic", "$.no | $.type"])
async def test_a_new_rule_for_kinds_applies_to_what_is_stored(world, kind):
    world.configure(shop={"keep_headers": ["X-Topic"]} | ORDERS)
    await world.send(order(1), headers={"X-Topic": "order.paid"})
    await world.merge()
    world.configure(shop={"kind": kind, "keep_headers": None})
    await world.send(order(2), headers={"X-Topic": "order.paid"})
    # A service takes a stale history a step at a time, and shows it in between.
    for _ in range(2):
        await world.compactor().run(wait=False)
        assert await assert_views_match_payloads(world) == {"order_paid": 2}
    with pytest.raises(QueryError, match="webhook_shop__order"):
        await world.ids(view="webhook_shop__order")


@pytest.mark.long_on_trino
async def test_a_fraction_fails_only_its_own_column_until_the_next_pass(world):
    world.configure(shop=ORDERS)
    await world.send(order(1), refund(1))
    await world.compact()
    await world.send(refund(2) | {"order": {"amount": 0.5}})
    total = "SELECT sum(amount) FROM webhook_shop__order WHERE amount > 0"
    assert await world.column(total) == [5]
    await world.send(order(2, amount=2.5))
    with pytest.raises(QueryError, match=r"^amount has got a fraction"):
        await world.column(total)
    await world.compactor().run()
    assert await world.column(total) == [7.5]


async def test_erasing_a_kinds_only_event_takes_its_view_and_its_name(local):
    world = local
    world.configure(shop={"segment_retention": "0s"})
    await world.send(
        {"id": "a", "type": "ann_left", "customer": "x"},
        {"id": "b", "type": "paid", "customer": "x", "l": [{"ann_had": 1, "ann_null": None}]},
        {"id": "c", "type": "paid", "l": [{"n": 1}]},
    )
    await world.compact()
    world.clock.offset *= 0
    await world.cli("erase", "shop", "--key", "x", "--yes", "--now")
    assert await holders_of(world.store, "ann_") == []
    assert await world.column("SELECT l FROM webhook_shop__paid") == [[{"n": 1}]]


def stripe(event_id, type_, status, created=1772359200):
    invoice = {"id": event_id[0], "object": "invoice", "status": status, "created": created}
    return {"id": event_id, "type": type_, "created": created, "data": {"object": invoice}}


async def test_the_latest_state_follows_time_then_the_presets_stages_then_arrival(world):
    world.configure(
        sources={"shop": {"preset": "stripe", "auth": {"type": "none"}, "flush_interval": "1ms"}}
    )
    life = [("invoice.created", "draft"), ("invoice.finalized", "open"), ("invoice.paid", "paid")]
    events = [stripe(f"a{n}", *step) for n, step in enumerate(life)]
    events += [stripe(f"b{n}", *step) for n, step in enumerate(reversed(life))]
    events += [stripe("c0", "invoice.deleted", "gone"), stripe("c1", "invoice.paid", "paid")]
    events += [stripe("d0", "invoice.updated", "new", 1772359201), stripe("d1", *life[2])]
    events += [stripe(f"e{n}", "invoice.updated", f"try {n}") for n in range(3)]
    await world.send(*events)
    for step in (world.compactor().run, world.compact):
        await step()
        latest = await world.column("SELECT status FROM webhook_shop__invoice__latest ORDER BY id")
        assert latest == ["paid", "paid", "gone", "new", "try 2"]


async def test_imported_events_of_one_second_keep_their_stages_and_their_order(local):
    local.configure(sources={"shop": {"preset": "stripe", "auth": {"type": "none"}}})
    events = [stripe("a0", "invoice.paid", "paid"), stripe("a1", "invoice.created", "draft")]
    events += [stripe(f"b{9 - n}", "invoice.updated", f"try {n}") for n in range(3)]
    (local.directory / "past.jsonl").write_text("\n".join(map(json.dumps, events)))
    await local.cli("import", "shop", "past.jsonl")
    latest = await local.column("SELECT status FROM webhook_shop__invoice__latest ORDER BY id")
    assert latest == ["paid", "try 2"]


async def test_the_presets_of_github_and_shopify_give_kinds_and_entities(local):
    open_ = {"auth": {"type": "none"}, "flush_interval": "1ms"}
    local.configure(sources={name: open_ | {"preset": name} for name in ("github", "shopify")})
    for number, (action, hour) in enumerate([("closed", 11), ("edited", 10), ("opened", 11)]):
        issue = {"id": 1, "title": action, "updated_at": f"2026-03-01T{hour}:00:00Z", "a_url": "x"}
        headers = {"X-GitHub-Event": "issues", "X-GitHub-Delivery": str(number)}
        await local.send({"action": action, "issue": issue}, source="github", headers=headers)
    for topic in ("orders/paid", "orders/create"):
        headers = {"X-Shopify-Topic": topic, "X-Shopify-Triggered-At": "2026-03-01T10:00:00Z"}
        await local.send({"id": 1, "note": topic}, source="shopify", headers=headers)
    for source in ("github", "shopify"):
        await local.compact(source)
    (row,) = await local.query("SELECT * FROM webhook_github__issues__latest")
    assert (row["title"], "a_url" in row) == ("closed", False)
    assert await local.column("SELECT note FROM webhook_shopify__orders__latest") == ["orders/paid"]


async def test_schema_lists_kinds_their_columns_and_what_has_none(local):
    local.configure(shop=ORDERS | {"exclude": ["why"]})
    await local.send(order(1), refund(1), {"id": "a", "type": "20270102.x"})
    await local.compact()

    async def listed(*arguments):
        return (await local.cli("schema", "shop", *arguments, "--format", "json")).records

    kinds = {each["kind"]: each for each in await listed("--only", "kinds")}
    assert kinds["order"]["latest"] == "webhook_shop__order__latest"
    assert (kinds["refund"]["events"], kinds["refund"]["latest"]) == (1, None)
    assert "looks like data" in kinds["20270102"]["no_view_because"]
    columns = {each["name"]: each["type"] for each in await listed("order")}
    assert columns["lines.at"] == columns["paid_at"] == "timestamp(6) with time zone"
    text = (await local.cli("schema", "shop")).out
    assert "webhook_shop__refund" in text
    assert "$.why" in text.partition("only in payload")[-1]


async def test_a_time_filter_gives_one_answer_in_any_zone_and_reaches_the_files_in_utc(lakehouse):
    world = lakehouse
    world.configure(shop=ORDERS | {"time": "$.order.paid_at"})
    hours = [-9, -1, 0, 1, 9]
    await world.send(*(order(at, paid_at=1772359200 + 3600 * at) for at in hours))
    await world.compact()
    around = "BETWEEN TIMESTAMP '2026-03-01 09:30 UTC' AND TIMESTAMP '2026-03-01 10:30 UTC'"
    queries = [
        f"SELECT event_id FROM webhook_shop WHERE compacted AND event_time {around}",
        f"SELECT event_id FROM webhook_shop__order WHERE compacted AND paid_at {around}",
    ]
    trino = world.lake.engines["default"]
    for zone in ("UTC", "Europe/Berlin", "America/Los_Angeles"):
        with trino.cursor() as cursor:
            cursor.execute(f"SET TIME ZONE '{zone}'").fetchall()
            assert cursor.execute(" UNION ALL ".join(queries)).fetchall() == [["o0"], ["o0"]]
    for query in queries:
        (plan,) = await world.column(f"EXPLAIN {query}")
        assert "TIMESTAMP '2026-03-01 09:30:00.000000'" in plan
        assert "timezone" not in plan
        assert ":= payload:" not in plan


async def test_a_swap_with_no_new_field_takes_no_more_statements_for_more_kinds(lakehouse):
    world, ids, counts = lakehouse, count(), []
    world.clock.set("2026-03-01T10:00")
    for kinds in ("a", "abcd"):
        for _ in range(2):
            await world.send(*({"id": next(ids), "type": kind} for kind in kinds))
            statements = world.record_statements()
            await world.compact()
        counts.append(sum("partition" not in each for each in statements))
    assert counts[0] == counts[1]
    names = await world.column("SHOW TABLES")
    comments = await Metastore(world.lake.engines["default"]).comments(names)
    assert {name for name in comments if "do not query" not in comments[name]} == {
        "webhook_shop",
        "webhook_shop_typed",
        *(f"webhook_shop__{kind}" for kind in "abcd"),
    }
    assert comments["webhook_shop__a"].startswith("Each a event of the source shop")


async def test_a_dropped_view_comes_back_and_a_users_own_is_left_alone(lakehouse):
    world = lakehouse
    await world.send({"id": "a", "type": "a"}, {"id": "b", "type": "b"})
    await world.query("CREATE VIEW webhook_shop__b AS SELECT 'mine' AS event_id")
    state = await world.compact()
    assert (await world.publisher.audit(state))[0].endswith(": webhook_shop__b")
    world.configure()
    for _ in range(2):
        await world.compactor().run()
        with pytest.raises(ConfigError, match="webhook_shop__b exists and is not Hooklake's"):
            world.compactor().check_views()
    await world.query("ALTER VIEW webhook_shop__b RENAME TO mine")
    await world.compactor().run()
    assert await world.ids(view="webhook_shop__b") == ["b"]

    await world.query("DROP VIEW webhook_shop__a")
    world.configure()
    await world.compactor().run()
    assert await world.ids(view="webhook_shop__a") == ["a"]
    await world.query("DROP VIEW webhook_shop__b")
    await world.query("ALTER VIEW mine RENAME TO webhook_shop__b")
    await world.publisher.drop()
    assert await world.column("SHOW TABLES") == ["webhook_shop__b"]
    assert await world.ids(view="webhook_shop__b") == ["mine"]


@pytest.mark.long
async def test_no_sum_is_short_wherever_a_publish_stops(lakehouse):
    """The column widens into a new bank, while its old view still reads the old slot."""
    world, allowed = lakehouse, 0
    await world.send({"id": "a", "type": "k", "n": 1})
    await world.compact()
    await world.send({"id": "b", "type": "k", "n": 2}, {"id": "c", "type": "k", "n": 0.5})

    async def one_view_a_pass(sql, execute):
        nonlocal allowed
        if " VIEW " in sql and (allowed := allowed - 1) < 0:
            raise EngineUnavailable("stopped")
        return await execute(sql)

    world.intercept(one_view_a_pass)
    world.clock.advance(minutes=6)
    answers = []
    while not answers or not world.compactor().published:
        allowed = 1
        with suppress(EngineUnavailable):
            await world.compactor().run()
        total = world.column("SELECT sum(n) FROM webhook_shop__k")
        answers += map(str, await asyncio.gather(total, return_exceptions=True))
    assert {answer.partition(":")[0] for answer in answers} == {"n has got a fraction", "[3.5]"}


@pytest.mark.long
async def test_the_widest_view_fits_glue_and_its_longest_list_compiles(lakehouse):
    world = lakehouse
    world.configure(shop={"epochs": ["*"], "max_columns": 0})
    lists = {"l": [{f"m{number}": 1772359200 for number in range(100)}]}
    wide = {
        f"{outer}{'é' * 70}": {f"{'é' * 70}{inner}": 1 for inner in range(100)} for outer in "abcd"
    }
    await world.send({"id": "a", "type": "k", "customer": "x", **lists})
    await world.compactor().run()
    await world.send({"id": "b", "type": "k", **wide})
    await world.compactor().run()
    world.compactor().check_views()
    # Trino stores a view as JSON, with each column's name and type, in base64.
    view = "webhook_shop__k__latest"
    (text,) = await world.column(f"SHOW CREATE VIEW {view}")
    columns = [
        {"name": each["Column"], "type": each["Type"]}
        for each in await world.query(f"DESCRIBE {view}")
    ]
    stored = b64encode(json.dumps([text, columns], ensure_ascii=False).encode())
    assert 250_000 < len(stored) < 409_600
    assert await world.column("SELECT year(l[1].m99) FROM webhook_shop__k__latest") == [2026]
