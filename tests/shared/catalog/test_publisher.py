"""What only real Trino can show: swaps under readers, pruning, and the catalog's upkeep."""

import asyncio
import re
from itertools import count

import pytest

from hooklake.commands.erase import erase
from hooklake.shared.catalog import view_writer
from hooklake.shared.catalog.client import target_for
from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.catalog.relations import View
from hooklake.shared.config import Connection
from hooklake.shared.errors import ConfigError, Conflict, EngineUnavailable, QueryError
from hooklake.shared.names import RelationNames
from tests.support import servers
from tests.support.audit import Audit
from tests.support.stores import keys_in
from tests.support.traces import holders_of
from tests.support.world import World, eventually

BY_PARTITIONS = """
CREATE VIEW by_partitions AS
SELECT event_id, dt FROM webhook_shop_compacted
UNION ALL
SELECT event_id, dt FROM webhook_shop_raw raw WHERE NOT EXISTS (
    SELECT 1 FROM "webhook_shop_compacted$partitions" done
    WHERE (done.dt, done.hour, done.minute) = (raw.dt, raw.hour, raw.minute))
"""


async def swap_under_readers(world, audit, *, until):
    """Return how many windows were swapped while events arrived and two readers read."""

    async def keep_sending():
        for number in count():
            await world.send({"id": f"e{number}"})
            audit.due.add(f"e{number}")
            await asyncio.sleep(0.5)

    async with asyncio.TaskGroup() as tasks:
        sender = tasks.create_task(keep_sending())
        for _ in range(2):
            tasks.create_task(audit.keep_reading())
        swapped = 0
        while not until(swapped):
            swapped = (await world.compact()).snapshot.id - 1
        audit.stopped = True
        sender.cancel()
    return swapped


async def test_no_reader_misses_or_repeats_an_event_through_twenty_swaps(lakehouse):
    lakehouse.clock.set("2026-03-01T00:00")
    lakehouse.configure(shop={"typed": False}, compactor={"delete_after": "1d"})
    await lakehouse.start_receiver()
    audit = Audit(lakehouse)
    swapped = await swap_under_readers(lakehouse, audit, until=lambda swapped: swapped >= 20)

    print(f"{swapped} swaps, {audit.answers} answers, {len(audit.due)} events")
    assert (audit.wrong, audit.failed) == ([], [])
    assert audit.answers >= 10


@pytest.mark.long
async def test_a_view_that_consults_the_partition_list_does_miss_events(lakehouse):
    """The obvious design, which is why the watermark is in the view's text."""
    lakehouse.clock.set("2026-03-01T00:00")
    lakehouse.configure(shop={"typed": False}, compactor={"delete_after": "1d"})
    await lakehouse.start_receiver()
    await lakehouse.query(BY_PARTITIONS)
    audit = Audit(lakehouse, "by_partitions")

    def missed():
        return any(answer["missing"] for answer in audit.wrong)

    swapped = await swap_under_readers(
        lakehouse, audit, until=lambda n: missed() or audit.failed or n >= 150
    )
    print(f"{swapped} swaps, {len(audit.wrong)} of {audit.answers} answers wrong")
    assert (missed(), audit.failed) == (True, [])


async def test_a_filter_on_compacted_windows_opens_no_segment(lakehouse):
    world = lakehouse
    world.configure(shop={"segment_retention": "forever"}, compactor={"delete_after": "30d"})
    for moment, event_id in [
        ("01T10:00", "merged"),
        ("02T10:00", "compacted"),
        ("02T10:30", "raw"),
    ]:
        world.clock.set(f"2026-03-{moment}")
        await world.send({"id": event_id})
        await world.compactor().run()
    for key in await keys_in(world.store, "shop/raw/"):
        await world.store.put(key, b"whoever opens this fails")

    for view in ("webhook_shop", "webhook_shop_typed"):
        with pytest.raises(QueryError):
            await world.ids(view=view)
    for where, expected in {
        "dt = '2026-03-01'": ["merged"],
        "dt < '2026-03-02'": ["merged"],
        "dt BETWEEN '2026-02-01' AND '2026-03-01'": ["merged"],
        "compacted AND window_start < TIMESTAMP '2026-03-02 10:05'": ["compacted", "merged"],
        "compacted": ["compacted", "merged"],
    }.items():
        assert await world.ids(where) == expected, where
    assert await world.ids("dt < '2026-03-02'", "webhook_shop_typed") == ["merged"]


