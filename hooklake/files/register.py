"""`register` and `unregister`."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from hooklake.compactor.arrow import arrow_schema
from hooklake.compactor.parquet.writer import ParquetWriter, upload_parquet
from hooklake.files.delimited import Csv
from hooklake.files.formats import Avro, FileFormat, JsonLines, Orc, Parquet, PlainText, ReadOptions
from hooklake.files.inputs import InputFile, bucket_inputs, local_inputs
from hooklake.files.names import check_columns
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
from hooklake.shared.columns import VARCHAR, Column
from hooklake.shared.config.values import suggestion
from hooklake.shared.errors import Conflict, Damaged, InputError, NotFound
from hooklake.shared.format.copies import copy_of
from hooklake.shared.lake import Lake
from hooklake.shared.sql import identifier
from hooklake.shared.store import Store, delete_all, delete_each, open_store
from hooklake.shared.threads import in_thread

FORMATS: dict[str, Callable[[ReadOptions], FileFormat]] = {
    "jsonl": JsonLines,
    "csv": Csv,
    "parquet": Parquet,
    "orc": Orc,
    "avro": Avro,
    "text": PlainText,
}
SUFFIXES = {
    "json": "jsonl",
    "ndjson": "jsonl",
    "tsv": "csv",
    "pq": "parquet",
    "txt": "text",
    "log": "text",
}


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
    async with AsyncExitStack() as stack:
        inputs = await _inputs(lake, path, stack)
        format = FORMATS[_kind_of(inputs, kind)](options)
        partitioned_by = tuple(column.lower() for column in inputs[0].partition)
        with progress("Reading", sum(each.size for each in inputs)) as advance:
            for each in inputs:
                with each.counted(advance).named_in_errors() as file:
                    await asyncio.to_thread(format.survey, file)
        columns = format.columns()
        check_columns(columns, [Column(column, VARCHAR) for column in partitioned_by])

        async with AsyncExitStack() as undo:
            if format.native and (directories := _in_place(store, path, inputs)):
                stored_as, location = format.native, _relative(store, path.rstrip("/"))
            else:
                stored_as, location = "PARQUET", f"{DATA}{name}-{secrets.token_hex(4)}"
                undo.push_async_callback(delete_all, store, f"{location}/")
                directories = await _convert(store, location, inputs, format, arrow_schema(columns))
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


async def _inputs(lake: Lake, path: str, stack: AsyncExitStack) -> list[InputFile]:
    if not path.startswith("s3://"):
        return await asyncio.to_thread(local_inputs, Path(path))
    bucket, _, key = path.removeprefix("s3://").rstrip("/").partition("/")
    settings = lake.config.store.model_copy(update={"url": f"s3://{bucket}"})
    return await bucket_inputs(await stack.enter_async_context(open_store(settings)), key)


def _kind_of(inputs: Sequence[InputFile], given: str | None) -> str:
    kinds = (
        {given} if given else {SUFFIXES.get(each.suffix[1:], each.suffix[1:]) for each in inputs}
    )
    if len(kinds) > 1 or not kinds <= FORMATS.keys():
        found = ", ".join(map(repr, sorted(kinds)))
        raise InputError(
            f"cannot read files of the kind {found}: pass --as with one of {', '.join(FORMATS)}"
        )
    return kinds.pop()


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
    store: Store, location: str, inputs: Sequence[InputFile], format: FileFormat, schema: pa.Schema
) -> tuple[Directory, ...]:
    directories = []
    with progress("Writing", sum(each.size for each in inputs)) as advance:
        for number, (values, files) in enumerate(_by_partition(inputs)):
            directory = f"{location}/{number}" if values else location
            chunks = in_thread(_rows([each.counted(advance) for each in files], format, schema))
            written = await upload_parquet(store, f"{directory}/", chunks, ParquetWriter)
            names = tuple(key.removeprefix(f"{directory}/") for key in written)
            directories.append(Directory(values, directory, names))
    return tuple(directories)


def _rows(files: Sequence[InputFile], format: FileFormat, schema: pa.Schema) -> Iterator[pa.Table]:
    yield schema.empty_table()  # A table needs a file even if it has no rows.
    for file in files:
        with file.named_in_errors():
            for rows in format.read(file):
                yield pa.table([_cast(rows, field) for field in schema], schema)


def _cast(rows: pa.Table, field: pa.Field) -> pa.ChunkedArray:
    if field.name not in rows.column_names:
        return pa.nulls(len(rows), field.type)
    try:
        return rows[field.name].cast(field.type)
    except pa.ArrowInvalid as error:
        raise InputError(f"the column {field.name!r} cannot be stored exactly: {error}") from None
