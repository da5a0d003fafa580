"""`Pricer`, the business rules and `recommend`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from helpers import FIXTURES, ROOT, code_blocks

import phantom_market as pm
from benchmarks.retail import known_shops, shop_data
from phantom_market.cli import main
from phantom_market.lab.learners.networks import action_network
from phantom_market.lab.learners.trained import stored_spec
from phantom_market.shop.actions import price_factors
from phantom_market.shop.policies.plain_policy import plain_policy
from phantom_market.shop.policy_files import read_policy_file, write_pickle
from phantom_market.shop.pricing.limits import obey
from phantom_market.shop.pricing.memory import Shelves
from phantom_market.shop.pricing.rhythm import Rhythm
from phantom_market.shop.pricing.rule_book import rule_book

EXAMPLE = ROOT / "examples/sales.csv"
SHOP = {"prices": [10.0, 20.0, 5.0], "unit_cost": [6.0, 9.0, 2.0], "price_low": [7, 12, 3], "price_high": [15, 30, 9]}


@pytest.fixture(scope="module")
def episode():
    """Twelve steps in the market: what was charged and recorded, and the observation that followed."""
    from phantom_market.market import dynamics

    fields = {name.replace("prices", "start_price"): value for name, value in SHOP.items()}
    market = pm.make_market(**fields, traffic=900, valuation=[12, 22, 6], missing=0.2, eta_ux=0.3).canonical()
    settings = pm.Settings(observation_version=2)

    def step(shop, key):
        found = dynamics.advance(settings, shop, jax.random.uniform(key, (3,), minval=-0.5, maxval=0.5), key)
        return found.state, (found.state.prices, found.recorded, dynamics.observe(settings, found.state))

    keys = jax.random.split(jax.random.PRNGKey(0), 12)
    return jax.device_get(
        jax.jit(lambda: jax.lax.scan(step, dynamics.open_shop(market, 1.0, keys[0], settings.layout), keys)[1])()
    )


def untrained(algo, action):
    """A policy with large random weights, in the file that a run would write."""
    record = read_policy_file(ROOT / "runs/published/wide/ppo.pkl")
    record["config"] |= {"algo": algo, "action": action}
    spec = stored_spec(record, {}, "")
    shapes = jax.eval_shape(action_network(spec, 9).init, jax.random.PRNGKey(0), np.zeros(spec.layout.size(10)))
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), shapes)
    write_pickle("p.pkl", record | {"params": record["params"] | {"q" if algo == "dqn" else "policy": weights}})
    return "p.pkl"


@pytest.mark.parametrize(
    "name",
    ["pretrained:wide", "baseline:climb", ROOT / "runs/published/wide/ppo.pkl", ("dqn", "levels"), ("ppo", "uniform")],
    ids=str,
)
def test_a_pricer_gives_the_prices_of_the_evaluators_policy(name, episode):
    name, (prices, traffic, observations) = untrained(*name) if isinstance(name, tuple) else name, episode
    policy = pm.baseline("climb") if name == "baseline:climb" else pm.load_policy(name)
    settings = policy.spec.settings if hasattr(policy, "spec") else pm.Settings(observation_version=2)
    act = jax.vmap(lambda obs, clock: policy.act(settings, clock, pm.View(obs, None, None, None), None)[0])
    factors = price_factors(settings, np.asarray(jax.jit(act)(observations, np.arange(1, 13))))
    pricer = pm.Pricer(name, **SHOP, eta_ux=0.3, random_tests=False)
    found = [
        pricer.step(**{key: column[t] for key, column in traffic._asdict().items()}, prices=prices[t])
        for t in range(12)
    ]
    np.testing.assert_allclose(found, (prices * factors).clip(SHOP["price_low"], SHOP["price_high"]), rtol=2e-4)
    assert np.isnan(traffic.units).any()


def test_markets_played_as_one_batch_get_the_prices_that_each_would_alone():
    rng, shelf = np.random.default_rng(0), np.array([7, 0, 7, 3, 0, 7, 0, 0, 5, 5])
    prices, units = rng.uniform(8, 12, (20, 10)), rng.poisson(30, (20, 10)).astype(float)
    shelves, low, high, cost = (
        Shelves(plain_policy("pretrained"), shelf, prices[0], cost=np.full(10, 5.0), rhythm=Rhythm(3)),
        *np.full((3, 10), [[4], [30], [5]]),
    )
    for charged, sold in zip(prices, units, strict=True):
        shelves.record(sold, charged)
    for own in (shelf == name for name in set(shelf)):
        pricer = pm.Pricer(prices=prices[0, own], unit_cost=5, price_low=4, price_high=30, seed=3)
        alone = [pricer.step(sold[own], prices=charged[own]) for charged, sold in zip(prices, units, strict=True)][-1]
        np.testing.assert_allclose((prices[-1] * shelves.factors(low, high, cost))[own], alone, rtol=1e-5)


def test_a_saved_pricer_goes_on_with_the_same_prices():
    rules = {"endings": [0.49, 0.99], "products": {"b": {"below": "a", "ratio": 2}}}
    pricer, sales = pm.Pricer(**SHOP, rules=rules, products=list("abc")), np.random.default_rng(0).poisson(40, (9, 3))
    for units in sales[:4]:
        pricer.step(units, unit_cost=[7, 9, 2])
        pricer.save("p.json")
    loaded = pm.Pricer.load("p.json")
    assert [loaded.step(units).tolist() for units in sales[4:]] == [pricer.step(units).tolist() for units in sales[4:]]
    assert set(np.round(pricer.prices % 1, 2)) <= {0.49, 0.99}
    stored = Path("p.json").read_text()
    for text, message in {
        stored[:-99]: "cut short",
        "[1]": "not a pricer",
        stored.replace('"format": 1', '"format": 2'): "format 2",
    }.items():
        Path("other.json").write_text(text)
        with pytest.raises(pm.InputError, match=message):
            pm.Pricer.load("other.json")
    Path("other.json").write_text("{}")
    with pytest.raises(pm.InputError, match="not replaced unasked"):
        pricer.save("other.json")


def test_a_pricer_saved_in_format_1_still_loads():
    expected = json.loads((FIXTURES / "pricer1/expected.json").read_text())
    assert pm.Pricer.load(FIXTURES / "pricer1/pricer.json").step(expected["units"]) == pytest.approx(
        expected["prices"], rel=1e-5
    )


@pytest.mark.process
def test_a_pricer_needs_only_numpy():
    Path("only").mkdir()
    for folder in (*Path(np.__file__).parents[1].glob("numpy*"), ROOT / "src/phantom_market"):
        Path("only", folder.name).symlink_to(folder)
    (rules,), (script,) = (code_blocks("docs/pricing.md", language) for language in ("toml", "python"))
    Path("rules.toml").write_text(rules, "utf-8-sig")
    script += """
