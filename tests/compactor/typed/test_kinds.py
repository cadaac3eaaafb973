"""Which kinds, columns and names a schema takes from its events."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hooklake.compactor.typed.scan import extract
from hooklake.shared.config import parse_config
from hooklake.shared.errors import ConfigError
from hooklake.shared.jsonpath import render_path
from hooklake.shared.typed.rules import MAX_KINDS
from hooklake.shared.typed.slots import Slot
from tests.support.typed import Source


def types(kind):
    return {field.name: field.type.sql.lower() for field in kind.columns if not field.is_hidden}


def left_out(table):
    return {render_path(path): reason.value for path, reason in table.left_out}


def test_fields_under_the_root_drop_it_and_win_a_clash():
    event = {"id": "evt", "live": True, "data": {"id": 7, "body": "text", "to": {"city": "Oslo"}}}
    kind = Source(root="$.data").kind(event)
    assert {field.name: render_path(field.path) for field in kind.columns} == {
        "id_2": "$.id",
        "live": "$.live",
        "id": "$.data.id",
        "data__body": "$.data.body",
        "to__city": "$.data.to.city",
    }


def test_times_and_lists_get_their_types():
    at, lines = "2027-01-02T03:04:05Z", [{"n": 1, "tax": [{"rate": 0.2}]}]
    event = {"at": at, "day": at[:10], "made_at": 1798859045, "n": 1798859045, "gone_at": None}
    assert types(Source(epochs=["*_at"]).kind(event | {"lines": lines})) == {
        "at": "timestamp(6)",
        "day": "varchar",
        "made_at": "timestamp(6)",
        "n": "bigint",
        "gone_at": "timestamp(6)",
        "lines": 'array(row("n" bigint, "tax" array(row("rate" double))))',
    }


def test_each_field_without_a_column_has_its_reason_until_it_gets_one():
    source = Source(exclude=["*_url", "$.who.ssn", "$.mixed[*].ssn"])
    event = {"a_url": "x", "who": {"ssn": 1, "name": "x"}, "none": None, "empty": []}
    event |= {"by_day": {"2027-01-02": 1}, "mixed": [{"ssn": 1}, 2]}
    assert types(kind := source.kind(event)) == {"who__name": "varchar"}
    assert (
        left_out(kind)
        == left_out(source.schema)
        == {
            "$.a_url": "excluded",
            "$.who.ssn": "excluded",
            "$.none": "null",
            "$.empty": "empty",
            "$.by_day": "data_keys",
            "$.mixed": "holds_excluded",
        }
    )
    kind = source.kind({"none": 1, "empty": ["x"], "who": None})
    assert left_out(kind).keys() == {"$.a_url", "$.who.ssn", "$.by_day", "$.mixed"}
    assert source.kind({"none": None, "empty": []}) == kind


def test_no_sibling_holds_an_excluded_field():
    source = Source(exclude=["$.customer.ssn"])
    source.kind({"customer": "cus_1"})
    kind = source.kind({"customer": {"ssn": "secret"}})
    assert types(kind) == {"customer": "varchar"}
    assert "secret" not in str([array.to_pylist() for array in source.arrays.values()])


def test_a_new_exclusion_takes_a_kinds_column_away_and_leaves_the_typed_views():
    source = Source()
    source.kind({"id": 1, "ssn": 2})
    source.configure(exclude=["ssn"])
    assert [*types(source.schema.kinds[0])] == ["id"]
    assert [*source.fields] == ["id", "ssn"]


def test_a_kind_has_400_columns_and_a_list_100_members():
    wide = {f"o{outer}": {f"k{inner}": "x" for inner in range(100)} for outer in range(4)}
    kind = Source().kind({"list": [{f"m{number}": 1 for number in range(120)}]} | wide)
    assert len(kind.columns) == 400
    assert len(kind.columns[0].members) == 100
    assert [*left_out(kind).values()] == ["full"] * 21


def test_a_sources_pin_sets_the_type_in_the_kinds_that_have_its_field():
    source = Source(root="$.d", columns={"total": {"path": "$.d.sum", "type": "decimal(4,2)"}})
    assert types(source.kind({"d": {"sum": "1.50"}})) == {"sum": "decimal(4,2)"}
    assert types(source.kind({"n": 1}, value="other")) == {"n": "bigint"}


def test_names_of_kinds_are_safe_distinct_and_stable():
    source = Source()
    values = ["a.b", "A-B", "a_b", "a_b__latest", "x'; DROP", "x" * 100, "", None]
    source.evolve_schema(*[{}] * 9, types=[*values, "ann@example.com"])
    source.kind({}, value="A.B")
    assert {kind.value: kind.name for kind in source.schema.kinds} == {
        "a_b": "a_b",
        "A-B": "a_b_2",
        "a.b": "a_b_3",
        "A.B": "a_b_4",
        "a_b__latest": "a_b__latest_2",
        "x'; DROP": "x___drop",
        "x" * 100: "x" * 100,
    }


def test_kinds_past_the_limit_keep_their_typed_values():
    source, count = Source(), MAX_KINDS + 44
    events = [{"n": number} for number in range(count)]
    columns = source.evolve_schema(*events, types=[f"kind{number}" for number in range(count)])
    assert len(source.schema.kinds) == MAX_KINDS
    assert columns == {"n": [*range(count)]}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("{kind}", "a.b/c/d"),
        ("{kind}/*", "a.b"),
        ("*.{kind}/*", "b"),
        ("x{kind}", "a.b/c/d"),
        ("$.no | $.object", "7"),
    ],
)
def test_the_kind_is_a_place_or_a_part_of_the_event_type(kind, expected):
    source = Source(kind=kind)
    source.evolve_schema({"object": 7}, types=["a.b/c/d"])
    assert [each.value for each in source.schema.kinds] == [expected]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "^(\\w+)"}, "or a pattern"),
        ({"kind": "header:Authorization"}, "credential"),
        ({"exclude": ["customer.ssn"]}, "starts with"),
        ({"stages": ["*.created"]}, "for all others"),
        ({"kinds": {"a": {"entity": "id"}}}, "must start with"),
    ],
)
def test_a_wrong_setting_is_refused_by_its_cause(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Source(**settings)


def test_a_source_may_not_have_the_name_of_anothers_kind(tmp_path):
    open_ = {"auth": {"type": "none"}}
    with pytest.raises(ConfigError, match="kind_views = false on a"):
        parse_config({"sources": {"a": open_, "a__b": open_}}, tmp_path)
    parse_config({"sources": {"a": open_ | {"kind_views": False}, "a__b": open_}}, tmp_path)


KEYS = st.sampled_from(["a", "A", "b", "0", "at"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2**60, 0.5, "x", "2027-01-02T03:04:05Z", 1798859045]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
OBJECTS = st.dictionaries(KEYS, VALUES | st.lists(st.dictionaries(KEYS, VALUES), max_size=2))


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("xy"), OBJECTS), min_size=1, max_size=3), max_size=4
    )
)
def test_a_slot_equals_the_payload_wherever_the_view_trusts_it(chunks):
    source, history = Source(epochs=["at"]), []
    for chunk in chunks:
        kinds, events = zip(*chunk, strict=True)
        source.evolve_schema(*events, types=list(kinds))
        history.append((source.payloads, source.arrays, source.schema.last_id))
    for payloads, stored, fields in history:
        for kind in source.schema.kinds:
            rows = [
                at for at, value in enumerate(stored["kind"].to_pylist()) if value == kind.value
            ]
            trusted = [each for each in kind.columns if fields >= source.schema.stored_from(each)]
            ids = {each.id for column in trusted for each in column.with_members}
            actual = extract(kind.live, payloads)
            for field in (each for each in kind.live if each.id in ids):
                bank, name = Slot.of(field)
                banks = stored[bank].to_pylist() if bank in stored else [None] * len(payloads)
                for row in rows:
                    in_slot = (banks[row] or {}).get(name)
                    assert leaves(in_slot) == leaves(actual[field.stored][row].as_py())


def leaves(value):
    """A member that is stored as null reads as null in each item."""
    if isinstance(value, list):
        return [(at, found) for at, each in enumerate(value) if (found := leaves(each)) != []]
    return [] if value is None else value
