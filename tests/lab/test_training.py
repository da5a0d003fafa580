import errno
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import ClassVar

import jax
import numpy as np
import pytest
from helpers import TINY, WORLD, contents, same, strict_json

import phantom_market as pm
from phantom_market.lab.learners import LEARNERS
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.report import repeat_command
from phantom_market.lab.training import prepare
from phantom_market.lab.training.scores import Scorer
from phantom_market.results.runs import RunFiles
from phantom_market.shop.policy_files import read_policy_file, write_pickle

pytestmark = pytest.mark.xdist_group("training")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    pm.train(**TINY, n_markets=300, tag="base", out=out, num_evals=4, keep=2, tracker="tensorboard")
    return out


@pytest.fixture
def runs(trained):
    return Path(shutil.copytree(trained, "runs"))


def test_the_log_has_what_the_interface_promises(trained):
    run = strict_json(trained / "base.json")
    rows, final = run["log"], run["final"]
    assert (run["format"], run["status"], run["config"]["n_markets"], run["config"]["alpha_range"]) == (
        1,
        "finished",
        300,
        [0, 0.6],
    )
    assert [row["step"] for row in rows] == [10_240, 20_480, 30_720, 40_960]
    names = (
        "t sps score train_score reward revenue ep_len agent_prob alpha_adv coi_leakage policy_loss value_loss entropy"
    )
    names += " approx_kl clip_fraction explained_variance compile_seconds train_seconds eval_seconds host_memory_mb"
    assert all(np.isfinite(row[name]) for row in rows for name in names.split())
    assert final["markets_seen"] == 300  # More than the 128 environments.
    assert final["heldout"]["ci95"][0] < final["heldout"]["mean"] == pytest.approx(rows[-1]["score"])
    assert final["heldout"]["mean"] > final["static"]["mean"] + 0.25
    assert rows[-1]["score"] != rows[-1]["train_score"]
    assert [row["learning_rate"] / run["config"]["learning_rate"] for row in rows] == pytest.approx(
        [7 / 8, 5 / 8, 3 / 8, 1 / 8]
    )
    assert sum(10_240 / row["sps"] for row in rows) == pytest.approx(rows[-1]["train_seconds"], rel=0.02)
    assert 0 < rows[0]["clip_fraction"] < 1


@pytest.mark.process
def test_the_pickle_opens_without_jax_and_reloads_to_the_same_score(trained):
    code = "import pickle, sys; d = pickle.load(open(sys.argv[1], 'rb')); print(sorted(d), 'jax' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, trained / "base.pkl"], text=True)
    assert all(
        name in printed for name in ("format", "params", "mode", "n_markets", "seed", "hidden", "config", "False")
    )
    run = pm.load_run(trained / "base.json")
    assert pm.evaluate(trained / "base.pkl")["score"] == run["final"]["heldout"]
    # Checkpoints compare on the first 128 markets, but the last row is scored on all of them.
    best, last = (
        pm.evaluate(trained / name, markets="validation", n_markets=128, episodes=1)["score"]["mean"]
        for name in ("checkpoints/base/best.pkl", "base.pkl")
    )
    assert best == pytest.approx(max(last, *(row["validation_score"] for row in run["log"][:-1])))
    assert [path.name[-9:] for path in RunFiles(trained, "base").checkpoints()] == ["30720.pkl", "40960.pkl"]


def test_a_loaded_policy_takes_any_leading_axes_and_any_order_of_products(trained):
    policy = pm.load_policy(trained / "base.pkl")
    obs = np.random.default_rng(0).normal(size=(2, 4, pm.MarketEnv(**WORLD).observation_size)).astype(np.float32)
    actions = policy(obs)
    assert actions.shape == (2, 4, 3)
    np.testing.assert_allclose(jax.jit(policy)(obs[1, 2]), actions[1, 2], atol=1e-5)
    np.testing.assert_allclose(jax.vmap(policy)(obs), actions, atol=1e-5)
    swapped = np.concatenate([obs[..., 15:30], obs[..., :15], obs[..., 30:]], axis=-1)
    np.testing.assert_allclose(policy(swapped), actions[..., [1, 0, 2]], atol=1e-5)
    assert pm.evaluate(trained / "base.pkl", n_products=5)["score"]["mean"] > 0.5


