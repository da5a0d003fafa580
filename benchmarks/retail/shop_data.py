"""Measures how the fits and price lists scale with their data, and their accuracy on known demand."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

import phantom_market as pm
from benchmarks.harness import Figure, best_times, in_fresh_process
from benchmarks.retail import known_shops

_SIZES = 10**6, 10**7


def _write_totals(path: Path, rows: int) -> None:
    """A hundred weeks of twenty products in each store."""
    rng, series = np.random.default_rng(0), np.arange(rows) // 100
    usual, deal = rng.uniform(2, 6, series[-1] + 1)[series], rng.random(rows) < 0.1
    price = np.round(usual * rng.uniform(0.85, 1.2, rows) * (1 - 0.2 * deal), 2)
    units = rng.poisson(100 * (price / usual) ** -2.5 * (1 + 0.3 * deal) * rng.gamma(50, 1 / 50, rows))
    columns = {"price": price, "units": units, "cost": np.round(0.55 * usual, 2), "deal": deal.astype(np.int8)}
    pl.DataFrame({"week": np.arange(rows) % 100, "store": series // 20, "sku": series % 20, **columns}).write_csv(path)


def _write_order_lines(path: Path, rows: int) -> None:
    """Two years of fifty products in each store, with ten lines a product and week, and 1% of returns."""
    rng, stores = np.random.default_rng(0), rows // 50_000
    prices = np.round(rng.uniform(4, 30, (stores, 50, 1)) * (moves := rng.uniform(0.8, 1.2, (stores, 50, 104))), 2)
    cells = rng.choice(prices.size, rows, p=(moves**-2 / np.sum(moves**-2)).ravel())
    store, sku, week = np.unravel_index(cells, prices.shape)
    time = (known_shops.MONDAY + 7 * week).astype("M8[ms]") + rng.integers(7 * 86_400_000, size=rows)
    units = np.where(rng.random(rows) < 0.01, -1, rng.geometric(0.7, rows))
    lines = pl.DataFrame({"date": time, "store": store, "sku": sku, "quantity": units, "price": prices.ravel()[cells]})
    lines.sort("date").with_row_index("order_id").write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def _write_events(path: Path, rows: int) -> None:
    pm.simulate(sessions=round(rows / 3.54), out=path)  # A default session has 3.54 events.


def _timed(call: str, path: Path) -> tuple[float, float]:
    """Seconds, imports included, and peak memory."""
    return in_fresh_process(
        f"import time, phantom_market\npath = {str(path)!r}\n"
        f"start = time.perf_counter()\nphantom_market.{call}\nresult = time.perf_counter() - start"
    )


def fit_figures() -> Iterator[Figure]:
    jobs = {
        _write_order_lines: {"fit sales, order lines,": "fit_sales(path)"},
        _write_events: {"fit behaviour": "fit_behaviour(path)", "audit": "audit(path)"},
    }
    for write, calls in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{rows}.csv") for rows in _SIZES]
            for path, rows in zip(paths, _SIZES, strict=True):
                write(path, rows)
            for name, call in calls.items():
                (few, _), (many, peak) = (_timed(call, path) for path in paths)
                yield Figure(
                    f"{name} on 10 million rows / 1 million", many / few, f"{many:.1f} s and {few:.1f} s", at_most=12
                )
                yield Figure("its peak memory, GiB", peak, at_most=4)


def daily_figures() -> Iterator[Figure]:
    def fit_of(folder: str, days: int) -> Callable[[], object]:
        rng, path = np.random.default_rng(0), Path(folder, f"{days}.csv")
        price = np.repeat(np.round(rng.uniform(2, 3, days), 2), 7)[:days]
        units = rng.poisson(
            50 * (price / 2.5) ** -2 * np.exp(0.3 * np.sin(np.arange(days) / 58) + rng.normal(0, 0.2, days))
        )
        pl.DataFrame({"date": known_shops.MONDAY + np.arange(days), "price": price, "units": units}).write_csv(path)
        return lambda: pm.recommend(path, margin_percent=40)

    with tempfile.TemporaryDirectory() as folder:
        for days in (90, 365):
            few, many = best_times(fit_of(folder, days), fit_of(folder, 10 * days), repeats=2)
            name = f"recommend on one product's {10 * days:,} days / {days}"
            yield Figure(name, many / few, f"{many:.1f} s and {few:.1f} s", at_most=12)


def pricing_figures() -> Iterator[Figure]:
    small, large = (pm.Pricer(prices=np.full(n, 10.0), unit_cost=5) for n in (100, 1000))
    few, many = best_times(*(lambda p=p: p.step(np.full(len(p.prices), 20)) for p in (small, large)), repeats=200)
    yield Figure(
        "a Pricer's step, 1,000 products / 100", many / few, f"{1e3 * many:.2f} and {1e3 * few:.2f} ms", at_most=12
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{rows}.csv") for rows in (10**5, 10**6)]
        for path in paths:
            _write_totals(path, int(path.stem))
        few, many = (_timed("recommend(path, controls='deal')", path)[0] for path in paths)
        fit = _timed("fit_sales(path, controls='deal')", paths[1])[0]
    yield Figure(
        "recommend on a million weekly totals / 100,000", many / few, f"{many:.1f} s and {few:.1f} s", at_most=12
    )
    yield Figure("recommend / fit sales, on a million", many / fit, f"{many:.1f} s and {fit:.1f} s", at_most=2)


def recovery(seeds: range, path: Path) -> dict[str, np.ndarray]:
    """From two years of order lines: the errors of elasticities and substitution, and whether intervals cover."""
    found: dict[str, list[float]] = {"error": [], "is_covered": [], "substitution_error": []}
    for seed in seeds:
        rng = np.random.default_rng([13, seed])
        shop = known_shops.draw_shop(rng)
        prices = known_shops.past_prices(shop, 104, rng)
        known_shops.order_lines(known_shops.weekly_totals(shop, prices, shop.sell(prices, rng)), rng).write_csv(path)
        (market,) = pm.fit_sales(path)["markets"]
        truth = np.diag(shop.elasticities(np.array(market["fit"]["median_price"])))
        low, high = np.transpose(market["fit"]["elasticity_ci95"])
        found["error"] += list(market["fit"]["elasticity"] / truth - 1)
        found["is_covered"] += list((low < truth) & (truth < high))
        found["substitution_error"].append(market["substitution"] - shop.substitution)
    return {name: np.array(values) for name, values in found.items()}


def gap_closed(seeds: range, lists: int, path: Path) -> np.ndarray:
    """(lists,): the share of the gap to the best profit that each weekly list closes, after 60 varied weeks."""
    gains, gaps = np.zeros(lists), 0.0
    for seed in seeds:
        rng = np.random.default_rng([14, seed])
        shop = known_shops.draw_shop(rng)
        prices = known_shops.past_prices(shop, 60, rng, with_season=0)
        units, start, best = shop.sell(prices, rng), shop.profit(prices[-1]), shop.best_profit()
        for week in range(lists):
            known_shops.weekly_totals(shop, prices, units).write_csv(path)
            new = np.array([[row["new_price"] for row in pm.recommend(path)["prices"]]])
            prices, units = np.vstack([prices, new]), np.vstack([units, shop.sell(new, rng, 60 + week)])
            gains[week] += (shop.profit(new[0]) - start) / best
        gaps += 1 - start / best
    return gains / gaps


def known_shop_figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        found, closed = (
            recovery(range(100), Path(folder, "sales.csv")),
            gap_closed(range(40), 10, Path(folder, "sales.csv")),
        )
    errors, sigmas = np.abs(found["error"]), np.abs(found["substitution_error"])
    yield Figure(
        "elasticities within 15%", np.mean(errors < 0.15), f"median error {np.median(errors):.1%}", at_least=0.9
    )
    yield Figure("95% intervals that cover", found["is_covered"].mean(), at_least=0.9)
    yield Figure(
        "substitution within 0.1", np.mean(sigmas < 0.1), f"median error {np.median(sigmas):.3f}", at_least=0.9
    )
    yield Figure("gap closed by the first price list", closed[0], at_least=0.2)
    yield Figure("by the tenth", closed[-1], f"{closed.mean():.2f} over all ten", at_least=0.5)
