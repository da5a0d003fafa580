"""Zeros, stock-outs and forecasts where little sells."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import CASES

import phantom_market as pm
from benchmarks.retail import known_shops, slow_sellers
from phantom_market.retail.demand import levels
from phantom_market.retail.demand.unsold import _shares_of_gaps, with_guessed_prices
from phantom_market.retail.plan import today
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales


def screened(path):
    return with_guessed_prices(read_sales(path, ReadingOptions()))


def listed(path, **options):
    return pl.DataFrame(pm.recommend(path, margin_percent=40, **options)["prices"])


def write_lines(prices, units, rng, **columns):
    totals = known_shops.weekly_totals(known_shops.draw_shop(rng, prices.shape[1]), prices, units)
    known_shops.order_lines(totals.with_columns(**columns), rng).drop("cost").write_csv("lines.csv")
    return "lines.csv"


@pytest.mark.parametrize(
    ("moves", "in_baskets"), [("three levels", False), ("lasting eight weeks", False), ("promotions", True)]
)
def test_five_hundred_slow_sellers_get_their_level_and_honest_intervals(moves, in_baskets):
    truth = slow_sellers.catalogue(Path("lines.csv"), slow_sellers.PRICE_MOVES[moves], 7, in_baskets=in_baskets)
    found = slow_sellers.recovery(Path("lines.csv"), truth)
    assert found["units"] == pytest.approx(1, abs=0.1)
    assert found["stock_outs"] < 0.01
    assert 0.9 <= found["covered"] <= 0.98
    assert abs(found["bias"]) < 0.25


def test_a_chain_that_sells_four_of_each_a_year():
    rows = listed(CASES / "long_tail.csv")
    assert rows["units"].sum() == pytest.approx(12, rel=0.1)
    assert ((rows["elasticity_low"] < -2) & (rows["elasticity_high"] > -2)).all()
    assert rows["elasticity"].median() == pytest.approx(-2, abs=0.5)
    assert screened(CASES / "long_tail.csv").rows["units"].null_count() == 0


def test_a_launch_and_a_withdrawal_are_no_zeros():
    rng = np.random.default_rng(0)
    rate = np.full((80, 40), 0.2)
    rate[:, :2] = np.where(np.arange(80)[:, None] >= [68, 0], 3, 0) * (np.arange(80)[:, None] < [80, 40])
    rows = listed(write_lines(np.full(rate.shape, 10.0), rng.poisson(rate), rng))
    assert rows.filter(product="p1")["units"].item() == pytest.approx(3, rel=0.3)
    assert set(rows["product"]) == {f"p{j}" for j in range(1, 41)} - {"p2"}


def test_a_slow_seller_takes_the_elasticity_of_its_category():
    rng = np.random.default_rng(0)
    prices, truth = np.round(rng.uniform(7.5, 12.5, (80, 40)), 2), np.resize([-1.0, -3.5], 40)
    units = rng.poisson(np.repeat([30, 0.1], 20) * (prices / 10) ** truth)
    rows = listed(write_lines(prices, units, rng, category=np.resize(["bread", "wine"], 3200)))
    slow = rows.with_columns(j=pl.col("product").str.slice(1).cast(int) - 1).filter(pl.col("j") >= 20)
    assert slow["elasticity"].to_numpy() == pytest.approx(truth[slow["j"]], abs=0.6)


def test_the_way_through_a_gap_is_that_of_all_its_paths():
    kept, empty, staying, unchanged, length = 0.7, np.array([0.3, 0.6, 0.8]), 0.65, 2.5, 5
    moves = np.diag([kept * empty[0], staying, kept * empty[2]]) + np.triu(np.tile((1 - kept) * empty, (3, 1)), 1)
    ends, periods = [1 - kept + unchanged, 1 - kept, kept], np.zeros(3)
    for path in itertools.product(range(3), repeat=length):
        periods += np.prod(moves[(0, *path[:-1]), path]) * ends[path[-1]] * np.bincount(path, minlength=3)
    found = _shares_of_gaps(
        np.array([length]), kept, empty[:, None], np.array([staying]), np.ones((2, 1), bool), unchanged
    )
    assert found[:, 0] == pytest.approx(periods / periods.sum())


def test_zeros_of_goods_sold_by_weight_are_real():
    assert screened(CASES / "lumpy_zeros.csv").rows["units"].null_count() == 0
    fit = pm.fit_sales(CASES / "lumpy_zeros.csv")["markets"][0]["fit"]
    assert fit["elasticity"] == pytest.approx([-1.18, -0.56], abs=0.25)  # Those of a Poisson regression.


def test_a_column_of_stock_settles_which_zeros_are_stock_outs():
    row = pl.int_range(pl.len())
    totals = pl.read_csv(CASES / "base_totals.csv").with_columns(pl.col("units") * ~row.is_in([31, 60]))
    for stock, left_out in (((row != 31) * (row + 1), [33]), (0, [33, 62])):
        totals.with_columns(stock=stock).write_csv("sales.csv")
        assert screened("sales.csv").rows.filter(pl.col("units").is_null())["row"].sort().to_list() == left_out
    assert set(listed(CASES / "sold_out.csv")["evidence"]) == {"weak"}


@pytest.mark.parametrize("price", ["0.70", "0.40"])
def test_a_clearance_is_expected_to_sell_what_it_sold(price):
    Path("sales.csv").write_text((CASES / "clearance.csv").read_text().replace(",0.70", f",{price}"))
    row = listed("sales.csv").row(0, named=True)
    assert (row["price"], row["units"]) == (float(price), pytest.approx(28, rel=0.5))


@pytest.mark.parametrize("factor", [6, 1 / 6])
def test_a_forecast_far_from_the_sales_is_corrected_and_marked(factor, monkeypatch):
    level_now, totals = today.level_now, pl.read_csv(CASES / "base_totals.csv")
    monkeypatch.setattr(today, "level_now", lambda history: level_now(history) * [factor, 1, 1])
    found = pm.recommend(CASES / "base_totals.csv")
    mug, alike = found["prices"][0], totals.filter(pl.col("price").is_between(9.3, 11.4), product="Mug")
    assert mug["units"] == pytest.approx(alike["units"].mean(), rel=0.2)
    assert (mug["evidence"], mug["reason"].split(": ")[1]) == ("weak", "the fit is far from its sales")
    assert "1 of 3 has a forecast far from what was sold" in " ".join(found["doubts"])
    assert found["total"]["before"] == pytest.approx(
        sum(row["units"] * (row["price"] - row["unit_cost"]) for row in found["prices"]), rel=1e-4
    )


def test_the_regression_takes_the_others_slope_where_a_price_hardly_moved():
    forecast = pm.backtest(CASES / "loglog_blows_up.csv")["forecast"]
    assert forecast["loglog_error"] < min(0.3, forecast["same_as_before_error"])


def test_a_long_daily_history_gives_what_a_level_for_each_day_would(monkeypatch):
    rng, day = np.random.default_rng(0), np.arange(300)[:, None]
    level = 0.4 * np.sin(day / 40) + 0.3 * (day % 7 > 4)
    price = np.round(10 * np.exp(0.2 * level + np.repeat(rng.normal(0, 0.1, (60, 2)), 5, axis=0)), 2)
    units = rng.poisson(50 * (price / 10) ** -2 * np.exp(level))
    columns = {"sku": np.resize([1, 2], 600), "price": price.ravel(), "units": units.ravel()}
    pl.DataFrame({"date": known_shops.MONDAY + np.repeat(day, 2), **columns}).write_csv("sales.csv")
    by_week = listed("sales.csv", demand="elastic")
    monkeypatch.setattr(levels, "_FREE_VALUES", 300)
    by_day = listed("sales.csv", demand="elastic")
    for column in ("elasticity", "elasticity_low", "units"):
        assert by_week[column].to_numpy() == pytest.approx(by_day[column].to_numpy(), rel=0.04)
    assert by_week["elasticity"].to_list() == pytest.approx([-2, -2], abs=0.2)


def test_nine_hundred_days_need_few_values_for_their_level():
    clock = levels.Clock(np.arange(900), 365.25)
    assert levels.shared_basis(clock, 900)[0].shape == (900, 129 + 7)
    assert listed(CASES / "long_daily.csv")["elasticity"].item() == pytest.approx(-2, abs=0.5)
