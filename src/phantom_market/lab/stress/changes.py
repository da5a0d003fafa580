"""Makes markets beyond a population's ranges, by changing a few fields of one of its markets.

A change is a number from -1 to 1, which says how far towards the lowest or the highest value the field goes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.rules import Number
from phantom_market.market.columns import Columns, with_pins
from phantom_market.market.fields import Parts, check_together, fields_of, is_below, known_fields, parts_in_use
from phantom_market.market.parts.base import Field
from phantom_market.market.parts.money import MovingCosts, MovingMoney, MovingValuations

# A field whose valid values span more than this is multiplied or divided, by up to `_MOST_FACTOR`.
_WIDEST_INTERVAL, _MOST_FACTOR = 5.0, 10.0
_MONEY = (*MovingMoney.fields, *MovingCosts.fields, *MovingValuations.fields)


class Candidate(NamedTuple):
    """base: the row of a market of the population. changes: by the field's name, in the order of the names."""

    base: int
    changes: tuple[tuple[str, float], ...] = ()

    def changed(self, name: str, change: float) -> Candidate:
        """A change of 0 takes the field back to what it was."""
        changes = dict(self.changes) | {name: change}
        return self._replace(changes=tuple(sorted(pair for pair in changes.items() if pair[1])))

    @property
    def kind(self) -> tuple[tuple[str, bool], ...]:
        """Its fields, each with whether it is raised."""
        return tuple((name, change > 0) for name, change in self.changes)


@dataclasses.dataclass(frozen=True)
class Space:
    """The markets that a search starts from, and the `fields` that it may change. `parts` are the user's own."""

    columns: Columns
    fields: Mapping[str, Field]
    parts: Parts

    def __len__(self) -> int:
        return len(self.columns["alpha"])

    def value(self, base: int, name: str, change: float) -> Any:
        """A word, a number, or (P,)."""
        field, column = self.fields[name], self.columns[name]
        if not change:
            return column[base]
        if not isinstance(valid := field.valid, Number):
            return field.words[min(int((change + 1) / 2 * len(field.words)), len(field.words) - 1)]
        # Just inside, for a rule that excludes its lower end.
        low = valid.low + 1e-3 * min(1.0, valid.high - valid.low) if valid.above else valid.low
        if valid.high - valid.low <= _WIDEST_INTERVAL:
            # Squared, since small values of a chance or a spread already matter.
            moved = column[base] + change**2 * ((valid.high if change > 0 else low) - column[base])
        else:
            typical = np.median(column[column != 0]) if column.any() else 1.0
            start = column[base] if np.any(column[base]) or change < 0 else typical
            moved = start * _MOST_FACTOR ** (change * np.sign(typical)) + 0 * column[base]
        return np.float32(np.clip(np.round(moved) if valid.whole else moved, low, valid.high))

    def columns_of(self, candidates: Sequence[Candidate]) -> Columns:
        rows = np.array([candidate.base for candidate in candidates])
        # Words are objects here, since a longer one would be cut to the length of those that the markets have.
        columns = {
            name: column[rows].astype(object if column.dtype.kind == "U" else column.dtype)
            for name, column in self.columns.items()
        }
        for row, (base, changes) in enumerate(candidates):
            for name, change in changes:
                columns[name][row] = self.value(base, name, change)
        return {name: column.astype(str) if column.dtype == object else column for name, column in columns.items()}

    def is_valid(self, columns: Columns) -> NDArray:
        """bool (n,): whether each market's fields hold together."""

        def holds(row: int) -> bool:
            try:
                check_together({name: column[row : row + 1] for name, column in columns.items()}, self.parts)
            except InputError:
                return False
            return True

        is_ordered = is_below(np.maximum(columns["price_low"], columns["unit_cost"]), columns["price_high"])
        return np.array([ordered and holds(row) for row, ordered in enumerate(np.all(is_ordered, axis=1))])


def space_of(columns: Columns, parts: Parts, named: Iterable[str] | None, pinned: Iterable[str]) -> Space:
    """Without `named` fields, those that the markets have. Beyond the classic markets, their money may move too."""
    known, has = known_fields(parts), fields_of(parts_in_use(parts, columns))
    usual = [*has, *(_MONEY if "traffic" in has else ())]
    # Popularity is relative, so one change for all products is none. A curve needs fields that were drawn for it.
    fixed = {"popularity", "demand", *pinned, *(name for name, field in known.items() if field.per_seller)}
    fields = {name: known[name] for name in (usual if named is None else named) if name in known and name not in fixed}
    if not fields:
        raise InputError(
            "The search has nothing to vary. It leaves pinned fields alone, and popularity, demand and the sellers' "
            "lists too. Name other fields with --fields, or pin fewer."
        )
    lacking = [part for part in parts_in_use(parts, dict.fromkeys(fields)) if not part.fields.keys() <= has.keys()]
    # One field at its default brings its part in.
    defaults = {name: field.default for part in lacking for name, field in part.fields.items() if not field.follows}
    return Space(with_pins(columns, defaults, parts) if defaults else columns, fields, parts)
