"""The keys that check and make signatures. `cryptography` loads only for the schemes it serves."""

import hashlib
import hmac
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hooklake.shared.config.auth import Auth
from hooklake.shared.errors import InputError


class SharedKey:
    def __init__(self, auth: Auth, material: bytes) -> None:
        self.material = material
        self._keyed = hmac.new(material, digestmod=auth.algorithm)

    def accepts(self, message: bytes, signatures: Sequence[bytes]) -> bool:
        expected = self.sign(message, None)
        for signature in signatures:  # noqa: SIM110 (quicker than any(), on every request)
            if hmac.compare_digest(expected, signature):
                return True
        return False

    def sign(self, message: bytes, private_key: str | None) -> bytes:
        mac = self._keyed.copy()
        mac.update(message)
        return mac.digest()


class PublicKey:
    """An ECDSA or Ed25519 key, given as PEM, or as DER or raw bytes in base64 or hex."""

    def __init__(self, auth: Auth, text: str) -> None:
        from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec, ed25519

        self._auth = auth
        self._invalid = InvalidSignature
        self.material = _decoded(auth, text)
        self._key: Any
        try:
            if len(self.material) == 32:
                self._key = ed25519.Ed25519PublicKey.from_public_bytes(self.material)
            else:
                self._key = serialization.load_der_public_key(self.material)
        except UnsupportedAlgorithm:
            raise ValueError("an unknown kind of key") from None
        is_ecdsa = auth.type == "ecdsa"
        kind = ec.EllipticCurvePublicKey if is_ecdsa else ed25519.Ed25519PublicKey
        if not isinstance(self._key, kind):
            raise ValueError("a key of another scheme")
        self._method = [ec.ECDSA(getattr(hashes, auth.algorithm.upper())())] if is_ecdsa else []

    def accepts(self, message: bytes, signatures: Sequence[bytes]) -> bool:
        message = self._prepared(message)
        for signature in signatures:
            with suppress(self._invalid):
                self._key.verify(signature, message, *self._method)
                return True
        return False

    def sign(self, message: bytes, private_key: str | None) -> bytes:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.asymmetric import ed25519

        if not private_key:
            raise InputError("this sender signs with a private key: give the one for its secret")
        private: Any
        try:
            material = _decoded(self._auth, private_key.strip().removeprefix("whsk_"))
            if len(material) in (32, 64):
                private = ed25519.Ed25519PrivateKey.from_private_bytes(material[:32])
            else:
                private = serialization.load_der_private_key(material, None)
        except ValueError, TypeError:
            raise InputError("cannot read the private key: give it as unencrypted PEM") from None
        if isinstance(private, ed25519.Ed25519PrivateKey) == bool(self._method):
            raise InputError(f"the private key is not an {self._auth.type} key")
        signature: bytes = private.sign(self._prepared(message), *self._method)
        return signature

    def _prepared(self, message: bytes) -> bytes:
        return (
            hashlib.new(self._auth.algorithm, message).digest() if self._auth.prehash else message
        )


type Key = SharedKey | PublicKey


def keys_from(auth: Auth, secret: str) -> list[Key]:
    """The keys that a secret can stand for under a scheme: none, if it is not of that kind."""
    text = secret.removeprefix(auth.key_prefix)
    keys: list[Key] = []
    with suppress(ValueError):
        if auth.is_asymmetric:
            keys.append(PublicKey(auth, text))
        elif auth.key_encoding != "text" and (material := _decoded(auth, text)):
            keys.append(SharedKey(auth, material))
    # Without its prefix, some senders decode a secret and others take it as it is.
    lacks_prefix = auth.key_prefix and text == secret
    if not auth.is_asymmetric and (auth.key_encoding == "text" or lacks_prefix) and text:
        keys.append(SharedKey(auth, text.encode("utf-8", "surrogateescape")))
    return keys


def _decoded(auth: Auth, text: str) -> bytes:
    if auth.key_encoding == "hex" and not text.startswith("-----"):
        return bytes.fromhex(text)
    bare = "".join(line.strip() for line in text.splitlines() if not line.startswith("-----"))
    bare = bare.rstrip("=")
    return b64decode(bare + "=" * (-len(bare) % 4), validate=True)
