"""What a process takes of time and memory. Needs Linux."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


# A small parent, since a child's peak memory starts at that of the process that forked it.
MEASURE = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
"""


def measure(command, cwd=None):
    """What a whole process takes, start-up included."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)], cwd=cwd)
    return Usage(*json.loads(output))


def family_of(pid):
    """The process and all that it has started."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(member for child in children for member in family_of(child))]


def peak_mib(pid):
    """The sum of the peaks of a running process and its children."""
    statuses = (Path(f"/proc/{member}/status").read_text() for member in family_of(pid))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024
