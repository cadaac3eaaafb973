"""Charsets, compression and forms, as senders write them."""

import gzip
import hashlib
import json
import tracemalloc
from compression import zstd
from urllib.parse import quote_plus

import pytest

from hooklake.receiver.sender import TooLarge, Unauthenticated
from tests.receiver.sender.support import FORM, NOW, events, request, sender

MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}


def multipart(*parts):
    """Each part is its name, its bytes, and the end of its headers."""
    part = b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    return b"".join(part % (name, b"".join(more), value) for name, value, *more in parts) + b"--b--"


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"id=f1&city=M%FCnchen", FORM["Content-Type"] + "; charset=windows-1252"),
        (b"id=f1&city=M\xfcnchen", FORM["Content-Type"] + ';CHARSET="ISO-8859-1"'),
        (b"id=f1&city=M%FCnchen&charset=windows-1252", FORM["Content-Type"]),
        (b'{"id":"f1","city":"M\xfcnchen"}', "application/json; charset=latin1"),
        ('{"id":"f1","city":"München"}'.encode("utf-16"), "application/json; charset=utf-16"),
        ('{"id":"f1","city":"München"}'.encode(), "application/json; charset=us-ascii"),
        ('{"id":"f1","city":"München"}'.encode(), "application/json; charset=punycode"),
        (b'{"id":"f1","city":"M\xfcnchen"}\n', "application/x-ndjson; charset=cp1252"),
        (
            multipart(
                (b"id", b"f1"),
                (b"city", b"M\xfcnchen", b"\r\nContent-Type: text/plain; charset=latin1"),
            ),
            MULTIPART["Content-Type"],
        ),
    ],
)
def test_a_declared_charset_is_followed(body, content_type):
    (event,) = events(body, {"Content-Type": content_type}, id="$.id", key="$.city")
    assert (event.event_id, event.key, event.problem, event.body) == ("f1", "München", None, None)


@pytest.mark.parametrize(
    ("body", "content_type", "named"),
    [
        (b"city=M%FCnchen", FORM["Content-Type"], "UTF-8"),
        (b'"\x81"', "application/json; charset=windows-1252", "CP1252"),
        (b'"+2D0-"', "application/json; charset=utf-7", "UTF-7"),
    ],
)
def test_no_charset_is_guessed(body, content_type, named):
    (event,) = events(body, {"Content-Type": content_type})
    assert (event.body.inline, event.problem) == (body, f"the body is not valid {named}")


@pytest.mark.parametrize("name", ["mandrill_events", "payload"])
def test_a_form_field_that_holds_the_list_is_split(name):
    batch = '[{"id":"a","p":1.10,"pin":1},{"id":"b"}]'
    found = events(
        f"{name}={quote_plus(batch)}".encode(), FORM, split=f"$.{name}", id="$.id", redact="$.pin"
    )
    assert [event.payload for event in found] == [
        '{"id":"a","p":1.10,"pin":"[redacted]"}',
        '{"id":"b"}',
    ]


def test_a_form_field_is_json_only_if_a_setting_looks_inside_it():
    inner = quote_plus('{"id":"a","pin":1}')
    (event,) = events(f"data={inner}&text=%5B1%5D".encode(), FORM, redact="$.data.pin")
    assert json.loads(event.payload) == {"data": {"id": "a", "pin": "[redacted]"}, "text": "[1]"}


def test_a_multipart_form_of_text_reads_like_any_form():
    body = multipart((b"id", b"a"), (b"tag", b"x"), (b"tag", b"y\r\nz"), (b"to[name]", b"Ann"))
    (event,) = events(body, MULTIPART, id="$.id")
    assert (event.event_id, event.body) == ("a", None)
    assert json.loads(event.payload) == {"id": "a", "tag": ["x", "y\r\nz"], "to": {"name": "Ann"}}


def test_a_multipart_form_with_a_file_has_its_fields_and_keeps_its_bytes():
    def form(content):
        return multipart((b"pin", b"hunter2"), (b"scan", content, b'; filename="a.pdf"'))

    content = b"%PDF\xff pin: 1"
    (event,), (other,) = (
        events(form(each), MULTIPART, id="content", redact="$.pin") for each in (content, b"")
    )
    assert event.body.inline == form(content).replace(b"hunter2", b"[redacted]")
    scan = json.loads(event.payload)["scan"]
    assert (scan["filename"], scan["sha256"]) == ("a.pdf", hashlib.sha256(content).hexdigest())
    assert "hunter2" not in event.payload
    assert event.event_id != other.event_id


COMPRESSORS = pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)]
)


@COMPRESSORS
def test_a_compressed_body_is_inflated_or_kept(encoding, compress):
    packed, headers = compress(b"[1,") + compress(b"2]"), {"Content-Encoding": encoding}
    assert events(packed, headers)[0].payload == "[1,2]"
    (event,) = events(packed[:-3], headers)
    assert event.body.inline == packed[:-3]
    assert f"{encoding} is damaged" in event.problem


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@COMPRESSORS
def test_a_bomb_is_refused_in_bounded_memory(encoding, compress):
    bomb = compress(bytes(2**25))

    def refuse():
        with pytest.raises(TooLarge):
            events(bomb, {"Content-Encoding": encoding}, max_body="1MiB")

    assert peak_bytes(refuse) < 2**23


@pytest.mark.parametrize("preset", ["slack", "zoom", "mailgun", "microsoft-graph"])
def test_little_is_inflated_for_a_caller_without_the_secret(preset):
    bomb = gzip.compress(b'{"type":"url_verification","a":[%b0]}' % (b"0," * 3_000_000))
    by, sent = sender(preset), request(bomb, {"Content-Encoding": "gzip"})

    def refuse():
        with pytest.raises(Unauthenticated):
            by.receive(sent, NOW)

    assert peak_bytes(refuse) < 2**21


def test_a_form_of_escapes_takes_little_more_memory_than_its_size():
    body = b"text=" + b"%41" * 300_000
    assert peak_bytes(lambda: events(body, FORM)) < 10 * len(body)
