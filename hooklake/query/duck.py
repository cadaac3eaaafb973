"""A DuckDB session that can read the store."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryDirectory

import duckdb

from hooklake.query.read_ahead import ReadAhead
from hooklake.shared.columns import Array, ColumnType, Row, Timestamp
from hooklake.shared.errors import InputError, QueryError
from hooklake.shared.sql import identifier, literal

MAX_LINE_BYTES = 100 * 10**6
BUCKET_THREADS = 8


@contextmanager
def duckdb_session(**settings: str | int) -> Iterator[duckdb.DuckDBPyConnection]:
    """A blocking, in-memory session that spills to a temporary directory."""
    with TemporaryDirectory(prefix="hooklake-") as spill:
        settings |= {"temp_directory": spill, "autoinstall_known_extensions": False}
        with closing(duckdb.connect(config={**settings})) as session:
            session.execute("SET TimeZone = 'UTC'")
            try:
                yield session
            except duckdb.Error as error:
                message = str(error).rpartition(f"UDF: {InputError.__name__}: ")[-1]
                raise QueryError(message, type(error).__name__) from error


@contextmanager
def duckdb_over(
    files: ReadAhead, loop: asyncio.AbstractEventLoop
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A session that opens any `store.url(key)`.

    Use it in a thread: it reads a bucket through the store, which runs on `loop`.
    """
    # DuckDB's cache would keep all that a query reads, although a session runs only one.
    with duckdb_session(enable_external_file_cache=False) as session:
        if files.store.url("").startswith("s3://"):
            from hooklake.query.filesystem import StoreFileSystem

            session.register_filesystem(StoreFileSystem(files, loop))
            # Each thread waits for its own requests, so more of them overlap more.
            session.execute(f"SET threads = {max(BUCKET_THREADS, os.cpu_count() or 1)}")
        yield session


def duckdb_type(type_: ColumnType) -> str:
    match type_:
        case Array(element):
            return f"{duckdb_type(element)}[]"
        case Row(fields):
            members = (f"{identifier(name)} {duckdb_type(inner)}" for name, inner in fields)
            return f"STRUCT({', '.join(members)})"
        case Timestamp(zoned=True):
            return "TIMESTAMPTZ"
    return type_.sql


def read_json(files: str, columns: dict[str, ColumnType]) -> str:
    """The call that reads JSON lines as these columns. `files` are its first arguments."""
    types = ", ".join(
        f"{literal(name)}: {literal(duckdb_type(type_))}" for name, type_ in columns.items()
    )
    return (
        f"read_json({files}, columns = {{{types}}}, "
        f"format = 'newline_delimited', maximum_object_size = {MAX_LINE_BYTES})"
    )
