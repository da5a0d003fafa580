"""Builds the price list, which has a next price within the rules for every product on sale.

It also gives the units, profit and revenue that the fit expects of each product and of the whole list.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.demand.hierarchy import paired_normals
from phantom_market.retail.ledger.earlier_lists import same_price
from phantom_market.retail.plan.doubts import CAUTIOUS, doubts
from phantom_market.retail.plan.forecast_checks import held_to_sales
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.loss_limits import moves_within
from phantom_market.retail.plan.outlook import MEASURES, Outlook
from phantom_market.retail.plan.planning import WEAK_MOVE, planned_moves
from phantom_market.retail.plan.policy_moves import policy_moves
from phantom_market.retail.plan.reasons import reasons
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.retail.plan.structure import ON_SALE, prior_prices
from phantom_market.shop.policies.plain_policy import PlainPolicy
from phantom_market.shop.pricing.rule_book import RuleBook

# No demand curve is exactly right, so the response to a move has further relative errors: the shop's and a product's.
_UNMODELLED = 0.08, 0.15
_ADD_ONS = 0.25


@dataclasses.dataclass(frozen=True)
class PriceList:
    """table: what is written, with one row for each of the outlook's series. doubts: what to distrust.

    gain: for each of the `MEASURES`, the totals `before` and `after`, and the change's `mean` and `ci95` as shares.
    """

    table: pl.DataFrame
    history: History
    outlook: Outlook
    doubts: list[str]
    gain: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


def moves_of(start: Start, policy: PlainPolicy | None, book: RuleBook, loss_limits: Mapping[str, float]) -> Moves:
    if policy:
        moves = policy_moves(start, policy, book.general["eta_ux"])
    else:
        moves = moves_within(start, loss_limits) if loss_limits else planned_moves(start)
    return _with_standing_moves(start, moves)


def _with_standing_moves(start: Start, moves: Moves) -> Moves:
    """A price that an earlier export's list set in this period stays, unless the rules have changed since."""
    earlier, now = start.known.earlier, start.now
    if not earlier or not earlier.lists or earlier.lists[-1] is earlier.last_period:
        return moves
    last = {
        name: earlier.lists[-1][name][now.series] for name in ("price", "new_price", "base_price", "test", "is_control")
    }
    stands = (last["price"] == now.price) & same_price(now.live_price, last["new_price"]) & (last["is_control"] != 1)
    wanted = np.where(stands, last["new_price"], moves.wanted)
    allowed = start.obeyed(wanted)
    stands &= allowed.prices == last["new_price"]
    is_as_planned = ~stands & (allowed.prices == moves.price)
    return moves._replace(
        wanted=wanted,
        price=allowed.prices,
        rule=allowed.rule,
        base=np.select([stands, is_as_planned], [last["base_price"], moves.base], allowed.prices),
        test=np.select([stands, is_as_planned], [last["test"], moves.test], 0).astype(int),
        is_returning=moves.is_returning & (allowed.prices == moves.price),
    )


def list_of(start: Start, moves: Moves, objective: str, policy: PlainPolicy | None) -> PriceList:
    history, outlook, now = start.history, start.outlook, start.now
    demand, new_demand = outlook.demand(now.price), outlook.demand(moves.price)
    # Trade may be far from what it was when the new price was last charged, so today's forecast is a check too.
    held = held_to_sales(history, now.series, moves.price, new_demand / start.ahead.lift) * start.ahead.lift
    is_far = (held < 0.999 * new_demand) & (new_demand > 2 * demand)
    new_demand = start.with_add_ons(demand, np.where(is_far, np.maximum(held, demand), new_demand))
    units = outlook.sold(demand), outlook.sold(new_demand)
    table = _table(start, moves, *units, reasons(start, moves, objective, not policy))
    limit = f"the policy moves a price by at most {CAUTIOUS:.0%}" if policy else f"a move is limited to {WEAK_MOVE:.0%}"
    is_doubted = ~np.isnan(now.doubted_cost)
    has_no_cost = np.isnan(now.cost) & ~is_doubted & (objective == "profit")
    marked = {
        f"weak evidence, so {limit}": (start.weakness != "") & start.is_priced & ~now.is_paced,
        "a forecast far from what was sold at similar prices, so those sales are used instead": (
            (start.is_corrected | is_far) & ~now.is_dormant
        ),
        "a sale that is temporary or planned, so the price is left alone": start.why_held == ON_SALE,
        "no cost, so the price is left alone": has_no_cost & ~now.is_paced,
        "stock to clear but no cost, so the profit counts the salvage value as the cost": has_no_cost & now.is_paced,
        "a test due that the rules do not allow both up and down, so the price is not tested. With --endings, "
        "--max_change must be large enough to reach the next ending": moves.is_blocked,
        "no recent sale to go by, though the catalogue lists it": now.is_dormant,
        "a move that the shop has lately overruled, so it is not proposed again yet": now.is_overruled,
    }
    found = doubts(history, now.series, table, marked, has_catalogue=bool(start.known.catalogue))
    found += start.ahead.notes
    if policy and (now.is_paced.any() or np.isfinite(now.competitor).any()):
        found.append(f"{policy.name} is told nothing of stock or a competitor. Leave --policy out to plan for them.")
    return PriceList(table, history, outlook, found, _gain(start, moves, table))


