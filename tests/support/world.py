"""One installation of Hooklake, with its receivers in the test's own event loop."""

import asyncio
import hashlib
import hmac
import io
import json
import sys
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import tomli_w

from hooklake.compactor.source import compactor_for
from hooklake.query.engines import engine_for, fetch
from hooklake.receiver.service import ReceiverService
from hooklake.receiver.worker_stats import WorkerStats
from hooklake.shared.config import parse_config
from hooklake.shared.event import Event
from hooklake.shared.lake import Lake
from hooklake.shared.store import open_store
from tests.support.servers import Process, answers, free_ports
from tests.support.stores import Clock, Wrapped
from tests.support.usage import measure

SECRET = "a-secret-for-tests"
HOOKLAKE = [sys.executable, "-m", "hooklake"]
SHOP = {
    "secret": SECRET,
    "auth": {"type": "hmac", "header": "X-Signature", "prefix": "sha256="},
    "id": "$.id",
    "type": "$.type",
    "key": "$.customer",
    "flush_interval": "5ms",
}


def signature(body, secret=SECRET):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def event_at(moment, event_id, *, payload="{}", **fields):
    time = moment.replace(tzinfo=None)
    return Event(event_id=event_id, received_at=time, event_time=time, payload=payload, **fields)


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := await condition()):
            await asyncio.sleep(0.1)
    return result


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


class World:
    """Has the source `shop`, until `configure` says otherwise."""

    def __init__(self, directory, *, program=HOOKLAKE, **sections):
        self.program = program
        self.directory, self.clock, self.exits = directory, Clock(), AsyncExitStack()
        self.path = directory / "hooklake.toml"
        self.document = {"sources": {"shop": SHOP}, "receiver": {}, "compactor": {}, **sections}
        self.move_ports()
        self.receiver = None

    async def __aenter__(self):
        config = parse_config(self.document, self.directory)
        self.bucket = await self.exits.enter_async_context(open_store(config.store))
        self.store = Wrapped(self.bucket, self.clock)
        self.session = await self.exits.enter_async_context(aiohttp.ClientSession())
        self.configure()
        return self

    async def __aexit__(self, *_):
        await self.exits.aclose()

    def move_ports(self):
        """So that the next service can run beside those that there are."""
        hooks, admin, other = (f"127.0.0.1:{port}" for port in free_ports(3))
        self.document["receiver"] |= {"listen": hooks, "admin_listen": admin}
        self.document["compactor"] |= {"admin_listen": other}

    def configure(self, *, shop=None, **sections):
        """Add to sections. `shop` changes keys of that source, and None removes one."""
        for name, section in sections.items():
            self.document[name] = self.document.get(name, {}) | section
        if shop:
            source = self.document["sources"]["shop"] | shop
            self.document["sources"]["shop"] = {k: v for k, v in source.items() if v is not None}
        self.path.write_text(tomli_w.dumps(self.document))
        self.config = parse_config(self.document, self.directory)
        self.lake = Lake(self.config, self.store)
        self.url = self.config.receiver.listen.url
        self.compactors = {}
        if self.receiver:
            self.receiver.apply(self.config)

    @property
    def log(self):
        return self.lake.log(self.config.sources["shop"])

    @property
    def publisher(self):
        return self.lake.publisher(self.config.sources["shop"])

    async def start_receiver(self, *, store=None, clock=None, exits=None):
        self.receiver = None
        self.move_ports()
        self.configure()
        worker_stats = self.directory / f"board-{self.config.receiver.listen.port}"
        worker_stats.mkdir()
        receiver = ReceiverService(
            self.config, store or self.store, WorkerStats(worker_stats), clock or self.clock
        )
        await (exits or self.exits).enter_async_context(receiver.serving())
        async with asyncio.timeout(60):
            while not receiver.ready:
                await asyncio.sleep(0.01)
        self.receiver = receiver
        return receiver

    def process(self, command, **options):
        """A service as its own process, with its own ports and config file. Not yet started."""
        self.move_ports()
        self.configure()
        section = self.config.compactor if command == "compactor" else self.config.receiver
        path = self.directory / f"{command}-{section.admin_listen.port}.toml"
        path.write_text(self.path.read_text())
        process = Process(
            [*self.program, command, "--config", path],
            log=path.with_suffix(".log"),
            ready=answers(f"{section.admin_listen.url}/readyz"),
            **options,
        )
        process.path, process.url, process.admin_url = path, self.url, section.admin_listen.url
        self.exits.callback(process.kill)
        return process

    async def start_process(self, command, **options):
        return await asyncio.to_thread(self.process(command, **options).start)

    async def request(self, body, *, source="shop", headers=None, url=None, method="POST"):
        if not (self.receiver or url):
            await self.start_receiver()
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        signed = {"X-Signature": signature(body), "Content-Type": "application/json"}
        headers = {name: value for name, value in (signed | (headers or {})).items() if value}
        target = f"{url or self.url}/hooks/{source}"
        async with self.session.request(
            method, target, data=io.BytesIO(body), headers=headers
        ) as reply:
            await reply.read()
            return reply

    async def send(self, *bodies, **options):
        """Post each in turn, and insist that it is acknowledged."""
        for body in bodies:
            assert (await self.request(body, **options)).status == 200

    def intercept(self, answer):
        """Put `answer` between Hooklake and Trino. It gets a statement and a way to run one."""
        trino = self.lake.engines["default"]
        execute = trino.execute
        trino.execute = lambda sql, **options: answer(sql, lambda sql: execute(sql, **options))

    def record_statements(self):
        """Return a list that gets each statement that goes to Trino from now on."""
        statements = []

        async def recorded(sql, execute):
            statements.append(sql)
            return await execute(sql)

        self.intercept(recorded)
        return statements

    async def query(self, sql):
        return await fetch(engine_for(self.lake), sql)

    async def column(self, sql):
        return [next(iter(row.values())) for row in await self.query(sql)]

    async def ids(self, where="true", view="webhook_shop"):
        return sorted(await self.column(f"SELECT event_id FROM {view} WHERE {where}"))

    def compactor(self, source="shop"):
        if source not in self.compactors:
            self.compactors[source] = compactor_for(self.lake, self.config.sources[source])
        return self.compactors[source]

    async def compact(self, source="shop"):
        """Let the open window end, and make a pass."""
        self.clock.advance(minutes=6)
        return await self.compactor(source).run()

    async def merge(self, source="shop"):
        """Let the day end, and make a pass."""
        self.clock.advance(days=1, minutes=11)
        return await self.compactor(source).run()

    async def outlast_delete_after(self):
        """Make passes until everything that is dead by now must have been deleted."""
        for _ in range(3):
            self.clock.advance(minutes=61)
            await self.compactor().run()

    async def damage(self, key, how):
        body = (await self.store.get(key)).body
        if how == "missing":
            await self.store.delete([key])
        else:
            await self.store.put(key, {"empty": b"", "cut short": body[: len(body) // 2]}[how])

    async def measured(self, *arguments):
        """Run a command, and return what it took."""
        return await asyncio.to_thread(measure, [*self.program, *arguments], self.directory)

    async def start_cli(self, *arguments):
        return await asyncio.create_subprocess_exec(
            *self.program,
            *map(str, arguments),
            cwd=self.directory,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )

    async def cli(self, *arguments, fails=False, stdin=b""):
        process = await self.start_cli(*arguments)
        out, err = await process.communicate(stdin)
        ran = Ran(process.returncode, out.decode(), err.decode())
        assert bool(ran.code) == fails, ran
        assert "Traceback" not in ran.err, ran.err
        return ran
