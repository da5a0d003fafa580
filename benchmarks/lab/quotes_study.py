"""This study measures PHANTOM's own mechanism: what agents that open many sessions do to a shop with personal prices.

The seller knows the market and sets the best list prices, and every figure is an expectation, so nothing is trained.
Run `python -m benchmarks.lab.quotes_study [FOLDER]`, or `make agents`. It writes `quotes.json` and `quotes.png` into
FOLDER, by default runs/agents.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

import phantom_market as pm
from phantom_market.common.console import table
from phantom_market.common.writes import write_json
from phantom_market.market.books import mean_books
from phantom_market.market.demand import at_rest
from phantom_market.market.oracle import best_prices
from phantom_market.market.params import Market
from phantom_market.market.runtime.compiling import prepare_jax
from phantom_market.market.trade import mean_trade
from phantom_market.market.welfare import welfare
from phantom_market.results import plots
from phantom_market.results.stats import summarise, with_interval

MARKETS = 256
# All agents are sent by buyers. Without leakage, the objective is the profit.
WORLD: dict[str, Any] = {"population": "wide", "n_products": 4, "alpha": 0, "robust_radius": 0, "lambda_coi": 0}
SETTINGS = pm.Settings(robust_points=1)
USUAL = {"signal_value": 0.3, "delegated_share": 0.3, "agent_sessions": 10, "flag_rate": 0, "detector_power": 0}
# Bounds hold only the list price. Where they bind, a spread would gain merely by quoting beyond them.
WIDER_BOUNDS = 4
SPREADS = np.linspace(0, 0.3, 16)
# For each panel: the field that it varies, its values, and what else differs from `USUAL`.
PANELS: dict[str, tuple[str, tuple[float, ...], dict[str, float]]] = {
    "sessions that an agent opens": ("agent_sessions", (1, 2, 5, 10, 30, 100), {}),
    "share of buyers who send an agent": ("delegated_share", (0, 0.1, 0.3, 0.6, 0.9), {}),
    "power of the shop's detector": ("detector_power", (0, 1, 2, 3, 4, 5, 6), {"flag_rate": 0.05}),
}
FIXED, BEST = "fixed spread", "best spread"


class Outcome(NamedTuple):
    """Of one market, for each step. A cost of information is the price paid over the lowest quote, less 1."""

    profit: Any
    spread: Any
    people_surplus: Any
    agents_surplus: Any
    people_coi: Any
    agents_coi: Any


@jax.jit
@jax.vmap
def _outcomes(market: Market) -> Outcome:
    prices = best_prices(SETTINGS, market).prices
    demand = at_rest(market, prices)
    units = mean_trade(SETTINGS, demand, prices, market.alpha).traffic.units
    # In PHANTOM's theorem, the lowest price is the lowest quote.
    quoting = demand._replace(market=demand.market.replace(price_low=prices * (1 - market.quote_spread)))
    _, _, people, agents = welfare(SETTINGS, market, quoting, prices, market.alpha, units, None)
    profit = mean_books(SETTINGS, demand, prices, prices).metrics["profit"]
    costs = (buyers.paid / buyers.least - 1 for buyers in (people, agents))
    return Outcome(profit, market.quote_spread, people.surplus, agents.surplus, *costs)


@functools.cache
def by_spread(**fields: float) -> Outcome:
    """Each figure is (spreads, markets)."""
    pins: dict[str, Any] = WORLD | USUAL | fields
    shops = pm.sample_markets(MARKETS, split="heldout", quote_spread=0, **pins)
    shops = shops.replace(price_low=shops.price_low / WIDER_BOUNDS, price_high=shops.price_high * WIDER_BOUNDS)
    found = [_outcomes(shops.replace(quote_spread=shops.quote_spread + spread)) for spread in SPREADS.tolist()]
    return Outcome(*map(np.array, zip(*found, strict=True)))


def at_spreads(outcome: Outcome, chosen: NDArray) -> Outcome:
    return Outcome(*(figure[chosen, np.arange(MARKETS)] for figure in outcome))


def cell(fields: Mapping[str, float]) -> dict[str, Any]:
    """The fixed spread is each shop's best without agents. Money is a share of its profit at one price for all."""
    alone, found = by_spread(delegated_share=0), by_spread(**fields)
    one_price, fixed = at_spreads(found, np.zeros(MARKETS, int)), alone.profit.argmax(axis=0)
    whole_gain = np.mean(alone.profit.max(axis=0) / one_price.profit - 1)
    summaries = {}
    for name, chosen in ((FIXED, fixed), (BEST, found.profit.argmax(axis=0))):
        outcome = at_spreads(found, chosen)
        figures = {name: getattr(outcome, name) for name in ("spread", "people_coi", "agents_coi")}
        for money in ("profit", "people_surplus", "agents_surplus"):
            figures[f"{money}_gain"] = (getattr(outcome, money) - getattr(one_price, money)) / one_price.profit
        figures["gain_kept"] = figures["profit_gain"] / whole_gain
        summaries[name] = {name: summarise(values) for name, values in figures.items() if not np.isnan(values).any()}
    return summaries


