import gzip
import json
import tracemalloc

import pytest

from hooklake.receiver.sender import TooLarge
from hooklake.shared.event import MAX_PAYLOAD_BYTES
from hooklake.shared.payload.limits import MAX_EVENTS
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX, EventReader
from tests.receiver.sender.support import FORM, RECEIVED, events, source

LINES = {"Content-Type": "application/x-ndjson"}
GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize(
    ("text", "event_id"),
    [
        ('{"id":36893488147419103233}', "36893488147419103233"),
        ('{"id":1.10,"n":1e999}', "1.10"),
        ('{"id":0}', "0"),
        ('{"id":"c","s":"x\\ud83d","t":"\\\\ud83d"}', "c"),
        ('{"id":"x\\ud83d"}', "x\\ud83d"),
        ('{"id":"\\ud83d\\ude00","s":"\\udc00"}', "😀"),
        ('{\r\n  "\\u0069d" : "a"\r\n}\r\n', "a"),
    ],
)
def test_the_id_is_exact_and_the_payload_as_sent(text, event_id):
    for body in (text.encode(), text.encode("utf-8-sig")):
        (event,) = events(body, id="$.id")
        assert (event.event_id, event.payload, event.problem) == (event_id, text, None)
    batch = events(f'{{"all":[{text}, {text}]}}'.encode(), id="$.id", split="$.all")
    assert [(e.event_id, e.payload) for e in batch] == [(event_id, text.strip())] * 2


@pytest.mark.parametrize("value", ['""', "null", "{}", "[1]", '"[redacted]"'])
def test_an_event_without_its_id_gets_a_unique_one_and_a_problem(value):
    first, second = events(f'[{{"id":{value}}},{{"id":{value}}}]'.encode(), id="$.id", split="$")
    assert first.event_id.startswith(GENERATED_ID_PREFIX)
    assert first.event_id != second.event_id
    assert "$.id" in first.problem


def test_equal_bodies_are_one_event_only_by_content():
    assert len({e.event_id for e in events(b"[1,1]", split="$")}) == 2
    assert len({e.event_id for e in events(b"[1,1,2]", split="$", id="content")}) == 2


def test_distinct_ids_stay_distinct_when_joined_or_long():
    pairs = [["a|b", "c"], ["a", "b|c"], ["x" * 9999, "1"], ["x" * 9999, "2"], ["a"], ["a"]]
    ids = {e.event_id for e in events(json.dumps(pairs).encode(), split="$", id=["$[0]", "$[1]"])}
    assert len(ids) == len(pairs)
    assert max(map(len, ids)) <= 1024


def test_stored_headers_give_a_batch_the_same_ids_again():
    settings = {"id": "header:X-Id", "type": "batch:$.kind", "split": "$.all"}
    batch = events(b'{"kind":"k","all":[1,1]}', {"X-Id": "r"}, **settings)
    assert [(e.event_id, e.event_type) for e in batch] == [("r|0", "k"), ("r|1", "k")]
    reader = EventReader(source(**settings))
    assert [reader.read(e.payload, e.headers, e.received_at) for e in batch] == batch


@pytest.mark.parametrize(
    "written",
    [
        '"2023-11-14T23:13:20.123+01:00"',
        '"2023-11-14 22:13:20.123"',
        '"2023-11-14T22:13:20.123000999Z"',
        "1700000000.123",
        "1700000000123",
        '"1700000000123000"',
        "1700000000123000000",
    ],
)
def test_times_become_utc(written):
    (event,) = events(f'{{"t":{written}}}'.encode(), time="$.t")
    assert event.event_time.isoformat() == "2023-11-14T22:13:20.123000"


@pytest.mark.parametrize("written", ['"soon"', '"0001-01-01T00:00:00Z"', "1e999", "9" * 40, "9e99"])
def test_an_unreadable_time_is_a_problem(written):
    (event,) = events(f'{{"t":{written}}}'.encode(), time="$.t")
    assert event.event_time == RECEIVED
    assert "$.t" in event.problem


@pytest.mark.parametrize("body", [b'{"id":', b"", b'"\xff"', b"<a/>", b"{}{}", b"[" * 9999])
def test_what_is_not_json_is_kept_whole(body):
    (event,) = events(body)
    assert (event.payload, event.body.inline) == (None, body)
    assert event.problem


def test_an_image_is_no_problem():
    (event,) = events(b"\x89PNG", {"Content-Type": "image/png"})
    assert (event.body.content_type, event.problem) == ("image/png", None)


