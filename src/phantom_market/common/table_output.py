"""Writes tables as CSV, Excel or Parquet, in which a user's text never becomes a formula."""

from __future__ import annotations

import io
from pathlib import Path

import polars as pl

from phantom_market.common.errors import require
from phantom_market.common.writes import replacing


def write_table(path: Path, frame: pl.DataFrame, bom: bool = False) -> None:
    """As Parquet, Excel or CSV, by the name's ending. Excel on Windows takes a CSV for UTF-8 only with a `bom`."""
    # Written to memory first, since Polars hides the system's reason for a failed write inside errors of its own.
    content = io.BytesIO()
    if path.suffix.lower() == ".parquet":
        frame.write_parquet(content)
    elif path.suffix.lower() == ".xlsx":
        as_written = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
        with require("xlsxwriter", "excel").Workbook(content, as_written) as book:
            formats = {pl.String: "@", pl.Float64: "General"}
            frame.write_excel(book, dtype_formats=formats, autofit=True, freeze_panes=(1, 0))  # type: ignore[arg-type]
    else:
        header = pl.DataFrame({"name": frame.columns}).select(_as_text(pl.col("name"))).to_series()
        guarded = frame.with_columns(_as_text(pl.col(pl.String)).replace("", None))
        guarded.rename(dict(zip(frame.columns, header, strict=True))).write_csv(
            content, include_bom=bom, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ"
        )
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


def _as_text(cells: pl.Expr) -> pl.Expr:
    """A spreadsheet would run a cell that starts like a formula. A plain negative number does not."""
    return cells.str.replace(r"^([=+\-@\t\r])", "'$1").str.replace(r"^'(-\d+(\.\d+)?)$", "$1")
