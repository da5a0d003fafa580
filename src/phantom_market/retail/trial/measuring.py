"""Measures the gain of a ledger's latest trial, and says which sales had to be left out."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.retail.ledger.earlier_lists import PastList
from phantom_market.retail.ledger.past_sales import with_past_sales
from phantom_market.retail.plan.outlook import MEASURES
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.trial import lots
from phantom_market.retail.trial.baselines import TINY, usual_window
from phantom_market.retail.trial.control_group import LEAST_PAST
from phantom_market.retail.trial.gains import Gains, Trial, trial_of
from phantom_market.retail.trial.outcomes import PROFIT, REVENUE, outcomes_of, past_periods, periods_with_sales, sold_in

# Products are taken to be off sale because of the lists if chance would so rarely favour the control group that much.
_UNEVEN_ABSENCE = 0.002
_LONGEST_WAIT_WEEKS, _PERIODS_SHOWN_BEFORE = 52, 13


class CannotMeasure(InputError):
    """These sales cannot show what the ledger's trial gained."""


def measured(sales: Sales, lists: list[PastList]) -> dict[str, Any] | None:
    """Of the latest trial among `lists`, or None if there was none."""
    if not (designs := [one.design for one in lists if one.design]):
        return None
    sales, lists = with_past_sales(sales, lists)
    own = [index for index, one in enumerate(lists) if one.design and one.design["since"] == designs[-1]["since"]]
    following, design = lists[own[-1] + 1 :], designs[-1]
    trial, doubts = _trial(sales, [lists[index] for index in own], following[0].first_period if following else None)
    outcomes, gains = trial.past.outcomes, trial.gains
    shown = [m for m in range(len(MEASURES)) if m != PROFIT or np.isfinite(outcomes.standing_cost).any()]
    judged = MEASURES.index(lists[own[-1]].entry["objective"])
    judged = judged if judged in shown else REVENUE
    low, high = gains.low[judged, -1], gains.high[judged, -1]
    outcome = "pays" if low > 0 else "loses" if high < 0 else "undecided" if np.isfinite(low) else "unmeasured"
    longest = round(_LONGEST_WAIT_WEEKS * outcomes.periods_per_week)
    assert sales.calendar
    labels = sales.calendar.label(outcomes.periods)
    return {
        "outcome": outcome,
        "objective": MEASURES[judged],
        "periods": len(labels) - outcomes.n_past,
        "periods_left": trial.periods_left(judged, longest) if outcome == "undecided" and not following else None,
        "has_ended": bool(following),
        "gain": {MEASURES[m]: _gain(gains, m, -1) for m in shown},
        "control": design,
        "substitution": _substitution(trial, judged) if trial.is_mixed else None,
        "looks": [
            {"period": label, **_gain(gains, judged, look)} for look, label in enumerate(labels[outcomes.n_past :])
        ],
        "groups": _groups(trial, judged, labels),
        "doubts": doubts,
    }


def _gain(gains: Gains, measure: int, look: int) -> dict[str, Any]:
    mean, low, high, actual, expected = (float(values[measure, look]) for values in gains[:5])
    return {"mean": mean, "ci95": None if np.isnan(mean) else [low, high], "actual": actual, "expected": expected}


