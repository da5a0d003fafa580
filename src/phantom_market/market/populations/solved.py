"""A `MarketSet` holds checked markets together with their oracles, ready for training or evaluation."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.caveats import left_out_note
from phantom_market.common.console import warn
from phantom_market.common.errors import InputError
from phantom_market.market import dynamics, effects
from phantom_market.market.books import agent_shares, binding_floor
from phantom_market.market.fields import Parts
from phantom_market.market.marketplace.stepping import check_marketplace
from phantom_market.market.oracle import Oracle, best_on_floor, best_prices, has_buyers, oracle_settings
from phantom_market.market.params import Market
from phantom_market.market.populations.fitness import (
    Prospects,
    nobody_buys_in,
    prospects,
    unfit_markets,
    why_nobody_buys,
)
from phantom_market.market.runtime.chunks import in_chunks
from phantom_market.market.runtime.fusion import storing_shared_values
from phantom_market.market.runtime.programs import GradientFreeJit, in_32_bits
from phantom_market.shop.settings import Settings

# The most rows that one call of a compiled program takes.
CHUNK = 512
# Work of up to `_MOST_IN_SMALL_CHUNKS` rows goes in smaller chunks. Little is padded then, and a run's training,
# validation and held-out markets still share one program.
_SMALL_CHUNK = 32
_MOST_IN_SMALL_CHUNKS = 1024
# Of rows times products times the adversary's choices, in one chunk. It bounds the oracle's memory.
_MOST_CELLS = 2**16
# A study scores many policies on the same few sets of markets.
_MOST_REMEMBERED = 16
_lately_solved: dict[Any, tuple[Oracle, Prospects, dict[Any, NDArray]]] = {}


@dataclasses.dataclass(frozen=True)
class MarketSet:
    """markets and oracle hold NumPy arrays with a leading axis of n. `label` says what the set is."""

    markets: Market
    oracle: Oracle
    label: str
    names: Sequence[str] | None = None
    # What `best_results` has found of the oracle and the planner in markets that change.
    moving_oracles: dict[Any, NDArray] = dataclasses.field(default_factory=dict)
    # Where some of the markets that were given are `left_out`, each with its name and reason: the others' indices.
    kept: NDArray | None = None
    left_out: Sequence[dict[str, str]] = ()
    # In a marketplace: a fixed policy for each seat but the first, or none if one policy has all the seats.
    rivals: tuple[Any, ...] = ()
    # For training over each market's whole interval of the agents' share: the oracle's objectives (n, K) along it.
    by_share: NDArray | None = None

    def __len__(self) -> int:
        return len(self.oracle.objective)

    @property
    def indices(self) -> NDArray:
        return np.arange(len(self)) if self.kept is None else self.kept

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def first(self, n: int) -> MarketSet:
        if n >= len(self):
            return self
        return self._rows(np.arange(n), self.names and self.names[:n])

    def only(self, indices: NDArray, left_out: Sequence[dict[str, str]]) -> MarketSet:
        """Those of it that have these `indices`. `left_out` says why not the others."""
        rows = np.flatnonzero(np.isin(self.indices, indices))
        if len(rows) == len(self):
            return dataclasses.replace(self, left_out=left_out)
        return dataclasses.replace(self._rows(rows, list(map(self.name, rows.tolist()))), left_out=left_out)

    def _rows(self, rows: NDArray, names: Sequence[str] | None) -> MarketSet:
        markets, oracle, by_share = jax.tree.map(
            lambda column: column[rows], (self.markets, self.oracle, self.by_share)
        )
        return dataclasses.replace(
            self,
            markets=markets,
            oracle=oracle,
            names=names,
            moving_oracles={},
            kept=self.indices[rows],
            by_share=by_share,
        )


def scored_in_all(indices: Iterable[NDArray]) -> NDArray:
    """Scores under several conditions compare only on the markets that none of them leaves out."""
    if not len(shared := functools.reduce(np.intersect1d, indices)):
        raise InputError(
            "No market can be scored at every one of these values. Try fewer, or evaluate each separately."
        )
    return shared


def solve(settings: Settings, markets: Market, label: str, names: Sequence[str] | None = None) -> MarketSet:
    """All of `markets` with their oracles, for an environment. Refuses a market in which nobody buys."""
    solved, found = _solved(settings, markets, label, names)
    _refuse(solved, nobody_buys_in(settings, solved.markets, solved.oracle.objective, found))
    return solved


def solve_to_score(
    settings: Settings, markets: Market, label: str, names: Sequence[str] | None = None, is_fitted: bool = False
) -> MarketSet:
    """`solve`, less the markets in which a score would mean nothing. It warns of those, and refuses if none is left.

    A market with no profit at all is a mistake, and is refused, unless it was fitted to a shop's sales.
    """
    solved, found = _solved(settings, markets, label, names)
    best = solved.oracle.objective
    _refuse(solved, np.isnan(best) if is_fitted else ~has_buyers(settings, solved.markets, best))
    if not (unfit := unfit_markets(settings, solved.markets, best, found)):
        return solved
    if len(unfit) == len(solved):
        worst = int(best.argmin())
        others = " None of the other markets can be scored either." if len(solved) > 1 else ""
        raise InputError(f"Market {solved.name(worst)!r} of the {label} {unfit[worst]}{others}")
    left_out = [{"name": solved.name(index), "reason": f"It {reason}"} for index, reason in unfit.items()]
    _warn_once(left_out_note(left_out))
    return solved.only(np.setdiff1d(solved.indices, list(unfit)), left_out)


def solve_those_fit(settings: Settings, markets: Market, label: str) -> MarketSet:
    """`solve_to_score` for a search, which leaves markets out in silence. There may be none left."""
    solved, found = _solved(settings, markets, label, None)
    best = solved.oracle.objective
    unfit = [*unfit_markets(settings, solved.markets, best, found), *np.flatnonzero(np.isnan(best))]
    return solved.only(np.setdiff1d(solved.indices, unfit), ())


def at_each_share(settings: Settings, solved: MarketSet) -> list[MarketSet]:
    """The markets at each of the adversary's choices in turn, without the adversary, and with their oracles there."""
    markets = solved.markets
    if not markets.robust_radius.any():
        return [solved] * settings.robust_points

    def fixed_at(shares: NDArray) -> MarketSet:
        fixed = _solved(settings, markets.replace(alpha=shares, robust_radius=0 * shares), solved.label, None)[0]
        found = {name: getattr(fixed, name) for name in ("markets", "oracle", "moving_oracles")}
        return dataclasses.replace(solved, **found)

    return list(map(fixed_at, agent_shares(markets, settings.robust_points)))


