"""`replay`: stored events, sent on one at a time in the order in which they arrived."""

import asyncio
import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from hooklake.commands.send import post
from hooklake.output import counted, note, printable, progress
from hooklake.query.engines import engine_for
from hooklake.query.selection import rows_of
from hooklake.receiver.sender import Sender
from hooklake.receiver.token_bucket import TokenBucket
from hooklake.shared.config.values import Secret
from hooklake.shared.disk import replacing
from hooklake.shared.errors import HooklakeError, InputError, ScratchFull, Unavailable
from hooklake.shared.event import Event
from hooklake.shared.format.blob import read_body
from hooklake.shared.lake import Lake
from hooklake.signing import in_envelope, sends_its_secret, sign

ATTEMPTS = 5
MAX_WAIT_SECONDS = 60
TRY_AGAIN = 408, 429

type Position = tuple[datetime, int, str]


class _Undelivered(HooklakeError):
    def __init__(self, event: Event, failure: str, status: int | None) -> None:
        self.status = status
        self.is_refusal = status in range(400, 500) and status not in TRY_AGAIN
        hint = ", and with --skip-refused goes past it" if self.is_refusal else ""
        super().__init__(
            f"stopped at event {printable(event.event_id)}: {failure}. "
            f"The same command goes on from there{hint}"
        )


async def replay(
    lake: Lake,
    name: str,
    *,
    to: str,
    where: str,
    rate: float,
    private_key: str | None,
    checkpoint: Path | None,
    secret_env: str | None,
    skip_refused: bool,
) -> None:
    source = lake.config.source(name)
    if secret_env:
        source = source.model_copy(update={"secret": (Secret(env=secret_env),)})
    elif sends_its_secret(Sender(source), private_key):
        raise InputError(
            f"the proof of {name} is its secret itself, which would go to {URL(to).origin()}: "
            "pass --secret-env with the secret that the target takes"
        )
    sender, bucket = Sender(source), TokenBucket(rate, burst=1)
    job = hashlib.sha256(f"{to}\n{where}".encode()).hexdigest()[:12]
    checkpoint = checkpoint or Path(f".hooklake-replay-{name}-{job}")
    last, refused = _read_checkpoint(checkpoint), 0
    columns = ", ".join(Event.__struct_fields__)
    sql = f"SELECT {columns} FROM {await rows_of(lake, source)} WHERE ({where}\n)"
    # The rows go to a temporary database first. Trino abandons a query that is read this slowly,
    # and either engine would sort the payloads in memory.
    with closing(sqlite3.connect("", check_same_thread=False)) as queue:
        total = await engine_for(lake, source.connection).read(sql, partial(_enqueue, queue, last))
        async with aiohttp.ClientSession() as session:
            with progress("Replaying", total) as advance:
                for event in _in_order(queue):
                    await asyncio.sleep(bucket.wait(time.monotonic()))
                    bucket.spend(time.monotonic())
                    try:
                        await _deliver(lake, session, sender, event, to, private_key)
                    except _Undelivered as failure:
                        if not (skip_refused and failure.is_refusal):
                            raise
                        refused += 1
                        print(
                            f"Refused with {failure.status}: {printable(event.event_id)}",
                            flush=True,
                        )
                    with replacing(checkpoint) as file:
                        file.write_bytes(msgspec.json.encode(_position(event)))
                    advance(1)
    checkpoint.unlink(missing_ok=True)
    skipped = f", and skipped {refused:,} that the target refused" if refused else ""
    print(f"Replayed {counted(total - refused, 'event')} of {name}{skipped}.")


def _enqueue(
    queue: sqlite3.Connection, last: Position | None, names: list[str], rows: Iterator[list[Any]]
) -> int:
    events = (Event(**dict(zip(names, row, strict=True))) for row in rows)
    records = (
        (_position(event)[0].isoformat(), event.line, event.event_id, msgspec.json.encode(event))
        for event in events
        if last is None or _position(event) > last
    )
    try:
        queue.execute("CREATE TABLE queue (received_at, line, event_id, event)")
        total = queue.executemany("INSERT INTO queue VALUES (?, ?, ?, ?)", records).rowcount
        queue.execute("CREATE INDEX position ON queue (received_at, line, event_id)")
    except sqlite3.OperationalError as error:
        raise ScratchFull(f"cannot queue the events ({error}): give TMPDIR more room") from None
    return total


def _in_order(queue: sqlite3.Connection) -> Iterator[Event]:
    for (event,) in queue.execute("SELECT event FROM queue ORDER BY received_at, line, event_id"):
        yield msgspec.json.decode(event, type=Event)


async def _deliver(
    lake: Lake,
    session: aiohttp.ClientSession,
    sender: Sender,
    event: Event,
    url: str,
    private_key: str | None,
) -> None:
    headers = dict(event.headers or {})
    if event.body:
        body = await read_body(lake.log(sender.source), event.body)
        headers["content-type"] = event.body.content_type or "application/octet-stream"
    else:
        body = in_envelope(sender.source, (event.payload or "").encode(), headers)

    for attempt in range(1, ATTEMPTS + 1):
        request = sign(sender, url, body, now=time.time(), headers=headers, private_key=private_key)
        wait = 2**attempt / 8
        try:
            reply = await post(session, request)
        except Unavailable as error:
            failure, status = str(error), None
        else:
            if reply.status < 300:
                return
            failure, status = f"the target answered {reply.status}", reply.status
            if reply.status < 500 and reply.status not in TRY_AGAIN:
                break
            if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                wait = min(int(asked), MAX_WAIT_SECONDS)
        if attempt < ATTEMPTS:
            await asyncio.sleep(wait)
    raise _Undelivered(event, failure, status)


def _position(event: Event) -> Position:
    return event.received_at.replace(tzinfo=None), event.line, event.event_id


def _read_checkpoint(path: Path) -> Position | None:
    if not path.exists():
        return None
    try:
        position = msgspec.json.decode(path.read_bytes(), type=Position)
    except msgspec.DecodeError:
        raise InputError(
            f"{path} is not a replay's checkpoint: pass another --checkpoint"
        ) from None
    note(f"Going on after event {position[2]}. Delete {path} to start over.")
    return position
