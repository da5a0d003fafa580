"""`fit sales`: demand that is known comes back from its sales."""

from pathlib import Path

import numpy as np
import pytest
from known_sales import fit, series
from scipy.stats import norm

import phantom_market as pm


def test_known_valuations_come_back_within_five_percent():
    rng = np.random.default_rng(0)
    valuations, cvs = rng.uniform(5, 200, (6, 5)), rng.uniform(0.1, 0.4, (6, 5))
    # These prices ignore their costs, so the margins would mislead.
    frames = [series(rng, m, j, valuations[m, j], cvs[m, j], dispersion=0).drop("cost") for m, j in np.ndindex(6, 5)]
    markets = fit(frames)["markets"]
    np.testing.assert_allclose([market["valuation"] for market in markets], valuations, rtol=0.05)


def test_overdispersed_sales_with_promotions_get_honest_errors():
    rng = np.random.default_rng(0)
    valuations, cvs = rng.uniform(5, 200, (12, 5)), rng.uniform(0.15, 0.35, (12, 5))
    frames = [
        series(rng, m + 1, j + 8, valuations[m, j], cvs[m, j], 300 * (j + 1), lift=0.5) for m, j in np.ndindex(12, 5)
    ]
    document = fit(frames, controls="Deal")
    assert document["fit"]["demand"] == "normal"
    assert np.median([m["fit"]["controls"]["deal"] for m in document["markets"]]) == pytest.approx(0.5, abs=0.03)
    markets = document["markets"]
    assert [market["name"] for market in markets] == [str(m) for m in range(1, 13)]
    assert markets[0]["products"] == ["8", "9", "10", "11", "12"]
    errors = np.log([m["valuation"] for m in markets] / valuations) / [m["fit"]["log_valuation_se"] for m in markets]
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.4)
    np.testing.assert_allclose([m["unit_cost"] for m in markets], 0.4 * valuations, rtol=1e-4)
    np.testing.assert_allclose(np.mean([m["popularity"] for m in markets], axis=0), np.arange(1, 6) / 15, rtol=0.07)
    assert np.median([m["fit"]["dispersion"] for m in markets]) == pytest.approx(0.02, rel=0.15)

    median = np.array([m["fit"]["median_price"] for m in markets])
    z = (valuations - median) / (cvs * valuations)
    truth = -median / (cvs * valuations) * norm.pdf(z) / norm.cdf(z)
    low, high = np.moveaxis([m["fit"]["elasticity_ci95"] for m in markets], -1, 0)
    assert np.mean((low < truth) & (truth < high)) > 0.85
    assert np.median((high - low) / -truth) < 0.7  # Most of that is for a bias that no history could rule out.
    assert document["fit"]["heldout_error"]["model"] < document["fit"]["heldout_error"]["log_log"]
    confounded = np.array([m["fit"]["elasticity"] for m in fit(frames, promotions="none")["markets"]])
    assert np.median(confounded / truth) > 1.1


def test_rows_that_cannot_be_used_are_counted_and_zero_sales_are_data():
    clean = series(np.random.default_rng(0), "=a", "b", size=3)
    expected = fit([clean])
    text = Path("sales.csv").read_text() + "=a,b,40,-2,0,20\n=a,b,0,5,0,20\n=a,b,,5,0,20\n=a,,40,5,0,20\n"
    Path("messy.csv").write_bytes(("Sales report\n\n" + text.replace(",", ";").replace(".", ",")).encode("utf-16"))
    found = pm.fit_sales("messy.csv")
    assert found["markets"] == expected["markets"]
    assert found["fit"]["rows"] == 150 > (clean["qty"] > 0).sum()
    assert {reason.split()[0]: counts for reason, counts in found["fit"]["not_used"].items()} == {
        "blank": {"rows": 2, "first_row": 156},
        "returns": {"rows": 1, "first_row": 154},
        "zero": {"rows": 1, "first_row": 155},
    }
    clean.write_excel("sales.xlsx")
    clean.reverse().write_parquet("sales.parquet")
    assert pm.fit_sales("sales.xlsx")["markets"] == pm.fit_sales("sales.parquet")["markets"] == expected["markets"]
    assert pm.fit_sales("sales.csv", margin_percent=25)["markets"][0]["unit_cost"] == pytest.approx(
        [0.75 * clean["price"].median()], rel=1e-5
    )
    with pytest.raises(pm.InputError, match="Its columns are: store, sku, price, qty, deal, cost"):
        pm.fit_sales("sales.csv", units="sold")
