"""Implements `backtest`, which tests the demand fit and a policy on a shop's own past.

Both see only the earlier periods, and are judged on the later ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common import console
from phantom_market.common.errors import InputError
from phantom_market.common.options import documented, from_flags, table_of
from phantom_market.common.table_output import write_table
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import Output, StrPath, output_files, plain, write_json
from phantom_market.results import backtests
from phantom_market.retail.demand import forecasts
from phantom_market.retail.demand.expectations import Beliefs
from phantom_market.retail.demand.fitted import fit_series
from phantom_market.retail.inputs import sales_to_fit
from phantom_market.retail.options import (
    PLAN,
    USUAL_POLICY,
    BacktestOptions,
)
from phantom_market.retail.plan.history import History, check_rules, no_costs
from phantom_market.retail.plan.replay import replay
from phantom_market.retail.sales.table import Sales
from phantom_market.shop.policies.plain_policy import plain_policy
from phantom_market.shop.pricing.rule_book import rule_book

_FEWEST_EARLIER = 4


@documented(table_of(BacktestOptions))
def backtest(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Fits demand to a shop's earlier periods, and tests its forecasts and a policy's prices on the later ones.

    `path` is a sales export, and `flags` are those of `phantom backtest`. Returns a dictionary. Its `"forecast"`
    holds the fit's `"error"` and a log-log regression's `"loglog_error"`, each an absolute error as a share of the
    units sold. Its `"replay"` lists under `"policies"` what each way of pricing earns when the later periods are
    simulated. The replay measures profit, or revenue if the sales have no costs.
    """
    options = from_flags(BacktestOptions, flags)
    out, predictions = output_files(
        Output("--out", options.out, [".json"]),
        Output("--predictions", options.predictions, [".csv", ".parquet"]),
        overwrite=options.overwrite,
        inputs=[path, options.rules, options.events],
    )
    # The plan is always replayed, so `--policy plan` compares it with the default policy.
    policy = plain_policy(USUAL_POLICY if options.policy.lower() == PLAN else options.policy)
    book, sales = rule_book(options.rules, options), sales_to_fit(path, options)
    objective = options.objective or ("profit" if sales.has_costs else "revenue")
    if objective == "profit" and not sales.has_costs:
        raise no_costs(path)
    check_rules(book, sales)
    is_later = _later_rows(path, sales, options.holdout)
    beliefs = Beliefs(options.elasticity)
    earlier, notes = fit_series(sales, options.demand, beliefs, hidden=is_later), []
    history, index = History(earlier, ~is_later), sales.series

    # Stock-outs, sell-outs and campaigns do not show the usual demand, so they are not scored. Outliers are.
    units, has_past = sales.rows["units"].to_numpy(), earlier["rows"] > 0
    is_judged = is_later & ~np.isnan(units) & has_past[index] & ~sales.is_sold_out & ~sales.is_campaign
    if not (actual := units[is_judged]).sum():
        raise InputError(
            f"The later periods of {path} have no usual sale of a product that sold before, as when they are "
            "all campaigns. Raise --holdout."
        )
    if new := int((is_later & ~has_past[index]).sum()):
        notes.append(f"Not forecast: {console.counted(new, 'later row')} of products without an earlier sale.")
    panel, judged = earlier.panel, index[is_judged]
    predicted, regression = (
        forecasts.medians(earlier.fit, panel, is_judged),
        forecasts.log_log(earlier.plain_panel, is_judged),
    )
    before = panel.units[history.last(~np.isnan(panel.units))][judged]
    errors = [forecasts.error_of(values, actual) for values in (predicted, regression, before)]

    series = np.flatnonzero(has_past & (panel.total(is_judged) > 0))
    if objective == "profit" and (lacking := np.isnan(history.regular_cost[series])).any():
        notes.append(f"Not replayed: {console.counted(int(lacking.sum()), 'product')} without a cost.")
        if not (series := series[~lacking]).size:
            raise no_costs(f"The earlier part of {path}")
    if not sales.has_costs:
        notes.append(
            "Without --cost or --margin_percent, the replay is about revenue, and does not try a flat margin on cost."
        )
    whole = fit_series(sales, earlier.fit.curve.name, beliefs)
    policies = replay(history, whole, series, policy, book, objective, options.seed)

    calendar, period = sales.calendar, sales.rows["period"].to_numpy()
    assert calendar
    periods, which = np.unique(period[is_judged], return_inverse=True)
    totals = {"units": actual, "predicted": predicted, "loglog": regression}
    document = plain(
        {
            "format": FORMAT,
            "kind": "backtest",
            "source": Path(path).name,
            "understood": sales.noting(*notes).understood(),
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
        write_table(
            predictions, pl.DataFrame(columns | {"units": actual, "predicted": predicted.round(6)}), options.bom
        )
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
