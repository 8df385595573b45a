from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from harness.errors import InputError
from leaderboard.backup import restore_backup


class Command(BaseCommand):
    help = "Fill an empty database and its storage from a backup. Runs that were unfinished then go on."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("path", type=Path, metavar="BACKUP.zip")

    def handle(self, path: Path, **options: Any) -> None:
        try:
            restore_backup(path)
        except (InputError, OSError, DatabaseError) as error:
            raise CommandError(f"Nothing was restored: {error}") from None
        self.stdout.write(f"Restored {path}.")
