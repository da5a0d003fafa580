"""The parts and curves that come with the package. A market has one of them only if it sets one of its fields."""

from __future__ import annotations

import importlib
from typing import Any

from phantom_market.core.named import sole_instance

# `module:class` in this folder, in the order in which they apply. The first is the default curve.
# Flags are checked without JAX, so these modules take their arrays' functions from `core.arrays.namespace`.
# Their states must not depend on prices: the oracle of a market that changes follows them without a policy.
_REGISTRY = (
    "normal:Normal",
    "elastic:Elastic",
    "substitution:Substitution",
    "traffic:CountedTraffic",
    "traffic:Seasons",
    "traffic:Shocks",
    "drift:ValuationDrift",
    "drift:CostJumps",
    "agents:Waves",
    "agents:Stealth",
    "bookkeeping:StartPrice",
    "bookkeeping:Recording",
)


def _built(entry: str) -> Any:
    module, name = entry.split(":")
    return sole_instance(getattr(importlib.import_module(f"{__name__}.{module}"), name))


DEFAULT_CURVE, *BUILT_IN = map(_built, _REGISTRY)
