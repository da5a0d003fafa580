"""Sales whose prices, costs, times or tax are not what they first seem. Each file stands for a kind of fault."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import CASES, FIXTURES, ROOT

import phantom_market as pm
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales

READING = FIXTURES / "reading"
LINES, TOTALS = (pl.read_csv(CASES / f"base_{kind}.csv") for kind in ("lines", "totals"))
KITCHEN = pl.read_csv(READING / "kitchen_sales.csv")


def case(name):
    return pl.read_csv(READING / f"{name}.csv")


def run(source, **options):
    if isinstance(source, pl.DataFrame):
        source.write_csv("sales.csv")
    path = "sales.csv" if isinstance(source, pl.DataFrame) else READING / f"{source}.csv"
    return pm.recommend(path, demand="elastic", seed=0, **options)


def listed(source, column="price", **options):
    has_costs = "cost" in (source if isinstance(source, pl.DataFrame) else case(source)).columns
    found = run(source, **options, **{} if has_costs else {"margin_percent": 60})
    return {row["product"]: row.get(column) for row in found["prices"]}


def test_paid_extras_are_no_part_of_the_price():
    assert listed("square_modifiers_sales") == {"Chai": 4, "Mocha": 5}
    lines, extras = case("square_modifiers_sales"), pl.col("Modifiers Applied")
    # Every order names its milk, and on the last day nobody ordered a plain one.
    with_milk = lines.with_columns(extras.fill_null("Whole milk")).rename({"Modifiers Applied": "Add-ons"})
    assert listed(with_milk) == {"Chai": 4, "Mocha": 5}
    assert listed(lines.filter((pl.col("Date") < "2026-12-21") | extras.is_not_null())) == {"Chai": 4, "Mocha": 5}


def test_options_with_prices_of_their_own_are_products():
    assert listed("etsy_variations") == {"Tee / Size:L": 44, "Tee / Size:S": 20, "Mug": 12}
    typed = pl.format("{},Personalization:Name {}", "Variations", "Order ID")
    colour = pl.format("Colour:{}", pl.col("Order ID") % 2)
    assert listed(case("etsy_variations").with_columns(Variations=pl.coalesce(typed, colour))) == listed(
        "etsy_variations"
    )
    sizes = KITCHEN.with_columns(size="sku", sku=pl.lit("Pan"))
    assert listed(sizes) == {"Pan / LID": 8, "Pan / PAN": 32, "Pan / POT": 50}


@pytest.mark.parametrize(("name", "rate"), [("square_vat", 0.1), ("amazon_de", 0.19)])
def test_tax_that_the_file_shows_is_neither_a_discount_nor_profit(name, rate):
    assert listed(name) == {"MUG": 12, "TEE-L": 22, "TEE-S": 20}
    for row in run(name, margin_percent=60)["prices"]:
        assert row["tax_rate"] == pytest.approx(rate, abs=0.001)
        assert row["revenue"] == pytest.approx(row["units"] * row["price"] / (1 + rate), rel=0.002)
        assert row["units"] == pytest.approx(7, rel=0.25)


VALUE = pl.col("price") * pl.col("quantity")


@pytest.mark.parametrize(
    ("columns", "rate"),
    [
        ({"Tax": (VALUE * 0.21 / 1.21).round(2)}, 0.21),
        ({"Tax": (VALUE / 11).round(2), "currency": pl.lit("AUD")}, 0.1),
        ({"Price (excl. VAT)": (pl.col("price") / 1.2).round(2), "Price (incl. VAT)": pl.col("price")}, 0.2),
        ({"Tax": (VALUE * 0.0825).round(2), "currency": pl.lit("USD")}, None),
        ({"Tax": (VALUE * 0.0825).round(2)}, None),
        ({"Tax": (VALUE * 0.2).round(2), "currency": pl.lit("GBP")}, None),
        ({"VAT": (VALUE * 0.21).round(2)}, None),
        ({"VAT": (VALUE * 0.2).round(2), "Net Amount": VALUE}, None),
        ({"Subtotal w/o Tax": (VALUE / 1.21).round(2)}, 0.21),
        ({"Tax": (VALUE * 0.19).round(2), "currency": pl.lit("EUR")}, None),
    ],
    ids=[
        "21% within",
        "10% within",
        "two prices",
        "sales tax",
        "no currency",
        "20% on top",
        "VAT on top",
        "net amounts",
        "net totals",
        "19% on top",
    ],
)
def test_tax_is_used_only_where_its_amounts_show_that_it_is_included(columns, rate):
    lines = LINES.with_columns(**columns)
    lines = lines.drop("price") if "Price (incl. VAT)" in columns else lines
    assert listed(lines) == listed(LINES)
    assert listed(lines, "tax_rate")["Pot"] == (rate and pytest.approx(rate, abs=0.001))


@pytest.mark.parametrize("is_included", [True, False])
def test_an_orders_total_shows_whether_its_tax_was_added(is_included):
    tax = ((VALUE + 4) * (0.25 / 1.25 if is_included else 0.25)).round(2)
    orders = LINES.select(
        pl.col("order_id").alias("Name"),
        pl.col("date").alias("Created at"),
        *(pl.col(name).alias(f"Lineitem {name}") for name in ("quantity", "price")),
        pl.col("product").alias("Lineitem name"),
        Subtotal=VALUE,
        Shipping=4,
        Taxes=tax,
        Total=VALUE + 4 + (0 if is_included else tax),
    )
    assert listed(orders, "tax_rate")["Pot"] == (0.25 if is_included else None)


def test_a_cost_is_that_of_one_unit_or_is_refused():
    costs = listed("produce_total_cost", "unit_cost")
    assert costs == pytest.approx({"Leeks": 2.63, "Chard": 3.29, "Okra": 4.03}, abs=0.005)
    for factor in (100, 12):  # In cents, and for a case.
        with pytest.raises(pm.InputError, match=r"column cost is usually .* times the price.*--cost"):
            listed(TOTALS.with_columns(pl.col("cost") * factor))


@pytest.mark.parametrize(
    ("name", "words"),
    [("marked_down", (0, 1)), ("是否打折", ("否", "是")), ("Preisart", ("Tag", "Abend")), ("kind", ("full", "cut"))],
)
def test_an_evenings_markdown_is_not_the_days_price(name, words):
    flag = pl.col("marked_down").replace_strict([0, 1], words)
    lines = case("evening_markdown").with_columns(marked_down=flag).rename({"marked_down": name})
    for options in ({}, {"controls": name}, {"promotions": name}):
        assert listed(lines, period="day", **options) == {"Bean sprouts": 6, "Pak choi": 10}


def test_a_markdown_on_every_evening_is_not_the_days_price():
    lines = case("evening_markdown").filter(marked_down=0)
    evenings = lines.with_columns(pl.col("date").str.replace(r" \d+:", " 20:"), pl.col("price") / 2, marked_down=1)
    found = listed(pl.concat([lines, evenings], how="vertical_relaxed"), period="day")
    assert found == {"Bean sprouts": 6, "Pak choi": 10}


def test_a_plain_column_of_promotions_is_used_unaided():
    sales = pl.read_csv(ROOT / "examples/sales.csv")
    named = run(sales, controls="promo")["prices"]
    assert run(sales)["prices"] == named
    words = pl.col("promo").replace_strict([0, 1], ["nein", "ja"])
    assert run(sales.with_columns(promo=words).rename({"promo": "Aktion"}))["prices"] == named
    assert run(sales, promotions="none")["prices"] == run(sales.drop("promo"))["prices"] != named


def test_a_column_that_only_divides_the_trade_marks_no_promotion():
    is_early = pl.col("week") < "2026-10-26"
    sales = KITCHEN.with_columns(pl.col("price") * pl.when(is_early).then(0.6).otherwise(1))
    assert (
        run(sales.with_columns(owner=is_early), margin_percent=60)["prices"] == run(sales, margin_percent=60)["prices"]
    )


def by_calendar_year(first, weeks):
    """Daily sales, summed by the day's year and its ISO week. The price is the week's number since the first."""
    days = pl.DataFrame({"day": pl.date_range(first, first + datetime.timedelta(weeks=weeks, days=-1), eager=True)})
    days = days.with_columns(year=pl.col("day").dt.year(), week=pl.col("day").dt.week(), n=pl.int_range(pl.len()) // 7)
    return days.group_by("year", "week", "n", maintain_order=True).agg(
        price=20 + pl.col("n").first() / 10,
        units=10 * pl.len(),
        sku=pl.lit("A"),
        month=pl.col("day").dt.month().first(),
    )


def test_the_last_days_of_a_year_come_last_even_as_its_week_1():
    sales = case("calendar_year_iso_week")
    written = sales.with_columns(week=pl.format("{}-W{}", "year", pl.col("week").cast(pl.String).str.zfill(2)))
    compact = sales.with_columns(week=100 * pl.col("year") + pl.col("week"))
    for form in (sales, sales.sort("year", "week"), written.drop("year"), compact.drop("year")):
        assert listed(form) == {"PAN": 36, "POT": 50}


@pytest.mark.parametrize(
    ("first", "weeks"), [("2025-10-06", 20), ("2026-10-05", 20), ("2025-01-06", 52), ("2024-12-30", 53)]
)
@pytest.mark.parametrize("dropped", [["n"], ["n", "month"]])
def test_a_week_that_two_years_share_is_one(first, weeks, dropped):
    by_calendar_year(datetime.date.fromisoformat(first), weeks).drop(dropped).write_csv("sales.csv")
    rows = read_sales("sales.csv", ReadingOptions()).rows
    assert rows.select("asked", "units").rows() == [(pytest.approx(20 + n / 10), 70) for n in range(weeks)]


def test_totals_for_a_part_of_the_last_week_are_no_slump():
    options = {"catalogue": READING / "season_catalogue.csv", "ends": "2024-08-25"}
    whole, part = (
        np.mean(list(listed(f"season_{name}", "change", **options).values())) for name in ("whole", "partial")
    )
    assert part == pytest.approx(whole, abs=0.01)
    assert "as only a part of one" in "".join(run("season_partial")["attention"])
    assert sum(listed("season_partial", "units", whole_periods=True).values()) < 0.9 * sum(
        listed("season_whole", "units").values()
    )


def test_a_fall_after_a_peak_or_after_a_rise_in_prices_is_no_part_of_a_week():
    week = pl.col("week").rank("dense") - 20
    after_peak = KITCHEN.with_columns(pl.col("units") * pl.when(week.is_between(-3, -1)).then(3).otherwise(1))
    dearer = pl.when(week == 0).then(1.5).otherwise(1)
    for sales in (after_peak, KITCHEN.with_columns(pl.col("price") * dearer, pl.col("units") // dearer**2.5)):
        assert "only a part" not in "".join(run(sales, margin_percent=60)["understood"])


@pytest.mark.parametrize(
    "form", ["R{}", "R {}", "Rs. {}", "RM{}", "{} lei", "{} Ft", "S/ {}", "{} zł", "{}円", "KSh {}"]
)
def test_a_currency_may_be_written_in_letters(form):
    sales = pl.read_csv(READING / "rand_prices.csv", separator=";")
    prices = listed(sales.with_columns(price=pl.format(form, pl.col("price").str.strip_prefix("R"))))
    assert prices == {row[1]: float(row[2][1:].replace(",", ".")) for row in sales.rows()}


def test_a_measure_is_no_currency():
    with pytest.raises(pm.InputError, match="is not a number"):
        listed(KITCHEN.with_columns(price=pl.format("{}g", "price")))


def test_of_two_columns_of_prices_the_totals_decide_or_the_user_is_asked():
    two = KITCHEN.with_columns(selling_price="price", price=pl.col("price").max().over("sku"))
    with pytest.raises(pm.InputError, match="--price selling_price"):
        listed(two)
    assert listed(two.with_columns(total=pl.col("selling_price") * pl.col("units"))) == listed(KITCHEN)
    by_weight = KITCHEN.with_columns(unit_price=(pl.col("price") / pl.col("sku").rank("dense")).round(2))
    assert listed(by_weight) == listed(KITCHEN)


def test_a_review_leaves_out_a_part_of_a_week():
    def review(sales):
        sales.write_csv("sales.csv")
        return pm.review("sales.csv", ledger="l.jsonl")

    whole = case("season_whole")
    run(whole.filter(pl.col("week") < "2024-02-05"), ledger="l.jsonl")
    assert (
        review(case("season_partial"))["forecasts"] == review(whole.filter(pl.col("week") < "2024-02-19"))["forecasts"]
    )
    assert Path("l.jsonl").read_text().count("\n") == 1


@pytest.mark.parametrize("form", ["Rp {}.000", "{}.000đ", "¥{},000"])
def test_a_currency_without_cents_has_no_decimals(form):
    prices = listed(KITCHEN.with_columns(price=pl.format(form, pl.col("price").round().cast(pl.Int64))))
    assert prices == {"LID": 8000, "PAN": 32000, "POT": 50000}


@pytest.mark.parametrize("words", [("No Promotion", "Leaflet", "TV"), ("Regular", "Promo", "Clearance")])
def test_a_column_of_promotions_may_name_their_kinds(words):
    sales = pl.read_csv(ROOT / "examples/sales.csv")
    kind = (pl.col("promo") * (1 + pl.int_range(pl.len()) % 2)).replace_strict([0, 1, 2], words)
    named = sales.with_columns(promo=kind).rename({"promo": "Promotion" if "TV" in words else "Price type"})
    assert run(named)["prices"] == run(sales)["prices"]


@pytest.mark.parametrize(
    ("column", "words"),
    [("Payment status", ("Paid", "Refunded")), ("Void?", ("False", "True")), ("Refunded", ("n", "y"))],
)
def test_a_voided_line_is_no_sale(column, words):
    is_void = pl.col("order_id") % 3 == 0
    marked = LINES.with_columns(is_void.replace_strict([False, True], words).alias(column))
    assert listed(marked, "units") == listed(LINES.filter(~is_void), "units")


def test_a_year_and_a_week_may_have_other_names():
    sales = case("calendar_year_iso_week").with_columns(year=2025 + (pl.col("week") == 1)).reverse()
    for year, week in (("ISO Year", "ISO Week"), ("Fiscal Year", "Week"), ("Jahr", "KW")):
        assert listed(sales.rename({"year": year, "week": week})) == {"PAN": 36, "POT": 50}
