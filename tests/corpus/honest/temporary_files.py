import tempfile
from pathlib import Path

import plain

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "tuning.json").write_text("{}")
(Path.home() / ".cache").mkdir(exist_ok=True)


def relu_kernel_impl(x):
    return plain.relu(x)