async def test_a_query_scans_the_segments_once_and_reads_only_hashes_of_earlier_ids(lakehouse):
    for step in (lakehouse.merge, lakehouse.compact):
        await lakehouse.send({"id": "a"})
        await step()
    await lakehouse.send({"id": "a"}, {"id": "b"})
    query = "SELECT payload FROM webhook_shop WHERE NOT compacted"
    (plan,) = await lakehouse.column(f"EXPLAIN {query}")
    assert len(re.findall(r"table = \S+webhook_shop_raw\b(?!\$)", plan)) == 1
    assert (plan.count(":= event_id:"), plan.count(":= id_hash:")) == (1, 2)
    assert await lakehouse.column(query) == ['{"id": "b"}']


async def test_a_refused_view_fails_in_plain_words_and_stops_nothing_else(
    lakehouse, pytestconfig, monkeypatch
):
    """Derby holds 32,700 characters of a view. On the other catalogs, the test refuses it."""
    world, is_derby = lakehouse, pytestconfig.getoption("--metastore") == "derby"
    world.configure(shop={"segment_retention": "0s"})
    refused = []
    letters = "abcdefghijklmn" if is_derby else "a"
    inner = {f"a_rather_long_name_for_a_field_{letter}": 1 for letter in letters}
    wide = {f"the_many_details_of_{letter}": inner for letter in letters}

    async def answer(sql, execute):
        if "VIEW webhook_shop_typed_rows" in sql and "a_rather_long_name" in sql:
            refused.append(sql)
            raise QueryError("Put request failed\n\tat org.datanucleus", "HIVE_METASTORE_ERROR")
        return await execute(sql)

    await world.start_receiver()
    if not is_derby:
        world.intercept(answer)
    await world.send({"id": "a", "customer": "ann@"} | wide, {"id": "b"} | wide)
    await world.compact()
    refusal = r"^the catalog refused webhook_shop_typed_rows.{50,300}typed = false$"
    with pytest.raises(ConfigError, match=refusal):
        world.compactor().check_views()
    assert not world.compactor().published
    for condition in ("true", "event_id = 'b'", "dt < '2020'"):
        with pytest.raises(QueryError, match="The catalog refused this view"):
            await world.ids(condition, "webhook_shop_typed")

    await erase(world.lake, "shop", key="ann@", where=None, dry_run=False, yes=True, now=False)
    await world.send({"id": "c"})
    monkeypatch.setattr(view_writer, "PATIENCE", 10**6)
    world.compactors.clear()
    refused.clear()
    await world.outlast_delete_after()
    assert await world.ids() == ["b", "c"]
    assert len(refused) == (0 if is_derby else 2)
    assert await holders_of(world.store, "ann@") == []

    world.configure(shop={"typed": False})
    await world.compactor().run()
    assert world.compactor().published


