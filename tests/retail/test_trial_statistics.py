"""The lottery, the estimator and its intervals, against closed forms, a library, and shops whose gain is known."""

import numpy as np
import polars as pl
import pytest
import tea_tasting

from benchmarks.retail import trials
from phantom_market.retail.trial import lots
from phantom_market.retail.trial.gains import boundary, trial_of
from phantom_market.retail.trial.outcomes import PROFIT, UNITS, Outcomes


def trial_with(units, is_control, n_past, shelf=None):
    """Each series is a unit, with a price of 10 and a cost of 6."""
    (n_series, n_periods), ones = units.shape, np.ones(units.shape)
    every, periods = np.arange(n_series), np.arange(n_periods)
    shelf, standing = every if shelf is None else shelf, 10 * ones[:, 0]
    return trial_of(
        Outcomes(units, 10 * ones, 6 * ones, units >= 0, every, shelf, standing, periods, n_past, 1), is_control
    )


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_the_lottery_is_fair_and_takes_one_unit_from_each_stratum(share):
    rng, profit = np.random.default_rng(0), np.linspace(50, 150, 40)
    draws = np.array([lots.draw_control(profit, 0 * profit, share, rng) for _ in range(1000)])
    smaller = draws if share <= 0.5 else ~draws
    assert (smaller.reshape(1000, round(40 * min(share, 1 - share)), -1).sum(axis=2) == 1).all()
    np.testing.assert_allclose(draws.mean(axis=0), share, atol=0.06)
    np.testing.assert_allclose(draws @ profit / profit.sum(), share, atol=0.002)


@pytest.mark.parametrize(("share", "fewest"), [(0.2, 8), (0.1, 15), (0.01, 150), (0.5, 8), (0.9, 16)])
def test_the_fewest_units_for_a_share(share, fewest):
    assert lots.fewest_units(share) == fewest
    assert not lots.are_enough(fewest - 1, share)


def test_a_random_walk_crosses_the_boundary_in_under_5_percent_of_endless_looks():
    walks = np.random.default_rng(0).normal(size=(4000, 1000)).cumsum(axis=1) / np.sqrt(np.arange(1, 1001))
    assert 0.02 < (np.abs(walks) > boundary(1000, 1.0)).any(axis=1).mean() < 0.05
    assert (np.abs(walks[:, :26]) > 1.96).any(axis=1).mean() > 0.2


def test_without_noise_the_gain_is_exact_whatever_the_season_and_the_missing_periods():
    rng, is_control = np.random.default_rng(0), np.arange(20) % 5 == 0
    units = rng.lognormal(4, 1, (20, 1)) * rng.lognormal(0, 0.4, 40)
    units[~is_control, 30:] *= 1.08
    units[rng.random(units.shape) < 0.2] = np.nan
    units[is_control, 35] = np.nan
    gains = trial_with(units, is_control, 30).gains
    np.testing.assert_allclose([gains.low, gains.mean, gains.high], 0.08, atol=1e-3)


@pytest.mark.parametrize("drift", [0, 0.03])
def test_the_estimate_and_its_error_agree_with_tea_tasting(drift):
    rng, is_control = np.random.default_rng(1), np.arange(1000) % 4 == 0
    level = rng.lognormal(3, 0.4, (1000, 1)) * np.exp(rng.normal(0, drift, (1000, 60)).cumsum(axis=1))
    level[~is_control, 52:] *= 1.05
    trial = trial_with(units := rng.poisson(level).astype(float), is_control, 52)
    table = {"variant": 1 - is_control, "sold": units[:, 52:].sum(axis=1), "due": trial.window.baseline[UNITS].sum(1)}
    theirs = tea_tasting.RatioOfMeans("sold", "due").analyze(pl.DataFrame(table), 0, 1, "variant")
    their_error = np.log((1 + theirs.rel_effect_size_ci_upper) / (1 + theirs.rel_effect_size_ci_lower)) / (2 * 1.96)
    assert trial.gains.mean[PROFIT, -1] == pytest.approx(theirs.rel_effect_size, abs=1e-9)
    assert trial.gains.error[PROFIT, -1] == pytest.approx(their_error, rel=0.1)


def test_the_detectable_gain_is_the_closed_form_for_counts():
    units, is_control = np.random.default_rng(0).poisson(100.0, (500, 78)).astype(float), np.arange(500) < 100
    # The mean of 13 weeks is compared with one of about 70, and the boundary and the power add 3.1 and 0.84 errors.
    error = 0.1 * np.sqrt((1 / 13 + 1 / 70) * (1 / 100 + 1 / 400))
    assert trial_with(units, is_control, 78).detectable(13, 1.0)[PROFIT, -1] == pytest.approx(3.94 * error, rel=0.15)


def test_buyers_who_switch_between_the_groups_are_corrected_for():
    rng, is_control = np.random.default_rng(0), np.arange(100) % 5 == 0
    wanted = np.full((100, 60), 400.0)
    wanted[~is_control, 50:] *= 0.7
    appeal = wanted.mean(axis=0) / 400
    # Each loses 30% by itself, but gets a fifth back from the others.
    trial = trial_with(rng.poisson(wanted * appeal**-0.7).astype(float), is_control, 50, np.zeros(100, int))
    truth, gains = 0.7 * 0.76**-0.7 - 1, trial.gains
    assert trial.comparison.high[UNITS, -1] < -0.27
    assert gains.low[UNITS, -1] == trial.comparison.low[UNITS, -1]
    assert truth < gains.high[UNITS, -1] < truth + 0.04
    assert trial.spillover.substitution[-1] == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("is_yearly", [False, True])
def test_a_slump_as_the_trial_begins_is_not_proof_of_switching(is_yearly):
    rng, is_control = np.random.default_rng(0), np.arange(100) % 5 == 0
    wanted = np.full((100, 80), 400.0)
    wanted[~is_control, 70:] *= 1.25
    wanted[:, [*range(18, 28)] * is_yearly + [*range(70, 80)]] *= 0.86
    gains = trial_with(rng.poisson(wanted).astype(float), is_control, 70, np.zeros(100, int)).gains
    assert (gains.low[UNITS] < 0.25).all()
    assert (gains.high[UNITS] > 0.25).all()
    assert not is_yearly or gains.mean[UNITS, -1] > 0.15


def test_a_peak_that_differs_between_units_widens_the_interval_though_few_are_held_out():
    rng, is_control, alarms = np.random.default_rng(0), np.arange(10) < 2, 0
    for _ in range(40):
        wanted = np.full((10, 46), 2000.0)
        wanted[:, 40:] *= rng.lognormal(0.4, 0.25, (10, 1))
        gains = trial_with(rng.poisson(wanted).astype(float), is_control, 40).gains
        alarms += ((gains.low[PROFIT] > 0) | (gains.high[PROFIT] < 0)).any()
    assert alarms <= 2


@pytest.mark.parametrize("family", [trials.Switching, trials.Changing])
def test_intervals_cover_the_true_gain_at_every_look(family):
    small, script = type("Small", (family,), {"size": 60}), trials.Script(is_moved=True, overruled=0.2, weeks=8)
    assert all(trials.scripted(script, small, seed).always_covered for seed in range(500, 505))


@pytest.mark.parametrize("gain", [0.08, -0.08])
def test_a_change_of_8_percent_is_proven_within_13_weeks(gain):
    found = trials.scripted(trials.Script(gain, weeks=13), trials.Large, 500)
    assert found.proven
    assert abs(found.error) < 0.03
