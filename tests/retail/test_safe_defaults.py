"""Under its defaults, `recommend` keeps a ledger, moves a price once in a period, and lets no odd row steer it."""

import datetime
import json
import os
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, ROOT, in_process
from test_review import Shop

import phantom_market as pm
from phantom_market.common.table_output import write_table
from phantom_market.retail.pages.review_page import write_review_page

SAFETY, EXAMPLE = FIXTURES / "safety", ROOT / "examples/sales.csv"


def listed(sales=EXAMPLE, **options):
    found = pm.recommend(sales, **{"demand": "elastic", "overwrite": True} | options)
    return {row["product"]: row for row in found["prices"]}, found


def example(catalogue=None, **options):
    return listed(controls="promo", catalogue=catalogue, **options)


def new_prices(rows):
    return {name: row["new_price"] for name, row in rows.items()}


def ledgers():
    return sorted(Path().glob("**/phantom-ledgers/*.jsonl"))


@pytest.mark.parametrize("end", ["9999-12-31", "31.12.2099", "1900-01-01", "0000-00-00"])
def test_a_placeholder_is_no_end_date(end):
    catalogue = (SAFETY / "end_9999.csv").read_text()
    Path("c.csv").write_text(catalogue.replace("9999-12-31", end))
    Path("none.csv").write_text(catalogue.replace("9999-12-31", ""))
    rows, _ = example("c.csv")
    assert new_prices(rows) == new_prices(example("none.csv")[0])
    assert sorted(np.sign(row["change"]) for row in rows.values() if row["change"] and not row["test"]) == [
        -1,
        -1,
        1,
        1,
        1,
    ]


def test_a_passed_end_date_holds_its_own_product_alone():
    rows, found = example(SAFETY / "one_end_passed.csv")
    assert rows["Ceramic dripper"]["reason"] == "kept: its end date has passed"
    assert found["attention"][0].endswith("clear it: Ceramic dripper.")
    assert rows["Espresso beans 1 kg"]["new_price"] == 26.38


@pytest.mark.parametrize("date", ["2026-12-07", "2026-12-14", "2026-12-16", "2027-12-13"])
def test_a_lone_late_row_is_left_out_and_does_not_block_the_ledger(date):
    Path("s.csv").write_text((SAFETY / "future_row.csv").read_text().replace("2026-12-14", date))
    stray, found = listed("s.csv", controls="promo", ledger="l.jsonl")
    assert "the first being row 546" in found["attention"][0]
    clean, found = example(ledger="l.jsonl")
    assert (stray, found["ledger"]["use"]) == (clean, "repeated")


def test_a_whole_week_after_a_holiday_is_no_stray():
    sales = pl.read_csv(EXAMPLE).filter(~pl.col("week").is_in(["2026-11-09", "2026-11-16"]))
    for rows in (sales, sales.filter(product="Decaf 250 g")):
        rows.write_csv("s.csv")
        assert "to 2026-11-23" in listed("s.csv")[1]["understood"][0]


def test_a_price_below_cost_rises_as_fast_as_it_may_and_is_named(capsys):
    done = in_process(capsys, "recommend", EXAMPLE, "--catalogue", SAFETY / "cost_above_price.csv")
    row = pl.read_csv("prices.csv").filter(product="Espresso beans 1 kg").row(0, named=True)
    assert (row["new_price"], row["rule"], row["reason"]) == (26.38, "cost", "rise to meet a rule")
    assert "Below cost, and moved as far as the other rules allow: Espresso beans 1 kg." in done.stdout


