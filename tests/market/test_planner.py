"""The planner against closed forms and dynamic programming, and the scores that rest on it."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import in_process
from scipy import optimize, special

import phantom_market as pm
from phantom_market.lab.evaluation import best_results
from phantom_market.lab.evaluation.rollouts import play
from phantom_market.market.populations import solved
from phantom_market.results import plots
from phantom_market.shop.outcomes import visitor_outcomes

# They share their compiled programs, which take most of the time.
pytestmark = pytest.mark.xdist_group("planner")

STEPS = 40
WORLD = {"episode_length": STEPS, "margin_floor": -1}
SETTINGS = pm.Settings(**WORLD, observation_version=3)
USUAL = 20_000 * 0.02 * float(visitor_outcomes(SETTINGS).means[1, 2])
PLAIN = {"n_products": 1, "alpha": 0, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0, "demand": "elastic"}
PLAIN |= {
    "willing_share": 0.02,
    "traffic": 20_000,
    "unit_cost": 20,
    "start_price": 45,
    "price_low": 25,
    "price_high": 90,
}
RIVAL = {"competitor_share": 0.7, "competitor_follow": 0.7, "competitor_speed": 0.3, "competitor_offset": -0.03}
SHOPS = {
    "none": {"watcher_share": 0},
    "stock": {"stock": 1200, "stock_periods": STEPS, "salvage": 5},
    "cut short": {"stock": 900, "stock_periods": 30, "salvage": 5},
    "competitor": RIVAL,
    "memory": {"gain_sensitivity": 1.5, "loss_sensitivity": 2.5, "price_memory": 0.85, "start_price": 70},
    "watchers": {"watcher_share": 0.4},
    "rising valuations": {"stock": 1200, "stock_periods": STEPS, "salvage": 5, "valuation_trend": 0.005},
}
LOGS = np.linspace(np.log(25), np.log(90), 301)


def demand(price):
    return USUAL * np.exp(-2.5 * (price / 50 - 1))


def solved_shops(names):
    Path("shops.json").write_text(json.dumps([{"name": name, **PLAIN, **SHOPS[name]} for name in names]))
    return solved.solve(SETTINGS, pm.load_markets("shops.json"), "markets")


@pytest.fixture
def shops():
    return solved_shops(SHOPS)


def planned(shops, name):
    return best_results.best_results(SETTINGS, shops, 2)[list(SHOPS).index(name), 0]


@pytest.mark.parametrize("name", ["stock", "cut short"])
def test_with_stock_it_charges_the_fluid_price(shops, name):
    fluid = 50 * (1 - np.log(30 / USUAL) / 2.5)
    prices = best_results.planned_prices(SETTINGS, shops, list(SHOPS).index(name), 0)
    # The step in which the stock runs out matters least, and is the least exact.
    errors = np.sort(np.abs(prices[:, 0] / fluid - 1))
    assert errors[-3] < 0.01 and errors[-1] < 0.06
    assert np.median(prices) == pytest.approx(fluid, rel=3e-3)
    assert planned(shops, name) == pytest.approx(30 * (fluid - 5), rel=5e-3)
    assert shops.oracle.prices[list(SHOPS).index(name), 0] == pytest.approx(fluid, rel=2e-3)


def test_with_stock_and_rising_valuations_every_step_has_the_same_marginal_revenue(shops):
    # Demand falls by a factor e for each 20 * level in price, so the marginal revenue is the price less that amount.
    level = np.exp(0.005 * np.arange(STEPS))
    marginal = optimize.brentq(lambda marginal: demand(marginal / level + 20).sum() - 1200, 5, 90)
    best = marginal + 20 * level
    prices = best_results.planned_prices(SETTINGS, shops, list(SHOPS).index("rising valuations"), 0)
    assert np.median(np.abs(prices[:, 0] / best - 1)) < 0.005
    assert planned(shops, "rising valuations") == pytest.approx(np.mean((best - 5) * demand(best / level)), rel=5e-3)


def by_dynamic_programming(step, state):
    """`step` gives the factor on demand and the next state, for states (n, 1) and each of `LOGS`."""
    margins, values = (np.exp(LOGS) - 20) * demand(np.exp(LOGS)), [0 * LOGS]
    factors, following = step(LOGS[:, None])
    for _ in range(STEPS + 30):
        values.append((margins * factors + np.interp(following, LOGS, values[-1])).max(axis=1))
    earned = 0
    for clock in range(STEPS):
        factors, following = step(state)
        best = np.argmax(margins * factors + np.interp(following, LOGS, values[-2 - clock]))
        earned, state = earned + (margins * factors)[best], following[best]
    return earned / STEPS


def test_against_a_competitor_it_is_within_a_percent_of_dynamic_programming(shops):
    def aim(logs):
        return np.log(50) + 0.7 * (logs - 0.03 - np.log(50))

    def step(theirs):
        return 0.3 + 1.4 * special.expit((theirs - LOGS) / 0.15), theirs + 0.3 * (aim(LOGS) - theirs)

    assert planned(shops, "competitor") == pytest.approx(by_dynamic_programming(step, aim(np.log(45))), rel=0.01)


def test_with_a_remembered_price_it_is_within_a_percent_of_dynamic_programming(shops):
    def step(remembered):
        felt = 0.2 * np.tanh((LOGS - remembered) / 0.2)
        return np.where(felt > 0, np.exp(-2.5 * (LOGS - remembered)), 1 - 1.5 * felt), remembered + 0.15 * felt

    best = by_dynamic_programming(step, np.log(70))
    assert planned(shops, "memory") == pytest.approx(best, rel=0.01)
    assert best > 1.05 * shops.oracle.objective[list(SHOPS).index("memory")]  # No constant price comes near.


def test_a_market_whose_parts_are_off_keeps_the_oracle(shops):
    assert best_results.planned_in(shops).tolist() == [name != "none" for name in SHOPS]
    assert planned(shops, "none") == pytest.approx(20 * demand(40), rel=1e-3)


def test_it_plans_once_for_every_policy_and_every_later_run(shops, monkeypatch, tmp_path):
    # Its false plans must stay out of the cache that `make quick` keeps.
    in_cache = best_results._plans_file
    monkeypatch.setattr(best_results, "_plans_file", lambda *key: tmp_path / in_cache(*key).name)
    first = best_results.best_results(SETTINGS, shops, 2, seed=5)
    shops.moving_oracles.clear()  # As in a new process.
    chunks = []
    monkeypatch.setattr(best_results, "in_chunks", lambda _, n, *rest, **named: chunks.append(n) or np.ones(n))
    assert np.array_equal(best_results.best_results(SETTINGS, shops, 1, seed=5), first[:, :1])
    more = best_results.best_results(SETTINGS, shops, 3, seed=5)
    assert (chunks, np.array_equal(more[:, :2], first)) == ([len(SHOPS) - 1], True)
    best_results.best_results(SETTINGS, shops, 1, seed=6)
    assert len(chunks) == 2


def test_the_best_constant_price_does_not_beat_it(shops):
    scores = play(SETTINGS, pm.baseline("informed"), shops, 8)["score"].mean(axis=1)
    assert (scores < 1.01).all() and (scores > 0.85).all()


def test_selling_the_stock_of_later_steps_earns_no_score(shops):
    # At its starting price it sells most of both deliveries, where the planner may sell one and a third.
    results = play(SETTINGS, pm.baseline("informed"), shops, 8, holds=True)
    row = list(SHOPS).index("cut short")
    assert results["units"][row].mean() * STEPS > 1500
    assert results["objective"][row] == pytest.approx(np.full(8, 30 * (45 - 5)), rel=1e-3)


def test_the_stock_is_fresh_after_a_history_for_policy_and_planner(shops):
    results = play(dataclasses.replace(SETTINGS, history=25), pm.baseline("static"), solved_shops(["stock"]), 2)
    assert results["units"][0].tolist() == [30, 30]
    assert results["oracle"][0] == pytest.approx(np.full(2, planned(shops, "stock")), rel=3e-3)


def test_an_earlier_policy_is_scored_by_it_and_told_what_it_cannot_see(shops, capsys):
    result = pm.evaluate("pretrained:wide", markets="shops.json", **WORLD, episodes=2, trace=1)
    rows = {row["name"]: row for row in result["markets"]}
    assert rows["stock"]["oracle"] == pytest.approx(best_results.best_results(SETTINGS, shops, 2)[1].mean())
    assert "planner" in result["note"] and "cannot see the stock" in result["note"]
    # With one product, the mean price paid is the revenue over the units.
    mixed, alone = rows["watchers"], rows["none"]
    assert (alone["coi_watchers"], alone["coi_others"]) == (None, pytest.approx(alone["revenue"] / alone["units"] - 25))
    shares = np.array([mixed["watcher_units"], mixed["units"] - mixed["watcher_units"]]) / mixed["units"]
    assert shares @ [mixed["coi_watchers"], mixed["coi_others"]] == pytest.approx(
        mixed["revenue"] / mixed["units"] - 25
    )
    assert result["coi_watchers"] == mixed["coi_watchers"] < mixed["coi_others"] == result["coi_others"]

    assert list(result["trace"]["parts"]) == ["stock"]
    figure = plots.episode(result)
    assert [line.get_label() for line in figure.axes[0].lines] == ["policy", "planner"]
    assert (figure.axes[1].get_ylabel(), figure.axes[1].lines[0].get_ydata()[0]) == ("stock", 1200)
    flags = "--markets shops.json --episode_length 40 --margin_floor -1 --episodes 2 --out table.csv"
    assert "cost of information" in in_process(capsys, "evaluate", "pretrained:wide", *flags.split()).stdout
    assert "coi_watchers" in Path("table.csv").read_text()
