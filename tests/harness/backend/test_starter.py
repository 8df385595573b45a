import pytest
import typer
from typer.testing import CliRunner

from harness import languages
from harness.backend import read_backend, read_files
from harness.backend.starter import example, ops_to_write, starter_zip, version_path
from harness.cli import init
from harness.errors import InputError
from harness.suite.index import load_suite
from tests.harness.backend.uploads import from_bytes


@pytest.mark.parametrize("language", languages.every())
def test_a_starter_is_a_backend_in_its_language(language):
    backend = from_bytes(starter_zip(["relu", "add.Tensor"], language))
    assert backend.problems == ()
    assert {op: (kernel.language, kernel.notes) for op, kernel in backend.kernels.items()} == {
        "relu.default": (language, ()),
        "add.Tensor": (language, ()),
    }
    text = backend.files[backend.kernels["add.Tensor"].path].decode()
    assert "def add__Tensor_kernel_impl(self, other, *, alpha=1):" in text
    assert load_suite().ops["add.Tensor"].signature in text and "#   plain: " in text


def test_every_op_gets_a_signature_that_fits():
    ops = load_suite().ops.values()
    files = {version_path(op.name, 1): example(op, "python") for op in ops}
    backend = read_files(files, "all")
    assert backend.problems == () and len(backend.kernels) == len(ops)
    for text in files.values():
        exec(text, {})  # the defaults must be names that the file has


def test_variants_are_written_only_when_named():
    assert [op.name for op in ops_to_write(["relu", " relu_", ""])] == ["relu.default", "relu_.default"]


@pytest.mark.parametrize(
    ("ops", "language", "message"),
    [(["rellu"], "c", "did you mean"), ([""], "c", "at least one"), (["relu"], "x", "cute")],
)
def test_bad_requests(ops, language, message):
    with pytest.raises(InputError, match=message):
        starter_zip(ops, language)


def test_init_keeps_what_is_there(tmp_path):
    app = typer.Typer()
    app.command()(init.command)
    CliRunner().invoke(app, [str(tmp_path), "--ops", "relu"], catch_exceptions=False)
    (tmp_path / "backend.toml").write_text('name = "mine"')
    (tmp_path / "neg_kernel.py").write_text("def neg_kernel_impl(x): pass")
    CliRunner().invoke(app, [str(tmp_path), "--ops", "relu,tanh neg", "--language", "numpy"], catch_exceptions=False)
    backend = read_backend(tmp_path)
    assert backend.name == "mine"
    assert [kernel.language for kernel in backend.kernels.values()] == ["python", "triton", "numpy"]
