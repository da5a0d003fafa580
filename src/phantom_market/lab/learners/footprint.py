"""Estimates the memory that a run needs.

Each estimate is in bytes, and is keyed by the flags that would reduce it, so that an error can name them.
"""

from __future__ import annotations

from phantom_market.lab.learners.base import Learner
from phantom_market.lab.learners.epochs import activation_bytes, layer_widths, shop_bytes
from phantom_market.lab.options.config import Config


def population_bytes(n_markets: int, n_products: int) -> dict[str, float]:
    return {"--n_markets or --n_products": 16.0 * n_markets * (6 * n_products + 10)}


def memory_needs(config: Config, learner: Learner) -> dict[str, float]:
    layout, layers, options = config.settings.layout, layer_widths(config), config.learning
    size = layout.size(config.n_products)
    inputs = size if options.get("network") == "mlp" else len(layout.product_features)
    return {
        **population_bytes(config.n_markets, config.n_products),
        "--num_envs or --n_sessions": config.num_envs * shop_bytes(config),
        "--num_envs, --batch_size or --n_products": 20.0 * size * learner.round_steps(config),
        "--batch_size, --unroll_length or --n_products": activation_bytes(
            config, options.get("batch_size", config.num_envs)
        ),
        "--hidden": 32.0 * sum(a * b for a, b in zip((inputs, *layers), layers, strict=False)),
        "--buffer_size": 2.0 * options.get("buffer_size", 0) * (8 * size + 12 * config.n_products),
    } | learner.memory(config)


def needs_by_place(config: Config, learner: Learner, dataset_bytes: int, hosts: int) -> tuple[dict[str, float], ...]:
    """What one host's own memory must hold, and what its accelerators must between them."""
    rows = "the rows of --dataset"
    population = population_bytes(config.n_markets, config.n_products)
    # Every host reads the whole population and dataset, and deals its part out to its devices.
    dealt = {name: size / hosts for name, size in (memory_needs(config, learner) | {rows: dataset_bytes}).items()}
    if config.platform == "cpu":
        return dealt | population | {rows: 2.0 * dataset_bytes}, {}
    return population | {rows: 2.0 * dataset_bytes}, dealt