@pytest.mark.parametrize(
    ("columns", "cells", "said"),
    [
        ("compare_at_price", "27,40", "Below cost, but kept"),
        ("stock,ends", "27,9000,2027-01-31", "Below cost, but kept"),
        ("name", "270,x", "latest cost is far"),
    ],
)
def test_a_sale_a_clearance_and_a_suspect_cost_are_only_named(columns, cells, said):
    Path("c.csv").write_text(f"sku,price,cost,{columns}\nEspresso beans 1 kg,23.99,{cells}\n")
    # With revenue as the aim, nothing but the rule would raise this price.
    rows, found = example("c.csv", objective="revenue")
    assert rows["Espresso beans 1 kg"]["new_price"] == 23.99
    assert said in found["attention"][0] and found["attention"][0].endswith("Espresso beans 1 kg.")


def test_a_control_row_below_its_margin_is_only_named():
    shop = Shop(8, 2)
    rows = shop.advise(control_share=0.25, min_margin=0.6)
    assert dict(rows.select("group", "new_price").unique().rows()) == {"control": 10, "treated": 11}
    assert any(line.startswith("Under the lowest margin, but kept: P") for line in shop.list["attention"])


def test_a_competitors_price_in_cents_counts_as_a_missed_reading(capsys):
    shop = {"prices": [10, 20], "unit_cost": 5, "rules": {"min_competitor_ratio": 0.9}, "seed": 0}
    paths = []
    for reading in (1050, np.nan):
        pricer = pm.Pricer(**shop, products=["tea", "pot"])
        paths.append([pricer.step([30, 30], competitor_price=[theirs, 19]).tolist() for theirs in (10, reading, 10.5)])
    assert paths[0] == paths[1]
    assert "price of product 'tea' is over 4 times" in capsys.readouterr().err
    Path("c.csv").write_text("sku,price,competitor_price\nHand grinder,38.49,3900\n")
    assert abs(example("c.csv", min_competitor_ratio=0.9)[0]["Hand grinder"]["change"]) < 0.05


@pytest.mark.parametrize("out", [None, "prices.csv"])
def test_a_catalogue_with_the_first_lists_prices_gives_that_list_again(out):
    first, _ = example(seed=1, out=out, dry_run=True)
    pl.DataFrame({"sku": list(first), "price": list(new_prices(first).values())}).write_csv("c.csv")
    again, _ = example("c.csv", seed=1, out=out)
    assert new_prices(again) == new_prices(first)


@pytest.mark.parametrize("out", [None, "prices.csv"])
def test_a_price_that_the_shop_set_itself_is_the_new_base(out):
    first, _ = example(out=out)
    prices = new_prices(first) | {"Espresso beans 1 kg": 25.0}
    pl.DataFrame({"sku": list(prices), "price": list(prices.values())}).write_csv("c.csv")
    rows, _ = example("c.csv", out=out)
    assert [rows["Espresso beans 1 kg"][key] for key in ("price", "new_price")] == [25, 27.5]
    assert [rows["Decaf 250 g"][key] for key in ("price", "new_price")] == [8.49, 9.33]


@pytest.mark.parametrize(("out", "first_day", "moves"), [("p.csv", 0, [0, 7]), ("p.csv", 3, [0, 7]), (None, 0, [0, 7])])
def test_daily_runs_move_a_price_once_a_week(out, first_day, moves):
    """The best price is 6, far below the 20 that the shop charges."""
    rng, days, price, changed = np.random.default_rng(0), [], 20.0, []

    def trade(price):
        date = datetime.date(2026, 1, 5) + datetime.timedelta(len(days))
        days.append(
            {"date": date, "sku": "A", "price": price, "units": rng.poisson(200 * (price / 20) ** -3), "cost": 4}
        )

    for week in range(20):
        for own in [round(rng.uniform(17, 23), 2) if week < 19 else price] * 7:
            trade(own)
    for _ in range(first_day):
        trade(price)
    for day in range(9):
        pl.DataFrame(days).write_csv("s.csv")
        new = listed("s.csv", period="week", out=out)[0]["A"]["new_price"]
        changed += [day] if new != price else []
        trade(price := new)
    assert (changed, price) == (moves, 16.2)
    assert [len(path.read_text().splitlines()) for path in ledgers()] == ([2] if out else [])


