import zipfile

import pytest

from tests.leaderboard.stack import BRISK, Stack
from tests.toy import toy_backend

pytestmark = [pytest.mark.stack, pytest.mark.database]


def test_a_backup_taken_in_the_middle_of_a_run_restores_to_a_site_that_goes_on(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    backup = tmp_path / "backup.zip"
    with Stack(tmp_path / "old", **BRISK) as old:
        old.toy_worker()
        board = old.board()
        done = old.client.submit(toy_backend("naïve, done", exp="verdict wrong"))["id"]
        old.published(done)
        pages = [f"/boards/{board}/leaderboard?track=f32", f"/runs/{done}/results/exp.default/f32", "/runs"]
        before = [old.client.get(page) for page in pages], old.client.artifact(done)
        midway = old.client.submit(toy_backend("midway", relu=f"wait {tmp_path}/gate"))["id"]
        old.wait(midway, ops_done=3)
        assert old.run("manage", "backup", backup).returncode == 0
        assert "not empty" in old.run("manage", "restore", backup).stderr
    assert backup.stat().st_mode & 0o077 == 0
    with zipfile.ZipFile(backup) as archive:
        assert not any(b"PRIVATE KEY" in archive.read(name) for name in archive.namelist())

    new = Stack(tmp_path / "new", **BRISK)
    (tmp_path / "cut.zip").write_bytes(backup.read_bytes()[:-100])
    assert "not a whole backup" in new.run("manage", "restore", tmp_path / "cut.zip").stderr
    restored = new.run("manage", "restore", backup)
    assert restored.returncode == 0, restored.stderr
    with new:
        new.client.http.headers["Authorization"] = f"Bearer {old.token}"
        assert ([new.client.get(page) for page in pages], new.client.artifact(done)) == before
        new.published(done)  # against the old public key, though the private one is gone
        (tmp_path / "gate").touch()
        new.toy_worker()
        new.published(midway)
        assert new.client.submit(toy_backend("later"))["id"] > midway
