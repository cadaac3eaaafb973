"""`erase`, `import`, `rebuild` and `replay`."""

import asyncio
import gzip
import json
import secrets
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from aiobotocore.session import get_session
from aiohttp import web

from hooklake.commands.rewrites import import_files, rebuild
from hooklake.shared.errors import InputError
from hooklake.shared.lake import Lake
from tests.support.audit import Audit
from tests.support.stores import Wrapped, keys_in
from tests.support.traces import holders_of
from tests.support.world import World, signature

pytestmark = pytest.mark.slow

ANN = "ann@example.com"
ALL = "SELECT * FROM webhook_shop_typed {} ORDER BY event_id"


@pytest.mark.long_on_trino
async def test_erase_leaves_no_trace_and_a_retry_brings_nothing_back(world):
    world.configure(shop={"key": "header:X-Customer", "segment_retention": "30d"})
    world.clock.advance(days=-1, minutes=-30)
    ann, bob = {"X-Customer": ANN}, {"X-Customer": "bob"}
    for number, step in enumerate([world.merge, world.compact, None]):
        event = {"id": f"ann{number}", "email": ANN}
        await world.send(event, event | {"attempt": 2}, ANN.encode() * 10_000, headers=ann)
        await world.send({"id": f"bob{number}", "email": "bob"}, b"bob" * 30_000, headers=bob)
        if step:
            await step()
    world.clock.offset = timedelta(0)
    await world.compactor().run(now=True)
    others = await world.query(ALL.format("WHERE key = 'bob'"))
    for row in others:
        del row["attempt"]  # Only the erased events have this field.
    assert {key.split("/")[1] for key in await holders_of(world.store, ANN)} == {
        "raw",
        "data",
        "blobs",
    }

    assert "6 events" in (await world.cli("erase", "shop", "--key", ANN, "--dry-run")).out
    await world.send({"id": "ann3"}, headers=ann)
    erased = await world.cli("erase", "shop", "--key", ANN, "--yes", "--now")
    assert "Erased 7 events" in erased.out
    assert await holders_of(world.store, ANN) == []
    assert await world.query(ALL.format("")) == others

    await world.send({"id": "ann0", "email": ANN}, headers=ann)
    assert await world.query(ALL.format("")) == others
    await world.compactor().run(now=True)
    await world.compactor().clean_up_now()
    assert await holders_of(world.store, ANN) == []
    assert await world.query(ALL.format("")) == others
    await world.cli("verify")


@pytest.mark.real_time
@pytest.mark.long_on_trino
async def test_erase_by_condition_finds_hidden_events_and_says_when_the_bytes_go(world):
    await world.send({"id": "same", "customer": "bob"}, {"id": "same", "customer": ANN, "age": 7})
    await world.compactor().run(now=True)
    assert (
        "no event"
        in (await world.cli("erase", "shop", "--key", "' OR ''='", "--yes", fails=True)).err
    )
    erased = await world.cli("erase", "shop", "--where", "age < 13", "--yes")
    assert "Erased 1 event " in erased.out
    assert "within 2 h" in erased.out

    for _ in range(2):
        world.clock.advance(minutes=61)
        await world.compactor().run()
    assert await holders_of(world.store, ANN) == []
    assert await world.column("SELECT key FROM webhook_shop") == ["bob"]


async def test_erase_warns_of_a_versioned_bucket(s3_url, tmp_path):
    bucket = f"versioned-{secrets.token_hex(4)}"
    async with get_session().create_client("s3", endpoint_url=s3_url) as s3:
        await s3.create_bucket(Bucket=bucket)
        await s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    async with World(tmp_path, store={"url": f"s3://{bucket}", "endpoint": s3_url}) as world:
        await world.send({"id": "a", "customer": ANN})
        assert "keeps old versions" in (await world.cli("erase", "shop", "--key", ANN, "--yes")).err


async def a_week_under_a_wrong_id(world):
    """Three orders a day, one of them retried the day after. The shop's id hides all but one."""
    world.configure(shop={"id": "$.shop"})
    world.clock.advance(days=-8)
    for day in range(7):
        orders = [f"{day}-{number}" for number in range(3)] + [f"{day - 1}-0"] * (day > 0)
        await world.send(*({"shop": "one", "id": order} for order in orders))
        world.clock.advance(days=1)
    await world.compactor().run()
    world.clock.offset = timedelta(0)
    world.configure(shop={"id": "$.id"})
    return [f"{day}-{number}" for day in range(7) for number in range(3)]


