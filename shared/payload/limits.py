"""How much one body may become. Past this, its events would take far more memory than it does."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from hooklake.shared.errors import Unreadable

MAX_EVENTS = 250_000
MAX_COPIED_BYTES = 64 * 2**20


class TooMuch(Unreadable):
    """The body is valid, and is past a limit."""


class Limits(NamedTuple):
    events: int = MAX_EVENTS
    copied_bytes: int = MAX_COPIED_BYTES
    """The text that the events repeat: their headers, and what surrounds an exploded list."""

    def counted[T](self, events: Iterable[T]) -> list[T]:
        """The events as a list. It reads at most one past the limit."""
        self.check(len(found := list(islice(events, self.events + 1))))
        return found

    def check(self, events: int, copied_bytes: int = 0) -> None:
        if events > self.events:
            raise TooMuch(f"the body holds over {self.events:,} events")
        if copied_bytes > self.copied_bytes:
            raise TooMuch(
                f"the events would repeat over {self.copied_bytes >> 20} MiB of headers "
                "and other text that they share"
            )
