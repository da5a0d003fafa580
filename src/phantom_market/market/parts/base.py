"""`Part`, `Curve` and `Field`: how something is added to the market. docs/extending.md has examples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.core.arrays import Array
from phantom_market.core.rules import Choice, Number, PerProduct, Rule

if TYPE_CHECKING:
    from phantom_market.market.params import Market
    from phantom_market.shop.knowledge import Traffic


class Field(NamedTuple):
    """One number of a market, or one for each product, or a word. It is also a flag and a column.

    default: a value, or for a number the name of the field whose value it takes.
    valid: a `Number`, or a `Choice` of words, which a `Market` holds as an index.
    range: (low, high), between which a population draws it, uniformly or with `log`; None keeps the default.
    """

    default: float | str
    valid: Number | Choice
    meaning: str
    per_product: bool = False
    range: tuple[float, float] | None = None
    log: bool = False

    @property
    def rule(self) -> Rule:
        return PerProduct(self.valid) if self.per_product and isinstance(self.valid, Number) else self.valid

    @property
    def words(self) -> tuple[str, ...]:
        return self.valid.words if isinstance(self.valid, Choice) else ()

    @property
    def follows(self) -> str | None:
        """The field that gives this one its default."""
        return self.default if isinstance(self.default, str) and not self.words else None


class Willing(NamedTuple):
    """The chance that a visitor would buy at the price asked, each (P,)."""

    person: Array
    agent: Array


class Crowd(NamedTuple):
    """A step's mean visits, each (P,), by those who browse as people and as agents do; and who would buy."""

    people: Array
    agents: Array
    willing: Willing

    def times(self, factor: Array) -> Crowd:
        return self._replace(people=self.people * factor, agents=self.agents * factor)


class Part:
    """Something more that happens in a market. Give it `fields`, and override the methods that it needs.

    The methods are pure JAX functions of one market, whose fields are attributes of `market`.
    `state` is the part's own pytree, which no policy sees. Parts apply in the order given.
    """

    fields: ClassVar[Mapping[str, Field]] = {}

    # By value, so that a copy or a second instance is the same part, and compiles nothing.
    def __eq__(self, other: object) -> bool:
        return (
            type(self) is type(other)
            and vars(self).keys() == vars(other).keys()
            and all(
                value is vars(other)[name] or np.array_equal(value, vars(other)[name])
                for name, value in vars(self).items()
            )
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def check(self, fields: Mapping[str, NDArray]) -> None:
        """Raises `InputError` for fields that are valid alone but not together. They are one market's, or columns."""

    def rest(self, market: Market, prices: Array) -> Any:
        """The state once `prices` (P,) have held for ever, without shocks. The oracle is found there."""
        return ()

    def first_prices(self, market: Market, prices: Array) -> Array:
        """An episode's starting prices (P,), given the ones that were drawn."""
        return prices

    def start(self, market: Market, prices: Array, key: Array) -> Any:
        """The state at the start of an episode."""
        return self.rest(market, prices)

    def today(self, market: Market, state: Any) -> Market:
        """The market in this state, as `market.replace(...)`. The shop sees today's costs and bounds."""
        return market

    def willing(self, market: Market, state: Any, prices: Array, willing: Willing) -> Willing:
        """Who would buy at `prices`, given who would without this part."""
        return willing

    def crowd(self, market: Market, state: Any, crowd: Crowd) -> Crowd:
        """The mean visits, given those without this part; it must be linear in them. Visits are then Poisson counts."""
        return crowd

    def recorded(self, market: Market, state: Any, traffic: Traffic, key: Array) -> Traffic:
        """What the shop records of a step, with NaN for what it does not. The books keep what really happened."""
        return traffic

    def advance(self, market: Market, state: Any, prices: Array, traffic: Traffic, key: Array) -> Any:
        """The next state, after a step at `prices`."""
        return state


class Curve(Part):
    """A demand curve. The field `demand` says, by `name`, which curve each market follows."""

    name: ClassVar[str]

    def people(self, market: Market, prices: Array) -> Array:
        """(P,): the chance that a person would buy at `prices`."""
        raise NotImplementedError

    def agents(self, market: Market, prices: Array) -> Array:
        """The same for an agent, before it compares quotes."""
        return self.people(market, prices / market.agent_discount)

    def landmarks(self, market: Market, floor: Array) -> Array | None:
        """(G, P): prices for the oracle to try, where the curve is too steep for a grid. Selling pays above `floor`."""
        return None


def overrides(part: Part, method: str) -> bool:
    return getattr(type(part), method) is not getattr(Part, method)
