"""Training covers a market's interval of the agents' share, and `evaluate` gives the worst score along it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, WORLD

import phantom_market as pm
from phantom_market.lab.evaluation.text import describe
from phantom_market.lab.learners import apg
from phantom_market.lab.learners.resolve import resolve
from phantom_market.market.envs.agent_shares import ShareDraws
from phantom_market.market.envs.batched import PopulationEnv
from phantom_market.market.populations.solved import over_intervals, solve
from phantom_market.shop.layout import LAYOUTS

SETTINGS = pm.Settings(n_sessions=30, episode_length=20)
INTERVAL = {"alpha": 0.1, "robust_radius": 0.5}
SHARES = [0, 0.15, 0.3, 0.45, 0.6]


def test_half_of_the_episodes_are_spread_evenly_and_the_rest_go_where_the_score_is_worst():
    draws = ShareDraws.of(np.ones((1, 4)))
    assert np.array(draws.chances) == pytest.approx([0.25] * 4)
    sums, has_ended = np.float32([[90, 100], [60, 100], [45, 50], [9, 10], [0, 100]]), np.arange(5) < 4
    chances = draws.after(np.array([0, 1, 2, 3, 3]), sums, has_ended).chances
    assert np.array(chances) == pytest.approx([0.125, 0.625, 0.125, 0.125], abs=1e-6)


def test_episodes_cover_the_interval_with_their_own_oracles_and_most_where_the_policy_fails():
    markets = over_intervals(SETTINGS, solve(SETTINGS, pm.sample_markets(1, n_products=3, **INTERVAL), "markets"))
    env = PopulationEnv(SETTINGS, markets)

    def step(state, _):
        """It goes to the best prices, but prices itself out of the market at the second share."""
        shop = state.pipeline_state.shop
        action = jnp.clip(5 * (markets.oracle.prices / shop.prices - 1), -1, 1)
        action = jnp.where(jnp.isclose(shop.market.alpha, SHARES[1])[:, None], 1.0, action)
        return env.step(state, action), (shop.market.alpha, shop.market.robust_radius, shop.oracle_objective)

    rolled = jax.jit(lambda keys: jax.lax.scan(step, env.reset(keys), length=400)[1])
    alpha, radius, unit = (np.array(one)[100:] for one in rolled(jax.random.split(jax.random.PRNGKey(0), 64)))
    assert not radius.any()
    assert [np.isclose(alpha, share).mean() for share in SHARES] == pytest.approx([0.1, 0.6, 0.1, 0.1, 0.1], abs=0.05)
    for share in SHARES:
        fixed = solve(SETTINGS, pm.sample_markets(1, n_products=3, alpha=share, robust_radius=0), "markets")
        assert unit[np.isclose(alpha, share)] == pytest.approx(fixed.oracle.objective[0], rel=1e-4)


def test_evaluate_gives_the_scores_that_pinning_each_share_would_and_the_worst():
    options = {**WORLD, "n_markets": 32, "episodes": 1}
    found = pm.evaluate("baseline:surge", **options, **INTERVAL)
    pinned = pm.evaluate("baseline:surge", **options, robust_radius=0, vary={"alpha": SHARES})
    expected = [cell["score"]["mean"] for cell in pinned["vary"]]
    assert [one["alpha"] for one in found["interval.scores"]] == pytest.approx(SHARES)
    assert [one["score"]["mean"] for one in found["interval.scores"]] == pytest.approx(expected, abs=2e-3)
    assert found["interval.worst"]["score"]["mean"] == pytest.approx(min(expected), abs=2e-3)
    assert "the worst score is" in describe(found)
    assert "interval.worst" not in pinned
    assert "interval.worst" not in pm.evaluate("baseline:surge", **options, worst_share=False)


def test_a_new_run_covers_the_interval_and_a_released_one_keeps_the_adversary():
    assert resolve({}).robust_training == "cover"
    assert pm.load_run(FIXTURES / "release_0.2/runs/own_part.json")["config"]["robust_training"] == "adversary"


def test_the_bonus_for_price_tests_pulls_a_busy_products_price_along_the_slowest_wave():
    layout = LAYOUTS[4]
    product = {"importance": 1, "width": 2, "position": 0.5, "margin": 0.25, "units": 0.3 * np.log(100)}
    obs = jnp.float32(
        [*(product.get(name, 0) for name in layout.product_features)]
        + [-0.8 * (name == "wave.height_20") for name in layout.shop_features]
    )
    slopes = jax.grad(lambda obs: apg.price_test_bonus(layout, 0.1, obs))(obs)
    assert slopes[layout.product_features.index("position")] / 2 == pytest.approx(0.1 * 0.5 * -0.8 / 0.25)
    with pytest.raises(pm.InputError, match="Add --observation_version 4"):
        resolve({"algo": "apg", "price_test_bonus": 0.1})
