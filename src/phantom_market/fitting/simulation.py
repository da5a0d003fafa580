"""`simulate`: an event log from the plain, event-by-event simulator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.core.errors import InputError
from phantom_market.core.rules import POSITIVE, SEED, PerProduct, count, switch, text
from phantom_market.core.writes import output_file, replacing
from phantom_market.market.fields import Parts, complete_fields
from phantom_market.market.parts.base import Willing
from phantom_market.options.option import Option, check_options, documented, with_defaults
from phantom_market.options.world import FIELD_GROUP, WORLD_OPTIONS, parts_of, pins_of, settings_from, with_kernels
from phantom_market.shop.behaviour import END, EVENTS
from phantom_market.shop.sessions import walk_sessions

if TYPE_CHECKING:
    import polars as pl

    from phantom_market.market.params import Market

_FIRST_DAY_MS = 1_767_225_600_000  # 2026-01-01, UTC.
_CHUNK = 200_000

SIMULATE_OPTIONS = {
    "sessions": Option(count(1, 10_000_000), "visits to simulate", 10_000),
    "price": Option(PerProduct(POSITIVE), "one price, or one for each product (default: 0.8 of the valuation)"),
    "days": Option(count(1, 3650), "days that they are spread over", 7),
    "seed": Option(SEED, "seed of the random numbers", 0),
    "out": Option(text, "the .csv or .parquet to write"),
    "overwrite": Option(switch, "replace that file if it exists", False),
    **{name: WORLD_OPTIONS[name] for name in ("n_products", "parts", "behaviour", "kernels", "max_session_steps")},
    **{name: option for name, option in WORLD_OPTIONS.items() if option.group == FIELD_GROUP},
}


def willing_chances(fields: Mapping[str, Any], prices: NDArray, parts: Parts = ()) -> NDArray:
    """(2, P): the chance that a person, and that an agent, would buy at `prices`."""
    return np.array(_at_rest(fields, prices, parts)[1], float)


def _at_rest(fields: Mapping[str, Any], prices: NDArray, parts: Parts) -> tuple[Market, Willing]:
    from phantom_market.market.demand import at_rest
    from phantom_market.market.params import on_host

    return at_rest(on_host(fields, parts, np.float64), prices)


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
    """A log with the columns sessionId, ts, eventName, productId, price and is_agent, in order of time.

    The log is written if `out` is given. Agents make `alpha` of the visits: there is no adversary
    here. Prices never move, so any parts are at rest.
    """
    import polars as pl

    own = with_defaults(options, SIMULATE_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"])
    settings = settings_from(with_kernels(check_options(options, SIMULATE_OPTIONS)))
    (fields, prices), rng = shop_of(options), np.random.default_rng(own["seed"])
    market, willing = _at_rest(fields, prices, parts_of(own))
    chances, popularity, parts = np.array(willing, float), np.array(market.popularity, float), []
    for first in range(0, own["sessions"], _CHUNK):
        n = min(_CHUNK, own["sessions"] - first)
        is_agent, product = (
            rng.random(n) < float(market.alpha),
            rng.choice(len(prices), n, p=popularity / popularity.sum()),
        )
        is_willing = rng.random(n) < chances[is_agent.astype(int), product]
        events = walk_sessions(settings.behaviour, is_agent, is_willing, settings.max_session_steps, rng).events
        session, step = np.nonzero(events != END)
        waited = rng.integers(1_000, 30_000, len(session)).cumsum()
        began = _FIRST_DAY_MS + rng.integers(0, own["days"] * 86_400_000, n)
        columns = {
            "sessionId": first + session + 1,
            "ts": began[session] + waited - waited[step == 0][session],
            "eventName": pl.Series(EVENTS, dtype=pl.Enum(EVENTS)).gather(events[session, step]),
            "productId": product[session].astype(np.int16) + 1,
            "price": prices[product[session]],
            "is_agent": is_agent[session].astype(np.int8),
        }
        parts.append(pl.DataFrame(columns))
    log = pl.concat(parts).sort("ts", "sessionId").with_columns(pl.from_epoch("ts", "ms").dt.replace_time_zone("UTC"))
    if out:
        with replacing(out) as partial:
            if out.suffix.lower() == ".parquet":
                log.write_parquet(partial)
            else:
                log.write_csv(partial, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
    return log
