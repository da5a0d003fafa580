"""Click logs: `simulate`, `fit behaviour` and `audit`."""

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
from phantom_market.lab.clicks.log import read_events
from phantom_market.lab.clicks.options import EventOptions
from phantom_market.lab.clicks.simulation import shop_of, willing_chances
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR, EVENTS

OURS = "view=view_item_page,cart=add_item_to_cart,order=purchase_complete"


def fit(frames, **options):
    pl.concat(frames).write_csv("sales.csv")
    return pm.fit_sales("sales.csv", **options)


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


def path_of(source):
    if isinstance(source, pl.DataFrame):
        source.write_csv("sales.csv")
        return "sales.csv"
    return source if Path(source).exists() else next(CASES.glob(f"{source}.*"))


@pytest.mark.parametrize("name", ["snowplow_warehouse", "snowplow_checkout_step", "segment_user_id_only"])
def test_every_shop_event_of_a_click_log_is_read(name):
    events = [json.loads(line) for line in path_of(name).read_text().splitlines()]
    log = read_events(path_of(name), EventOptions(), with_labels=False)
    counts = log.counts(np.ones(len(log), bool))
    assert (log.skipped, len(log), counts.sum() - len(log)) == ({}, 4, len(events))
    assert counts[EVENTS.index("checkout_start"), EVENTS.index("purchase_complete")] == 4
