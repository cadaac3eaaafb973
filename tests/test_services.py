"""The services as operators run them: processes, signals, workers and reloads."""

import asyncio
import json
import re
import signal

import aiohttp
import pytest
import requests
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import ROOT
from tests.support.world import SHOP, eventually, signature

pytestmark = [pytest.mark.slow, pytest.mark.real_time]


def scrape(process):
    families = text_string_to_metric_families(requests.get(f"{process.admin_url}/metrics").text)
    return {
        (s.name, *sorted(s.labels.values())): s.value for each in families for s in each.samples
    }


def post(process, event_id, secret=SHOP["secret"], source="shop"):
    """On a connection of its own, so that it may reach any worker."""
    body = json.dumps({"id": event_id}).encode()
    headers = {"X-Signature": signature(body, secret)}
    return requests.post(f"{process.url}/hooks/{source}", body, headers=headers).status_code


async def until(condition):
    return await eventually(lambda: asyncio.to_thread(condition))


async def test_workers_share_a_port_and_their_counters_add_up(local):
    local.configure(receiver={"workers": 2})
    serve = await local.start_process("serve")
    await until(lambda: serve.log.read_text().count(" started") == 3)
    assert {post(serve, number) for number in range(30)} == {200}
    assert post(serve, "forged", secret="wrong") == 401

    stored = ("hooklake_requests_total", "shop", "stored")
    await asyncio.sleep(1.5)
    assert {scrape(serve)[stored] for _ in range(10)} == {30}
    assert scrape(serve)["hooklake_requests_total", "shop", "unauthenticated"] == 1
    assert len(await local.ids()) == 30

    exported = {name for name, *_ in scrape(serve)}
    serve.admin_url = local.config.compactor.admin_listen.url
    exported |= {name for name, *_ in scrape(serve)}
    for document in ("deploy/prometheus/alerts.yml", "docs/monitoring.md"):
        mentioned = set(re.findall(r"hooklake_\w+", (ROOT / document).read_text()))
        assert mentioned <= exported if "alerts" in document else mentioned == exported

    serve.popen.terminate()
    assert serve.popen.wait(30) == 0
    assert all(json.loads(line)["level"] for line in serve.log.read_text().splitlines())


async def test_on_sigterm_a_receiver_fails_readyz_and_serves_on(local):
    receiver = await local.start_process("receiver")
    receiver.signal(signal.SIGTERM)
    await until(lambda: requests.get(f"{receiver.admin_url}/readyz").status_code == 503)
    assert post(receiver, "during the notice") == 200
    assert receiver.popen.wait(30) == 0
    assert await local.ids() == ["during the notice"]


async def test_workers_do_not_outlive_a_killed_parent(local):
    serve = await local.start_process("serve")
    serve.popen.kill()

    async def port_is_free():
        try:
            await local.request({}, url=serve.url)
        except aiohttp.ClientError:
            return True

    assert await eventually(port_is_free)


async def test_secrets_and_sources_are_reloaded_and_a_bad_config_is_not(local, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("first\n")
    local.configure(shop={"secret": {"file": "secret"}})
    receiver = await local.start_process("receiver")
    assert post(receiver, "a", "first") == 200

    secret.write_text("second\n")
    await until(lambda: post(receiver, "b", "second") == 200)
    assert post(receiver, "c", "first") == 401

    receiver.path.write_text("[sources.shop]\nwindwo = 1")
    await until(lambda: "did you mean 'window'" in receiver.log.read_text())
    assert post(receiver, "d", "second") == 200

    local.configure(sources={"new": SHOP})
    receiver.path.write_text(tomli_w.dumps(local.document))
    await until(lambda: post(receiver, "e", source="new") == 200)
    assert await local.ids() == ["a", "b", "d"]


async def test_a_service_that_cannot_start_says_why(local):
    await local.start_receiver()
    assert "change receiver.listen" in (await local.cli("serve", fails=True)).err
    local.receiver = None
    local.configure(shop={"secret": {"env": "NOT_SET"}})
    assert "NOT_SET" in (await local.cli("receiver", fails=True)).err
