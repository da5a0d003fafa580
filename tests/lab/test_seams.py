"""What a user's part can do: limit sales, keep books, show features, and say what it is."""

import json
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FIXTURES, ROOT, WORLD

import phantom_market as pm
from examples.stock import WeeklyStock
from phantom_market.lab.learners.resolve import resolve
from phantom_market.market.envs.batched import PopulationEnv, make_shard
from phantom_market.market.parts import BUILT_IN
from phantom_market.market.populations.solved import solve

KEY = jax.random.PRNGKey(0)


def test_the_example_part_limits_sales_and_is_seen():
    assert len((ROOT / "examples/stock.py").read_text().splitlines()) < 40
    env = pm.MarketEnv(pm.make_market(parts=WeeklyStock, delivery=[5, 500], start_price=20))
    state, step, sold, shelves = jax.jit(env.reset)(KEY), jax.jit(env.step), [], []
    for _ in range(14):
        state = step(state, jnp.zeros(2))
        sold.append(float(state.metrics["units"]))
        shelves.append(env.settings.layout.feature(state.obs, "product", "shelf") * np.array([5, 500]))
    assert shelves[5][0] == 0 and shelves[6].tolist() == [5, 500]
    assert sum(sold[:6]) == pytest.approx(505 - shelves[5].sum())
    assert state.obs.shape == (env.observation_size,) == (2 * 37 + 29,)
    assert env.expected_step([20, 150])["units"] == pytest.approx(5 / 7, rel=1e-3)


def test_a_stored_policy_keeps_the_features_of_its_parts():
    options = {**WORLD, "parts": WeeklyStock, "delivery": 5}
    markets = pm.sample_markets(10, n_products=3, parts=WeeklyStock, delivery=5)
    run = pm.train(**WORLD, markets=markets, algo="apg", smoke=True, steps=3200, tag="weekly")
    assert run["config"]["part_features"] == ["shelf", "days_left"]
    policy = pm.load_policy("runs/weekly.pkl")
    assert policy(np.zeros(policy.spec.layout.size(3))).shape == (3,) and policy.spec.layout.size(3) == 3 * 17 + 16
    with pytest.raises(pm.InputError, match="the features shelf, days_left"):
        policy(np.zeros(3 * 15 + 16))
    result = pm.evaluate("runs/weekly.pkl", parts=WeeklyStock, against="baseline:informed")
    assert result["score"]["mean"] == pytest.approx(run["final"]["heldout"]["mean"], abs=1e-4)
    assert "planner" in result["note"] and 0.6 < result["against"]["score"]["mean"] < 1
    assert result["units"] <= 3 * 5 * 3 / 20

    logs = pm.collect("baseline:static", **options, episodes=2, out="logs.npz")
    assert pm.load_dataset("logs.npz").part_features == logs.part_features == ("shelf", "days_left")
    with pytest.raises(pm.InputError, match="Use --part_features shelf,days_left"):
        logs.check_fits(3, pm.Settings())


class Commission(pm.Part):
    """A fee on agents' purchases and a rent. Its state counts the people's units."""

    metric_names = ("fees",)

    def rest(self, market, prices):
        return 0.0

    def add_to_books(self, market, state, prices, sales):
        fees = 15 * sales.agents + 5 * sales.people
        return pm.Entries(objective=-fees, profit=-3.0, metrics={"fees": fees.sum()})

    def after_sales(self, market, state, prices, sales):
        return state + sales.people.sum()

    def shown_in_plots(self, market, state):
        return {"sold to people": state}


def test_a_part_adds_to_the_books_and_sees_who_bought():
    fields = {"n_products": 2, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0}
    env = pm.MarketEnv(pm.make_market(parts=Commission, alpha=0.5, **fields))
    usual = pm.MarketEnv(pm.make_market(alpha=0.5, **fields))
    people = 0.5 * pm.MarketEnv(pm.make_market(alpha=0, **fields)).expected_step(40.0)["units"]
    people, with_fees, without = jax.device_get((people, env.expected_step(40.0), usual.expected_step(40.0)))
    assert with_fees["fees"] == pytest.approx(5 * people + 15 * (without["units"] - people), rel=1e-4)
    assert with_fees["objective"] == pytest.approx(without["objective"] - with_fees["fees"], rel=1e-4)
    assert with_fees["profit"] == pytest.approx(without["profit"] - 3, rel=1e-4)
    state = jax.jit(env.step)(jax.jit(env.reset)(KEY), -jnp.ones(2))
    counted, metrics = jax.device_get((state.pipeline_state.part_states[0], state.metrics))
    assert metrics["fees"] == pytest.approx(5 * counted + 15 * (metrics["units"] - counted), abs=1e-3)
    shop = state.pipeline_state
    low, high = env.render([shop.replace(part_states=(jnp.float32(units),)) for units in (1, 9)])
    assert (high == 0x55).all(axis=-1).sum() == pytest.approx(9 * (low == 0x55).all(axis=-1).sum(), rel=0.3)

    # Among people alone, the fee is a higher cost, and the oracle treats it as one.
    as_fee = pm.MarketEnv(pm.make_market(parts=Commission, alpha=0, **fields)).oracle()
    as_cost = pm.MarketEnv(pm.make_market(alpha=0, unit_cost=15, **fields)).oracle()
    assert as_fee.objective == pytest.approx(float(as_cost.objective), rel=1e-3)