def study() -> dict[str, Any]:
    panels = {
        label: [{"field": field, "value": value, **cell(others | {field: value})} for value in values]
        for label, (field, values, others) in PANELS.items()
    }
    return {"markets": MARKETS, "usual": USUAL, "panels": panels}


def plot(found: Mapping[str, Any]) -> Figure:
    rows = {
        "profit, against one\nprice for all": {"profit_gain": "the shop"},
        "cost of information: price\npaid above the lowest quote": {"people_coi": "people", "agents_coi": "agents"},
    }
    figure, axes = plots.panels(len(rows) * len(PANELS), len(PANELS), height=3.1)
    grid, buyers = np.reshape(np.array(axes), (len(rows), -1)), ["profit_gain", "people_coi", "agents_coi"]
    for row, (ylabel, lines) in zip(grid, rows.items(), strict=True):
        for ax, (xlabel, cells) in zip(row, found["panels"].items(), strict=True):
            for (name, who), spread in ((line, spread) for line in lines.items() for spread in (FIXED, BEST)):
                shown = {place: one[spread][name] for place, one in enumerate(cells) if name in one[spread]}
                look = {"linestyle": "--", "markerfacecolor": "white"} if spread == FIXED else {"linestyle": "-"}
                plots.band(ax, list(shown), list(shown.values()), f"{who}, {spread}", buyers.index(name), **look)
            ax.set_xticks(range(len(cells)), [f"{one['value']:g}" for one in cells])
            ax.set(xlabel=xlabel if ax in grid[-1] else "", ylabel=ylabel if ax is row[0] else "")
            ax.axhline(0, color="black", linewidth=0.8)
            ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            if ax is not row[0]:
                ax.sharey(row[0])
                ax.autoscale_view()
    handles = [line for ax in grid[:, 0] for line in ax.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("Personal prices against agents that take the lowest quote, with 95% intervals")
    return figure


def describe(found: Mapping[str, Any]) -> str:
    names = "profit_gain", "gain_kept", "people_surplus_gain", "agents_surplus_gain", "agents_coi", "spread"
    return "\n\n".join(
        table(
            [f"{cells[0]['field']}, {spread}", *names],
            [
                [f"{one['value']:g}", *(with_interval(one[spread][n]) if n in one[spread] else "" for n in names)]
                for one in cells
            ],
        )
        for cells in found["panels"].values()
        for spread in (FIXED, BEST)
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/agents")
    prepare_jax()
    result = study()
    write_json(folder / "quotes.json", result)
    print(f"{describe(result)}\n\nWrote {plots.save(plot(result), folder / 'quotes.png')} and quotes.json beside it.")
