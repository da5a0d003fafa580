"""Finds whether each series is on sale today, its level of demand, and the prices that can be charged."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.influences import LASTING
from phantom_market.retail.demand.model import BASE, BIAS, CONTROLS
from phantom_market.retail.plan.history import History
from phantom_market.retail.sales.zeros import log_chance_of_silence

_RECENT = 4
_WITHOUT_CENTS = {"JPY", "KRW", "VND", "CLP", "ISK", "PYG", "UGX", "XAF", "XOF", "IDR", "HUF", "\u20a9", "\u20ab"}


def is_on_sale(history: History) -> NDArray:
    """bool (S,): whether a series sold recently, judged by how often it usually sells, or has yet to sell."""
    fitted = history.fitted
    if not (calendar := fitted.sales.calendar):
        return np.ones(fitted.series.height, bool)
    panel, has_sold = fitted.panel, fitted.sales.rows["has_sold"].to_numpy()
    last_row = history.last(history.rows)
    last = np.where((sale := history.last(has_sold)) >= 0, sale, last_row)
    silent, sold = panel.period.max() - panel.period[last], panel.total(has_sold)
    so_far = panel.total(np.arange(len(has_sold)) <= last[panel.series])
    is_chance = log_chance_of_silence(silent, np.maximum(sold, 1), so_far + silent) > np.log(0.001)
    # Its rows end early where the reader found it withdrawn, or where the file stops stating its zeros.
    has_rows = (panel.period.max() - panel.period[last_row]) <= np.maximum(so_far / np.maximum(sold, 1) * 3, 2)
    grace = max(2.0, 14 / calendar.days) if calendar.days < 28 else 1
    if not (found := (silent <= grace) | (is_chance & has_rows)).any():
        (since,) = calendar.label(fitted.sales.rows["period"].to_numpy()[has_sold].max(keepdims=True))
        raise InputError(
            f"Nothing was sold in the last {counted(int(silent.min()), calendar.noun)} of the file, after the "
            f"{calendar.noun} of {since}, so no product seems to be on sale. If the shop was closed then, or those "
            "rows are placeholders, delete them. Otherwise export newer sales."
        )
    return found


def recent_periods(fitted: Fitted) -> NDArray:
    """The places in the clock of the last few periods whose sales are evidence. Days come in whole weeks."""
    known = np.flatnonzero(np.bincount(fitted.panel.period, ~np.isnan(fitted.panel.units) & ~fitted.sales.is_campaign))
    return known[-(7 if fitted.sales.noun == "day" else _RECENT) :]


def level_now(history: History) -> NDArray:
    """(S,): mean units at the median prices, without a promotion, at the level of the last few periods.

    What the fit puts down to a bias at the last price is counted in, since it is there whatever its cause.
    """
    fitted = history.fitted
    panel, fit, last = fitted.panel, fitted.fit, history.last(history.rows)
    log_level = fit.parameters[:, BASE] + fit.own_level[last] + panel.season[last]
    log_level += np.log(np.exp(fit.shared_level[recent_periods(fitted)]).mean())
    log_level += fit.parameters[:, BIAS] * fit.price_terms(panel).biased[history.last_regular]
    for k in history.promotions:
        usual = history.control(k)[last] - panel.controls[k, last] * fitted.control_scales[k]
        log_level -= fitted.effects[:, k] * usual
    n_own = len(fitted.control_scales)
    lasting = [n_own + k for k, name in enumerate(fitted.influences) if name in LASTING]
    for k in [n_own - 1, *lasting] if fitted.sales.has_competitor else lasting:
        log_level += fit.parameters[:, CONTROLS + k] * panel.controls[k, last]
    return np.exp(log_level)


def chargeable(history: History, stated: NDArray | float = np.nan) -> tuple[NDArray, NDArray]:
    """(S,): today's prices, and the step between those that can be charged.

    That is a cent; a whole unit in a currency without cents; and finer for a price per litre or per ounce. A price
    that is `stated` (S,), and not NaN, goes before the one that the sales suggest.
    """
    fitted, prices = history.fitted, np.where(np.isnan(stated), history.regular_price, stated)
    sales, market = fitted.sales, fitted["market"]
    is_stated, asked = sales.is_stated, sales.column("asked", 0.0)

    def of_market(values: NDArray) -> NDArray:
        return (np.bincount(market, values) / np.bincount(market))[market]

    def is_in_steps(step: float) -> NDArray:
        off_grid = is_stated & (np.abs(asked / step - np.round(asked / step)) > 1e-6)
        share = fitted.panel.total(off_grid) / np.maximum(fitted.panel.total(is_stated), 1)
        # Among goods that are priced by the piece, there may be one that is priced by the gram.
        return (of_market(share) < 0.02) & ((share < 0.5) | (prices > 20 * step))

    is_large = of_market(prices >= 50)
    has_no_cents = bool(_WITHOUT_CENTS.intersection(sales.currencies)) & (len(sales.currencies) == 1)
    is_whole = has_no_cents | (is_large == 1) | ((is_large > 0.5) & (not sales.currencies or len(sales.currencies) > 1))
    is_whole &= is_in_steps(1) if sales.takes_whole_money is None else sales.takes_whole_money[market]
    is_mean = "revenue" in sales.columns
    is_cents = (prices >= 1) | ((prices >= 0.2) & (is_mean | np.isclose(prices, prices.round(2), rtol=1e-9)))
    cases = is_whole & (prices >= 1), is_in_steps(0.01), is_in_steps(0.001) & (prices < 10) & (not is_mean), is_cents
    ticks = np.select(cases, (1.0, 0.01, 0.001, 0.01), 10.0 ** (np.floor(np.log10(prices)) - 3))
    # Takings over units, or a mean over several tills, is no price that was ever charged.
    is_rounded = (is_mean | (ticks >= 0.001)) & np.isnan(stated)
    return np.where(is_rounded, (np.round(prices / ticks).clip(1) * ticks).round(12), prices), ticks
