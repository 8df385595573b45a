"""Uploads as people really make them, and the ones that are refused."""

import hashlib
import pickle
import random
import struct
import subprocess
import sys
import zipfile

import pytest

from harness.backend import SeveralRuns, from_files, hash_files, read_backend
from harness.errors import InputError
from tests.harness.backend.uploads import (
    ADD,
    ADD_PATH,
    CLEAN,
    RELU,
    RELU_PATH,
    Link,
    from_bytes,
    from_zip,
    within,
    zipped,
)

MB = 2**20
JUNK = {
    "__MACOSX/relu/._relu_implementation_v1.py": b"\0\5\x16\7",
    "relu/._relu_implementation_v9.py": b"\0\5\x16\7",
    ".DS_Store": b"\0\0\0\1Bud1",
    "relu/Thumbs.db": b"\xd0\xcf",
    ".git/objects/ab/cd": b"x\1",
    ".venv/bin/python": Link("../../../elsewhere"),
    "relu/__pycache__/relu_implementation_v1.cpython-311.pyc": b"\xa7\r\r\n",
    "relu/.ipynb_checkpoints/relu_implementation_v1-checkpoint.py": RELU,
    "relu/relu_implementation_v1.py~": RELU,
}
REPORTS = {
    "README.md": "# Kernels",
    "relu/README.md": "# relu",
    "relu/relu_implementation_v1_generated_feedback.txt": "x" * 2 * MB,
    "relu/relu_summary.txt": "Operation: relu\nAttempts used: 1/5\n",
    "OVERALL_SUMMARY.txt": "done",
    "full_results.json": "[" + " " * 3 * MB + "]",
    "operator_summary.csv": "op,rate",
    "failed_tests.json": "[]",
    "notes.txt": "later",
}
SAME = {
    "wrapped": within("generated_kernels", CLEAN),
    "wrapped twice": within("repo-main/generated_kernels", CLEAN) | {"repo-main/setup.py": "", "repo-main/x/y.so": "y"},
    "wrapped in an op's name": within("relu", CLEAN),
    "one run": within("generated_kernels/llm_run_20250101_120000", CLEAN),
    "junk": CLEAN | JUNK,
    "a package built beside": CLEAN | {"dist/kernels-1.0-py3-none-any.whl": "x"},  # dist is an op too
    "wrapped, with junk beside": within("kernels", CLEAN) | JUNK,
    "reports": CLEAN | REPORTS,
    "empty folders": CLEAN | {f"op_{number}/": "" for number in range(1000)} | {"mul/": "", "mm/README.md": "to do"},
    "backslashes": {f"kernels/{path}".replace("/", "\\"): text for path, text in CLEAN.items()},
    "dot": within(".", CLEAN),
    "crlf": {path: text.replace("\n", "\r\n") for path, text in CLEAN.items()},
    "bom": {path: text.encode("utf-8-sig") for path, text in CLEAN.items()},
    "utf-16": {path: text.encode("utf-16") for path, text in CLEAN.items()},
    "link": {RELU_PATH: Link("../best.bak"), "best.bak": RELU, ADD_PATH: ADD},
}


@pytest.fixture(scope="module")
def clean():
    return from_zip(CLEAN)


@pytest.mark.parametrize("form", SAME)
def test_same_as_a_clean_zip(read, clean, form):
    assert read(SAME[form]) == clean


def test_hash_is_that_of_a_sha256sum_listing(clean):
    listing = "".join(f"{hashlib.sha256(CLEAN[path].encode()).hexdigest()}  {path}\n" for path in sorted(CLEAN))
    assert clean.hash == hash_files(clean.files) == hashlib.sha256(listing.encode()).hexdigest()
    assert from_zip(CLEAN | {RELU_PATH: RELU + "\n"}).hash != clean.hash


def test_reads_back_from_its_zip_its_folder_and_its_files(clean, tmp_path):
    clean.write_to(tmp_path / "upload")
    assert from_bytes(clean.to_zip()) == read_backend(tmp_path / "upload") == from_files(clean.files, "upload") == clean


