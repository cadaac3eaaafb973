"""Measures Hooklake beside its baselines, in one run. Needs Linux and two cores."""

import argparse
import logging
import os
import tempfile
from pathlib import Path

import uvloop

from bench import commands, compacting, neighbours, querying, receiving
from bench.rig import Rig
from hooklake.shared.logs import configure_logs
from tests.support import servers

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        receiving.throughput,
        receiving.latency,
        receiving.overload,
        neighbours.neighbours,
        compacting.compaction,
        compacting.costly_events,
        querying.queries,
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
with (
    tempfile.TemporaryDirectory() as scratch,
    servers.both(Path(scratch), tuned_for="speed") as pair,
):
    rig = Rig(Path(scratch), *pair, arguments.scale, arguments.payloads)
    print(f"{'Hooklake : baseline':<62}{'Hooklake':>11}{'baseline':>11}{'ratio':>17}  target")
    for name in arguments.names or BENCHMARKS:
        uvloop.run(BENCHMARKS[name](rig))
    print(f"{rig.missed} targets missed")
