"""Defines the markets that have a name, as in `--markets clean` or `--mode test:clean`."""

from __future__ import annotations

import math
from typing import Any

from phantom_market.common.rules import choice
from phantom_market.market.parts.logit import SCALE

# Classic markets, by how each differs from the default.
CLASSIC_MARKETS: dict[str, dict[str, float]] = {
    "clean": {"alpha": 0.0, "robust_radius": 0.0},
    "agent_heavy": {"alpha": 0.8},
    "uncertain": {"robust_radius": 0.4},
    "narrow": {"price_low": 30.0, "price_high": 70.0},
    "premium": {"price_low": 200.0, "price_high": 3000.0, "valuation": 900.0},
    "price_sensitive": {"valuation_cv": 0.05},
}
NAMED_MARKETS = (*CLASSIC_MARKETS, "calvano")


def mode_rule(name: str, raw: Any) -> str:
    return choice("scaling", "single", *(f"test:{market}" for market in NAMED_MARKETS))(name, raw)


def named_fields(name: str, sellers: int = 1) -> dict[str, Any]:
    """How a named market, or that of a mode, differs from the default."""
    name = name.removeprefix("test:")
    return _calvano(sellers) if name == "calvano" else CLASSIC_MARKETS.get(name, {})


def products_in_named(name: str) -> int | None:
    """Its number of products unless another is given, or None for the usual one."""
    return 1 if name == "calvano" else None


def _calvano(sellers: int) -> dict[str, Any]:
    """The fields of the market of Calvano, Calzolari, Denicolò and Pastorello (2020)."""
    quality, scale = 2.0, 0.25
    # Where all sellers charge this, the odds of buying from one of them are even.
    valuation = quality + scale * math.log(sellers)
    return {
        "demand": "logit",
        "valuation": valuation,
        "valuation_cv": scale / (SCALE * valuation),
        "reference_price": 1.0,
        "people_sensitivity": 1 / scale,
        "unit_cost": 1.0,
        "price_low": 1.0,
        "price_high": 2.5,
        "start_price": 1.5,
        "traffic": 10_000.0,
        "records": "sales",
        **dict.fromkeys(("alpha", "robust_radius", "lambda_coi", "eta_ux"), 0.0),
    }