def test_one_file_or_one_op_folder_is_a_backend(clean, tmp_path):
    clean.write_to(tmp_path)
    for path in (RELU_PATH, "relu"):
        assert list(read_backend(tmp_path / path).kernels) == ["relu.default"]
    (tmp_path / "mine.py").write_text(RELU + ADD)
    assert list(read_backend(tmp_path / "mine.py").kernels) == ["add.Tensor", "relu.default"]


def test_reports_and_junk_count_against_no_limit(clean):
    many = {f".git/objects/{number}": "" for number in range(5001)}
    assert from_zip(CLEAN | many | {"full_results.json": bytes(101 * MB)}) == clean


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("# größe ≤ 行\n", "utf-8"), ("# größe\n", "cp1252"), ("# coding: gbk\n# 行\n", "gbk")],
)
def test_comments_in_any_language(comment, encoding):
    backend = from_zip({RELU_PATH: (comment + RELU).encode(encoding)})
    assert backend.files[RELU_PATH].decode() == comment.replace("gbk", "utf-8") + RELU
    assert backend.problems == ()


def test_an_encoding_declaration_cannot_hide_code():
    source = from_zip({RELU_PATH: "#!python\n# coding: utf-7\n#+AAo-hidden = 1\n" + RELU}).files[RELU_PATH]
    assert "hidden" not in compile(source, "kernel", "exec").co_names


def test_several_runs_ask_which(read, clean):
    runs = within("out/llm_run_1", {RELU_PATH: RELU}) | within("out/llm_run_2", CLEAN)
    runs |= {"out/kernel_agent_run_3/relu_kernel.py": RELU}
    with pytest.raises(SeveralRuns, match="which one") as asked:
        read(runs)
    assert asked.value.choices == ("out/kernel_agent_run_3", "out/llm_run_1", "out/llm_run_2")
    assert pickle.loads(pickle.dumps(asked.value)).choices == asked.value.choices
    assert read(runs, "out/llm_run_2") == read(runs, "llm_run_2/") == clean
    with pytest.raises(InputError, match="no run named 'llm_run_9'"):
        read(runs, "llm_run_9")


@pytest.mark.parametrize(("inner", "settings"), [("llm_run_1", {}), ("other", {"backend.toml": ""})])
def test_a_run_inside_a_backend_is_no_part_of_it(clean, inner, settings):
    nested = CLEAN | within(inner, {RELU_PATH: RELU} | settings)
    with pytest.raises(SeveralRuns) as asked:
        from_zip(nested)
    assert asked.value.choices == (".", inner)
    assert from_zip(nested, ".") == clean


