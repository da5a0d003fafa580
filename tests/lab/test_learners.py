"""Each learner on probes whose values are known, and the masks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from phantom_market import MarketEnv, PolicySpec, TrainingContext, make_market, sample_markets
from phantom_market.lab.learners import LEARNERS
from phantom_market.lab.learners.networks import value_network
from phantom_market.lab.learners.ppo import actor
from phantom_market.lab.learners.ppo import trainer as ppo
from phantom_market.lab.learners.ppo.masked import LevelsDistribution
from phantom_market.lab.learners.q_learning import action_values, dqn, qtable
from phantom_market.lab.learners.replay import Replay, Transition
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.learners.trained import TrainedPolicy
from phantom_market.market.envs.batched import PopulationEnv
from phantom_market.market.populations.solved import solve
from phantom_market.shop.layout import LAYOUTS, PRODUCT_FEATURES

from brax.envs.base import State  # isort: skip

KEY = jax.random.PRNGKey(0)
GAMMA = 0.5


def probe_obs(kind):
    """Two kinds of shop, told apart by the margin. Kind 1 is at its upper bound, so it may not raise its price."""
    obs = jnp.zeros((len(kind), LAYOUTS[1].size(1))).at[:, PRODUCT_FEATURES.index("width")].set(2.0)
    return (
        obs.at[:, PRODUCT_FEATURES.index("position")]
        .set(0.5 + 0.5 * kind)
        .at[:, PRODUCT_FEATURES.index("margin")]
        .set(kind)
    )


class Probe(PopulationEnv):
    """Kind 0 pays 1 for a rise and is truncated at random, so its value is 1 / (1 - gamma) = 2.

    Kind 1 pays 1 for a cut and terminates at once, so its value is 1. An illegal rise there would pay 5.
    """

    def start(self, shard, key, n_envs):
        kind, zeros = (jnp.arange(n_envs) % 2).astype(jnp.float32), jnp.zeros(n_envs)
        info = {"key": key, "shard": shard, "truncation": zeros, "episode_done": zeros, "episode_metrics": {}}
        info |= {"reward_sums": jnp.zeros((n_envs, 2)), "product_reward": zeros[:, None], "final_obs": probe_obs(kind)}
        return State(kind, probe_obs(kind), zeros, zeros, {}, info)

    def step(self, state, action):
        kind, (key, draw) = state.pipeline_state, jax.random.split(state.info["key"])
        move = action[:, 0] - 1.0 if self.settings.is_discrete else action[:, 0]
        reward = jnp.where(kind == 0, move, jnp.where((move > 0) & self.settings.is_discrete, 5.0, -move))
        truncated = (kind == 0) & (jax.random.uniform(draw, kind.shape) < 0.3)
        done = (truncated | (kind == 1)).astype(jnp.float32)
        info = state.info | {"key": key, "truncation": truncated.astype(jnp.float32), "product_reward": reward[:, None]}
        return state.replace(reward=reward, done=done, info=info)


def learn(module, **options):
    """With no `module`, the learner takes its context's environment."""
    probed = {"action_levels": 3, "discounting": GAMMA} if module else {}
    config = resolve({"n_products": 1, "n_markets": 1, "num_envs": 32, "num_evals": 4} | probed | options)
    population, snapshots = solve(config.settings, sample_markets(1, n_products=1), "markets"), []
    context = TrainingContext(config, LEARNERS[config.algo].plan(config), population, None, snapshots.append)
    if module:
        module.train(context, Probe(config.settings, population))
    else:
        LEARNERS[config.algo].train(context)
    return PolicySpec.of(config), snapshots


PPO = {"batch_size": 8, "num_minibatches": 4, "hidden": 16, "value_hidden": 16, "steps": 32_000, "learning_rate": 0.01}


