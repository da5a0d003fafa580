"""A `Distribution` says how markets are drawn, either from a built-in population or by a user's own sampler."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, blaming, load, wrong_kind
from phantom_market.common.rules import SEED, Number, OursOrYours, Rule, choice, count
from phantom_market.market.columns import Columns, stack_fields
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    Parts,
    check_fields,
    check_together,
    complete_fields,
    count_products,
    fields_of,
    parts_in_use,
)
from phantom_market.market.parts import names_of
from phantom_market.market.parts.base import Field
from phantom_market.market.parts.core import DEFAULT_CURVE, curves_of
from phantom_market.market.parts.logit import Logit
from phantom_market.market.parts.own import own_parts
from phantom_market.market.populations.classic import Ranges, check_pins, draw_classic
from phantom_market.market.populations.dynamic import DYNAMIC_RANGES, WIDE_IN_DYNAMIC, draw_dynamic
from phantom_market.market.populations.marketplace import MARKETPLACE_RANGES, draw_marketplace
from phantom_market.market.populations.moving import MOVING_RANGES, draw_moving
from phantom_market.market.populations.streams import SPLITS, Streams, between, whole_between
from phantom_market.market.populations.varied import VARIED_RANGES, draw_varied
from phantom_market.market.populations.wide import WIDE_RANGES, draw_wide

if TYPE_CHECKING:
    from phantom_market.market.params import Market

_SAMPLER = "a function (rng, n_products) that returns one market's fields as a dict"


def _sampler(label: str, raw: Any) -> Named:
    named = load(label, raw, _SAMPLER)
    if not callable(named.target):
        raise wrong_kind(label, named, _SAMPLER)
    return named


# The ranges that a population has beside the classic ones, each with its default, rule and meaning.
POPULATION_RANGES = {
    "wide": WIDE_RANGES,
    "dynamic": WIDE_IN_DYNAMIC | DYNAMIC_RANGES,
    "varied": WIDE_IN_DYNAMIC | DYNAMIC_RANGES | VARIED_RANGES,
    "moving": WIDE_IN_DYNAMIC | DYNAMIC_RANGES | VARIED_RANGES | MOVING_RANGES,
    "marketplace": MARKETPLACE_RANGES,
}
_DRAWS = {
    "wide": draw_wide,
    "dynamic": draw_dynamic,
    "varied": draw_varied,
    "moving": draw_moving,
    "marketplace": draw_marketplace,
}
population_rule = OursOrYours(("classic", *_DRAWS), _sampler)


def default_ranges(population: str) -> dict[str, tuple[float, float]]:
    return {name: default for name, (default, _, _) in POPULATION_RANGES.get(population, {}).items()}


@functools.cache
def drawn_parts(population: str) -> Parts:
    """The built-in parts that every market of a population has. A user's sampler declares none."""
    if population not in _DRAWS:
        return ()
    return parts_in_use((), _DRAWS[population](Streams("train", 0), 1, 1, Ranges(), default_ranges(population), {}))


def owner_of(name: str) -> str:
    """The first population that has a range of this name."""
    return next(population for population, ranges in POPULATION_RANGES.items() if name in ranges)


def own_ranges(parts: Parts) -> dict[str, tuple[Any, Rule, str]]:
    """Those of the fields of a user's `parts`."""
    return {
        name: (field.range, field.range_rule, f"{name}, {'log-uniform' if field.log else 'uniform'}")
        for part in parts
        for name, field in part.fields.items()
        if field.range
    }


def population_ranges(parts: Parts) -> dict[str, tuple[Any, Rule, str]]:
    """Those of any population, less the names that a user's `parts` have for a range of their own."""
    own = own_ranges(parts)
    found: dict[str, tuple[Any, Rule, str]] = {}
    for ranges in POPULATION_RANGES.values():
        found |= {name: described for name, described in ranges.items() if name not in found and name not in own}
    return found


def other_ranges(parts: Parts) -> dict[str, tuple[Any, Rule, str]]:
    """Each `<name>_range` beside the classic population's, with its default, rule and meaning."""
    return {f"{name}_range": described for name, described in (population_ranges(parts) | own_ranges(parts)).items()}


