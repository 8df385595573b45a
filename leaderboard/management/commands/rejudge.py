from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import transaction

from leaderboard.models import Board, Run


class Command(BaseCommand):
    help = "Judge the backends that rank on one board again on another, behind new uploads."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("old", help="the slug of the board whose backends to take")
        parser.add_argument("new", help="the slug of the board to judge them on; it exists once a worker has joined")

    def handle(self, old: str, new: str, **options: Any) -> None:
        source, target = board(old), board(new)
        if not target.is_current:
            raise CommandError(f"{new} has another suite or protocol than this version of opboard.")
        # What is there already stays as it is, so the command can be repeated, and brings back nothing withdrawn.
        there = Run.objects.filter(board=target, private=False).exclude(status="failed")
        there = there.exclude(status="cancelled", withdrawn=False)
        count = 0
        with transaction.atomic():
            known = set(there.values_list("owner", "backend__slug"))
            for run in Run.objects.ranked().filter(board=source).select_related("backend").order_by("pk"):
                if (run.owner_id, run.backend.slug) not in known:
                    run.again(target, background=True)
                    count += 1
        self.stdout.write(f"Queued {count} backends for {target}.")


def board(slug: str) -> Board:
    if found := Board.objects.filter(slug=slug).first():
        return found
    listed = "".join(f"\n  {board.slug}  ({board})" for board in Board.objects.order_by("pk"))
    raise CommandError(f"There is no board {slug!r}. The boards are:{listed or ' none yet'}")
