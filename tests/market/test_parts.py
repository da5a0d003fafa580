"""Parts and curves from outside the package, against closed forms."""

import copy
import dataclasses
import json
import pickle
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import WORLD, same
from scipy import optimize, special, stats

import phantom_market as pm
from examples.population import Logit
from examples.rival import Rival
from phantom_market.cli import main
from phantom_market.lab.learners.resolve import resolve
from phantom_market.market.oracle import oracle_settings
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR
from phantom_market.shop.outcomes import outcome_tables

KEY = jax.random.PRNGKey(0)
PEOPLE_ONLY = {"alpha": 0, "robust_radius": 0, "lambda_coi": 0}
# The share of willing people who go on to buy.
BUY = float(outcome_tables(DEFAULT_BEHAVIOUR, 40).means[1, 2])


def test_the_rival_closes_its_gap_geometrically_and_takes_buyers():
    fields = {"n_products": 1, "rival_speed": 0.25, "rival_undercut": 0.1, "rival_pull": 2, **PEOPLE_ONLY}
    env = pm.MarketEnv(pm.make_market(parts=Rival, price_low=39.999, price_high=48, **fields), n_sessions=100_000)
    state, step = env.reset(KEY), jax.jit(env.step)
    first, rivals, units = float(state.pipeline_state.prices[0]), [], []
    for _ in range(4):
        state = step(state, jnp.ones(1))
        rivals.append(float(state.pipeline_state.part_states[0][0]))
        units.append(float(state.metrics["units"]))
    assert rivals == pytest.approx(0.9 * (48 + (first - 48) * 0.75 ** np.arange(1, 5)), rel=1e-5)
    kept = (np.array([0.9 * first, *rivals[:-1]]) / 48) ** 2
    assert units == pytest.approx(100_000 * BUY * stats.norm.cdf(0.2) * kept, rel=0.06)
    assert step._cache_size() == 1

    # At rest it takes a fixed share, so the best price is the one without it.
    with_rival, without = (
        pm.MarketEnv(m).oracle()
        for m in (pm.make_market(parts=Rival, **fields), pm.make_market(n_products=1, **PEOPLE_ONLY))
    )
    assert with_rival.objective == pytest.approx(0.81 * float(without.objective), rel=1e-3)


class Substitution(pm.Part):
    def willing(self, market, state, prices, willing):
        boost = jnp.sum(market.popularity * willing.person) ** -0.6 * 0.3
        return willing.person * boost, willing.agent * boost


def test_the_oracle_is_right_where_products_take_each_others_buyers():
    valuation, cost = np.array([30.0, 50, 90]), np.array([10.0, 40, 20])

    def profit(prices):
        alone = stats.norm.cdf((valuation - prices) / (0.4 * valuation))
        return 100 * BUY * np.mean((prices - cost) * np.minimum(1, alone * 0.3 * alone.mean() ** -0.6))

    best = optimize.minimize(lambda prices: -profit(prices), valuation, bounds=[(10, 150)] * 3)
    market = pm.make_market(parts=Substitution(), valuation=valuation, valuation_cv=0.4, unit_cost=cost, **PEOPLE_ONLY)
    prices, objective = pm.MarketEnv(market).oracle()
    assert objective == pytest.approx(-best.fun, rel=1e-3)
    assert profit(np.float64(prices)) == pytest.approx(-best.fun, rel=1e-3)


def test_one_curve_serves_the_market_the_oracle_and_the_plain_simulator():
    Path("m.csv").write_text("demand,steepness,alpha,robust_radius,lambda_coi\nLogit,4,0,0,0\nnormal,4,0,0,0\n")
    markets = pm.load_markets("m.csv", parts=Logit, n_products=1)
    prices = np.linspace(10, 150, 2000)
    for index, willing in enumerate([special.expit(4 * (1 - prices / 50)), stats.norm.cdf((50 - prices) / 10)]):
        env = pm.MarketEnv(markets.take(index))
        assert env.expected_step(prices[700])["units"] == pytest.approx(100 * BUY * willing[700], rel=1e-3)
        assert env.oracle().objective == pytest.approx(100 * BUY * np.max((prices - 10) * willing), rel=1e-3)
    log = pm.simulate(parts=Logit, steepness=4, alpha=0, price=60, sessions=60_000)
    assert (log["eventName"] == "purchase_complete").sum() / 60_000 == pytest.approx(
        BUY * special.expit(-0.8), rel=0.06
    )


class RealShop(pm.Part):
    """Counted traffic, a starting price, rising costs and no click data."""

    fields: ClassVar = {
        "crowd": pm.Field(1e6, pm.Number(0), ""),
        "opening": pm.Field("valuation", pm.Number(0), "", per_product=True),
        "keeps": pm.Field("sales", pm.Choice(("clicks", "sales")), ""),
    }

    def rest(self, market, prices):
        return 0.0

    def first_prices(self, market, prices):
        return market.opening

    def today(self, market, state):
        return market.replace(unit_cost=market.unit_cost + state)

    def crowd(self, market, state, crowd):
        return crowd.times(market.crowd / 100)

    def recorded(self, market, state, traffic, key):
        return traffic._replace(weight=traffic.weight * (market.keeps == 0))

    def advance(self, market, state, prices, traffic, key):
        return state + 1


