"""`erase` and `rebuild` leave nothing behind, and lose nothing else."""

import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from hooklake.shared.errors import StoreUnavailable
from tests.support.stores import Wrapped
from tests.support.traces import holders_of
from tests.support.world import eventually

pytestmark = [pytest.mark.slow, pytest.mark.long_on_trino]

ANN = "ann@example.com"
REBUILD = ["rebuild", "shop", "--since", "2020-01-01"]
ROWS = "SELECT event_id, event_type, key, event_time FROM webhook_shop ORDER BY 1"


async def erase(world, *arguments, **options):
    return await world.cli("erase", "shop", *arguments, "--yes", "--now", **options)


async def test_a_rebuild_keeps_what_an_import_was_told(local, tmp_path):
    event = {"id": "other", "uid": "a", "kind": "paid", "who": ANN, "at": "2025-01-01T10:00:00Z"}
    (file := tmp_path / "past.jsonl").write_text(json.dumps(event))
    paths = ["--id", "$.uid", "--type", "$.kind", "--key", "$.who", "--time", "$.at"]
    await local.cli("import", "shop", file, *paths)
    before = await local.query(ROWS)
    await local.cli(*REBUILD)
    assert "Imported 0 events" in (await local.cli("import", "shop", file, *paths)).out
    assert await local.query(ROWS) == before


async def test_a_key_that_is_redacted_later_is_still_found(local):
    await local.send({"id": "a", "customer": ANN}, {"id": "b", "customer": "bob"})
    local.configure(shop={"redact": "$.customer"})
    await local.cli(*REBUILD)
    await erase(local, "--key", ANN)
    assert (await holders_of(local.store, ANN), await local.ids()) == ([], ["b"])


@pytest.mark.real_time
async def test_rebuild_with_redact_takes_a_value_out_of_all_that_is_stored(world):
    broken = f'{{"customer":"{ANN}", "cut'.encode()
    await world.send(
        {"id": "a", "customer": ANN, "pin": 1234567, "n": 1}, broken, broken + b" " * 70_000
    )
    await world.compactor().run(now=True)
    world.configure(shop={"redact": ["$.customer", "$.pin"]})
    await world.cli(*REBUILD, "--redact")
    await world.outlast_delete_after()
    assert await holders_of(world.store, ANN) == await holders_of(world.store, "1234567") == []
    rows = await world.query("SELECT customer, pin, n FROM webhook_shop_typed WHERE event_id = 'a'")
    assert (rows, len(await world.ids())) == ([{"customer": "[redacted]", "pin": None, "n": 1}], 3)
    await world.cli("verify")


async def test_a_value_of_another_type_is_erased_too_or_the_condition_is_refused(world):
    await world.send(*({"id": n, "user": n} for n in (6, 7, 8)), {"id": "text", "user": "7"})
    await world.compactor().run(now=True)
    assert "user__text" in (await erase(world, "--where", '"user" IN (6, 7)', fails=True)).err
    await erase(world, "--where", '"user" = 7')
    assert await world.ids() == ["6", "8"]


async def test_an_event_shows_once_the_one_that_hid_it_is_erased(local):
    local.clock.advance(days=-2)
    await local.send({"id": "same", "customer": ANN})
    await local.merge()
    await local.send({"id": "same", "customer": "bob"})
    await erase(local, "--key", ANN)
    assert await local.column("SELECT key FROM webhook_shop") == ["bob"]


async def test_a_shortened_horizon_does_not_bring_old_retries_into_view(local):
    local.clock.advance(days=-1)
    await local.send({"id": "a"}, {"id": "b", "customer": ANN})
    local.clock.advance(hours=5)
    await local.send({"id": "a"})
    await local.compact()
    local.configure(shop={"dedup_horizon": "1h"})
    await erase(local, "--key", ANN)
    assert await local.ids() == ["a"]


async def test_a_column_that_only_the_erased_event_had_goes_with_it(world):
    await world.send({"id": "a", "customer": ANN, "n": 1, "seats": {"annsmith": 1, "annjones": []}})
    await world.send({"id": "b", "n": 2})
    await world.compactor().run(now=True)
    await erase(world, "--key", ANN)
    assert (
        await holders_of(world.store, "annsmith") == await holders_of(world.store, "annjones") == []
    )
    (row,) = await world.query("SELECT * FROM webhook_shop_typed")
    assert (row["n"], "seats__annsmith" in row) == (2, False)


async def test_an_import_that_is_stopped_leaves_no_scratch_file(local, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    line = json.dumps({"customer": ANN, "at": 1735725600, "text": "x" * 1000}) + "\n"
    (tmp_path / "past.jsonl").write_text(line * 100_000)
    process = await local.start_cli("import", "shop", "past.jsonl", "--time", "$.at")

    async def has_scratch():
        links = [link for link in Path(f"/proc/{process.pid}/fd").iterdir() if link.exists()]
        return any(scratch.rglob("*/*")) or any(
            link.resolve().is_relative_to(scratch) for link in links
        )

    await eventually(has_scratch)
    process.terminate()
    await process.communicate()
    assert list(scratch.iterdir()) == []


class Down(Wrapped):
    async def put(self, key, body):
        raise StoreUnavailable("the store is off")


@pytest.mark.parametrize("is_on_this_machine", [True, False])
@pytest.mark.parametrize("selection", [("--key", ANN), ("--where", f"customer = '{ANN}'")])
async def test_an_event_that_was_in_a_spool_does_not_come_back(
    local, selection, is_on_this_machine
):
    local.configure(shop={"on_outage": "spool"})
    await local.send({"id": "stored", "customer": ANN})
    local.configure(receiver={"spool": "theirs"})
    async with AsyncExitStack() as outage:
        await local.start_receiver(store=Down(local.store), exits=outage)
        await local.send({"id": "spooled", "customer": ANN}, {"id": "other", "customer": "bob"})
    local.receiver = None
    local.configure(receiver={"spool": "theirs" if is_on_this_machine else "ours"})
    await local.compactor().run(now=True)
    await erase(local, *selection)

    local.configure(receiver={"spool": "theirs"})
    await local.start_receiver()
    await eventually(lambda: local.ids("event_id = 'other'"))
    assert (await holders_of(local.store, ANN), await local.ids()) == ([], ["other"])
    await local.send({"id": "new", "customer": ANN})
    assert await local.ids() == ["new", "other"]


@pytest.mark.parametrize("change", [{"id": "$.uid"}, {"key": "$.uid"}], ids=["id", "key"])
@pytest.mark.real_time
async def test_a_retry_after_a_rebuild_does_not_come_back(world, change):
    event = {"id": "a", "uid": "u1", "customer": ANN}
    await world.send(event)
    await erase(world, "--key", ANN)
    world.configure(shop=change)
    await world.cli(*REBUILD)
    await world.send(event | ({"attempt": 2} if "key" in change else {}), {"id": "b", "uid": "b"})
    assert await world.ids() == ["b"]
    await world.outlast_delete_after()
    assert (await holders_of(world.store, ANN), await world.ids()) == ([], ["b"])
