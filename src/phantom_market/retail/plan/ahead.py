"""Forecasts how the periods ahead will differ from today: by the seasons that the history shows, and by campaigns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.plan.standing import Standing
from phantom_market.retail.plan.today import recent_periods

# Where no history covers the weeks ahead, a markdown must pay even if their demand is this much higher, in logs, a
# quarter from now. The weeks before Christmas may have this many times today's.
_HOPE, _QUARTER_DAYS, _CHRISTMAS = 0.15, 91, 2.0
_CHRISTMAS_DAYS = 324, 357
# Below this share of its median, a price in a campaign was a part of that campaign.
_FLASH_PRICE = 0.85


class Ahead(NamedTuple):
    """Each (n,), as a mean over the next period, or over all that a limited stock must last.

    lift: demand over today's. kept: the share of a price that is paid, over today's.
    hope: by how much more the demand may rise, as far as the history can tell.
    """

    lift: NDArray
    kept: NDArray
    hope: NDArray
    notes: list[str]


def ahead_of(fitted: Fitted, now: Standing) -> Ahead:
    same, calendar = np.ones(len(now.series)), fitted.sales.calendar
    if not calendar:
        return Ahead(same, same, same, [])
    left = np.where(now.is_paced, now.periods_left, 1.0)
    horizons, horizon = np.unique(left, return_inverse=True)
    steps = np.arange(int(np.ceil(horizons.max())))
    periods, shares = _next_period(fitted) + steps, (horizons[:, None] - steps).clip(0, 1) / horizons[:, None]
    season, group = _season(fitted, periods, now.series)
    planned, repeated = _campaigns(fitted, periods)

    def mean(values: NDArray) -> NDArray:
        """From (periods,) to (n,), with each period counted by its season."""
        return ((season * values) @ shares.T)[group, horizon]

    # Stock must last through last year's campaigns too, but a single period's forecast has only those that are planned.
    lift = np.where(now.is_paced, mean(repeated[0]), mean(planned[0]))
    kept = np.where(now.is_paced, mean(repeated.prod(axis=0)), mean(planned.prod(axis=0))) / lift
    hope = mean(_hopes(fitted, periods)) / mean(np.ones(len(periods))) if not fitted.seasons else same
    return Ahead(lift, kept, np.where(now.is_paced, hope, 1.0), _notes(fitted, periods, planned[0], lift[now.is_paced]))


def _next_period(fitted: Fitted) -> int:
    """The one that holds the day after the export's end."""
    sales = fitted.sales
    assert sales.calendar
    if sales.last_day is None or sales.is_dated_by_end:
        return int(sales.rows["period"].to_numpy().max()) + 1
    return int(sales.calendar.number(np.array([sales.last_day.astype(int) + sales.calendar.days / 2 + 0.5]))[0])


def _season(fitted: Fitted, periods: NDArray, series: NDArray) -> tuple[NDArray, NDArray]:
    """(groups, periods): demand over today's; and each series' group."""
    if not (seasons := fitted.seasons) or not (clock := fitted.panel.clock):
        return np.ones((1, len(periods))), np.zeros(len(series), int)
    years, recent = periods / clock.year, clock.periods[recent_periods(fitted)] / clock.year
    shop = np.exp(seasons.of_shop(years)) / np.exp(seasons.of_shop(recent)).mean()
    return shop * np.exp(seasons.of_categories(years) - seasons.of_categories(recent[-1:])), seasons.group[series]


