"""A key that stays on the receiver's disk, so that whoever reads the bucket does not have it."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from hooklake.shared.errors import Damaged

FILE_NAME = ".quarantine-key"
KEY_BYTES, NONCE_BYTES = 32, 12


class LocalKey:
    def __init__(self, material: bytes) -> None:
        # Imported here, since few receivers need it.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.id = sha256(material).hexdigest()[:16]
        self._cipher = AESGCM(material)

    @classmethod
    def find(cls, directory: Path) -> Self | None:
        path = directory / FILE_NAME
        return cls(sha256(path.read_bytes()).digest()) if path.exists() else None

    @classmethod
    def find_or_create(cls, directory: Path) -> Self:
        while not (key := cls.find(directory)):
            directory.mkdir(parents=True, exist_ok=True)
            # Only its owner can read this file. Of workers that race, the first to link it wins.
            with NamedTemporaryFile(dir=directory, buffering=0) as file, suppress(FileExistsError):
                file.write(os.urandom(KEY_BYTES))
                os.fsync(file.fileno())
                os.link(file.name, directory / FILE_NAME)
        return key

    def encrypt(self, content: bytes) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, None)

    def decrypt(self, content: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(content[:NONCE_BYTES], content[NONCE_BYTES:], None)
        except InvalidTag:
            raise Damaged("an encrypted request has been altered") from None