async def test_a_swap_leaves_the_analysts_views_alone_and_an_idle_pass_writes_nothing(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    metastore = Metastore(world.lake.engines["default"])
    await world.send({"id": "a"})
    await world.compact()
    before = await metastore.comments(RelationNames.of("shop"))
    await world.send({"id": "b"})
    await world.compact()
    after = await metastore.comments(RelationNames.of("shop"))
    assert {name for name in after if after[name] != before[name]} == {
        "webhook_shop_compacted",
        "webhook_shop_rows",
        "webhook_shop_typed_rows",
    }
    assert after["webhook_shop_rows"].endswith("of snapshot 3")

    world.store.requests.clear()
    await world.compact()
    assert set(world.store.requests) == {"get", "list"}


async def test_a_pass_heals_a_wiped_catalog_and_a_receiver_never_replaces_a_view(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    for event_id, step in [("a", world.merge), ("b", world.compact)]:
        await world.send({"id": event_id})
        await step()
    await world.send({"id": "c"})

    await world.query("DROP TABLE webhook_shop_compacted")
    await world.compactor().run()
    assert await world.ids() == ["a", "b", "c"]

    objects = await keys_in(world.store)
    for _ in range(2):
        await world.publisher.drop()
    assert await world.query("SHOW TABLES") == []
    assert await keys_in(world.store) == objects
    await world.publisher.create()
    assert await world.ids() == ["a", "b", "c"]

    await world.query("CREATE OR REPLACE VIEW webhook_shop AS SELECT 'mine' AS event_id")
    await world.publisher.create()
    assert await world.ids() == ["mine"]
    await world.compactor().run()
    assert await world.ids() == ["a", "b", "c"]


async def test_a_stale_snapshot_is_not_published(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    await world.send({"id": "a"})
    stale = await world.compact()
    await world.send({"id": "b"})
    await world.compact()

    with pytest.raises(Conflict):
        await world.publisher.publish(stale)
    assert await world.ids("compacted") == ["a", "b"]


@pytest.mark.long
async def test_trino_refuses_a_view_from_a_writer_that_froze_after_confirming(lakehouse):
    await lakehouse.start_receiver()
    metastore = Metastore(lakehouse.lake.engines["default"])

    async def freeze():
        await asyncio.sleep(servers.TRANSACTION_IDLE_SECONDS + 2)

    with pytest.raises(QueryError, match="transaction"):
        await metastore.write_view(
            View("webhook_shop", "SELECT 'stale' AS event_id"), replace=True, confirm=freeze
        )
    assert await lakehouse.ids() == []


async def test_raw_windows_are_registered_ahead_and_unregistered_once_unread(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    world.configure(compactor={"delete_after": "1m"})
    registered = 'SELECT minute FROM "webhook_shop_raw$partitions" ORDER BY 1'
    await world.send({"id": "a"})
    await eventually(lambda: world.column(registered + " OFFSET 1"))

    await world.compact()
    assert await world.column(registered) == ["00", "05"]
    await world.compact()
    assert await world.column(registered) == ["05"]
    assert await world.ids() == ["a"]


async def test_a_window_that_was_left_pointing_elsewhere_is_pointed_at_its_files(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    await world.send({"id": "a"})
    values = {"dt": "2026-03-01", "hour": "10", "minute": "00"}
    metastore = Metastore(world.lake.engines["default"])
    await metastore.register("webhook_shop_compacted", values, world.store.url("elsewhere"))
    await world.compact()
    assert await world.ids("compacted") == ["a"]


async def test_tables_of_another_store_are_not_taken_over(lakehouse):
    await lakehouse.start_receiver()
    other = lakehouse.document["store"]["url"] + "/other"
    async with World(
        lakehouse.directory,
        **{**lakehouse.document, "store": {**lakehouse.document["store"], "url": other}},
    ) as world:
        with pytest.raises(ConfigError, match="not this store"):
            await world.compactor().run()


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"catalog": "hive"}, "a catalog and a schema"),
        ({"schema": "webhooks"}, "a catalog and a schema"),
        ({"catalog": "hive", "schema": "webhooks", "read_only": True}, "read-only"),
    ],
)
def test_a_connection_that_cannot_hold_tables_is_refused(settings, error):
    with pytest.raises(ConfigError, match=error):
        target_for(Connection(url="http://127.0.0.1:1", **settings))


async def test_events_show_in_the_next_window_after_a_wiped_catalog_heals(lakehouse):
    world = lakehouse
    world.clock.set("2026-03-01T10:00")
    await world.send({"id": "a"})
    await eventually(lambda: world.column('SELECT * FROM "webhook_shop_raw$partitions" OFFSET 1'))
    await world.query("DROP TABLE webhook_shop_raw")
    await world.compactor().run()
    world.clock.set("2026-03-01T10:05")
    await world.send({"id": "b"})
    assert await world.ids() == ["a", "b"]


async def test_a_window_is_never_empty_when_it_is_registered(lakehouse):
    contents = []

    async def answer(sql, execute):
        if location := re.search(r"register_partition.*'s3://.*?(shop/raw/.*)'", sql):
            contents.append(await keys_in(lakehouse.store, f"{location[1]}/"))
        return await execute(sql)

    lakehouse.intercept(answer)
    await lakehouse.compactor().run()
    await lakehouse.compactor().publisher.register_raw_window(lakehouse.clock())
    assert len(contents) == 1
    assert all(contents)


async def test_a_live_partition_stays_whatever_the_message_of_already_exists(lakehouse):
    world, statements = lakehouse, []
    world.clock.set("2026-03-01T10:00")
    await world.send({"id": "a"})
    await world.compact()
    await world.query("DROP VIEW webhook_shop_rows")
    await world.query("DROP VIEW webhook_shop_typed_rows")
    await world.query("COMMENT ON TABLE webhook_shop_compacted IS 'edited'")

    async def answer(sql, execute):
        statements.append(sql)
        try:
            return await execute(sql)
        except QueryError as error:
            raise QueryError("Partition already exists", error.name) from None

    world.intercept(answer)
    await world.compactor().run()
    assert [sql for sql in statements if "unregister_partition" in sql] == []
    assert await world.ids() == ["a"]


async def test_a_table_whose_comment_cannot_be_read_is_not_taken_for_missing(lakehouse):
    await lakehouse.start_receiver()
    lakehouse.receiver = None
    store = lakehouse.document["store"]
    sections = lakehouse.document | {"store": store | {"url": store["url"] + "/other"}}

    async def answer(sql, execute):
        rows = await execute(sql)
        return [row for row in rows if row[0] != "webhook_shop_raw"]

    async with World(lakehouse.directory, **sections) as other:
        other.intercept(answer)
        with pytest.raises(EngineUnavailable, match="comment of webhook_shop_raw"):
            await other.compactor().run()
