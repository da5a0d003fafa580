"""`Pricer`, against the evaluator's own policies."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import FIXTURES, ROOT, code_blocks

import phantom_market as pm
from phantom_market.lab.learners.networks import action_network
from phantom_market.lab.learners.trained import stored_spec
from phantom_market.shop.actions import price_factors
from phantom_market.shop.policies.plain_policy import plain_policy
from phantom_market.shop.policy_files import read_policy_file, write_pickle
from phantom_market.shop.pricing.memory import Shelves
from phantom_market.shop.pricing.rhythm import Rhythm

SHOP = {"prices": [10.0, 20.0, 5.0], "unit_cost": [6.0, 9.0, 2.0], "price_low": [7, 12, 3], "price_high": [15, 30, 9]}


@pytest.fixture(scope="module")
def episode():
    """Twelve steps in the market: what was charged and recorded, and the observation that followed."""
    from phantom_market.market import dynamics

    fields = {name.replace("prices", "start_price"): value for name, value in SHOP.items()}
    market = pm.make_market(**fields, traffic=900, valuation=[12, 22, 6], missing=0.2, eta_ux=0.3).canonical()
    settings = pm.Settings(observation_version=2)

    def step(shop, key):
        found = dynamics.advance(settings, shop, jax.random.uniform(key, (3,), minval=-0.5, maxval=0.5), key)
        return found.state, (found.state.prices, found.recorded, dynamics.observe(settings, found.state))

    keys = jax.random.split(jax.random.PRNGKey(0), 12)
    return jax.device_get(
        jax.jit(lambda: jax.lax.scan(step, dynamics.open_shop(market, 1.0, keys[0], settings.layout), keys)[1])()
    )


def untrained(algo, action):
    """A policy with large random weights, in the file that a run would write."""
    record = read_policy_file(ROOT / "runs/published/wide/ppo.pkl")
    record["config"] |= {"algo": algo, "action": action}
    spec = stored_spec(record, {}, "")
    shapes = jax.eval_shape(action_network(spec, 9).init, jax.random.PRNGKey(0), np.zeros(spec.layout.size(10)))
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), shapes)
    write_pickle("p.pkl", record | {"params": record["params"] | {"q" if algo == "dqn" else "policy": weights}})
    return "p.pkl"


@pytest.mark.parametrize(
    "name",
    ["pretrained:wide", "baseline:climb", ROOT / "runs/published/wide/ppo.pkl", ("dqn", "levels"), ("ppo", "uniform")],
    ids=str,
)
def test_a_pricer_gives_the_prices_of_the_evaluators_policy(name, episode):
    name, (prices, traffic, observations) = untrained(*name) if isinstance(name, tuple) else name, episode
    policy = pm.baseline("climb") if name == "baseline:climb" else pm.load_policy(name)
    settings = policy.spec.settings if hasattr(policy, "spec") else pm.Settings(observation_version=2)
    act = jax.vmap(lambda obs, clock: policy.act(settings, clock, pm.View(obs, None, None, None), None)[0])
    factors = price_factors(settings, np.asarray(jax.jit(act)(observations, np.arange(1, 13))))
    pricer = pm.Pricer(name, **SHOP, eta_ux=0.3, random_tests=False)
    found = [
        pricer.step(**{key: column[t] for key, column in traffic._asdict().items()}, prices=prices[t])
        for t in range(12)
    ]
    np.testing.assert_allclose(found, (prices * factors).clip(SHOP["price_low"], SHOP["price_high"]), rtol=2e-4)
    assert np.isnan(traffic.units).any()


def test_markets_played_as_one_batch_get_the_prices_that_each_would_alone():
    rng, shelf = np.random.default_rng(0), np.array([7, 0, 7, 3, 0, 7, 0, 0, 5, 5])
    prices, units = rng.uniform(8, 12, (20, 10)), rng.poisson(30, (20, 10)).astype(float)
    shelves, low, high, cost = (
        Shelves(plain_policy("pretrained"), shelf, prices[0], cost=np.full(10, 5.0), rhythm=Rhythm(3)),
        *np.full((3, 10), [[4], [30], [5]]),
    )
    for charged, sold in zip(prices, units, strict=True):
        shelves.record(sold, charged)
    for own in (shelf == name for name in set(shelf)):
        pricer = pm.Pricer(prices=prices[0, own], unit_cost=5, price_low=4, price_high=30, seed=3)
        alone = [pricer.step(sold[own], prices=charged[own]) for charged, sold in zip(prices, units, strict=True)][-1]
        np.testing.assert_allclose((prices[-1] * shelves.factors(low, high, cost))[own], alone, rtol=1e-5)


def test_a_saved_pricer_goes_on_with_the_same_prices():
    rules = {"endings": [0.49, 0.99], "products": {"b": {"below": "a", "ratio": 2}}}
    pricer, sales = pm.Pricer(**SHOP, rules=rules, products=list("abc")), np.random.default_rng(0).poisson(40, (9, 3))
    for units in sales[:4]:
        pricer.step(units, unit_cost=[7, 9, 2])
        pricer.save("p.json")
    loaded = pm.Pricer.load("p.json")
    assert [loaded.step(units).tolist() for units in sales[4:]] == [pricer.step(units).tolist() for units in sales[4:]]
    assert set(np.round(pricer.prices % 1, 2)) <= {0.49, 0.99}
    stored = Path("p.json").read_text()
    for text, message in {
        stored[:-99]: "cut short",
        "[1]": "not a pricer",
        stored.replace('"format": 1', '"format": 2'): "format 2",
    }.items():
        Path("other.json").write_text(text)
        with pytest.raises(pm.InputError, match=message):
            pm.Pricer.load("other.json")
    Path("other.json").write_text("{}")
    with pytest.raises(pm.InputError, match="not replaced unasked"):
        pricer.save("other.json")


def test_a_pricer_saved_in_format_1_still_loads():
    expected = json.loads((FIXTURES / "pricer1/expected.json").read_text())
    assert pm.Pricer.load(FIXTURES / "pricer1/pricer.json").step(expected["units"]) == pytest.approx(
        expected["prices"], rel=1e-5
    )


@pytest.mark.process
def test_a_pricer_needs_only_numpy():
    Path("only").mkdir()
    for folder in (*Path(np.__file__).parents[1].glob("numpy*"), ROOT / "src/phantom_market"):
        Path("only", folder.name).symlink_to(folder)
    (rules,), (script,) = (code_blocks("docs/pricing.md", language) for language in ("toml", "python"))
    Path("rules.toml").write_text(rules, "utf-8-sig")
    script += """