def test_a_part_can_set_the_start_the_crowd_the_costs_and_the_records():
    env = pm.MarketEnv(pm.make_market(parts=RealShop, valuation=[50, 60], **PEOPLE_ONLY))
    step = jax.jit(env.step)
    state = step(step(env.reset(KEY), jnp.zeros(2)), jnp.zeros(2))
    shop, metrics = state.pipeline_state, state.metrics
    assert (shop.prices.tolist(), shop.catalogue.unit_cost.tolist()) == ([50, 60], [12, 12])
    assert metrics["units"] == pytest.approx(1e6 * BUY / 2, rel=0.02)
    assert (metrics["revenue"] - metrics["profit"]) / metrics["units"] == pytest.approx(11, rel=1e-4)
    assert metrics["agent_prob"] == pytest.approx(float(env.expected_step([50, 60])["agent_prob"]), rel=2e-3)
    assert metrics["proxy_revenue"] > 0 == shop.records.traffic.weight.sum()


def test_a_parts_draws_change_no_other_field_and_nest():
    classic, both = pm.sample_markets(50, 3), pm.sample_markets(50, 3, parts=[Logit, Rival])
    assert all(same(column, getattr(both, name)) for name, column in vars(classic).items())
    assert same(pm.sample_markets(5, 3, parts=Rival).rival_speed, both.rival_speed[:5])
    many = pm.sample_markets(5000, parts=[Logit, Rival], rival_speed_range=(0.6, 0.8), rival_undercut=0.5)
    assert np.quantile(many.rival_speed, [0, 0.5, 1]) == pytest.approx([0.6, 0.7, 0.8], abs=0.01)
    assert np.quantile(many.steepness, [0, 0.5, 1]) == pytest.approx([3, 6, 12], rel=0.02)
    assert (set(many.rival_undercut.tolist()), set(many.rival_pull.tolist())) == ({0.5}, {3})
    assert abs(np.corrcoef(many.rival_speed, many.steepness[:, 0])[0, 1]) < 0.05


def test_a_market_with_parts_is_still_a_market():
    class Other(Rival):
        pass

    market = pm.make_market(parts=Rival).replace(rival_pull=1.0).canonical()
    assert isinstance(market, pm.Market)
    assert same(pickle.loads(pickle.dumps(market)), copy.deepcopy(market))
    assert jax.tree.structure(market) == jax.tree.structure(pm.make_market(parts=Rival()))
    assert jax.tree.structure(market) != jax.tree.structure(pm.make_market(parts=Other))


