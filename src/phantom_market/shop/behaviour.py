"""Describes how visitors move through the shop, as one Markov chain for people and one for agents.

Each chain's table of transition probabilities is called a kernel.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.reading import read_json
from phantom_market.common.rules import NOT_NEGATIVE, SHARE, table

EVENTS = (
    "session_start",
    "page_view",
    "search",
    "view_item_page",
    "learn_more_about_item",
    "add_item_to_cart",
    "checkout_start",
    "purchase_complete",
    "end",
)
START, PURCHASE, END = 0, EVENTS.index("purchase_complete"), EVENTS.index("end")
# An unwilling visitor leaves instead of taking one of these steps.
BUYING = (EVENTS.index("add_item_to_cart"), EVENTS.index("checkout_start"), PURCHASE)
ACTORS = ("person", "agent")

Kernel = tuple[tuple[float, ...], ...]

# event -> next event -> (person, agent)
_DEFAULT_TRANSITIONS = {
    "session_start": {"page_view": (0.80, 0.90), "view_item_page": (0.15, 0.08), "end": (0.05, 0.02)},
    "page_view": {"view_item_page": (0.55, 0.40), "search": (0.25, 0.35), "end": (0.20, 0.25)},
    "view_item_page": {"learn_more_about_item": (0.40, 0.55), "add_item_to_cart": (0.28, 0.15), "end": (0.32, 0.30)},
    "learn_more_about_item": {"add_item_to_cart": (0.50, 0.20), "view_item_page": (0.30, 0.45), "end": (0.20, 0.35)},
    "add_item_to_cart": {"checkout_start": (0.58, 0.42), "view_item_page": (0.24, 0.28), "end": (0.18, 0.30)},
    "checkout_start": {"purchase_complete": (0.70, 0.52), "end": (0.30, 0.48)},
}
_DEFAULT_WEIGHTS = (0.0, 1.0, 0.5, 1.0, 1.0, 4.0, 4.0, 4.0, 0.0)


@dataclass(frozen=True)
class Behaviour:
    """Two kernels (events, events) whose rows sum to 1, and each event's weight, in the order of `EVENTS`."""

    person: Kernel
    agent: Kernel
    weights: tuple[float, ...] = _DEFAULT_WEIGHTS

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Behaviour:
        """Reads `{"person": {event: {next event: chance}}, "agent": {...}, "weights": {event: weight}}`."""
        if missing := [actor for actor in ACTORS if actor not in data]:
            raise InputError(
                f"The behaviour has no {missing[0]!r} kernel, but it needs one for 'person' and one for 'agent'. Add "
                "it."
            )
        weights = list(_DEFAULT_WEIGHTS)
        for event, weight in table("weights", data.get("weights", {})).items():
            weights[_event(event)] = NOT_NEGATIVE(f"the weight of {event}", weight)
        weights[END] = 0.0
        return cls(_kernel("person", data["person"]), _kernel("agent", data["agent"]), tuple(weights))

    def to_dict(self) -> dict[str, Any]:
        kernels = {
            actor: {
                EVENTS[source]: {EVENTS[target]: chance for target, chance in enumerate(row) if chance}
                for source, row in enumerate(getattr(self, actor)[:END])
            }
            for actor in ACTORS
        }
        return {**kernels, "weights": dict(zip(EVENTS[:END], self.weights, strict=False))}


def _event(name: str) -> int:
    if name not in EVENTS:
        raise InputError(f"{name!r} is not an event. {suggest(str(name), EVENTS)}")
    return EVENTS.index(name)


def _kernel(actor: str, rows: Any) -> Kernel:
    kernel = [[float(target == END) for target in range(len(EVENTS))] for _ in EVENTS]
    for source, targets in table(f"the {actor} kernel", rows).items():
        row = [0.0] * len(EVENTS)
        for target, chance in table(f"the {actor} kernel's row {source}", targets).items():
            row[_event(target)] = SHARE(f"the {actor}'s chance of {source} -> {target}", chance)
        total = sum(row)
        if abs(total - 1) > 1e-3:
            raise InputError(f"The {actor}'s chances after {source} sum to {total:g}, but must sum to 1. Rescale them.")
        if _event(source) != END:
            # Left alone when it is exact, so that a behaviour survives a round trip through a file.
            kernel[_event(source)] = row if abs(total - 1) < 1e-12 else [chance / total for chance in row]
    return tuple(tuple(row) for row in kernel)


DEFAULT_BEHAVIOUR = Behaviour.from_dict(
    {
        actor: {
            source: {target: pair[column] for target, pair in row.items()}
            for source, row in _DEFAULT_TRANSITIONS.items()
        }
        for column, actor in enumerate(ACTORS)
    }
)


def load_behaviour(source: Any = None) -> Behaviour:
    """A `Behaviour` from itself, its dict or the path of its file; the default one from None."""
    if source is None or isinstance(source, Behaviour):
        return source or DEFAULT_BEHAVIOUR
    if isinstance(source, Mapping):
        return Behaviour.from_dict(source)
    data = read_json(source, "behaviour file")
    try:
        return Behaviour.from_dict(data if isinstance(data, dict) else {})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
