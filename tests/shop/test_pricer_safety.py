"""A `Pricer` mends broken rules, and does not test prices in step with a rival."""

import numpy as np
import pytest
from helpers import FIXTURES

import phantom_market as pm
from benchmarks.retail import duopoly


def test_a_pricer_mends_a_price_below_cost_but_not_for_stock_or_a_cost_in_cents(capsys):
    shop = {"prices": [10, 10, 10], "unit_cost": [13, 13, 600], "products": ["a", "b", "c"], "rules": {}}
    pricer = pm.Pricer("baseline:pace", **shop, seed=0)
    path = np.array([pricer.step([0, 0, 0], stock=[np.nan, 1e6, np.nan], periods_left=9) for _ in range(3)])
    np.testing.assert_allclose(path[:2, 0], [11, 12.1])
    assert path[2, 0] >= 13 and (path[:2, 1] == 10).all()
    assert (
        pricer.rule[2] != "max_change" and "product 'a'; 'b'; 'c' still breaks the rule cost" in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "policy", ["pretrained", "pretrained:dynamic", "pretrained:wide", "baseline:pace", "baseline:climb"]
)
def test_two_pricers_started_together_stay_near_the_competitive_price(policy):
    assert np.mean([duopoly.two_pricers(seed, policy, steps=120) for seed in range(4)]) < 0.3


def test_each_new_pricer_has_its_own_seed():
    pricers = [pm.Pricer(prices=[10], unit_cost=5) for _ in range(3)]
    assert len({pricer.seed for pricer in pricers}) == 3
    twin = pm.Pricer(prices=[10], unit_cost=5, seed=pricers[0].seed)
    assert [twin.step([50]) for _ in range(9)] == [pricers[0].step([50]) for _ in range(9)]
    assert pm.Pricer.load(FIXTURES / "observation3/pricer.json").seed is None


def test_a_pricer_that_counts_on_no_follower_stays_lower_against_one_and_saves_its_choice():
    def late_price(pricer):
        rng, theirs, path = np.random.default_rng(0), np.array([duopoly.NASH]), []
        for _ in range(120):
            path.append(pricer.prices)
            pricer.step(rng.poisson(1000 * duopoly.shares(np.stack([path[-1], theirs]))[0]), competitor_price=theirs)
            theirs = path[-1]
        return np.mean(path[-40:])

    shop = {"prices": [duopoly.NASH], "unit_cost": 1, "price_low": 1, "price_high": 2.5, "seed": 0}
    pm.Pricer(**shop, competitor_follows=False).save("wary.json")
    middle = (duopoly.NASH + duopoly.JOINT) / 2
    assert late_price(pm.Pricer.load("wary.json")) < middle < late_price(pm.Pricer(**shop))
