"""`Part`, `Curve` and `Field` are the classes with which a mechanism is added to the market.

docs/extending.md has examples.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array
from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.common.rules import Choice, Number, PerProduct, PerSeller, Range, Rule
from phantom_market.shop.knowledge import News, Traffic

# A `phantom_market.Market`. That class is made from the fields of its parts, so it comes after them.
Market = Any


class Field(NamedTuple):
    """One number of a market, or one for each product, or a word. It is also a flag and a column.

    default: a value, or for a number the name of the field whose value it takes.
    valid: a `Number`, or a `Choice` of words, which a `Market` holds as an index.
    range: (low, high), between which a population draws it, uniformly or with `log`; None keeps the default.
    per_seller: it has a place for each seller that a marketplace can have, and 0 in those beyond a given list.
    """

    default: float | str
    valid: Number | Choice
    meaning: str
    per_product: bool = False
    range: tuple[float, float] | None = None
    log: bool = False
    per_seller: bool = False

    @property
    def rule(self) -> Rule:
        if not self.is_list or not isinstance(self.valid, Number):
            return self.valid
        return PerSeller(self.valid, MAX_SELLERS) if self.per_seller else PerProduct(self.valid)

    @property
    def is_list(self) -> bool:
        return self.per_product or self.per_seller

    @property
    def range_rule(self) -> Rule:
        """For the ends of `range`. A log-uniform draw needs both above 0."""
        assert isinstance(self.valid, Number)
        is_from_zero = self.log and self.valid.low <= 0
        return Range(dataclasses.replace(self.valid, low=0.0, above=True) if is_from_zero else self.valid)

    def shape(self, n_products: int) -> tuple[int, ...]:
        """In one market."""
        if self.per_seller:
            return (MAX_SELLERS,)
        return (n_products,) if self.per_product else ()

    def filled(self, value: Any, n_products: int) -> Any:
        """One market's checked `value`, with a number in each place of a list."""
        if not self.is_list:
            return value
        (places,) = self.shape(n_products)
        return value + (0.0,) * (places - len(value)) if isinstance(value, tuple) else (value,) * places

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

    def times(self, factor: Array) -> Willing:
        return Willing(self.person * factor, self.agent * factor)


class Crowd(NamedTuple):
    """A step's mean visits, each (P,), by those who browse as people and as agents do; and who would buy."""

    people: Array
    agents: Array
    willing: Willing

    def times(self, factor: Array) -> Crowd:
        return self._replace(people=self.people * factor, agents=self.agents * factor)


class Mix(NamedTuple):
    """The K kinds of session that one kind of buyer may have, each (K,) or one number for all.

    chance: their relative chances. worth: the factor on what the buyer would pay.
    """

    chance: Array = 1.0
    worth: Array = 1.0


class Quotes(NamedTuple):
    """The prices that people and agents are asked to pay. Each is (P,), or (K, P) for the sessions of its `Mix`."""

    people: Array
    agents: Array
    people_mix: Mix = Mix()
    agent_mix: Mix = Mix()


class Sales(NamedTuple):
    """A step's units, each (P,), by who bought them. `watchers` are those of the agents that waited for a price.

    paid: (P,), the mean price of a unit.
    """

    people: Array
    agents: Array
    watchers: Array
    paid: Array = None

    @property
    def units(self) -> Array:
        return self.people + self.agents


class Orders(NamedTuple):
    """The mean units that a step's buyers ask for, each (P,), before any limit on sales.

    people, agents: those that browse first. watchers: agents that come only to buy.
    price_checks: further visits by agents, which buy nothing.
    """

    people: Array
    agents: Array
    watchers: Array
    price_checks: Array

    @property
    def units(self) -> Array:
        return self.people + self.agents + self.watchers


class Entries(NamedTuple):
    """What a part adds to a step's books: to each product's `objective` and `profit`, and its own scalar `metrics`."""

    objective: Array = 0.0
    profit: Array = 0.0
    metrics: Mapping[str, Array] = {}


# From prices (P,) to the mean units (P,) that visitors would ask for at them, in this step.
# It also takes several at once, (K, P), which is quicker.
UnitsAt = Callable[[Array], Array]


