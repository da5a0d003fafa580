"""What a shop keeps beside its sales, and lists that follow each other."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES

import phantom_market as pm
from benchmarks.retail import weekly_shops
from phantom_market.cli import main
from phantom_market.retail.ledger.file import open_ledger

CASES = FIXTURES / "cases"
TOTALS = CASES / "base_totals.csv"
SHOPIFY = """\
Handle,Title,Body (HTML),Type,Option1 Name,Option1 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,\
Variant Price,Image Src,Cost per item,Status
mug,Blue mug,"<p>Two
lines</p>",Kitchen,Size,Small,MUG,shopify,-2,9.50,a.jpg,4.00,active
mug,,,,,Large,Pot,,0,24.00,,20.00,
mug,,,,,,,,,,b.jpg,,
tea,Tea,,Drinks,Title,Default Title,,shopify,50,6.00,,5.00,active
jug,Jug,,Kitchen,Title,Default Title,JUG,shopify,5,12.00,,5.00,draft
"""
WOOCOMMERCE = """\
ID,Type,SKU,Name,Published,In stock?,Stock,Sale price,Regular price,Categories,Parent,Cost of goods
1,variable,,Crockery,1,1,,,,"Kitchen, Gifts",,
2,variation,Mug,Crockery - Mug,1,1,0,,9.50,,id:1,4
3,variation,Pot,Crockery - Pot,1,1,,,24,,id:1,20
4,simple,,Tea,1,1,50,6,9,Drinks,,5
5,simple,JUG,Jug,-1,1,5,,12,Kitchen,,5
"""


def listed(sales=TOTALS, catalogue=None, **options):
    if catalogue:
        Path("c.csv").write_text(catalogue)
    found = pm.recommend(sales, demand="elastic", catalogue=catalogue and "c.csv", seed=0, **options)
    return {row["product"]: row for row in found["prices"]}, found


class Small(weekly_shops.Clean):
    size, past = 6, 20


def follow(shop, weeks, **options):
    """Each week's list, as a table."""
    for _ in range(weeks):
        shop.export(Path())
        rows = pl.DataFrame(pm.recommend("sales.csv", demand="elastic", seed=0, **options)["prices"]).sort("product")
        shop.trade(rows["new_price"].to_numpy())
        yield rows


def test_a_catalogue_overrides_the_sales():
    catalogue = (
        "Export of today\n\nSKU;Name;Price;Cost;Category\nmug;Blue mug;9,50;4,00;Kitchen\nNEW;Jug;12;5;\nTea;;;;\n"
    )
    (rows, found), (plain, _) = listed(catalogue=catalogue, report="p.html"), listed()
    assert set(rows) == {"Mug", "Tea", "NEW"}
    assert [rows["Mug"][key] for key in ("price", "unit_cost", "name", "category")] == [9.5, 4, "Blue mug", "Kitchen"]
    assert [rows["Tea"][key] for key in ("price", "unit_cost")] == [plain["Tea"][key] for key in ("price", "unit_cost")]
    assert (rows["NEW"]["new_price"], rows["NEW"]["units"]) == (12, 0)
    assert [(row["category"], row["prices"]) for row in found["categories"] if row["prices"] == 1] == [("Kitchen", 1)]
    assert all(words in Path("p.html").read_text() for words in ("Blue mug", "By category"))


def test_a_catalogue_gives_each_market_its_own_price():
    sales = pl.read_csv(TOTALS)
    pl.concat([sales.with_columns(store=pl.lit(name)) for name in ("North", "South")]).write_csv("s.csv")
    _, found = listed("s.csv", "store,sku,price\nsouth,Mug,9\nNorth,Mug,10\nNorth,Tea,6\n")
    assert [(row["market"], row["price"]) for row in found["prices"]] == [("North", 10), ("North", 6), ("South", 9)]


