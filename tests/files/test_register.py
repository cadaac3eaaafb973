import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from hooklake.files.audit import repair_registered
from hooklake.files.formats import ReadOptions
from hooklake.files.hive import are_field_names, check_column_names
from hooklake.files.register import register, unregister
from hooklake.shared.errors import HooklakeError, InputError

AT = datetime.fromisoformat("2027-01-02 03:04:05.123456")
ROW = {"id": 1, "price": Decimal("1.10"), "day": date(2027, 1, 2), "at": AT, "who": {"n": ["a"]}}
AVRO_TYPES = {
    "id": ["null", "long"],
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2},
    "day": {"type": "int", "logicalType": "date"},
    "at": {"type": "long", "logicalType": "local-timestamp-micros"},
}
RECORD = {"id": 1, "who": {"full name": "é", "tags": [{"n": 1.5}]}}


def avro_record(name, types):
    fields = [{"name": name, "type": type_} for name, type_ in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def write_avro(path):
    who = avro_record("who", {"n": {"type": "array", "items": "string"}})
    with path.open("wb") as file:
        fastavro.writer(file, avro_record("row", AVRO_TYPES | {"who": who}), [ROW])


FILES = {
    "t.parquet": (lambda path: pq.write_table(pa.Table.from_pylist([ROW]), path), ROW),
    "t.orc": (lambda path: pyarrow.orc.write_table(pa.Table.from_pylist([ROW]), path), ROW),
    "t.avro": (write_avro, ROW),
    "t.jsonl.gz": (
        lambda path: path.write_bytes(gzip.compress(json.dumps(RECORD).encode())),
        RECORD,
    ),
    "t.csv": (lambda path: path.write_text("Zip,n\n00501,2\n"), {"zip": "00501", "n": 2}),
    "t.txt": (lambda path: path.write_bytes(b"a,\x01b\r\n"), {"line": "a,\x01b"}),
}


async def add(world, path, name="t", **options):
    return await register(world.lake, name, str(path), options=ReadOptions(**options))


async def stored(world):
    return [entry.key async for entry in world.store.list("_files/")]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.long_on_trino
async def test_each_format_is_read_in_full_and_dropped(world, tmp_path, file):
    write, row = FILES[file]
    write(tmp_path / file)
    await add(world, tmp_path / file)
    assert await world.query("SELECT * FROM t") == [row]
    await unregister(world.lake, "t")
    assert await stored(world) == []
    with pytest.raises(HooklakeError):
        await world.query("SELECT * FROM t")


async def test_directories_become_partition_columns(world, tmp_path):
    for n, value in enumerate(["New%20York", "a%2Fb%3D'", "__HIVE_DEFAULT_PARTITION__", "007"]):
        (directory := tmp_path / "in" / f"City={value}").mkdir(parents=True)
        (directory / "part.csv").write_text(f"n\n{n}\n")
        (directory / "_SUCCESS").touch()
    await add(world, tmp_path / "in")
    rows = await world.query("SELECT * FROM t ORDER BY n")
    assert rows == [{"n": n, "city": c} for n, c in enumerate(["New York", "a/b='", None, "007"])]


@pytest.mark.parametrize("file", ["t.parquet", "t.jsonl.gz"])
@pytest.mark.parametrize("has_trino", [True, False])
async def test_files_in_the_bucket_stay_in_place(lakehouse, tmp_path, file, has_trino):
    if not has_trino:
        del lakehouse.document["connections"]
        lakehouse.configure()
    write, row = FILES[file]
    write(tmp_path / file)
    await lakehouse.store.put(f"mine/k=v/{file}", (tmp_path / file).read_bytes())
    assert (await add(lakehouse, lakehouse.store.url("mine"))).location == "mine"
    assert await lakehouse.query("SELECT * FROM t") == [row | {"k": "v"}]
    await unregister(lakehouse.lake, "t")
    assert (await lakehouse.store.get(f"mine/k=v/{file}")).body == (tmp_path / file).read_bytes()


async def test_a_table_outlives_its_catalog_and_a_table_made_from_it(lakehouse, tmp_path):
    (tmp_path / "t.csv").write_text("n\n1\n")
    first = await add(lakehouse, tmp_path / "t.csv")
    await add(lakehouse, lakehouse.store.url(first.location), "second")
    await unregister(lakehouse.lake, "second")
    await lakehouse.query("DROP TABLE t")
    await repair_registered(lakehouse.lake, print)
    assert await lakehouse.query("SELECT * FROM t") == [{"n": 1}]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("t.jsonl", '{"sku":1,"SKU":2}', "'SKU'"),
        ("t.jsonl", '{"a":1,"a":2}', "'a' appears twice"),
        ("t.json", '[{"a":1},\n{"a":2}', "line 1: .* cut short"),
        ("t.json", '[{"a":1},\n7]', "line 2: 7 is not a JSON object"),
        pytest.param("t.json", '{"a":' * 5000 + "1" + "}" * 5000, "nested", id="deep"),
        ("t.csv", "a,b\nx,1\nTotal,1\n", "--footer-rows"),
        ("t.jsonl", '{"a":1}\n{"a":', "line 2"),
        ("t.jsonl", '{"a":"\\ud83d"}', "line 1"),
        ("t.jsonl", "", "no columns"),
        ("t.csv", "a,a\n1,2\n", "'a'"),
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n", "'5,6,7'"),
        ("t.csv", "a,b\n1,01/02/2027\n", "--day-first"),
        ("t.csv", "a;b\n1;1,234\n", "--decimal"),
        ("t.parquet", "not Parquet", "t.parquet"),
        ("t.orc", "not ORC", "t.orc"),
        ("t.avro", "not Avro", "t.avro"),
        ("t.xlsx", "", "--as"),
    ],
)
async def test_a_refusal_names_its_cause_and_leaves_nothing(local, tmp_path, file, text, cause):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=cause):
        await add(local, tmp_path / file)
    assert await stored(local) == []


