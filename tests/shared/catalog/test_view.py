"""What the view shows, on both engines: raw, compacted and merged."""

import json
import re
from datetime import datetime
from itertools import count

import pytest
from xxhash import xxh64_intdigest

from hooklake.shared.catalog import view
from hooklake.shared.catalog.view import RowsQuery
from hooklake.shared.format.columns import VIEW_COLUMNS
from hooklake.shared.format.log import SourceLog
from hooklake.shared.store.directory import DirectoryStore
from tests.support.servers import ROOT

VALUES = "event_id, event_type, key, received_at, event_time, payload, headers, body, problem"
XXH64_PRIMES = (
    0x9E3779B185EBCA87,
    0xC2B2AE3D27D4EB4F,
    0x165667B19E3779F9,
    0x85EBCA77C2B2AE63,
    0x27D4EB2F165667C5,
)
PLACE = "window_start, dt, hour, minute"


async def test_an_event_is_the_same_row_raw_compacted_and_merged(world):
    world.clock.set("2026-03-01T10:57:30")
    world.configure(shop={"time": "$.at", "keep_headers": ["X-Tenant"]})
    body = '{"id": "a", "type":"paid", "customer":"Zoë", "at":"2026-02-03T04:05:06.123456+01:00"}'
    await world.send(body, headers={"X-Tenant": "one", "X-Other": "dropped"})
    select = f"SELECT {VALUES}, {PLACE} FROM webhook_shop"
    progress = "SELECT compacted, commit_id FROM webhook_shop"

    (raw,) = await world.query(select)
    assert raw | {"received_at": None} == {
        "event_id": "a",
        "event_type": "paid",
        "key": "Zoë",
        "received_at": None,
        "event_time": datetime.fromisoformat("2026-02-03T03:05:06.123456Z"),
        "payload": body,
        "headers": {"x-tenant": "one"},
        "body": None,
        "problem": None,
        "window_start": datetime.fromisoformat("2026-03-01T10:55Z"),
        "dt": "2026-03-01",
        "hour": "10",
        "minute": "55",
    }
    assert await world.query(progress) == [{"compacted": False, "commit_id": None}]

    for step in (world.compact, world.merge):
        state = await step()
        assert await world.query(select) == [raw]
        assert await world.query(progress) == [{"compacted": True, "commit_id": 2}]
    assert (len(state.windows), len(state.parts)) == (0, 1)
    assert list((await world.query("SELECT * FROM webhook_shop"))[0]) == VIEW_COLUMNS


async def test_the_first_copy_wins_at_every_moment(world):
    world.clock.set("2026-03-01T10:59:59")
    await world.send({"id": "a", "attempt": 1}, {"id": "a", "attempt": 2})
    world.clock.set("2026-03-01T11:00:01")
    await world.start_receiver()

    async def shown():
        payloads = await world.column("SELECT payload FROM webhook_shop WHERE event_id = 'a'")
        return [json.loads(payload)["attempt"] for payload in payloads]

    await world.send({"id": "a", "attempt": 3})
    assert await shown() == [1]
    world.clock.set("2026-03-01T11:01:00")
    state = await world.compactor().run()
    assert (len(state.windows), await shown()) == (1, [1])
    await world.compact()
    assert await shown() == [1]

    await world.merge()
    await world.send({"id": "a", "attempt": 4}, {"id": "b"})
    assert await shown() == [1]
    world.configure()  # a compactor that has to read the ids back
    state = await world.compact()
    assert await world.ids() == ["a", "b"]
    assert sum(file.duplicates for file in state.files) == 3


@pytest.mark.long_on_trino
async def test_an_id_is_free_again_past_the_horizon(world):
    world.configure(shop={"dedup_horizon": "1h"})
    for moment in ("10:04:59", "11:04:58", "12:10:00"):
        world.clock.set(f"2026-03-01T{moment}")
        await world.send({"id": "a"})
    windows = "SELECT hour || minute FROM webhook_shop ORDER BY 1"

    assert await world.column(windows) == ["1000", "1210"]
    await world.compactor().run()
    assert await world.column(windows) == ["1000", "1210"]
    await world.compact()
    assert await world.column(windows) == ["1000", "1210"]


