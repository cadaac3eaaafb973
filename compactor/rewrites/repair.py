"""Mends whatever `verify` finds, from the most basic objects to the catalog."""

from collections.abc import Callable
from contextlib import suppress

from hooklake.compactor import verify
from hooklake.compactor.aside import set_aside
from hooklake.compactor.lease import Lease
from hooklake.compactor.raw_rows import raw_rows
from hooklake.compactor.readmit import readmit, stranded_segments
from hooklake.compactor.rewrites.recover import readable_erasures, recover
from hooklake.compactor.rewrites.restore import Restore
from hooklake.compactor.source import SourceCompactor
from hooklake.shared.errors import Damaged, HooklakeError, QueryError
from hooklake.shared.format.copies import mend_copy
from hooklake.shared.format.erasures import read_erasures, write_erasures
from hooklake.shared.format.layout import directory_of, segment_time
from hooklake.shared.format.snapshot import State
from hooklake.shared.format.window import BEGINNING
from hooklake.shared.prefetch import overlapped
from hooklake.shared.store import Entry


class Loss(HooklakeError):
    """Something is gone, and only the operator can decide to go on without it."""


class Repair:
    def __init__(
        self, compactor: SourceCompactor, say: Callable[[str], None], *, accept_loss: bool = False
    ) -> None:
        """`say` is called with a sentence for each thing that is done."""
        self._compactor, self._log = compactor, compactor.log
        self._say, self._accept_loss = say, accept_loss
        self._losses: list[str] = []
        self._has_lost_raw_blobs = False

    async def run(self) -> None:
        """Raise `Loss` for what cannot be mended, once all else is."""
        compactor, log = self._compactor, self._log
        await compactor.publisher.check_owner(may_have_moved=True)
        await self._mend_history()
        for step in (self._mend_metadata, self._mend_erasures, self._mend_raw):
            await compactor.exclusively(step)
        if self._has_lost_raw_blobs:  # Only a row that is in Parquet can be changed.
            await compactor.run(now=True)
        if not self._losses:
            await compactor.exclusively(self._mend_parquet)
            await compactor.exclusively(self._mend_compacted_segments)

        # Try a plain pass first, which does not disturb running queries.
        with suppress(Damaged, QueryError):
            await compactor.run()
        if problems := await verify.catalog_problems(log, compactor.publisher):
            await compactor.publisher.drop()
            await compactor.publish()
            self._say(f"made the tables and views again ({problems[0]})")
        if self._losses:
            raise Loss(
                f"this cannot be mended: {'; '.join(self._losses)}. Restore the files from a "
                "backup and repair again, or go on without them with "
                f"`hooklake repair {log.source.name} --accept-loss`"
            )
        compactor.check_views()

    def _lose(self, what: str) -> bool:
        """Return whether the loss is accepted."""
        if self._accept_loss:
            self._say(f"gave up {what}")
        else:
            self._losses.append(what)
        return self._accept_loss

    async def _mend_history(self) -> None:
        log = self._log
        with suppress(Damaged):
            for problem in await verify.mutable_problems(log, await log.latest()):
                self._say(f"{problem}: writing it again")
        async with Lease(log, wait=True) as lease:
            await lease.take()
            try:
                await verify.sound_history(log)
            except Damaged as error:
                self._say(str(error).rpartition(": ")[0])
                await recover(log, self._say)

    async def _mend_metadata(self, state: State) -> None:
        log, url = self._log, self._log.store.url
        objects = (await verify.metadata_objects(log, state)).items()
        for key in filter(
            None, await overlapped(lambda each: mend_copy(log.store, *each), objects)
        ):
            self._say(f"wrote {url(key)} again from its other copy")
        for entry, reason in await verify.strays(log, state):
            self._say(f"{url(entry.key)} {reason}: moved it to {await set_aside(log, entry)}")
        with suppress(Damaged):
            if await log.seal() >= state.snapshot.raw_from:
                return
        await log.replace_lost_seal(state.snapshot.raw_from)

    async def _mend_erasures(self, state: State) -> None:
        log = self._log
        try:
            await read_erasures(log, state)
        except Damaged:
            url = log.store.url(log.layout.erased)
            if self._lose(f"the digests in {url}, without which a retry of an erased event shows"):
                records = await readable_erasures(log)
                await log.commit(
                    state,
                    "repair",
                    erasures=state.snapshot.erasures if records else 0,
                    erasure_list=await write_erasures(log, state, records, {}) if records else None,
                    damage=tuple(damage for damage in state.snapshot.damage if damage.day),
                )

    async def _mend_raw(self, state: State) -> None:
        log = self._log
        unreadable = await verify.unreadable_late_segments(log)
        async for rows in raw_rows(log, await log.raw_windows(state.snapshot.raw_from), unreadable):
            self._has_lost_raw_blobs |= bool(await verify.lost_blobs(log, rows))
        for key in unreadable:
            await self._set_segment_aside(key, is_compacted=False)

    async def _mend_parquet(self, state: State) -> None:
        restore = Restore(self._log, state)
        await restore.plan()
        await restore.commit(accept_loss=self._accept_loss)
        for done in restore.mended if self._accept_loss or not restore.losses else ():
            self._say(done)
        for loss in restore.losses:
            self._lose(loss)

    async def _mend_compacted_segments(self, state: State) -> None:
        """Store what is in a segment and not in Parquet, and set aside what cannot be read."""
        if self._losses:
            return
        log = self._log
        skipped = {damage.key for damage in state.snapshot.damage}
        segments = {*await stranded_segments(log, state, BEGINNING)}
        segments.update(filter(None, await overlapped(self._entry_of, skipped)))
        stored, unreadable = await readmit(log, state, sorted(segments))
        if stored:
            self._say(f"stored {stored:,} events that were only in segments behind the watermark")
        for key in unreadable:
            await self._set_segment_aside(key, is_compacted=key not in skipped)
        if skipped:
            await log.commit(state, "repair", damage=())

    async def _set_segment_aside(self, key: str, *, is_compacted: bool) -> None:
        log = self._log
        if entry := await self._entry_of(key):
            moved = await set_aside(log, entry)
            effect = "Its events are in Parquet."
            if not is_compacted:
                effect = f"Its events, from about {segment_time(key):%Y-%m-%d %H:%M:%S}, are gone "
                effect += "unless you put an intact copy back and repair again."
            self._say(f"{log.store.url(key)} cannot be read: moved it to {moved}. {effect}")

    async def _entry_of(self, key: str) -> Entry | None:
        listed = [entry async for entry in self._log.store.list(directory_of(key))]
        return next((entry for entry in listed if entry.key == key), None)
