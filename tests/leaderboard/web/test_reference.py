"""torch.compile beside every number."""

import csv
import io
import json

import pytest

from leaderboard import moderation
from tests.leaderboard.web import facts
from tests.leaderboard.web.markup import figures, links, listed, words
from tests.leaderboard.web.world import EXP, NEG, RELU, backend, body, unzip
from tests.toy import toy_result


@pytest.fixture
def run(world):
    """The best of PyTorch is 2.5x on relu, and eager on the others. The backend has 1.25x, 1.6x and 1.6x."""
    facts.import_reference(
        [toy_result(RELU, speedup=2.5), toy_result(EXP, speedup=0.5), toy_result(NEG, verdict="wrong")]
    )
    return world.publish("ours", 1.25, 1.6, source=backend(ops=(RELU, EXP, NEG)))


def test_the_leaderboard_has_the_reference_without_a_rank(world, client, run):
    answer, over_best = client.get(f"{world.api}/leaderboard").json(), (0.5 * 1.6 * 1.6) ** (1 / 3)
    rows = [answer["eager"], answer["reference"], *answer["items"]]
    assert [(row["backend"], row["rank"], row["reference"], row["over_best"]) for row in rows] == [
        ("PyTorch eager", None, False, pytest.approx(0.4 ** (1 / 3))),
        ("torch.compile", None, True, pytest.approx(0.5**0.5)),
        ("ours", 1, False, pytest.approx(over_best)),
    ]
    assert world.items("/leaderboard?set=smoke", "over_best") == [pytest.approx(0.5)]
    assert client.get(f"/api/v1/runs/{run.pk}").json()["scores"][0]["over_best"] == pytest.approx(over_best)
    page = words(client.get("/"))
    assert ("torch.compile a reference" in page, "ours has 1.09\u00d7" in page) == (True, True)
    assert "torch.compile has a result for 3 of the ops" in page
    assert "1.25\u00d7 ▲ 0.50\u00d7 over best" in page.partition("Latest records")[2]
    exported = csv.DictReader(io.StringIO(body(client.get("/?download=leaderboard.csv")).decode()))
    assert [row["backend"] for row in exported] == ["PyTorch eager", "ours", "torch.compile"]


def test_the_page_warns_where_a_secret_shape_is_set_against_compile_on_a_public_one(world, client):
    facts.import_reference([toy_result(RELU, speedup=2.5), toy_result(EXP, speedup=2.5)])
    results = [facts.detailed(RELU, neighbour=0.4), facts.detailed(EXP), facts.detailed(NEG, neighbour=0.4)]
    run = world.finish(world.submit(source=backend(ops=(RELU, EXP, NEG))), results=results)
    pages = {op: words(client.get(f"/runs/{run.pk}/ops/{op}/f32/")) for op in (RELU, EXP, NEG)}
    assert [op for op, page in pages.items() if "draws another secret shape" in page] == [RELU, NEG]
    assert [op for op, page in pages.items() if "may be too low" in page] == [RELU]


def test_an_op_shows_the_reference_and_its_record_stays_with_a_kernel(world, client, run):
    answer = client.get(f"{world.api}/ops/{RELU}/ranking").json()
    assert [(row["rank"], row["speedup"], row["over_best"]) for row in (answer["reference"], *answer["items"])] == [
        (None, pytest.approx(2.5), pytest.approx(1)),
        (1, pytest.approx(1.25), pytest.approx(0.5)),
    ]
    page = client.get(f"/ops/{RELU}/")
    assert words(page).index("torch.compile a reference") < words(page).index("holds the record")
    assert [bars["name"] for bars in figures(page.text)[0]["data"]] == ["ours", "torch.compile (reference)"]
    assert "Over the best of PyTorch 0.50\u00d7 ▽" in words(client.get(f"/runs/{run.pk}/ops/{RELU}/f32/"))
    assert "torch.compile a reference" in words(client.get(f"/ops/{NEG}/"))
    assert {row["run"] for row in json.loads(unzip(client.get(f"{world.api}/best"))["evidence.json"])} == {run.pk}
    results = map(json.loads, unzip(client.get(f"{world.api}/dataset"))["results.jsonl"].splitlines())
    assert [row["over_best"] for row in results if row["run"] == run.pk] == pytest.approx([1.6, 1.6, 0.5])


def test_the_ops_where_nobody_has_beaten_pytorchs_best(world, client, run):
    assert (listed(client.get("/ops/?show=best_unbeaten")), listed(client.get("/ops/?show=unbeaten"))) == ([RELU], [])
    assert listed(client.get("/ops/?sort=over_best&order=asc"))[0] == RELU


def test_a_board_without_a_reference_claims_nothing(world, client, run):
    board = world.add_board("Other device")
    world.publish(board=board)
    answer = client.get(f"/api/v1/boards/{board.slug}/leaderboard").json()
    assert (answer["reference"], answer["items"][0]["over_best"]) == (None, None)
    assert "Over best" not in client.get("/", {"board": board.slug}).text
    assert f"?board={board.slug}" in links(client.get("/?sort=over_best"))
    assert [word for word in ("Over best", "best unbeaten") if word in client.get("/ops/?track=f16").text] == []


def test_backends_sort_by_their_speedup_over_the_best(world, client, run):
    world.publish("exp alone", rest=1.2, owner=world.stranger, source=backend("other", (EXP,)))
    assert world.items("/leaderboard?sort=geomean", "backend") == ["ours", "exp alone"]
    assert world.items("/leaderboard?sort=over_best", "backend", "rank") == [("exp alone", 2), ("ours", 1)]
    page = words(client.get("/?sort=over_best&order=asc"))
    assert "sorted by over best, rising" in page
    names = ["torch.compile a reference", "PyTorch eager", "ours author", "exp alone stranger"]
    assert sorted(names, key=page.index) == names


def test_every_standing_follows_the_reference_as_it_comes_and_goes(world, client):
    old, new = (world.publish(relu=speedup, rest=1.5) for speedup in (1.2, 1.8))

    def over_best():
        runs = [client.get(f"/api/v1/runs/{one.pk}").json()["scores"][0]["over_best"] for one in (old, new)]
        return [*runs, *world.items("/leaderboard?set=smoke", "over_best")]

    first = facts.import_reference([toy_result(RELU, speedup=1.2), toy_result(EXP, speedup=1.5)])
    assert over_best() == pytest.approx([1, 1.5**0.5, 1.5])
    second = facts.import_reference([toy_result(RELU, speedup=1.8)])
    assert over_best() == pytest.approx([1 / 1.5, 1, 1])
    moderation.purge(second, "its worker was disturbed")
    assert over_best() == pytest.approx([1, 1.5**0.5, 1.5])
    for address in ("/users/author/", f"/runs/{new.pk}/", f"/compare/?a={old.pk}&b={new.pk}"):
        assert "1.22\u00d7" in words(client.get(address))
    moderation.disqualify(first, "so was this one")
    assert over_best() == [None] * 3
