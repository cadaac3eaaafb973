"""The record of a registered table in the bucket, and that table in each engine."""

import re

import msgspec

from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.catalog.relations import ExternalTable
from hooklake.shared.columns import ColumnType
from hooklake.shared.format.copies import json_decoder, read_either
from hooklake.shared.sql import identifier, literal, literals
from hooklake.shared.store import Store
from hooklake.shared.type_parser import parse_type

NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
RECORDS = "_files/tables/"
DATA = "_files/data/"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Directory(msgspec.Struct, frozen=True):
    values: tuple[str, ...]
    location: str
    files: tuple[str, ...]


class Registration(msgspec.Struct, frozen=True):
    """Locations are relative to the store, unless they are `s3://` URLs outside it."""

    name: str
    format: str
    location: str
    columns: dict[str, str]
    partitioned_by: tuple[str, ...]
    directories: tuple[Directory, ...]
    connection: str
    version: int = 2

    @property
    def types(self) -> dict[str, ColumnType]:
        return {name: parse_type(sql) for name, sql in self.columns.items()}

    @property
    def is_copied(self) -> bool:
        """Whether the files are Hooklake's own, rather than the user's that stayed in place."""
        return self.location.startswith(DATA)

    async def create(self, store: Store, metastore: Metastore) -> None:
        location = _url(store, self.location)
        about = "The rows of files that were added with `hooklake register`."
        table = ExternalTable(
            identifier(self.name),
            self.format,
            location,
            self.types,
            self.partitioned_by,
            about=about,
        )
        await metastore.create_schema()
        await metastore.create_table(table)
        for directory in self.directories if self.partitioned_by else ():
            labels = dict(zip(self.partitioned_by, directory.values, strict=True))
            await metastore.register(self.name, labels, _url(store, directory.location))

    def duckdb_select(self, store: Store) -> str:
        places = [
            [_url(store, f"{directory.location}/{file}"), *directory.values]
            for directory in self.directories
            for file in directory.files
        ]
        urls = literals(place[0] for place in places)
        files = f"[{urls}], filename = '$path', hive_partitioning = false"
        rows = f"read_parquet({files})"
        if self.format == "JSON":
            from hooklake.query.duck import read_json

            rows = read_json(files, self.types)
        values = ", ".join(f"({literals(place)})" for place in places)
        names = ", ".join(map(identifier, ["$path", *self.partitioned_by]))
        columns = [f"{identifier(name)} AS {identifier(name.lower())}" for name in self.columns]
        columns += [
            f"nullif({identifier(name)}, {literal(NULL_PARTITION)}) AS {identifier(name)}"
            for name in self.partitioned_by
        ]
        return (
            f"SELECT {', '.join(columns)} FROM {rows} "
            f'JOIN (VALUES {values}) places({names}) USING ("$path")'
        )


decode_registration = json_decoder(Registration)


async def registered_names(store: Store) -> list[str]:
    """A record is stored twice, and either copy is enough."""
    names = [key.removeprefix(RECORDS).removeprefix("_") async for key, _ in store.list(RECORDS)]
    return sorted(set(filter(NAME.fullmatch, names)))


async def read_registration(store: Store, name: str) -> Registration:
    return await read_either(store, RECORDS + name, decode_registration)


def _url(store: Store, location: str) -> str:
    return location if location.startswith("s3://") else store.url(location)
