"""Chooses the column that identifies a row's product or market, where an export has several candidates."""

from __future__ import annotations

from collections.abc import Iterable

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales.exports import export_of
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import read_days
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.usual_names import CODES, ID_NAMES, PARENTS, TITLES, USUAL_NAMES


def choose(table: Table, role: str, columns: Columns, options: ReadingOptions, notes: list[str]) -> str | None:
    """The column with the most values, but an id in place of titles that changed over time."""

    def free(names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in columns.used]

    named = free(_naming(table, role)) or free(table.candidates("description") if role == "product" else ())
    ids = [
        name
        for name in free(table.candidates(*ID_NAMES[role]))
        if not _numbers_lines(table, name, columns.get("order"))
    ]
    if len(found := list(dict.fromkeys(named + ids))) <= 1:
        return next(iter(found), None)
    counts = {name: table.frame[name].drop_nulls().n_unique() for name in found}
    # A product's code goes first, as its name may be respelt or changed.
    best = max(named or ids, key=lambda name: counts[name] * (1.3 if plain_name(name) in CODES else 1))
    ids += [name for name in named if plain_name(name) in CODES]
    ids = [name for name in ids if table.frame[name].count() >= 0.5 * table.frame[best].count()]
    if ids and best not in ids:
        finest = max(ids, key=counts.__getitem__)
        if counts[finest] > counts[best] or _was_retitled(table, finest, best, columns, options):
            best = finest
    if other := next((name for name in found if counts[name] != counts[best]), None):
        notes.append(
            f"The {role} is {best} ({counts[best]:,} values), not {other} ({counts[other]:,}). "
            f"--{role} can name another column."
        )
    return best


def _naming(table: Table, role: str) -> list[str]:
    """The columns with a usual name for a market or a product."""
    found = list(table.candidates(*export_of(table).names(role), *USUAL_NAMES[role]))
    return [name for name in found if not _numbers_lines(table, name, None)] or found


def _numbers_lines(table: Table, name: str, order: str | None) -> bool:
    """Whether a column such as item_id counts the lines of the file, or of each order."""
    if name in export_of(table).line_numbers or (name == "Item #" and table.has("order_number")):
        return True
    if not plain_name(name).startswith("item") or plain_name(name) not in map(plain_name, ID_NAMES["product"]):
        return False
    if table.frame[name].n_unique() > 0.9 * table.frame.height:
        return True
    firsts = pl.col(name).cast(pl.Int64, strict=False).min().over(order or name)
    return bool(order) and bool(table.frame.select((firsts == 1).mean().fill_null(0) > 0.9).item())


def _was_retitled(table: Table, code: str, title: str, columns: Columns, options: ReadingOptions) -> bool:
    """Whether the titles of one `code` mostly follow each other. Those of its variants would sell side by side."""
    pairs = table.frame.select(code=code, title=title).drop_nulls().unique()
    if "time" not in columns or not pairs["code"].is_duplicated().any():
        return False
    try:
        times = read_days(table, columns["time"], options.date_order).values
    except InputError:
        return False
    rows = table.frame.select(code=code, title=title, time=times).drop_nulls()
    rows = rows.filter(pl.col("title").n_unique().over("code") > 1).unique().sort("code", "time", "title")
    # A title may come back, as "SALE" does, so it is the rarity of changes that tells.
    changes = (pl.col("title") != pl.col("title").shift()).sum()
    by_chance = pl.len() * (1 - ((pl.col("title").unique_counts() / pl.len()) ** 2).sum())
    found = rows.group_by("code").agg(changes=changes, by_chance=by_chance)
    return bool(found.select(2 * pl.col("changes").sum() < (pl.col("by_chance") + 4).sum()).item())


def names_in(table: Table, role: str, column: str, is_given: bool, notes: list[str]) -> pl.Series:
    """Each row's market or product. Unless the column was named, others fill its blanks and tell its twins apart."""
    names = table.frame[column].cast(pl.String)
    if is_given:
        return names
    others = [name for name in _naming(table, role) if name != column]
    if role == "product" and names.has_nulls():
        for other in (name for name in others if plain_name(name) != "brand"):
            cells = table.frame[other].cast(pl.String)
            # A product that has its code in some rows gets it in all.
            pairs = pl.DataFrame({"own": names, "other": cells}).drop_nulls().unique().unique("other", keep="none")
            filled = names.fill_null(cells.replace(pairs["other"], pairs["own"]))
            if blanks := names.null_count() - filled.null_count():
                notes.append(f"Where {column} is blank, in {blanks:,} rows, {other} names the product.")
            names = filled
    variants = _of_variants(table) if role == "product" else []
    if plain_name(column) in CODES:
        others = []
    elif role == "product" and column in table.candidates(*ID_NAMES[role]):  # Its titles are not its variants.
        others = [name for name in others if name not in table.candidates(*TITLES)]
    for other in others + variants:
        cells = table.frame[other].cast(pl.String)
        pairs = pl.DataFrame({"own": names, "other": cells}).drop_nulls().unique()
        if pairs.height > (1.0 if other in variants else 1.3) * pairs["own"].n_unique():
            notes.append(f"One {column} comes with several values of {other}, so each pair is a {role}.")
            names = pl.select(pl.coalesce(names + " / " + cells, names)).to_series()
    return names


def _of_variants(table: Table) -> list[str]:
    return list(table.candidates(*export_of(table).names("variant"), *USUAL_NAMES["variant"]))


def titles_of(table: Table, column: str | None, product: pl.Series, n_products: int) -> list[str | None]:
    """Each product's commonest title, where the file has titles beside the `column` that names it."""
    found = table.find(*TITLES)
    return _commonest(table.frame[found] if found and found != column else None, product, n_products)


def parents_of(table: Table, family: pl.Series | None, product: pl.Series, n_products: int) -> list[str | None]:
    """What each product is a variant of: by a column of handles, or by its title where variants have a column too.

    Failing those, it is each row's `family`: its name before its option was added to it.
    """
    found = table.find(*PARENTS, *(TITLES if _of_variants(table) else ()))
    return _commonest(table.frame[found] if found else family, product, n_products)


def _commonest(cells: pl.Series | None, product: pl.Series, n_products: int) -> list[str | None]:
    found: list[str | None] = [None] * n_products
    if cells is not None:
        pairs = pl.DataFrame({"product": product, "cell": cells.cast(pl.String)}).drop_nulls()
        for index, cell, _ in pairs.group_by("product", "cell").len().sort("len", "cell").iter_rows():
            found[index] = cell
    return found