def test_the_stored_config_repeats_the_run_bit_for_bit(trained):
    run = pm.load_run(trained / "base.json")
    pm.train(**run["config"] | {"out": "again", "tracker": ()})
    assert same(read_policy_file("again/base.pkl")["params"], read_policy_file(trained / "base.pkl")["params"])
    assert repeat_command(run, "base.json") == (
        "phantom train --mode scaling --n_markets 300 --seed 0 --smoke --episode_length 20 --n_products 3 "
        "--n_sessions 30"
    )


@pytest.mark.process
def test_trackers_hold_the_log():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from wandb_mock import offline_records

    trained = Path("runs")
    rows = pm.train(**TINY, algo="qtable", steps=10_240, num_evals=4, tag="base", tracker="tensorboard,wandb")["log"]
    events = EventAccumulator(str(trained / "tensorboard/base")).Reload().Scalars("score")
    assert [(event.step, pytest.approx(event.value)) for event in events] == [
        (row["step"], row["score"]) for row in rows
    ]
    history, artifacts = offline_records(next(trained.glob("wandb/offline-run-*/*.wandb")))
    assert [(row["step"], row["mean_q"]) for row in history] == [(row["step"], row["mean_q"]) for row in rows]
    assert len(artifacts) == 4


def test_resuming_a_finished_run_does_nothing(runs):
    before = contents(runs)
    assert pm.train(tag="base", resume=True)["status"] == "finished"
    assert contents(runs) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "8,8"}, r"8,8, but the run 'base' has \d+,\d+"),
        ({"n_markets": 7}, "7, but the run 'base' has 300"),
        ({"alpha": 0.2}, "0.2, but the run 'base' has none"),
        ({"seed": 1}, "1, but the run 'base' has 0"),
        ({"algo": "dqn"}, "dqn, but the run 'base' has ppo"),
    ],
)
def test_resuming_as_another_run_is_refused(runs, options, message):
    before = contents(runs)
    with pytest.raises(pm.InputError, match=message):
        pm.train(tag="base", resume=True, steps=1e5, **options)
    assert contents(runs) == before


def test_another_observation_version_is_refused(runs):
    path = RunFiles(runs, "base").checkpoints()[-1]
    write_pickle(path, read_policy_file(path) | {"observation_version": 7})
    for call in (lambda: pm.train(tag="base", resume=True, steps=1e5), lambda: pm.load_policy(path)):
        with pytest.raises(pm.InputError, match="version 7, but this release has versions 1 to 4"):
            call()


def test_a_torn_checkpoint_falls_back_and_the_optimiser_carries_over(runs, capsys, monkeypatch):
    files, earlier = RunFiles(runs, "base"), pm.load_run(runs / "base.json")
    files.checkpoints()[-1].write_bytes(files.checkpoints()[-1].read_bytes()[:2000])
    files.log.write_text("{")
    monkeypatch.setattr("phantom_market.lab.training.trackers.TensorBoard.log", lambda *_: 1 / 0)
    run = pm.train(tag="base", resume=True, tracker="tensorboard")
    warnings = capsys.readouterr().err
    assert "is torn" in warnings
    assert warnings.count("tensorboard tracker failed") == 1
    assert run["log"][:3] == earlier["log"][:3]
    assert run["log"][3]["learning_rate"] == earlier["log"][3]["learning_rate"]
    assert run["log"][3]["score"] != earlier["log"][3]["score"]  # Fresh random numbers.
    assert run["log"][3]["score"] == pytest.approx(earlier["log"][3]["score"], abs=0.03)
    record = read_policy_file(files.policy)
    assert record["learner"]["state"]["adam"]["count"] == 32 * 8
    assert record["params"]["normalizer"]["count"]["lo"] == 40_960


