"""Product exports of many systems, and the checks of a catalogue against the sales."""

import datetime
from pathlib import Path

import polars as pl
import pytest
from helpers import FIXTURES

import phantom_market as pm
from phantom_market.cli import main

READING, SAFETY = FIXTURES / "reading", FIXTURES / "safety"
KITCHEN, TEES = READING / "kitchen_sales.csv", SAFETY / "tee_sales.csv"
TODAY = {"LID": 8, "PAN": 32, "POT": 50}


def run(catalogue, sales=KITCHEN, **options):
    """`catalogue` is a file's name or its text."""
    if isinstance(catalogue, str) and "\n" in catalogue:
        Path("c.csv").write_text(catalogue)
        catalogue = Path("c.csv")
    elif isinstance(catalogue, str):
        catalogue = READING / f"{catalogue}.csv"
    if isinstance(sales, pl.DataFrame):
        sales.write_csv("sales.csv")
        sales = "sales.csv"
    if sales != TEES and "vat" not in str(sales):
        options = {"margin_percent": 60} | options
    return pm.recommend(sales, catalogue=catalogue, demand="elastic", seed=0, overwrite=True, **options)


def listed(catalogue, sales=KITCHEN, **options):
    return {row["product"]: row for row in run(catalogue, sales, **options)["prices"]}


def each(column, rows):
    return {product: row[column] for product, row in rows.items()}


def imported(catalogue, sales=KITCHEN, **options):
    """The list, and the rows of its file to import."""
    rows = listed(catalogue, sales, changes_only=True, out="import.csv", dry_run=True, **options)
    text = Path("import.csv").read_text()
    return rows, pl.read_csv("import.csv", separator=";" if ";" in text else ",")


def test_magentos_special_price_stock_and_status_count():
    rows, changes = imported("magento_special_price")
    assert each("price", rows) == {"PAN": 32, "POT": 50}
    assert (rows["POT"]["reason"], rows["PAN"]["category"]) == ("kept: sold out", "Cook")
    assert changes.to_dicts() == [{"sku": "PAN", "special_price": rows["PAN"]["new_price"]}]


def test_full_width_prices_and_flags_with_an_exponent_read_as_plain_ones():
    plain = (READING / "magento_special_price.csv").read_text()
    typed = plain.replace(",1,50,", ",1E+00,\uff15\uff10,").replace(",2,8,", ",2E+00,8,")
    assert typed.count("E+00") == 2
    assert each("price", listed(typed)) == {"PAN": 32, "POT": 50}


def test_magentos_store_views_variants_and_ended_sales():
    rows = listed(
        "sku,store_view_code,product_type,product_online,price,special_price,special_price_to_date,qty,is_in_stock,"
        "manage_stock,allow_backorders,configurable_variations\n"
        "PAN,,simple,1,32,20,6/30/26,0,1,0,0,\nPAN,de,simple,,,,,,,,,\nPOT,,simple,1,50,,,-3,1,1,1,\n"
        'LID,,simple,1,8,,,5,1,1,0,\nSET,,configurable,2,8,,,0,1,1,0,"sku=LID,size=S|sku=CAP,size=L"\n'
    )
    assert each("price", rows) == {"PAN": 32, "POT": 50}
    assert "sold out" not in str(each("reason", rows))


def test_prestashops_price_is_not_the_one_for_a_kilogram():
    rows, changes = imported("prestashop_unit_price")
    assert (each("price", rows), each("unit_cost", rows)) == (TODAY, {"LID": 3, "PAN": 14, "POT": 22})
    assert changes.columns == ["Product ID", "Name *", "Price tax excluded"]


def test_a_net_catalogue_is_listed_with_tax_and_written_back_without():
    header = "Product ID;Active (0/1);Name *;Price tax excluded;Wholesale price;Discount percent\n"
    rows, changes = imported(header + "1;1;PAN;33.333333;14;20\n2;1;POT;41.666667;22;\n3;1;LID;6.666667;3;\n")
    assert (each("price", rows), set(each("tax_rate", rows).values())) == (TODAY, {0.2})
    assert changes.height
    for name, net in changes.select("Name *", "Price tax excluded").rows():
        assert round(net * 1.2 * (0.8 if name == "PAN" else 1), 2) == rows[name]["new_price"]


