"""A market's fields, their defaults and their rules, as plain Python values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from phantom_market.errors import InputError, suggest
from phantom_market.values import NOT_NEGATIVE, POSITIVE, SHARE, Number, PerProduct, Rule, count

MAX_MARKETS = 1_000_000
MAX_PRODUCTS = 1_000
DEFAULT_PRODUCTS = 10


class Field(NamedTuple):
    default: float | None
    number: Number
    meaning: str
    per_product: bool = False

    @property
    def rule(self) -> Rule:
        return PerProduct(self.number) if self.per_product else self.number


FIELDS = {
    "alpha": Field(0.3, SHARE, "nominal share of visits made by agents"),
    "robust_radius": Field(0.15, SHARE, "how far the adversary may move that share"),
    "price_low": Field(10.0, POSITIVE, "lowest price", True),
    "price_high": Field(150.0, POSITIVE, "highest price", True),
    "unit_cost": Field(None, POSITIVE, "cost of one sold unit; price_low unless given", True),
    "valuation": Field(50.0, POSITIVE, "a person's mean willingness to pay", True),
    "valuation_cv": Field(0.2, POSITIVE, "its standard deviation divided by its mean", True),
    "popularity": Field(1.0, NOT_NEGATIVE, "relative chance that a visit is about a product", True),
    "agent_discount": Field(0.9, POSITIVE, "an agent's mean valuation as a share of a person's"),
    "agent_cv": Field(1 / 3, POSITIVE, "the coefficient of variation of agents' valuations"),
    "agent_quotes": Field(3.0, NOT_NEGATIVE, "rival quotes that an agent compares before it buys"),
    "lambda_coi": Field(0.2, NOT_NEGATIVE, "weight of leaked price information"),
    "info_value": Field(1.0, NOT_NEGATIVE, "worth of leaked price information"),
    "eta_ux": Field(0.5, NOT_NEGATIVE, "weight of the penalty on price changes"),
    "profit_weight": Field(1.0, SHARE, "1 rewards profit, 0 rewards revenue"),
}
PER_PRODUCT = tuple(name for name, field in FIELDS.items() if field.per_product)

NAMED_MARKETS: dict[str, dict[str, float]] = {
    "clean": {"alpha": 0.0, "robust_radius": 0.0},
    "agent_heavy": {"alpha": 0.8},
    "uncertain": {"robust_radius": 0.4},
    "narrow": {"price_low": 30.0, "price_high": 70.0},
    "premium": {"price_low": 200.0, "price_high": 3000.0, "valuation": 900.0},
    "price_sensitive": {"valuation_cv": 0.05},
}


def check_fields(given: Mapping[str, Any], label: Callable[[str], str] = str) -> dict[str, Any]:
    """The given fields, each checked alone. `None` counts as not given."""
    checked = {}
    for name, raw in given.items():
        if name not in FIELDS:
            raise InputError(f"{name!r} is not a field of a market. {suggest(str(name), FIELDS)}")
        if raw is not None:
            checked[name] = FIELDS[name].rule(label(name), raw)
    return checked


def count_products(fields: Mapping[str, Any], n_products: Any = None) -> int | None:
    """The number of products that `n_products` and the lists in `fields` agree on, if they set one."""
    lengths = {name: len(value) for name, value in fields.items() if isinstance(value, tuple)}
    if n_products is not None:
        lengths["n_products"] = n_products
    lengths = {name: count(1, MAX_PRODUCTS)(_length_of(name), n) for name, n in lengths.items()}
    if len(set(lengths.values())) > 1:
        found = " and ".join(f"{_length_of(name)} is {n}" for name, n in lengths.items())
        raise InputError(f"{found}, but they must agree. Give one value for each product, or one number for all.")
    return next(iter(lengths.values()), None)


def _length_of(name: str) -> str:
    return name if name == "n_products" else f"the length of {name}"


def complete_fields(given: Mapping[str, Any], n_products: Any = None) -> dict[str, Any]:
    """Every field of one valid market: a float, or a tuple of P floats for a per-product field."""
    checked = check_fields(given)
    n = count_products(checked, n_products) or DEFAULT_PRODUCTS
    fields: dict[str, Any] = {name: checked.get(name, field.default) for name, field in FIELDS.items()}
    if fields["unit_cost"] is None:
        fields["unit_cost"] = fields["price_low"]
    for name in PER_PRODUCT:
        if not isinstance(fields[name], tuple):
            fields[name] = (fields[name],) * n
    for name in ("price_low", "unit_cost"):
        for product, (value, high) in enumerate(zip(fields[name], fields["price_high"], strict=True)):
            if not is_below(value, high):
                where = f" for product {product + 1}" if len({*fields[name], *fields["price_high"]}) > 2 else ""
                raise InputError(
                    f"{name} is {value:g}{where}, but it must be below price_high ({high:g}). "
                    f"Lower {name} or raise price_high."
                )
    total = total_popularity(fields["popularity"])
    fields["popularity"] = tuple(share / total for share in fields["popularity"])
    return fields


def is_below(value: float, high: float) -> bool:
    """Whether `value` is still below `high` once both are float32."""
    return value < high * (1 - 1e-6)


def total_popularity(popularity: tuple[float, ...]) -> float:
    if not any(popularity):
        raise InputError("popularity is 0 for every product, but some product must be visited. Raise one above 0.")
    return sum(popularity)
