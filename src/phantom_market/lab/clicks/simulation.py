"""Implements `simulate`, which makes a click log with the plain, event-by-event simulator."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.options import (
    documented,
    option,
    split_options,
    table_of,
)
from phantom_market.common.rules import POSITIVE, SEED, PerProduct, count, switch, text
from phantom_market.common.table_output import write_table
from phantom_market.common.writes import output_file
from phantom_market.lab.options.world import FIELD_GROUP, WORLD_OPTIONS, parts_of, pins_of, settings_from, with_kernels
from phantom_market.market.fields import Parts, complete_fields, parts_in_use, without_own
from phantom_market.market.parts.base import any_overrides
from phantom_market.shop.behaviour import END, EVENTS, PURCHASE
from phantom_market.shop.sessions import walk_sessions
from phantom_market.shop.settings import Settings

_FIRST_DAY_MS = 1_767_225_600_000  # 2026-01-01, UTC.
_DAY_MS = 86_400_000
_CHUNK = 200_000
_BUYERS_TRIED = 50_000


@dataclasses.dataclass(frozen=True)
class SimulateOptions:
    """`world` holds the flags that were given about the market."""

    sessions: int = option(count(1, 10_000_000), "the number of visits to simulate", 10_000)
    price: float | tuple[float, ...] | None = option(
        PerProduct(POSITIVE), "one price for all products, or one for each (default: 0.8 times --valuation)"
    )
    days: int = option(count(1, 3650), "the number of days that the visits are spread over", 7)
    seed: int = option(SEED, "the random seed of the simulation", 0)
    out: str | None = option(text, "the .csv or .parquet file to write the event log to")
    overwrite: bool = option(switch, "replace the file of --out if it exists", False)
    world: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> SimulateOptions:
        own, world = split_options(flags, table_of(cls), _PASSED)
        return cls(**own, world=world)


_PASSED = {
    **{name: WORLD_OPTIONS[name] for name in ("n_products", "parts", "behaviour", "kernels", "max_session_steps")},
    **{name: field for name, field in WORLD_OPTIONS.items() if field.group == FIELD_GROUP},
}
SIMULATE_OPTIONS = table_of(SimulateOptions) | _PASSED


def willing_chances(fields: Mapping[str, Any], prices: NDArray, parts: Parts = ()) -> NDArray:
    """(2, P): the chance that a person, and that an agent, would buy at `prices` in the market at rest."""
    from phantom_market.market.demand import at_rest
    from phantom_market.market.params import on_host

    return np.array(at_rest(on_host(fields, parts, np.float64), prices).willing, float)


def shop_of(flags: Mapping[str, Any]) -> tuple[dict[str, Any], NDArray]:
    """The market's fields and its prices (P,), from the flags of `simulate`."""
    return _shop(SimulateOptions.of(flags))


def _shop(options: SimulateOptions) -> tuple[dict[str, Any], NDArray]:
    price, parts = options.price, parts_of(options.world)
    n_products = options.world.get("n_products") or (len(price) if isinstance(price, tuple) else None)
    fields = complete_fields(pins_of(options.world, parts), n_products, parts)
    low, high = np.array(fields["price_low"]), np.array(fields["price_high"])
    prices = np.clip(0.8 * np.array(fields["valuation"]), low, high) if price is None else np.array(price)
    if prices.size not in (1, len(low)) or (prices < low).any() or (prices > high).any():
        raise InputError(
            f"--price is {price}, but it must be one price or {len(low)}, within the bounds ({low.min():g} to "
            f"{high.max():g}). Change it, or --price_low and --price_high."
        )
    return fields, np.broadcast_to(prices, low.shape)


@documented(SIMULATE_OPTIONS)
def simulate(**flags: Any) -> pl.DataFrame:
    """Simulates visits to a shop, and returns their events in order of time as a Polars DataFrame.

    The columns are sessionId, ts, eventName, productId, price and is_agent. `flags` are those of `phantom
    simulate`, and the log is also written if `out` is given. Agents make a share `alpha` of the visits, and no
    adversary changes that. Each day is one step for the market's parts. Any stock limits the purchases in the log
    itself, so choose it to suit `sessions` and not `traffic`.
    """
    options = SimulateOptions.of(flags)
    out = output_file(options.out, options.overwrite, [".csv", ".parquet"]) if options.out else None
    log = _events(options)
    if out:
        write_table(out, log)
    return log


