"""Stock, the competitor, the remembered price and watchers, against the formulas in docs/dynamic.md."""

import functools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, in_process, same
from scipy import special, stats

import phantom_market as pm
from phantom_market.market import dynamics
from phantom_market.market.columns import stack_fields, with_pins
from phantom_market.market.effects import rest_states
from phantom_market.market.fields import complete_fields
from phantom_market.market.moving_oracle import best_today
from phantom_market.market.oracle import find_oracle
from phantom_market.market.parts.base import Crowd
from phantom_market.market.parts.traffic import Outages
from phantom_market.market.trade import expected_sales
from phantom_market.shop.layout import COMPETITOR_FEATURES, LAYOUTS, STOCK_FEATURES
from phantom_market.shop.outcomes import visitor_outcomes

# They share their compiled programs, which take most of the time.
pytestmark = pytest.mark.xdist_group("dynamic market")

KEY = jax.random.PRNGKey(0)
SETTINGS = pm.Settings(observation_version=3, margin_floor=-1)
BUY = float(visitor_outcomes(SETTINGS).means[1, 2])
PLAIN = {"n_products": 2, "alpha": 0, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0, "demand": "elastic"}
PLAIN |= {"willing_share": 0.05, "traffic": 40_000, "unit_cost": 20, "start_price": 50}
# Every market has all four parts, so that one program serves them all.
OFF = {"stock": 0, "competitor_share": 0, "gain_sensitivity": 0, "watcher_share": 0}
ALL = {"stock": 1500, "stock_periods": 15, "competitor_share": 0.5, "competitor_follow": 0.6, "competitor_speed": 0.5}
ALL |= {"gain_sensitivity": 1, "loss_sensitivity": 2, "watcher_share": 0.3}
STEPS = 40
PATH = 50 * np.exp(0.08 * np.sin(np.arange(STEPS)) - 0.004 * np.arange(STEPS))


def demand(price):
    """The mean units of one product without the four parts."""
    return 20_000 * BUY * 0.05 * np.exp(-2.5 * (np.asarray(price) / 50 - 1))


def market(**fields):
    return pm.make_market(**PLAIN | OFF | fields)


@functools.partial(jax.jit, static_argnums=2)
def follow(market, path, settings=SETTINGS, key=KEY):
    def one_step(shop, inputs):
        price, key = inputs
        step = dynamics.advance(settings, shop, (price / shop.prices - 1) / 0.2, key)
        found = {"drawn": step.books.metrics, "mean": step.expected.metrics, "units": step.traffic.units}
        return step.state, found | {"obs": dynamics.observe(settings, step.state), "cost": shop.catalogue.unit_cost}

    shop = dynamics.open_shop(market, jnp.ones(()), key, settings.layout, None, settings)
    return jax.lax.scan(jax.checkpoint(one_step), shop, (path, jax.random.split(key, len(path))))[1]


def played(path=PATH, **fields):
    return jax.device_get(follow(market(**fields), np.float32(path)))


def feature(found, name, whose="product"):
    return LAYOUTS[3].feature(found["obs"], whose, name)[:, 0]


def unsquashed(value, limit=2):
    return value / np.sqrt(1 - (value / limit) ** 2)


def test_at_their_defaults_the_parts_change_no_number():
    with_parts, without = (
        played(),
        follow(pm.make_market(**PLAIN), np.float32(PATH), pm.Settings(observation_version=2)),
    )
    assert same(with_parts["units"], without["units"])
    for name, values in without["drawn"].items():
        np.testing.assert_allclose(with_parts["drawn"][name], values, rtol=1e-4)
    for ours, theirs in zip(LAYOUTS[3].split(with_parts["obs"]), LAYOUTS[2].split(without["obs"]), strict=True):
        np.testing.assert_allclose(ours[..., : theirs.shape[-1]], theirs, atol=2e-3)
    assert not any(feature(with_parts, name).any() for name in (*STOCK_FEATURES, *COMPETITOR_FEATURES))


@pytest.mark.parametrize(("stock", "traffic"), [(5, 40_000), (700, 40_000), (3, 100)])
def test_no_cycle_sells_more_than_its_stock_and_profit_keeps_real_accounts(stock, traffic):
    found = played(stock=[stock, 0], stock_periods=8, salvage=5, traffic=traffic)
    limited, unlimited = found["units"].T
    assert (limited.reshape(5, 8).sum(axis=1) <= stock).all()
    assert limited.sum() == 5 * stock or traffic == 100
    assert found["cost"][0].tolist() == [5, 20]
    drawn, left = found["drawn"], 5 * stock - limited.sum()
    assert drawn["leftover"].sum() == left
    assert drawn["objective"] == pytest.approx((PATH - 5) * limited + (PATH - 20) * unlimited, rel=1e-4)
    assert drawn["profit"].sum() == pytest.approx(
        drawn["revenue"].sum() - 20 * (5 * stock + unlimited.sum()) + 5 * left, rel=1e-4
    )


