import pytest

from harness.backend.starter import example
from harness.errors import InputError
from harness.generate import Judge, Judgement
from harness.languages import available, every
from harness.suite.index import load_suite


def starter(language):
    return example(load_suite().ops["relu.default"], language)


@pytest.fixture(scope="module")
def judge(device):
    with Judge(device) as judge:
        yield judge


@pytest.mark.parametrize("language", every())
def test_each_languages_starter_is_a_right_relu(judge, language):
    judgement = judge(
        starter(language), "relu", tracks=["f16"] if language == "triton" else ["bf16", "int"], timing=False
    )
    expected = {"verified"} if language in available(judge.device) else {"needs_gpu", "unsupported"}
    assert judgement.verdict in expected, judgement.feedback


def test_a_right_kernel_is_told_its_times(judge):
    judgement = judge(starter("numpy" if judge.device == "cpu" else "triton"), "relu.default", tracks=["f32"])
    assert judgement.verified and judgement.passed == judgement.total > 0 and judgement.speedup > 0
    assert "us, eager" in judgement.feedback
    assert Judgement.model_validate_json(judgement.model_dump_json()) == judgement


@pytest.mark.parametrize(
    ("source", "verdict", "told"),
    [
        ("def relu_kernel_impl(x:", "unloadable", "syntax error on line 1"),
        ("import absent\ndef relu_kernel_impl(x): pass", "unloadable", "absent"),
        ("#" * 2**21, "unloadable", "limit of 1 MB"),
        ("def relu_kernel_impl(x):\n    return x.clone()", "wrong", "Failed case (f32, plain)"),
        ("def relu_kernel_impl(x):\n    return x.nothing", "wrong", "return x.nothing"),
        ("def relu_kernel_impl(x):\n    return x.relu()", "fallback", "relu"),
    ],
    ids=["syntax", "import", "size", "answer", "raises", "fallback"],
)
def test_a_faulty_kernel_is_told_why(judge, source, verdict, told):
    judgement = judge(source, "relu", tracks=["f32"])
    assert (judgement.verdict, judgement.verified, judgement.speedup) == (verdict, False, None)
    assert told in judgement.feedback and len(judgement.feedback) < 6000
    assert "not run" not in judgement.feedback


@pytest.mark.parametrize(
    ("op", "tracks", "message"),
    [
        ("add", [], "add.Tensor"),
        ("rellu", [], "did you mean relu"),
        ("relu", ["f32", "fp8"], "fp8"),
        ("relu", "bf16", "a list"),
    ],
)
def test_bad_requests(judge, op, tracks, message):
    with pytest.raises(InputError, match=message):
        judge("", op, tracks=tracks)