class Backlog(pm.Part):
    """Each unit of margin today costs as much ten steps later, so no price is better than another."""

    depends_on_prices = True

    def rest(self, market, prices):
        return jnp.zeros(10)

    def add_to_books(self, market, state, prices, sales):
        return pm.Entries(objective=jnp.log(prices) - state[0] - (prices - market.unit_cost) * sales.units + 50)

    def advance(self, market, state, prices, traffic, key):
        return jnp.append(state[1:], jnp.log(prices))


def test_apg_gains_nothing_from_an_episodes_end():
    settings = pm.Settings(episode_length=12, margin_floor=-1)
    markets = solve(
        settings, pm.sample_markets(1, parts=Backlog, n_products=1, lambda_coi=0, eta_ux=0, start_price=30), "m"
    )
    env = PopulationEnv(settings, markets)
    state = jax.jit(env.start, static_argnums=2)(jax.device_put(make_shard(markets)), KEY, 2)

    def reward(rise, aftermath):
        def policy(obs, is_after=False):
            # The last step raises the price, and the aftermath takes it back at once.
            elapsed = settings.layout.feature(obs, "shop", "elapsed")
            return jnp.where((elapsed > 0.9) & (elapsed < 0.95), rise, 0.0) - jnp.where(elapsed == 1, rise, 0.0)

        return env.whole_episodes(state, policy, aftermath)[0]

    cut_off, played_out = (jax.jit(jax.grad(reward), static_argnums=1)(0.01, aftermath) for aftermath in (0, 30))
    assert abs(played_out) < 0.05 * cut_off


def test_apg_can_take_an_unseen_competitors_prices_as_given():
    # The competitor matches the last price. A move that it has not yet followed adds share / (2 * scale) = 1 to the
    # size of the elasticity.
    settings = pm.Settings(episode_length=2, margin_floor=-1)
    shop = {"n_products": 1, "demand": "elastic", "elasticity": -2, "unit_cost": 20, "traffic": 1000}
    shop |= {"reference_price": 50, "start_price": 50, "price_low": 25, "price_high": 100, "willing_share": 0.01}
    shop |= {"competitor_share": 0.5, "competitor_scale": 0.25, "competitor_follow": 1}
    shop |= {"alpha": 0, "robust_radius": 0, "lambda_coi": 0, "eta_ux": 0}
    Path("shops.json").write_text(json.dumps([shop | {"competitor_seen": seen} for seen in (0, 1)]))
    env = PopulationEnv(settings, solve(settings, pm.load_markets("shops.json"), "m"), opens_shops=False)
    state = env.start(jax.device_put(make_shard(env.population)), KEY, 2)

    def reward(moves):
        return env.whole_episodes(state, lambda obs: moves, lead_unseen=False)[0]

    unseen, seen = jax.jit(jax.grad(reward))(jnp.zeros((2, 1)))[:, 0]
    # The shop's log price is up by one move and then by two, and the competitor's by none and then by one.
    unfollowed = 3 * (50 / (50 - 20) - 2 - 1)
    assert unseen / seen == pytest.approx(unfollowed / (unfollowed + 1), rel=0.01)


class Shelf(pm.Part):
    """Its `stock` has nothing to do with the built-in part's."""

    fields: ClassVar = {"stock": pm.Field(-1.0, pm.Number(-5, 5), "a bias", range=(-2, -1))}

    def willing(self, market, state, prices, willing):
        return pm.Willing(willing.person * jnp.exp(market.stock / 4), willing.agent)


