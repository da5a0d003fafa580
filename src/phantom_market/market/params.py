"""`Market` holds the parameters of one market, or of a population of markets, as a JAX pytree."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.market.columns import Columns
from phantom_market.market.fields import Parts, check_fields, complete_fields, fields_of, only_own, parts_in_use
from phantom_market.market.parts.base import Field
from phantom_market.market.parts.core import FIELDS, curves_of
from phantom_market.market.parts.own import own_parts


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Market:
    """One market, in float32. A population adds a leading axis to every field.

    The bounds, `unit_cost`, `valuation`, `valuation_cv` and `popularity` are (P,), and the rest
    are scalars. `parts.core.FIELDS` says what each means. Nothing derived is stored, so a replaced
    field leaves nothing stale. A market with `parts` is of a subclass that has their fields too.
    """

    parts: ClassVar[Parts] = ()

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
        shapes = (np.shape(getattr(self, name)) for name, field in fields_of(self.parts).items() if field.per_product)
        return max((shape[-1] for shape in shapes if shape), default=1)

    def replace(self, **fields: Any) -> Market:
        """With other values, which are not checked. A field of one of the package's parts brings that part in."""
        own = only_own(self.parts)
        words = {name: value for name, value in fields.items() if isinstance(value, str)}
        if not words and fields.keys() <= vars(self).keys():
            return dataclasses.replace(self, **fields)
        words = check_fields(words, parts=own)
        curves = [*(curve.name for curve in curves_of(self.parts)), words.get("demand", "")]
        parts = parts_in_use(own, dict.fromkeys([*vars(self), *fields]) | {"demand": curves})
        known = fields_of(parts)
        found = vars(self) | self._curve_among(parts) | fields
        found |= {name: known[name].words.index(word) for name, word in words.items() if name in known}
        if "demand" not in known:  # It can only have been the default curve.
            found.pop("demand", None)
        for name, field in known.items():
            if name not in found:
                found[name] = found[field.follows] if field.follows else self._filled_with(field)
        return market_class(parts)(**found)

    def _curve_among(self, parts: Parts) -> dict[str, Any]:
        """`demand` is an index, which moves when a curve is added before the market's own."""
        before, after = curves_of(self.parts), curves_of(parts)
        if len(after) == len(before) or not hasattr(self, "demand") or self._is_axes:
            return {}
        return {"demand": sum((self.demand == old) * float(after.index(curve)) for old, curve in enumerate(before))}

    def _filled_with(self, field: Field) -> Any:
        """The default of `field`, for each of these markets."""
        if self._is_axes:
            return self.alpha
        value = field.words.index(str(field.default)) if field.words else float(field.default)
        return jnp.full((*np.shape(self.alpha), *field.shape(self.n_products)), value, jnp.float32)

    @property
    def _is_axes(self) -> bool:
        """Whether this is the `in_axes` of a randomizer, and not a market."""
        return all(value is None or type(value) is int for value in vars(self).values())

    def tree_replace(self, fields: Mapping[str, Any]) -> Market:
        """`replace`, under the name that Brax's randomizers use."""
        return self.replace(**fields)

    def canonical(self) -> Market:
        """This single market as the model needs it, whatever `replace` was given.

        Fields become float32, scalars are broadcast over products, and popularity sums to 1.
        """
        fields = {
            name: jnp.broadcast_to(jnp.asarray(getattr(self, name), jnp.float32), field.shape(self.n_products))
            for name, field in fields_of(self.parts).items()
        }
        fields["popularity"] = fields["popularity"] / fields["popularity"].sum()
        return self.replace(**fields)

    def take(self, index: Any) -> Market:
        """The markets at `index` of a population."""
        return jax.tree.map(lambda field: field[index], self)

    def columns(self) -> Columns:
        """The fields as NumPy arrays, and words as text."""
        found = {name: np.asarray(getattr(self, name)) for name in fields_of(self.parts)}
        words = {name: field.words for name, field in fields_of(self.parts).items() if field.words}
        return found | {name: np.array(words[name])[found[name].astype(int)] for name in words}

    if TYPE_CHECKING:  # The fields of parts.

        def __getattr__(self, name: str) -> jax.Array: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.parts, vars(self))


def _rebuilt(parts: Parts, fields: dict[str, Any]) -> Market:
    return market_class(parts)(**fields)


@functools.cache
def market_class(parts: Parts) -> type[Market]:
    if not parts:
        return Market
    names = list(fields_of(parts))
    added = [(name, jax.Array) for name in names if name not in FIELDS]
    kind = dataclasses.make_dataclass("Market", added, bases=(Market,), namespace={"parts": parts}, frozen=True)
    # Not `register_dataclass`: JAX 0.10 takes two dataclasses with equally many fields for one structure.
    jax.tree_util.register_pytree_with_keys(
        kind,
        lambda market: ([(jax.tree_util.GetAttrKey(name), getattr(market, name)) for name in names], parts),
        lambda _, leaves: kind(*leaves),
    )
    return kind


def on_host(fields: Mapping[str, Any], parts: Parts = (), dtype: type = np.float32) -> Market:
    """A `Market` of NumPy arrays, from the complete and valid fields of one market, or the columns of many."""
    parts = parts_in_use(parts, fields)

    def as_numbers(value: Any, words: tuple[str, ...]) -> Any:
        return np.asarray((np.asarray(value)[..., None] == words).argmax(axis=-1) if words else value, dtype)

    return market_class(parts)(
        **{name: as_numbers(fields[name], field.words) for name, field in fields_of(parts).items()}
    )


def as_market(fields: Mapping[str, Any], parts: Parts = ()) -> Market:
    """`on_host`, but on the device."""
    return jax.device_put(on_host(fields, parts))


def make_market(*, n_products: int | None = None, parts: Any = None, **fields: Any) -> Market:
    """A validated market, with your own `parts` if any. A bad value raises `ValueError` naming the field."""
    parts = own_parts(parts)
    return as_market(complete_fields(fields, n_products, parts), parts)
