"""A disk that really fills: the site's data lies on a small file system that only it has mounted."""

import contextlib
import subprocess

import pytest

from harness.errors import HarnessError
from leaderboard.cli.serve import OPBOARD
from tests.leaderboard.stack import BRISK, RedisServer, Stack, until
from tests.toy import OPS, toy_backend

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("data", "worker"):
        (folder / name).mkdir()
    mounts = "mount -t tmpfs -o size=32m none data && mount -t tmpfs -o size=80m none worker"
    own_mounts = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    if subprocess.run(["env", *own_mounts, "true"], cwd=folder).returncode:
        pytest.skip("needs user namespaces")
    with RedisServer() as redis, Stack(folder, redis=redis, opboard=[*own_mounts, *OPBOARD], **BRISK) as site:
        site.toy_worker(TMPDIR=str(site.as_seen(folder / "worker")))
        site.worker(state="idle")
        yield site


@contextlib.contextmanager
def full(folder):
    with pytest.raises(OSError, match="No space left"), open(folder / "ballast", "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 20))
    try:
        yield
    finally:
        (folder / "ballast").unlink()


def start(site, gate):
    run_id = site.client.submit(toy_backend(gate.parent.name, tanh=f"wait {gate}"))["id"]
    site.wait(run_id, status="running", ops_done=len(OPS) - 1)
    return run_id


def test_the_sites_disk(site, tmp_path):
    run_id = start(site, tmp_path / "gate")
    with full(site.as_seen(site.data)):
        with pytest.raises(HarnessError, match="503: the site could not store the upload"):
            site.client.submit(toy_backend("refused"))
        (tmp_path / "gate").touch()
        assert until(lambda: site.client.get(f"/runs/{run_id}")["reason"])
        assert site.client.get(f"/runs/{run_id}")["status"] in ("queued", "running")
    site.published(run_id)
    assert "refused" not in [run["backend"] for run in site.client.get("/me/runs")["items"]]
    for kind in ("sources", "artifacts"):
        assert len(list(site.as_seen(site.data).glob(f"files/{kind}/*"))) == len(site.client.get("/runs")["items"])


def test_a_workers_disk(site, tmp_path):
    run_id = start(site, tmp_path / "gate")
    with full(site.as_seen(site.folder / "worker")):
        assert "its disk is full" in site.wait(run_id, status="queued")["reason"]
        (tmp_path / "gate").touch()
    assert all(result.verified for result in site.published(run_id).run.results)
