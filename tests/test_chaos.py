"""Two receivers and two compactors as processes, on servers that are frozen and stopped."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import aiohttp
import pytest

from hooklake.compactor.windows import seal_open_windows
from tests.support import servers
from tests.support.audit import Audit
from tests.support.world import SHOP, World, eventually

pytestmark = pytest.mark.slow


class Cluster:
    def __init__(self, world, s3, trino):
        self.world, self.s3, self.trino = world, s3, trino
        self.random, self.audit = random.Random(1), Audit(world)
        self.receivers = [world.process("receiver") for _ in range(2)]
        self.compactors = [world.process("compactor") for _ in range(2)]
        self.acknowledged, self.retries, self.faults = set(), 0, []
        self.everything_answers, self.running = True, True

    async def send(self, name):
        """As a sender does: again until acknowledged, and one time in ten once more."""
        for number in count():
            event_id = f"{name}-{number}"
            await self._until_acknowledged(event_id)
            if self.random.random() < 0.1:
                self.retries += 1
                await self._until_acknowledged(event_id)
            if not self.running:
                return
            await asyncio.sleep(0.2)

    async def _until_acknowledged(self, event_id):
        while True:
            url = self.random.choice(self.receivers).url
            with suppress(aiohttp.ClientError):
                if (await self.world.request({"id": event_id}, url=url)).status == 200:
                    break
            await asyncio.sleep(0.2)
        self.acknowledged.add(event_id)
        if self.everything_answers:
            self.audit.due.add(event_id)

    async def kill_a_service(self):
        victim = self.random.choice(self.receivers + self.compactors)
        victim.kill()
        self.faults.append("kill")
        await asyncio.to_thread(victim.start)

    async def freeze_the_store(self):
        self.s3.signal(signal.SIGSTOP)
        self.faults.append("freeze")
        try:
            await asyncio.sleep(7)  # longer than a receiver waits, so writes land unanswered
        finally:
            self.s3.signal(signal.SIGCONT)

    async def run(self, faults):
        await asyncio.gather(
            *(asyncio.to_thread(each.start) for each in self.receivers + self.compactors)
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.audit.keep_reading())
            for name in "abc":
                tasks.create_task(self.send(name))
            try:
                await faults()
            finally:
                self.running, self.audit.stopped = False, True

    async def assert_nothing_is_lost(self):
        async def complete():
            return await self.world.ids() == sorted(self.acknowledged)

        await eventually(complete)
        await self.world.cli("compact", "--now")
        assert await self.world.ids("compacted") == sorted(self.acknowledged)
        await self.world.cli("verify")
        for process in self.receivers + self.compactors:
            assert "Traceback" not in process.log.read_text()
        state = await self.world.log.latest()
        print(
            f"{self.audit.answers} answers, {len(self.audit.failed)} failed; "
            f"{state.events} events, {self.retries} retries, {state.snapshot.id} snapshots; "
            f"{Counter(self.faults)}"
        )


@pytest.fixture
async def cluster(s3_server, trino_server, tmp_path, request):
    s3, trino = s3_server, trino_server
    name = request.node.name[-20:]
    async with World(
        tmp_path,
        store={"url": f"s3://{servers.BUCKET}/{name}", "endpoint": s3.url},
        connections={"default": {"url": trino.url, "catalog": "hive", "schema": name}},
        compactor={"poll": "1s", "delete_after": "25s"},
        sources={
            "shop": SHOP | {"window": "1m", "flush_interval": "100ms", "segment_retention": "0s"}
        },
    ) as world:
        yield Cluster(world, s3, trino)


@pytest.mark.long
async def test_no_answer_is_wrong_under_kills_and_a_frozen_store(cluster):
    async def faults():
        deadline = time.monotonic() + 180
        for turn in count():
            await (cluster.freeze_the_store() if turn % 6 == 2 else cluster.kill_a_service())
            if turn % 4 == 0:  # more swaps than one a minute
                await seal_open_windows(cluster.world.log, await cluster.world.log.latest())
            await asyncio.sleep(cluster.random.uniform(0.5, 3))
            if time.monotonic() > deadline and "freeze" in cluster.faults:
                return

    await cluster.run(faults)
    assert (cluster.audit.wrong, cluster.audit.failed) == ([], [])
    assert cluster.audit.answers >= 5
    await cluster.assert_nothing_is_lost()


@pytest.mark.long
async def test_nothing_is_lost_while_trino_is_stopped(cluster):
    async def faults():
        await asyncio.sleep(20)
        cluster.everything_answers = False
        cluster.trino.kill()
        cluster.faults.append("stop Trino")
        before = len(cluster.acknowledged)
        await seal_open_windows(cluster.world.log, await cluster.world.log.latest())
        await cluster.kill_a_service()
        await asyncio.sleep(90)
        await asyncio.to_thread(cluster.trino.start)
        assert len(cluster.acknowledged) > before
        await asyncio.sleep(30)

    await cluster.run(faults)
    assert cluster.audit.wrong == []
    await cluster.assert_nothing_is_lost()
