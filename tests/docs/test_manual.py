"""The docs' links lead somewhere, and their examples do what the pages say."""

import re
import shlex
from pathlib import Path

import pytest

from harness.scores import earned
from tests.leaderboard.stack import BRISK, Stack

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A fenced block, and the file that the sentence before it tells the reader to put it in.
BLOCK = re.compile(r"(?:Put this in `(?P<path>\S+)`:\n\n)?```(?P<kind>\w*)\n(?P<text>.*?)```", re.DOTALL)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_setting_is_documented():
    read = set(re.findall(r"\bOPBOARD_[A-Z_]+", (ROOT / "leaderboard/settings.py").read_text()))
    assert read - set(re.findall(r"`(\w+)`", prose(ROOT / "docs/settings.md"))) == set()


def test_the_worked_score_follows_the_formula():
    page = prose(ROOT / "docs/scores.md")
    rows = re.findall(r"\| verified \| ([\d.]+) \| ([\d.]+) \|", page)
    assert [f"{earned(float(speedup)):.2f}" for speedup, _ in rows] == [points for _, points in rows]
    total = sum(earned(float(speedup)) for speedup, _ in rows)
    assert f"{total:.2f} / 4 = {total / 4:.2f}" in page


def stable_lines(output):
    """The lines of `eval`'s output, without what depends on the machine or on the values that were drawn."""
    lines = [line for line in output.splitlines()[1:] if not re.search(r"note:|of these kinds|^ +\.\.\.$", line)]
    return {" ".join(re.sub(r"\b[0-9a-f]{64}\b|\d[\d,.]*(e-?\d+)?", "0", line).split()) for line in lines}


@pytest.mark.stack
def test_the_tutorial_goes_as_it_says(tmp_path):
    statuses = []
    with Stack(tmp_path, worker=True, CUDA_VISIBLE_DEVICES="", **BRISK) as site:
        for block in BLOCK.finditer((ROOT / "docs/tutorial.md").read_text()):
            if block["path"]:
                file = tmp_path / block["path"]
                assert file.exists(), "`opboard init` did not write it"
                file.write_text(block["text"])
            elif block["kind"] == "diff":
                old, new = (line[1:] for line in block["text"].splitlines())
                file.write_text(file.read_text().replace(old, new))
            elif block["kind"] == "sh":
                done = site.run(*shlex.split(block["text"].removeprefix("opboard")))
                statuses.append((done.args[len(site.opboard)], done.returncode))
            elif block["kind"] == "text":
                assert stable_lines(block["text"]) <= stable_lines(done.stdout), done.stdout + done.stderr
        assert statuses == [("init", 0), ("eval", 1), ("eval", 0), ("submit", 0), ("verify", 0)]
        [result] = site.published(1).run.results
        assert (result.op, result.track, result.verdict) == ("_softmax.default", "f32", "verified")