def over_intervals(settings: Settings, solved: MarketSet) -> MarketSet:
    """For training at every share of agents that the adversary could pick."""
    objectives = [fixed.oracle.objective for fixed in at_each_share(settings, solved)]
    return dataclasses.replace(solved, by_share=np.stack(objectives, axis=1))


# A study meets the same markets in every cell.
_warn_once = functools.cache(warn)
forget_warnings = _warn_once.cache_clear


def _refuse(solved: MarketSet, is_empty: Any) -> None:
    if is_empty.any():
        best = solved.oracle.objective
        worst = int(np.where(is_empty, best, np.inf).argmin())
        raise nobody_buys(
            f"Market {solved.name(worst)!r} of the {solved.label}", solved.markets.take(worst), best[worst]
        )


@in_32_bits
def _solved(
    settings: Settings, markets: Market, label: str, names: Sequence[str] | None
) -> tuple[MarketSet, Prospects]:
    markets = jax.tree.map(np.asarray, markets)
    if settings.sellers > 1:
        check_marketplace(markets, settings.sellers)
    check_parts(settings, markets.take(0))
    leaves, structure = jax.tree.flatten(markets)
    conditions = oracle_settings(settings), binding_floor(settings)
    key = conditions, structure, *((leaf.shape, hashlib.sha1(leaf.tobytes()).digest()) for leaf in leaves)
    if key not in _lately_solved:
        _lately_solved[key] = *_oracles(*conditions, markets), {}
    oracle, found, moving = _lately_solved[key] = _lately_solved.pop(key)
    if len(_lately_solved) > _MOST_REMEMBERED:
        del _lately_solved[next(iter(_lately_solved))]
    return MarketSet(markets, oracle, label, names, moving), found