def _past_campaigns(fitted: Fitted) -> pl.DataFrame:
    """For each `period` that had one: the `lift` of the units, and the share of the usual price that was `kept`."""
    sales, panel, fit, sold = fitted.sales, fitted.panel, fitted.fit, fitted.campaign_units
    if not (is_seen := np.isfinite(sold) & (fitted["total"] > 0)[panel.series]).any():
        return pl.DataFrame(schema={"period": pl.Int32, "lift": pl.Float64, "kept": pl.Float64})
    is_cut = panel.price < _FLASH_PRICE
    usual = np.exp(fit.by_time(panel) + np.where(is_cut, 0.0, fit.by_price(panel) + fit.by_controls(panel)))
    kept = sales.column("kept", 1.0) / sales.column("standing_kept", 1.0) * np.where(is_cut, panel.price, 1.0)
    rows = sales.rows.select("period", sold=sold / panel.lump[panel.series], usual=usual / panel.lump[panel.series])
    rows, units = rows.with_columns(kept=kept).filter(is_seen), pl.col("sold")
    return rows.group_by("period").agg(
        lift=(units.sum() + 1) / (pl.col("usual").sum() + 1),
        kept=((units * pl.col("kept")).sum() + 1) / (units.sum() + 1),
    )


def _campaigns(fitted: Fitted, periods: NDArray) -> tuple[NDArray, NDArray]:
    """Each (2, periods), the lift and the share kept: under the planned events, and if none are given, last year's too.

    A planned event is like the earlier ones of its name, or else like last year's at that time, or else like all.
    """
    past, events, clock = _past_campaigns(fitted), fitted.sales.events, fitted.panel.clock
    assert clock
    effects = pl.col("lift", "kept")
    ahead = pl.DataFrame({"ahead": periods, "period": periods - round(clock.year)}).cast(pl.Int32)
    last_year = ahead.join(past, "period", "left", maintain_order="left").select(effects)
    if events is None:
        return np.ones((2, len(periods))), last_year.fill_null(1.0).to_numpy().T
    # An event of one day adds a seventh of what it would in a week.
    more = (
        events.join(past, "period")
        .group_by("name")
        .agg(more=(pl.col("lift") - 1).sum() / pl.col("share").sum(), kept=pl.col("kept").mean())
    )
    planned = events.join(more, "name", "left").with_columns(lift=(1 + pl.col("more") * pl.col("share")).clip(0.1))
    planned = planned.group_by(ahead="period").agg(effects.mean(), is_planned=True)
    planned = ahead.join(planned, "ahead", "left", maintain_order="left")
    found = [planned[name].fill_null(last_year[name]).fill_null(past[name].mean() or 1.0) for name in ("lift", "kept")]
    found_effects = np.where(planned["is_planned"].fill_null(False), np.stack(found), 1.0)
    return found_effects, found_effects


def _hopes(fitted: Fitted, periods: NDArray) -> NDArray:
    calendar = fitted.sales.calendar
    assert calendar
    hope = np.exp(_HOPE * np.sqrt(np.minimum(np.arange(len(periods)) * calendar.days / _QUARTER_DAYS, 1.0)))
    if fitted.sales.last_day is None:
        return hope
    starts = calendar.starts(np.r_[periods[0] - 1, periods])
    day = (starts - starts.astype("M8[Y]")).astype(int) + calendar.days / 2
    is_peak = (day >= _CHRISTMAS_DAYS[0]) & (day <= _CHRISTMAS_DAYS[1])
    return hope * np.where(is_peak[1:] & ~is_peak[0], _CHRISTMAS, 1.0)


def _notes(fitted: Fitted, periods: NDArray, planned_lift: NDArray, paced_lift: NDArray) -> list[str]:
    sales, notes = fitted.sales, []
    if sales.events is not None and periods[0] in sales.events["period"]:
        forecast = f"The earlier ones lift the forecast {planned_lift[0]:.2f} times, but the prices are for usual trade"
        if not np.isfinite(fitted.campaign_units).any():
            forecast = "The sales have no earlier one to forecast it by"
        notes.append(f"A campaign is planned for the next {sales.noun}. {forecast}.")
    if len(paced_lift) and fitted.seasons:
        notes.append(
            f"By the earlier seasons and campaigns, demand until the end date is {np.median(paced_lift):.2f} times "
            "today's for the typical product with stock to pace."
        )
    elif len(paced_lift):
        notes.append(
            "The sales do not cover a year, so they cannot show the season ahead. Stock is marked down only where that "
            "would pay even if demand rose."
        )
    return notes
