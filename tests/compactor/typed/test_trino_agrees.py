"""A raw row, read by Trino from its payload, has the same typed values as a stored row."""

import json
from itertools import product

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hooklake.compactor.typed import documents
from hooklake.shared.jsonpath import EACH
from hooklake.shared.typed import Field
from tests.support.typed import assert_trino_agrees

INFERRED = ["boolean", "bigint", "double", "varchar", "json", "array(varchar)", "array(bigint)"]
PINNED = ["boolean", "tinyint", "integer", "bigint", "double", "date", "timestamp(6)"]
PINNED += ["decimal(12,2)", "decimal(3,3)", "decimal(38,0)", "decimal(38,20)"]

NUMBERS = """0 3 -3 127 128 2147483648 8999999999999999 9000000000000000 9007199254740993
9223372036854775807 9223372036854775808 -9223372036854775808 -9223372036854775809
36893488147419103233 2.5 3.0 1.10 1.005 0.125 -0.0 1e2 1E+2 1e999 -1e999 1e-400 0.00001 0.001
12345678.5 9999999999.99 10000000000.00 1.500000000000000000 0.1000000000000000055511151231257827
1.7976931348623157e308 1700000000 1700000000123 1700000000123456 1700000000123456789
1515449522.000016 -0 4.9e-324 -5e-324 999999999 99999999999999999999999999999999999999""".split()  # noqa: SIM905
TEXTS = [
    *("", " ", "n/a", "true", "TRUE", "t", "null", " 3", "3\n", "+3", "007", "٣", "1.", ".5"),
    *("NaN", "Infinity", "0x10", "1d", "é😀/\x00\x1f\x7f\b\u2028", 'a"b\\', "\\u003a", "1e5,2.0"),
    *("2027-01-02", "2027-02-30", "2027-13-01", "2027-01-02T03:04:05", "2027-01-02 03:04:05Z"),
    *("2027-01-02T03:04:05.123456789+05:30", "2027-01-02T03:04:05.1-0800", "0001-01-01T00:00:00Z"),
    *("2027-01-02 03:04:05 +0100", "2027-02-30T00:00:00Z", "2027-01-02T24:00:00Z", "1000-01-01"),
    *("2027-01-02T03:04:05+15:00", "1500-06-01T00:00:00.5Z", "2027-01-02T03:04:05Z\n"),
    *("2027-01-02T03:04:05.9999999+14:00", "2027-01-02T03:04:051", "2027-01-02t03:04:05z"),
]
OTHERS = [
    *("true", "false", "null", "{}", "[]", '"x\\ud83d"', '"\\udc00y"', '"\\u003a"', "9" * 1500),
    *('["a", null, "\\ud83d", "😀", "\\"]"]', "[1, null, -2]", '[1, "a"]', "[1.0]", '[["a"]]'),
    *("[9223372036854775808]", '{"q": 1, "q": 2}', '{"v": [1.10, 1e2, 1e999, 1e-7, 1e21]}'),
    *('{"😀\\n": "\\u001f"}', "[" * 511 + "]" * 511, '["\\\\u001f", 10.0001, 123456789.5]'),
    '[ "\\/\\u0041\\u000a\\u0022\\u00e9\\ud83d\\ude00" ]',
    '[ -0 , -1.5E-7, 0.0e0,\r\n{ "a b" : true } ]',
]
VALUES = [*NUMBERS, *map(json.dumps, NUMBERS + TEXTS), *OTHERS]


def fields_at(paths, types, *, siblings=True, **options):
    shapes = product(paths, types, (None, 1) if siblings else (None,))
    return [
        Field(id_, "", path, declared, sibling_of=sibling_of, **options)
        for id_, (path, declared, sibling_of) in enumerate(shapes)
    ]


@pytest.fixture(params=["decoded", "dense"])
def either_way(request, monkeypatch):
    if request.param == "dense":
        monkeypatch.setattr(documents, "DENSE_MARKS", 0)
        monkeypatch.setattr(documents, "SLICE_BYTES", 1)


def test_inferred_columns_agree_on_awkward_values(trino, either_way):
    assert_trino_agrees(
        trino, fields_at([("a",)], INFERRED), [f'{{"a": {value}}}' for value in VALUES]
    )


