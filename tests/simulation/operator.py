"""What an operator does in a simulated run: rewrites, slips, damage and repairs."""

import asyncio
import json
from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import partial

from hooklake.compactor.parquet.reader import read_rows
from hooklake.compactor.rewrites.erase import erase
from hooklake.compactor.rewrites.imports import import_events
from hooklake.compactor.rewrites.rebuild import rebuild
from hooklake.compactor.rewrites.repair import Loss, Repair
from hooklake.shared.errors import HooklakeError, RefusedCommit
from hooklake.shared.format.copies import copy_of
from hooklake.shared.format.erasures import Erasure, value_digest
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_segment, event_blocks
from hooklake.shared.format.window import BEGINNING, DAY, MINUTE, window_at
from tests.simulation.fakes import now
from tests.simulation.process import Process
from tests.support.world import event_at

ACTIONS = ["erase", "import_", "rebuild", "mistype_retention", "commit_a_bug", "damage_metadata"]
ACTIONS += ["damage_parquet", "lose_seal", "lose_history", "add_foreign_files"]
UNEXPLAINED = b"a file that no snapshot explains"


def no_progress(*_):
    return nullcontext(lambda amount: None)


class Operator:
    def __init__(self, run):
        self.run, self.random, self.objects = run, run.random, run.store.objects
        self.log = SourceLog(run.store, run.source)

    async def work(self, actions):
        for action in actions:
            await asyncio.sleep(self.random.uniform(5, 25) * 60)
            await getattr(self, action)()

    async def until_done(self, command, source=None):
        """Run a command again, as a new process, whenever it is killed or fails."""
        for _ in range(200):
            process = Process(self.run, freezes=False, source=source)
            attempt = asyncio.create_task(command(process.compactor))
            await asyncio.wait([attempt])
            if not attempt.cancelled():
                if not (error := attempt.exception()):
                    return
                if isinstance(error, Loss | RefusedCommit) or not isinstance(error, HooklakeError):
                    raise error
            await asyncio.sleep(20)
        self.run.fail("a command never succeeded")

    async def repair(self):
        await asyncio.sleep(self.random.uniform(0, 12 * 60))
        await self.until_done(lambda compactor: Repair(compactor, self._heard).run())

    def _heard(self, sentence):
        if sentence.startswith("recovered") and not self.run.may_recover:
            self.run.fail("one damaged object made the history go missing")

    async def erase(self):
        """Erase a customer, as `erase --key` does."""
        ledger, key, started = self.run.ledger, self.random.choice(["ann", "bob"]), now()
        spooled, matched = self._spooled(key), set()
        ledger.may_go |= {each for each in ledger.payloads if each[1] == key}

        async def operation(compactor, state):
            async for rows in read_rows(compactor.log.store, state.file_sets, ["event_id", "key"]):
                found = zip(*rows.to_pydict().values(), strict=True)
                matched.update(each for each in found if each[1] == key)
            ledger.may_go |= matched
            await erase(
                compactor.log, state, matched, [Erasure(value_digest(None, key), before=started)]
            )

        await self.until_done(lambda compactor: compactor.rewrite(partial(operation, compactor)))
        ledger.erased |= matched
        # An event in a spool may have had another copy on its way.
        ledger.erased |= {
            each
            for each in spooled & self._spooled(key)
            if self.run.sent[each] == 1 and each in self.run.finished
        }

    def _spooled(self, key):
        files = self.run.directory.glob(f"{self.run.seed}-*/shop/*.zst")
        blocks = (block for file in files for block in event_blocks("", file.read_bytes()))
        events = (event for block in blocks for event in block)
        return {(event.event_id, key) for event in events if event.key == key}

    async def import_(self):
        at = now() - timedelta(hours=self.random.choice([0, 3, 20]))
        payload = json.dumps({"uid": "imported", "at": at.isoformat(), "n": 5})
        events = [event_at(at, "imported", payload=payload)]
        self.run.ledger.payloads["imported", None] = payload
        overrides = {"id": "$.uid", "time": "$.at"}
        await self.until_done(
            lambda compactor: import_events(compactor, events, overrides, no_progress)
        )
        self.run.acknowledge(("imported", None), due=True)

    async def rebuild(self):
        def operation(compactor, state):
            return rebuild(compactor.log, state, BEGINNING, no_progress, redact=False)

        await self.until_done(lambda compactor: compactor.rewrite(partial(operation, compactor)))

    async def mistype_retention(self):
        for source in (self.run.source.model_copy(update={"retention": DAY}), None):
            await self.until_done(lambda compactor: compactor.run(), source)

    async def commit_a_bug(self):
        """Commit what a faulty step might: fewer files, or a lower watermark."""
        state = await self.log.latest()
        bugs = [
            {"windows": (), "parts": ()},
            {"raw_from": state.snapshot.raw_from - 30 * MINUTE},
        ]
        with suppress(HooklakeError):
            await self.log.commit(state, "bug", **self.random.choice(bugs))

    async def damage_metadata(self):
        snapshot, layout = (await self.log.latest()).snapshot, self.log.layout
        keys = [layout.snapshot(snapshot.id), layout.schema(snapshot.schema_id)]
        keys += filter(None, [snapshot.windows_manifest, snapshot.parts_manifest])
        keys = [key for key in keys if copy_of(key) in self.objects]
        self._damage(self.random.choice([*keys, layout.lease, layout.delete_timer]))
        await self.repair()

    async def lose_seal(self):
        self._damage(self.log.layout.seal)
        for process, _ in self.run.intakes.values():  # A new receiver remembers no seal.
            process.dead.set()
        await self.repair()

    async def damage_parquet(self):
        state, ledger = await self.log.latest(), self.run.ledger
        mendable = [
            each
            for each in state.file_sets
            if state.snapshot.has_segments_of(each) and each.first_window >= now() - DAY / 2
        ]
        if mendable and self.run.source.segment_retention:
            file_set = self.random.choice(mendable)
            async for rows in read_rows(self.run.store, [file_set], ["event_id"]):
                ledger.excuse(rows["event_id"].to_pylist())
            self._damage(file_set.files[0].key)
            await self.until_done(lambda compactor: compactor.run())
            ledger.excused.clear()
            self.run.check("a pass after the damage")
            await self.repair()

    async def lose_history(self):
        self.run.may_recover = True
        prefixes = self.random.choice(
            [["snapshot/"], ["snapshot/", "manifest/", "schema/", "lease", "sighting"]]
        )
        for prefix in prefixes:
            await self.run.store.delete(
                [key for key in self.objects if key.startswith(f"shop/{prefix}")]
            )
        await self.repair()

    async def add_foreign_files(self):
        state, layout = await self.log.latest(), self.log.layout
        window = layout.raw_window(
            max(state.snapshot.raw_from, window_at(now(), self.run.source.window))
        )
        self.objects[f"{window}backup.jsonl.zst"] = encode_segment([event_at(now(), "foreign")])
        self.objects[f"{layout.raw}dt={now():%F}/hour=10/.DS_Store"] = b"foreign"
        self.objects[f"{layout.erased}ticket.json"] = b'{"ticket":123}'
        for file in state.files[-1:]:
            self.objects[file.key.replace(".parquet", " copy.parquet")] = self.objects[file.key]
        # This one has a key that Hooklake might have written, in a history that is gone.
        self.objects[f"{layout.new_part(now() - 9 * DAY, 1)}0.parquet"] = UNEXPLAINED
        self.run.must_keep = 1 not in await self.log.snapshot_ids()
        self.run.check("adding foreign files")
        await asyncio.sleep(15 * 60)
        await self.repair()

    def _damage(self, key):
        body = self.objects.pop(key, None)
        if body and (size := self.random.choice([None, 0, len(body) // 2])) is not None:
            self.objects[key] = body[:size]
