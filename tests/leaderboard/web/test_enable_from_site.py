"""`enable` with a site's address, against the site's own routes."""

from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import harness
from harness.artifact import Origin, write_artifact
from harness.artifact.signing import public_hex
from harness.backend import read_files
from harness.errors import InputError
from leaderboard import publishing
from leaderboard.models import PublicKey
from tests.leaderboard.web.world import EXP, NEG, RELU, path_of
from tests.toy import toy_environment, toy_result, toy_run

pytestmark = pytest.mark.django_db(transaction=True)


def publish(world, value, speedups, key):
    """Its kernels fill their outputs with `value`."""
    code = "import torch\ndef {}_kernel_impl(x):\n    return torch.full_like(x, {})\n"
    files = {path_of(op): code.format(op.partition(".")[0], value) for op in speedups}
    source = read_files(files | {"backend.toml": 'tracks = ["f32"]'}, f"number{value}")
    run = world.submit(source.name, source=source)
    results = [toy_result(op, kernel=path_of(op), speedup=speedup) for op, speedup in speedups.items()]
    record = toy_run(source, results, toy_environment(run.board.device))
    origin = Origin(site="a site", run=str(run.pk), worker="a worker", published=datetime.now(UTC))
    assert publishing.publish(run, record, write_artifact(record, source, signed=(origin, key)))
    return run


def served(address, **options):
    import torch

    with harness.enable(address, force=True, **options):
        return [function(torch.zeros(1)).item() for function in (torch.relu, torch.exp, torch.neg)]


def test_each_op_comes_from_its_record_holder_if_that_beats_eager_and_is_signed(world, live_server, settings, tmp_path):
    key, site = PublicKey.objects.signing_key(), live_server.url
    first = publish(world, 5, {RELU: 1.9, EXP: 1.3, NEG: 0.9}, key)
    publish(world, 6, {RELU: 1.3, EXP: 1.9}, key)
    board = world.board.slug
    for address in (site, f"{site}/?board={board}&track=f32", f"{site}/boards/{board}/best.zip"):
        assert served(address) == [5, 6, 0]
    assert served(site, ops="exp", keys=public_hex(key)) == [0, 6, 0]
    assert served(f"{site}/runs/{first.pk}/") == [5, 5, 5]

    stranger = Ed25519PrivateKey.generate()
    for address, options, message in [
        (site, {"keys": public_hex(stranger)}, "not among the keys"),
        (f"{site}/?board=nothing", {}, f"no board nothing; it has {board}"),
        (f"{site}/runs/999/", {}, "404"),
        (site, {"ops": "neg"}, "no kernel that beats eager"),
    ]:
        with pytest.raises(InputError, match=message):
            served(address, **options)
    publish(world, 7, {NEG: 1.5}, stranger)
    with pytest.raises(InputError, match="does not verify"):
        served(site)


def test_a_track_without_winners_is_passed_over_unless_it_was_asked_for(world, live_server):
    source = read_files({path_of(EXP): "def exp_kernel_impl(x): pass", "backend.toml": 'tracks = ["bf16"]'}, "untimed")
    untimed = toy_result(EXP, "bf16", kernel=path_of(EXP)).model_copy(update={"timings": ()})
    world.finish(world.submit(source=source), results=[untimed])
    publish(world, 5, {RELU: 1.9}, PublicKey.objects.signing_key())
    assert served(live_server.url) == [5, 1, 0]
    with pytest.raises(InputError, match=r"no kernel that beats eager on Toy device \(bf16\)"):
        served(f"{live_server.url}/?track=bf16")


def test_keys_are_not_taken_over_plain_http_from_another_machine(monkeypatch):
    monkeypatch.setattr("harness.dispatch.sources.load_keys", pytest.fail)
    with pytest.raises(InputError, match="use https"):
        harness.enable("http://board.invalid")
