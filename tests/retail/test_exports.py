"""What real exports hold beside clean sales. The small files are invented, and each stands for a kind of fault."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from helpers import CASES

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.common.options import from_flags
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales

LINES, TOTALS = (pl.read_csv(CASES / f"base_{kind}.csv") for kind in ("lines", "totals"))
DAY = pl.col("date").str.head(10)


def path_of(source):
    if isinstance(source, pl.DataFrame):
        source.write_csv("sales.csv")
        return "sales.csv"
    return source if Path(source).exists() else next(CASES.glob(f"{source}.*"))


def read(source, **options):
    return read_sales(path_of(source), from_flags(ReadingOptions, options))


def said(sales):
    return "\n".join(sales.understood())


def periods(source, **options):
    return read(source, **options).rows.select("product", "period", "price", "asked", "cost", "units").rows()


def listed(source, **options):
    """The rows by product, and all that is said about them."""
    found = pm.recommend(path_of(source), demand="elastic", **options)
    return {row["product"]: row for row in found["prices"]}, "\n".join(found["understood"] + found["doubts"])


def latest(source, product="Mug", **options):
    sales = read(source, **options)
    return sales.rows.filter(product=sales.products.index(product))["asked"][-1]


@pytest.mark.parametrize(
    "written",
    [
        pl.col("date"),
        pl.col("date").str.to_datetime().dt.strftime("%d.%m.%Y %-I:%M %p"),
        pl.col("date").str.to_datetime().dt.epoch("s"),
        DAY,
    ],
    ids=["ISO", "a clock of twelve hours", "epoch", "no clock"],
)
@pytest.mark.parametrize("dropped", [[], ["order_id"]])
def test_todays_price_is_the_latest_in_any_order_of_rows(written, dropped):
    for order in ("newest", "oldest"):
        lines = pl.read_csv(CASES / f"price_changed_today_{order}_first.csv")
        assert latest(lines.with_columns(date=written).drop(dropped)) == 11.49


@pytest.mark.parametrize(("last", "price"), [([9.49], 9.49), ([6.99], 8.49), ([6.99, 6.99], 6.99), ([16.99], 8.49)])
def test_one_line_can_show_a_rise_but_may_be_a_coupon_or_a_slip(last, price):
    more = [(9000 + i, f"2026-04-12 23:0{i}", "Mug", 1, paid, 6.0) for i, paid in enumerate(last)]
    lines = pl.concat([pl.DataFrame(more, LINES.schema, orient="row"), LINES])
    assert (latest(lines), "taken as a coupon" in said(read(lines))) == (price, price != last[-1])


def test_the_cost_is_the_latest_and_a_wild_one_holds_the_price():
    tea = listed("cost_changed_midweek", min_margin=0.2)[0]["Tea"]
    assert (tea["unit_cost"], tea["new_price"], tea["rule"]) == (5.2, 5.26, "min_margin")
    is_last_pot = pl.col("date") == pl.col("date").filter(product="Pot").max()
    for source in ("cost_tripled", LINES.with_columns(cost=pl.when(is_last_pot).then(46).otherwise("cost"))):
        pot = listed(source)[0]["Pot"]
        assert (pot["change"], pot["unit_cost"], pot["profit"]) == (0, 46, None)
        assert pot["reason"] == "kept: its latest cost is far from the earlier ones"


def test_exports_that_overlap_count_once_and_an_orders_like_lines_twice():
    assert periods("overlapping_exports") == periods("base_lines")
    assert "120 rows with a copy in the file" in said(read("overlapping_exports"))
    scanned_twice = pl.concat([LINES, LINES.gather_every(9)])
    assert read(scanned_twice).rows["units"].sum() == scanned_twice["quantity"].sum()
    assert "Counted 76 lines with the same cells" in said(read(scanned_twice))
    assert periods(pl.concat([LINES] * 3)) == periods(LINES)
    assert periods(pl.concat([LINES, LINES[200:500], LINES[300:400]])) == periods(LINES)


def test_a_later_export_knows_of_refunds_and_of_the_rest_of_a_week():
    status = pl.when(pl.int_range(pl.len()) == 350).then(pl.lit("refunded")).otherwise(pl.lit("paid"))
    first, second = LINES.with_columns(status=pl.lit("paid"))[:400], LINES.with_columns(status=status)
    assert periods(pl.concat([first, second[300:]])) == periods(second)
    cut_short = TOTALS[:60].with_columns(pl.col("units") // pl.when(pl.int_range(60) >= 57).then(2).otherwise(1))
    assert periods(pl.concat([cut_short, TOTALS[51:]])) == periods(TOTALS)


def write_sheets(sheets):
    with xlsxwriter.Workbook("sales.xlsx") as book:
        for name, frame in sheets.items():
            frame.write_excel(book, name)
    return "sales.xlsx"


@pytest.mark.parametrize("seed", range(12))
def test_shuffling_splitting_and_overlapping_an_export_leaves_its_list(seed):
    rng = np.random.default_rng(seed)
    lines = pl.read_csv(CASES / "price_changed_today_oldest_first.csv")
    # Some lines are scanned twice, and some customers have a coupon.
    lines = lines.with_columns(pl.col("price") - 0.5 * pl.Series(rng.random(lines.height) < 0.05))
    with_real_twins = pl.concat([lines, lines[3::41]]).sort("date", maintain_order=True)
    export = [with_real_twins, lines.with_columns(DAY), lines.drop("order_id").with_columns(DAY), TOTALS][seed % 4]
    days = export["date"].str.head(10).unique().sort()
    first = int(rng.integers(len(days) // 2))
    last = first + int(rng.integers(len(days) // 6, len(days) // 2))
    parts = [export.filter(days[last] >= DAY), export.filter(days[first] <= DAY)]
    parts = [part.sample(fraction=1, shuffle=True, seed=seed) for part in parts[:: rng.choice([1, -1])]]
    if seed % 3:
        changed = pl.concat(parts).sample(fraction=1, shuffle=True, seed=seed)
    else:
        changed = write_sheets({"a": parts[0], "b": parts[1].select(reversed(export.columns))})
    assert listed(changed)[0] == listed(export)[0]


def test_every_sheet_with_the_same_columns_is_read():
    sales = read("two_sheets")
    assert (sales.rows["lines"].sum(), sales.rows["asked"][-1]) == (112, 7.95)
    store = TOTALS.drop("store")
    sales = read(
        write_sheets({"North": store, "Notes": pl.DataFrame({"by": ["Finance"]}), "South": store}), market="sheet"
    )
    assert (sales.markets, sales.rows.height) == (["North", "South"], 240)
    assert "Not read: the sheet Notes" in said(sales)


def test_profit_and_margins_are_net_of_tax_and_prices_are_not():
    (gross, words), net = listed("vat_inclusive", seed=0), listed("base_lines", seed=0)[0]
    assert "The prices include tax (20.0%), from column vat, read as each line's amount" in words
    for name, row in gross.items():
        assert row["change"] >= 0
        assert (row["new_price"] / 1.2, row["profit"], row["revenue"]) == pytest.approx(
            [net[name][key] for key in ("new_price", "profit", "revenue")], rel=0.004
        )
    tea = listed("vat_inclusive", min_margin=0.43, endings="0.49,0.99", max_change=0.2)[0]["Tea"]
    assert tea["new_price"] == 6.49  # The first ending above 1.2 * 3 / 0.57 = 6.32.
    without_costs = pl.read_csv(CASES / "vat_inclusive.csv").drop("cost")
    for ledger, price in (("l.jsonl", 10.19), (None, 10.79)):  # Today's, and the median.
        mug = listed(without_costs, margin_percent=40, ledger=ledger)[0]["Mug"]
        assert mug["unit_cost"] == pytest.approx(0.6 * price / 1.2)
    assert pm.fit_sales(CASES / "vat_inclusive.csv")["markets"][0]["start_price"] == pytest.approx(
        [8.49, 24.79, 4.79], abs=0.005
    )
    replays = [pm.backtest(CASES / f"{name}.csv")["replay"]["policies"] for name in ("vat_inclusive", "base_lines")]
    assert [row["per_period"] for row in replays[0]] == pytest.approx(
        [row["per_period"] for row in replays[1]], rel=0.01
    )


RATE = pl.when(product="Tea").then(0.07).otherwise(0.19)
UNIT_TAX = pl.col("price") * RATE / (1 + RATE)


@pytest.mark.parametrize(
    ("column", "values", "options"),
    [
        ("VAT", (UNIT_TAX * pl.col("quantity")).round(2), {}),
        ("vat", UNIT_TAX.round(2), {}),
        ("VAT %", (100 * RATE).round(), {}),
        ("vat", RATE, {}),
        ("Tax (included)", (UNIT_TAX * pl.col("quantity")).round(2), {}),
        ("Taxes", (UNIT_TAX * pl.col("quantity")).round(2), {"tax": "taxes"}),
    ],
)
def test_tax_is_read_from_rates_or_amounts(column, values, options):
    rates = read(LINES.with_columns(values.alias(column)), **options).rows.group_by("product").median().sort("product")
    assert rates["tax"].to_list() == pytest.approx([0.19, 0.19, 0.07], abs=0.002)


def test_tax_is_not_taken_off_unless_the_file_or_a_flag_says_so():
    taxed = LINES.with_columns(tax=0.08 * pl.col("price"))
    assert "tax" not in read(taxed).columns
    assert "Column tax is not used. If the prices include this tax: --tax tax." in said(read(taxed))
    assert "tax" not in read(taxed.rename({"tax": "vat", "price": "Price (excl. VAT)"})).columns
    assert "tax" not in read("vat_inclusive", tax=0).columns
    assert "Give its rate with --tax" in said(read(LINES.rename({"price": "Price (incl. VAT)"})))
    assert {read(LINES, tax=rate).rows["tax"][0] for rate in (20, 0.2, "20%")} == {0.2}
    for tax, message in ((120, "Write 20 for 20%"), ("levy", "gives a tax of")):
        with pytest.raises(pm.InputError, match=message):
            read(LINES.with_columns(levy=0.9 * pl.col("price")), tax=tax)


def test_a_wholesale_order_is_left_out_and_named():
    lines = pl.read_csv(CASES / "one_wholesale_order.csv")
    assert periods(lines) == periods(lines[:-1])
    assert "row 638 (2,000 at 8.47)" in said(read(lines))


def test_of_two_price_lists_the_one_that_sells_most_counts():
    rows, words = listed("two_price_lists", margin_percent=40)
    assert (rows["A"]["price"], rows["B"]["price"]) == (4, 4)
    assert "Several prices are charged side by side for 2" in words
    assert "--market channel" in words
    lines = pl.read_csv(CASES / "two_price_lists.csv")
    for channel, price in (("trade", 4.4), ("walk-in", 4)):
        is_raised = (pl.col("date") >= "2025-06-27") & (pl.col("channel") == channel)
        assert latest(lines.with_columns((pl.col("price") * (1 + 0.1 * is_raised)).round(2)), "A") == price


def test_postage_and_gift_cards_are_no_goods():
    lines = pl.read_csv(CASES / "postage_gift_card.csv")
    assert periods(lines) == periods(lines.filter(product="Mug"))
    assert "Left out as not goods: Gift card 25; POSTAGE" in said(read(lines))
    assert read(lines, goods="postage", not_goods="Mug").products == ["POSTAGE"]
    goods = ["Coffee", "Gift card holder", "Manual grinder", "Mug with gift card", "Shipping box", "Tip jar"]
    others = [
        "DOTCOM POSTAGE",
        "Acme e-Gift Card - $25.00",
        "UPS Ground Shipping",
        "Shipping (2 days)",
        "Bank Charges",
        "Manual",
        "Tip",
    ]
    titles = pl.Series(np.resize(goods + others, LINES.height))
    sales = read(LINES.with_columns(description=titles, StockCode=titles.rank("dense")).drop("product"))
    assert sorted(sales.titles) == goods


def test_an_id_tells_twins_apart_and_outlasts_a_new_title():
    rows, _ = listed("upc_id_twins", margin_percent=40)
    assert {code: row["elasticity"] for code, row in rows.items()} == pytest.approx(
        {"901": -2, "902": -2, "903": -2}, abs=0.45
    )
    assert rows["902"]["name"] == "OAT RINGS"
    sales = read("etsy_retitled")
    assert (sales.products, sales.rows.filter(product=0)["price"].n_unique()) == (["71", "72"], 2)
    renamed = pl.when(pl.int_range(pl.len()) > 60).then(pl.lit("Big mug")).otherwise("Lineitem name")
    assert read(pl.read_csv(CASES / "shopify_code.csv").with_columns(renamed.alias("Lineitem name"))).products == [
        "MUG"
    ]
    # Variants share their parent's id, and sell side by side.
    assert read(LINES.rename({"product": "product_name"}).with_columns(product_id=7)).products == ["Mug", "Pot", "Tea"]


@pytest.mark.parametrize("name", ["STORE_NUM", "Store No.", "branch_code", "outlet"])
def test_a_stores_number_is_its_market(name):
    sales = read(pl.read_csv(CASES / "store_num.csv").rename({"STORE_NUM": name}))
    assert (sales.markets, sales.series.max() + 1, "totals" in sales.what) == (["11", "12", "13"], 6, True)


def test_an_orders_discount_is_spread_over_its_lines():
    rows, _ = listed("etsy_coupon", margin_percent=40)
    assert [row["price"] for row in rows.values()] == [20, 10]
    assert set(read("shopify_code").rows.select("price", "asked").rows()) == {(20, 20), (14, 20)}
    Path("s.csv").write_text(
        "Name,Subtotal,Discount Amount,Created at,Lineitem quantity,Lineitem sku,Lineitem price,Lineitem discount\n"
        "#1,36,4,2026-01-05,1,A,10,0\n#1,,,2026-01-05,2,B,15,0\n"  # A tenth off all.
        "#2,35,5,2026-01-06,1,A,10,5\n#2,,,2026-01-06,2,B,15,0\n"  # The order's discount is that of its line.
        "#3,40,7,2026-01-07,1,A,10,0\n#3,,,2026-01-07,2,B,15,0\n"  # Free shipping.
    )
    assert read("s.csv", period="day").rows["price"].to_list() == [9, 5, 10, 13.5, 15, 15]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("discount", 0.25),
        ("discount", 25),
        ("Discount %", 25),
        ("discount", pl.lit("25%")),
        ("discount", pl.col("price") * pl.col("quantity") / 4),
    ],
    ids=["share", "more than the price", "percent", "percent sign", "amount"],
)
def test_any_other_discount_is_named_and_taken_off_when_asked(column, values):
    lines = LINES.with_columns(**{column: values})
    assert "--discount" in said(read(lines))
    assert read(lines, discount=column).rows["price"].to_numpy() == pytest.approx(
        0.75 * read(lines).rows["price"].to_numpy()
    )


@pytest.mark.parametrize(
    ("column", "flag"),
    [
        ("Amazon price", "competitor_price"),
        ("units_in_stock", "stock"),
        ("promo_budget", "promotions"),
        ("Artikel-Nr", "product"),
    ],
)
def test_a_column_that_matters_is_named_with_its_flag(column, flag):
    totals = TOTALS.with_columns((pl.int_range(pl.len()) % 4).alias(column))
    assert f"--{flag} {column}." in said(read(totals)).replace('"', "")
    assert "is not used" not in said(read(totals, **{flag: column}))


def test_a_receipts_number_is_not_shopifys_order():
    sales = read("shopify_pos")
    sold = sales.rows.filter(product=sales.products.index("TEE")).group_by("market").sum().sort("market")
    assert (sales.markets, sold["units"].to_list()) == (["(none)", "Main St"], [48, 56])


@pytest.mark.parametrize(("since", "price"), [("2026-04-06", 19.99), ("2026-04-11", 19.99), ("2026-01-19", 15.3)])
def test_a_sale_price_is_no_regular_one_unless_it_lasts(since, price):
    is_reduced = pl.col("date") >= since
    lines = LINES.filter(product="Mug").select(
        pl.col("order_id").alias("Name"),
        pl.col("date").alias("Created at"),
        pl.col("quantity").alias("Lineitem quantity"),
        pl.lit("Shirt").alias("Lineitem name"),
        pl.when(is_reduced).then(15.3).otherwise(19.99).alias("Lineitem price"),
        pl.when(is_reduced).then(19.99).alias("Lineitem compare at price"),
    )
    assert listed(lines, cost=8)[0]["Shirt"]["price"] == price


def test_a_zoned_time_is_on_the_shops_own_day():
    sales = read("zoned")
    assert sales.calendar.label(sales.rows["period"].to_numpy()[:1]) == ["2026-01-05"]


@pytest.mark.parametrize("title", ['"Best Dad" Mug', '"Best Dad Mug', 'Mug "Best Dad"', '12" Mug'])
def test_a_quote_in_a_file_of_tabs_is_a_letter(title):
    Path("a.txt").write_text((CASES / "amazon_quoted_word.txt").read_text().replace('"Best Dad" Mug', title))
    sales = read("a.txt")
    assert (sales.titles, sales.rows["lines"].sum()) == ([title, "Plain Mug"], 56)


def test_ebays_report_and_a_single_product_are_read_unaided():
    sales = read("ebay_orders")
    assert (sales.products, sales.rows["units"].sum(), sales.rows["asked"][0]) == (["K0", "K1"], 379, 10)
    assert (read("one_product").products, read("one_product").rows.height) == (["all"], 60)
    for unnamed in (TOTALS.rename({"product": "Ware"}), TOTALS.drop("product")):
        with pytest.raises(pm.InputError, match="--product"):
            read(unnamed)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("woo_analytics_orders", "Export one row for each item"),
        ("wide_days", "a column for each period (d_1 to d_84). Sales need one table with a row for each product"),
        ("wide_days_prices", "join prices and units"),
        ("trailing_zero_weeks", "Nothing was sold in the last 4 weeks"),
    ],
)
def test_another_shape_is_refused_with_the_one_that_works(name, message, capsys):
    assert main(["recommend", str(path_of(name))]) == 2
    assert message in capsys.readouterr().err


def test_whole_orders_in_one_cell_are_refused_under_any_header():
    orders = pl.read_csv(CASES / "woo_analytics_orders.csv").select("Date", "Product(s)", "Items sold", "Net Sales")
    with pytest.raises(pm.InputError, match="holds whole orders"):
        read(orders)


@pytest.mark.parametrize(("name", "decimals"), [("yen_one_cheap", 0), ("cheap_cents", 2), ("revenue_column", 2)])
def test_listed_prices_can_be_charged(name, decimals):
    prices = np.array([(row["price"], row["new_price"]) for row in listed(name)[0].values()])
    assert (prices.round(decimals) == prices).all()
    assert (prices[:, 0] != prices[:, 1]).any()


def test_rules_in_two_spellings_are_merged_unless_they_differ():
    assert listed("base_totals", rules=CASES / "two_spellings.toml")[0]["Mug"]["new_price"] == 10.49
    with pytest.raises(pm.InputError, match=r"two spellings, with a fixed of 10\.49 and of 11"):
        listed("base_totals", rules={"products": {"Mug": {"fixed": 10.49}, "mug": {"fixed": 11}}})


@pytest.mark.parametrize(("weeks_ago", "is_old"), [(2, False), (4, True)])
def test_an_old_export_is_called_old(weeks_ago, is_old):
    shift = datetime.date.today() - datetime.timedelta(weeks=weeks_ago) - datetime.date(2026, 10, 5)
    assert ("The export is old" in listed(TOTALS.with_columns(pl.col("date").str.to_date() + shift))[1]) == is_old


def test_a_csv_for_excel_begins_with_a_mark_and_a_cost_may_be_a_number():
    totals = TOTALS.with_columns(pl.col("product").replace("Tea", "Thé")).drop("cost")
    assert listed(totals, cost=0.6, out="plain.csv")[0]["Thé"]["unit_cost"] == 0.6
    listed(totals, cost="0.6", out="excel.csv", bom=True)
    assert Path("excel.csv").read_bytes() == b"\xef\xbb\xbf" + Path("plain.csv").read_bytes()


def test_totals_that_a_later_export_restates_are_not_added():
    restated = TOTALS[48:].with_columns(pl.col("units") - (pl.int_range(pl.len()) < 12))
    assert periods(pl.concat([TOTALS[:60], restated])) == periods(TOTALS)
    assert read(pl.concat([TOTALS, TOTALS[50].with_columns(price=20.0)])).rows["units"].sum() > TOTALS["units"].sum()


def test_copies_are_found_where_some_orders_have_no_id():
    lines = LINES.with_columns(pl.when(pl.col("order_id") % 5 > 0).then("order_id"))
    assert periods(pl.concat([lines[:400], lines[200:]])) == periods(lines)


def test_returns_and_cancellations_are_no_sales_however_they_are_marked():
    is_undone = pl.col("order_id") % 7 == 0
    undone, kept = LINES.filter(is_undone), read(LINES.filter(~is_undone)).rows["units"].to_list()
    status = pl.when(is_undone).then(pl.lit("Cancelled")).otherwise(pl.lit("Paid"))
    for export in (
        LINES.with_columns(status=status).drop("order_id"),
        LINES.with_columns((pl.col("quantity") * is_undone).alias("Returned Quantity")),
        pl.concat([LINES.with_columns(type=pl.lit("Sale")), undone.with_columns(type=pl.lit("Refund"))]),
        write_sheets({"Sales": LINES, "Returns": undone.rename({"quantity": "Qty"})}),
    ):
        assert read(export).rows["units"].to_list() == kept


def test_vat_that_was_added_or_is_a_code_is_only_named():
    value = pl.col("price") * pl.col("quantity")
    for lines in (
        LINES.with_columns(VAT=0.2 * value, Total=1.2 * value),
        LINES.with_columns(VAT=pl.col("quantity").clip(1, 2)),
    ):
        assert ("tax" in read(lines).columns, "--tax VAT" in said(read(lines))) == (False, True)
    assert "tax" in read(LINES.with_columns(VAT=value / 6, Total=value)).columns


def test_a_list_needs_to_know_which_date_is_the_latest():
    months = TOTALS[:36].with_columns(date=pl.format("01/{}/2026", pl.col("date").rank("dense"))).reverse()
    with pytest.raises(pm.InputError, match="--date_order"):
        listed(months)
    assert listed(months, date_order="dmy")[0]["Pot"]["price"] == TOTALS["price"][35]


def test_rows_of_one_unit_prices_of_whole_lines_and_columns_of_lists():
    singles = (
        LINES.with_columns(quantity=pl.int_ranges("quantity")).explode("quantity", empty_as_null=False).drop("quantity")
    )
    with pytest.raises(pm.InputError, match="give --units 1"):
        read(singles)
    assert periods(singles, units=1) == periods(LINES)
    assert periods(LINES.with_columns(pl.col("price") * pl.col("quantity"))) == periods(LINES)
    LINES.with_columns(discount_codes=pl.concat_list("product"), stock_age=pl.duration(days=1)).write_parquet(
        "l.parquet"
    )
    assert periods("l.parquet") == periods(LINES)


@pytest.mark.parametrize("factor", [0.2, 4])
def test_the_forecast_follows_a_sudden_and_lasting_change(factor):
    is_changed = (pl.col("product") == "Mug") & (pl.col("date") >= "2026-09-14")
    totals = TOTALS.with_columns((pl.col("units") * pl.when(is_changed).then(factor).otherwise(1)).round())
    assert listed(totals)[0]["Mug"]["units"] == pytest.approx(factor * listed(TOTALS)[0]["Mug"]["units"], rel=0.35)
