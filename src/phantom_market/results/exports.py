"""Exports a table of results as CSV, for a spreadsheet, or as LaTeX, for a paper."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from phantom_market.common.writes import write_bytes

ENDINGS = (".csv", ".tex")
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"
# As `with_interval` writes it.
_ESTIMATE = re.compile(rf"({_NUMBER}) \((?:({_NUMBER}) to ({_NUMBER})|no interval)\)")
_IN_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{
        letter: f"\\text{name}{{}}"
        for letter, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    },
}


def export_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Writes a table in the format that the path's ending names.

    A cell is a float, or text as it is displayed. The first column names the row.
    """
    if path.suffix.lower() == ".tex":
        write_bytes(path, _as_latex(header, rows).encode())
        return
    import polars as pl  # Most evaluations write no table, and need not wait for it.

    from phantom_market.common.table_output import write_table

    columns: dict[str, Sequence[Any]] = {}
    for index, name in enumerate(header):
        cells = [row[index] for row in rows]
        columns |= _as_numbers(name, cells) if index or name == "markets" else {name: cells}
    write_table(path, pl.DataFrame(columns, strict=False))


def _as_numbers(name: str, cells: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """A column of estimates becomes three: the means, and the intervals' ends."""

    def number(text: str | None) -> float | None:
        return (float if "." in text else int)(text.replace(",", "")) if text else None

    if not all(isinstance(cell, str) for cell in cells):
        return {name: cells}
    if all(re.fullmatch(_NUMBER, cell) for cell in cells if cell):
        return {name: list(map(number, cells))}
    found = [_ESTIMATE.fullmatch(cell) for cell in cells]
    if not all(match or not cell for match, cell in zip(found, cells, strict=True)):
        return {name: cells}
    ends = enumerate(("", " low", " high"), start=1)
    return {f"{name}{end}": [match and number(match[group]) for match in found] for group, end in ends}


def _as_latex(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        text = " ".join(value.split()) if isinstance(value, str) else f"{value:,.3f}"
        text = "".join(_IN_LATEX.get(letter, letter) for letter in text if letter.isprintable())
        if re.fullmatch(_NUMBER, text) or _ESTIMATE.fullmatch(text):
            return text.replace("-", "$-$")
        # After the end of a row, LaTeX would take a bracket or a star for an option.
        return "{}" + text if text.startswith(("[", "*")) else text

    head, *body = (" & ".join(map(cell, row)) + r" \\" for row in (header, *rows))
    opening = r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule"
    return "\n".join([*opening, head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
