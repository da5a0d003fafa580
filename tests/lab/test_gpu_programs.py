"""The programs that a GPU gets, lowered for CUDA or run on a CPU. No device is needed."""

import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import WORLD
from lowering import first_epoch, train

import phantom_market as pm
from phantom_market.lab.execution.ray_connection import forwarded_settings
from phantom_market.lab.learners import LEARNERS, chunked_gradients, learner_of
from phantom_market.lab.learners.epochs import gpu_seconds
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.training.resume import inherited_options
from phantom_market.market.runtime import xla_flags
from phantom_market.market.runtime.programs import GradientFreeJit

BOTH_FLAGS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}


def longest_sum(text):
    """The most terms that any one entry of a product of matrices adds up."""
    products = re.findall(r"dot_general .*contracting_dims = \[([\d, ]*)\].* : \(tensor<([\dx]+)x\D", text)
    assert len(products) == text.count("dot_general") > 0
    return max(
        math.prod(int(shape.split("x")[int(axis)]) for axis in axes.split(",") if axis) for axes, shape in products
    )


@pytest.mark.parametrize(
    "options",
    [
        {"network": "attention"},
        {"algo": "apg", "precision": "bfloat16"},
        {"algo": "dqn", "network": "mlp"},
        {"algo": "fmq", "distillation_type": "lsd"},
    ],
    ids=["ppo", "apg", "dqn", "fmq"],
)
def test_no_gradient_of_a_gpus_program_is_one_long_product(options, monkeypatch):
    text, flags, _ = first_epoch(resolve(WORLD | options, "gpu"), monkeypatch)
    assert 512 <= longest_sum(text) <= 1024
    assert flags == BOTH_FLAGS
    if "precision" not in options:
        assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


def test_a_users_network_has_no_chunks_and_so_keeps_autotuning(monkeypatch):
    options = {"network": "examples.network:Gated", "algo": "dqn"}
    text, flags, _ = first_epoch(resolve(WORLD | options, "gpu"), monkeypatch)
    assert (longest_sum(text), flags) == (2048 * 3, {"xla_gpu_enable_triton_gemm": False})


@pytest.mark.parametrize(("network", "rows"), [("attention", 2048), ("mlp", 1031)])  # A prime number is padded.
def test_chunks_change_no_gradient(network, rows):
    options = WORLD | {"network": network, "hidden": "8,8", "activation": "relu"}
    networks = [pm.action_network(pm.PolicySpec.of(resolve(options, platform)), 2) for platform in ("cpu", "gpu")]
    obs = np.random.default_rng(0).normal(size=(rows, pm.MarketEnv(**WORLD).observation_size)).astype(np.float32)
    weights = jax.tree.map(lambda weight: weight + 0.1, networks[0].init(jax.random.PRNGKey(0), obs[:1]))

    def gradients(network):
        def loss(weights, obs):  # With a derivative in it, as FMQ's has.
            outputs, change = jax.jvp(lambda obs: network.apply(weights, obs), (obs,), (jnp.ones_like(obs),))
            return jnp.mean(outputs**2 + jnp.sin(change))

        return jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1)))(weights, obs))

    for plain, chunked in zip(*map(gradients, networks), strict=True):
        np.testing.assert_allclose(chunked, plain, atol=2e-5 * np.abs(plain).max())


def test_chunks_in_bfloat16_are_added_up_in_float32():
    x, kernel = jnp.ones((600 * 1024, 1), jnp.bfloat16), jnp.ones((1, 1), jnp.bfloat16)
    gradient = jax.grad(lambda kernel: chunked_gradients.product(x, kernel, "default").astype(float).sum())(kernel)
    assert float(gradient[0, 0]) == 600 * 1024  # In bfloat16, a running sum of 600 equal terms stops at 256 of them.


def test_chunks_are_even_where_they_can_be_and_longer_in_a_wide_layer():
    assert chunked_gradients.chunking(409_600, (32, 32)) == (400, 1024)
    assert chunked_gradients.chunking(3000, (32, 32)) == (3, 1000)
    assert chunked_gradients.chunking(1031, (32, 32)) == (2, 516)
    assert chunked_gradients.chunking(1024, (32, 32)) == (1, 1024)
    assert chunked_gradients.chunking(8192, (4096, 4096)) == (2, 4096)


def test_a_gpus_program_trains_to_the_weights_of_a_cpus():
    sizes = {"algo": "apg", "num_envs": 512, "steps": 512 * 20 * 4, "num_evals": 2}
    on_cpu, on_gpu = (train(resolve(WORLD | sizes, platform)) for platform in ("cpu", "gpu"))
    for start, cpus, gpus in zip(
        *(jax.tree.leaves(s.params) for s in (on_cpu[0], on_cpu[-1], on_gpu[-1])), strict=True
    ):
        np.testing.assert_allclose(gpus, cpus, atol=0.01 * np.abs(cpus - start).max())


