"""Real Trino and SeaweedFS, installed from conda-forge and run on loopback.

`python -m tests.support.servers` keeps a pair running and prints the variable that makes test
runs use it instead of starting their own. With `--worker`, Trino's tasks run on a second node.
"""

import asyncio
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import rattler
import requests
import yaml

from hooklake.commands.demo import free_ports
from hooklake.shared.catalog.client import Trino
from hooklake.shared.config import Connection
from hooklake.shared.errors import HooklakeError

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hooklake"
TRINO_VERSION = "434"
SEAWEEDFS_VERSION = "4.18"
BUCKET = "hooks"
TRANSACTION_IDLE_SECONDS = 8  # five minutes by default, too long for a test to wait out
CATALOG_FILE = ROOT / "deploy/trino/hive.properties"
# Catalogs that lack one line of that file, for `check` to find.
FLAWED_CATALOGS = {
    "no_register": "hive.allow-register-partition-procedure",
    "milliseconds": "hive.timestamp-precision",
    "legacy_security": "hive.security",
}
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "hooklake",
    "AWS_SECRET_ACCESS_KEY": "only-for-tests",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def install(spec):
    """Return the prefix that holds a conda-forge package, installing it on first use."""
    prefix = CACHE / spec.replace("==", "-")
    CACHE.mkdir(parents=True, exist_ok=True)

    async def solve_and_install():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=False)

    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            with ThreadPoolExecutor() as thread:  # the caller's may be running a loop
                thread.submit(asyncio.run, solve_and_install()).result()
            (prefix / "installed").touch()
    return prefix


def virtual_environment(name, *requirements):
    """Return the prefix of a Python environment with these packages, making it on first use."""
    prefix, uv = CACHE / name, Path(sys.executable).with_name("uv")
    if not (prefix / "installed").exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "-p", sys.executable, prefix], check=True)
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", prefix]
        subprocess.run([*install, *requirements], check=True)
        (prefix / "installed").touch()
    return prefix