def test_pinned_columns_agree_on_awkward_values(trino):
    fields = fields_at([("a",)], PINNED, siblings=False, pinned=True)
    fields.append(Field(99, "", ("a",), "decimal(12,2)", pinned=True, sibling_of=1))
    assert_trino_agrees(trino, fields, [f'{{"a": {value}}}' for value in VALUES])


def test_times_agree_on_awkward_values(trino):
    fields = fields_at([("a",)], ["iso", "epoch"])
    assert_trino_agrees(trino, fields, [f'{{"a": {value}}}' for value in VALUES])


def rows_at(path, members):
    named = (replace(member, name=f"m{number}") for number, member in enumerate(members))
    return Field(1000, "rows", path, "rows", members=tuple(named))


def test_lists_of_rows_agree_on_awkward_values(trino, either_way):
    paths = [("l", EACH, "a"), ("l", EACH, "o", "a")]
    inner = rows_at(("l", EACH, "l"), fields_at([("l", EACH, "l", EACH, "a")], ["varchar", "iso"]))
    rows = rows_at(("l",), [*fields_at(paths, [*INFERRED, "epoch"]), inner])
    item = '{{"a": {0}, "o": {{"a": {0}}}, "l": [{{"a": {0}}}, null]}}'.format
    lists = [f"[{item(value)}, null, {{}}]" for value in VALUES if len(value) < 1000]
    lists += ['[{"a":1,"a":2,"o":{"a":3,"a":4}}]', "[]", "[null]", "[{},1]", "[[]]", "{}", "7"]
    fields = [rows, Field(1001, "", ("l",), "rows", sibling_of=1000)]
    payloads = [f'{{"l": {each}}}' for each in lists]
    assert_trino_agrees(trino, fields, payloads)
    # Alone, these take the fast decoder's way.
    assert_trino_agrees(
        trino, fields, [f'{{"l": [{item(value)}]}}' for value in NUMBERS if value != "-0"]
    )


def test_paths_agree_on_awkward_keys(trino, either_way):
    keys = [
        'a"b',
        "a\\b",
        "",
        "é😀",
        "a b",
        "a.b",
        "*",
        "it's",
        "0",
        "+0",
        "00",
        "-1",
        "sku",
        "SKU",
    ]
    paths = [(key,) for key in keys] + [("o", "x"), ("l", 0), ("l", 5), ("l", "0"), ("qty",), ()]
    payloads = [
        json.dumps({key: at for at, key in enumerate(keys)}),
        *('{"qty":1,"qty":2}', '{"qty":null,"qty":2}', '{"q\\u0074y":1,"qty":2,"t":"\\u003a"}'),
        *('{"o":{"y":1},"o":{"x":2}}', '{"o":[{"x":1}],"l":{"0":4}}', '{"l":[7]}', '{"o":"x"}'),
        *("[8, 9]", "3", '"text"', "null", '\r\n{\r\n  "qty" : 5\r\n}\r\n'),
    ]
    assert_trino_agrees(trino, fields_at(paths, ["varchar", "json"], siblings=False), payloads)


# Before version 19, Java prints some doubles above this with a digit too many.
FLOATS = st.floats(-1e15, 1e15, allow_subnormal=False)
SCALARS = st.none() | st.booleans() | st.integers() | FLOATS | st.text(max_size=8)
MOMENTS = st.datetimes().map(lambda moment: moment.isoformat()) | st.decimals(places=2).map(str)
DOCUMENTS = st.recursive(
    SCALARS | MOMENTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab0"), inner),
    max_leaves=4,
)


@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(DOCUMENTS, min_size=80, max_size=80), st.booleans())
def test_columns_agree_on_any_json(trino, either_way, values, ascii_only):
    payloads = [json.dumps({"a": value}, ensure_ascii=ascii_only) for value in values]
    assert_trino_agrees(trino, fields_at([("a",), ("a", "0")], INFERRED, siblings=False), payloads)
    assert_trino_agrees(trino, fields_at([("a",)], PINNED, siblings=False, pinned=True), payloads)