def test_a_price_with_and_without_tax_gives_the_rate():
    header = "Product ID;Name;Reference;Price (tax excl.);Price (tax incl.);Quantity;Status;Position\n"
    rows = listed(header + "1;Pan;PAN;26.67;32;9;1;1\n2;Pot;POT;41.67;50;9;1;2\n3;Lid;LID;7.58;8;9;1;3\n")
    assert (each("price", rows), each("tax_rate", rows)) == (TODAY, {"LID": 0.055, "PAN": 0.2, "POT": 0.2})


@pytest.mark.parametrize(("name", "stock"), [("same", 120), ("stock", 80)])
def test_variants_that_share_a_sku_and_a_price_are_one_product(name, stock):
    rows, changes = imported(f"shopify_shared_sku_{name}", ends="2027-02-28")
    assert rows["PAN"]["stock"] == stock
    assert changes.filter(Handle="pan")["Variant Price"].to_list() == [rows["PAN"]["new_price"]] * 3 != [32] * 3


def test_a_repeated_row_adds_no_stock_and_variants_at_other_prices_are_named():
    rows = listed("sku,price,stock,category\nPAN,32,40,A\nPAN,32,40,B\nPOT,50,9,A\n", ends="2027-02-28")
    assert rows["PAN"]["stock"] == 40
    found = run(
        (READING / "shopify_shared_sku_same.csv").read_text().replace("Teal,PAN,shopify,40,deny,32", "Teal,PAN,,,,36")
    )
    assert [row["product"] for row in found["prices"]] == ["LID", "POT"]
    assert "variants have different prices" in found["attention"][0]


def test_a_row_that_only_groups_others_is_left_out():
    rows, changes = imported("wp_all_export_grouped")
    assert each("price", rows) == TODAY
    assert changes.filter(Sku="PAN").row(0) == (1, "PAN", 45, rows["PAN"]["new_price"])
    assert each("price", listed("sku,price\nPAN,32\nPOT,50\nLID,8\nSET,from 8 to 50\n")) == TODAY


def test_an_export_in_any_language_is_read_with_the_flag_that_its_refusal_names(capsys):
    assert main(["recommend", str(TEES), "--catalogue", str(READING / "woo_german.csv")]) == 2
    assert '--catalogue_columns "price=Regulärer Preis"' in capsys.readouterr().err
    with pytest.raises(pm.InputError, match="--catalogue_columns cost=COLUMN"):
        listed("woo_german", TEES, catalogue_columns="price=Regulärer Preis")
    rows = listed("woo_german", TEES, catalogue_columns="price=Regulärer Preis,cost=Warenkosten")
    assert each("price", rows) == {"MUG": 12, "TEE-L": 22, "TEE-S": 20}
    columns = {"price": "Regulärer Preis", "cost": "Warenkosten", "stock": "Lager", "parent": "Übergeordnetes Produkt"}
    german = listed("woo_german", TEES, catalogue_columns=columns, ends="2027-02-28")
    assert each("new_price", german) == each("new_price", listed(SAFETY / "woo_products.csv", TEES, ends="2027-02-28"))


def test_a_product_on_backorder_still_sells():
    mug = listed("woo_backorder", TEES)["MUG"]
    assert mug == listed(SAFETY / "woo_products.csv", TEES)["MUG"]
    assert mug["units"] > 0


def test_variants_share_their_parents_stock():
    rows = listed(SAFETY / "woo_products.csv", TEES, ends="2027-02-28")
    assert rows["TEE-S"]["stock"] + rows["TEE-L"]["stock"] == pytest.approx(25)
    assert (rows["TEE-S"]["stock"], rows["MUG"]["stock"]) == (pytest.approx(12.5, abs=2), 30)


def test_squares_library_matches_its_sales_by_item_and_variation():
    rows, changes = imported("square_variations_library", READING / "square_variations_sales.csv", margin_percent=None)
    assert [(row["price"], row["unit_cost"]) for row in rows.values()] == [
        (2, 0.8), (1.5, 0.6), (9, 3.6), (4, 1.6), (3.5, 1.4), (6, 2.4)
    ]  # fmt: skip
    assert all(row["units"] > 0 for row in rows.values())
    assert changes.columns == ["Token", "Item Name", "Variation Name", "Price"]


