import hashlib
import io
import uuid
import zipfile
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

from django.core.files.base import ContentFile
from django.db import models
from django.db.models.fields.files import FieldFile
from django.urls import reverse
from django.utils import timezone

from harness.backend import Backend as Source
from leaderboard import text

LICENCES = (
    "MIT",
    "Apache-2.0",
    "BSD-3-Clause",
    "BSD-2-Clause",
    "ISC",
    "MPL-2.0",
    "LGPL-3.0",
    "GPL-3.0",
    "CC0-1.0",
    "Unlicense",
)


class BackendManager(models.Manager["Backend"]):
    def store(self, owner_id: int, source: Source, name: str, licence: str) -> "Backend":
        """Call this in a transaction. The file is written last, so that a refusal leaves none behind."""
        name = text.line(name, 80) or "unnamed"
        backend = self.create(
            owner_id=owner_id,
            name=name,
            slug=text.slug(name),
            hash=source.hash,
            licence=text.line(licence, 40),
            languages=[name for name, _ in Counter(k.language for k in source.kernels.values()).most_common()],
            author=text.line(source.meta.author, 120),
            model=text.line(source.meta.model, 80),
            attempts=source.meta.attempts,
            correct_by_attempt=source.meta.correct_by_attempt(),
            problems=[text.line(str(problem), 500) for problem in source.problems],
        )
        digests = {path: hashlib.sha256(content.strip()).hexdigest() for path, content in source.files.items()}
        Kernel.objects.bulk_create(
            Kernel(
                backend=backend,
                op=kernel.op,
                path=kernel.path,
                fingerprint=fingerprint(digests[path] for path in (kernel.path, *kernel.helpers)),
                language=kernel.language,
                lines=kernel.lines,
                helpers=list(kernel.helpers),
            )
            for kernel in source.kernels.values()
        )
        save_zip(backend.source, "sources", source.to_zip())
        backend.save(update_fields=["source"])
        return backend


def fingerprint(digests: Iterable[str]) -> str:
    """Of contents alone, so that renaming a file does not make a new kernel."""
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def save_zip(field: FieldFile, folder: str, content: bytes) -> None:
    name = f"{folder}/{uuid.uuid4().hex}.zip"
    try:
        field.save(name, ContentFile(content), save=False)
    except OSError:
        field.storage.delete(name)  # a full disk leaves the start of the file
        raise


class Backend(models.Model):
    """One upload. Uploads with one owner and name are versions of each other."""

    owner = models.ForeignKey("User", models.PROTECT, related_name="backends")
    name = models.CharField(max_length=80)
    slug = models.CharField(max_length=100, db_index=True)
    hash = models.CharField(max_length=64, db_index=True)
    licence = models.CharField(max_length=40)
    uploaded = models.DateTimeField(default=timezone.now)
    source = models.FileField(blank=True)  # the clean zip; empty once purged
    languages = models.JSONField(default=list)  # the commonest first
    # As stated by the submitter.
    author = models.CharField(max_length=120, blank=True)
    model = models.CharField(max_length=80, blank=True)
    attempts = models.PositiveIntegerField(null=True)
    correct_by_attempt = models.JSONField(default=list)
    problems = models.JSONField(default=list)

    objects: ClassVar[BackendManager] = BackendManager()

    def get_absolute_url(self) -> str:
        return reverse("backend", args=[self.owner.username, self.slug])

    def zip(self) -> bytes:
        with self.source.storage.open(self.source.name or "") as file:
            return bytes(file.read())

    def archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.zip()))

    def files(self, paths: Iterable[str]) -> dict[str, bytes]:
        with self.archive() as archive:
            return {path: archive.read(path) for path in paths}

    def purge(self) -> None:
        self.kernels.all().delete()
        self.source.delete(save=False)
        self.author, self.model, self.correct_by_attempt, self.problems = "", "", [], []
        self.save()


class Kernel(models.Model):
    backend = models.ForeignKey(Backend, models.CASCADE, related_name="kernels", db_index=False)
    op = models.CharField(max_length=120)
    path = models.TextField()
    fingerprint = models.CharField(max_length=64, db_index=True)
    language = models.CharField(max_length=20)
    lines = models.PositiveIntegerField()
    helpers = models.JSONField(default=list)
    # Kept by `ranking`: the first public run of this same kernel, where that is somebody else's.
    copy_of = models.ForeignKey("Run", models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["backend", "op"], name="kernel_once"),)

    @property
    def paths(self) -> list[str]:
        return [self.path, *self.helpers]
