"""`verify` and `repair` for registered files."""

from collections.abc import Callable
from typing import NamedTuple

from hooklake.compactor.aside import move
from hooklake.compactor.parquet.reader import ParquetReader
from hooklake.compactor.rewrites.repair import Loss
from hooklake.files.register import unregister
from hooklake.query.engines import trino_for
from hooklake.query.registry import (
    DATA,
    RECORDS,
    Registration,
    decode_registration,
    read_registration,
    registered_names,
)
from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.errors import Damaged, NotFound
from hooklake.shared.format.copies import mend_copy, read_both
from hooklake.shared.lake import Lake
from hooklake.shared.prefetch import overlapped
from hooklake.shared.sql import identifier
from hooklake.shared.store import Entry, Store

ASIDE = "_files/aside/"


class _Audit(NamedTuple):
    records: dict[str, Registration]
    lost: dict[str, str]
    """What is wrong with each table that cannot be read in full."""
    strays: list[Entry]


async def registered_problems(lake: Lake) -> list[str]:
    store, audit = lake.store, await _audit(lake.store)
    problems = [*audit.lost.values()]
    problems += [f"{store.url(key)} belongs to no registered table" for key, _ in audit.strays]
    for name, record in audit.records.items():
        copies = await read_both(store, RECORDS + name, decode_registration)
        if record.version > 1:  # Version 1 kept no second copy.
            problems += [
                f"{store.url(key)} is missing or cannot be read"
                for key in copies
                if not copies[key]
            ]
    return problems


async def repair_registered(
    lake: Lake, say: Callable[[str], None], *, accept_loss: bool = False
) -> None:
    store, audit = lake.store, await _audit(lake.store)
    for entry in audit.strays:
        await move(store, entry, key := ASIDE + entry.key.removeprefix("_files/"))
        say(f"{store.url(entry.key)} belongs to no registered table: moved it to {store.url(key)}")
    for name, record in audit.records.items():
        await mend_copy(store, RECORDS + name, decode_registration)
        if trino := trino_for(lake, record.connection):
            if name in audit.lost:  # Trino would read what is left without complaint.
                await Metastore(trino).drop(tables=[identifier(name)])
            else:
                await record.create(store, Metastore(trino))
    if audit.lost and not accept_loss:
        raise Loss(
            f"this cannot be mended: {'; '.join(audit.lost.values())}. Restore it from a backup "
            "and repair again, or unregister those tables with `hooklake repair --accept-loss`"
        )
    for name in audit.lost:
        await unregister(lake, name)
        say(f"unregistered {name}: register it again from its source")


async def _audit(store: Store) -> _Audit:
    records, lost = {}, {}
    for name in await registered_names(store):
        try:
            records[name] = await read_registration(store, name)
        except Damaged, NotFound:
            lost[name] = f"the record {store.url(RECORDS + name)} cannot be read"
    unclaimed = {key: size async for key, size in store.list(DATA)}

    async def check(name: str, key: str) -> None:
        try:
            await ParquetReader.open(store, Entry(key, unclaimed.pop(key, 0)))
        except Damaged:
            lost[name] = f"{store.url(key)}, a file of {name}, is missing or cannot be read"

    files = (
        (name, f"{directory.location}/{file}")
        for name, record in records.items()
        for directory in (record.directories if record.is_copied else ())
        for file in directory.files
    )
    await overlapped(lambda file: check(*file), files)
    # A registration that is under way has files and no record yet, so those stay where they are.
    claimed = tuple(f"{record.location}/" for record in records.values())
    strays = [Entry(*item) for item in unclaimed.items() if item[0].startswith(claimed)]
    own = {f"{RECORDS}{prefix}{name}" for name in (*records, *lost) for prefix in ("", "_")}
    strays += [entry async for entry in store.list(RECORDS) if entry.key not in own]
    return _Audit(records, lost, strays)