def test_a_part_keeps_a_field_that_the_package_has_too():
    market = pm.make_market(parts=Shelf, stock=-2)
    assert (market.parts, market.stock.shape) == ((Shelf(),), ())
    config = resolve({"parts": Shelf, "stock_range": (1, 2), "population": "wide", "watcher_share": 0.1})
    assert (config.part_ranges, config.settings.observation_version) == ({"stock": (1, 2)}, 3)
    assert resolve({"parts": Shelf, "stock": -3}).settings.observation_version == 1
    with pytest.raises(pm.InputError, match="--salvage belongs to a built-in part"):
        resolve({"parts": Shelf, "salvage": 3})
    with pytest.raises(pm.InputError, match="has the field stock, but the dynamic population"):
        pm.sample_markets(1, parts=Shelf, population="dynamic")

    # This run was trained with that part and --stock -3, and does not list its `part_options`.
    run = FIXTURES / "observation2" / "own_stock.pkl"
    assert pm.load_policy(run).spec.n_products == 3
    with_part, without = (pm.evaluate(run, parts=parts, episodes=1) for parts in (Shelf, "none"))
    assert with_part["score"]["mean"] == pytest.approx(0.7664, abs=2e-3)
    assert "planner" not in without["note"] and without["units"] > 1.2 * with_part["units"]


def part(**members):
    return type("Mine", (pm.Part,), members)


@pytest.mark.parametrize("name", [name for built_in in BUILT_IN for name in built_in.fields])
def test_any_field_of_a_built_in_part_may_be_a_users(name):
    mine = part(fields={name: pm.Field(0.0, pm.Number(-9, 9), "", range=(-2, -1))}, rest=lambda *_: 0)
    assert resolve({"parts": mine, name: -7, f"{name}_range": (-9, -8)}).pins == {name: -7}
    assert [type(found) for found in pm.make_market(parts=mine, **{name: -7}).parts] == [mine]


def test_the_other_built_in_parts_do_not_take_a_users_field_for_their_own():
    names = "traffic", "reference_price"
    mine = part(fields=dict.fromkeys(names, pm.Field(3.0, pm.Number(), "")), rest=lambda *_: 0)
    fields = {"n_products": 2, "substitution": 0.5, "price_point_drop": 0.3}
    with_mine, without = (pm.MarketEnv(pm.make_market(parts=parts, **fields)) for parts in (mine, None))
    np.testing.assert_allclose(*(list(env.expected_step(45.0, 40.0).values()) for env in (with_mine, without)), 1e-5)
    with pytest.raises(pm.InputError, match="season is 1, which changes the number of visits"):
        pm.make_market(parts=mine, season=1)


def test_a_curve_or_a_metric_keeps_its_name_too():
    curve = type("Mine", (pm.Curve,), {"name": "elastic", "people": lambda _, market, prices: 1 / prices})
    assert [type(found) for found in pm.make_market(parts=curve, demand="elastic").parts] == [curve]
    with pytest.raises(pm.InputError, match="has the curve elastic, but the wide population"):
        pm.sample_markets(1, parts=curve, population="wide")
    books = part(metric_names=("leftover",), add_to_books=lambda *_: pm.Entries(metrics={"leftover": 1.0}))
    with pytest.raises(pm.InputError, match="--stock belongs to a built-in part"):
        resolve({"parts": books, "stock": 3})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (part(sales_limit=lambda *_: jnp.ones(7)), r"Mine.sales_limit gave array\(7,\) .* shape \(3,\)"),
        (part(add_to_books=lambda *_: 3.0), r"Return pm.Entries"),
        (part(add_to_books=lambda *_: pm.Entries(metrics={"fees": 1.0})), r"names that the part declares \(none\)"),
        (part(add_to_books=lambda *_: pm.Entries(), metric_names=("profit",)), "Two metrics are named 'profit'"),
        (part(shown_features=lambda *_: {"left": 1.0}), "Set feature_names"),
        (part(shown_features=lambda *_: {"left": 1.0}, feature_names="left"), "must be words in a tuple"),
        (part(shown_features=lambda *_: {"lft": 1.0}, feature_names=("left",)), r"declares \(left\)"),
        (part(tell_shop=lambda *_: 3), r"Return news._replace"),
        (part(change_orders=lambda s, m, x, p, orders, at: orders), "Mine.change_orders returned"),
        (part(rest=lambda *_: 0, depends_on_prices=True, is_exogenous=True), "only one can hold"),
    ],
)
def test_a_wrong_use_of_a_seam_is_named_before_anything_is_written(bad, message):
    with pytest.raises(pm.InputError, match=message):
        pm.train(**WORLD, parts=bad)
    assert not Path("runs").exists()