def _trial(sales: Sales, lists: list[PastList], stop: int | None) -> tuple[Trial, list[str]]:
    """The series of the first of a trial's `lists`, up to the period `stop`, and what was left out."""
    first, design, noun = lists[0], lists[0].design, sales.noun
    assert design
    if first.entry["after"] != design["since"]:
        raise CannotMeasure(
            f"The ledger's line for the trial's first list, made after {design['since']}, is damaged or missing, and "
            "it held the design. Restore it from a backup, or start again with --end_control."
        )
    past, periods = past_periods(sales, first.first_period), periods_with_sales(sales, first.first_whole_period, stop)
    if len(past) < LEAST_PAST:
        raise CannotMeasure(
            f"The sales have {counted(len(past), noun)} before the control group was drawn, after {design['since']}, "
            f"but at least {LEAST_PAST} are needed to compare each unit with its own past. Export the whole history."
        )
    if not periods.size:
        raise CannotMeasure(
            f"The sales have no whole {noun} since the control group was drawn, after {design['since']}, so there is "
            f"nothing to compare yet. Export them again once a whole {noun} has passed."
        )
    series = np.flatnonzero(np.isfinite(first["unit"]) & sold_in(sales, past))
    unit, is_control = first["unit"][series], first["is_control"][series] == 1
    for name, side in (("control", is_control), ("treated", ~is_control)):
        if (n_units := len(np.unique(unit[side]))) < lots.LEAST_IN_GROUP:
            raise CannotMeasure(
                f"The sales have {counted(n_units, design['unit'])} of the {design[name]:,} in the {name} group, "
                f"but at least {lots.LEAST_IN_GROUP} are needed to compare. Export the sales of both groups."
            )
    columns = {"unit": unit, "shelf": first["shelf"][series], "price": first["price"][series]}
    table = pl.DataFrame({"series": series, **columns, "cost": _listed_cost(first)[series]})
    has_end = first["has_end"][series] == 1
    in_force = np.searchsorted([one.first_period for one in lists], periods, "right") - 1
    costs = np.array([_listed_cost(one)[series] for one in lists])[in_force].T
    trial = trial_of(outcomes_of(sales, table, past, periods, costs).with_zeros(has_end), is_control)
    if not trial.window.load.any():
        raise CannotMeasure(
            f"The control group has no sales since it was drawn, after {design['since']}, so there is nothing to "
            "compare with. Export the sales of both groups."
        )
    trial, doubts = _with_absences(trial, noun)
    return trial, _outlier(sales, series, trial) + doubts + _left_out(sales, first, series, trial, has_end)


def _listed_cost(one: PastList) -> NDArray:
    """A list shows even a cost that it took for a typing error, but then it holds the price far below it."""
    return np.where(one["unit_cost"] > 3 * one["new_price"], np.nan, one["unit_cost"])


def _with_absences(trial: Trial, noun: str) -> tuple[Trial, list[str]]:
    """Products that are off sale are left out, unless that befell the treated group so often that the lists did it."""
    own, is_control = trial.past.outcomes, trial.is_control
    size, is_open = trial.baseline.usual[REVENUE][:, None], own.is_open[:, own.n_past :]
    is_absent = is_open & ~own.is_present[:, own.n_past :]
    if not is_absent.any():
        return trial, []
    absent, due = (own.by_unit(size * cells).sum(axis=1) for cells in (is_absent, is_open))
    treated, control = (absent[side].sum() / (due[side].sum() + TINY) for side in (~is_control, is_control))
    share = absent / (due + TINY)
    within = share - np.where(is_control, share[is_control].mean(), share[~is_control].mean())
    error = within.std(ddof=2) * np.sqrt(1 / is_control.sum() + 1 / (~is_control).sum())
    with_zeros = trial.with_outcomes(own.with_zeros(np.ones(len(size), bool)))
    found = (
        f"Products were discontinued, out of stock or missing in {counted(int(is_absent.sum()), f'product-{noun}')}: "
        f"{treated:.1%} of the treated group's usual revenue, and {control:.1%} of the control group's."
    )
    if (
        share[~is_control].mean() - share[is_control].mean()
        > special.stdtrit(len(share) - 2, 1 - _UNEVEN_ABSENCE) * error
    ):
        return with_zeros, [f"{found} That is too uneven for chance, so they count as sales that the lists lost."]
    if max(treated, control) < 0.005:
        return trial, [f"{found} They are left out."]
    measure = PROFIT if np.isfinite(trial.gains.mean[PROFIT, -1]) else REVENUE
    other = f"the gain in {MEASURES[measure]} would be {with_zeros.gains.mean[measure, -1]:+.1%}"
    widened = " The interval allows for the lists having caused the difference." if treated > control else ""
    return trial, [f"{found} They are left out.{widened} If they counted as lost sales, {other}."]


