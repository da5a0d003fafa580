"""A trained policy, of any learner, and how one is loaded."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from phantom_market import learners
from phantom_market.errors import InputError
from phantom_market.files.io import StrPath
from phantom_market.files.pickles import check_observation_version, read_policy_file
from phantom_market.market.layout import observation_size, products_in
from phantom_market.market.settings import Settings
from phantom_market.options.config import Config
from phantom_market.options.defaults import ALGORITHMS
from phantom_market.policy import Policy, View


@dataclasses.dataclass(frozen=True)
class Spec:
    """The options that say how weights become actions. It is hashable, so `jit` can key on it."""

    algo: str
    network: str
    hidden: tuple[int, ...]
    value_hidden: tuple[int, ...]
    activation: str
    precision: str
    normalize_observations: bool
    bins: int
    action_clip: float
    selector: str
    n_candidates: int
    beam_width: int
    beam_branches: int
    beam_rounds: int
    beam_snr: float
    beam_eta: float
    n_products: int
    settings: Settings

    @classmethod
    def of(cls, config: Config) -> Spec:
        return cls(**{field.name: getattr(config, field.name) for field in dataclasses.fields(cls)})

    def check_products(self, n_products: int) -> None:
        if self.network == "mlp" and n_products != self.n_products:
            raise InputError(
                f"The markets have {n_products} products, but this policy's mlp network works only with the "
                f"{self.n_products} that it was trained on. Use that many, or train with --network shared."
            )


class TrainedPolicy(Policy):
    """A callable from observations (..., size) to actions, under `jit` and `vmap` too."""

    params: Any
    spec: Spec = struct.field(pytree_node=False)

    def __call__(self, obs: Any, key: jax.Array | None = None) -> jax.Array:
        """Only policies that sample use `key`; without one, the same observation gives the same action."""
        obs = jnp.asarray(obs, jnp.float32)
        n_products = products_in(obs.shape[-1]) if obs.ndim else None
        if n_products is None:
            raise InputError(
                f"The observation has shape {obs.shape}, but its last axis must be that of a MarketEnv's, such as "
                f"{observation_size(self.spec.n_products)} for {self.spec.n_products} products. Pass state.obs."
            )
        self.spec.check_products(n_products)
        return learners.acting(self.spec.algo).act(self.spec, self.params, obs, key)

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return self(view.obs, key), memory

    # By identity, so that `jax.jit(policy)` works although arrays cannot be hashed.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def stored_config(record: dict[str, Any], path: StrPath) -> Config:
    """The config of a stored policy, which must have been made for this release's observations."""
    check_observation_version(record, path)
    config = Config.from_dict(record["config"])
    if config.algo not in ALGORITHMS or not config.n_products:
        raise InputError(f"{path} has no config that this release can use (algo {config.algo!r}). Upgrade, or retrain.")
    return config


def load_policy(path: StrPath) -> TrainedPolicy:
    """The policy in a run's `.pkl` or in any of its checkpoints. Nothing in the file is executed."""
    record = read_policy_file(path)
    return policy_of(record, stored_config(record, path), path)


def policy_of(record: dict[str, Any], config: Config, path: StrPath) -> TrainedPolicy:
    try:
        policy = TrainedPolicy(jax.tree.map(jnp.asarray, record["params"]), Spec.of(config))
        jax.eval_shape(policy, jax.ShapeDtypeStruct((observation_size(config.n_products),), jnp.float32))
    except Exception as error:  # Flax and JAX each have errors of their own for weights that do not fit.
        raise InputError(
            f"The params in {path} do not fit its config. Use a .pkl as phantom train wrote it."
        ) from error
    return policy