def _events(options: SimulateOptions) -> pl.DataFrame:
    settings = settings_from(with_kernels(dict(options.world)))
    fields, prices = _shop(options)
    rng = np.random.default_rng(options.seed)
    own_parts = parts_of(options.world)
    built_in = without_own(fields, own_parts)
    if built_in.get("records", "clicks") != "clicks":
        raise InputError(f"--records is {fields['records']}, but an event log is a record of clicks. Leave it out.")
    chunks = []
    in_use = parts_in_use(own_parts, fields)
    if any_overrides(in_use, "prices_offered"):
        raise InputError(
            "This market quotes its buyers different prices, but a simulated log has one price for each product. "
            "Leave out --quote_spread and the other fields of quotes, or your part that has prices_offered."
        )
    if in_use:
        from phantom_market.lab.clicks.days import PERSON, WATCHER, play_days

        play = functools.partial(play_days, settings, fields, prices, own_parts, options.days, options.seed)
        visits, chances, _ = play()
        is_recorded = rng.random((options.days, len(prices))) >= built_in.get("missing", 0.0)
    for first in range(0, options.sessions, _CHUNK):
        n = min(_CHUNK, options.sessions - first)
        if in_use:
            day, actor, product = np.unravel_index(
                rng.choice(visits.size, n, p=visits.ravel() / visits.sum()), visits.shape
            )
            is_agent, is_willing = actor != PERSON, rng.random(n) < chances[day, actor, product]
            looks_like_agent, buys = is_agent & (rng.random(n) >= built_in.get("agent_stealth", 0.0)), actor == WATCHER
        else:
            is_agent, product = rng.random(n) < fields["alpha"], rng.choice(len(prices), n, p=fields["popularity"])
            is_willing = rng.random(n) < willing_chances(fields, prices)[is_agent.astype(int), product]
            looks_like_agent, buys, day = is_agent, np.zeros(n, bool), np.zeros(n, int)
        events = _walk(settings, looks_like_agent, is_willing, buys, rng)
        # A lost record must still take its units from the stock, so where there is any, it goes last.
        if in_use and not any_overrides(in_use, "sales_limit"):
            events[~is_recorded[day, product]] = END
        session, step = np.nonzero(events != END)
        waited = rng.integers(1_000, 30_000, len(session)).cumsum()
        began = day * _DAY_MS + rng.integers(0, _DAY_MS if in_use else options.days * _DAY_MS, n)
        columns = {
            "sessionId": first + session + 1,
            "ts": _FIRST_DAY_MS + began[session] + waited - waited[step == 0][np.cumsum(step == 0) - 1],
            "eventName": pl.Series(EVENTS, dtype=pl.Enum(EVENTS)).gather(events[session, step]),
            "productId": product[session].astype(np.int16) + 1,
            "price": prices[product[session]],
            "is_agent": is_agent[session].astype(np.int8),
            "day": day[session].astype(np.int16),
        }
        chunks.append(pl.DataFrame(columns))
    log = pl.concat(chunks).sort("ts", "sessionId")
    if any_overrides(in_use, "sales_limit"):
        log = _within_limits(log, lambda wanted: play(wanted).limits, is_recorded)
    return log.drop("day").with_columns(pl.from_epoch("ts", "ms").dt.replace_time_zone("UTC"))


def _walk(
    settings: Settings, is_agent: NDArray, is_willing: NDArray, buys: NDArray, rng: np.random.Generator
) -> NDArray:
    """Each session's events. One that `buys` for certain is drawn from the willing sessions that end in a purchase."""
    walk = functools.partial(walk_sessions, settings.behaviour, max_steps=settings.max_session_steps, rng=rng)
    events = walk(is_agent, is_willing).events
    if not buys.any():
        return events
    events = np.pad(events, ((0, 0), (0, settings.max_session_steps + 1 - events.shape[1])), constant_values=END)
    samples = [walk(np.full(_BUYERS_TRIED, kind), np.ones(_BUYERS_TRIED, bool)) for kind in (False, True)]
    by_people, by_agents = (sample.events[sample.purchase] for sample in samples)
    for rows, bought in ((buys & ~is_agent, by_people), (buys & is_agent, by_agents if len(by_agents) else by_people)):
        events[rows] = END
        events[rows, : bought.shape[1]] = rng.choice(bought, rows.sum())
    return events


def _within_limits(log: pl.DataFrame, limits_for: Callable[[NDArray], NDArray], is_recorded: NDArray) -> pl.DataFrame:
    """Less the purchases that came after a product had sold out, and the days whose record was lost."""
    is_purchase = pl.col("eventName") == EVENTS[PURCHASE]
    place = log["day"].to_numpy(), log["productId"].to_numpy() - 1
    wanted = np.zeros(is_recorded.shape, np.float32)
    np.add.at(wanted, place, log.select(is_purchase).to_series().to_numpy())
    is_refused = is_purchase & (is_purchase.cum_sum().over("day", "productId") > pl.Series(limits_for(wanted)[place]))
    return log.filter(~is_refused & pl.Series(is_recorded[place]))
