"""Says who is behind a step's visits and sales, and what they pay.

The shop sees only how a visitor browses. Behind that are three kinds of buyer: people, the agents that people send to
buy for them, and the agents that browse on their own account, of which some pass for people.
"""

from __future__ import annotations

import jax.numpy as jnp

from phantom_market.common.arrays import Array
from phantom_market.market.counts import class_means
from phantom_market.market.demand import ByBuyer, Demand, class_visits, crowd_of, over_classes
from phantom_market.market.parts.base import Orders, Sales, built_in_field
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import Settings

# Classes of `counts.class_means`. The last is a visit in which an agent buys for certain.
WILLING_PERSON, UNWILLING_AGENT, WILLING_AGENT, BUYING_AGENT = 1, 2, 3, 4
UNITS = Traffic._fields.index("units")


def mean_visits(settings: Settings, demand: Demand, share: Array) -> list[Array]:
    """The mean visits (P,) of the first few classes, when browsing agents make `share` of the usual ones."""
    classes = class_visits(crowd_of(demand, settings.n_sessions, share))
    if (delegated := built_in_field(demand.market, "delegated_share")) is None:
        return classes
    senders = [delegated * visits for visits in _visits_of_people(settings, demand, share)]
    bought = delegated * units_of(settings, _visits_of_people(settings, demand.as_delegated(), share))
    # Without the floor, rounding could leave less than no visits.
    classes = [jnp.maximum(visits - gone, 0.0) for visits, gone in zip(classes, senders, strict=True)]
    classes[UNWILLING_AGENT] += jnp.maximum(sum(senders) - bought, 0.0)
    return [*classes, bought]


def _visits_of_people(settings: Settings, demand: Demand, share: Array) -> list[Array]:
    """Before any of them sends an agent. Parts are linear in the visits, so the browsing agents can be left out."""
    return [(1 - share) * visits for visits in class_visits(crowd_of(demand, settings.n_sessions, 0.0))]


def traffic_of(settings: Settings, classes: list[Array]) -> Traffic:
    means = class_means(settings)[: len(classes)]
    return Traffic(*(over_classes(column, classes) for column in means.T))


def units_of(settings: Settings, classes: list[Array]) -> Array:
    return over_classes(class_means(settings)[: len(classes), UNITS], classes)


def orders_of(settings: Settings, classes: list[Array]) -> Orders:
    buying, none = class_means(settings)[:, UNITS], jnp.zeros_like(classes[0])
    people, browsers = (buying[index] * classes[index] for index in (WILLING_PERSON, WILLING_AGENT))
    return Orders(people, sum(classes[BUYING_AGENT:], browsers), none, none)


def part_of(part: Array, whole: Array) -> Array:
    return part / jnp.maximum(whole, 1e-12)


def by_buyer(settings: Settings, demand: Demand, share: Array, sales: Sales | None = None) -> ByBuyer:
    """The units (P,) of `sales`, or else those that the visitors ask for. A watcher is somebody's delegate."""
    classes = mean_visits(settings, demand, share)
    orders = orders_of(settings, classes)
    sales = sales or Sales(orders.people, orders.agents, orders.watchers)
    in_person = 1 - built_in_field(demand.market, "delegated_share", 0.0)
    by_people = in_person * units_of(settings, _visits_of_people(settings, demand, share))
    people = sales.people * jnp.minimum(part_of(by_people, orders.people), 1.0)
    delegates = sales.watchers + (sales.agents - sales.watchers) * part_of(sum(classes[BUYING_AGENT:]), orders.agents)
    return ByBuyer(people, delegates, (sales.people - people) + (sales.agents - delegates))


def price_paid(settings: Settings, demand: Demand, prices: Array, share: Array, sales: Sales | None = None) -> Array:
    """(P,): the mean price of the units of `by_buyer`, at the list `prices`."""
    if demand.deals is None or not demand.has_quotes:
        return prices
    units = by_buyer(settings, demand, share, sales)
    extra = sum(bought * (deals.paid(prices) - prices) for bought, deals in zip(units, demand.deals, strict=True))
    return prices + part_of(extra, sum(units))
