"""These pure functions start an episode, advance it by one step and compute its observation.

The market is part of the state, so a new market needs no new compilation.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market import effects, noise
from phantom_market.market.books import (
    Books,
    adversary,
    books_of_trade,
    close_books,
    expected_traffic,
    has_crowd,
    mean_markup,
)
from phantom_market.market.counts import draw_classes
from phantom_market.market.declarations import tells_buyers_apart
from phantom_market.market.demand import Demand, class_visits, crowd_of, demand_at
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Sales, any_overrides
from phantom_market.market.parts.sellers import others_in
from phantom_market.market.runtime.branches import in_any_market, stored
from phantom_market.market.trade import expected_sales, mean_trade, rested
from phantom_market.market.visits import draw_traffic
from phantom_market.shop.actions import price_factors
from phantom_market.shop.knowledge import Catalogue, News, Traffic
from phantom_market.shop.layout import LAYOUTS, Layout
from phantom_market.shop.settings import Settings

# In a history: the deepest cut, as a share of the regular price, and the largest share of steps that have one.
_DEEPEST_CUT, _MOST_STEPS_CUT = 0.25, 0.5


class OthersPrices(NamedTuple):
    """The history with which an episode can open, in which somebody else sets the prices and the policy only watches.

    steps: int32 (), how many are left. cut_share: (), the chance that a price is cut. regular: (P,).
    """

    steps: jax.Array
    cut_share: jax.Array
    regular: jax.Array


def begin_history(steps: Any, prices: jax.Array, key: jax.Array) -> OthersPrices:
    return OthersPrices(
        jnp.asarray(steps, jnp.int32), _MOST_STEPS_CUT * noise.uniform(noise.named_key(key, "history")), prices
    )


def training_steps(most: int, key: jax.Array) -> jax.Array:
    """Draws the length of a training episode's history, up to `most` steps. Half of the episodes have none."""
    whether, length = noise.uniform(noise.named_key(key, "history's length"), 2)
    return jnp.where(whether < 0.5, length * (most + 1), 0).astype(jnp.int32)


def others_prices(history: OthersPrices, key: jax.Array) -> jax.Array:
    whether, depth = noise.uniform(noise.named_key(key, "history"), 2 * len(history.regular)).reshape(2, -1)
    return history.regular * (1 - _DEEPEST_CUT * depth * (whether < history.cut_share))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShopState:
    """Everything that belongs to one episode. Random keys do not: they must outlive a reset.

    oracle_objective: (), the unit of reward.
    prices: (P,).
    records: the running sums behind the observation.
    clock: int32 (), steps taken, but for those of the history.
    thin_steps: int32 (), steps in a row with the markup below the floor.
    part_states: one for each of the market's parts.
    history: what is left of somebody else's prices, in an episode that opens with them.
    rivals: in training, the state of the sellers with fixed policies that the shop competes with.
    """

    market: Market
    oracle_objective: jax.Array
    prices: jax.Array
    records: Any
    clock: jax.Array
    thin_steps: jax.Array
    part_states: States = ()
    history: OthersPrices | None = None
    rivals: Any = ()

    def replace(self, **fields: Any) -> ShopState:
        return dataclasses.replace(self, **fields)

    @property
    def is_watching(self) -> Any:
        """Whether the next step is history, whatever the action."""
        return False if self.history is None else self.history.steps > 0

    @property
    def catalogue(self) -> Catalogue:
        return _catalogue(self.market, self.part_states)


def _catalogue(market: Market, states: States) -> Catalogue:
    today = effects.today(market, states)
    return Catalogue(today.price_low, today.price_high, today.unit_cost)


class Step(NamedTuple):
    """One step's results.

    traffic: what happened, less the records that were lost. recorded: the same with NaN for all
    that the shop does not record. expected: the books of the mean traffic at the same prices.
    units: (P,), all that were sold, recorded or not. sales: those by buyer, if the market tells buyers apart.
    news: what the shop knows beside its sales.
    """

    state: ShopState
    traffic: Traffic
    recorded: Traffic
    books: Books
    expected: Books
    terminated: jax.Array
    units: jax.Array
    demand: Demand
    sales: Sales | None
    news: News


