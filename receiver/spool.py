"""A bounded directory that holds events through an outage, for senders that never retry."""

import asyncio
import fcntl
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import structlog

from hooklake.shared.errors import Damaged, HooklakeError, NotFound, StoreUnavailable
from hooklake.shared.event import Event, size_of
from hooklake.shared.format.appender import Content
from hooklake.shared.format.erasures import Erasures, read_erasures
from hooklake.shared.format.layout import SEGMENT_SUFFIX, segment_name
from hooklake.shared.format.log import SourceLog
from hooklake.shared.format.segment import encode_segment, event_blocks
from hooklake.shared.store import Entry
from hooklake.shared.store.directory import DirectoryStore
from hooklake.shared.threads import in_thread

RETRY_SECONDS = 1

# Margin for a seal that is ahead of the clock, and for clocks that differ.
LATE_MARGIN = timedelta(minutes=15)

logger = structlog.get_logger()


class Destination(NamedTuple):
    """Where a source's spooled events go."""

    log: SourceLog
    write: Callable[[list[Event], int], Awaitable[object]]
    clock: Callable[[], datetime]


class Spool:
    """Holds segments as `<source>/<name>`. The workers of a receiver share it."""

    def __init__(self, directory: Path, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.bytes_by_source: dict[str, int] = {}
        # The bytes of all the writes that have begun here, and of those that have ended.
        self._begun, self._ended = Counter[str](), Counter[str]()
        self._directory = directory
        self._files = DirectoryStore(directory)
        self._reported: set[str] = set()

    async def check(self) -> None:
        """Log it now if the spool cannot be written, and not only in an outage."""
        try:
            await self._files.put(probe := f".probe-{os.getpid()}", b"")
            await self._files.delete([probe])
        except HooklakeError as error:
            logger.error("an outage will lose events: change receiver.spool", reason=str(error))

    async def add(self, source: str, content: Content) -> None:
        """Return once the events are fsynced."""
        segment = (
            content
            if isinstance(content, bytes)
            else await asyncio.to_thread(encode_segment, content)
        )
        if sum(self.bytes_by_source.values()) + len(segment) > self.limit_bytes:
            raise StoreUnavailable(f"the spool {self._directory} is full: raise receiver.max_spool")
        self.bytes_by_source[source] = self.bytes_by_source.get(source, 0) + len(segment)
        self._begun[source] += len(segment)
        try:
            await self._files.put(f"{source}/{segment_name(datetime.now(UTC))}", segment)
        finally:
            self._ended[source] += len(segment)

    async def run(self, destinations: Callable[[], Mapping[str, Destination]]) -> None:
        """Upload what is here, from this run or an earlier one, whenever the store takes it."""
        while True:
            try:
                await self.drain(destinations())
            except BlockingIOError:  # Another worker is uploading.
                pass
            except (HooklakeError, OSError) as error:
                self._report(str(self._directory), f"the spool cannot be uploaded: {error}")
            await asyncio.sleep(RETRY_SECONDS)

    async def drain(self, destinations: Mapping[str, Destination]) -> None:
        backlog = await self.measure()
        if not backlog:
            self._reported.clear()
            return
        with (self._directory / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for source, entries in backlog.items():
                if source not in destinations:
                    self._report(
                        source, "the spool holds events of a source that is not in the config"
                    )
                    continue
                try:
                    await self.upload(entries, destinations[source])
                except HooklakeError as error:
                    self._report(source, f"the spool cannot be uploaded yet: {error}")

    async def upload(self, entries: list[Entry], to: Destination) -> None:
        state = None
        for entry in entries:
            if not state or state.snapshot.id != await to.log.latest_id():
                erasures = await read_erasures(to.log, state := await to.log.latest())
            with suppress(NotFound):  # `erase` may have uploaded it.
                await self._upload(entry.key, to, erasures)

    async def measure(self) -> dict[str, list[Entry]]:
        backlog, ended = dict[str, list[Entry]](), self._ended.copy()
        async for entry in self._files.list(""):
            if entry.key.endswith(SEGMENT_SUFFIX):
                backlog.setdefault(entry.key.partition("/")[0], []).append(entry)
        listed = {source: sum(entry.size for entry in backlog[source]) for source in backlog}
        # The listing may have missed a write that was under way.
        self.bytes_by_source = dict(Counter(listed) + (self._begun - ended))
        return backlog

    async def _upload(self, key: str, to: Destination, erasures: Erasures) -> None:
        blocks = event_blocks(self._files.url(key), (await self._files.get(key)).body)
        kept = (list(filterfalse(erasures.covers_spooled, events)) for events in blocks)
        try:
            async for events in in_thread(filter(None, kept)):
                await _store(events, to)
        except Damaged as error:
            self._report(key, str(error))
            return
        # A crash before this uploads the events again, and their ids hide the copy.
        await self._files.delete([key])

    def _report(self, name: str, problem: str) -> None:
        if name not in self._reported:
            self._reported.add(name)
            logger.error(problem, name=name)


async def _store(events: list[Event], to: Destination) -> None:
    first = min(event.received_at for event in events).replace(tzinfo=UTC)
    if to.clock() - first < to.log.source.dedup_horizon - LATE_MARGIN:
        await to.write(events, size_of(events))
    else:
        # The write that failed may have landed, too long ago for the duplicate check to see.
        # The compactor looks further back, and stores what is not there.
        segment = await asyncio.to_thread(encode_segment, events)
        await to.log.store.put(to.log.layout.late + segment_name(first), segment)
