"""`register` and `unregister`."""

import asyncio
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, suppress

import msgspec
import pyarrow as pa

from hooklake.compactor.arrow import arrow_schema
from hooklake.compactor.parquet.writer import ParquetWriter, upload_parquet
from hooklake.files.arrays import fitted
from hooklake.files.dataset import Dataset, kind_of
from hooklake.files.formats import ReadOptions
from hooklake.files.hive import check_column_names
from hooklake.files.inputs import InputFile, open_inputs
from hooklake.output import progress
from hooklake.query.engines import trino_for
from hooklake.query.registry import (
    DATA,
    NAME,
    NULL_PARTITION,
    RECORDS,
    Directory,
    Registration,
    read_registration,
    registered_names,
)
from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import Conflict, Damaged, InputError, NotFound
from hooklake.shared.format.copies import copy_of
from hooklake.shared.lake import Lake
from hooklake.shared.sql import identifier
from hooklake.shared.store import Store, delete_all, delete_each
from hooklake.shared.threads import in_thread


async def register(
    lake: Lake,
    name: str,
    path: str,
    *,
    kind: str | None = None,
    options: ReadOptions,
    connection: str = "default",
) -> Registration:
    store, trino = lake.store, trino_for(lake, connection)
    metastore = Metastore(trino) if trino else None
    await _check_name(store, metastore, name)
    async with open_inputs(lake.config.store, path) as inputs:
        kind = await asyncio.to_thread(kind_of, inputs, kind)
        if options.records and kind != "json":
            raise InputError(f"--records is for JSON, and {path} is {kind}: leave it out")
        dataset = Dataset(inputs, kind, options)
        columns = await asyncio.to_thread(dataset.survey)
        partitioned_by = tuple(column.lower() for column in inputs[0].partition)
        if not columns:
            raise InputError(f"{path} has no columns")
        check_column_names([*(column.name for column in columns), *partitioned_by])

        async with AsyncExitStack() as undo:
            if dataset.native and (directories := _in_place(store, path, inputs)):
                stored_as, location = dataset.native, _relative(store, path.rstrip("/"))
            else:
                stored_as, location = "PARQUET", f"{DATA}{name}-{secrets.token_hex(4)}"
                undo.push_async_callback(delete_all, store, f"{location}/")
                directories = await _convert(store, location, dataset, arrow_schema(columns))
            types = {column.name: column.type.sql for column in columns}
            record = Registration(
                name, stored_as, location, types, partitioned_by, directories, connection
            )
            try:
                await store.swap(RECORDS + name, body := msgspec.json.encode(record), expected=None)
            except Conflict:
                raise InputError(f"{name} has just been registered by someone else") from None
            undo.push_async_callback(store.delete, [RECORDS + name, copy_of(RECORDS + name)])
            await store.put(copy_of(RECORDS + name), body)
            if metastore:
                undo.push_async_callback(metastore.drop, tables=[identifier(name)])
                await record.create(store, metastore)
            undo.pop_all()
    return record


async def unregister(lake: Lake, name: str) -> None:
    """Files that were left in place stay there."""
    store = lake.store
    if name not in (known := await registered_names(store)):
        raise InputError(f"nothing is registered as {name!r}{suggestion(name, known)}")
    connections = list(lake.engines)
    with suppress(Damaged, NotFound):  # Without its record, the table may be on any connection.
        connections = [(await read_registration(store, name)).connection]
    for trino in filter(None, (trino_for(lake, connection) for connection in connections)):
        if not trino.connection.read_only:
            await Metastore(trino).drop(tables=[identifier(name)])
    copied = re.compile(f"{DATA}{name}-[0-9a-f]{{8}}/")
    await delete_each(store, (key async for key, _ in store.list(DATA) if copied.match(key)))
    await store.delete([RECORDS + name, copy_of(RECORDS + name)])


async def _check_name(store: Store, metastore: Metastore | None, name: str) -> None:
    if not NAME.fullmatch(name) or name.startswith("webhook_"):
        raise InputError(
            "a name takes lower-case letters, digits and _, and may not start with webhook_"
        )
    if name in await registered_names(store):
        raise InputError(f"{name} is registered already: run `hooklake unregister {name}` first")
    if metastore and await metastore.comments([name]):
        raise InputError(f"the schema has a table {name} already: choose another name")


def _in_place(store: Store, path: str, inputs: Sequence[InputFile]) -> tuple[Directory, ...]:
    """The directories that Trino can read where they are, or none if the files must be copied."""
    root, bucket = path.rstrip("/"), "/".join(store.url("").split("/")[:3])
    if not (root.startswith("s3://") and root.startswith(f"{bucket}/")) or inputs[0].url == root:
        return ()
    if _relative(store, f"{root}/").startswith(DATA):  # `unregister` would delete these files.
        return ()
    directories = []
    for values, files in _by_partition(inputs):
        parents = {each.relative.parent for each in files}
        parent = parents.pop()
        if (
            parents
            or len(parent.parts) != len(values)
            or not re.fullmatch(r"[\w./=-]+", f"{root[5:]}/{parent}", re.ASCII)
        ):
            return ()
        location = _relative(store, "/".join([root, *parent.parts]))
        directories.append(Directory(values, location, tuple(each.relative.name for each in files)))
    return tuple(directories)


def _relative(store: Store, url: str) -> str:
    return url.removeprefix(store.url(""))


def _by_partition(inputs: Sequence[InputFile]) -> list[tuple[tuple[str, ...], list[InputFile]]]:
    groups: dict[tuple[str, ...], list[InputFile]] = {}
    for each in inputs:
        values = tuple(value or NULL_PARTITION for value in each.partition.values())
        groups.setdefault(values, []).append(each)
    return list(groups.items())


async def _convert(
    store: Store, location: str, dataset: Dataset, schema: pa.Schema
) -> tuple[Directory, ...]:
    directories = []
    with progress("Writing", sum(each.size for each in dataset.files)) as advance:
        for number, (values, files) in enumerate(_by_partition(dataset.files)):
            directory = f"{location}/{number}" if values else location
            chunks = in_thread(_rows([each.counted(advance) for each in files], dataset, schema))
            written = await upload_parquet(store, f"{directory}/", chunks, ParquetWriter)
            names = tuple(key.removeprefix(f"{directory}/") for key in written)
            directories.append(Directory(values, directory, names))
    return tuple(directories)


def _rows(files: Sequence[InputFile], dataset: Dataset, schema: pa.Schema) -> Iterator[pa.Table]:
    yield schema.empty_table()  # A table needs a file even if it has no rows.
    for file in files:
        with file.named_in_errors():
            for rows in dataset.read(file):
                yield pa.table([_cast(rows, field) for field in schema], schema)


def _cast(rows: pa.Table, field: pa.Field) -> pa.Array:
    if field.name not in rows.column_names:
        return pa.nulls(len(rows), field.type)
    try:
        return fitted(rows[field.name].combine_chunks(), field.type)
    except pa.ArrowInvalid as error:
        raise InputError(f"the column {field.name!r} cannot be stored exactly: {error}") from None
