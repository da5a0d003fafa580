"""Next prices for every product on sale: the policy's moves, held to the rules, with what the fit says of each."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.advice.history import History, limits_of
from phantom_market.advice.outlook import Outlook
from phantom_market.core.console import counted
from phantom_market.fitting.demand import BASE
from phantom_market.fitting.fitted import Fitted
from phantom_market.pricing.limits import obey
from phantom_market.pricing.plain_policy import PlainPolicy
from phantom_market.pricing.rule_book import RuleBook

# The largest move on weak evidence, or where the fit expects no gain.
CAUTIOUS = 0.03
_FEW_PERIODS, _FEW_SALES, _RECENT = 8, 30, 4
# The rules that can push a price further than the policy wanted.
_FORCING = ("floor", "ceiling", "min_margin", "cost", "below", "chain")


@dataclasses.dataclass(frozen=True)
class PriceList:
    """table: what is written, with one row for each of the outlook's series. doubts: what to distrust."""

    table: pl.DataFrame
    history: History
    outlook: Outlook
    doubts: list[str]


def price_list(fitted: Fitted, policy: PlainPolicy, book: RuleBook, objective: str) -> PriceList:
    history = History(fitted, np.ones(fitted.sales.rows.height, bool))
    series = np.flatnonzero(_is_on_sale(history))
    price, cost = history.regular_price[series], history.regular_cost[series]
    limits = limits_of(book, fitted.sales, fitted["product"][series], fitted["market"][series])
    # A product without a cost holds its price, and is shown to the policy with the usual margin.
    is_priced = np.full(len(series), True) if objective == "revenue" else ~np.isnan(cost)
    counted_cost = 0 * price if objective == "revenue" else np.where(is_priced, cost, price * _usual(cost / price))
    # The usual bounds give way to any rule that names a price.
    low = np.where(np.isnan(limits.floor), np.fmin(price / 2, np.fmin(limits.ceiling, limits.fixed)), limits.floor)
    high = np.where(np.isnan(limits.ceiling), np.fmax(price * 2, np.fmax(limits.floor, limits.fixed)), limits.ceiling)
    factors = history.played(policy, series, book.general["eta_ux"]).factors(low, high, counted_cost)

    outlook = Outlook(fitted, series, _level_now(history)[series])
    weakness = _weakness(history)[series]
    units, ticks = outlook.units(price), _ticks(history)[series]

    def moves(is_test: NDArray) -> tuple[NDArray, NDArray, list[str], NDArray]:
        """The prices wanted, those that the rules allow, the rules that bound them, and what each move gains."""
        reach = np.select([~is_priced, is_test], [0.0, CAUTIOUS], np.inf)
        wanted = price * factors.clip(1 - reach, 1 + reach)
        allowed, rule = obey(limits, wanted, price, cost, (low, high), ticks, units * price + 1e-12)
        # A move's worth is what its shelf would lose without it, since buyers go to and from the other products.
        gain = np.subtract(*(outlook.alone(allowed, own, counted_cost)[1] for own in (allowed, price)))
        return wanted, allowed, rule, gain

    is_test = weakness != ""
    while True:  # Shortening one move can take the gain out of another.
        wanted, new_price, rule, gain = moves(is_test)
        if not (more := ~is_test & (gain < 0)).any():
            break
        is_test |= more

    new_units, shares = outlook.units(new_price), outlook.weight * outlook.on_curve(price)
    elasticity, interval = fitted.elasticities(price, shares / outlook.over_shelf(shares), series)
    is_sure = np.ptp(interval, axis=1) < -0.7 * elasticity
    own_gain = outlook.alone(price, new_price, counted_cost)[0] * (new_price - counted_cost) - units * (
        price - counted_cost
    )
    move, way = np.sign(new_price - price), np.where(new_price > price, "rise", "cut")
    margin = "margin" if objective == "profit" else "price"
    reasons: list[tuple[NDArray, Any]] = [
        (np.strings.startswith(rule, "conflict"), "kept: its rules cannot all hold"),
        (np.equal(rule, "fixed"), "fixed by a rule"),
        (
            (move != 0) & ((move != np.sign(wanted - price)) | ((gain < 0) & np.isin(rule, _FORCING))),
            way + " to meet a rule",
        ),
        (~is_priced, "kept: its cost is not known"),
        ((move == 0) & np.not_equal(rule, ""), "kept by a rule"),
        (move == 0, "kept: no better price in sight"),
        (weakness != "", "cautious test " + way + ": " + weakness),
        ((gain < 0) & (own_gain > 0), "test " + way + ": it gains only what other products lose"),
        (gain < 0, "test " + way + ", to learn: no gain is expected"),
        ((move > 0) & (own_gain < 0), "expected gain: its lost buyers take other products"),
        (move > 0, f"expected gain: the higher {margin} outweighs lost sales"),
        (move < 0, f"expected gain: more sales outweigh the lower {margin}"),
    ]
    table = pl.DataFrame(
        {
            "market": pl.Series(fitted.sales.markets).gather(fitted["market"][series]),
            "product": pl.Series(fitted.sales.products).gather(fitted["product"][series]),
            "price": price,
            "new_price": new_price,
            "change": (new_price / price - 1).round(6),
            "elasticity": elasticity.round(3),
            "elasticity_low": interval[:, 0].round(3),
            "elasticity_high": interval[:, 1].round(3),
            "unit_cost": cost,
            "units": units,
            "new_units": new_units,
            "profit": units * (price - cost),
            "new_profit": new_units * (new_price - cost),
            "revenue": units * price,
            "new_revenue": new_units * new_price,
            "evidence": np.where(weakness != "", "weak", np.where(is_sure, "strong", "moderate")),
            "reason": np.select([case for case, _ in reasons], [words for _, words in reasons], ""),
            "rule": rule,
        },
        nan_to_null=True,
    ).with_columns(pl.col("^(new_)?(units|profit|revenue)$", "unit_cost").round_sig_figs(6))
    return PriceList(table, history, outlook, _doubts(history, series, table, is_priced))


