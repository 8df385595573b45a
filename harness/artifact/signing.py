"""Ed25519 signatures, and the lists of public keys that they are checked against."""

import hashlib
from datetime import datetime
from typing import Annotated

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, Field

from harness.results import Record

# Signed with the manifest, so that a signature cannot be passed off as one of anything else.
CONTEXT = b"opboard artifact manifest\n"

PublicKeyHex = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Signature(Record):
    public_key: PublicKeyHex
    signature: str = Field(pattern=r"^[0-9a-f]{128}$")

    def covers(self, manifest: bytes) -> bool:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))
        try:
            key.verify(bytes.fromhex(self.signature), CONTEXT + manifest)
        except InvalidSignature:
            return False
        return True


class Key(BaseModel):
    public_key: PublicKeyHex
    holder: str = ""
    retired: datetime | None = None  # it signs nothing new, and what it signed still verifies
    revoked: datetime | None = None  # it leaked, so what it signed proves nothing


class KeyList(BaseModel):
    keys: list[Key]


def public_hex(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def key_id(public_key: str) -> str:
    """A short name for a key, for people. Keys are always compared whole."""
    return hashlib.sha256(bytes.fromhex(public_key)).hexdigest()[:16]


def sign(manifest: bytes, key: Ed25519PrivateKey) -> Signature:
    return Signature(public_key=public_hex(key), signature=key.sign(CONTEXT + manifest).hex())
