"""What observation version 3 estimates, on NumPy, in shops whose demand is known."""

import numpy as np
import pytest

import phantom_market as pm
from phantom_market.shop import demand_filter, observation_3
from phantom_market.shop.layout import LAYOUTS

SETTINGS, SHOPS = pm.Settings(observation_version=3), 64
ONE = np.ones((SHOPS, 1), np.float32)
CATALOGUE, UNKNOWN = pm.Catalogue(ONE, 100 * ONE, 5 * ONE), np.nan * ONE


def log_prices(steps, seed=0, inertia=0.7):
    """(steps, SHOPS, 1), about 0 and from 0."""
    shocks, path = np.random.default_rng(seed).normal(0, 0.05, (steps, SHOPS, 1)), [0 * ONE]
    for shock in shocks[1:]:
        path.append(inertia * path[-1] + shock)
    return np.array(path)


def recorded(logs, units, theirs=None, visits=None):
    """The records after these steps, whose prices are 10 at a log of 0."""
    news, last = pm.News.nothing(ONE), 10 * ONE
    records = observation_3.start_records(ONE > 0, 0.0, news, CATALOGUE, last)
    for step, prices in enumerate(np.float32(10 * np.exp(logs))):
        seen = news if theirs is None else news._replace(competitor_price=np.float32(10 * np.exp(theirs[step])))
        traffic = pm.Traffic(
            UNKNOWN if visits is None else np.float32(visits[step]), UNKNOWN, np.float32(units[step]), UNKNOWN
        )
        records, last = observation_3.add_step(SETTINGS, records, traffic, prices, last, seen), prices
    return records


def counts(log_mean, seed=1):
    return np.random.default_rng(seed).poisson(np.exp(log_mean)).astype(float)


def feature(records, name):
    return LAYOUTS[3].feature(observation_3.observe(SETTINGS, CATALOGUE, 10 * ONE, records), "product", name)


def unsquashed(value):
    return value / np.sqrt(1 - (value / 2) ** 2)


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_it_finds_the_elasticity_and_the_noise_and_knows_how_well(noise):
    logs = log_prices(300)
    shocks = np.random.default_rng(2).normal(0, noise, logs.shape)
    found = recorded(logs, counts(6 - 3 * logs + shocks)).demand
    slopes = np.array([demand_filter.ELASTICITY, demand_filter.FAST_GAP, demand_filter.SLOW_GAP])
    errors, variance = found.mean[slopes].sum(axis=0) + 3, found.covariance[slopes][:, slopes].sum(axis=(0, 1))
    assert errors.mean() == pytest.approx(0, abs=0.1)
    assert 0.3 < np.sqrt(np.mean(errors**2 / variance)) < 1.3
    assert np.sqrt(np.exp(found.log_noise).mean()) == pytest.approx(noise, abs=0.05)


def test_it_tells_a_passing_response_from_a_lasting_one():
    logs, remembered, gaps = log_prices(400, inertia=0.9), 0 * ONE, []
    for log_price in logs:
        gaps.append(log_price - remembered)
        remembered = remembered + 0.3 * gaps[-1]
    found = recorded(logs, counts(7 - 2 * logs - 2.5 * np.array(gaps))).demand.mean.mean(axis=(1, 2))
    assert found[demand_filter.ELASTICITY] == pytest.approx(-2, abs=0.4)
    passing = found[demand_filter.FAST_GAP] + found[demand_filter.SLOW_GAP]
    assert found[demand_filter.ELASTICITY] + passing == pytest.approx(-4.5, abs=0.3)


@pytest.mark.parametrize("factor", [0, 30])
def test_one_wild_period_hardly_moves_it(factor):
    logs = log_prices(60)
    logs[50] = -0.15
    units = counts(5 - 3 * logs)
    wild = np.where(np.arange(60)[:, None, None] == 50, factor * units, units)
    calm, moved = (unsquashed(feature(recorded(logs, sold), "gradient_immediate")) / 2 for sold in (units, wild))
    assert np.abs(moved - calm).mean() < 0.06
    # For scale: this is how far the same period moves a least-squares line.
    slopes = [np.polyfit(logs[:, 0, 0], np.log(sold[:, 0, 0] + 0.5), 1)[0] for sold in (units, wild)]
    assert 0.5 * abs(slopes[1] - slopes[0]) > 0.5


def test_visits_take_out_promotions():
    logs = log_prices(100)
    visits = np.exp(9 + np.random.default_rng(2).normal(0, 0.3, logs.shape))
    units = counts(np.log(visits) - 3 - 3 * logs)
    assert feature(recorded(logs, units, visits=visits), "doubt_immediate").mean() < (
        feature(recorded(logs, units), "doubt_immediate").mean() - 0.3
    )


@pytest.mark.parametrize(("rate", "is_outage"), [(20, True), (0.1, False)])
def test_a_spell_without_sales_is_an_outage_only_where_sales_were_usual(rate, is_outage):
    logs = np.zeros((50, SHOPS, 1))
    units = counts(logs + np.log(rate)) * (np.arange(50) < 40)[:, None, None]
    found = recorded(logs, units).demand
    assert found.outage.mean() == pytest.approx(float(is_outage), abs=0.1)
    assert np.exp(found.mean[demand_filter.LEVEL]).mean() == pytest.approx(rate, rel=0.3)


def test_it_stays_finite_through_a_long_gap_after_a_shift_and_over_huge_counts():
    logs = log_prices(400)
    units = counts(15 - 3 * logs - 4 * (np.arange(400) >= 20)[:, None, None])
    units[24:300] = np.nan
    found = recorded(logs, units)
    assert np.linalg.eigvalsh(np.moveaxis(found.demand.covariance, (0, 1), (-2, -1))).min() > -1e-4
    assert unsquashed(feature(found, "gradient_immediate")).mean() / 2 == pytest.approx(1 - 0.5 * 3, abs=0.1)


@pytest.mark.parametrize(("speed", "start"), [(1.0, 0.0), (0.3, 0.0), (0.3, 0.2)])
def test_it_finds_how_a_competitor_follows_and_what_it_takes(speed, start):
    logs, theirs, rng = log_prices(300), [start * ONE], np.random.default_rng(3)
    logs[-1] = 0
    for log_price in logs[:-1]:
        theirs.append(theirs[-1] + speed * (0.6 * log_price - theirs[-1]) + rng.normal(0, 0.01, ONE.shape))
    found = recorded(logs, counts(8 - 3 * logs + 1.5 * np.array(theirs)), theirs)
    assert feature(found, "following_lasting").mean() / 2 == pytest.approx(0.6, abs=0.05)
    names = "following_at_once", "cross_elasticity", "gradient_unfollowed", "gradient_lasting"
    expected = [0.6 * speed, 0.5 * 1.5, 1 - 0.5 * 3, 1 - 0.5 * (3 - 0.6 * 1.5)]
    assert [unsquashed(feature(found, name)).mean() / 2 for name in names] == pytest.approx(expected, abs=0.1)
