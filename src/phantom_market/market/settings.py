"""The settings that fix an environment's shapes and loops. Changing one means compiling again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from phantom_market.errors import InputError, suggest
from phantom_market.market.behaviour import DEFAULT_BEHAVIOUR, Behaviour
from phantom_market.values import Number, Rule, choice, count

MAX_SESSIONS = 100_000


@dataclass(frozen=True)
class Settings:
    n_sessions: int = 100
    episode_length: int = 100
    robust_points: int = 5
    max_session_steps: int = 40
    margin_floor: float = 0.05
    margin_floor_patience: int = 5
    action: str = "continuous"
    action_levels: int = 9
    action_scale_low: float = 0.8
    action_scale_high: float = 1.2
    behaviour: Behaviour = DEFAULT_BEHAVIOUR

    @property
    def is_discrete(self) -> bool:
        return self.action != "continuous"

    def action_size(self, n_products: int) -> int:
        return 1 if self.action == "uniform" else n_products


SETTING_RULES: dict[str, tuple[Rule, str]] = {
    "n_sessions": (count(1, MAX_SESSIONS), "visits in one step"),
    "episode_length": (count(1, 1_000_000), "steps in one episode"),
    "robust_points": (count(1, 101), "shares that the adversary chooses from"),
    "max_session_steps": (count(1, 1000), "most transitions in one session"),
    "margin_floor": (Number(-1), "an episode ends when the mean markup stays below this"),
    "margin_floor_patience": (count(1, 2**31 - 1), "for this many steps in a row"),
    "action": (choice("continuous", "levels", "uniform"), "how a policy moves prices"),
    "action_levels": (count(2, 101), "price levels in the discrete modes"),
    "action_scale_low": (Number(0, 1, above=True), "factor of the largest price cut"),
    "action_scale_high": (Number(1, 100), "factor of the largest price rise"),
}


def make_settings(given: Mapping[str, Any], label: Callable[[str], str] = str) -> Settings:
    """Validated settings. `behaviour` is a `Behaviour` or its dict."""
    checked: dict[str, Any] = {}
    for name, raw in given.items():
        if name != "behaviour" and name not in SETTING_RULES:
            hint = suggest(name, [*SETTING_RULES, "behaviour"])
            raise InputError(f"{name!r} is not a setting of the environment. {hint}")
        if raw is None:
            continue
        if name == "behaviour":
            checked[name] = raw if isinstance(raw, Behaviour) else Behaviour.from_dict(raw)
        else:
            checked[name] = SETTING_RULES[name][0](label(name), raw)
    settings = Settings(**checked)
    if settings.action_scale_low == settings.action_scale_high:
        raise InputError(
            f"{label('action_scale_low')} and {label('action_scale_high')} are both 1, so no price could move. "
            "Lower the first or raise the second."
        )
    return settings
