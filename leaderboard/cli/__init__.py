"""`opboard`: the harness's commands, and the site's. Each sets Django up itself, if it needs it."""

from harness.cli import build_app, run
from leaderboard.cli import manage, serve, submit


def main() -> None:
    app = build_app()
    app.command("serve")(serve.command)
    app.command("submit")(submit.command)
    app.command("manage", context_settings=manage.PASS_THROUGH, add_help_option=False)(manage.command)
    run(app)
