"""Draws plots from stored results.

Lines differ by marker and dash as well as by colour, so they can be read in greyscale.
"""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from phantom_market.common.errors import InputError
from phantom_market.common.writes import StrPath, write_bytes
from phantom_market.results import robustness
from phantom_market.results.groups import Run, described

# `scaling_points` for each group of runs.
Curves = Mapping[str, Sequence[Mapping[str, Any]]]
SCORE = "score (share of the oracle's objective)"
_COLOURS = (
    *("#003f7f", "#d55e00", "#007a5a", "#8a4f9e", "#555555", "#b8860b"),
    *("#3d9bd6", "#c2185b", "#7a9a01", "#6b3e1d", "#00a5a8", "#f08fb0"),
)
_MARKERS = "os^DvPX<>*h"
_DASHES = ("-", "--", "-.", ":")
_MOST_LINES, _MOST_PANELS = len(_COLOURS), 6
# An interval from fewer seeds is too wide to draw, so the seeds are drawn themselves.
_SEEDS_FOR_A_BAND = 5
KINDS = ("png", "svg", "pdf")


def plain_text(text: Any, longest: int = 60) -> str:
    """A user's name as a label: never maths, never hidden by a leading underscore, and of bounded length."""
    words = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    words = words if len(words) <= longest else words[: longest - 3] + "..."
    if words.startswith("_"):
        words = " " + words
    return words.replace("$", r"\$")


def style(index: int, **changes: Any) -> dict[str, Any]:
    colour, marker, dash = (options[index % len(options)] for options in (_COLOURS, _MARKERS, _DASHES))
    return {"color": colour, "marker": marker, "linestyle": dash, "markersize": 4.5, "linewidth": 1.5} | changes


