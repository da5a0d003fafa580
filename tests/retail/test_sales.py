"""Exports as shops write them. The small files in fixtures/cases/ are invented, and each stands for a kind of fault."""

import json
import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import CASES, phantom

import phantom_market as pm
from benchmarks.retail import known_shops
from phantom_market.cli import main
from phantom_market.common.errors import RunFailed
from phantom_market.common.options import from_flags
from phantom_market.retail.demand.unsold import with_guessed_prices
from phantom_market.retail.fit_sales import describe
from phantom_market.retail.options import FitSalesOptions
from phantom_market.retail.sales.reading import read_sales


def case(name, **options):
    document = pm.fit_sales(CASES / f"{name}.csv", **options)
    market = document["markets"][0]
    elasticity, popularity = (
        dict(zip(market["products"], values, strict=True))
        for values in (market["fit"]["elasticity"], market["popularity"])
    )
    return document, elasticity, popularity, describe(document)


def read(frame, **options):
    frame.write_csv("sales.csv")
    return with_guessed_prices(read_sales("sales.csv", from_flags(FitSalesOptions, options)))


def periods(sales):
    return sales.rows.select(
        "product", pl.col("period") - pl.col("period").min(), pl.col("price").round(6), "units"
    ).rows()


def test_order_lines_are_summed_by_week():
    _, elasticity, popularity, said = case("order_lines")
    assert list(elasticity.values()) == pytest.approx([-2, -2], abs=0.4)
    assert popularity["mug"] == pytest.approx(0.8, abs=0.03)
    assert said.startswith("Read 633 rows. They are order lines, summed into 26 weeks from 2025-01-06 to 2025-06-30")


def test_days_without_a_row_are_zeros():
    _, elasticity, _, said = case("no_zero_days")
    assert -2.5 < elasticity["slow"] < -1.5
    assert "Took 113 product-days without a row as zero sales, each at its likeliest price" in said


def test_a_cancelled_order_cancels():
    _, elasticity, popularity, _ = case("cancelled_order")
    assert (elasticity["jar"], popularity["jar"]) == pytest.approx((-1.5, 3114 / 6280), rel=0.05)


def test_wild_prices_are_named_and_set_nothing():
    _, elasticity, popularity, said = case("one_high_price")
    assert (elasticity["a"], popularity["a"]) == pytest.approx((-2, 0.5), rel=0.1)
    assert "row 4 (100, where 10 is usual)" in said
    document, _, _, said = case("penny_price")
    assert (
        document["markets"][0]["price_low"][0] == document["markets"][0]["unit_cost"][0] == pytest.approx(6.55 / 1.05)
    )
    assert "row 5 (0.01" in said
    assert "without a row" not in said


def test_empty_shelves_in_the_cheapest_weeks_are_no_demand():
    document, *_, said = case("stockout_promo")
    assert document["fit"]["elasticity_quantiles"][1] == pytest.approx(-2.45, abs=0.2)
    assert "26 rows with no sales, taken as out of stock" in said


def test_the_finer_of_two_columns_serves():
    _, elasticity, _, said = case("brand_beats_product_name")
    assert (elasticity["A"] + elasticity["B"]) / 2 == pytest.approx(-2.4, abs=0.3)
    assert "The product is product_name (2 values), not brand (1)" in said
    sales = read(pl.read_csv(CASES / "penny_price.csv").rename({"store": "location"}).with_columns(region=pl.lit("N")))
    assert sales.markets == ["S0", "S1"]


def test_an_empty_column_serves_nothing():
    document, elasticity, *_ = case("blank_location")
    assert (len(document["markets"]), elasticity["balm"]) == pytest.approx((1, -2), abs=0.1)


@pytest.mark.parametrize("name", ["value_case", "nbsp"])
def test_spellings_are_merged(name):
    document, elasticity, _, said = case(name)
    assert ([market["name"] for market in document["markets"]], [*elasticity]) == (
        ["North", "South"],
        ["Apple juice", "Blender"],
    )
    assert "Merged spellings" in said