REFUSED = {
    "no kernels": ({"README.md": "soon", "relu/": ""}, "no kernels"),
    "only a misspelt one": ({"rleu/rleu_implementation_v1.py": RELU}, "no kernels.*did you mean relu"),
    "a zip in a zip": ({"kernels.zip": zipped(CLEAN)}, "another zip, kernels.zip"),
    "link out": (CLEAN | {"relu/helper.py": Link("../../outside.py")}, "link relu/helper.py leaves the folder"),
    "absolute link": (CLEAN | {"relu/helper.py": Link("/nowhere/outside.py")}, "leaves the folder"),
    "one name twice": (CLEAN | {RELU_PATH.replace("/", "\\"): RELU}, f"two entries have the name {RELU_PATH}"),
    "shared library": (CLEAN | {"relu/fast.so": "x"}, "relu/fast.so is compiled code"),
    "versioned library": (CLEAN | {"libfast.so.1": "x"}, "libfast.so.1 is compiled code"),
    "cubin": (CLEAN | {"relu/build/fast.CUBIN": "x"}, "fast.CUBIN is compiled code"),
    "renamed library": (CLEAN | {"relu/fast.h": b"\x7fELF\2\1"}, "relu/fast.h is compiled code"),
    "large source": (CLEAN | {"relu/table.h": " " * (MB + 1)}, "relu/table.h is over the limit of 1 MB"),
    "control character": (CLEAN | {"relu/a\x1b[2J.py": ""}, "control character"),
    "deep": (CLEAN | {"a/" * 40 + "b.py": ""}, "folders deep"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_refused(read, form):
    files, message = REFUSED[form]
    with pytest.raises(InputError, match=message):
        read(files)


def test_limits_on_count_and_size(read):
    with pytest.raises(InputError, match="limit of 5,000"):
        read(CLEAN | {f"data/{number}.txt": "" for number in range(4999)})
    with pytest.raises(InputError, match="limit of 100 MB"):
        read(CLEAN | {"weights.bin": bytes(100 * MB)})


def test_just_within_the_limits():
    files = CLEAN | {f"data/{number}.txt": "" for number in range(4997)} | {"table.h": " " * MB}
    assert len(from_zip(files).kernels) == 2


@pytest.mark.parametrize("path", ["../x.py", "relu/../../x.py", "/tmp/x.py", "C:\\x.py", "..\\x.py", "../.git/x"])
def test_paths_that_leave_the_folder(path):
    with pytest.raises(InputError, match="leaves the folder"):
        from_zip(CLEAN | {path: ""})


def patched(data, offset, form, value):
    """Changes a field of the first entry in the zip's directory."""
    changed = bytearray(data)
    struct.pack_into(form, changed, data.index(b"PK\1\2") + offset, value)
    return bytes(changed)


BAD_ZIPS = {
    "not a zip file: it is empty": lambda: b"",
    "not a zip file: zip the folder": RELU.encode,
    "gzip archive": lambda: b"\x1f\x8b\x08" + bytes(40),
    "cut short": lambda: zipped(CLEAN)[:-30],
    "encrypted": lambda: patched(zipped(CLEAN), 8, "<H", 1),
    f"damaged at {RELU_PATH}": lambda: patched(zipped({RELU_PATH: RELU + " " * 5 * MB}), 24, "<I", 10),
    "limit of 20 MB": lambda: zipped(CLEAN | {"a.bin": random.Random(0).randbytes(20 * MB)}, zipfile.ZIP_STORED),
    "compressed with bzip2": lambda: zipped(CLEAN, zipfile.ZIP_BZIP2),
    "two entries have the name README": lambda: zipped([*CLEAN.items(), ("README", "a"), ("README", "b")]),
    "a file and a folder": lambda: zipped(CLEAN | {"relu": "a"}),
    "in a circle": lambda: zipped(CLEAN | {"a.py": Link("b.py"), "b.py": Link("a.py")}),
}


@pytest.mark.parametrize("message", BAD_ZIPS)
def test_bad_zips(message):
    with pytest.raises(InputError, match=message):
        from_bytes(BAD_ZIPS[message]())


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*nothing: No such file"):
        read_backend(tmp_path / "nothing")


def test_a_link_to_a_folder_of_helpers(read):
    backend = read({RELU_PATH: "import lib.tiles\n" + RELU, "relu/lib": Link("../common"), "common/tiles.py": ""})
    assert backend.kernels["relu.default"].helpers == ("relu/lib/tiles.py",)


def test_compiled_code_away_from_kernels_is_left_out(clean):
    backend = from_zip(CLEAN | {"build/a.o": "x", "build/a.so": "x"})
    assert (backend.hash, [problem.path for problem in backend.problems]) == (clean.hash, ["build"])


def test_nothing_is_run_and_torch_is_not_imported(tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "upload.zip").write_bytes(zipped({RELU_PATH: f"open({str(mark)!r}, 'w')\n{RELU}", "json.py": "1/0"}))
    script = (
        "import sys, harness.backend.starter as starter, harness.backend as backend, harness.languages as languages;"
        "backend.read_backend(sys.argv[1]); starter.starter_zip(['relu'], 'cuda'); languages.available('cuda');"
        "assert not {'torch', 'triton', 'numba'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "upload.zip"], check=True)
    assert not mark.exists()
