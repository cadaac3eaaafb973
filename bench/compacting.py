"""`hooklake compact` as a whole process on a local directory, beside DuckDB on the same files."""

import shutil
import sys
from pathlib import Path

from bench.events import last_hour, write_window
from bench.load import flood
from bench.receiving import bodies, on_two_cores, receiver_of
from hooklake.shared.sql import identifier
from tests.support import costly
from tests.support.servers import ROOT
from tests.support.usage import measure
from tests.support.world import HOOKLAKE

BASELINE = [sys.executable, "-m", "bench.baselines"]


def compact_afresh(world):
    for path in Path(world.config.store.url, "shop").iterdir():
        if path.name != "raw":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return measure([*HOOKLAKE, "compact"], world.directory)


def duckdb(world, name, *arguments):
    segments = f"{world.config.store.url}/shop/raw/**/*.jsonl.zst"
    return measure(
        [*BASELINE, name, segments, world.directory / "duckdb.parquet", *arguments], ROOT
    )


def in_turns(*runs, rounds=3):
    """The median of each, by time."""
    taken = [[run() for run in runs] for _ in range(rounds)]
    return [sorted(usages)[rounds // 2] for usages in zip(*taken, strict=True)]


async def compaction(rig):
    events = rig.count(1_000_000)
    async with rig.world(s3=False, shop={"typed": False}) as world:
        write_window(Path(world.config.store.url), "shop", last_hour(), events)
        ours, theirs = in_turns(
            lambda: compact_afresh(world), lambda: duckdb(world, "duckdb_compact")
        )
        rig.ratio(
            f"compact {events:,} events : DuckDB",
            events / ours.seconds,
            events / theirs.seconds,
            "/s",
            at_least=2.5,
        )
        rig.ratio("  memory : 512 MiB", ours.peak_mib, 512, "MiB", at_most=1)
        rig.figure("  DuckDB's memory", theirs.peak_mib, "MiB")

        world.configure(shop={"typed": True})
        typed = compact_afresh(world)
        paths = [identifier(*field.path) for field in (await world.log.latest()).schema.live]
        theirs = duckdb(world, "duckdb_typed", *paths)
        rig.ratio(
            f"with {len(paths)} typed columns : DuckDB inferring them",
            events / typed.seconds,
            events / theirs.seconds,
            "/s",
            at_least=1,
        )
        rig.figure("  memory", typed.peak_mib, "MiB")
        shutil.rmtree(world.config.store.url)

    async with rig.world() as world:
        receiver = await receiver_of(world)
        with on_two_cores(rig):
            received = flood(rig.directory, receiver.url, bodies(4000, 1300)).accepted_a_second
        rig.ratio(
            "  per core : what a receiver accepts singly",
            events / typed.cpu_seconds,
            received,
            "/s",
            at_least=2,
        )

    async with rig.world(s3=False, shop={"typed": False}) as world:
        write_window(Path(world.config.store.url), "shop", last_hour(), 10 * events)
        large = compact_afresh(world)
        rig.ratio(
            f"compact {10 * events:,} events : ten times the above",
            large.seconds,
            10 * ours.seconds,
            "s",
            at_most=1.1,
        )
        rig.ratio("  memory : 1 GiB", large.peak_mib, 1024, "MiB", at_most=1)
        write_window(Path(world.config.store.url), "shop", last_hour().replace(minute=5), 1000)
        cold = measure([*HOOKLAKE, "compact"], world.directory)
        rig.figure("  the next window, reading those ids back after a restart", cold.seconds, "s")
        rig.figure("  memory", cold.peak_mib, "MiB")
        shutil.rmtree(world.config.store.url)


async def costly_events(rig):
    """Each costly payload in turn, with a column of JSON text and two arrays that take it."""
    usages = []
    for name in costly.VALUES:
        async with rig.world(s3=False, shop={"columns": costly.PINS}) as world:
            await world.send(costly.payload(name))
            usages.append(usage := await world.measured("compact", "--now"))
            rig.figure(f"  24 MiB of {name}, in {usage.peak_mib:.0f} MiB", usage.seconds, "s")
    slowest, largest = max(each.seconds for each in usages), max(each.peak_mib for each in usages)
    rig.ratio("the slowest event to compact : 15 s", slowest, 15, "s", at_most=1)
    rig.ratio("the most memory for one : 1 GiB", largest, 1024, "MiB", at_most=1)
