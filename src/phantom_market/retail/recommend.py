"""Implements `recommend`, which turns a sales export into the next price list."""

from __future__ import annotations

import dataclasses
import datetime
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from phantom_market.common.errors import InputError, require
from phantom_market.common.options import BOM_OPTION, Option, documented, with_defaults
from phantom_market.common.rules import SEED, Number, choice, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import StrPath, output_file, output_files, plain, write_json
from phantom_market.retail.sales.options import FITTING_OPTIONS, READING_OPTIONS
from phantom_market.shop.policies.plain_policy import PlainPolicy, plain_policy
from phantom_market.shop.pricing.rule_book import RULE_OPTIONS, RuleBook, rule_book

if TYPE_CHECKING:
    from collections.abc import Mapping

    from phantom_market.retail.ledger.file import Ledger
    from phantom_market.retail.plan.price_list import PriceList
    from phantom_market.retail.plan.standing import Known
    from phantom_market.retail.plan.start import Start
    from phantom_market.retail.sales.catalogue import Catalogue
    from phantom_market.retail.sales.table import Sales
    from phantom_market.retail.trial.control_group import Asked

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
    "out": Option(
        text,
        "the file for the price list: .csv, .xlsx, .json or .parquet. The shop's ledger is kept beside it "
        "(default: prices.csv, without a ledger)",
    ),
    "report": Option(text, "also write the list as an HTML page, to this file"),
    "changes_only": Option(
        switch, "write a file to import into the shop's system, and one that undoes it, in place of the list", False
    ),
    "dry_run": Option(switch, "record nothing in the ledger, as for trying other rules", False),
    "overwrite": Option(switch, "replace the list and the page if they exist", False),
    "bom": BOM_OPTION,
    **POLICY_OPTIONS,
    "policy": Option(
        text, f"{PLAN} maximises profit under the fitted demand; or name {POLICY_OPTIONS['policy'].help}", PLAN
    ),
    "catalogue": Option(text, "a table of the products on sale, with today's prices, costs and stock", None, _GROUP),
    "ledger": Option(
        text, "the .jsonl file that records every list (default: the shop's own, in the folder of --out)", None, _GROUP
    ),
    "seed": Option(SEED, "the seed of the price tests (default: the ledger's, which is drawn at random)", None, _GROUP),
    "ends": Option(
        _date_or_text, "the last day on which the stock can be sold, or a column of the catalogue", None, _GROUP
    ),
    "variants": Option(
        text, "a column of the catalogue; rows with the same value in it get the same price", None, _GROUP
    ),
    "split_variants": Option(switch, "let variants of a product that have one price get different ones", False, _GROUP),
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

    Returns a dict with `prices` (a dict for each product that is on sale), `total`, `gain`, `warning`, `attention` and
    `doubts`. `options` are the flags of `phantom recommend`; `rules` may also be a dict. Files are written if they are
    named. With `out` or `ledger`, the list is recorded in the shop's ledger.
    """
    return recommend_to(None, path, options)


class _Files(NamedTuple):
    out: Path | None
    undo: Path | None
    report: Path | None


def recommend_to(default_out: str | None, path: StrPath, options: Mapping[str, Any]) -> dict[str, Any]:
    """`recommend`, for a command that writes its list to `default_out` unless it is told where."""
    from phantom_market.retail.ledger.use import use_ledger
    from phantom_market.retail.trial.control_group import asked_of

    own = with_defaults(options, RECOMMEND_OPTIONS)
    files = _files(path, own | {"out": own["out"] or (None if own["dry_run"] else default_out)})
    policy = None if own["policy"].lower() == PLAN else plain_policy(own["policy"])
    book = rule_book(own["rules"], options)
    asked = asked_of(own, book.general["chain"])
    sales, catalogue = _read(path, own, book)
    out = own["out"] or default_out
    with use_ledger(path, sales, Path(out).parent if out else None, own) as use:
        known = _known(path, sales, catalogue, use.ledger, own, asked)
        known = dataclasses.replace(known, seed=use.seed(own["seed"], sales))
        start, found, document, entry = _listed(path, sales, known, book, policy, own, asked)
        # The ledger goes first. If a file then cannot be written, the next run makes the same list again.
        document["ledger"] = use.record(entry, sales, known.earlier)
    document["prices"] = found.table.to_dicts()
    document["files"] = [str(file) for file in files if file]
    _write(files, document, start, found, own)
    return document


def _files(path: StrPath, own: Mapping[str, Any]) -> _Files:
    kinds = {"out": [".csv", ".xlsx", ".json", ".parquet"], "report": [".html", ".htm"]}
    inputs = path, own["rules"], own["catalogue"], own["ledger"]
    out, report = output_files(own, kinds, *inputs)
    if own["ledger"]:
        output_file(own["ledger"], True, [".jsonl"], "--ledger")
    if out and out.suffix.lower() == ".xlsx":
        require("xlsxwriter", "excel")
    if not (out and own["changes_only"] and own["catalogue"]) or out.suffix.lower() == ".json":
        return _Files(out, None, report)
    (undo,) = output_files({**own, "out": out.with_stem(f"{out.stem}.undo")}, {"out": []}, *inputs, report)
    return _Files(out, undo, report)


def _read(path: StrPath, own: Mapping[str, Any], book: RuleBook) -> tuple[Sales, Catalogue | None]:
    from phantom_market.retail.plan.history import check_rules
    from phantom_market.retail.plan.import_files import check_importable
    from phantom_market.retail.sales.catalogue import read_catalogue, with_catalogue
    from phantom_market.retail.sales.reading import read_sales

    if own["variants"] and not own["catalogue"]:
        raise InputError(
            f"--variants is {own['variants']}, which names a column of the catalogue, but there is none. Give "
            "--catalogue, or use the rule same_price."
        )
    sales, catalogue = read_sales(path, own, needs_dates=True), None
    if own["catalogue"]:
        catalogue = read_catalogue(own["catalogue"], sales, own)
        sales = with_catalogue(sales, catalogue)
    if catalogue and own["changes_only"]:
        check_importable(catalogue)
        if len(sales.markets) > 1 and not (catalogue.has_markets or book.general["chain"]):
            raise InputError(
                f"--changes_only writes one price for each row of {own['catalogue']}, which names no markets, but the "
                f"sales have {len(sales.markets):,}. Add --chain for one price in all, or give it a column of markets."
            )
    check_rules(book, sales, catalogue.columns if catalogue else {})
    return sales, catalogue


def _known(
    path: StrPath,
    sales: Sales,
    catalogue: Catalogue | None,
    ledger: Ledger | None,
    own: Mapping[str, Any],
    asked: Asked,
) -> Known:
    """All that is known beside the sales, checked before any fitting."""
    from phantom_market.retail.ledger.earlier_lists import earlier_lists, export_end
    from phantom_market.retail.plan.standing import Known
    from phantom_market.retail.trial.control_group import check_not_torn

    if ledger:
        check_not_torn(ledger, asked, export_end(sales))
    known = Known(
        catalogue,
        earlier_lists(ledger, sales, may_be_renamed=asked.ends) if ledger else None,
        own["ends"],
        own["elasticity"],
        splits_variants=own["split_variants"],
        has_margin_today=bool(own["ledger"]),
    )
    stock, periods, _ = known.stock(sales)
    has_costs = sales.has_costs or (catalogue and "cost" in catalogue.columns)
    if not (has_costs or own["objective"] == "revenue" or ((stock > 0) & (periods > 0)).any()):
        raise no_costs(path)
    return known


def _listed(
    path: StrPath,
    sales: Sales,
    known: Known,
    book: RuleBook,
    policy: PlainPolicy | None,
    own: Mapping[str, Any],
    asked: Asked,
) -> tuple[Start, PriceList, dict[str, Any], dict[str, Any] | None]:
    """The list and what it starts from, its summary, and its entry if there is a ledger."""
    from phantom_market.retail.demand.fitted import fit_screened
    from phantom_market.retail.ledger.earlier_lists import with_listed_prices
    from phantom_market.retail.plan.already_imported import start_before_import
    from phantom_market.retail.plan.attention import attention
    from phantom_market.retail.plan.price_list import list_of, moves_of
    from phantom_market.retail.summary import ledger_entry, summary, with_trial
    from phantom_market.retail.trial.control_group import group_of, running_trial

    objective, earlier = own["objective"] or "profit", known.earlier
    trial = running_trial(earlier, asked) if earlier else []
    marked = with_listed_prices(sales, earlier, known.stated(sales, "price")) if earlier else sales
    fitted = fit_screened(marked.without_stock_outs(), own["demand"], is_final=False)
    start = start_before_import(fitted, book, objective, known, lambda start: moves_of(start, policy, book))
    if group := group_of(sales, start, trial, asked, objective):
        start = start.holding(group.is_control)
    moves = moves_of(start, policy, book)
    found = list_of(start, moves, objective, policy)
    to_check = attention(start, moves, found.table, group.may_be_renamed if group else False)
    heading = {"source": Path(path).name, "policy": policy.name if policy else PLAN, "objective": objective}
    document = plain(
        {"format": FORMAT, "kind": "prices", **heading, "rules": book.as_table(), "seed": known.seed}
        | with_trial(summary(start, found, objective, not policy, to_check), sales, earlier, group)
    )
    reading = {"reading": {name: own[name] for name in READING_OPTIONS if own[name]}}
    return start, found, document, reading | ledger_entry(start, moves, found, document, group) if earlier else None


def _write(files: _Files, document: dict[str, Any], start: Start, found: PriceList, own: Mapping[str, Any]) -> None:
    from phantom_market.common.table_output import write_table
    from phantom_market.retail.plan.import_files import changed_rows, changes_of, write_changes

    new_price = found.table["new_price"].to_numpy()
    table = found.table[changed_rows(new_price, start.now)] if own["changes_only"] else found.table
    if files.out and files.undo and start.known.catalogue:
        changes = changes_of(start.known.catalogue, start.now, new_price, own["decimal"])
        write_changes(files.undo, changes.old, changes, own["bom"])
        write_changes(files.out, changes.new, changes, own["bom"])
    elif files.out and files.out.suffix.lower() == ".json":
        write_json(files.out, document | {"prices": table.to_dicts()})
    elif files.out:
        write_table(files.out, table, own["bom"])
    if files.report:
        from phantom_market.retail.pages.charts import product_charts
        from phantom_market.retail.pages.price_page import write_price_page

        write_price_page(files.report, document, product_charts(found))
