"""The commands that set up, report and mend, run as a user runs them."""

import asyncio
import csv
import json

import pytest

from hooklake.commands.probe import probe
from hooklake.commands.setup import check
from hooklake.output import OutputFormat
from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.errors import ConfigError, QueryError
from hooklake.shared.lake import Lake
from tests.support.stores import Wrapped, keys_in
from tests.support.world import World

pytestmark = [pytest.mark.slow, pytest.mark.real_time]

ALL = "SELECT * FROM webhook_shop_typed ORDER BY event_id"


async def in_every_stage(world):
    """Leave one event merged, one compacted and one raw."""
    world.clock.advance(days=-1, minutes=-30)
    await world.send({"id": "merged", "n": 1}, b"\xff" * 100_000)
    await world.merge()
    await world.send({"id": "compacted", "n": 2}, {"id": "merged"})
    await world.compact()
    world.clock.advance(minutes=13)
    await world.send({"id": "raw", "n": 3})


async def test_init_writes_a_config_that_works_and_never_overwrites(local, monkeypatch):
    local.path.unlink()
    assert "hooklake init" in (await local.cli("check", fails=True)).err
    await local.cli("init", "--preset", "github")
    assert "exists already" in (await local.cli("init", fails=True)).err
    assert "GITHUB_WEBHOOK_SECRET" in (await local.cli("check", fails=True)).out
    monkeypatch.setenv("GITHUB_WEBHOOK_SECRET", "secret")
    assert {row["result"] for row in (await local.cli("check", "--format", "json")).records} == {
        "ok"
    }


async def test_check_passes_on_real_servers_and_leaves_nothing_behind(lakehouse):
    await lakehouse.cli("check")
    assert await lakehouse.query("SHOW TABLES") == await keys_in(lakehouse.store) == []


async def test_the_printed_catalog_has_keys_only_for_a_user_who_has_them(lakehouse, monkeypatch):
    with_keys = (await lakehouse.cli("check", "--catalog")).out.splitlines()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with_role = (await lakehouse.cli("check", "--catalog")).out.splitlines()
    assert "hive.timestamp-precision=MICROSECONDS" in with_role
    assert with_role == [line for line in with_keys if "s3.aws-" not in line] != with_keys


@pytest.mark.parametrize(
    ("catalog", "setting"),
    [
        ("no_register", "hive.allow-register-partition-procedure=true"),
        ("milliseconds", "hive.timestamp-precision=MICROSECONDS"),
        ("legacy_security", "hive.security=allow-all"),
        ("absent", "the connection's catalog"),
    ],
)
async def test_the_probe_names_the_setting_to_change(lakehouse, trino_section, catalog, setting):
    lakehouse.configure(connections={"default": trino_section | {"catalog": catalog}})
    with pytest.raises(ConfigError, match=f"set {setting}"):
        await probe(lakehouse.store, Metastore(lakehouse.lake.engines["default"]))


@pytest.mark.parametrize(
    ("statement", "is_denied", "setting"),
    [
        ("table_comments", True, "the user's rights so that it may read system.metadata"),
        ("$partitions", True, "the user's rights so that it may read system.metadata"),
        ("$partitions", False, "the user's rights so that it may read system.metadata"),
        ("COMMENT ON", True, "hive.security=allow-all"),
        ("unregister_partition", True, "hive.security=allow-all"),
        ("unregister_partition", False, "hive.metastore-cache-ttl"),
    ],
)
@pytest.mark.long
async def test_the_probe_notices_a_statement_that_is_denied_or_does_nothing(
    lakehouse, statement, is_denied, setting
):
    async def answer(sql, execute):
        if statement in sql and is_denied:
            raise QueryError("Access Denied: Cannot do that", "PERMISSION_DENIED")
        return [] if statement in sql else await execute(sql)

    lakehouse.intercept(answer)
    with pytest.raises(ConfigError, match=f"set {setting}"):
        await probe(lakehouse.store, Metastore(lakehouse.lake.engines["default"]))
    assert await lakehouse.query("SHOW TABLES") == await keys_in(lakehouse.store) == []


async def test_the_probe_notices_a_trino_that_reads_another_server(lakehouse, local):
    elsewhere = Wrapped(local.store)
    elsewhere.url = lakehouse.store.url
    with pytest.raises(ConfigError, match=r"s3\.\* settings"):
        await probe(elsewhere, Metastore(lakehouse.lake.engines["default"]))


async def test_check_notices_a_store_that_ignores_conditions(local, capsys):
    class Unconditional(Wrapped):
        async def swap(self, key, body, *, expected):
            await self.put(key, body)

    assert not await check(Lake(local.config, Unconditional(local.store)), OutputFormat.TABLE)
    assert "If-None-Match" in capsys.readouterr().out


