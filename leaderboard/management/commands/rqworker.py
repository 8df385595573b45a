from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser


class Command(BaseCommand):
    help = "Not for this site: use `opboard worker`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("queues", nargs="*")

    def handle(self, **options: Any) -> None:
        raise CommandError(
            "django-rq's worker would run whatever a job names, with the database and the signing key at hand. "
            "Use `opboard worker --redis URL` to judge, and `manage.py publisher` to publish."
        )
