"""`import` reads what `register` reads."""

import gzip
import hashlib
import json
import sys
from datetime import datetime
from decimal import Decimal
from subprocess import check_output

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from hooklake.commands.rewrites import import_files, rebuild
from hooklake.files.formats import ReadOptions, parse_types
from hooklake.shared.errors import InputError
from hooklake.shared.format.window import BEGINNING
from tests.support.world import HOOKLAKE

AT = "2025-01-01T10:00:00Z"
TIME = datetime.fromisoformat(AT)
EVENTS = [{"id": id, "type": "paid", "customer": "Zoë", "at": AT} for id in "ab"]
TEXTS = [json.dumps(event).replace("}", ',  "n": 1.10}') for event in EVENTS]
CSV = "ID;Type;Customer;At\n" + "".join(f"{id};paid;Zoë;01.01.2025 10:00\n" for id in "ab")
ROWS = "SELECT event_id, event_type, key, event_time FROM webhook_shop ORDER BY 1"
EXPECTED = [{"event_id": id, "event_type": "paid", "key": "Zoë", "event_time": TIME} for id in "ab"]
PAYLOADS = "SELECT payload FROM webhook_shop ORDER BY event_id"
A, B = TEXTS
SHAPES = {
    "array": f"[\n{A},\n{B}\n]",
    "page": f'{{"object": "list", "links": [{{"rel": "next"}}], "data": [{A}, {B}]}}',
    "pages": f'{{"data": []}}\n{{"data": [{A}]}}\n{{"data": [{B}]}}\n',
    "nested page": f'[{{"result": {{"events": [{A}, {B}]}}}}]',
    "run together": A + B,
}


async def load(world, path, options=None, **overrides):
    await import_files(world.lake, "shop", [path], {"time": "$.at"} | overrides, options=options)


async def load_text(world, text, name="past.json", **overrides):
    (path := world.directory / name).write_text(text, "utf-8")
    await load(world, path, **overrides)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.long_on_trino
async def test_json_of_any_shape_gives_each_event_once_with_its_own_text(world, shape, capsys):
    for _ in range(2):
        await load_text(world, SHAPES[shape])
    assert "Imported 0 events" in capsys.readouterr().out
    assert await world.query(ROWS) == EXPECTED
    assert await world.column(PAYLOADS) == TEXTS


def write_avro(path):
    fields = [{"name": name, "type": "string"} for name in EVENTS[0]]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "e", "fields": fields}, EVENTS, "snappy")