def open_shop(
    market: Market,
    oracle_objective: jax.Array,
    key: jax.Array,
    layout: Layout = LAYOUTS[1],
    history: Any = None,
    settings: Settings = Settings(),  # noqa: B008  (It is frozen.)
    shocks_key: jax.Array | None = None,
) -> ShopState:
    """The start of an episode in a canonical market, with `history` steps of somebody else's prices to come.

    Shops with the same `shocks_key`, here and in `sell_at`, meet the same shocks from the market's parts.
    """
    prices = jax.random.uniform(key, market.price_low.shape, jnp.float32, market.price_low, market.price_high)
    prices, zero = effects.first_prices(market, prices), jnp.zeros((), jnp.int32)
    states = effects.start_states(market, prices, key if shocks_key is None else shocks_key)
    if any_overrides(market.parts, "rest_with_demand"):
        demand = demand_at(effects.today(market, states), states, prices)
        states = rested(settings, demand, prices, adversary(settings, demand, prices, prices)).states
    news, catalogue = effects.news(market, states), _catalogue(market, states)
    seed = noise.named_key(key, "price tests")[0]
    return ShopState(
        market,
        oracle_objective,
        prices,
        layout.observer.start_records(market.popularity > 0, market.eta_ux, news, catalogue, prices, seed),
        zero,
        zero,
        states,
        None if history is None else begin_history(history, prices, key),
    )


def advance(settings: Settings, state: ShopState, action: jax.Array, key: jax.Array) -> Step:
    return with_records(settings, state, sell_at(settings, state, next_prices(settings, state, action, key), key))


def next_prices(settings: Settings, state: ShopState, action: jax.Array, key: jax.Array) -> jax.Array:
    """(P,): the prices of the coming step."""
    prices, today = _last_prices(state) * price_factors(settings, action), state.catalogue
    if state.history is not None:
        prices = jnp.where(state.is_watching, others_prices(state.history, key), prices)
    return jnp.clip(prices, today.price_low, today.price_high)


def _last_prices(state: ShopState) -> jax.Array:
    return jnp.broadcast_to(jnp.asarray(state.prices, jnp.float32), state.market.price_low.shape)


def sell_at(
    settings: Settings, state: ShopState, prices: jax.Array, key: jax.Array, shocks_key: jax.Array | None = None
) -> Step:
    """A step at these `prices`, whatever a policy sees. It leaves the shop's records as they were."""
    market, history, previous = effects.today(state.market, state.part_states), state.history, _last_prices(state)
    demand = demand_at(market, state.part_states, prices)
    sell = _sell_by_buyer if tells_buyers_apart(market.parts) else _sell
    sold = sell(settings, demand, prices, previous, key)
    recorded = effects.recorded(market, sold.states, sold.traffic, key)
    simulated = _with_simulated_clicks(recorded, sold.traffic) if market.parts else sold.traffic
    states = effects.next_states(
        state.market, sold.states, prices, sold.traffic, key if shocks_key is None else shocks_key
    )
    if history is not None and sold.sold_out is not None:
        states = effects.after_history(state.market, states, prices, key, history.steps == 1)

    news = effects.news(state.market, states)
    if sold.sold_out is not None:
        news = news._replace(sold_out=sold.sold_out)

    is_thin = mean_markup(market, prices) < settings.margin_floor
    thin_steps = jnp.where(is_thin & ~jnp.asarray(state.is_watching), state.thin_steps + 1, 0)
    following = state.replace(
        prices=prices,
        clock=state.clock + 1 - state.is_watching,
        thin_steps=thin_steps,
        part_states=states,
        history=history and history._replace(steps=jnp.maximum(history.steps - 1, 0)),
    )
    terminated = thin_steps >= settings.margin_floor_patience
    books = _with_gradient_of(sold.expected, sold.books)
    return Step(
        following, simulated, recorded, books, sold.expected, terminated, sold.traffic.units, demand, sold.sales, news
    )


def with_records(settings: Settings, before: ShopState, step: Step) -> Step:
    """The `step` from `sell_at`, once the shop has added it to the records that it had `before`."""
    layout, prices = settings.layout, step.state.prices
    shown = step.traffic if layout.needs_clicks else step.recorded
    records = layout.observer.add_step(
        settings.as_believed, before.records, shown, prices, _last_prices(before), step.news, before.catalogue.unit_cost
    )
    return step._replace(state=step.state.replace(records=records))


class _Sold(NamedTuple):
    """A step's drawn traffic and its books, the books of the mean traffic, and the parts' states before `advance`.

    sold_out: bool (P,), or None where sales have no limit.
    """

    traffic: Traffic
    books: Books
    expected: Books
    states: States
    sold_out: jax.Array | None = None
    sales: Sales | None = None