@pytest.mark.parametrize(("mean", "limit"), [(0.05, 1), (0.5, 1), (5, 5), (5, 2), (40, 45), (300, 0), (3, np.inf)])
def test_expected_sales_are_near_the_mean_of_a_capped_poisson_count(mean, limit):
    counts = np.arange(1000)
    exact = stats.poisson.pmf(counts, mean) @ np.minimum(counts, limit)
    assert expected_sales(jnp.float32(mean), jnp.float32(limit)) == pytest.approx(exact, rel=0.07 if mean < 5 else 0.03)


def test_the_competitor_follows_with_a_lag_and_takes_buyers():
    fields = {"competitor_price": 55, "competitor_follow": 0.8, "competitor_offset": -0.05, "competitor_floor": 43}
    found = played(competitor_share=0.6, competitor_scale=0.2, competitor_speed=0.4, **fields)

    def aim(price):
        return max(np.log(55) + 0.8 * (np.log(price) - 0.05 - np.log(55)), np.log(43))

    theirs = [aim(50)]
    for price in PATH[:-1]:
        theirs.append(theirs[-1] + 0.4 * (aim(price) - theirs[-1]))
    gap = np.log(PATH) - theirs
    assert found["mean"]["units"] == pytest.approx(2 * demand(PATH) * (0.4 + 1.2 * special.expit(-gap / 0.2)), rel=1e-3)
    assert unsquashed(feature(found, "competitor_gap")) == pytest.approx(5 * gap, abs=1e-3)
    assert not feature(played(competitor_share=0.6, competitor_seen=0), "competitor_gap").any()


def competitors_log_prices(path, **fields):
    found = played(path, competitor_share=0.5, competitor_follow=1, **fields)
    return np.log(path) - unsquashed(feature(found, "competitor_gap")) / 5


def test_a_competitor_may_start_away_from_rest_and_be_slow_to_rise():
    path = np.repeat([50.0, 45, 50, 50], 10)
    theirs = [np.log(50) - 0.1]
    for aim in np.log(path[:-1]):
        theirs.append(theirs[-1] + (0.2 if aim > theirs[-1] else 0.8) * (aim - theirs[-1]))
    fields = {"competitor_start": -0.1, "competitor_speed": 0.8, "competitor_reluctance": 0.75}
    assert competitors_log_prices(path, **fields) == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("habit", [{"competitor_stickiness": 0.5}, {"competitor_seen": 0.5}])
def test_a_sticky_or_half_seen_competitor_seems_to_stand_still_in_half_of_the_steps(habit):
    theirs = competitors_log_prices(PATH, **habit)
    is_still = np.abs(np.diff(theirs)) < 1e-4
    assert 10 < is_still.sum() < 29
    assert theirs[1:][~is_still] == pytest.approx(np.log(PATH[:-1])[~is_still], abs=1e-3)


def test_a_competitors_promotion_lasts_one_step():
    cuts = np.log(50) - competitors_log_prices(np.full(STEPS, 50.0), competitor_promotions=0.5, competitor_speed=0.1)
    assert 10 < (cuts > 1e-4).sum() < 29
    assert (cuts.min(), cuts.max()) == pytest.approx((0, 0.27), abs=0.031)


def test_demand_steps_down_at_a_price_point_and_the_oracle_stays_below_it():
    fields = {"price_point": 36, "price_point_drop": 0.5, "price_point_width": 0.02}
    shop = pm.make_market(**PLAIN, **fields)

    def units(prices):
        return 2 * demand(prices) * (1 - 0.5 * special.expit(np.log(prices / 36) / 0.02))

    grid = np.linspace(20, 80, 6001)
    best = find_oracle(SETTINGS, shop.canonical())
    assert best.objective == pytest.approx(((grid - 20) * units(grid)).max(), rel=1e-3)
    # Without the step, the best price would be 40.
    search = jax.jit(lambda shop, prices: best_today(SETTINGS, shop, rest_states(shop, prices), 0.9 * prices))
    moved = search(shop.canonical(), best.prices)
    assert moved.objective == pytest.approx(float(best.objective), rel=0.02) and (moved.prices < 36).all()


