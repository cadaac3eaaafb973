"""Queries on Trino that include the open window, beside the last release."""

import math
import random
from datetime import timedelta
from statistics import median

from bench.events import last_hour, put_all, segments
from bench.querying import in_turns
from bench.rig import RELEASE, timed
from hooklake.compactor.merges import WINDOWS_PER_PART
from hooklake.compactor.windows import GRACE
from hooklake.receiver.batcher import BURST_SEGMENTS
from hooklake.shared.format.segment import compress
from hooklake.shared.format.window import DAY, MINUTE, day_of
from tests.support.merging import play

COUNT = "SELECT count(*) FROM webhook_shop"
# A busy window is open for a minute, and `busy_source` checks that its swap takes less than this.
SWAP_SECONDS = 10
RELEASED_WINDOW_MINUTES, RELEASED_SEGMENTS = 5, 3000
LINE = b'{"event_id":"evt_%b","received_at":"%b","event_time":"%b","payload":"{}","line":%d}\n'


def most_raw_segments(source):
    return BURST_SEGMENTS + math.ceil((60 + SWAP_SECONDS) / source.flush_interval.total_seconds())


async def fill(world, window, events, segment_count):
    per_segment = math.ceil(events / segment_count)
    made = segments("shop", window, events, size=1000, seed=str(window), per_segment=per_segment)
    await put_all(world, made)


async def live_through(world, rate, minutes):
    """Leave the files that so many minutes at this rate would, just before the next swap."""
    midnight = day_of(last_hour()) - DAY
    for minute in range(minutes):
        await fill(world, midnight + minute * MINUTE, 60 * rate, math.ceil(rate / 50))
        # A backlog of windows goes into the same part that they would have been merged into.
        is_in_a_part = minute < minutes - minutes % WINDOWS_PER_PART
        if not is_in_a_part or (minute + 1) % WINDOWS_PER_PART == 0:
            world.clock.set(f"{midnight + minute * MINUTE:%FT%R}:59")
            await world.compactor().run(now=True)
    open_segments = most_raw_segments(world.log.source)
    await fill(world, midnight + minutes * MINUTE, (60 + SWAP_SECONDS) * rate, open_segments)
    await world.publisher.register_raw_window(midnight + minutes * MINUTE)


def worst_minute(rate, minutes):
    """The number of minutes after which there are most files, counting 8 MiB as one more."""
    states = [state for state, _ in play([60 * rate] * (minutes - 1))]
    costs = [len(state.file_sets) + state.size / 2**23 for state in states]
    return costs.index(max(costs)) + 1


async def counted(rig, world, rounds):
    """The median seconds of `count(*)` on the slow store, and its GETs."""
    assert await world.column(f"{COUNT} GROUP BY compacted HAVING NOT compacted")
    with rig.slow_store():
        seconds = median([await timed(world.query(COUNT)) for _ in range(rounds)])
        return seconds, rig.proxy.counts()["GET"] / rounds


async def worst_moment(rig):
    rate = rig.count(20)
    async with rig.world(proxied=True) as ours, rig.world(proxied=True, released=True) as theirs:
        await live_through(ours, rate, worst_minute(rate, 24 * 60))
        midnight, length = day_of(last_hour()) - DAY, RELEASED_WINDOW_MINUTES * MINUTE
        *closed, last = (midnight + number * length for number in range(DAY // length))
        for window in closed:
            await fill(theirs, window, length.seconds * rate, 4)
        await fill(theirs, last, length.seconds * rate, RELEASED_SEGMENTS)
        rig.proxy.clock = lambda: last + GRACE
        await theirs.cli("compact")
        rig.proxy.clock = None

        their_seconds, their_gets = await counted(rig, theirs, rounds=1)
        seconds, gets = await counted(rig, ours, rounds=5)
    work = f"count(*) at a day's worst moment, {rate}/s"
    rig.ratio(f"{work} : {RELEASE}", seconds, their_seconds, "s", at_most=0.1)
    rig.ratio(f"  its GETs : {RELEASE}", gets, their_gets, "")
    rig.ratio("  its GETs : 500", gets, 500, "", at_most=1)


async def first_hour(rig):
    rate = rig.count(1000)
    async with rig.world(proxied=True) as world:
        await live_through(world, rate, worst_minute(rate, 60))
        seconds, gets = await counted(rig, world, rounds=3)
    rig.figure(f"count(*) at the first hour's worst moment, {rate:,}/s", seconds, "s")
    rig.ratio("  its GETs : 1,000", gets, 1000, "", at_most=1)


def bare_segments(layout, window, count, seed):
    """Events with nothing but an id, which are quick to make and to compact."""
    rng, time = random.Random(seed), f"{window:%FT%T}".encode()
    for start in range(0, count, 20_000):
        ids = (rng.randbytes(12).hex().encode() for _ in range(min(20_000, count - start)))
        lines = (LINE % (each, time, time, line) for line, each in enumerate(ids))
        yield layout.new_segment(window, window + timedelta(0, 0, start)), compress(b"".join(lines))


async def duplicate_check(rig):
    """5,000 raw events, of which a tenth are retries, after three days of others."""
    check = f"{COUNT} WHERE NOT compacted"
    ids, shop = rig.count(10_000_000), {"typed": False}
    async with rig.world(shop=shop) as ours, rig.world(shop=shop, released=True) as theirs:
        layout, future = ours.log.layout, last_hour() + timedelta(hours=3)
        for world in (ours, theirs):
            for back in (3, 2, 1):
                await put_all(
                    world, bare_segments(layout, last_hour() - back * DAY, ids // 3, back)
                )
            await put_all(world, bare_segments(layout, future, 4500, seed=0))
            await put_all(world, bare_segments(layout, future, 500, seed=1))
            await world.cli("compact")
            assert await world.column(check) == [4500]
        our_ms, their_ms = await in_turns((ours, check), (theirs, check))
    work = f"the duplicate check, {ids:,} ids in the horizon : {RELEASE}"
    rig.ratio(work, our_ms, their_ms, "ms", at_most=0.33)
