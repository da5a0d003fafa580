"""Computes the denominator of a score: what the oracle or the planner earns in each episode.

The oracle is a seller who knows the true demand. The planner takes its place where today's price changes tomorrow.
Its results are cached on disk, beside the compiled code, so that later runs need not plan the same episodes again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import RunFailed
from phantom_market.common.progress import activity
from phantom_market.common.writes import replacing
from phantom_market.lab.evaluation.episodes import episode_keys, episode_rows, market_key, over_episodes
from phantom_market.market import dynamics
from phantom_market.market.books import binding_floor
from phantom_market.market.declarations import is_planned, market_moves
from phantom_market.market.effects import next_states, start_states
from phantom_market.market.moving_oracle import best_today
from phantom_market.market.oracle import Oracle, oracle_settings
from phantom_market.market.params import Market
from phantom_market.market.planner import AFTERMATH, Plan, needs_planner, plan
from phantom_market.market.populations.solved import MarketSet, not_a_number
from phantom_market.market.populations.streams import QUICK_MARKETS
from phantom_market.market.runtime.chunks import in_chunks
from phantom_market.market.runtime.fusion import storing_shared_values
from phantom_market.market.runtime.programs import GradientFreeJit, in_32_bits
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import Settings

# The most episodes in one batch of plans, and the most products times steps. A CPU's batch takes about a second.
_AT_ONCE_ON_CPU, _AT_ONCE_ELSEWHERE = (32, 42_000), (2048, 3_000_000)


class _Conditions(NamedTuple):
    """All that the best result depends on beside the market. history, length: the unscored and the scored steps."""

    settings: Settings
    floor: float
    history: int
    length: int

    @classmethod
    def of(cls, settings: Settings) -> _Conditions:
        return cls(oracle_settings(settings), binding_floor(settings), settings.history, settings.episode_length)


@in_32_bits
def best_results(settings: Settings, markets: MarketSet, episodes: int, seed: int = 0) -> NDArray | None:
    """Returns the best objective per step, as (markets, episodes). It is computed once for all policies.

    It returns None where that is simply the oracle's steady-state objective in every episode.
    """
    parts, conditions = markets.markets.parts, _Conditions.of(settings)
    if not (market_moves(parts) or is_planned(parts)):
        return None
    if (key := (conditions, episodes, seed)) not in markets.moving_oracles:
        best = np.repeat(markets.oracle.objective[:, None], episodes, axis=1).astype(float)
        planned = planned_in(markets)
        if market_moves(parts) and not planned.all():
            follow = functools.partial(_moving_oracles, conditions, np.int32(seed))
            best = over_episodes(
                follow, settings, markets, episodes, f"Following the best prices in the {markets.label}"
            )
        if planned.any():
            best[planned] = _plans(settings, markets, np.flatnonzero(planned), episodes, seed)
        markets.moving_oracles[key] = best
    return markets.moving_oracles[key]


def planned_in(markets: MarketSet) -> NDArray:
    """bool (markets,): those that the planner scores."""
    if not is_planned(markets.markets.parts):
        return np.zeros(len(markets), bool)
    return np.asarray(_needs_planner(markets.markets))


@in_32_bits
def planned_prices(settings: Settings, markets: MarketSet, index: int, seed: int) -> NDArray:
    """(steps, P): the planner's prices in the scored steps of one market's first episode."""
    size = _plans_at_once(settings, markets)
    rows = episode_rows(markets, np.full(size, index), np.zeros(size))
    return np.asarray(_planned(_Conditions.of(settings), np.int32(seed), *rows).prices[0])


def compile_yardsticks(settings: Settings, markets: MarketSet, size: int) -> None:
    """Compiles the planner, and the moving oracle for batches of `size` episodes, if `markets` need them."""
    conditions, planned = _Conditions.of(settings), planned_in(markets)
    if planned.any():
        _lowered(_planned, conditions, markets, _plans_at_once(settings, markets)).compile()
    if market_moves(markets.markets.parts) and not planned.all():
        _lowered(_moving_oracles, conditions, markets, size).compile()


def _lowered(program: GradientFreeJit, conditions: _Conditions, markets: MarketSet, size: int) -> Any:
    first = np.zeros(size, int)
    return program.lower(conditions, np.int32(0), *episode_rows(markets, first, first))


def _plans(settings: Settings, markets: MarketSet, rows: NDArray, episodes: int, seed: int) -> NDArray:
    """(rows, episodes). Only the episodes that no earlier run has planned are planned now."""
    conditions, size = _Conditions.of(settings), _plans_at_once(settings, markets)
    doing = f"Planning the best prices in the {markets.label}"
    with activity(f"{doing}: compiling"):
        program = _lowered(_planned, conditions, markets, size)
        text = program.as_text()
    # The first markets have a file of their own, since a run is scored on them alone until its end.
    blocks = [block for block in (rows[rows < QUICK_MARKETS], rows[rows >= QUICK_MARKETS]) if block.size]
    paths = [_plans_file(text, (episode_rows(markets, block, block), np.int32(seed))) for block in blocks]
    stored = [_read_plans(path, len(block), episodes) for path, block in zip(paths, blocks, strict=True)]
    plans = np.concatenate(stored)
    market, episode = np.nonzero(np.isnan(plans))
    if not market.size:
        return plans

    def chunk(numbers: NDArray) -> jax.Array:
        return compiled()(np.int32(seed), *episode_rows(markets, rows[market[numbers]], episode[numbers])).objective

    compiled = functools.cache(program.compile)
    plans[market, episode] = in_chunks(chunk, len(market), size, doing)
    if (broken := rows[np.isnan(plans).any(axis=1)]).size:
        raise not_a_number(f"Market {markets.name(broken[0])!r} of the {markets.label}", markets.markets.parts)
    for path, block, before in zip(paths, blocks, stored, strict=True):
        if np.isnan(before).any():
            _write_plans(path, plans[np.isin(rows, block)])
    return plans


def _plans_file(program: str, inputs: Any) -> Path | None:
    """Named by the planner's whole `program`, so that a changed part, setting or release finds no stale result.

    None where the cache is off, or is not a local folder.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not folder or "://" in folder:
        return None
    digest = hashlib.sha256(f"{jax.default_backend()} {program}".encode())
    for leaf in jax.tree.leaves(inputs):
        digest.update(np.asarray(leaf).tobytes())
    return Path(folder, "plans", f"{digest.hexdigest()[:40]}.npy")


