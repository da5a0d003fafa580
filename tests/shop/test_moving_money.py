"""What observation version 4 infers, and what `pretrained` does with it, in shops whose money moves in known ways."""

import json

import numpy as np
import pytest
from helpers import FIXTURES

import phantom_market as pm
from phantom_market.shop import observation_4
from phantom_market.shop.layout import LAYOUTS
from phantom_market.shop.waves import waves

SETTINGS, SHOPS, STEPS = pm.Settings(observation_version=4), 64, 80
CLOCK = np.arange(STEPS + 1)
STILL, TREND = 0 * CLOCK, 0.005 * CLOCK
WALK = np.cumsum(np.random.default_rng(1).normal(0, 0.03, STEPS + 1))


def demand(prices, valuation):
    """At a cost of two thirds of the valuation, the best price is the valuation."""
    return 100 * np.exp(3 * (1 - prices / valuation))


def observed(costs, valuations, products=1, currency=10.0):
    """The last observation in shops that keep their markup, give or take 4%. Both paths are logs, by step."""
    rng, one = np.random.default_rng(0), np.ones((SHOPS, products), np.float32)
    costs, valuations = (currency * np.exp(np.reshape(path, (STEPS + 1, -1))) * one[0] for path in (costs, valuations))
    catalogues = [
        pm.Catalogue(0.1 * currency * one, 9 * currency * one, np.float32(cost * 2 / 3) * one) for cost in costs
    ]
    news, unknown, last = pm.News.nothing(one), np.nan * one, currency * one
    records = observation_4.start_records(one > 0, np.float32(0), news, catalogues[0], last)
    for step in range(STEPS):
        prices = np.float32(costs[step] * np.exp(0.04 * rng.choice([-1, 1], one.shape)))
        traffic = pm.Traffic(unknown, unknown, np.float32(rng.poisson(demand(prices, valuations[step]))), unknown)
        records = observation_4.add_step(SETTINGS, records, traffic, prices, last, news, catalogues[step].unit_cost)
        last = prices
    return observation_4.observe(SETTINGS, catalogues[-1], last, records)


def mean(obs, whose, name):
    return LAYOUTS[4].feature(obs, whose, name).mean()


def chance_of_general(obs):
    return mean(obs, "shop", "money.general") / 4 + 0.5


@pytest.mark.parametrize("costs", [TREND, WALK], ids=["trend", "walk"])
def test_sales_show_whether_a_change_in_cost_was_general(costs):
    assert chance_of_general(observed(costs, costs)) > 0.9
    assert chance_of_general(observed(costs, STILL)) < 0.1


def test_while_costs_stand_still_it_keeps_its_prior():
    assert chance_of_general(observed(STILL, STILL)) == pytest.approx(0.5, abs=1e-4)


def test_keeping_the_best_markup_under_inflation_shows_no_gain_from_a_further_rise():
    obs = observed(TREND, TREND)
    assert mean(obs, "product", "money.gradient") == pytest.approx(0, abs=0.1)
    assert mean(obs, "product", "money.move") == pytest.approx(10 * 0.005, rel=0.1)


def test_a_jump_in_one_cost_of_four_is_mostly_taken_for_its_own():
    costs = np.zeros((STEPS + 1, 4))
    costs[-1, 0] = 0.05
    obs = observed(costs, STILL, products=4)
    general, own = (LAYOUTS[4].feature(obs, "product", name).mean(axis=0) / 10 for name in ("money.move", "cost.move"))
    assert general[0] + own[0] == pytest.approx(0.05, rel=0.02)
    assert general.max() < 0.01


def test_a_cycle_in_valuations_is_seen_as_swings_and_steady_demand_is_not():
    assert mean(observed(STILL, 0.25 * np.sin(CLOCK / 4)), "shop", "demand.swings") / 2 > 0.9
    assert mean(observed(STILL, STILL), "shop", "demand.swings") / 2 < 0.1


def test_the_currency_does_not_matter():
    np.testing.assert_allclose(observed(WALK, WALK), observed(WALK, WALK, currency=4000.0), atol=0.03)


def test_waves_are_balanced_and_independent_and_their_change_is_the_coming_one():
    clock, seeds = np.arange(4000, dtype=np.uint32)[:, None, None], np.uint32([[0], [1]])
    height, change = (one.reshape(4000, 4) for one in waves(seeds, clock, np.uint32([0, 1]), (8,)))
    assert np.abs(height.cumsum(axis=0)).max() <= 2 / np.sin(np.pi / 8) + 1e-3
    np.testing.assert_allclose(np.corrcoef(height.T), np.eye(4), atol=0.15)
    np.testing.assert_allclose(np.diff(height, axis=0), 2 * np.sin(np.pi / 8) * change[:-1], atol=1e-5)


@pytest.mark.parametrize("is_general", [True, False])
def test_pretrained_passes_on_a_general_rise_in_full_and_a_suppliers_only_in_part(is_general):
    rng, costs, found = np.random.default_rng(0), 20 / 3 * np.exp(TREND), []
    valuations = 10 * np.exp(is_general * TREND)
    for seed in range(6):
        pricer = pm.Pricer(prices=[10, 10], unit_cost=costs[0], price_low=4, price_high=30, seed=seed)
        path = [
            pricer.step(rng.poisson(demand(pricer.prices, valuations[step])), unit_cost=costs[step + 1])
            for step in range(STEPS)
        ]
        found.append(path[-20:] / (costs + valuations / 3)[-20:, None])
    # The two best prices are 11% apart by then.
    assert np.mean(found) == pytest.approx(1, abs=0.035)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cost", [0, 1e-6, 2 / 3, 4, 12, 200 / 3, 1e6])
def test_a_wild_cost_for_one_step_does_no_lasting_harm(cost, seed):
    rng, pricer = np.random.default_rng(seed), pm.Pricer(prices=[10], unit_cost=20 / 3, seed=seed)
    path = [
        pricer.step(rng.poisson(demand(pricer.prices, 10)), unit_cost=cost if step == 30 else 20 / 3)
        for step in range(STEPS)
    ]
    assert np.mean(path[-20:]) == pytest.approx(10, rel=0.05)


def test_a_pricer_saved_with_version_4_still_loads():
    expected = json.loads((FIXTURES / "observation4/expected.json").read_text())
    pricer = pm.Pricer.load(FIXTURES / "observation4/pricer.json")
    np.testing.assert_allclose([pricer.step(**given) for given in expected["given"]], expected["prices"], rtol=1e-4)
