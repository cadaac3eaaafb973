"""The typed view on both engines, as a source's shape changes."""
# ruff: noqa: RUF001 (some keys are meant to look like others)

import json
import uuid
from datetime import datetime
from decimal import Decimal

import pytest
from msgspec.structs import replace

from hooklake.shared.errors import QueryError
from hooklake.shared.typed.rules import Rules
from hooklake.signing import sample_body

LINES = {"Content-Type": "application/x-ndjson"}


async def values(world, columns):
    rows = await world.query(f"SELECT event_id, {columns} FROM webhook_shop_typed")
    return {row.pop("event_id"): tuple(row.values()) for row in rows}


@pytest.mark.long_on_trino
async def test_a_change_of_shape_loses_no_value_and_keeps_a_dashboard_working(world):
    world.clock.set("2026-03-01T10:00")
    dashboard = "SELECT sum(amt) FROM webhook_shop_typed"
    await world.send({"id": "merged", "amt": 3})
    await world.merge()
    await world.send({"id": "compacted", "amt": 3})
    await world.compact()
    odd = {"fraction": 2.5, "truth": True, "text": "n/a", "object": {"v": 1}}
    await world.send(*({"id": name, "amt": amt} for name, amt in odd.items()))
    with pytest.raises(QueryError, match=r"^amt has got a fraction"):
        await world.column(dashboard)
    assert len(await world.column("SELECT id FROM webhook_shop_typed")) == 6

    expected = {
        "merged": (3, None),
        "compacted": (3, None),
        "fraction": (2.5, None),
        "truth": (None, "true"),
        "text": (None, "n/a"),
        "object": (None, '{"v":1}'),
    }
    for step in (world.compactor().run, world.compact, world.merge):
        await step()
        assert await world.column(dashboard) == [8.5]
        assert await values(world, "amt, amt__text") == expected
        assert len(await world.query("SELECT * FROM webhook_shop")) == len(expected)


async def test_awkward_keys_give_the_same_values_raw_and_compacted(world):
    events = [
        '"qty":1,"qty":2',
        '"sku":"a","SKU":"b"',
        '"a-b":1,"a_b":2,"a":{"b":3}',
        '"meta":{},"tags":[]',
        '"dt":"mine"',
    ]
    for round in "12":
        await world.send(*(f'{{"id":"{round}{n}",{event}}}' for n, event in enumerate(events)))
        if round == "1":
            state = await world.compact()
    names = ", ".join(f'"{field.name}"' for field in state.schema.live if field.name != "id")
    found = await values(world, names)

    filled = [sorted(each for each in found[f"1{n}"] if each) for n in range(len(events))]
    assert filled == [[1], ["a", "b"], [1, 2, 3], [], ["mine"]]
    assert [found[f"2{n}"] for n in range(len(events))] == [
        found[f"1{n}"] for n in range(len(events))
    ]


@pytest.mark.long_on_trino
async def test_a_rare_field_gets_a_column_and_keys_that_are_data_do_not(world):
    world.configure(shop={"id": None})
    keyed = [json.dumps({"seen": {str(uuid.UUID(int=n * 7**40 % 2**128)): 1}}) for n in range(2000)]
    await world.send(
        "\n".join([*keyed, *['{"n":1}'] * 25_000, '{"n":1,"coupon":"x"}']), headers=LINES
    )
    state = await world.compact()
    assert sorted(field.name for field in state.schema.live) == ["coupon", "n"]
    assert await world.column("SELECT count(coupon) + sum(n) FROM webhook_shop_typed") == [25_002]


@pytest.mark.long_on_trino
async def test_rows_older_than_a_pin_or_than_typing_give_their_values(world):
    world.clock.set("2026-03-01T10:00")
    world.configure(shop={"typed": False})
    event = {"price": "12.50", "at": 1772359200, "n": 1, "tags": ["a"]}
    await world.send({"id": "merged", **event})
    await world.merge()
    await world.send({"id": "compacted", **event})
    await world.compact()

    pins = {
        "price": {"path": "$.price", "type": "decimal(12,2)"},
        "at": {"path": "$.at", "type": "timestamp"},
    }
    world.configure(shop={"typed": True, "columns": pins})
    await world.send({"id": "typed", **event})
    await world.compact()
    await world.send({"id": "raw", **event})
    expected = Decimal("12.50"), datetime.fromisoformat("2026-03-01T10:00Z"), 1, ["a"]
    found = await values(world, 'price, "at", n, tags')
    assert found == dict.fromkeys(["merged", "compacted", "typed", "raw"], expected)


