"""Implements `review`, which checks a ledger's price lists against the sales that followed them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common import console
from phantom_market.common.errors import InputError
from phantom_market.common.options import as_flags, documented, from_flags, table_of
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import Output, StrPath, output_files, plain
from phantom_market.retail.ledger.earlier_lists import earlier_lists, export_end
from phantom_market.retail.ledger.file import Ledger, read_ledger
from phantom_market.retail.ledger.fingerprints import Likeness, likeness
from phantom_market.retail.ledger.search import ledgers_in, recency
from phantom_market.retail.options import (
    ReviewOptions,
)
from phantom_market.retail.pages import review_words
from phantom_market.retail.sales.names import natural_key
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tax_terms import TaxTerms, with_tax_terms
from phantom_market.retail.trial.follow_up import forecasts_checked, prices_charged
from phantom_market.retail.trial.measuring import measured
from phantom_market.retail.trial.outcomes import periods_with_sales


@documented(table_of(ReviewOptions))
def review(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Measures what the price lists in a ledger have gained, from the sales export at `path`.

    Returns a dict with `verdict`, `outcome`, `gain` (None without a control group), `charged` and `forecasts`.
    `flags` are those of `phantom review`. The sales are read as they were for the ledger's last list, unless
    flags say otherwise. The ledger is never changed.
    """
    options = from_flags(ReviewOptions, flags)
    (report,) = output_files(
        Output("--report", options.report, [".html", ".htm"]),
        overwrite=options.overwrite,
        inputs=[path, options.ledger],
    )
    ledger = read_ledger(options.ledger or _shops_ledger(path, options))
    if not ledger.lists:
        raise InputError(f"The ledger {ledger.path} has no list to review. Make one with recommend.")
    sales, notes = _read(path, ledger, options)
    if not options.ledger:
        notes.append(f"The ledger is {ledger.path}.")
    earlier = earlier_lists(_until_end_of(sales, ledger, notes), sales)
    if terms := TaxTerms.in_entry(ledger.lists[-1]):
        sales = with_tax_terms(sales, terms)
    lists, first = earlier.lists, ledger.lists[0]["after"]
    if not lists or not (periods := periods_with_sales(sales, lists[0].first_whole_period)).size:
        raise InputError(
            f"{path} has no whole {sales.noun} of sales since the ledger's first list, which was made after {first}, "
            f"so there is nothing to review yet. Export the sales again once a whole {sales.noun} has passed."
        )
    found = measured(sales, lists) or {"outcome": "unmeasured", "gain": None, "control": None, "doubts": []}
    document = {
        "format": FORMAT,
        "kind": "review",
        "source": Path(path).name,
        "period": sales.noun,
        "markets": len(sales.markets),
        "lists": sum(one.design == found["control"] for one in lists),
        **found,
        "charged": prices_charged(sales, lists, found["control"]),
        "forecasts": forecasts_checked(sales, lists, int(periods[-1])),
        "understood": [*sales.understood(), *earlier.notes, *notes],
    }
    document = plain(document)
    document["verdict"] = review_words.verdict(document)
    if report:
        from phantom_market.retail.pages.review_page import write_review_page

        write_review_page(report, document)
    return document


def _shops_ledger(path: StrPath, options: ReadingOptions) -> Path:
    """Each ledger says how its shop's sales are read, so they are read once for each way."""
    own, read = [], dict[str, Sales]()
    for file in ledgers_in([Path(), Path(path).parent]):
        with contextlib.suppress(InputError):
            if (ledger := read_ledger(file, only_last=True)).lists:
                if (way := repr(ledger.lists[-1].get("reading"))) not in read:
                    read[way] = _read(path, ledger, options)[0]
                if likeness(ledger.lists[-1], read[way]) is Likeness.SAME:
                    own.append(ledger)
    if not own:
        raise InputError(
            f"--ledger is missing, and no ledger in this folder or beside {path} fits these sales. Give the file that "
            "recommend has named."
        )
    return max(own, key=recency).path


def _read(path: StrPath, ledger: Ledger, options: ReadingOptions) -> tuple[Sales, list[str]]:
    given, known = options.as_given(), table_of(ReadingOptions)
    recorded = ledger.lists[-1].get("reading", {})
    for pair in (("cost", "margin_percent"), ("price", "revenue")):  # Each is given in place of the other.
        recorded = {name: value for name, value in recorded.items() if name not in pair or not given.keys() & pair}
    recorded = {name: value for name, value in recorded.items() if name in known and name not in given}
    notes = [f"The sales are read as for the last list, with {' '.join(as_flags(recorded))}."] if recorded else []
    try:
        return read_sales(path, from_flags(ReadingOptions, recorded | given), needs_dates=True), notes
    except InputError as error:
        raise InputError(" ".join([str(error), *notes])) from error


def _until_end_of(sales: Sales, ledger: Ledger, notes: list[str]) -> Ledger:
    """The ledger as it stood when the export ended, so that an old export gives the review of its time."""
    end, first = export_end(sales), ledger.lists[0]["after"]
    if end.count("-") != first.count("-"):
        raise InputError(
            f"The sales end with {end}, but the ledger's first list was made after {first}, so they count time in "
            "different ways. Export the column of times as it was for the lists."
        )
    if natural_key(end) < natural_key(first):
        raise InputError(
            f"The sales end with {end}, before the ledger's first list, which was made after {first}. Export the sales "
            "up to today."
        )
    if later := sum(natural_key(entry["after"]) > natural_key(end) for entry in ledger.lists):
        notes.append(f"The ledger has {console.counted(later, 'list')} made after these sales end. Export newer ones.")
    entries = [entry for entry in ledger.lists if natural_key(entry["after"]) < natural_key(end)]
    return dataclasses.replace(ledger, entries=entries)


def describe(document: Mapping[str, Any], most: int = 5) -> str:
    """The verdict, and what it rests on, as text."""
    blocks = [[document["verdict"]]]
    if document["gain"]:
        blocks += [[console.table(*review_words.gain_table(document))], review_words.design_lines(document)]
    for lines, (header, rows) in (
        (review_words.charged_lines(document), review_words.overruled_table(document)),
        (review_words.forecast_lines(document), review_words.forecast_table(document)),
    ):
        shortened = [[row[0][:40], *row[1:]] for row in rows[:most]]
        blocks.append([*lines, console.table(header, shortened)] if rows else lines)
    blocks.append([*document["doubts"], *document["understood"]])
    return "\n\n".join("\n".join(block) for block in blocks)
