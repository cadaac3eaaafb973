"""`register` takes what other tools really write."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hooklake.files.formats import ReadOptions, parse_types
from hooklake.files.register import register, unregister
from hooklake.shared.errors import InputError

pytestmark = pytest.mark.long_on_trino

ID = UUID("0e3c7a52-6f1b-4c1e-9a55-2b7d8c9e0f11")
END_OF_TIME = datetime.fromisoformat("9999-12-31 23:59:59.999999")
NEW_YEAR = datetime.fromisoformat("2027-01-01")


async def rows_of(world, path, *types, **options):
    options = ReadOptions(types=parse_types(types), **options)
    await register(world.lake, "t", str(path), options=options)
    rows = await world.query("SELECT * FROM t")
    await unregister(world.lake, "t")
    return rows


async def rows_in(world, name, text, *types, **options):
    (path := world.directory / name).write_text(text, "utf-8")
    return await rows_of(world, path, *types, **options)


def write_avro(path, types, records, codec="snappy"):
    fields = [{"name": name, "type": type_} for name, type_ in types.items()]
    schema = {"type": "record", "name": "row", "namespace": "com.example", "fields": fields}
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, codec)
    return path


async def test_avro_is_read_in_every_codec(world, tmp_path):
    codecs = ["bzip2", "deflate", "lz4", "null", "snappy", "xz", "zstandard"]
    (directory := tmp_path / "in").mkdir()
    for codec in codecs:
        write_avro(directory / f"{codec}.avro", {"codec": "string"}, [{"codec": codec}], codec)
    assert sorted(row["codec"] for row in await rows_of(world, directory)) == codecs


async def test_avro_types_that_hive_lacks_are_text(world, tmp_path):
    columns = {
        "id": ({"type": "string", "logicalType": "uuid"}, ID, str(ID)),
        "at": ({"type": "int", "logicalType": "time-millis"}, time(9, 30), "09:30:00"),
        "either": ({"type": "array", "items": ["null", "long", "string"]}, [1, "a"], ["1", "a"]),
        "shape": (["long", {"type": "array", "items": "long"}], [1], "[1]"),
        "parent": (["null", "row"], None, None),
        "code": ({"type": "string", "logicalType": "varchar"}, "x", "x"),
        "ns": (
            {"type": "long", "logicalType": "timestamp-nanos"},
            1,
            "1970-01-01T00:00:00.000000001Z",
        ),
    }
    types, record, row = ({name: each[at] for name, each in columns.items()} for at in range(3))
    assert await rows_of(world, write_avro(tmp_path / "t.avro", types, [record])) == [row]


@pytest.mark.parametrize("codec", ["snappy", "deflate", "null"])
async def test_a_damaged_avro_file_gets_a_message_with_the_cause(local, tmp_path, codec):
    path = write_avro(tmp_path / "t.avro", {"s": "string"}, [{"s": "abc" * 50}] * 50, codec)
    whole = path.read_bytes()
    for damaged in (b"", whole[:30], whole[:-40], whole[:-60] + b"\xff" * 44 + whole[-16:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"t\.avro: it cannot be read as Avro: \S+"):
            await rows_of(local, path)


async def test_int96_holds_the_year_9999(world, tmp_path):
    rows = [{"until": at, "all": [at]} for at in (END_OF_TIME, NEW_YEAR, None)]
    path = tmp_path / "part-0000"
    pq.write_table(
        pa.Table.from_pylist(rows), path, use_deprecated_int96_timestamps=True, row_group_size=2
    )
    assert await rows_of(world, path) == rows


@pytest.mark.parametrize("as_int96", [True, False])
async def test_nanoseconds_are_kept_as_text_unless_told(local, tmp_path, as_int96):
    times = pa.array(["2027-01-01 00:00:00.000000001"]).cast(pa.timestamp("ns"))
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"at": times}), path, use_deprecated_int96_timestamps=as_int96)
    assert await rows_of(local, path) == [{"at": "2027-01-01T00:00:00.000000001Z"}]
    assert await rows_of(local, path, "at=timestamp") == [{"at": NEW_YEAR}]


async def test_parquet_types_that_hive_lacks_are_text(world, tmp_path):
    ids, wide = pa.array([ID.bytes], pa.uuid()), "1" * 50
    by_list = pa.map_(pa.list_(pa.int8()), pa.int8())
    columns = {
        "id": (ids, str(ID)),
        "who": (pa.StructArray.from_arrays([ids, [1]], ["id", "n"]), {"id": str(ID), "n": 1}),
        "ids": (pa.MapArray.from_arrays([0, 1], ["k"], ids), {"k": str(ID)}),
        "doc": (pa.array(['{"a": 1.0}'], pa.json_()), '{"a": 1.0}'),
        "opens": (pa.array([[time(9, 30)]]), ["09:30:00"]),
        "took": (pa.array([timedelta(seconds=90.5)]), "PT90.5S"),
        "wide": (pa.array([Decimal(wide)]), wide),
        "headers": (pa.array([{"x-id": NEW_YEAR}]), '{"x-id":"2027-01-01T00:00:00Z"}'),
        "keyed": (pa.array([[([1], 2)]], by_list), '[{"key":[1],"value":2}]'),
    }
    table = pa.table({name: array for name, (array, _) in columns.items()})
    nulls = pa.table([pa.nulls(1, type_) for type_ in table.schema.types], table.schema.names)
    pq.write_table(pa.concat_tables([nulls, table]), path := tmp_path / "t.parquet")
    row = {name: value for name, (_, value) in columns.items()}
    assert await rows_of(world, path) == [dict.fromkeys(row), row]


async def test_files_that_disagree_on_a_column_lose_nothing(local, tmp_path):
    (directory := tmp_path / "in").mkdir()
    for name, row in {"a": {"v": 1, "r": {"x": 1}}, "b": {"v": "one", "r": {"y": 2}}}.items():
        pq.write_table(pa.Table.from_pylist([row]), directory / f"{name}.parquet")
    assert await rows_of(local, directory) == [
        {"v": "1", "r": {"x": 1, "y": None}},
        {"v": "one", "r": {"x": None, "y": 2}},
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["10.10", "10.1"],
        ["1", "1.0", "2.5"],
        ["1E3", "10E2"],
        ["0.12345678901234567890", "0.12345678901234567891"],
    ],
)
async def test_csv_cells_that_differ_stay_different(world, cells):
    text = "version,price\n" + "".join(f"{cell},19.90\n" for cell in cells)
    assert await rows_in(world, "t.csv", text) == [{"version": c, "price": 19.9} for c in cells]


async def test_cells_that_differ_are_found_across_files(local, tmp_path, capsys):
    (directory := tmp_path / "in").mkdir()
    (directory / "a.csv").write_text("v\n10.10\n")
    (directory / "b.csv").write_text("v\n10.1\n")
    assert await rows_of(local, directory) == [{"v": "10.10"}, {"v": "10.1"}]
    assert "'v' is text" in capsys.readouterr().err


async def test_an_option_sets_a_columns_type(world):
    text = 'Version,zip,price,paid,at,day\n10.10,00501,"1,234.50",yes,1798761600,20270101\n'
    types = ["version=varchar", "zip=integer", "price=decimal(6,2)", "paid=boolean"]
    types += ["at=timestamp", "day=date"]
    options = [f"--type={each}" for each in types]
    await world.cli("register", "t", "-", "--as", "csv", *options, stdin=text.encode())
    (row,) = await world.query("SELECT * FROM t")
    assert [*row.values()] == ["10.10", 501, Decimal("1234.50"), True, NEW_YEAR, date(2027, 1, 1)]


async def test_a_chosen_type_settles_what_cannot_be_inferred(local):
    text = (
        "n,day,at\n(4),46388,46388.5\n4-,46388,46388.5\n$-4,46388,46388.5\n-\uff14,46388,46388.5\n"
    )
    row = {"n": -4, "day": NEW_YEAR.date(), "at": NEW_YEAR + timedelta(hours=12)}
    assert await rows_in(local, "t.csv", text, "n=bigint", "day=date", "at=timestamp") == [row] * 4


async def test_the_option_sets_a_type_in_json_too(local):
    text = '{"price":0.10,"day":"2027-01-01","who":{"n":1.50}}\n{}'
    types = "price=decimal(3,2)", "day=date", "who=varchar"
    row = {"price": Decimal("0.10"), "day": date(2027, 1, 1), "who": '{"n":1.50}'}
    assert await rows_in(local, "t.jsonl", text, *types) == [row, dict.fromkeys(row)]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("price=bigint", "'price' holds '2.25', which does not fit the type bigint"),
        ("price=decimal(5,1)", "'2.25'"),
        ("prize=double", "did you mean 'price'"),
        ("price=money", "NAME=TYPE"),
        ("double", "NAME=TYPE"),
    ],
)
async def test_a_type_that_cannot_be_set_is_refused(local, setting, cause):
    with pytest.raises(InputError, match=cause):
        await rows_in(local, "t.csv", "price\n1\n2.25\n3\n", setting)


async def test_an_index_a_row_of_units_and_a_total_are_handled(local):
    text = ",name,mass\n,,kg\n0,a,1\n1,b,2\nTotal,,3\n"
    assert await rows_in(local, "t.csv", text, header_rows=2, footer_rows=1) == [
        {"column_1": 0, "name": "a", "mass": 1},
        {"column_1": 1, "name": "b", "mass": 2},
    ]


async def test_awkward_json_is_json_text(world):
    text = (
        '{"h":{"x-id":1.10,"n":12345678901234567890123},"mixed":"a","who":{"n":1,"to":[1]}}\n'
        '{"h":{"é":null,"é":2},"mixed":{"b":[1]},"who":{"n":2,"to":{}}}\n'
    )
    assert await rows_in(world, "t.jsonl", text) == [
        {
            "h": '{"x-id":1.10,"n":12345678901234567890123}',
            "mixed": '"a"',
            "who": {"n": 1, "to": "[1]"},
        },
        {"h": '{"é":null,"é":2}', "mixed": '{"b":[1]}', "who": {"n": 2, "to": "{}"}},
    ]


@pytest.mark.parametrize("indent", [None, 2])
async def test_a_json_array_gives_a_row_for_each_item(world, indent):
    rows = [{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}]
    assert await rows_in(world, "t.json", json.dumps(rows, indent=indent)) == rows


async def test_a_page_is_one_row_unless_told(local, capsys):
    page = {"data": [{"id": 1}, {"id": 2}]}
    assert await rows_in(local, "t.json", json.dumps(page)) == [page]
    assert "--records '$.data'" in capsys.readouterr().err
    assert await rows_in(local, "t.json", json.dumps(page), records=("data",)) == page["data"]


@pytest.mark.parametrize(
    "text",
    ['{"a":{"b-c":1}}\n', '{\n"a":{"b-c":1}\n}\n', '[{"a":{"b-c":1}}]', '{"a":"{\\"b-c\\":1}",}'],
)
async def test_json_that_trino_would_misread_does_not_stay_in_place(lakehouse, text):
    await lakehouse.store.put("mine/t.json", text.encode())
    assert await rows_of(lakehouse, lakehouse.store.url("mine")) == [{"a": '{"b-c":1}'}]
