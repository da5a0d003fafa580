"""`Policy` is the interface that the evaluator calls, and `View` is the information that it gives a policy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from phantom_market.market.dynamics import ShopState, lowest_price_seen, observe
from phantom_market.shop.knowledge import Catalogue, Traffic
from phantom_market.shop.settings import Settings


class View(NamedTuple):
    """What one shop knows before it moves its prices.

    obs: the flat observation. prices: (P,). catalogue: `price_low`, `price_high` and `unit_cost`, each (P,).
    traffic: the last step's `visits`, `weight`, `units` and `agent_prob` at those prices, each summed by product (P,).
    Unless the policy `needs_clicks`, what the shop did not record is NaN.
    lowest_price: (P,), the lowest of the competitors' prices in the last step, or NaN where the shop saw none.
    """

    obs: jax.Array
    prices: jax.Array
    catalogue: Catalogue
    traffic: Traffic
    lowest_price: Any = float("nan")


def view_of(settings: Settings, shop: ShopState, traffic: Traffic | None = None) -> View:
    """Without `traffic`, it is the view before the first step."""
    traffic = traffic or Traffic(*[jnp.zeros_like(shop.prices)] * 4)
    return View(observe(settings, shop), shop.prices, shop.catalogue, traffic, lowest_price_seen(shop))


class Policy(struct.PyTreeNode):
    """A policy with memory: subclass it, and define `act` and perhaps `start`. Its attributes are a Flax dataclass's.

    It is a pytree, so that new weights compile nothing. Both methods see one shop and run under `vmap`.
    """

    # Only for a ceiling to measure against: the memory starts as the oracle's prices. Among several sellers, it
    # is the best reply to the others' last prices in every step.
    knows_oracle: ClassVar[bool] = False
    # Whether `view.traffic` has simulated visits and clicks where the shop records none, and zeros for a lost record.
    needs_clicks: ClassVar[bool] = True
    # The version of `view.obs` that it reads, if it cannot read them all. It then gets no features from parts.
    observation_version: ClassVar[int | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        # JAX 0.10 takes two dataclasses with equally many fields for one structure, so now and then `jit`
        # would run one policy's code on another's weights. A static field that holds the class tells them apart.
        cls.__annotations__ = {**cls.__annotations__, "_class": type}
        cls._class = struct.field(pytree_node=False, default=cls, kw_only=True, repr=False)  # type: ignore[attr-defined]
        super().__init_subclass__(**options)

    def start(self, settings: Settings, view: View) -> Any:
        """The memory that an episode starts with: any pytree."""
        return ()

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        """The action and the next memory."""
        raise NotImplementedError


class FunctionPolicy(Policy):
    """Any JAX function from one observation to its action."""

    needs_clicks: ClassVar[bool] = False
    function: Callable[[jax.Array], jax.Array] = struct.field(pytree_node=False)

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return self.function(view.obs), memory
