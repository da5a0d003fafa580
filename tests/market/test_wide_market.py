"""The wide market's parts, against golden values, closed forms and the plain simulator."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, same
from scipy import optimize, stats

import phantom_market as pm
from phantom_market.lab.clicks.simulation import willing_chances
from phantom_market.market import dynamics, effects
from phantom_market.market.books import expected_books, mean_books
from phantom_market.market.counts import poisson
from phantom_market.market.demand import demand_at
from phantom_market.market.fields import complete_fields
from phantom_market.market.moving_oracle import best_today
from phantom_market.market.oracle import find_oracle
from phantom_market.market.parts import BUILT_IN
from phantom_market.market.parts.logit import Logit
from phantom_market.market.parts.traffic import Spikes
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR
from phantom_market.shop.layout import LAYOUTS
from phantom_market.shop.sessions import walk_sessions

KEY = jax.random.PRNGKey(0)
SETTINGS = pm.Settings(observation_version=2)
# With these, markets have the same parts, and so share their compiled code.
STILL = {"traffic": 0, "substitution": 0, "agent_stealth": 0, "curvature": 0}


def shop_at(market, prices, key=KEY):
    shop = dynamics.open_shop(market, jnp.ones(()), key, LAYOUTS[2])
    return shop.replace(prices=jnp.broadcast_to(jnp.float32(prices), (market.n_products,)))


@jax.jit
def one_step(market, prices, keys):
    return jax.vmap(lambda key: dynamics.advance(SETTINGS, shop_at(market, prices), jnp.zeros(1), key))(keys)


@pytest.mark.parametrize("case", json.loads((FIXTURES / "golden_wide.json").read_text())["cases"])
def test_golden_steps_and_oracles(case):
    market = pm.make_market(**STILL | case["market"])
    now, before = (
        jnp.broadcast_to(jnp.float32(p), (market.n_products,))
        for p in (case["prices"], case["previous_prices"] or case["prices"])
    )
    found = jax.jit(expected_books, static_argnums=0)(SETTINGS, market, now, before).metrics
    assert {name: float(value) for name, value in found.items()} == pytest.approx(
        case["expected_step"], rel=1e-3, abs=1e-4
    )
    assert find_oracle(SETTINGS, market).objective == pytest.approx(case["oracle"]["objective"], rel=5e-3)


@pytest.mark.parametrize("mean", [0, 0.02, 1, 4.9, 5, 12, 300, 1e7])
def test_counts_are_poisson(mean):
    draws = (np.arange(20_000) + 0.5) / 20_000
    ours, exact = (
        np.float64(jax.jit(poisson)(jnp.full(20_000, mean, jnp.float32), draws)),
        stats.poisson.ppf(draws, mean).clip(0),
    )
    assert np.abs(ours - exact).max() <= 1 + 1e-6 * mean
    assert (ours.mean(), ours.var(), np.mean(ours == 0)) == pytest.approx(
        (mean, mean, np.exp(-mean)), rel=0.01, abs=1e-3
    )


def test_counted_traffic_matches_the_plain_simulator():
    given = STILL | {"traffic": 60, "agent_stealth": 0.5, "alpha": 0.4, "robust_radius": 0, "popularity": [29, 1, 0]}
    steps, rng, fields = 20_000, np.random.default_rng(0), complete_fields(given)
    fast = one_step(pm.make_market(**given), 45.0, jax.random.split(KEY, steps)).traffic
    assert ((fast.units <= fast.visits) & (fast.weight >= 0) & (fast.agent_prob <= fast.visits)).all()
    assert not any(column[:, 2].any() for column in fast)
    for product in (0, 1):  # A busy one, and one with two visits a step.
        step = np.repeat(np.arange(steps), rng.poisson(60 * fields["popularity"][product], steps))
        is_agent = rng.random(len(step)) < 0.4
        willing = rng.random(len(step)) < willing_chances(fields, np.full(3, 45.0))[is_agent.astype(int), product]
        walked = walk_sessions(DEFAULT_BEHAVIOUR, is_agent & (rng.random(len(step)) > 0.5), willing, 40, rng)
        plain = np.array([np.bincount(step, column, steps) for column in (None, *walked[1:])], float)
        ours = np.float64([column[:, product] for column in fast])
        np.testing.assert_allclose(ours.mean(axis=1), plain.mean(axis=1), rtol=0.05 if product else 0.01)
        np.testing.assert_allclose(ours.var(axis=1), plain.var(axis=1), rtol=0.07)
        np.testing.assert_allclose(np.corrcoef(ours), np.corrcoef(plain), atol=0.025)
        assert np.mean(ours[2] == 0) == pytest.approx(np.mean(plain[2] == 0), abs=0.01)


def test_without_traffic_a_wide_market_draws_what_the_classic_one_does():
    keys, three = jax.random.split(KEY, 20_000), {"n_products": 3}
    classic, wide = (one_step(pm.make_market(**three | more), 45.0, keys).traffic for more in ({}, STILL))
    assert np.mean(classic.weight == wide.weight) > 0.999
    mixed = jax.tree.map(
        lambda *fields: jnp.stack(fields), *(pm.make_market(**three | STILL | {"traffic": n}) for n in (0, 500))
    )
    visits = jax.vmap(lambda market: one_step(market, 45.0, keys[:200]).traffic.visits.sum(axis=1))(mixed)
    assert (visits[0] == 100).all()
    assert (visits[1].mean(), visits[1].var()) == pytest.approx((500, 500), rel=0.25)


@pytest.mark.parametrize(
    "fields", [{}, {"traffic": 5000, "demand": "elastic", "substitution": 0.5}], ids=["classic", "wide"]
)
def test_the_gradient_of_the_reward_is_that_of_its_expectation(fields):
    env = pm.MarketEnv(pm.make_market(n_products=2, **fields))

    @jax.jit
    def slopes(market, price):
        state = env.reset(KEY, market)
        state = state.replace(pipeline_state=state.pipeline_state.replace(prices=jnp.full(2, price)))
        reward = jax.grad(lambda action: env.step(state, action).reward)
        return reward(jnp.full(2, 0.1)), jax.grad(lambda action: env.step(env.step(state, action), action).obs.sum())(
            jnp.zeros(2)
        )

    def expected(action):
        return float(
            env.expected_step(55 * (1 + 0.2 * np.array([action, 0.1])), 55.0)["objective"] / env.oracle().objective
        )

    assert slopes(env.sys, 55.0)[0][0] == pytest.approx((expected(0.11) - expected(0.09)) / 0.02, rel=0.01)
    edges = [({}, 10.0), ({}, 150.0), ({"unit_cost": 0}, 30.0), ({"valuation_cv": 0.01}, 140.0)]
    edges += [({"curvature": -1}, 140.0), ({"curvature": 0.9}, 10.0)] * bool(fields)
    for more, price in edges:
        assert np.isfinite(slopes(pm.make_market(n_products=2, **fields | more), price)).all(), more


MOVING = {
    **{"season": 0.3, "season_length": 10, "traffic_noise": 0.2, "product_noise": 0.1, "popularity_drift": 0.03},
    **{"valuation_drift": 0.02, "valuation_jumps": 0.05, "cost_jumps": 0.02, "agent_waves": 0.05},
    **{"traffic": 1000, "demand": "elastic", "substitution": 0.5, "unit_cost": [20, 25, 0], "willing_share": 0.2},
}


@pytest.fixture(scope="module")
def states():
    """Each part's state, (300 episodes, 400 steps, ...)."""
    market = pm.make_market(**MOVING)

    def episode(key):
        step = lambda now, key: (effects.next_states(market, now, market.valuation, None, key), now)  # noqa: E731
        return jax.lax.scan(step, effects.start_states(market, market.valuation, key), jax.random.split(key, 400))[1]

    return market, jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(KEY, 300)))


