"""The receiver on one core, with the load and the S3 server on the other."""

import asyncio
import signal
import sys
import time
from contextlib import contextmanager
from statistics import median, quantiles

import requests

from bench.events import payloads
from bench.load import flood, steady
from bench.rig import CLIENT_CORE, MIB, ORDERS, SERVER_CORE, pin, timed
from hooklake.compactor.service import IDLE_POLLS
from tests.support.servers import ROOT, Process, free_ports, virtual_environment
from tests.support.usage import peak_mib

ROUNDS, ROUND_SECONDS = 7, 3
TENZIR_VERSION = "6.20.0"


def bodies(count, size):
    return [payload.encode() for _, payload in payloads(count, size)]


@contextmanager
def on_two_cores(rig):
    pin(rig.s3.popen.pid, CLIENT_CORE)
    try:
        yield
    finally:
        pin(rig.s3.popen.pid, CLIENT_CORE, SERVER_CORE)


async def receiver_of(world):
    receiver = await world.start_process("receiver")
    pin(receiver.popen.pid, SERVER_CORE)
    return receiver


def peer(rig, command):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    process = Process(
        ["taskset", "-c", SERVER_CORE, *command(port)],
        log=rig.directory / f"peer-{port}.log",
        ready=lambda: requests.post(url, b"{}", timeout=5).ok,
        cwd=ROOT,
    )
    process.url = url
    return process


def no_op(rig):
    return peer(rig, lambda port: [sys.executable, "-m", "bench.baselines", "no_op", port])


def tenzir(rig):
    """HTTP to Parquet on the local disk. It checks no signature, and replies before it writes."""
    prefix = virtual_environment(f"tenzir-{TENZIR_VERSION}", f"tenzir=={TENZIR_VERSION}")
    pipeline = 'accept_http "127.0.0.1:{}" {{ read_all }} | to_file "{}/out" {{ write_parquet }}'
    return peer(rig, lambda port: [prefix / "bin/tenzir", pipeline.format(port, rig.directory)])


def rates(rig, *loads):
    """The median rate of each pair of a URL and its bodies, taken in turns."""
    rounds = [
        [flood(rig.directory, *load, seconds=ROUND_SECONDS).accepted_a_second for load in loads]
        for _ in range(ROUNDS)
    ]
    return map(median, zip(*rounds, strict=True))


async def throughput(rig):
    async with (
        rig.world() as single,
        rig.world(shop={"split": "$"}) as batched,
        rig.world(released=True) as released,
    ):
        ours, splitting, old = [await receiver_of(each) for each in (single, batched, released)]
        with on_two_cores(rig), no_op(rig) as limit:
            for kilobytes, target in [(8, 0.55), (1, 0.75)]:
                events = bodies(4000, kilobytes * 1000)
                loads = [(each.url, events) for each in (ours, limit, old)]
                rate, no_op_rate, old_rate = rates(rig, *loads)
                rig.ratio(
                    f"{kilobytes} KB events : no-op handler",
                    rate,
                    no_op_rate,
                    "/s",
                    at_least=target,
                )
                rig.ratio(f"{kilobytes} KB events : the last release", rate, old_rate, "/s")
                with tenzir(rig) as rival:
                    tenzir_rate = flood(rig.directory, rival.url, events).accepted_a_second
                rig.ratio(f"{kilobytes} KB events : Tenzir", rate, tenzir_rate, "/s", at_least=2)
            batches = [
                b"[%s]" % b",".join(events[at : at + 100]) for at in range(0, len(events), 100)
            ]
            batch_rate, rate = rates(rig, (splitting.url, batches, 128), (ours.url, events))
            rig.ratio(
                "1 KB events in batches of 100 : singly", batch_rate * 100, rate, "/s", at_least=10
            )


