import itertools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import CASES, WORLD
from scipy.stats import norm

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.lab.clicks.simulation import shop_of, willing_chances
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR

OURS = "view=view_item_page,cart=add_item_to_cart,order=purchase_complete"


def series(rng, store, sku, valuation=50.0, cv=0.25, size=600, n=150, lift=0.0, prices=None, dispersion=0.02):
    price = np.round(valuation * rng.uniform(0.6, 1.3, n), 2) if prices is None else np.resize(prices, n).astype(float)
    deal = (price < 0.75 * valuation) & (rng.random(n) < 0.7)  # Promotions go with low prices, as in a real shop.
    mean = size * norm.cdf((valuation - price) / (cv * valuation)) * np.exp(lift * deal)
    units = rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, n) if dispersion else mean)
    return pl.DataFrame(
        {
            "store": str(store),
            "sku": str(sku),
            "price": price,
            "qty": units,
            "deal": deal.astype(int),
            "cost": 0.4 * valuation,
        }
    )


def fit(frames, **options):
    pl.concat(frames).write_csv("sales.csv")
    return pm.fit_sales("sales.csv", **options)


def test_known_valuations_come_back_within_five_percent():
    rng = np.random.default_rng(0)
    valuations, cvs = rng.uniform(5, 200, (6, 5)), rng.uniform(0.1, 0.4, (6, 5))
    markets = fit([series(rng, m, j, valuations[m, j], cvs[m, j], dispersion=0) for m, j in np.ndindex(6, 5)])[
        "markets"
    ]
    np.testing.assert_allclose([market["valuation"] for market in markets], valuations, rtol=0.05)


def test_overdispersed_sales_with_promotions_get_honest_errors():
    rng = np.random.default_rng(0)
    valuations, cvs = rng.uniform(5, 200, (12, 5)), rng.uniform(0.15, 0.35, (12, 5))
    frames = [
        series(rng, m + 1, j + 8, valuations[m, j], cvs[m, j], 300 * (j + 1), lift=0.5) for m, j in np.ndindex(12, 5)
    ]
    document = fit(frames, controls="Deal")
    assert document["fit"]["demand"] == "normal"
    assert np.median([m["fit"]["controls"]["deal"] for m in document["markets"]]) == pytest.approx(0.5, abs=0.03)
    markets = document["markets"]
    assert [market["name"] for market in markets] == [str(m) for m in range(1, 13)]
    assert markets[0]["products"] == ["8", "9", "10", "11", "12"]
    errors = np.log([m["valuation"] for m in markets] / valuations) / [m["fit"]["log_valuation_se"] for m in markets]
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.4)
    np.testing.assert_allclose([m["unit_cost"] for m in markets], 0.4 * valuations, rtol=1e-4)
    np.testing.assert_allclose(np.mean([m["popularity"] for m in markets], axis=0), np.arange(1, 6) / 15, rtol=0.07)
    assert np.median([m["fit"]["dispersion"] for m in markets]) == pytest.approx(0.02, rel=0.15)

    median = np.array([m["fit"]["median_price"] for m in markets])
    z = (valuations - median) / (cvs * valuations)
    truth = -median / (cvs * valuations) * norm.pdf(z) / norm.cdf(z)
    low, high = np.moveaxis([m["fit"]["elasticity_ci95"] for m in markets], -1, 0)
    assert np.mean((low < truth) & (truth < high)) > 0.85
    assert np.median((high - low) / -truth) < 0.25
    assert document["fit"]["heldout_error"]["model"] < document["fit"]["heldout_error"]["log_log"]
    confounded = np.array([m["fit"]["elasticity"] for m in fit(frames)["markets"]])
    assert np.median(confounded / truth) > 1.1


