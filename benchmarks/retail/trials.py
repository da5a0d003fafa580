"""Control groups and reviews in shops whose true gain is known: `make bench ONLY=review`.

The prices are scripted, so that the gain is known and hundreds of shops can be run. The control group is drawn, and
the sales are read and reviewed, by the product's own code. A review's `looks` are what each earlier review said.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import optimize

import phantom_market as pm
from benchmarks.harness import Figure
from benchmarks.retail import harder_shops, weekly_shops
from benchmarks.retail.weekly import next_list, over_shops
from benchmarks.retail.weekly_shops import FIRST_MONDAY, WEEKS, Clean
from phantom_market.common.options import from_flags
from phantom_market.retail.ledger.file import ROW_COLUMNS, open_ledger
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales
from phantom_market.retail.trial.control_group import Asked, drawn_group

SHOPS, SHARE = 200, 0.2


class Large(Clean):
    size = 200


class Seasonal(harder_shops.Drifting):
    """The shop has a season and weekly shocks, and each product drifts and has a smaller season of its own."""

    size = 200

    def open(self) -> None:
        super().open()
        self.peaks = self.rng.uniform(0, 52, self.size)

    def season(self) -> NDArray:
        return super().season() + 0.05 * np.cos(2 * np.pi * (self.week - self.peaks) / 52)


def _switched(shop: Any, own: NDArray) -> NDArray:
    """From each product's demand by itself to that beside the others on its shelf, as in a logit model."""
    shelf, switching = shop.shelves(), (0.3, 0.5, 0.75)[shop.seed % 3]
    appeal = np.bincount(shelf, own * shop.base) / np.bincount(shelf, shop.base)
    return own / (1 - switching + switching * appeal[shelf])


class Switching(Seasonal):
    """Up to three quarters of the buyers that a product loses take another, and no column says which."""

    def shelves(self) -> NDArray:
        return np.zeros(self.size, int)

    def curve(self, prices: NDArray) -> NDArray:
        return _switched(self, super().curve(prices))


class Shelved(Switching):
    """They switch within fifty categories, which the export names."""

    def shelves(self) -> NDArray:
        return np.arange(self.size) % 50

    def columns(self) -> dict[str, NDArray]:
        return {"category": np.strings.add("C", self.shelves().astype(str))}


class SteadySwitching(Large):
    """Switching without seasons or drift, where the intervals are narrow enough for its bias to show."""

    def shelves(self) -> NDArray:
        return np.zeros(self.size, int)

    def demand(self, prices: NDArray) -> NDArray:
        return _switched(self, super().demand(prices) / self.base) * self.base


class Changing(Seasonal):
    """A product is discontinued about once in two years, and one is launched as often. Neither has rows meanwhile."""

    def open(self) -> None:
        super().open()
        self.launched, self.withdrawn = self.rng.uniform([[-120], [30]], [[80], [230]], (2, self.size))

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * (self.launched <= self.week) * (self.week < self.withdrawn)

    def is_exported(self, row: tuple) -> bool:
        return row[3] > 0


class Tail(weekly_shops.LongTail):
    size = 200


@dataclasses.dataclass(frozen=True)
class Script:
    """What is charged in the trial. Without a `gain` or `is_moved`, the lists change nothing.

    gain: the treated group's, from the first week. is_moved: its prices head for the best ones, by 5% a week.
    overruled: the share of those that the shop does not charge. is_restless: the shop's own prices go on changing.
    """

    gain: float = 0.0
    is_moved: bool = False
    overruled: float = 0.0
    is_restless: bool = False
    weeks: int = WEEKS


class Result(NamedTuple):
    """Each says whether it was so at any weekly look, or at the last. width: of the last interval."""

    declared: bool
    proven: bool
    always_covered: bool
    covered: bool
    error: float
    width: float
    detectable: float


def begin_trial(sales_file: Path, ledger: Path, share: float = SHARE, **options: Any) -> tuple[pl.DataFrame, dict]:
    """Draws the group, and writes a first list that keeps each series' last price. Returns its rows and its design."""
    sales = read_sales(sales_file, from_flags(ReadingOptions, options), needs_dates=True)
    last = sales.rows.with_columns(series=sales.series).group_by("series", maintain_order=True).last()
    listed = last.select("series", "price", "cost", has_end=False)
    group = drawn_group(sales, listed, Asked(share), "profit")
    rows = sales.names.with_columns(price=last["price"], new_price=last["price"], unit_cost=last["cost"])
    rows = rows.with_columns(pl.lit(None).alias(name) for name in ROW_COLUMNS if name not in rows.columns)
    rows = rows.hstack(group.rows)
    entry = {"after": group.design["since"], "objective": "profit", "control": group.design, "reading": options}
    with open_ledger(ledger) as opened:
        opened.add(entry | {"rows": rows.to_dict(as_series=False)}, is_same_period=False)
    return rows, group.design


