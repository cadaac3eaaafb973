"""Every command as a whole process, and every preset, to show the worst gap."""

import json
import time
from datetime import timedelta
from itertools import cycle, islice

from bench.events import last_hour, payloads
from hooklake.receiver.sender import Sender
from hooklake.shared.config import Source
from hooklake.shared.config.model import preset_names
from hooklake.signing import sample_body, sign
from tests.receiver.sender.support import EC_PRIVATE, EC_PUBLIC
from tests.support.usage import measure
from tests.support.world import HOOKLAKE

SET_UPS = {
    "directory": {"s3": False},
    "S3": {"trino": False},
    "S3+Trino": {},
}
LINES = {"Content-Type": "application/x-ndjson"}


async def presets(rig):
    """From a signed request of 1 KB to its event."""
    ((_, filler),) = payloads(1, 900)
    for name in preset_names():
        signs = name == "sendgrid"
        secret = EC_PUBLIC if signs else "c2VjcmV0"
        sender, now = Sender(Source(name=name, preset=name, secret=secret)), time.time()
        body = sample_body(sender.source).replace(b'"A test event from Hooklake"', filler.encode())
        request = sign(
            sender, "https://example.com/hooks/x", body, now=now, private_key=signs and EC_PRIVATE
        )
        started = time.process_time()
        for _ in range(3000):
            sender.receive(request, now)
        rig.figure(f"preset {name}", (time.process_time() - started) / 3000 * 1e6, "µs")


async def commands(rig):
    sizes = 100, rig.count(20_000)
    cases = [("directory", sizes[0]), *((name, sizes[1]) for name in SET_UPS)]
    results = [await _time_all(rig, SET_UPS[name], size) for name, size in cases]
    print(f"\n{'seconds':<18}", *(f"{name:>10}" for name, _ in cases))
    print(f"{'events':<18}", *(f"{size:>10,}" for _, size in cases))
    for command in results[0]:
        print(f"{command:<18}", *(f"{times[command]:>10.2f}" for times in results), flush=True)
    for command in ("--help", "demo", "init"):
        rig.figure(command, measure([*HOOKLAKE, command], rig.directory).seconds, "s")


def _events(rig, count):
    if not rig.payloads:
        return [payload for _, payload in payloads(count, 1300)]
    records = islice(cycle(map(json.loads, rig.payloads.read_text().splitlines())), count)
    created = int((last_hour() - timedelta(days=30)).timestamp())
    own = (
        {**record, "id": f"evt_{number}", "created": created}
        for number, record in enumerate(records)
    )
    return [json.dumps(event, separators=(",", ":")) for event in own]


async def _time_all(rig, set_up, count):
    events = _events(rig, count)
    async with rig.world(**set_up, shop={"time": "$.created", "dedup_horizon": "1h"}) as world:
        copy = world.document["sources"]["shop"] | {"flush_interval": "1ms"}
        world.configure(sources={"copy": copy})
        receiver = await world.start_process("receiver")
        for start in range(0, count, 500):
            await world.send(
                "\n".join(events[start : start + 500]), headers=LINES, url=receiver.url
            )
        (world.directory / "events.jsonl").write_text("\n".join(events))
        (world.directory / "people.csv").write_text("id;name;born\n" + "7;Zoë;31.01.1990\n" * count)
        first = f"event_id = '{json.loads(events[0])['id']}'"
        runs = {
            "check": ["check"],
            "send": ["send", "shop"],
            "query, raw": ["query", "SELECT count(*) FROM webhook_shop"],
            "compact --now": ["compact", "shop", "--now"],
            "query, typed": ["query", "SELECT count(DISTINCT id) FROM webhook_shop_typed"],
            "query, all rows": ["query", "SELECT * FROM webhook_shop", "--format", "json"],
            "query --output": ["query", "SELECT * FROM webhook_shop", "--output", "out.parquet"],
            "status": ["status"],
            "snapshots": ["snapshots", "shop"],
            "schema": ["schema", "shop"],
            "verify": ["verify"],
            "repair": ["repair"],
            "replay one": [
                "replay",
                "shop",
                "--to",
                f"{receiver.url}/hooks/copy",
                "--where",
                first,
            ],
            "rebuild": ["rebuild", "shop", "--since", "2020-01-01"],
            "erase --now": ["erase", "shop", "--where", first, "--yes", "--now"],
            "import": ["import", "copy", "events.jsonl"],
            "register CSV": ["register", "people", "people.csv"],
            "register JSON": ["register", "events", "events.jsonl"],
            "unregister": ["unregister", "people"],
            "drop --purge": ["drop", "shop", "--purge", "--yes"],
        }
        return {
            name: measure([*HOOKLAKE, *run], world.directory).seconds for name, run in runs.items()
        }