def test_outages_take_their_share_of_the_steps_and_last_their_length():
    part, shop = Outages(), pm.make_market(**PLAIN, outage_chance=0.05, outage_length=5)

    def one_step(state, key):
        return (part.advance(shop, state, jnp.ones(2), None, key),) * 2

    states = np.asarray(jax.lax.scan(one_step, jnp.float32(0), jax.random.split(KEY, 40_000))[1])
    assert states.mean() == pytest.approx(0.05 / (0.05 + 1 / 5), abs=0.015)
    assert states.sum() / (np.diff(states) > 0).sum() == pytest.approx(5, abs=0.3)
    crowd = Crowd(np.ones(2), np.ones(2), None)
    assert [part.crowd(shop, np.float32(state), crowd).people[0].round(3) for state in (0, 1)] == [1, 0]


def test_buyers_mind_a_rise_more_than_they_like_a_cut():
    found, remembered, factors = played(gain_sensitivity=1, loss_sensitivity=2.5, price_memory=0.8), np.log(50), []
    for price in PATH:
        gap = np.log(price) - remembered
        factors.append(np.exp(-2.5 * gap) if gap > 0 else 1 + 0.2 * np.tanh(-gap / 0.2))
        remembered += 0.2 * 0.2 * np.tanh(gap / 0.2)
    assert found["mean"]["units"] == pytest.approx(2 * demand(PATH) * factors, rel=2e-3)


def test_every_watcher_who_enters_buys_leaves_or_is_still_waiting():
    found = played(watcher_share=0.4, watcher_discount=0.08, watcher_patience=4)

    def entering(price):
        return 0.4 * demand(price), 0.2 * (demand(price * np.exp(-0.08)) - demand(price))

    (keen, idle), entry, bought = np.array(entering(50)) / (1 - 0.75 * special.expit(4)), np.log(50), []
    at_first = keen + idle
    for price in PATH:
        share, new = special.expit((entry - np.log(price) - 0.08) / 0.02), entering(price)
        bought.append(share * (keen + idle) + (1 - share) / 4 * keen * min(1, demand(price) / demand(np.exp(entry))))
        keen, idle = 0.75 * (1 - share) * keen, 0.75 * (1 - share) * idle
        entry = np.average([entry, np.log(price)], weights=[keen + idle, sum(new)])
        keen, idle = keen + new[0], idle + new[1]
    mean = found["mean"]
    assert mean["watcher_units"] == pytest.approx(2 * np.array(bought), rel=2e-3)
    assert mean["units"] - mean["watcher_units"] == pytest.approx(2 * 0.6 * demand(PATH), rel=1e-3)
    gone = mean["watcher_units"] + mean["watchers_gave_up"]
    assert 2 * at_first + np.cumsum(mean["watchers_entered"] - gone) == pytest.approx(
        mean["watchers_waiting"], rel=2e-3
    )
    assert found["drawn"]["units"].sum() == pytest.approx(mean["units"].sum(), rel=0.02)
    assert found["drawn"]["coi_watchers"] == pytest.approx(PATH - 10, rel=1e-4)
    # Their checks and purchases are agents' sessions.
    assert mean["agent_prob"].mean() > played()["mean"]["agent_prob"].mean() + 0.0005


@jax.jit
@functools.partial(jax.value_and_grad, argnums=1)
def earned_and_gradient(market, path, observation_weight):
    found = follow(market, path)
    return found["mean"]["objective"].sum() + observation_weight * found["obs"].sum()


@pytest.mark.parametrize("stock", [0, 700_000])
def test_gradients_agree_with_finite_differences(stock):
    # With this many visits, the drawn sales that empty the stock are close to their mean.
    shop = market(**ALL | {"traffic": 1e7, "stock": stock, "willing_share": 0.1})
    path = PATH - 1  # Off the corner that the starting price is.
    gradient = earned_and_gradient(shop, np.float32(path), 0.0)[1]
    for way in (np.arange(STEPS) < 4, np.arange(STEPS) == 17, np.cos(np.arange(STEPS)) > 0):
        up, down = (earned_and_gradient(shop, np.float32(path + sign * 0.05 * way), 0.0)[0] for sign in (1, -1))
        assert gradient @ way == pytest.approx(float(up - down) / 0.1, rel=0.04)