@dataclasses.dataclass(frozen=True)
class Distribution:
    """Of checked values. `ranges` are the classic population's, and `part_ranges` any others that were given."""

    population: str = "classic"
    n_products: int = DEFAULT_PRODUCTS
    ranges: Ranges = dataclasses.field(default_factory=Ranges)
    pins: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    parts: Parts = ()
    part_ranges: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def check(self, label: Callable[[str], str] = str) -> None:
        """Refuses, without drawing a population, what would make one invalid."""
        usable = POPULATION_RANGES.get(self.population, {})
        if unused := [name for name in self.part_ranges if name in population_ranges(self.parts).keys() - usable]:
            owner = owner_of(unused[0])
            raise InputError(
                f"{label(unused[0] + '_range')} belongs to the {owner} population. Add {label('population')} {owner}."
            )
        needed = {name for part in drawn_parts(self.population) for name in names_of(part)}
        needed |= {("field", name) for name in own_ranges(self.parts) if name in usable}
        if shared := [name for part in self.parts for name in names_of(part) if name in needed]:
            kind, name = shared[0]
            raise InputError(
                f"A part of yours has the {kind} {name}, but the {self.population} population needs that name for "
                f"what it draws. Rename yours, or choose another {label('population')}."
            )
        if self.population == "classic":
            check_pins(self.pins, self.ranges, label)
        if not isinstance(self.population, Named):
            self.draw(1)
        elif self.ranges != Ranges():
            raise InputError(
                f"Ranges belong to the classic population, so {self.population} would ignore them. Drop them."
            )
        elif not all(map(np.array_equal, *(self.draw(1).values() for _ in range(2)))):
            raise InputError(
                f"The population {self.population} gave two different markets from the same random numbers, so no "
                "split could be drawn again. Draw only from its argument rng."
            )

    def draw(self, n: int, seed: int = 0, split: str = "train") -> Columns:
        """The first `n` markets of a split. Market i depends only on (seed, i), and only `train` on the seed."""
        streams = Streams(split, seed)
        fields = fields_of(parts_in_use(self.parts, {**self.part_ranges, **self.pins}))
        drawn: dict[str, Any] = {
            name: self._from_range(streams, n, name, field) for name, field in fields.items() if field.range
        }
        if isinstance(self.population, Named):
            rows = [self._sampled(self.population, streams, index, drawn) for index in range(n)]
            return stack_fields(rows, self.parts)

        if draw := _DRAWS.get(self.population):
            ranges = default_ranges(self.population) | dict(self.part_ranges)
            drawn |= draw(streams, n, self.n_products, self.ranges, ranges, self._pins_to_draw_with)
            fields = fields_of(parts_in_use(self.parts, {**drawn, **self.pins}))
            if len(curves := curves_of(self.parts)) > 1:  # A user's curve takes the place of ours.
                drawn["demand"] = curves[1].name
        else:
            drawn |= draw_classic(streams, n, self.n_products, self.ranges, self.pins)
        given = drawn | dict(self.pins)
        columns: Columns = {}
        for name, field in fields.items():
            given.setdefault(name, given[field.follows] if field.follows else field.default)
            value = field.filled(given[name], self.n_products) if isinstance(given[name], tuple) else given[name]
            column = np.broadcast_to(value, (n, *(field.shape(self.n_products) or (1,))))
            column = column.astype(str if field.words else np.float32)
            columns[name] = column if field.is_list else column[:, 0]
        columns["popularity"] /= columns["popularity"].sum(axis=1, keepdims=True)
        check_together(columns, self.parts)
        return columns

    @property
    def _pins_to_draw_with(self) -> Mapping[str, Any]:
        """Our logit curve has the normal one's fields, so its shops are drawn as that one's are."""
        is_logit = any(isinstance(part, Logit) for part in parts_in_use(self.parts, self.pins))
        return {**self.pins, "demand": DEFAULT_CURVE.name} if is_logit else self.pins

    def _from_range(self, streams: Streams, n: int, name: str, field: Field) -> NDArray:
        assert field.range and isinstance(field.valid, Number)
        ends = self.part_ranges.get(name, field.range)
        draw = streams.of(name).random((n, *(field.shape(self.n_products) or (1,))))
        return whole_between(ends, draw) if field.valid.whole else between(ends, draw, field.log)

    def _sampled(self, sampler: Named, streams: Streams, index: int, drawn: Mapping[str, NDArray]) -> dict[str, Any]:
        with blaming(f"The population {sampler}", f"It must be {_SAMPLER}."):
            own = sampler.target(streams.of("population", index), self.n_products)
        own = own.columns() if hasattr(own, "canonical") else own
        if not isinstance(own, Mapping):
            raise InputError(f"The population {sampler} returned {type(own).__name__}, but it must be {_SAMPLER}.")
        from_ranges = {name: column[index].squeeze() for name, column in drawn.items()}
        try:
            return complete_fields({**from_ranges, **own, **self.pins}, self.n_products, self.parts)
        except InputError as error:
            raise InputError(f"Market {index} of the population {sampler}: {error}") from None


def make_distribution(
    population: Any, n_products: int | None, ranges: Ranges | None, parts: Parts, given: Mapping[str, Any]
) -> Distribution:
    """From a Python call's arguments. `given` has pins, and `<field>_range` for other populations and for parts."""
    names = other_ranges(parts)
    pins = check_fields({name: raw for name, raw in given.items() if name not in names}, parts=parts)
    distribution = Distribution(
        population_rule("population", population),
        count_products(pins, n_products, parts) or DEFAULT_PRODUCTS,
        ranges or Ranges(),
        pins,
        parts,
        {name.removesuffix("_range"): rule(name, given[name]) for name, (_, rule, _) in names.items() if name in given},
    )
    distribution.check()
    return distribution


def sample_markets(
    n: int,
    seed: int = 0,
    split: str = "train",
    *,
    ranges: Ranges | None = None,
    n_products: int | None = None,
    population: Any = "classic",
    parts: Any = None,
    **pins: Any,
) -> Market:
    """A `Market` with a leading axis of `n`, from the split `train`, `validation` or `heldout`.

    Market i depends only on (seed, i); the last two splits are the same for every seed. A field
    given by name is pinned in every market. `population` may be your own sampler, and `parts`
    your own parts, whose ranges are set as `<field>_range`.
    """
    n, seed, split = count(1, MAX_MARKETS)("n_markets", n), SEED("seed", seed), choice(*SPLITS)("split", split)
    distribution = make_distribution(population, n_products, ranges, own_parts(parts), pins)

    from phantom_market.market.params import as_market  # It loads JAX.

    return as_market(distribution.draw(n, seed, split), distribution.parts)
