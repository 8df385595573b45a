import os

import typer

from harness.errors import InputError

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context) -> None:
    """Run a management command of the site, as `manage.py` does in a checkout."""
    from django.core.management import execute_from_command_line

    set_up_django()
    execute_from_command_line(["opboard manage", *context.args])


def set_up_django() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    os.environ["DJANGO_SETTINGS_MODULE"] = "leaderboard.settings"
    try:
        django.setup()
    except (ImproperlyConfigured, OSError, ValueError) as error:
        raise InputError(f"the site's settings cannot be used: {error}") from None
