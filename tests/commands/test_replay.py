import asyncio
import json

import pytest

from hooklake.shared.format.appender import Appender
from tests.support.usage import measure
from tests.support.world import HOOKLAKE, SECRET, SHOP, event_at

pytestmark = [pytest.mark.slow, pytest.mark.real_time]


@pytest.fixture
def replay(local, monkeypatch):
    """Sends a request to one source of a preset, and replays it to a second."""
    monkeypatch.setenv("OTHER_SECRET", "another")

    async def run(preset, body, headers):
        sources = {"first": SECRET, "second": "another"}
        local.configure(
            sources={name: {"preset": preset, "secret": secret} for name, secret in sources.items()}
        )
        await local.send(json.dumps(body), source="first", headers=headers)
        command = ["replay", "first", "--to", f"{local.url}/hooks/second"]
        assert "--secret-env" in (await local.cli(*command, fails=True)).err
        await local.cli(*command, "--secret-env", "OTHER_SECRET")
        rows = "SELECT payload, key, event_time FROM webhook_{} ORDER BY 1"
        assert await local.query(rows.format("second")) == await local.query(rows.format("first"))
        return await local.ids(view="webhook_second")

    return run


@pytest.mark.parametrize("id_header", [{"X-Amz-Firehose-Request-Id": "r"}, {}])
async def test_each_record_of_a_batch_arrives_and_a_token_needs_another_secret(replay, id_header):
    body = {"requestId": "r", "timestamp": 1700000000123, "records": [{"data": n} for n in "abcde"]}
    assert (
        len(await replay("firehose", body, {"X-Amz-Firehose-Access-Key": SECRET} | id_header)) == 5
    )


async def test_a_kept_header_with_a_line_feed_is_sent_as_it_came(replay):
    headers = {
        "ce-id": "1",
        "ce-source": "s",
        "ce-subject": "a%0Ab%25",
        "ce-time": "2027-01-02T03:04:05Z",
    }
    assert await replay("cloudevents", {}, {"Authorization": f"Bearer {SECRET}"} | headers) == [
        "s|1"
    ]


@pytest.mark.long
async def test_memory_does_not_grow_with_the_events(local):
    """Of 500 MB and then 2 GB. The target refuses the first, when all have been sorted."""
    peaks, text = [], "x" * 20_000
    await local.start_receiver()
    local.configure(shop={"typed": False}, sources={"copy": SHOP | {"max_body": "1KiB"}})
    for batches in (range(25), range(25, 100)):
        for batch in batches:
            ids = (f"{batch}-{number}" for number in range(1000))
            events = [event_at(local.clock(), id, payload=f'"{id}{text}"') for id in ids]
            await Appender(local.log, local.clock).append(events)
        await local.compact()
        command = [*HOOKLAKE, "replay", "shop", "--to", f"{local.url}/hooks/copy"]
        stopped = ["sh", "-c", '"$@" 2>&1 | grep -q "stopped at event 0-0:"', "-", *command]
        peaks.append((await asyncio.to_thread(measure, stopped, local.directory)).peak_mib)
    assert peaks[1] < peaks[0] + 200


async def test_refused_events_are_listed_and_skipped_only_when_asked(local):
    local.configure(sources={"copy": SHOP | {"max_body": "100B"}})
    await local.send(*({"id": id, "text": "x" * 100 * (id in "bd")} for id in "abcde"))
    command = ["replay", "shop", "--to", f"{local.url}/hooks/copy"]
    assert "--skip-refused" in (await local.cli(*command, fails=True)).err
    assert (await local.cli(*command, "--skip-refused")).out.splitlines() == [
        "Refused with 413: b",
        "Refused with 413: d",
        "Replayed 2 events of shop, and skipped 2 that the target refused.",
    ]
    assert await local.ids(view="webhook_copy") == ["a", "c", "e"]
