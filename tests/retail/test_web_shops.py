"""What an ordinary web shop has: a calendar, campaigns, codes, fees and baskets; and what its manager asks for."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, ROOT

import phantom_market as pm
from phantom_market.retail.demand import fitting

PLANNING, EXAMPLE = FIXTURES / "planning", ROOT / "examples/sales.csv"
MONDAY = datetime.date(2025, 1, 6)


def case(name):
    return pl.read_csv(PLANNING / f"{name}.csv")


def run(source, **options):
    if isinstance(source, pl.DataFrame):
        source.write_csv("sales.csv")
        source = Path("sales.csv")
    if isinstance(options.get("catalogue"), str):
        options["catalogue"] = PLANNING / f"{options['catalogue']}.csv"
    return pm.recommend(PLANNING / f"{source}.csv" if isinstance(source, str) else source, **{"seed": 0} | options)


def listed(source, **options):
    return {row["product"]: row for row in run(source, **options)["prices"]}


def test_every_command_has_the_same_elasticity():
    sales = pl.read_csv(EXAMPLE)
    median = sales.group_by("product").agg(pl.col("price").median())
    median.write_csv("c.csv")
    rows, (market,) = listed(EXAMPLE, catalogue=Path("c.csv")), pm.fit_sales(EXAMPLE)["markets"]
    assert [rows[name]["elasticity"] for name in market["products"]] == pytest.approx(
        market["fit"]["elasticity"], abs=0.002
    )


def test_a_backtests_plan_is_the_list_of_recommend():
    sales = case("xmas_sales").filter(pl.col("week") >= "2026-03-01").with_columns(cost=30)
    last = sales["week"].max()
    moves = listed(sales.filter(pl.col("week") < last))
    assert all(row["change"] == pytest.approx(0.1, abs=0.001) for row in moves.values())
    sales.write_csv("sales.csv")
    plan = pm.backtest("sales.csv", holdout=0.03)["replay"]["policies"][-1]
    profit, new_profit = (sum(row[name] for row in moves.values()) for name in ("profit", "new_profit"))
    assert plan["gain"] == pytest.approx(new_profit / profit - 1, abs=0.03)


def test_a_fit_that_has_not_converged_says_so(monkeypatch):
    assert "converged" not in str(run(EXAMPLE)["attention"])
    monkeypatch.setattr(fitting, "_MOST_ROUNDS", 1)
    assert "has not converged" in str(run(EXAMPLE)["attention"])
    assert "has not converged" in str(pm.fit_sales(EXAMPLE)["fit"]["notes"])


def test_stock_is_kept_for_a_christmas_that_both_past_years_had():
    found = run("xmas_sales", catalogue="xmas_catalogue")
    assert np.mean([row["new_price"] for row in found["prices"]]) == pytest.approx(42.6, abs=0.8)
    assert 0 < found["gain"]["profit"]["mean"] < 0.15


def test_without_a_year_of_history_stock_is_not_dumped_before_christmas():
    summer = case("xmas_sales").filter(pl.col("week") >= "2026-03-01")
    case("xmas_catalogue").with_columns(stock=900).write_csv("c.csv")
    found = run(summer, catalogue=Path("c.csv"))
    assert min(row["change"] for row in found["prices"]) > -0.02
    assert "do not cover a year" in str(found["doubts"])
    case("xmas_catalogue").with_columns(stock=4000).write_csv("c.csv")
    assert listed(summer, catalogue=Path("c.csv"))["A"]["new_price"] == 36


def test_each_category_is_forecast_by_its_own_season():
    week, product = np.indices((153, 8)).reshape(2, -1)
    is_gift, is_peak = product < 4, np.isin(week % 52, (48, 49, 50))
    units = np.random.default_rng(0).poisson(100 * np.where(is_gift & is_peak, 3, 1))
    sales = pl.DataFrame({"week": np.datetime64(MONDAY) + 7 * week, "sku": product, "price": 10, "units": units})
    rows = listed(sales.with_columns(category=is_gift, cost=5))
    assert [rows["0"]["units"], rows["7"]["units"]] == pytest.approx([300, 100], rel=0.25)


def test_a_product_is_credited_with_the_orders_that_it_brings():
    found = run("basket_orders")
    brings, added = found["prices"]
    assert (brings["new_price"], brings["add_on_margin"]) == (9, pytest.approx(0.6 * 15, rel=0.15))
    assert "brings orders" in brings["reason"]
    assert (added["add_on_margin"], added["new_units"] > added["units"]) == (pytest.approx(0, abs=0.2), True)
    low, high = found["gain"]["profit"]["ci95"]
    assert low < 0.25 < high


def orders(weeks=30, codes=None, lift=3):
    """Six products at 20, each with ten orders a week and an elasticity of -2. `codes` has weeks with 20% off."""
    rng, lines = np.random.default_rng(0), []
    for week in range(weeks):
        has_code = week in (codes or ())
        for product, price in enumerate(rng.choice([18.0, 20.0, 22.0], 6) if week < weeks - 4 else [20.0] * 6):
            for _ in range(rng.poisson(40 * (price / 20) ** -2 * (lift if has_code else 1))):
                day = MONDAY + datetime.timedelta(7 * week + int(rng.integers(7)))
                lines.append((len(lines), day, 1, f"P{product}", price, 0.2 * price * has_code))
    names = ["Name", "Created at", "Lineitem quantity", "Lineitem sku", "Lineitem price", "Discount Amount"]
    return pl.DataFrame(lines, names, orient="row")


def test_a_bag_that_goes_with_every_order_brings_none():
    goods = orders()
    bags = goods.gather_every(2).with_columns(**{"Lineitem sku": pl.lit("Bag"), "Lineitem price": 2.0})
    rows = listed(pl.concat([goods, bags]), cost=1)
    assert (rows["Bag"]["add_on_margin"], rows["P0"]["add_on_margin"]) == pytest.approx((0, 0.5), abs=0.15)


def test_a_standing_code_comes_off_the_margin_in_the_rules_too():
    (row,) = run("coupon_orders", catalogue="tee_catalogue")["prices"]
    assert (row["units"], row["profit"], row["new_price"]) == pytest.approx((18, 108, 55), rel=0.02)
    assert "Under the lowest margin" in str(
        run("coupon_orders", catalogue="tee_catalogue", min_margin=0.3)["attention"]
    )


def test_partial_refunds_come_off_the_profit():
    assert listed("refund_orders", catalogue="tee_catalogue")["T"]["profit"] == pytest.approx(432, rel=0.02)
    # Half the orders get 10 back, and keep their goods.
    goodwill = case("refund_orders").with_columns(pl.col("Refunded Amount") / 5)
    assert listed(goodwill, catalogue="tee_catalogue")["T"]["profit"] == pytest.approx(36 * (16 - 2.5), rel=0.03)


def test_fees_come_off_the_margin():
    (row,) = run("refund_orders", catalogue="tee_catalogue", fee_percent=4, fee_per_order=3)["prices"]
    assert (row["profit"], row["revenue"]) == pytest.approx((27 * (16 - 2) - 18 * 3, 27 * 50), rel=0.02)


def test_a_flash_sale_is_not_todays_level():
    rows = listed("flash_sale_last_week", margin_percent=70)
    assert sum(row["units"] for name, row in rows.items() if int(name[1:]) >= 50) == pytest.approx(4, rel=0.15)


def test_weeks_of_site_wide_codes_are_evidence_of_nothing():
    found = run(orders(codes=(5, 17, 29)), cost=10)
    assert "flash sale in 3 weeks: 2025-07-28; 2025-05-05; 2025-02-10" in str(found["understood"])
    assert np.mean([(row["elasticity"], row["units"]) for row in found["prices"]], axis=0) == pytest.approx(
        (-2, 40), rel=0.12
    )
    assert "flash sale" not in str(run(orders(), cost=10)["understood"])


def test_a_planned_campaign_is_forecast_by_the_earlier_ones_of_its_name():
    lines = orders(codes=(5, 17))
    Path("e.csv").write_text(
        "Event;From;To\nSale;10.2.2025;16.2.2025\nsale;5.5.2025;11.5.2025\nFair;17.3.2025;\nSale;4.8.2025;10.8.2025\n"
    )
    usual, planned = listed(lines, cost=10), listed(lines, cost=10, events="e.csv")
    assert planned["P0"]["units"] == pytest.approx(3 * usual["P0"]["units"], rel=0.1)
    assert planned["P0"]["profit"] == pytest.approx(planned["P0"]["units"] * (16 - 10), rel=0.02)


@pytest.mark.parametrize(
    ("options", "events", "message"),
    [
        ({}, "start\n2031-11-28\n", "row 2, column start: 2031-11-28 lies outside the calendar.*Correct its year"),
        ({}, "start,end\n2026-03-09,2026-03-02\n", "after the event's end. Swap"),
        ({}, "name,when\nSale,soon\n", "no column start"),
        ({"fee_percent": 120}, None, "under 100%.*Write 2.9"),
        ({"fee_percent": "2,9"}, None, "must be a number"),
        ({"max_units_loss": 5}, None, "Write 0.02 for 2%"),
        (
            {"max_units_loss": 0.01, "min_margin": 0.7},
            None,
            r"rules demand .* already lose.*Give --max_units_loss 0\.\d+",
        ),
        ({"max_revenue_loss": 0, "policy": "pretrained"}, None, "Leave one of them out"),
    ],
)
def test_bad_input_names_the_fix(options, events, message):
    if events:
        Path("e.csv").write_text(events)
    with pytest.raises(pm.InputError, match=message):
        run(EXAMPLE, events=events and "e.csv", **options)


DEAR = pl.read_csv(EXAMPLE).with_columns(pl.col("cost") * 1.25)


@pytest.mark.parametrize("limits", [{"units": 0.02}, {"revenue": 0.0}, {"units": 0.04, "revenue": 0.01}])
def test_a_list_keeps_within_a_managers_limits_and_uses_them(limits):
    free, gain = run(DEAR)["gain"], run(DEAR, **{f"max_{name}_loss": limit for name, limit in limits.items()})["gain"]
    assert all(free[name]["mean"] < -limit <= gain[name]["mean"] + 1e-5 for name, limit in limits.items())
    assert min(gain[name]["mean"] + limit for name, limit in limits.items()) < 0.01
    assert 0.5 * free["profit"]["mean"] < gain["profit"]["mean"] < free["profit"]["mean"]


def next_week(sales, rows, prices):
    week = datetime.date.fromisoformat(sales["week"].max()) + datetime.timedelta(7)
    added = [
        (str(week), name, price, round(row["units"] * (price / row["price"]) ** row["elasticity"]), row["unit_cost"], 0)
        for (name, row), price in zip(rows.items(), prices, strict=True)
    ]
    return pl.concat([sales, pl.DataFrame(added, sales.schema, orient="row")])


def test_losses_do_not_add_up_from_list_to_list():
    sales, lost = DEAR, 0.0
    for _ in range(4):
        found = run(sales, max_units_loss=0.03, ledger="l.jsonl")
        rows, lost = {row["product"]: row for row in found["prices"]}, lost - found["gain"]["units"]["mean"]
        sales = next_week(sales, rows, [row["new_price"] for row in rows.values()])
    assert 0.01 < lost < 0.04


def test_an_overruled_move_is_not_proposed_again_for_six_weeks():
    sales, name, reasons = DEAR, "Espresso beans 1 kg", []
    for _ in range(9):
        rows = listed(sales, ledger="l.jsonl", below_cost=True)
        reasons.append(rows[name]["reason"])
        sales = next_week(sales, rows, [row["price" if own == name else "new_price"] for own, row in rows.items()])
    assert ["overruled" in reason for reason in reasons[:8]] == [False, *[True] * 6, False]


def strong_moves(sales):
    rows = run(sales)["prices"]
    return {
        row["product"]: np.sign(row["change"]) for row in rows if row["evidence"] == "strong" and row["change"]
    }, rows


def test_a_list_holds_still_beside_an_unrelated_product_and_in_a_store_split_at_random():
    sales = pl.read_csv(EXAMPLE)
    strong, rows = strong_moves(sales)
    assert listed("unrelated_bag")["Espresso beans 250 g"]["new_price"] == 10.49
    others = [case("unrelated_bag")]
    for seed in range(3):
        half = pl.Series(np.random.default_rng(seed).binomial(sales["units"], 0.5))
        others.append(
            pl.concat(
                [sales.with_columns(store=1, units=half), sales.with_columns(store=2, units=pl.col("units") - half)]
            )
        )
    before = {row["product"]: np.sign(row["change"]) for row in rows}
    for other in others:
        own, rows = strong_moves(other)
        assert all(np.sign(row["change"]) == strong[row["product"]] for row in rows if row["product"] in strong)
        assert all(before.get(name, way) == way for name, way in own.items())
    assert len(strong) >= 2


def repriced(lines, factors):
    """Multiplies all prices in the last weeks by these factors."""
    week = (pl.col("Created at") - MONDAY).dt.total_days() // 7
    factor = (week.max() - week).replace_strict(range(len(factors)), factors[::-1], default=1.0)
    return lines.with_columns((pl.col("Lineitem price") * factor).round(2))


def test_a_flash_sale_at_the_end_is_not_todays_price_and_steps_of_a_list_are_no_flash_sale():
    assert {row["price"] for row in run(repriced(orders(), [0.7, 0.7]), cost=10)["prices"]} == {20}
    found = run(repriced(orders(), [0.9, 0.81, 0.73]), cost=10)
    assert ({row["price"] for row in found["prices"]}, "flash sale" in str(found["understood"])) == ({14.6}, False)


def test_a_sale_that_has_just_ended_is_no_tax():
    Path("c.csv").write_text("sku,price\n" + "".join(f"P{n},20\n" for n in range(6)))
    rows = listed(repriced(orders(), [1 / 1.135]), cost=10, catalogue=Path("c.csv"))
    assert "tax_rate" not in rows["P0"]


def test_a_code_that_stays_is_a_standing_one():
    row = listed(orders(44, codes=range(30, 44), lift=1), cost=10)["P0"]
    assert (row["units"], row["profit"] / row["units"]) == pytest.approx((40, 6), rel=0.15)


def test_an_outage_last_year_is_no_season():
    lines = orders(60)
    is_down = pl.col("Created at").is_between(MONDAY + datetime.timedelta(56), MONDAY + datetime.timedelta(69))
    rows = run(lines.filter(~is_down | (pl.col("Name") % 20 == 0)), cost=10)["prices"]
    assert sum(row["units"] for row in rows) == pytest.approx(240, rel=0.15)


def test_a_product_that_sold_only_in_a_campaign_still_sells():
    lines = orders(codes=(28, 29)).filter((pl.col("Lineitem sku") != "P0") | (pl.col("Discount Amount") > 0))
    assert listed(lines, cost=10)["P0"]["units"] > 30
