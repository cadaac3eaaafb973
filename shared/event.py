"""An event, as the receiver hands it to the store."""

from collections.abc import Sequence
from datetime import datetime
from sys import getsizeof

import msgspec

# The most that a payload may take. Trino fails on a line over 100 MB, and escaping a payload
# into its line at most doubles it.
MAX_PAYLOAD_BYTES = 32 * 2**20
# A larger body is stored as a blob.
MAX_INLINE_BYTES = 64 * 2**10
# Every event that `hooklake send` makes up starts with this.
TEST_EVENT_START = '{"message": "A test event from Hooklake"'
EVENT_OVERHEAD_BYTES = 350
HEADER_OVERHEAD_BYTES = 16


class Body(msgspec.Struct, omit_defaults=True, gc=False):
    """Bytes that `payload` cannot hold, in the fields of Parquet's FILE.

    They start out `inline`. Writing a segment moves large ones to a blob.
    """

    uri: str | None = None
    offset: int | None = None
    size: int | None = None
    content_type: str | None = None
    checksum: str | None = None
    inline: bytes | None = None


class Event(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    """One line of a segment. The tables and views take their columns from these fields.

    Times are UTC without a zone, and all text is valid Unicode.
    """

    event_id: str
    event_type: str | None = None
    key: str | None = None
    received_at: datetime
    event_time: datetime
    payload: str | None = None
    headers: dict[str, str] | None = None
    body: Body | None = None
    problem: str | None = None
    line: int = -1  # The position in the segment, which is set when that is written.

    @property
    def needs_blob(self) -> bool:
        return self.body is not None and len(self.body.inline or b"") > MAX_INLINE_BYTES


def headers_size(headers: dict[str, str] | None) -> int:
    """What the headers add to each line that holds them."""
    if not headers:
        return 0
    return len(msgspec.json.encode(headers)) + HEADER_OVERHEAD_BYTES * len(headers)


def size_of(events: Sequence[Event]) -> int:
    """About how much memory the events take, or their lines."""
    size, headers, overhead = 0, None, EVENT_OVERHEAD_BYTES
    for event in events:
        if event.headers is not headers:  # The events of one request share theirs.
            headers = event.headers
            overhead = EVENT_OVERHEAD_BYTES + headers_size(headers)
        size += overhead + getsizeof(event.payload) + len(event.event_id)
        size += len(event.event_type or "") + len(event.key or "")
        if event.body:
            size += len(event.body.inline or b"")
    return size