def test_squares_locations_have_their_own_prices_and_stock():
    kitchen = pl.read_csv(KITCHEN)
    stores = [kitchen.with_columns(Location=pl.lit(name)) for name in ("North", "South")]
    library = (
        "Token,Item Name,Variation Name,SKU,Price,Archived,Current Quantity North,Price North,"
        "Current Quantity South,Price South\n"
        "a,Pan,Regular,PAN,32,N,10,,20,33\nb,Pot,Regular,POT,50,Y,1,,1,\nc,Lid,Regular,LID,8,N,-4,,0,\n"
        "d,Tab,Regular,TAB,variable,N,,,,\n"
    )
    found = run(library, pl.concat(stores), ends="2027-02-28", changes_only=True, out="import.csv")["prices"]
    assert [(row["market"], row["product"], row["price"], row["stock"]) for row in found] == [
        ("North", "LID", 8, None), ("North", "PAN", 32, 10), ("South", "LID", 8, 0), ("South", "PAN", 33, 20)
    ]  # fmt: skip
    pan = pl.read_csv("import.csv").filter(Token="a").select("Price North", "Price South").row(0)
    assert pan == (found[1]["new_price"], found[3]["new_price"])


def test_googles_feed_dates_its_sales_in_one_cell():
    rows = listed(
        "id\ttitle\tprice\tsale_price\tsale_price_effective_date\tavailability\tcost_of_goods_sold\tproduct_type\n"
        "PAN\tPan\t45.00 EUR\t32.00 EUR\t2026-12-01T00:00+0100/2027-01-31T23:59+0100\tin_stock\t14.00 EUR\tCook\n"
        "POT\tPot\t50.00 EUR\t40.00 EUR\t2026-01-01T00:00+0100/2026-01-31T23:59+0100\tbackorder\t22.00 EUR\tCook\n"
        "LID\tLid\t8.00 EUR\t\t\tout of stock\t3.00 EUR\tLids\n"
    )
    assert (each("price", rows), rows["PAN"]["unit_cost"], rows["LID"]["category"]) == (TODAY, 14, "Lids")
    assert [row["reason"].startswith("kept") for row in rows.values()] == [True, True, False]


@pytest.mark.parametrize(
    "catalogue",
    [
        "Code,Unit price,Shelf price\nPAN,21.33,32\nPOT,25,50\nLID,20,8\n",
        "sku,price,Gross price\nPAN,14,32\nPOT,22,50\nLID,3,8\n",
        "sku,price,special_price\nPAN,45,32\nPOT,50,\nLID,8,\n",
        "sku,List price,Now\nPAN,45,32\nPOT,50,\nLID,8,\n",
        "sku,price,final_price\nPAN,45,32\nPOT,50,50\nLID,8,8\n",
    ],
)
def test_in_a_layout_that_nobody_has_described_the_sales_find_the_price(catalogue):
    assert each("price", listed(catalogue)) == TODAY


@pytest.mark.parametrize(
    ("catalogue", "message", "way_on"),
    [
        ("sku,Web price,Shop price\nPAN,33,31\nPOT,48,52\nLID,8,8\n", "do not show which", "price=Web price"),
        ("sku,price\nPAN,21.33\nPOT,25\nLID,20\n", "far from the last ones paid", "price=price"),
        ("sku,price\nPAN,22.4\nPOT,35\nLID,5.6\n", "0.7 times the last ones paid", "price=price"),
        ("sku,price\nPAN,25.6\nPOT,40\nLID,6.4\n", "0.8 times the last ones paid.*--tax", "price=price"),
        ("sku,price\nPAN-1,32\nPOT-1,50\nLID,8\n", "Only .*% of the recent revenue", "product=sku"),
        ("sku,price,status\nPAN,32,0\nPOT,50,0\nLID,8,1\n", "By column status", "active=none"),
        ("sku,price,cost\nPAN,32,1400\nPOT,50,2200\nLID,8,300\n", "column cost is usually 43.8 times", "cost=none"),
    ],
)
def test_a_mismatch_that_the_files_do_not_settle_stops_with_a_flag_that_works(catalogue, message, way_on):
    with pytest.raises(pm.InputError, match=message) as refusal:
        listed(catalogue)
    assert way_on in str(refusal.value)
    assert listed(catalogue, catalogue_columns=way_on)


def test_a_catalogue_of_some_products_and_an_unused_column_are_named():
    first, second = run("sku,price,Landed cost\nLID,8,3\n")["attention"][:2]
    assert '--catalogue_columns "cost=Landed cost"' in first
    assert "lacks the products that make 9" in second


