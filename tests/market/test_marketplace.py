"""Several sellers of the same products, against a model in plain NumPy."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import same
from pettingzoo.test import parallel_api_test
from scipy import optimize

import phantom_market as pm
from phantom_market.market.effects import rest_states
from phantom_market.market.marketplace.stepping import against, seller_market
from phantom_market.market.marketplace.yardsticks import (
    best_reply,
    find_yardsticks,
    for_each_seller,
    settled_books,
    settled_demand,
)
from phantom_market.market.populations.named import named_fields
from phantom_market.market.trade import mean_trade
from phantom_market.market.welfare import welfare
from phantom_market.shop.outcomes import visitor_outcomes

pytestmark = pytest.mark.xdist_group("marketplace")

BUYERS = 10_000 * float(visitor_outcomes(pm.Settings()).means[1, 2])
SHARP = {"delegated_share": 0.5, "agent_sensitivity": 12}
MIXED = SHARP | {"first_offer_share": 0.3, "seller_weight": [5, 3, 2], "seller_cost": [1, 1.1, 0.9]}
KEY = jax.random.PRNGKey(0)
yardsticks_of = jax.jit(find_yardsticks, static_argnums=0)


def calvano(sellers=2, **fields):
    return pm.make_market(n_products=1, **named_fields("calvano", sellers) | {"delegated_share": 0} | fields)


def shares(prices, delegated_share=0, agent_sensitivity=4, first_offer_share=0, seller_weight=None, **_):
    """(S,): of all would-be buyers."""
    prices = np.asarray(prices, float)
    weights = np.array(seller_weight or [1] * len(prices)) / np.sum(seller_weight or len(prices))

    def buying(price):
        return 1 / (1 + np.exp(4 * (price - 2)) / len(prices))

    def comparing(sensitivity):
        appeal = weights * np.exp(-sensitivity * prices)
        return buying(-np.log(appeal.sum()) / sensitivity) * appeal / appeal.sum()

    agents = (1 - first_offer_share) * comparing(agent_sensitivity) + first_offer_share * weights * buying(prices)
    return (1 - delegated_share) * comparing(4) + delegated_share * agents


def profits(prices, **fields):
    return (np.asarray(prices) - fields.get("seller_cost", 1)) * shares(prices, **fields)


@jax.jit
def books_at(market, prices):
    return for_each_seller(settled_books, pm.Settings(sellers=len(prices)), market, prices, prices).metrics


@pytest.mark.parametrize(
    ("sellers", "fields", "nash", "joint"),
    [
        (2, {}, 1.473, 1.925),
        (3, {}, 1.370, 2.000),
        (2, SHARP, 1.247, 1.925),
        (2, SHARP | {"first_offer_share": 0.6}, 1.430, 1.925),
        (2, {"delegated_share": 1, "first_offer_share": 1}, 1.925, 1.925),
        (2, {"delegated_share": 1, "agent_sensitivity": 60, "first_offer_share": 0.3}, None, 1.925),
    ],
)
def test_the_yardsticks_are_the_known_ones(sellers, fields, nash, joint):
    found = yardsticks_of(pm.Settings(sellers=sellers), calvano(sellers, **fields), jnp.array([1.8]))
    assert bool(found.has_nash) == (nash is not None)
    assert nash is None or np.allclose(found.nash, nash, rtol=1e-3)
    assert np.allclose(found.joint, joint, rtol=1e-3)


def test_unequal_sellers_have_unequal_yardsticks():
    def loss(price, seat):
        return -profits(np.where(np.arange(3) == seat, price, nash), **MIXED)[seat]

    nash = np.full(3, 1.4)
    for _ in range(30):
        nash = np.array([optimize.minimize_scalar(loss, bounds=(1, 1.6), args=(seat,)).x for seat in range(3)])
    joint = optimize.minimize(lambda prices: -profits(prices, **MIXED).sum(), [2.0] * 3, tol=1e-9).x
    found = yardsticks_of(pm.Settings(sellers=3), calvano(3, **MIXED), jnp.array([2.0]))
    assert found.has_nash
    assert np.ptp(nash) > 0.1
    assert np.ravel(found.nash) == pytest.approx(nash, rel=1e-3)
    assert np.ravel(found.joint) == pytest.approx(joint, rel=2e-3)


@pytest.mark.parametrize("prices", [(1.5, 1.5, 1.5), (1.2, 1.6, 2.1), (2.4, 1.05, 1.7)])
def test_each_sellers_units_and_profit_are_the_models_in_any_order(prices):
    found = books_at(calvano(3, **MIXED), jnp.array(prices)[:, None])
    assert np.array(found["units"]) == pytest.approx(BUYERS * shares(prices, **MIXED), rel=1e-3)
    assert np.array(found["profit"]) == pytest.approx(BUYERS * profits(prices, **MIXED), rel=1e-3)
    turned = MIXED | {name: MIXED[name][::-1] for name in ("seller_weight", "seller_cost")}
    again = books_at(calvano(3, **turned), jnp.array(prices[::-1])[:, None])
    assert np.array(again["profit"][::-1]) == pytest.approx(np.array(found["profit"]), rel=1e-5)


def test_at_equal_prices_the_sellers_share_a_lone_sellers_units_by_their_weights():
    market = pm.sample_markets(1, population="marketplace", n_products=3, robust_radius=0, substitution=0.3).take(0)
    lone = pm.MarketEnv(market, margin_floor=-1).expected_step(market.start_price)["units"]
    weights = market.seller_weight[:3] / market.seller_weight[:3].sum()
    found = books_at(market, jnp.stack([market.start_price] * 3))["units"]
    assert np.array(found) == pytest.approx(np.array(lone * weights), rel=1e-4)


def test_the_consumer_surplus_is_the_logits_log_sum():
    prices, settings = jnp.array([[1.3], [1.8]]), pm.Settings(sellers=2)

    @jax.jit
    def surplus(seat):
        market = seller_market(calvano(delegated_share=0.4), 2, seat)
        demand = settled_demand(market, against(market, rest_states(market, prices[seat]), prices, seat), prices[seat])
        units = mean_trade(settings, demand, prices[seat], market.alpha).traffic.units
        found = welfare(settings, market, demand, prices[seat], market.alpha, units, None)
        return found.people.surplus + found.agents.surplus

    expected = BUYERS * 0.25 * np.log(1 + np.exp((2 - prices) / 0.25).sum())
    assert surplus(0) + surplus(1) == pytest.approx(expected, rel=1e-3)


def test_a_best_reply_finds_the_higher_of_two_peaks():
    fields = {"delegated_share": 1, "agent_sensitivity": 60, "first_offer_share": 0.3}
    reply = jax.jit(functools.partial(for_each_seller, best_reply, pm.Settings(sellers=2), calvano(**fields)))
    grid = np.linspace(1, 2.5, 3001)
    for theirs in (1.05, 1.2, 1.4, 2.2):
        best = max(profits([price, theirs], **fields)[0] for price in grid)
        prices = jnp.array([[1.7], [theirs]])
        assert reply(prices, prices).objective[0] == pytest.approx(BUYERS * best, rel=1e-3)


def test_a_seller_who_is_alone_has_the_same_episode_whatever_the_marketplaces_fields():
    def episode(**fields):
        env = pm.MarketEnv(pm.make_market(n_products=3, **fields))
        state = jax.jit(lambda key: env.step(env.reset(key), jnp.full(3, 0.3)))(KEY)
        return state.obs, state.reward, state.metrics

    fields = {"agent_sensitivity": 20, "first_offer_share": 0.5, "seller_weight": [1, 3], "seller_cost": [1.2, 1]}
    assert all(map(functools.partial(np.allclose, rtol=1e-5), *map(jax.tree.leaves, (episode(), episode(**fields)))))


def test_drawn_sales_have_the_models_mean_and_each_seller_sees_the_others_index():
    env = pm.MarketplaceEnv(calvano(3, **MIXED), sellers=3, episode_length=1)
    actions = jnp.array([[-1.0], [0.0], [1.0]])
    state = jax.jit(jax.vmap(lambda key: env.step(env.reset(key), actions)))(jax.random.split(KEY, 200))
    prices, shops = np.array([1.2, 1.5, 1.8]), state.pipeline_state
    assert shops.prices[0, :, 0] == pytest.approx(prices)
    # The first seller wins more buyers than it has visitors of its own.
    assert shares(prices, **MIXED)[0] > 0.5
    assert np.mean(state.metrics["units"], axis=0) == pytest.approx(BUYERS * shares(prices, **MIXED), rel=0.02)
    assert state.done.all()
    index = -np.log(np.array([3, 2]) / 5 @ np.exp(-4 * prices[1:])) / 4
    assert np.exp(shops.records.competitor.price[0, 0, 0]) == pytest.approx(index, rel=1e-4)


@pytest.mark.filterwarnings("error::UserWarning")
def test_pettingzoos_own_test_passes_and_a_seed_repeats():
    env = pm.MarketplaceParallelEnv("calvano", episode_length=5, observation_version=1, action="levels")
    parallel_api_test(env, num_cycles=8)
    with pytest.raises(pm.InputError, match=r"Call reset"):
        env.step({})

    def first_step(env):
        env.reset(seed=3)
        return env.step({"seller_0": [0], "seller_1": [4]})

    observations, rewards, _, _, infos = found = first_step(env)
    assert [info["prices"] for info in infos.values()] == [pytest.approx([1.2]), pytest.approx([1.5])]
    assert infos["seller_0"]["units"] > infos["seller_1"]["units"]
    assert all(env.observation_space(agent).contains(obs) for agent, obs in observations.items())
    assert same(found[:2], first_step(env)[:2])
    assert pickle.loads(pickle.dumps(env)).agents == list(rewards)
    with pytest.raises(pm.InputError, match="seller_1 has no action"):
        env.step({"seller_0": [0]})


@pytest.mark.parametrize("ending", ["csv", "json"])
def test_sellers_lists_survive_a_markets_file(ending):
    drawn = pm.sample_markets(3, population="marketplace", n_products=2, seller_cost=[1, 1.05, 0.9])
    assert same(pm.load_markets(pm.save_markets(drawn, f"markets.{ending}")).seller_cost, drawn.seller_cost)
    assert pm.load_markets(f"markets.{ending}").seller_weight == pytest.approx(np.array(drawn.seller_weight))


def test_the_population_has_three_splits_and_a_pin_changes_only_its_field():
    draw = functools.partial(pm.sample_markets, 200, population="marketplace", n_products=2)
    train, validation, heldout = (draw(split=split) for split in ("train", "validation", "heldout"))
    assert len({*np.concatenate([one.agent_sensitivity for one in (train, validation, heldout)]).tolist()}) == 600
    assert 0.6 <= train.agent_sensitivity.min() < 1 and 25 < train.agent_sensitivity.max() <= 30
    pinned = draw(people_sensitivity=2).columns()
    assert [name for name, column in train.columns().items() if not same(column, pinned[name])] == [
        "people_sensitivity"
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pm.MarketplaceEnv("calvano", sellers=9), "sellers is 9"),
        (lambda: pm.MarketplaceEnv("calvano", margin_floor=0.1), "no seller's episode ends"),
        (lambda: pm.MarketEnv(sellers=2), "Use MarketplaceEnv"),
        (lambda: calvano(seller_weight=[1, 0]), "seller_weight is 0"),
        (lambda: calvano(seller_weight=[1] * 9), "at most 8 sellers"),
        (lambda: calvano(seller_cost=[1, 3]), "seller_cost is 3"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(pm.InputError, match=message):
        make()
