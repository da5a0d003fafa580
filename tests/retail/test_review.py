"""`recommend --control_share` and `review`, from a shop's files to what it is told."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, in_process

import phantom_market as pm

MONDAY, PAST = datetime.date(2026, 1, 5), 20


class Shop:
    """Each series sells about 400 a week at a price of 10, with a cost of 5 and an elasticity of -3."""

    def __init__(self, stores=1, products=20, categories=0, past=PAST):
        self.rng, self.weeks = np.random.default_rng(0), []
        names = [(f"S{store}", f"P{product}") for store in range(stores) for product in range(products)]
        self.names = pl.DataFrame(names, ["store", "product"], orient="row")
        if categories:
            self.names = self.names.with_columns(category=pl.format("C{}", pl.int_range(pl.len()) % categories))
        for week in range(past):
            self.trade(10 * self.rng.uniform(0.9, 1.1, len(names)) if week < past - 1 else 10.0)

    def trade(self, prices, lift=1.0, weeks=1):
        for _ in range(weeks):
            prices = np.broadcast_to(1.0 * prices, self.names.height).round(2)
            units, week = (
                self.rng.poisson(400 * lift * (prices / 10) ** -3),
                MONDAY + datetime.timedelta(7 * len(self.weeks)),
            )
            self.weeks.append(self.names.with_columns(week=week, price=prices, units=units, cost=5.0))
        self.sales.write_csv("sales.csv")

    @property
    def sales(self):
        return pl.concat(self.weeks)

    def advise(self, **options):
        self.list = pm.recommend(
            "sales.csv", **{"ledger": "l.jsonl", "demand": "elastic", "seed": 0, "control_anyway": True} | options
        )
        rows = pl.DataFrame(self.list["prices"]).rename({"market": "store"})
        return self.names.select("store", "product").join(rows, ["store", "product"], "left", maintain_order="left")

    def begin(self, **options):
        rows = self.advise(control_share=0.25, **options)
        return rows["new_price"].to_numpy(), (rows["group"] == "treated").to_numpy()


def review(sales=None, **options):
    if sales is not None:
        sales.write_csv("sales.csv")
    return pm.review("sales.csv", ledger="l.jsonl", **options)


def true_gain(prices, is_treated):
    return np.mean(((prices - 5) / 5 * (prices / 10) ** -3)[is_treated]) - 1


@pytest.mark.parametrize(
    ("size", "unit", "column"),
    [((8, 3, 0), "store", "store"), ((2, 24, 12), "category", "category"), ((2, 12, 3), "product", "product")],
)
def test_the_unit_is_the_largest_of_which_there_are_enough(size, unit, column):
    shop = Shop(*size)
    rows = shop.advise(control_share=0.25, endings=[0.49], min_margin=0.4)
    design, control = shop.list["control"], rows.filter(group="control")
    assert (design["unit"], design["shares_buyers"]) == (unit, unit == "product")
    assert rows.select(column, "group").n_unique() == rows[column].n_unique() == 4 * control[column].n_unique()
    assert control.select("new_price", "test", "rule").unique().rows() == [(10, 0, "")]
    assert (rows.filter(group="treated")["new_price"] == 9.49).all()
    assert design["detectable"]["4"] >= design["detectable"]["13"] >= design["detectable"]["26"] > 0


def test_products_that_a_rule_ties_together_are_on_one_side():
    rules = {
        f"P{n}": {"below": f"P{n + 10}"} if n < 5 else {"same_price": str(n % 10)} for n in [*range(10), *range(15, 20)]
    }
    shop = Shop()
    _, is_treated = shop.begin(rules={"products": rules})
    assert (is_treated[:10] == is_treated[10:]).all()
    assert shop.list["control"]["treated"] + shop.list["control"]["control"] == 10


def test_the_group_is_kept_until_the_trial_is_ended():
    shop = Shop(8, 2)
    prices, is_treated = shop.begin()
    before = Path("l.jsonl").read_text()
    assert (shop.begin()[1] == is_treated).all()
    assert Path("l.jsonl").read_text() == before
    shop.trade(prices)
    new = shop.weeks[-1].filter(product="P0").with_columns(product=pl.lit("New"))
    pl.concat([shop.sales, new, new.head(1).with_columns(store=pl.lit("Opened"))]).write_csv("sales.csv")
    assert ((shop.advise()["group"] == "treated").to_numpy() == is_treated).all()
    groups = {row["market"]: row["group"] == "treated" for row in shop.list["prices"] if row["product"] == "New"}
    assert groups == {"Opened": True, **{f"S{store}": is_treated[2 * store] for store in range(8)}}
    shop.trade(prices, weeks=2)
    during = review()["gain"]
    ended = shop.advise(end_control=True)
    assert "group" not in ended.columns
    assert (ended["new_price"].to_numpy() != 10).all()
    shop.trade(ended["new_price"].to_numpy(), lift=np.where(is_treated, 0.5, 1))
    assert (review()["has_ended"], review()["lists"]) == (True, 2)
    assert review()["gain"]["profit"]["mean"] == pytest.approx(during["profit"]["mean"])
    assert shop.advise(control_share=0.5)["group"].value_counts()["count"].to_list() == [8, 8]


def test_a_review_gives_the_true_gain_by_assignment_and_counts_what_was_overruled(capsys):
    shop = Shop(12, 3)
    listed, is_treated = shop.begin()
    overruled, changed = np.flatnonzero(is_treated)[:9], np.flatnonzero(~is_treated)[0]
    charged = listed.copy()
    charged[overruled], charged[changed] = 10, 10.1
    shop.trade(charged, weeks=5)
    fifth = review()["gain"]["profit"]
    shop.trade(charged, weeks=5)
    done = in_process(capsys, "review", "sales.csv", "--ledger", "l.jsonl", "--json")
    found, gain = json.loads(done.stdout), true_gain(charged, is_treated)
    assert 0 < found["gain"]["profit"]["ci95"][0] < gain < found["gain"]["profit"]["ci95"][1]
    assert found["gain"]["units"]["mean"] == pytest.approx(np.mean((charged[is_treated] / 10) ** -3) - 1, abs=0.02)
    assert found["looks"][4]["ci95"] == pytest.approx(fifth["ci95"])
    assert found["verdict"].startswith("The price lists pay: after 10 weeks")
    counts = [found["charged"][key] for key in ("listed", "charged", "control", "control_changed")]
    assert counts == [27, 18, 9, 1]
    assert [row["charged"] for row in found["charged"]["overruled"]] == [10] * 9
    assert {row["charged"] for row in found["forecasts"]["furthest_off"][:5]} == {10}
    assert found["forecasts"]["sold"] == shop.weeks[-1]["units"].sum()


def test_the_next_list_says_first_that_the_lists_lose(capsys):
    shop = Shop(12, 2)
    prices, is_treated = shop.begin()
    shop.trade(prices, lift=np.where(is_treated, 0.8, 1), weeks=4)
    done = in_process(capsys, "recommend", "sales.csv", "--ledger", "l.jsonl", "--report", "p.html")
    assert review()["outcome"] == "loses"
    assert done.stdout.startswith(review()["verdict"])
    assert '<p class="finding warning">The price lists lose money' in Path("p.html").read_text()


def test_a_verdict_that_is_too_early_says_about_how_long_remains():
    shop = Shop(24, 2, past=52)
    _, is_treated = shop.begin()
    shop.trade(10, lift=np.where(is_treated, 1.04, 1), weeks=2)
    early = review()
    assert early["outcome"] == "undecided"
    assert f"about {early['periods_left']} more week" in early["verdict"]
    shop.trade(10, lift=np.where(is_treated, 1 + early["gain"]["profit"]["mean"], 1), weeks=2 * early["periods_left"])
    assert review()["outcome"] == "pays"


def test_new_discontinued_and_missing_products_do_not_move_the_result():
    shop = Shop(1, 40)
    _, is_treated = shop.begin()
    shop.trade(10, weeks=8)
    gone = [f"P{n}" for n in (*np.flatnonzero(is_treated)[:5], np.flatnonzero(~is_treated)[0])]
    is_late = pl.col("week") > MONDAY + datetime.timedelta(weeks=PAST + 1)
    launched = shop.sales.filter(is_late, product="P1").with_columns(product=pl.lit("New"), units=pl.col("units") * 20)
    kept = shop.sales.filter(~(is_late & pl.col("product").is_in(gone)), pl.int_range(pl.len()) % 37 > 0)
    found = review(pl.concat([kept, launched]))
    assert abs(found["gain"]["profit"]["mean"]) < 0.02
    assert all(
        words in " ".join(found["doubts"]) for words in ("They are left out", "1 product that sold in the trial")
    )


def test_sales_that_vanish_only_in_the_treated_group_count_as_lost():
    shop = Shop(1, 40)
    _, is_treated = shop.begin()
    shop.trade(10, lift=np.where(is_treated & (np.cumsum(is_treated) <= 21), 0, 1), weeks=6)
    for sales in (shop.sales, shop.sales.filter(pl.col("units") > 0)):
        found = review(sales)
        assert found["substitution"]["uncorrected"]["mean"] == pytest.approx(-0.7, abs=0.02)
        assert found["outcome"] == "loses"


def test_a_product_that_vanishes_from_every_treated_store_counts_as_lost():
    shop = Shop(8, 6)
    _, is_treated = shop.begin()
    shop.trade(10, lift=np.where(is_treated & (shop.names["product"] == "P0").to_numpy(), 0, 1), weeks=6)
    found = review(shop.sales.filter(pl.col("units") > 0))
    assert found["gain"]["profit"]["mean"] == pytest.approx(-1 / 6, abs=0.03)


def test_costs_that_only_the_catalogue_knows_are_followed_from_list_to_list():
    shop = Shop(8, 2)
    for cost in (5, 8):
        shop.sales.drop("cost").write_csv("sales.csv")
        shop.weeks[-1].select("store", "product", "price", cost=cost).write_csv("c.csv")
        _, is_treated = shop.begin(catalogue="c.csv")
        shop.trade(np.where(is_treated & (cost == 8), 11, 10), weeks=1 if cost == 5 else 6)
    gain = (5 + 6 * 3 * 1.1**-3) / (5 + 6 * 2) - 1
    assert review(shop.sales.drop("cost"))["gain"]["profit"]["mean"] == pytest.approx(gain, abs=0.03)


def test_one_huge_sale_is_named():
    shop = Shop(8, 2)
    shop.begin()
    shop.trade(10, weeks=3)
    shop.trade(10, lift=np.where(np.arange(16) == 3, 20, 1))
    assert review()["doubts"][0].startswith("'P1' in 'S1' sold 8,")


def test_one_margin_for_all_does_not_follow_the_prices_and_is_remembered():
    shop = Shop(8, 3)
    shop.sales.drop("cost").rename({"units": "n"}).write_csv("sales.csv")
    prices, is_treated = shop.begin(margin_percent=50, units="n")
    shop.trade(prices, weeks=8)
    found = review(shop.sales.drop("cost").rename({"units": "n"}))
    assert found["gain"]["profit"]["mean"] == pytest.approx(true_gain(prices, is_treated), abs=0.03)
    assert "--units n --margin_percent 50" in found["understood"][-1]


def test_without_costs_the_revenue_is_judged_and_tax_is_taken_off():
    shop = Shop(8, 2)
    shop.sales.drop("cost").write_csv("sales.csv")
    prices, is_treated = shop.begin(objective="revenue", tax=25)
    shop.trade(prices, weeks=4)
    found, last = review(shop.sales.drop("cost")), pl.concat(shop.weeks[PAST:]).filter(np.tile(is_treated, 4))
    assert (list(found["gain"]), found["outcome"]) == (["revenue", "units"], "pays")
    assert found["gain"]["revenue"]["actual"] == pytest.approx((last["price"] * last["units"]).sum() / 1.25)
    assert found["charged"]["charged"] == 12


def test_a_list_that_begins_in_mid_week_counts_from_the_next_one():
    shop = Shop(8, 2)

    def by_day(weeks):
        days = pl.concat(weeks).join(pl.DataFrame({"day": range(7)}), how="cross")
        return days.with_columns(date=pl.col("week") + pl.duration(days="day")).drop("week")

    shop.trade(10)
    started = by_day(shop.weeks[-1:]).filter(pl.col("day") < 3)
    before = pl.concat([by_day(shop.weeks[:-1]), started]).drop("day")
    before.write_csv("sales.csv")
    prices, is_treated = shop.begin(period="week")
    shop.weeks.pop()
    shop.trade(prices, weeks=4)
    after = by_day(shop.weeks[PAST:]).drop("day").filter(pl.col("date") > before["date"].max())
    found = review(pl.concat([before, after]))
    assert (found["periods"], found["charged"]["charged"]) == (3, 12)
    assert found["gain"]["profit"]["mean"] == pytest.approx(true_gain(prices, is_treated), abs=0.05)


def test_without_a_control_group_prices_and_forecasts_are_checked(capsys):
    shop = Shop(1, 3)
    shop.names = shop.names.with_columns(product=pl.Series(["<script>", "P1", "P2"]))
    shop.weeks = [week.with_columns(shop.names["product"]) for week in shop.weeks]
    shop.trade(10)
    shop.trade(shop.advise()["new_price"].to_numpy(), lift=np.array([2, 1, 1]))
    done = in_process(capsys, "review", "sales.csv", "--ledger", "l.jsonl", "--report", "r.html")
    assert done.stdout.startswith("No gain can be measured")
    assert "Of 3 prices in 1 list, 3 (100%) were really charged" in done.stdout
    assert (review()["gain"], review()["forecasts"]["furthest_off"][0]["product"]) == (None, "<script>")
    assert "<td>&lt;script&gt;</td>" in Path("r.html").read_text()


def test_a_stored_trial_is_reviewed_and_goes_on():
    shutil.copytree(FIXTURES / "ledger1_trial", ".", dirs_exist_ok=True)
    found = pm.review("sales.csv", ledger="ledger.jsonl", report="r.html")
    assert (found["periods"], found["control"]["control"], found["outcome"]) == (4, 2, "pays")
    assert Path("r.html").read_text().count("<svg") == 2
    listed = pm.recommend("sales.csv", ledger="ledger.jsonl")["prices"]
    assert {row["market"] for row in listed if row["group"] == "control"} == {
        row["store"] for row in pl.read_csv("sales.csv").tail(16).filter(price=10).to_dicts()
    }
    first, *rest = Path("ledger.jsonl").read_text().splitlines()
    Path("ledger.jsonl").write_text("\n".join([first[:100], *rest]))
    with pytest.raises(pm.InputError, match="is damaged or missing"):
        pm.review("sales.csv", ledger="ledger.jsonl")


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((1, 7), {"control_share": 0.3}, "needs at least 8 units to compare, but the list has 7 products"),
        ((1, 10), {"control_share": 0.05}, "Give a share from 0.15 to 0.84"),
        ((3, 10), {"control_share": 0.2, "control_unit": "store"}, "has 3 stores.*Leave --control_unit out"),
        ((1, 10, 0, 5), {"control_share": 0.2}, "5 whole weeks, but a control group needs at least 6"),
        (
            (8, 2),
            {"control_share": 0.2, "chain": True, "control_unit": "store"},
            "Leave --chain out, or give --control_unit",
        ),
        ((1, 2), {"control_share": 20}, "above 0 and below 1. Write 0.2"),
        ((1, 2), {"control_share": 0}, "use --end_control"),
        ((1, 2), {"control_share": 1}, "above 0 and below 1"),
        ((1, 2), {"control_share": 0.2, "ledger": None}, "Add --ledger"),
        ((1, 2), {"control_share": 0.2, "end_control": True}, "Give only one"),
        ((1, 2), {"control_unit": "store"}, "Add --control_share"),
    ],
)
def test_a_design_that_cannot_work_is_refused(size, options, message):
    with pytest.raises(pm.InputError, match=message):
        Shop(*size).advise(**options)
    assert not Path("l.jsonl").exists()


def test_a_chain_can_hold_out_products():
    rows = Shop(8, 8).advise(control_share=0.25, control_unit="product", chain=True)
    assert rows.select("product", "group", "new_price").n_unique() == 8


def test_what_would_spoil_a_trial_or_cannot_review_it_is_refused():
    shop = Shop(8, 2)
    with pytest.raises(pm.InputError, match="does not exist"):
        review()
    prices, is_treated = shop.begin(control_unit="store")
    for sales, message in [
        (shop.sales, "no whole week of sales since"),
        (pl.concat(shop.weeks[:-1]), "before the ledger's first"),
    ]:
        with pytest.raises(pm.InputError, match=message):
            review(sales)
    shop.trade(prices, weeks=2)
    before = Path("l.jsonl").read_text()
    for options in ({"control_share": 0.5}, {"control_unit": "product"}, {"chain": True}):
        with pytest.raises(pm.InputError, match="--end_control"):
            shop.advise(**options)
    assert Path("l.jsonl").read_text() == before
    is_kept = np.tile(is_treated, PAST + 2)
    for sales, message in [
        (shop.sales.with_columns(pl.col("week").cast(pl.Int32)), "count time in different ways"),
        (shop.sales.filter(is_kept), "0 stores of the 2 in the control group"),
        (shop.sales.filter(is_kept | (np.arange(len(is_kept)) < 16 * PAST)), "control group has no sales since"),
    ]:
        with pytest.raises(pm.InputError, match=message):
            review(sales)
    shop.advise()
    assert "The gain so far was not measured" in shop.list["doubts"][-1]


def test_a_trial_that_can_prove_nothing_starts_only_if_the_user_insists():
    shop = Shop(1, 8)
    shop.sales.with_columns(pl.col("units") // 100, cost=6.5).write_csv("sales.csv")
    with pytest.raises(pm.InputError, match=r"^This trial is unlikely to prove anything.*--control_anyway"):
        shop.advise(control_share=0.25, control_anyway=False)
    assert not Path("l.jsonl").exists()
    shop.advise(control_share=0.25)
    assert shop.list["warning"].startswith("This trial is unlikely")


def test_the_design_with_most_power_is_drawn_and_products_within_their_categories():
    shop = Shop(1, 64, 8)
    swings = np.exp(np.random.default_rng(1).normal(0, 0.1, (PAST, 8)).cumsum(axis=0))
    shop.sales.with_columns(units=(pl.col("units") * np.tile(swings, 8).ravel()).round(), cost=7.5).write_csv(
        "sales.csv"
    )
    rows = shop.advise(control_share=0.25)
    assert shop.list["control"]["unit"] == "product"
    assert rows.filter(group="control")["category"].value_counts()["count"].to_list() == [2] * 8


def test_an_export_of_the_last_weeks_gives_the_review_of_the_whole_history():
    shop = Shop(2, 12)
    prices, _ = shop.begin()
    for _ in range(4):
        shop.trade(prices, weeks=2)
        shop.sales.filter(pl.col("week").rank("dense", descending=True) <= 4).write_csv("sales.csv")
        prices = shop.advise()["new_price"].to_numpy()
    shop.trade(prices)
    whole, short = review(), review(pl.concat(shop.weeks[-3:]))
    assert (short["periods"], short["outcome"]) == (9, whole["outcome"])
    assert short["gain"]["profit"]["mean"] == pytest.approx(whole["gain"]["profit"]["mean"], rel=1e-4)
    assert short["gain"]["profit"]["ci95"] == pytest.approx(whole["gain"]["profit"]["ci95"], rel=1e-4)
