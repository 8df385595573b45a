from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from harness.errors import InputError
from leaderboard.backup import write_backup


class Command(BaseCommand):
    help = "Save the database and every source and artifact in one zip, while the site runs. Private keys stay out."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path, metavar="BACKUP.zip")

    def handle(self, path: Path, **options: Any) -> None:
        if path.exists() or not path.parent.is_dir():
            raise CommandError(f"Give a new file in a folder that exists, not {path}.")
        try:
            missing = write_backup(path)
        except (InputError, OSError, DatabaseError) as error:
            raise CommandError(f"No backup was made: {error}") from None
        if missing:
            raise CommandError(f"Saved {path} without these files, which the storage lacks: {', '.join(missing[:20])}")
        self.stdout.write(f"Saved {path}.")
