"""What a form does is what it said that it would do."""

import io
import re

import pytest

from harness.backend import read_files
from leaderboard import moderation, text
from leaderboard.models import LICENCES, Report, Run, Token
from tests.leaderboard.web.world import RELU, backend, path_of, zip_of
from tests.toy import toy_result

FILES = backend().files
KERNEL = "def relu_kernel_impl(x):\n    return x\n"
HTMX = {"HX-Request": "true"}


@pytest.fixture
def owner(world):
    return world.client(world.owner)


def preview(client, files, **fields):
    return client.post("/api/v1/previews", {"file": zip_of(files), **fields}).json()


def shown(client, files, **fields):
    return client.post("/upload/", {"file": zip_of(files), "preview": "1", **fields}, headers=HTMX).text


def test_a_form_that_is_sent_twice_makes_one_run_even_at_the_quotas_edge(world, owner, settings):
    settings.QUOTA_RUNS_AT_ONCE = 1
    first, second = (owner.post("/upload/", {"file": zip_of(FILES)}) for _ in range(2))
    assert (first.url, Run.objects.count()) == (second.url, 1)
    moderation.cancel(Run.objects.get())
    assert owner.post("/upload/", {"file": zip_of(FILES)}).url != first.url


def test_a_reload_makes_no_second_token(owner):
    first, second = (owner.post("/account/", {"name": "laptop"}).text for _ in range(2))
    assert ('id="secret"' in first, 'id="secret"' in second) == (True, False)
    assert ("already have a token named laptop" in second, Token.objects.filter(name="laptop").count()) == (True, 1)


def test_withdrawing_names_the_other_runs_first(world, owner):
    old, ranked = (world.publish(name, source=backend()) for name in ("old", "new"))
    assert f">run {ranked.pk}</a>, new, <b>which ranks now" in owner.get(f"/runs/{old.pk}/").text
    assert owner.get(f"/api/v1/runs/{old.pk}").json()["withdraws"] == [old.pk, ranked.pk]
    stale = owner.post(f"/runs/{old.pk}/actions/withdraw", {"named": [old.pk]}, follow=True)
    assert (f"would also take run {ranked.pk}" in stale.text, Run.objects.filter(withdrawn=True).count()) == (True, 0)
    owner.post(f"/runs/{old.pk}/actions/withdraw", {"named": [old.pk, ranked.pk]})
    assert (Run.objects.filter(withdrawn=True).count(), world.items("/leaderboard", "run")) == (2, [])


def test_the_preview_names_the_backends_that_it_would_replace(world, owner):
    by_name, by_source = world.publish("Mine"), world.publish("other", source=backend())
    world.publish("mine", owner=world.stranger)
    assert [one["run"] for one in preview(owner, FILES, name="mine")["replaces"]] == [by_source.pk, by_name.pk]
    assert "replace your backend <b>Mine</b>" in shown(owner, FILES, name="mine")
    assert preview(owner, FILES, name="mine", private=True)["replaces"] == []
    assert preview(owner, backend("new").files, name="third")["replaces"] == []


def test_different_names_are_different_backends(world, client):
    names = ["🚀", "🐢", "🚀 fast", "fast", "???", "!!!", "कि", "की"]
    runs = [world.publish(name) for name in names]
    assert sorted(world.items("/leaderboard", "backend")) == sorted(names)
    assert {client.get(run.backend.get_absolute_url()).status_code for run in runs} == {200}
    assert [text.slug(name) for name in ("My Kernels v1.0", "Cafe\u0301", "\u26a1\ufe0f")] == [
        "my-kernels-v1.0",
        "café",
        "⚡",
    ]


def test_the_preview_is_green_only_for_what_will_work(owner):
    assert "notice good" in shown(owner, FILES)
    broken = shown(owner, {path_of(RELU): "def relu__default_kernel_impl(x:\n"})
    assert ("notice good" in broken, "none can be loaded" in broken, "syntax error" in broken) == (False, True, True)
    unfree = FILES | {"backend.toml": 'licence = "Proprietary"'}
    assert ("notice good" in shown(owner, unfree), "would be refused" in shown(owner, unfree)) == (False, True)
    assert "notice good" in shown(owner, unfree, licence="ISC")
    assert "published as MIT" in preview(owner, FILES | {"LICENSE": "GNU GPL"})["problems"][0]
    headed = FILES | {path_of(RELU): b"# SPDX-License-Identifier: GPL-3.0-only\n" + FILES[path_of(RELU)]}
    assert "is GPL-3.0-only, but the upload is published as MIT" in preview(owner, headed)["problems"][0]
    assert preview(owner, headed, licence="GPL-3.0")["problems"] == []


