"""The real receiver, compactor and rewrites, through seeded faults and damage.

The views' own SQL is checked after every write. A run spans a midnight, so that windows are
sealed, swapped, merged, expired and deleted in it.
"""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

import duckdb

from hooklake.compactor import merges, source, windows
from hooklake.compactor.source import SourceCompactor
from hooklake.compactor.verify import verify
from hooklake.receiver.batcher import Buffer
from hooklake.receiver.intake import Intake
from hooklake.receiver.spool import Spool
from hooklake.receiver.stats import Outcome, SourceStats
from hooklake.receiver.writer import StoreHealth
from hooklake.shared.catalog.publisher import TrinoPublisher
from hooklake.shared.config import parse_config
from hooklake.shared.errors import HooklakeError, QueryError, RefusedCommit
from hooklake.shared.event import Body
from hooklake.shared.format.appender import Appender
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.window import DAY
from hooklake.shared.tasks import Tasks
from tests.simulation.fakes import MemoryMetastore, MemoryStore, in_virtual_time, now, seconds
from tests.simulation.ledger import Ledger, wrong_numbers_in
from tests.simulation.operator import ACTIONS, UNEXPLAINED, Operator
from tests.simulation.process import MINUTE, Process
from tests.simulation.reader import DIALECT, NAMES
from tests.support.world import event_at

# The first events are stored a day before the faults begin, so that they can expire.
TROUBLE_START = DAY.total_seconds()
TROUBLE_END = TROUBLE_START + 80 * MINUTE
LONGEST_QUERY_SECONDS = 5 * MINUTE
DELETE_AFTER = timedelta(minutes=12)
EVENTS = 12


class BrokenPromise(AssertionError):
    pass


