from datetime import datetime
from decimal import Decimal
from uuid import NAMESPACE_URL, uuid5

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hooklake.compactor.typed.scan import extract
from hooklake.shared.config.typed import TypedSettings
from hooklake.shared.format.columns import RESERVED
from hooklake.shared.typed import Schema
from tests.support.typed import Source


def test_fields_become_columns_named_by_their_paths():
    event = {"id": "a", "repo": {"stars": 3, "open": True}, "tags": ["x"], "items": [{"n": 1.5}]}
    assert Source().evolve_schema(event, None) == {
        "id": ["a", None],
        "repo__stars": [3, None],
        "repo__open": [True, None],
        "tags": [["x"], None],
        "items": ['[{"n":1.5}]', None],
    }


def test_an_unchanged_schema_is_equal_and_survives_storage():
    source = Source()
    source.evolve_schema({"a": 1, "meta": {}, "tags": []})
    schema = source.schema
    assert source.evolve_schema({"a": 2, "meta": {}, "tags": []}) == {"a": [2]}
    assert source.schema == schema
    assert msgspec.json.decode(msgspec.json.encode(schema), type=Schema) == schema


def test_names_that_would_collide_get_a_suffix():
    event = {"SKU": "b", "sku": "a", "a-b": 1, "a_b": 2, "a": {"b": 3}, "payload": 4}
    expected = {"sku": "a", "sku_2": "b", "a_b_2": 1, "a_b": 2, "a__b": 3, "payload_2": 4}
    assert Source().evolve_schema(event) == {name: [value] for name, value in expected.items()}


def test_a_repeated_key_gives_its_first_value_and_long_integers_keep_every_digit():
    columns = Source().evolve_schema(*["{}"] * 99, '{"qty":1,"qty":2,"id":36893488147419103233}')
    assert (columns["qty"][-1], columns["id"][-1]) == (1, "36893488147419103233")


def test_a_field_seen_once_gets_a_column():
    assert (
        Source().evolve_schema(*['{"n":1}'] * 25_000, {"n": 1, "coupon": "x"})["coupon"][-1] == "x"
    )


@pytest.mark.parametrize("published", [False, True])
def test_odd_values_go_to_a_sibling_and_numbers_stay_numbers(published):
    source = Source()
    if published:
        source.evolve_schema({"amt": 3})
    columns = source.evolve_schema(*({"amt": v} for v in [3] * 9 + [2.5, True, "n/a", {"v": 1}]))
    assert columns["amt"][8:] == [3, 2.5, None, None, None]
    assert columns["amt__text"][8:] == [None, None, "true", "n/a", '{"v":1}']
    assert source.fields["amt"].backfill == published


def test_a_column_that_double_would_round_does_not_widen():
    source = Source()
    source.evolve_schema({"id": 2**53 + 1})
    assert source.evolve_schema({"id": 0.5}) == {"id": [None], "id__text": ["0.5"]}


@pytest.mark.parametrize("chunk", [1, 2000])
@pytest.mark.parametrize("key", [lambda n: str(uuid5(NAMESPACE_URL, str(n))), "user{}".format])
def test_keys_that_are_data_leave_room_for_fields(key, chunk):
    source = Source()
    for start in range(0, 2000, chunk):
        source.evolve_schema(*({"seen": {key(n): 1}} for n in range(start, start + chunk)))
    assert len(source.fields) <= 12
    assert source.evolve_schema({"coupon": "x"})["coupon"] == ["x"]
    assert not source.fields["coupon"].backfill


def test_the_cap_favours_well_filled_fields_and_spares_pins():
    source = Source(max_columns=1, columns={"mine": {"path": "$.rare", "type": "bigint"}})
    columns = source.evolve_schema({"rare": 1, "usual": 2}, {"usual": 3})
    assert columns == {"mine": [1, None], "usual": [2, 3]}


def test_pins_read_text_and_never_round():
    amount, at = {"path": "$.a", "type": "decimal(12,2)"}, {"path": "$.t", "type": "timestamp"}
    columns = Source(columns={"a": amount, "t": at}).evolve_schema(
        '{"a": 1.10, "t": 1700000000123}',
        {"a": "12.500", "t": "2027-01-02T03:04:05.123456+01:00"},
        {"a": 1.005, "t": "2027-02-30T00:00:00Z"},
    )
    assert columns["a"] == [Decimal("1.10"), Decimal("12.50"), None]
    assert columns["a__text"] == [None, None, "1.005"]
    moments = ["2023-11-14 22:13:20.123", "2027-01-02 02:04:05.123456"]
    assert columns["t"] == [*map(datetime.fromisoformat, moments), None]


def test_a_changed_pin_is_a_new_field_under_the_same_name():
    source = Source()
    source.evolve_schema({"n": "3"})
    first = source.schema.last_id
    source.configure(columns={"n": {"path": "$.n", "type": "integer"}})
    assert source.evolve_schema({"n": "4"}) == {"n": [4]}
    assert source.schema.stored_from(source.fields["n"]) > first
    second = source.schema.last_id
    source.configure()
    assert source.fields["n"].declared == "varchar"
    assert source.evolve_schema({"n": "5"}) == {"n": ["5"]}
    assert source.schema.stored_from(source.fields["n"]) > second


@pytest.mark.parametrize(
    ("name", "path", "type_"),
    [("payload", "$.a", "bigint"), ("A", "$.a", "date"), ("a", "a", "date"), ("a", "$.a", "real")],
)
def test_an_unusable_pin_is_refused(name, path, type_):
    with pytest.raises(ValidationError):
        TypedSettings(columns={name: {"path": path, "type": type_}})


def test_a_number_that_was_passed_over_makes_the_stored_rows_stale():
    source = Source()
    source.evolve_schema(*({"id": n, "by_name": {f"user{n}": 0.5}} for n in range(200)))
    first = source.schema.last_id
    source.evolve_schema(*[{"id": 1, "new": 1, "by_name": {"user7": "text"}}] * 5)
    assert not source.schema.is_stale(first)
    source.evolve_schema(*[{"id": 1, "by_name": {"user8": 1}}] * 5)
    assert source.schema.is_stale(first)


@pytest.mark.parametrize(
    "value",
    ["[" * 511 + "]" * 511, '{"a":' * 511 + "1" + "}" * 511, "9" * 5000, '{"\\ud83d":1e999}'],
    ids=lambda value: value[:9],
)
def test_extreme_json_does_not_disturb_its_neighbours(value):
    assert Source().evolve_schema(f'{{"a":{value},"b":1,"b":2}}', {"b": 3})["b"] == [1, 3]


KEYS = st.sampled_from(["a", "A", "b", "0", "key", "text", "a__b"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2**60, 2**70, 0.5, "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.lists(st.dictionaries(KEYS, VALUES), max_size=3), max_size=4), st.booleans())
def test_stored_values_equal_the_payloads_wherever_there_is_no_fallback(chunks, is_capped):
    source, history = Source(max_columns=3 if is_capped else 200), []
    for chunk in chunks:
        source.evolve_schema(*chunk)
        history.append((source.payloads, source.arrays, source.schema.last_id))
    assert len(source.fields.keys() - RESERVED) == len(source.schema.live)
    for payloads, stored, fields in history:
        actual = extract(source.schema.live, payloads)
        for field in source.schema.live:
            if field.stored in stored:
                assert stored[field.stored] == actual[field.stored]
            elif fields >= source.schema.stored_from(field):
                assert actual[field.stored].null_count == len(payloads)