def _measures(start: Start, prices: NDArray, units: NDArray) -> dict[str, NDArray]:
    """In a period. Limited stock is paid for, so the loss on its leftovers is spread over the periods left."""
    outlook, now, paid = start.outlook, start.now, prices * start.ahead.kept
    cost, written_off = now.cost, 0.0
    if stock := outlook.stock:
        cost = np.where(np.isnan(now.cost) & np.isnan(now.doubted_cost) & now.is_paced, now.salvage, now.cost)
        written_off = np.nan_to_num(stock.leftover(units)) * (cost - now.salvage) / stock.periods
    profit = units * outlook.margin(paid, cost + start.order_cost) - written_off
    return {"units": units, "profit": profit, "revenue": units * outlook.revenue(paid)}


def _gain(start: Start, moves: Moves, table: pl.DataFrame) -> dict[str, dict[str, Any]]:
    demand, new_demand = (start.draws.demand(prices) for prices in (start.now.price, moves.price))
    rng = np.random.default_rng(0)
    error = sum(
        sd * paired_normals(rng, (n, len(demand))).T for sd, n in zip(_UNMODELLED, (1, table.height), strict=True)
    )
    new_demand = new_demand * ((new_demand + 1e-9) / (demand + 1e-9)).clip(0.1, 10) ** error
    # The orders show only roughly what a product brings.
    doubt = _ADD_ONS * paired_normals(rng, (1, len(demand))).T
    new_demand = new_demand + (start.with_add_ons(demand, new_demand) - new_demand) * (1 + doubt)
    drawn = [
        _measures(start, p, start.draws.sold(own)) for p, own in ((start.now.price, demand), (moves.price, new_demand))
    ]
    point = [_measures(start, prices, start.units_at(prices)) for prices in (start.now.price, moves.price)]
    found = {}
    for name in (name for name in MEASURES if table[name].count()):
        before, after = float(table[name].sum()), float(table[f"new_{name}"].sum())
        changes, change = (np.nansum(new[name] - old[name], axis=-1) for old, new in (drawn, point))
        # The table may have corrected some forecasts, and the interval moves with it.
        low, high = np.quantile(changes, [0.025, 0.975]) + (after - before - change)
        interval = [min(float(low), after - before), max(float(high), after - before)]
        found[name] = {
            "before": before,
            "after": after,
            "mean": after / before - 1 if before > 0 else None,
            "ci95": [end / before for end in interval] if before > 0 else None,
            "change_ci95": interval,
        }
    return found


def _table(start: Start, moves: Moves, units: NDArray, new_units: NDArray, why: NDArray) -> pl.DataFrame:
    outlook, now, price, new_price = start.outlook, start.now, start.now.price, moves.price
    fitted, series, shares = outlook.fitted, outlook.series, outlook.weight * outlook.on_curve(price)
    elasticity, interval = fitted.elasticities(price, shares / outlook.over_shelf(shares).clip(1e-300), series)
    is_sure, sales, product = np.ptp(interval, axis=1) < -0.7 * elasticity, fitted.sales, fitted["product"][series]
    # Near the best price a small doubt decides which way to go, so a move is strong only if its direction is sure too.
    way = np.sign(new_price - price)
    slopes = start.draws.gain_alone(price, price * (1 + 0.01 * way), start.counted_cost)
    unmodelled = 0.01 * _UNMODELLED[0] * units * outlook.revenue(price)
    is_sure &= (way == 0) | (slopes.mean(axis=0) > 2 * np.hypot(slopes.std(axis=0), unmodelled))
    before, after = _measures(start, price, units), _measures(start, new_price, new_units)
    columns = {
        **sales.names[series].to_dict(),
        "price": price,
        "new_price": new_price,
        "change": (new_price / price - 1).round(6),
        "elasticity": elasticity.round(3),
        "elasticity_low": interval[:, 0].round(3),
        "elasticity_high": interval[:, 1].round(3),
        "unit_cost": np.fmax(now.cost, now.doubted_cost),
        **{prefix + name: own[name] for name in before for prefix, own in (("", before), ("new_", after))},
        "evidence": np.where(start.weakness != "", "weak", np.where(is_sure, "strong", "moderate")),
        "reason": why,
        "rule": moves.rule,
        **({"tax_rate": fitted["tax"][series]} if "tax" in sales.columns else {}),
        **({"name": pl.Series(sales.titles, dtype=pl.String).gather(product)} if sales.titles else {}),
        "test": moves.test,
        "lowest_price_30_days": prior_prices(start.history, now),
    }
    if start.credit.any():
        columns["add_on_margin"] = start.credit.round(4)
    if start.is_control is not None:
        columns["group"] = np.where(start.is_control, "control", "treated")
    if sales.categories:
        columns["category"] = pl.Series(sales.categories).gather(sales.category[product])
    if np.isfinite(now.competitor).any():
        columns["competitor_price"] = now.competitor
    if sales.has_competitor:
        columns["lasting_elasticity"] = (elasticity + fitted.slopes.followed[series]).round(3)
    if (earlier := start.known.earlier) and earlier.lists:
        columns["last_listed"] = earlier.lists[-1]["new_price"][series]
    if stock := outlook.stock:
        columns |= {"stock": now.stock, "periods_left": now.periods_left.round(2)}
        columns |= {"leftover": stock.leftover(units).round(1), "new_leftover": stock.leftover(new_units).round(1)}
    rounded = pl.col("^(new_)?(units|profit|revenue)$", "unit_cost").round_sig_figs(6)
    return pl.DataFrame(columns, nan_to_null=True).with_columns(rounded)
