"""`--changes_only` changes prices and nothing else, and a list leaves a shop's variants and sales standing."""

import csv
import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, ROOT
from importers import Shopify, WooCommerce

import phantom_market as pm

SAFETY = FIXTURES / "safety"
TEES, TODAY = SAFETY / "tee_sales.csv", "2026-12-28"


def listed(catalogue, sales=TEES, **options):
    if "\n" in str(catalogue):
        Path("c.csv").write_text(catalogue)
        catalogue = "c.csv"
    found = pm.recommend(sales, catalogue=catalogue, demand="elastic", seed=0, overwrite=True, **options)
    return {row["product"]: row for row in found["prices"]}


def imported(shop, catalogue, sales=TEES, **options):
    """Checks that the import sets the list's prices and no more, and that the undo file takes it all back."""
    rows = listed(catalogue, sales, changes_only=True, out="import.csv", **options)
    before, rest = shop.state(), shop.without_prices()
    shop.run("import.csv")
    assert shop.without_prices() == rest
    assert {sku: shop.price(sku, TODAY) for sku in rows} == {sku: row["new_price"] for sku, row in rows.items()}
    after = shop.state()
    shop.run("import.undo.csv")
    assert shop.state() == before
    return rows, after


@pytest.mark.parametrize("name", ["woo_products", "woo_few_columns"])
def test_woocommerce_gets_a_new_price_in_the_column_that_it_charges(name):
    _, after = imported(WooCommerce(SAFETY / f"{name}.csv"), SAFETY / f"{name}.csv")
    prices = {one["sku"]: (one["regular price"], one["sale price"]) for one in after}
    assert (prices["MUG"], prices["TEE-L"]) == ((13.2, None), (30, 24.2))
    assert Path("import.csv").read_text().startswith("ID,SKU,Sale price,Regular price\n")


def test_a_planned_sale_survives_and_commas_stay_commas():
    rows, after = imported(WooCommerce(SAFETY / "woo_comma.csv", decimal=","), SAFETY / "woo_comma.csv")
    assert (after[1]["regular price"], after[1]["sale price"]) == (20, 19.5)
    assert rows["TEE-S"]["reason"] == "kept: its sale is temporary or planned"
    assert Path("import.csv").read_text() == 'ID,SKU,Regular price\n4,MUG,"13,20"\n'


def test_shopify_keeps_every_variant_and_no_price_passes_its_compare_at_price():
    rows, _ = imported(Shopify(SAFETY / "shopify_products.csv"), SAFETY / "shopify_products.csv")
    assert [(rows[sku]["new_price"], rows[sku]["rule"]) for sku in ("TEE-L", "MUG")] == [
        (22.99, "compare_at_price"),
        (13.2, "max_change"),
    ]


def test_another_catalogue_gets_its_identifier_and_its_price_alone():
    listed(SAFETY / "dash_text.csv", ROOT / "examples/sales.csv", controls="promo", changes_only=True, out="i.csv")
    assert Path("i.csv").read_text() == "sku,Price\nTravel mug,14.85\nDecaf 250 g,9.33\n"
    listed("sku;price;cost;stock\n MUG;12,00 €;9;5\n", changes_only=True, out="i.csv")
    assert Path("i.csv").read_text() == "sku;price\n MUG;13,20 €\n"
    listed("c.csv", changes_only=True, out="i.xlsx")
    assert [pl.read_excel(name).rows() for name in ("i.xlsx", "i.undo.xlsx")] == [[(" MUG", 13.2)], [(" MUG", 12)]]


def test_the_undo_file_outlives_a_second_run_after_the_import():
    for price in (12, 13.2):
        listed(f"sku,price,cost\nMUG,{price},9\n", changes_only=True, out="i.csv")
        assert [pl.read_csv(name)["price"].item() for name in ("i.csv", "i.undo.csv")] == [13.2, 12]


def test_an_import_that_would_delete_variants_or_a_file_is_refused():
    with pytest.raises(pm.InputError, match="no column Option1 Name, but Shopify needs it"):
        listed("Handle,Title,Variant SKU,Variant Price,Cost per item\nmug,Mug,MUG,12,9\n", changes_only=True)
    Path("i.undo.csv").write_text("mine")
    with pytest.raises(pm.InputError, match=r"i.undo.csv exists"):
        pm.recommend(TEES, catalogue=SAFETY / "woo_products.csv", changes_only=True, out="i.csv")


def test_a_sku_that_a_spreadsheet_has_spoilt_is_not_written_back():
    pl.read_csv(TEES).with_columns(pl.col("sku").replace({"MUG": "007"})).write_csv("s.csv")
    listed("ID,SKU,Sale price,Regular price,Cost of goods\n4,7,,12,9\n", "s.csv", changes_only=True, out="i.csv")
    assert Path("i.csv").read_text() == "ID,Regular price\n4,13.20\n"


