"""Training and scoring on every core of a CPU."""

import os
import shutil
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from helpers import TINY, strict_json

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.lab.learners.resolve import Facts, Hardware, build_config, read_flags
from phantom_market.lab.training import scores
from phantom_market.market.runtime import chunks
from phantom_market.market.runtime.cores import mean_over_devices, training_devices
from phantom_market.market.runtime.fusion import storing_shared_values

IN_A_USERS_PROGRAM = f"""
import jax
import phantom_market as pm

before = jax.numpy.ones(3).devices()
for algo in ("ppo", "apg"):
    pm.train(**{TINY}, algo=algo, tag=algo, steps=2560, quiet=True)
assert jax.numpy.ones(3).devices() == before == set(jax.devices()) and len(before) == 1
"""


@pytest.mark.parametrize(
    ("options", "cores", "devices"),
    [
        ({}, 2, 2),
        ({}, 6, 4),  # Six would not share a batch of 32 evenly.
        ({}, 64, 8),
        ({"algo": "apg"}, 16, 8),
        ({"algo": "apg", "num_envs": 30}, 4, 3),
        ({"algo": "apg", "num_envs": 7}, 4, 1),
        ({"algo": "qtable"}, 16, 1),
    ],
)
def test_a_run_takes_the_cores_that_share_its_batch_and_keeps_its_sizes(options, cores, devices):
    alone, spread = (build_config(read_flags(options), Facts(Hardware(cores=n))).to_dict() for n in (1, cores))
    assert spread == alone | {"devices": devices}


@pytest.mark.process
def test_a_run_on_two_cores_leaves_the_users_devices_alone_and_resumes_or_repeats_on_one():
    subprocess.run([sys.executable, "-c", IN_A_USERS_PROGRAM], env=os.environ | {"PJRT_NPROC": "2"}, check=True)
    shutil.copy("runs/ppo.json", "first.json")
    for algo in ("ppo", "apg"):
        first = strict_json(f"runs/{algo}.json")
        resumed = pm.train(tag=algo, resume=True, steps=5120)
        assert resumed["resumes"][0]["changed"]["devices"] == [2, 1]
        assert resumed["log"][: len(first["log"])] == first["log"]
        assert (first["final"]["steps"], resumed["final"]["steps"]) == (2560, 5120)
    assert main(["train", "--config", "first.json", "--tag", "again"]) == 0
    assert strict_json("runs/again.json")["final"] == strict_json("first.json")["final"]


def test_the_mean_over_devices_keeps_each_array_apart():
    tree = {"a": np.float32([[1, 2], [3, 6]]), "b": np.float32([[[10]], [[20]]])}
    means = jax.pmap(lambda tree: mean_over_devices(tree, "i"), "i", devices=training_devices(2))(tree)
    assert jax.tree.map(lambda mean: np.asarray(mean).tolist(), means) == {"a": [[2, 4]] * 2, "b": [[[15]]] * 2}


def test_chunks_run_side_by_side_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(chunks, "thread_count", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def doubled(rows):
        if rows[0] in (4, 8):
            both.wait()
        return 2 * rows

    assert chunks.in_chunks(doubled, 14, 4).tolist() == list(range(0, 28, 2))


def test_barriers_go_after_long_shared_chains_in_loops_and_change_no_gradient(monkeypatch):
    monkeypatch.setattr("phantom_market.market.runtime.fusion.keeps_barriers", lambda: True)

    def step(x, _):
        for _ in range(10):
            x = x + 0.5
        return x * x, None

    def squared_twice(x):
        return jax.lax.scan(step, x, length=2)[0]

    slope, many = storing_shared_values(jax.vmap(jax.grad(squared_twice))), np.ones(2000, np.float32)
    assert "optimization_barrier" in str(jax.make_jaxpr(slope)(many))
    assert "optimization_barrier" not in str(jax.make_jaxpr(storing_shared_values(lambda x: step(x, None)))(many))
    for size in (1, 30, 2000):  # XLA could not compile a small loop with a barrier.
        assert (jax.jit(slope)(many[:size]) == 2 * ((1 + 5) ** 2 + 5) * 2 * (1 + 5)).all()


def test_early_rows_play_the_first_markets_and_the_last_plays_all(monkeypatch):
    played, play = [], scores.play

    def counting(settings, policy, markets, episodes, **options):
        played.append(len(markets))
        return play(settings, policy, markets, episodes, **options)

    monkeypatch.setattr(scores, "play", counting)
    run = pm.train(**TINY, n_markets=200, tag="r")
    assert played == [128, 128, 128, 512, 512, 200, 512]
    assert run["log"][-1]["score"] == pytest.approx(run["final"]["heldout"]["mean"])
    best = pm.evaluate("runs/checkpoints/r/best.pkl", markets="validation", n_markets=128, episodes=1)
    assert run["final"]["best"]["validation_score"] == pytest.approx(best["score"]["mean"], abs=1e-5)
