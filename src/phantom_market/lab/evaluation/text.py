"""Formats an evaluation's result as text for the terminal, or as a table to export."""

from __future__ import annotations

from typing import Any

from phantom_market.common import console
from phantom_market.results.stats import with_interval

_COSTS = {"coi_watchers": "information cost, watchers", "coi_others": "others"}
_WORST_SHOWN = 5


def describe(document: dict[str, Any], most_markets: int = 20) -> str:
    header = ["score", "revenue", "profit", "leakage"]

    def figures(row: dict[str, Any]) -> list[str]:
        score = with_interval(row["score"]) if isinstance(row["score"], dict) else f"{row['score']:.3f}"
        money = (f"{row[name]:,.2f}" if abs(row[name]) >= 1 else f"{row[name]:.3g}" for name in ("revenue", "profit"))
        return [score, *money, f"{row['coi_leakage']:.3f}"]

    score, markets = document["score"], document["markets"]
    parts = [
        f"{document['policy']} on {document['on']}, {console.counted(document['episodes'], 'episode')} each. "
        "Money is per step.",
        console.table(
            ["", *header, "IQM", "p10"], [["all", *figures(document), f"{score['iqm']:.3f}", f"{score['p10']:.3f}"]]
        ),
    ]
    if worst := document.get("interval.worst"):
        shares = "a share of" if len(markets) == 1 else "a mean share of"
        parts.append(
            f"Over the interval of the agents' share, alpha ± robust_radius, the worst score is "
            f"{with_interval(worst['score'])}, at {shares} {worst['alpha']:.2f}."
        )
    parts.append(_buyers_table(document))
    if document.get("coi_watchers") is not None and document["coi_others"] is not None:
        parts.append(
            "Where watchers bought, the cost of information (the mean price paid less the lowest allowed) is "
            f"{console.amount(document['coi_watchers'])} for them and {console.amount(document['coi_others'])} for "
            "other buyers."
        )
    if seeds := document.get("seeds"):
        parts.append(console.table(["seed", "score"], [[seed["policy"], f"{seed['score']:.3f}"] for seed in seeds]))
    if rival := document.get("against"):
        parts.append(
            f"{rival['policy']} scores {with_interval(rival['score'])}. "
            f"The paired difference is {with_interval(rival['difference'], signed=True)}."
        )
    if "vary" in document:
        rows = [[cell_label(cell), *figures(cell)] for cell in document["vary"]]
        if rival:
            for row, cell in zip(rows, document["vary"], strict=True):
                row.append(with_interval(cell["against"]["difference"], signed=True))
        costs = _COSTS if any(cell.get("coi_watchers") is not None for cell in document["vary"]) else {}
        for row, cell in zip(rows, document["vary"], strict=True):
            row += [_amount(cell.get(name)) for name in costs]
        compared = ["difference"] if rival else []
        parts.append(console.table(["with", *header, *compared, *costs.values()], rows))
        parts.append(_varied_buyers_table(document["vary"]))
    if len(markets) > 1:
        is_cut = len(markets) > most_markets
        shown = sorted(markets, key=lambda market: market["score"])[:_WORST_SHOWN] if is_cut else markets
        rows = [[" ".join(market["name"].split()), *figures(market)] for market in shown]
        parts.append(console.table(["worst markets" if is_cut else "market", *header], rows))
    listing = " --per_market lists every market." if len(markets) > most_markets else ""
    return "\n\n".join([*parts, f"Intervals are 95%. {document['note']}{listing}"])


def cell_label(cell: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in cell["set"].items())


def _amount(value: float | None) -> str:
    return "-" if value is None else console.amount(value)


def _markup(figures: dict[str, Any]) -> str:
    return "-" if figures["list.markup"] is None else f"{figures['list.markup']:.1%}"


def _purchases(figures: dict[str, Any], who: str) -> list[str]:
    return [_amount(figures[f"{who}.{name}"]) for name in ("units", "price", "surplus")]


def _buyers_table(figures: dict[str, Any]) -> str:
    rows = [[who, *_purchases(figures, who)] for who in ("people", "agents")]
    markup = "" if figures["list.markup"] is None else f", and the mean markup on cost is {_markup(figures)}"
    table = console.table(["buyers", "units", "price paid", "surplus"], rows)
    return f"The mean list price is {_amount(figures['list.price'])}{markup}.\n{table}"


def _varied_buyers_table(cells: list[dict[str, Any]]) -> str:
    header = ["with", "price", "markup", "people: units", "paid", "surplus", "agents: units", "paid", "surplus"]
    rows = [[cell_label(cell), _amount(cell["list.price"]), _markup(cell)] for cell in cells]
    for row, cell in zip(rows, cells, strict=True):
        row += [*_purchases(cell, "people"), *_purchases(cell, "agents")]
    return console.table(header, rows)


def as_table(document: dict[str, Any], is_brief: bool) -> tuple[list[str], list[list[Any]]]:
    """A header and rows, to export: one for each varied cell, or else for each market."""
    first = document["markets"][0]
    names = [name for name in ("score", "against", "revenue", "profit") if name in first]
    if not is_brief:
        names += [name for name in first if name not in ("name", *names)]
    if "vary" not in document:
        return ["market", *names], [[row[name] for name in ("name", *names)] for row in document["markets"]]

    # A varied field may bring in a part, and so figures that the unvaried markets lack.
    names += [name for name, value in document["vary"][0].items() if not (is_brief or isinstance(value, dict | list))]

    def shown(cell: dict[str, Any]) -> dict[str, Any]:
        row = {name: str(value) for name, value in cell["set"].items()} | {"score": with_interval(cell["score"])}
        if rival := cell.get("against"):
            row |= {"against": with_interval(rival["score"]), "difference": with_interval(rival["difference"], True)}
        return row | {name: cell[name] for name in names if name in cell and name not in row}

    rows = [shown(cell) for cell in document["vary"]]
    return list(rows[0]), [list(row.values()) for row in rows]
