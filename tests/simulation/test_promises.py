import logging
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import partial
from multiprocessing import get_context

import pyarrow as pa
import pytest

from hooklake.compactor import cleanup, scrub
from hooklake.compactor.duplicates import Marks
from hooklake.compactor.lease import Lease
from hooklake.compactor.rewrites.engine import Rewrite
from hooklake.receiver import spool
from hooklake.shared.catalog import relations, view
from hooklake.shared.catalog.kind_views import kind_columns
from hooklake.shared.catalog.publisher import TrinoPublisher
from hooklake.shared.format import layout, log, snapshot
from hooklake.shared.format.appender import Appender
from hooklake.shared.format.erasures import Erasures
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.window import BEGINNING, Window, WindowPartition
from hooklake.shared.logs import configure_logs
from tests.simulation.fakes import MemoryStore
from tests.simulation.operator import ACTIONS
from tests.simulation.run import DELETE_AFTER, BrokenPromise, simulate

SEEDS = 20


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "hooklake")


def summary(directory, seed):
    run = simulate(seed, directory)
    return Counter(run.actions) + run.faults + Counter(answers=run.answers)


@pytest.mark.timeout(3600)
def test_every_acknowledged_event_is_in_every_answer_once(tmp_path, long):
    seeds = range(1000 if long else SEEDS)
    with ProcessPoolExecutor(2, get_context("spawn"), configure_logs, [logging.CRITICAL]) as pool:
        totals = sum(pool.map(partial(summary, tmp_path), seeds), Counter())
    print(totals)
    assert totals.pop("answers") > 100 * len(seeds)
    assert len(totals) == len(ACTIONS) + 7


def test_a_seed_gives_the_same_run_again(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    assert simulate(7, tmp_path / "a").steps == simulate(7, tmp_path / "b").steps


def returning(value):
    async def replacement(*_, **__):
        return value

    return replacement


def marks_as_they_were(_, rows):
    hidden = rows["duplicate"].combine_chunks()
    return Marks(hidden, pa.repeat(False, len(hidden)))


def without_seal_check(patch):
    append = Appender.append

    async def unchecked(self, *batch):
        self._log = SourceLog(self._log.store, self._log.source)
        self._log.seal = returning(BEGINNING)
        return await append(self, *batch)

    patch.setattr(Appender, "append", unchecked)


def without_commit_condition(patch):
    swap = MemoryStore.swap

    def unconditional(self, key, body, *, expected):
        is_commit = "/snapshot/" in key
        return self.put(key, body) if is_commit else swap(self, key, body, expected=expected)

    patch.setattr(MemoryStore, "swap", unconditional)


def without_lost_seal_check(patch):
    async def seal(self):
        return (await self.load(self.layout.seal, Window, or_none=True))[0] or BEGINNING

    patch.setattr(SourceLog, "seal", seal)


def without_history_checks(patch):
    patch.setattr(SourceLog, "_check_is_new", returning(None))
    patch.setattr(Lease, "check_history", lambda self: self._log.latest_id())
    patch.setattr(scrub.Scrubber, "_check_page", returning({}))


def without_second_copies(patch):
    async def read_first(store, key, decode):
        return decode(key, (await store.get(key)).body)

    patch.setattr(log, "read_either", read_first)


def without_file_names(patch):
    patch.setattr(view, "IS_SEGMENT", "true")
    patch.setattr(view, "_is_data_file", lambda _: "true")


def without_strict_keys(patch):
    lenient = layout.Kind.SEGMENT.value.replace(layout.SEGMENT_NAME, r".*\.zst")
    patch.setitem(layout._PATTERNS, layout.Kind.SEGMENT, re.compile(lenient))


def without_markers(patch):
    def register(self, window):
        location = self._location(self._log.layout.raw_window(window))
        values = WindowPartition.of(window)._asdict()
        return self._metastore.register(self._names.raw, values, location)

    patch.setattr(TrinoPublisher, "register_raw_window", register)


def setting(target, name, value):
    return lambda patch: patch.setattr(target, name, value)


# For each guard: how to remove it, what the run must hold to need it, and what then goes wrong.
GUARDS = {
    "seal check": (without_seal_check, {"actions": []}, "missing"),
    "delete_after": (lambda _: None, {"actions": [], "delete_after": timedelta(0)}, "missing"),
    "commit condition": (
        without_commit_condition,
        {"actions": [], "stall": "shop/snapshot/snapshot-"},
        "missing|repeated|left",
    ),
    "invariants": (
        setting(log, "broken_invariants", lambda *_, **__: ()),
        {"actions": ["commit_a_bug"]},
        "missing|repeated",
    ),
    "lost seal": (without_lost_seal_check, {"actions": ["lose_seal"] * 4}, "missing|not sealed"),
    "lost history": (without_history_checks, {"actions": ["lose_history"]}, "missing"),
    "second copies": (without_second_copies, {"actions": ["damage_metadata"] * 3}, "missing"),
    "scrub": (
        setting(scrub.Scrubber, "_check_page", returning({})),
        {"actions": ["damage_parquet"]},
        "missing",
    ),
    "failing branch": (
        setting(view.RowsQuery, "_failing_branches", lambda _: ()),
        {"actions": ["damage_parquet"]},
        "missing",
    ),
    "strict keys": (without_strict_keys, {"actions": ["add_foreign_files"]}, "never sent"),
    "file names in the view": (
        without_file_names,
        {"actions": ["add_foreign_files"]},
        "repeated|never sent",
    ),
    "proof before deleting": (
        setting(cleanup, "unexplained", returning([])),
        {"actions": ["rebuild", "add_foreign_files"]},
        "no snapshot explains",
    ),
    "retention's grace": (
        setting(snapshot, "RETENTION_GRACE", timedelta(0)),
        {"actions": ["mistype_retention"], "retention": "forever"},
        "missing",
    ),
    "window markers": (without_markers, {"actions": []}, "missing"),
    "late spools": (
        setting(spool, "LATE_MARGIN", -timedelta(days=9)),
        {"actions": [], "on_outage": "spool", "dedup_horizon": "1h"},
        "repeated",
    ),
    "erasure in spools": (
        setting(Erasures, "covers_spooled", lambda *_: False),
        {"actions": ["erase"] * 3, "on_outage": "spool"},
        "erased",
    ),
    "payloads while kinds change": (
        setting(relations, "kind_columns", lambda *given, **_: kind_columns(*given)),
        {"actions": [], "typed": True},
        "a kind's value",
    ),
    "marking duplicates again": (
        setting(Rewrite, "_marks", marks_as_they_were),
        {"actions": ["erase"] * 2},
        "missing",
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("guard", GUARDS)
def test_the_simulation_fails_without_a_guard(tmp_path, monkeypatch, guard):
    remove, changes, fault = GUARDS[guard]
    with monkeypatch.context() as patch:
        remove(patch)
        for seed in range(150):
            try:
                simulate(seed, tmp_path, **changes)
            except BrokenPromise as error:
                broken = str(error)
                break
        else:
            pytest.fail("no seed needs this guard")
    assert re.search(fault, broken)
    (tmp_path / "guarded").mkdir()
    simulate(seed, tmp_path / "guarded", **changes | {"delete_after": DELETE_AFTER})
