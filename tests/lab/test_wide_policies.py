"""Observation version 2, history, and the policies of the wide market."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, TINY, WORLD

import phantom_market as pm
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.training.prepare import preflight
from phantom_market.shop import observation_2
from phantom_market.shop.layout import LAYOUTS
from phantom_market.shop.policies.shared_network import with_numpy
from phantom_market.shop.policy_files import PRETRAINED, read_policy_file

LAYOUT, SETTINGS = LAYOUTS[2], pm.Settings(observation_version=2)


def a_history(steps=40, n=3, elasticity=-3.0, seed=0):
    """Prices (steps, n) around 10, and traffic whose demand has a constant elasticity."""
    rng = np.random.default_rng(seed)
    prices, visits = 10 * np.exp(rng.normal(0, 0.1, (steps, n))), rng.poisson(5000, (steps, n))
    units = rng.poisson(0.05 * visits * (prices / 10) ** elasticity)
    return np.float32(prices), np.float32([visits, 1.8 * visits + 20 * units, units, visits / 2])


def observed(prices, traffic, cost=5.0, listed=None, xp=np):
    n = prices.shape[1]
    records = observation_2.start_records(xp.ones(n, bool) if listed is None else listed, 0.1)
    add = observation_2.add_step if xp is np else jax.jit(observation_2.add_step, static_argnums=0)
    for t, now in enumerate(prices):
        records = add(SETTINGS, records, pm.Traffic(*traffic[:, t]), now, prices[max(t - 1, 0)])
    catalogue = pm.Catalogue(prices[0] / 2, prices[0] * 2, np.full(n, cost, np.float32))
    return (observation_2.observe if xp is np else jax.jit(observation_2.observe, static_argnums=0))(
        SETTINGS, catalogue, prices[-1], records
    )


@pytest.mark.parametrize("elasticity", [-1.2, -2, -4])
def test_it_estimates_the_profit_gradient(elasticity):
    prices, traffic = a_history(600, elasticity=elasticity)
    obs, margin = observed(prices, traffic), 1 - 5 / prices[-1]
    for name in ("own_gradient_sales_slow", "own_gradient_conversion_slow", "relative_gradient_sales_slow"):
        shown = LAYOUT.feature(obs, "product", name)
        assert shown / np.sqrt(1 - shown**2 / 4) / 2 == pytest.approx(
            1 + margin * elasticity,
            abs=0.03 - 0.06 * elasticity,  # A straight line through a curve.
        ), name
    assert (LAYOUT.feature(obs, "product", "own_evidence_sales_slow") > 0.85).all()


def test_it_is_the_same_in_numpy_and_jax_and_at_any_scale_order_or_padding():
    prices, traffic = a_history()
    traffic[:, 5, 1] = np.nan
    obs, order = observed(prices, traffic), [2, 0, 1]
    (products, shop), close = LAYOUT.split(obs), {"atol": 2e-3, "rtol": 0}
    assert (obs.shape, obs.dtype, np.isfinite(obs).all()) == ((LAYOUT.size(3),), np.float32, True)
    np.testing.assert_allclose(observed(prices, traffic, xp=jnp), obs, **close)
    np.testing.assert_allclose(observed(1000 * prices, traffic, cost=5000), obs, **close)
    np.testing.assert_allclose(
        observed(prices[:, order], traffic[..., order]), np.append(products[order], shop), **close
    )

    more_prices, more = np.pad(prices, ((0, 0), (0, 2)), "wrap"), np.pad(traffic, ((0, 0), (0, 0), (0, 2)))
    padded = observed(more_prices, more, listed=np.arange(5) < 3)
    np.testing.assert_allclose(np.append(LAYOUT.split(padded)[0][:3], LAYOUT.split(padded)[1]), obs, **close)
    policy = pm.load_policy("pretrained:wide")
    np.testing.assert_allclose(policy(padded)[:3], policy(obs), **close)
    np.testing.assert_allclose(
        np.tanh(
            with_numpy(read_policy_file("pretrained:wide")["params"]["policy"], policy.spec.activation, LAYOUT, obs)
        )[:, 0],
        policy(obs),
        atol=1e-4,
    )


def test_a_lost_step_changes_nothing_and_sales_alone_are_enough():
    prices, traffic = a_history()
    with_gap = np.insert(prices, 20, prices[19], axis=0), np.insert(traffic, 20, np.nan, axis=1)
    np.testing.assert_allclose(observed(*with_gap), observed(prices, traffic), atol=1e-4)
    full, traffic[[0, 1, 3]] = observed(prices, traffic), np.nan
    sales = observed(prices, traffic)
    for name in LAYOUT.product_features:
        wanted = 0 if "conversion" in name or name == "interest" else LAYOUT.feature(full, "product", name)
        np.testing.assert_allclose(LAYOUT.feature(sales, "product", name), wanted, atol=1e-5, err_msg=name)


def test_a_wide_field_brings_version_2_wherever_it_is_set():
    Path("m.csv").write_text("traffic\n500\n")
    for options in (
        {"population": "wide"},
        {"missing": 0.1},
        {"markets": "m.csv"},
        {"population": lambda rng, n: {"traffic": 9}},
    ):
        assert preflight(options)[0].settings.observation_version == 2, options
    assert [
        resolve(options).settings.observation_version
        for options in ({}, {"demand": "normal"}, {"algo": "qtable", "traffic": 9})
    ] == [1, 1, 1]
    assert resolve({"population": "wide"}).settings.margin_floor == -1
    with pytest.raises(pm.InputError, match="is of version 2, but the policy reads version 1"):
        pm.load_policy(FIXTURES / "format1/qtable.pkl")(np.zeros(LAYOUT.size(3)))


def test_history_is_watched_and_not_scored():
    shop = {**WORLD, "markets": "single", "start_price": 40, "episodes": 300, "eta_ux": 0}
    plain, late = (pm.evaluate("baseline:static", **shop, history=n, trace=0) for n in (0, 30))
    prices = np.array(late["trace"]["prices"])
    assert (len(prices), late["ep_len"]) == (51, 20)
    assert 30 <= prices[1:31].min() < prices[1:31].max() == 40
    np.testing.assert_allclose(prices[33:], 40, rtol=1e-5)
    assert late["score"]["mean"] == pytest.approx(plain["score"]["mean"], abs=0.02)


@pytest.mark.xdist_group("pretrained")
def test_the_pretrained_policy_beats_climbing_which_beats_holding():
    assert PRETRAINED.stat().st_size < 300_000
    wide = {"population": "wide", "n_markets": 64, "episodes": 1, "worst_share": False}
    ours = pm.evaluate("pretrained", **wide, against=["baseline:climb", "baseline:static"])
    assert ours["on"] == "64 held-out wide markets"
    assert "clicks" not in ours["note"]
    climb = pm.evaluate("baseline:climb", **wide)["score"]["mean"]
    held = 2 * ours["against"]["score"]["mean"] - climb
    assert held + 0.55 * (1 - held) < climb < ours["score"]["mean"] < 1
    assert ours["score"]["mean"] > held + 0.7 * (1 - held)


def test_version_1_policies_are_shown_simulated_clicks_and_it_is_said():
    old = FIXTURES / "format1/qtable.pkl"
    blind, seeing = (pm.evaluate(old, markets="single", records=records, episodes=8) for records in ("sales", "clicks"))
    assert blind["score"] == seeing["score"]
    assert ("shown simulated ones" in blind["note"], "simulated" in seeing["note"]) == (True, False)


def test_apg_learns_and_resumes():
    options = {
        **TINY,
        "algo": "apg",
        "traffic": 3000,
        "train_history": 5,
        "n_markets": 200,
        "hidden": 8,
        "learning_rate": 0.03,
        "optimizer": "muon",
        "long_lived_share": 0.25,
    }
    run = pm.train(**options, steps=32_000, tag="a")
    assert run["final"]["heldout"]["mean"] > run["final"]["static"]["mean"] + 0.3
    assert (run["final"]["markets_seen"], run["config"]["observation_version"]) == (200, 2)
    for path in (
        "runs/a.json",
        "runs/a.pkl",
        "runs/checkpoints/a/step_000000000032000.pkl",
        "runs/checkpoints/a/best.pkl",
    ):
        Path(path).unlink()
    with pytest.raises(pm.InputError, match="has the state of muon"):
        pm.train(tag="a", resume=True, optimizer="adam")
    again = pm.train(tag="a", resume=True)
    state = jax.tree.leaves(read_policy_file("runs/a.pkl")["learner"]["state"]["muon"])
    counts = {int(leaf) for leaf in state if np.ndim(leaf) == 0 and np.asarray(leaf).dtype.kind == "i"}
    assert (again["resumes"][0]["step"], counts) == (16_000, {100})
    assert again["log"][-1]["learning_rate"] == run["log"][-1]["learning_rate"]


def test_version_2_and_the_wide_population_stay_as_they_were_released():
    """Never regenerate these fixtures: stored policies and published scores rest on them."""
    stored = json.loads((FIXTURES / "observation2/expected.json").read_text())
    obs = observed(np.float32(stored["prices"]), np.float32(stored["traffic"]))
    np.testing.assert_allclose(obs, stored["obs"], atol=1e-3)
    np.testing.assert_allclose(pm.load_policy(FIXTURES / "observation2/apg.pkl")(obs), stored["action"], atol=1e-3)
    markets = pm.sample_markets(512, split="heldout", population="wide")
    assert {name: float(np.mean(np.float64(getattr(markets, name)))) for name in stored["means"]} == pytest.approx(
        stored["means"], rel=1e-5
    )
