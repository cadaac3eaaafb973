"""The part of a request that is kept: what its signature covers, and what its events need."""

from typing import Self

import msgspec
from multidict import CIMultiDict

from hooklake.receiver.quarantine.local_key import LocalKey
from hooklake.receiver.sender.messages import Request, called_url, wire_bytes
from hooklake.shared.config import Source
from hooklake.shared.config.terms import parse_choice, terms_of
from hooklake.shared.errors import Damaged
from hooklake.shared.format.quarantine import Record
from hooklake.shared.payload.redaction import BodyRedactor


class KeptRequest(msgspec.Struct, array_like=True, gc=False):
    """In bytes, since a header or URL need not be UTF-8."""

    method: str
    target: bytes
    """The path and the query, or nothing if neither is needed."""
    headers: list[tuple[bytes, bytes]]
    body: bytes

    @property
    def size(self) -> int:
        return len(self.target) + len(self.body) + sum(len(a) + len(b) for a, b in self.headers)

    def record(self, arrived_at: float, key: LocalKey | None) -> Record:
        content = msgspec.msgpack.encode(self)
        return (
            Record(arrived_at, key.encrypt(content), key.id) if key else Record(arrived_at, content)
        )

    @classmethod
    def of(cls, record: Record, key: LocalKey | None) -> Self | None:
        """None if it is encrypted with another key, or cannot be read."""
        if record.key_id and not (key and key.id == record.key_id):
            return None
        try:
            content = key.decrypt(record.request) if key and record.key_id else record.request
            return msgspec.msgpack.decode(content, type=cls)
        except Damaged, msgspec.DecodeError, UnicodeError:
            return None

    def request(self, public_url: str | None) -> Request:
        target = _text(self.target)
        headers = CIMultiDict((_text(name), _text(value)) for name, value in self.headers)
        url = called_url(public_url, headers.get("Host", ""), target)
        return Request(self.method, url, "", target.partition("?")[2], headers, self.body)


class RequestFilter:
    """Keeps only what it knows to be needed, so that no token or password comes along."""

    def __init__(self, source: Source) -> None:
        self._source = source
        signatures = [auth for auth in source.auth if auth.is_signature]
        places = [term for auth in signatures for term in auth.proof_terms]
        stamps = [parse_choice(auth.timestamp) for auth in signatures if auth.timestamp]
        signed = terms_of(*stamps, *(each for auth in signatures for each in auth.signed_choices))
        self._needs_target = source.signs_url or any(t.kind == "query" for t in places + signed)
        self._places = {term.key for term in places if term.kind == "header"}
        self._needed = {"content-type", "content-encoding", *self._places}
        self._needed |= {term.key for term in signed if term.kind == "header"}
        self._needed |= {"host"} if source.signs_url else set()
        kept = [term.key for term in source.kept_terms if term.kind == "header"]
        self._kept_names = set(kept)
        self._kept_prefixes = tuple(name[:-1] for name in kept if name.endswith("*"))
        self._redactor = BodyRedactor(source.redacted) if source.redacted else None

    def kept(self, request: Request, target: str) -> KeptRequest:
        headers = [
            (wire_bytes(name), wire_bytes(value))
            for name, value in request.headers.items()
            if self._keeps(name.lower())
        ]
        needed = target if self._needs_target or request.method == "GET" else ""
        return KeptRequest(request.method, wire_bytes(needed), headers, request.body)

    def may_hold_a_secret(self, kept: KeptRequest) -> bool:
        """A signature covers the request as it was sent, so nothing can be redacted from it."""
        names = {_text(name).lower() for name, _ in kept.headers}
        if self._redactor and ("content-encoding" in names or self._redactor.may_change(kept.body)):
            return True
        bare_targets = "", f"/hooks/{self._source.name}"
        return _text(kept.target).removesuffix("/") not in bare_targets or any(
            map(self._source.is_credential, names - self._places)
        )

    def _keeps(self, name: str) -> bool:
        is_kept = name in self._kept_names or name.startswith(self._kept_prefixes)
        return name in self._needed or (is_kept and not self._source.is_credential(name))


def _text(sent: bytes) -> str:
    return sent.decode("utf-8", "surrogateescape")