@pytest.mark.long_on_trino
async def test_a_source_with_nothing_to_show_gives_no_rows(world):
    world.clock.set("2026-03-01T10:00")
    world.configure(shop={"retention": "2d"}, compactor={"delete_after": "0s"})
    await world.start_receiver()
    assert await world.ids() == await world.ids(view="webhook_shop_typed") == []
    await world.publisher.register_raw_window(world.clock().replace(minute=30))
    assert await world.ids() == []

    await world.send({"id": "a"})
    await world.merge()
    assert await world.ids() == ["a"]
    for _ in range(2):
        await world.merge()
        assert await world.ids() == await world.ids(view="webhook_shop_typed") == []
    assert not [
        key async for key, _ in world.store.list("shop/") if key.endswith(("zst", "parquet"))
    ]


@pytest.mark.long_on_trino
async def test_an_incremental_read_on_commit_id_misses_nothing(world):
    world.clock.set("2026-03-01T10:00")
    read, last = [], 0
    for event_id, step in [("a", world.compact), ("b", world.merge), ("c", world.compact)]:
        await world.send({"id": event_id})
        await step()
        rows = await world.query(
            f"SELECT event_id, commit_id FROM webhook_shop WHERE commit_id > {last}"
        )
        read += [row["event_id"] for row in rows]
        last = max(row["commit_id"] for row in rows)
    assert read == ["a", "b", "c"]


@pytest.mark.long_on_trino
@pytest.mark.parametrize("most_names", [0, view.MAX_FILE_NAMES])
async def test_the_view_reads_no_copy_of_a_file(world, monkeypatch, most_names):
    monkeypatch.setattr(view, "MAX_FILE_NAMES", most_names)
    await world.send({"id": "a"})
    (file,) = (await world.compact()).files
    body = (await world.store.get(file.key)).body
    for name in ("copy of 0.parquet", "0.parquet.bak", "0 (1).parquet"):
        await world.store.put(file.key.replace("0.parquet", name), body)
    assert await world.ids() == ["a"]


async def test_the_design_page_shows_the_views_own_text(local):
    log = SourceLog(DirectoryStore(ROOT / "tests/formats/v2/store"), local.log.source)
    (shown,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/design.md").read_text(), re.DOTALL)
    made = RowsQuery(log, await log.latest()).sql.replace(log.store.url(""), "s3://hooks")
    assert re.sub(r"--.*|\s", "", shown) == re.sub(r"\s", "", made)


def ids_with_one_xxh64():
    """XXH64 adds each eight bytes to its state by steps that can be undone."""
    one, two, _, four, five = XXH64_PRIMES

    def turned(value, bits):
        return (value << bits | value >> (64 - bits)) % 2**64

    def lane(text):
        return turned(int.from_bytes(text, "little") * two % 2**64, 31) * one % 2**64

    def state(text):
        return (turned((five + 16) ^ lane(text), 27) * one + four) % 2**64

    def end_after(start):
        wanted = state(b"evt_0000") ^ lane(b"evt_0000") ^ state(start)
        undone = turned(wanted * pow(one, -1, 2**64) % 2**64, 33) * pow(two, -1, 2**64) % 2**64
        return undone.to_bytes(8, "little")

    others = (start + end_after(start) for start in map(b"%08d".__mod__, count()))
    return "evt_0000" * 2, next(filter(re.compile(rb"[!-~]+").fullmatch, others)).decode()


@pytest.mark.long_on_trino
async def test_ids_that_share_a_hash_are_different_events(world):
    first, second = ids_with_one_xxh64()
    assert xxh64_intdigest(first.encode()) == xxh64_intdigest(second.encode())
    for ids in ([first], [second], [first, second, "Zoë"], ["Zoë", second, first]):
        await world.send(*({"id": each} for each in ids))
        raw = await world.ids()
        await world.compact()
        assert await world.ids() == raw == sorted({first, *raw, *ids})