names = ["Espresso beans 250 g", "Espresso beans 1 kg", "Filter papers"]
shop = {"prices": [9.99, 24.99, 3.49], "unit_cost": 3, "products": names, "categories": ["Coffee", "Coffee", "Tools"]}
print(pm.Pricer("baseline:climb", **shop, rules="rules.toml").step([5, 5, 5])[2])"""
    done = subprocess.run(
        [sys.executable, "-S", "-c", script], env={"PYTHONPATH": "only"}, capture_output=True, text=True
    )
    assert (done.stderr, done.stdout.split()[-1]) == ("", "3.99")


@pytest.mark.parametrize(
    ("given", "units", "message"),
    [
        ({"policy": FIXTURES / "format1/ppo.pkl"}, None, "needs version 2"),
        ({"policy": "baseline:bayes"}, None, "only baseline:climb"),
        ({"unit_cost": [1, 2]}, None, r"unit_cost has shape \(2,\), but there are 3 products"),
        ({"prices": [10, 20, 50]}, None, r"prices\[2\] is 50"),
        ({}, [1, 2], "there are 3 products"),
        ({}, 5, "there are 3 products"),
        ({}, [1, -2, 3], r"units\[1\] is -2"),
        ({"rules": {"max_chnage": 0.1}}, None, "Did you mean max_change"),
        ({"rules": {"max_change": 10}}, None, "Write 0.1 for 10%"),
        ({"rules": {"endings": [99]}}, None, "like 0.99"),
        ({"rules": {"products": {"tee": {"floor": 1}}}, "products": ["tea", "b", "c"]}, None, "Did you mean tea"),
        ({"rules": {"products": {"0": {"below": "1"}, "1": {"below": "0"}}}}, None, "in a circle"),
    ],
)
def test_bad_input_to_a_pricer_names_the_fix(given, units, message):
    with pytest.raises(pm.InputError, match=message):
        pm.Pricer(**SHOP | given).step(units)


def random_rules(rng, today):
    def some(table):
        return {name: value for name, value in table.items() if rng.random() < 0.3}

    general = some({"min_change": 0.03, "min_margin": 0.3, "endings": [0.49, 0.99], "chain": True, "below_cost": True})
    products = {
        name: some(
            {"floor": price * rng.uniform(0.8, 1.05), "ceiling": price * rng.uniform(1.05, 1.2), "endings": [0.0, 0.95]}
        )
        | ({"fixed": round(price * rng.uniform(0.9, 1.1), 2)} if rng.random() < 0.1 else {})
        | (
            {"below": "abc"[j + 1], "ratio": price / today[j + 1] * rng.uniform(0.85, 1.1)}
            if j < 2 and rng.random() < 0.4
            else {}
        )
        for j, (name, price) in enumerate(zip("abc", today, strict=True))
    }
    return general | {"max_change": rng.uniform(0.04, 0.3), "products": products}


def allowed_alone(rules, price, today, cost, may_give=False):
    """With `may_give`, a price that is too low today need only not fall."""
    least = max(
        0 if rules["below_cost"] else cost, cost / (1 - rules.get("min_margin", -np.inf)), rules.get("floor", 0)
    )
    if may_give and "fixed" not in rules and least <= rules.get("ceiling", np.inf):
        least, rules = min(least, today), rules | {"ceiling": max(rules.get("ceiling", np.inf), today)}
    return (
        (rules["min_change"] - 1e-9 <= abs(price / today - 1) <= rules["max_change"] + 1e-9 or price == today)
        and least - 1e-9 <= price <= rules.get("ceiling", np.inf)
        and price == rules.get("fixed", price)
        and round(price % 1, 6) in rules.get("endings", [round(price % 1, 2)])
    )


def has_a_ladder(options, rules):
    above = 99
    for own, prices in zip(rules[::-1], options[::-1], strict=True):
        above = max((price for price in prices if price <= own.get("ratio", 99) * above), default=0)
    return above > 0


def test_no_price_breaks_a_rule_and_no_conflict_is_made_up():
    conflicts, mended, names = 0, 0, set()
    for seed in range(400):
        rng = np.random.default_rng(seed)
        today = np.round(rng.uniform(2, 6, 3) * rng.uniform(0.93, 1.07, (2, 3)), 2)
        cost, table = np.round(today * rng.uniform(0.4, 1.03, 3), 2), random_rules(rng, today[0])
        limits = rule_book(table).limits(list("abc"), None, np.tile([0, 1, 2], 2), np.repeat([0, 1], 3))
        wanted = today.ravel() * rng.uniform(0.75, 1.3, 6)
        new, rule, *_ = obey(limits, wanted, today.ravel(), cost.ravel(), (today.ravel() / 2, today.ravel() * 2), 0.01)
        new, is_kept = new.reshape(2, 3), np.array([name.startswith("conflict") for name in rule]).reshape(2, 3)
        each = [{"min_change": 0, "below_cost": False} | table | table["products"][name] for name in "abc"]
        assert (new == today)[is_kept].all()
        for m, j in zip(*np.nonzero(~is_kept), strict=True):
            assert allowed_alone(each[j], new[m, j], today[m, j], cost[m, j], may_give=True), (seed, m, j)
            assert not table.get("chain") or new[0, j] == new[1, j], seed
        for m, j in np.ndindex(2, 2):
            assert is_kept[m, j : j + 2].all() or new[m, j] <= each[j].get("ratio", 99) * new[m, j + 1] + 1e-9, seed
        is_mending = [not allowed_alone(each[j], new[m, j], today[m, j], cost[m, j]) for m, j in np.ndindex(2, 3)]
        mended += np.any(is_mending & ~is_kept.ravel())
        if is_kept.any() or any(is_mending):  # Then no list of prices in cents obeys every rule.
            options = [
                [
                    {c / 100 for c in range(100, 900) if allowed_alone(each[j], c / 100, today[m, j], cost[m, j])}
                    for j in range(3)
                ]
                for m in range(2)
            ]
            options = [[a & b for a, b in zip(*options, strict=True)]] if table.get("chain") else options
            assert not all(has_a_ladder(own, each) for own in options), seed
        conflicts, names = conflicts + is_kept.any(), names | set(rule)
    assert 50 < conflicts < 300 and mended > 50
    assert names > {
        "",
        "max_change",
        "min_change",
        "min_margin",
        "cost",
        "endings",
        "floor",
        "ceiling",
        "fixed",
        "below",
        "chain",
    }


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
