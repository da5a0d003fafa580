"""Costs and valuations that trend, wander, shift and cycle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phantom_market as pm
from phantom_market.market import dynamics, effects
from phantom_market.shop.knowledge import Traffic

SHOP = {"n_products": 2, "valuation": 50, "unit_cost": 20, "price_low": 10, "price_high": 150}


def log_factors(steps, episodes=1, **fields):
    """By field, each (episodes, steps, P), from the first step on."""
    market = pm.make_market(**SHOP, **fields)

    def one_step(states, key):
        today = effects.today(market, states)
        moved = {name: jnp.log(getattr(today, name) / SHOP[name]) for name in ("valuation", "unit_cost", "price_high")}
        return effects.next_states(market, states, market.price_low, Traffic(0, 0, 0, 0), key), moved

    def episode(key):
        return jax.lax.scan(
            one_step, effects.start_states(market, market.price_low, key), jax.random.split(key, steps)
        )[1]

    return jax.tree.map(np.array, jax.vmap(episode)(jax.random.split(jax.random.PRNGKey(0), episodes)))


def test_trends_move_what_they_name_for_the_products_that_have_them():
    found = log_factors(11, money_trend=0.01, money_bounds=0.5, cost_trend=[0.02, 0], valuation_trend=[0, -0.03])
    assert found["unit_cost"][0, -1] == pytest.approx([0.3, 0.1], abs=1e-5)
    assert found["valuation"][0, -1] == pytest.approx([0.1, -0.2], abs=1e-5)
    assert found["price_high"][0, -1] == pytest.approx([0.05, 0.05], abs=1e-5)


def test_a_cost_stops_below_the_highest_price():
    highest = log_factors(200, cost_trend=0.05)["unit_cost"].max()
    assert highest == pytest.approx(np.log(150 / 20), abs=1e-5)


@pytest.mark.parametrize("by_product", [0, 0.4, 1])
def test_walks_and_shifts_have_their_variance_and_their_share_of_it_in_common(by_product):
    fields = {"money_walk": 0.02, "money_shift_chance": 0.1, "money_shift_size": 0.05, "money_by_product": by_product}
    found = log_factors(21, 4000, **fields)
    last = found["valuation"][:, -1]
    assert found["unit_cost"] == pytest.approx(found["valuation"], abs=1e-5)
    assert last.var(axis=0) == pytest.approx([20 * (0.02**2 + 0.1 * 0.05**2)] * 2, rel=0.08)
    assert np.corrcoef(last.T)[0, 1] == pytest.approx(1 - by_product, abs=0.05)


def test_a_cycle_has_its_amplitude_and_its_length():
    found = log_factors(48, valuation_cycle=0.3, valuation_cycle_length=12)
    wave = found["valuation"][0, :, 0]
    assert wave[12:] == pytest.approx(wave[:-12], abs=1e-4)
    assert np.sqrt(2) * wave.std() == pytest.approx(0.3, rel=1e-3)
    assert not found["unit_cost"].any()


def test_under_inflation_keeping_the_best_markup_is_as_good_as_the_oracle():
    # On a straight line, the best price is the reference price if the cost is 1 - 1 / |elasticity| of it.
    shop = {"n_products": 1, "demand": "elastic", "elasticity": -2, "curvature": -1, "unit_cost": 25, "start_price": 50}
    plain = {"alpha": 0, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0, "traffic": 1e6, "episodes": 2}
    found = pm.evaluate("baseline:markup", markets="single", **shop, **plain, money_trend=0.01, episode_length=30)
    assert found["score"]["mean"] == pytest.approx(1, abs=0.003)
    assert found["list.price"] == pytest.approx(50 * np.exp(0.01 * np.arange(30)).mean(), rel=1e-3)


def test_a_competitor_keeps_up_with_inflation():
    market = pm.make_market(**SHOP, traffic=100, money_trend=0.01, competitor_share=0.5, competitor_price=40)
    settings = pm.Settings(observation_version=2)

    def one_step(shop, key):
        step = dynamics.advance(settings, shop, jnp.zeros(2), key)
        return step.state, step.news.competitor_price

    def episode(keys):
        return jax.lax.scan(one_step, dynamics.open_shop(market, 1.0, keys[0], settings.layout), keys)[1]

    theirs = np.array(jax.jit(episode)(jax.random.split(jax.random.PRNGKey(0), 12)))
    # Like any change in its aim, inflation reaches its price a step later.
    assert theirs[1:, 0] == pytest.approx(40 * np.exp(0.01 * np.arange(11)), rel=1e-5)


def test_the_moving_population_has_its_kinds_of_shop_and_its_repricers():
    markets = pm.sample_markets(4000, population="moving", n_products=2).columns()
    for what, chance in {"money": 0.15, "cost": 0.1, "valuation": 0.25}.items():
        sizes = [markets[f"{what}_{way}"].reshape(4000, -1)[:, 0] for way in ("trend", "walk", "shift_chance", "cycle")]
        assert np.any(sizes, axis=0).mean() == pytest.approx(chance, abs=0.02)
    repricers = pm.sample_markets(50, population="moving", repricer_chance_range=(1, 1)).columns()
    assert (repricers["competitor_follow"] == 1).all() and (repricers["competitor_speed"] == 1).all()
    assert not repricers["competitor_noise"].any() and (repricers["competitor_offset"] <= 0).all()
