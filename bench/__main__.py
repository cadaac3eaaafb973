"""Measures Hooklake beside its baselines, in one run. Needs Linux and two cores."""

import argparse
import logging
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop

from bench import (
    commands,
    compacting,
    fresh,
    kinds,
    neighbours,
    on_call,
    querying,
    receiving,
    slow_store,
)
from bench.rig import Rig
from hooklake.shared.logs import configure_logs
from tests.support import servers
from tests.support.proxy import Proxy

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        receiving.throughput,
        receiving.latency,
        receiving.overload,
        neighbours.neighbours,
        neighbours.strangers,
        compacting.compaction,
        compacting.costly_events,
        querying.queries,
        kinds.kind_views,
        kinds.kind_queries,
        fresh.duplicate_check,
        fresh.worst_moment,
        fresh.first_hour,
        slow_store.busy_source,
        slow_store.quiet_day,
        slow_store.tail,
        on_call.overview,
        on_call.search,
        commands.presets,
        commands.commands,
        receiving.many_sources,
    )
}

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; all by default"
)
parser.add_argument(
    "--scale", type=float, default=1, help="multiplies the counts of events and sources"
)
parser.add_argument("--payloads", type=Path, help="JSON lines of your own for `commands` to use")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"no benchmark {unknown.pop()}")

os.environ.update(servers.AWS_ENVIRONMENT)
configure_logs(logging.ERROR)
with ExitStack() as stack:
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    s3 = stack.enter_context(servers.seaweedfs(scratch / "s3"))
    proxy = stack.enter_context(Proxy(s3.url))
    proxied = {"s3.endpoint": proxy.url, "hive.metastore.catalog.dir": f"file://{scratch}/proxied"}
    catalogs = {"proxied": servers.catalog_with(proxied)}
    trino = servers.trino(scratch / "trino", s3.url, tuned_for="speed", catalogs=catalogs)
    rig = Rig(scratch, s3, stack.enter_context(trino), proxy, arguments.scale, arguments.payloads)
    print(f"{'Hooklake : baseline':<62}{'Hooklake':>11}{'baseline':>11}{'ratio':>17}  target")
    for name in arguments.names or BENCHMARKS:
        uvloop.run(BENCHMARKS[name](rig))
    print(f"{rig.missed} targets missed")
