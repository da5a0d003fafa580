"""Lists the named markets, and the modes that train on one market or on a population."""

from __future__ import annotations

from typing import Any

from phantom_market.common.rules import choice

NAMED_MARKETS: dict[str, dict[str, float]] = {
    "clean": {"alpha": 0.0, "robust_radius": 0.0},
    "agent_heavy": {"alpha": 0.8},
    "uncertain": {"robust_radius": 0.4},
    "narrow": {"price_low": 30.0, "price_high": 70.0},
    "premium": {"price_low": 200.0, "price_high": 3000.0, "valuation": 900.0},
    "price_sensitive": {"valuation_cv": 0.05},
}


def mode_rule(name: str, raw: Any) -> str:
    return choice("scaling", "single", *(f"test:{market}" for market in NAMED_MARKETS))(name, raw)


def named_fields(mode: str) -> dict[str, float]:
    """How the one market of the mode `single` or `test:<name>` differs from the default."""
    return {} if mode == "single" else NAMED_MARKETS[mode.removeprefix("test:")]
