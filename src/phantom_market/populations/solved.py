"""`MarketSet`: markets with their oracles, checked and ready to train or evaluate on."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.core.console import with_progress
from phantom_market.core.errors import InputError
from phantom_market.market import dynamics
from phantom_market.market.fields import Parts
from phantom_market.market.oracle import Oracle, find_oracle, has_buyers, oracle_settings
from phantom_market.market.params import Market
from phantom_market.market.parts import BUILT_IN
from phantom_market.shop.settings import Settings

CHUNK = 512
# A study scores many policies on the same few sets of markets.
_MOST_REMEMBERED = 16
_lately_solved: dict[Any, tuple[Oracle, dict[Any, NDArray]]] = {}


@dataclasses.dataclass(frozen=True)
class MarketSet:
    """markets and oracle hold NumPy arrays with a leading axis of n. `label` says what the set is."""

    markets: Market
    oracle: Oracle
    label: str
    names: Sequence[str] | None = None
    # What `play` has found of the oracle in markets that change.
    moving_oracles: dict[Any, NDArray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.oracle.objective)

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def first(self, n: int) -> MarketSet:
        if n >= len(self):
            return self
        markets, oracle = jax.tree.map(lambda column: column[:n], (self.markets, self.oracle))
        return MarketSet(markets, oracle, self.label, self.names and self.names[:n])


def solve(settings: Settings, markets: Market, label: str, names: Sequence[str] | None = None) -> MarketSet:
    """Finds each market's oracle, and refuses a market in which nobody buys."""
    markets = jax.tree.map(np.asarray, markets)
    size = max(1, min(CHUNK, 2**16 // (markets.n_products * settings.robust_points)))
    check_parts(settings, markets.take(0))
    relevant = oracle_settings(settings)
    leaves, structure = jax.tree.flatten(markets)
    key = relevant, structure, *((leaf.shape, hashlib.sha1(leaf.tobytes()).digest()) for leaf in leaves)
    if key not in _lately_solved:
        found = in_chunks(
            lambda rows: _find_oracles(relevant, markets.take(rows)), len(markets.alpha), size, "Solving markets"
        )
        _lately_solved[key] = found, {}
    oracle, moving_oracles = _lately_solved[key] = _lately_solved.pop(key)
    if len(_lately_solved) > _MOST_REMEMBERED:
        del _lately_solved[next(iter(_lately_solved))]
    solved = MarketSet(markets, oracle, label, names, moving_oracles)
    if (empty := np.flatnonzero(~has_buyers(settings, markets, oracle.objective))).size:
        raise nobody_buys(
            f"Market {solved.name(empty[0])!r} of the {label}", markets.take(empty[0]), oracle.objective[empty[0]]
        )
    return solved


def check_parts(settings: Settings, market: Market) -> None:
    """Traces a step, so that a part of the wrong shape is refused before any work begins."""

    def one_step(market: Market, key: jax.Array) -> Any:
        shop = dynamics.open_shop(market, jnp.ones(()), key, settings.layout)
        return dynamics.advance(settings, shop, jnp.zeros(settings.action_size(market.n_products)), key)

    if any(part not in BUILT_IN for part in market.parts):
        jax.eval_shape(one_step, market, jax.random.PRNGKey(0))


def not_a_number(who: str, parts: Parts) -> InputError:
    return InputError(
        f"{who} has an expected objective that is NaN. Every method of its parts "
        f"({', '.join(type(part).__name__ for part in parts)}) must give finite numbers at any allowed prices."
    )


def nobody_buys(who: str, market: Market, best: Any = 0.0) -> InputError:
    if market.parts and np.isnan(best):
        return not_a_number(who, market.parts)
    leak = float(market.lambda_coi * market.info_value)
    cause = f", or lower lambda_coi times info_value ({leak:g}), which can take the whole margin" if leak > 1 else ""
    return InputError(
        f"{who} has no positive oracle: nobody buys at a profit within its bounds (valuation "
        f"{np.max(market.valuation):g}, price_low {np.min(market.price_low):g}, unit_cost "
        f"{np.min(market.unit_cost):g}). Raise valuation or lower price_low and unit_cost{cause}."
    )


@functools.partial(jax.jit, static_argnums=0)
def _find_oracles(settings: Settings, markets: Market) -> Oracle:
    return jax.vmap(functools.partial(find_oracle, settings))(markets)


def in_chunks(compute: Callable[[Any], Any], n: int, size: int, doing: str = "Working") -> Any:
    """`compute(rows)` over `range(n)`, always `size` rows at a time, as NumPy: one compilation, flat memory."""
    parts = [
        jax.device_get(compute(np.arange(start, start + size) % n)) for start in with_progress(range(0, n, size), doing)
    ]
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:n], *parts)
