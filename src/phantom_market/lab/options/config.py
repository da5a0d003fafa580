"""`Config`, which holds every option of a training run with the value that the run uses."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from phantom_market.common.named import Named, is_reference
from phantom_market.common.options import Option, table_of
from phantom_market.common.records import KERNELS
from phantom_market.lab.options.flags import Flags, RunOptions
from phantom_market.lab.options.world import WORLD_OPTIONS, parts_of, pins_of, rivals_of, settings_from
from phantom_market.market.fields import DEFAULT_PRODUCTS, Parts, fields_of, parts_in_use, without_own
from phantom_market.market.parts.own import targets
from phantom_market.market.populations.classic import RANGE_RULES, Ranges
from phantom_market.market.populations.distribution import default_ranges, other_ranges
from phantom_market.shop.settings import SETTING_RULES, Settings


@dataclasses.dataclass(frozen=True)
class Config(RunOptions):
    """A run with nothing left to decide, as `learners.resolve.build_config` makes it or `from_dict` reads it back.

    The learner's options are in `learning`, and are attributes too: `config.learning_rate`.
    """

    algo: str = "ppo"
    steps: int = 1
    n_markets: int = 100
    platform: str = "cpu"
    devices: int = 1
    learning: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    n_products: int = DEFAULT_PRODUCTS
    population: str = "classic"
    parts: tuple[Named, ...] = ()
    rivals: tuple[str, ...] = ()
    behaviours: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pins: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: Settings = Settings()
    ranges: Ranges = Ranges()
    part_ranges: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in (learning := vars(self).get("learning", {})):
            raise AttributeError(f"This run's learner has no option {name}. List it in its `defaults` or `options`.")
        return learning[name]

    @classmethod
    def from_dict(cls, options: Mapping[str, Any], learning: Iterable[str] = ()) -> Config:
        """From checked options, as `to_dict` gives them. `learning` names those of the learner."""
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
        found, parts = {name: value for name, value in options.items() if value is not None}, parts_of(options)
        return cls(
            **{name: found[name] for name in _PLAIN if name in found},
            rivals=rivals_of(found),
            learning={name: found.get(name) for name in learning},
            behaviours={name: found[name] for name in (*KERNELS, *KERNELS.values()) if name in found},
            pins=pins_of(found, parts),
            settings=settings_from(found),
            ranges=Ranges(**{name: found[f"{name}_range"] for name in RANGE_RULES if f"{name}_range" in found}),
            part_ranges={name.removesuffix("_range"): found[name] for name in other_ranges(parts) if name in found},
        )

    def to_dict(self) -> dict[str, Any]:
        """Every option that applies, under its flag's name."""
        fields = fields_of(parts_in_use(self.own_parts, {**self.part_ranges, **self.pins}))
        ranges = {name: field.range for name, field in fields.items() if field.range}
        if not is_reference(self.population):
            ranges |= vars(self.ranges)
        ranges |= default_ranges(self.population)
        ranges |= self.part_ranges
        options = {
            **{name: getattr(self, name) for name in _PLAIN},
            **self.learning,
            **self.behaviours,
            **{name: getattr(self.settings, name) for name in SETTING_RULES},
            "rivals": self.rivals or None,
        }
        # A part's field may have taken a setting's name.
        options = without_own(options, self.own_parts) | dict(self.pins)
        options |= {f"{name}_range": ends for name, ends in ranges.items()}
        return {name: value for name, value in options.items() if value is not None}

    @property
    def own_parts(self) -> Parts:
        return targets(self.parts)


# The options that are fields of `Config` under their own names.
_PLAIN = (
    *table_of(RunOptions),
    *("algo", "steps", "n_markets", "platform", "devices", "n_products", "population", "parts"),
)
# All but the learners' options, which `learners.TRAIN_OPTIONS` adds.
COMMON_OPTIONS: dict[str, Option] = {**table_of(RunOptions), **table_of(Flags), **WORLD_OPTIONS}