def test_flags_pooling_and_a_market_that_lacks_a_product(capsys):
    rng = np.random.default_rng(0)
    rising = series(rng, "odd", "rising").with_columns(qty=pl.col("price").cast(pl.Int64))
    convex = series(rng, "odd", "convex").with_columns(qty=(500 * (pl.col("price") / 50) ** -4).cast(pl.Int64))
    frames = [series(rng, f"s{m}", "juice", cv=0.15) for m in range(6)] + [rising, convex]
    frames += [series(rng, "odd", "fixed", prices=[40]), series(rng, "odd", "juice", cv=0.15, prices=[47, 48], n=3)]
    pl.concat(frames).write_csv("sales.csv")
    assert main(["fit", "sales", "sales.csv", "--out", "m.json", "--demand", "normal"]) == 0
    assert "price never moved in 1 of 10" in capsys.readouterr().out
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
    odd, usual = json.loads(Path("m.json").read_text())["markets"][:2]
    flags = dict(zip(odd["products"], odd["fit"]["flags"], strict=True))
    assert {"demand rises with price", "best price at a bound"} <= set(flags["rising"])
    assert flags["convex"][-1].startswith("willing share held")
    assert (
        norm.cdf((odd["valuation"][0] - odd["fit"]["median_price"][0]) / (odd["valuation_cv"][0] * odd["valuation"][0]))
        >= 0.2
    )
    assert odd["valuation"][2] == pytest.approx(50, rel=0.05)  # Three rows, leaning on the other stores.
    assert (odd["price_low"][1], odd["price_high"][1]) == pytest.approx((40 / 1.05, 42), rel=1e-4)
    assert usual["popularity"] == [0, 0, 1, 0]
    result = pm.evaluate("baseline:informed", markets="m.json", n_sessions=30, episode_length=20, episodes=64)
    assert 0.3 < result["historical"]["mean"] < result["score"]["mean"]


def test_rows_that_cannot_be_used_are_counted_and_zero_sales_are_data():
    clean = series(np.random.default_rng(0), "=a", "b", size=3)
    expected = fit([clean])
    text = Path("sales.csv").read_text() + "=a,b,40,-2,0,20\n=a,b,0,5,0,20\n=a,b,,5,0,20\n=a,,40,5,0,20\n"
    Path("messy.csv").write_bytes(("Sales report\n\n" + text.replace(",", ";").replace(".", ",")).encode("utf-16"))
    found = pm.fit_sales("messy.csv")
    assert found["markets"] == expected["markets"]
    assert found["fit"]["rows"] == 150 > (clean["qty"] > 0).sum()
    assert {reason.split()[0]: counts for reason, counts in found["fit"]["not_used"].items()} == {
        "blank": {"rows": 2, "first_row": 156},
        "returns": {"rows": 1, "first_row": 154},
        "zero": {"rows": 1, "first_row": 155},
    }
    clean.write_excel("sales.xlsx")
    clean.reverse().write_parquet("sales.parquet")
    assert pm.fit_sales("sales.xlsx")["markets"] == pm.fit_sales("sales.parquet")["markets"] == expected["markets"]
    assert pm.fit_sales("sales.csv", margin_percent=25)["markets"][0]["unit_cost"] == pytest.approx(
        [0.75 * clean["price"].median()], rel=1e-5
    )
    with pytest.raises(pm.InputError, match="Its columns are: store, sku, price, qty, deal, cost"):
        pm.fit_sales("sales.csv", units="sold")


def test_simulated_sessions_give_the_kernels_back():
    log = pm.simulate(sessions=200_000, out="log.csv")
    assert log.columns == ["sessionId", "ts", "eventName", "productId", "price", "is_agent"]
    shares = willing_chances(*shop_of({}))[:, 0]
    assert shares == pytest.approx([norm.cdf(1), norm.cdf(1 / 3) * (11 / 14) ** 3])
    fitted = pm.Behaviour.from_dict(pm.fit_behaviour("log.csv", willing_share=shares, out="b.json"))
    np.testing.assert_allclose(
        [fitted.person, fitted.agent], [DEFAULT_BEHAVIOUR.person, DEFAULT_BEHAVIOUR.agent], atol=0.03
    )
    assert pm.Behaviour.from_dict(pm.fit_behaviour("log.csv")).agent[3][5] < 0.07  # Raw counts understate 0.15.
    assert pm.audit("log.csv", behaviour="b.json")["alpha"] == pytest.approx(0.3, abs=0.02)
    ours, default = (
        pm.evaluate("baseline:informed", **WORLD, markets="single", episodes=1, **given)
        for given in ({"behaviour": "b.json"}, {})
    )
    assert ours["markets"][0]["oracle"] == pytest.approx(default["markets"][0]["oracle"], rel=0.05)
    assert ours["markets"][0]["oracle"] != default["markets"][0]["oracle"]


