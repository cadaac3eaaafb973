import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hooklake.files.scanner import Scanner
from hooklake.shared.errors import InputError

TEXT = st.text('a"\\[]{},:/\n é😀', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.lists(st.dictionaries(TEXT, VALUES, max_size=2), max_size=4)
LAYOUTS = {
    "lines": ("", "\n", "\n", None),
    "run together": ("", "", "", None),
    "array": ("// made today\r\n[ ", " ,\r\n", "]", None),
    "arrays": ("[[", "],[", "]]", None),
    "page": ('{"n":[1,{}],"a":{"data":[', ",", ']},"more":false}', ("a", "data")),
}


class Trickle(io.StringIO):
    """Gives a few characters at a time, so that a read ends inside every kind of token."""

    def __init__(self, text, step):
        super().__init__(text, newline="")
        self.step = step

    def read(self, size):
        return super().read(self.step)


def records(text, path=None, step=1):
    return list(Scanner(Trickle(text, step)).records(path))


@pytest.mark.parametrize("layout", LAYOUTS)
@given(OBJECTS, st.sampled_from([None, 2]), st.sampled_from([1, 3, 1000]))
def test_each_record_keeps_its_text_wherever_the_reads_end(layout, objects, indent, step):
    start, between, end, path = LAYOUTS[layout]
    texts = [json.dumps(each, indent=indent, ensure_ascii=False) for each in objects]
    found = records(start + between.join(texts) + end, path, step)
    assert [record.text.decode() for record in found] == texts


def test_a_record_knows_its_line():
    assert [line for _, line in records('{}\n{}\n\n[{\n"a":1},\n{}]')] == [1, 2, 4, 6]


def test_what_python_and_javascript_write_becomes_json():
    ((text, _),) = records('{"a": NaN, "b": [-Infinity,], "NaN,]": 1.50,}')
    assert text == b'{"a": null, "b": ["-Infinity"], "NaN,]": 1.50}'


@pytest.mark.parametrize(
    ("text", "path", "cause"),
    [
        ('{}\n{"a":\n{}\n', None, "line 2: .* not JSON"),
        ("{}\n]", None, "line 2: .* not JSON"),
        ("id,at\n1,2", None, "--as"),
        ('{"data":[]}\n{"error":1}', ("data",), r"line 2: .* nothing at \$.data"),
        ('{"data":[{},{}]', ("data",), "cut short"),
        ("{data:[]}", ("data",), "quoted key"),
    ],
)
def test_an_error_names_the_line_and_the_cause(text, path, cause):
    with pytest.raises(InputError, match=cause):
        records(text, path)
