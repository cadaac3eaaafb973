"""The services and commands on a store that takes 25 ms, beside the last release."""

import asyncio
import json
import time
from datetime import UTC, datetime
from statistics import quantiles

from bench.events import last_hour, payloads, put_all, segments
from bench.fresh import COUNT, most_raw_segments
from bench.load import steady
from bench.receiving import bodies
from bench.rig import RELEASE
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import DAY, MINUTE, day_of
from hooklake.shared.store import open_store
from tests.support.world import event_at

MONTH_SECONDS = 30 * 86400
DOLLARS = {"GET": 0.0004 / 1000, "HEAD": 0.0004 / 1000, "PUT": 0.005 / 1000, "LIST": 0.005 / 1000}


async def busy_source(rig):
    """Both services and Trino, with no queries. The release's compactor is left out."""
    for rate in (20, rig.count(1000)):
        async with rig.world(proxied=True, released=True) as theirs:
            await theirs.start_process("receiver")
            their_dollars, _ = await _month_of(rig, theirs, rate, seconds=20)
        async with rig.world(proxied=True) as ours:
            await ours.start_process("receiver")
            address = ours.config.receiver.listen
            await ours.start_process("compactor")
            # The first commit adds the typed columns, which is no part of a month's routine.
            await steady(address, bodies(2000, 1000), rate=rate, seconds=5)
            await ours.cli("compact", "--now")
            await asyncio.sleep(max(0, (await ours.log.seal()).timestamp() - time.time() - 10))
            raw_segments = []
            watching = asyncio.create_task(_watch(rig, ours, raw_segments))
            dollars, replies = await _month_of(rig, ours, rate, seconds=120, address=address)
            watching.cancel()
        work = f"S3 requests at {rate:,} events a second : {RELEASE}"
        rig.ratio(work, dollars, their_dollars, "$/month", at_most=0.33)
        rig.ratio("  p99 reply : 600 ms", quantiles(replies, n=100)[-1], 600, "ms", at_most=1)
        bound = most_raw_segments(ours.log.source)
        rig.ratio(
            "  most raw segments : what `fresh` assumes", max(raw_segments), bound, "", at_most=1
        )


async def _month_of(rig, world, rate, *, seconds, address=None):
    """What a month of these requests would cost, and each reply's milliseconds."""
    address, events = address or world.config.receiver.listen, bodies(4000, 1000)
    with rig.slow_store():
        replies = await steady(address, events, rate=rate, seconds=seconds)
        dollars = sum(DOLLARS.get(kind, 0) * count for kind, count in rig.proxy.counts().items())
    return dollars * MONTH_SECONDS / seconds, [seconds * 1e3 for _, seconds in replies]


async def _watch(rig, world, counts):
    """Note how many segments the view reads, with requests that go past the proxy."""
    async with open_store(world.config.store.model_copy(update={"endpoint": rig.s3.url})) as store:
        log = world.log
        log.store = store
        while True:
            shown, _ = await world.publisher.shown(await log.latest())
            windows = await log.raw_windows((await log.snapshot(shown)).raw_from)
            counts.append(sum(map(len, windows.values())))
            await asyncio.sleep(1)


async def quiet_day(rig):
    """Today's 288 windows of two events each, on embedded DuckDB."""
    midnight = day_of(last_hour()) - DAY
    windows = [midnight + number * 5 * MINUTE for number in range(288)]
    ((erased, _),) = payloads(1, 1300, seed=str(windows[100]))
    commands = {
        "query, raw": (["query", COUNT], None),
        "compact": (["compact"], 0.1),
        "query": (["query", COUNT], 0.1),
        "query, typed": (["query", "SELECT sum(order__amount) FROM webhook_shop_typed"], None),
        "verify": (["verify"], None),
        "erase --now": (
            ["erase", "shop", "--where", f"event_id = '{erased}'", "--yes", "--now"],
            0.1,
        ),
    }
    taken = {name: [] for name in commands}
    # The day has only just ended, so neither version merges it for that reason.
    started = datetime.now(UTC)
    rig.proxy.clock = lambda: midnight + DAY + MINUTE + (datetime.now(UTC) - started) / 100
    for released in (False, True):
        async with rig.world(trino=False, proxied=True, released=released) as world:
            for window in windows:
                await put_all(world, segments("shop", window, 2, seed=str(window)))
            for name, (arguments, _) in commands.items():
                with rig.slow_store():
                    seconds = (await world.measured(*arguments)).seconds
                    taken[name].append((seconds, rig.proxy.counts().total()))
    rig.proxy.clock = None
    for name, (ours, theirs) in taken.items():
        work = f"a quiet day, {name} : {RELEASE}"
        rig.ratio(work, ours[0], theirs[0], "s", at_most=commands[name][1])
        rig.ratio("  requests", ours[1], theirs[1], "")


async def tail(rig):
    """Twenty segments a second, after five minutes of the same with no compactor."""
    lags = [await _tail_lag(rig, released) for released in (False, True)]
    rig.ratio(f"tail, the most that it is behind : {RELEASE}", *lags, "s")
    rig.ratio("  the same : 2 s", lags[0], 2, "s", at_most=1)


async def _tail_lag(rig, released, seconds=20):
    async with rig.world(trino=False, proxied=True, released=released) as world:
        window = world.clock().replace(second=0, microsecond=0) - MINUTE
        await put_all(world, segments("shop", window, 6000, per_segment=1))
        stored_at, lags = {}, []

        async def write(number):
            await asyncio.sleep(number / 20)
            now, event = world.clock(), event_at(world.clock(), str(number))
            await world.bucket.put(
                world.log.layout.new_segment(window, now), encode_segment([event])
            )
            stored_at[str(number)] = time.monotonic()

        with rig.slow_store():
            process = await world.start_cli("tail", "shop", "--format", "json")
            await process.stderr.readline()
            writing = asyncio.gather(*map(write, range(20 * seconds)))
            while len(lags) < 20 * seconds:
                event_id = json.loads(await process.stdout.readline())["event_id"]
                lags.append(time.monotonic() - stored_at.get(event_id, time.monotonic()))
            await writing
            process.kill()
            await process.wait()
    return max(lags)
