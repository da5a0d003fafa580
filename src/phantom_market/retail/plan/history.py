"""Prepares a shop's past sales to be shown to a policy.

Periods with a promotion are left out, because the promotion, and not the price alone, moved their sales.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.writes import StrPath
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.sales.table import Sales
from phantom_market.shop.policies.plain_policy import PlainPolicy
from phantom_market.shop.pricing.limits import Limits
from phantom_market.shop.pricing.memory import Shelves
from phantom_market.shop.pricing.rhythm import Rhythm
from phantom_market.shop.pricing.rule_book import RuleBook

# A policy is shown at most this many periods, since older ones leave almost no trace in its memory.
_LONGEST = 1000


@dataclasses.dataclass(frozen=True)
class History:
    """The `rows` (n,) of a fit that lie in the past."""

    fitted: Fitted
    rows: NDArray

    def control(self, k: int) -> NDArray:
        return self.fitted.sales.rows[f"control_{k}"].to_numpy()

    @property
    def promotions(self) -> tuple[int, ...]:
        return self.fitted.sales.promotions

    @property
    def is_promoted(self) -> NDArray:
        return self.fitted.sales.is_promoted

    def last(self, among: NDArray) -> NDArray:
        """(S,): each series' last past row for which `among` is true, or -1."""
        found, rows = np.full(len(self.fitted.panel.product), -1), np.flatnonzero(among & self.rows)
        found[self.fitted.panel.series[rows]] = rows
        return found

    @functools.cached_property
    def last_regular(self) -> NDArray:
        """(S,): the last row of the file without a promotion; or the last, where every one has one."""
        rows = self.fitted.sales.rows
        is_stated = self.fitted.sales.is_price_known & rows["asked"].is_not_null().to_numpy()
        regular = self.last(is_stated & ~self.is_promoted)
        return np.where(regular >= 0, regular, self.last(is_stated))

    @property
    def regular_price(self) -> NDArray:
        return self.fitted.sales.rows["asked"].to_numpy()[self.last_regular]

    @functools.cached_property
    def regular_cost(self) -> NDArray:
        """(S,): the latest cost, net of tax, or NaN. Where it comes from a margin, that is the regular price's."""
        sales = self.fitted.sales
        if (margin := sales.columns.margin) is not None:
            return self.regular_price / (1 + self.fitted["tax"]) * (1 - margin / 100)
        costs = sales.rows["cost"].to_numpy()
        regular, last = self.last(~np.isnan(costs) & ~self.is_promoted), self.last(~np.isnan(costs))
        return np.where(
            last >= 0, costs[np.where(("margin_percent" in sales.columns) & (regular >= 0), regular, last)], np.nan
        )

    @functools.cached_property
    def doubted_cost(self) -> NDArray:
        """(S,): the latest cost where it is an outlier that cannot be used, and otherwise NaN."""
        sales = self.fitted.sales
        doubted, is_stated = sales.column("doubted_cost", np.nan), sales.is_stated
        last = self.last(is_stated & ~(np.isnan(doubted) & np.isnan(sales.column("cost", np.nan))))
        return np.where(last >= 0, doubted[last], np.nan)

    @functools.cached_property
    def units(self) -> NDArray:
        """(n,): the units with the effects of the other control variables removed, and NaN in a promotion."""
        panel = self.fitted.panel
        influences = range(len(self.fitted.control_scales), len(panel.controls))
        lift = self.fitted.fit.by_controls(panel, without=[*self.promotions, *influences])
        return np.where(self.is_promoted | ~self.rows, np.nan, panel.units / np.exp(lift))

    def played(self, policy: PlainPolicy, series: NDArray, eta_ux: float, rhythm: Rhythm | None = None) -> Shelves:
        """The policy's memory of some `series`, which are in rising order and each have a past."""
        panel, table = self.fitted.panel, self.fitted.sales.rows
        period = table["period"].to_numpy()
        if not self.fitted.sales.calendar:  # Every series ends now.
            period = period - np.bincount(panel.series)[panel.series]
        is_shown = self.rows & np.isin(np.arange(len(panel.product)), series)[panel.series]
        periods = np.unique(period[is_shown])[-_LONGEST:]
        is_shown &= (period >= periods[0]) & ~self.is_promoted
        at = np.searchsorted(periods, period[is_shown]), np.searchsorted(series, panel.series[is_shown])
        units, prices = np.full((2, len(periods), len(series)), np.nan, np.float32)
        units[at] = (self.units / panel.lump[panel.series])[is_shown]
        prices[at] = table["price"].to_numpy()[is_shown]
        # Where a series has no row its price stays as it was, or as it was going to begin.
        held = prices[np.isnan(prices).argmin(axis=0), np.arange(len(series))]
        held = np.where(np.isnan(held), self.regular_price[series], held)
        # The prior is that today's margins are about right, whatever prices the history starts from.
        cost = self.regular_cost[series] * self.fitted["gross_up"][series] * held / self.regular_price[series]
        shelves = Shelves(policy, panel.shelf[series], held, eta_ux, cost, rhythm)
        for sold, charged in zip(units, prices, strict=True):
            held = np.where(np.isnan(charged), held, charged)
            shelves.record(sold, held)
        return shelves


def limits_of(book: RuleBook, sales: Sales, product: NDArray, market: NDArray) -> Limits:
    categories = [sales.categories[index] for index in sales.category] if sales.categories else None
    return book.limits(sales.products, categories, product, market)


def check_rules(book: RuleBook, sales: Sales, catalogue: Catalogue | None = None) -> None:
    """Refuses, before any fitting, rules that these sales cannot be held to."""
    limits = limits_of(book, sales, np.arange(len(sales.products)), np.zeros(len(sales.products), int))
    if not sales.has_competitor and not (catalogue and catalogue.has("competitor_price")):
        for rule in ("min_competitor_ratio", "max_competitor_ratio"):
            if not np.isnan(getattr(limits, rule)).all():
                raise InputError(
                    f"The rules have a {rule}, but no competitor's price is known. Name its column with "
                    "--competitor_price, or drop the rule."
                )
    if not sales.has_costs and not (catalogue and catalogue.has("cost")) and not np.isnan(limits.min_margin).all():
        raise InputError("The rules have a min_margin, but the sales have no costs. Give --cost or --margin_percent.")
    if book.general["chain"] and len(sales.currencies) > 1:
        raise InputError(
            f"--chain asks for one price, but the markets use {' and '.join(sales.currencies)}. Split the file."
        )


def no_costs(path: StrPath) -> InputError:
    return InputError(
        f"{path} has no costs, but the price that earns most depends on them. Give --cost or --margin_percent, each a "
        "column or one number, or a --catalogue with costs, whose column --catalogue_columns cost=COLUMN can name. Or "
        "aim at revenue with --objective revenue."
    )
