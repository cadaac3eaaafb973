"""`erase`."""

from contextlib import suppress
from datetime import UTC, datetime

from hooklake.commands.erase_quarantined import Found, search_quarantine
from hooklake.compactor.aside import aside_events
from hooklake.compactor.rewrites.erase import Identity
from hooklake.compactor.rewrites.erase import erase as erase_events
from hooklake.compactor.service import deletion_time
from hooklake.compactor.source import compactor_for
from hooklake.output import confirm, counted, format_duration, note
from hooklake.query import conditions
from hooklake.query.conditions import Condition
from hooklake.query.engines import engine_for
from hooklake.query.selection import rows_of, shown_state
from hooklake.receiver.spool import Destination, Spool
from hooklake.shared.config import Source
from hooklake.shared.errors import Damaged, InputError, StoreUnavailable
from hooklake.shared.format.appender import Appender
from hooklake.shared.format.erasures import Erasure
from hooklake.shared.format.snapshot import State
from hooklake.shared.lake import Lake
from hooklake.shared.names import RelationNames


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
    compactor = compactor_for(lake, source)
    if not dry_run:
        await _upload_spool(lake, source)
        await compactor.run()  # The catalog must show all that is stored.
    condition, matched = await _find(lake, source, key, where)
    quarantined = await search_quarantine(lake, source, key, where, matched)
    in_spools, is_found = source.on_outage == "spool", bool(matched or quarantined.matching)
    if dry_run and is_found:
        print(f"{_describe(name, matched, quarantined)} would be erased.")
        return
    if not is_found and (dry_run or not (yes and in_spools and condition.value_digest)):
        if now and not dry_run:  # An earlier run may have stopped after its commit.
            await compactor.clean_up_now()
        raise InputError(_no_match(name, quarantined))

    aside = await aside_events(compactor.log) if matched else []
    also = f", and delete {counted(len(aside), 'object')} that repair set aside" if aside else ""
    confirm(f"Erase {_describe(name, matched, quarantined)} for good{also}?", yes=yes)
    started = datetime.now(UTC)
    values = [Erasure(condition.value_digest, before=started)] if condition.value_digest else []

    async def operation(state: State) -> None:
        nonlocal quarantined
        # All is compacted by now, which may have added events and columns.
        matched.update((await _find(lake, source, key, where))[1])
        # The quarantine goes first, since the commit may remove a column that the condition names.
        if is_found and not quarantined.is_removed:
            quarantined = await search_quarantine(lake, source, key, where, matched)
            await quarantined.remove(compactor.log)
        await erase_events(compactor.log, state, matched, values)

    await compactor.rewrite(operation)
    if in_spools and condition.untyped_sql:
        # A spool may have been uploaded between the seal and the commit.
        earlier = f"received_at < TIMESTAMP '{started:%Y-%m-%d %H:%M:%S.%f}'"
        if await _matching(lake, source, f"({condition.untyped_sql}) AND {earlier}") - matched:
            await compactor.rewrite(operation)
    await lake.store.delete(aside)
    if not (matched or is_found):
        raise InputError(f"{_no_match(name, quarantined)}, and none in a spool will be stored")
    erased = f"Erased {_describe(name, matched, quarantined)}."
    if now and (kept := await compactor.clean_up_now()):
        raise Damaged(f"{erased} Not all of their bytes may be deleted, because {kept[0]}")
    gone = "are deleted" if now else f"will be deleted {deletion_promise(lake)}"
    print(f"{erased} Their bytes {gone}.")
    if in_spools and not values:
        note(
            "Warning: this condition cannot be applied in the spool of a receiver on another "
            "machine. If `status` shows one that is spooling, erase again once it is empty."
        )
    await _warn_of_versions(lake)


def deletion_promise(lake: Lake) -> str:
    return (
        f"within {format_duration(deletion_time(lake.config))}, if a compactor and its engine run"
    )


def _describe(name: str, matched: set[Identity], quarantined: Found) -> str:
    parts = [f"{counted(len(matched), 'event')} of {name}"]
    if quarantined.matching:
        parts.append(counted(len(quarantined.matching), "quarantined request"))
    if others := quarantined.unsearchable:
        parts.append(f"{counted(len(others), 'quarantined request')} that cannot be searched here")
    return " and ".join(parts)


def _no_match(name: str, quarantined: Found) -> str:
    message = f"no event of {name} matches"
    if others := quarantined.unsearchable:
        message += f" ({counted(len(others), 'quarantined request')} cannot be searched here)"
    return message


async def _find(
    lake: Lake, source: Source, key: str | None, where: str | None
) -> tuple[Condition, set[Identity]]:
    dialect = engine_for(lake, source.connection).dialect(RelationNames.of(source.name))
    state = await shown_state(lake, source)
    condition = await conditions.of(lake.log(source), state, key, where, dialect)
    return condition, await _matching(lake, source, condition.sql)


async def _matching(lake: Lake, source: Source, where: str) -> set[Identity]:
    rows = await rows_of(lake, source, with_duplicates=True)
    sql = f"SELECT DISTINCT event_id, key FROM {rows} WHERE ({where}\n)"
    engine = engine_for(lake, source.connection)
    return await engine.read(sql, lambda _, rows: {(event_id, key) for event_id, key in rows})


async def _upload_spool(lake: Lake, source: Source) -> None:
    """Bring in what a receiver on this machine has spooled, so that it is searched too."""
    settings = lake.config.receiver
    spool = Spool(settings.spool, int(settings.max_spool_bytes))
    if entries := (await spool.measure()).get(source.name):
        log, now = lake.log(source), await lake.store.now()
        await spool.upload(
            entries, Destination(log, Appender(log, lambda: now).append, lambda: now)
        )


async def _warn_of_versions(lake: Lake) -> None:
    keeps = "may keep"
    with suppress(StoreUnavailable):  # The credentials may lack the right to ask.
        if not await lake.store.keeps_versions():
            return
        keeps = "keeps"
    note(
        f"Warning: the bucket {keeps} old versions of deleted objects, and they hold the erased "
        "events. Expire noncurrent versions with a lifecycle rule."
    )