class Run:
    def __init__(
        self, seed, directory, *, delete_after=DELETE_AFTER, actions=None, stall="", **settings
    ):
        """A compactor often freezes just before it writes a key that starts with `stall`."""
        self.seed, self.directory, self.delete_after = seed, directory, delete_after
        self.stall = stall
        self.random = rng = random.Random(seed)
        self.actions = rng.sample(ACTIONS, 3) if actions is None else actions
        shop = {
            "auth": {"type": "none"},
            "id": "header:X-Id | $.id",
            "key": "$.customer",
            "kind": "$.customer",
            "entity": "",
            "window": rng.choice(["1m", "5m", "15m"]),
            "on_outage": rng.choice(["refuse", "spool"]),
            "segment_retention": "1d" if "damage_parquet" in self.actions else "0s",
            "dedup_horizon": rng.choice(["1h", "4d"]),
            "retention": rng.choice(["1d", "forever"]),
            "typed": rng.random() < 0.3,
        }
        self.source = parse_config({"sources": {"shop": shop | settings}}, Path()).source("shop")
        self.store = MemoryStore()
        self.metastore = MemoryMetastore(self.store)
        self.store_outages, self.engine_outages = self._outages(), self._outages()
        self.tasks, self.intakes, self.ledger = Tasks(), {}, Ledger()
        self.sent, self.finished = Counter(), set()
        self.may_recover = self.must_keep = False
        self.faults, self.steps, self.failure, self.answers = Counter(), [], None, 0

    def _outages(self):
        rng = self.random
        starts = [rng.uniform(TROUBLE_START, TROUBLE_END) for _ in range(rng.randrange(3))]
        return [(start, start + rng.choice([10, 2 * MINUTE, 15 * MINUTE])) for start in starts]

    def within(self, outages, margin=0):
        return any(start <= seconds() < end + margin for start, end in outages)

    def fault(self, key, *, writes, store):
        stalls = self.stall and writes and str(key).startswith(self.stall)
        if stalls and seconds() < TROUBLE_END and self.random.random() < 0.3:
            return "freeze before"
        kinds = ["freeze before", "freeze after"]
        kinds += ["crash before", "crash after"] if writes else []
        kinds += ["refuse", "lose reply", "slow"] if store else []
        if seconds() < TROUBLE_END and self.random.random() < (0.06 if writes else 0.008):
            self.faults[kind := self.random.choice(kinds)] += 1
            return kind
        return None

    def late(self, request, key):
        async def land():
            await asyncio.sleep(self.random.choice([1, 4, 20]))
            try:
                return await request()
            finally:
                self.check(f"late {key}")

        task = asyncio.create_task(land())
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    def fail(self, what):
        self.failure = self.failure or f"seed {self.seed}, {now():%H:%M:%S}: {what}"

    def check(self, step):
        """Every view that a query may still be reading gives what it owes, and nothing else."""
        self.steps.append(step)
        ledger, name = self.ledger, NAMES.typed_rows if self.source.typed else NAMES.rows
        if current := self.metastore.views.get(name):
            ledger.views[current] = seconds(), ledger.owed(), set(ledger.erased)
        else:  # Dropping the tables fails the queries that are running.
            ledger.views.clear()
        for text, (current_at, owed, forbidden) in list(ledger.views.items()):
            if seconds() - current_at > LONGEST_QUERY_SECONDS:
                del ledger.views[text]
            elif not self.failure:
                try:
                    rows = self.metastore.reader.rows(text)
                    of_kinds = [*self.metastore.reader.rows_of_kinds()] if text == current else []
                except duckdb.BinderException:
                    # A lost schema is inferred again, and may lack a bank that an old view names.
                    if not self.may_recover:
                        raise
                    continue
                except QueryError:
                    if "damage_parquet" not in self.actions and not self.may_recover:
                        self.fail(f"a query failed after {step}")
                    continue
                self.answers += 1
                for fault in ledger.faults_in(rows, owed, forbidden, self.store.objects):
                    self.fail(f"{fault} after {step}")
                for fault in wrong_numbers_in(of_kinds):
                    self.fail(f"{fault} after {step}")

    def acknowledge(self, event, *, due):
        self.ledger.acknowledged.add(event)
        if due:
            self.ledger.due.add(event)
            self.check(f"acknowledging {event}")

    def event(self, event_id, key):
        """Most are JSON, with a number that now and then has another type. Some are blobs."""
        rng = random.Random(event_id)
        if key is None:
            content = self.ledger.payloads[event_id, key] = event_id.encode() * 40_000
            return event_at(
                now(), event_id, payload=None, body=Body(inline=content), headers={"x-id": event_id}
            )
        document = {"id": event_id, "customer": key, "n": rng.choice([1, 2, 3, 2.5, "x"])}
        payload = self.ledger.payloads[event_id, key] = json.dumps(document)
        return event_at(now(), event_id, key=key, payload=payload)

    async def receiver(self, number):
        skew = timedelta(seconds=self.random.choice([0, 3, -3, 200, -400]))
        spool = Spool(self.directory / f"{self.seed}-{number}", 2**20)
        stuck_until = TROUBLE_START + self.random.choice([0, 0, 130 * MINUTE])
        while True:
            process, tasks = Process(self, freezes=False), Tasks()
            intake = Intake(
                process.log,
                process.publisher,
                buffer=Buffer(2**20),
                spool=spool,
                health=StoreHealth(),
                stats=SourceStats(),
                clock=lambda: now() + skew,
            )
            self.intakes[number] = process, intake
            tasks.start(intake.registrar.run())
            tasks.start(intake.registrar.prepare())
            tasks.start(self._drain(spool, intake, stuck_until))
            try:
                await process.dead.wait()
            finally:
                process.dead.set()
                await tasks.cancel()

    async def _drain(self, spool, intake, stuck_until):
        await asyncio.sleep(stuck_until - seconds())
        while True:
            await asyncio.sleep(self.random.uniform(0, 10 * MINUTE))
            with suppress(OSError):
                await spool.drain({"shop": intake.destination})

    async def compactor(self):
        while True:
            process = Process(self, freezes=True)
            while not process.dead.is_set():
                await asyncio.sleep(self.random.uniform(0, 6 * MINUTE))
                attempt = asyncio.create_task(
                    process.compactor.run(now=self.random.random() < 0.2, wait=False)
                )
                await asyncio.wait([attempt])
                error = not attempt.cancelled() and attempt.exception()
                if isinstance(error, RefusedCommit) or (
                    error and not isinstance(error, HooklakeError)
                ):
                    self.fail(f"the compactor raised {error!r}")

    async def sender(self, event, start):
        """Sends until acknowledged, and now and then once more."""
        await asyncio.sleep(start)
        while event not in self.ledger.acknowledged or self.random.random() < 0.3:
            process, intake = self.intakes[self.random.randrange(2)]
            self.sent[event] += 1
            outcome = await intake.batcher.add([self.event(*event)])
            # The timers of a dead process run on here, but it sends no reply.
            if outcome is not Outcome.UNAVAILABLE and not process.dead.is_set():
                # A store that fails also holds up a registration, which writes a marker first.
                is_held_up = intake.registrar.pending and seconds() < process.troubled_until
                is_due = outcome is Outcome.STORED and self._all_answered_lately()
                self.acknowledge(event, due=is_due and not is_held_up)
            await asyncio.sleep(self.random.choice([0.1, 5, 2 * MINUTE]))
        self.finished.add(event)

    def _all_answered_lately(self):
        outage = self.within(self.engine_outages + self.store_outages, margin=10)
        return NAMES.rows in self.metastore.views and not outage

    async def yesterday(self, compactor):
        """Store an event that may expire, and one whose retry then comes into view."""
        old = [("old", "cy"), ("retried", "cy")]
        await Appender(compactor.log, now).append([self.event(*event) for event in old])
        await compactor.run(now=True)
        self.ledger.due.update(old)
        if self.source.retention <= DAY:
            self.ledger.may_go.update(old)
        await asyncio.sleep(TROUBLE_START - seconds())

    async def play(self):
        rng, log = self.random, SourceLog(self.store, self.source)
        publisher = TrinoPublisher(log, self.metastore, DIALECT)
        await self.yesterday(SourceCompactor(log, publisher, delete_after=self.delete_after))
        for number in range(2):
            self.tasks.start(self.receiver(number))
            self.tasks.start(self.compactor())
        keys = ["ann", "bob", "cy", None]
        starts = {(f"e{n}", rng.choice(keys)): rng.uniform(1, 80) * MINUTE for n in range(EVENTS)}
        # Two events share an id, and two senders open a window at the same moment.
        starts |= {("shared", "ann"): 2 * MINUTE, ("shared", "cy"): 3 * MINUTE}
        starts["twin", "cy"] = max(starts.values())
        if self.source.dedup_horizon > DAY:
            starts["retried", "cy"] = MINUTE
        senders = [self.sender(*item) for item in starts.items()]
        await asyncio.gather(*senders, Operator(self).work(self.actions))

        # The faults end. Everything must come into view, and all but the Parquet must go.
        await asyncio.sleep(max(45 * MINUTE, TROUBLE_END + 85 * MINUTE - seconds()))
        await self.tasks.cancel()
        return await self.settle(log, publisher)

    async def settle(self, log, publisher):
        ledger = self.ledger
        ledger.due |= ledger.acknowledged
        if ("retried", "cy") in ledger.acknowledged:
            ledger.may_go.discard(("retried", "cy"))
        self.check("the end")
        ledger.views.clear()
        log.source = self.source.model_copy(update={"segment_retention": timedelta(0)})
        compactor = SourceCompactor(log, publisher, delete_after=self.delete_after)
        # The files of a failed commit are known to be dead only once its id is taken.
        await log.commit(await compactor.run(now=True), "settings")
        await asyncio.sleep(30 * MINUTE)
        state = await compactor.run()
        kept = await compactor.clean_up_now()
        self.check("the last clean-up")

        objects = self.store.objects
        rows = self.metastore.reader.rows(self.metastore.views[NAMES.rows])
        if (
            self.source.retention <= DAY
            and not self.may_recover
            and "old" in {row["event_id"] for row in rows}
        ):
            self.fail("an event has outlived its retention")
        left = {key for key in objects if key.startswith(("shop/raw/", "shop/data/"))}
        left = {key for key in left if not key.endswith("_registered")}
        problems = [problem async for problem in verify(log, publisher)]
        if kept or problems or left != {file.key for file in state.files}:
            self.fail(f"{kept}, {problems}, and {left} left")
        if self.must_keep and UNEXPLAINED not in objects.values():
            self.fail("a file that no snapshot explains is missing")
        return state


def simulate(seed, directory, **changes):
    run = Run(seed, directory, **changes)
    names = random.Random(seed)
    random.seed(seed)
    # A run has few events, so most runs close windows early and merge them at lower counts.
    with (
        mock.patch("secrets.token_hex", lambda size: names.randbytes(size).hex()),
        mock.patch.multiple(
            merges, WINDOWS_PER_PART=names.choice([2, 3, 12]), PARTS_PER_PART=2, GROWTH=2
        ),
        mock.patch.object(windows, "BUSY_SEGMENTS", names.choice([1, 2, 60])),
        mock.patch.object(source, "LARGE_MERGE_BYTES", names.choice([0, 2**20])),
    ):
        try:
            run.state = in_virtual_time(run.play())
        except HooklakeError as error:
            run.failure = run.failure or f"seed {seed}: {error!r}"
    if run.failure:
        raise BrokenPromise(run.failure)
    return run
