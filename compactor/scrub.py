"""Notices missing and altered files between repairs, since Trino reads whatever it finds."""

from collections import defaultdict

from hooklake.shared.errors import HistoryLost
from hooklake.shared.format.copies import mend_copy
from hooklake.shared.format.erasures import decode_erasures
from hooklake.shared.format.layout import directory_of
from hooklake.shared.format.log import SourceLog, decode_snapshot
from hooklake.shared.format.snapshot import FORMAT, Damage, State

PAGE = 1000


class Scrubber:
    """Compares one page of the listing with the manifests on each pass, in one request."""

    def __init__(self, log: SourceLog) -> None:
        self._log = log
        self._after = ""
        self._checked_id = 0

    async def damage(self, state: State) -> tuple[Damage, ...]:
        """The snapshot's damage, with what this page adds and without what has been restored."""
        log, snapshot = self._log, state.snapshot
        if snapshot.id != self._checked_id and snapshot.format == FORMAT:
            # A process may die between writing a snapshot and writing its second copy.
            await mend_copy(log.store, log.layout.snapshot(snapshot.id), decode_snapshot)
            self._checked_id = snapshot.id
        checked = await self._check_page(state) | await self._check_erasures(state)
        kept = [damage for damage in snapshot.damage if checked.pop(damage, True)]
        return (*kept, *(damage for damage, is_damaged in checked.items() if is_damaged))

    async def _check_page(self, state: State) -> dict[Damage, bool]:
        log, start = self._log, self._after
        entries = [each async for each in log.store.list(log.layout.data, after=start, limit=PAGE)]
        # The last directory of a full page may go on in the next one.
        end = directory_of(entries[-1].key) if len(entries) == PAGE else ""
        if end and end <= start:
            end = entries[-1].key
        found = defaultdict[str, dict[str, int]](dict)
        for key, size in entries:
            if (own := log.layout.parse(key)) and not own.temporary:
                found[directory_of(key)][key] = size
                # A file is written only for the commit after the latest.
                if own.id > state.next_id and own.id > await log.latest_id() + 1:
                    raise HistoryLost(
                        f"the snapshot that {log.store.url(key)} belongs to is missing"
                    )
        self._after = end
        return {
            Damage(each.directory, each.day): found[each.directory]
            != {file.key: file.size for file in each.files}
            for each in state.file_sets
            if start <= each.directory and not (end and each.directory + "~" >= end)
        }

    async def _check_erasures(self, state: State) -> dict[Damage, bool]:
        store, erasures = self._log.store, state.snapshot.erasure_list
        if not erasures:
            return {}
        sizes = {key: size async for key, size in store.list(self._log.layout.erased)}
        is_intact = sizes.get(erasures.key) == erasures.size
        is_intact = is_intact or bool(await mend_copy(store, erasures.key, decode_erasures))
        return {Damage(erasures.key, None): not is_intact}
