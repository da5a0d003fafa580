"""Observation version 2 estimates how profit responds to price from the shop's own records, in NumPy or JAX.

Sales and conversion rates differ from shop to shop, so the main features come from estimates of elasticity instead.
These are regressions of demand on log price, each less its moving average, in which older steps get exponentially less
weight. Only prices, costs and units are needed, and NaN marks what was not recorded.

Arrays have axes for 2 signals (sales, and conversion where visits are recorded), 2 speeds of forgetting, and P
products. For a batch of shops, the batch axes go before P, and are the whole shape of what is otherwise a scalar.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.knowledge import Catalogue, News, Traffic, without_sold_out
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import Settings

# What the moving averages keep of their past at each record, and what the regressions' sums keep.
_AVERAGES_KEEP, _SUMS_KEEP = np.array([[0.45, 0.85], [0.96, 0.99]], np.float32)
# Variance of log demand beyond Poisson's. Dividing by visits takes out seasons and shocks.
_OVERDISPERSION = np.array([[0.03], [0.004]], np.float32)
# The prior on the profit gradient is that today's price is best, give or take this.
_PRIOR_SD = 0.6


class Averages(NamedTuple):
    """Fading sums over a product's records, each (2, 2, P).

    offset: of log(price now / price then). exposure: of 1, or of visits. interest: of units, as clicks predict them.
    """

    count: Array
    offset: Array
    units: Array
    exposure: Array
    interest: Array


class Regression(NamedTuple):
    """Fading, weighted sums of x x and x y, where x is the log price's surprise and y the log demand's."""

    xx: Array
    xy: Array


class Records(NamedTuple):
    """The running sums behind an observation.

    own, relative: (2, 2, P), each product alone and against the shop's mean. total: (2, 2, 1), the shop's.
    own_offset (2, P), total_offset (2, 1): the sales' `xx`, times log(price now / price then).
    surprise: (2, P), the last y of sales. noise: (), the mean square of the shop's.
    sold, sold_offset: (P,), fading units, and the same times log(price now / price then).
    drought: (P,), records since a sale. steps: (), those with any record.
    """

    listed: Array
    eta_ux: Array
    averages: Averages
    own: Regression
    relative: Regression
    total: Regression
    own_offset: Array
    total_offset: Array
    surprise: Array
    noise: Array
    sold: Array
    sold_offset: Array
    drought: Array
    last_move: Array
    start_offset: Array
    steps: Array

    @property
    def sales(self) -> Records:
        return self

    @property
    def has_stock(self) -> Array:
        """bool (P,): the products whose stock is known to be limited. This version knows of none."""
        return namespace(self.listed).zeros(self.listed.shape, bool)

    def without_following(self) -> Records:
        """This version knows of no competitor."""
        return self


def start_records(
    listed: Array,
    eta_ux: Array,
    news: News | None = None,
    catalogue: Catalogue | None = None,
    prices: Array = None,
    seed: Array = 0,
) -> Records:
    """`listed`: bool (P,), the products that the shop sells."""
    xp, n, shops = namespace(listed, eta_ux), listed.shape, listed.shape[:-1]
    shapes = (2, 2, *n), (2, 2, *shops, 1), (2, *n), n, shops
    each, shop, by_speed, flat, one = (xp.zeros(shape, np.float32) for shape in shapes)
    sums = Regression(each, each), Regression(each, each), Regression(shop, shop)
    rest: Any = *sums, by_speed, shop[0], by_speed, one, *[flat] * 5, one
    return Records(listed, one + eta_ux, Averages(*[each] * 5), *rest)


def add_step(
    settings: Settings,
    records: Records,
    traffic: Traffic,
    prices: Array,
    previous: Array,
    news: News | None = None,
    cost: Array = None,
) -> Records:
    """The records after a step at `prices` (P,), whoever chose them."""
    if news is not None:
        traffic = without_sold_out(traffic, news.sold_out)
    xp, old = namespace(prices, traffic.units), records.averages
    averages_keep, sums_keep, overdispersion = (
        constant.reshape(*constant.shape, *[1] * prices.ndim)
        for constant in (_AVERAGES_KEEP, _SUMS_KEEP, _OVERDISPERSION)
    )
    move = xp.log(prices / previous)
    is_kept = ~xp.isnan(traffic.units) & records.listed
    has_visits, has_clicks = (
        is_kept & ~xp.isnan(traffic.visits),
        is_kept & ~xp.isnan(traffic.visits) & ~xp.isnan(traffic.weight),
    )
    units, visits, weight = (
        xp.where(known, column, 0.0)
        for known, column in ((is_kept, traffic.units), (has_visits, traffic.visits), (has_clicks, traffic.weight))
    )
    (_, idle, _, _), (_, keen, buy, _) = visitor_outcomes(settings.as_believed).means[:2].tolist()
    interest = xp.where(has_clicks, (weight - idle * visits) * (buy / max(keen - idle, 1e-3)), units)
    known = xp.stack([is_kept, has_visits])[:, None].astype(np.float32)
    exposure = xp.stack([xp.ones_like(visits), visits])[:, None]

    offset = old.offset + move * old.count
    x = offset / xp.maximum(old.count, 1.0)
    scale = exposure / xp.maximum(old.exposure, 0.5)
    expected = old.units * scale
    excess = units - expected
    # Clicks say more than units do where many visitors are willing, and less where few are.
    trust = xp.stack(
        [0 * units, xp.minimum(2 * old.units[1, 1] / (old.units[1, 1] + 0.135 * buy * old.exposure[1, 1] + 1e-6), 1.2)]
    )[:, None]
    excess += trust * (interest - old.interest * scale - excess)
    # A young average is as noisy as the record that it is held against.
    sure = known * xp.minimum(old.exposure, 1.0) * old.count / (old.count + 0.5)
    level, excess = sure * 0.5 * (units + expected), sure * excess

    def over_shop(values: Array) -> Array:
        return values.sum(axis=-1, keepdims=True)

    shop_level, shares = over_shop(level), sure * (old.units[:, 1:] + 0.01)
    shares = shares / (over_shop(shares) + 1e-9)
    shop_x, shop_y = over_shop(shares * x), over_shop(excess) / (shop_level + 0.05)
    # Visits far from the usual are a wave of agents, which says nothing about price.
    usual = over_shop(known * old.exposure / xp.maximum(old.count, 1.0))
    crowding = 2 * (over_shop(known * exposure) - usual) / (over_shop(known * exposure) + usual + 10)
    beyond_poisson = overdispersion + crowding**4

    def added(
        sums: Regression, kept: Array, x: Array, excess: Array, level: Array, noise: Array
    ) -> tuple[Regression, Array]:
        damping = 1 / (1 + noise * level)
        information = x * x * level * damping
        return Regression(kept * sums.xx + information, kept * sums.xy + x * excess * damping), information

    kept = 1 - known * (1 - sums_keep)
    shop_kept = kept.min(axis=-1, keepdims=True)
    own, gained = added(records.own, kept, x, excess, level, beyond_poisson)
    relative, _ = added(records.relative, kept, x - shop_x, excess - level * shop_y, level, 0.6 * overdispersion)
    total, shop_gained = added(records.total, shop_kept, shop_x, over_shop(excess), shop_level, 0.6 * beyond_poisson)
    fading, fades = 1 - known * (1 - averages_keep), xp.where(is_kept, 0.97, 1.0)
    is_step, weights = is_kept.any(axis=-1), shares_of(records)
    return records._replace(
        averages=Averages(
            fading * old.count + known,
            fading * offset,
            *(fading * sums + known * new for sums, new in zip(old[2:], (units, exposure, interest), strict=True)),
        ),
        own=own,
        relative=relative,
        total=total,
        # Evidence lies midway between a price and the average that it was held against.
        own_offset=kept[0] * (records.own_offset + move * records.own.xx[0]) + 0.5 * (gained * x)[0],
        total_offset=shop_kept[0] * (records.total_offset + over_shop(weights * move) * records.total.xx[0])
        + 0.5 * (shop_gained * shop_x)[0],
        surprise=(excess / (level + 1))[0],
        noise=records.noise + is_step * 0.1 * (shop_y[0, 0, ..., 0] ** 2 - records.noise),
        sold=fades * records.sold + units,
        sold_offset=fades * (records.sold_offset + move * records.sold),
        drought=(records.drought + is_kept) * xp.exp(-3 * units),
        last_move=move,
        start_offset=xp.where(records.steps[..., None] > 0, records.start_offset + move, 0.0),
        steps=records.steps + is_step,
    )


def recent_units(records: Records) -> Array:
    """(P,): the recent units a step."""
    return records.averages.units[0, 1] / namespace(records.sold).maximum(records.averages.count[0, 1], 1.0)


def shares_of(records: Records, prices: Array = 1.0) -> Array:
    """(P,): each product's share of the units, or with `prices` of the revenue. They are equal before any sale."""
    amounts = records.listed * (recent_units(records) + 0.05) * prices
    return amounts / amounts.sum(axis=-1, keepdims=True)


