"""What each released version stored still opens. `record.py` wrote the samples beside this file."""

import json
import re
import shutil
from compression import zstd
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest

from hooklake.compactor.delete_timer import DeleteTimer
from hooklake.compactor.lease import LeaseRecord
from hooklake.files.audit import repair_registered
from hooklake.query.registry import Registration
from hooklake.search.history import event_history
from hooklake.search.listing import list_events
from hooklake.search.terms import Query
from hooklake.shared.event import Body
from hooklake.shared.format.blob import read_body
from hooklake.shared.format.columns import PARQUET_COLUMNS
from hooklake.shared.format.erasures import Erasure
from hooklake.shared.format.segment import _Line
from hooklake.shared.format.snapshot import FileSet, Snapshot
from hooklake.shared.typed import Schema
from tests.formats.record import ROWS
from tests.support.world import eventually

OLDEST, *LATER = sorted(Path(__file__).parent.glob("v*"))
pytestmark = pytest.mark.parametrize(
    "sample",
    [OLDEST, *(pytest.param(each, marks=pytest.mark.long_on_trino) for each in LATER)],
    ids=lambda path: path.name,
)

JSON_OBJECTS = {
    "store/shop/snapshot/*": Snapshot,
    "store/shop/manifest/*": tuple[FileSet, ...],
    "store/shop/schema/*": Schema,
    "store/shop/sighting": DeleteTimer,
    "store/shop/lease": LeaseRecord,
    "store/shop/erased/*": Erasure,
    "store/shop/raw/**/*.zst": _Line,
    "store/_files/tables/*": Registration,
    "spool/shop/*": _Line,
}
# Format 1 noted these about its typed columns. An upgrade reads the events again instead.
NEVER_READ = {".fields.since", ".has_rows", ".passed_over"}
TIMES = "received_at", "event_time", "window_start"
TYPED_NAME = re.compile(r"f\d+|kind|(array_)*(bigint|boolean|decimal|double|integer|varchar)[_\d]+")


def leaves(value, path=""):
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, path)}
    return {(path, value)}


def without_zones(row):
    """The views of format 1 gave times in UTC without saying so."""
    return row | {name: row[name].removesuffix("Z") for name in TIMES}


def test_every_stored_field_is_read_under_its_name(sample):
    """A field with a default would otherwise be renamed without any error."""
    for pattern, kind in JSON_OBJECTS.items():
        files = list(sample.glob(pattern))
        assert files, pattern
        for file in files:
            text = file.read_bytes()
            for line in (zstd.decompress(text) if file.suffix else text).splitlines():
                read = msgspec.json.encode(msgspec.json.decode(line, type=kind))
                lost = leaves(json.loads(line)) - leaves(json.loads(read))
                assert {path for path, _ in lost} <= NEVER_READ, file
    for file in sample.glob("store/shop/data/**/*.parquet"):
        untyped = {name for name in pq.read_schema(file).names if not TYPED_NAME.fullmatch(name)}
        assert untyped <= PARQUET_COLUMNS.keys()


async def test_it_opens_whole_and_goes_on_receiving_and_compacting(world, sample):
    recorded = json.loads((sample / "sample.json").read_text())
    for file in filter(Path.is_file, (sample / "store").rglob("*")):
        await world.store.put(str(file.relative_to(sample / "store")), (file).read_bytes())
    shutil.copytree(sample / "spool", world.config.receiver.spool)
    world.clock.set(recorded["now"])
    world.configure(sources={"shop": recorded["source"]})
    if trino := world.lake.engines.get("default"):
        for statement in recorded["catalog"]:
            statement = statement.replace("STORE/", world.store.url(""))
            await trino.execute(statement.replace("SCHEMA_NAME", trino.connection.schema_name))

    async def new_events(*ignored):
        """Check that the recorded rows are unchanged, and return the ids of the others."""
        found = msgspec.json.Encoder(decimal_format="number").encode(await world.query(ROWS))
        rows = {row["event_id"]: row for row in json.loads(found)}
        for row in recorded["rows"]:
            wanted = {name: value for name, value in row.items() if name not in ignored}
            shown = {name: rows[row["event_id"]][name] for name in wanted}
            assert without_zones(shown) == without_zones(wanted)
        return sorted(rows.keys() - {row["event_id"] for row in recorded["rows"]})

    assert await new_events() == []
    ids = sorted(row["event_id"] for row in recorded["rows"])
    assert sorted(each.event_id for each in (await list_events(world.log, Query())).events) == ids
    for row in recorded["rows"]:
        found = await event_history(world.log, row["event_id"], room=100)
        assert found.main.event.payload == row["payload"]
    await world.compactor().run()
    assert await new_events() == []
    assert (await world.column("SELECT received_at FROM webhook_shop_typed"))[0].tzinfo

    retries = {"id": "merged"}, {"id": "raw"}, {"id": "erased", "customer": "ann"}
    await world.send({"id": "new", "n": 10}, *retries)
    await eventually(lambda: world.ids("event_id = 'spooled'"))
    assert await new_events() == ["new", "spooled"]
    for step in (world.compact, world.merge, world.merge):
        await step()
        assert await new_events("compacted", "commit_id") == ["new", "spooled"]

    assert await world.column("SELECT sum(n) FROM webhook_shop_typed") == [1 + 2.5 + 3 + 4 + 10]
    paid = await world.query("SELECT event_id, n, customer FROM webhook_shop__paid ORDER BY 1")
    assert [tuple(row.values()) for row in paid] == [("merged", 1, "bob"), ("raw", 3, "bob")]
    assert await world.ids(view="webhook_shop__paid__latest") == ["merged"]
    bodies = await world.column("SELECT body FROM webhook_shop WHERE body IS NOT NULL")
    contents = [await read_body(world.log, Body(**body)) for body in bodies]
    assert sorted(contents) == [b"<broken", b"\xfd", b"\xfe" * 70_000, b"\xff" * 70_000]
    await world.cli("verify")
    await repair_registered(world.lake, print)
    assert await world.query("SELECT name, city FROM people") == [{"name": "bob", "city": "Oslo"}]