def _sell(settings: Settings, demand: Demand, prices: jax.Array, previous: jax.Array, key: jax.Array) -> _Sold:
    share = adversary(settings, demand, prices, previous)
    mean = expected_traffic(settings, demand, share)
    traffic = _with_gradient_of(mean, _draw(settings, jax.lax.stop_gradient(demand), share, key))
    books, expected = (
        close_books(settings, demand.market, sums, prices, previous, share, paid=prices) for sums in (traffic, mean)
    )
    return _Sold(traffic, books, expected, demand.states)


def _sell_by_buyer(settings: Settings, demand: Demand, prices: jax.Array, previous: jax.Array, key: jax.Array) -> _Sold:
    market, share = demand.market, adversary(settings, demand, prices, previous)
    trade = mean_trade(settings, demand, prices, share, expected_sales)
    fixed_demand, classes, limit = jax.lax.stop_gradient((demand, trade.classes, trade.limit))
    drawn, sold_out = _draw(settings, fixed_demand, share, key, classes), None
    if limit is not None:
        drawn, sold_out = drawn._replace(units=jnp.minimum(drawn.units, limit)), drawn.units >= limit
    traffic = _with_gradient_of(trade.traffic, drawn)
    books, expected = (
        books_of_trade(settings, market, trade, sums, prices, previous, share) for sums in (traffic, trade.traffic)
    )
    sales = trade.sales(traffic.units)
    return _Sold(traffic, books, expected, effects.after_sales(market, trade.states, prices, sales), sold_out, sales)


def _draw(settings: Settings, demand: Demand, share: jax.Array, key: jax.Array, classes: Any = None) -> Traffic:
    """`classes` are the mean visits to count, where parts have changed those of the `demand`."""
    market = demand.market
    if not has_crowd(market):
        return draw_traffic(settings, market, demand.willing, share, key)
    crowd, is_counted = crowd_of(demand, settings.n_sessions, share), effects.is_counted(market)

    def one_by_one() -> Traffic:
        return draw_traffic(settings, market, crowd.willing, crowd.agents.sum() / settings.n_sessions, key)

    if is_counted is False:
        return one_by_one()
    count = functools.partial(draw_classes, settings, classes or class_visits(crowd), noise.named_key(key, "counts"))
    if is_counted is True:
        return stored(count, not_negative=share)
    counts = count()
    # A population whose traffic is all counted never pays for single visits.
    return jax.lax.cond(
        in_any_market(~is_counted),
        lambda: jax.tree.map(functools.partial(jnp.where, is_counted), counts, one_by_one()),
        lambda: counts,
    )


@jax.custom_jvp
def _with_gradient_of(mean: Any, drawn: Any) -> Any:
    """`drawn`, whose gradient is that of its expectation."""
    return drawn


_with_gradient_of.defjvp(lambda values, tangents: (values[1], tangents[0]))


def _with_simulated_clicks(recorded: Traffic, true: Traffic) -> Traffic:
    """For policies that cannot do without visits and clicks. A lost record counts as no visits."""
    is_lost = jnp.isnan(recorded.units)
    return Traffic(
        *(
            jnp.where(is_lost, 0.0, jnp.where(jnp.isnan(seen), real, seen))
            for seen, real in zip(recorded, true, strict=True)
        )
    )


def lowest_price_seen(state: ShopState) -> jax.Array:
    """(P,): of the competitors in the last step, or NaN."""
    if (others := others_in(state.market, state.part_states)) is None:
        return effects.news(state.market, state.part_states).competitor_price
    return jnp.where(others.is_seen, others.lowest, jnp.nan)


def observe(settings: Settings, state: ShopState) -> jax.Array:
    """float32 (observation_size,)."""
    elapsed = state.clock / settings.episode_length
    obs = settings.layout.observer.observe(settings.as_believed, state.catalogue, state.prices, state.records, elapsed)
    if not settings.part_features:
        return obs
    # A feature that this market's parts do not show is 0.
    shown, none = effects.shown_features(state.market, state.part_states, state.prices), jnp.zeros_like(state.prices)
    added = jnp.stack([shown.get(name, none) for name in settings.part_features], axis=-1)
    products, shop = LAYOUTS[settings.observation_version].split(obs)
    return jnp.concatenate([jnp.concatenate([products, added], axis=-1).ravel(), shop])
