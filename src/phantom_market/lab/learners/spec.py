"""Defines `PolicySpec`, which holds everything that a policy needs apart from its weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named
from phantom_market.lab.options.config import Config
from phantom_market.shop.layout import LAYOUTS, Layout
from phantom_market.shop.settings import Settings


@dataclasses.dataclass(frozen=True)
class PolicySpec:
    """The settings that turn a policy's weights into actions. Learner options are attributes, as in `spec.hidden`.

    It is hashable, so `jit` can key on it. `code` holds the user's objects, which their names alone do not identify.
    With `has_chunks`, dense layers take their gradients in chunks, which suits a GPU and changes no action.
    """

    algo: str
    options: tuple[tuple[str, Any], ...]
    n_products: int
    settings: Settings
    code: tuple[Any, ...] = ()
    has_chunks: bool = False

    @classmethod
    def of(cls, config: Config) -> PolicySpec:
        code = tuple(value.target for value in (config.algo, *config.learning.values()) if isinstance(value, Named))
        has_chunks = config.platform == "gpu" and not isinstance(config.learning.get("network"), Named)
        return cls(config.algo, tuple(config.learning.items()), config.n_products, config.settings, code, has_chunks)

    @classmethod
    def as_compiled(cls, config: Config, data: Collection[str]) -> PolicySpec:
        """Returns the spec without the options passed as `data`, so it is equal for runs that can share code."""
        learning = {name: value for name, value in config.learning.items() if name not in data}
        return cls.of(dataclasses.replace(config, learning=learning))

    def __getattr__(self, name: str) -> Any:
        if name not in (options := dict(vars(self).get("options", ()))):
            raise AttributeError(f"This policy's learner has no option {name}. List it in its `defaults` or `options`.")
        return options[name]

    @property
    def layout(self) -> Layout:
        return self.settings.layout

    def products_in(self, shape: tuple[int, ...]) -> int:
        """The number of products in observations of this shape, which must be of the policy's own version."""
        size, version = shape[-1] if shape else 0, self.settings.observation_version
        if n_products := self.layout.products_in(size):
            return n_products
        other = next((number for number, layout in LAYOUTS.items() if layout.products_in(size)), None)
        if features := self.settings.part_features:
            raise InputError(
                f"The observation has shape {shape}, but the policy reads version {version} and the features "
                f"{', '.join(features)}. Make the environment with that version and the parts that show them."
            )
        raise InputError(
            f"The observation is of version {other}, but the policy reads version {version}. Make the environment "
            f"with observation_version={version}."
            if other
            else f"The observation has shape {shape}, but its last axis must be that of a MarketEnv's, such as "
            f"{self.layout.size(self.n_products)} for {self.n_products} products. Pass state.obs."
        )

    def check_products(self, n_products: int) -> None:
        if getattr(self, "network", None) == "mlp" and n_products != self.n_products:
            raise InputError(
                f"The markets have {n_products} products, but this policy's mlp network works only with the "
                f"{self.n_products} that it was trained on. Use that many, or train with --network shared."
            )
