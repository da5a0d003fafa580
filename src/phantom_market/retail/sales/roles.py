"""The one way in which columns get their roles, such as the price or the units, in sales and in catalogues.

A flag goes first, then the shop system's own names, and then the usual names. Where several columns could be the
price, what buyers paid decides. Whatever is left over and seems to matter is named.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.numbers import are_numbers, read_numbers
from phantom_market.common.tables import Table, plain_name

# The cells that say that there is nothing, such as no discount or no promotion.
NO = "false|f|no|n|none|off|nein|non|nee|nej|nie|não|falsch|否"
NOTHING = rf"(?i)^(\W*0*([.,]0*)?\W*|{NO}|n/?a|null|regular|normal|standard|full price|(no|not|non|keine?)[ _-].+)$"
# Two columns of prices are the same if they differ in at most this share of their rows.
_FEW_ROWS = 0.02
# A price that is half or twice what was paid is simply wrong, and one further off is no more so.
_WRONG = np.log(2)


@dataclasses.dataclass(frozen=True)
class Columns:
    """names: the file's column for each role. numbers: the roles for which a flag gave one number instead."""

    names: Mapping[str, str]
    controls: tuple[str, ...] = ()
    numbers: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __contains__(self, role: str) -> bool:
        return role in self.names or role in self.numbers

    def __getitem__(self, role: str) -> str:
        return self.names[role]

    def get(self, role: str) -> str | None:
        return self.names.get(role)

    @property
    def money(self) -> str:
        """The column of a sales export that says what was paid."""
        return self.get("price") or self["revenue"]

    @property
    def margin(self) -> float | None:
        """The percentage, if one margin stands for all the costs."""
        return self.numbers.get("margin_percent")

    @property
    def used(self) -> set[str]:
        return {*self.names.values(), *self.controls}

    def having(self, role: str, source: str | float) -> Columns:
        if isinstance(source, str):
            return dataclasses.replace(self, names={**self.names, role: source})
        return dataclasses.replace(self, numbers={**self.numbers, role: source})

    def without(self, role: str) -> Columns:
        return dataclasses.replace(self, names={own: name for own, name in self.names.items() if own != role})

    def as_dict(self) -> dict[str, Any]:
        return {**self.names, "controls": list(self.controls), **self.numbers}


@dataclasses.dataclass
class Chooser:
    """Gives each role at most one column of a table, and each column at most one role.

    usual, described: the names for each role that any file may have, and that this file's shop system has.
    chosen: begins with the columns that flags name. A role that is None there gets no column.
    """

    table: Table
    usual: Mapping[str, Sequence[str]]
    described: Mapping[str, str]
    chosen: dict[str, str | None]
    controls: tuple[str, ...] = ()

    @property
    def columns(self) -> Columns:
        """In the order of the usual names."""
        roles = dict.fromkeys([*self.usual, *self.described, *self.chosen])
        return Columns({role: name for role in roles if (name := self.chosen.get(role))}, self.controls)

    def own_names(self, role: str) -> list[str]:
        return self.described.get(role, "").split()

    def names(self, role: str) -> list[str]:
        return [*self.own_names(role), *self.usual.get(role, ())]

    def free(self, names: Iterable[str]) -> list[str]:
        """The filled columns with one of these names that have no role yet."""
        used = self.columns.used
        return [column for column in self.table.candidates(*names) if column not in used]

    def take(self, role: str, names: Iterable[str] | None = None, fits: Callable[[str], bool] | None = None) -> None:
        """Gives a role that is still open to the first free column that has one of its names, and `fits`."""
        if role not in self.chosen:
            found = filter(fits, self.free(self.names(role) if names is None else names))
            if column := next(found, None):
                self.chosen[role] = column

    def has_numbers(self, column: str) -> bool:
        """A column that nobody asked for is not worth a refusal, so one of words is passed over."""
        is_number = are_numbers(self.table.frame[column].drop_nulls().unique())
        return bool(is_number.all() and is_number.count())


def prices_in(table: Table, column: str, decimal: str | None) -> NDArray:
    """(rows,): the positive numbers of a column that may hold prices, with NaN for every other cell."""
    cells = table.frame[column]
    numbers = pl.select(pl.when(are_numbers(cells)).then(cells).alias(column))
    values = np.abs(read_numbers(dataclasses.replace(table, frame=table.frame.with_columns(numbers)), column, decimal))
    return np.where(values > 0, values, np.nan)


def distance(prices: NDArray, paid: NDArray) -> float:
    """How far, in logs and on average, some prices lie from those that were paid. It is NaN if none compares."""
    apart = np.minimum(np.abs(np.log(prices / paid)), _WRONG)
    return float(apart[np.isfinite(apart)].mean()) if np.isfinite(apart).any() else np.nan


def contenders(prices: Mapping[str, NDArray], paid: NDArray) -> list[str]:
    """The columns that could be the price, given what was `paid` in each row, or NaN. Of equal ones, the first."""
    distinct: dict[str, NDArray] = {}
    for column, values in prices.items():
        if not any(np.mean(np.abs(values - other) > 1e-6 * other) <= _FEW_ROWS for other in distinct.values()):
            distinct[column] = values
    table = np.stack(list(distinct.values()))
    is_telling = np.isfinite(table).all(axis=0) & (np.ptp(table, axis=0) > 0)
    apart = {column: distance(values[is_telling], paid[is_telling]) for column, values in distinct.items()}
    least = min(apart.values())
    return [column for column in distinct if not apart[column] > 2 * least + 0.01]


class Hint(NamedTuple):
    """How to tell an unused column that matters for a role. pattern: for its plain name. condition: when to use it."""

    pattern: str
    condition: str
    fits: Callable[[Table, str], bool]


def unused_columns(
    table: Table, free: Iterable[str], hints: Mapping[str, Hint], flag: Callable[[str, list[str]], str]
) -> list[str]:
    """A sentence for each role that some of the `free` columns may have. `flag` says how to give it to them."""
    free, sentences = list(free), []
    for role, hint in hints.items():
        if names := [name for name in free if re.search(hint.pattern, plain_name(name)) and hint.fits(table, name)]:
            which = f"Column {names[0]} is" if len(names) == 1 else f"Columns {', '.join(names[:4])} are"
            sentences.append(f"{which} not used. {hint.condition}: {flag(role, names)}.")
            free = [name for name in free if name not in names]
    return sentences


def says_something(table: Table, column: str) -> bool:
    """Whether a column holds numbers, of which some are not 0."""
    cells = table.frame[column].drop_nulls().unique().cast(pl.String)
    return bool((are_numbers(cells) & ~cells.str.contains(NOTHING)).any())


def varies(table: Table, column: str) -> bool:
    return table.frame[column].drop_nulls().n_unique() > 1


def quoted(value: str) -> str:
    """As it must be typed after a flag."""
    return f'"{value}"' if re.search(r"[^\w,=-]", value) else value
