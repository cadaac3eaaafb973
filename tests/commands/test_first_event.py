"""Every preset from `init` to a row in the view, over real HTTP."""

import json
import re
import tomllib

import pytest

from hooklake.commands.send import send
from hooklake.commands.setup import init
from hooklake.shared.config.model import preset_names
from tests.receiver.sender.support import EC_PRIVATE, EC_PUBLIC
from tests.support.stores import keys_in

SECRET = "c2VjcmV0LWZvci10ZXN0cw"


async def test_init_and_send_work_for_every_preset(local, tmp_path, monkeypatch):
    for preset in preset_names():
        init(path := tmp_path / f"{preset}.toml", preset)
        for variable in re.findall(r'env = "(\w+)"', path.read_text()):
            monkeypatch.setenv(variable, EC_PUBLIC if variable.endswith("PUBLIC_KEY") else SECRET)
        local.configure(sources=tomllib.loads(path.read_text())["sources"])
    local.configure(receiver={"public_url": "https://hooks.example.com"})
    await local.start_receiver()

    for preset in preset_names():
        key = EC_PRIVATE if preset == "sendgrid" else None
        await send(local.config, preset, None, to=None, headers={}, private_key=key)
        (row,) = await local.query(f"SELECT * FROM webhook_{preset.replace('-', '_')}")
        assert (row["problem"], SECRET in str(row)) == (None, False), preset


async def test_handshakes_are_answered_and_not_stored(local):
    presets = ["cloudevents", "intercom", "meta", "microsoft-graph"]
    local.configure(
        sources={
            name: {"preset": name, "secret": SECRET, "verify_token": "ours"} for name in presets
        }
    )
    await local.start_receiver()

    async def ask(method, target, **headers):
        async with local.session.request(
            method, f"{local.url}/hooks/{target}", headers=headers
        ) as reply:
            return reply.status, reply.headers.get("WebHook-Allowed-Origin") or await reply.text()

    meta = "meta?hub.mode=subscribe&hub.challenge=42&hub.verify_token="
    assert await ask("OPTIONS", "cloudevents", **{"WebHook-Request-Origin": "a.example"}) == (
        200,
        "a.example",
    )
    assert await ask("HEAD", "intercom") == (200, "")
    assert await ask("GET", f"{meta}ours") == (200, "42")
    assert await ask("GET", f"{meta}theirs") == (401, "")
    assert await ask("POST", "microsoft-graph?validationToken=a%20b") == (200, "a b")
    assert await keys_in(local.store) == []


@pytest.mark.parametrize("preset", ["twilio", "mailgun"])
async def test_a_form_in_a_file_is_sent_as_a_form(local, preset):
    local.configure(sources={"shop": {"preset": preset, "secret": SECRET}})
    await local.start_receiver()
    (local.directory / "form.txt").write_bytes(b"MessageSid=SM1&Body=Hi+there&token=old\r\n")
    await local.cli("send", "shop", "form.txt")
    (payload,) = await local.column("SELECT payload FROM webhook_shop")
    assert json.loads(payload).items() >= {"MessageSid": "SM1", "Body": "Hi there"}.items()
