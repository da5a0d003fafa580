"""Implements `simulate`, which makes a click log with the plain, event-by-event simulator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.options import Option, check_options, documented, with_defaults
from phantom_market.common.rules import POSITIVE, SEED, PerProduct, count, switch, text
from phantom_market.common.writes import output_file
from phantom_market.lab.options.world import FIELD_GROUP, WORLD_OPTIONS, parts_of, pins_of, settings_from, with_kernels
from phantom_market.market.fields import Parts, complete_fields, parts_in_use
from phantom_market.market.parts.base import any_overrides
from phantom_market.shop.behaviour import END, EVENTS, PURCHASE
from phantom_market.shop.sessions import walk_sessions
from phantom_market.shop.settings import Settings

if TYPE_CHECKING:
    import polars as pl


_FIRST_DAY_MS = 1_767_225_600_000  # 2026-01-01, UTC.
_DAY_MS = 86_400_000
_CHUNK = 200_000
_BUYERS_TRIED = 50_000

SIMULATE_OPTIONS = {
    "sessions": Option(count(1, 10_000_000), "the number of visits to simulate", 10_000),
    "price": Option(
        PerProduct(POSITIVE), "one price for all products, or one for each (default: 0.8 times --valuation)"
    ),
    "days": Option(count(1, 3650), "the number of days that the visits are spread over", 7),
    "seed": Option(SEED, "the random seed of the simulation", 0),
    "out": Option(text, "the .csv or .parquet file to write the event log to"),
    "overwrite": Option(switch, "replace the file of --out if it exists", False),
    **{name: WORLD_OPTIONS[name] for name in ("n_products", "parts", "behaviour", "kernels", "max_session_steps")},
    **{name: option for name, option in WORLD_OPTIONS.items() if option.group == FIELD_GROUP},
}


def willing_chances(fields: Mapping[str, Any], prices: NDArray, parts: Parts = ()) -> NDArray:
    """(2, P): the chance that a person, and that an agent, would buy at `prices` in the market at rest."""
    from phantom_market.market.demand import at_rest
    from phantom_market.market.params import on_host

    return np.array(at_rest(on_host(fields, parts, np.float64), prices).willing, float)


def shop_of(options: Mapping[str, Any]) -> tuple[dict[str, Any], NDArray]:
    """The market's fields and its prices (P,), from the options of `simulate`."""
    given = check_options(options, SIMULATE_OPTIONS)
    price = given.get("price")
    n_products = given.get("n_products") or (len(price) if isinstance(price, tuple) else None)
    fields = complete_fields(pins_of(given, parts_of(given)), n_products, parts_of(given))
    low, high = np.array(fields["price_low"]), np.array(fields["price_high"])
    prices = np.clip(0.8 * np.array(fields["valuation"]), low, high) if price is None else np.array(price)
    if prices.size not in (1, len(low)) or (prices < low).any() or (prices > high).any():
        raise InputError(
            f"--price is {price}, but it must be one price or {len(low)}, within the bounds ({low.min():g} to "
            f"{high.max():g}). Change it, or --price_low and --price_high."
        )
    return fields, np.broadcast_to(prices, low.shape)


@documented(SIMULATE_OPTIONS)
def simulate(**options: Any) -> pl.DataFrame:
    """Simulates visits to a shop, and returns their events in order of time as a Polars DataFrame.

    The columns are sessionId, ts, eventName, productId, price and is_agent. `options` are the flags of `phantom
    simulate`, and the log is also written if `out` is given. Agents make a share `alpha` of the visits, and no
    adversary changes that. Each day is one step for the market's parts. Any stock limits the purchases in the log
    itself, so choose it to suit `sessions` and not `traffic`.
    """
    import polars as pl

    from phantom_market.common.table_output import write_table

    own = with_defaults(options, SIMULATE_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"], [".csv", ".parquet"])
    settings = settings_from(with_kernels(check_options(options, SIMULATE_OPTIONS)))
    (fields, prices), rng = shop_of(options), np.random.default_rng(own["seed"])
    if fields.get("records", "clicks") != "clicks":
        raise InputError(f"--records is {fields['records']}, but an event log is a record of clicks. Leave it out.")
    own_parts, chunks = parts_of(own), []
    in_use = parts_in_use(own_parts, fields)
    if in_use:
        from phantom_market.lab.clicks.days import PERSON, WATCHER, play_days

        play = functools.partial(play_days, settings, fields, prices, own_parts, own["days"], own["seed"])
        visits, chances, _ = play()
        is_recorded = rng.random((own["days"], len(prices))) >= fields.get("missing", 0.0)
    for first in range(0, own["sessions"], _CHUNK):
        n = min(_CHUNK, own["sessions"] - first)
        if in_use:
            day, actor, product = np.unravel_index(
                rng.choice(visits.size, n, p=visits.ravel() / visits.sum()), visits.shape
            )
            is_agent, is_willing = actor != PERSON, rng.random(n) < chances[day, actor, product]
            looks_like_agent, buys = is_agent & (rng.random(n) >= fields.get("agent_stealth", 0.0)), actor == WATCHER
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
        began = day * _DAY_MS + rng.integers(0, _DAY_MS if in_use else own["days"] * _DAY_MS, n)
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
    log = log.drop("day").with_columns(pl.from_epoch("ts", "ms").dt.replace_time_zone("UTC"))
    if out:
        write_table(out, log)
    return log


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
    import polars as pl

    is_purchase = pl.col("eventName") == EVENTS[PURCHASE]
    place = log["day"].to_numpy(), log["productId"].to_numpy() - 1
    wanted = np.zeros(is_recorded.shape, np.float32)
    np.add.at(wanted, place, log.select(is_purchase).to_series().to_numpy())
    is_refused = is_purchase & (is_purchase.cum_sum().over("day", "productId") > pl.Series(limits_for(wanted)[place]))
    return log.filter(~is_refused & pl.Series(is_recorded[place]))