def test_seasons_shocks_drift_jumps_and_waves_follow_their_laws(states):
    state = {type(part).__name__: found for part, found in zip(states[0].parts, states[1], strict=True)}

    def kept(x):
        return np.mean(x[:, 1:] * x[:, :-1]) / np.mean(x[:, :-1] ** 2)

    phase, (shop, passing, lasting), scale = state["Seasons"], state["Shocks"], state["ValuationDrift"]
    assert stats.kstest(phase[:, 0], "uniform").pvalue > 0.01
    np.testing.assert_allclose(np.sin(2 * np.pi * phase[:, 10]), np.sin(2 * np.pi * phase[:, 0]), atol=1e-4)
    assert (shop.std(), kept(shop), passing.std(), kept(passing)) == pytest.approx(
        (0.2, 0.6, 0.1, 0), rel=0.02, abs=0.006
    )
    assert (kept(lasting), kept(scale)) == pytest.approx((0.98, 0.99), abs=0.002)
    assert np.std(lasting[:, 1:] - 0.98 * lasting[:, :-1]) == pytest.approx(0.03, rel=0.01)
    steps, jumps = (scale[:, 1:] - 0.99 * scale[:, :-1]).reshape(-1, 3), 0.05 * 0.12**2
    assert np.cov(steps.T)[0, :2] == pytest.approx([0.02**2 + jumps, 0.02**2 / 2 + jumps], rel=0.06)
    costs = np.diff(state["CostJumps"], axis=1)
    assert (np.mean(costs != 0), costs[costs != 0].std()) == pytest.approx((0.02, 0.1), rel=0.04)
    waves = state["Waves"][:, 50:]
    assert (np.mean(waves > 1), np.log(waves[waves > 1]).mean()) == pytest.approx((1 / 3, np.log(20) / 2), rel=0.05)


