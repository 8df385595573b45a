import pytest

from harness import scores
from leaderboard import moderation, publishing, states, uploads
from leaderboard.models import Run, User
from tests.leaderboard.web.world import EXP, RELU, backend, body, unzip
from tests.toy import toy_environment, toy_result, toy_run

RANKING, OP = f"/ops/{RELU}/ranking", f"/ops/{RELU}"


def holder(world, client):
    row = client.get(world.api + OP).json()
    return row["backend"], row["speedup"] and round(row["speedup"], 2)


def test_a_backends_figures(world, client):
    run = world.publish(relu=1.5, rest="wrong")
    timed = len(world.board.suite.timed("f32"))
    answer = client.get(world.api + "/leaderboard").json()
    (row,) = answer["items"]
    assert (row["rank"], row["run"], row["track"], row["verified"], row["judged"]) == (1, run.pk, "f32", 1, 2)
    assert [row[name] for name in ("score", "coverage", "pass_rate", "geomean", "fast_1")] == pytest.approx(
        [1.2 / timed, 1 / timed, 0.75, 1.5, 1 / timed]
    )
    assert list(row["fast_p"]) == list(map(str, scores.FAST_P))
    assert answer["eager"]["score"] == pytest.approx(1)


def test_sorting_and_the_model_filter(world):
    world.publish("broad", 0.9, 0.9)
    world.publish("fast", 1.9, "wrong", source=backend(settings='model = "some-model"'))
    world.publish("nothing", "wrong", "wrong")
    assert world.items("/leaderboard", "rank", "backend") == [(1, "broad"), (2, "fast"), (3, "nothing")]
    assert world.items("/leaderboard?sort=geomean", "backend") == ["fast", "broad", "nothing"]
    assert world.items("/leaderboard?sort=pass_rate&order=asc", "backend") == ["nothing", "fast", "broad"]
    assert world.items("/leaderboard?model=some-model", "rank", "backend") == [(2, "fast")]


def test_overlapping_intervals_share_a_rank(world):
    for name, outcome in {"slow": 0.8, "close": 1.48, "fast": 1.5, "broken": "wrong"}.items():
        world.publish(name, outcome)
    assert world.items(RANKING, "rank", "backend") == [(1, "fast"), (1, "close"), (3, "slow")]
    assert world.items(f"{OP}/unranked", "backend", "speedup", "kinds") == [
        ("broken", None, {"plain": [1, 1], "degenerate": [0, 1]})
    ]
    assert world.items(f"{OP}/records", "backend") == ["close", "slow"]  # "fast" did not beat "close"


def test_the_latest_version_counts_and_not_the_best(world, client):
    world.publish("mine", 1.9)
    latest = world.publish("Mine", 1.1)
    world.publish("mine", 0.5, owner=world.stranger)
    assert world.items("/leaderboard", "owner", "older_versions") == [("author", 1), ("stranger", 0)]
    assert holder(world, client) == ("Mine", 1.1)
    moderation.withdraw(latest)
    assert holder(world, client) == ("mine", 1.9)


def test_a_version_that_finishes_late_does_not_replace_a_newer_one(world):
    older, newer = world.submit(), world.submit()
    world.finish(newer)
    world.finish(older)
    assert world.items("/leaderboard", "run") == [newer.pk]


def test_one_source_under_many_names_is_one_try(world):
    for name, speedup in {"lucky": 1.9, "again": 1.1}.items():
        last = world.publish(name, speedup, source=backend())
    assert world.items(RANKING, "backend") == ["again"]
    moderation.withdraw(last)
    assert world.items(RANKING, "backend") == []


def test_boards_are_apart_and_the_site_opens_on_one_with_results(world, client):
    world.publish("here")
    empty = world.add_board("Other device")
    assert [row["slug"] for row in client.get("/api/v1/boards").json()["items"]] == [world.board.slug, empty.slug]
    world.publish("here", 1.9, board=empty)
    assert world.items(RANKING, "speedup") == [pytest.approx(1.25)]


@pytest.mark.parametrize("copy_finishes_first", [False, True])
def test_a_copy_says_so_and_the_original_keeps_the_record(world, client, copy_finishes_first):
    original = world.submit("original", source=backend("same"))
    copy = world.submit("copy", world.stranger, backend("same", settings='author = "somebody else"'))
    for run, speedup in [(original, 1.2), (copy, 1.3)][:: -1 if copy_finishes_first else 1]:
        world.finish(run, speedup)
    assert world.items(RANKING, "backend", "identical_to_run") == [("copy", original.pk), ("original", None)]
    assert holder(world, client) == ("original", 1.2)
    assert "identical to an earlier one" in client.get(f"/runs/{copy.pk}/ops/{RELU}/f32/").text
    moderation.withdraw(original)
    assert world.items(RANKING, "backend", "identical_to_run") == [("copy", None)]
    assert holder(world, client) == ("copy", 1.3)


def test_a_private_check_makes_nobody_a_copier(world):
    world.publish(source=backend("same"), private=True)
    world.publish(source=backend("same"), owner=world.stranger)
    assert world.items(RANKING, "identical_to_run") == [None]


