"""`hooklake.toml`: what it may say, and how it is read."""

from shared.config.load import load_config, parse_config
from shared.config.model import Config, Connection, Source, StoreSettings

__all__ = ["Config", "Connection", "Source", "StoreSettings", "load_config", "parse_config"]