def _oracles(settings: Settings, floor: float, markets: Market) -> tuple[Oracle, Prospects]:
    """`find_oracle` for each, in two programs: the second is seldom needed, and so is seldom compiled."""
    n, most = len(markets.alpha), _MOST_CELLS // (markets.n_products * settings.robust_points)
    oracle, found = in_chunks(
        lambda rows: _find_oracles(settings, markets.take(rows)),
        n,
        chunk_size(n, most),
        "Finding each market's best prices",
    )
    if (low := np.flatnonzero((found.markup < floor) & (found.highest_markup >= floor))).size:
        on_floor = in_chunks(
            lambda rows: _lift_oracles(settings, floor, markets.take(low[rows]), oracle.prices[low[rows]]),
            len(low),
            chunk_size(len(low), most),
            "Finding each market's best prices",
        )
        for column, values in zip(*map(jax.tree.leaves, ((oracle, found), on_floor)), strict=True):
            column[low] = values
    return oracle, found


def check_parts(settings: Settings, market: Market) -> None:
    """Traces a step, so that a part of the wrong shape is refused before any work begins."""

    def one_step(market: Market, key: jax.Array) -> Any:
        shop = dynamics.open_shop(market, jnp.ones(()), key, settings.layout, None, settings)
        step = dynamics.advance(settings, shop, jnp.zeros(settings.action_size(market.n_products)), key)
        states = effects.near_end(market, step.state.part_states, 1)
        return step, effects.news(market, states), effects.shown_features(market, states, shop.prices)

    if any(part.needs_checking for part in market.parts):
        jax.eval_shape(one_step, market, jax.random.PRNGKey(0))


def not_a_number(who: str, parts: Parts) -> InputError:
    return InputError(
        f"{who} has an expected objective that is NaN. Every method of its parts "
        f"({', '.join(type(part).__name__ for part in parts)}) must give finite numbers at any allowed prices."
    )


def nobody_buys(who: str, market: Market, best: Any = 0.0) -> InputError:
    if market.parts and np.isnan(best):
        return not_a_number(who, market.parts)
    return InputError(f"{who} {why_nobody_buys(market)}")


@functools.partial(GradientFreeJit, static_argnums=0)
def _find_oracles(settings: Settings, markets: Market) -> tuple[Oracle, Prospects]:
    oracles = storing_shared_values(jax.vmap(functools.partial(best_prices, settings)))(markets)
    return oracles, jax.vmap(functools.partial(prospects, settings))(markets, oracles.prices)


@functools.partial(GradientFreeJit, static_argnums=(0, 1))
def _lift_oracles(settings: Settings, floor: float, markets: Market, prices: jax.Array) -> tuple[Oracle, Prospects]:
    oracles = jax.vmap(functools.partial(best_on_floor, settings, floor))(markets, prices)
    return oracles, jax.vmap(functools.partial(prospects, settings))(markets, oracles.prices)


def chunk_size(n: int, most: int = CHUNK) -> int:
    """The size for `in_chunks` of `n` rows, where memory allows `most` at once. Each size is a program to compile."""
    return max(1, min(_SMALL_CHUNK if n <= _MOST_IN_SMALL_CHUNKS else CHUNK, most))