async def test_old_values_decide_the_type_of_a_column_that_there_was_no_room_for(local):
    world = local
    world.configure(shop={"max_columns": 1})
    for amount, step in [(19.99, world.merge), (5.25, world.compact), ("n/a", world.compact)]:
        await world.send({"id": str(amount), "amount": amount})
        await step()
    assert "amount" in (await world.cli("schema", "shop", "--only", "left-out")).out

    world.configure(shop={"max_columns": 10})
    await world.send({"id": "new", "amount": 10})
    assert not (await world.compact()).stale
    totals = "SELECT round(sum(amount), 2) AS sum, max(amount__text) AS odd FROM webhook_shop_typed"
    assert await world.query(totals) == [{"sum": 35.24, "odd": "n/a"}]


@pytest.mark.long_on_trino
async def test_a_pin_is_there_before_any_compactor_and_gives_its_column_back(world):
    world.configure(shop={"columns": {"price": {"path": "$.price", "type": "decimal(4,2)"}}})
    await world.send({"id": "a", "price": "1.50", "n": 1})
    assert await values(world, "price") == {"a": (Decimal("1.50"),)}

    await world.compact()
    for pins, expected in [({"n": {"path": "$.n", "type": "varchar"}}, "1"), ({}, 1)]:
        world.configure(shop={"columns": pins})
        await world.compactor().run()
        assert await values(world, "n") == {"a": (expected,)}


async def test_a_new_field_has_its_column_while_its_window_is_open(local):
    await local.send({"id": "a", "type": "paid", "n": 1})
    assert not (await local.compactor().run()).file_sets
    assert await values(local, "n") == {"a": (1,)}
    assert await local.column("SELECT n FROM webhook_shop__paid") == [1]
    local.store.requests.clear()
    assert (await local.compactor().run()).snapshot.kind == "columns"
    assert set(local.store.requests) == {"get", "list"}


async def test_no_key_breaks_the_view(world):
    keys = [
        "event_ıd",
        "ſku",
        "sku",
        "İd",
        "ǆ",
        "ǅ",
        "straße",
        "strasse",
        "µ",
        "μ",
        "'" * 100,
        "f1",
    ]
    deep = 1
    for step in "abcdefghijk":
        deep = {step * 100: deep}
    event = {key: number for number, key in enumerate(keys)} | {"deep": deep}
    await world.send({"id": "compacted", **event})
    state = await world.compact()
    await world.send({"id": "raw", **event})
    columns = {field.path[0]: f'"{field.name}"' for field in state.schema.live}
    assert columns.keys() == {"id", *keys} - {"'" * 100}
    del columns["id"]
    expected = tuple(event[key] for key in columns)
    assert await values(world, ", ".join(columns.values())) == dict.fromkeys(
        ["compacted", "raw"], expected
    )


@pytest.mark.long_on_trino
async def test_a_column_whose_name_clashes_is_renamed(world):
    await world.send({"id": "a", "customer": "ann", "event_ıd": 1, "sku": 2, "ſku": 3})
    state = await world.compact()
    # Format 1 named each column for its key, whatever Trino made of that.
    fields = tuple(replace(field, name=field.path[0]) for field in state.schema.fields)
    await world.log.commit(
        state, "settings", schema=replace(state.schema, fields=fields, rules=Rules())
    )

    world.configure()
    await world.compactor().run()
    assert await values(world, '"event_ıd_2", sku, "ſku_2"') == {"a": (1, 2, 3)}
    await world.cli("erase", "shop", "--where", "sku = 2", "--yes")
    assert await world.ids() == []


@pytest.mark.long_on_trino
async def test_a_test_event_decides_no_column(world):
    world.configure(shop={"time": "$.created"})
    sample = sample_body(world.config.source("shop"))
    await world.send(sample)
    assert (await world.compact()).schema.live == ()
    await world.send(
        {"id": "real", "created": 1772359200}, sample_body(world.config.source("shop"))
    )
    state = await world.compact()
    assert [(field.name, field.declared) for field in state.schema.live] == [
        ("id", "varchar"),
        ("created", "bigint"),
    ]
    assert await world.column("SELECT sum(created) FROM webhook_shop_typed") == [1772359200]
