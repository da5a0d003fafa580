"""Loads a trained policy, or the baseline `climb` or `pace`, in a form that runs on NumPy alone.

That form is the policy's arrays, and the few settings that say how to use them.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.rules import shown
from phantom_market.shop.actions import action_towards, best_legal, price_factors
from phantom_market.shop.policies.climbing import Climbing
from phantom_market.shop.policies.pacing import Pacing
from phantom_market.shop.policies.shared_network import normalised, pooled_statistics, with_numpy
from phantom_market.shop.policy_files import read_policy_file
from phantom_market.shop.settings import POLICY_SETTINGS, Settings, make_settings

_BASELINES = {"baseline:climb": 2, "baseline:pace": 3}
# The rule that reads each version of the observation.
_RULES = {2: Climbing, 3: Pacing}
# Where each learner keeps the weights that it acts by.
_WEIGHTS = {"apg": "policy", "ppo": "policy", "a2c": "policy", "dqn": "q"}
_FIX = "Use pretrained or baseline:pace, or train one with: phantom train --population moving --algo apg"


@dataclasses.dataclass(frozen=True)
class PlainPolicy:
    """given: its settings, as `make_settings` takes them. It has `weights`, or else a rule's constants in `climb`."""

    name: str
    given: dict[str, Any]
    weights: dict[str, Any] | None = None
    activation: str = ""
    normalizer: dict[str, Any] | None = None
    climb: dict[str, Any] | None = None

    @functools.cached_property
    def settings(self) -> Settings:
        return make_settings(self.given)

    def factors(self, obs: NDArray, step: int) -> NDArray:
        """(..., P) or (..., 1): what to multiply prices by, after `step` records."""
        settings, seen = self.settings, obs
        if self.weights is None:
            rule = _RULES[settings.observation_version](**self.climb or {})
            return price_factors(settings, action_towards(settings, rule.factors(obs, step), obs))
        if self.normalizer:
            n_products = settings.layout.products_in(obs.shape[-1]) or 0
            statistics = pooled_statistics(settings.layout, self.normalizer["mean"], self.normalizer["std"], n_products)
            seen = normalised(settings.layout, *statistics, obs)
        outputs = with_numpy(self.weights, self.activation, settings.layout, seen)
        outputs = outputs.mean(axis=-2, keepdims=True) if settings.action == "uniform" else outputs
        return price_factors(
            settings, best_legal(settings, outputs, obs) if settings.is_discrete else np.tanh(outputs[..., 0])
        )

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> PlainPolicy:
        def arrays(tree: Any) -> Any:
            return (
                {key: arrays(value) for key, value in tree.items()}
                if isinstance(tree, dict)
                else np.array(tree, np.float32)
            )

        return cls(**stored | {name: arrays(stored[name]) for name in ("weights", "normalizer") if stored[name]})


def plain_policy(source: Any) -> PlainPolicy:
    """`source` is the name of a policy in the package, `baseline:climb`, `baseline:pace`, or a run's `.pkl`."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"The policy is {shown(type(source).__name__)}, but it must be a name or a .pkl's path. {_FIX}"
        )
    if version := _BASELINES.get((name := os.fspath(source)).lower()):
        return PlainPolicy(name.lower(), {"observation_version": version}, climb=dataclasses.asdict(_RULES[version]()))
    if name.lower().startswith("baseline:") or (f"baseline:{name}" in _BASELINES and not os.path.exists(name)):
        raise InputError(
            f"The policy is {name}, but of the baselines only {' and '.join(_BASELINES)} can price from sales. {_FIX}"
        )
    record = read_policy_file(name)
    config, params = record["config"], record["params"]
    if config.get("part_features"):
        raise InputError(f"{name} reads features that a shop's sales alone do not give. {_FIX}")
    if config["observation_version"] == 1:
        raise InputError(
            f"{name} reads observation version 1, which needs clicks, but pricing a shop needs a later one. {_FIX}"
        )
    if config.get("network") != "shared" or config.get("algo") not in _WEIGHTS:
        raise InputError(
            f"{name} was trained by {config.get('algo')} with the {config.get('network')} network, but only the shared "
            f"network of {', '.join(_WEIGHTS)} runs without JAX. {_FIX}"
        )
    given = {key: config[key] for key in (*POLICY_SETTINGS, "max_session_steps") if key != "part_features"}
    given["behaviour"] = config.get("believed_kernels") or config.get("kernels")
    normalizer = (
        {key: params["normalizer"][key] for key in ("mean", "std")} if config.get("normalize_observations") else None
    )
    return PlainPolicy(
        os.path.basename(name), given, params[_WEIGHTS[config["algo"]]], config["activation"], normalizer
    )