@pytest.mark.parametrize(("second", "counts"), [(2.5, 2.5), (4.0, 3.0), (1.1, 1.1), ("wrong", None)])
def test_above_2x_ranks_after_a_second_run_and_the_lower_counts(world, client, second, counts):
    run = world.publish(relu=3.0)
    assert world.items(RANKING, "speedup") == []
    assert world.items("/leaderboard", "geomean") == [pytest.approx(1.25)]
    state = client.get(f"/api/v1/runs/{run.pk}").json()
    again = Run.objects.get(pk=state["second_run"])
    assert (state["held"], again.status, again.ops) == (1, "queued", [RELU])
    assert "awaits a second run" in client.get("/").text

    world.finish(again, second)
    assert "awaits a second run" not in client.get("/").text
    assert world.items(RANKING, "run", "speedup") == ([(run.pk, pytest.approx(counts))] if counts else [])
    geomean = (1.25 * counts) ** 0.5 if counts else 1.25
    assert world.items("/leaderboard", "run", "geomean") == [(run.pk, pytest.approx(geomean))]
    assert Run.objects.count() == 2
    assert "the lower figure counts" in client.get(f"/runs/{run.pk}/ops/{RELU}/f32/").text


def test_a_second_run_that_we_spoilt_leaves_it_held_until_staff_repeat_it(world):
    run = world.publish(relu=3.0)
    spoilt = world.finish(run.children.get(), "harness_error")
    assert world.items(RANKING, "speedup") == []
    world.finish(moderation.act_on_run(world.staff, "again", spoilt), 2.5)
    assert world.items(RANKING, "run", "speedup") == [(run.pk, pytest.approx(2.5))]


def test_an_imported_run_above_2x_needs_its_second_artifact(world):
    def bring(*results):
        return uploads.import_artifact(toy_run(backend(), results, toy_environment()), backend(), b"zip", True)

    first = bring(toy_result(RELU, speedup=3), toy_result(EXP))
    assert world.items(RANKING, "run") == []
    bring(toy_result(RELU, speedup=2.8))
    assert world.items(RANKING, "run", "speedup", "shipped") == [(first.pk, pytest.approx(2.8), True)]


def test_a_reference_has_figures_but_is_never_held_or_ranked(world):
    record = toy_run(backend(), [toy_result(RELU, speedup=3)], toy_environment())
    record = record.model_copy(update={"plan": record.plan.model_copy(update={"reference": True})})
    run = uploads.import_artifact(record, backend(), b"zip")
    assert (run.purpose, run.results.get().speedup, run.standings.get(op_set="").rank) == (
        "reference",
        pytest.approx(3),
        None,
    )
    assert (Run.objects.count(), Run.objects.ranked().count(), run.board.records.count()) == (1, 0, 0)


def test_lists_of_ops(world):
    world.publish(relu=1.5, rest=1.0)
    assert world.items("/ops?show=unbeaten", "op") == [EXP]
    unclaimed = world.items("/ops?show=unclaimed&size=500", "op", "timed", "usage")
    assert {"mm.default", RELU, EXP} & {op for op, _, _ in unclaimed} == {"mm.default"}
    assert unclaimed == sorted(unclaimed, key=lambda row: row[1:], reverse=True)
    assert RELU in world.items("/ops?q=torch.ops.aten.RELU", "op")
    assert set(world.items("/ops?family=relu", "family")) == {"relu"}
    assert True not in world.items("/ops?direction=forward", "backward")
    assert False not in world.items("/ops?direction=backward", "backward")
    model = world.board.suite.ops[RELU].models[0]
    assert {model in models for models in world.items(f"/ops?model={model}", "models")} == {True}


HIDE = {
    "withdrawn": lambda run: moderation.withdraw(run),
    "disqualified": lambda run: moderation.disqualify(run, "cheats"),
    "purged": lambda run: moderation.purge(run, "leaked"),
    "banned": lambda run: moderation.ban(run.owner, "spam"),
}


@pytest.mark.parametrize("state", ["public", "running", "cancelled", "failed", "private", *HIDE])
def test_one_rule_keeps_a_run_out_of_every_ranking_chart_badge_export_and_list(world, client, state):
    world.publish("other", owner=User.objects.create(username="third"))
    run = world.submit("telltale", private=state == "private", source=backend(settings='model = "telltale-model"'))
    states.start(run)
    publishing.add_results(run, [toy_result(RELU, speedup=1.9), toy_result(EXP, verdict="wrong")])
    if state in ("cancelled", "failed"):
        assert states.cancel(run) if state == "cancelled" else states.fail(run, "our fault")
    elif state != "running":
        HIDE.get(state, id)(world.finish(run, 1.9, "wrong"))

    lists = ["/", "/?download=leaderboard.csv", "/ops/?q=relu", "/ops/?download=ops.json", f"/ops/{RELU}/"]
    lists += [f"/ops/{RELU}/?download={table}.csv" for table in ("ranking", "shapes", "records")]
    lists += [f"/ops/{EXP}/", "/runs/", "/compare/", "/users/author/", "/api/v1/runs", "/api/v1/users/author/standings"]
    lists += [world.api + path for path in ("/leaderboard", OP, RANKING, f"{OP}/shapes", f"/ops/{EXP}/unranked")]
    shown = {path: b"telltale" in body(client.get(path)) for path in lists}
    for path in (f"{world.api}/best", f"{world.api}/dataset"):
        shown[path] = b"telltale" in b"".join(unzip(client.get(path)).values())
    shown["badge"] = "score" in client.get("/users/author/backends/telltale/badge.svg").text
    shown["versions"] = client.get("/users/author/backends/telltale/").status_code == 200
    assert shown == dict.fromkeys(shown, state == "public")
    if state != "public":
        assert (
            world.items("/leaderboard", "rank", "backend") == world.items(RANKING, "rank", "backend") == [(1, "other")]
        )