@pytest.mark.parametrize(
    "fields", [{"stock": 1}, {"watcher_share": 0}, {"curvature": -1, "elasticity": -40, "reference_price": 45}]
)
def test_gradients_stay_finite_with_no_stock_no_watchers_or_no_buyers(fields):
    gradients = earned_and_gradient(market(**ALL | fields), np.float32(PATH), 1.0)[1]
    assert np.isfinite(gradients).all() and gradients.any()


def test_a_step_that_sells_out_is_no_record_for_the_regressions():
    found = played(np.full(STEPS, 50.0), stock=500, stock_periods=20)
    sold_out = feature(found, "sold_out") > 0
    assert sold_out[:20].tolist() == (found["units"][:20, 0].cumsum() >= 500).tolist()
    assert np.exp(feature(found, "units")[19] / 0.3) == pytest.approx(demand(50), rel=0.15)
    assert feature(found, "stock_urgency")[:21] == pytest.approx(1 / np.r_[19:0:-1, 20, 19])
    left = 500 - found["units"][:2, 0].sum()
    cover = unsquashed(feature(found, "stock_cover_slow")[1], 3) / 2
    assert cover == pytest.approx(np.log(left / 18 / found["units"][:2, 0].mean()), abs=0.05)


def test_the_observation_is_the_same_at_any_scale_of_money():
    money = {"price_low": 1e4, "price_high": 15e4, "valuation": 5e4, "unit_cost": 2e4, "start_price": 5e4}
    np.testing.assert_allclose(played(1000 * PATH, **ALL | money)["obs"], played(**ALL)["obs"], atol=0.02)


def test_no_two_versions_of_the_observation_share_a_size():
    sizes = [layout.size(n) for layout in LAYOUTS.values() for n in range(1, 1001)]
    assert len(set(sizes)) == len(sizes)


def test_the_plain_simulator_keeps_to_the_stock_and_lets_watchers_buy_as_agents():
    fields = PLAIN | {"stock": [40, 0], "stock_periods": 2, "watcher_share": 0.5, "willing_share": 0.5}
    log = pm.simulate(**fields, price=50, days=6, sessions=60_000)
    bought = log.filter(eventName="purchase_complete")
    assert len(bought.filter(productId=1)) == 3 * 40
    mean = played(np.full(STEPS, 50.0), watcher_share=0.5, willing_share=0.5)["mean"]
    unlimited = bought.filter(productId=2)
    assert unlimited["is_agent"].mean() == pytest.approx(mean["watcher_units"][0] / mean["units"][0], abs=0.04)
    visits = 40_000 + mean["watchers_waiting"][0]
    assert len(unlimited) == pytest.approx(60_000 * mean["units"][0] / 2 / visits, rel=0.07)


def test_the_dynamic_population_draws_as_documented():
    shops = pm.sample_markets(4000, population="dynamic", n_products=2).columns()
    stock = shops["stock"][:, 0]
    has = np.array([stock, *(shops[name] for name in ("competitor_share", "gain_sensitivity", "watcher_share"))]) > 0
    assert has.mean(axis=1) == pytest.approx([0.25] * 4, abs=0.025)
    assert np.abs(np.corrcoef(has) - np.eye(4)).max() < 0.05
    assert (shops["loss_sensitivity"] >= shops["gain_sensitivity"]).all()
    assert np.quantile(shops["stock_periods"], [0, 0.5, 1]) == pytest.approx([8, 28, 100], abs=2)
    assert np.mean(shops["salvage"][:, 0] == shops["unit_cost"][:, 0]) == pytest.approx(0.3, abs=0.06)
    few = pm.sample_markets(10, population="dynamic", n_products=2).columns()
    assert all(np.array_equal(column, shops[name][:10]) for name, column in few.items())
    chosen = pm.sample_markets(50, population="dynamic", watcher_share=0.2, stock_chance_range=(1, 1), split="heldout")
    assert (chosen.stock[:, 0] >= 1).all() and (chosen.watcher_share == 0.2).all()


