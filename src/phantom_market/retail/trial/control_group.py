"""Chooses the control group, which is the part of the business that keeps the shop's own prices.

The group is drawn at random for a trial's first list. Later lists read it from the ledger.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.retail.ledger.earlier_lists import EarlierLists, PastList, export_end
from phantom_market.retail.ledger.file import Ledger
from phantom_market.retail.plan.outlook import MEASURES
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.trial import lots
from phantom_market.retail.trial.gains import trial_of
from phantom_market.retail.trial.outcomes import outcomes_of, past_periods, sold_in
from phantom_market.shop.pricing.limits import Limits

LEAST_PAST = 6
_HORIZONS = 4, 13, 26
# Where the groups share buyers, a review must allow for that too, so such a design must seem this much more powerful.
_SHARED_BUYERS = 1.25


class Asked(NamedTuple):
    """The flags `--control_share`, `--control_unit`, `--end_control`, `--chain` and `--control_anyway`."""

    share: float | None = None
    unit: str | None = None
    ends: bool = False
    is_chain: bool = False
    insists: bool = False


@dataclasses.dataclass(frozen=True)
class ControlGroup:
    """design: what the ledger keeps of the draw. rows: the columns that it keeps for each listed series.

    They are `is_control` and, in a trial's first list, `unit` (null outside the trial), `shelf` and `has_end`.
    may_be_renamed: the series that join the group now, since they may be its own under another name.
    """

    design: dict[str, Any]
    rows: pl.DataFrame
    may_be_renamed: NDArray | bool = False

    @property
    def is_control(self) -> NDArray:
        return self.rows["is_control"].to_numpy()


def check_not_torn(ledger: Ledger, asked: Asked, end: str) -> None:
    """A damaged last line may be all that the ledger had of a trial."""
    design = ledger.lists[-1].get("control") if ledger.lists else None
    for line in (line for line in ledger.torn if line.is_last and not asked.ends):
        is_known = design and line.since in (None, design["since"])
        is_drawn_again = asked.share and line.since == end
        may_have_trial = line.has_trial or (line.has_trial is None and not ledger.lists)
        if may_have_trial and not (is_known or is_drawn_again):
            raise InputError(
                f"{ledger.path}, line {line.number} is damaged, and a trial may have begun there, whose control group "
                "this list would reprice. Restore the line from a backup, or add --end_control to price every product."
            )


def running_trial(earlier: EarlierLists, asked: Asked) -> list[PastList]:
    """The lists of the trial that goes on, oldest first, once it is known that the flags do not change it."""
    lists = [*earlier.lists, *earlier.again[-1:]]
    before = earlier.lists[-1].design if earlier.lists else None
    if lists and not lists[-1].design and before and before["share"] == asked.share:
        lists.pop()  # This very export ended the trial, so nothing is lost by going on with it.
    if asked.ends or not lists or not (design := lists[-1].design):
        if asked.unit and not asked.share:
            raise InputError(
                f"--control_unit is {asked.unit}, but the ledger has no control group. Add --control_share 0.2."
            )
        return []
    for flag, given in (("share", asked.share), ("unit", asked.unit)):
        if given not in (None, design[flag]):
            raise InputError(
                f"--control_{flag} is {given}, but the ledger's control group was drawn with {design[flag]} after "
                f"{design['since']}, and changing it would spoil the comparison. Leave --control_{flag} out to go on. "
                "To start again, run once with --end_control first."
            )
    _check_chain(design["unit"], asked, "Leave --chain out, or end the trial with --end_control.")
    return [one for one in lists if one.design and one.design["since"] == design["since"]]


def _check_chain(unit: str, asked: Asked, fix: str) -> None:
    if unit == "store" and asked.is_chain:
        raise InputError(
            "--chain gives a product one price in all stores, but the control group is made of stores, which must "
            f"keep their own. {fix}"
        )


def _keys(sales: Sales, series: NDArray) -> dict[str, NDArray]:
    """For each kind of unit, the one that each of the `series` belongs to."""
    first = np.searchsorted(sales.series, series)
    market, product = (sales.rows[role].to_numpy()[first] for role in ("market", "product"))
    return {"store": market, "category": sales.category[product], "product": product}


def group_of(
    sales: Sales, start: Start, trial: list[PastList], asked: Asked, objective: str, plan: Callable[[Start], Moves]
) -> ControlGroup | None:
    """That of the running `trial`, or else a new one if it is asked for."""
    now = start.now
    if trial:
        return kept_group(sales, now.series, trial)
    if not asked.share:
        return None
    listed = pl.DataFrame({"series": now.series, "price": now.price, "cost": now.cost, "has_end": now.is_paced})
    group = drawn_group(sales, listed, asked, objective, start.limits)
    design = group.design | {"expected_gain": round(max(start.gain_at(plan(start.unhurried()).base), 0.0), 4)}
    if not asked.insists and (hopeless := why_hopeless(design)):
        raise InputError(
            f"{hopeless} Nothing was written. Leave --control_share out, and review still checks the prices charged "
            f"and the forecasts. {'A larger share, up to 0.5, has more power. ' if asked.share < 0.45 else ''}To start "
            "this trial all the same, add --control_anyway."
        )
    return dataclasses.replace(group, design=design)


def why_hopeless(design: Mapping[str, Any]) -> str | None:
    """A sentence, if a trial cannot prove the gain that is expected within a year."""
    expected, least = design.get("expected_gain"), design.get("detectable_in_a_year")
    if expected is None or (least is not None and least <= expected):
        return None
    provable = "no gain at all" if least is None else f"only a gain of {least:.0%} or more"
    return (
        f"This trial is unlikely to prove anything: the lists may gain {expected:.1%}, but in a year the most powerful "
        f"design, which draws by {design['unit']}, can prove {provable}."
    )


def kept_group(sales: Sales, series: NDArray, trial: list[PastList]) -> ControlGroup:
    """A series that is new to the trial joins its store, category or product.

    A new one of those is treated, unless some of the control group has stopped selling, as it would if it was renamed.
    """
    design, every = trial[0].design, np.arange(sales.series[-1] + 1)
    assert design
    known = np.full(len(every), np.nan)
    for one in trial:
        known = np.where(np.isnan(known), one["is_control"], known)
    key = _keys(sales, every)[design["unit"]]
    in_control, in_treated = (np.bincount(key, known == side)[key] for side in (1, 0))
    may_be_renamed = (in_control + in_treated == 0) & _has_lost_control_rows(sales, series, trial[-1])
    rows = {"is_control": np.where(np.isnan(known), (in_control > in_treated) | may_be_renamed, known == 1)[series]}
    if trial[0].entry["after"] == export_end(sales):
        rows |= {name: trial[0][name][series] for name in ("unit", "shelf", "has_end")}
    kinds = {"is_control": pl.Boolean, "unit": pl.Int64, "shelf": pl.Int64, "has_end": pl.Boolean}
    return ControlGroup(
        design, pl.DataFrame(rows, nan_to_null=True).cast({name: kinds[name] for name in rows}), may_be_renamed[series]
    )


def _has_lost_control_rows(sales: Sales, series: NDArray, last: PastList) -> bool:
    """Whether a control row of the `last` list is not among these `series`, or sold nothing in the latest period."""
    period = sales.rows["period"].to_numpy()
    has_sold = np.bincount(sales.series, sales.rows["has_sold"].to_numpy() & (period == period.max())) > 0
    is_selling = (last["is_control"] == 1) & has_sold
    return bool(is_selling[series].sum() < sum(last.entry["rows"]["is_control"]))


def drawn_group(
    sales: Sales, listed: pl.DataFrame, asked: Asked, objective: str, limits: Limits | None = None
) -> ControlGroup:
    """`listed` has the columns series, price, cost and has_end. `limits` has the rules that tie some of them together.

    Of the kinds of unit that the shop has enough of, it takes the one that can prove the smallest gain in a year.
    The lot depends only on the export, so a run that is repeated after a crash draws the same group.
    """
    assert asked.share
    series, since = listed["series"].to_numpy(), export_end(sales)
    past = past_periods(sales, sales.rows["period"].to_numpy().max() + 1)
    if len(past) < LEAST_PAST:
        raise InputError(
            f"The sales have {counted(len(past), f'whole {sales.noun}')}, but a control group needs at least "
            f"{LEAST_PAST} to compare each unit with its own past. Export a longer history, or leave "
            "--control_share out."
        )
    keys, has_past = _keys(sales, series), sold_in(sales, past)[series]
    units = _possible_units({name: _joined(key, limits) for name, key in keys.items()}, has_past, asked)
    shelf = np.unique(keys["store"].astype(np.int64) << 32 | keys["category"], return_inverse=True)[1]
    listed = listed.with_columns(shelf=shelf, category=keys["category"], has_past=has_past)
    groups = [
        _drawn(
            sales, listed.with_columns(unit=unit), past, {"share": asked.share, "unit": kind, "since": since}, objective
        )
        for kind, unit in units.items()
    ]

    def least_gain(group: ControlGroup) -> float:
        return (group.design["detectable_in_a_year"] or np.inf) * (
            _SHARED_BUYERS if group.design["shares_buyers"] else 1
        )

    return min(groups, key=least_gain)


def _drawn(sales: Sales, listed: pl.DataFrame, past: NDArray, asked: dict[str, Any], objective: str) -> ControlGroup:
    """For the units that `listed` gives. `asked` has the design's share, unit and since."""
    unit, has_past, measured = listed["unit"].to_numpy(), listed["has_past"].to_numpy(), listed.filter("has_past")
    outcomes = outcomes_of(sales, measured, past, past[:0])
    measure = MEASURES.index(objective if np.isfinite(outcomes.standing_cost).any() else "revenue")
    earned = outcomes.by_unit(outcomes.values[measure, :, -round(52 * outcomes.periods_per_week) :]).sum(axis=1)
    seed = hashlib.sha256(repr((asked["since"], sales.names.rows(), sales.column("units", 0.0).sum().round())).encode())
    # Products are drawn within their categories, so that both groups have the same seasons.
    category = measured.group_by("unit").agg(pl.col("category").min()).sort("unit")["category"].to_numpy()
    is_held = lots.draw_control(
        earned, category * (asked["unit"] == "product"), asked["share"], np.random.default_rng(list(seed.digest()))
    )
    trial = trial_of(outcomes, is_held[outcomes.unit])

    def detectable(restlessness: float, horizons: Sequence[int] = _HORIZONS) -> dict[str, float | None]:
        gains = trial.detectable(horizons[-1], restlessness)[measure]
        return {str(n): float(gains[n - 1]) if gains[n - 1] < 10 else None for n in horizons}

    year = max(round(52 * outcomes.periods_per_week), 1)
    design = {
        **asked,
        "treated": int((~is_held).sum()),
        "control": int(is_held.sum()),
        "measure": MEASURES[measure],
        "past_share": float(np.abs(earned) @ is_held / np.abs(earned).sum()) if earned.any() else None,
        "shares_buyers": trial.is_mixed,
        "detectable": detectable(1.0),
        "detectable_if_held": detectable(0.0),
        "detectable_in_a_year": detectable(0.0, [year])[str(year)],
    }
    rows = {
        "is_control": np.isin(unit, np.unique(unit[has_past])[is_held]),
        "unit": pl.Series(np.where(has_past, unit, np.nan), nan_to_null=True).cast(pl.Int64),
        "shelf": listed["shelf"],
        "has_end": listed["has_end"],
    }
    return ControlGroup(design, pl.DataFrame(rows))


