"""The ways of proving a request: a signature, or the secret itself."""

import hmac
from base64 import b64encode, urlsafe_b64encode
from binascii import a2b_base64, a2b_hex
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from hooklake.receiver.sender.delivery import Delivery, lookup
from hooklake.receiver.sender.keys import Key, keys_from
from hooklake.receiver.sender.messages import Unauthenticated, wire_bytes
from hooklake.receiver.sender.signed_text import signed_text, url_spellings
from hooklake.shared.config import Source
from hooklake.shared.config.auth import Auth
from hooklake.shared.config.terms import parse_choice
from hooklake.shared.errors import ConfigError, Unreadable
from hooklake.shared.jsonpath import parse_path
from hooklake.shared.payload.document import PathExtractor, Splitter
from hooklake.shared.payload.limits import Limits
from hooklake.shared.payload.times import EPOCH, parse_time

# Checking a signature can be costly, and a sender has one for each live secret.
MAX_PROOFS = 8

ENCODERS: dict[str, Callable[[bytes], str]] = {
    "hex": bytes.hex,
    "base64": lambda raw: b64encode(raw).decode(),
    "base64url": lambda raw: urlsafe_b64encode(raw).decode().rstrip("="),
}


class Absent(Unauthenticated):
    """The request does not try this scheme, though it may try another."""


class Proof(NamedTuple):
    secret: int
    """Its position among the source's secrets."""
    key: Key | None = None


def is_among(given: str, secrets: Sequence[str]) -> bool:
    """Compares hashes, so that the time taken tells nothing of a secret, not even its length."""
    digest = sha256(wire_bytes(given)).digest()
    return any(hmac.compare_digest(digest, sha256(wire_bytes(s)).digest()) for s in secrets)


class Scheme:
    def __init__(self, auth: Auth) -> None:
        self.auth = auth
        self.places = tuple(auth.proof_terms)
        self._find = lookup(self.places)
        self._headers = [term.name for term in self.places if term.kind == "header"]

    def verify(self, delivery: Delivery, now: float) -> Proof:
        """Raises Unauthenticated."""
        raise NotImplementedError

    def _items(self, delivery: Delivery) -> list[str]:
        """What stands in the proof's place: several things, if it is a list or is repeated."""
        items: list[str] = []
        for name in self._headers:
            items += delivery.request.headers.getall(name, ())
        if len(self._headers) < len(self.places):
            items += filter(None, [self._find(delivery)])
        if not items:
            raise Absent(f"{self.auth.place} is missing")
        if separator := self.auth.separator:
            return [item.strip() for item in separator.join(items).split(separator)]
        return items


class Token(Scheme):
    def __init__(self, auth: Auth, secrets: Mapping[int, str], split: str | None) -> None:
        super().__init__(auth)
        if auth.type == "basic":
            secrets = {at: b64encode(wire_bytes(each)).decode() for at, each in secrets.items()}
        self.tokens = list(secrets.values())
        self._proofs = {token: Proof(at) for at, token in secrets.items()}
        # In a batch, each event carries the token.
        self.splitter = None
        if split and (place := self.places[0]).kind == "$":
            self.splitter = Splitter(parse_path(split))
            self._extractor = PathExtractor([place.path])
            in_first = place._replace(path=(*self.splitter.path, 0, *place.path))
            self._find = lookup((in_first, *self.places))

    def verify(self, delivery: Delivery, now: float) -> Proof:
        prefix = self.auth.prefix.lower()
        items = [item for item in self._items(delivery) if item.lower().startswith(prefix)]
        offered = [item[len(prefix) :] for item in items[:MAX_PROOFS]]
        matched = next((token for token in self.tokens if is_among(token, offered)), None)
        if matched is None:
            raise Unauthenticated(f"{self.auth.place} does not hold the source's secret")
        if self.splitter:
            try:
                events = self.splitter.split(delivery.text(), Limits()) or []
            except Unreadable as error:
                raise Unauthenticated(str(error)) from None
            given = (self._extractor.extract(event)[0] for event in events)
            if not all(token and is_among(str(token), self.tokens) for token in given):
                raise Unauthenticated(
                    f"an event of the batch lacks the secret at {self.auth.place}"
                )
        return self._proofs[matched]


