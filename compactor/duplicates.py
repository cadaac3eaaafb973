"""Finds the duplicates among rows on their way to Parquet, by the rule that the view uses.

A row is a duplicate if a row with its id was stored before it, in a window within the lookback.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hooklake.compactor.hashes import with_id_hashes
from hooklake.compactor.parquet.reader import read_rows
from hooklake.shared.disk import scratch_file
from hooklake.shared.format.snapshot import FileSet, have_id_hashes
from hooklake.shared.format.window import BEGINNING, MINUTE, Window
from hooklake.shared.store import Store

NEVER = np.int64(-(2**40))
# Runs stop growing at this many ids, 20 bytes each, and move to a file. That bounds memory.
RUN_IDS = 2**21
OCCURRENCE = np.dtype([("check", np.uint32), ("minute", np.int32), ("shown", np.int32)])


def mark_columns(file_sets: Sequence[FileSet]) -> list[str]:
    """The narrow columns that `SeenIds.mark` needs of these files."""
    ids = ["id_hash", "id_check"] if have_id_hashes(file_sets) else ["event_id"]
    return [*ids, "window_start", "content_hash"]


class Marks(NamedTuple):
    duplicate: pa.BooleanArray
    differs: pa.BooleanArray
    """Whether a duplicate's content is not that of the row which is shown in its place."""


@dataclass
class _Run:
    """Ids as 95-bit hashes, sorted by 64 of them and then by age, with their windows.

    Each also has the content hash of the row that is shown for it, or zero if that is unknown.
    """

    keys: NDArray[np.uint64]
    occurrences: NDArray[np.void]
    newest: int


class SeenIds:
    """The ids within the lookback, in sorted runs that merge as they fill, as in an LSM tree."""

    def __init__(self, dedup_lookback_minutes: int) -> None:
        self._lookback = dedup_lookback_minutes
        self._runs: list[_Run] = []

    async def learn(self, store: Store, file_sets: Sequence[FileSet]) -> None:
        """Remember the ids of stored rows."""
        async for rows in read_rows(store, file_sets, mark_columns(file_sets)):
            await asyncio.to_thread(self.mark, rows)

    def mark(self, rows: pa.Table, lookback_minutes: Any = None) -> Marks:
        """Remember the rows that were stored next, and return which of them are duplicates.

        `lookback_minutes` may give a shorter lookback, for all rows or as an array for each.
        """
        if not len(rows):
            return Marks(*[pa.array([], pa.bool_())] * 2)
        order, run = _sorted_run(rows)
        keys, checks, minutes = run.keys, run.occurrences["check"], run.occurrences["minute"]
        contents = run.occurrences["shown"].copy()

        last_seen, shown_before = np.full(len(keys), NEVER), np.zeros_like(contents)
        repeats = np.append(False, (keys[1:] == keys[:-1]) & (checks[1:] == checks[:-1]))
        last_seen[repeats] = minutes[:-1][repeats[1:]]
        for older in self._runs:
            at = older.keys.searchsorted(keys, side="right") - 1
            (candidates,) = np.nonzero(older.keys[at] == keys)
            found = older.occurrences[at[candidates]]
            is_match = found["check"] == checks[candidates]
            found, matches = found[is_match], candidates[is_match]
            last_seen[matches] = np.maximum(last_seen[matches], found["minute"])
            shown_before[matches] = found["shown"]
        lookback = self._lookback if lookback_minutes is None else lookback_minutes
        duplicate = minutes - last_seen <= np.broadcast_to(lookback, len(keys))[order]

        # A duplicate of an earlier row among these has the same shown row as that one.
        heads = np.maximum.accumulate(np.where(duplicate & repeats, 0, np.arange(len(keys))))
        run.occurrences["shown"] = shown = np.where(duplicate, shown_before, contents)[heads]
        self._add(run)

        marks = np.empty((2, len(keys)), bool)
        marks[:, order] = duplicate, (shown != contents) & (shown != 0) & (contents != 0)
        return Marks(*map(pa.array, marks))

    def forget_before(self, window: Window) -> None:
        """Forget the ids that are past the lookback of every row from `window` on."""
        oldest = (window - BEGINNING) // MINUTE - self._lookback
        self._runs = [run for run in self._runs if run.newest >= oldest]

    def _add(self, run: _Run) -> None:
        while self._runs and len(self._runs[-1].keys) < min(2 * len(run.keys), RUN_IDS // 2):
            older = self._runs.pop()
            keys = np.concatenate([older.keys, run.keys])
            order = keys.argsort(kind="stable")
            occurrences = np.concatenate([older.occurrences, run.occurrences])
            run = _Run(keys[order], occurrences[order], max(older.newest, run.newest))
        if len(run.keys) >= RUN_IDS // 2:
            run = _Run(_in_file(run.keys), _in_file(run.occurrences), run.newest)
        self._runs.append(run)


def _sorted_run(rows: pa.Table) -> tuple[NDArray[np.intp], _Run]:
    if "id_hash" not in rows.column_names or rows["id_hash"].null_count:
        rows = with_id_hashes(rows)
    checks = rows["id_check"].to_numpy()
    # Only the last id with a key is found, so ids that share one hash must not share their key.
    keys = (rows["id_hash"].to_numpy() ^ checks).view(np.uint64)
    order = keys.argsort(kind="stable")
    occurrences = np.empty(len(rows), OCCURRENCE)
    occurrences["check"] = checks[order]
    has_hashes = "content_hash" in rows.column_names  # Format 1 did not have this column.
    occurrences["shown"] = rows["content_hash"].fill_null(0).to_numpy()[order] if has_hashes else 0
    occurrences["minute"] = rows["window_start"].to_numpy().astype("datetime64[m]").view(int)[order]
    return order, _Run(keys[order], occurrences, int(occurrences["minute"].max()))


def _in_file(array: NDArray[np.generic]) -> np.memmap:
    with scratch_file() as file:
        file.write(array.view(np.uint8).data)
        file.flush()
        return np.memmap(file, array.dtype, mode="r")