def observe(
    settings: Settings,
    catalogue: Catalogue,
    prices: Array,
    records: Records,
    elapsed: Array = None,
    time: int | None = None,
) -> Array:
    """float32 (size,), in the order of `layout.py`. It has no clock, so `elapsed` and `time` are not used."""
    xp = namespace(prices, records.sold)
    parts = (xp.moveaxis(part, 0, -1) for part in features(catalogue, prices, records))
    return xp.concatenate([part.reshape(*prices.shape[:-1], -1) for part in parts], axis=-1).astype(np.float32)


def squashed(x: Array, limit: float = 2.0) -> Array:
    return x / namespace(x).sqrt(1 + (x / limit) ** 2)


def margin_at(catalogue: Catalogue, prices: Array) -> Array:
    """(P,): as a share of the price, and no lower than -1."""
    return namespace(prices, catalogue.unit_cost).maximum(1 - catalogue.unit_cost / prices, -1.0)


def features(catalogue: Catalogue, prices: Array, records: Records) -> tuple[Array, Array]:
    """The products' (F, P) and the shop's (G, 1)."""
    xp, averages, listed = namespace(prices, records.sold), records.averages, records.listed

    def estimate(sums: Regression, margin: Array, pooled: bool = False) -> list[Array]:
        """The profit gradient 1 + margin * elasticity, and the share of it that is evidence and not prior."""
        precision = _PRIOR_SD**2 / (margin**2 + 0.003)
        lean, evidence = precision * (sums.xx + margin * sums.xy), precision * sums.xx
        if pooled:
            lean, evidence = lean.sum(axis=-1, keepdims=True), evidence.sum(axis=-1, keepdims=True)
        found = squashed(2 * lean / (evidence + 1)), evidence / (evidence + 3)
        return [values.reshape(4, *lean.shape[2:]) for values in found]

    below, above = xp.log(prices / catalogue.price_low), xp.log(catalogue.price_high / prices)
    margin, units = margin_at(catalogue, prices), recent_units(records)
    shares, n_listed = shares_of(records, prices), listed.sum(axis=-1, keepdims=True)
    visits, interest = averages.exposure[1, 0], averages.interest[1, 0]
    offsets = averages.offset[0] / xp.maximum(averages.count[0], 1.0)
    described = [
        xp.stack(
            [
                *(xp.tanh(3 * room) for room in (below, above)),
                margin,
                squashed(shares * n_listed - 1),
                0.3 * xp.log(units + 0.1),
                records.drought / (records.drought + 4),
                squashed(8 * records.last_move),
                *squashed(8 * offsets),
                squashed(3 * records.start_offset),
                squashed(5 * records.sold_offset / (records.sold + 0.5)),
                *(2 * records.surprise),
                squashed(15 * interest / (visits + 5)),
            ]
        ),
        *estimate(records.own, margin),
        *estimate(records.relative, margin),
        squashed(6 * records.own_offset / (records.own.xx[0] + 0.05)),
    ]
    # Masks need the first three whether or not a product is sold.
    placed = xp.stack([listed * (0.5 + 0.5 * shares * n_listed), below / (below + above), below + above])
    products = xp.concatenate([placed, listed * xp.concatenate(described)])

    shop_margin = xp.sum(shares * margin, axis=-1, keepdims=True)
    shop = [
        xp.stack(
            [
                *(xp.exp(-records.steps / span) for span in (4, 30)),
                xp.tanh(2 * records.eta_ux),
                1 / n_listed[..., 0],
                (visits > 0).any(axis=-1),
                (averages.interest[1, 0] != averages.units[1, 0]).any(axis=-1),
                shop_margin[..., 0],
                0.3 * xp.log(units.sum(axis=-1) + 0.1),
                squashed(15 * interest.sum(axis=-1) / (visits.sum(axis=-1) + 5)),
                squashed(3 * xp.sqrt(records.noise + 1e-4)),
                2 * xp.sum(shares * records.surprise[0], axis=-1),
            ]
        )[..., None],
        *estimate(records.total, shop_margin),
        *estimate(records.own, margin, pooled=True),
        squashed(6 * records.total_offset / (records.total.xx[0] + 0.05)),
    ]
    return products, xp.concatenate(shop)