@pytest.mark.parametrize(
    "options",
    [
        PPO,
        PPO | {"action": "levels", "network": "attention"},
        {"algo": "a2c", "action": "uniform", "hidden": 16, "value_hidden": 16, "steps": 64_000, "learning_rate": 0.02},
    ],
    ids=["ppo", "masked-attention", "a2c"],
)
def test_actor_critics_solve_the_probe(options):
    spec, snapshots = learn(ppo, **options)
    params, obs = snapshots[-1].params, probe_obs(jnp.array([0.0, 1.0]))
    assert TrainedPolicy(params, spec)(obs)[:, 0].tolist() == pytest.approx(
        [2, 0] if spec.settings.is_discrete else [1, -1], abs=0.05
    )
    normalised = actor.normalise(spec, params["normalizer"]["mean"], params["normalizer"]["std"], obs)
    assert value_network(spec).apply(params["value"], normalised).tolist() == pytest.approx([2, 1], abs=0.12)
    assert snapshots[-1].diagnostics["explained_variance"] > 0.8
    assert spec.algo == "ppo" or snapshots[1].diagnostics["clip_fraction"] == 0


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (
            dqn,
            {
                "algo": "dqn",
                "hidden": 16,
                "batch_size": 32,
                "train_freq": 16,
                "learning_rate": 0.01,
                "buffer_size": 999,
            },
        ),
        (qtable, {"algo": "qtable", "action": "uniform"}),
    ],
)
def test_value_learners_bootstrap_at_truncation_only_and_obey_the_mask(module, options):
    spec, snapshots = learn(module, steps=32_000, epsilon_end=0.5, **options)
    params, obs = snapshots[-1].params, probe_obs(jnp.array([0.0, 1.0]))
    values = action_values.level_values(spec, params["q"], obs)[:, 0]
    assert values[0].tolist() == pytest.approx([0, 1, 2], abs=0.06)
    assert values[1, :2].tolist() == pytest.approx([1, 0], abs=0.06)
    assert values[1, 2] < 4  # It was never tried.
    assert TrainedPolicy(params, spec)(obs)[:, 0].tolist() == [2, 0]


class Steering(Probe):
    """Two steps from x = -1 or 1. An action a moves x to x + a, and costs a² plus the square of the new x."""

    def whole_episodes(self, state, policy, *options):
        x, reward = 2 * state.pipeline_state - 1, 0.0
        for clock in (0.0, 1.0):
            action = policy(steering_obs(x, clock))[:, 0]
            x += action
            reward -= jnp.mean(action**2 + x**2) / 2
        return reward, state


def steering_obs(x, clock):
    return jnp.zeros((len(x), LAYOUTS[1].size(1))).at[:, 0].set(x).at[:, 1].set(clock)


@pytest.mark.parametrize(("action_cost", "optimizer"), [(0, "adam"), (0.5, "muon")])
def test_apg_finds_the_best_plan_through_the_dynamics_and_the_observations(action_cost, optimizer, monkeypatch):
    def cost(actions):
        return np.mean(actions**2 + (1 + np.cumsum(actions)) ** 2 + action_cost * np.arctanh(actions) ** 2)

    best = optimize.minimize(cost, np.zeros(2), bounds=[(-0.9, 0.9)] * 2).x
    if not action_cost:  # By Riccati's equation. Without the second step's gradient, the first action would be -0.5.
        assert best == pytest.approx([-0.6, -0.2], abs=1e-4)
    monkeypatch.setattr(TrainingContext, "environment", lambda own, **_: Steering(own.config.settings, own.population))
    options = {"episode_length": 2, "steps": 64 * 800, "hidden": 16, "learning_rate": 0.02, "max_step_gradient": 100}
    spec, snapshots = learn(None, algo="apg", action_cost=action_cost, optimizer=optimizer, **options)
    policy, x = TrainedPolicy(snapshots[-1].params, spec), jnp.array([1.0, -1.0])
    first = policy(steering_obs(x, 0))[:, 0]
    second = policy(steering_obs(x + first, 1))[:, 0]
    np.testing.assert_allclose([first, second], np.outer(best, x), atol=0.005)
    assert action_cost or snapshots[-1].diagnostics["policy_loss"] == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("action", ["continuous", "levels", "uniform"])