@pytest.mark.parametrize(("alpha", "price"), [(0, 40), (0.1, 20), (0.3, 55), (0.6, 40), (0.9, 30)])
def test_the_audit_finds_the_share_in_shuffled_sessions(alpha, price):
    log = pm.simulate(sessions=40_000, alpha=alpha, price=price, days=2)
    log.drop("is_agent").sample(fraction=1, shuffle=True, seed=0).write_csv("log.csv")
    result = pm.audit("log.csv", per_session="sessions.csv")
    assert result["alpha"] == pytest.approx(alpha, abs=0.04)
    assert result["ci95"][0] <= result["alpha"] <= result["ci95"][1] < result["ci95"][0] + 0.07
    assert [day["day"] for day in result["days"]] == ["2026-01-01", "2026-01-02"]
    assert sum(day["sessions"] for day in result["days"]) == result["sessions"] == 40_000
    assert pl.read_csv("sessions.csv")["agent_probability"].mean() == pytest.approx(result["alpha"], abs=0.002)


def test_the_audit_says_when_the_kernels_do_not_fit(capsys):
    kernels = DEFAULT_BEHAVIOUR.to_dict()
    for actor in ("person", "agent"):
        kernels[actor]["page_view"] = {"view_item_page": 0.2, "search": 0.2, "end": 0.6}
    pm.simulate(sessions=5000, kernels=kernels, out="log.csv")
    assert main(["audit", "log.csv", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["alpha"] is None
    assert "the default kernels do not fit" in printed.err


def test_every_form_of_log_gives_the_same_kernels():
    sessions = {"=1": ["view", "view", "cart", "order"], "b": ["view", "ping"], "c": ["cart"]}
    flat = [
        {"session": s, "ts": 1_700_000_000_000 + i, "type": e}
        for s, events in sessions.items()
        for i, e in enumerate(events)
    ]
    nested = [
        {"session": s, "events": [{"ts": row["ts"], "type": row["type"]} for row in flat if row["session"] == s][::-1]}
        for s in sessions
    ]
    pl.DataFrame(flat).write_csv("flat.csv")
    pl.DataFrame(flat[::-1]).write_parquet("flat.parquet")
    Path("flat.jsonl").write_text("\n".join(map(json.dumps, flat)))
    Path("nested.jsonl").write_text("\n".join(map(json.dumps, nested)))
    Path("torn.jsonl").write_text("\n".join(['{"export": 1}', *map(json.dumps, nested), '{"session": "d", "eve']))
    for name in ("flat.csv", "flat.parquet", "flat.jsonl", "nested.jsonl", "torn.jsonl"):
        fitted = pm.fit_behaviour(name, mapping=OURS, smoothing=1e-9)
        after_view = {event: pytest.approx(1 / 3) for event in ("view_item_page", "add_item_to_cart", "end")}
        assert {
            event: chance for event, chance in fitted["person"]["view_item_page"].items() if chance > 1e-6
        } == after_view
        assert fitted["agent"] == DEFAULT_BEHAVIOUR.to_dict()["agent"]
        assert fitted["fit"]["skipped"] == {"the event 'ping'": 1} | (
            {"no event name": 2} if name == "torn.jsonl" else {}
        )
        assert "no labels" in fitted["fit"]["notes"][0]
    with pytest.raises(pm.InputError, match="It has: cart, order, ping, view"):
        pm.audit("flat.csv")
    with pytest.raises(pm.InputError, match="only the willing do"):
        pm.fit_behaviour("flat.csv", mapping=OURS, willing_share=0.1)
    kernels = pm.Behaviour.from_dict(pm.fit_behaviour("flat.csv", mapping=OURS))
    pm.audit("flat.csv", mapping=OURS, behaviour=kernels, per_session="p.csv")
    assert Path("p.csv").read_text().splitlines()[1].startswith("'=1,")


GA4 = "view_item=view_item_page,add_to_cart=add_item_to_cart,purchase=purchase_complete"


@pytest.mark.parametrize("mapping", [GA4, None])
@pytest.mark.parametrize("name", ["ga4_newest_first.csv", "ga4_nested.jsonl"])
def test_ga4_exports_are_read_in_order_of_time(name, mapping):
    person = pm.fit_behaviour(CASES / name, mapping=mapping)["person"]
    assert person["session_start"]["page_view"] == person["page_view"]["view_item_page"] == pytest.approx(30.5 / 32.5)


def test_the_files_order_is_used_only_with_a_word():
    log = pl.read_csv(CASES / "ga4_newest_first.csv")
    log.drop("event_timestamp").write_csv("untimed.csv")
    assert "the file's order" in pm.fit_behaviour("untimed.csv", mapping=GA4)["fit"]["notes"][0]
    log.with_columns(pl.col("event_timestamp") // 10**8 * 10**8).write_csv("tied.csv")
    fitted = pm.fit_behaviour("tied.csv", mapping=GA4)
    assert "newest first" in fitted["fit"]["notes"][0]
    assert fitted["person"]["session_start"]["page_view"] > 0.9


def test_two_columns_may_share_a_name_unless_it_is_used():
    assert pm.fit_behaviour(CASES / "repeated_unused_column.csv")["fit"]["sessions"]["person"] == 1
    Path("log.csv").write_text("session,event,Event\na,page_view,search\n")
    with pytest.raises(pm.InputError, match="two columns named 'event'"):
        pm.fit_behaviour("log.csv")


def test_snowplow_segment_and_flattened_ga4_give_the_same_kernels():
    visits = [(who, hour, step) for who in "ab" for hour in (9, 15) for step in range(3)]
    stamp = "2026-01-05T{:02d}:0{}:00Z".format
    action = json.dumps({"data": {"data": {"type": "product_view"}}})
    exports = {
        "snowplow": [
            {"domain_sessionid": f"{who}{hour}", "derived_tstamp": stamp(hour, step), "unstruct_event": action}
            | {"event_name": ["page_view", "snowplow_ecommerce_action", "event"][step], "se_action": "add-to-cart"}
            for who, hour, step in visits
        ],
        "segment": [
            {"anonymousId": who, "timestamp": stamp(hour, step), "type": "track" if step else "page"}
            | {"event": [None, "Product Viewed", "Product Added"][step], "context": {"locale": "en"}}
            for who, hour, step in visits
        ],
        "ga4": [
            {"user_pseudo_id": who, "event_timestamp": stamp(hour, 0), "batch_event_index": step}
            | {"event_name": ["page_view", "view_item", "add_to_cart"][step]}
            | {"event_params.key": key, "event_params.value.int_value": hour}
            for who, hour, step in sorted(visits, key=lambda visit: visit[2] % 2)
            for key in ("ga_session_id", "ga_session_number")
        ],
    }
    for name, events in exports.items():
        Path("log.jsonl").write_text("\n".join(map(json.dumps, events)))
        fitted = pm.fit_behaviour("log.jsonl", smoothing=1e-9)
        assert fitted["fit"]["sessions"]["person"] == 4, name
        path = ["session_start", "page_view", "view_item_page", "add_item_to_cart", "end"]
        assert [fitted["person"][a][b] for a, b in itertools.pairwise(path)] == pytest.approx([1] * 4), name


def test_kernels_fitted_without_labels_give_no_share():
    pm.simulate(sessions=3000, alpha=0.5).drop("is_agent").write_csv("log.csv")
    pm.fit_behaviour("log.csv", out="b.json")
    result = pm.audit("log.csv", behaviour="b.json")
    assert result["alpha"] is None
    assert "their people include its agents" in result["warning"]


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_the_audit_allows_for_sessions_that_left_no_row(alpha):
    kernels = DEFAULT_BEHAVIOUR.to_dict()
    kernels["person"]["session_start"] = {"page_view": 0.5, "view_item_page": 0.1, "end": 0.4}
    log = pm.simulate(sessions=40_000, alpha=alpha, kernels=kernels, days=1)
    log.filter(pl.col("eventName") != "session_start").drop("is_agent").write_csv("log.csv")
    assert pm.audit("log.csv", behaviour=kernels)["alpha"] == pytest.approx(alpha, abs=0.03)
