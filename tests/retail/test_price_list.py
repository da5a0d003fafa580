"""The price list of the example shop."""

import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import ROOT

import phantom_market as pm
from benchmarks.retail import known_shops, shop_data
from phantom_market.cli import main

EXAMPLE = ROOT / "examples/sales.csv"


def test_lists_close_the_gap_to_the_best_prices():
    closed = shop_data.gap_closed(range(5), 6, Path("sales.csv"))
    assert closed[0] > 0.2
    assert closed[-1] > 0.5


def test_the_examples_price_list(capsys):
    line = f"phantom recommend {EXAMPLE} --controls promo --out prices.csv --report prices.html"
    assert main(shlex.split(line)[1:]) == 0
    rows, sales = {row["product"]: row for row in pl.read_csv("prices.csv").to_dicts()}, pl.read_csv(EXAMPLE)
    beans = sales.filter(product="Espresso beans 1 kg")
    assert (beans["promo"][-1], rows["Espresso beans 1 kg"]["price"]) == (1, beans.filter(promo=0)["price"][-1])
    for name, why in {"Milk jug": "price never moved", "Cold brew bottle": "new product"}.items():
        assert (rows[name]["evidence"], rows[name]["reason"].split(": ")[1]) == ("weak", why)
        assert abs(rows[name]["change"]) < 0.051
    assert all(abs(row["change"]) <= 0.1 and row["elasticity_low"] < row["elasticity"] for row in rows.values())
    assert f"{sum(row['new_profit'] for row in rows.values()):,.0f}" in capsys.readouterr().out
    assert Path("prices.html").read_text().count("<svg") == 20
    assert main(shlex.split(line)[1:]) == 2
    assert "not replaced unasked" in capsys.readouterr().err


@pytest.mark.parametrize(("policy", "apart"), [("plan", 0.03), ("pretrained", 0.01)])
def test_a_promotions_lift_is_not_taken_for_the_effect_of_price(policy, apart):
    sales = pl.read_csv(EXAMPLE)
    sales.with_columns(pl.col("units") * (1 + 2 * pl.col("promo"))).write_csv("louder.csv")
    usual, louder = (
        pl.DataFrame(pm.recommend(path, controls="promo", policy=policy, seed=0)["prices"])
        for path in (EXAMPLE, "louder.csv")
    )
    for column in ("elasticity", "new_price", "units"):
        np.testing.assert_allclose(louder[column], usual[column], rtol=0.1 if column != "new_price" else apart)


def test_todays_price_is_the_last_one_asked_and_a_product_that_stopped_selling_has_none():
    rng = np.random.default_rng(0)
    totals = pl.read_csv(EXAMPLE, try_parse_dates=True).rename({"week": "date"}).filter(product="Decaf 250 g")
    lines = known_shops.order_lines(totals, rng).with_columns(promo=(pl.int_range(pl.len()) % 20 == 0).cast(int))
    raised = pl.when(pl.col("date") >= pl.col("date").max() - pl.duration(days=1)).then(11.0).otherwise("price")
    lines.with_columns(price=raised * (1 - 0.2 * pl.col("promo"))).write_csv("lines.csv")
    assert [row["price"] for row in pm.recommend("lines.csv", controls="promo")["prices"]] == [11]
    is_gone = (pl.col("product") == "Decaf 250 g") & (pl.col("week") > "2026-09")
    pl.read_csv(EXAMPLE).with_columns(pl.col("units") * ~is_gone).write_csv("sales.csv")
    assert len(pm.recommend("sales.csv")["prices"]) == 9


def test_costs_are_needed_unless_revenue_is_the_aim():
    sales = pl.read_csv(EXAMPLE)
    sales.drop("cost").filter((pl.col("product") != "Milk jug") | (pl.col("week") < "2026-09")).write_csv("sales.csv")
    with pytest.raises(pm.InputError, match=r"--cost or --margin_percent.*--objective revenue"):
        pm.recommend("sales.csv")
    found = pm.recommend("sales.csv", objective="revenue")
    assert found["total"]["after"] > found["total"]["before"]
    assert np.mean([row["change"] for row in found["prices"]]) < -0.03
    assert [row["profit"] for row in found["prices"]] == [None] * 9


def test_names_stay_text_in_every_file():
    names = {"Milk jug": "007", "Travel mug": "=1+1", "Hand grinder": "<script>alert(1)</script>"}
    pl.read_csv(EXAMPLE).with_columns(pl.col("product").replace(names)).write_csv("sales.csv")
    rules = {"products": {"007": {"fixed": 12.0}}}
    found = pm.recommend("sales.csv", out="p.xlsx", report="p.html", rules=rules)["prices"]
    assert [(row["new_price"], row["rule"]) for row in found if row["product"] == "007"] == [(12, "fixed")]
    assert set(pl.read_excel("p.xlsx")["product"]) > set(names.values())
    assert "<script>alert" not in Path("p.html").read_text()
    assert main(["recommend", "sales.csv"]) == 0
    assert set(pl.read_csv("prices.csv", infer_schema=False)["product"]) > {"007", "'=1+1"}