def _joined(key: NDArray, limits: Limits | None) -> NDArray:
    """Units that a rule ties together become one."""
    pairs = [(np.arange(len(key)), _first_like(key))]
    if limits:
        pairs.append(limits.ladder[:2])
        if limits.chain is not None:
            pairs.append((np.arange(len(key)), _first_like(limits.chain)))
    ends = np.concatenate(pairs, axis=1).astype(int)
    links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(key), len(key)))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _first_like(values: NDArray) -> NDArray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _possible_units(units: dict[str, NDArray], has_past: NDArray, asked: Asked) -> dict[str, NDArray]:
    assert asked.share
    counts = {kind: len(np.unique(unit[has_past])) for kind, unit in units.items()}
    _check_chain(asked.unit or "", asked, "Leave --chain out, or give --control_unit category or product.")
    kinds = [asked.unit] if asked.unit else list(units)
    if found := {kind: units[kind] for kind in kinds if lots.are_enough(counts[kind], asked.share)}:
        return found
    kind = asked.unit or "product"
    if lots.are_enough(counts[kind], 0.5):
        least = np.ceil(100 * (lots.LEAST_IN_GROUP - 0.5) / counts[kind]) / 100
        fix = f"Give a share from {least:g} to {0.99 - least:.2f}."
    elif asked.unit and lots.are_enough(counts["product"], asked.share):
        fix = "Leave --control_unit out."
    else:
        fix = "Leave --control_share out: review then still checks the prices charged and the forecasts."
    raise InputError(
        f"--control_share is {asked.share:g}, which needs at least {lots.fewest_units(asked.share):,} units to "
        f"compare, but the list has {counted(counts[kind], kind)} with past sales, counting those that a rule ties "
        f"together as one. {fix}"
    )
