"""What every benchmark needs: servers, a place for Hooklake, and a way to report."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support import servers
from tests.support.proxy import Proxy
from tests.support.world import HOOKLAKE, SHOP, World

# The source under test sets only what it must, so that the defaults are what is measured.
ORDERS = {key: SHOP[key] for key in ("secret", "auth", "id", "type")} | {"key": "$.customer.id"}
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
MIB = 2**20
RELEASE = "32a629f"
# AWS S3 takes about this long to its first byte.
STORE_SECONDS = 0.025


@dataclass
class Rig:
    directory: Path
    s3: servers.Process
    trino: servers.Process
    proxy: Proxy
    scale: float
    payloads: Path | None = None
    missed: int = 0

    def world(self, *, s3=True, trino=True, proxied=False, released=False, shop=None, **sections):
        """With `proxied`, Hooklake and Trino reach the store through the proxy."""
        name = f"bench_{secrets.token_hex(4)}"
        (self.directory / name).mkdir()
        if s3:
            endpoint = self.proxy.url if proxied else self.s3.url
            sections["store"] = {"url": f"s3://{servers.BUCKET}/{name}", "endpoint": endpoint}
        if s3 and trino:
            catalog = "proxied" if proxied else "hive"
            connection = {"url": self.trino.url, "catalog": catalog, "schema": name}
            sections["connections"] = {"default": connection}
        sections["sources"] = {"shop": ORDERS | (shop or {})} | sections.get("sources", {})
        program = release() if released else HOOKLAKE
        return World(self.directory / name, program=program, **sections)

    @contextmanager
    def slow_store(self):
        self.proxy.delay_seconds = STORE_SECONDS
        self.proxy.counts()
        try:
            yield
        finally:
            self.proxy.delay_seconds = 0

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


def release():
    """The command of the last release, which is installed from this repository's history."""
    source = servers.CACHE / f"source-{RELEASE}"
    if not source.exists():
        subprocess.run(["git", "clone", "--quiet", servers.ROOT, source], check=True)
        subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE], check=True)
    requirements = source, "--constraint", source / "requirements.txt"
    return [servers.virtual_environment(f"release-{RELEASE}", *requirements) / "bin/hooklake"]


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
