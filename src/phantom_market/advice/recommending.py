"""Implements `recommend`, which turns a sales export into the next price list."""

from __future__ import annotations

import contextlib
import datetime
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phantom_market.core import console
from phantom_market.core.errors import InputError, require
from phantom_market.core.rules import Number, choice, switch, text
from phantom_market.core.writes import StrPath, output_files, plain, write_json
from phantom_market.files.upgrade import FORMAT
from phantom_market.options.option import BOM_OPTION, Option, documented, with_defaults
from phantom_market.pricing.plain_policy import plain_policy
from phantom_market.pricing.rule_book import RULE_OPTIONS, RuleBook, rule_book
from phantom_market.results.price_words import (
    caveat,
    findings,
    money,
    price_text,
    product_label,
    since_lines,
    total_line,
)
from phantom_market.results.review_words import control_lines
from phantom_market.sales.options import FITTING_OPTIONS, READING_OPTIONS

if TYPE_CHECKING:
    from collections.abc import Mapping

    from phantom_market.advice.ledger import Ledger
    from phantom_market.advice.standing import Known
    from phantom_market.sales.table import Sales

POLICY_OPTIONS = {
    "policy": Option(
        text,
        "the policy: pretrained, pretrained:wide, baseline:climb, or a .pkl of observation version 2 or 3",
        "pretrained",
    ),
    "objective": Option(
        choice("profit", "revenue"), "what the prices should maximise; profit, the default, needs costs"
    ),
}
PLAN = "plan"
_GROUP, _TRIAL = "what else is known", "a control group, by which phantom review measures the gain"


def _date_or_text(name: str, raw: Any) -> str:
    return text(name, str(raw) if isinstance(raw, datetime.date) else raw)


def _elasticity(name: str, raw: Any) -> float:
    if not 0.1 <= abs(value := Number(-math.inf)(name, raw)) <= 30:
        raise InputError(
            f"{name} is {value:g}, but it must lie between -30 and -0.1. Write -2.5 if a rise of 1% loses "
            "2.5% of the units."
        )
    return -abs(float(value))


def _control_share(name: str, raw: Any) -> float:
    if not 0 < (value := Number(-math.inf)(name, raw)) < 1:
        fix = "To end a trial, use --end_control." if value == 0 else "Write 0.2 for a fifth of the business."
        raise InputError(f"{name} is {value:g}, but it must be a share above 0 and below 1. {fix}")
    return float(value)


