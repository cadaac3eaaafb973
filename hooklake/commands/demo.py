"""`demo`: the real services on a temporary directory, from a signed request to a query."""

import asyncio
import json
import logging
import os
import random
import secrets
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

import aiohttp

from hooklake.commands.send import post
from hooklake.compactor.source import compactor_for
from hooklake.output import OutputFormat, write_rows
from hooklake.query.engines import engine_for
from hooklake.receiver.sender import Sender
from hooklake.shared.config import Config, load_config
from hooklake.shared.errors import HooklakeError
from hooklake.shared.lake import Lake, open_lake
from hooklake.shared.logs import configure_logs
from hooklake.signing import sign

ORDERS = 100
RETRIES = 30
START_SECONDS = 60
CONFIG = """
[receiver]
listen = "127.0.0.1:{}"
admin_listen = "127.0.0.1:{}"

[compactor]
admin_listen = "127.0.0.1:{}"

[sources.shop]
secret = "{secret}"
auth = {{ type = "hmac", header = "X-Signature", prefix = "sha256=" }}
id = "$.id"
type = "$.type"
kind = "{{kind}}.*"
root = "$.order"
entity = "$.order.id"
version = "$.order.updated_at"
"""


def demo() -> None:
    configure_logs(logging.WARNING)
    with TemporaryDirectory(prefix="hooklake-demo-") as directory:
        path = Path(directory, "hooklake.toml")
        path.write_text(CONFIG.format(*free_ports(3), secret=secrets.token_hex(16)))
        # `-P` keeps the modules in the working directory from shadowing ours.
        serve = [sys.executable, "-P", "-m", "hooklake", "serve", "--config", str(path)]
        with Popen(serve, env=os.environ | {"HOOKLAKE_LOG": "warning"}) as services:
            try:
                asyncio.run(_run(load_config(path), services))
            finally:
                services.terminate()


async def _run(config: Config, services: Popen[bytes]) -> None:
    async with open_lake(config) as lake, aiohttp.ClientSession() as session:
        await _wait_until_ready(session, config, services)
        await _show(session, lake)


async def _show(session: aiohttp.ClientSession, lake: Lake) -> None:
    source = lake.config.source("shop")
    sender, url = Sender(source), f"{lake.config.receiver.listen.url}/hooks/shop"
    print(f"A receiver listens at {url}, and a compactor runs beside it.")

    events = [event for number in range(1, ORDERS + 1) for event in _events_of_order(number)]
    bodies = events + random.sample(events, RETRIES)
    replies = await asyncio.gather(
        *(post(session, sign(sender, url, body, now=time.time())) for body in bodies)
    )
    accepted = sum(reply.status == 200 for reply in replies)
    print(f"Sent {len(events)} signed events, {RETRIES} of them twice.", end=" ")
    print(f"{accepted} requests were stored.")

    print("\nEach event is in the view at once, and once:")
    count = "SELECT compacted, count(*) AS events FROM webhook_shop GROUP BY 1"
    await _query(lake, count)
    await compactor_for(lake, source).run(now=True)
    print("After compaction, the same view reads Parquet:")
    await _query(lake, count)
    print("Each kind of event has a view, with a column for each field:")
    await _query(
        lake,
        "SELECT event_type, id, status, amount, customer__country, updated_at\n"
        "    FROM webhook_shop__order ORDER BY id, updated_at LIMIT 4",
    )
    print("And another with the latest state of each order, whose lines are rows:")
    await _query(
        lake,
        "SELECT status, count(DISTINCT id) AS orders, sum(l.quantity) AS items\n"
        "    FROM webhook_shop__order__latest CROSS JOIN UNNEST(lines) AS l GROUP BY 1 ORDER BY 1",
    )
    print("For your own webhooks, start with `hooklake init --preset github`.")


async def _query(lake: Lake, sql: str) -> None:
    print(f"\n  > {sql}\n")
    await engine_for(lake).read(sql, partial(write_rows, OutputFormat.TABLE))
    print()


def _events_of_order(number: int) -> Iterator[bytes]:
    order = {
        "id": number,
        "amount": random.randrange(500, 20_000),
        "customer": {"country": random.choice(["BR", "DE", "JP", "US"])},
        "lines": [{"sku": sku, "quantity": random.randint(1, 3)} for sku in ("tea", "cup")],
    }
    for hours_ago, status in [(2, "created"), (1, random.choice(["paid"] * 4 + ["cancelled"]))]:
        at = datetime.now(UTC) - timedelta(hours=hours_ago)
        order |= {"status": status, "updated_at": at.isoformat(timespec="seconds")}
        event = {"id": f"evt_{number}_{status}", "type": f"order.{status}", "order": order}
        yield json.dumps(event).encode()


async def _wait_until_ready(
    session: aiohttp.ClientSession, config: Config, services: Popen[bytes]
) -> None:
    deadline = time.monotonic() + START_SECONDS
    while services.poll() is None and time.monotonic() < deadline:
        with suppress(aiohttp.ClientError):
            async with session.get(f"{config.receiver.admin_listen.url}/readyz") as reply:
                if reply.ok:
                    return
        await asyncio.sleep(0.05)
    raise HooklakeError("the services did not start")


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
