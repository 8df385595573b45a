"""Saves what this version writes, for every later one to open: `python -m tests.formats.keep tests/formats/N`.

Run it once for each new format, and never again for an old one. It needs SQLite and the real referee.
"""

import sqlite3
import sys
import tempfile
import zipfile
from pathlib import Path

from harness.backend import read_files
from tests.leaderboard.stack import Stack

KERNEL = """\
import numpy as np
import torch


def {0}_kernel_impl(x):
    out = torch.empty(x.shape, dtype=x.dtype)
    np.{1}, out=out.numpy())
    return out
"""
FILES = {
    "backend.toml": 'name = "kept"\ntracks = ["f32"]\n',
    "neg/neg_implementation_v1.py": KERNEL.format("neg", "negative(x.numpy()"),
    "relu/relu_implementation_v1.py": KERNEL.format("relu", "fmax(x.numpy(), 0"),  # wrong for NaN
}

if __name__ == "__main__":
    kept = Path(sys.argv[1]).resolve()
    kept.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        with Stack(folder, worker=True) as site:
            run_id = site.client.submit(read_files(FILES, "kept"))["id"]
            *_, run = site.client.follow(run_id)
            assert (run["status"], run["held"]) == ("done", 0), run
            (kept / "artifact.zip").write_bytes(site.client.artifact(run_id))
            (kept / "site.pub").write_text(site.client.get("/keys")["keys"][0]["public_key"] + "\n")
        assert site.run("manage", "backup", kept / "backup.zip").returncode == 0
        sqlite3.connect(site.data / "opboard.sqlite3").execute("VACUUM INTO ?", [f"{folder}/database"])
        with zipfile.ZipFile(kept / "data.zip", "w", zipfile.ZIP_DEFLATED) as data:
            data.write(f"{folder}/database", "opboard.sqlite3")
            for path in site.data.glob("files/*/*"):
                data.write(path, path.relative_to(site.data))
