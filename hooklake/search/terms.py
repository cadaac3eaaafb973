"""What a search asks, and what it finds. These pass between processes, and need no Arrow."""

from datetime import datetime

from msgspec import Struct, field

from hooklake.shared.event import Event
from hooklake.shared.format.window import BEGINNING


class Query(Struct, frozen=True):
    text: str = ""
    """An id, a type or a key. Every event matches if it is empty."""
    since: datetime = BEGINNING
    before: datetime | None = None
    before_id: str = ""
    """Events that arrived exactly at `before` match too, if their id is less than this."""


class Coverage(Struct):
    """What a search has left out."""

    searched_back_to: datetime | None = None
    """If it ran out of time, it has not seen all that arrived at this time or before."""
    unreadable: list[str] = field(default_factory=list)


class Listed(Struct):
    received_at: datetime
    event_id: str
    event_type: str | None
    key: str | None
    problem: str | None


class Listing(Struct):
    events: list[Listed]
    older: Query | None
    """The query for the next page, if there may be one."""
    coverage: Coverage


class Content(Struct):
    title: str
    text: str
    is_cut_short: bool


class StoredDelivery(Struct):
    event: Event
    window_start: datetime
    is_compacted: bool
    is_hidden: bool
    differs: bool
    """Whether its content is not that of the first delivery that the view shows."""
    content: Content | None = None
    """Only the main delivery has this, and those that differ."""

    @property
    def standing(self) -> str:
        shown = "hidden as a retry" if self.is_hidden else "shown"
        return f"{shown}, with other content" if self.differs else shown


class EventHistory(Struct):
    """The deliveries of one id, oldest first."""

    deliveries: list[StoredDelivery]
    omitted: int
    coverage: Coverage

    @property
    def main(self) -> StoredDelivery:
        return min(self.deliveries, key=lambda delivery: delivery.is_hidden)
