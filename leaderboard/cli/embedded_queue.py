"""A stand-in for redis-server, for one person's machine: `python -m leaderboard.cli.embedded_queue SOCKET`."""

import contextlib
import itertools
import os
import socket
import sys
from typing import Any

from fakeredis import TcpFakeServer


class EmbeddedQueue(TcpFakeServer):
    """On a Unix socket, so that the folder's permissions stand in for the password that it lacks."""

    address_family = socket.AF_UNIX
    request_queue_size = 128
    numbers = itertools.count()

    def get_request(self) -> tuple[socket.socket, Any]:
        # fakeredis tells clients apart by their addresses, and those of Unix sockets are all empty.
        connection, _ = self.socket.accept()
        # It also makes the descriptor non-blocking behind Python's back, which would cut a long reply short.
        return Patient(fileno=connection.detach()), ("local", next(self.numbers))


class Patient(socket.socket):
    def sendall(self, data: Any, flags: int = 0) -> None:
        os.set_blocking(self.fileno(), True)
        try:
            super().sendall(data, flags)
        finally:
            os.set_blocking(self.fileno(), False)

    def getsockname(self) -> tuple[str, int]:
        return "local", 0

    getpeername = getsockname


if __name__ == "__main__":
    with contextlib.suppress(FileNotFoundError):
        os.unlink(sys.argv[1])
    EmbeddedQueue(sys.argv[1]).serve_forever()  # type: ignore[arg-type]