def test_defaults_on_a_gpu_are_the_measured_ones_and_an_earlier_run_keeps_its_own():
    def sizes(config):
        return config.steps, config.num_envs, config.learning.get("batch_size"), config.learning_rate

    for population in ("classic", "wide"):
        config = resolve({"population": population}, "gpu")
        assert (*sizes(config), config.num_updates_per_batch) == (40_000_000, 16_384, 1024, 0.007, 1)
    assert sizes(resolve({"algo": "apg", "population": "wide"}, "gpu")) == (30_000_000, 1024, None, 0.006)
    assert resolve({"num_envs": 65_536}, "gpu").batch_size == 4096
    assert resolve({"smoke": True}, "gpu").learning == resolve({"smoke": True}, "tpu").learning
    earlier = resolve({}, "tpu").to_dict() | {"platform": "gpu"}  # A TPU has the defaults that a GPU had.
    resumed = resolve({}, "gpu", inherited=inherited_options(earlier, {}))
    assert (*sizes(resumed), resumed.num_updates_per_batch) == (100_000_000, 4096, 256, 0.001, 2)


@pytest.mark.parametrize(
    ("options", "measured"),  # Steps per second on an H200, with chunks.
    [
        ({"num_envs": 4096, "batch_size": 256}, 4.5e6),
        ({}, 12.5e6),
        ({"num_envs": 65_536}, 17.6e6),
        ({"num_envs": 65_536, "precision": "bfloat16"}, 35e6),
        ({"population": "wide", "precision": "bfloat16"}, 10.2e6),
        ({"population": "wide", "algo": "apg"}, 2.5e6),
        ({"population": "wide", "algo": "apg", "num_envs": 8192}, 8.3e6),
    ],
)
def test_an_epoch_on_a_gpu_is_about_a_seconds_work(options, measured):
    config = resolve(options | {"steps": 10**9}, "gpu")
    assert 0.6 < learner_of(config.algo).plan(config).epoch_steps / measured < 1.6


def test_a_heavier_run_has_shorter_epochs_and_a_users_learner_keeps_its_own():
    def plan(**options):
        config = resolve(options | {"steps": 10**9}, "gpu")
        return learner_of(config.algo).plan(config)

    assert plan(n_products=200).epoch_steps < plan().epoch_steps / 8
    assert plan(hidden="1024,1024").epoch_steps < plan().epoch_steps / 4
    assert 0.9e6 < plan(algo="examples.learner:Reinforce").epoch_steps <= 1e6
    for algo in ("a2c", "dqn", "qtable"):
        config = resolve({"algo": algo, "steps": 10**9}, "gpu")
        assert 0.9 < plan(algo=algo).rounds * gpu_seconds(config, LEARNERS[algo].round_work(config)) <= 1


def test_a_resumed_run_keeps_its_epochs_and_ends_near_its_steps_from_any_start():
    config = resolve({}, "gpu")
    whole = LEARNERS["ppo"].plan(config)
    assert LEARNERS["ppo"].plan(config, 3 * whole.epoch_steps)[1:] == (*whole[1:3], whole.epochs - 3)
    for start in range(0, config.steps, 983_040):
        assert config.steps <= LEARNERS["ppo"].plan(config, start).end <= 1.015 * config.steps


def test_a_flag_goes_only_where_xla_knows_it_and_never_over_the_users(monkeypatch):
    assert (xla_flags.gpu_options("gpu"), xla_flags.gpu_options("cpu"), xla_flags.gpu_options("tpu")) == (
        BOTH_FLAGS,
        {},
        {},
    )
    Path("flags.txt").write_text("--xla_gpu_autotune_level=4\n--xla_backend_optimization_level=1\n")
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    assert xla_flags.gpu_options("gpu") == {"xla_gpu_enable_triton_gemm": False}
    assert "xla_backend_optimization_level" not in xla_flags.cpu_flags()
    assert forwarded_settings()["XLA_FLAGS"] == "--xla_gpu_autotune_level=4 --xla_backend_optimization_level=1"
    monkeypatch.setattr(xla_flags, "_NO_TRITON", {"xla_gpu_of_another_release": False})
    assert xla_flags.gpu_options("gpu") == {}
    monkeypatch.setenv("XLA_FLAGS", "xla_gpu_autotune_level=4")
    with pytest.raises(pm.InputError, match="must be flags that start with --, or a file"):
        xla_flags.users_flags()


@pytest.mark.parametrize(("version", "flags"), [("0.10.2", 8), ("0.11.2", 4), ("0.12.2", 4), ("0.12.99", 0)])
def test_the_cpus_flags_follow_the_release(version, flags, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    assert len(xla_flags.cpu_flags()) == flags
    assert xla_flags.keeps_barriers() == (version == "0.10.2")


def test_the_evaluators_flags_apply_on_a_gpu_but_not_within_another_program(monkeypatch):
    asked, jit = [], jax.jit
    xla_flags.gpu_options("gpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "jit", lambda f, **options: asked.append(options["compiler_options"]) or jit(f, **options))
    double = GradientFreeJit(lambda x: 2 * x)
    assert (double(1), double(2), jit(double)(3)) == (2, 4, 6)
    assert asked == [BOTH_FLAGS, {}]
