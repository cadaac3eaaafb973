"""The sections of the config, with their defaults."""

import re
import tomllib
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hooklake.shared.config.sender import SenderSettings
from hooklake.shared.config.terms import Term
from hooklake.shared.config.typed import KEY, TypedSettings, kind_places
from hooklake.shared.config.values import (
    Duration,
    Listen,
    LocalPath,
    Secret,
    Section,
    Size,
    beside_config,
    default,
    suggestion,
)
from hooklake.shared.errors import ConfigError, InputError
from hooklake.shared.format.window import HOUR
from hooklake.shared.names import RelationNames

PRESETS = files("hooklake.shared.config") / "presets"


def preset_names() -> list[str]:
    return sorted(path.name.removesuffix(".toml") for path in PRESETS.iterdir())


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("write an http:// or https:// URL, with no user or password in it")
    return url.rstrip("/")


ServerUrl = Annotated[str, AfterValidator(_server_url)]


class StoreSettings(Section):
    url: str = default("hooklake-data")
    endpoint: ServerUrl | None = None

    @property
    def is_s3(self) -> bool:
        return self.url.startswith("s3://")

    def check_readable_by_trino(self) -> None:
        if not self.is_s3:
            raise ConfigError("Trino cannot read a local directory: set store.url to s3://...")

    @field_validator("url")
    @classmethod
    def _bucket_or_directory(cls, url: str, info: ValidationInfo) -> str:
        if re.fullmatch(r"s3://[\w.-]+(/[\w.=-]+)*/?", url, re.ASCII):
            return url.rstrip("/")
        if "://" in url or not url:
            raise ValueError("write a directory, or s3://bucket/prefix in letters, digits and ._=-")
        return str(beside_config(Path(url), info))

    @model_validator(mode="after")
    def _endpoint_has_a_bucket(self) -> Self:
        if self.endpoint and not self.is_s3:
            raise ValueError("an endpoint needs a bucket: set store.url to s3://bucket/prefix")
        return self


class Connection(Section):
    url: ServerUrl
    catalog: str | None = None
    schema_name: str | None = Field(None, alias="schema")
    user: str = "hooklake"
    password: Secret | None = None
    token: Secret | None = None
    read_only: bool = False


class ReceiverSettings(Section):
    listen: Listen = default("127.0.0.1:8000")
    admin_listen: Listen = default("127.0.0.1:8001")
    admin_password: Secret | None = None
    public_url: ServerUrl | None = None
    workers: PositiveInt = 1
    spool: LocalPath = default("hooklake-spool")
    max_spool_bytes: Size = default("1GiB", alias="max_spool")
    max_buffer_bytes: Size = default("128MiB", alias="max_buffer")


class CompactorSettings(Section):
    admin_listen: Listen = default("127.0.0.1:8002")
    poll: Duration = default("5s", gt=timedelta(0))
    delete_after: Duration = default("1h")


class Source(SenderSettings, TypedSettings):
    name: str
    preset: str | None = None
    connection: str = "default"
    window: Duration = default("5m")
    flush_interval: Duration = default("450ms", le=timedelta(seconds=10))
    on_outage: Literal["refuse", "spool"] = "refuse"
    quarantine_bytes: Size | None = Field(None, alias="quarantine")
    rate_limit: PositiveFloat | None = None
    dedup_horizon: Duration = default("4d")
    segment_retention: Duration = default("1d")
    retention: Duration = default("forever")
    silent_after: Duration = default("6h")

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # A preset's key may stand for something wider than the entity, such as its repository.
        defaults = {"entity": KEY} if given.get("key") else {}
        if "preset" not in given:
            return defaults | given
        name = str(given["preset"])
        if name not in preset_names():
            raise ValueError(f"unknown preset {name!r}{suggestion(name, preset_names())}")
        preset = tomllib.loads((PRESETS / f"{name}.toml").read_text("utf-8"))
        return defaults | cls.over(preset, given)

    @classmethod
    def over(cls, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """A source's keys replace its preset's, but add to what it redacts, keeps and pins."""
        return preset | given | cls.sender_over(preset, given) | cls.typed_over(preset, given)

    @property
    def stored_terms(self) -> list[Term]:
        return [*self.event_terms, *kind_places(self.kind)]

    @model_validator(mode="after")
    def _quarantines_signatures(self) -> Self:
        if self.quarantine_bytes and not any(auth.is_signature for auth in self.auth):
            raise ValueError(
                "quarantine is for senders that sign their requests, since a token or password "
                "is never kept: remove it"
            )
        return self

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
            raise ValueError("a source's name takes up to 64 lower-case letters, digits, - and _")
        return name

    @field_validator("window")
    @classmethod
    def _divides_an_hour(cls, window: timedelta) -> timedelta:
        if not window or window % timedelta(minutes=1) or HOUR % window:
            raise ValueError('write a whole number of minutes that divides 60, such as "5m"')
        return window

    @field_validator("dedup_horizon")
    @classmethod
    def _an_hour_at_least(cls, horizon: timedelta) -> timedelta:
        if horizon < HOUR:
            raise ValueError('write "1h" or more')
        return horizon

    @field_validator("retention")
    @classmethod
    def _a_day_at_least(cls, retention: timedelta) -> timedelta:
        if retention < 24 * HOUR:
            raise ValueError('write "1d" or more: "m" is minutes, so six months is "183d"')
        return retention


class Config(Section):
    store: StoreSettings = default({})
    connections: dict[str, Connection] = default({})
    receiver: ReceiverSettings = default({})
    compactor: CompactorSettings = default({})
    sources: dict[str, Source] = default({})

    def source(self, name: str) -> Source:
        if name not in self.sources:
            raise InputError(f"no source {name!r} in the config{suggestion(name, [*self.sources])}")
        return self.sources[name]

    @field_validator("sources", mode="before")
    @classmethod
    def _named(cls, sources: Any) -> Any:
        if not (isinstance(sources, dict) and all(isinstance(s, dict) for s in sources.values())):
            raise ValueError("give each source a table of its own, such as [sources.github]")
        return {name: source | {"name": name} for name, source in sources.items()}

    @model_validator(mode="after")
    def _connections_exist(self) -> Self:
        if self.connections:
            self.store.check_readable_by_trino()
        for name, source in self.sources.items():
            embedded = source.connection == "default" and not self.connections
            if not embedded and source.connection not in self.connections:
                hint = suggestion(source.connection, [*self.connections])
                raise ValueError(f"sources.{name}: no connection {source.connection!r}{hint}")
        return self

    @model_validator(mode="after")
    def _names_differ_in_sql(self) -> Self:
        owners: dict[str, str] = {}
        for name in self.sources:
            for relation in RelationNames.of(name):
                if (other := owners.setdefault(relation, name)) != name:
                    raise ValueError(f"sources {other} and {name} both need {relation}: rename one")
        for name, source in self.sources.items():
            prefix = RelationNames.of(name).kind_prefix
            for relation, other in owners.items() if source.has_kind_views else ():
                if relation.startswith(prefix):
                    raise ValueError(
                        f"{relation} of the source {other} could be a kind's view of {name}: "
                        f"rename one, or set kind_views = false on {name}"
                    )
        return self
