"""Every kind of object with every kind of damage, through `verify`, `repair` and clean-up."""

import re
from contextlib import suppress

import pytest

from hooklake.commands.erase import erase
from hooklake.commands.maintenance import repair, verify
from hooklake.compactor import verify as verifier
from hooklake.compactor.rewrites.repair import Loss
from hooklake.files.formats import ReadOptions
from hooklake.files.register import register
from hooklake.output import OutputFormat
from hooklake.shared.errors import HooklakeError, RefusedCommit
from hooklake.shared.format.layout import Kind, segment_name
from hooklake.shared.format.segment import encode_segment
from hooklake.shared.format.window import MINUTE
from hooklake.shared.typed import Schema
from tests.support.stores import keys_in
from tests.support.world import event_at

pytestmark = [pytest.mark.slow, pytest.mark.long_on_trino]

ROWS = "SELECT event_id, key, payload, body.size, n FROM webhook_shop_typed"
BLOB = b"\xff" * 70_000
# How each kind's key is found, and the event that is gone for good if that object is.
OBJECTS = {
    "raw segment": ("raw/.*zst", "raw"),
    "compacted segment": ("raw/.*zst", None),
    "late segment": ("raw/_late/", "late"),
    "blob": ("blobs/", "blob"),
    "window": ("data/windows/", None),
    "part": ("data/parts/", None),
    "old part": ("data/parts/", "old"),
    "snapshot": ("snapshot/snapshot", None),
    "snapshot's copy": ("snapshot/_", None),
    "manifest": ("manifest/c", None),
    "schema": ("schema/schema", None),
    "erasures": ("erased/c", None),
    "seal": ("seal", None),
    "lease": ("lease", None),
    "timer": ("sighting", None),
    "registration": ("_files/tables/people", None),
    "registered file": ("_files/data/", "people"),
}
DAMAGES = ["missing", "empty", "cut short", "foreign JSON", "foreign copy"]
# A segment is in no manifest, so nothing can tell that one is missing.
CASES = [
    # A short run damages each kind of object in one way or two, and takes the ways in turn.
    pytest.param(kind, how, marks=pytest.mark.long if (row + column) % 4 else ())
    for row, kind in enumerate(OBJECTS)
    for column, how in enumerate(DAMAGES)
    if not (how == "missing" and "segment" in kind)
]
ON_TRINO = [("window", "missing"), ("part", "foreign copy"), ("raw segment", "empty")]
ON_TRINO += [("raw segment", "foreign JSON"), ("erasures", "foreign JSON"), ("erasures", "empty")]
ON_TRINO += [("raw segment", "cut short")]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(verifier, "PAUSE_SECONDS", 0)


async def fill(world):
    """Leave an object of every kind, and an erased event whose retry is in the open window."""
    world.clock.set("2026-03-01T10:00")
    world.configure(shop={"id": "header:X-Id | $.id", "segment_retention": "9d"})
    erased = {"id": "erased", "customer": "ann"}
    await world.send({"id": "old", "n": 1}, erased)
    await erase(world.lake, "shop", key="ann", where=None, dry_run=False, yes=True, now=True)
    await world.merge()
    await world.send({"id": "merged", "n": 2})
    await world.merge()
    await world.send({"id": "compacted", "n": 3}, {"id": "merged", "n": 2})
    await world.send(BLOB, headers={"X-Id": "blob"})
    await world.compact()
    await world.send(erased, {"id": "raw", "n": 4})
    (world.directory / "people.csv").write_text("name\nbob\n")
    await register(world.lake, "people", str(world.directory / "people.csv"), options=ReadOptions())


async def key_of(world, kind):
    state = await world.log.latest()
    if kind == "late segment":
        key = world.log.layout.late + segment_name(world.clock())
        await world.store.put(key, encode_segment([event_at(world.clock(), "late")]))
    named = {
        "window": state.windows[0].files[0].key,
        "part": state.parts[-1].files[0].key,
        "old part": state.parts[0].files[0].key,
        "manifest": state.snapshot.windows_manifest,
    }
    pattern = re.compile(f"(shop/)?{OBJECTS[kind][0]}")
    keys = sorted(
        filter(pattern.match, await keys_in(world.store)), key=lambda key: (len(key), key)
    )
    return named.get(kind) or keys[-3 if kind == "compacted segment" else -1]


async def rows(world):
    return {row["event_id"]: row for row in await world.query(ROWS)}