TABLE = pa.Table.from_pylist([event | {"at": TIME} for event in EVENTS])
TABLES = {
    "t.csv": lambda path: path.write_text(CSV, "utf-8"),
    "t.parquet": lambda path: pq.write_table(TABLE, path),
    "t.orc": lambda path: pyarrow.orc.write_table(TABLE, path),
    "t.avro": write_avro,
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.long_on_trino
async def test_each_row_of_a_table_is_an_event(world, tmp_path, name):
    TABLES[name](tmp_path / name)
    await load(world, tmp_path / name)
    assert await world.query(ROWS) == EXPECTED
    assert [*map(json.loads, await world.column(PAYLOADS))] == EVENTS


async def test_a_rows_payload_keeps_its_values_and_its_json(local, tmp_path):
    row = {"at": [TIME], "price": [Decimal("1.10")], "headers": [{"x-id": 1}]}
    row |= {"ratio": pa.array([1.1], pa.float32()), "doc": pa.array(['{"n": 1.0}'], pa.json_())}
    (directory := tmp_path / "in" / "shop=north").mkdir(parents=True)
    pq.write_table(pa.table(row), directory / "0.parquet")
    await load(local, tmp_path / "in")
    assert await local.column(PAYLOADS) == [
        f'{{"at":"{AT}","price":1.10,"headers":{{"x-id":1}},"ratio":1.1,"doc":{{"n": 1.0}},'
        '"shop":"north"}'
    ]


async def test_a_column_goes_where_the_source_reads_or_redacts_it(local):
    local.configure(shop={"key": "$.data.id", "redact": "$.data.token"})
    text = f'at,data.id,Data.Token,tags\n{AT},7,secret,"[1, 2]"\n'
    await load_text(local, text, "t.csv", options=ReadOptions(types=parse_types(["tags=json"])))
    (row,) = await local.query("SELECT key, payload FROM webhook_shop")
    assert (row["key"], json.loads(row["payload"])["tags"]) == ("7", [1, 2])
    assert "secret" not in row["payload"]


async def test_one_column_may_hold_the_payloads(local, tmp_path):
    pq.write_table(pa.table({"row": [1, 2], "payload": TEXTS}), path := tmp_path / "t.parquet")
    await load(local, path, ReadOptions(records=("payload",)))
    assert await local.column(PAYLOADS) == TEXTS


async def test_batches_are_cut_as_the_receiver_cuts_them(world):
    settings = {"split": "$.entry", "explode": "$.items[*]", "id": "$.items[0].id"}
    world.configure(shop=settings | {"type": "batch:$.object"})
    entries = [{"at": AT, "items": [{"id": id} for id in ids]} for ids in ("ab", "c", "d")]
    bodies = [{"object": "page", "entry": entries[:2]}, {"entry": []}, entries[2]]
    await load_text(world, "\n".join(map(json.dumps, bodies)))
    await rebuild(world.lake, "shop", BEGINNING)
    found = [(row["event_id"], row["event_type"]) for row in await world.query(ROWS)]
    assert found == [("a", "page"), ("b", "page"), ("c", "page"), ("d", None)]


async def test_an_event_that_is_itself_a_list_stays_whole(local):
    await load_text(local, f"[{A}, {B}]\n", time="$[0].at")
    assert await local.column(PAYLOADS) == [f"[{A}, {B}]"]


async def test_events_with_no_id_get_the_ids_that_they_always_got(local):
    line = json.dumps({"at": AT})
    await load_text(local, f" {line} \n{line}\r\n")
    digest = hashlib.sha256(line.encode()).hexdigest()[:32]
    assert await local.ids() == [f"hl_{digest}_1", f"hl_{digest}_2"]


async def test_files_come_from_a_bucket(lakehouse):
    await lakehouse.store.put("past/a.json.gz", gzip.compress(f"[{A}]".encode()))
    await lakehouse.store.put("past/b.jsonl", B.encode())
    await load(lakehouse, lakehouse.store.url("past/b.jsonl"))
    await load(lakehouse, lakehouse.store.url("past/"))
    assert await lakehouse.query(ROWS) == EXPECTED


@pytest.mark.parametrize(
    ("stdin", "options"),
    [(gzip.compress(SHAPES["page"].encode()), []), (CSV.encode(), ["--as", "csv"])],
    ids=["json", "csv"],
)
async def test_events_come_from_standard_input(local, stdin, options):
    await local.cli("import", "shop", "-", "--time", "$.at", *options, stdin=stdin)
    assert await local.query(ROWS) == EXPECTED


async def test_a_constant_type_outlasts_a_rebuild(world):
    await load_text(world, SHAPES["array"], type="orders/create")
    await rebuild(world.lake, "shop", BEGINNING)
    assert await world.query(ROWS) == [row | {"event_type": "orders/create"} for row in EXPECTED]


@pytest.mark.parametrize("option", ["id", "type", "key", "time"])
async def test_an_option_that_finds_nothing_stops_the_import(local, option):
    with pytest.raises(InputError, match=rf"\$\.typo.*--{option}"):
        await load_text(local, "\n".join(TEXTS), **{option: "$.typo"})
    assert [entry async for entry in local.store.list("")] == []


async def test_an_option_that_is_no_path_is_named(local):
    with pytest.raises(InputError, match="--time: cannot use 'at'"):
        await load_text(local, A, time="at")


async def test_an_import_works_in_a_container(local, monkeypatch):
    monkeypatch.setenv("HOOKLAKE_REQUIRE_STORE", "1")
    await load_text(local, A)
    assert await local.ids() == ["a"]


async def test_a_setting_that_finds_nothing_gets_a_warning(local, capsys):
    local.configure(shop={"type": "header:X-Event"})
    await load_text(local, SHAPES["array"])
    (warning,) = capsys.readouterr().err.splitlines()
    assert "no event has a value for its type at header:X-Event" in warning


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.json", f'{{"new": [{A}], "old": [{B}]}}', "choose with --records"),
        ("t.json", f'{{"id": "push", "commits": [{A}]}}', "line 1: no .* time"),
        ("t.json", f"[{A},\n{B}", "cut short"),
        ("t.csv", f"id,at\na,{AT}\nb,\n", "row 2: no .* time"),
        ("t.csv", "id,at\na,45658.5\n", "serial number"),
    ],
)
async def test_a_refusal_names_its_cause(local, name, text, cause):
    with pytest.raises(InputError, match=cause):
        await load_text(local, text, name)


PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.mark.slow
@pytest.mark.long
async def test_a_page_that_is_larger_than_the_memory_used_is_imported(local, tmp_path):
    event, count = json.dumps({"at": AT, "text": "x" * 100_000}), 7000
    with (path := tmp_path / "page.json").open("w") as file:
        file.writelines(['{"data":[', *[f"{event},"] * (count - 1), event, "]}"])
    command = [*HOOKLAKE, "import", "shop", path, "--time", "$.at"]
    output = check_output([sys.executable, "-c", PEAK, *command], cwd=tmp_path, text=True)
    assert f"Imported {count:,} events" in output
    assert int(output.split()[-1]) * 1024 < path.stat().st_size
    path.unlink()


async def test_a_flattened_column_is_redacted_by_its_last_name(local):
    local.configure(shop={"redact": "$..client_secret"})
    text = f"id,at,source.Client_Secret,CLIENT_SECRET\na,{AT},hunter2,hunter2\n"
    await load_text(local, text, "past.csv")
    (payload,) = await local.column(PAYLOADS)
    assert json.loads(payload)["source"] == {"client_secret": "[redacted]"}
    assert "hunter2" not in payload
