import os
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import models
from django.utils import timezone

from harness.artifact.signing import Key, key_id, public_hex

OURS = "this site"


def write_private(path: Path, content: bytes) -> None:
    """Whole or not at all, and for its owner's eyes only."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with open(os.open(f"{folder}/draft", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(f"{folder}/draft", path)


class PublicKeyManager(models.Manager["PublicKey"]):
    def listing(self) -> dict[str, Any]:
        rows = self.order_by("-created", "-pk")
        keys = [Key.model_validate(row, from_attributes=True).model_dump(mode="json") for row in rows]
        return {"keys": [{"id": key_id(key["public_key"]), **key} for key in keys]}

    def signing_key(self) -> Ed25519PrivateKey:
        """Read anew each time, so that a rotation needs no restart. Only the publisher needs the file."""
        if not settings.SIGNING_KEY_FILE.exists():
            return self.rotate()
        try:
            key = serialization.load_pem_private_key(settings.SIGNING_KEY_FILE.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise OSError(f"{settings.SIGNING_KEY_FILE} holds no unencrypted Ed25519 key in PEM form")
        return self.rotate() if self._adopt(key).revoked else key

    def rotate(self) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        write_private(settings.SIGNING_KEY_FILE, pem)
        self._adopt(key)
        return key

    def _adopt(self, key: Ed25519PrivateKey) -> "PublicKey":
        row, new = self.get_or_create(public_key=public_hex(key), defaults={"holder": OURS})
        if new:
            self.filter(holder=OURS, retired=None).exclude(pk=row.pk).update(retired=timezone.now())
        return row


class PublicKey(models.Model):
    """Every key that signed an artifact of this site. Rows stay for ever, so that old artifacts verify."""

    public_key = models.CharField(max_length=64, unique=True)
    holder = models.CharField(max_length=200)  # this site, or where imported artifacts came from
    created = models.DateTimeField(default=timezone.now)
    retired = models.DateTimeField(null=True)
    revoked = models.DateTimeField(null=True)

    objects: ClassVar[PublicKeyManager] = PublicKeyManager()