RECOMMEND_OPTIONS = {
    "out": Option(text, "the file for the price list: .csv, .xlsx, .json or .parquet (default: prices.csv)"),
    "report": Option(text, "also write the list as an HTML page, to this file"),
    "changes_only": Option(
        switch, "write only the prices that change, beside the catalogue's own columns, for import", False
    ),
    "overwrite": Option(switch, "replace the list and the page if they exist", False),
    "bom": BOM_OPTION,
    **POLICY_OPTIONS,
    "policy": Option(
        text, f"{PLAN} maximises profit under the fitted demand; or name {POLICY_OPTIONS['policy'].help}", PLAN
    ),
    "catalogue": Option(text, "a table of the products on sale, with today's prices, costs and stock", None, _GROUP),
    "ledger": Option(text, "a .jsonl file that records every list, and is created if it is missing", None, _GROUP),
    "ends": Option(
        _date_or_text, "the last day on which the stock can be sold, or a column of the catalogue", None, _GROUP
    ),
    "variants": Option(
        text, "a column of the catalogue; rows with the same value in it get the same price", None, _GROUP
    ),
    "elasticity": Option(_elasticity, "your prior for the typical price elasticity, such as -2.5", None, _GROUP),
    "control_share": Option(
        _control_share, "the share of the business that keeps the shop's own prices, such as 0.2", None, _TRIAL
    ),
    "control_unit": Option(
        choice("store", "category", "product"),
        "what is randomised (default: the first kind of which the shop has enough)",
        None,
        _TRIAL,
    ),
    "end_control": Option(
        switch, "dissolve the ledger's control group, and price every product from now on", False, _TRIAL
    ),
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
    """Makes the next price list from the sales export at `path`.

    Returns a dict with `prices` (a dict for each product that is on sale), `total`, `gain`, `warning` and `doubts`.
    `options` are the flags of `phantom recommend`; `rules` may also be a dict. Files are written if they are named.
    """
    from phantom_market.advice.changes import changes
    from phantom_market.advice.control_group import asked_of, group_of, running_trial
    from phantom_market.advice.earlier_lists import with_listed_prices
    from phantom_market.advice.ledger import open_ledger
    from phantom_market.advice.price_list import list_of, moves_of
    from phantom_market.advice.start import start_of
    from phantom_market.advice.summary import ledger_entry, summary, with_trial
    from phantom_market.files.table_output import write_table
    from phantom_market.fitting.fitted import fit_screened

    own = with_defaults(options, RECOMMEND_OPTIONS)
    kinds = {"out": [".csv", ".xlsx", ".json", ".parquet"], "report": [".html", ".htm"]}
    out, report = output_files(own, kinds, path, own["rules"], own["catalogue"], own["ledger"])
    if out and out.suffix.lower() == ".xlsx":
        require("xlsxwriter", "excel")
    policy = None if own["policy"].lower() == PLAN else plain_policy(own["policy"])
    book, objective = rule_book(own["rules"], options), own["objective"] or "profit"
    asked = asked_of(own, book.general["chain"])
    with open_ledger(own["ledger"]) if own["ledger"] else contextlib.nullcontext() as ledger:
        sales, known = _read(path, own, book, ledger)
        trial = running_trial(known.earlier, asked) if known.earlier else []
        marked = with_listed_prices(sales, known.earlier, known.stated(sales, "price")) if known.earlier else sales
        fitted = fit_screened(marked.without_stock_outs(), own["demand"], is_final=False)
        start = start_of(fitted, book, objective, known)
        if group := group_of(sales, start, trial, asked, objective):
            start = start.holding(group.is_control)
        moves = moves_of(start, policy, book)
        found = list_of(start, moves, objective, policy)
        heading = {"source": Path(path).name, "policy": policy.name if policy else PLAN, "objective": objective}
        document = plain(
            {"format": FORMAT, "kind": "prices", **heading, "rules": book.as_table()}
            | with_trial(summary(start, found, objective, not policy), sales, known.earlier, group)
        )
        reading = {"reading": {name: own[name] for name in READING_OPTIONS if own[name]}}
        # The ledger goes first. If a file then cannot be written, the next run makes the same list again.
        if ledger and not ledger.add(reading | ledger_entry(start, moves, found, document, group)):
            document["understood"].append("The ledger already has this list, so nothing was added to it.")
    document["prices"] = found.table.to_dicts()
    table = changes(found.table, known.catalogue, start.now) if own["changes_only"] else found.table
    if out and out.suffix.lower() == ".json":
        write_json(out, document | {"prices": table.to_dicts()})
    elif out:
        write_table(out, table, own["bom"])
    if report:
        from phantom_market.advice.charts import product_charts
        from phantom_market.results.price_page import write_price_page

        write_price_page(report, document, product_charts(found))
    return document


def _read(path: StrPath, own: Mapping[str, Any], book: RuleBook, ledger: Ledger | None) -> tuple[Sales, Known]:
    """The sales and all that is known beside them, checked before any fitting."""
    from phantom_market.advice.earlier_lists import earlier_lists
    from phantom_market.advice.history import check_rules
    from phantom_market.advice.standing import Known
    from phantom_market.sales.catalogue import read_catalogue, with_catalogue
    from phantom_market.sales.reading import read_sales

    if own["variants"] and not own["catalogue"]:
        raise InputError(
            f"--variants is {own['variants']}, which names a column of the catalogue, but there is none. Give "
            "--catalogue, or use the rule same_price."
        )
    sales, catalogue = read_sales(path, own, needs_dates=True), None
    if own["catalogue"]:
        catalogue = read_catalogue(own["catalogue"], sales, own)
        sales = with_catalogue(sales, catalogue)
        if own["changes_only"] and len(sales.markets) > 1 and not (catalogue.has_markets or book.general["chain"]):
            raise InputError(
                f"--changes_only writes one price for each row of {own['catalogue']}, which names no markets, but the "
                f"sales have {len(sales.markets):,}. Add --chain for one price in all, or give it a column of markets."
            )
    roles = catalogue.columns if catalogue else {}
    known = Known(catalogue, earlier_lists(ledger, sales) if ledger else None, own["ends"], own["elasticity"])
    stock, periods = known.stock(sales)
    if not (sales.has_costs or "cost" in roles or own["objective"] == "revenue" or ((stock > 0) & (periods > 0)).any()):
        raise no_costs(path)
    check_rules(book, sales, roles)
    return sales, known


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
    warning = [document["warning"], ""] if document.get("warning") else []
    doubts = [doubt for doubt in document["doubts"] if doubt not in "".join(warning)]
    found = [total_line(document), *findings(document), *since_lines(document)[:1], *control_lines(document)]
    return "\n".join([*warning, *document["understood"], "", *table, *found, *doubts, caveat(document)])
