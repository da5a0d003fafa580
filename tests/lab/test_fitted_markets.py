"""The markets that `fit sales` writes, as the simulator reads them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES
from known_sales import export, series
from scipy.stats import norm

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.lab.clicks.simulation import willing_chances
from phantom_market.lab.evaluation.splits import file_split
from phantom_market.lab.options.config import Config
from phantom_market.market.files.reading import read_markets
from phantom_market.shop.outcomes import visitor_outcomes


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


def test_flags_pooling_and_a_market_that_lacks_a_product(capsys):
    rng = np.random.default_rng(0)
    rising = series(rng, "odd", "rising").with_columns(qty=pl.col("price").cast(pl.Int64))
    convex = series(rng, "odd", "convex").with_columns(qty=(500 * (pl.col("price") / 50) ** -4).cast(pl.Int64))
    frames = [series(rng, f"s{m}", "juice", cv=0.15) for m in range(6)] + [rising, convex]
    frames += [series(rng, "odd", "fixed", prices=[40]), series(rng, "odd", "juice", cv=0.15, prices=[47, 48], n=3)]
    pl.concat(frames).write_csv("sales.csv")
    assert main(["fit", "sales", "sales.csv", "--out", "m.json", "--demand", "normal"]) == 0
    assert "price never moved in 1 of 10" in capsys.readouterr().out
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
    odd, usual = json.loads(Path("m.json").read_text())["markets"][:2]
    flags = dict(zip(odd["products"], odd["fit"]["flags"], strict=True))
    assert {"demand rises with price", "best price at a bound"} <= set(flags["rising"])
    assert flags["convex"][-1].startswith("willing share held")
    assert (
        norm.cdf((odd["valuation"][0] - odd["fit"]["median_price"][0]) / (odd["valuation_cv"][0] * odd["valuation"][0]))
        >= 0.2
    )
    assert odd["valuation"][2] == pytest.approx(50, rel=0.05)  # Three rows, leaning on the other stores.
    assert (odd["price_low"][1], odd["price_high"][1]) == pytest.approx((40 / 1.05, 42), rel=1e-4)
    assert usual["popularity"] == [0, 0, 1, 0]
    result = pm.evaluate("baseline:informed", markets="m.json", n_sessions=30, episode_length=20, episodes=64)
    assert 0.3 < result["historical"]["mean"] < result["score"]["mean"]
