"""A quiet source's replies, while the costliest requests that we can make flood another."""

import asyncio
import gzip
import json
from statistics import median
from typing import NamedTuple

from bench.load import flood, http_request, steady
from bench.receiving import bodies, on_two_cores, receiver_of
from bench.rig import ORDERS
from tests.support.costly import payload, repeated
from tests.support.usage import peak_mib

SECONDS = 6
GZIP = {"Content-Encoding": "gzip"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
REDACTS = ORDERS | {"redact": "$.a[*].pin", "split": "$", "keep_headers": "ce-*"}


class Load(NamedTuple):
    source: dict
    body: bytes
    headers: dict = {}  # noqa: RUF012
    connections: int = 16


def preset(name):
    return {"preset": name, "secret": ORDERS["secret"]}


def loads():
    def empty_events(count):
        return json.dumps([{}] * count).encode()

    def to_redact(size):
        return b'{"a":[%b]}' % repeated(b'{"pin":0}', size)

    kept = {f"ce-h{number}": "x" * 1000 for number in range(16)}
    huge = {f"ce-h{number}": "x" * 60_000 for number in range(100)}
    challenge = b'{"type":"url_verification","a":[%b]}' % repeated(b"0", 6 * 10**6)
    return {
        "100,000 events, 16 KB of headers": Load(REDACTS, empty_events(100_000), kept),
        "250,000 events": Load(REDACTS, empty_events(250_000)),
        "2,000 events, on 256 connections": Load(REDACTS, empty_events(2000), {}, 256),
        "24 MiB of nested lists": Load(REDACTS, payload("nested lists")),
        "gzip of 17 MB to redact": Load(REDACTS, gzip.compress(to_redact(17 * 10**6)), GZIP),
        "127 KiB to redact, on 256 connections": Load(REDACTS, to_redact(130_000), {}, 256),
        "127 KiB of lists, on 256 connections": Load(
            REDACTS, b'{"pin":1,"a":[%b]}' % repeated(b"[]", 130_000), {}, 256
        ),
        "6 MB of headers": Load(REDACTS, b"{}", huge),
        "unsigned gzip to Slack": Load(preset("slack"), gzip.compress(challenge), GZIP, 256),
        "unsigned 24 MB form to Mailgun": Load(preset("mailgun"), b"a=" + b"%41" * 2**23, FORM),
        "1 KB events, on 2,000 connections": Load(ORDERS, bodies(1, 1000)[0], {}, 2000),
        "chunks of one byte": Load(
            ORDERS, b"1\r\nx\r\n" * 500_000 + b"0\r\n\r\n", {"Transfer-Encoding": "chunked"}, 64
        ),
    }


async def neighbours(rig):
    events, slowest, most_memory = bodies(200, 1000), 0, 0
    for name, load in loads().items():
        async with rig.world(trino=False, sources={"noisy": load.source}) as world:
            receiver = await receiver_of(world)
            # wrk refuses to start if its first request has large headers.
            requests = [
                http_request(b"{}", "noisy"),
                http_request(load.body, "noisy", load.headers),
            ]
            await world.send(events[0], url=receiver.url)
            with on_two_cores(rig):
                _, replies = await asyncio.gather(
                    asyncio.to_thread(
                        flood, rig.directory, receiver.url, requests, load.connections, SECONDS
                    ),
                    steady(world.config.receiver.listen, events, rate=20, seconds=SECONDS),
                )
            worst = max(seconds for _, seconds in replies) * 1e3
            rig.figure(f"  beside {name}", worst, "ms")
            slowest, most_memory = (
                max(slowest, worst),
                max(most_memory, peak_mib(receiver.popen.pid)),
            )
    rig.ratio("a quiet source's slowest reply : a second", slowest, 1000, "ms", at_most=1)
    rig.figure("  the most memory, with the parsers", most_memory, "MiB")


async def strangers(rig):
    """Forged requests flood the source that the good ones go to."""
    events, figures = bodies(200, 1000), []
    forged = [http_request(each, headers={"X-Signature": "sha256=00"}) for each in events]
    for shop in ({}, {"quarantine": "100MiB"}):
        async with rig.world(trino=False, proxied=True, shop=shop) as world:
            receiver = await receiver_of(world)
            await world.send(events[0], url=receiver.url)
            with on_two_cores(rig), rig.slow_store():
                flooded, replies = await asyncio.gather(
                    asyncio.to_thread(flood, rig.directory, receiver.url, forged, 256, 5 * SECONDS),
                    steady(world.config.receiver.listen, events, rate=20, seconds=5 * SECONDS),
                )
            taken = [seconds * 1e3 for _, seconds in replies]
            figures.append((median(taken), max(taken)))
    (usual, slowest), (our_usual, our_slowest) = figures
    work = "median good reply among forged ones, with a quarantine : without"
    rig.ratio(work, our_usual, usual, "ms", at_most=1.1)
    rig.ratio("  the slowest", our_slowest, slowest, "ms")
    rig.figure("  forged requests", flooded.refused, "")
    requests = [each for each in rig.proxy.requests if "quarantine" in each.target]
    rig.figure("  the quarantine's requests to the store", len(requests), "")
