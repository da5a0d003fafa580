"""Works out what a market needs, such as a planner, from what its parts declare.

It does not import JAX.
"""

from __future__ import annotations

from collections.abc import Callable

from phantom_market.common.errors import InputError
from phantom_market.market.fields import Parts
from phantom_market.market.parts.base import any_overrides, overrides
from phantom_market.market.parts.quotes import Delegation
from phantom_market.market.parts.sellers import Rivalry
from phantom_market.shop.settings import Settings

# Of the observation: the first that shows what `tell_shop` says.
_FIRST_VERSION_WITH_NEWS = 3
_PLANNER_NOTE = (
    "In markets where today's price affects later steps, a score is a share of what the planner earns. The "
    "planner knows the market, and follows the best path of prices that a local search finds. That is a "
    "benchmark and not a bound, so a score may exceed 1."
)
_MARKETPLACE_NOTE = (
    "With several sellers, this score is a share of the seller's part of what a monopoly would earn, so competition "
    "lowers it. To see the prices, and a score against the best replies, use phantom compete."
)


def as_a_seller_has(parts: Parts, sellers: int) -> Parts:
    """The markets' `parts`, with the one that makes several `sellers` compete."""
    return (*parts, Rivalry()) if sellers > 1 else parts


def is_planned(parts: Parts) -> bool:
    """Whether tomorrow may depend on today's prices."""
    return any(part.depends_on_prices for part in parts)


def market_moves(parts: Parts) -> bool:
    """Whether the oracle has a changing state to follow."""
    return any(part.is_exogenous and overrides(part, "advance") for part in parts)


def tells_buyers_apart(parts: Parts) -> bool:
    """Whether a step needs its sales by buyer. Other markets compile none of that."""
    methods = "prices_offered", "change_orders", "sales_limit", "add_to_books", "after_sales"
    return is_planned(parts) or has_delegates(parts) or any_overrides(parts, *methods)


def has_delegates(parts: Parts) -> bool:
    return any(isinstance(part, Delegation) for part in parts)


def default_observation(parts: Parts) -> int:
    least = _FIRST_VERSION_WITH_NEWS if any_overrides(parts, "tell_shop") else 1
    return max([least, *(part.default_observation for part in parts)])


def feature_names(parts: Parts) -> tuple[str, ...]:
    return tuple(name for part in parts for name in part.feature_names)


def features_to_show(
    parts: Parts, chosen: tuple[str, ...] | None, is_checked: bool = True, label: Callable[[str], str] = str
) -> tuple[str, ...] | None:
    """The setting `part_features`: those `chosen`, or else all that the `parts` show; None if they show none."""
    names = feature_names(parts)
    if is_checked and (unknown := [name for name in chosen or () if name not in names]):
        raise InputError(
            f"{label('part_features')} names {unknown[0]!r}, but the markets' parts show "
            f"{', '.join(names) or 'no features'}. Name the part with {label('parts')}, or leave the feature out."
        )
    return (names or None) if chosen is None else tuple(chosen)


def part_metrics(parts: Parts) -> tuple[str, ...]:
    return tuple(name for part in parts for name in part.metric_names) if tells_buyers_apart(parts) else ()


def oracle_caveat(parts: Parts) -> str:
    """Sentences for any output that has scores, where those may pass 1; otherwise empty."""
    if any(isinstance(part, Rivalry) for part in parts):
        return _MARKETPLACE_NOTE
    if is_planned(parts):
        return _PLANNER_NOTE
    moving = [
        type(part).__name__
        for part in parts
        if not part.is_exogenous and any_overrides((part,), "start", "after_sales", "advance")
    ]
    if not moving:
        return ""
    return (
        f"The oracle assumes that the state of {' and '.join(moving)} stays at its long-run value, so it is no "
        "ceiling: a score may exceed 1."
    )


def blindness_caveat(who: str, settings: Settings | None, parts: Parts) -> str:
    """A sentence on what the `parts` show that a policy cannot see; otherwise empty.

    `settings` are those of its observation, or None if it reads only visits and sales.
    """
    seen = settings.layout.product_features if settings else ()
    unseen = [f"the feature {name}" for name in feature_names(parts) if name not in seen]
    if not (settings and settings.layout.shows_stock_and_competitor) and any_overrides(parts, "tell_shop"):
        unseen.insert(0, "the stock, the steps that it must last or the competitor's price")
    if not unseen:
        return ""
    reads = f"observation version {settings.observation_version}" if settings else "only visits and sales"
    return f"{who} reads {reads}, and cannot see {', nor '.join(unseen)}."
