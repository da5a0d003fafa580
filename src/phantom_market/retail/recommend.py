"""Implements `recommend`, which turns a sales export into the next price list."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from phantom_market.common.errors import InputError, require
from phantom_market.common.options import documented, from_flags, table_of
from phantom_market.common.table_output import write_table
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import Output, StrPath, output_file, output_files, plain, write_json
from phantom_market.retail.catalogue.checks import Expected, checked
from phantom_market.retail.catalogue.joining import with_catalogue
from phantom_market.retail.catalogue.reading import read_catalogue
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.demand.fitted import fit_series
from phantom_market.retail.inputs import sales_to_fit
from phantom_market.retail.ledger.earlier_lists import EarlierLists, earlier_lists, export_end, with_listed_prices
from phantom_market.retail.ledger.use import LedgerUse, use_ledger
from phantom_market.retail.options import PLAN, RecommendOptions
from phantom_market.retail.plan.already_imported import start_before_import
from phantom_market.retail.plan.attention import attention
from phantom_market.retail.plan.history import check_rules, no_costs
from phantom_market.retail.plan.import_files import changed_rows, changes_of, check_importable, write_changes
from phantom_market.retail.plan.price_list import PriceList, list_of, moves_of
from phantom_market.retail.plan.standing import Known
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tax_terms import TaxTerms, with_tax_terms
from phantom_market.retail.summary import ledger_entry, summary, with_trial
from phantom_market.retail.trial.control_group import Asked, ControlGroup, check_not_torn, group_of, running_trial
from phantom_market.shop.policies.plain_policy import PlainPolicy, plain_policy
from phantom_market.shop.pricing.rule_book import RuleBook, rule_book


@documented(table_of(RecommendOptions))
def recommend(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Makes the next price list from the sales export at `path`.

    Returns a dict with `prices` (a dict for each product that is on sale), `total`, `gain`, `warning`, `attention` and
    `doubts`. `flags` are those of `phantom recommend`; `rules` may also be a dict. Files are written if they are
    named. With `out` or `ledger`, the list is recorded in the shop's ledger.
    """
    return recommend_with(path, from_flags(RecommendOptions, flags))


class _Files(NamedTuple):
    out: Path | None
    undo: Path | None
    report: Path | None


class _Request(NamedTuple):
    """The options, with the rules and the policy that they name. Without a policy, the moves are planned."""

    path: StrPath
    options: RecommendOptions
    book: RuleBook
    policy: PlainPolicy | None

    @property
    def objective(self) -> str:
        return self.options.objective or "profit"

    @property
    def trial(self) -> Asked:
        options = self.options
        return Asked(
            share=options.control_share,
            unit=options.control_unit,
            ends=options.end_control,
            is_chain=self.book.general["chain"],
            insists=options.control_anyway or options.dry_run,
        )

    def moves(self, start: Start) -> Moves:
        return moves_of(start, self.policy, self.book, self.options.loss_limits)


def recommend_with(path: StrPath, options: RecommendOptions, default_out: str | None = None) -> dict[str, Any]:
    """A command writes its list to `default_out` unless it is told where, or is a dry run. That starts no ledger."""
    out = options.out or default_out
    files = _files(path, options if options.dry_run else dataclasses.replace(options, out=out))
    policy = None if options.policy.lower() == PLAN else plain_policy(options.policy)
    request = _Request(path, options, rule_book(options.rules, options), policy)
    as_read, catalogue = _read(request)
    # A ledger knows its shop by the sales as they were exported, whatever a catalogue then shows of their tax.
    with use_ledger(path, as_read, Path(out).parent if out else None, options) as use:
        earlier = _earlier(request, as_read, use)
        sales, catalogue, terms = _checked(request, as_read, catalogue, earlier)
        start, group = _start(
            request, sales, _known(request, sales, catalogue, earlier, use.seed(options.seed, as_read))
        )
        moves = request.moves(start)
        found = list_of(start, moves, request.objective, policy)
        document = _document(request, sales, start, moves, found, group)
        document["ledger"] = None
        # The ledger goes first. If a file then cannot be written, the next run makes the same list again.
        if earlier:
            entry = {"reading": options.as_given()} | ({"tax": terms._asdict()} if terms else {})
            entry |= ledger_entry(sales, start, moves, found, document, group)
            document["ledger"] = use.record(entry, as_read, earlier)
    document["prices"] = found.table.to_dicts()
    document["files"] = [str(file) for file in files if file]
    _write(files, document, start, found, options)
    return document


def _files(path: StrPath, options: RecommendOptions) -> _Files:
    inputs = path, options.rules, options.catalogue, options.ledger, options.events
    out, report = output_files(
        Output("--out", options.out, [".csv", ".xlsx", ".json", ".parquet"]),
        Output("--report", options.report, [".html", ".htm"]),
        overwrite=options.overwrite,
        inputs=inputs,
    )
    if options.ledger:
        output_file(options.ledger, True, [".jsonl"], "--ledger")
    if out and out.suffix.lower() == ".xlsx":
        require("xlsxwriter", "excel")
    if not (out and options.changes_only and options.catalogue) or out.suffix.lower() == ".json":
        return _Files(out, None, report)
    (undo,) = output_files(
        Output("--out", out.with_stem(f"{out.stem}.undo")), overwrite=options.overwrite, inputs=[*inputs, report]
    )
    return _Files(out, undo, report)