def test_subtotals_a_hash_and_an_inch_mark_change_nothing():
    subtotals, hashed, inches = (case(name, demand="elastic") for name in ("subtotals", "hash_header", "inch_mark"))
    assert subtotals[0]["markets"] == hashed[0]["markets"]
    assert "2 rows with totals" in subtotals[3]
    assert inches[1] == pytest.approx({'TV 55"': hashed[1]["A"], "B": hashed[1]["B"]}, rel=1e-4)
    toothpaste = pl.read_csv(CASES / "hash_header.csv").with_columns(pl.col("sku").replace("A", "Total"))
    assert read(toothpaste).products == ["B", "Total"]


@pytest.mark.process
def test_names_that_the_terminal_or_the_font_lacks():
    done = phantom(
        "fit", "sales", CASES / "nonascii.csv", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Köln" in done.stdout
    assert json.loads(Path("markets.json").read_text())["markets"][0]["products"] == ["日本"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit sales currencies.csv", "mixes JPY and USD"),
        ("fit sales subtotals.csv --margin_percent 0.3", "Write 30 for 30%"),
        ("fit sales subtotals.csv --period week", "--time"),
        ("fit sales penny_price.csv --period day", "counts in weeks"),
        ("fit sales subtotals.csv --order store", "has order lines (column store) but no time"),
        ("fit sales blank_location.csv --market Location", "nothing in its column 'Location'"),
        ("fit sales subtotals.csv --out x.csv", "Name it x.json"),
        ("fit behaviour ga4_nested.jsonl --out x.csv", "Name it x.json"),
        ("evaluate baseline:static --out x.png", "Name it x.json"),
        (f"report {CASES} --out x.pdf", "Name it x.html"),
        ("backtest subtotals.csv", "--time"),
        ("backtest blank_location.csv --holdout 0.8", "leaves 2 to fit"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(line, message, capsys):
    assert main([str(CASES / word) if (CASES / word).is_file() else word for word in line.split()]) == 2
    assert message in capsys.readouterr().err
    assert not os.listdir()


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    shop = known_shops.draw_shop(rng, 3, volume=40)
    prices = known_shops.past_prices(shop, 30, rng)
    totals = known_shops.weekly_totals(shop, prices, shop.sell(prices, rng)).drop("cost")
    return totals, known_shops.order_lines(totals, rng).with_columns(
        pl.col("order_id").rank("dense") // 2 * 7 + pl.col("date").dt.weekday()
    )


def shopify(lines):
    is_first = pl.col("Name").is_first_distinct()
    lines = pl.concat(
        [
            lines.with_columns(state=pl.lit("paid")),
            lines.head(9).with_columns(order_id=pl.lit(0, pl.Int64), state=pl.lit("refunded")),
        ]
    )
    return lines.with_columns(Name=pl.format("#{}", "order_id")).select(
        "Name",
        pl.when(is_first).then("state").alias("Financial Status"),
        pl.when(is_first).then(pl.lit("USD")).alias("Currency"),
        pl.when(is_first).then(99.0).alias("Total"),
        pl.format("{} 23:30:00 -0500", "date").alias("Created at"),
        pl.col("units").alias("Lineitem quantity"),
        pl.col("sku").alias("Lineitem name"),
        (pl.col("price") + 1).alias("Lineitem price"),
        pl.when(pl.col("sku") != "p2").then("sku").alias("Lineitem sku"),
        pl.when(is_first).then(pl.lit("Main")).alias("Location"),
        pl.col("units").alias("Lineitem discount"),
    )


def woocommerce(lines):
    lines = pl.concat(
        [
            lines.with_columns(state=pl.lit("Completed")),
            lines.head(9).with_columns(order_id=pl.lit(0, pl.Int64), state=pl.lit("Failed")),
        ]
    )
    names = {"order_id": "Order Number", "state": "Order Status", "date": "Order Date", "sku": "Item Name"}
    return lines.rename(names | {"units": "Quantity (- Refund)", "price": "Item Cost"})


def square(lines):
    lines = pl.concat([lines.with_columns(sign=1), *(lines.tail(9).with_columns(sign=sign) for sign in (1, -1))])
    return lines.select(
        pl.col("date").dt.strftime("%m/%d/%Y").alias("Date"),
        pl.format("10:{}:00", pl.col("order_id") % 50 + 10).alias("Time"),
        pl.col("units").cast(float).alias("Qty"),
        pl.lit("p").alias("Item"),
        pl.col("sku").alias("Price Point Name"),
        pl.lit(None).alias("SKU"),
        pl.format("${}", pl.col("price") * 9).alias("Gross Sales"),
        pl.format("${}", pl.col("price") * pl.col("units") * pl.col("sign")).alias("Net Sales"),
        pl.col("order_id").alias("Transaction ID"),
    )


def amazon(lines):
    return lines.select(
        pl.col("order_id").alias("amazon-order-id"),
        pl.format("{}T08:00:00+00:00", "date").alias("purchase-date"),
        "sku",
        pl.col("units").alias("quantity"),
        (pl.col("price") * pl.col("units") + 2).alias("item-price"),
        pl.lit(-2).alias("item-promotion-discount"),
    )


def online_retail(lines):
    wrong = lines.head(5).with_columns(units=80_995)
    undone = wrong.with_columns(-pl.col("units"), pl.col("date") + pl.duration(days=20), pl.col("order_id") + 10**6)
    return pl.concat([lines, wrong, undone], how="vertical_relaxed").select(
        InvoiceNo=pl.format("{}{}", pl.when(pl.col("units") < 0).then(pl.lit("C")).otherwise(pl.lit("")), "order_id"),
        StockCode="sku",
        Description=pl.format("thing {}", pl.col("order_id") % 9),
        Quantity="units",
        InvoiceDate=pl.col("date").dt.strftime("%-m/%-d/%y 8:26"),
        UnitPrice="price",
        Country=pl.lit("France"),
    )


def without_ids(lines):
    return lines.drop("order_id").with_columns(pl.col("date").dt.strftime("%Y%m%d")).reverse()


@pytest.mark.parametrize("export", [shopify, woocommerce, square, amazon, online_retail, without_ids])
def test_each_systems_export_gives_the_weekly_totals(export, shop):
    totals, lines = shop
    sales = read(export(lines))
    assert periods(sales) == periods(read(totals))
    assert (len(sales.markets), len(sales.products)) == (1, 3)


@pytest.mark.parametrize(
    "time",
    [
        {"week": pl.col("date").dt.strftime("%G-W%V")},
        {"week": pl.col("date").dt.strftime("%G%V")},
        {"year": pl.col("date").dt.iso_year(), "week": pl.col("date").dt.week()},
        {"date": pl.col("date").cast(int) + 25_569},
        {
            "month": pl.date(2024, 1, 1)
            .dt.offset_by(pl.format("{}mo", pl.col("date").rank("dense")))
            .dt.strftime("%b %Y")
        },
    ],
)
def test_periods_are_numbered_across_the_new_year(time, shop):
    totals = shop[0].with_columns(pl.col("date") + pl.duration(weeks=40))
    assert periods(read(totals.select("sku", "price", "units", **time).reverse())) == periods(read(totals))


def test_weeks_that_come_round_again_and_exports_that_overlap_are_not_summed(shop):
    totals = shop[0]
    cyclic = read(totals.with_columns(week=pl.col("date").rank("dense").add(40) % 52).drop("date"))
    assert (cyclic.calendar, cyclic.rows.height) == (None, totals.height)
    assert periods(read(pl.concat([totals, totals.tail(6)]))) == periods(read(totals))


def test_a_part_of_a_week_a_long_gap_and_a_stray_date_are_left_out(shop):
    totals, lines = shop
    week = (pl.col("date") - known_shops.MONDAY).dt.total_days() / 7
    lines = lines.filter(week < 29.4, (pl.col("sku") != "p1") | ~week.is_between(10, 15, "left"))
    sales = read(pl.concat([lines, lines.head(1).with_columns(date=pl.date(2024, 12, 1))]))
    lost = [(0, period) for period in range(10, 15)] + [(product, 29) for product in range(3)]
    assert [row for row in periods(sales) if row[3] is not None] == [
        row for row in periods(read(totals)) if row[:2] not in lost
    ]
    said = "\n".join(sales.understood())
    assert all(
        words in said for words in ("5 product-weeks without a row as out of stock", "only a part", "a date far")
    )
    assert read(lines, period="month").rows["units"].sum() == lines.filter(pl.col("date").dt.month() < 7)["units"].sum()


@pytest.mark.parametrize(("column", "factor"), [("units", 300), ("units", 0.02), ("price", 2.5), ("price", 0.4)])
def test_one_wild_row_is_named_and_moves_little(column, factor, shop):
    totals = shop[0].with_columns(pl.col("units") * 9 + pl.int_range(pl.len()) % 9)
    totals.write_csv("clean.csv")
    wild = pl.when(pl.int_range(pl.len()) == 40).then((pl.col(column) * factor).round()).otherwise(column)
    totals.with_columns(wild.alias(column)).write_csv("wild.csv")
    clean, found = (pm.fit_sales(name, demand="elastic") for name in ("clean.csv", "wild.csv"))
    assert "row 42" in " ".join(found["fit"]["notes"])
    for figure in (lambda m: m["fit"]["elasticity"], lambda m: m["popularity"], lambda m: m["price_high"]):
        assert figure(found["markets"][0]) == pytest.approx(figure(clean["markets"][0]), rel=0.07)


@pytest.mark.parametrize(("truth", "weeks_held"), [(0, 1), (0, 4), (-2, 8)])
def test_slow_sellers_get_no_elasticity_from_the_guessed_prices_of_their_empty_weeks(truth, weeks_held):
    rng = np.random.default_rng(0)
    prices = np.repeat(np.round(rng.uniform(7.5, 12.5, (80 // weeks_held, 100)), 2), weeks_held, axis=0)
    shop = known_shops.draw_shop(rng, 100)
    known_shops.order_lines(
        known_shops.weekly_totals(shop, prices, rng.poisson(0.7 * (prices / 10) ** truth)), rng
    ).write_csv("s.csv")
    found = pm.fit_sales("s.csv", demand="elastic")["fit"]
    # Sales in which price does nothing are not believed, and a note says what they showed.
    shown = re.search(r"price hardly matters, with an elasticity of about (\S+),", " ".join(found["notes"]))
    assert bool(shown) == (truth == 0)
    assert (float(shown[1]) if shown else found["elasticity_quantiles"][1]) == pytest.approx(truth, abs=0.4)


def test_a_chains_small_stores_tell_each_other_their_prices(shop):
    totals, lines = shop
    sales = read(lines.with_columns(store=np.random.default_rng(0).integers(30, size=lines.height)))
    assert (sales.rows["units"] == 0).mean() > 0.2
    assert {row[:3] for row in periods(sales)} == {row[:3] for row in periods(read(totals))}


def test_discounts_for_large_orders_are_no_evidence(shop):
    lines = shop[1].with_columns(units=1 + pl.int_range(pl.len()) % 7, price=10.0, cost=6.0)
    lines.with_columns(pl.col("price") * (1 - 0.1 * (pl.col("units") > 4))).write_csv("sales.csv")
    found = pm.recommend("sales.csv")
    assert "Larger order lines pay less" in " ".join(found["understood"])
    assert {row["evidence"] for row in found["prices"]} == {"weak"}
    assert "Larger" not in " ".join(read(shop[1]).understood())


def test_dates_under_any_name_blank_flags_total_costs_and_twice_told_refunds(shop):
    totals, lines = shop
    assert periods(read(lines.rename({"date": "Sold At", "order_id": "Ref"}))) == periods(read(totals))
    flagged = read(totals.with_columns(promo=pl.when(pl.int_range(pl.len()) % 9 == 0).then(1)), controls="promo")
    assert (flagged.rows.height, flagged.rows["control_0"].sum()) == (90, 10)
    assert set(read(lines.with_columns(cost=3 * pl.col("units"))).rows["cost"]) == {3}
    assert set(
        read(totals.with_columns(cost=pl.when(pl.int_range(pl.len()) < 89).then(3).otherwise(300))).rows["cost"]
    ) == {3, None}
    undone = lines.head(30).with_columns(pl.col("order_id") + 10**6, status=pl.lit("refunded"))
    both = pl.concat([lines.with_columns(status=pl.lit("Not returned")), undone, undone.with_columns(-pl.col("units"))])
    assert periods(read(both)) == periods(read(totals))


def test_an_absurd_fit_is_a_failure(monkeypatch):
    monkeypatch.setattr(
        "phantom_market.retail.demand.forecasts.medians", lambda fit, panel, rows: np.full(rows.sum(), 1e4)
    )
    with pytest.raises(RunFailed, match="error on held-out rows"):
        pm.fit_sales(CASES / "subtotals.csv", out="m.json")
    assert not os.listdir()