def test_one_row_for_all_markets_skips_a_closed_one_and_gets_one_price_back():
    sales = pl.read_csv(TOTALS).drop("store")
    stores = {"North": sales, "South": sales, "Shut": sales.filter(pl.nth(0) < pl.nth(0).sort().get(45))}
    pl.concat([rows.with_columns(store=pl.lit(name)) for name, rows in stores.items()]).write_csv("s.csv")
    catalogue, options = (
        "sku,Price,stock\nPot,35.89,800\n",
        {"ends": "2027-01-31", "out": "b.csv", "changes_only": True},
    )
    with pytest.raises(pm.InputError, match="Add --chain"):
        listed("s.csv", catalogue, **options)
    rows = listed("s.csv", catalogue, **options, chain=True)[1]["prices"]
    assert [(row["market"], row["stock"]) for row in rows] == [
        (name, pytest.approx(400)) for name in ("North", "South")
    ]
    assert pl.read_csv("b.csv").rows() == [("Pot", rows[0]["new_price"])]


def test_slips_in_a_catalogue_hold_their_own_rows_and_row_numbers_name_no_product():
    pl.read_csv(TOTALS).with_columns(pl.col("product").replace({"Mug": "1", "Pot": "2", "Tea": "3"})).write_csv("s.csv")
    rows, found = listed("s.csv", "id,sku,price,cost\n2,1,0.1,6\n3,2,35.89,0.15\n1,3,4.79,3\n")
    assert [(row["price"], row["profit"]) for row in rows.values()][:2] == [(0.1, None), (35.89, None)]
    assert (rows["1"]["change"], rows["2"]["change"], found["total"]["before"]) == (0, 0, rows["3"]["profit"])


def test_a_sale_price_counts_only_within_its_dates():
    header = "Type,SKU,Published,In stock?,Sale price,Regular price,Date sale price ends,Categories\n"
    lines = 'simple,Mug,1,1,7,10,2020-01-31 23:59:59,"Tea\\, loose, Gifts"\nsimple,Tea,1,1,4,5,2099-01-01,\n'
    rows, _ = listed(catalogue=header + lines + "simple,Pot,1,0,,30,,\n")
    assert [rows["Mug"]["price"], rows["Mug"]["category"], rows["Tea"]["price"]] == [10, "Tea, loose", 4]
    assert rows["Pot"]["reason"] == "kept: sold out"


def test_time_left_counts_from_a_date_that_ends_its_week():
    sales = pl.read_csv(TOTALS)
    sales.rename({sales.columns[0]: "week_ending"}).write_csv("s.csv")
    rows, _ = listed("s.csv", "sku,price,stock\nMug,10,50\n", ends="2026-10-12", ledger="l.jsonl")
    assert (rows["Mug"]["periods_left"], json.loads(Path("l.jsonl").read_text())["after"]) == (1, "2026-10-05")


@pytest.mark.parametrize(("export", "column"), [(SHOPIFY, "Variant Price"), (WOOCOMMERCE, "Regular price")])
def test_a_shop_systems_export_is_read_as_it_is_and_gets_its_changes_back(export, column):
    rows, _ = listed(catalogue=export, out="back.csv", changes_only=True)
    assert {name: (row["price"], row["unit_cost"], row["category"]) for name, row in rows.items()} == {
        "Mug": (9.5, 4, "Kitchen"),
        "Pot": (24, 20, "Kitchen"),
        "Tea": (6, 5, "Drinks"),
    }
    assert rows["Mug"]["reason"] == "kept: sold out"
    back = pl.read_csv("back.csv")
    assert back[column][-2] == rows["Pot"]["new_price"] > 24
    assert back["Sale price" if export is WOOCOMMERCE else column][-1] == rows["Tea"]["new_price"] > 6


