"""Proves that a Trino catalog can serve a store, by trying what the services do on a tiny table."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from importlib.resources import files

import pyarrow as pa
import pyarrow.parquet as pq

from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.catalog.relations import ExternalTable, View, s3_location
from hooklake.shared.columns import BIGINT, TIMESTAMP
from hooklake.shared.config import StoreSettings
from hooklake.shared.errors import ConfigError, HooklakeError, QueryError
from hooklake.shared.store import Store

MOMENT = datetime.fromisoformat("2027-01-02 03:04:05.123456")

READS_BUCKET = (
    "the s3.* settings (endpoint, keys, s3.path-style-access) so that it reads this bucket"
)
RIGHTS = "hive.security=allow-all, or grant the connection's user rights on the schema"
READS_METADATA = "the user's rights so that it may read system.metadata and the schema's tables"


async def probe(store: Store, metastore: Metastore) -> None:
    """Raise a `ConfigError` that names the setting to change."""
    name = f"hooklake_probe_{secrets.token_hex(4)}"
    prefix = f"_probe/{name}/"
    table = ExternalTable(name, "PARQUET", s3_location(store, prefix), {"at": TIMESTAMP}, ("p",))
    view = View(f"{name}_view", f'SELECT "at" FROM {name}')
    keys = [f"{prefix}p=1/{number}.parquet" for number in range(2)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"at": [MOMENT]}), sink)
    parquet = sink.getvalue().to_pybytes()

    async def nothing() -> None: ...

    async def read() -> list[list[datetime]]:
        with _step("read a file", READS_BUCKET):
            return await metastore.trino.execute(f"SELECT * FROM {view.name}")

    with _step("find or create the schema", "the connection's catalog, or create the schema"):
        await metastore.create_schema()
    try:
        await store.put(keys[0], parquet)
        with _step("create a table", READS_BUCKET):
            await metastore.create_table(table)
        with _step("register a partition", "hive.allow-register-partition-procedure=true"):
            await metastore.register(name, {"p": "1"}, s3_location(store, f"{prefix}p=1"))
        with _step("change a table and create a view", RIGHTS):
            await metastore.add_columns(replace(table, columns={"added": BIGINT}))
            await metastore.set_comment(table)
            await metastore.write_view(view, replace=True, confirm=nothing)
        with _step("read comments and partitions", READS_METADATA, if_denied=READS_METADATA):
            comments, partitions = (
                await metastore.comments([view.name]),
                await metastore.partitions(name),
            )
        if (comments, partitions) != ({view.name: view.comment}, {("1",)}):
            raise ConfigError(f"Trino does not show a comment or a partition: set {READS_METADATA}")

        if not (rows := await read()):
            raise ConfigError(f"Trino does not see a file in the store: set {READS_BUCKET}")
        if rows != [[MOMENT]]:
            raise ConfigError(
                f"Trino reads {MOMENT} as {rows[0][0]}: set hive.parquet.time-zone=UTC"
            )
        await store.put(keys[1], parquet)
        if len(await read()) != len(keys):
            raise ConfigError(
                "Trino misses new files: take the schema out of hive.file-status-cache-tables"
            )
        with _step("unregister a partition", RIGHTS):
            await metastore.unregister(name, {"p": "1"})
        if await read():
            raise ConfigError("Trino misses changes to the catalog: unset hive.metastore-cache-ttl")
        with _step("drop a table", RIGHTS):
            await metastore.drop(views=[view.name], tables=[name])
    except HooklakeError:
        with suppress(HooklakeError):
            await metastore.drop(views=[view.name], tables=[name])
        raise
    finally:
        await store.delete(keys)


@contextmanager
def _step(action: str, setting: str, *, if_denied: str = RIGHTS) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        if "timestamp precision" in str(error):
            setting = "hive.timestamp-precision=MICROSECONDS"
        elif "autocommit" in str(error):
            setting = "hive.single-statement-writes=false"
        elif "Access Denied" in str(error):
            setting = if_denied
        raise ConfigError(f"Trino cannot {action} ({error}): set {setting}") from None


def catalog_file(store: StoreSettings) -> str:
    """The catalog of the Compose set-up, filled in for this store."""
    store.check_readable_by_trino()
    text = (files("hooklake.commands") / "hive.properties").read_text()
    text = text.replace("${ENV:METASTORE_DIR}", f"{store.url}/_metastore")
    # Without keys, Trino takes its role's credentials, as Hooklake does.
    if "AWS_ACCESS_KEY_ID" not in os.environ or "AWS_SESSION_TOKEN" in os.environ:
        text = re.sub(r"s3\.aws-.*\n", "", text)
    if store.endpoint:
        return text.replace("${ENV:S3_ENDPOINT}", store.endpoint)
    return re.sub(r"s3\.(endpoint|path-style-access)=.*\n", "", text)