async def test_a_name_is_neither_a_sources_nor_taken(local, tmp_path):
    (tmp_path / "t.csv").write_text("n\n1\n")
    await add(local, tmp_path / "t.csv")
    for name, cause in {"webhook_x": "webhook_", "t": "already"}.items():
        with pytest.raises(InputError, match=cause):
            await add(local, tmp_path / "t.csv", name)


@pytest.mark.parametrize(
    "saved",
    [
        "zip,price,day\n00501,1234.5,2027-01-31\n10001,2,\n",
        "\ufeffzip;price;day\r\n00501;1.234,5;31.01.2027\r\n;;\r\n10001;2;\r\n\r\n",
        "zip, price, day\n 00501 , 1234.5, 2027-01-31\n10001, 2, \n",
        'Prices,,\n\nzip,price,day\n00501,"1,234.50",1/31/2027\n10001,2,N/A\n',
        "zip\tprice\tday\t\n00501\t1234.5\t31 Jan 2027\t\n10001\t 2 \t\t\n",
    ],
)
async def test_a_csv_as_people_save_it_gives_the_clean_table(local, tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved.encode())
    await add(local, tmp_path / "t.csv")
    assert await local.query("SELECT * FROM t ORDER BY zip") == [
        {"zip": "00501", "price": 1234.5, "day": date(2027, 1, 31)},
        {"zip": "10001", "price": 2, "day": None},
    ]


async def test_negative_amounts_are_read_however_they_are_written(local, tmp_path):
    (tmp_path / "t.csv").write_text("n\n-3.75\n\u22123.75\n(3.75)\n3.75-\n", "utf-8")
    await add(local, tmp_path / "t.csv")
    assert await local.column("SELECT n FROM t") == [-3.75] * 4


KEYS = st.text("aZ1_.$ -\"'\\:<(é٣ßİΣ😀", min_size=1, max_size=3)


@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(KEYS, min_size=40, max_size=40, unique_by=str.lower))
async def test_trino_reads_and_drops_whatever_names_are_accepted(lakehouse, keys):
    def accepted(name):
        try:
            check_column_names([name])
        except InputError:
            return False
        return True

    record = {key: 1 for key in keys if accepted(key)}
    record["nested"] = {key: 1 for key in ["only", *keys] if are_field_names([key])}
    line = json.dumps(record).encode()
    await lakehouse.store.put("mine/t.jsonl", line)
    for path in ("mine", "mine/t.jsonl"):  # in place, then converted
        await add(lakehouse, lakehouse.store.url(path))
        [row] = await lakehouse.query("SELECT * FROM t")
        await unregister(lakehouse.lake, "t")
        assert list(row.pop("nested").values()) == [1] * len(record["nested"])
        assert row == {key.lower(): 1 for key in record if key != "nested"}
