import json

import pytest

from hooklake.shared.event import MAX_PAYLOAD_BYTES, size_of
from hooklake.shared.payload.limits import MAX_EVENTS
from hooklake.shared.payload.reader import GENERATED_ID_PREFIX, EventReader
from tests.receiver.sender.support import FORM, RECEIVED, events, source

LINES = {"Content-Type": "application/x-ndjson"}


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


def test_a_batch_that_would_repeat_its_headers_without_end_is_kept_as_one_body():
    headers = {f"ce-h{number}": "x" * 1000 for number in range(16)}
    headers["Content-Type"] = "application/cloudevents-batch+json"
    body = b"[%b]" % b",".join([b"{}"] * 100_000)
    (event,) = events(body, headers, "cloudevents")
    assert event.body.inline == body
    assert "64 MiB of headers" in event.problem
    assert len(events(b"[%b]" % b",".join([b"{}"] * 3000), headers, "cloudevents")) == 3000


def test_exploded_events_keep_their_shape_and_have_one_item_each():
    body = b'{"o":[{"k":1,"x":[1, 2],"y":[3]},{"k":2,"x":[]}],"p":[4],"q":[5,6]}'
    found = events(body, explode=["$.o[*].x[*]", "$.o[*].y[*]", "$.p[*]"])
    assert [event.payload for event in found] == [
        '{"o":[{"k":1,"x":[1],"y":[]}],"p":[],"q":[5,6]}',
        '{"o":[{"k":1,"x":[2],"y":[]}],"p":[],"q":[5,6]}',
        '{"o":[{"k":1,"x":[],"y":[3]}],"p":[],"q":[5,6]}',
        '{"o":[{"k":2,"x":[]}],"p":[],"q":[5,6]}',
        '{"o":[],"p":[4],"q":[5,6]}',
    ]
    for whole in ('{ "p": [ 4 ] }', '{"p":[]}', '{"p":{"a":1,"b":2}}'):
        assert [event.payload for event in events(whole.encode(), explode="$.p[*]")] == [whole]


def test_an_event_that_would_explode_without_end_is_kept_as_one_body():
    body = b'{"text":"%b","p":[%b0]}' % (b"x" * 100_000, b"0," * 1000)
    (event,) = events(body, explode="$.p[*]")
    assert event.body.inline == body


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


def test_only_named_headers_are_kept_and_never_a_credential():
    sent = {"X-Tenant": "t\udcff", "X-Other": "o", "Authorization": "a", "Cookie": "c"}
    (event,) = events(b"{}", sent, keep_headers=["X-Tenant", "X-Signature", "Authorization", "c*"])
    assert event.headers == {"x-tenant": "t\\udcff", "content-type": "application/json"}


def test_the_events_of_several_requests_are_each_counted_with_their_own_headers():
    reader = EventReader(source())
    bare, laden = (reader.read(b"{}", each, RECEIVED) for each in ({}, {"x-a": "a" * 1000}))
    assert size_of([bare, laden, bare]) == 2 * size_of([bare]) + size_of([laden])
    assert size_of([laden]) > size_of([bare]) + 1000