class Process:
    """A child process that logs to a file and counts as started once `ready()` is true."""

    def __init__(self, command, *, log, ready, env=None, cwd=None):
        self.command, self.log, self.ready, self.cwd = command, log, ready, cwd
        self.popen = None
        self.env = os.environ | AWS_ENVIRONMENT | (env or {})

    def spawn(self):
        with self.log.open("ab") as log:
            self.popen = subprocess.Popen(
                list(map(str, self.command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                cwd=self.cwd,
                start_new_session=True,
            )

    def start(self):
        self.spawn()
        deadline = time.monotonic() + 180
        while self.popen.poll() is None and time.monotonic() < deadline:
            try:
                if self.ready():
                    return self
            except requests.RequestException:
                pass
            time.sleep(0.1)
        self.kill()
        raise RuntimeError(f"{self.command[0]} did not start:\n{self.log.read_text()[-4000:]}")

    def signal(self, number):
        """Signal the process and its children."""
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, number)

    def kill(self):
        if self.popen:
            self.signal(signal.SIGKILL)
            self.popen.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:  # such as Ctrl-C, which its own session does not get
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


def answers(url):
    return lambda: requests.get(url, timeout=5).ok


def seaweedfs(directory, *, with_bucket=True):
    """Compose's S3 server, with the bucket `BUCKET`, at the returned process's `url`."""
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    weed = install(f"seaweedfs=={SEAWEEDFS_VERSION}") / "bin/weed"
    names = [
        f"{part}.port{grpc}"
        for part in ("s3", "master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    url = f"http://127.0.0.1:{ports['s3.port']}"
    directory.mkdir(parents=True, exist_ok=True)

    def ready():
        # The filer takes unsigned requests, and a directory under /buckets is a bucket.
        path = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/ready"
        # The master has no volume to assign until some twenty seconds after it has started.
        assign = f"http://127.0.0.1:{ports['master.port']}/dir/assign?collection={BUCKET}"
        return answers(f"{url}/healthz")() and (
            not with_bucket or (requests.put(path, b"ready", timeout=30).ok and answers(assign)())
        )

    command = [weed, *compose["services"]["seaweedfs"]["command"], f"-dir={directory}"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    process = Process(command, log=directory / "weed.log", ready=ready, cwd=directory)
    process.url = url
    process.master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
    return process


def catalog_with(changes):
    """The project's catalog file with some settings changed. None removes one."""
    settings = dict(re.findall(r"^([\w.-]+)=(.*)", CATALOG_FILE.read_text(), re.MULTILINE))
    return "".join(f"{name}={value}\n" for name, value in (settings | changes).items() if value)


def trino(directory, s3_url, *, coordinator=None, runs_tasks=True, tuned_for="tests", catalogs=()):
    """A Trino node with the project's catalog file: a coordinator, or a worker of the one given.

    `catalogs` has the text of other catalog files, by name. The JVM is far from UTC, so that a
    time which depends on its zone comes out wrong.
    """
    prefix = install(f"trino-server=={TRINO_VERSION}")
    home = prefix / "opt/trino-server"
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    etc = directory / "etc"
    (etc / "catalog").mkdir(parents=True)
    (directory / "plugin").mkdir()
    (directory / "plugin/hive").symlink_to(home / "plugin/hive")
    flawed = {name: catalog_with({setting: None}) for name, setting in FLAWED_CATALOGS.items()}
    for name, text in {"hive": catalog_with({}), **flawed, **dict(catalogs)}.items():
        (etc / f"catalog/{name}.properties").write_text(text)
    idle_transactions = [
        f"transaction.idle-timeout={TRANSACTION_IDLE_SECONDS}s",
        "transaction.idle-check-interval=1s",
    ]
    files = {
        "node.properties": [
            "node.environment=test",
            f"node.id=node-{port}",
            f"node.data-dir={directory / 'data'}",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
        ],
        "config.properties": [
            f"coordinator={str(not coordinator).lower()}",
            f"http-server.http.port={port}",
            f"discovery.uri={coordinator or url}",
            "hide-inaccessible-columns=true",
            f"plugin.dir={directory / 'plugin'}",
            *([] if coordinator else idle_transactions),
            *([] if runs_tasks else ["node-scheduler.include-coordinator=false"]),
        ],
        "access-control.properties": [
            "access-control.name=file",
            f"security.config-file={ROOT / 'deploy/trino/rules.json'}",
        ],
        "jvm.config": [
            "-Xmx4G",
            "-XX:+ExitOnOutOfMemoryError",
            "-XX:ReservedCodeCacheSize=512M",
            "-Djdk.attach.allowAttachSelf=true",
            "-Dfile.encoding=UTF-8",
            "-Duser.timezone=Asia/Kathmandu",
            # The optimising compiler pays off only after minutes, and takes a core until then.
            *(["-XX:TieredStopAtLevel=1"] if tuned_for == "tests" else []),
        ],
    }
    for name, lines in files.items():
        (etc / name).write_text("\n".join(lines))

    def ready():
        if requests.get(f"{url}/v1/info", timeout=5).json()["starting"]:
            return False
        # For some seconds after it has started, Trino has no node that can scan a table.
        return not runs_tasks or _scans_a_table(coordinator or url)

    process = Process(
        [sys.executable, home / "bin/launcher.py", "run", "--etc-dir", etc],
        log=directory / "trino.log",
        ready=ready,
        env={
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "S3_ENDPOINT": s3_url,
            "METASTORE_DIR": f"file://{directory / 'metastore'}",
        },
    )
    process.url = url
    return process


def _scans_a_table(url):
    statements = [
        "CREATE SCHEMA IF NOT EXISTS hive.ready",
        "CREATE TABLE IF NOT EXISTS hive.ready.one AS SELECT 1 AS n",
        "SELECT n FROM hive.ready.one",
    ]
    with suppress(HooklakeError), Trino(Connection(url=url)).cursor() as cursor:
        return [cursor.execute(statement).fetchall() for statement in statements][-1] == [[1]]


@contextmanager
def both(directory, **options):
    with seaweedfs(directory / "s3") as s3, trino(directory / "trino", s3.url, **options) as engine:
        yield s3, engine


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with_worker = "--worker" in sys.argv
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        s3, engine = stack.enter_context(both(scratch, runs_tasks=not with_worker))
        if with_worker:
            stack.enter_context(trino(scratch / "worker", s3.url, coordinator=engine.url))
        urls = json.dumps({"s3": s3.url, "trino": engine.url})
        print(f"export HOOKLAKE_TEST_SERVERS='{urls}'", flush=True)
        signal.pause()