def _outlier(sales: Sales, series: NDArray, trial: Trial) -> list[str]:
    """Names a single sale that is far beyond its series' others, and large enough to move the result."""
    own = trial.past.outcomes
    revenue, is_control = own.values[REVENUE], trial.is_control[own.unit]
    ours, usual = revenue[:, own.n_past :], np.sort(revenue, axis=1)[:, -2]
    share = (ours.max(axis=1) - 3 * usual) / (np.bincount(is_control, ours.sum(axis=1))[is_control.astype(int)] + TINY)
    if share.max() < 0.01:
        return []
    row, column = share.argmax(), own.n_past + ours[share.argmax()].argmax()
    assert sales.calendar
    (market, product), (when,) = sales.names.row(int(series[row])), sales.calendar.label(own.periods[[column]])
    name = f"{product!r} in {market!r}" if len(sales.markets) > 1 else repr(product)
    return [
        f"{name} sold {own.units[row, column]:,.0f} units in the "
        f"{sales.noun} of {when}, which is far more than in any other, and enough to move the result. If that is a "
        "bulk order or a typing error, correct the export."
    ]


def _left_out(sales: Sales, first: PastList, series: NDArray, trial: Trial, has_end: NDArray) -> list[str]:
    own, noun = trial.past.outcomes, sales.noun
    is_new = sold_in(sales, own.periods[own.n_past :])
    is_new[series] = False
    has_no_cost = np.isnan(own.standing_cost)
    cases = {
        "sold in the trial, but were new or not listed when it began": is_new.sum(),
        "were in the trial, but have no past in these sales": (
            sum(unit is not None for unit in first.entry["rows"]["unit"]) - len(series)
        ),
    }
    found = [f"Left out of both groups: {counted(int(n), 'product')} that {what}." for what, n in cases.items() if n]
    if has_no_cost.any() and not has_no_cost.all():
        found.append(f"Left out of the profit: {counted(int(has_no_cost.sum()), 'product')} without a cost.")
    each_store = np.unique(sales.names["market"].gather(series).to_numpy(), return_index=True)[1]
    if closed := int((~own.is_open[each_store, own.n_past :]).sum()):
        found.append(f"Left out: {counted(closed, f'store-{noun}')} in which the store has no sales at all.")
    if lonely := int((~trial.window.load.any(axis=0)).sum()):
        found.append(f"Left out: {counted(lonely, noun)} in which the control group has no sales.")
    if first.first_whole_period > first.first_period:
        found.append(f"Left out: the {noun} in which the first list began, since the old prices held for part of it.")
    if has_end.any():
        found.append(
            f"Stock with an end date is paced for {counted(int(has_end.sum()), 'product')}. Selling it early looks "
            "like a gain, and saving it like a loss, so judge those only at the end. Leftovers are not counted."
        )
    if len(sales.currencies) > 1:
        found.append(f"The totals add {' and '.join(sales.currencies)} without converting them.")
    return found


def _substitution(trial: Trial, measure: int) -> dict[str, Any]:
    appeal, mean, most = (float(values[-1]) for values in trial.spillover)
    crowding, control = np.exp(-appeal * mean), trial.window.actual[measure, trial.is_control].sum()
    actual, expected = trial.gains.actual[measure, -1] + control, trial.gains.expected[measure, -1] + control / crowding
    return {
        "mean": mean,
        "most": most,
        "uncorrected": _gain(trial.comparison, measure, -1),
        "whole_shop": actual / (expected + TINY) - 1,
    }


def _groups(trial: Trial, measure: int, labels: list[str]) -> dict[str, Any]:
    """Each group's total in each period, had all its series been on sale. The control's is scaled to the other."""
    own, baseline, is_treated = trial.past.outcomes, trial.baseline, ~trial.is_control
    n_before = min(own.n_past, max(_PERIODS_SHOWN_BEFORE, len(labels) - own.n_past))
    shown = slice(own.n_past - n_before, None)
    usual = usual_window(trial.past, baseline, shown, trial.is_control)
    expected = np.hstack([usual.expected[measure, :, :n_before], trial.window.expected[measure]])
    on_sale = usual.baseline[measure, is_treated].sum(axis=0)
    scale = baseline.usual[measure, is_treated[own.unit]].sum() / np.where(on_sale != 0, on_sale, np.nan)
    treated, control = (scale * values[is_treated].sum(axis=0) for values in (usual.actual[measure], expected))
    return {"periods": labels[shown], "before": n_before, "treated": treated, "control": control}