def panels(n: int = 1, columns: int = 2, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    columns = min(columns, n)
    rows = math.ceil(n / columns)
    figure = Figure(figsize=(7 if columns == 1 else 9.5, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(n)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.9")
        ax.set_axisbelow(True)
    return figure, axes


def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    # Journals refuse the Type 3 fonts that a PDF would have. Without a date, the same plot is the same file.
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with matplotlib.rc_context({"svg.hashsalt": "phantom", "pdf.fonttype": 42}), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format=kind, dpi=130, metadata=undated)
    return buffer.getvalue()


def kind_of(path: StrPath) -> str:
    if (kind := Path(path).suffix.lower().lstrip(".")) not in KINDS:
        raise InputError(f"The plot's file is {path}, but it must end in .png, .svg or .pdf. Change its ending.")
    return kind


def save(figure: Figure, path: StrPath) -> Path:
    write_bytes(path, render(figure, kind_of(path)))
    return Path(path)


def band(ax: Axes, x: Sequence[float], summaries: Sequence[Any], label: str, index: int, **changes: Any) -> None:
    look, (low, high) = style(index, **changes), np.array([summary["ci95"] for summary in summaries], float).T
    ax.plot(x, [summary["mean"] for summary in summaries], label=label, **look)
    if len(x) > 1:
        ax.fill_between(x, low, high, color=look["color"], alpha=0.16, linewidth=0)
    else:
        ax.vlines(x, low, high, color=look["color"])


def _by_markets(title: str, draw: Callable[[Axes, Any], None], by_markets: Mapping[str, Any]) -> Figure:
    """Scores on different markets do not compare, so each set of markets has a panel and a scale of its own."""
    shown = list(by_markets.items())[:_MOST_PANELS]
    figure, axes = panels(len(shown))
    for ax, (markets, content) in zip(axes, shown, strict=True):
        draw(ax, content)
        if len(by_markets) > 1:
            ax.set_title(f"Scored with {plain_text(markets, 40)}", fontsize="medium")
    cut = f" (the first {len(shown)} of {len(by_markets)} sets of markets)" if len(shown) < len(by_markets) else ""
    figure.suptitle(title + cut)
    return figure


def scaling_curve(curves: Curves) -> Figure:
    return scaling_panels({"": curves})


def scaling_panels(by_markets: Mapping[str, Curves]) -> Figure:
    return _by_markets("Score against the number of training markets", _draw_scaling, by_markets)


def _draw_scaling(ax: Axes, curves: Curves) -> None:
    seeds = [len(point["seeds"]) for points in curves.values() for point in points]
    has_dots = max(seeds) > 1 and min(seeds) < _SEEDS_FOR_A_BAND

    def line(points: Sequence[Mapping[str, Any]], split: str, label: str, index: int, **changes: Any) -> None:
        x, summaries = [point["n_markets"] for point in points], [point[split] for point in points]
        if not has_dots:
            return band(ax, x, summaries, label, index, **changes)
        look = style(index, **changes)
        ax.plot(x, [summary["mean"] for summary in summaries], label=label, **look)
        dots = np.array([(point["n_markets"], score) for point in points for score in point["by_seed"][split]])
        ax.plot(*dots.T, ".", color=look["color"], alpha=0.45, markersize=6, markeredgewidth=0)

    for index, (name, points) in enumerate(list(curves.items())[:_MOST_LINES]):
        prefix = f"{plain_text(name)}: " if len(curves) > 1 else ""
        line(points, "heldout", f"{prefix}held-out markets", index, linestyle="-")
        colour = {"color": _COLOURS[1]} if len(curves) == 1 else {}
        line(points, "train", f"{prefix}training markets", index, linestyle="--", markerfacecolor="white", **colour)
    sizes = sorted({point["n_markets"] for points in curves.values() for point in points})
    ax.set(xscale="log", xlabel="markets trained on", ylabel=SCORE)
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    shown = "Small dots are single seeds" if has_dots else "With 95% intervals"
    ax.legend(frameon=False, loc="lower right", title=shown, title_fontsize="small")


def arm_scores(arms: Sequence[Mapping[str, Any]]) -> Figure:
    """The held-out score of each arm of a sweep, at the most markets that it was trained on."""
    figure, (ax,) = panels(height=1.4 + 0.3 * len(arms))
    for row, arm in enumerate(arms):
        heldout = arm["points"][-1]["heldout"]
        ax.hlines(row, *heldout["ci95"], color=_COLOURS[0])
        ax.plot(heldout["mean"], row, **style(0))
    ax.set_yticks(range(len(arms)), [plain_text(described(arm["set"]), 45) for arm in arms])
    ax.set(xlabel=SCORE, ylim=(len(arms) - 0.5, -0.5))
    figure.suptitle("Held-out score of each arm, with 95% intervals")
    return figure


def _mark_online_phase(ax: Axes, runs: Sequence[Run]) -> None:
    for step in {run["config"]["offline_steps"] for run in runs if run["config"].get("online_steps")}:
        ax.axvline(step, color="0.3", linestyle=":", linewidth=1.2)
        ax.annotate(
            "online phase", (step, 0.5), (4, 0), ("data", "axes fraction"), "offset points", fontsize=8, color="0.3"
        )


def _steps_axis(ax: Axes, runs: Sequence[Run]) -> None:
    kinds = {"updates" if run["config"]["algo"] == "fmq" else "market steps" for run in runs}
    ax.set_xlabel(" or ".join(sorted(kinds)))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    _mark_online_phase(ax, runs)


def run_curves(run: Run) -> Figure:
    """One run: its scores, and the learner's own figures."""
    log = run["log"]
    if not log:
        raise InputError(f"The run {run['config']['tag']!r} has no rows to plot yet. Wait for its first evaluation.")
    titles = {
        "online_score": "score while exploring",
        "value_loss": "value loss",
        "entropy": "entropy",
        "approx_kl": "KL per update",
        "explained_variance": "explained variance",
        "policy_loss": "policy loss",
        "mean_q": "mean Q",
        "epsilon": "epsilon",
        "mean_eta": "trust-region radius",
        "sps": "steps per second",
    }
    shown = [name for name in titles if any(name in row for row in log)][:5]
    figure, axes = panels(1 + len(shown), height=2.7)
    steps = [row["step"] for row in log]
    for index, (name, label) in enumerate({"score": "held-out", "train_score": "training"}.items()):
        axes[0].plot(steps, [row[name] for row in log], label=f"{label} markets", **style(index))
    axes[0].set_ylabel("score")
    axes[0].legend(frameon=False)
    for ax, name in zip(axes[1:], shown, strict=True):
        ax.plot(steps, [row.get(name, math.nan) for row in log], **style(0))
        ax.set_ylabel(titles[name])
    for ax in axes:
        _steps_axis(ax, [run])
    final = run["final"]
    result = (
        f": held-out score {final['heldout']['mean']:.3f}, static prices {final['static']['mean']:.3f}" if final else ""
    )
    figure.suptitle(plain_text(run["config"]["tag"]) + result)
    return figure


def learning_curves(groups: Mapping[str, Sequence[Run]]) -> Figure:
    return learning_panels({"": groups})


def learning_panels(by_markets: Mapping[str, Mapping[str, Sequence[Run]]]) -> Figure:
    """Each group's mean held-out score, and the range over its seeds."""
    return _by_markets("Learning curves, with the range over seeds", _draw_learning, by_markets)


def _draw_learning(ax: Axes, groups: Mapping[str, Sequence[Run]]) -> None:
    shown = list(groups.items())[:_MOST_LINES]
    for index, (name, runs) in enumerate(shown):
        steps = [row["step"] for row in runs[0]["log"]]
        scores = np.array(
            [np.interp(steps, *np.array([(r["step"], r["score"]) for r in run["log"]]).T) for run in runs]
        )
        ax.plot(steps, scores.mean(axis=0), label=plain_text(name, 40), **style(index))
        ax.fill_between(
            steps, scores.min(axis=0), scores.max(axis=0), color=style(index)["color"], alpha=0.14, linewidth=0
        )
    _steps_axis(ax, [run for _, runs in shown for run in runs])
    ax.set_ylabel("held-out score")
    cut = f"the first {len(shown)} of {len(groups)}" if len(shown) < len(groups) else None
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, fontsize="small", title=cut)


def varied_scores(evaluation: dict[str, Any]) -> Figure:
    """An evaluation with `--vary`: a map for two fields, such as alpha and the radius, and a line for one."""
    cells = evaluation.get("vary") or []
    names = list(cells[0]["set"]) if cells else []
    if len(names) not in (1, 2):
        raise InputError(
            f"The evaluation varies {len(names)} fields, but a plot takes one or two. Evaluate with "
            "--vary alpha=0,0.4,0.8 --vary robust_radius=0,0.2."
        )
    figure, (ax,) = panels()
    ticks = [list(dict.fromkeys(cell["set"][name] for cell in cells)) for name in names]
    ax.set(xlabel=names[0], title=f"Score of {plain_text(Path(evaluation['policy']).name)}")
    ax.set_xticks(range(len(ticks[0])), [plain_text(tick) for tick in ticks[0]])
    if len(names) == 1:
        band(ax, range(len(cells)), [cell["score"] for cell in cells], "", 0)
        ax.set_ylabel(SCORE)
        return figure
    scores = np.array([cell["score"]["mean"] for cell in cells]).reshape(len(ticks[0]), -1).T
    image = ax.imshow(scores, origin="lower", aspect="auto", cmap="cividis")
    for (row, column), score in np.ndenumerate(scores):
        ax.text(
            column,
            row,
            f"{score:.3f}",
            ha="center",
            va="center",
            color="black" if score > scores.min() + 0.55 * np.ptp(scores) else "white",
        )
    ax.set_yticks(range(len(ticks[1])), [plain_text(tick) for tick in ticks[1]])
    ax.set_ylabel(names[1])
    ax.grid(False)
    figure.colorbar(image, label="score")
    return figure


def specialists(rows: Sequence[dict[str, Any]]) -> Figure:
    """The `specialists` of a sweep's summary."""
    if not rows:
        raise InputError("The sweep has no specialists to plot. Run it again with --specialists.")
    figure, (ax,) = panels()
    labels = {
        "generalist": f"generalist ({rows[0]['n_markets']:,} markets)",
        "specialist": "trained on that market alone",
    }
    for index, (side, label) in enumerate(labels.items()):
        means, ends = np.array([row[side]["mean"] for row in rows]), np.array([row[side]["ci95"] for row in rows])
        places = np.arange(len(rows)) + 0.24 * index - 0.12
        ax.errorbar(means, places, xerr=np.abs(ends.T - means), label=label, capsize=3, **style(index, linestyle=""))
    ax.set_yticks(range(len(rows)), [plain_text(row["market"]) for row in rows])
    ax.invert_yaxis()
    ax.set(xlabel=SCORE, title="Generalist against specialists, with 95% intervals")
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    return figure


def episode(evaluation: dict[str, Any], most: int = 6) -> Figure:
    """An evaluation with `--trace`: each product's price beside the best, and below it any stock and waiting agents."""
    if not (trace := evaluation.get("trace")):
        raise InputError("The evaluation holds no episode. Evaluate with --trace 0.")
    prices, series = np.array(trace["prices"]), {k: np.array(v, float) for k, v in trace.get("parts", {}).items()}
    amounts = {label: values for label, values in series.items() if not label.endswith("price")}
    other_prices = {label: values for label, values in series.items() if label not in amounts}
    shown = min(most, prices.shape[1], 3 if amounts else most)
    figure, axes = panels(shown * (1 + len(amounts)), columns=min(3, shown), height=2.5)
    for product, ax in enumerate(axes[:shown]):
        ax.plot(prices[:, product], color=_COLOURS[0], label="policy", zorder=3)
        if "planner_prices" in trace:
            planned = np.array(trace["planner_prices"])[:, product]
            steps = trace["history"] + 1 + np.arange(len(planned))
            ax.plot(steps, planned, color=_COLOURS[1], linestyle="--", label="planner")
        else:
            ax.axhline(trace["oracle_prices"][product], color=_COLOURS[1], linestyle="--", label="oracle")
        for index, (label, values) in enumerate(other_prices.items(), start=2):
            ax.plot(values[:, product], label=plain_text(label), **style(index, marker=""))
        ax.set(xlabel="step", ylabel="price", title=f"product {product + 1} of {prices.shape[1]}")
        for below, (label, values) in zip(axes[shown + product :: shown], amounts.items(), strict=True):
            below.plot(values[:, product], color=_COLOURS[4])
            below.set(xlabel="step", ylabel=plain_text(label), ylim=(min(0, *values[:, product]), None))
    figure.legend(*axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=4)
    figure.suptitle(
        f"One episode of {plain_text(Path(evaluation['policy']).name)} in market {plain_text(trace['market'])}"
    )
    return figure


def benchmark_curves(document: dict[str, Any], figure_name: str = "score") -> Figure:
    """`score` or `revenue` against alpha, for each tier."""
    figure, (ax,) = panels(height=4.6)
    for index, (name, cells) in enumerate(robustness.series(document).items()):
        alphas = [cell["alpha"] for cell in cells]
        if figure_name == "score":
            band(ax, alphas, [cell["score"] for cell in cells], name, index)
        else:
            ax.plot(alphas, [cell["revenue"] for cell in cells], label=name, **style(index))
    ylabel = SCORE if figure_name == "score" else "revenue per step"
    ax.set(xlabel="agents' share (alpha)", ylabel=ylabel, title=f"{figure_name.capitalize()} as agents arrive")
    figure.legend(frameon=False, loc="outside right center")
    return figure


def robust_effects(document: dict[str, Any]) -> Figure:
    figure, (ax,) = panels()
    lines = {name: [cell for cell in cells if "effect" in cell] for name, cells in robustness.series(document).items()}
    for index, (name, cells) in enumerate(item for item in lines.items() if item[1]):
        band(ax, [cell["alpha"] for cell in cells], [cell["effect"] for cell in cells], name, index)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(
        xlabel="agents' share (alpha)",
        ylabel="score less that of plain training",
        title="Paired effects, with 95% intervals",
    )
    figure.legend(frameon=False, loc="outside right center")
    return figure


def search_trials(summary: dict[str, Any]) -> Figure:
    """The finished trials against each setting, the most important first."""
    trials = [trial for trial in summary["trials"] if trial["status"] == "finished"]
    names = list(dict.fromkeys([*summary["importance"], *(name for trial in trials for name in trial["params"])]))[:6]
    figure, axes = panels(len(names), columns=3, height=2.9)
    for ax, name in zip(axes, names, strict=True):
        points = [(trial["params"][name], trial["value"]) for trial in trials if name in trial["params"]]
        x = [
            value if isinstance(value, float | int) and not isinstance(value, bool) else plain_text(value, 12)
            for value, _ in points
        ]
        ax.plot(x, [value for _, value in points], **style(0, linestyle=""), alpha=0.8)
        if not isinstance(x[0], str) and min(x) > 0 and max(x) > 20 * min(x):  # type: ignore[operator]
            ax.set_xscale("log")
        share = summary["importance"].get(name)
        ax.set(xlabel=name, ylabel=f"validation {summary['metric']}")
        ax.set_title(
            "too few trials to tell" if share is None else f"explains {share:.0%} of the variance", fontsize=10
        )
    return figure


def demand_curves(examples: Sequence[dict[str, Any]]) -> Figure:
    """Each example has a `title`, the data's `prices` and `units`, and the fitted `curve` over a `grid` of prices."""
    figure, axes = panels(len(examples), columns=3, height=2.7)
    for ax, example in zip(axes, examples, strict=True):
        ax.plot(
            example["prices"],
            example["units"],
            ".",
            color="0.55",
            markersize=4,
            label="sales, less season, controls and rivals' prices",
        )
        ax.plot(example["grid"], example["curve"], color=_COLOURS[0], linewidth=2, label="fitted demand")
        ax.set(xlabel="price", ylabel="units", ylim=(0, None))
        ax.set_title(plain_text(example["title"], 32), fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=2)
    figure.suptitle("Demand in the largest series (market / product)")
    return figure


def forecast_totals(backtest: Mapping[str, Any]) -> Figure:
    figure, (ax,) = panels(height=3.4)
    totals = backtest["forecast"]["by_period"]
    for index, (key, label) in enumerate(
        {"units": "sold", "predicted": "the fit", "loglog": "log-log regression"}.items()
    ):
        ax.plot(totals[key], label=label, **style(index))
    ticks = range(0, len(totals["time"]), math.ceil(len(totals["time"]) / 6))
    ax.set_xticks(ticks, [plain_text(totals["time"][tick]) for tick in ticks])
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set(xlabel=backtest["period"], ylabel="units, summed over products", ylim=(0, None))
    figure.legend(frameon=False, loc="outside upper center", ncols=3)
    return figure
