"""Builds uploads as zips and as folders."""

import io
import stat
import warnings
import zipfile

from harness.backend import read_backend, read_zip

RELU = "import torch\n\n\ndef relu_kernel_impl(x):\n    return x\n"
ADD = "def add__Tensor_kernel_impl(a, b, *, alpha=1):\n    return a\n"
RELU_PATH, ADD_PATH = "relu/relu_implementation_v1.py", "add__Tensor/add__Tensor_implementation_v2.py"
CLEAN = {RELU_PATH: RELU, ADD_PATH: ADD}


class Link(str):
    pass


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about a name that is there twice
        for name, content in files.items() if isinstance(files, dict) else files:
            entry = zipfile.ZipInfo(name)
            if isinstance(content, Link):
                entry.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(entry, content, method, 1)
    return buffer.getvalue()


def from_bytes(data, choose=None):
    return read_zip(io.BytesIO(data), "upload.zip", choose)


def from_zip(files, choose=None):
    return from_bytes(zipped(files), choose)


def from_folder(folder, files, choose=None):
    folder.mkdir()
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif isinstance(content, Link):
            path.symlink_to(content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_backend(folder, choose)


def within(folder, files):
    return {f"{folder}/{path}": content for path, content in files.items()}