def test_a_wave_comes_on_top_of_the_people():
    market = pm.make_market(n_products=1, traffic=1000, agent_waves=0.1, alpha=0.25, robust_radius=0)
    calm, wave = (
        dynamics.expected_traffic(SETTINGS, demand_at(market, ((), size), jnp.array([45.0])), 0.25)
        for size in (1.0, 5.0)
    )
    assert (float(calm.visits[0]), float(wave.visits[0])) == pytest.approx((1000, 2000))


def test_the_oracle_follows_a_market_that_changes(states):
    market, path = states[0], jax.tree.map(lambda leaf: leaf[0, :60], states[1])

    def follow(prices, now):
        best = best_today(SETTINGS, market, now, prices)
        return best.prices, best.objective

    @jax.jit
    @jax.value_and_grad
    def loss(log_prices, now):
        prices = jnp.exp(log_prices)
        return -mean_books(SETTINGS, demand_at(effects.today(market, now), now, prices), prices, prices).metrics[
            "objective"
        ]

    found = jax.lax.scan(follow, find_oracle(SETTINGS, market).prices, path)[1]
    best = [
        -optimize.minimize(
            lambda x, now=jax.tree.map(lambda leaf, t=t: leaf[t], path): jax.tree.map(np.float64, loss(x, now)),  # noqa: B008
            np.log([40.0, 45, 25]),
            jac=True,
            bounds=[np.log([10, 150])] * 3,
        ).fun
        for t in range(60)
    ]
    assert np.std(best) > 0.1 * np.mean(best)
    assert 0.99 < np.min(found / np.array(best)) <= np.max(found / np.array(best)) < 1.001
    assert np.sum(found) > 0.998 * np.sum(best)


@pytest.mark.parametrize(
    ("records", "known"), [("sales", [0, 0, 1, 0]), ("visits", [1, 0, 1, 0]), ("clicks", [1, 1, 1, 1])]
)
def test_what_the_shop_records_and_loses(records, known):
    market = pm.make_market(n_products=3, traffic=1e4, records=records, missing=0.25)
    step = one_step(market, 40.0, jax.random.split(KEY, 2000))
    is_lost = np.isnan(step.recorded.units)
    assert is_lost.mean() == pytest.approx(0.25, abs=0.02)
    assert [float(np.isfinite(column[~is_lost]).mean()) for column in step.recorded] == known
    assert ((step.traffic.weight == 0) == is_lost).all()  # The simulated clicks, for policies that need them.
    assert step.books.metrics["units"].mean() == pytest.approx(float(step.expected.metrics["units"].mean()), rel=0.01)


def test_hidden_fields_do_not_show_in_the_first_observation():
    known = {"traffic": 10, "start_price": [30, 40, 50], "eta_ux": 0.2, "popularity": [1, 1, 0]}
    hidden = MOVING | {
        "popularity": [5, 1, 0],
        "unit_cost": 10,
        "alpha": 0.9,
        "elasticity": -9,
        "records": "sales",
        "missing": 0.5,
    }
    first, second = (
        dynamics.open_shop(pm.make_market(**known | more), jnp.ones(()), KEY, LAYOUTS[2]) for more in ({}, hidden)
    )
    assert first.prices.tolist() == [30, 40, 50]
    assert same(*(jax.jit(dynamics.observe, static_argnums=0)(SETTINGS, shop) for shop in (first, second)))