@pytest.mark.parametrize(
    ("catalogue", "options", "message"),
    [
        ("sku,price\nHat,5\n", {}, "shares no product.*'Hat'"),
        ("sku,cost\nMug,5\n", {}, "no column of prices"),
        ("sku,price,stock\nMug,9,-1\n", {}, "row 2, column stock is -1.*Write 0"),
        ("sku,price\nMug,9\nmug,10\n", {}, "rows 2 and 3"),
        ("sku,price\nMug,950\nTea,600\n", {}, "same currency"),
        ("sku,price,stock\nMug,9,5\n", {"ends": "2020-01-01"}, "2020-01-01, but the sales run until.*later end"),
        ("sku,price,stock\nMug,9,5\n", {"ends": "1/2/2030"}, "such as 2026-12-31"),
        ("sku,price\nMug,9\n", {"ends": "2030-01-01"}, "no product's stock is known"),
        ("sku,price\nMug,9\n", {"max_competitor_ratio": 1.1}, "no competitor's price"),
        ("sku,price,salvage\nMug,9,400\n", {}, "over twice the price"),
        (None, {"variants": "Handle"}, "Give --catalogue"),
    ],
)
def test_a_bad_catalogue_names_the_fix(catalogue, options, message):
    with pytest.raises(pm.InputError, match=message):
        listed(catalogue=catalogue, **options)


def test_rules_tie_prices_to_a_competitors_and_to_each_other():
    catalogue = "sku,price,cost,competitor_price,style\nMug,8,7,8,a\nTea,7.6,2,,a\nPot,24,20,23,\n"
    rows, _ = listed(catalogue=catalogue, max_competitor_ratio=1.05, variants="style", catalogue_columns="price=price")
    assert (rows["Pot"]["new_price"], rows["Pot"]["rule"]) == (24.15, "max_competitor_ratio")
    assert rows["Mug"]["new_price"] == rows["Tea"]["new_price"] <= 8.4
    rules = {"products": {"a": {"same_price": "x"}, "b": {"same_price": "X"}}, "min_competitor_ratio": 1}
    pricer = pm.Pricer(prices=[10, 10.5, 10], unit_cost=2, products=list("abc"), rules=rules, seed=0)
    prices = pricer.step([9, 9, 9], competitor_price=[np.nan, 10.9, np.nan])
    assert prices[0] == prices[1] > 10.899 > prices[2]


def test_the_same_export_gives_the_same_list_and_no_second_entry():
    first, _ = listed(ledger="new/l.jsonl")
    written = Path("new/l.jsonl").read_bytes()
    assert listed(ledger="new/l.jsonl")[0] == first
    applied = "sku,price\n" + "".join(f"{name},{row['new_price']}\n" for name, row in first.items())
    again, _ = listed(catalogue=applied, ledger="new/l.jsonl")
    assert [row["new_price"] for row in again.values()] == [row["new_price"] for row in first.values()]
    assert Path("new/l.jsonl").read_bytes() == written
    for _ in range(2):  # Other rules must also undo what the first list has changed.
        listed(catalogue=applied, ledger="new/l.jsonl", max_change=0, out="back.csv", changes_only=True, overwrite=True)
        undone = {name: row["price"] for name, row in first.items() if row["change"]}
        assert dict(pl.read_csv("back.csv").rows()) == undone != {}
    assert Path("new/l.jsonl").read_bytes().removeprefix(written).count(b"\n") == 1


def test_a_ledger_of_format_1_goes_on_even_after_a_torn_entry():
    shutil.copytree(FIXTURES / "ledger1", ".", dirs_exist_ok=True)
    whole = Path("ledger.jsonl").read_bytes()
    Path("ledger.jsonl").write_bytes(torn := whole + whole[:200])
    for _ in range(2):
        rows, found = listed("sales.csv", ledger="ledger.jsonl", margin_percent=40, report="p.html", overwrite=True)
    first, last = (json.loads(line)["rows"] for line in whole.splitlines())
    assert [row["unit_cost"] for row in rows.values()] == pytest.approx(0.6 * np.array(first["price"]))
    assert [row["last_listed"] for row in rows.values()] == last["new_price"]
    assert found["since_last_list"]["charged"] == np.not_equal(last["price"], last["new_price"]).sum() > 0
    assert "Since the last list" in Path("p.html").read_text()
    assert "Line 3 of the ledger was cut short, and is passed over." in found["understood"]
    assert json.loads(Path("ledger.jsonl").read_bytes().removeprefix(torn))["rows"]["product"] == list(rows)


