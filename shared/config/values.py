"""The kinds of value that settings take: sections, durations, sizes, addresses and secrets."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from hooklake.shared.errors import ConfigError

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
FOREVER = timedelta(days=365_000)


class Section(BaseModel):
    """An immutable table of settings, which answers an unknown key with the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}{suggestion(key, known)}")
        return given


def default(written: object, **constraints: Any) -> Any:
    """A setting's default, as a user would write it."""
    return Field(written, validate_default=True, **constraints)


def suggestion(word: str, known: list[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    if nearest := get_close_matches(word, known, n=1):
        return f"; did you mean {nearest[0]!r}?"
    return f"; choose from {', '.join(known)}" if known else ""


def _duration(text: object) -> timedelta:
    if text == "forever":
        return FOREVER
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(text)):
        return timedelta(seconds=min(float(match[1]) * SECONDS[match[2]], FOREVER.total_seconds()))
    raise ValueError('write a duration with its unit, such as "100ms", "5s", "5m", "1h" or "4d"')


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Where a client on the same machine finds it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{Address(host, self.port)}"


def _address(text: object) -> Address:
    host, _, port = str(text).rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise ValueError('write a host and a port, such as "127.0.0.1:8000"')
    return Address(host.strip("[]"), int(port))


def beside_config(path: Path, info: ValidationInfo) -> Path:
    """Relative paths start at the config file, whose directory is the validation context."""
    return Path(info.context or Path.cwd(), path.expanduser())


def listed(value: Any) -> Sequence[Any]:
    """Let a setting that takes a list be given one item."""
    return value if isinstance(value, list | tuple) else [value]


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Size = Annotated[ByteSize, Field(gt=0)]
Listen = Annotated[Address, BeforeValidator(_address)]
LocalPath = Annotated[Path, AfterValidator(beside_config)]


class Secret(Section):
    """Where a secret is kept. Only the process that needs it reads it."""

    env: str | None = None
    file: LocalPath | None = None
    value: str | None = Field(None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _literal(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError('write { env = "NAME" } or { file = "path" }')
        return self

    @property
    def place(self) -> str | None:
        """The name of its variable or file, which may be shown."""
        return self.env or (str(self.file) if self.file else None)

    def reveal(self) -> str:
        """The secret, without the white space that editors and `echo` leave around it."""
        if self.env:
            place, text = f"the environment variable {self.env}", os.environ.get(self.env, "")
        elif self.file:
            try:
                place, text = f"the file {self.file}", self.file.read_text("utf-8-sig")
            except (OSError, UnicodeError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
                raise ConfigError(f"cannot read the secret in {self.file}: {reason}") from None
        else:
            place, text = "the config", self.value or ""
        if not text.strip():
            raise ConfigError(f"a secret is missing or empty: put it in {place}")
        return text.strip()


Secrets = Annotated[tuple[Secret, ...], BeforeValidator(listed)]