def test_a_shops_ledger_is_found_again_whatever_the_files_are_called(capsys):
    shop = Shop(1, 4)
    said = in_process(capsys, "recommend", "sales.csv", "--out", "lists/a.csv").stdout
    (ledger,) = ledgers()
    assert f"Started the ledger {ledger}." in said and stat.S_IMODE(ledger.stat().st_mode) == 0o600
    shop.trade(pl.read_csv("lists/a.csv")["new_price"].to_numpy())
    # A shorter export, in which a product has lost its past and there have been returns.
    is_recent = pl.col("week") >= pl.col("week").max() - pl.duration(weeks=2)
    later = shop.sales.slice(20).filter(pl.col("product") != "P3").with_columns(pl.col("units") - 3 * is_recent)
    later.write_csv("other.csv")
    said = in_process(capsys, "recommend", "other.csv", "--out", "lists/b.xlsx").stdout
    assert f"Added this list to the ledger {ledger}." in said
    assert len({json.loads(line)["seed"] for line in ledger.read_text().splitlines()}) == 1
    shutil.move("sales.csv", "lists")
    assert pm.review("lists/sales.csv")["charged"]["charged"] == 4


@pytest.mark.parametrize(
    "difference",
    [
        pl.col("units") + pl.int_range(pl.len()) % 5 - 2,
        pl.col("price") * 1.1,
        "Other " + pl.col("product"),
    ],
    ids=["units", "prices", "names"],
)
def test_two_shops_in_one_folder_have_a_ledger_and_a_seed_each(difference):
    sales = Shop(1, 4).sales
    sales.with_columns(difference.alias(difference.meta.root_names()[0])).write_csv("twin.csv")
    found = [listed(name, out="p.csv")[1] for name in ("sales.csv", "twin.csv") * 2]
    assert [one["ledger"]["use"] for one in found] == ["started", "started", "repeated", "repeated"]
    assert len(ledgers()) == len({one["seed"] for one in found}) == 2


def test_a_run_that_records_nothing_is_repeatable_and_leaves_the_live_entry(capsys):
    assert example()[0] == example()[0]
    assert example(out="p.csv", dry_run=True)[0] == example(out="p.csv", dry_run=True)[0]
    assert "No ledger was kept" in in_process(capsys, "recommend", EXAMPLE).stdout
    assert sorted(os.listdir()) == ["p.csv", "prices.csv"]
    live, _ = example(out="p.csv")
    written = ledgers()[0].read_bytes()
    assert example(out="p.csv", dry_run=True)[0] == live != example(out="p.csv", dry_run=True, max_change=0.02)[0]
    assert in_process(capsys, "recommend", EXAMPLE, "--dry_run", "--max_change", 0.3).returncode == 0
    pl.read_csv(EXAMPLE).head(400).write_csv("older.csv")
    with pytest.raises(pm.InputError, match="add --dry_run to look back"):
        listed("older.csv", out="p.csv")
    listed("older.csv", out="p.csv", dry_run=True)
    assert [path.read_bytes() for path in ledgers()] == [written]


def test_sales_without_times_need_no_ledger():
    pl.read_csv(EXAMPLE).drop("week").write_csv("s.csv")
    assert listed("s.csv", out="p.csv")[1]["ledger"] is None


def test_shops_with_the_same_sales_do_not_test_in_step():
    tests = np.array(
        [[row["test"] for row in example(seed=seed, ledger=f"{seed}.jsonl")[0].values()] for seed in range(16)]
    )
    jug = tests[:, 8]
    assert set(jug) == {-1, 0, 1} and abs(jug.mean()) < 0.5
    assert [row["test"] for row in example(ledger="3.jsonl")[0].values()] == tests[3].tolist()


@pytest.fixture
def trial():
    """A shop one week into a trial with products as its unit, and the names of its control group."""
    shop = Shop(1, 12)
    prices, _ = shop.begin(ledger="state/l.jsonl", out="lists/p.csv")
    shop.trade(prices)
    return shop, {row["product"] for row in shop.list["prices"] if row["group"] == "control"}


