"""Importing this module registers the environment `Phantom-v0` with Gymnasium. It does not load JAX."""

import gymnasium

_HOME = "phantom_market.market.envs.gym"

gymnasium.register("Phantom-v0", f"{_HOME}:MarketGymEnv", vector_entry_point=f"{_HOME}:MarketVectorEnv")