class Signature(Scheme):
    def __init__(self, auth: Auth, secrets: Mapping[int, str], endpoint_id: str | None) -> None:
        super().__init__(auth)
        self._proofs = {
            key: Proof(at, key) for at in secrets for key in keys_from(auth, secrets[at])
        }
        self.keys = list(self._proofs)
        self.text = signed_text(auth, endpoint_id)
        self.encode = ENCODERS[auth.encoding]
        self.stamp_places = parse_choice(auth.timestamp) if auth.timestamp else ()
        self._decode = a2b_hex if auth.encoding == "hex" else self._from_base64
        self._signs_url = auth.signs("url", "decoded_url")
        in_list = self.stamp_places and self.stamp_places[0].kind == "item"
        self._find_stamp = lookup(self.stamp_places) if auth.timestamp and not in_list else None

    def verify(self, delivery: Delivery, now: float) -> Proof:
        items, prefix = self._items(delivery), self.auth.prefix
        signatures = []
        for item in items:
            if item.startswith(prefix):
                try:
                    signatures.append(self._decode(item[len(prefix) :]))
                except ValueError:
                    continue
        if not signatures:
            raise Absent(f"{self.auth.place} holds no {prefix}<{self.auth.encoding}> signature")
        stamp = self._stamp(delivery, items) if self.stamp_places else ""
        url = delivery.request.url
        for spelling in url_spellings(url) if self._signs_url else (url,):
            message = self.text(delivery, stamp, spelling)
            for key in self.keys:
                if key.accepts(message, signatures[:MAX_PROOFS]):
                    if stamp:
                        self._check_age(stamp, now)
                    return self._proofs[key]
        suspects = "the secret and receiver.public_url" if self._signs_url else "the secret"
        raise Unauthenticated(f"the signature does not match: check {suspects}")

    def _from_base64(self, text: str) -> bytes:
        raw = a2b_base64(text.replace("-", "+").replace("_", "/") + "==")
        if self.encode(raw).rstrip("=") != text.rstrip("="):
            raise ValueError("not the one way to write these bytes")
        return raw

    def _stamp(self, delivery: Delivery, items: list[str]) -> str:
        if self._find_stamp:
            stamp = self._find_stamp(delivery)
        else:
            name = self.stamp_places[0].name
            stamp = next((item[len(name) :] for item in items if item.startswith(name)), None)
        if not stamp:
            raise Unauthenticated(f"the timestamp at {self.auth.timestamp} is missing")
        return stamp

    def _check_age(self, stamp: str, now: float) -> None:
        if not (time := parse_time(stamp)):
            raise Unauthenticated(f"the timestamp at {self.auth.timestamp} is not a time")
        age = now - (time - EPOCH).total_seconds()
        if abs(age) > self.auth.tolerance.total_seconds():
            raise Unauthenticated(
                f"stale timestamp, {abs(age):.0f} s {'behind' if age > 0 else 'ahead of'} this "
                "machine's clock: check the clock, or raise auth.tolerance"
            )


def schemes_of(source: Source) -> list[Scheme]:
    """The schemes that the source has a secret for. There are none if its auth is `none`."""
    if source.auth[0].type == "none":
        return []
    secrets = [secret.reveal() for secret in source.secret]
    if not secrets:
        raise ConfigError('it has no secret: add secret = { env = "NAME" }')
    schemes: list[Scheme] = []
    used: set[str] = set()
    for auth in source.auth:
        if auth.signs("endpoint_id") and not source.endpoint_id:
            continue
        own = {at: each for at, each in enumerate(secrets) if _belongs(each, auth, source.auth)}
        if auth.is_signature:
            own = {at: each for at, each in own.items() if keys_from(auth, each)}
            scheme: Scheme = Signature(auth, own, source.endpoint_id)
        else:
            own = {at: each for at, each in own.items() if auth.type == "token" or ":" in each}
            scheme = Token(auth, own, source.split)
        if own:
            schemes.append(scheme)
            used.update(own.values())
    if not used.issuperset(secrets):
        forms = dict.fromkeys(map(_secret_form, source.auth))
        raise ConfigError(f"a secret cannot be used: give {' or '.join(forms)}")
    return schemes


def _belongs(secret: str, auth: Auth, schemes: Sequence[Auth]) -> bool:
    """A prefix ties a secret to its schemes. Above all, a public key is never a shared one."""
    if auth.key_prefix and secret.startswith(auth.key_prefix):
        return True
    if any(other.key_prefix and secret.startswith(other.key_prefix) for other in schemes):
        return False
    if auth.is_asymmetric:
        return not auth.key_prefix or all(other.is_asymmetric for other in schemes)
    public = (other for other in schemes if other.is_asymmetric and not other.key_prefix)
    return not secret.startswith("whpk_") and not any(keys_from(other, secret) for other in public)


def _secret_form(auth: Auth) -> str:
    if auth.type == "basic":
        return "user:password"
    form = f"the {auth.type} public key" if auth.is_asymmetric else auth.key_encoding
    return f"{form} after {auth.key_prefix}" if auth.key_prefix else form
