"""The cache of compiled code, and work that need not be done."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import FIXTURES, TINY
from lowering import first_epoch
from scipy import special

import phantom_market as pm
from phantom_market.common.arrays import log1p
from phantom_market.lab.evaluation.episodes import batch_size
from phantom_market.lab.learners import data_options_of, learner_of
from phantom_market.lab.learners.ppo.normal_tanh import NormalTanh
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.learners.trained import PolicySpec
from phantom_market.market import noise
from phantom_market.market.populations import solved
from phantom_market.market.runtime import compiling


def test_the_default_folder_is_private_and_a_run_can_do_without_it(monkeypatch, capsys):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("home", name))
    assert Path(compiling._users_own()).stat().st_mode & 0o777 == 0o700
    Path("file").touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path("file", name))
    assert compiling._users_own() == compiling.OFF
    assert "PHANTOM_COMPILE_CACHE" in capsys.readouterr().err


def test_hashed_keys_give_independent_normal_draws():
    first, second = jax.random.split(noise.hashed_key(np.array([1, 2], np.uint32)))
    draws = np.array([jax.random.normal(key, (20_000,)) for key in (first, second, jax.random.fold_in(first, 1))])
    np.testing.assert_allclose(np.cov(draws), np.eye(3), atol=0.04)
    np.testing.assert_allclose(draws.mean(axis=1), 0, atol=0.03)


def test_the_quick_quantile_and_logarithm_are_the_true_ones():
    draws = np.concatenate([np.geomspace(2.0**-24, 0.5, 500), 1 - np.geomspace(2.0**-23, 0.5, 500)]).astype(np.float32)
    np.testing.assert_allclose(jax.jit(noise.as_normal)(draws), special.ndtri(draws.astype(float)), atol=3e-6)
    x = np.concatenate([np.geomspace(1e-9, 1e6, 500), -np.geomspace(1e-9, 0.99, 500)]).astype(np.float32)
    np.testing.assert_allclose(jax.jit(log1p)(x), np.log1p(x.astype(float)), rtol=1e-5)


def test_our_distribution_is_braxs():
    from brax.training.distribution import NormalTanhDistribution

    old, new = np.random.default_rng(0).normal(size=(2, 1, 6)).astype(np.float32)
    key, actions, many = jax.random.PRNGKey(0), np.ones((1, 3), np.float32), np.tile(new, (50_000, 1))
    ours, braxs = (
        [float((kind.log_prob(new, actions) - kind.log_prob(old, actions))[0]), float(kind.entropy(many, key).mean())]
        for kind in (NormalTanh(3), NormalTanhDistribution(3))
    )
    assert ours[0] == pytest.approx(braxs[0], rel=1e-5)
    assert ours[1] == pytest.approx(braxs[1], abs=0.04)


def test_a_run_solves_only_the_markets_that_it_can_reach_and_each_set_once(monkeypatch, capsys):
    sizes, oracles = [], solved._oracles
    monkeypatch.setattr(solved, "_lately_solved", {})
    monkeypatch.setattr(solved, "_oracles", lambda *given: sizes.append(len(given[2].alpha)) or oracles(*given))
    assert pm.train(**TINY, algo="qtable", steps=5120, n_markets=200_000, tag="r")["final"]["markets_seen"] > 256
    pm.evaluate("runs/r.pkl", against="baseline:static")
    assert (sizes[0] < 2000, sizes[1:]) == (True, [512, 512, *[sizes[0]] * 5, *[512] * 5])  # Then at five shares.


@pytest.mark.parametrize(
    "options",
    [{"algo": "ppo"}, {"algo": "a2c", "target_kl": 0.1}, {"algo": "dqn"}, {"algo": "qtable"}, {"algo": "apg"}],
    ids=lambda options: options["algo"],
)
def test_runs_that_share_a_kept_program_would_each_have_compiled_that_very_program(options, monkeypatch):
    first = resolve(TINY | options | {"n_markets": 3})
    data = learner_of(first.algo).data_options(first)
    others = {name: 0.789 * first.learning[name] for name in data if name in first.learning}
    others |= {"seed": 77, "n_markets": 30, "alpha": 0.123, "steps": 3 * first.steps, "num_evals": 3 * first.num_evals}
    one, other = (first_epoch(config, monkeypatch) for config in (first, resolve(TINY | options | others)))
    assert ("learning_rate" in data or first.target_kl) and one.key is not None
    assert (one.key, one.text) == (other.key, other.text)


def test_a_change_in_any_other_option_or_setting_gives_another_key():
    def key(**options):
        config = resolve(TINY | options)
        markets = solved.MarketSet(None, None, "markets")
        context = pm.TrainingContext(config, learner_of(config.algo).plan(config), markets, None, print)
        return context._key(context.environment(), PolicySpec.as_compiled(config, data_options_of(config)))

    changes = {"hidden": 8, "max_grad_norm": 0.1, "reward": "sampled", "episode_length": 9, "margin_floor": 0.3}
    changes |= {"algo": "a2c", "unroll_length": 5, "normalize_advantage": False, "parts": "examples.rival:Rival"}
    assert len({key(), *(key(**{name: value}) for name, value in changes.items())}) == 1 + len(changes)
    assert key(target_kl=0.1, learning_rate=0.1) != key(target_kl=0.1, learning_rate=0.2)


@pytest.mark.process
def test_the_cache_keeps_each_number_of_threads_apart_and_xla_flags_may_name_a_file():
    code = """
