import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hooklake.receiver.sender import Unsearchable
from hooklake.shared.jsonpath import ANY_DEPTH
from hooklake.shared.payload.redaction import REDACTED, Redactor
from tests.receiver.sender.support import FORM, events, source

XML = {"Content-Type": "text/xml"}
TEXT = {"Content-Type": "text/plain"}
SECRET = b'{"keep":1,"pin":"hunter2"}'


def test_redaction_changes_every_match_and_nothing_else():
    text = '{ "pin" : %s, "n":1.10, "\\u0070in":%s,"a":[{"k":%s},3,{"k":%s}],"b":{"pin":"ok"}}'
    body = text % ('"x\\""', '{"y":["]"]}', "1e999", "null")
    (event,) = events(body.encode(), redact=["$.pin", "$.a[*].k"])
    assert event.payload == text % (('"[redacted]"',) * 4)


def test_a_name_is_found_at_any_depth_and_under_any_key():
    text = '{"a":[[{"p\\u0069n":%s}]],"x\\"pin":1,"s":"\\"pin\\":2","m":{"u":{"k":%s},"v":%s}}'
    (event,) = events((text % (1, 2, '{"k":3}')).encode(), redact=["$..pin", "$.m.*.k"])
    assert event.payload == text % ('"[redacted]"', '"[redacted]"', '{"k":"[redacted]"}')


def expected(value, patterns):
    """What the patterns mean, said over decoded JSON."""
    if () in patterns:
        return REDACTED
    if not isinstance(value, dict | list):
        return value
    deep = [pattern for pattern in patterns if pattern[0] is ANY_DEPTH]
    here = [pattern[1:] if pattern in deep else pattern for pattern in patterns]
    members = {
        step: expected(inner, deep + [each[1:] for each in here if each[0] in (step, ...)])
        for step, inner in (value.items() if isinstance(value, dict) else enumerate(value))
    }
    return members if isinstance(value, dict) else [*members.values()]


names = st.sampled_from(["a", "b", 'x"a', "é", ","])
documents = st.recursive(
    st.none() | st.integers() | st.text('"\\[]{},:a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
)
steps = st.tuples(st.sampled_from([(), (ANY_DEPTH,)]), names | st.sampled_from([0, ...]))
patterns = (
    st.lists(steps, min_size=1, max_size=3)
    .map(lambda found: tuple(each for descent, step in found for each in (*descent, step)))
    .filter(lambda pattern: any(isinstance(step, str) for step in pattern))
)


@settings(max_examples=500)
@given(documents, st.lists(patterns, min_size=1, max_size=3), st.booleans())
def test_any_patterns_agree_with_a_parser(document, patterns, ascii_only):
    text = json.dumps(document, ensure_ascii=ascii_only).encode()
    assert json.loads(Redactor(patterns).redact(text)) == expected(document, patterns)


def test_an_id_that_a_pattern_would_redact_is_refused():
    with pytest.raises(ValueError, match="is redacted"):
        source(id="$.a.token.id", redact="$..token")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"keep":1,"pin":"hunter2', None),
        (b'{"keep":1,"pin":{"a":"hunter2"},', None),
        (b'{"keep":1,"p\\u0069n":"hunter2",', None),
        (b'{"keep":"\xff","pin":"hunter2"}', None),
        (b'{"text":"{\\"pin\\":\\"hunter2\\"}","keep":', None),
        (b"{'pin': 'hunter2', 'keep': 1}", None),
        (b"[" * 600 + SECRET + b"]" * 600, None),
        (SECRET.decode()[:-1].encode("utf-16"), {"Content-Type": "text/json; charset=utf-16"}),
        (b"keep=1&pin=hunter2", FORM),
        (b"keep=%ff&a%5Bpin%5D=hunter2", FORM),
        (b"keep=1&payload=%7B%22pin%22:%22hunter2%22%7D", FORM),
        (b"keep=%ff&payload=%7B%22pin%22:%22hunter2%22%7D", FORM),
        (b"<keep><pin>hunter2</pin></keep>", XML),
        (b'<a><s:pin kind="x"><![CDATA[hunter2]]></s:pin><keep/></a>', XML),
        (b'<a pin="hunter2" keep="1"/>', XML),
        (b"pin: hunter2\nkeep: 1\n", TEXT),
    ],
)
def test_redacted_values_are_gone_from_forms_and_unreadable_bodies(body, headers):
    (event,) = events(body, headers, redact=["$.pin", "$.payload.pin"])
    assert "hunter2" not in repr(event).replace("\\x00", "")
    assert "keep" in repr(event)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(SECRET)[:-4], {"Content-Encoding": "gzip"}),
        (gzip.compress(SECRET), None),
        (b"\x1b\x19\x00\xf8", {"Content-Encoding": "br"}),
        (SECRET.decode().encode("utf-16"), None),
        (SECRET.decode().encode("utf-16-le"), {"Content-Type": "application/x-ndjson"}),
        (b"\x81\xa3pin\xa7hunter2", {"Content-Type": "application/msgpack"}),
        (b"keep,pin\n1,hunter2\n", {"Content-Type": "text/csv"}),
    ],
)
def test_bytes_that_cannot_be_searched_are_refused_only_if_the_source_redacts(body, headers):
    with pytest.raises(Unsearchable):
        events(body, headers, redact="$.pin")
    assert [event.body.inline for event in events(body, headers)] == [body]


@pytest.mark.parametrize("body", [b"\x89PNG\r\n\x00\x01", b"", b"plain words", b'{"a":"a pin'])
def test_bytes_with_nothing_to_redact_are_kept_exactly(body):
    assert [event.body.inline for event in events(body, redact="$.pin")] == [body]
