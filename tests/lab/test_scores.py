"""Markets in which a score could mislead."""

import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import CASES, TINY

import phantom_market as pm
from phantom_market.lab.evaluation.text import describe
from phantom_market.market.books import expected_books
from phantom_market.results.scaling import interval_note, scaling_points
from phantom_market.results.stats import with_interval


def ceiling(markets, **options):
    Path("m.json").write_text(json.dumps(markets))
    return pm.evaluate("baseline:informed", markets="m.json", **{"episodes": 32, "n_products": 2} | options)


def ceiling_of(case):
    pm.fit_sales(CASES / f"{case}.csv", out="fitted.json")
    return pm.evaluate("baseline:informed", markets="fitted.json", episodes=8)


def test_the_oracle_keeps_the_margin_floor_in_a_shop_of_thin_margins():
    result = ceiling_of("thin_margin")
    assert [market["score"] for market in result["markets"]] == pytest.approx([1] * 4, abs=0.02)
    assert (result["ep_len"], result["ended_early"], result["left_out"]) == (100, 0, [])


@pytest.mark.parametrize("popularity", [(1, 1), (30, 1)])  # The rise is best spread, or put on one product.
def test_the_oracle_on_the_floor_is_the_best_of_a_fine_grid(popularity):
    market = pm.make_market(valuation=[20, 16], popularity=popularity, price_high=40)
    env = pm.MarketEnv(market, margin_floor=1.1)
    grid = np.stack(np.meshgrid(*[np.linspace(10, 40, 301, dtype=np.float32)] * 2), axis=-1).reshape(-1, 2)
    grid = grid[grid.mean(axis=1) >= 21]
    values = jax.jit(jax.vmap(lambda p: expected_books(env.settings, market, p, p).metrics["objective"]))(grid)
    prices, objective = env.oracle()
    assert prices.mean() >= 21
    assert objective == pytest.approx(float(values.max()), rel=0.005)


def test_the_moving_oracle_keeps_the_floor_too():
    result = ceiling([{"valuation": 20, "valuation_drift": 1e-4}], margin_floor=1.1, margin_floor_patience=20)
    assert result["score"]["mean"] == pytest.approx(1, abs=0.08)


def test_a_store_that_sells_below_cost_is_named_and_left_out(capsys):
    result = ceiling_of("outlet_store")
    assert result["score"]["mean"] == pytest.approx(1, abs=0.01)
    assert [market["name"] for market in result["markets"]] == ["S1", "S2", "S3"]
    assert result["left_out"][0]["name"] == "Outlet"
    assert "'Outlet'" in capsys.readouterr().err
    assert "sells below cost" in describe(result)


@pytest.mark.parametrize(
    ("market", "reason"),
    [
        ({"unit_cost": 100, "alpha": 0, "robust_radius": 0}, "nobody buys"),
        ({"unit_cost": 75, "alpha": 0, "robust_radius": 0}, "sells below cost"),
        ({"lambda_coi": 2}, "lambda_coi times info_value is 2"),
        ({"unit_cost": 40, "price_low": 40, "price_high": 41}, "margin_floor is 0.05"),
    ],
)
def test_a_market_without_a_meaningful_score_is_refused_alone_and_left_out_of_others(market, reason):
    with pytest.raises(pm.InputError, match=reason):
        ceiling([market])
    result = ceiling([market | {"name": "odd"}, {"name": "usual"}])
    assert reason in result["left_out"][0]["reason"]
    assert result["score"]["mean"] == pytest.approx(0.98, abs=0.02)


def test_no_leak_lets_the_ceiling_score_far_above_one():
    result = ceiling([{"lambda_coi": leak} for leak in np.arange(1.0, 2.01, 0.05)], episodes=16)
    assert len(result["markets"]) > 12
    assert max(market["score"] for market in result["markets"]) < 1.03


