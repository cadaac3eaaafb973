"""Follows the config file and the secret files that it names."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import structlog
from pydantic import BaseModel

from hooklake.shared.config.load import load_config
from hooklake.shared.config.model import Config
from hooklake.shared.config.values import Secret
from hooklake.shared.errors import ConfigError

POLL_SECONDS = 1

logger = structlog.get_logger()


class Reloadable(Protocol):
    config_error: str | None
    """Why the config file is not the one in force."""

    def apply(self, config: Config) -> object: ...


async def watch_config(path: Path, first: Config, service: Reloadable) -> None:
    """Apply each change. If the config is wrong, the last good one stays in force."""
    files = {path, *_secret_files(first)}
    applied, config = _versions(files), first
    while True:
        await asyncio.sleep(POLL_SECONDS)
        if (versions := _versions(files)) == applied:
            continue
        await asyncio.sleep(POLL_SECONDS / 5)
        # The file is still being written.
        if _versions(files) != versions:
            continue
        try:
            new = load_config(path)
            files = {path, *_secret_files(new)}
            versions = _versions(files) | {path: versions[path]}
            _refuse_what_needs_a_restart(config, new)
            service.apply(new)
        except ConfigError as error:
            service.config_error = str(error)
            logger.error("config refused, keeping the last good one", reason=str(error))
        else:
            config, service.config_error = new, None
            logger.info("config reloaded", sources=len(config.sources))
        applied = versions


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    def fixed(config: Config) -> dict[str, object]:
        receiver = config.receiver.model_dump(
            by_alias=True, exclude={"public_url", "admin_password"}
        )
        settings = {f"receiver.{name}": value for name, value in receiver.items()}
        return settings | {
            "store": config.store,
            "compactor.admin_listen": config.compactor.admin_listen,
        }

    if changed := [name for name, value in fixed(new).items() if value != fixed(old)[name]]:
        raise ConfigError(f"a change to {', '.join(changed)} needs a restart")
    if old.sources and not new.sources:
        raise ConfigError("it has no sources, as if it were half written")


def _secret_files(value: object) -> Iterator[Path]:
    if isinstance(value, Secret):
        yield from [value.file] if value.file else []
    elif isinstance(value, BaseModel | dict):
        yield from _secret_files(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secret_files(item)


def _versions(files: set[Path]) -> dict[Path, object]:
    def version(file: Path) -> object:
        try:
            status = file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    return {file: version(file) for file in files}