def test_a_run_extends_past_32_bits_with_new_settings(runs):
    files, start = RunFiles(runs, "base"), 1280 * 2**22
    write_pickle(files.checkpoint(start), read_policy_file(files.policy) | {"step": start})
    before = read_policy_file(files.policy)["params"]["policy"]
    run = pm.train(tag="base", resume=True, steps=start + 30_000, batch_size=64, learning_rate=0.001, tracker=())
    assert 2**32 < start + 30_000 <= run["final"]["steps"] == run["log"][-1]["step"] < start + 80_000
    assert run["resumes"][0]["changed"]["batch_size"] == [32, 64]
    # The schedule is at its very end, so the weights hardly move. Restarted, it would move them by 1e-2.
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), before, read_policy_file(files.policy)["params"]["policy"])
    assert 0 < max(jax.tree.leaves(moved)) < 1e-5


def test_a_nan_fails_the_run_and_keeps_the_weights_that_it_started_from(runs):
    with pytest.raises(pm.RunFailed, match="NaN"):
        pm.train(**TINY | {"n_products": 2}, tag="nan", init_from="base", learning_rate=1e30)
    assert strict_json(runs / "nan.json")["status"] == "failed"
    assert same(*(read_policy_file(runs / name)["params"]["policy"] for name in ("nan.pkl", "base.pkl")))


def test_a_full_disk_fails_clearly_and_leaves_whole_files(runs, monkeypatch):
    calls, fsync = [], os.fsync

    def filling(descriptor):
        calls.append(descriptor)
        if len(calls) > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(pm.RunFailed, match="No space left on device"):
        pm.train(**TINY, tag="full", num_evals=4)
    assert [row["step"] for row in strict_json(runs / "full.json")["log"]] == [10_240]
    assert read_policy_file(RunFiles(runs, "full").checkpoints()[-1])["step"] == 10_240
    assert not list(runs.rglob("*.partial"))


def test_the_clock_saves_between_evaluations_and_an_exception_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(Scorer, "scores", lambda *_, **__: 1 / 0)
    with pytest.raises(pm.RunFailed, match="ZeroDivisionError"):
        pm.train(**TINY, n_markets=5000, steps=81_920, num_evals=1, anneal_lr=False, checkpoint_minutes=1e-6, tag="x")
    assert "too few to train on all 5,000 markets" in capsys.readouterr().err
    assert strict_json("runs/x.json")["status"] == "failed"
    assert len(RunFiles(Path("runs"), "x").checkpoints()) == 2
    seen = np.unpackbits(read_policy_file("runs/x.pkl")["learner"]["seen"]).sum()
    assert 4096 <= seen <= 4096 + 128  # Counted: 81,920 steps are that many episodes of 20.


def test_brax_own_mlp_in_mixed_precision_acts_as_brax_would():
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import networks

    pm.train(**TINY, network="mlp", hidden="16,8", activation="tanh", precision="bfloat16", tag="m", steps=2560)
    params = pickle.loads(Path("runs/m.pkl").read_bytes())["params"]
    assert {leaf.dtype.name for leaf in jax.tree.leaves(params["policy"])} == {"float32"}
    size, statistics = len(params["normalizer"]["mean"]), params["normalizer"]
    obs = statistics["mean"] + statistics["std"] * np.random.default_rng(0).normal(size=(5, size))
    theirs = networks.make_ppo_networks(size, 3, running_statistics.normalize, (16, 8), activation=jax.nn.tanh)
    act = networks.make_inference_fn(theirs)(
        (running_statistics.NestedMeanStd(statistics["mean"], statistics["std"]), params["policy"]), True
    )
    assert 1e-5 < np.abs(pm.load_policy("runs/m.pkl")(obs) - act(obs, None)[0]).max() < 0.05
    with pytest.raises(pm.InputError, match="works only with the 3"):
        pm.evaluate("runs/m.pkl", n_products=4)


def test_a_run_on_a_file_holds_markets_out(trained):
    Path("m.csv").write_text("name,valuation\n" + "".join(f"shop {i},{30 + 3 * i}\n" for i in range(20)))
    run = pm.train(**TINY, markets="m.csv", tag="f", num_evals=4)
    Path("m.csv").write_text("valuation\n50\n")
    assert (run["config"]["n_markets"], run["final"]["heldout_on"]) == (14, "3 held-out markets from m.csv")
    assert pm.evaluate("runs/f.pkl")["score"] == run["final"]["heldout"]
    with pytest.raises(pm.InputError, match="fingerprint"):
        pm.train(tag="f", resume=True, steps=1e5)


