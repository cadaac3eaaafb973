"""Whatever comes to one source, the others are served and the receiver stays within its bounds."""

import asyncio
import errno
import gzip
import json
import os
import resource
import signal
import time
from contextlib import AsyncExitStack, contextmanager
from multiprocessing import active_children
from pathlib import Path

import pytest

from hooklake.receiver import writer
from hooklake.receiver.fair_reader import FairReader, Turns
from hooklake.receiver.sender import Sender
from hooklake.receiver.worker_stats import WorkerStats
from hooklake.shared.store.directory import DirectoryStore
from tests.support.sockets import head, socket_to
from tests.support.stores import Switchable
from tests.support.usage import family_of, peak_mib
from tests.support.world import SECRET, SHOP, eventually

HEAVY = {"id": "heavy", "text": "x" * 300_000}
GZIP = {"Content-Encoding": "gzip"}


def batch(count):
    return json.dumps([{"id": number} for number in range(count)])


def refusals(world, source="shop"):
    return [each.reason for each in world.receiver.stats().sources[source].refusals]


@contextmanager
def frozen_parser():
    (parser,) = active_children()
    os.kill(parser.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(parser.pid, signal.SIGCONT)


async def test_a_source_whose_requests_take_for_ever_holds_up_no_other(local):
    local.configure(shop={"split": "$", "redact": "$.pin"}, sources={"other": SHOP})
    await local.send(HEAVY)
    inflating = gzip.compress(json.dumps({"id": "gzip", "a": [0] * 100_000, "pin": 1}).encode())
    with frozen_parser():
        stuck = [
            asyncio.create_task(each)
            for each in (
                local.send(inflating, headers=GZIP),
                local.send(batch(3000)),
                local.send({"id": "headers"}, headers={f"X-{n}": "x" * 50_000 for n in range(3)}),
            )
        ]
        await local.send({"id": "light"}, HEAVY, source="other")
        await local.send({"id": "light"})
        assert not any(each.done() for each in stuck)
    await asyncio.gather(*stuck)
    assert len(await local.ids()) == 3004
    assert await local.ids(view="webhook_other") == ["heavy", "light"]


async def test_slow_requests_on_the_event_loop_leave_time_for_another_source(local, monkeypatch):
    receive, read = Sender.receive_if_light, []

    def slowly(sender, *request):
        read.append(sender.source.name)
        time.sleep(0.04 if sender.source.name == "shop" else 0)
        return receive(sender, *request)

    async def is_busy():
        return read

    monkeypatch.setattr(Sender, "receive_if_light", slowly)
    local.configure(sources={"other": SHOP})
    await local.start_receiver()
    flood = asyncio.gather(*(local.send({"id": number}) for number in range(40)))
    await eventually(is_busy)
    await local.send({"id": "a"}, source="other")
    assert len(read) < 30
    await flood


async def test_a_body_in_tiny_chunks_is_read_a_few_thousand_at_a_turn(local, monkeypatch):
    wait, turns = Turns.wait, []
    monkeypatch.setattr(Turns, "wait", lambda each: turns.append(1) or wait(each))
    await local.start_receiver()
    body = json.dumps({"id": "a", "text": "x" * 40_000}).encode()
    chunked = head(body).replace(b"Content-Length: %d" % len(body), b"Transfer-Encoding: chunked")
    async with socket_to(local) as (reply, stream):
        stream.write(chunked + b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n")
        assert await reply.readline() == b"HTTP/1.1 200 OK\r\n"
    assert len(turns) > 10
    assert await local.ids() == ["a"]


@pytest.mark.parametrize("pause", [0, 0.05], ids=["while waiting", "before waiting"])
async def test_waiting_bodies_are_bounded_even_if_their_clients_hang_up(local, monkeypatch, pause):
    async def give_way(_, request, connection):
        async with connection.droppable(request.body):
            await asyncio.sleep(pause)

    async def six_are_refused():
        return len(refusals(local)) >= 6

    async def the_rest_are_stored():
        return await local.ids() == ["0", "7", "8", "9", "heavy"]

    monkeypatch.setattr(FairReader, "give_way", give_way)
    # Redaction makes the events small, so that they fit the buffer however slowly they are written.
    local.configure(
        shop={"max_body": "512KiB", "redact": "$.text"}, receiver={"max_buffer": "1MiB"}
    )
    await local.send(HEAVY)
    with frozen_parser():
        for number in range(10):
            body = json.dumps(HEAVY | {"id": number}).encode()
            async with socket_to(local) as (_, stream):
                stream.write(head(body) + body)
                await asyncio.sleep(0.03)
            await asyncio.sleep(0.07)
        await eventually(six_are_refused)
    await eventually(the_rest_are_stored)
    assert refusals(local) == ["too many bodies are arriving at once"] * 6


async def test_a_parser_that_is_killed_is_replaced(local):
    await local.send(HEAVY)
    (parser,) = active_children()
    parser.kill()
    await local.send(HEAVY | {"id": "next"})
    assert await local.ids() == ["heavy", "next"]


async def test_a_heavy_request_gets_the_same_answers_as_a_light_one(local):
    reply = {"body": "{$.id}"}
    local.configure(shop={"max_body": "400KiB", "redact": "$.pin", "reply": reply})
    assert (await local.request(HEAVY)).headers["Content-Length"] == str(len("heavy"))
    assert (await local.request(HEAVY, headers={"X-Signature": "sha256=00"})).status == 401
    assert (await local.request(gzip.compress(bytes(2**20)), headers=GZIP)).status == 413
    for body in (HEAVY, {}):
        assert (await local.request(body, headers={"Content-Encoding": "br"})).status == 400
    assert "cannot be redacted" in refusals(local)[-1]


@pytest.mark.parametrize("is_down", [False, True], ids=["stored", "spooled"])
async def test_a_large_batch_with_a_large_broken_line_is_kept_whole(local, is_down):
    local.configure(shop={"on_outage": "spool"})
    store = Switchable(local.store)
    store.down = is_down
    await local.start_receiver(store=store)
    lines = [*(json.dumps({"id": number}) for number in range(40_000)), "{" + "x" * 70_000]
    await local.send("\n".join(lines), headers={"Content-Type": "application/x-ndjson"})
    stats = local.receiver.stats().sources["shop"]
    assert (sum(stats.replies.values()), stats.events, stats.problems) == (1, 40_001, 1)

    store.down = False
    await eventually(lambda: local.ids("body.size = 70001"))
    assert await local.column("SELECT count(*) FROM webhook_shop") == [40_001]


async def test_large_batches_that_fill_the_buffer_leave_room_for_a_quiet_source(local):
    sources = {"second": SHOP | {"split": "$"}, "quiet": SHOP}
    local.configure(shop={"split": "$"}, sources=sources, receiver={"max_buffer": "1MiB"})
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    store.flowing.clear()
    held = [asyncio.create_task(local.send(batch(200_000), source=s)) for s in ("shop", "second")]

    async def is_full():
        return local.receiver.stats().buffered_bytes > 2**20

    await eventually(is_full)
    quiet = asyncio.create_task(local.send({"id": "a"}, source="quiet"))
    await asyncio.sleep(0.1)
    store.flowing.set()
    await quiet
    await asyncio.gather(*held, return_exceptions=True)


@pytest.mark.slow
async def test_headers_on_every_event_of_a_batch_cannot_fill_the_memory(local):
    local.configure(sources={"shop": {"preset": "cloudevents", "secret": SECRET}})
    receiver = await local.start_process("receiver")
    for kilobytes in (16, 6, 0.6):
        headers = {f"ce-h{number}": "x" * 600 for number in range(int(kilobytes / 0.6))}
        headers["Content-Type"] = "application/cloudevents-batch+json"
        headers["Authorization"] = f"Bearer {SECRET}"
        await local.send(json.dumps([{}] * 100_000), headers=headers, url=receiver.url)
    assert peak_mib(receiver.popen.pid) < 400
    assert await local.column("SELECT count(*) FROM webhook_shop") == [2 + 100_000]

    family = family_of(receiver.popen.pid)
    receiver.popen.kill()

    async def all_have_ended():
        states = (Path(f"/proc/{pid}/stat") for pid in family)
        return all(not each.exists() or ") Z " in each.read_text() for each in states)

    await eventually(all_have_ended, seconds=10)


@pytest.mark.slow
async def test_idle_connections_make_way_before_the_files_run_out(local):
    receiver = local.process("receiver")
    receiver.command = ["prlimit", "--nofile=256", *receiver.command]
    await asyncio.to_thread(receiver.start)
    assert resource.prlimit(receiver.popen.pid, resource.RLIMIT_NOFILE) == (256, 256)
    async with AsyncExitStack() as idle:
        for _ in range(300):
            await idle.enter_async_context(socket_to(local))
        await local.send({"id": "a"}, HEAVY, url=receiver.url)


def read_only_below(directory):
    """Tests may run as root, whom no permission stops."""
    write = DirectoryStore._write

    def refusing(store, path, body):
        if path.is_relative_to(directory):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        write(store, path, body)

    return refusing


async def test_a_spool_that_cannot_be_written_is_logged_at_the_start_and_in_an_outage(
    local, caplog, monkeypatch
):
    (spool := local.directory / "spool").mkdir()
    local.configure(shop={"on_outage": "spool"}, receiver={"spool": str(spool)})
    monkeypatch.setattr(DirectoryStore, "_write", read_only_below(spool))
    store = Switchable(local.store)
    await local.start_receiver(store=store)
    assert "an outage will lose events" in caplog.text
    await local.send({"id": "a"})
    store.down = True
    assert (await local.request({"id": "b"})).status == 503
    assert refusals(local)[-1].endswith("Read-only file system")


async def test_a_spool_that_cannot_be_uploaded_is_logged(local, caplog):
    local.configure(shop={"on_outage": "spool"})
    (local.config.receiver.spool / ".lock").mkdir(parents=True)
    store = Switchable(local.store)
    store.down = True
    await local.start_receiver(store=store)
    await local.send({"id": "a"})

    async def is_logged():
        return "the spool cannot be uploaded" in caplog.text

    await eventually(is_logged, seconds=10)


async def test_counters_are_served_when_they_cannot_be_shared(local, caplog):
    own = (await local.start_receiver()).stats()
    assert WorkerStats(local.directory / "missing").total(own) == own
    assert "cannot write to" in caplog.text


async def test_a_store_that_hangs_is_remembered_until_it_answers(local, monkeypatch):
    monkeypatch.setattr(writer, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(writer, "SHORT_TIMEOUT_SECONDS", 0.1)
    local.configure(sources={"other": SHOP, "spools": SHOP | {"on_outage": "spool"}})
    store = Switchable(local.store)
    await local.start_receiver(store=store)

    async def is_waited_for(source):
        assert (await local.request({"id": "a"}, source=source)).status == 503
        return refusals(local, source)[-1] == "the store did not answer in 1 s"

    store.flowing.clear()
    patient = asyncio.create_task(is_waited_for("shop"))
    await local.send({"id": "a"}, source="spools")
    assert not patient.done()
    assert [await patient, await is_waited_for("shop"), await is_waited_for("other")] == [
        True,
        False,
        False,
    ]

    store.flowing.set()
    await eventually(lambda: local.ids(view="webhook_spools"))
    store.flowing.clear()
    assert await is_waited_for("other")


async def test_a_store_that_has_become_slow_is_found_to_work(monkeypatch):
    health, loop = writer.StoreHealth(), asyncio.get_running_loop()
    health.note_failure()
    assert not health.is_worth_waiting_for()
    later = loop.time() + writer.REMEMBERED_SECONDS
    monkeypatch.setattr(loop, "time", lambda: later)
    assert [health.is_worth_waiting_for() for _ in range(2)] == [True, False]