def _read(request: _Request) -> tuple[Sales, Catalogue | None]:
    path, options, book, _ = request
    sales, catalogue = sales_to_fit(path, options, needs_dates=True), None
    if options.catalogue:
        catalogue = read_catalogue(options.catalogue, sales, options)
        sales = with_catalogue(sales, catalogue)
    if catalogue and options.changes_only:
        check_importable(catalogue)
        if len(sales.markets) > 1 and not (catalogue.has_markets or book.general["chain"]):
            raise InputError(
                f"--changes_only writes one price for each row of {options.catalogue}, which names no markets, but the "
                f"sales have {len(sales.markets):,}. Add --chain for one price in all, or give it a column of markets."
            )
    check_rules(book, sales, catalogue)
    return sales, catalogue


def _earlier(request: _Request, sales: Sales, use: LedgerUse) -> EarlierLists | None:
    if not use.ledger:
        return None
    check_not_torn(use.ledger, request.trial, export_end(sales))
    return earlier_lists(use.ledger, sales, may_be_renamed=request.options.end_control)


def _checked(
    request: _Request, sales: Sales, catalogue: Catalogue | None, earlier: EarlierLists | None
) -> tuple[Sales, Catalogue | None, TaxTerms | None]:
    """The sales and the catalogue in the same terms. Without a catalogue, those of the last list still hold."""
    last = earlier.last if earlier else None
    terms = (
        TaxTerms.in_entry(last.entry)
        if last and last.entry.get("reading", {}).get("tax") == request.options.tax
        else None
    )
    if not catalogue:
        return with_tax_terms(sales, terms) if terms else sales, None, terms
    listed = last["new_price"] if last else np.full(sales.names.height, np.nan)
    return checked(sales, catalogue, request.options, Expected(request.book.general["max_change"], listed, terms))


def _known(
    request: _Request, sales: Sales, catalogue: Catalogue | None, earlier: EarlierLists | None, seed: int
) -> Known:
    """All that is known beside the sales, checked before any fitting."""
    options = request.options
    known = Known(
        catalogue=catalogue,
        earlier=earlier,
        ends=options.ends,
        elasticity=options.elasticity,
        seed=seed,
        splits_variants=options.split_variants,
        fee_share=options.fee_percent / 100,
        fee_per_order=options.fee_per_order,
        has_margin_today=bool(options.ledger),
    )
    stock, periods, _ = known.stock(sales)
    has_costs = sales.has_costs or (catalogue and catalogue.has("cost"))
    if not (has_costs or request.objective == "revenue" or ((stock > 0) & (periods > 0)).any()):
        raise no_costs(request.path)
    return known


def _start(request: _Request, sales: Sales, known: Known) -> tuple[Start, ControlGroup | None]:
    """Fits the demand, and gathers what the moves are chosen from."""
    earlier = known.earlier
    trial = running_trial(earlier, request.trial) if earlier else []
    marked = with_listed_prices(sales, earlier, known.stated(sales, "price")) if earlier else sales
    fitted = fit_series(marked, request.options.demand, known.beliefs(sales))
    fitted = dataclasses.replace(fitted, competitor_follows=request.options.competitor_follows)
    start = start_before_import(fitted, request.book, request.objective, known, request.moves)
    group = group_of(sales, start, trial, request.trial, request.objective, request.moves)
    return start.holding(group.is_control) if group else start, group


def _document(
    request: _Request, sales: Sales, start: Start, moves: Moves, found: PriceList, group: ControlGroup | None
) -> dict[str, Any]:
    heading = {
        "format": FORMAT,
        "kind": "prices",
        "source": Path(request.path).name,
        "policy": request.policy.name if request.policy else PLAN,
        "objective": request.objective,
        "rules": request.book.as_table(),
        "seed": start.known.seed,
    }
    to_check = attention(start, moves, found.table, group.may_be_renamed if group else False)
    totals = summary(start, found, request.objective, not request.policy, to_check)
    return plain(heading | with_trial(totals, sales, start.known.earlier, group))


def _write(files: _Files, document: dict[str, Any], start: Start, found: PriceList, options: RecommendOptions) -> None:
    new_price = found.table["new_price"].to_numpy()
    table = found.table[changed_rows(new_price, start.now)] if options.changes_only else found.table
    if files.out and files.undo and start.known.catalogue:
        changes = changes_of(start.known.catalogue, start.now, new_price, options.decimal)
        write_changes(files.undo, changes.old, changes, options.bom)
        write_changes(files.out, changes.new, changes, options.bom)
    elif files.out and files.out.suffix.lower() == ".json":
        write_json(files.out, document | {"prices": table.to_dicts()})
    elif files.out:
        write_table(files.out, table, options.bom)
    if files.report:
        from phantom_market.retail.pages.charts import product_charts
        from phantom_market.retail.pages.price_page import write_price_page

        write_price_page(files.report, document, product_charts(found))
