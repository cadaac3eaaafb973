"""`admit`: stores the quarantined requests that pass under today's settings."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from hooklake.compactor.readmit import store_missing
from hooklake.compactor.source import compactor_for
from hooklake.output import counted
from hooklake.receiver.quarantine.reader import (
    Place,
    Quarantined,
    read_quarantine,
    remove_from_quarantine,
)
from hooklake.receiver.sender import Sender
from hooklake.shared.errors import HooklakeError
from hooklake.shared.event import Event
from hooklake.shared.format.quarantine import Quarantine
from hooklake.shared.format.snapshot import State
from hooklake.shared.lake import Lake

REASONS_SHOWN = 5


@dataclass
class _Verdicts:
    sender: Sender
    passed: list[Place] = field(default_factory=list)
    failed: list[Place] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    unreadable: int = 0
    events: int = 0
    stored: int = 0

    def check(self, requests: list[Quarantined]) -> list[Event]:
        """Return the events of those that pass."""
        events = []
        for each in requests:
            if not each.request:
                self.unreadable += 1
                continue
            try:
                events += each.events(self.sender)
            except HooklakeError as reason:
                self.failed.append(each.place)
                self.reasons[str(reason)] += 1
            else:
                self.passed.append(each.place)
        self.events += len(events)
        return events


async def admit(lake: Lake, name: str, *, discard: bool) -> None:
    source = lake.config.source(name)
    compactor, verdicts = compactor_for(lake, source), _Verdicts(Sender(source))
    log = compactor.log
    if not await Quarantine(log).objects():
        hint = "" if source.quarantine_bytes else ' It is off: set quarantine = "100MiB".'
        print(f"The quarantine of {name} is empty.{hint}")
        return

    async def passing() -> AsyncIterator[list[Event]]:
        async for requests in read_quarantine(log, lake.config.receiver):
            yield await asyncio.to_thread(verdicts.check, requests)

    async def operation(state: State) -> None:
        verdicts.stored = await store_missing(log, state, passing())
        # Remove last: after a crash before this, the next run finds that the events are stored.
        await remove_from_quarantine(log, verdicts.passed + verdicts.failed * discard)

    # This compacts first, so that a copy which the sender has sent again is found in Parquet.
    await compactor.rewrite(operation)
    _report(verdicts, name, discard)


def _report(verdicts: _Verdicts, name: str, discard: bool) -> None:
    print(f"Admitted {counted(verdicts.stored, 'event')} of {name}.")
    if others := verdicts.events - verdicts.stored:
        print(f"Passed over {counted(others, 'event')} that had been stored already, or erased.")
    if verdicts.failed:
        done = "Discarded" if discard else "Kept"
        print(f"{done} {counted(len(verdicts.failed), 'request')} that did not pass:")
        for reason, count in verdicts.reasons.most_common(REASONS_SHOWN):
            print(f"  {count:,}: {reason}")
    if verdicts.unreadable:
        print(
            f"Kept {counted(verdicts.unreadable, 'request')} that cannot be read here. Run this "
            "on each receiver's machine, where the key to its encrypted requests is."
        )