def random_shop(rng):
    """Products of one to three variants, most of which share a price, and twelve weeks of their sales."""
    variants = []
    for product in range(8):
        price = round(rng.uniform(5, 1500), 2)
        for size in range(rng.integers(1, 4)):
            own = price if rng.random() < 0.8 else round(price * 1.2, 2)
            variants.append({"product": product, "size": size, "sku": f"P{product}-{size}", "price": own})
            variants[-1]["cost"] = round(own * rng.uniform(0.2, 0.9), 2)
    sales = [
        (datetime.date(2026, 10, 5) + datetime.timedelta(weeks=week), one["sku"], round(one["price"] * factor, 2), sold)
        for week in range(12)
        for one in variants
        for factor in [rng.uniform(0.9, 1.1)]
        for sold in [rng.poisson(300 * factor**-2.5)]
    ]
    pl.DataFrame(sales, ["week", "sku", "price", "units"], orient="row").write_csv("s.csv")
    return variants


def awkward(rng):
    return str(
        rng.choice(["=1+1", "+1.50", "- washable", 'a "b", c', "two\nlines", " padded ", "Größe", "total", "007"])
    )


def write_rows(rows, separator=","):
    with Path("c.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)


def assert_shared_prices_stay_shared(variants, price_of):
    pairs = {(one["product"], one["price"], price_of(one["sku"])) for one in variants}
    assert len(pairs) == len({pair[:2] for pair in pairs}) < len(variants)


@pytest.mark.parametrize("seed", range(8))
def test_any_shopify_export_gets_only_its_prices_changed(seed):
    rng, rows = np.random.default_rng(seed), []
    for one in (variants := random_shop(rng)):
        row = {"Handle": f"p{one['product']}", "Title": "", "Body (HTML)": "", "Option1 Name": "", "Option2 Name": ""}
        if not one["size"]:
            row |= {"Title": awkward(rng), "Body (HTML)": awkward(rng), "Option1 Name": "Size", "Option2 Name": "Cut"}
            row["Status"] = rng.choice(["active", "active", "unlisted", "draft"])
        row |= {"Option1 Value": f"{awkward(rng)}{one['size']} ", "Option2 Value": awkward(rng)}
        row |= {"Variant SKU": one["sku"], "Variant Price": one["price"], "Cost per item": one["cost"]}
        row |= {"Variant Inventory Tracker": "shopify", "Variant Inventory Qty": rng.choice([0, 9, 50])}
        row["Variant Compare At Price"] = rng.choice(["", "", "0.00", one["price"], round(one["price"] * 1.13, 2)])
        rows += [row | {"Image Src": "a.jpg"}, {"Handle": row["Handle"], "Image Src": "b.jpg"}][: rng.integers(1, 3)]
    write_rows(rows)
    shop = Shopify("c.csv")
    found, _ = imported(shop, "c.csv", "s.csv", max_change=0.2)
    assert any(row["change"] for row in found.values())
    shop.run("import.csv")
    assert_shared_prices_stay_shared(variants, lambda sku: shop.price(sku, TODAY))
    for sku, row in found.items():
        assert row["new_price"] <= (float(shop.variant(sku)["Variant Compare At Price"] or 0) or np.inf)


@pytest.mark.parametrize("seed", range(8))
def test_any_woocommerce_export_gets_only_its_prices_changed(seed):
    rng, (separator, decimal) = np.random.default_rng(seed), [",.", ";,", ",,", "\t."][seed % 4]
    sales = {
        "none": ("", ""),
        "over": ("2026-01-01 0:00:00", "2026-01-07 23:59:59"),
        "running": ("2026-12-20 0:00:00", "2027-01-07 23:59:59"),
        "planned": ("2027-02-01 0:00:00", ""),
    }
    rows, kinds = [], {}
    for one in (variants := random_shop(rng)):
        parent = 100 * (one["product"] + 1)
        if not one["size"]:
            rows.append({"ID": parent, "Type": "variable", "SKU": "", "Name": awkward(rng), "Published": 1})
        kind = kinds[one["sku"]] = rng.choice(list(sales), p=[0.7, 0.1, 0.1, 0.1])
        row = {"ID": parent + 1 + one["size"], "Type": "variation", "SKU": one["sku"], "Name": awkward(rng)}
        row |= dict(zip(("Date sale price starts", "Date sale price ends"), sales[kind], strict=True))
        money = {"Sale price": one["price"] * 0.97, "Regular price": one["price"], "Cost of goods": one["cost"]}
        row |= {name: f"{value:.2f}".replace(".", decimal) for name, value in money.items()}
        rows.append(row | {"Parent": f"id:{parent}", "Stock": 7} | ({"Sale price": ""} if kind == "none" else {}))
    write_rows(rows, separator)
    shop = WooCommerce("c.csv", separator, decimal)
    dated = [one for one in shop.state() if kinds.get(one["sku"]) in ("running", "planned")]
    found, after = imported(shop, "c.csv", "s.csv")
    assert any(row["change"] for row in found.values())
    assert all(one in after for one in dated)
    assert_shared_prices_stay_shared(variants, {one["sku"]: one["regular price"] for one in after}.get)


VARIANTS = "sku,price,cost,handle\nTEE-S,20,{},tee\nTEE-L,20,16,tee\n"


@pytest.mark.parametrize(
    "otherwise",
    [
        {"split_variants": True},
        {"rules": {"products": {"TEE-S": {"fixed": 19}}}},
        {"rules": {"products": {"TEE-S": {"below": "TEE-L", "ratio": 0.95}}}},
    ],
)
def test_variants_keep_one_price_unless_the_user_says_otherwise(otherwise):
    tied, split = listed(VARIANTS.format(4)), listed(VARIANTS.format(4), **otherwise)
    assert tied["TEE-S"]["new_price"] == tied["TEE-L"]["new_price"] != 20
    assert split["TEE-S"]["new_price"] < 20 < split["TEE-L"]["new_price"]


@pytest.mark.parametrize("product", ["sku", "product_title"])
def test_variants_are_known_from_the_sales_alone(product):
    sales = pl.read_csv(TEES).filter(pl.col("sku") != "MUG").with_columns(product_title=pl.lit("Tee"))
    sales = sales.with_columns(
        variant_title=pl.col("sku").str.tail(1),
        cost=pl.col("sku").replace_strict({"TEE-S": 4, "TEE-L": 16}),
        price=pl.when(pl.col("date") == pl.col("date").max()).then(20.0).otherwise("price"),
    )
    sales.drop("sku" if product != "sku" else []).write_csv("s.csv")
    for options, n_prices in (({}, 1), ({"split_variants": True}, 2)):
        assert len({row["new_price"] for row in listed(None, "s.csv", **options).values()}) == n_prices


def test_a_variant_whose_cost_is_in_doubt_holds_the_others():
    assert [row["new_price"] for row in listed(VARIANTS.format(400)).values()] == [20, 20]


def test_a_dated_sale_is_marked_down_only_to_clear_stock():
    catalogue = "SKU,Sale price,Regular price,Date sale price ends,Stock,Cost of goods\nMUG,12,15,{},5000,2\n"
    for date in ("2027-01-31 23:59:59", "31/01/2027"):
        assert listed(catalogue.format(date))["MUG"]["new_price"] == 12
    assert listed("c.csv", ends="2027-01-31")["MUG"]["new_price"] == 10.8


def test_a_reduction_that_the_sales_show_to_be_recent_is_left_alone():
    sales = pl.read_csv(TEES)
    is_lately = (pl.col("sku") == "MUG") & (pl.col("date") == "2026-12-07")
    sales.with_columns(price=pl.when(is_lately).then(15.0).otherwise("price")).write_csv("s.csv")
    catalogue = "sku,price,cost,compare_at_price\nMUG,12,9,15\n"
    assert [listed(catalogue, path)["MUG"]["new_price"] for path in (TEES, "s.csv")] == [13.2, 12]


def test_a_catalogue_holds_each_products_floor_and_ceiling():
    rows = listed("sku,price,cost,Min price,Max price\nMUG,12,9,,12.50\nTEE-S,20,4,19.40,\nTEE-L,22,4,30,\n")
    assert {sku: row["new_price"] for sku, row in rows.items()} == {"MUG": 12.5, "TEE-S": 19.4, "TEE-L": 24.2}


def test_the_lowest_price_of_30_days_counts_a_days_sale_and_nothing_older():
    days = np.datetime64("2026-09-01") + np.arange(100)
    prices = np.where(np.arange(100) % 14 < 7, 10.0, 11.0)
    lines = [
        pl.DataFrame({"date": days, "sku": sku, "price": np.where(np.arange(100) == 100 - ago, 7.0, prices)})
        for sku, ago in (("in", 30), ("out", 31))
    ]
    slow = pl.DataFrame({"date": days[[3, 20, 40, 60, 95]], "sku": "slow", "price": [8.0, 8, 8, 9, 12]})
    lines = pl.concat([*lines, *lines, slow]).with_columns(units=1, cost=5).with_row_index("order_id")
    lines.write_csv("s.csv")
    found = {row["product"]: row["lowest_price_30_days"] for row in pm.recommend("s.csv")["prices"]}
    assert found == {"in": 7, "out": 10, "slow": 9}
    assert listed("sku,price\nout,9.5\n", "s.csv")["out"]["lowest_price_30_days"] == 9.5