import sys, jax
from phantom_market.market.runtime.compiling import prepare_jax
prepare_jax("cache", int(sys.argv[1]))
jax.jit(lambda x: 2 * x)(1.0)
"""
    Path("flags.txt").write_text("--xla_dump_to=dumped\n")
    for threads in "12":
        subprocess.run([sys.executable, "-c", code, threads], env=os.environ | {"XLA_FLAGS": "flags.txt"}, check=True)
    assert list(Path("dumped").iterdir())
    assert sorted(path.parent.name for path in Path("cache").glob("*/*-cache")) == ["t1", "t2"]


@pytest.mark.process
def test_the_cache_is_limited_may_be_off_and_costs_only_time_where_it_is_torn_or_cannot_be_written():
    code = """
import jax, pathlib
from phantom_market.market.runtime.compiling import prepare_jax
def run(cache):
    prepare_jax(cache)
    jax.clear_caches()
    assert float(jax.jit(lambda x: 2 * x)(1.0)) == 2
run(None)
assert jax.config.jax_compilation_cache_max_size == 512 * 2**20
(entry,) = pathlib.Path("chosen").glob("*/*-cache")
entry.write_bytes(entry.read_bytes()[:50])
run("chosen")
run(f"{entry}/below")
entry.unlink()
run("off")
"""
    environment = os.environ | {"PHANTOM_COMPILE_CACHE": "chosen"}
    environment.pop("JAX_COMPILATION_CACHE_MAX_SIZE", None)
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not list(Path().rglob("*-cache"))


def test_a_markets_oracle_is_the_same_in_a_small_set_and_in_a_large_one():
    many = pm.sample_markets(1100, n_products=3)
    large, small = (solved.solve(pm.Settings(), markets, "m").oracle for markets in (many, many.take(slice(5))))
    assert solved.chunk_size(5) < solved.chunk_size(1100) == solved.CHUNK
    np.testing.assert_allclose(small.objective, large.objective[:5], rtol=1e-5)


def test_a_few_long_episodes_are_not_padded():
    assert batch_size(pm.Settings(episode_length=50_000), 10, 8) == 8
    assert [batch_size(pm.Settings(), 10, episodes) for episodes in (8, 500)] == [64, 64]


def test_a_signal_during_an_evaluation_saves_the_run(monkeypatch):
    def signalled(*_, **__):
        signal.raise_signal(signal.SIGTERM)
        pytest.fail("The evaluation went on.")

    monkeypatch.setattr("phantom_market.lab.training.scores.play", signalled)
    with pytest.raises(pm.Interrupted, match="saved at step 2,560"):
        pm.train(**TINY, algo="qtable", steps=5120, tag="r")
    assert pm.load_policy("runs/r.pkl")


@pytest.mark.process
def test_an_evaluation_needs_no_brax():
    code = """
import sys, phantom_market as pm
pm.evaluate(sys.argv[1], against="baseline:static")
sys.exit("brax" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code, FIXTURES / "format1/ppo.pkl"]).returncode == 0
