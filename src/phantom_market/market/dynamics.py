"""An episode as pure functions. The market travels in the state, so a new one compiles nothing."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market import effects, noise
from phantom_market.market.books import Books, adversary, close_books, expected_traffic, has_crowd
from phantom_market.market.counts import draw_counts
from phantom_market.market.demand import Demand, crowd_of, demand_at
from phantom_market.market.effects import States
from phantom_market.market.floor import mean_markup
from phantom_market.market.history import OthersPrices, begin_history, others_prices
from phantom_market.market.params import Market
from phantom_market.market.visits import draw_traffic
from phantom_market.shop.actions import price_factors
from phantom_market.shop.knowledge import Catalogue, Traffic
from phantom_market.shop.layout import LAYOUTS, Layout
from phantom_market.shop.settings import Settings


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
    """

    market: Market
    oracle_objective: jax.Array
    prices: jax.Array
    records: Any
    clock: jax.Array
    thin_steps: jax.Array
    part_states: States = ()
    history: OthersPrices | None = None

    def replace(self, **fields: Any) -> ShopState:
        return dataclasses.replace(self, **fields)

    @property
    def is_watching(self) -> Any:
        """Whether the next step is history, whatever the action."""
        return False if self.history is None else self.history.steps > 0

    @property
    def catalogue(self) -> Catalogue:
        market = effects.today(self.market, self.part_states)
        return Catalogue(market.price_low, market.price_high, market.unit_cost)


class Step(NamedTuple):
    """One step's results.

    traffic: what happened, less the records that were lost. recorded: the same with NaN for all
    that the shop does not record. expected: the books of the mean traffic at the same prices.
    """

    state: ShopState
    traffic: Traffic
    recorded: Traffic
    books: Books
    expected: Books
    terminated: jax.Array


def open_shop(
    market: Market, oracle_objective: jax.Array, key: jax.Array, layout: Layout = LAYOUTS[1], history: Any = None
) -> ShopState:
    """The start of an episode in a canonical market, with `history` steps of somebody else's prices to come."""
    prices = jax.random.uniform(key, market.price_low.shape, jnp.float32, market.price_low, market.price_high)
    prices, zero = effects.first_prices(market, prices), jnp.zeros((), jnp.int32)
    return ShopState(
        market,
        oracle_objective,
        prices,
        layout.observer.start_records(market.popularity > 0, market.eta_ux),
        zero,
        zero,
        effects.start_states(market, prices, key),
        None if history is None else begin_history(history, prices, key),
    )


def advance(settings: Settings, state: ShopState, action: jax.Array, key: jax.Array) -> Step:
    market, history = effects.today(state.market, state.part_states), state.history
    previous = jnp.broadcast_to(jnp.asarray(state.prices, jnp.float32), market.price_low.shape)
    prices = previous * price_factors(settings, action)
    if history is not None:
        prices = jnp.where(state.is_watching, others_prices(history, key), prices)
    prices = jnp.clip(prices, market.price_low, market.price_high)
    demand = demand_at(market, state.part_states, prices)
    share = adversary(settings, demand, prices, previous)
    mean_traffic = expected_traffic(settings, demand, share)
    traffic = _with_gradient_of(mean_traffic, _draw(settings, jax.lax.stop_gradient(demand), share, key))
    books, expected = (close_books(settings, market, sums, prices, previous, share) for sums in (traffic, mean_traffic))
    recorded = effects.recorded(market, state.part_states, traffic, key)
    simulated = _with_simulated_clicks(recorded, traffic) if market.parts else traffic

    is_thin = mean_markup(market, prices) < settings.margin_floor
    thin_steps = jnp.where(is_thin & ~jnp.asarray(state.is_watching), state.thin_steps + 1, 0)
    shown = simulated if settings.layout.needs_clicks else recorded
    following = state.replace(
        prices=prices,
        records=settings.layout.observer.add_step(settings.as_believed, state.records, shown, prices, previous),
        clock=state.clock + 1 - state.is_watching,
        thin_steps=thin_steps,
        part_states=effects.next_states(state.market, state.part_states, prices, traffic, key),
        history=history and history._replace(steps=jnp.maximum(history.steps - 1, 0)),
    )
    terminated = thin_steps >= settings.margin_floor_patience
    return Step(following, simulated, recorded, _with_gradient_of(expected, books), expected, terminated)


def _draw(settings: Settings, demand: Demand, share: jax.Array, key: jax.Array) -> Traffic:
    market = demand.market
    if not has_crowd(market):
        return draw_traffic(settings, market, demand.willing, share, key)
    crowd, is_counted = crowd_of(demand, settings.n_sessions, share), effects.is_counted(market)

    def one_by_one() -> Traffic:
        return draw_traffic(settings, market, crowd.willing, crowd.agents.sum() / settings.n_sessions, key)

    if is_counted is False:
        return one_by_one()
    counts = draw_counts(settings, crowd, noise.named_key(key, "counts"))
    if is_counted is True:
        return counts
    # A population whose traffic is all counted never pays for single visits.
    return jax.lax.cond(
        _in_any_market(~is_counted),
        lambda: jax.tree.map(functools.partial(jnp.where, is_counted), counts, one_by_one()),
        lambda: counts,
    )


@jax.custom_batching.custom_vmap
def _in_any_market(flag: jax.Array) -> jax.Array:
    """`flag`, but under `vmap` one answer for the whole batch, so that a `cond` on it stays a real branch."""
    return flag


@_in_any_market.def_vmap
def _in_any_of_batch(size: int, is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_market(flags.any()), False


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


def observe(settings: Settings, state: ShopState) -> jax.Array:
    """float32 (observation_size,)."""
    elapsed = state.clock / settings.episode_length
    return settings.layout.observer.observe(settings.as_believed, state.catalogue, state.prices, state.records, elapsed)