@pytest.mark.long_on_trino
async def test_send_compact_query_and_the_reports(world):
    await world.start_receiver()
    await world.cli("send", "shop")
    await world.cli("send", "shop", "-", stdin=b'{"id":"a","type":"=1+1\\u001b[31m","amount":5}')
    assert "2 events" in (await world.cli("compact", "--now")).out

    sql = "SELECT event_type, amount, compacted FROM webhook_shop_typed WHERE event_id = 'a';"
    as_json, as_csv, as_table, listed, files, columns = await asyncio.gather(
        world.cli("query", sql, "--format", "json"),
        world.cli("query", sql, "--format", "csv"),
        world.cli("query", sql),
        world.cli("snapshots", "shop", "--format", "json"),
        world.cli("snapshots", "shop", 2, "--format", "json"),
        world.cli("schema", "shop", "--format", "json"),
    )
    assert as_json.records == [{"event_type": "=1+1\x1b[31m", "amount": 5, "compacted": True}]
    assert list(csv.reader(as_csv.out.splitlines()))[1] == ["'=1+1\x1b[31m", "5", "true"]
    assert r"=1+1\x1b[31m" in as_table.out
    assert [(row["id"], row["kind"]) for row in listed.records] == [(1, "settings"), (2, "compact")]
    assert sum(row["rows"] for row in files.records) == 2
    amount = {
        "name": "amount",
        "type": "bigint",
        "path": "$.amount",
        "filled": 0.5,
        "pinned": False,
    }
    assert amount in columns.records


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compact", "shp"], "did you mean 'shop'"),
        (["query", "SELECT nothing FROM webhook_shop"], "nothing"),
        (["snapshots", "shop", "7"], "no snapshot 7"),
        (["send", "shop"], "is it running"),
        (["erase", "shop"], "--key or --where"),
        (["drop", "shop"], "--yes"),
    ],
)
async def test_a_mistake_gives_one_message(local, arguments, message):
    ran = await local.cli(*arguments, fails=True)
    assert (ran.out, message in ran.err) == ("", True), ran


async def test_tail_follows_new_events_across_a_swap(local):
    await local.send({"id": "before"})
    tail = await local.start_cli("tail", "shop", "--format", "json")
    try:
        assert b"Following" in await tail.stderr.readline()
        await local.send({"id": "a"}, {"id": "a"})
        await local.compactor().run(now=True)
        await local.send({"id": "b"})
        assert [json.loads(await tail.stdout.readline())["event_id"] for _ in "ab"] == ["a", "b"]
    finally:
        tail.terminate()
        await tail.communicate()


@pytest.mark.long_on_trino
async def test_verify_finds_damage_and_repair_mends_it_from_segments(world):
    world.configure(shop={"segment_retention": "7d"})
    await in_every_stage(world)
    await world.compactor().run()
    before = await world.query(ALL)
    await world.cli("verify")

    merged, compacted = (await world.log.latest()).files
    await world.store.put(merged.key, bytes(merged.size))
    await world.store.delete([compacted.key])
    found = (await world.cli("verify", fails=True)).out
    assert f"{merged.key} does not match its checksum" in found
    assert f"{compacted.key} is missing" in found

    await world.cli("repair")
    await world.cli("verify")
    after = await world.query(ALL)
    assert [row | {"commit_id": 0} for row in after] == [row | {"commit_id": 0} for row in before]


async def test_what_cannot_be_mended_is_said_and_left_alone(local):
    await in_every_stage(local)
    (blob,) = await keys_in(local.store, "shop/blobs/")
    await local.store.put(blob, b"\x00" * 100_000)
    assert f"{blob} does not match" in (await local.cli("verify", fails=True)).out

    state = await local.log.latest()
    await local.store.delete(await keys_in(local.store, "shop/raw/"))
    await local.store.delete(
        [state.files[0].key, *await keys_in(local.store, "shop/data/windows/")]
    )
    assert "--accept-loss" in (await local.cli("repair", fails=True)).err
    assert (await local.log.latest()).files == state.files


@pytest.mark.long
async def test_verify_and_repair_see_to_the_catalog(lakehouse):
    await in_every_stage(lakehouse)
    before, (window,) = await lakehouse.query(ALL), (await lakehouse.log.latest()).windows
    metastore = Metastore(lakehouse.lake.engines["default"])
    await metastore.unregister("webhook_shop_compacted", window.window_partition._asdict())
    assert "webhook_shop_compacted lacks 1" in (await lakehouse.cli("verify", fails=True)).out
    await lakehouse.cli("repair")
    assert await lakehouse.query(ALL) == before


@pytest.mark.long
async def test_a_directory_copied_into_a_bucket_gives_the_same_rows_in_trino(
    local, s3_section, trino_section, tmp_path
):
    await in_every_stage(local)
    (tmp_path / "moved").mkdir()
    async with World(
        tmp_path / "moved", store=s3_section, connections={"default": trino_section}
    ) as moved:
        for key in await keys_in(local.store):
            await moved.store.put(key, (await local.store.get(key)).body)
        await moved.cli("repair")
        assert await moved.query(ALL) == await local.query(ALL)

        del moved.document["connections"]  # and DuckDB reads the bucket
        moved.configure()
        assert await moved.query(ALL) == await local.query(ALL)


async def test_drop_keeps_the_objects_unless_told_to_purge(lakehouse):
    await lakehouse.send({"id": "a"})
    await lakehouse.cli("drop", "shop", stdin=b"y\n")
    assert await lakehouse.query("SHOW TABLES") == []
    assert await keys_in(lakehouse.store)
    await lakehouse.cli("drop", "shop", "--purge", "--yes")
    assert await keys_in(lakehouse.store) == []
