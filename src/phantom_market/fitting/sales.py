"""`fit_sales`: a markets file from rows of market, product, price and units, with how far to trust it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phantom_market.core import console
from phantom_market.core.rules import ListOf, choice, switch, text
from phantom_market.core.writes import StrPath, output_file, plain, write_json
from phantom_market.files.upgrade import FORMAT
from phantom_market.options.option import Option, documented, with_defaults

if TYPE_CHECKING:
    from collections.abc import Mapping

SALES_OPTIONS = {
    "market": Option(text, "the column that names the market or store"),
    "product": Option(text, "the column that names the product"),
    "price": Option(text, "the column of prices"),
    "units": Option(text, "the column of units sold"),
    "cost": Option(text, "the column of unit costs, or one number"),
    "margin_percent": Option(text, "the column of margins as a percentage of the price, or one number"),
    "controls": Option(ListOf(text, True, True), "columns of numbers that also move demand, such as promotions", ()),
    "decimal": Option(choice("point", "comma"), "the decimal mark, where the file leaves it in doubt"),
    "out": Option(text, "the markets file to write"),
    "plot": Option(text, "the .png or .svg of data and curves (default: beside --out)"),
    "overwrite": Option(switch, "replace those files if they exist", False),
}


@documented(SALES_OPTIONS)
def fit_sales(path: StrPath, **options: Any) -> dict[str, Any]:
    """The content of a markets file, which is written, with a plot, if `out` is given.

    `options` are the flags of `phantom fit sales`. Columns with usual names are found unaided.
    """
    from phantom_market.fitting.fitted_markets import fit_series, market_entries, overall_notes
    from phantom_market.fitting.sales_table import read_sales
    from phantom_market.results import plots

    own = with_defaults(options, SALES_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"])
    plot = own["plot"] or (out and out.with_suffix(".png"))
    if plot:
        plots.kind_of(output_file(plot, own["overwrite"]))
    sales = read_sales(path, own)
    fitted = fit_series(sales)
    notes = {"source": Path(path).name, **overall_notes(sales, fitted), "plot": plot}
    document = plain({"format": FORMAT, "fit": notes, "markets": market_entries(sales, fitted)})
    if out:
        write_json(out, document)
    if plot:
        plots.save(plots.demand_curves(fitted.examples(sales)), plot)
    return document


def describe(document: Mapping[str, Any], most: int = 30) -> str:
    """A fit as text."""
    notes, markets = document["fit"], document["markets"]
    columns = ", ".join(
        f"{role}={','.join(c) if isinstance(c, list) else c}" for role, c in notes["columns"].items() if c
    )
    lines = [
        f"Fitted {console.counted(notes['series'], 'demand curve')} in {console.counted(len(markets), 'market')} "
        f"from {console.counted(notes['rows'], 'row')} ({columns}).",
        *(
            f"Not used: {console.counted(found['rows'], 'row')} with {reason}, the first being row "
            f"{found['first_row']}."
            for reason, found in notes["not_used"].items()
        ),
        *notes["notes"],
        "",
    ]
    series = [
        (
            market["name"],
            product,
            market["fit"]["elasticity"][j],
            market["fit"]["elasticity_ci95"][j],
            market["fit"]["flags"][j],
        )
        for market in markets
        for j, product in enumerate(market["products"])
        if market["fit"]["rows"][j]
    ]
    if len(series) <= most:
        rows = [
            [m, p, f"{e:.2f} ({ends[0]:.2f} to {ends[1]:.2f})", "; ".join(flags)] for m, p, e, ends, flags in series
        ]
        lines += [console.table(["market", "product", "elasticity (95% interval)", "flags"], rows), ""]
    low, middle, high = notes["elasticity_quantiles"]
    lines.append(
        f"Elasticity at the median price: median {middle:.2f}, and from {low:.2f} to {high:.2f} for four in five."
    )
    if error := notes["heldout_error"]:
        lines.append(
            f"Absolute error on {error['rows']:,} held-out rows, as a share of their units: {error['model']:.1%}, "
            f"against {error['log_log']:.1%} for a log-log regression."
        )
    flagged = Counter(flag for *_, flags in series for flag in flags)
    lines += [f"Flagged: {flag} in {n:,} of {len(series):,}." for flag, n in flagged.most_common()]
    lines.append(
        'Each curve\'s interval and flags are under "fit" in the file. Sales say nothing of alpha: set it with --alpha.'
    )
    return "\n".join(lines)