def _export(shop: Clean, path: Path) -> None:
    """As `Clean.export` does, but fast."""
    columns = {name: np.concatenate([week[name] for week in shop.rows]) for name in shop.rows[0]}
    days = np.datetime64(FIRST_MONDAY) + 7 * np.arange(shop.week).repeat(shop.size)
    rows = pl.DataFrame({"week": days, "sku": shop.skus * shop.week, **columns})
    rows.filter(shop.is_exported((None, None, None, pl.col("units")))).write_csv(path)


def _prices_gaining(shop: Clean, is_treated: NDArray, gain: float) -> NDArray:
    """Some of the way to the best prices, or away from them. Where even those gain less, they are taken."""
    step = np.where(is_treated, np.log(shop.best_prices() / shop.prices), 0.0)

    def excess(way: float) -> float:
        after, before = (
            (p - shop.cost) * shop.demand(p) @ is_treated for p in (shop.prices * np.exp(way * step), shop.prices)
        )
        return float(after / before - 1 - gain)

    way = 1.0 if gain > 0 and excess(1) < 0 else optimize.brentq(excess, 0, 1 if gain > 0 else -3)
    return shop.prices * np.exp(way * step)


def scripted(script: Script, family: type[Clean], seed: int) -> Result:
    shop, rng = family(seed), np.random.default_rng([26, seed])
    with tempfile.TemporaryDirectory() as folder:
        sales, ledger = Path(folder, "sales.csv"), Path(folder, "ledger.jsonl")
        _export(shop, sales)
        rows, design = begin_trial(sales, ledger)
        in_trial, is_control = (np.isin(shop.skus, rows.filter(is_so)["product"]) for is_so in (True, "is_control"))
        is_treated, own, listed = in_trial & ~is_control, shop.prices, shop.prices
        best = _prices_gaining(shop, is_treated, script.gain) if script.gain else shop.cost + shop.usual / shop.slope
        earned = np.zeros((script.weeks, 2))
        for week in range(script.weeks):
            shop.prices = own
            own = shop.past_prices().round(2) if script.is_restless else own
            listed = best if script.gain else best.clip(0.95 * listed, 1.05 * listed) if script.is_moved else own
            charged = np.where(is_treated & (rng.random(shop.size) >= script.overruled), listed, own).round(2)
            earned[week] = [(prices - shop.cost) * shop.demand(prices) @ is_treated for prices in (charged, own)]
            if script.gain and not week:  # More buyers make up for what even the best prices fall short by.
                lift = (1 + script.gain) * earned[0, 1] / earned[0, 0]
                shop.base, earned[0, 0] = shop.base * np.where(is_treated, lift, 1), lift * earned[0, 0]
            shop.trade(charged)
        _export(shop, sales)
        truth = np.array(script.gain) if script.gain else np.divide(*earned.cumsum(axis=0).T) - 1
        return _judged(pm.review(sales, ledger=ledger), truth, design)


def _judged(review: dict[str, Any], truth: NDArray, design: dict[str, Any]) -> Result:
    low, high = np.array([look["ci95"] or [-np.inf, np.inf] for look in review["looks"]]).T
    truth = np.broadcast_to(truth, low.shape)
    is_covered, is_proven = (low <= truth) & (truth <= high), np.where(truth > 0, low > 0, high < 0)
    error = review["looks"][-1]["mean"] - truth[-1]
    declared, detectable = ((low > 0) | (high < 0)).any(), design["detectable"]["13"] or np.inf
    return Result(declared, is_proven.any(), is_covered.all(), is_covered[-1], error, high[-1] - low[-1], detectable)


@functools.cache
def _real_sales(path: str) -> pl.DataFrame:
    return pl.read_csv(path)


