"""From a request to its events, with no I/O: handshakes, authentication, splitting, redaction."""

from receiver.sender.messages import Reply, Request, TooLarge, Unauthenticated
from receiver.sender.reader import GENERATED_ID_PREFIX, EventReader
from receiver.sender.sender import Sender
from receiver.sender.starter import starter_section

__all__ = [
    "GENERATED_ID_PREFIX",
    "EventReader",
    "Reply",
    "Request",
    "Sender",
    "TooLarge",
    "Unauthenticated",
    "starter_section",
]
