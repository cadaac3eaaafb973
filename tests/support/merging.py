"""Plays a day of windows through the choice of merges, with no files behind them."""

from datetime import UTC, datetime

from msgspec.structs import replace

from hooklake.compactor.merges import next_merge
from hooklake.shared.format.snapshot import DataFile, FileSet, Settings, Snapshot, State
from hooklake.shared.format.window import MINUTE

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)


def file_set(first, last, rows, row_bytes):
    return FileSet("", first, last, last, (DataFile("", rows * row_bytes, "", rows, 0, 0),))


def play(rows_by_minute, row_bytes=300):
    """For each minute, the state after its pass, and the file sets that were merged in it."""
    state = State(Snapshot(settings=Settings(60, True)), (), (), None)
    for minute, rows in enumerate(rows_by_minute):
        window, merged = MIDNIGHT + minute * MINUTE, []
        new = (file_set(window, window, rows, row_bytes),) if rows else ()
        state = State(state.snapshot, state.windows + new, state.parts, None)
        while due := next_merge(state, window + MINUTE):
            rows = sum(each.rows for each in due)
            merged.append(
                part := file_set(due[0].first_window, due[-1].last_window, rows, row_bytes)
            )
            parts = [part, *(each for each in state.parts if each not in due)]
            parts.sort(key=lambda each: each.first_window)
            state = State(
                replace(state.snapshot, merged_until=parts[-1].last_window + MINUTE),
                tuple(each for each in state.windows if each not in due),
                tuple(parts),
                None,
            )
        yield state, merged
