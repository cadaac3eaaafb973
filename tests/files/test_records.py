import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hooklake.compactor.typed.decode import EXACT_DECODER
from hooklake.compactor.typed.documents import Values
from hooklake.files.records import RecordProfiler, exact_type
from hooklake.shared.columns import Column, within


def infer(*lines):
    profiler = RecordProfiler()
    for line in lines:
        profiler.add(Values([EXACT_DECODER.decode(line)]))
    return exact_type(profiler.root)


@pytest.mark.parametrize(
    ("values", "sql"),
    [
        (["true", "null"], "BOOLEAN"),
        (["1", "-9223372036854775808"], "BIGINT"),
        (["1", "1e2"], "DOUBLE"),
        (["1", "9223372036854775808"], "VARCHAR"),
        (["9007199254740993", "0.5"], "VARCHAR"),
        (["1e999"], "VARCHAR"),
        (["1", "true"], "VARCHAR"),
        (["null"], "VARCHAR"),
        (["[]", "[1]"], "ARRAY(BIGINT)"),
        (['{"z":1}', '{"b":"x"}'], 'ROW("z" BIGINT, "b" VARCHAR)'),
        (['{"b":1}', '{"b":[]}'], 'ROW("b" json)'),
        (['[{"b":1}, 2]'], "ARRAY(json)"),
        (['{"b-c":1}'], "json"),
        (['{"b":1}', '{"B":1}'], "json"),
        (['{"b":1,"b":2}'], "json"),
        (['{"":1}'], "json"),
        (["{}"], "json"),
        ([f'{{"k{number}":1}}' for number in range(2001)], "json"),
    ],
)
def test_a_keys_type_holds_all_its_values(values, sql):
    assert infer(*(f'{{"a":{value}}}' for value in values)).members[0].type.sql == sql


def test_what_is_nested_past_32_levels_is_json_text():
    *rows, leaf = within(Column("", infer('{"a":' * 40 + "1" + "}" * 40)))
    assert (len(rows), leaf.type.sql) == (32, "json")


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([0.5, "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=3,
)


@given(st.lists(st.dictionaries(KEYS, VALUES).map(json.dumps), max_size=4), st.randoms())
def test_types_do_not_depend_on_the_order_of_records(lines, random):
    def leaves(lines):
        columns = within(Column("", infer(*lines)))
        return {column for column in columns if not column.type.members}

    assert leaves(lines) == leaves(random.sample(lines, len(lines)))
