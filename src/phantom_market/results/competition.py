"""Draws the result of `compete`: the sellers' prices between the two yardsticks, and what followed a deviation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from phantom_market.results.plots import band, panels, plain_text, style

_YARDSTICKS = {"joint_price": ("joint price", "--"), "nash_price": ("Nash price", ":")}
_MARKERS_ON_A_LINE = 10


def competition_figure(document: Mapping[str, Any]) -> Figure:
    drawings: list[tuple[Any, Any]] = [(_draw_prices, document)]
    drawings += [
        (draw, document[name])
        for name, draw in (("deviation", _draw_deviation), ("vary", _draw_varied))
        if name in document
    ]
    figure, axes = panels(len(drawings), height=4.6)
    for ax, (draw, content) in zip(axes, drawings, strict=True):
        draw(ax, content)
        ax.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)
    figure.suptitle(f"{len(document['sellers'])} sellers on {plain_text(document['on'])}")
    return figure


def _draw_prices(ax: Axes, document: Mapping[str, Any]) -> None:
    steps = document["path"]["steps"]
    every = max(1, len(steps) // _MARKERS_ON_A_LINE)
    for index, (seller, prices) in enumerate(zip(document["sellers"], document["path"]["prices"], strict=True)):
        name = plain_text(f"{index + 1}: {seller['policy']}", 36)
        ax.plot(steps, prices, label=name, **style(index, linestyle="-", markevery=(index % every, every)))
    for name, (label, dash) in _YARDSTICKS.items():
        if document[name] is not None:
            ax.axhline(document[name], label=label, color="0.3", linestyle=dash, linewidth=1.2)
    ax.set(xlabel="step", ylabel="mean price")
    ax.set_title(
        "Prices" if document["nash_price"] is not None else "Prices (there is no Nash price)", fontsize="medium"
    )


def _draw_deviation(ax: Axes, deviation: Mapping[str, Any]) -> None:
    for index, (name, label) in enumerate(
        (("own_path", f"seller {deviation['seller']}"), ("others_path", "the others"))
    ):
        changes = np.expm1([0.0, *deviation[name]])
        ax.plot(np.arange(len(changes)) - 1, changes, label=label, **style(index, markersize=3))
    # Without a floor on the scale, rounding would look like an answer.
    low, high = ax.get_ylim()
    ax.set(
        xlabel="steps after the deviation",
        ylabel="price, against no deviation",
        ylim=(min(low, -0.02), max(high, 0.005)),
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(f"Seller {deviation['seller']} plays its best reply once", fontsize="medium")


def _draw_varied(ax: Axes, cells: Sequence[Mapping[str, Any]]) -> None:
    settings = [list(cell["set"].values()) for cell in cells]
    is_numeric = all(len(values) == 1 and isinstance(values[0], int | float) for values in settings)
    if is_numeric:
        cells = sorted(cells, key=lambda cell: list(cell["set"].values()))
        x = sorted(values[0] for values in settings)
    else:
        x = list(range(len(cells)))
        ax.set_xticks(x, [plain_text(", ".join(map(str, values)), 20) for values in settings], rotation=45, ha="right")
    band(ax, x, [{"mean": cell["price"], "ci95": cell["price_ci95"]} for cell in cells], "price", 0)
    for name, (label, dash) in _YARDSTICKS.items():
        prices = np.array([cell[name] for cell in cells], float)
        ax.plot(x, prices, label=label, color="0.3", linestyle=dash, linewidth=1.2, marker=".")
    ax.set(xlabel=plain_text(", ".join(cells[0]["set"])), ylabel="mean price")
    ax.set_title("Prices in the last third of the steps", fontsize="medium")
