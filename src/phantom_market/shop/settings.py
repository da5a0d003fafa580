"""`Settings` holds the options that fix an environment's array shapes and loops.

Changing one of them means compiling again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.rules import Number, Rule, choice, count
from phantom_market.shop.behaviour import DEFAULT_BEHAVIOUR, Behaviour
from phantom_market.shop.layout import LAYOUTS, Layout, features_rule, version_rule

MAX_SESSIONS = 100_000
# The `margin_floor` that never ends an episode.
NO_FLOOR = -1.0
BEHAVIOURS = ("behaviour", "believed_behaviour")
# What a trained policy takes with it into any market: what it sees, and what its actions mean.
POLICY_SETTINGS = (
    "action",
    "action_levels",
    "action_scale_low",
    "action_scale_high",
    "observation_version",
    "part_features",
)
# What an evaluation may change without changing what a policy sees or does.
SCORING_SETTINGS = ("robust_points", "margin_floor", "margin_floor_patience", "history")


def _setting(default: Any, rule: Rule, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule, "meaning": meaning})


@dataclasses.dataclass(frozen=True)
class Settings:
    """Visitors move by `behaviour`. The shop reads their sessions by `believed_behaviour`, or else by the same."""

    n_sessions: int = _setting(100, count(1, MAX_SESSIONS), "number of visits in each step, unless traffic is set")
    episode_length: int = _setting(100, count(1, 1_000_000), "number of steps in one episode")
    robust_points: int = _setting(
        5, count(1, 101), "number of values of the agents' share that the adversary chooses from"
    )
    max_session_steps: int = _setting(
        40, count(1, 1000), "maximum number of transitions between events in one visitor's session"
    )
    margin_floor: float = _setting(
        0.05, Number(-1), "lowest mean markup over cost; an episode that stays below it ends early"
    )
    margin_floor_patience: int = _setting(
        5, count(1, 2**31 - 1), "number of steps in a row below margin_floor that end an episode"
    )
    action: str = _setting(
        "continuous",
        choice("continuous", "levels", "uniform"),
        "how a policy moves prices: by any factor, by a level for each product, or by one level for all",
    )
    action_levels: int = _setting(
        9, count(2, 101), "number of price changes to choose from when action is levels or uniform"
    )
    action_scale_low: float = _setting(
        0.8, Number(0, 1, above=True), "factor by which the largest cut in one step multiplies a price"
    )
    action_scale_high: float = _setting(
        1.2, Number(1, 100), "factor by which the largest rise in one step multiplies a price"
    )
    behaviour: Behaviour = DEFAULT_BEHAVIOUR
    believed_behaviour: Behaviour | None = None
    observation_version: int = _setting(
        1, version_rule, "set of features that a policy sees; 2 is chosen for wide markets and 3 for dynamic ones"
    )
    history: int = _setting(
        0,
        count(0, 100_000),
        "number of unscored steps of price history that a policy sees before each evaluation episode",
    )
    train_history: int = _setting(
        0,
        count(0, 100_000),
        "maximum steps of price history at the start of a training episode; half of the episodes have none",
    )
    part_features: tuple[str, ...] | None = _setting(
        None, features_rule, "which features of your own parts a policy sees, or none (default: all)"
    )
    sellers: int = _setting(1, count(1, MAX_SELLERS), "number of sellers of the same products; above 1, a marketplace")

    @property
    def is_discrete(self) -> bool:
        return self.action != "continuous"

    def action_size(self, n_products: int) -> int:
        return 1 if self.action == "uniform" else n_products

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.observation_version].extended(self.part_features or ())

    @property
    def as_believed(self) -> Settings:
        """These settings as the shop knows them, which is how a policy gets them."""
        if self.believed_behaviour is None:
            return self
        return dataclasses.replace(self, behaviour=self.believed_behaviour, believed_behaviour=None)


SETTING_RULES: dict[str, tuple[Rule, str]] = {
    field.name: (field.metadata["rule"], field.metadata["meaning"])
    for field in dataclasses.fields(Settings)
    if field.metadata
}


def make_settings(given: Mapping[str, Any], label: Callable[[str], str] = str) -> Settings:
    """Validated settings. A behaviour is a `Behaviour` or its dict."""
    checked: dict[str, Any] = {}
    for name, raw in given.items():
        if name not in (*SETTING_RULES, *BEHAVIOURS):
            hint = suggest(name, [*SETTING_RULES, *BEHAVIOURS])
            raise InputError(f"{name!r} is not a setting of the environment. {hint}")
        if raw is None:
            continue
        if name in BEHAVIOURS:
            checked[name] = raw if isinstance(raw, Behaviour) else Behaviour.from_dict(raw)
        else:
            checked[name] = SETTING_RULES[name][0](label(name), raw)
    if checked.get("sellers", 1) > 1 and checked.setdefault("margin_floor", NO_FLOOR) > NO_FLOOR:
        raise InputError(
            f"{label('margin_floor')} is {checked['margin_floor']:g}, but in a marketplace no seller's episode ends "
            "before the others'. Leave it out, or make it -1."
        )
    settings = Settings(**checked)
    if settings.action_scale_low == settings.action_scale_high:
        raise InputError(
            f"{label('action_scale_low')} and {label('action_scale_high')} are both 1, so no price could move. "
            "Lower the first or raise the second."
        )
    return settings