@pytest.mark.real_time
@pytest.mark.long_on_trino
async def test_rebuild_shows_a_week_that_a_wrong_id_hid(world):
    orders = await a_week_under_a_wrong_id(world)
    assert await world.ids() == ["one"]
    assert "hidden events differ" in (await world.cli("status")).out
    (last_read,) = await world.column("SELECT max(commit_id) FROM webhook_shop")

    audit = Audit(world)
    reading = asyncio.create_task(audit.keep_reading())
    await world.cli("rebuild", "shop", "--since", "2020-01-01")
    audit.stopped = True
    await reading
    assert (audit.wrong, audit.failed) == ([], [])
    assert await world.ids() == await world.ids(f"commit_id > {last_read}") == orders
    await world.send({"id": "6-2"})
    assert await world.ids() == orders


def history(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


PAST = [{"id": f"p{day}", "at": f"2025-01-0{day}T10:07:00Z"} for day in (3, 1, 2)]
PAST += [{"at": 1735725600, "door": "open"}] * 2


@pytest.mark.real_time
@pytest.mark.long_on_trino
async def test_importing_a_file_twice_gives_each_event_once_in_its_own_day(world, tmp_path):
    world.configure(shop={"time": "$.at"})
    now = datetime.now(UTC).isoformat()
    await world.send({"id": "live", "at": now, "from": "sender"})
    file = history(tmp_path / "past.jsonl", [*PAST, PAST[0], {"id": "live", "at": now}])
    as_saved = tmp_path / "saved.jsonl.gz"
    as_saved.write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    )

    assert "Imported 5 events" in (await world.cli("import", "shop", file)).out
    first = await world.query(ALL.format(""))
    assert "Imported 0 events" in (await world.cli("import", "shop", as_saved)).out
    assert await world.query(ALL.format("")) == first
    assert [(row["dt"], row["minute"]) for row in first if row["event_id"][0] == "p"] == [
        (f"2025-01-0{day}", "05") for day in (1, 2, 3)
    ]
    assert [(row["door"], row["from"]) for row in first[:3]] == [("open", None)] * 2 + [
        (None, "sender")
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"id": ', "line 2: .*JSON"),
        (b'{"id": "x"}', r"line 2: no .* time at \$\.at"),
        (b"\xff", "UTF-8"),
    ],
)
async def test_a_bad_line_stops_an_import_before_it_writes(local, tmp_path, line, message):
    (tmp_path / "bad").write_bytes(json.dumps(PAST[0]).encode() + b"\n" + line)
    with pytest.raises(InputError, match=message):
        await import_files(local.lake, "shop", [tmp_path / "bad"], {"time": "$.at"})
    assert await keys_in(local.store) == []


class Killed(BaseException):
    pass


class DiesAtWrite(Wrapped):
    def __init__(self, inner, writes):
        super().__init__(inner)
        self.writes_left = writes

    async def around(self, operation, key, request):
        if operation in ("put", "swap") and not key.endswith("lease"):
            self.writes_left -= 1
            if self.writes_left < 0:
                raise Killed
        return await request()


@pytest.mark.parametrize("command", ["import", "rebuild"])
async def test_a_command_killed_at_any_write_gives_the_same_result_when_run_again(
    local, tmp_path, command
):
    await a_week_under_a_wrong_id(local)
    file, data, saved = history(tmp_path / "past", PAST), local.config.store.url, tmp_path / "saved"
    shutil.copytree(data, saved)

    async def run(store):
        lake = Lake(local.config, store)
        if command == "import":
            await import_files(lake, "shop", [file], {"time": "$.at"})
        else:
            await rebuild(lake, "shop", datetime(2020, 1, 1, tzinfo=UTC))

    await run(local.store)
    expected = await local.query(ALL.format(""))
    for writes in count():
        shutil.rmtree(data)
        shutil.copytree(saved, data)
        with suppress(Killed):
            await run(DiesAtWrite(local.store, writes))
            break
        await run(local.store)
        assert await local.query(ALL.format("")) == expected
    assert writes > 5


@pytest.mark.long_on_trino
async def test_replay_sends_in_order_signed_afresh_and_resumes(world, aiohttp_server):
    received, refusing = [], {b'{"id": "b"}'}

    async def target(request):
        body = await request.read()
        assert request.headers["X-Signature"] == signature(body)
        if body in refusing:
            return web.Response(status=400)
        received.append(body)
        return web.Response()

    app = web.Application()
    app.router.add_post("/in", target)
    url = (await aiohttp_server(app, host="127.0.0.1")).make_url("/in")
    lines = [b'{"id": "z"}', b'{"id": "y"}', b'{"id": "b"}', b'{"id": "skipped"}']
    await world.send(b"\n".join(lines), headers={"Content-Type": "application/x-ndjson"})
    await world.compact()
    await world.send(lines[0], large := b"\xff" * 100_000)

    replay = ["replay", "shop", "--to", url, "--where", "event_id <> 'skipped'"]
    assert "stopped at event b" in (await world.cli(*replay, fails=True)).err
    refusing.clear()
    assert "Replayed 2 events" in (await world.cli(*replay)).out
    assert received == [*lines[:3], large]
