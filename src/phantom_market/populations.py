"""The distribution of markets, and seeded draws from it as NumPy columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.errors import InputError, suggest
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    FIELDS,
    MAX_MARKETS,
    NAMED_MARKETS,
    PER_PRODUCT,
    check_fields,
    count_products,
    is_below,
    total_popularity,
)
from phantom_market.values import NOT_NEGATIVE, POSITIVE, SEED, SHARE, Number, Range, choice, count, shown

SPLITS = ("train", "validation", "heldout")
TEST_MARKETS = 512

# Each field of n markets: float32 (n,), or (n, P) for a per-product field.
Columns = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Ranges:
    """The (low, high) of each draw. `RANGE_RULES` says what each one is."""

    alpha: tuple[float, float] = (0.0, 0.6)
    robust_radius: tuple[float, float] = (0.0, 0.3)
    price_low: tuple[float, float] = (5.0, 40.0)
    price_ratio: tuple[float, float] = (6.0, 20.0)
    valuation_position: tuple[float, float] = (0.35, 0.75)
    valuation_spread: tuple[float, float] = (0.8, 1.25)
    valuation_cv: tuple[float, float] = (0.1, 0.4)
    agent_quotes: tuple[float, float] = (0, 8)

    def __post_init__(self) -> None:
        for name, (rule, _) in RANGE_RULES.items():
            object.__setattr__(self, name, rule(f"the range of {name}", getattr(self, name)))


RANGE_RULES = {
    "alpha": (Range(SHARE), "alpha, uniform"),
    "robust_radius": (Range(SHARE), "robust_radius, uniform"),
    "price_low": (Range(POSITIVE), "price_low, log-uniform"),
    "price_ratio": (Range(Number(1.001, 1e6)), "price_high / price_low, log-uniform"),
    "valuation_position": (Range(Number(0, 2)), "the valuation's place between the log bounds, uniform"),
    "valuation_spread": (Range(POSITIVE), "each product's factor on that valuation, log-uniform"),
    "valuation_cv": (Range(POSITIVE), "valuation_cv, uniform"),
    "agent_quotes": (Range(dataclasses.replace(NOT_NEGATIVE, whole=True)), "agent_quotes, whole numbers"),
}


def mode_rule(name: str, raw: Any) -> str:
    """`scaling`, `single` or `test:<name>`."""
    modes = ["scaling", "single", *(f"test:{market}" for market in NAMED_MARKETS)]
    mode = str(raw).strip().lower()
    if mode not in modes:
        hint = suggest(mode, modes)
        raise InputError(
            f"{name} is {shown(raw)}, but it must be one of: {', '.join(modes)}. "
            + (hint if hint.startswith("Did") else "Choose one of those.")
        )
    return mode


def named_fields(mode: str) -> dict[str, float]:
    """How the one market of the mode `single` or `test:<name>` differs from the default."""
    return {} if mode == "single" else NAMED_MARKETS[mode.removeprefix("test:")]


def check_pins(pins: Mapping[str, Any], ranges: Ranges, label: Callable[[str], str] = str) -> None:
    """Refuses checked `pins` that some draw from `ranges` would make invalid."""
    if "popularity" in pins:
        total_popularity(tuple(np.atleast_1d(pins["popularity"])))
    lowest_high = np.multiply(pins.get("price_low", ranges.price_low[0]), ranges.price_ratio[0])
    limits = {"price_low": pins.get("price_low", ranges.price_low[1]), "unit_cost": pins.get("unit_cost", 0.0)}
    for name, limit in limits.items():
        if name == "price_low" and "price_high" not in pins:
            continue
        for value, high in np.broadcast(limit, pins.get("price_high", lowest_high)):
            if is_below(value, high):
                continue
            if name not in pins:
                raise InputError(
                    f"{label('price_high')} is {high:g}, but it must be above price_low, which is drawn up to "
                    f"{value:g}. Pin {label('price_low')} too, narrow its range, or raise {label('price_high')}."
                )
            rule = f"({high:g})" if "price_high" in pins else f"in every market, and that is drawn down to {high:g}"
            raise InputError(
                f"{label(name)} is {value:g}, but it must be below price_high {rule}. "
                f"Lower it, or pin {label('price_high')} above it."
            )


def draw_columns(
    n: int,
    seed: int = 0,
    split: str = "train",
    ranges: Ranges | None = None,
    pins: Mapping[str, Any] | None = None,
    n_products: int | None = None,
) -> Columns:
    """The first `n` markets of a split. Market i depends only on (seed, i), and only `train` on the seed."""
    n, seed = count(1, MAX_MARKETS)("n_markets", n), SEED("seed", seed)
    split, ranges, pins = choice(*SPLITS)("split", split), ranges or Ranges(), check_fields(pins or {})
    n_products = count_products(pins, n_products) or DEFAULT_PRODUCTS
    check_pins(pins, ranges)

    # Rows are filled in order from one stream, so a larger population only appends to a smaller one.
    stream = [SPLITS.index(split), seed if split == "train" else 0]
    draws = iter(np.random.default_rng([*stream, 0]).random((n, 7)).T[:, :, None])
    product_draws = np.random.default_rng([*stream, 1]).random((n, n_products), np.float32)

    def uniform(ends: tuple[float, float]) -> NDArray:
        return ends[0] + (ends[1] - ends[0]) * next(draws)

    def log_uniform(ends: tuple[float, float], draw: NDArray) -> NDArray:
        return ends[0] * (ends[1] / ends[0]) ** draw

    fields: dict[str, Any] = {name: field.default for name, field in FIELDS.items()}

    def settle(name: str, drawn: Any) -> NDArray:
        fields[name] = np.asarray(pins.get(name, drawn))
        return fields[name]

    settle("alpha", uniform(ranges.alpha))
    settle("robust_radius", uniform(ranges.robust_radius))
    low = settle("price_low", log_uniform(ranges.price_low, next(draws)))
    high = settle("price_high", low * log_uniform(ranges.price_ratio, next(draws)))
    typical = low * (high / low) ** uniform(ranges.valuation_position)
    settle("valuation", typical * log_uniform(ranges.valuation_spread, product_draws))
    settle("valuation_cv", uniform(ranges.valuation_cv))
    settle("agent_quotes", np.floor(uniform((ranges.agent_quotes[0], ranges.agent_quotes[1] + 1))))
    settle("unit_cost", low)

    columns = {
        name: np.broadcast_to(value, (n, n_products if name in PER_PRODUCT else 1)).astype(np.float32)
        for name, value in {**fields, **pins}.items()
    }
    columns["popularity"] /= columns["popularity"].sum(axis=1, keepdims=True)
    return {name: column if name in PER_PRODUCT else column[:, 0] for name, column in columns.items()}


def stack_fields(markets: Sequence[Mapping[str, Any]]) -> Columns:
    """Columns from complete markets that have the same number of products."""
    return {name: np.array([market[name] for market in markets], np.float32) for name in FIELDS}