@pytest.mark.parametrize(
    "options",
    [
        {"ledger": "state/l2.jsonl"},
        {"ledger": "stat/l.jsonl"},
        {"ledger": "elsewhere.jsonl", "out": "lists/q.csv"},
        {"ledger": "state/l2.jsonl", "control_share": 0.25},
        {"ledger": "state/l2.jsonl", "dry_run": True},
    ],
    ids=str,
)
def test_a_mistyped_ledger_does_not_end_a_trial(trial, options):
    with pytest.raises(pm.InputError, match=r"l\.jsonl is this shop's, and has a trial running"):
        listed("sales.csv", **options)
    assert [path.name for path in Path().glob("**/*.jsonl")] == ["l.jsonl"]


def test_a_trial_goes_on_without_its_flag_and_is_missed_if_its_ledger_is(trial):
    rows, _ = listed("sales.csv", out="lists/q.csv")
    assert {name for name, row in rows.items() if row["group"] == "control"} == trial[1]
    Path("state").rename("moved")
    with pytest.raises(pm.InputError, match=r"l\.jsonl does not exist.*may be this shop's"):
        listed("sales.csv", out="lists/q.csv")


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:15],
        lambda line: line[: len(line) // 2],
        lambda line: line[:900] + "#" + line[901:] + "}\n",
        lambda line: "x" + line[1:],
        lambda line: "\0" * len(line),
        lambda line: line.replace('"control"', '"contrxl"', 1),
        lambda line: line.replace('"list"', '"lisx"'),
    ],
)
@pytest.mark.parametrize("ledger", ["state/l.jsonl", None])
def test_a_damaged_line_does_not_end_a_trial(trial, damage, ledger):
    Path("state/l.jsonl").write_text(damage(Path("state/l.jsonl").read_text()))
    with pytest.raises(pm.InputError, match="Restore"):
        listed("sales.csv", ledger=ledger, out="lists/p.csv")


def test_a_trial_whose_first_line_is_torn_is_drawn_again_or_ended_on_purpose():
    shop = Shop(1, 12)
    shop.trade(shop.advise()["new_price"].to_numpy())
    _, is_treated = shop.begin()
    Path("l.jsonl").write_text(torn := Path("l.jsonl").read_text()[:-500])
    with pytest.raises(pm.InputError, match="line 2 is damaged"):
        shop.advise()
    assert (shop.begin()[1] == is_treated).all()
    Path("l.jsonl").write_text(torn)
    assert "group" not in shop.advise(end_control=True).columns + shop.advise().columns


@pytest.mark.parametrize("since", ["2020-01-01", "2026-05-25"])
def test_renamed_control_products_keep_their_prices(trial, since):
    shop, control = trial
    names = sorted(control)[:2]
    is_renamed = pl.col("product").is_in(names) & (pl.col("week") >= pl.lit(since).str.to_date())
    shop.sales.with_columns(
        product=pl.when(is_renamed).then("new-" + pl.col("product")).otherwise("product")
    ).write_csv("s.csv")
    rows, found = listed("s.csv", out="lists/p.csv")
    assert [rows[f"new-{name}"]["new_price"] for name in names] == [10, 10]
    assert "under new names: new-P" in found["attention"][0]


@pytest.mark.parametrize("options", [{"out": "lists/p.csv"}, {"ledger": "state/l.jsonl"}], ids=str)
def test_renaming_every_product_stops_a_trial_only_on_purpose(trial, options):
    trial[0].sales.with_columns(product="new-" + pl.col("product")).write_csv("s.csv")
    with pytest.raises(pm.InputError, match="--end_control"):
        listed("s.csv", **options)
    listed("s.csv", ledger="state/l.jsonl", out="lists/p.csv", end_control=True)
    assert listed("s.csv", **options)[1]["control"] is None