def test_target_kl_binds(action):
    _, snapshots = learn(ppo, **PPO | {"steps": 5120, "learning_rate": 0.05}, action=action, target_kl=1e-4)
    # Left alone, this rate gives a KL of about 0.1 at first, and a policy that is all but certain by the end.
    assert all(0 < snapshot.diagnostics["approx_kl"] < 5e-4 for snapshot in snapshots[2:])
    assert snapshots[-1].diagnostics["learning_rate"] < 0.005
    assert resolve({"target_kl": 0.1}).anneal_lr is False


def test_an_illegal_level_has_no_probability_anywhere():
    levels, logits = LevelsDistribution(1, 4), jnp.array([actor.ILLEGAL, 0.0, np.log(3), actor.ILLEGAL])
    drawn = levels.sample(jnp.tile(logits, (20_000, 1)), KEY)
    assert np.bincount(drawn[:, 0], minlength=4) / 20_000 == pytest.approx([0, 0.25, 0.75, 0], rel=0.05)
    assert jnp.exp(levels.log_prob(logits, jnp.array([3]))) == 0
    assert levels.entropy(logits, KEY) == pytest.approx(0.25 * np.log(4) + 0.75 * np.log(4 / 3))
    gradient = jax.grad(lambda x: levels.entropy(x, KEY) + levels.log_prob(x, jnp.array([1])))(logits)
    assert gradient[0] == gradient[3] == 0 != gradient[1]
    even = levels.create_dist(logits.at[2].set(0.0))
    assert levels.create_dist(logits).kl_divergence(even) == pytest.approx(0.5 * np.log(4 / 3))


def test_exploration_is_uniform_over_the_legal_levels_and_falls_on_schedule():
    config = resolve({"algo": "qtable"})
    env = MarketEnv(make_market(n_products=1), action="levels")
    state = jax.jit(env.reset)(KEY)
    at_floor = jax.jit(env.step)(
        state.replace(pipeline_state=state.pipeline_state.replace(prices=jnp.array([10.0]))), jnp.array([4])
    )
    drawn = action_values.explore(
        PolicySpec.of(config), jnp.zeros((6**4, 9)), jnp.tile(at_floor.obs, (10_000, 1)), 1.0, KEY
    )
    assert np.bincount(drawn[:, 0]) / 10_000 == pytest.approx([0] * 4 + [0.2] * 5, rel=0.08)
    assert action_values.epsilon_at(config, jnp.array([0, 0.1, 0.2, 1])).tolist() == pytest.approx(
        [1, 0.525, 0.05, 0.05]
    )


def test_attention_mixes_products_in_any_order():
    spec = PolicySpec.of(resolve({"network": "attention", "hidden": 8}))
    network, obs = actor.policy_network(spec), jax.random.normal(KEY, (LAYOUTS[1].size(3),))
    weights = jax.tree.map(lambda w: jax.random.normal(KEY, w.shape), network.init(KEY, obs))
    apply = jax.jit(network.apply)
    swapped = jnp.concatenate([obs[15:30], obs[:15], obs[30:]])
    np.testing.assert_allclose(apply(weights, swapped), apply(weights, obs)[jnp.array([1, 0, 2])], rtol=1e-4)
    assert not np.allclose(apply(weights, obs.at[:15].add(1.0))[2], apply(weights, obs)[2])
    assert actor.policy_network(dataclasses.replace(spec, n_products=7)).apply(
        weights, jnp.zeros(LAYOUTS[1].size(7))
    ).shape == (7, 2)


def test_the_oldest_rows_make_way():
    rows = lambda values: Transition(*[jnp.array(values)] * 5)  # noqa: E731
    replay = Replay.empty(rows([0]), 5).add(rows([1, 2, 3]))
    assert set(replay.sample(KEY, 100).obs.tolist()) == {1, 2, 3}
    assert set(replay.add(rows([4, 5, 6, 7])).sample(KEY, 100).obs.tolist()) == {3, 4, 5, 6, 7}