names = ["Espresso beans 250 g", "Espresso beans 1 kg", "Filter papers"]
shop = {"prices": [9.99, 24.99, 3.49], "unit_cost": 3, "products": names, "categories": ["Coffee", "Coffee", "Tools"]}
print(pm.Pricer("baseline:climb", **shop, rules="rules.toml").step([5, 5, 5])[2])"""
    done = subprocess.run(
        [sys.executable, "-S", "-c", script], env={"PYTHONPATH": "only"}, capture_output=True, text=True
    )
    assert (done.stderr, done.stdout.split()[-1]) == ("", "3.99")


@pytest.mark.parametrize(
    ("given", "units", "message"),
    [
        ({"policy": FIXTURES / "format1/ppo.pkl"}, None, "needs a later one"),
        ({"policy": "baseline:bayes"}, None, "only baseline:climb"),
        ({"unit_cost": [1, 2]}, None, r"unit_cost has shape \(2,\), but there are 3 products"),
        ({"prices": [10, 20, 50]}, None, r"prices\[2\] is 50"),
        ({}, [1, 2], "there are 3 products"),
        ({}, 5, "there are 3 products"),
        ({}, [1, -2, 3], r"units\[1\] is -2"),
        ({"rules": {"max_chnage": 0.1}}, None, "Did you mean max_change"),
        ({"rules": {"max_change": 10}}, None, "Write 0.1 for 10%"),
        ({"rules": {"endings": [99]}}, None, "like 0.99"),
        ({"rules": {"products": {"tee": {"floor": 1}}}, "products": ["tea", "b", "c"]}, None, "Did you mean tea"),
        ({"rules": {"products": {"0": {"below": "1"}, "1": {"below": "0"}}}}, None, "in a circle"),
    ],
)
def test_bad_input_to_a_pricer_names_the_fix(given, units, message):
    with pytest.raises(pm.InputError, match=message):
        pm.Pricer(**SHOP | given).step(units)