@pytest.mark.parametrize(("depth", "fits"), [(512, True), (513, False)])
def test_a_payload_has_512_levels_at_most(depth, fits):
    (event,) = events(b"[" * depth + b'"\\\\","\\"[[[["' + b"]" * depth)
    assert (event.payload is not None, event.problem is None) == (fits, fits)


def test_json_too_large_for_a_payload_is_kept_whole():
    body = b'"%b"' % (b"x" * MAX_PAYLOAD_BYTES)
    (event,) = events(body, max_body="40MiB")
    assert event.body.inline == body


def test_each_line_is_an_event_even_a_broken_one():
    one, broken, two = events(b'{"n": 1}\r\n\r\n{"n\n \n{"n":2}', LINES)
    assert (one.payload, broken.body.inline, two.payload) == ('{"n": 1}', b'{"n', '{"n":2}')


def test_a_batch_loses_nothing_when_its_list_is_missing_or_repeated():
    (event,) = events(b'{"all":{"pin":1}}', split="$.all", redact="$.pin")
    assert event.payload == '{"all":{"pin":"[redacted]"}}'
    assert "$.all" in event.problem
    assert [e.payload for e in events(b'{"all":[1],"all":[2]}', split="$.all")] == ["1", "2"]


@pytest.mark.parametrize(("headers", "gap"), [(None, b","), (LINES, b"\n")])
def test_too_many_events_are_kept_as_one_body(headers, gap):
    body = b"[%b]" % gap.join([b"1"] * (8 * MAX_EVENTS))
    (event,) = events(body, headers, split="$")
    assert event.body.inline == body
    assert "250,000" in event.problem


@pytest.mark.parametrize(
    ("body", "payload"),
    [
        (b"a=1&a=2&b=&c=x+%C3%B1", {"a": ["1", "2"], "b": "", "c": "x ñ"}),
        (b"d%5Be%5D[f]=1&d=2&g[]=3&h[=4", {"d": {"": "2", "e": {"f": "1"}}, "g": ["3"], "h[": "4"}),
        (b"payload=%7B%22a%22%3A1%7D", {"a": 1}),
        (b"payload=%7B%22a%22%3A1%7D&b=2", {"payload": {"a": 1}, "b": "2"}),
        (b'{"sent by":"curl -d"}', {"sent by": "curl -d"}),
    ],
)
def test_a_form_becomes_json_with_nothing_dropped(body, payload):
    (event,) = events(body, FORM)
    assert json.loads(event.payload) == payload


def test_gzip_is_inflated_or_kept():
    packed = gzip.compress(b"[1,") + gzip.compress(b"2]")
    assert events(packed, GZIP)[0].payload == "[1,2]"
    assert events(packed[:-3], GZIP)[0].body.inline == packed[:-3]


def test_a_gzip_bomb_is_refused_in_bounded_memory():
    bomb = gzip.compress(bytes(2**25), 1)
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            events(bomb, GZIP, max_body="1MiB")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_redaction_changes_every_match_and_nothing_else():
    text = '{ "pin" : %s, "n":1.10, "\\u0070in":%s,"a":[{"k":%s},3,{"k":%s}],"b":{"pin":"ok"}}'
    body = text % ('"x\\""', '{"y":["]"]}', "1e999", "null")
    (event,) = events(body.encode(), redact=["$.pin", "$.a[*].k"])
    assert event.payload == text % (('"[redacted]"',) * 4)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"keep":1,"pin":"hunter2', None),
        (b'{"keep":1,"pin":{"a":"hunter2"},', None),
        (b'{"keep":"\xff","pin":"hunter2"}', None),
        (b"keep=1&pin=hunter2", FORM),
        (b"keep=%ff&a%5Bpin%5D=hunter2", FORM),
        (b"keep=1&payload=%7B%22pin%22:%22hunter2%22%7D", FORM),
        (b"keep=%ff&payload=%7B%22pin%22:%22hunter2%22%7D", FORM),
        (b"<keep><pin>hunter2</pin></keep>", {"Content-Type": "text/xml"}),
    ],
)
def test_redacted_values_are_gone_from_forms_and_unreadable_bodies(body, headers):
    (event,) = events(body, headers, redact=["$.pin", "$.payload.pin"])
    assert "hunter2" not in repr(event)
    assert "keep" in repr(event)


def test_only_named_headers_are_kept_and_never_a_credential():
    sent = {"X-Tenant": "t\udcff", "X-Other": "o", "Authorization": "a", "Cookie": "c"}
    (event,) = events(b"{}", sent, keep_headers=["X-Tenant", "X-Signature", "Authorization", "c*"])
    assert event.headers == {"x-tenant": "t\\udcff", "content-type": "application/json"}