def test_a_ledger_that_does_not_belong_is_refused_and_left_alone(capsys):
    shutil.copytree(FIXTURES / "ledger1", ".", dirs_exist_ok=True)
    whole, sales = Path("ledger.jsonl").read_text(), pl.read_csv("sales.csv")
    sales.with_columns(pl.col("units") * 2).write_csv("sister.csv")
    sales.head(60).write_csv("older.csv")
    for text, export, message in [
        (whole, TOTALS, "another shop's: most of its products"),
        (whole, "sister.csv", "another shop's: the units"),
        (whole, "older.csv", "Export the latest"),
        (whole.replace('"ledger": 1', '"ledger": 2'), "sales.csv", "format 2.*Upgrade"),
        ("sku,price\n", "sales.csv", "line 1 is not an entry"),
        (whole.replace("base_price", "x"), "sales.csv", "line 2 is not an entry"),
    ]:
        Path("l.jsonl").write_text(text)
        with pytest.raises(pm.InputError, match=message):
            pm.recommend(export, ledger="l.jsonl")
        assert Path("l.jsonl").read_text() == text
    with open_ledger("ledger.jsonl"):
        assert main(["recommend", "sales.csv", "--ledger", "ledger.jsonl"]) == 2
    assert "Another process is writing the ledger" in capsys.readouterr().err


@pytest.mark.parametrize("ledger", ["l.jsonl", None])
def test_tests_go_both_ways_by_the_smallest_legal_step_and_never_drift(ledger):
    """With planned moves switched off, and a margin whose cost must not follow the tests."""

    class Noisy(Small):
        moves, median, spread = 0, 8, 0

        def open(self):
            self.prices = self.usual = np.full(self.size, 7.49)
            self.slope = np.full(self.size, 2.5)

    options = {"endings": [0.49, 0.99], "margin_percent": 40, "ledger": ledger}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("phantom_market.retail.plan.planning._LEAST_SURE", np.inf)
        for module in ("planning", "price_tests"):
            patch.setattr(f"phantom_market.retail.plan.{module}.test_sizes", lambda start, base: 0.03 + 0 * base)
        lists = list(follow(Noisy(0), 9, **options))
    prices, tests = (np.array([rows[column] for rows in lists]) for column in ("new_price", "test"))
    np.testing.assert_allclose(prices, 7.49 + 0.5 * tests)
    assert (tests.sum(axis=1) == 0).all()
    assert ((tests.min(axis=0), tests.max(axis=0)) == np.array([[-1], [1]])).all()
    assert {cost for rows in lists for cost in rows["unit_cost"]} == {4.494}


def test_steady_prices_with_endings_are_tested():
    rows, _ = listed(CASES / "endings_frozen.csv", endings=[0.49, 0.99])
    assert {round(abs(row["new_price"] - row["price"]), 2) for row in rows.values() if row["test"]} == {0.5}
    _, found = listed(CASES / "endings_frozen.csv", endings=[0.49, 0.99], max_change=0.05)
    assert "3 of 3 have a test due that the rules do not allow" in " ".join(found["doubts"])


def test_our_own_prices_settle_a_doubt_and_the_tests_then_shrink():
    shop = type("Busy", (weekly_shops.Managed,), {"size": 16, "past": 30, "median": 300})(3)
    before = (shop.prices - shop.best_prices()) / shop.usual
    lists = list(follow(shop, 7, ledger="l.jsonl"))
    warnings = [json.loads(line)["warning"] for line in Path("l.jsonl").read_text().splitlines()]
    assert (bool(warnings[0]), warnings[-1]) == (True, None)
    assert lists[-1]["test"].abs().sum() < lists[0]["test"].abs().sum()
    assert np.abs((shop.prices - shop.best_prices()) / shop.usual).mean() < 0.6 * np.abs(before).mean()


def test_a_slow_sellers_price_is_known_from_the_ledger_in_weeks_without_a_sale():
    shop = type("Tail", (weekly_shops.LongTail,), {"size": 40, "past": 30, "median": 0.7, "spread": 0.3})(0)
    first, second = follow(shop, 2, ledger="l.jsonl")
    assert (first["change"].to_numpy()[shop.rows[-2]["units"] == 0] != 0).sum() > 3
    assert second["price"].to_list() == first["new_price"].to_list()
