"""Imputes the price in periods without a sale, for which an export has no row.

Carrying the last price forward would flatten every slow seller's demand curve, and taking the higher neighbouring price
would invent an elasticity. The price is therefore the state of a hidden Markov model: in each period it stays or is
drawn again from the series' prices, and each path through a gap is weighted by its probability of selling nothing. The
elasticity that all series share is estimated from the likelihood, with a weak prior. Imputed prices agree with that
elasticity by construction, so the result also says what share of the evidence is real.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.retail.sales.stock_outs import lumps
from phantom_market.retail.sales.table import Sales

_USUAL_SLOPE, _SLOPE_SD, _STEEPEST, _MOST_ROUNDS = -1.8, 1.5, -8.0, 8
# Sales vary a little more than Poisson counts do, so that no empty period is impossible.
_DISPERSION = 0.05


class Guess(NamedTuple):
    """price: (n,). exposure: (n,), the log of the mean demand over the prices that a row may have had, less that at
    `price`. spread: (2, n), how far below and above it, in logs, lie two prices that stand for all of those, with the
    same mean, variance and skew. flags: (k, n), the chance that each was on.

    real: (S,), the share of a series' evidence on its elasticity that is not the guess's own.
    worth: (S,), the weight which that evidence deserves, since the sizes of single sales vary too.
    """

    price: NDArray
    exposure: NDArray
    spread: NDArray
    flags: NDArray
    real: NDArray
    worth: NDArray


def with_guessed_prices(sales: Sales) -> Sales:
    """Imputes the price of each period that has no row, and adds the columns of a `Guess`."""
    units, controls = sales.rows["units"].to_numpy(), sales.rows.select("^control_.*$")
    if not (is_guessed := ~sales.is_price_known & ~np.isnan(units)).any():
        return sales
    # A promotion's flag is as hidden as its price.
    flags = [cells.name for cells in controls if cells.is_between(0, 1).all()]
    found, is_chain = guess_for(sales.series, sales.rows, units / lumps(sales.series, units)[sales.series], flags)
    added = {"exposure": found.exposure, "below": found.spread[0], "above": found.spread[1]}
    added |= {"real": found.real[sales.series], "worth": found.worth[sales.series]}
    added = {name: values.astype(np.float32) for name, values in added.items()}
    rows = sales.rows.with_columns(price=found.price, **added, **dict(zip(flags, found.flags, strict=True)))
    return sales.with_rows(rows).noting(
        f"Took {counted(int(is_guessed.sum()), f'product-{sales.noun}')} without a row as zero sales, each at its "
        f"likeliest price by those paid {'in other markets, or ' if is_chain else ''}before and after."
    )


def chain_prices(rows: pl.DataFrame) -> tuple[NDArray, NDArray]:
    """(n,): the prices, and which are known. Where markets charge alike, one's sale tells the price in all."""
    is_stated = pl.col("is_stated")
    price: pl.Expr = pl.when(is_stated).then("price")
    cells = rows.filter(is_stated).group_by("product", "period").agg(elsewhere=price.median(), spread=price.log().std())
    if (spreads := cells["spread"].drop_nulls().to_numpy()).size >= 10 and np.mean(spreads < 0.02) > 0.8:
        rows = rows.join(cells, on=["product", "period"], how="left", maintain_order="left")
        price = pl.coalesce(price, "elsewhere")
    found = rows.select(pl.coalesce(price, "price"), is_known=price.is_not_null())
    return found["price"].to_numpy(), found["is_known"].to_numpy()


def guess_for(series: NDArray, rows: pl.DataFrame, counts: NDArray, flags: list[str]) -> tuple[Guess, bool]:
    """For the rows of sales, and whether the markets charge alike. `counts` are the most sales that each can be."""
    if "is_listed" in rows.columns:
        return _guess_before_lists(series, rows, counts, flags)
    price, is_priced = chain_prices(rows)
    is_stated, own_flags = rows["is_stated"].to_numpy(), np.reshape([rows[k] for k in flags], (-1, rows.height))
    if (is_priced == is_stated).all():
        return guess(series, rows["period"].to_numpy(), price, counts, is_priced, own_flags), False
    # A chain's price is hidden only when none of its markets sells.
    product, period = rows["product"].to_numpy(), rows["period"].to_numpy()
    _, first, cell = np.unique(product.astype(np.int64) << 32 | (period - period.min()), True, True)
    sold = np.where(np.bincount(cell, ~np.isnan(counts)) > 0, np.bincount(cell, np.nan_to_num(counts)), np.nan)
    stated = np.maximum(np.bincount(cell, is_stated), 1)
    mean = np.stack([np.bincount(cell, values * is_stated) / stated for values in (np.log(price), *own_flags)])
    found = guess(product[first], period[first], np.exp(mean[0]), sold, is_priced[first], mean[1:])
    of_series = product[np.flatnonzero(np.diff(series, prepend=-1))]
    return Guess(
        np.where(is_priced, price, found.price[cell]),
        found.exposure[cell],
        found.spread[:, cell],
        np.where(is_stated, own_flags, found.flags[:, cell]),
        found.real[of_series],
        found.worth[of_series],
    ), True