def test_the_result_comes_first_and_fits_one_screen(capsys):
    Shop(12, 9)
    for words in ([EXAMPLE, "--catalogue", SAFETY / "cost_above_price.csv"], ["sales.csv", "--control_share", 0.25]):
        said = in_process(capsys, "recommend", *words, "--out", "p.csv", "--overwrite").stdout
        assert re.match(r"\d+ prices: .* In total", said) and "most at stake" in said
        assert sum(max(1, -(-len(line) // 80)) for line in said.splitlines()) < 24
    pl.read_csv(EXAMPLE).with_columns(rabatt=pl.int_range(pl.len()) % 3).write_csv("s.csv")
    said = in_process(capsys, "recommend", "s.csv", "--report", "p.html", "--details").stdout
    assert "--discount rabatt" in said.split("most at stake")[0] and "Read 544 rows" in said
    page = Path("p.html").read_text()
    assert page.index("In total") < page.index("--discount rabatt") < page.index("<details>") < page.index("<h2")


def test_a_reviews_axis_spells_out_a_large_gain():
    shutil.copytree(FIXTURES / "ledger1_trial", ".", dirs_exist_ok=True)
    review = pm.review("sales.csv")
    review["looks"][-1]["ci95"] = [-0.9, 25.0]
    write_review_page(Path("r.html"), review)
    assert ">+2,000%<" in Path("r.html").read_text()


def test_overwriting_keeps_permissions_and_writes_through_a_link():
    Path("private.csv").touch(0o640)
    Path("link.csv").symlink_to("private.csv")
    example(out="link.csv")
    assert Path("link.csv").is_symlink() and pl.read_csv("private.csv").height == 10
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o640
    os.mkfifo("pipe")
    with pytest.raises(pm.InputError, match="a device or a pipe"):
        example(out="pipe")


def test_a_header_stays_text():
    write_table(Path("t.csv"), pl.DataFrame({"=cmd()": ["=1"], "-2": ["-2"]}))
    assert Path("t.csv").read_text() == "'=cmd(),-2\n'=1,-2\n"


DEEP = "[" * 5000 + "]" * 5000
WIDE = ",".join(["sku", "price", *map("c{}".format, range(5000))])


@pytest.mark.parametrize(
    ("role", "name", "text", "message"),
    [
        ("sales", "f.csv", f"{WIDE}\n{WIDE}\n", "5,002 columns, but the limit is 5,000"),
        ("catalogue", "f.jsonl", "".join(f'{{"c{n}": 1}}\n' for n in range(5001)), "limit is 5,000"),
        ("sales", "f.jsonl", f'{{"a": "]]"}}\n{{"a": {DEEP}}}', "nested over 64 deep"),
        ("catalogue", "f.json", f'[{{"a":\n{DEEP}}}]', "nested over 64 deep"),
        ("rules", "f.toml", f"endings = {DEEP}", "nested over 64 deep"),
        ("rules", "f.toml", "a." * 2000 + "a = 1", "nested over 64 deep"),
        ("ledger", "f.jsonl", f'{{"ledger": {DEEP}}}', "nested over 64 deep"),
        ("sales", "f.csv", "sku,price,units\n" + "".join(f"{n},1,1\n" for n in range(1_000_001)), "1,000,000 products"),
    ],
    ids=lambda value: value[:9],
)
def test_input_past_a_limit_is_refused(role, name, text, message):
    Path(name).write_text(text)
    with pytest.raises(pm.InputError, match=message):
        listed(**{role: name})


def test_brackets_in_text_and_in_torn_lines_are_no_nesting():
    rows = pl.read_csv(EXAMPLE).with_columns(note=pl.lit('\\" ' + "[" * 100))
    rows.write_ndjson("s.jsonl")
    assert len(listed("s.jsonl")[0]) == 10
    Path("p.json").write_text(DEEP)
    with pytest.raises(pm.InputError, match="nested over 64 deep"):
        pm.Pricer.load("p.json")
