"""Loads a trained policy of any learner, and wraps it as a function from observations to actions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from phantom_market.common.errors import InputError
from phantom_market.common.options import check_options
from phantom_market.common.records import Checkpoint
from phantom_market.common.writes import StrPath
from phantom_market.lab.learners import CODE_AGAIN, learner_of, with_code_again
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import without_former_parts
from phantom_market.lab.policies.base import Policy, View
from phantom_market.shop.policy_files import read_policy_file
from phantom_market.shop.settings import Settings


class TrainedPolicy(Policy):
    """A trained policy, which maps observations (..., size) to actions and also works under `jit` and `vmap`."""

    needs_clicks: ClassVar[bool] = False
    params: Any
    spec: PolicySpec = struct.field(pytree_node=False)

    def __call__(self, obs: Any, key: jax.Array | None = None) -> jax.Array:
        """Only policies that sample use `key`; without one, the same observation gives the same action."""
        obs = jnp.asarray(obs, jnp.float32)
        self.spec.check_products(self.spec.products_in(obs.shape))
        return learner_of(self.spec.algo).act(self.spec, self.params, obs, key)

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return self(view.obs, key), memory

    # By identity, so that `jax.jit(policy)` works although arrays cannot be hashed.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def load_policy(path: StrPath, *, network: Any = None, algo: Any = None) -> TrainedPolicy:
    """Loads a run's `.pkl` or one of its checkpoints, and returns a function from observations to actions.

    Nothing in the file is executed or imported, so if the policy was trained with a `network` or `algo` of your own,
    you must pass it again here.
    """
    record = read_policy_file(path)
    spec = stored_spec(record, check_options({"network": network, "algo": algo}, CODE_AGAIN), path)
    return policy_of(record, spec, path)


def stored_spec(record: Checkpoint, given: Mapping[str, Any], path: StrPath) -> PolicySpec:
    """`given` holds checked `CODE_AGAIN`, and options of how the policy acts."""
    stored = with_code_again(without_former_parts(record, ()), given, path)
    if not stored.get("n_products"):
        raise InputError(f"{path} has no config that this release can use. Use a .pkl as phantom train wrote it.")
    learner = learner_of(stored.get("algo", "ppo"))
    stored = learner.defaults_for() | stored | {name: given[name] for name in learner.acting if name in given}
    # Acting needs none of the market's parts, and is the same wherever the policy was trained.
    return PolicySpec.of(Config.from_dict(stored | {"parts": (), "demand": None, "platform": None}, learner.names))


def policy_of(record: Checkpoint, spec: PolicySpec, path: StrPath) -> TrainedPolicy:
    try:
        policy = TrainedPolicy(jax.tree.map(jnp.asarray, record["params"]), spec)
        jax.eval_shape(policy, jax.ShapeDtypeStruct((spec.layout.size(spec.n_products),), jnp.float32))
    except Exception as error:  # Flax and JAX each have errors of their own for weights that do not fit.
        fix = "Name the code as it was in training." if spec.code else "Use a .pkl as phantom train wrote it."
        raise InputError(f"The params in {path} do not fit its config. {fix}") from error
    return policy