def _guess_before_lists(series: NDArray, rows: pl.DataFrame, counts: NDArray, flags: list[str]) -> tuple[Guess, bool]:
    """Our own lists say what was charged, so only the shop's prices are guessed, and only from each other."""
    n_series, is_shops = series.max() + 1, ~rows["is_listed"].to_numpy()
    is_shops &= (np.bincount(series, is_shops & rows["is_stated"].to_numpy()) > 0)[series]
    price, exposure, spread = rows["price"].to_numpy().copy(), np.zeros(rows.height), np.zeros((2, rows.height))
    own_flags, (real, worth) = np.reshape([rows[k] for k in flags], (-1, rows.height)), np.ones((2, n_series))
    is_chain = False
    if (is_shops & ~rows["is_stated"].to_numpy()).any():
        present, renumbered = np.unique(series[is_shops], return_inverse=True)
        found, is_chain = guess_for(renumbered, rows.filter(is_shops).drop("is_listed"), counts[is_shops], flags)
        price[is_shops], exposure[is_shops], spread[:, is_shops], own_flags[:, is_shops] = found[:4]

        def squares(among: NDArray) -> NDArray:
            n, total, squared = (np.bincount(series, among * np.log(price) ** power) for power in range(3))
            return np.maximum(squared - total**2 / np.maximum(n, 1), 0.0) + 1e-9

        guessed_share = (squares(is_shops) / squares(np.ones(len(price))))[present].clip(0, 1)
        real[present], worth[present] = (1 - guessed_share * (1 - share) for share in (found.real, found.worth))
    return Guess(price, exposure, spread, own_flags, real, worth), is_chain


def guess(
    series: NDArray, period: NDArray, price: NDArray, sales: NDArray, is_stated: NDArray, flags: NDArray
) -> Guess:
    """Rows (n,) are in order of series and time. `sales` are NaN where unknown, and every series has a stated row."""
    model, slope = _Hidden(series, period, np.log(price), sales, is_stated), _USUAL_SLOPE
    for done in range(_MOST_ROUNDS):
        mix = model.mix(slope)
        score, information = model.evidence(mix, slope)
        if done < 2:  # How far the guess follows the slope that it was made for.
            followed = model.evidence(model.mix(slope + 0.05), slope)[0] - score
            real = (1 - followed / (0.05 * information + 1e-12)).clip(0.1, 1.0)
            worth = (real * information + 1e-12) / (real * information + model.noise_of_sizes(mix) + 1e-12)
        # Series differ in their slopes by about 1, so that none has much more say than that allows.
        say = worth / (1 + worth * real * information)
        step = (say @ score + (_USUAL_SLOPE - slope) / _SLOPE_SD**2) / (say @ (real * information) + _SLOPE_SD**-2)
        if abs(step := np.clip(slope + np.clip(step, -2, 2), _STEEPEST, 0) - slope) < 0.01:
            break
        slope += step
    guessed, exposure, flags = price.copy(), np.zeros(len(price)), flags.astype(float)
    x, gap, rows = model.mean(mix, model.x), model.gap_of_row, ~is_stated
    guessed[rows] = np.exp(model.centre[model.gap_series] + x).round(10)[gap]
    rate = mix.weight / (1 - _DISPERSION * mix.weight)
    exposure[rows] = (np.log(rate / mix.level[model.gap_series]) - mix.slope * x).clip(-1, 0)[gap]
    squares, cubes = (model.mean(mix, model.x**power) for power in (2, 3))
    variance, spread = np.maximum(squares - x**2, 0.0), np.zeros((2, len(price)), np.float32)
    lean = ((cubes - 3 * x * variance - x**3) / (2 * variance + 1e-9)).clip(-1, 1) * (variance > 1e-8)
    spread[:, rows] = ((np.sqrt(lean**2 + variance) + lean * [[-1], [1]]) * (variance > 1e-8))[:, gap]
    for flag in flags:
        flag[rows] = model.mean(mix, flag[is_stated])[gap]
    return Guess(guessed, exposure, spread, flags, real, worth)


def _weight(rate: NDArray) -> NDArray:
    """What a period with this rate of sales says of it."""
    return rate / (1 + _DISPERSION * rate)


