import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES
from scipy import optimize, stats

from phantom_market import Behaviour, MarketEnv, make_market
from phantom_market.lab.clicks.simulation import willing_chances
from phantom_market.market import dynamics
from phantom_market.market.books import expected_books
from phantom_market.market.demand import willingness
from phantom_market.market.fields import complete_fields
from phantom_market.market.oracle import find_oracle
from phantom_market.market.visits import draw_traffic
from phantom_market.shop.actions import action_mask, action_towards, price_factors
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR, EVENTS
from phantom_market.shop.layout import PRODUCT_FEATURES, SHOP_FEATURES
from phantom_market.shop.outcomes import outcome_tables
from phantom_market.shop.sessions import walk_sessions
from phantom_market.shop.settings import Settings

GOLDEN = json.loads((FIXTURES / "golden.json").read_text())
KEY = jax.random.PRNGKey(0)
advance = jax.jit(dynamics.advance, static_argnums=0)


def shop_at(prices, **fields):
    market = make_market(**fields)
    return dynamics.open_shop(market, jnp.ones(()), KEY).replace(
        prices=jnp.broadcast_to(jnp.float32(prices), (market.n_products,))
    )


@pytest.mark.parametrize("case", GOLDEN["cases"])
def test_golden_steps_and_oracles(case):
    env = MarketEnv(make_market(**case["market"]))
    found = env.expected_step(case["prices"], case["previous_prices"])
    assert {name: float(value) for name, value in found.items()} == pytest.approx(
        case["expected_step"], rel=1e-3, abs=1e-4
    )
    prices, objective = env.oracle()
    assert objective == pytest.approx(case["oracle"]["objective"], rel=5e-3)
    assert env.expected_step(prices)["objective"] == pytest.approx(float(objective), rel=1e-4)


def test_golden_session_means():
    tables = outcome_tables(DEFAULT_BEHAVIOUR, 40)
    assert tables.exact
    for means, golden in zip(tables.means, GOLDEN["session_means"].values(), strict=True):
        assert means[1:] == pytest.approx(
            [golden["weight"], golden["purchase"], golden["agent_prob"]], rel=1e-3, abs=1e-4
        )


def test_a_session_stops_at_the_step_limit():
    # One transition: page_view (weight 1), view_item_page (weight 1) or the end.
    assert outcome_tables(DEFAULT_BEHAVIOUR, 1).means[:, 1] == pytest.approx([0.95, 0.95, 0.98, 0.98])


def test_a_rich_behaviour_falls_back_to_simulated_tables():
    rng, targets = np.random.default_rng(0), EVENTS[1:]
    kernels = [{e: dict(zip(targets, rng.dirichlet(np.full(8, 3)), strict=True)) for e in EVENTS[:-1]} for _ in "ab"]
    behaviour = Behaviour.from_dict({"person": kernels[0], "agent": kernels[1]})
    tables = outcome_tables(behaviour, 200)
    visits = np.linalg.inv(np.eye(8) - np.array(behaviour.person)[:8, :8])[0]
    assert not tables.exact
    assert tables.means[1, 1] == pytest.approx(visits @ behaviour.weights[:8], rel=0.01)


@pytest.mark.parametrize("n_products", [3, 40])
def test_the_fast_path_matches_the_plain_simulator_in_distribution(n_products):
    steps, settings, rng = 6000, Settings(n_sessions=20), np.random.default_rng(0)
    given = {"popularity": [3, 1, 0] + [0.02] * (n_products - 3), "valuation": [50, 70] + [30] * (n_products - 2)}
    fields, market, prices = complete_fields(given), make_market(**given), np.full(n_products, 45.0)
    draw = jax.vmap(lambda key: draw_traffic(settings, market, willingness(market, jnp.float32(prices)), 0.4, key))
    fast = jax.jit(draw)(jax.random.split(KEY, steps))

    is_agent, product = rng.random(steps * 20) < 0.4, rng.choice(n_products, steps * 20, p=fields["popularity"])
    willing = rng.random(steps * 20) < willing_chances(fields, prices)[is_agent.astype(int), product]
    walked = walk_sessions(DEFAULT_BEHAVIOUR, is_agent, willing, 40, rng)
    for ours, plain in zip(fast, (1.0, walked.weight, walked.purchase, walked.agent_prob), strict=True):
        for j in (0, 1):
            sums = (plain * (product == j)).reshape(steps, 20).sum(axis=1)
            assert stats.ks_2samp(np.round(np.float64(ours[:, j]), 3), np.round(sums, 3)).pvalue > 1e-3
    together = np.corrcoef(
        (walked.weight * (product == 0)).reshape(-1, 20).sum(1),
        (walked.purchase * (product == 0)).reshape(-1, 20).sum(1),
    )
    assert np.corrcoef(fast.weight[:, 0], fast.units[:, 0])[0, 1] == pytest.approx(together[0, 1], abs=0.03)
    assert not fast.visits[:, 2].any()
    assert (fast.visits.sum(axis=1) == 20).all()