def test_no_cost_lets_the_ceiling_score_far_below_one():
    result = ceiling([{"unit_cost": cost, "valuation": value} for cost in range(10, 60, 2) for value in (40, 50)])
    assert len(result["markets"]) > 12
    assert min(market["score"] for market in result["markets"]) > 0.7


def test_rows_that_are_compared_have_the_same_markets_and_visitors():
    markets = [{"name": "x", "lambda_coi": 1}, {"name": "y", "valuation": 90, "lambda_coi": 0.1}]
    result = ceiling(markets, vary="info_value=1,2", against="baseline:static", out="v.csv")
    assert result["vary"][0]["score"]["mean"] == pytest.approx(result["markets"][1]["score"])
    assert result["vary"][0]["objective"] > result["vary"][1]["objective"]
    assert (result["left_out"], "'x' is left out of every varied row" in result["note"]) == ([], True)
    rows = list(csv.DictReader(Path("v.csv").read_text().splitlines()))
    for row, cell in zip(rows, result["vary"], strict=True):
        assert float(row["difference"]) == pytest.approx(cell["against"]["difference"]["mean"], abs=5e-4)

    assert ceiling(markets, info_value=2, trace=1)["trace"]["market"] == "y"
    with pytest.raises(pm.InputError, match="that market is left out"):
        ceiling(markets, info_value=2, trace=0)


def test_a_benchmarks_columns_have_the_same_markets(capsys):
    options = {"tiers": "informed", "n_products": 2, "lambda_coi": 1.7, "seeds": 0, "episodes": 1, "quiet": True}
    alone = pm.benchmark(**options, alpha_values=0, out="alone")["cells"][0]
    calm, crowded = pm.benchmark(**options, alpha_values="0,0.6", out="both")["cells"]
    assert calm["left_out"] == crowded["left_out"] != alone["left_out"]
    assert calm["score"]["mean"] != alone["score"]["mean"]
    capsys.readouterr()
    pm.report("both", out="t.csv")
    assert "is left out" in capsys.readouterr().err


def test_episodes_that_end_early_are_reported():
    result = pm.evaluate(lambda obs: -np.ones(2, np.float32), markets="single", n_products=2, episodes=32)
    assert result["ended_early"] == 1
    assert "100.0% of the episodes ended early" in describe(result)


def test_a_run_on_few_markets_says_what_it_left_out_and_has_an_interval_over_episodes(capsys):
    Path("m.json").write_text(json.dumps([{"name": "odd", "unit_cost": 100}, {"name": "usual"}]))
    final = pm.train(**TINY, algo="qtable", steps=5120, markets="m.json", tag="r")["final"]
    for split in ("heldout", "train", "static"):
        assert final[split]["ci95"][0] < final[split]["mean"] < final[split]["ci95"][1]
    assert ([one["name"] for one in final["left_out"]], final["markets_seen"]) == (["odd"], 1)
    assert "'odd'" in capsys.readouterr().out
    points = scaling_points([pm.load_run("runs/r.json")])
    assert "no interval" in with_interval(points[0]["gap"], signed=True)
    assert "over its episodes" in interval_note(points)
    assert pm.evaluate("runs/r.pkl")["score"]["ci95"] == pytest.approx(final["heldout"]["ci95"])


def test_one_episode_has_no_interval():
    assert ceiling([{}], episodes=1)["score"]["ci95"] == [None, None]
    for ends in ([None, None], [0.819, 0.819]):
        assert with_interval({"mean": 0.819, "ci95": ends}) == "0.819 (no interval)"


def test_an_evaluations_table_keeps_names_as_text():
    markets = [{"name": "=1+1"}, {"name": r"[5% & \input{x}_"}]
    result = ceiling(markets, out="t.csv")
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert rows[0]["market"] == "'=1+1"
    assert [float(row["score"]) for row in rows] == [market["score"] for market in result["markets"]]
    ceiling(markets, out="t.tex")
    assert r"{}[5\% \& \textbackslash{}input\{x\}\_ & 0.9" in Path("t.tex").read_text()
