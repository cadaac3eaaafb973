"""`init` and `check`."""

import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hooklake.commands.probe import probe
from hooklake.commands.starter import starter_section
from hooklake.output import OutputFormat, write_rows
from hooklake.receiver.sender import Sender
from hooklake.shared.catalog.metastore import Metastore
from hooklake.shared.config import Source
from hooklake.shared.config.values import Secret
from hooklake.shared.errors import ConfigError, Conflict, HooklakeError, InputError
from hooklake.shared.lake import Lake
from hooklake.shared.store import Store

STARTER = """\
# With no [store], events go to the directory ./hooklake-data.
# [store]
# url = "s3://BUCKET/PREFIX"          # credentials come from the usual AWS chain

# With no connection, `hooklake query` runs on embedded DuckDB.
# [connections.default]
# url = "http://127.0.0.1:8080"       # Trino
# catalog = "hive"
# schema = "webhooks"

[receiver]
listen = "127.0.0.1:8000"
# public_url = "https://hooks.example.com"
# admin_password = { env = "HOOKLAKE_ADMIN_PASSWORD" }  # turns on the pages that show events

"""


def init(path: Path, preset: str | None) -> None:
    text = STARTER + starter_section(preset)
    try:
        with path.open("x") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists already: edit it, or pass another --config") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    print(f"Wrote {path}. Set the secret that it names, then run `hooklake serve`.")


async def check(lake: Lake, format: OutputFormat) -> bool:
    config = lake.config
    checks: dict[str, Callable[[], Awaitable[None]]] = {
        f"source {source.name}": partial(_check_source, lake, source) for source in lake.sources()
    }
    if password := config.receiver.admin_password:
        checks["admin_password"] = partial(_check_secret, password)
    if any(source.on_outage == "spool" or source.quarantine_bytes for source in lake.sources()):
        checks["spool"] = partial(_check_spool, config.receiver.spool)
    checks[f"store {config.store.url}"] = partial(_check_store, lake.store)
    checks |= {
        f"connection {name}": partial(_check_connection, lake, name) for name in lake.engines
    }

    rows = [("config", "ok", "")]
    for name, run in checks.items():
        try:
            await run()
            rows.append((name, "ok", ""))
        except HooklakeError as error:
            rows.append((name, "failed", str(error)))
    write_rows(format, ["check", "result", "problem"], rows, clip=False)
    return all(result == "ok" for _, result, _ in rows)


async def _check_source(lake: Lake, source: Source) -> None:
    if Sender(source).signs_url and not lake.config.receiver.public_url:
        raise ConfigError("this sender signs the URL that it calls: set receiver.public_url")


async def _check_secret(secret: Secret) -> None:
    secret.reveal()


async def _check_spool(directory: Path) -> None:
    existing = next(path for path in (directory, *directory.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise ConfigError(f"cannot write to {existing}: change receiver.spool")


async def _check_store(store: Store) -> None:
    prefix = f"_probe/{secrets.token_hex(8)}/"
    key = f"{prefix}object"
    first = await store.swap(key, b"first", expected=None)
    try:
        with suppress(Conflict):
            await store.swap(key, b"second", expected=first)
        for stale in (None, first):
            with suppress(Conflict):
                await store.swap(key, b"stale", expected=stale)
        if (await store.get(key)).body != b"second":
            raise ConfigError(
                "the server does not honour If-None-Match and If-Match, which commits rest on: "
                "point store.endpoint at one that does, such as S3, R2 or SeaweedFS 4.18"
            )
        if [entry.key async for entry in store.list(prefix)] != [key]:
            raise ConfigError(
                "listings miss new objects: point store.endpoint at a consistent server"
            )
    finally:
        await store.delete([key])


async def _check_connection(lake: Lake, name: str) -> None:
    if any(source.connection == name for source in lake.sources()):
        await probe(lake.store, Metastore(lake.engines[name]))
    else:
        await lake.engines[name].execute("SELECT 1")
