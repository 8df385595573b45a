"""A site's API, as the command line uses it."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx

from harness.backend import Backend
from harness.cli._text import printable
from harness.errors import HarnessError, InputError

Json = dict[str, Any]
MOST_UPLOADS = 3


class Unreachable(HarnessError):
    pass


class Client:
    def __init__(self, site: str, token: str | None, patience_s: float = 120) -> None:
        self.site, self.patience_s = site.rstrip("/"), patience_s
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("that is not a token: it has characters that no token has")
        try:
            self.http = httpx.Client(
                base_url=f"{self.site}/api/v1",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx.Timeout(120, connect=10),
                trust_env=urlsplit(site).hostname not in ("127.0.0.1", "localhost", "::1"),
            )
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError(f"{site!r} is not a site's URL: {error}") from None

    def submit(self, backend: Backend, **fields: str | bool | None) -> Json:
        """An upload whose answer was lost may have been taken, so it is looked for before it is sent again."""
        given = {name: value for name, value in fields.items() if value}
        file = (f"{backend.name}.zip", backend.to_zip(), "application/zip")
        earlier = self._json(self._get("/me/runs?size=1", patience_s=2))["items"]  # a wrong address fails quickly
        latest = max((run["id"] for run in earlier), default=0)
        for _ in range(MOST_UPLOADS):
            try:
                return self._json(self._request("POST", "/runs", data=given, files={"file": file}))
            except Unreachable as error:
                if error.__cause__ is None:  # the site itself said that it failed
                    raise
                trouble = error
            for run in self.get("/me/runs?size=200")["items"]:
                if run["id"] > latest and (run["hash"], run["purpose"]) == (backend.hash, "upload"):
                    return self.get(f"/runs/{run['id']}")
            if isinstance(trouble.__cause__, httpx.TimeoutException):  # the site may still be at it
                break
        raise Unreachable(f"{trouble}. The upload may yet arrive: your profile lists your runs")

    def get(self, path: str) -> Json:
        return self._json(self._get(path, self.patience_s))

    def follow(self, run_id: int, longest_pause_s: float = 2) -> Iterator[Json]:
        """The run, again and again until it has ended."""
        pause_s = 0.2
        while True:
            run = self.get(f"/runs/{run_id}")
            yield run
            if run["status"] not in ("queued", "running"):
                return
            time.sleep(pause_s := min(pause_s * 1.2, longest_pause_s))

    def artifact(self, run_id: int) -> bytes:
        return self._get(f"/runs/{run_id}/artifact", self.patience_s).content

    def _get(self, path: str, patience_s: float) -> httpx.Response:
        deadline = time.monotonic() + patience_s
        while True:
            try:
                return self._request("GET", path)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def _request(self, method: str, path: str, **content: Any) -> httpx.Response:
        try:
            response = self.http.request(method, path, **content)
        except httpx.HTTPError as error:
            raise Unreachable(f"no answer from {self.site}: {error}") from error
        if response.is_success:
            return response
        if response.is_redirect:
            raise InputError(f"{self.site} has moved to {printable(response.headers.get('location', ''))}")
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = response.reason_phrase
        fault = Unreachable if response.is_server_error else InputError
        raise fault(f"{self.site} answered {response.status_code}: {printable(detail[:2000])}")

    def _json(self, response: httpx.Response) -> Json:
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise InputError(f"{self.site} does not answer as an OpBoard site does") from None
