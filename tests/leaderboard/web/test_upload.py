import io

import pytest
from django.core.files.storage import FileSystemStorage

from harness.backend import MAX_ZIPPED
from leaderboard.models import Backend, Run, Worker
from tests.leaderboard.web.world import EXP, RELU, backend, path_of, zip_of

FILES = backend().files
ROUTES = ["/upload/", "/api/v1/runs"]


@pytest.fixture
def owner(world):
    return world.client(world.owner)


def named(content):
    file = io.BytesIO(content)
    file.name = "upload.zip"
    return file


def stored(settings):
    return Run.objects.count() + Backend.objects.count() + sum(p.is_file() for p in settings.MEDIA_ROOT.rglob("*"))


@pytest.mark.parametrize("route", ROUTES)
def test_a_zip_as_people_make_it_is_queued_like_a_clean_one(world, owner, route):
    files = {
        f"repo-main\\kernels\\{path}": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for path, text in FILES.items()
    }
    files |= {"__MACOSX/._x": b"\0", "repo-main/.env": "KEY=secret"}
    other = world.add_board("Other device")
    owner.post(route, {"file": zip_of(files, "Ünï cödé.zip"), "board": other.slug, "licence": "Apache-2.0"})
    run = Run.objects.get()
    assert (run.status, run.board, run.ops, run.private) == ("queued", other, [EXP, RELU], False)
    assert (run.backend.hash, run.backend.name, run.backend.licence) == (backend().hash, "Ünï cödé", "Apache-2.0")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (lambda: {}, "zip to upload|file: Field required"),
        (lambda: {"file": named(b"")}, "not a zip|empty"),
        (lambda: {"file": named(b"plain text")}, "not a zip"),
        (lambda: {"file": zip_of({"README.md": "hello"})}, "no kernels"),
        (lambda: {"file": zip_of(FILES | {"../up.py": ""})}, "../up.py"),
        (lambda: {"file": zip_of(FILES | {"relu__default/k.so": "x"})}, "compiled code"),
        (lambda: {"file": named(bytes(MAX_ZIPPED + 10**6))}, "20 MB"),
        (lambda: {"file": zip_of(FILES), "board": "abacus"}, "no worker serves abacus"),
        (lambda: {"file": zip_of(FILES), "licence": "Proprietary"}, "is not one of MIT"),
    ],
)
def test_a_refusal_names_its_cause_and_stores_nothing(owner, settings, route, fields, cause):
    answer = owner.post(route, fields())
    assert answer.status_code in (400, 413, 422)
    assert any(words in answer.text for words in cause.split("|"))
    assert not stored(settings)


@pytest.mark.parametrize(("stated", "kept"), [("", "MIT"), ("apache 2.0", "Apache-2.0"), ("GPL-3.0-only", "GPL-3.0")])
def test_the_licence_in_backend_toml(owner, stated, kept):
    files = FILES | {"backend.toml": f'license = "{stated}"'}
    assert owner.post("/api/v1/runs", {"file": zip_of(files)}).json()["licence"] == kept


def test_a_preview_lists_what_would_be_public_and_stores_nothing(owner, settings):
    triton = {"neg/neg_implementation_v1.py": "import triton\n@triton.jit\ndef k(): pass\ndef neg_kernel_impl(x): pass"}
    files = FILES | triton | {"notes.md": "private", "rellu/rellu_implementation_v1.py": ""}
    preview = owner.post("/api/v1/previews", {"file": zip_of(files)}).json()
    assert (path_of(RELU) in preview["files"], "notes.md" in preview["files"]) == (True, False)
    assert (preview["lacking"], "relu" in preview["problems"][0]) == (["triton"], True)
    page = owner.post("/upload/", {"file": zip_of(files), "preview": "1"}).text
    assert (path_of(RELU) in page, "cannot run Triton" in page, "notes.md" in page) == (True, True, False)
    assert not stored(settings)


def test_several_runs_in_one_zip_ask_which(owner):
    files = {f"llm_run_{n}/{path}": text for n in (1, 2) for path, text in backend(f"run {n}").files.items()}
    choices = owner.post("/api/v1/runs", {"file": zip_of(files)}).json()["choices"]
    assert choices == ["llm_run_1", "llm_run_2"]
    assert 'name="choose" value="llm_run_2"' in owner.post("/upload/", {"file": zip_of(files)}).text
    owner.post("/upload/", {"file": zip_of(files), "choose": choices[1]})
    assert Backend.objects.get().hash == backend("run 2").hash


def test_check_only_stays_private_and_needs_no_second_run(world, owner):
    owner.post("/upload/", {"file": zip_of(FILES), "private": "on"})
    run = world.finish(Run.objects.get(), 3.0)
    assert "3.00" in owner.get(f"/runs/{run.pk}/").text
    assert (Run.objects.count(), world.items("/leaderboard", "run")) == (1, [])


def test_a_device_whose_worker_is_away_keeps_the_upload_and_says_so(owner):
    Worker.objects.update(trouble="out of order")
    assert "its worker is away" in owner.get("/upload/").text
    assert "No worker is serving Toy device" in owner.post("/upload/", {"file": zip_of(FILES)}, follow=True).text


@pytest.mark.parametrize("route", ROUTES)
def test_a_full_disk_is_our_fault(owner, settings, monkeypatch, route):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(FileSystemStorage, "_save", full)
    answer = owner.post(route, {"file": zip_of(FILES)})
    assert (answer.status_code, "No space left" in answer.text, stored(settings)) == (503, True, 0)


def test_files_go_through_djangos_storage_api(world, owner, settings):
    settings.STORAGES = settings.STORAGES | {"default": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}
    run = world.finish(Run.objects.get(pk=owner.post("/api/v1/runs", {"file": zip_of(FILES)}).json()["id"]))
    assert b"".join(owner.get(f"/runs/{run.pk}/artifact.zip").streaming_content) == b"an artifact"
    assert owner.get(f"/api/v1/runs/{run.pk}/files/{path_of(RELU)}").json()["text"] == FILES[path_of(RELU)].decode()
    assert not settings.MEDIA_ROOT.exists()