def test_the_preview_says_which_version_is_judged(owner):
    page = shown(owner, {f"relu/relu_implementation_{version}.py": KERNEL for version in ("v1", "v2 copy")})
    assert re.findall(r"<code>([^<]+)</code><span><b>judged", page) == ["relu/relu_implementation_v2 copy.py"]


def test_the_preview_says_what_it_passes_over(owner):
    twin = path_of(RELU).replace(".py", " (1).py")
    files = FILES | {
        twin: FILES[path_of(RELU)],
        path_of(RELU): FILES[path_of(RELU)] + b'TABLE = "../tables/my table.npy"\n',
        "tables/my table.npy": b"\x93NUMPY",
        "drafts/fast.py": "pass",
        ".old/relu/relu_implementation_v9.py": KERNEL,
        ".git/config": "",
        "__MACOSX/._x.py": "",
    }
    found = preview(owner, {f"repo/{path}": content for path, content in files.items()})
    assert [problem.partition(": ")[0] for problem in found["problems"]] == [twin, path_of(RELU)]
    assert "has the same version" in found["problems"][0] and "names my table.npy" in found["problems"][1]
    assert [folder.partition(": ")[0] for folder in found["skipped"]] == ["repo/tables", "drafts", "repo/.old"]
    assert all(words in shown(owner, files) for words in ("(1).py", "my table.npy", "drafts", ".old"))


def test_after_a_sign_out_the_preview_says_so(owner):
    owner.logout()
    answer = shown(owner, FILES)
    assert ("signed out" in answer, "<form" in answer) == (True, False)


def test_a_licence_is_published_as_it_was_stated(owner):
    spellings = {
        "mit-0": "MIT-0",
        "The MIT License": "MIT",
        "GPLv3": "GPL-3.0",
        "CC0": "CC0-1.0",
        "MIT-00": "",
        "GPL-2.0": "",
    }
    spellings |= {"Apache License, Version 2.0": "Apache-2.0", **{name: name for name in LICENCES[1::4]}}
    assert {stated: preview(owner, FILES, licence=stated)["published_as"] for stated in spellings} == spellings


@pytest.mark.parametrize("route", ["/upload/", "/api/v1/runs"])
@pytest.mark.parametrize("name", ["relu_implementation_v2.py", "my_kernel.py", "Fast (1).PY"])
def test_one_python_file(owner, route, name):
    file = io.BytesIO(KERNEL.replace("\n", "\r\n").encode("utf-8-sig"))
    file.name = name
    owner.post(route, {"file": file})
    run = Run.objects.get()
    assert (RELU in run.ops, run.backend.name, run.backend.problems) == (True, name[:-3], [])


@pytest.mark.parametrize("code", [KERNEL, f"```python\n{KERNEL}```", "  def relu_kernel_impl(x):\n      return x\n"])
def test_a_pasted_kernel(owner, code):
    owner.post("/upload/", {"code": code.replace("\n", "\r\n")})
    stored = Run.objects.get().backend
    assert (stored.name, stored.files(["relu/relu.py"])) == ("relu", {"relu/relu.py": KERNEL.encode()})


def test_refused_code_stays_in_the_form(owner):
    answer = owner.post("/upload/", {"code": "print('<b>')"})
    assert (answer.status_code, "defines no kernel" in answer.text) == (400, True)
    assert "print(&#x27;&lt;b&gt;&#x27;)</textarea>" in answer.text
    assert "not both" in owner.post("/upload/", {"code": KERNEL, "file": zip_of(FILES)}).text


def test_a_second_report_is_kept_beside_the_first(world):
    run, reader = world.publish(), world.client(world.stranger)
    for reason in ("it caches", "it caches", "it reads the clock"):
        reader.post(f"/runs/{run.pk}/report", {"op": RELU, "reason": reason})
    assert [report.reason for report in Report.objects.order_by("pk")] == ["it caches", "it reads the clock"]


def test_the_terminal_command_asks_for_the_users_own_token(owner):
    assert "--site http://testserver --token YOUR_TOKEN" in owner.get("/upload/").text


def test_an_upload_that_does_not_load_shows_no_rank_and_does_not_choose_the_track(world, client):
    source = read_files({path_of(RELU): "def relu(x): pass", "backend.toml": 'tracks = ["bf16"]'}, "broken")
    broken = world.submit("broken", source=source)
    world.finish(broken, results=[toy_result(RELU, "bf16", verdict="unloadable", kernel=path_of(RELU))])
    assert client.get("/").context["scope"].track == "bf16"
    assert b'class="first"' not in client.get("/").content
    for page in (f"/runs/{broken.pk}/", "/users/author/"):
        assert '<td class="n">\N{EN DASH}</td><td class="n strong">0.000' in client.get(page).content.decode()
    world.publish("working")
    assert client.get("/").context["scope"].track == "f32"
    assert b'class="first"' in client.get("/").content