def test_sampled_steps_average_to_the_expected_step_and_split_over_products():
    steps = jax.vmap(lambda key: advance(Settings(), shop_at(50.0), jnp.full(10, -0.5), key))(
        jax.random.split(KEY, 20_000)
    )
    for name, expected in MarketEnv().expected_step(45.0, 50.0).items():
        assert np.mean(np.float64(steps.books.metrics[name])) == pytest.approx(float(expected), rel=0.012), name
    np.testing.assert_allclose(
        steps.books.by_product.sum(axis=1), steps.books.metrics["objective"], rtol=1e-4, atol=1e-3
    )


def test_the_adversary_is_alpha_itself_with_one_point_and_lowest_in_a_tie():
    assert MarketEnv(robust_points=1).expected_step(40.0)["alpha_adv"] == pytest.approx(0.3)
    assert MarketEnv().expected_step(10.0)["alpha_adv"] == pytest.approx(0.15)  # At cost, every share gives 0.


def test_the_oracle_matches_a_numerical_search_on_odd_markets():
    rng, settings = np.random.default_rng(1), Settings()
    objectives = jax.jit(
        jax.vmap(
            lambda market, prices: expected_books(settings, market, prices, prices).metrics["objective"], (None, 0)
        )
    )
    for _ in range(25):
        low = np.exp(rng.uniform(-3, 5, 2))
        high = low * np.exp(rng.uniform(0.3, 7, 2))
        market = make_market(
            alpha=rng.uniform(),
            robust_radius=rng.uniform(0, 0.6),
            price_low=low,
            price_high=high,
            unit_cost=low * rng.uniform(0.5, 1.2, 2),
            valuation=low * (high / low) ** rng.uniform(0.2, 1.1, 2),
            valuation_cv=np.exp(rng.uniform(-5, 0.5, 2)),
            popularity=rng.uniform(size=2),
            agent_discount=np.exp(rng.uniform(-1, 2)),
            agent_quotes=rng.integers(3),
            lambda_coi=rng.uniform(0, 1.5),
            profit_weight=rng.uniform(),
        )
        grid = np.stack(np.meshgrid(*np.linspace(np.log(low), np.log(high), 300).T), -1).reshape(-1, 2)
        found = optimize.minimize(
            lambda x, market=market: -float(objectives(market, np.exp(x)[None])[0]),
            grid[np.argmax(objectives(market, np.exp(grid)))],
            method="Nelder-Mead",
            bounds=list(zip(np.log(low), np.log(high), strict=True)),
        )
        assert find_oracle(settings, market).objective >= -found.fun * 0.995


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"alpha": 1.5}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"alpha": [0.1, 0.2]}, "alpha"),
        ({"valuation": 1e300}, "valuation"),
        ({"valuation": 0}, "valuation"),
        ({"price_low": 200}, "price_low"),
        ({"unit_cost": 150}, "unit_cost"),
        ({"popularity": [0, 0]}, "popularity"),
        ({"valuation": [1, 2], "popularity": [1, 2, 3]}, "popularity"),
        ({"n_products": 1001}, "n_products"),
        ({"aplha": 0.1}, "Did you mean alpha"),
    ],
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(ValueError, match=named):
        make_market(**fields)


