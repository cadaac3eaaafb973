"""An event's payload or body, as text for people to read."""

import msgspec

from hooklake.output import format_size
from hooklake.search.terms import Content
from hooklake.shared.event import Event
from hooklake.shared.format.blob import read_body
from hooklake.shared.format.log import SourceLog
from hooklake.shared.payload.document import MAX_DEPTH

INDENT = 2
MAX_INDENTED_BYTES = 64 * 2**20


async def content_of(log: SourceLog, event: Event, room: int) -> Content:
    """Up to `room` characters of it. Raises Damaged if its blob cannot be read."""
    title, text = "Payload", _indented(event.payload or "")
    if body := event.body:
        size = format_size(body.size or len(body.inline or b""))
        about = f"{size} of {body.content_type or 'no stated type'}"
        if event.payload is None:
            data = await read_body(log, body) if room else b"..."
            title, text = f"Body: {about}", data[: 4 * room + 1].decode(errors="backslashreplace")
        else:
            title = f"Payload, which came with a body: {about}"
    return Content(title, text[:room], is_cut_short=len(text) > room)


def _indented(payload: str) -> str:
    """Every value stays spelled as it was sent."""
    containers = payload.count("[") + payload.count("{")
    lines = payload.count(",") + 2 * containers
    if lines * min(containers, MAX_DEPTH) * INDENT > MAX_INDENTED_BYTES:
        return payload
    try:
        return msgspec.json.format(payload, indent=INDENT)
    except msgspec.DecodeError:  # It refuses half of a surrogate pair, which a payload may have.
        return payload