class Part:
    """Something more that happens in a market. Give it `fields`, and override the methods that it needs.

    The methods are pure JAX functions of one market, whose fields are attributes of `market`.
    `state` is the part's own pytree, which no policy sees. Parts apply in the order given.

    depends_on_prices: today's prices change its state, so scores are shares of the planner's objective.
    is_exogenous: its state moves whatever the prices and the sales, so the oracle can know it at each step.
    metric_names, feature_names: what `add_to_books` and `shown_features` return.
    counts_visits: its `crowd` or `change_orders` makes visits Poisson counts, even without `traffic`.
    needs_checking: the shapes of its results are checked, and their types made to match.
    default_observation: the version that its markets get by default. With `tell_shop`, that is at least 3.
    """

    fields: ClassVar[Mapping[str, Field]] = {}
    depends_on_prices: ClassVar[bool] = False
    is_exogenous: ClassVar[bool] = False
    metric_names: ClassVar[tuple[str, ...]] = ()
    feature_names: ClassVar[tuple[str, ...]] = ()
    counts_visits: ClassVar[bool] = True
    needs_checking: ClassVar[bool] = True
    default_observation: ClassVar[int] = 1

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

    def rest_with_demand(self, market: Market, state: Any, prices: Array, units_at: UnitsAt) -> Any:
        """Completes the state from `rest` or `start`, where it depends on how much would sell."""
        return state

    def needs_planner(self, market: Market) -> Array:
        """For a part that `depends_on_prices`: whether it does anything in this market."""
        return True

    def first_prices(self, market: Market, prices: Array) -> Array:
        """An episode's starting prices (P,), given the ones that were drawn."""
        return prices

    def start(self, market: Market, prices: Array, key: Array) -> Any:
        """The state at the start of an episode."""
        return self.rest(market, prices)

    def today(self, market: Market, state: Any) -> Market:
        """The market in this state, as `market.replace(...)`. The shop sees today's costs and bounds."""
        return market

    def prices_offered(self, market: Market, state: Any, prices: Array, quotes: Quotes) -> Quotes:
        """What buyers are asked at the list `prices`, given the `quotes` without this part. They buy and pay by it."""
        return quotes

    def willing(self, market: Market, state: Any, prices: Array, willing: Willing) -> Willing:
        """Who would buy at `prices`, given who would without this part."""
        return willing

    def crowd(self, market: Market, state: Any, crowd: Crowd) -> Crowd:
        """The mean visits, given those without this part; it must be linear in them. Visits are then Poisson counts."""
        return crowd

    def change_orders(
        self, market: Market, state: Any, prices: Array, orders: Orders, units_at: UnitsAt
    ) -> tuple[Orders, Any]:
        """The mean orders, given those without this part, and its state once it has delayed or added some."""
        return orders, state

    def sales_limit(self, market: Market, state: Any) -> Array:
        """(P,): the most units that can be sold in this step, with infinity for no limit."""
        return np.full(market.n_products, np.inf, np.float32)

    def add_to_books(self, market: Market, state: Any, prices: Array, sales: Sales) -> Entries:
        """What the step earns or costs beside the margin on its `sales`, and the part's `metric_names`."""
        return Entries()

    def recorded(self, market: Market, state: Any, traffic: Traffic, key: Array) -> Traffic:
        """What the shop records of a step, with NaN for what it does not. The books keep what really happened."""
        return traffic

    def after_sales(self, market: Market, state: Any, prices: Array, sales: Sales) -> Any:
        """The state just before `advance`, for a part that needs to know who bought."""
        return state

    def advance(self, market: Market, state: Any, prices: Array, traffic: Traffic, key: Array) -> Any:
        """The next state, after a step at `prices`."""
        return state

    def near_end(self, market: Market, state: Any, steps: Array) -> Any:
        """The state when an episode has `steps` left, with the share that belongs to later steps set aside."""
        return state

    def tell_shop(self, market: Market, state: Any, news: News) -> News:
        """What the shop knows of its stock and its competitor, which observation version 3 turns into features."""
        return news

    def shown_features(self, market: Market, state: Any, prices: Array) -> Mapping[str, Array]:
        """Each of `feature_names`, as a scalar or (P,) of order 1. They are added to each product's observation."""
        return {}

    def shown_in_plots(self, market: Market, state: Any) -> Mapping[str, Array]:
        """Figures (P,) to draw, by their labels, with NaN where there is none. Labels of prices end in "price"."""
        return {}


Parts = tuple[Part, ...]


class BuiltIn(Part):
    """What the package's parts declare. They also run on NumPy's float64, and leave counting to `traffic`."""

    is_exogenous: ClassVar[bool] = True
    counts_visits: ClassVar[bool] = False
    needs_checking: ClassVar[bool] = False
    default_observation: ClassVar[int] = 2


class Dynamic(BuiltIn):
    """A built-in part in which today's price affects later steps, such as limited stock or a competitor."""

    depends_on_prices: ClassVar[bool] = True
    is_exogenous: ClassVar[bool] = False
    default_observation: ClassVar[int] = 3

    def check(self, fields: Mapping[str, NDArray]) -> None:
        """Without `traffic`, every field must be at its default."""
        for name, field in self.fields.items():
            default = fields.get(field.follows, fields["valuation"]) if field.follows else field.default
            # Transposed, so that a column of markets lines up with one of products.
            values, is_uncounted = fields[name].T, fields.get("traffic", 0) == 0
            if (changed := values[~np.isclose(fields[name], default, atol=0).T & is_uncounted]).size:
                raise InputError(
                    f"{name} is {changed[0]:g}, but that needs visits and sales to be counted, and without traffic "
                    "there are always n_sessions visits. Set traffic too, as in --traffic 100."
                )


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

    def surplus_per_buyer(self, market: Market, prices: Array, whose: str) -> Array | None:
        """(P,): the mean surplus of the `people` or `agents` who would buy at `prices`, if it has a closed form."""
        return None


def overrides(part: Part, method: str) -> bool:
    return getattr(type(part), method) is not getattr(Part, method)


def any_overrides(parts: Parts, *methods: str) -> bool:
    return any(overrides(part, method) for part in parts for method in methods)


def built_in_field(market: Market, name: str, default: Any = None) -> Any:
    """The field of a built-in part, for code outside that part. A user's field of that name means something else."""
    has_part = any(isinstance(part, BuiltIn) and name in part.fields for part in market.parts)
    return getattr(market, name) if has_part else default
