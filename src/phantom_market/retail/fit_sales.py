"""Implements `fit_sales`, which makes a markets file from a sales export and says how far to trust it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from phantom_market.common import console
from phantom_market.common.options import documented, from_flags, table_of
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import Output, StrPath, output_files, plain, write_json
from phantom_market.retail.demand.expectations import Beliefs
from phantom_market.retail.demand.fitted import Fitted, fit_series
from phantom_market.retail.demand.fitted_markets import check_size, market_entries, overall_notes
from phantom_market.retail.inputs import sales_to_fit
from phantom_market.retail.options import (
    FitSalesOptions,
)
from phantom_market.retail.sales.tally import Tally, understood


@documented(table_of(FitSalesOptions))
def fit_sales(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Fits demand curves to a sales export, and returns the content of a markets file as a dictionary.

    If `out` is given, it also writes that file and a plot of the curves. `flags` are those of `phantom fit
    sales`. Columns with common names are found without being named.
    """
    options = from_flags(FitSalesOptions, flags)
    if options.out and not options.plot:
        options = dataclasses.replace(options, plot=str(Path(options.out).with_suffix(".png")))
    out, plot = output_files(
        Output("--out", options.out, [".json"]),
        Output("--plot", options.plot, [".png", ".svg", ".pdf"]),
        overwrite=options.overwrite,
        inputs=[path],
    )
    sales = sales_to_fit(path, options).net_of_tax()
    if "tax" in sales.columns:
        sales = sales.noting("The markets' prices are net of tax.")
    check_size(sales)
    fitted = fit_series(sales, options.demand, Beliefs(options.elasticity))
    sales, entries = fitted.sales, market_entries(fitted.sales, fitted, options.alpha)
    if doubt := fitted.verdict.doubt:
        sales = sales.noting(f"The history cannot be trusted: {doubt.why}. The elasticities lean on their prior.")
    if lacking := fitted.series["cost"].null_count():
        whose = f"{console.counted(lacking, 'product')} without a cost" if sales.has_costs else "each product"
        sales = sales.noting(
            f"The unit_cost of {whose} is taken as its lowest price. Give costs with --cost or --margin_percent."
        )
    if smaller := [entry["fit"]["scale"] for entry in entries if entry["fit"]["scale"] < 1]:
        sales = sales.noting(
            f"{console.counted(len(smaller), 'market')} would pass the limit on traffic. Their units and money are "
            f"scaled down by the factor fit.scale in the file, whose smallest value is {min(smaller):.2g}."
        )
    notes = {"source": Path(path).name, **overall_notes(sales, fitted), "plot": plot}
    document = plain({"format": FORMAT, "fit": notes}) | {"markets": entries}
    if out:
        write_json(out, document)
    if plot:
        from phantom_market.results import plots

        plots.save(plots.demand_curves(_examples(fitted)), plot)
    return document


def _examples(fitted: Fitted, most: int = 9) -> list[dict[str, Any]]:
    """Data and curve for the largest series, of as many different products as possible."""
    ranked = fitted.series.sort("rows", "total", descending=True, maintain_order=True)
    turns = ranked.with_columns(turn=pl.int_range(pl.len()).over("product")).sort("turn", maintain_order=True)
    sales, units, found = fitted.sales, fitted.at_usual_level(), []
    for one in turns.head(most).sort("series").iter_rows(named=True):
        first, last = np.searchsorted(sales.series, [one["series"], one["series"] + 1])
        rows, grid = slice(first, last, 1 + (last - first) // 400), np.linspace(one["price_low"], one["price_high"], 60)
        curve = fitted.fit.on_curve(np.full(len(grid), one["series"]), grid / one["median_price"])
        found.append(
            {
                "title": f"{sales.markets[one['market']]} / {sales.products[one['product']]}",
                "prices": fitted.panel.price[rows] * one["median_price"],
                "units": units[rows],
                "grid": grid,
                "curve": curve * fitted.fit.usual_units[one["series"]],
            }
        )
    return found


def describe(document: Mapping[str, Any], most: int = 30) -> str:
    """A fit as text."""
    notes, markets = document["fit"], document["markets"]
    series = [
        (market["name"], product, *(market["fit"][key][j] for key in ("elasticity", "elasticity_ci95", "flags")))
        for market in markets
        for j, product in enumerate(market["products"])
        if market["popularity"][j]
    ]
    lines = [
        *understood(notes.get("read_as", ""), notes["columns"], Tally(notes["notes"], notes["not_used"])),
        "",
        f"Fitted {console.counted(notes['series'], notes.get('demand', 'normal') + ' demand curve')} in "
        f"{console.counted(len(markets), 'market')}.",
    ]
    if len(series) <= most:
        rows = [
            [m, p, f"{e:.2f} ({ends[0]:.2f} to {ends[1]:.2f})", "; ".join(flags)] for m, p, e, ends, flags in series
        ]
        lines += [console.table(["market", "product", "elasticity (95% interval)", "flags"], rows), ""]
    low, middle, high = notes["elasticity_quantiles"]
    lines.append(
        f"Elasticity at the median price: median {middle:.2f}, and from {low:.2f} to {high:.2f} for 80% of the curves."
    )
    lines += _substitution(markets) + _controls(markets, notes["columns"]["controls"])
    if error := notes["heldout_error"]:
        others = [
            f"{value:.1%} for the {name} curve and "
            for name, value in error.get("curves", {}).items()
            if name != notes["demand"]
        ]
        lines.append(
            f"Absolute error on {error['rows']:,} held-out rows, as a share of their units: {error['model']:.1%}, "
            f"against {''.join(others)}{error['log_log']:.1%} for a log-log regression."
        )
    flagged = Counter(flag for *_, flags in series for flag in flags)
    lines += [f"Flagged: {flag} in {n:,} of {len(series):,}." for flag, n in flagged.most_common()]
    alpha = markets[0].get("alpha")
    lines.append(
        f"Agents make {alpha:.0%} of the visits, as --alpha says."
        if alpha
        else "The markets have no agents, since sales say nothing of them. --alpha adds some."
    )
    return "\n".join([*lines, 'Each curve\'s interval and flags are under "fit" in the file.'])


def _substitution(markets: list[dict[str, Any]]) -> list[str]:
    found = sorted(
        {(m["substitution"], m["fit"]["substitution_se"]) for m in markets if m["fit"].get("substitution_se")}
    )
    if not found:
        return []
    (low, error), (high, _) = found[0], found[-1]
    size = (
        f"{low:.2f} (standard error {error:.2f})" if high - low < 0.005 else f"from {low:.2f} to {high:.2f} by category"
    )
    return [f"Substitution, the share of a product's lost buyers who take another: {size}."]


def _controls(markets: list[dict[str, Any]], names: list[str]) -> list[str]:
    effects = {
        name: [e for market in markets for e in market["fit"].get("controls", {}).get(name, ()) if e is not None]
        for name in names
    }
    found = [f"{name} {np.expm1(min(np.median(values), 20)):+.1%}" for name, values in effects.items() if values]
    return [f"Median effect on units when a control variable rises by 1: {', '.join(found)}."] if found else []
