"""`recommend`: from a sales export to the next price list."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from phantom_market.core import console
from phantom_market.core.errors import InputError, require
from phantom_market.core.rules import choice, switch, text
from phantom_market.core.writes import StrPath, output_files, plain, write_json
from phantom_market.files.upgrade import FORMAT
from phantom_market.options.option import BOM_OPTION, Option, documented, with_defaults
from phantom_market.pricing.plain_policy import plain_policy
from phantom_market.pricing.rule_book import RULE_OPTIONS, rule_book
from phantom_market.results.price_words import CAVEAT, money, price_text, product_label, total_line
from phantom_market.sales.options import FITTING_OPTIONS

if TYPE_CHECKING:
    from collections.abc import Mapping

POLICY_OPTIONS = {
    "policy": Option(
        text, "pretrained, pretrained:wide, baseline:climb, or a .pkl of observation version 2 or 3", "pretrained"
    ),
    "objective": Option(choice("profit", "revenue"), "what prices should raise; profit needs costs"),
}
RECOMMEND_OPTIONS = {
    "out": Option(text, "the price list to write: .csv, .xlsx or .json"),
    "report": Option(text, "also write a page to send, as .html"),
    "overwrite": Option(switch, "replace those files if they exist", False),
    "bom": BOM_OPTION,
    **POLICY_OPTIONS,
    **RULE_OPTIONS,
    **FITTING_OPTIONS,
}


def no_costs(path: StrPath) -> InputError:
    return InputError(
        f"{path} has no costs, but the price that earns most depends on them. Give --cost or --margin_percent, each a "
        "column or one number, or aim at revenue with --objective revenue."
    )


@documented(RECOMMEND_OPTIONS)
def recommend(path: StrPath, **options: Any) -> dict[str, Any]:
    """`{"prices", "total", "doubts", ...}`, where `prices` has a dict for each product that is still on sale.

    `options` are the flags of `phantom recommend`; `rules` may also be a dict. Files are written if they are named.
    """
    from phantom_market.advice.history import check_rules
    from phantom_market.advice.price_list import price_list
    from phantom_market.files.table_output import write_table
    from phantom_market.fitting.fitted import fit_series
    from phantom_market.sales.reading import read_sales

    own = with_defaults(options, RECOMMEND_OPTIONS)
    kinds = {"out": [".csv", ".xlsx", ".json", ".parquet"], "report": [".html", ".htm"]}
    out, report = output_files(own, kinds, path, own["rules"])
    if out and out.suffix.lower() == ".xlsx":
        require("xlsxwriter", "excel")
    policy, book, objective = (
        plain_policy(own["policy"]),
        rule_book(own["rules"], options),
        own["objective"] or "profit",
    )
    sales = read_sales(path, own, needs_dates=True)
    if not sales.has_costs and objective == "profit":
        raise no_costs(path)
    check_rules(book, sales)
    fitted = fit_series(sales, own["demand"])
    found = price_list(fitted, policy, book, objective)
    before, after = (found.table[name].sum() for name in (objective, f"new_{objective}"))
    document = plain(
        {
            "format": FORMAT,
            "kind": "prices",
            "source": Path(path).name,
            "policy": policy.name,
            "objective": objective,
            "period": sales.noun,
            "understood": fitted.sales.understood(),
            "rules": book.as_table(),
            "heldout_error": fitted.heldout_error,
            "total": {"before": before, "after": after},
            "doubts": found.doubts,
        }
    ) | {"prices": found.table.to_dicts()}
    if out and out.suffix.lower() == ".json":
        write_json(out, document)
    elif out:
        write_table(out, found.table, own["bom"])
    if report:
        from phantom_market.advice.charts import product_charts
        from phantom_market.results.price_page import write_price_page

        write_price_page(report, document, product_charts(found))
    return document


def describe(document: Mapping[str, Any], most: int = 10) -> str:
    """The largest moves and the total, as text."""
    objective, prices = document["objective"], document["prices"]
    moved = [row for row in prices if row["new_price"] != row["price"]]
    # Many moves are equally large, at the limit that the rules set. The biggest sellers then come first.
    moved.sort(key=lambda row: (-round(abs(row["change"]), 2), -row["revenue"]))
    has_markets = len({row["market"] for row in prices}) > 1
    rows = [
        [
            (f"{row['market']} / " * has_markets + product_label(row))[:40],
            *map(price_text, (row["price"], row["new_price"])),
            f"{row['change']:+.1%}",
            "" if row[objective] is None else money(row[f"new_{objective}"] - row[objective], signed=True),
            row["evidence"],
            row["reason"],
        ]
        for row in moved[:most]
    ]
    header = ["largest moves", "price", "new price", "change", objective, "evidence", "reason"]
    table = [console.table(header, rows, words=2), ""] if rows else []
    return "\n".join([*document["understood"], "", *table, total_line(document), *document["doubts"], CAVEAT])
