from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser

from leaderboard.models import User


class Command(BaseCommand):
    help = "Let a user moderate, and upload without a quota. They must have signed in once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")
        parser.add_argument("--remove", action="store_true", help="make them an ordinary user again")

    def handle(self, username: str, remove: bool, **options: Any) -> None:
        if not User.objects.filter(username=username).update(is_staff=not remove):
            raise CommandError(f"There is no user {username!r}.")
        self.stdout.write(f"{username} is {'no longer' if remove else 'now'} staff.")