@pytest.mark.parametrize("devices", [1, 2, 3, 8])
@pytest.mark.parametrize(
    "given", [{}, {"num_envs": 72}, {"batch_size": 24}, {"num_minibatches": 5}, {"num_envs": 48, "batch_size": 120}]
)
def test_sizes_that_were_not_given_are_made_to_fit(given, devices):
    config = resolve(given, devices=devices)
    assert {name: getattr(config, name) for name in given} == given
    assert config.batch_size * config.num_minibatches % config.num_envs == 0
    assert config.num_envs % devices == config.batch_size % devices == 0
    assert config.steps <= LEARNERS["ppo"].plan(config).end <= 1.03 * config.steps


def test_defaults_follow_the_device():
    cpu, gpu = resolve({}), resolve({"network": "mlp"}, "gpu")
    assert (cpu.steps, gpu.steps, gpu.num_envs, gpu.hidden) == (1_000_000, 100_000_000, 4096, (256, 256, 128))
    assert resolve({"network": "mlp"}).steps == resolve({"population": "wide"}).steps == 3_000_000


class Tabled(pm.Learner):
    """Each table says its own name."""

    options: ClassVar = {"source": pm.Option(lambda name, raw: raw, "where the value came from", "options")}
    on_wide: ClassVar = {"source": "on_wide"}
    on_dynamic: ClassVar = {"source": "on_dynamic"}
    on_accelerator: ClassVar = {"source": "on_accelerator"}
    tuned: ClassVar = {("gpu", 3): {"source": "tuned"}}
    on_smoke: ClassVar = {"source": "on_smoke"}
    train = act = print


@pytest.mark.parametrize(
    ("given", "platform", "inherited", "source"),
    [
        ({}, "cpu", {}, "options"),
        ({"population": "wide"}, "cpu", {}, "on_wide"),
        ({"population": "dynamic"}, "cpu", {}, "on_dynamic"),
        ({"population": "dynamic"}, "tpu", {}, "on_accelerator"),
        ({"population": "dynamic"}, "gpu", {}, "tuned"),
        ({"population": "dynamic", "smoke": True}, "gpu", {}, "on_smoke"),
        ({"smoke": True}, "gpu", {"source": "earlier run"}, "earlier run"),
        ({"source": "flag"}, "gpu", {"source": "earlier run"}, "flag"),
    ],
)
def test_each_source_of_a_value_wins_over_those_before_it(given, platform, inherited, source):
    assert resolve({"algo": Tabled} | given, platform, inherited=inherited).source == source


@pytest.mark.parametrize(("expected", "built_for"), [("cpu", ["cpu"]), ("gpu", ["gpu", "cpu"])])
def test_a_config_is_built_once_unless_jax_finds_other_devices_than_expected(expected, built_for, monkeypatch):
    built, build = [], prepare.build_config
    monkeypatch.setattr(prepare, "build_config", lambda *given: built.append(build(*given)) or built[-1])
    monkeypatch.setattr("phantom_market.lab.training.train.likely_platform", lambda: expected)
    monkeypatch.setattr("phantom_market.lab.training.run.run", lambda prepared: prepared.config)
    config = pm.train()
    assert [one.platform for one in built] == built_for
    assert (config.tag, config.platform, config.steps) == ("scaling_n100_s0", "cpu", 1_000_000)


class StoppedWhileWaiting(pm.Learner):
    """A signal lands where `Condition.wait` has released its lock, so that leaving the block raises a RuntimeError."""

    def act(self, spec, params, obs, key):
        return 0 * spec.layout.split(obs)[0][..., 0]

    def train(self, context):
        with (lock := threading.Lock()):
            lock.release()
            raise KeyboardInterrupt


def test_an_interrupt_that_breaks_a_lock_is_still_an_interrupt():
    with pytest.raises(KeyboardInterrupt, match="Stopped and saved"):
        pm.train(**TINY, algo=StoppedWhileWaiting, tag="r")
    assert strict_json(Path("runs/r.json"))["status"] == "interrupted"
