"""`pretrained`, `pace` and `Pricer` in shops with stock, a competitor or thin evidence."""

import functools
import json

import jax
import numpy as np
import pytest
from helpers import FIXTURES

import phantom_market as pm
from phantom_market.lab.training.prepare import preflight
from phantom_market.market import dynamics, effects
from phantom_market.shop.actions import price_factors
from phantom_market.shop.layout import LAYOUTS
from phantom_market.shop.policies.plain_policy import plain_policy
from phantom_market.shop.policy_files import read_policy_file
from phantom_market.shop.pricing import pricer as pricer_module
from phantom_market.shop.pricing.memory import Shelves
from phantom_market.shop.pricing.rhythm import Rhythm

NAN = float("nan")
SHOP = {"prices": [10.0, 20.0], "unit_cost": [6.0, 9.0], "price_low": [7, 12], "price_high": [15, 30]}
SEEDED = SHOP | {"seed": 0}
POLICIES = ["pretrained", "baseline:pace"]


@functools.cache
def episode(settings):
    """Twelve steps with stock, a competitor and moving costs: what the shop knew, and the observation that followed."""
    fields = {name.replace("prices", "start_price"): value for name, value in SHOP.items()}
    fields |= {"stock": [900, 0], "stock_periods": 20, "competitor_share": 0.5, "competitor_follow": 0.7}
    fields |= {"money_walk": 0.02, "money_bounds": 0} if settings.observation_version == 4 else {}
    market = pm.make_market(**fields, traffic=900, valuation=[12, 22], competitor_seen=0.7, eta_ux=0.3).canonical()

    def step(shop, key):
        found = dynamics.advance(settings, shop, jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5), key)
        shop, news = found.state, effects.news(market, found.state.part_states)
        return shop, (shop.prices, shop.catalogue.unit_cost, found.recorded, news, dynamics.observe(settings, shop))

    def play(keys):
        shop = dynamics.open_shop(market, 1.0, keys[0], settings.layout)
        if settings.layout.has_random_waves:
            shop = shop.replace(records=shop.records._replace(seed=0 * shop.records.seed))
        return jax.lax.scan(step, shop, keys)[1]

    return jax.device_get(jax.jit(play)(jax.random.split(jax.random.PRNGKey(0), 12)))


@pytest.mark.parametrize("name", [*POLICIES, "pretrained:dynamic"])
def test_a_pricer_gives_the_evaluators_prices_and_goes_on_after_saving(name):
    settings = pm.Settings(observation_version=plain_policy(name).settings.observation_version)
    prices, costs, traffic, news, observations = episode(settings)
    policy = pm.baseline("pace") if name == "baseline:pace" else pm.load_policy(name)
    act = jax.vmap(lambda obs, clock: policy.act(settings, clock, pm.View(obs, None, None, None), None)[0])
    factors = price_factors(settings, np.asarray(jax.jit(act)(observations, np.arange(1, 13))))
    pricer, found = pm.Pricer(name, **SHOP, eta_ux=0.3, random_tests=False), []
    for t in range(12):
        pricer.save("p.json")
        pricer, known = pm.Pricer.load("p.json"), traffic._asdict() | news._asdict() | {"unit_cost": costs}
        found.append(pricer.step(**{key: known[key][t] for key in known if key != "sold_out"}, prices=prices[t]))
    np.testing.assert_allclose(found, (prices * factors).clip(SHOP["price_low"], SHOP["price_high"]), rtol=2e-3)
    assert np.isnan(news.competitor_price).any() and news.stock[-1, 0] > 0


def test_a_pricer_saved_with_version_3_still_loads():
    expected = json.loads((FIXTURES / "observation3/expected.json").read_text())
    pricer = pm.Pricer.load(FIXTURES / "observation3/pricer.json")
    assert pricer.step(**expected["given"]) == pytest.approx(expected["prices"], rel=1e-4)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("start", [8.0, 16.0])
def test_stock_is_paced_to_earn_nearly_the_fluid_bound(name, start):
    """3,000 units in 30 periods clear at a price of 12, where an elasticity of -2.5 sells 100 a period."""
    rng, stock, revenue = np.random.default_rng(0), 3000, 0.0
    pricer = pm.Pricer(name, prices=[start], unit_cost=0, price_low=4, price_high=30, seed=0)
    for left in range(29, -1, -1):
        units = min(stock, rng.poisson(100 * (pricer.prices[0] / 12) ** -2.5))
        stock, revenue = stock - units, revenue + units * pricer.prices[0]
        pricer.step(units, stock=stock, periods_left=left)
    assert 0.94 < revenue / 36_000 < 1.02


def test_a_sold_out_product_keeps_its_price_and_teaches_nothing():
    pricer = pm.Pricer(**SEEDED)
    before = pricer.step([30, 30], stock=[10, NAN], periods_left=9)
    for left, units in ((8, 10), (7, 0), (6, 0)):
        after = pricer.step([units, 30], stock=[0, NAN], periods_left=[left, NAN])
    assert after[0] == before[0] and after[1] != before[1]
    assert pricer._memory.records.sales.sold[0] == 30