class _Mix(NamedTuple):
    """The prices of each gap, for one `slope`. level: (S,), the rate of sales at a series' central price.

    weight: (gaps,), of one of its periods. shares: (3, gaps), the parts of that at the price before, at other prices,
    and at the price after. others: (stated,), each row's share of its series' other prices.
    """

    slope: float
    level: NDArray
    weight: NDArray
    shares: NDArray
    others: NDArray


class _Hidden:
    """The stated rows, whose log prices `x` count from their series' `centre`, and the gaps between them."""

    def __init__(self, series: NDArray, period: NDArray, log_price: NDArray, sales: NDArray, is_stated: NDArray):
        is_known, self.n_series = ~np.isnan(sales), series.max() + 1
        self.series, self.is_known = series[is_stated], is_known[is_stated]
        self.centre = self.total(log_price[is_stated]) / np.maximum(self.total(np.ones(len(self.series))), 1)
        self.x = (log_price[is_stated] - self.centre[self.series]).round(10)
        self.lasting = self._lasting(period[is_stated])

        begins = ~is_stated & (np.roll(is_stated, 1) | (np.diff(series, prepend=-1) != 0))
        self.gap_of_row, self.gap_series = (np.cumsum(begins) - 1)[~is_stated], series[begins]
        self.length, self.zeros = (np.bincount(self.gap_of_row, w) for w in (None, is_known[~is_stated]))
        before = (np.cumsum(is_stated) - 1)[begins]
        self.ends = np.stack([before, before + 1]).clip(0, len(self.series) - 1)
        self.has_end = (self.series[self.ends] == self.gap_series) & (self.ends == [before, before + 1])
        self.same_price = np.unique(self.series + 1j * self.x, return_inverse=True)[1]

        # The share of empty periods gives the rate of sales, whatever the size of each.
        sales, periods = np.nan_to_num(sales), np.maximum(np.bincount(series, is_known), 1)
        empty, mean = np.bincount(series, is_known & (sales == 0)) / periods, np.bincount(series, sales) / periods
        rate = np.expm1(-_DISPERSION * np.log(np.maximum(empty, 1e-9))) / _DISPERSION
        self.level = np.where(empty > 0.08, np.minimum(rate, mean), mean) + 1e-6
        self.sales = sales[is_stated] * (self.level / (mean + 1e-6))[self.series]
        # Only series whose price moved have anything to weigh.
        moving = np.flatnonzero(self.total(self.x**2)[self.gap_series] > 0)
        self.longest_first = moving[np.argsort(-self.length[moving], kind="stable")]

    def total(self, values: NDArray) -> NDArray:
        return np.bincount(self.series, values, self.n_series)

    def over_gaps(self, values: NDArray) -> NDArray:
        return np.bincount(self.gap_series, self.zeros * values, self.n_series)

    def _lasting(self, period: NDArray) -> float:
        """The chance that a price lasts another period, from how alike those of neighbouring sales are."""
        variance = self.total(self.x**2) / np.maximum(self.total(np.ones(len(self.x))) - 1, 1)
        pairs = np.flatnonzero(np.diff(self.series) == 0)
        apart = np.diff(period)[pairs].clip(1)
        found, unrelated = (
            np.bincount(apart, values / apart)
            for values in (np.diff(self.x)[pairs] ** 2, 2 * variance[self.series[pairs]])
        )
        chances = 1 - np.geomspace(1, 0.002, 150)
        expected = (1 - chances[:, None] ** np.arange(len(found))) @ unrelated
        return float(chances[np.argmin(np.abs(expected - found.sum()))])

    def mix(self, slope: float) -> _Mix:
        shape, level, sold = np.exp((slope * self.x).clip(-10, 10)), self.level, self.total(self.sales)
        for _ in range(3):
            mix = self._mix_at(slope, level, shape * level[self.series])
            expected = self.total(self.is_known * shape * level[self.series])
            expected += self.over_gaps(mix.weight / (1 - _DISPERSION * mix.weight))
            level = level * (sold + 1e-6) / (expected + 1e-6)
        return mix

    def _mix_at(self, slope: float, level: NDArray, rate: NDArray) -> _Mix:
        kept, log_empty = self.lasting, -np.log1p(_DISPERSION * np.minimum(rate, 8.0)) / _DISPERSION
        # A price at which little sells is seen less often than it was charged.
        empty, drawn = np.exp(log_empty), (self.is_known + 1e-9) / -np.expm1(log_empty)
        drawn /= self.total(drawn)[self.series]
        entering, unseen = self.total(drawn * empty), self.total(drawn * empty * (1 - kept) / (1 - kept * empty))
        staying = 1 - (1 - kept) * entering * (1 - unseen) / (unseen + 1e-300)
        others = drawn * empty / (1 - kept * empty) ** 2
        others /= self.total(others)[self.series]

        gaps, periods = self.longest_first, np.tile([[0.0], [1.0], [0.0]], len(self.length))
        ends, has_end, own = self.ends[:, gaps], self.has_end[:, gaps], self.gap_series[gaps]
        is_same = has_end.all(axis=0) & (self.x[ends[0]] == self.x[ends[1]])
        unchanged = is_same * kept / np.bincount(self.same_price, drawn)[self.same_price[ends[1]]]
        chances = np.stack([empty[ends[0]], entering[own], empty[ends[1]]])
        periods[:, gaps] = _shares_of_gaps(self.length[gaps], kept, chances, staying[own], has_end, unchanged)

        weight, others = _weight(rate), others * _weight(rate)
        elsewhere = self.total(others)
        parts = periods * np.stack([weight[self.ends[0]], elsewhere[self.gap_series], weight[self.ends[1]]])
        return _Mix(slope, level, parts.sum(axis=0), parts / parts.sum(axis=0), others / elsewhere[self.series])

    def mean(self, mix: _Mix, values: NDArray) -> NDArray:
        """(gaps,): of some `values` of the stated rows, with each price weighed by what it would have sold."""
        elsewhere = self.total(mix.others * values)[self.gap_series]
        return (mix.shares * np.stack([values[self.ends[0]], elsewhere, values[self.ends[1]]])).sum(axis=0)

    def evidence(self, mix: _Mix, slope: float) -> tuple[NDArray, NDArray]:
        """(S,): the score and the information for `slope`, as a fit finds them that takes the mix's prices as known."""
        x, rate = self.mean(mix, self.x), mix.level[self.series] * np.exp((slope * self.x).clip(-10, 10))
        weight, in_gap = self.is_known * _weight(rate), mix.weight * np.exp((slope - mix.slope) * x)
        residual = weight * (np.minimum(self.sales, 3 + 5 * rate) / rate - 1)
        middle = (self.total(weight * self.x) + self.over_gaps(in_gap * x)) / (
            self.total(weight) + self.over_gaps(in_gap) + 1e-12
        )
        stated, x = self.x - middle[self.series], x - middle[self.gap_series]
        score = self.total(residual * stated) - self.over_gaps(in_gap * x)
        return score, self.total(weight * stated**2) + self.over_gaps(in_gap * x**2)

    def noise_of_sizes(self, mix: _Mix) -> NDArray:
        """(S,): what the varying sizes of sales add to the variance of the score, as the slowest periods show it."""
        rate = mix.level[self.series] * np.exp((mix.slope * self.x).clip(-10, 10))
        buyers, telling = rate / -np.expm1(-rate), (self.sales > 0) * np.exp(-rate) * (self.x != 0)
        excess = telling @ (np.minimum(self.sales - buyers, 5) ** 2 - buyers * (1 + rate - buyers))
        return max(excess / (telling @ buyers + 5), 0.0) * self.total(telling * buyers * self.x**2)


