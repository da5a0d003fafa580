"""The simulator. Only `envs` needs Brax.

parts: the mechanisms that a market may have. A new one goes there.
fields, params, columns: one market's parameters as plain values, as a JAX pytree, and as columns of many.
effects, demand, visits, counts, trade, books: the stages of a step, which `dynamics` puts together.
oracle, moving_oracle, planner: the best prices, which scores are measured against.
populations, files: where markets come from.
envs: the market as an environment of Brax and of Gymnasium.
runtime: how JAX is set up and compiles.
"""