def replayed(path: str, _: Any, seed: int) -> Result:
    """Dominick's orange juice, in which nothing is changed: some of its stores, for 26 weeks from a random one."""
    rows, rng = _real_sales(path), np.random.default_rng(seed)
    stores, start = rng.permutation(rows["store"].unique().sort()), int(rng.integers(80, 135))
    rows = rows.filter(pl.col("store").is_in(stores[: (83, 40, 20, 10)[seed % 4]]))
    with tempfile.TemporaryDirectory() as folder:
        sales, ledger = Path(folder, "sales.csv"), Path(folder, "ledger.jsonl")
        rows.filter(pl.col("week") < start).write_csv(sales)
        design = begin_trial(sales, ledger, margin_percent="profit")[1]
        rows.filter(pl.col("week") < start + WEEKS).write_csv(sales)
        return _judged(pm.review(sales, ledger=ledger), np.zeros(1), design)


def end_to_end(family: type[Clean], seed: int, weeks: int = 13) -> tuple[float, float, float, float]:
    """With `recommend`'s own prices: the treated group's true gain, the measured one, and the ends of its interval."""
    shop, held, earned = family(seed), family(seed), np.zeros(2)
    with tempfile.TemporaryDirectory() as name:
        for _ in range(weeks):
            shop.export(folder := Path(name))
            rows = pl.DataFrame(
                next_list(folder, control_share=SHARE, control_anyway=True, seed=seed, **shop.flags)["prices"]
            ).sort("product")
            is_treated = (rows["group"] == "treated").to_numpy()
            for side, (one, prices) in enumerate([(shop, rows["new_price"].to_numpy()), (held, held.prices)]):
                earned[side] += (prices - one.cost) * one.demand(prices) @ is_treated
                one.trade(prices)
        shop.export(folder)
        gain = pm.review(folder / "sales.csv")["gain"]["profit"]
    return earned[0] / earned[1] - 1, gain["mean"], *gain["ci95"]


def _results(measure: Callable[..., Result], family: type[Clean], seeds: range) -> tuple[Result, str]:
    """The shares of shops, and a few words on the errors and the intervals."""
    (found,) = over_shops(measure, [family], seeds)
    each, shares = Result(*found.T), Result(*found.mean(axis=0))
    return shares, (
        f"of {len(seeds)}; error {100 * shares.error:+.1f}, sd {100 * np.std(each.error):.1f}; median interval "
        f"±{50 * np.median(each.width):.1f}, detectable in 13 weeks {100 * np.median(each.detectable):.1f}"
    )


def figures(seeds: range = range(SHOPS)) -> Iterator[Figure]:
    """Set ORANGE_JUICE to the path of Dominick's orange juice sales to replay those too."""
    unchanged: dict[str, tuple[Callable[..., Result], type[Clean]]] = {
        family.__name__: (functools.partial(scripted, Script(is_restless=family is Seasonal)), family)
        for family in (Clean, Seasonal, Changing, Tail)
    }
    if path := os.environ.get("ORANGE_JUICE"):
        unchanged["orange juice"] = functools.partial(replayed, path), Clean
    for name, (measure, family) in unchanged.items():
        found, detail = _results(measure, family, seeds)
        yield Figure(f"{name}: false alarms in {WEEKS} looks", found.declared, detail, at_most=0.06)
    for family in (Seasonal, Switching, SteadySwitching, Shelved, Changing):
        found, detail = _results(functools.partial(scripted, Script(is_moved=True, overruled=0.2)), family, seeds)
        name = f"{family.__name__}, a fifth overruled: covered at every look"
        yield Figure(name, found.always_covered, f"{found.covered:.1%} at the last, {detail}", 0.93)
    for gain in (0.08, -0.08):
        found, detail = _results(functools.partial(scripted, Script(gain, weeks=13)), Large, seeds)
        name = f"Clean, 200 products: {gain:+.0%} proven in 13 weeks"
        yield Figure(name, found.proven, f"{found.always_covered:.1%} covered, {detail}", 0.8)


def end_to_end_figures() -> Iterator[Figure]:
    families = Large, weekly_shops.AlreadyRight, weekly_shops.Matched, weekly_shops.Promoted, Switching, Shelved
    for family, ((true, mean, low, high),) in zip(families, over_shops(end_to_end, families, range(2, 3)), strict=True):
        detail = f"interval {100 * low:+.1f} to {100 * high:+.1f}; the truth is {100 * true:+.1f}"
        yield Figure(f"{family.__name__}: measured gain in %, after 13 lists", 100 * mean, detail)
