"""`Market`: the parameters of one market, or of a population, as a pytree."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.market.fields import FIELDS, PER_PRODUCT, complete_fields


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Market:
    """One market, in float32. A population adds a leading axis to every field.

    The bounds, `unit_cost`, `valuation`, `valuation_cv` and `popularity` are (P,), and the rest
    are scalars. `fields.FIELDS` says what each means. Nothing derived is stored, so a replaced
    field leaves nothing stale.
    """

    alpha: jax.Array
    robust_radius: jax.Array
    price_low: jax.Array
    price_high: jax.Array
    unit_cost: jax.Array
    valuation: jax.Array
    valuation_cv: jax.Array
    popularity: jax.Array
    agent_discount: jax.Array
    agent_cv: jax.Array
    agent_quotes: jax.Array
    lambda_coi: jax.Array
    info_value: jax.Array
    eta_ux: jax.Array
    profit_weight: jax.Array

    @property
    def n_products(self) -> int:
        shapes = (np.shape(getattr(self, name)) for name in PER_PRODUCT)
        return max((shape[-1] for shape in shapes if shape), default=1)

    def replace(self, **fields: Any) -> Market:
        return dataclasses.replace(self, **fields)

    def tree_replace(self, fields: Mapping[str, Any]) -> Market:
        """`replace`, under the name that Brax's randomizers use."""
        return self.replace(**fields)

    def canonical(self) -> Market:
        """This single market as the model needs it, whatever `replace` was given.

        Fields become float32, scalars are broadcast over products, and popularity sums to 1.
        """
        fields = {name: jnp.asarray(getattr(self, name), jnp.float32) for name in FIELDS}
        for name in PER_PRODUCT:
            fields[name] = jnp.broadcast_to(fields[name], (self.n_products,))
        fields["popularity"] = fields["popularity"] / fields["popularity"].sum()
        return Market(**fields)

    def take(self, index: Any) -> Market:
        """The markets at `index` of a population."""
        return jax.tree.map(lambda field: field[index], self)


def as_market(fields: Mapping[str, Any]) -> Market:
    """A `Market` on the device, from complete and valid fields."""
    return Market(**{name: jax.device_put(np.asarray(fields[name], np.float32)) for name in FIELDS})


def make_market(*, n_products: int | None = None, **fields: Any) -> Market:
    """A validated market. A bad value raises `ValueError` naming the field."""
    return as_market(complete_fields(fields, n_products))