def test_the_varied_population_departs_as_documented_and_keeps_its_pins():
    shops = pm.sample_markets(4000, population="varied", n_products=8).columns()
    is_normal, has_rival = shops["demand"] == "normal", shops["competitor_share"] > 0
    found = {
        "alone": np.mean((shops["popularity"] > 0).sum(axis=1) == 1),
        "sales": np.mean(shops["records"] == "sales"),
        "wild": np.mean(shops["product_noise"][~is_normal] > 0.3),
        "lively": np.mean(shops["traffic"][is_normal] != 100),
        "steps": np.mean(shops["price_point_drop"] > 0),
        "outages": np.mean(shops["outage_chance"] > 0),
        "sticky": np.mean(shops["competitor_stickiness"][has_rival] > 0),
    }
    expected = [0.35 * 7 / 11, 0.35 + 0.65 / 3, 0.12 * 10 / 11, 0.5, 0.12, 0.1, 0.3]
    assert list(found.values()) == pytest.approx(expected, abs=0.04)
    few = pm.sample_markets(10, population="varied", n_products=8).columns()
    assert all(np.array_equal(column, shops[name][:10]) for name, column in few.items())
    pins = {"product_noise": 0.5, "records": "clicks", "traffic": 77, "popularity": [1, 3]}
    pinned = pm.sample_markets(200, population="varied", **pins, quiet_chance_range=(1, 1)).columns()
    assert all((pinned[name] == value).all() for name, value in (pins | {"popularity": [0.25, 0.75]}).items())
    assert pinned["traffic_noise"].max() <= 0.2 * 0.25


def test_a_column_of_words_named_like_a_parts_field_is_a_remark(capsys):
    Path("m.csv").write_text("traffic,Competitor,stock\n100,Acme 24,50\n100,Bolt,\n")
    assert pm.load_markets("m.csv", n_products=1).stock.tolist() == [[50], [0]]
    assert "column Competitor holds text" in capsys.readouterr().err
    Path("m.csv").write_text("traffic,stock\n100,50\n100,plenty\n")
    with pytest.raises(pm.InputError, match="plenty"):
        pm.load_markets("m.csv")


def test_a_stored_policy_of_version_3_sees_and_acts_as_it_did():
    stored = np.load(FIXTURES / "observation3" / "episode.npz")
    found = played(**ALL)
    np.testing.assert_allclose(found["obs"], stored["obs"], atol=0.02)
    policy = pm.load_policy(FIXTURES / "observation3" / "apg.pkl")
    np.testing.assert_allclose(policy(stored["obs"]), stored["actions"], atol=1e-3)


def test_a_default_that_follows_a_field_follows_its_pin_in_stored_markets():
    rows = [{}, {"traffic": 100, "stock": 5}, {"traffic": 100, "stock": 5, "salvage": 2}]
    pinned = with_pins(stack_fields([complete_fields(row, 1) for row in rows]), {"unit_cost": 30.0})
    assert pinned["salvage"].tolist() == [[30], [30], [2]]


def test_replace_brings_in_a_part_with_its_defaults():
    changed = pm.make_market(valuation=[40, 60]).replace(traffic=5, records="sales", competitor_share=0.2)
    assert same(
        changed.canonical(), pm.make_market(valuation=[40, 60], traffic=5, records="sales", competitor_share=0.2)
    )
    many = pm.sample_markets(4).replace(season=np.arange(4.0), stock=np.ones((4, 10)))
    assert (many.take(3).season, many.season_length.shape, same(many.salvage, many.unit_cost)) == (3, (4,), True)
    axes = jax.tree.map(lambda _: None, pm.make_market()).tree_replace({"season": 0})
    assert jax.vmap(lambda one: one.season * one.season_length, [axes])(
        pm.make_market().tree_replace({"season": jnp.arange(2.0)})
    ).tolist() == [0, 7]
    own = pm.make_market(parts="examples.population:Logit").replace(elasticity=-3.0)
    assert own.columns()["demand"] == "logit"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--stock 5", "stock is 5, but that needs .* --traffic 100"),
        ("--watcher_patience 3", "watcher_patience is 3, but that needs .* --traffic 100"),
        ("--competitor_price 30", "competitor_price is 30, but that needs .* --traffic 100"),
        ("--traffic 100 --stock -1", "--stock is -1, but it must be a number of 0 or more"),
        ("--traffic 100 --stock 5 --salvage 4000", "salvage is 4000, but it must be below price_high .* Lower salvage"),
        ("--population wide --stock_cover_range 1,2", "belongs to the dynamic population"),
        ("--population dynamic --wild_noise_range 0,1", "belongs to the varied population"),
        ("--outage_chance 0.1", "outage_chance is 0.1, which changes the number of visits"),
        ("--part_features shelf", "names 'shelf', but the markets' parts show no features"),
    ],
)
@pytest.mark.parametrize("command", ["train", "evaluate baseline:static"])
def test_bad_dynamic_fields_are_refused_with_the_fix(capsys, command, flags, message):

    result = in_process(capsys, *command.split(), *flags.split())
    assert result.returncode == 2 and re.search(message, result.stderr)
