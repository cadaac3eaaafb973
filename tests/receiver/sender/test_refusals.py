"""What can be told of a request beyond its events, and what is kept of one that is refused."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from hooklake.receiver.quarantine.kept import KeptRequest, RequestFilter
from hooklake.receiver.quarantine.local_key import LocalKey
from hooklake.receiver.sender import Unauthenticated, WrongSignature
from hooklake.receiver.unknown_paths import UnknownPaths
from hooklake.shared.config.model import preset_names
from hooklake.signing import sample_body, sends_its_secret
from tests.receiver.sender.support import NOW, pem_pair, request, sender, signed, source

_, OTHER_PUBLIC = pem_pair(ec.generate_private_key(ec.SECP256R1()))
SIGNING = [name for name in preset_names() if not sends_its_secret(sender(name), None)]


@pytest.mark.parametrize("preset", SIGNING)
def test_what_is_kept_passes_by_the_time_of_its_arrival_and_gives_the_same_events(preset, tmp_path):
    by, then, key = sender(preset), NOW - 2 * 86400, LocalKey.find_or_create(tmp_path)
    sent = signed(by, sample_body(by.source), {"User-Agent": "x"}, now=then)
    with pytest.raises(WrongSignature):
        sender(preset, secret=OTHER_PUBLIC if preset == "sendgrid" else "b3RoZXI=").receive(
            sent, then
        )
    kept = RequestFilter(by.source).kept(sent, sent.url.removeprefix("https://hooks.example.com"))
    again = KeptRequest.of(kept.record(then, key), LocalKey.find(tmp_path))
    assert by.receive(again.request("https://hooks.example.com"), then) == by.receive(sent, then)


def test_neither_a_token_nor_a_handshake_counts_as_a_wrong_signature():
    challenge = b'{"type": "url_verification", "challenge": "x"}'
    refused = [
        (sender("gitlab"), request(b"{}", {"X-Gitlab-Token": "wrong"})),
        (sender("github"), request(b"{}")),
        (sender("slack"), signed(sender("slack", secret="other"), challenge)),
    ]
    for by, sent in refused:
        with pytest.raises(Unauthenticated) as refusal:
            by.receive(sent, NOW)
        assert refusal.type is Unauthenticated


@pytest.mark.parametrize(
    ("headers", "body", "is_secret"),
    [
        ({}, b'{"id": 1}', False),
        ({}, b'{"card": 1}', True),
        ({}, b'{"c\\u0061rd": 1}', True),
        ({}, b"a%5Bcard%5D=1", True),
        ({}, '{"card": 1}'.encode("utf-16"), True),
        ({"Content-Encoding": "br"}, b"anything", True),
    ],
)
def test_a_request_that_may_hold_a_redacted_value_is_recognised(headers, body, is_secret):
    keeps = RequestFilter(source(redact="$.card"))
    assert keeps.may_hold_a_secret(keeps.kept(request(body, headers), "/hooks/x")) == is_secret


@pytest.mark.parametrize(
    ("preset", "sent", "claimed"),
    [
        ("stripe", request(b'{"id": "evt_1"}'), "evt_1"),
        ("stripe", request(b"{no"), None),
        ("stripe", request(b"{}"), None),
        ("github", request(b"{no", {"X-GitHub-Delivery": "d-1"}), "d-1"),
        ("github", request(b" " * 2**20, {"X-GitHub-Delivery": "d-2"}), "d-2"),
        ("sendgrid", request(b'[{"sg_event_id": "a"}, {"sg_event_id": "b"}]'), "a"),
    ],
)
def test_the_claimed_id_is_read_without_a_proof(preset, sent, claimed):
    assert sender(preset).claimed_id(sent) == claimed


@pytest.mark.parametrize("preset", ["github", "standard-webhooks", "mailchimp"])
def test_a_request_tells_which_secret_proved_it(preset):
    secrets = ["b2xk", "bmV3"]
    for position, secret in enumerate(secrets):
        sent = signed(sender(preset, secret=secret), b"{}")
        sender(preset, secret=secrets).receive(sent, NOW)
        assert sent.proved_by == position


@pytest.mark.parametrize(
    ("method", "path", "shown"),
    [
        ("POST", "/hooks/shpo", ["/hooks/shpo"]),
        ("POST", "/hooks/shpo/unknown-token", ["/hooks/shpo/…"]),
        ("POST", "/hooks/shopt%20ken", ["/hooks/…"]),
        ("POST", "/webhook/shop/", ["/webhook/shop"]),
        ("POST", "/shop/unknown-token", ["/shop/…"]),
        ("POST", "/", ["/"]),
        ("GET", "/", []),
        ("POST", "/wp-login.php", []),
    ],
)
def test_an_unknown_path_is_shown_without_its_token(method, path, shown):
    paths = UnknownPaths()
    paths.count(method, path, {"shop"}, {"t ken"})
    assert (paths.requests, list(paths.recent)) == (1, shown)
