"""Defines test shops in which today's price changes tomorrow, each with a best result to compare with.

They follow other people's models, and they are the test set, so do not tune on them.

`make(shop)` builds a pricer from the shop's `start`, `cost`, `low` and `high`, each with one value per product. After
each period the pricer is called as `pricer(units, prices=charged, **news)`, and returns the next prices. `news` has
`stock` and `periods_left` where stock is limited (`cost` is then what a leftover unit fetches), and `competitor_price`,
the rival's price in the period just ended. The pricer is told nothing else about the shop.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Pricer = Callable[..., NDArray]


@dataclass
class Shop:
    """`trade(period, prices, state)` gives the mean units wanted and the next state. `best` is the profit to
    compare with."""

    start: NDArray
    cost: NDArray
    low: NDArray
    high: NDArray
    trade: Callable[[int, NDArray, Any], tuple[NDArray, Any]]
    best: float
    state: Any = None
    periods: int = 100
    stock: NDArray | None = None
    shows_rival: bool = False
    only_falls: bool = False


def play(shop: Shop, pricer: Pricer, rng: np.random.Generator) -> float:
    """The profit over all periods, the first at the starting prices, as a share of `shop.best`."""
    prices, state, stock, earned = shop.start, shop.state, shop.stock, 0.0
    for period in range(shop.periods):
        news: dict[str, Any] = {"competitor_price": state} if shop.shows_rival else {}
        mean, state = shop.trade(period, prices, state)
        units = rng.poisson(mean)
        if stock is not None:
            mean = units = np.minimum(units, stock)
            stock = stock - units
            news |= {"stock": stock, "periods_left": shop.periods - period - 1}
        earned += float((prices - shop.cost) @ mean)
        if period + 1 < shop.periods:
            prices = np.clip(pricer(units, prices=prices, **news), shop.low, prices if shop.only_falls else shop.high)
    return earned / shop.best


def hold(shop: Shop) -> Pricer:
    return lambda units, **_: shop.start


def one_product(start: float, cost: float, low: float, high: float) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    return np.array([start]), np.array([cost]), np.array([low]), np.array([high])


def solved(start: float, cost: float, low: float, high: float, trade: Any, state: float, **rest: Any) -> Shop:
    """A shop whose state is one price, with its best result by dynamic programming."""
    prices, states = np.linspace(low, high, 201), np.linspace(min(low, state), max(high, state), 201)
    mean, following = np.broadcast_arrays(*trade(0, prices, states[:, None]))
    value = np.zeros(len(states))
    for _ in range(99):
        value = ((prices - cost) * mean + np.interp(following, states, value)).max(axis=1)
    mean, following = trade(0, start, state)
    best = (start - cost) * mean + np.interp(following, states, value)
    return Shop(*one_product(start, cost, low, high), trade, float(best), np.array([state]), **rest)


def perishable(rng: np.random.Generator) -> Shop:
    """Gallego and van Ryzin (1994): exponential demand, one stock and a deadline. Their closed form bounds the
    revenue."""
    periods, scale, rate = rng.integers(30, 80), rng.uniform(10, 100), np.exp(rng.uniform(np.log(2), np.log(40)))
    share = rng.uniform(0.2, 0.9)
    sold = np.arange(round(share * rate * periods) + 1)
    best = scale * special.logsumexp(sold * np.log(rate * periods) - special.gammaln(sold + 1))
    start = scale * (1 - np.log(share)) * np.exp(rng.normal(0, 0.35))

    def trade(period: int, prices: NDArray, state: None) -> tuple[NDArray, None]:
        return rate * np.exp(1 - prices / scale), None

    return Shop(*one_product(start, 0, start / 3, start * 3), trade, best, periods=int(periods), stock=sold[-1:])


def markdown(rng: np.random.Generator) -> Shop:
    """After the Retailer game: 2,000 units, 15 weeks, and a price that only falls from 60. Against the best single
    cut."""
    weekly = max(rng.normal(91, 26), 30) * rng.gamma(1 / 0.28**2, 0.28**2, 15)

    def trade(period: Any, prices: NDArray, state: None) -> tuple[NDArray, None]:
        return weekly[period] * np.exp(np.interp(prices, [36, 48, 54, 60], np.log([2.81, 1.73, 1.31, 1]))), None

    paths = np.where(np.arange(15) < np.arange(1, 16)[:, None, None], 60, np.linspace(36, 60, 97)[:, None])
    sold = np.diff(np.minimum(trade(np.arange(15), paths, None)[0].cumsum(axis=-1), 2000), prepend=0)
    best = (paths * sold).sum(axis=-1).max()
    return Shop(*one_product(60, 0, 36, 60), trade, best, periods=15, stock=np.array([2000]), only_falls=True)


def duopoly(rng: np.random.Generator) -> Shop:
    """The logit duopoly of Calvano et al. (2020). The rival holds, best-responds, matches or undercuts, a period
    later."""
    visitors, kind, held = rng.uniform(200, 2000), rng.integers(4), rng.uniform(1.4, 2.0)

    def share(own: Any, other: Any) -> Any:
        return np.exp((2 - own) / 0.25) / (1 + np.exp((2 - own) / 0.25) + np.exp((2 - other) / 0.25))

    def trade(period: int, prices: Any, rival: Any) -> tuple[Any, Any]:
        response = 1.25 + 0.25 * special.lambertw(np.exp(3) / (1 + np.exp((2 - prices) / 0.25))).real
        return visitors * share(prices, rival), [held + 0 * prices, response, prices, np.maximum(0.95 * prices, 1.2)][
            kind
        ]

    return solved(rng.uniform(1.25, 2.3), 1, 1.05, 2.6, trade, held, shows_rival=True)


def reference(rng: np.random.Generator) -> Shop:
    """Popescu and Wu (2007): linear demand, and buyers who mind a price above the one they remember more than they
    like one below."""
    size, cost, memory = np.exp(rng.uniform(np.log(50), np.log(1000))), rng.uniform(2, 6), rng.uniform(0.3, 0.9)
    gain = rng.uniform(0.3, 1.5)
    loss, start = gain * rng.uniform(1.2, 2), cost + (10 - cost) * rng.uniform(0.25, 0.8)

    def trade(period: int, prices: Any, remembered: Any) -> tuple[Any, Any]:
        felt = np.where(prices > remembered, loss, gain) * (remembered - prices)
        return size / 10 * np.maximum(10 - prices + felt, 0), memory * remembered + (1 - memory) * prices

    return solved(start, cost, cost, 9.5, trade, start)


def watchers(rng: np.random.Generator) -> Shop:
    """Agents that buy at the lowest price of their last few quotes, or when their time is up, after PHANTOM.
    Against the best constant price, which only a cut in the very last periods can beat."""
    size, shape, cost = np.exp(rng.uniform(np.log(100), np.log(2000))), rng.uniform(2, 5), rng.uniform(0.3, 0.6)
    agents, quotes, start = rng.uniform(0.2, 0.7), rng.integers(3, 10), rng.uniform(cost + 0.1, 1.3)

    def trade(period: int, prices: NDArray, state: Any) -> tuple[NDArray, Any]:
        seen, waiting = state[0], np.r_[agents, state[1]]
        buying = waiting * ((prices < 0.99 * seen.min()) | (np.arange(quotes) == quotes - 1))
        following = np.r_[prices, seen[:-1]], (waiting - buying)[:-1]
        return size * (1 - agents + buying.sum()) * np.exp(-(prices**shape)), following

    found = optimize.minimize_scalar(lambda price: (cost - price) * np.exp(-(price**shape)), bounds=(cost, 2))
    state = np.full(quotes, start), np.full(quotes - 1, agents)
    return Shop(*one_product(start, cost, cost, 1.8), trade, -100 * size * found.fun, state)


FAMILIES = (perishable, markdown, duopoly, reference, watchers)
