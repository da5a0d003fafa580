"""The fit, the markets that it writes and the backtest, on shops whose demand is known."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES

import phantom_market as pm
from benchmarks.retail import known_shops, shop_data
from phantom_market.cli import main
from phantom_market.lab.clicks.simulation import willing_chances
from phantom_market.lab.evaluation.splits import file_split
from phantom_market.lab.options.config import Config
from phantom_market.market.files.reading import read_markets
from phantom_market.retail.demand.levels import MEMORY, Drift
from phantom_market.retail.demand.panel import Block
from phantom_market.shop.outcomes import visitor_outcomes


def export(seed=0, weeks=104, n_products=4, with_season=0.1, **fields):
    rng = np.random.default_rng(seed)
    shop = known_shops.draw_shop(rng, n_products, **fields)
    prices = known_shops.past_prices(shop, weeks, rng, with_season)
    totals = known_shops.weekly_totals(shop, prices, shop.sell(prices, rng))
    totals.write_csv("sales.csv")
    return shop, prices, totals


def test_order_lines_with_seasons_and_substitution_give_their_demand_back():
    found = shop_data.recovery(range(20), Path("sales.csv"))
    assert np.mean(np.abs(found["error"]) < 0.15) > 0.95
    assert abs(found["error"].mean()) < 0.02
    assert np.mean(np.abs(found["substitution_error"]) < 0.1) >= 0.9
    assert 0.9 <= found["is_covered"].mean() <= 0.98


def test_own_levels_agree_with_dense_algebra():
    rng, period = np.random.default_rng(0), np.concatenate([np.arange(0, 80, 2), np.arange(30, 75)])
    block, sizes = Block(slice(0, 2), slice(0, 85), np.array([0, 40]), np.array([40, 45])), np.array([0.02, 0.5])
    weights, series = rng.uniform(1, 200, 85), np.repeat([0, 1], [40, 45])
    prior = (series[:, None] == series) * sizes[series] * np.exp(-np.abs(period[:, None] - period) / 52 / MEMORY)
    drift, on_period = Drift.of(block, period / 52, sizes, weights), period[:, None] == np.arange(80)
    np.testing.assert_allclose(drift.variance, np.diag(np.linalg.inv(np.linalg.inv(prior) + np.diag(weights))))
    expected = on_period.T @ np.linalg.inv(prior + np.diag(1 / weights)) @ on_period
    np.testing.assert_allclose(drift.information(block, period, 80), expected, atol=1e-8)


def test_a_fitted_market_is_the_shops_own():
    shop, prices, totals = export(n_products=9, volume=2000, substitution=0.5)
    (entry,) = pm.fit_sales("sales.csv", out="m.json")["markets"]
    assert list(entry)[:9] == [
        "name",
        "products",
        "price_low",
        "price_high",
        "unit_cost",
        "valuation",
        "valuation_cv",
        "popularity",
        "start_price",
    ]
    assert (entry["start_price"], entry["unit_cost"]) == (prices[-1].tolist(), shop.cost.tolist())
    assert (entry["alpha"], entry["robust_radius"], entry["records"]) == (0, 0, "sales")
    assert (entry["season"], entry["product_noise"], entry["traffic_noise"]) == pytest.approx(
        (0.3, 0.1, 0.05), abs=0.03
    )
    units = totals.group_by("sku").agg(pl.col("units").sum()).sort("sku")["units"].to_numpy()
    assert entry["popularity"] == pytest.approx(units / units.sum(), rel=1e-4)
    median = np.array(entry["fit"]["median_price"])
    np.testing.assert_allclose(entry["fit"]["cross_price"], shop.elasticities(median), atol=0.2)

    def sold(entry, prices):
        (fields,) = (found.fields for found in read_markets(entry))
        people = fields["traffic"] * np.array(fields["popularity"]) * (1 - fields["alpha"])
        complete = pm.make_market(**fields).columns()
        return people * willing_chances(complete, prices)[0] * visitor_outcomes(pm.Settings()).means[1, 2]

    for asked in (median, prices[3], prices[40]):
        assert sold("m.json", asked) == pytest.approx(shop.demand(asked), rel=0.08)
    assert pm.fit_sales("sales.csv", alpha=0.4, out="agents.json")["markets"][0]["alpha"] == 0.4
    assert sold("agents.json", median) == pytest.approx(sold("m.json", median), rel=1e-3)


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


def jittered(path):
    entries = read_markets(path)
    config = Config.from_dict(
        {"markets": str(path), "jitter": 1.0, "n_markets": 2000, "n_products": entries[0].n_products}
    )
    return file_split(config, entries, "train").columns


def test_jitter_redraws_the_curve_that_was_fitted():
    export(substitution=0.4)
    (entry,) = pm.fit_sales("sales.csv", out="m.json")["markets"]
    columns = jittered("m.json")
    assert np.log(-columns["elasticity"]).std(axis=0) == pytest.approx(entry["fit"]["log_elasticity_se"], rel=0.1)
    assert columns["substitution"].std() == pytest.approx(entry["fit"]["substitution_se"], rel=0.1)
    assert np.ptp(columns["valuation"], axis=0).max() == 0


def test_a_released_fit_means_what_it_meant():
    path, expected = (
        FIXTURES / "format1/fitted.json",
        json.loads((FIXTURES / "format1/fitted_expected.json").read_text()),
    )
    assert jittered(path)["valuation"][-1] == pytest.approx(expected["last_jittered"], rel=1e-6)
    result = pm.evaluate("baseline:informed", markets=path, n_sessions=30, episode_length=20, episodes=1)
    assert [market["oracle"] for market in result["markets"]] == pytest.approx(expected["oracles"], rel=1e-3)
    assert result["historical"]["mean"] == pytest.approx(expected["historical"], abs=1e-3)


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
