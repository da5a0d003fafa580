"""The baselines are pricing rules that need no training. Each is named as `baseline:<name>`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from phantom_market.common.rules import choice

if TYPE_CHECKING:
    from phantom_market.lab.policies.base import Policy

# The module and class of each. They are named here so that a name can be checked without JAX.
BASELINES = {
    "static": ("rules", "Static"),
    "informed": ("rules", "Informed"),
    "surge": ("rules", "Surge"),
    "linear": ("rules", "Linear"),
    "thompson": ("posterior", "Thompson"),
    "bayes": ("posterior", "Bayes"),
    "climb": ("rules", "Climb"),
    "pace": ("rules", "Pace"),
    "markup": ("rules", "Markup"),
    "match": ("repricers", "Match"),
    "undercut": ("repricers", "Undercut"),
}


def baseline(name: str, **parameters: Any) -> Policy:
    """A baseline by name. `parameters` replace its tuned ones."""
    module, kind = BASELINES[choice(*BASELINES)("The baseline", name)]
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)(**parameters)