def test_net_orders_beside_a_gross_catalogue_are_no_rise_in_prices():
    rows = listed(SAFETY / "woo_products.csv", READING / "woo_orders_vat.csv")
    mug = rows["MUG"]
    assert (mug["price"], mug["tax_rate"], mug["profit"] / mug["units"]) == (12, 0.2, pytest.approx(1))
    assert mug["units"] == pytest.approx(7, rel=0.1)


def net_of(rates):
    rate = pl.col("sku").replace_strict(["LID", "PAN", "POT"], rates)
    return pl.read_csv(KITCHEN).with_columns((pl.col("price") / (1 + rate)).round(2))


@pytest.mark.parametrize("rates", [[0.19] * 3, [0.1] * 3, [0.077] * 3, [0.0, 0.21, 0.21]])
def test_one_ratio_between_the_files_is_tax(rates):
    rows = listed("sku,price\nPAN,32\nPOT,50\nLID,8\n", net_of(rates))
    assert list(each("tax_rate", rows).values()) == rates
    assert each("units", rows) == pytest.approx(each("units", listed("sku,price\nPAN,32\nPOT,50\nLID,8\n")), rel=0.02)


@pytest.mark.parametrize("factor", [1.05, 1.1, 0.9])
def test_a_step_in_all_prices_is_no_tax(factor):
    rows = listed("sku,price\n" + "".join(f"{sku},{price * factor:.2f}\n" for sku, price in TODAY.items()))
    assert "tax_rate" not in rows["PAN"]


def test_the_ledger_keeps_the_tax_for_later_lists_and_for_the_review():
    sales = net_of([0.2] * 3)
    first = listed("sku,price\nPAN,32\nPOT,50\nLID,8\n", sales, ledger="l.jsonl")
    after_import = "sku,price\n" + "".join(f"{sku},{price}\n" for sku, price in each("new_price", first).items())
    again = listed(after_import, sales, ledger="l.jsonl")
    assert (each("new_price", again), again["PAN"]["tax_rate"]) == (each("new_price", first), 0.2)
    week = [(str(datetime.date(2026, 12, 28)), sku, round(row["new_price"] / 1.2, 2), 70) for sku, row in first.items()]
    pl.concat([sales, pl.DataFrame(week, sales.schema, orient="row")]).write_csv("sales.csv")
    charged = pm.review("sales.csv", ledger="l.jsonl")["charged"]
    assert (charged["overruled"], charged["charged"] > 0) == ([], True)


def test_a_role_that_does_not_exist_is_refused():
    with pytest.raises(pm.InputError, match=r"no such role.*sale_price"):
        listed("magento_special_price", catalogue_columns="preis=price")


@pytest.mark.parametrize(
    ("catalogue", "options"),
    [
        ("sku,price,status\nPAN,32,Live\nPOT,50,Sold out\nLID,8,Hidden\n", {}),
        ("sku,price,Visible,availability\nPAN,32,Yes,In stock\nPOT,50,Yes,Unavailable\nLID,8,No,In stock\n", {}),
        ("sku,price,stock,Track Inventory,Archived\nPAN,32,0,none,N\nPOT,50,-4,product,N\nLID,8,3,product,Y\n", {}),
        ("sku,price,In stock [A],In stock [B],active\nPAN,32,40,0,1\nPOT,50,0,0,1\nLID,8,5,5,0\n", {}),
        ("sku,price,Sale Price,On Sale,End date,stock,active\nPAN,32,20,No,2027-01-04,9,1\nPOT,60,50,Yes,,0,1\n", {}),
        (
            "sku,price,Aktiv,Da\nPAN,32,Ja,Ja\nPOT,50,Ja,Nein\nLID,8,Nein,Ja\n",
            {"catalogue_columns": "active=Aktiv,in_stock=Da"},
        ),
        (
            "handleId,fieldType,sku,price,visible,discountMode,discountValue,inventory\n"
            "a,Product,PAN,40,true,PERCENT,20,InStock\nb,Product,POT,60,true,AMOUNT,10,OutOfStock\n"
            "c,Product,LID,8,false,PERCENT,0,InStock\n",
            {},
        ),
    ],
)
def test_other_systems_words_say_what_is_on_sale(catalogue, options):
    rows = listed(catalogue, **options)
    assert (each("price", rows), rows["POT"]["units"]) == ({"PAN": 32, "POT": 50}, 0)
    assert rows["PAN"]["units"] > 50
    assert "temporary" not in rows["PAN"]["reason"]