def test_defaults_are_resolved_once():
    market = make_market(price_low=[5, 20], popularity=[3, 1])
    assert market.unit_cost.tolist() == [5, 20]
    assert market.popularity.tolist() == [0.75, 0.25]
    assert market.replace(price_low=jnp.ones(2)).unit_cost.tolist() == [5, 20]


def test_a_market_where_nobody_buys_is_refused():
    with pytest.raises(ValueError, match="nobody buys"):
        MarketEnv(make_market(valuation=1))


def test_actions_become_factors():
    lopsided = Settings(action_scale_low=0.5, action_scale_high=1.1)
    assert price_factors(lopsided, jnp.array([-3, -0.5, 0, 0.5, 1])).tolist() == pytest.approx(
        [0.5, 0.75, 1, 1.05, 1.1]
    )
    assert price_factors(Settings(action="levels"), jnp.array([0, 4, 7])).tolist() == pytest.approx([0.8, 1, 1.15])
    moved = advance(Settings(action="uniform"), shop_at([11.0, 100.0, 140.0], n_products=3), jnp.array([8]), KEY)
    assert moved.state.prices.tolist() == pytest.approx([13.2, 120, 150])


def test_masks_forbid_leaving_the_bounds():
    levels, uniform = Settings(action="levels"), Settings(action="uniform")
    obs = dynamics.observe(levels, shop_at([10.0, 12.5, 140.0], n_products=3))
    assert action_mask(levels, obs).astype(int).tolist() == [[0] * 4 + [1] * 5, [1] * 9, [1] * 6 + [0] * 3]
    assert action_mask(uniform, obs).all()
    assert action_mask(uniform, dynamics.observe(uniform, shop_at(150.0))).astype(int).tolist() == [[1] * 5 + [0] * 4]
    assert action_towards(levels, jnp.array([0.1, 0.91, 9.0]), obs).tolist() == [4, 2, 5]
    # With four levels none is 1, and the bounds are too close for any: the nearest stays legal.
    tight = dynamics.observe(levels, shop_at(50.0, price_low=49.9, price_high=50.1))
    assert action_mask(Settings(action="levels", action_levels=4), tight).sum(axis=-1).tolist() == [1] * 10


def test_an_episode_ends_after_five_thin_steps_in_a_row():
    state, ended = shop_at(10.0), []
    for action in [0, 0, 0, 0, 1, -1, 0, 0, 0, 0]:
        step = advance(Settings(), state, jnp.full(10, float(action)), KEY)
        state, ended = step.state, [*ended, bool(step.terminated)]
    assert ended == [False] * 9 + [True]


def test_observations_hide_the_market_and_ignore_the_scale_of_money():
    def observations(**fields):
        state = dynamics.open_shop(make_market(**fields), jnp.ones(()), KEY)
        first = dynamics.observe(Settings(), state)
        for i in range(8):
            state = advance(Settings(), state, jnp.full(10, -0.7), jax.random.fold_in(KEY, i)).state
        return first, dynamics.observe(Settings(), state)

    first, later = observations()
    assert first.shape == (10 * len(PRODUCT_FEATURES) + len(SHOP_FEATURES),)
    hidden = observations(alpha=0.9, robust_radius=0, valuation=90, valuation_cv=0.4, popularity=range(1, 11))
    assert (hidden[0] == first).all()
    assert not np.allclose(hidden[1], later)
    np.testing.assert_allclose(observations(price_low=1e4, price_high=1.5e5, valuation=5e4)[1], later, atol=1e-4)


@pytest.mark.parametrize(
    ("alpha", "price", "interest", "agents"), [(0, 12.0, 1, 0), (0, 120.0, 0, 0), (1, 150.0, 0.04, 1)]
)
def test_signals_are_on_their_stated_scales(alpha, price, interest, agents):
    settings = Settings(n_sessions=100_000)
    obs = dynamics.observe(
        settings, advance(settings, shop_at(price, alpha=alpha, robust_radius=0), jnp.zeros(10), KEY).state
    )
    assert settings.layout.feature(obs, "shop", "fast_interest")[0] == pytest.approx(interest, abs=0.03)
    assert settings.layout.feature(obs, "shop", "fast_agents")[0] == pytest.approx(agents, abs=0.04)
