"""What the price list is planned in: censoring, competitors, memory, and doubt of a history."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES
from scipy import stats

import phantom_market as pm
from benchmarks.retail import weekly, weekly_shops
from phantom_market.retail.demand.censoring import at_least
from phantom_market.retail.demand.explanations import average
from phantom_market.retail.demand.hierarchy import Evidence, Hierarchy, Level
from phantom_market.retail.pages.screen import describe
from phantom_market.retail.plan.stock import Stock

CASES = FIXTURES / "cases"


def first_list(shop, **options):
    shop.export(Path())
    return pm.recommend("sales.csv", **{"catalogue": "catalogue.csv", "demand": "elastic"} | shop.flags | options)


def test_a_lower_bound_has_the_derivatives_of_its_log_likelihood():
    units, mean, dispersion = np.array([1, 5, 40, 40, 300]), np.array([0.3, 5, 20, 60, 250]), np.full(5, 0.05)
    logs = [stats.nbinom.logsf(units - 1, 20, 1 / (1 + 0.05 * mean * np.exp(step))) for step in (-1e-3, 0, 1e-3)]
    score, information = at_least(units, mean, dispersion)
    np.testing.assert_allclose(score, (logs[2] - logs[0]) / 2e-3, rtol=1e-4)
    np.testing.assert_allclose(information, (2 * logs[1] - logs[0] - logs[2]) / 1e-6, rtol=1e-3)


def test_the_hierarchy_agrees_with_one_dense_solve():
    rng, parents = np.random.default_rng(0), [np.array([0, 0, 1, 2, 2]), np.array([0, 0, 0])]
    roots = rng.normal(size=(5, 2, 2))
    evidence = Evidence(roots @ roots.transpose(0, 2, 1), rng.normal(size=(5, 2, 3)), rng.normal(size=(5, 2)))
    levels = [Level(parent, rng.uniform(0.2, 2, (len(parent), 2))) for parent in parents]
    members = np.kron(np.eye(3)[parents[0]], np.eye(2))
    prior = np.diag(levels[0].variance.ravel()) + members @ np.diag(levels[1].variance.ravel()) @ members.T
    own = (np.eye(5)[:, None, :, None] * evidence.information[:, :, None]).reshape(10, 10)
    covariance, coupling = np.linalg.inv(own + np.linalg.inv(prior)), evidence.coupling.reshape(10, 3)
    found, values = Hierarchy(evidence, levels), rng.normal(size=(3, 1))
    np.testing.assert_allclose(found.information, -coupling.T @ covariance @ coupling)
    np.testing.assert_allclose(found.score, -coupling.T @ covariance @ evidence.score.ravel())
    mean = covariance @ (evidence.score.ravel() - coupling @ values[:, 0])
    np.testing.assert_allclose(found.values(values).ravel(), mean)
    draws = found.values(values.repeat(20_000, axis=1), rng).reshape(10, -1)
    np.testing.assert_allclose(np.cov(draws), covariance, atol=0.08)


def test_explanations_are_weighed_by_their_marginal_likelihood():
    questions = {"effect": {"none": (0.8, {"x": (0.0, 0.1)}), "some": (0.2, {"x": (1.0, 0.5)})}}
    found = average(["x"], np.array([[4.0]]), np.array([4.0 * 1.2]), questions, {})  # An estimate of 1.2, to 0.5.
    weights = np.array([0.8, 0.2]) * stats.norm.pdf(1.2, [0, 1], np.hypot([0.1, 0.5], 0.5))
    assert found.chance_of("effect", "some") == pytest.approx(weights[1] / weights.sum())
    assert found.estimate(x=1)[0] == pytest.approx(weights @ [1.2 * 4 / 104, 1.1] / weights.sum())


def test_expected_sales_from_limited_stock_are_those_of_counts():
    units, demand = np.array([5, 100, 100, 400, np.nan]), np.array([1, 5, 10, 10, 7])
    sold = Stock(units, np.full(5, 10.0), np.ones(5), np.zeros(5)).sold(demand)
    counts = np.random.default_rng(0).poisson(10 * demand, (20_000, 5))
    np.testing.assert_allclose(sold, np.fmin(counts, units).mean(axis=0) / 10, rtol=0.01)


@pytest.mark.parametrize(("name", "truth"), [("sold_out", -3), ("rival_price", -2.5)])
def test_sell_outs_and_a_competitor_hide_no_elasticity(name, truth):
    rows = pm.recommend(CASES / f"{name}.csv", margin_percent=40, demand="elastic")["prices"]
    assert np.mean([row["elasticity"] for row in rows]) == pytest.approx(truth, abs=0.45)


def test_blanks_in_a_competitors_prices_lose_no_sales():
    sales, theirs = pl.read_csv(CASES / "rival_price.csv"), pl.col("competitor_price").cast(pl.String)
    row = pl.int_range(pl.len())
    sales.with_columns(pl.when(row % 7 > 1).then(theirs).when(row % 14 == 0).then(pl.lit("n/a"))).write_csv("s.csv")
    found = pm.recommend("s.csv", margin_percent=40, demand="elastic")
    assert not [line for line in found["understood"] if line.startswith("Not used")]
    assert np.mean([row["elasticity"] for row in found["prices"]]) == pytest.approx(-2.5, abs=0.3)


def test_it_finds_how_far_a_competitor_follows_and_how_much_a_cut_borrows():
    alone, matched, promoted = (
        family(1) for family in (weekly_shops.Rivalled, weekly_shops.Matched, weekly_shops.Promoted)
    )
    for shop in (alone, matched, promoted):
        found = first_list(shop)
        prices = np.array([row["new_price"] for row in found["prices"]])
        gain = weekly.lasting_profit(shop, prices) / weekly.lasting_profit(shop, shop.prices) - 1
        low, high = found["gain"]["profit"]["ci95"]
        assert low < gain < high < low + 0.2
        if shop is promoted:
            assert found["response"]["borrowed"] == pytest.approx(2.5 / (2.5 + np.median(shop.slope)), abs=0.12)
        else:
            low, high = found["response"]["following"]["ci95"]
            assert low <= shop.follows <= high < low + 0.5
            assert found["response"]["borrowed"] < 0.1


def test_prices_that_followed_demand_are_doubted_at_the_top_and_only_tested():
    found = first_list(weekly_shops.Managed(2), report="page.html")
    assert describe(found).startswith("The history cannot be trusted")
    assert "cannot be trusted" in Path("page.html").read_text().partition("What to distrust")[0]
    changes = np.array([row["change"] for row in found["prices"]])
    assert {row["evidence"] for row in found["prices"]} == {"weak"}
    assert 0.02 < np.abs(changes).max() < 0.06
    assert abs(changes.mean()) < 0.01


def test_a_price_that_hardly_matters_is_doubted_unless_the_user_says_so():
    shop = type("Flat", (weekly_shops.Clean,), {"size": 10, "demand": lambda self, prices: self.base})(2)
    found = first_list(shop)
    assert "price hardly matters" in found["warning"]
    assert sum(row["change"] > 0.06 for row in found["prices"]) == 0
    found = first_list(shop, elasticity=-0.15)
    assert found["warning"] is None
    assert all(row["change"] > 0.04 for row in found["prices"])
    with pytest.raises(pm.InputError, match=r"Write -2\.5"):
        first_list(shop, elasticity=0)


def test_without_evidence_the_users_elasticity_sets_the_way():
    for elasticity, way in ((-2, 1), (-15, -1)):  # The margins imply about -7.
        rows = pm.recommend(CASES / "endings_frozen.csv", elasticity=elasticity, demand="elastic")["prices"]
        assert {np.sign(row["change"]) for row in rows} == {way}


def test_planned_moves_agree_with_the_lists_own_elasticities():
    shop = type("Tail", (weekly_shops.LongTail,), {"size": 120, "past": 40, "moves": 0.1})(2)
    rows = pl.DataFrame(first_list(shop)["prices"]).filter(pl.col("test") == 0, pl.col("change") != 0)
    slope = 1 + pl.col("elasticity") * (1 - pl.col("unit_cost") / pl.col("price"))
    assert rows.height > 30
    assert rows.select((slope * pl.col("change") > 0).mean()).item() > 0.95


def test_stock_is_paced_to_the_price_that_just_sells_it():
    weeks, prices = np.arange(60), 10 * np.exp(np.resize([-0.1, 0, 0.1, 0.05, 0], 60))
    rows = [
        (np.datetime64("2025-01-06") + 7 * week, sku, price.round(2), round(400 * (price / 10) ** -3))
        for (week, price), sku in itertools.product(zip(weeks, prices, strict=True), "abcd")
    ]
    Path("sales.csv").write_text("week,sku,price,units\n" + "".join(f"{w},{s},{p},{u}\n" for w, s, p, u in rows))
    Path("c.csv").write_text("sku,price,cost,stock,salvage\na,10,7,3000,2\nb,10,7,5000,2\nc,10,6.67,,\nd,10,7,0,2\n")
    options = {"catalogue": "c.csv", "ends": "2026-05-10", "max_change": 0.3, "demand": "elastic"}
    short, ample, unlimited, sold_out = pm.recommend("sales.csv", **options)["prices"]
    assert short["periods_left"] == 10  # From the export's end, whatever today is.
    for row in (short, ample):
        assert row["new_price"] == pytest.approx(10 * (row["stock"] / 4000) ** (-1 / 3), rel=0.035)
        assert row["new_leftover"] < 0.12 * row["stock"]
    assert ample["leftover"] == pytest.approx(1000, rel=0.15)
    assert (unlimited["leftover"], unlimited["change"]) == (None, pytest.approx(0, abs=0.05))
    assert (sold_out["change"], sold_out["units"], sold_out["reason"]) == (0, 0, "kept: sold out")
    rows = pm.recommend("sales.csv", **options, only_markdowns=True)["prices"]
    assert (rows[0]["change"], rows[0]["rule"], rows[1]["change"] < 0) == (0, "only_markdowns", True)


def test_a_rise_that_needs_the_competitor_to_follow_says_so_and_is_left_out_on_request():
    counted, wary = (
        first_list(weekly_shops.Matched(1), competitor_follows=follows, seed=0) for follows in (True, False)
    )
    marked = [index for index, row in enumerate(counted["prices"]) if "only if the competitor follows" in row["reason"]]
    assert marked
    assert "--competitor_follows false" in " ".join(describe(counted, False).split())
    for row, other in ((counted["prices"][index], wary["prices"][index]) for index in marked):
        assert row["new_price"] > row["price"] and row["new_price"] > other["new_price"]
        # With the competitor's price fixed, this price is already at least the best one, or the rise passes that.
        assert (1 - row["unit_cost"] / row["new_price"]) * -row["elasticity"] > 0.9
    assert not any("competitor follows" in row["reason"] for row in wary["prices"])
    assert all(row["lasting_elasticity"] == row["elasticity"] for row in wary["prices"])
    assert "take it that it will not" in " ".join(describe(wary, True).split())
