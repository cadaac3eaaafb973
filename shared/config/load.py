import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hooklake.shared.config.model import Config
from hooklake.shared.errors import ConfigError


def load_config(path: Path) -> Config:
    try:
        config = parse_config(tomllib.loads(path.read_text("utf-8-sig")), path.absolute().parent)
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist: run `hooklake init`, or pass --config") from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None
    if os.environ.get("HOOKLAKE_REQUIRE_STORE") and "url" not in config.store.model_fields_set:
        raise ConfigError(
            f"{path}: set store.url to a bucket or a volume: a container's own disk does not last"
        )
    return config


def parse_config(document: dict[str, Any], directory: Path) -> Config:
    """Validate a config whose relative paths start at `directory`."""
    try:
        return Config.model_validate(document, context=directory)
    except ValidationError as invalid:
        # Only the place and the reason: the value given may be a secret.
        reasons = [
            ": ".join(filter(None, [".".join(map(str, error["loc"])), error["msg"]]))
            for error in invalid.errors()
        ]
        raise ConfigError("\n".join(reasons).replace("Value error, ", "")) from None
