"""Draws the result of `stress`: for each kind of failure, the policy's loss as the change grows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from phantom_market.results.plots import band, panels, plain_text

_MOST_PANELS, _COLUMNS = 9, 3


def failures_figure(document: Mapping[str, Any]) -> Figure:
    failures = document["failures"][:_MOST_PANELS]
    figure, axes = panels(len(failures), _COLUMNS, height=3.0 if len(failures) > 1 else 3.8)
    for number, (ax, failure) in enumerate(zip(axes, failures, strict=True), 1):
        doses = failure["elsewhere"] if failure["fields"] else failure["elsewhere"][:1]
        last = len(doses) - 1
        if doses:
            band(ax, range(len(doses)), [dose["loss"] for dose in doses], "mean over the starting markets", 0)
        band(ax, [max(last, 0)], [failure["loss"]], "the worst market found", 1, linestyle="none")
        ticks = ["\n".join(map(_tick, dose["set"].values())) for dose in doses]
        ax.set_xticks(range(len(doses)), ticks, fontsize="small")
        names = [plain_text(field["name"], 30) for field in failure["fields"]]
        ax.set_xlabel(",\n".join(names) or "nothing changed")
        ax.set_title(f"{number}. Against {plain_text(failure['rule'], 24)}", fontsize="medium")
        ax.axhline(0, color="black", linewidth=0.8)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.supylabel("loss to the best rule", fontsize="medium")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(f"Where {plain_text(document['policy'])} fails, with 95% intervals")
    return figure


def _tick(value: Any) -> str:
    if isinstance(value, str):
        return plain_text(value, 10)
    return f"{value:.2g}" if abs(value) < 10 else f"{value:,.0f}"
