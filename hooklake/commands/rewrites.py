"""`import` and `rebuild`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

from hooklake.commands.erase import deletion_promise
from hooklake.compactor.rewrites.imports import constant_type, import_events
from hooklake.compactor.rewrites.rebuild import rebuild as rebuild_events
from hooklake.compactor.source import compactor_for
from hooklake.files.events import FileEvents
from hooklake.files.formats import ReadOptions
from hooklake.files.inputs import open_inputs
from hooklake.output import counted, progress
from hooklake.shared.errors import InputError
from hooklake.shared.format.snapshot import State
from hooklake.shared.lake import Lake


async def import_files(
    lake: Lake,
    name: str,
    paths: Sequence[str | Path],
    overrides: dict[str, str],
    *,
    kind: str | None = None,
    options: ReadOptions | None = None,
) -> None:
    source = lake.config.source(name)
    reader = FileEvents(source, overrides, options or ReadOptions())
    async with AsyncExitStack() as stack:
        inputs = [
            await stack.enter_async_context(open_inputs(lake.config.store, str(path)))
            for path in paths
        ]
        added, skipped = await import_events(
            compactor_for(lake, source), reader.read(inputs, kind), overrides, progress
        )
    of_type = f" of the type {type_!r}" if (type_ := constant_type(overrides)) else ""
    print(
        f"Imported {counted(added, 'event')}{of_type} into {name}. "
        f"{skipped:,} were there already, repeated or erased."
    )


async def rebuild(lake: Lake, name: str, since: datetime, *, redact: bool = False) -> None:
    source = lake.config.source(name)
    if redact and not source.redacted:
        raise InputError(f"{name} redacts nothing: set `redact` first")
    compactor, before = compactor_for(lake, source), []

    async def operation(state: State) -> None:
        before.append(state.events)
        await rebuild_events(compactor.log, state, since, progress, redact=redact)

    events = counted((await compactor.rewrite(operation)).events, "event")
    print(f"Rebuilt {name} from {since.date()}: it shows {events}, and showed {before[0]:,}.")
    if redact:
        print(f"The old values will be deleted {deletion_promise(lake)}.")
