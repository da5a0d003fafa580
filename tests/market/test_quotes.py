"""Quotes that vary by session, buyers who send an agent, and who pays and gains what."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import in_process
from scipy import integrate, special

import phantom_market as pm
from examples.population import Logit
from phantom_market.lab.options.world import without_former_parts
from phantom_market.market import dynamics
from phantom_market.market.demand import at_rest
from phantom_market.market.trade import mean_trade
from phantom_market.market.welfare import welfare
from phantom_market.shop.outcomes import visitor_outcomes

pytestmark = pytest.mark.xdist_group("quotes")

SETTINGS = pm.Settings()
CONVERSION = float(visitor_outcomes(SETTINGS).means[1, 2])
BUYERS = SETTINGS.n_sessions * CONVERSION
PLAIN = {"n_products": 1, "alpha": 0, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0}
# The odds of buying are exp((2 - p) / 0.25).
LOGIT = PLAIN | {"demand": "logit", "valuation": 2, "valuation_cv": 0.125 * np.pi / 3**0.5}
LOGIT |= {"price_low": 1, "price_high": 3}
QUOTES = {"quote_spread": 0.2, "signal_value": 0.3, "delegated_share": 0.3, "agent_sessions": 5}
DEFAULTS = {"quote_spread": 0, "signal_value": 0, "delegated_share": 0, "agent_sessions": 1}


class Haggling(pm.Part):
    def prices_offered(self, market, state, prices, quotes):
        return quotes._replace(agents=0.7 * quotes.agents)


class Commission(pm.Part):
    metric_names = ("price",)

    def add_to_books(self, market, state, prices, sales):
        fee = 0.1 * sales.paid * sales.units
        return pm.Entries(-fee, -fee, {"price": fee.sum()})


class Line(pm.Curve):
    name = "line"

    def people(self, market, prices):
        return jnp.clip(1 - prices / 100, 0, 1)


def expected(market, price):
    return jax.tree.map(float, _expected(market, price))


@jax.jit
def _expected(market, price):
    prices = jnp.full(market.n_products, price, jnp.float32)
    demand = at_rest(market, prices)
    trade = mean_trade(SETTINGS, demand, prices, market.alpha)
    units = trade.traffic.units
    found = welfare(SETTINGS, market, demand, prices, market.alpha, units, trade.sales(units))
    return pm.MarketEnv(market).expected_step(prices), found, jax.tree.map(jnp.sum, trade.traffic)


def quoting(**fields):
    return pm.make_market(**LOGIT | QUOTES | fields)


@pytest.mark.parametrize("sessions", [1, 2, 5, 30, 1000, 1_000_000])
def test_the_mean_lowest_quote_is_the_closed_form(sessions):
    agents = expected(quoting(agent_sessions=sessions, valuation=1000, valuation_cv=0.01), 1.8)[1].agents
    assert agents.paid / agents.units == pytest.approx(1.8 * (0.8 + 0.4 / (sessions + 1)), rel=1e-4)


def one_by_one(price, delegated, sessions, flag_rate, power, n=200_000):
    """Each would-be buyer's profit, the price that agents pay, and the buyers' surplus, from single sessions."""
    rng = np.random.default_rng(0)
    signal, is_agent = rng.uniform(-1, 1, n), rng.random(n) < delegated
    is_flagged = rng.normal(power, 1, (n, sessions)) > special.ndtri(1 - flag_rate)
    lowest = np.where(is_flagged, 0, rng.uniform(-1, 1, (n, sessions))).min(axis=1)
    quote = price * (1 + 0.2 * np.where(is_agent, lowest, signal * (rng.random(n) >= flag_rate)))
    surplus = rng.logistic(2, 0.25, n) * (1 + 0.3 * signal) - quote
    buys = surplus > 0
    return np.mean(buys * (quote - 1)), quote[buys & is_agent].mean(), np.mean(buys * surplus)


@pytest.mark.parametrize(
    "buyers", [(0.3, 1, 0, 0), (0.3, 5, 0, 0), (1, 30, 0, 0), (0.3, 5, 0.1, 3), (0.6, 30, 0.1, 3), (0.5, 3, 1, 0)]
)
def test_the_means_are_those_of_sessions_drawn_one_by_one(buyers):
    names = "delegated_share", "agent_sessions", "flag_rate", "detector_power"
    metrics, found, _ = expected(quoting(**dict(zip(names, buyers, strict=True))), 1.8)
    profit, paid, surplus = one_by_one(1.8, *buyers)
    assert metrics["profit"] / BUYERS == pytest.approx(profit, rel=0.005)
    assert found.agents.paid / found.agents.units == pytest.approx(paid, rel=0.002)
    assert (found.people.surplus + found.agents.surplus) / BUYERS == pytest.approx(surplus, rel=0.01)
    assert metrics["revenue"] == pytest.approx(found.people.paid + found.agents.paid, rel=1e-5)
    assert metrics["coi_others"] == pytest.approx(metrics["revenue"] / metrics["units"] - 1, rel=1e-5)


# From sums over 800 signals in float64.
@pytest.mark.parametrize(
    ("sessions", "flag_rate", "profit", "paid"),
    [
        (1, 0, 0.52478, 1.75166),
        (5, 0, 0.51498, 1.55139),
        (30, 0, 0.50276, 1.46289),
        (5, 0.1, 0.52817, 1.77638),
        (30, 0.1, 0.52265, 1.69015),
    ],
)
def test_few_points_give_what_a_fine_grid_does(sessions, flag_rate, profit, paid):
    metrics, found, _ = expected(quoting(agent_sessions=sessions, flag_rate=flag_rate, detector_power=3), 1.8)
    assert (metrics["profit"] / BUYERS, found.agents.paid / found.agents.units) == pytest.approx((profit, paid), 5e-4)


def test_sending_an_agent_takes_no_demand_away_and_its_visit_is_an_agents():
    alone, sent = (expected(quoting(quote_spread=0, delegated_share=share), 1.8) for share in (0, 0.4))
    assert sent[0]["units"] == pytest.approx(alone[0]["units"], rel=1e-5)
    assert sent[1].agents.units == pytest.approx(0.4 * alone[0]["units"], rel=1e-5)
    assert sent[2].visits == pytest.approx(SETTINGS.n_sessions, rel=1e-5)
    # Where nobody buys, such agents look just like those that browse.
    sent, browsing = (quoting(valuation=0.5, **fields) for fields in ({}, {"delegated_share": 0, "alpha": 0.3}))
    assert expected(sent, 2.9)[2] == pytest.approx(expected(browsing, 2.9)[2], rel=1e-5, abs=1e-6)


def test_the_oracle_and_the_gradient_allow_for_the_prices_paid():
    market, grid = quoting(), np.linspace(1.5, 2.4, 91)
    profits = [expected(market, price)[0]["profit"] for price in grid]
    oracle = jax.device_get(pm.MarketEnv(market).oracle())
    assert oracle.prices[0] == pytest.approx(grid[np.argmax(profits)], abs=0.01)
    assert oracle.objective == pytest.approx(max(profits), rel=1e-4)

    shop = dynamics.open_shop(market, 1.0, jax.random.PRNGKey(0)).replace(prices=jnp.array([1.6]))

    def earned(action):
        step = dynamics.advance(SETTINGS, shop, action, jax.random.PRNGKey(1))
        return step.books.metrics["objective"], step.state.prices[0]

    (_, price), (slope, rise) = jax.jit(lambda a: jax.jvp(earned, (a,), (jnp.ones(1),)))(jnp.array([0.1]))
    below, above = (expected(market, price + change)[0]["profit"] for change in (-0.01, 0.01))
    assert float(slope / rise) == pytest.approx((above - below) / 0.02, rel=0.01)


def test_a_part_sets_what_agents_pay_even_if_they_pass_for_people():
    fields = PLAIN | {"alpha": 0.5, "agent_quotes": 0, "agent_stealth": 0.5}
    haggling = expected(pm.make_market(parts=[Haggling, Commission], **fields), 40.0)
    people, agents = (expected(pm.make_market(**fields), price)[1] for price in (40.0, 28.0))
    revenue, units = 40 * people.people.units + 28 * agents.agents.units, people.people.units + agents.agents.units
    assert (haggling[0]["revenue"], haggling[0]["units"]) == pytest.approx((revenue, units), rel=1e-5)
    assert haggling[0]["profit"] == pytest.approx(0.9 * revenue - 10 * units, rel=1e-5)
    assert haggling[0]["coi_others"] == pytest.approx(revenue / units - 10, rel=1e-5)
    assert haggling[1].agents.surplus == pytest.approx(agents.agents.surplus, rel=1e-5)


def test_offers_of_the_wrong_shape_are_blamed_on_their_part():
    class Ragged(pm.Part):
        def prices_offered(self, market, state, prices, quotes):
            return quotes._replace(agents=jnp.ones(7))

    with pytest.raises(pm.InputError, match=r"Ragged\.prices_offered.*\(K, 3\)"):
        pm.MarketEnv(pm.make_market(parts=Ragged, n_products=3)).expected_step(40.0)


@pytest.mark.parametrize(
    "curve", [{"parts": Line}, {"demand": "elastic", "elasticity": -1, "curvature": -1}], ids=["own", "ours"]
)
def test_the_surplus_under_a_line_is_its_triangle(curve):
    found = expected(pm.make_market(**PLAIN, **curve), 40.0)[1].people
    assert found.units == pytest.approx(0.6 * BUYERS, rel=1e-5)
    assert found.surplus == pytest.approx(0.5 * 60 * 0.6 * BUYERS, rel=0.005)


@pytest.mark.parametrize("price", [12.0, 45.0, 70.0])
@pytest.mark.parametrize(
    "curve", [{"demand": "normal"}, {"demand": "logit"}, *({"demand": "elastic", "curvature": c} for c in (0, 0.3))]
)
def test_the_surplus_is_the_area_under_each_curve(curve, price):
    market = pm.make_market(**PLAIN | curve | {"alpha": 0.5, "agent_quotes": 0})
    prices = price * np.geomspace(1, 300, 4000)
    along, at_price = jax.vmap(lambda one: _expected(market, one)[1])(prices), expected(market, price)[1]
    for who in ("people", "agents"):
        area = integrate.trapezoid(getattr(along, who).units, prices)
        assert getattr(at_price, who).surplus == pytest.approx(area, rel=2e-3)


def episode(market, steps=30):
    def step(shop, key):
        found = dynamics.advance(SETTINGS, shop, 0.3 * jax.random.normal(key, shop.prices.shape), key)
        gained = welfare(SETTINGS, market, found.demand, found.state.prices, market.alpha, found.units, found.sales)
        return found.state, (found.books.metrics, found.units, gained)

    shop = jax.jit(dynamics.open_shop)(market, 1.0, jax.random.PRNGKey(0))
    return jax.device_get(jax.lax.scan(step, shop, jax.random.split(jax.random.PRNGKey(1), steps))[1])


@pytest.mark.parametrize("fields", [{}, {"traffic": 500, "watcher_share": 0.2}], ids=["classic", "dynamic"])
def test_at_their_defaults_the_fields_change_no_number(fields):
    without, with_them = (
        episode(pm.make_market(n_products=2, price_high=50, **fields, **more)) for more in ({}, DEFAULTS)
    )
    assert without[1].sum() > 0
    assert (without[1] == with_them[1]).all()
    for name, values in without[0].items():
        np.testing.assert_allclose(with_them[0][name], values, rtol=2e-4, atol=1e-4, err_msg=name)


def test_with_every_part_profit_is_revenue_less_cost_plus_the_parts_entries():
    drawn = pm.sample_markets(1, population="varied", n_products=2, parts=[Haggling, Commission], robust_radius=0)
    fields = {"stock": jnp.full(2, 400.0), "stock_periods": 10.0, "cost_jumps": 0.0, "traffic": 5000.0}
    fields |= {"watcher_share": 0.3, "competitor_share": 0.3, "gain_sensitivity": 1.0, "agent_stealth": 0.4}
    market = drawn.take(0).replace(**QUOTES | fields, flag_rate=0.1, detector_power=2.0).canonical()
    market = market.replace(salvage=0.5 * market.unit_cost)
    metrics, units, gained = episode(market)
    assert min(metrics["watcher_units"].sum(), gained.people.units.sum()) > 0
    np.testing.assert_allclose(gained.people.units + gained.agents.units, metrics["units"], rtol=1e-4)
    np.testing.assert_allclose(gained.people.paid + gained.agents.paid, metrics["revenue"], rtol=1e-4)
    # Three deliveries were paid for, and what was left of them was salvaged.
    cost = 1200 * market.unit_cost.sum() - (1200 - units.sum(axis=0)) @ market.salvage
    assert metrics["profit"].sum() == pytest.approx(0.9 * metrics["revenue"].sum() - float(cost), rel=1e-4)


def test_evaluate_says_who_paid_what_and_leaves_a_parts_metric_its_name():
    flags = LOGIT | QUOTES | {"start_price": 1.8, "episode_length": 20, "markets": "single", "parts": Commission}
    result = pm.evaluate("baseline:static", **flags, vary="agent_sessions=1,30", out="rows.csv")
    metrics, found, _ = expected(quoting(), 1.8)
    assert (result["list.price"], result["list.markup"]) == pytest.approx((1.8, 0.8), rel=1e-5)
    assert (result["revenue"], result["price"]) == pytest.approx(metrics["revenue"] * np.array([1, 0.1]), rel=0.005)
    for who in ("people", "agents"):
        units, paid, least, surplus = getattr(found, who)
        shown = [result[f"{who}.{name}"] for name in ("units", "price", "coi", "surplus")]
        assert shown == pytest.approx([units, paid / units, (paid - least) / units, surplus], rel=0.005)
    assert result["vary"][0]["agents.price"] > result["agents.price"] > result["vary"][1]["agents.price"]
    assert "agents.surplus" in Path("rows.csv").read_text()


@pytest.mark.parametrize(
    ("flag", "rule"),
    [
        ("--quote_spread 1", "from 0 to 0.999"),
        ("--agent_sessions 0", "a whole number from 1"),
        ("--flag_rate 1.5", "from 0 to 1"),
        ("--delegated_share -0.1", "from 0 to 1"),
    ],
)
def test_a_value_outside_its_range_is_refused(flag, rule, capsys):
    done = in_process(capsys, "evaluate", "baseline:static", *flag.split())
    assert done.returncode == 2
    assert f"{flag.replace(' ', ' is ')}, but it must be" in done.stderr
    assert rule in done.stderr


def test_a_log_has_the_agents_that_buyers_send_but_no_quotes():
    log = pm.simulate(alpha=0, delegated_share=0.4, sessions=40_000).group_by("sessionId").first()
    assert log["is_agent"].mean() == pytest.approx(0.4, abs=0.01)
    with pytest.raises(pm.InputError, match="one price for each product"):
        pm.simulate(quote_spread=0.1)


def test_a_users_logit_keeps_its_name_and_ours_never_passes_for_it():
    own = pm.make_market(parts=Logit, demand="logit", steepness=4, **PLAIN)
    assert expected(own, 60.0)[0]["units"] == pytest.approx(BUYERS * special.expit(-0.8), rel=1e-5)

    config = {"parts": ["examples.population:Logit"], "demand": "logit"}
    for record in ({"config": config}, {"config": config, "part_curves": ["logit"]}):
        assert "demand" not in without_former_parts(record, ())
        assert "demand" not in without_former_parts(record, (), {"demand": np.array(["normal", "logit"])})
    assert without_former_parts({"config": config, "part_curves": []}, ())["demand"] == "logit"


def test_a_market_keeps_its_curve_when_another_is_added():
    assert pm.make_market(demand="logit").replace(elasticity=-3.0).columns()["demand"] == "logit"
    assert pm.make_market(demand="elastic").replace(demand="logit").columns()["demand"] == "logit"


@pytest.mark.parametrize("population", ["classic", "wide", "dynamic", "varied"])
def test_any_population_takes_the_fields_and_the_curve(population):
    normal = pm.sample_markets(8, population=population, demand="normal")
    markets = pm.sample_markets(8, population=population, demand="logit", **QUOTES)
    assert (markets.columns()["demand"] == "logit").all()
    assert (markets.valuation == normal.valuation).all()
    assert (pm.load_markets(pm.save_markets(markets, "m.csv")).agent_sessions == 5).all()
