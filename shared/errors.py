"""Errors, sorted by what the caller does next. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class HooklakeError(Exception):
    """The root. The command line prints one of these without a traceback."""


class ConfigError(HooklakeError):
    """A setting or a secret must change."""


class ForeignTables(ConfigError):
    """The source's tables show another source or store, so its events would not be seen."""


class NewerFormat(ConfigError):
    """A later version of Hooklake wrote this. It is not damaged, and must not be repaired."""


class InputError(HooklakeError):
    """An argument or an input file must change."""


class Unreadable(HooklakeError):
    """A body cannot become events. Keep it whole, with this message as its `problem`."""


class Unavailable(HooklakeError):
    """A server failed or did not answer. Try again; a write may have landed all the same."""


class StoreUnavailable(Unavailable):
    """The store failed or did not answer."""


class EngineUnavailable(Unavailable):
    """Trino failed or did not answer."""


class ScratchFull(HooklakeError):
    """The temporary directory needs more room."""


class NotFound(HooklakeError):
    """The store has no such object."""


class Conflict(HooklakeError):
    """Another writer got there first. Read again and plan again."""


class Damaged(HooklakeError):
    """A stored object cannot be read. Trying again will not help."""


class HistoryLost(Damaged):
    """A source has files that no readable snapshot explains. Only `repair` may go on."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"{evidence}: restore it from a backup, or run `hooklake repair`")


class RefusedCommit(HooklakeError):
    """The commit would break an invariant of the log, so nothing was changed."""


class QueryError(HooklakeError):
    """The engine refused a statement. `name` is its code for the reason."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


class ViewRefused(QueryError):
    """The catalog would not store a view, most likely because its text is too long."""


@contextmanager
def as_damaged(url: str, *errors: type[Exception]) -> Iterator[None]:
    """Take any of these errors to mean that the object at `url` is damaged."""
    try:
        yield
    except errors as error:
        raise Damaged(f"{url} cannot be read ({error}): run `hooklake repair`") from None
