import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from leaderboard.models import Run, Token, User
from tests.leaderboard.web.world import backend, zip_of

PASSWORD = "correct horse battery"


def sign_up(client, name):
    return client.post("/accounts/signup/", {"username": name, "password1": PASSWORD, "password2": PASSWORD})


def signed_in(client):
    return client.get("/account/").status_code == 200


def test_sign_up_out_and_in(world, client):
    sign_up(client, "newcomer")
    assert signed_in(client)
    assert not User.objects.get(username="newcomer").is_staff
    client.post("/accounts/logout/")
    assert not signed_in(client)
    answer = client.post("/accounts/login/?next=/upload/", {"login": "newcomer", "password": PASSWORD})
    assert (answer.url, signed_in(client)) == ("/upload/", True)


@pytest.mark.parametrize("name", ["owner", "OpBoard", "AUTHOR", "a/b", "..", "<b>", "x" * 40])
def test_names_that_are_kept_taken_or_unfit_are_refused(world, client, name):
    assert 'role="alert"' in sign_up(client, name).text
    assert User.objects.count() == 3


def test_failed_sign_ins_are_limited(world, client):
    sign_up(Client(), "newcomer")
    for _ in range(5):
        client.post("/accounts/login/", {"login": "newcomer", "password": "a guess"})
    assert "Too many failed" in client.post("/accounts/login/", {"login": "newcomer", "password": PASSWORD}).text
    assert not signed_in(client)


def test_the_owners_link_works_once(world):
    for _ in range(2):
        link, first, second = User.objects.local_owner().sign_in_path(), Client(), Client()
        assert (first.get(link).status_code, second.get(link).status_code) == (302, 403)
        assert (signed_in(first), signed_in(second)) == (True, False)


def test_a_token_is_shown_once_kept_as_a_hash_and_revoked(world, client):
    client.force_login(world.owner)
    secret = re.search(r'id="secret">([^<]+)', client.post("/account/", {"name": "laptop"}).text)[1]
    assert secret not in client.get("/account/").text + str(list(Token.objects.values()))
    script = Client(headers={"Authorization": f"Bearer {secret}"})
    assert script.get("/api/v1/me").json()["username"] == "author"
    client.post(f"/account/tokens/{Token.objects.get().pk}/revoke")
    # Also where no token is needed, or a private run would seem to have vanished.
    assert [script.get(path).status_code for path in ("/api/v1/me", "/api/v1/runs")] == [401, 401]


def upload(client):
    return client.post("/api/v1/runs", {"file": zip_of(backend().files)})


def test_the_quota_of_runs_at_once(world, settings):
    settings.QUOTA_RUNS_AT_ONCE = 2
    owner, staff = world.client(world.owner), world.client(world.staff)
    assert [upload(owner).status_code for _ in range(3)] == [201, 201, 429]
    assert "the limit is 2" in upload(owner).json()["detail"]
    assert [upload(staff).status_code for _ in range(3)] == [201, 201, 201]
    world.owner.runs.first().cancel()
    assert upload(owner).status_code == 201


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (lambda run: run.cancel(), 429),
        (lambda run: run.withdraw(), 429),
        (lambda run: run.fail("our fault"), 201),
        (lambda run: Run.objects.update(last_active=timezone.now() - timedelta(hours=25)), 201),
    ],
    ids=["cancelled", "withdrawn", "failed by us", "yesterday"],
)
def test_the_quota_of_seconds(world, settings, end, status):
    settings.QUOTA_SECONDS_A_DAY = 100
    run = world.submit()
    run.charge(100)
    end(run)
    assert upload(world.client(world.owner)).status_code == status
