"""Implements `backtest`, which tests the demand fit and a policy on a shop's own past.

Both see only the earlier periods, and are judged on the later ones.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phantom_market.common import console
from phantom_market.common.errors import InputError
from phantom_market.common.options import BOM_OPTION, Option, documented, with_defaults
from phantom_market.common.rules import SEED, Number, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import StrPath, output_files, plain, write_json
from phantom_market.results import backtests
from phantom_market.retail.recommend import PLAN, POLICY_OPTIONS, no_costs
from phantom_market.retail.sales.options import FITTING_OPTIONS
from phantom_market.shop.policies.plain_policy import plain_policy
from phantom_market.shop.pricing.rule_book import RULE_OPTIONS, rule_book

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from phantom_market.retail.sales.table import Sales

_FEWEST_EARLIER = 4

BACKTEST_OPTIONS = {
    "holdout": Option(
        Number(0, 0.9, above=True),
        "the share of the periods to hold out for testing, taken from the end of the sales",
        0.2,
    ),
    "seed": Option(SEED, "the random seed of the sales that are simulated when the held-out periods are replayed", 0),
    "out": Option(text, "also write the result to this JSON file, for phantom report"),
    "predictions": Option(
        text, "write the units sold and the forecast for each held-out row to this CSV or Parquet file"
    ),
    "overwrite": Option(switch, "replace the files of --out and --predictions if they exist", False),
    "bom": BOM_OPTION,
    **POLICY_OPTIONS,
    **RULE_OPTIONS,
    **FITTING_OPTIONS,
}


@documented(BACKTEST_OPTIONS)
def backtest(path: StrPath, **options: Any) -> dict[str, Any]:
    """Fits demand to a shop's earlier periods, and tests its forecasts and a policy's prices on the later ones.

    `path` is a sales export, and `options` are the flags of `phantom backtest`. Returns a dictionary. Its `"forecast"`
    holds the fit's `"error"` and a log-log regression's `"loglog_error"`, each an absolute error as a share of the
    units sold. Its `"replay"` lists under `"policies"` what each way of pricing earns when the later periods are
    simulated. The replay measures profit, or revenue if the sales have no costs.
    """
    import polars as pl

    from phantom_market.common.table_output import write_table
    from phantom_market.retail.demand import forecasts
    from phantom_market.retail.demand.fitted import fit_screened, fit_series
    from phantom_market.retail.plan.history import History, check_rules
    from phantom_market.retail.plan.replay import replay
    from phantom_market.retail.sales.reading import read_sales

    own = with_defaults(options, BACKTEST_OPTIONS)
    out, predictions = output_files(own, {"out": [".json"], "predictions": [".csv", ".parquet"]}, path, own["rules"])
    # The plan is always replayed, so `--policy plan` compares it with the default policy.
    policy = plain_policy(POLICY_OPTIONS["policy"].default if own["policy"].lower() == PLAN else own["policy"])
    book, sales = rule_book(own["rules"], options), read_sales(path, own)
    if (
        objective := own["objective"] or ("profit" if sales.has_costs else "revenue")
    ) == "profit" and not sales.has_costs:
        raise no_costs(path)
    check_rules(book, sales)
    is_later = _later_rows(path, sales, own["holdout"])
    earlier, screened = fit_series(sales, own["demand"], hidden=is_later), sales.without_stock_outs()
    history, index = History(earlier, ~is_later), sales.series

    # Periods that were out of stock or sold out do not show demand, so they are not scored. Outliers are.
    units, has_past = screened.rows["units"].to_numpy(), earlier["rows"] > 0
    is_judged = is_later & ~np.isnan(units) & has_past[index] & ~screened.is_sold_out
    if not (actual := units[is_judged]).sum():
        raise InputError(f"The later periods of {path} have no sale of a product that sold before. Raise --holdout.")
    if new := int((is_later & ~has_past[index]).sum()):
        screened.tally.notes.append(
            f"Not forecast: {console.counted(new, 'later row')} of products without an earlier sale."
        )
    panel, judged = earlier.panel, index[is_judged]
    predicted, regression = forecasts.medians(earlier.fit, panel, is_judged), forecasts.log_log(panel, is_judged)
    before = panel.units[history.last(~np.isnan(panel.units))][judged]
    errors = [forecasts.error_of(values, actual) for values in (predicted, regression, before)]

    series = np.flatnonzero(has_past & (panel.total(is_judged) > 0))
    if objective == "profit" and (lacking := np.isnan(history.regular_cost[series])).any():
        screened.tally.notes.append(f"Not replayed: {console.counted(int(lacking.sum()), 'product')} without a cost.")
        if not (series := series[~lacking]).size:
            raise no_costs(f"The earlier part of {path}")
    if not sales.has_costs:
        screened.tally.notes.append(
            "Without --cost or --margin_percent, the replay is about revenue, and does not try a flat margin on cost."
        )
    policies = replay(
        history, fit_screened(screened, earlier.fit.curve.name), series, policy, book, objective, own["seed"]
    )

    calendar, period = sales.calendar, sales.rows["period"].to_numpy()
    assert calendar
    periods, which = np.unique(period[is_judged], return_inverse=True)
    totals = {"units": actual, "predicted": predicted, "loglog": regression}
    document = plain(
        {
            "format": FORMAT,
            "kind": "backtest",
            "source": Path(path).name,
            "understood": screened.understood(),
            "period": sales.noun,
            "earlier": calendar.span(period[~is_later]),
            "later": calendar.span(period[is_later]),
            "forecast": {
                **dict(zip(("error", "loglog_error", "same_as_before_error"), errors, strict=True)),
                "rows": len(actual),
                "demand": earlier.fit.curve.name,
                "by_period": {"time": calendar.label(periods)} | {k: np.bincount(which, v) for k, v in totals.items()},
            },
            "replay": {
                "objective": objective,
                "rules": book.as_table(),
                "policies": policies,
                "note": backtests.REPLAY_CAVEAT,
            },
        }
    )
    if out:
        write_json(out, document)
    if predictions:
        names = {"market": sales.markets, "product": sales.products}
        columns = {role: pl.Series(names[role]).gather(earlier[role][judged]) for role in names}
        columns["time"] = pl.Series(calendar.label(periods)).gather(which)
        write_table(predictions, pl.DataFrame(columns | {"units": actual, "predicted": predicted.round(6)}), own["bom"])
    return document


def _later_rows(path: StrPath, sales: Sales, holdout: float) -> NDArray:
    if not sales.calendar:
        raise InputError(
            f"{path} has no column of times, but a backtest splits the sales by time. Name one with --time."
        )
    periods = sales.rows["period"].unique().sort().to_numpy()
    if (kept := len(periods) - max(1, round(holdout * len(periods)))) < _FEWEST_EARLIER:
        raise InputError(
            f"{path} has {console.counted(len(periods), sales.noun)}, and --holdout {holdout:g} leaves "
            f"{max(kept, 0)} to fit, but {_FEWEST_EARLIER} are needed. Lower --holdout, or choose a shorter --period."
        )
    return sales.rows["period"].to_numpy() >= periods[kept]


def describe(document: Mapping[str, Any]) -> str:
    return "\n\n".join(
        [
            "\n".join(document["understood"]),
            backtests.forecast_line(document),
            console.table(*backtests.forecast_table(document)),
            backtests.replay_line(document),
            console.table(*backtests.replay_table(document)),
            document["replay"]["note"],
        ]
    )
