"""What every benchmark needs: servers, a place for Hooklake, and a way to report."""

import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import servers
from tests.support.world import SHOP, World

# The source under test sets only what it must, so that the defaults are what is measured.
ORDERS = {key: SHOP[key] for key in ("secret", "auth", "id", "type")} | {"key": "$.customer.id"}
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
MIB = 2**20


@dataclass
class Rig:
    directory: Path
    s3: servers.Process
    trino: servers.Process
    scale: float
    payloads: Path | None = None
    missed: int = 0

    def world(self, *, s3=True, trino=True, shop=None, **sections):
        name = f"bench_{secrets.token_hex(4)}"
        (self.directory / name).mkdir()
        if s3:
            sections["store"] = {"url": f"s3://{servers.BUCKET}/{name}", "endpoint": self.s3.url}
        if s3 and trino:
            connection = {"url": self.trino.url, "catalog": "hive", "schema": name}
            sections["connections"] = {"default": connection}
        sections["sources"] = {"shop": ORDERS | (shop or {})} | sections.get("sources", {})
        return World(self.directory / name, **sections)

    def count(self, events):
        return int(events * self.scale)

    def ratio(self, work, ours, theirs, unit, *, at_least=None, at_most=None):
        """Print Hooklake's figure beside a baseline's, and whether their ratio is on target."""
        ratio, verdict = ours / theirs, ""
        if at_least or at_most:
            met = ratio >= at_least if at_least else ratio <= at_most
            self.missed += not met
            verdict = (
                f"{'>=' if at_least else '<='} {at_least or at_most}  {'met' if met else 'MISSED'}"
            )
        print(
            f"{work:<62}{_figure(ours)}{_figure(theirs)} {unit:<9}{ratio:7.2f}  {verdict}",
            flush=True,
        )

    def figure(self, work, value, unit):
        print(f"{work:<62}{_figure(value)}{'':11} {unit}", flush=True)


def _figure(value):
    return f"{value:>11,.{0 if value >= 100 else 2}f}"


async def timed(awaitable):
    started = time.perf_counter()
    await awaitable
    return time.perf_counter() - started


def pin(pid, *cores):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
