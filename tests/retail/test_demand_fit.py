"""The fit, the markets that it writes and the backtest, on shops whose demand is known."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from known_sales import export

import phantom_market as pm
from benchmarks.retail import shop_data
from phantom_market.cli import main
from phantom_market.retail.demand.levels import MEMORY, Drift
from phantom_market.retail.demand.panel import Block


def test_order_lines_with_seasons_and_substitution_give_their_demand_back():
    found = shop_data.recovery(range(20), Path("sales.csv"))
    assert np.mean(np.abs(found["error"]) < 0.15) > 0.95
    assert abs(found["error"].mean()) < 0.02
    assert np.mean(np.abs(found["substitution_error"]) < 0.1) >= 0.9
    assert found["is_covered"].mean() >= 0.9


def test_own_levels_agree_with_dense_algebra():
    rng, period = np.random.default_rng(0), np.concatenate([np.arange(0, 80, 2), np.arange(30, 75)])
    block, sizes = Block(slice(0, 2), slice(0, 85), np.array([0, 40]), np.array([40, 45])), np.array([0.02, 0.5])
    weights, series = rng.uniform(1, 200, 85), np.repeat([0, 1], [40, 45])
    prior = (series[:, None] == series) * sizes[series] * np.exp(-np.abs(period[:, None] - period) / 52 / MEMORY)
    drift, on_period = Drift.of(block, period / 52, sizes, weights), period[:, None] == np.arange(80)
    np.testing.assert_allclose(drift.variance, np.diag(np.linalg.inv(np.linalg.inv(prior) + np.diag(weights))))
    expected = on_period.T @ np.linalg.inv(prior + np.diag(1 / weights)) @ on_period
    np.testing.assert_allclose(drift.information(block, period, 80), expected, atol=1e-8)


def test_each_category_has_its_own_substitution_and_market():
    frames = [
        export(seed, substitution=sigma, volume=300)[2].with_columns(pl.col("sku") + name, group=pl.lit(name))
        for seed, (name, sigma) in enumerate({"juice": 0.6, "tools": 0.0}.items())
    ]
    pl.concat(frames).write_csv("sales.csv")
    markets = pm.fit_sales("sales.csv", category="group")["markets"]
    assert {market["name"]: market["substitution"] for market in markets} == pytest.approx(
        {"juice": 0.6, "tools": 0}, abs=0.1
    )

    totals = export(weeks=6, n_products=1001)[2]
    with pytest.raises(pm.InputError, match="--category"):
        pm.fit_sales("sales.csv")
    totals.with_columns(Category=pl.col("sku").str.tail(1)).write_csv("sales.csv")
    assert sorted(len(m["products"]) for m in pm.fit_sales("sales.csv", demand="elastic")["markets"]) == [100] * 9 + [
        101
    ]


def test_a_backtest_sees_nothing_of_the_later_sales(capsys):
    _, _, totals = export(weeks=50)
    assert main(["backtest", "sales.csv", "--json", "--predictions", "p.csv", "--max_change", "0.01"]) == 0
    result, rows = json.loads(capsys.readouterr().out), pl.read_csv("p.csv", try_parse_dates=True)
    later = totals.tail(40).sort("sku", "date")
    assert rows.columns == ["market", "product", "time", "units", "predicted"]
    assert rows["product", "time", "units"].rows() == later["sku", "date", "units"].rows()
    assert result["forecast"]["error"] == pytest.approx(
        (rows["predicted"] - rows["units"]).abs().sum() / rows["units"].sum()
    )
    misses = 0
    for (sku,), own in totals.head(160).group_by("sku"):
        line, new = np.polyfit(np.log(own["price"]), np.log(own["units"]), 1), later.filter(sku=sku)
        misses += np.abs(np.exp(np.polyval(line, np.log(new["price"]))) - new["units"]).sum()
    assert result["forecast"]["loglog_error"] == pytest.approx(misses / later["units"].sum(), rel=0.02)

    scores = {row["name"]: row["score"] for row in result["replay"]["policies"]}
    assert {"the median price", "the best flat margin", "baseline:climb"} < scores.keys()
    assert scores["the last price"] < scores["pretrained, under the rules"] < scores["pretrained"] <= 1
    pl.concat([totals.head(160), totals.tail(40).with_columns(pl.col("units").reverse() // 30 * 3)]).write_csv(
        "sales.csv"
    )
    pm.backtest("sales.csv", predictions="q.csv")
    same = pl.read_csv("q.csv", try_parse_dates=True).join(rows, on=["product", "time"])
    assert same.height > 30
    assert same["predicted"].to_list() == same["predicted_right"].to_list()


@pytest.mark.parametrize("volume", [2, 100])
def test_without_substitution_or_seasons_the_forecast_is_no_worse_than_the_regression(volume):
    errors = []
    for seed in range(4):
        size = np.random.default_rng(seed).uniform(1.2, 4, 12)
        export(seed, 80, 12, 0, volume=volume, substitution=0, season=0, size=size, curvature=1 / size)
        forecast = pm.backtest("sales.csv", demand="elastic")["forecast"]
        errors.append([forecast["error"], forecast["loglog_error"]])
    ours, theirs = np.mean(errors, axis=0)
    assert ours <= 1.005 * theirs
