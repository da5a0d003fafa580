"""Converts the steps of FMQ (flow map Q-guidance) into market steps.

FMQ's steps count updates, and only the updates after the offline phase take steps in markets.
"""

from __future__ import annotations

from phantom_market.lab.options.config import Config


def market_steps(config: Config, steps: int) -> int:
    return int(max(0, steps - config.offline_steps) * config.num_envs)