def _usual(values: NDArray) -> float:
    return float(np.median(known)) if (known := values[~np.isnan(values)]).size else 0.0


def _is_on_sale(history: History) -> NDArray:
    """bool (S,): whether a series has sold lately, for one that sells as often as it does, or has yet to sell."""
    fitted = history.fitted
    if not fitted.sales.calendar:
        return np.ones(fitted.series.height, bool)
    panel, has_sold = fitted.panel, fitted.sales.rows["has_sold"].to_numpy()
    last = np.where((sale := history.last(has_sold)) >= 0, sale, history.last(history.rows))
    so_far = np.arange(len(has_sold)) <= last[panel.series]
    silent, empty_share = (
        panel.period.max() - panel.period[last],
        (panel.total(so_far & ~has_sold) + 0.5) / (panel.total(so_far) + 2),
    )
    grace = max(2.0, 14 / fitted.sales.calendar.days) if fitted.sales.calendar.days < 28 else 1
    return (silent <= grace) | (silent * np.log(empty_share) > np.log(0.002))


def _level_now(history: History) -> NDArray:
    """(S,): mean units at the median prices, without a promotion, at the level of the last few periods."""
    fitted = history.fitted
    panel, fit, last = fitted.panel, fitted.fit, history.last(history.rows)
    log_level = fit.parameters[:, BASE] + fit.own_level[last] + fit.shared_level[-_RECENT:].mean()
    for k in history.promotions:
        usual = history.control(k)[last] - panel.controls[k, last] * fitted.control_scales[k]
        log_level -= fitted.effects[:, k] * usual
    return np.exp(log_level)


def _weakness(history: History) -> NDArray:
    """(S,): why a series' own sales say little of its price, or ""."""
    fitted = history.fitted
    panel, is_seen = fitted.panel, ~np.isnan(history.units)
    log_price, n = np.log(panel.price) * is_seen, np.maximum(panel.total(is_seen), 1)
    spread = np.sqrt(np.maximum(panel.total(log_price**2) / n - (panel.total(log_price) / n) ** 2, 0))
    reasons = {
        "new product": fitted["rows"] < _FEW_PERIODS,
        "price never moved": fitted.flags["price never moved"],
        "price moved only in promotions": (spread < 1e-3) & bool(history.promotions),
        "larger orders pay less": fitted.flags["larger orders pay less"],
        "few sales": fitted["total"] < _FEW_SALES * panel.lump,
        "sales rose with the price": fitted.flags["demand rises with price"]
        & (fitted.fit.own_size**2 > fitted.fit.own_precision),
        "too little price history": fitted.fit.own_precision * np.maximum(fitted.fit.shape[0], 2) ** 2 < 4,
    }
    return np.select(list(reasons.values()), list(reasons), "")


def _ticks(history: History) -> NDArray:
    """(S,): cents; whole units where all of a file's prices are whole and large; finer for a price per ounce."""
    prices, asked = history.regular_price, history.fitted.sales.rows["asked"]
    if prices.min() >= 50 and (asked % 1 == 0).all():
        return np.ones(len(prices))
    is_cents = (prices >= 1) | ((prices >= 0.2) & np.isclose(prices, prices.round(2), rtol=1e-9))
    return np.where(is_cents, 0.01, 10.0 ** (np.floor(np.log10(prices)) - 3))


def _doubts(history: History, series: NDArray, table: pl.DataFrame, is_priced: NDArray) -> list[str]:
    fitted, names = history.fitted, history.fitted.sales.columns["controls"]
    price, new_price = table["price"].to_numpy(), table["new_price"].to_numpy()
    is_untried = (new_price > fitted["highest"][series] * 1.001) | (new_price < fitted["lowest"][series] * 0.999)
    counts = {
        f"weak evidence, where the policy moves a price by at most {CAUTIOUS:.0%}": (table["evidence"] == "weak").sum(),
        "a new price beyond any in the file, where the fit is a guess": (is_untried & (new_price != price)).sum(),
        "rules that cannot all hold, so the price is kept": table["rule"].str.starts_with("conflict").sum(),
        "lower prices for larger orders, which inflate the elasticity and any gain from a cut": fitted.flags[
            "larger orders pay less"
        ][series].sum(),
        "no cost, so the policy leaves the price alone": (~is_priced).sum(),
        "a last price over 20% below the usual one. If that was a promotion, mark it with --controls": (
            price < 0.8 * fitted["median_price"][series]
        ).sum(),
    }
    doubts = [f"{n:,} of {len(series):,} {'has' if n == 1 else 'have'} {what}." for what, n in counts.items() if n]
    if gone := fitted.series.height - len(series):
        doubts.append(
            f"Not listed: {counted(gone, 'product')} with no recent sale in a market, taken as off sale there."
        )
    if history.promotions:
        marked = " or ".join(names[k] for k in history.promotions)
        doubts.append(
            f"Periods with {marked} are promotions: the policy does not see them, and they set no regular price."
        )
    if not fitted.sales.calendar:
        doubts.append("The file has no times, so its rows are taken as periods from the oldest to the newest.")
    if len(fitted.sales.currencies) > 1:
        doubts.append(f"The totals add {' and '.join(fitted.sales.currencies)} without converting them.")
    return doubts
