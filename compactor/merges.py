"""Chooses the file sets to merge next, so that a query opens few files at any time of day."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from hooklake.shared.format.snapshot import FileSet, State, stored_bytes
from hooklake.shared.format.window import DAY, MINUTE

WINDOWS_PER_PART = 12
PARTS_PER_PART = 6
# Parts are merged only if the first of them grows this many times, so few merges touch a row.
GROWTH = 4
# Compaction waits for a merge, so these bound how long a merge takes.
PART_BYTES = 256 * 2**20
FINISHED_PART_BYTES = 2 * 2**30
PARTS_PER_RETYPING = 32
MERGE_DELAY = 10 * MINUTE  # A day's last window is compacted by then, so it is merged once.


def next_merge(state: State, now: datetime) -> Sequence[FileSet]:
    """Consecutive file sets of one day, or none. Windows go in order, since parts precede them."""
    for day, of_day in groupby(state.file_sets, lambda each: each.day):
        file_sets = list(of_day)
        windows = [each for each in file_sets if each.first_window >= state.snapshot.merged_until]
        if any(map(state.snapshot.is_damaged, file_sets)):
            due: Sequence[FileSet] = ()
        elif now >= day + DAY + MERGE_DELAY:
            runs = _runs(file_sets, FINISHED_PART_BYTES)
            due = next((run for run in runs if len(run) > 1 or run[0] in windows), ())
        elif len(windows) >= WINDOWS_PER_PART:
            due = next(_runs(windows, PART_BYTES))
        else:
            due = _parts_of_like_size(file_sets[: len(file_sets) - len(windows)])
        if due or windows:
            return due
    return ()


def next_retyping(state: State) -> list[Sequence[FileSet]]:
    """The stale file sets to write again in one commit, newest first, in runs that become parts."""
    damaged_days = {each.day for each in state.file_sets if state.snapshot.is_damaged(each)}
    stale = [each for each in state.stale if each.day not in damaged_days]
    if stale and stale[-1] in state.windows and (day := state.windows[0].day) not in damaged_days:
        return [next(_runs([each for each in state.windows if each.day == day], PART_BYTES))]
    parts = [each for each in reversed(stale) if each not in state.windows][:PARTS_PER_RETYPING]
    return [[part] for part in next(_runs(parts, PART_BYTES))]


def _runs(file_sets: Sequence[FileSet], limit_bytes: int) -> Iterator[list[FileSet]]:
    run, size = list[FileSet](), 0
    for file_set in file_sets:
        if run and size + file_set.size > limit_bytes:
            yield run
            run, size = [], 0
        run.append(file_set)
        size += file_set.size
    yield run


def _parts_of_like_size(parts: Sequence[FileSet]) -> Sequence[FileSet]:
    for start in range(len(parts) - PARTS_PER_PART + 1):
        run = parts[start:]
        if (
            GROWTH * run[0].rows <= sum(each.rows for each in run)
            and stored_bytes(run) <= PART_BYTES
        ):
            return run
    return ()