async def latency(rig):
    events = bodies(2000, 1000)
    async with rig.world(shop={"window": "1m"}) as world:
        await receiver_of(world)
        address = world.config.receiver.listen
        await world.start_process("compactor")
        interval = world.log.source.flush_interval

        async def put_and_get(number):
            await world.bucket.put(f"bare/{number}", events[number])
            await world.bucket.get("bare/0")

        quiet, bare = [], []
        for number in range(40):
            await asyncio.sleep(0.15)
            quiet.append(await timed(world.send(events[number], url=address.url)))
            await asyncio.sleep(0.15)
            bare.append(await timed(put_and_get(number)))
        rig.ratio(
            "reply when quiet : bare PUT and GET",
            median(quiet) * 1e3,
            median(bare) * 1e3,
            "ms",
            at_most=2,
        )

        await asyncio.sleep((45 - time.time()) % 60)  # so that a window ends halfway
        replies = await steady(address, events, rate=1000, seconds=30)
        times = [seconds * 1e3 for _, seconds in replies]
        at_edge = [seconds * 1e3 for due, seconds in replies if (due + 0.5) % 60 < 1.5]
        interval_ms = interval.total_seconds() * 1e3
        rig.ratio(
            "median reply at 1,000/s : flush_interval", median(times), interval_ms, "ms", at_most=1
        )
        rig.ratio(
            "p99 reply at 1,000/s : flush_interval",
            quantiles(times, n=100)[-1],
            interval_ms,
            "ms",
            at_most=2,
        )
        rig.ratio(
            "slowest reply at a window's edge : flush_interval",
            max(at_edge),
            interval_ms,
            "ms",
            at_most=2,
        )


async def overload(rig):
    async with rig.world() as world:
        receiver = await receiver_of(world)
        bound = 200 + 6 * world.config.receiver.max_buffer_bytes / MIB
        large = bodies(20, 1_000_000)
        flood(rig.directory, receiver.url, large, connections=2000)
        rig.ratio(
            "memory, 2,000 clients with 1 MB bodies : bound",
            peak_mib(receiver.popen.pid),
            bound,
            "MiB",
            at_most=1,
        )
        rig.s3.signal(signal.SIGSTOP)
        try:
            stalled = flood(
                rig.directory, receiver.url, bodies(50, 100_000), connections=2000, seconds=15
            )
        finally:
            rig.s3.signal(signal.SIGCONT)
        rig.ratio(
            "memory, and then a stalled store : bound",
            peak_mib(receiver.popen.pid),
            bound,
            "MiB",
            at_most=1,
        )
        rig.figure("  requests refused while it stalled", stalled.refused, "")
        rig.figure("  requests accepted while it stalled", stalled.accepted_a_second, "/s")


async def many_sources(rig):
    """Without Trino, which no request waits on and which takes minutes to make 4,000 tables."""
    idle = {f"idle{number}": ORDERS for number in range(rig.count(500) - 1)}
    events = bodies(4000, 1000)
    async with rig.world(trino=False) as alone, rig.world(trino=False, sources=idle) as crowded:
        single, among_many = await receiver_of(alone), await receiver_of(crowded)
        with on_two_cores(rig):
            rate, rate_alone = rates(rig, (among_many.url, events), (single.url, events))
        rig.ratio(
            f"1 KB events among {len(idle)} idle sources : alone",
            rate,
            rate_alone,
            "/s",
            at_least=0.95,
        )
        rig.figure("  the receiver's memory", peak_mib(among_many.popen.pid), "MiB")

    async with rig.world() as world:
        await world.send({"id": "the last for a long time"})
        for _ in range(3):
            await world.merge()
        world.store.requests.clear()
        pause = IDLE_POLLS * world.config.compactor.poll
        for _ in range(passes := round(3600 / pause.total_seconds())):
            world.clock.offset += pause
            await world.compactor().run()
        for operation, count in sorted(world.store.requests.items()):
            rig.figure(
                f"an idle source's {operation} requests, in {passes} passes", count, "an hour"
            )
