"""The patches of Brax and JAX, and the checks of a snapshot that replace Brax's own."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY

import phantom_market as pm
from phantom_market.lab.learners.ppo import brax_hooks
from phantom_market.lab.learners.snapshot import Replicas, Snapshot, replicas_of
from phantom_market.lab.training import machine
from phantom_market.lab.training.recorder import Recorder
from phantom_market.market.runtime import programs
from phantom_market.market.runtime.patches import hooked, require_called


def without(module, name):
    return types.SimpleNamespace(**{key: value for key, value in vars(module).items() if key != name})


@pytest.mark.parametrize(
    "path",
    [
        "_strip_weak_type",
        "_unpmap",
        "jax.pmap",
        "jax.local_device_count",
        "jax.random.PRNGKey",
        "acting.generate_unroll",
        "acting.Evaluator",
        "optax.adam",
        "pmap.assert_is_replicated",
        "compute_ppo_loss",
        "compute_gae",
    ],
)
def test_a_hook_whose_target_is_gone_fails_by_name(path, monkeypatch):
    first, *rest = path.split(".")
    owner = brax_hooks.losses if first.startswith("compute") else brax_hooks.trainer
    if rest:
        monkeypatch.setattr(owner, first, without(getattr(owner, first), rest[0]))
    else:
        monkeypatch.delattr(owner, first)
    before = dict(vars(owner))
    with pytest.raises(pm.RunFailed, match=rf"patches \S*{(rest or [first])[0]}\S*, but .* no longer has it"):
        pm.train(**TINY)
    assert vars(owner) == before


def test_a_hook_that_brax_no_longer_calls_fails_before_any_training(monkeypatch):
    """With its own Adam, Brax would train on at its default rate."""
    train = brax_hooks.trainer.train

    def with_its_own_adam(*arguments, **options):
        monkeypatch.setattr(brax_hooks.trainer.optax, "adam", brax_hooks.optax.adam)
        return train(*arguments, **options)

    monkeypatch.setattr(brax_hooks.trainer, "train", with_its_own_adam)
    with programs.keeping_programs(), pytest.raises(pm.RunFailed, match=r"train\.optax\.adam, .* no longer calls it"):
        pm.train(**TINY, tag="r")
    assert pm.load_run("runs/r.json")["log"] == []


def test_a_hook_is_seen_by_its_owner_alone():
    owner = types.SimpleNamespace(np=np)
    with hooked(owner, "np.linalg.norm", lambda x: "hooked"):
        with pytest.raises(pm.RunFailed, match=r"np\.linalg\.norm"):
            require_called()
        assert (owner.np.linalg.norm([3]), np.linalg.norm([3])) == ("hooked", 3)
        require_called()
    assert owner.np is np


def test_the_patch_of_jax_fails_by_name(monkeypatch):
    monkeypatch.delattr("jaxlib._jax.make_gloo_tcp_collectives")
    with pytest.raises(pm.RunFailed, match="make_gloo_tcp_collectives"):
        machine._keep_collectives_on_loopback()


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_devices_that_differ_in_one_bit_or_have_a_nan_are_found(array):
    def snapshot(second, moments=(0.0, 0.0)):
        weights = {"w": array(np.float32([[1, 2], second])), "count": array(np.int32([7, 7]))}
        return Snapshot(0, *replicas_of(weights, {"m": array(np.float32(moments))}), [0, 0], np.zeros(1, bool))

    assert machine.across_hosts(snapshot([1, 2]))[0] == [0, 0]
    for other in ([1, np.nextafter(np.float32(2), np.float32(3))], [2, 1]):
        with pytest.raises(pm.RunFailed, match="devices' weights differ"):
            machine.across_hosts(snapshot(other))
    assert [snapshot(*given).is_finite() for given in (([1, 2],), ([1, np.nan],), ([1, 2], (0, np.inf)))] == [
        True,
        False,
        False,
    ]


def test_a_snapshot_made_by_hand_is_checked_too():
    assert Snapshot(0, {"w": 1.0}).is_finite()
    assert not Snapshot(0, {"w": np.array([np.nan])}).is_finite()
    assert not Snapshot(0, {}, diagnostics={"loss": np.inf}).is_finite()


def test_weights_go_to_the_host_only_for_an_evaluation_or_a_checkpoint(monkeypatch):
    snapshots, report = [], pm.TrainingContext.snapshot
    monkeypatch.setattr(
        pm.TrainingContext, "snapshot", lambda *given: snapshots.append(report(*given)) or snapshots[-1]
    )
    pm.train(**TINY, algo="qtable", steps=6 * 40_960, num_evals=2)
    weights = [vars(snapshot)["params"] for snapshot in snapshots]
    assert all(isinstance(replicas, Replicas) for replicas in weights)
    # The first gives the evaluator its shapes.
    assert ["on_host" in vars(replicas) for replicas in weights] == [True, False, False, True, False, False, True]
    # They outlive the epochs after them, which overwrite the learner's own.
    tables = [snapshot.params["q"] for snapshot in snapshots]
    assert (type(tables[1]), len({table.tobytes() for table in tables})) == (np.ndarray, 7)


def test_weights_lost_with_their_device_leave_the_last_checkpoint(monkeypatch, capsys):
    def lost(*_):
        raise jax.errors.JaxRuntimeError("INTERNAL: the device fell off the bus")

    def and_then_lost(*given, add_row=Recorder.add_row):
        add_row(*given)
        monkeypatch.setattr(Replicas, "on_host", property(lost))
        lost()

    monkeypatch.setattr(Recorder, "add_row", and_then_lost)
    with pytest.raises(pm.RunFailed, match="fell off the bus"):
        pm.train(**TINY, algo="qtable", steps=5120, tag="r")
    assert "The last checkpoint is kept" in capsys.readouterr().err
    assert pm.load_run("runs/r.json")["status"] == "failed"
    assert pm.load_policy("runs/checkpoints/r/best.pkl")