def test_its_fields_are_flags_columns_and_vary_values(capsys):
    Path("m.csv").write_text("Rival Undercut,rival_pull\n0.1,1\n0.1,3\n")
    words = ["evaluate", "baseline:static", "--parts", "examples.rival:Rival", "--markets", "m.csv", "--json"]
    assert (
        main([*words, "--rival-speed", "1", "--vary", "rival_pull=0,2", *(f"--{k}={v}" for k, v in WORLD.items())]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["markets"][1]["oracle"] / result["markets"][0]["oracle"] == pytest.approx(0.81, rel=5e-3)
    assert result["vary"][1]["units"] / result["vary"][0]["units"] == pytest.approx(0.81, rel=0.02)
    assert "no ceiling" in result["note"]
    assert result["on"].endswith("with Rival")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_markets_survive_a_trip_through_a_file(suffix):
    markets = pm.sample_markets(20, n_products=3, parts=[Logit, Rival], popularity=[1, 2, 4])
    path = pm.save_markets(markets, f"m.{suffix}")
    assert same(pm.load_markets(path, parts=[Logit, Rival]), markets)
    with pytest.raises(pm.InputError, match="--parts"):
        pm.load_markets(path)
    with pytest.raises(pm.InputError, match="not replaced unasked"):
        pm.save_markets(markets, path)
    one = pm.make_market(valuation=[40, 50])
    assert same(pm.load_markets(pm.save_markets(one, path, overwrite=True)).take(0), one)
    with pytest.raises(pm.InputError, match=r"index 0.*alpha is 2"):
        pm.save_markets(one.replace(alpha=2.0), f"bad.{suffix}")


def test_visitors_follow_the_true_kernels_and_the_shop_its_beliefs():
    true = DEFAULT_BEHAVIOUR.to_dict()
    blind = true | {
        "agent": true["person"],
        "weights": {event: 2 * weight for event, weight in true["weights"].items()},
    }
    usual, misled = (pm.MarketEnv(robust_points=1, believed_behaviour=b).expected_step(45.0) for b in (None, blind))
    assert misled["units"] == pytest.approx(float(usual["units"]), rel=1e-3)
    assert misled["proxy_revenue"] == pytest.approx(2 * float(usual["proxy_revenue"]), rel=1e-3)
    assert misled["agent_prob"] == pytest.approx(0.5, abs=1e-5) != float(usual["agent_prob"])

    class Spy(pm.Policy):
        def act(self, settings, memory, view, key):
            assert (settings.behaviour, settings.believed_behaviour) == (pm.Behaviour.from_dict(blind), None)
            return jnp.zeros(3), memory

    Path("b.json").write_text(json.dumps(blind))
    result = pm.evaluate(Spy(), **WORLD, markets="single", believed_behaviour="b.json", lambda_coi=1, episodes=1)
    env = pm.MarketEnv(pm.make_market(n_products=3, lambda_coi=1), n_sessions=30, believed_behaviour="b.json")
    assert result["markets"][0]["oracle"] == pytest.approx(float(env.oracle().objective), rel=1e-4)


def test_the_oracle_keeps_a_setting_that_it_has_never_heard_of():
    later = dataclasses.make_dataclass("Later", [("fifth", int, 0)], bases=(pm.Settings,), frozen=True)
    assert oracle_settings(later(fifth=5, episode_length=7)) == later(fifth=5)


class Scaled(pm.Part):
    def __init__(self, kept=1.0):
        self.kept = kept

    def willing(self, market, state, prices, willing):
        return self.kept * willing.person, self.kept * willing.agent


def test_a_parts_own_values_are_in_its_name_and_never_stale():
    scaled = Scaled(0.2)
    before = pm.MarketEnv(parts=scaled, n_products=1).oracle().objective
    scaled.kept = 0.4
    assert pm.MarketEnv(parts=scaled, n_products=1).oracle().objective == pytest.approx(2 * float(before), rel=0.01)
    names = [resolve({"parts": one}).parts[0] for one in (scaled, Scaled(0.4), Scaled(0.2), Scaled)]
    assert (names[0] == names[1], len(set(names)), names[3]) == (True, 3, "test_parts:Scaled")


def part(**members):
    return type("Mine", (pm.Part,), members)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (dict, "the class dict, but it must be a subclass of phantom_market.Part"),
        (part(wiling=lambda *_: 0), "would do nothing. Define at least one of: check, rest"),
        (part(fields={"x": 3}, rest=lambda *_: 0), "x of .*Mine is 3, but it must be like Field"),
        (part(fields={"x": pm.Field(2, pm.Number(0, 1), "")}), "default of x of .* is 2"),
        (part(fields={"alpha": pm.Field(0, pm.Number(), "")}, rest=lambda *_: 0), "alpha, but so has the market"),
        (part(fields={"seed": pm.Field(0, pm.Number(), "")}, rest=lambda *_: 0), "--seed is taken"),
        (part(fields={"n_sessions": pm.Field(0, pm.Number(), "")}, rest=lambda *_: 0), "--n_sessions is taken"),
        (dataclasses.dataclass(part(rest=lambda *_: 0)), r"Use @dataclass\(frozen=True\)"),
        (type("Mine", (pm.Curve,), {"name": "mine"}), "Define people"),
        (part(willing=lambda self, market: 0), r"Mine.willing raised TypeError: .* positional"),
        (
            part(willing=lambda s, m, x, p, w: w.person),
            r"Mine.willing returned array\(3,\), but it must return Willing",
        ),
        (part(willing=lambda s, m, x, p, w: w if p[0] > 1 else 0), r"Mine.willing raised Tracer.*test_parts.py, line"),
        (part(advance=lambda s, m, x, p, t, k: p), r"Mine.advance returned array\(3,\), but it must return \(\)"),
        (part(rest=lambda *_: 0, advance=lambda s, m, x, p, t, k: x + 0.5), "began with whole numbers"),
        (part(today=lambda *_: None), "must return market.replace"),
        (part(willing=lambda s, m, x, p, w: pm.Willing(jnp.nan * p, p)), "is NaN. Every method of its parts .Mine."),
    ],
)
def test_a_part_of_the_wrong_shape_is_named_before_anything_is_written(bad, message):
    with pytest.raises(pm.InputError, match=message):
        pm.train(**WORLD, parts=bad)
    assert not Path("runs").exists()


def test_a_part_that_turns_nan_later_gives_no_score():
    late = part(
        rest=lambda *_: 2.0,
        advance=lambda s, m, x, p, t, k: x - 1,
        willing=lambda s, m, x, p, w: (w.person * jnp.sqrt(x), w.agent),
    )
    with pytest.raises(pm.InputError, match=r"is NaN. Every method of its parts"):
        pm.evaluate("baseline:static", **WORLD, parts=late, markets="single", episodes=1)