def test_simulate_follows_the_seasons_the_disguise_and_the_lost_records():
    log = pm.simulate(
        traffic=1, season=0.5, season_length=7, days=7, alpha=0.5, agent_stealth=1, sessions=70_000, price=150
    )
    starts = log.filter(log["eventName"] == "session_start")
    daily = np.log(starts["ts"].dt.date().value_counts()["count"].to_numpy())
    assert (daily.std(), starts["is_agent"].mean()) == pytest.approx((0.5 / 2**0.5, 0.5), rel=0.04)
    agents = log.filter(log["is_agent"] == 1)["eventName"]
    assert (agents == "page_view").sum() / (agents == "session_start").sum() == pytest.approx(0.8, abs=0.01)  # Not 0.9.
    assert pm.simulate(missing=0.5, days=100)["sessionId"].n_unique() == pytest.approx(5000, rel=0.1)


def test_the_wide_population_follows_its_table():
    m = pm.sample_markets(20_000, population="wide").columns()
    assert same(pm.sample_markets(7, population="wide").columns(), {name: column[:7] for name, column in m.items()})
    drawn = tuple(part for part in BUILT_IN[: BUILT_IN.index(Spikes())] if part != Logit())
    assert pm.sample_markets(1, population="wide").parts == drawn
    is_normal = m["demand"] == "normal"
    assert (is_normal.mean(), np.mean(m["records"] == "sales")) == pytest.approx((0.2, 1 / 3), abs=0.01)
    assert (set(m["traffic"][is_normal]), m["start_price"][is_normal].max()) == ({100}, 0)
    m = {name: column[~is_normal] for name, column in m.items()}
    visited = np.bincount((m["popularity"] > 0).sum(axis=1))[[1, 2, 5, 10]] / len(m["alpha"])
    assert visited == pytest.approx([0.15, 0.1, 0.15, 0.6], abs=0.02)
    shares = [np.mean(m[name] > 0) for name in ("season", "eta_ux", "agent_stealth", "cost_jumps", "missing")]
    assert shares == pytest.approx([0.5, 0.5, 0.5, 0.3, 0.3], abs=0.015)
    assert (m["curvature"] <= np.minimum(0.7, -1 / m["elasticity"]) + 1e-6).all()
    assert np.quantile(m["price_high"] / m["start_price"], [0, 1]) == pytest.approx([1.15, 3], rel=0.01)

    # Without agents, the reference price is the best one wherever the costs are above 0 and the bounds allow it.
    alone = pm.sample_markets(
        60,
        n_products=3,
        population="wide",
        alpha=0,
        robust_radius=0,
        lambda_coi=0,
        demand="elastic",
        room_range=(20, 20),
    )
    market = alone.take(
        np.argmax((alone.substitution > 0.3) & (alone.unit_cost > 0).all(axis=1) & (alone.popularity > 0).all(axis=1))
    )
    assert market.substitution > 0.3
    still = pm.make_market(
        **{
            name: value
            for name, value in market.columns().items()
            if name in (*pm.Market.__annotations__, *STILL, "demand", "elasticity", "willing_share")
        }
    )
    np.testing.assert_allclose(find_oracle(SETTINGS, still).prices, market.reference_price, rtol=0.01)


def test_wide_pins_come_before_the_draws_that_depend_on_them():
    m = pm.sample_markets(
        200, population="wide", demand="elastic", elasticity=-4, substitution=0, season_range=(0.5, 0.5)
    )
    assert set(np.round(np.ravel(m.unit_cost / m.reference_price), 4).tolist()) == {0, 0.75}
    assert set(m.season.tolist()) == {0, 0.5}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"elasticity": 2}, "elasticity is 2"),
        ({"curvature": 1}, "curvature is 1"),
        ({"substitution": 0.95}, "from 0 to 0.9"),
        ({"traffic": 1e8}, "10,000,000"),
        ({"records": "click"}, "Did you mean clicks"),
        ({"start_price": 500}, r"start_price is 500, but it must lie within the bounds \(10 to 150\)"),
        *(
            ({name: 0.1}, f"{name} is 0.1, which .* --traffic 100")
            for name in ("season", "product_noise", "agent_waves")
        ),
    ],
)
def test_a_bad_wide_field_is_named(fields, message):
    with pytest.raises(pm.InputError, match=message):
        pm.make_market(**fields)
