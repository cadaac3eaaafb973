"""From a request to its events, with no I/O: handshakes, authentication and splitting."""

from hooklake.receiver.sender.messages import (
    Reply,
    Request,
    TooLarge,
    Unauthenticated,
    Unsearchable,
    WrongSignature,
)
from hooklake.receiver.sender.sender import Sender

__all__ = [
    "Reply",
    "Request",
    "Sender",
    "TooLarge",
    "Unauthenticated",
    "Unsearchable",
    "WrongSignature",
]
