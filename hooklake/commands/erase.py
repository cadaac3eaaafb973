"""`erase`."""

from contextlib import suppress
from typing import Any

from compactor import erasures
from compactor.service import IDLE_POLLS
from compactor.source import compactor_for
from hooklake.engine import engine_for
from hooklake.output import confirm, counted, note
from hooklake.selection import stored_rows
from hooklake.status.report import span
from shared.errors import InputError, StoreUnavailable
from shared.lake import Lake
from shared.sql import literal
from shared.table.snapshot import State


async def erase(
    lake: Lake,
    name: str,
    *,
    key: str | None,
    where: str | None,
    dry_run: bool,
    yes: bool,
    now: bool,
) -> None:
    if (key is None) == (where is None):
        raise InputError("say what to erase with either --key or --where")
    source = lake.config.source(name)
    condition = where if key is None else f"key = {literal(key)}"
    compactor = compactor_for(lake, source)

    async def matches() -> set[str]:
        def digests(_: list[str], rows: Any) -> set[str]:
            return {erasures.digest_of(*row) for row in rows}

        rows = await stored_rows(lake, source)
        sql = f"SELECT DISTINCT event_id, key FROM {rows} WHERE ({condition}\n)"
        return await engine_for(lake, source.connection).read(sql, digests)

    if not dry_run:
        await compactor.run()  # so that the catalog shows all that is stored
    if not (matched := await matches()):
        if now and not dry_run:  # finishes an erasure that was cut short after its commit
            await compactor.sweep_now()
        raise InputError(f"no event of {name} matches")
    if dry_run:
        print(f"{counted(len(matched), 'event')} of {name} would be erased.")
        return
    confirm(f"Erase {counted(len(matched), 'event')} of {name} for good?", yes=yes)

    async def remove(state: State) -> None:
        matched.update(await matches())
        await erasures.erase(compactor.table, state, matched)

    await compactor.rewrite(remove)
    if now:
        await compactor.sweep_now()
        gone = "are deleted"
    else:
        settings = lake.config.compactor
        wait = 2 * (settings.delete_after + IDLE_POLLS * settings.poll)
        gone = f"will be deleted within {span(wait)}, if a compactor runs and reaches its engine"
    print(f"Erased {counted(len(matched), 'event')} of {name}. Their bytes {gone}.")
    await _warn_of_versions(lake)


async def _warn_of_versions(lake: Lake) -> None:
    keeps = "may keep"
    with suppress(StoreUnavailable):  # asking takes a right of its own
        if not await lake.store.keeps_versions():
            return
        keeps = "keeps"
    note(
        f"Warning: the bucket {keeps} old versions of deleted objects, and they hold the erased "
        "events. Expire noncurrent versions with a lifecycle rule."
    )
