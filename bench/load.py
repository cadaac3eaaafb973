"""Load on loopback, for a fixed time: as fast as wrk can, or at a steady rate."""

import asyncio
import re
import subprocess
import time
from itertools import cycle
from typing import NamedTuple

from bench.rig import CLIENT_CORE
from tests.support.servers import install
from tests.support.world import signature

CONNECTIONS = 512
SCRIPT = """
local requests, at = {}, 0
function init(args)
  local file = io.open(args[1], "rb")
  for size in file:lines() do requests[#requests + 1] = file:read(tonumber(size)) end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"""


def http_request(body, source="shop", headers=None):
    sent = {"Host": "bench", "Content-Type": "application/json", "X-Signature": signature(body)}
    sent |= headers or {}
    if "Transfer-Encoding" not in sent:
        sent["Content-Length"] = len(body)
    head = [f"POST /hooks/{source} HTTP/1.1", *(f"{name}: {value}" for name, value in sent.items())]
    return "\r\n".join([*head, "", ""]).encode() + body


class Flood(NamedTuple):
    accepted_a_second: float
    refused: int


def flood(directory, url, bodies, connections=CONNECTIONS, seconds=5):
    """A body is sent to `shop`, unless it is a whole request."""
    whole = [each if each.startswith(b"POST ") else http_request(each) for each in bodies]
    script, requests = directory / "load.lua", directory / "requests"
    script.write_text(SCRIPT)
    requests.write_bytes(b"".join(b"%d\n%s" % (len(each), each) for each in whole))
    wrk = [
        "taskset",
        "-c",
        CLIENT_CORE,
        install("wrk==4.2.0") / "bin/wrk",
        "-t1",
        f"-c{connections}",
    ]
    wrk += [f"-d{seconds}s", "--timeout=30s", "-s", script, url, "--", requests]
    report = subprocess.check_output(list(map(str, wrk)), text=True)
    answered, elapsed = re.search(r"(\d+) requests in ([\d.]+)s", report).groups()
    refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", report)))
    return Flood((int(answered) - refused) / float(elapsed), refused)


async def steady(address, bodies, *, rate, seconds):
    """When each request was due, and how long after that its reply came."""
    idle, replies = [], []

    async def send(request, due):
        reader, stream = idle.pop() if idle else await asyncio.open_connection(*address)
        stream.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        replies.append((due, time.time() - due))
        idle.append((reader, stream))

    started, requests = time.time(), cycle([*map(http_request, bodies)])
    async with asyncio.TaskGroup() as tasks:
        for number in range(int(rate * seconds)):
            due = started + number / rate
            await asyncio.sleep(due - time.time())
            tasks.create_task(send(next(requests), min(due, time.time())))
    for _, stream in idle:
        stream.close()
    return replies
