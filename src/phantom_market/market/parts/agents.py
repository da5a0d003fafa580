"""These parts add waves of visits by agents, and agents that disguise themselves by browsing as people do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.rules import SHARE
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Crowd, Field, Market, Willing
from phantom_market.market.parts.traffic import need_traffic
from phantom_market.shop.knowledge import Traffic

# The range of the factor on agents' visits during a wave, and the chance per step that a wave ends.
_WAVE_SIZES, _WAVE_ENDS = (2.0, 10.0), 0.1


class Waves(BuiltIn):
    """Its state is the factor on agents' visits, which is 1 between waves."""

    fields: ClassVar = {
        "agent_waves": Field(
            0.0, SHARE, "probability per step that a wave starts, in which agents visit 2 to 10 times as often"
        )
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        need_traffic(fields, "agent_waves")

    def rest(self, market: Market, prices: Array) -> Array:
        return 1.0

    def crowd(self, market: Market, state: Array, crowd: Crowd) -> Crowd:
        return crowd._replace(agents=crowd.agents * state)

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        xp, (whether, size), (least, most) = namespace(state), noise.uniform(key, 2), _WAVE_SIZES
        starting = xp.where(whether < market.agent_waves, least * (most / least) ** size, 1.0)
        return xp.where(state > 1, xp.where(whether < _WAVE_ENDS, 1.0, state), starting)


class Stealth(BuiltIn):
    fields: ClassVar = {
        "agent_stealth": Field(0.0, SHARE, "share of agents that disguise themselves by browsing as people do")
    }

    def crowd(self, market: Market, state: Any, crowd: Crowd) -> Crowd:
        xp, hidden = namespace(crowd.people), market.agent_stealth * crowd.agents
        people = crowd.people + hidden
        share_hidden = hidden / xp.maximum(people, 1e-12)
        willing = crowd.willing.person + share_hidden * (crowd.willing.agent - crowd.willing.person)
        return Crowd(people, crowd.agents - hidden, Willing(willing, crowd.willing.agent))
