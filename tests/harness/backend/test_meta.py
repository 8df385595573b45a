import pytest

from harness.backend import Meta, read_files
from harness.errors import InputError
from tests.harness.backend.uploads import CLEAN, within

SETTINGS = """\
name = "Größer"
author = "A"
licence = "MIT"
model = "coder-1"
attempts = 3
tracks = ["bf16", "f32"]
"""
STATED = Meta(name="Größer", author="A", licence="MIT", model="coder-1", attempts=3, tracks=("bf16", "f32"))


def backend(settings):
    return read_files(CLEAN | {"backend.toml": settings}, "upload")


@pytest.mark.parametrize(
    "settings",
    [
        SETTINGS,
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
        SETTINGS.encode("cp1252"),
        SETTINGS.replace("licence", "License").replace('author = "A"', 'authors = ["A"]'),
        SETTINGS.replace('["bf16", "f32"]', '"bfloat16, FP32"'),
        "[backend]\n" + SETTINGS,
    ],
)
def test_settings_however_they_are_saved(settings):
    found = backend(settings)
    assert (found.meta, found.name, found.problems) == (STATED, "Größer", ())


def test_settings_above_the_kernels():
    assert read_files(within("repo/kernels", CLEAN) | {"repo/backend.toml": SETTINGS}, "upload") == backend(SETTINGS)


def test_an_unknown_key_is_reported():
    assert list(map(str, backend('auther = "A"').problems)) == [
        "backend.toml: the key 'auther' is not used; did you mean author?"
    ]


def test_text_is_one_printable_line():
    assert backend(r'name = " a\u001b[2J\n\u0000b "').name == "a [2J b"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("name = mine", "not valid TOML.*line 1"),
        ('tracks = ["f8"]', "tracks: 'f8' is not one of bf16"),
        ("attempts = 0", "attempts"),
        ("name = 3", "name"),
        (f'name = "{"x" * 201}"', "200 characters"),
        ('licence = "a"\nlicense = "b"', "licence twice"),
        ("a" + ".a" * 50_000 + " = 1", "line 1 has more than"),
        ("a = " + "[" * 50_000, "nested too deeply"),
        ("a = " + "1" * 50_000, "not valid TOML"),
        ("#" * 600_000, "limit of 512 KB"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=f"backend.toml.*{message}"):
        backend(settings)


def test_share_of_correct_ops_by_attempt():
    history = """[history]
    "relu.default" = ["verified", "wrong"]
    add.Tensor = ["no_code", "wrong", "verified"]
    "mm.default" = ["fallback"]
    "sum.default" = []
    """
    assert backend(history).meta.correct_by_attempt() == [0.25, 0.25, 0.5]
    assert Meta().correct_by_attempt() == []