def played_alone(start, rate, steps, shops=32):
    """(steps, shops): prices in shops of one product, with an elasticity of -2.5 and a best price of 10."""
    rng, prices, cost, path = np.random.default_rng(0), np.full(shops, start), np.full(shops, 6.0), []
    shelves = Shelves(plain_policy("pretrained"), np.arange(shops), prices, cost=cost, rhythm=Rhythm(0))
    low, high = prices / 2, prices * 2
    for step in range(steps):
        path.append(prices)
        shelves.record(rng.poisson(rate(step) * (prices / 10) ** -2.5), prices)
        prices = (prices * shelves.factors(low, high, cost)).clip(low, high)
    return np.array(path)


def share_of_best(prices):
    return np.mean((prices - 6) * (prices / 10) ** -2.5 / 4)


def test_a_slow_seller_stays_near_a_right_price_and_leaves_a_wrong_one():
    assert share_of_best(played_alone(10.0, lambda _: 0.3, 2000)) > 0.9
    assert share_of_best(played_alone(7.0, lambda _: 0.3, 2000)) > share_of_best(7.0) + 0.1


def test_prices_recover_from_thirty_steps_without_a_sale():
    path = played_alone(10.0, lambda step: 20 * (not 30 <= step < 60), 230)
    assert np.median(path[-20:]) == pytest.approx(10, rel=0.06)
    assert share_of_best(path[60:]) > 0.96


@pytest.mark.parametrize("name", POLICIES)
def test_a_promotion_given_as_nan_units_does_not_become_the_regular_price(name):
    pricer = pm.Pricer(name, **SEEDED)
    rng = np.random.default_rng(0)
    regular = [pricer.step(rng.poisson(40 * (pricer.prices / [10, 20]) ** [-2.5, -1.8])) for _ in range(30)][-1]
    remembered = pricer._memory.prices[0]
    for _ in range(3):
        after = pricer.step([NAN, 40], prices=pricer.prices * [0.6, 1])
    assert after[0] == regular[0] and after[1] != regular[1]
    assert pricer._memory.prices[0] == remembered


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"stock": [5, NAN]}, r"stock\[0\] is 5, but .* Give periods_left="),
        ({"stock": [NAN, 5], "periods_left": [3, NAN]}, r"stock\[1\] is 5, but .* Give periods_left="),
        ({"periods_left": 3}, "needs stock too. Give stock="),
        ({"stock": [5, -1], "periods_left": 3}, r"stock\[1\] is -1, .* Give 0 where it is sold out"),
        ({"stock": [5, np.inf], "periods_left": 3}, r"stock\[1\] is inf, .* NaN where it is unlimited"),
        ({"stock": [5, 5], "periods_left": -1}, r"periods_left\[0\] is -1, .* 0 after the last"),
        ({"stock": 5, "periods_left": 3}, "there are 2 products"),
        (
            {"competitor_price": [9, 0]},
            r"competitor_price\[1\] is 0, .* above 0. Give NaN for a reading that was missed",
        ),
    ],
)
def test_bad_news_is_refused_with_the_fix_and_changes_nothing(given, message):
    pricer = pm.Pricer(**SEEDED)
    with pytest.raises(pm.InputError, match=message):
        pricer.step([3, 4], unit_cost=1, **given)
    assert pricer.step([3, 4]).tolist() == pm.Pricer(**SEEDED).step([3, 4]).tolist()


def test_a_stock_cannot_be_left_out_by_mistake():
    pricer = pm.Pricer(**SEEDED)
    pricer.step([3, 4], stock=[50, 50], periods_left=9)
    with pytest.raises(pm.InputError, match="in every step, with NaN"):
        pricer.step([3, 4])
    pricer.step([3, 4], stock=[NAN, NAN])
    pricer.step([3, 4])


@pytest.mark.parametrize("name", ["pretrained:wide", "baseline:climb"])
def test_a_policy_that_cannot_see_stock_says_so_once(name, capsys):
    pricer_module._warn_once.cache_clear()
    blind, untold = pm.Pricer(name, **SEEDED), pm.Pricer(name, **SEEDED)
    for _ in range(2):
        prices = blind.step([3, 4], stock=[50, NAN], periods_left=9, competitor_price=[NAN, NAN])
        assert prices.tolist() == untold.step([3, 4]).tolist()
    said = capsys.readouterr().err
    assert said.count("cannot see the stock") == 1 and "competitor" not in said


def test_pretrained_acts_the_same_in_jax_and_numpy_and_reads_only_version_4():
    newest = pm.load_policy("pretrained")
    obs = np.random.default_rng(0).uniform(0, 1, (4, LAYOUTS[4].size(3)))
    factors = price_factors(pm.Settings(), np.asarray(jax.jit(newest)(obs)))
    np.testing.assert_allclose(factors, plain_policy("pretrained").factors(np.float32(obs), 0), atol=1e-5)
    for version in (1, 2, 3):
        with pytest.raises(pm.InputError, match=f"of version {version}, but the policy reads version 4"):
            newest(np.zeros(LAYOUTS[version].size(3)))


@pytest.mark.parametrize("population", ["wide", "dynamic"])
@pytest.mark.parametrize("source", ["pretrained", "pretrained:dynamic", "pretrained:wide"])
def test_a_run_takes_its_network_and_observation_from_the_pretrained_policy_that_it_names(source, population):
    config = preflight({"init_from": source, "population": population})[0]
    stored = read_policy_file(source)["config"]
    assert (config.algo, config.settings.observation_version) == ("apg", stored["observation_version"])
    assert list(config.hidden) == list(stored["hidden"])
