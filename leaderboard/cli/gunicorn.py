"""Gunicorn's settings: `gunicorn --config python:leaderboard.cli.gunicorn`."""

import os

wsgi_app = "leaderboard.wsgi:application"
workers = int(os.environ.get("WEB_CONCURRENCY") or 2)
threads = 8  # so that a slow upload or download holds up nobody else
preload_app = True
graceful_timeout = 3
loglevel = "warning"
control_socket_disable = True
