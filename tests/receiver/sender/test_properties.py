import json
from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from hooklake.receiver.sender import Reply, Unauthenticated, Unsearchable
from hooklake.shared.config.model import preset_names
from hooklake.shared.jsonpath import parse_pattern, render_path
from hooklake.signing import sample_body
from tests.receiver.sender.support import NOW, URL, sender, signed

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)

PIECES = [
    *'{}[]",:\\&=%\n 1',
    '"id"',
    '"all"',
    '"pin"',
    "\\ud83d",
    "\\u00",
    "1e999",
    "payload=",
    "ñ",
]
bodies = st.binary() | st.lists(st.sampled_from(PIECES)).map("".join).map(str.encode)
header_text = st.binary().map(lambda raw: raw.decode(errors="surrogateescape"))
names = st.sampled_from(["id", "all", "pin", "ñ", 'a"'])
documents = st.recursive(
    st.none() | st.integers() | st.text('"\\[]{},a\ud83d'),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner),
    max_leaves=12,
)
media_types = st.sampled_from(["json", "x-ndjson", "x-www-form-urlencoded", "xml"])

READS = {"id": "$.id", "type": "$.all[1].id", "key": "$", "time": "$.id", "redact": "$.pin"}
OWN = [sender(**READS), sender(**READS, split="$.all"), sender(split="$", id="content")]
PRESETS = [sender(preset) for preset in preset_names()]


@seeded
@given(bodies | documents.map(json.dumps).map(str.encode), media_types, st.booleans())
def test_any_signed_bytes_become_storable_events(body, media_type, claims_gzip):
    headers = {"Content-Type": f"application/{media_type}"}
    for by in OWN:
        sent = signed(by, body, headers | ({"Content-Encoding": "gzip"} if claims_gzip else {}))
        try:
            events = by.receive(sent, NOW)
        except Unsearchable:
            assert by.source.redact
            assert claims_gzip or not body.isascii() or b"pin" in body or body.startswith(b"x")
            continue
        assert events or b"[" in body
        msgspec.json.encode(events)
        for event in events:
            assert (event.payload is None) != (event.body is None)
            json.loads(event.payload or "0")


@seeded
@given(st.lists(documents), st.sampled_from([None, 2]))
def test_splitting_and_redacting_agree_with_a_parser(elements, indent):
    body = json.dumps({"id": 1, "all": elements}, indent=indent).encode()
    expected = [
        e | {"pin": "[redacted]"} if type(e) is dict and "pin" in e else e for e in elements
    ]
    events = OWN[1].receive(signed(OWN[1], body), NOW)
    assert [json.loads(event.payload) for event in events] == expected


@settings(seeded, max_examples=600)
@given(st.sampled_from(PRESETS), st.data())
def test_a_mangled_request_is_accepted_or_refused_and_nothing_else(by, data):
    sent = signed(by, sample_body(by.source))
    odd = ["webhook-challenge", "WebHook-Request-Origin", "Content-Encoding", "aeg-event-type"]
    name = data.draw(st.sampled_from([*sent.headers, *odd]))
    start = sent.headers.get(name, "")[: data.draw(st.integers(0, 20))]
    sent.headers[name] = start + data.draw(header_text | st.text("tsv1h=,; 09.e-"))
    sent.method = data.draw(st.sampled_from(["POST", "POST", "GET", "OPTIONS"]))
    if data.draw(st.booleans()):
        sent.body, sent.path_token = data.draw(bodies), data.draw(header_text)
        sent.query = data.draw(st.sampled_from(["", "validationToken="])) + data.draw(header_text)
        sent.url = f"{URL}?{sent.query}"
    answers = [by.reply(sent, 200), by.reply(sent, 401)]
    with suppress(Unauthenticated, Unsearchable):
        answers.append(by.receive(sent, NOW))
    msgspec.json.encode(answers)
    replies = [answer for answer in answers if isinstance(answer, Reply)]
    assert all(value.isprintable() for reply in replies for value in reply.headers.values())


@seeded
@given(st.lists(st.text() | st.integers(0, 10**6) | st.just(...)).map(tuple))
def test_a_rendered_path_parses_to_its_steps(steps):
    assert parse_pattern(render_path(steps)) == steps


@seeded
@given(st.text("$.[]\"'\\*a0 ñ"))
def test_any_text_is_a_path_or_a_value_error(text):
    try:
        steps = parse_pattern("$" + text)
    except ValueError:
        return
    assert parse_pattern(render_path(steps)) == steps