def _read_plans(path: Path | None, n_markets: int, episodes: int) -> NDArray:
    """(n_markets, episodes), with NaN for those that the file lacks. A damaged file lacks them all."""
    plans = np.full((n_markets, episodes), np.nan)
    with contextlib.suppress(OSError, ValueError, EOFError):
        if path and (found := np.load(path, allow_pickle=False)).shape[:-1] == (n_markets,):
            plans[:, : found.shape[1]] = found[:, :episodes]
    return plans


def _write_plans(path: Path | None, objectives: NDArray) -> None:
    """A cache that cannot be written costs only time."""
    if path:
        with contextlib.suppress(OSError, RunFailed):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(file, objectives)


def _plans_at_once(settings: Settings, markets: MarketSet) -> int:
    most, room = _AT_ONCE_ON_CPU if jax.default_backend() == "cpu" else _AT_ONCE_ELSEWHERE
    return max(1, min(most, room // (markets.markets.n_products * (settings.episode_length + AFTERMATH))))


def _plan(conditions: _Conditions, seed: Any, market: Market, oracle: Oracle, index: Any, episode: Any) -> Plan:
    """Plans one episode, with the same starting state and random shocks that policies meet."""
    settings, floor, history, length = conditions
    start_key, steps_key = episode_keys(seed, index, episode)
    shop = dynamics.open_shop(market, oracle.objective, start_key, history=history or None, settings=settings)
    keys = jax.vmap(functools.partial(market_key, steps_key))(jnp.arange(history + length + AFTERMATH))
    return plan(settings, floor, shop, oracle.prices, keys, history)


@functools.partial(GradientFreeJit, static_argnums=0)
def _planned(conditions: _Conditions, seed: Any, *rows: Any) -> Plan:
    return storing_shared_values(jax.vmap(functools.partial(_plan, conditions, seed)))(*rows)


_needs_planner = GradientFreeJit(jax.vmap(needs_planner))


def _moving_oracle(
    conditions: _Conditions, seed: Any, market: Market, oracle: Oracle, index: Any, episode: Any
) -> jax.Array:
    """The oracle's objective per scored step, under the shocks that policies meet."""
    settings, floor, history, length = conditions
    start_key, steps_key = episode_keys(seed, index, episode)
    nothing = Traffic(*[jnp.zeros_like(oracle.prices)] * 4)

    def one_step(clock: jax.Array, carry: Any) -> Any:
        states, prices, total = carry
        prices, objective = best_today(settings, market, states, prices, floor)
        key = market_key(steps_key, clock)
        return (
            next_states(market, states, prices, nothing, key),
            prices,
            total + jnp.where(clock >= history, objective, 0.0),
        )

    first = start_states(market, oracle.prices, start_key), oracle.prices, jnp.zeros(())
    return jax.lax.fori_loop(0, history + length, one_step, first)[2] / length


@functools.partial(GradientFreeJit, static_argnums=0)
def _moving_oracles(conditions: _Conditions, seed: Any, *rows: Any) -> jax.Array:
    return storing_shared_values(jax.vmap(functools.partial(_moving_oracle, conditions, seed)))(*rows)