async def go_through(world, kind, how, capsys):
    await fill(world)
    expected, key = await rows(world), await key_of(world, kind)
    lost = None if "foreign" in how else OBJECTS[kind][1]
    if how == "foreign JSON":
        await world.store.put(key := f"{key.rpartition('/')[0]}/ticket.json", b'{"ticket":123}')
    elif how == "foreign copy":
        body = (await world.store.get(key)).body
        await world.store.put(key := re.sub(r"(\.[a-z.]+)?$", r" copy\1", key, count=1), body)
    else:
        await world.damage(key, how)

    capsys.readouterr()
    assert not await verify(world.lake, None, OutputFormat.JSON)
    assert key in capsys.readouterr().out
    if world.lake.engines:  # Trino reads what it finds, until the compactor's next pass.
        with suppress(HooklakeError):
            await world.compactor().run()
    with suppress(HooklakeError):
        assert await rows(world) == expected
        assert len(await world.ids()) == len(expected)

    with suppress(Loss):
        mended = False
        mended = await repair(world.lake, None)
    assert mended == (lost in (None, "raw", "late"))
    if lost:
        said = "".join(capsys.readouterr())
        assert "gone unless" in said if mended else "--accept-loss" in said or lost == "people"
        assert await repair(world.lake, None, accept_loss=True)

    await world.send(
        {"id": "next", "n": 5}, {"id": "compacted"}, {"id": "erased", "customer": "ann"}
    )
    await world.outlast_delete_after()
    await world.merge()
    await world.outlast_delete_after()
    found = await rows(world)
    assert len(await world.ids()) == len(found)
    assert found.pop("next")["n"] == 5
    assert bool(found.pop("late", None)) == (kind == "late segment" and not lost)
    if lost == "blob":
        expected[lost]["size"] = None
    else:
        expected.pop(lost, None)
    assert found == expected
    assert await verify(world.lake, None, OutputFormat.JSON), capsys.readouterr().out
    assert lost == "people" or await world.column("SELECT name FROM people") == ["bob"]
    assert await keys_in(world.store, "shop/data/") == [
        f.key for f in (await world.log.latest()).files
    ]


@pytest.mark.parametrize(("kind", "how"), CASES)
async def test_damage_is_named_never_silent_and_repaired(local, kind, how, capsys):
    await go_through(local, kind, how, capsys)


@pytest.mark.parametrize(("kind", "how"), ON_TRINO)
@pytest.mark.long
async def test_the_same_holds_on_trino(lakehouse, kind, how, capsys):
    await go_through(lakehouse, kind, how, capsys)


def test_those_are_all_the_kinds_that_hold_anything():
    outside_the_views = {"aside", "quarantine", Kind.MUTABLE.value}
    holding = {kind.value.split("/")[0] for kind in Kind} - outside_the_views
    assert holding <= {pattern.split("/")[0] for pattern, _ in OBJECTS.values()}


async def test_a_damaged_day_fails_its_queries_and_no_others_until_its_file_is_put_back(world):
    await fill(world)
    key = await key_of(world, "old part")
    body = (await world.store.get(key)).body
    await world.store.delete([key])
    await world.compactor().run()
    for where in ("true", "event_id = 'old'", "dt = '2026-03-01' AND key IS NULL"):
        with pytest.raises(HooklakeError, match="2026-03-01 are damaged"):
            await world.ids(where)
    assert await world.ids("dt = '2026-03-02'") == ["merged"]
    await world.store.put(key, body)
    await world.compactor().run()
    assert "old" in await world.ids()


async def test_an_unreadable_segment_stops_no_compaction_and_can_be_put_back(local):
    await fill(local)
    key = await key_of(local, "raw segment")
    body = (await local.store.get(key)).body
    await local.damage(key, "cut short")
    await local.send({"id": "next"})
    await local.merge()
    await local.outlast_delete_after()
    await local.store.put(key, body)
    assert await repair(local.lake, "shop")
    assert {"raw", "next"} <= {*await local.ids()}


async def test_a_merged_day_is_restored_from_its_windows_when_its_segments_are_gone(local):
    local.configure(shop={"segment_retention": "0s"})
    await local.send({"id": "a"})
    await local.outlast_delete_after()
    await local.damage((await local.merge()).files[0].key, "missing")
    await local.outlast_delete_after()
    assert await repair(local.lake, "shop")
    await local.outlast_delete_after()
    assert (await local.ids(), len(await keys_in(local.store, "shop/data/"))) == (["a"], 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: {"raw_from": state.snapshot.raw_from - MINUTE}, "lowers raw_from"),
        (lambda state: {"raw_from": state.snapshot.raw_from + MINUTE}, "not sealed"),
        (lambda state: {"merged_until": state.snapshot.raw_from}, "wrong side"),
        (lambda state: {"windows": ()}, "rows"),
        (lambda state: {"windows": state.windows * 2}, "overlap"),
        (lambda state: {"schema": Schema()}, "lacks fields"),
    ],
)
async def test_a_commit_that_breaks_an_invariant_is_refused(local, change, reason):
    await local.send({"id": "a"})
    state = await local.compact()
    with pytest.raises(RefusedCommit, match=reason):
        await local.log.commit(state, "bug", **change(state))
    assert await local.log.latest() == state