def _shares_of_gaps(
    length: NDArray, kept: float, empty: NDArray, staying: NDArray, has_end: NDArray, unchanged: NDArray
) -> NDArray:
    """(3, gaps): the expected share of each gap's periods at the price before it, at others, and at the price after.

    It is the forward pass of a hidden Markov chain through those three states, longest gap first. `empty` (3, gaps) is
    the chance of selling nothing on entering each, `staying` that of another empty period among the other prices, and
    `unchanged` the odds for a price that is the same at both ends having lasted throughout.
    """
    # For each state: the weight of the paths that are in it, and that times their periods in the first and the last.
    paths = np.zeros((3, 3, len(length)))
    paths[0, 0] = 1.0
    lasts = kept * empty[0] * has_end[0], staying, kept * empty[2]
    enters = (1 - kept) * empty[1], (1 - kept) * empty[2] * has_end[1]
    for n in np.searchsorted(-length, -np.arange(length.max(initial=0))):
        before, other, after = now = paths[:, :, :n]
        after[:] = lasts[2][:n] * after + enters[1][:n] * (before + other)
        other[:] = lasts[1][:n] * other + enters[0][:n] * before
        before *= lasts[0][:n]
        before[1] += before[0]
        after[2] += after[0]
        now /= now[:, 0].sum(axis=0)
    leaving = np.where(has_end[1], 1 - kept, 1.0)
    whole, first, last = (leaving + unchanged) * paths[0] + leaving * paths[1] + kept * paths[2]
    return np.stack([first / whole, np.maximum(length - (first + last) / whole, 0.0), last / whole]) / length
