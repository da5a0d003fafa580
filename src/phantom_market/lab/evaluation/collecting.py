"""Provides `collect`, which simulates the logs that a shop would have after running a policy."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import documented, option, table_of
from phantom_market.common.reading import MAX_INPUT_BYTES
from phantom_market.common.rules import SEED, Number, count, switch, text
from phantom_market.common.writes import output_file
from phantom_market.lab.datasets import Dataset
from phantom_market.lab.evaluation.chosen_markets import Chosen, choose_markets
from phantom_market.lab.evaluation.subjects import check_code_is_used, find_subject, read_options
from phantom_market.lab.learners import CODE_AGAIN
from phantom_market.lab.options.world import WORLD_OPTIONS
from phantom_market.market.files.reading import markets_rule

# What a dataset's file holds beside its transitions.
_HEADER_BYTES = 2**12


@dataclasses.dataclass(frozen=True)
class CollectOptions:
    """world: the flags given about the markets. code: those that name a stored policy's code again."""

    markets: str = option(
        markets_rule, "markets to log in: train (the training population), a named market, or a markets file", "train"
    )
    n_markets: int | None = option(
        count(1, MAX_MARKETS),
        "number of markets that the episodes are spread over (default: 100, or as in the policy's run)",
    )
    episodes: int = option(count(1), "total number of episodes to log, over all markets", 1000)
    noise: float = option(Number(0, 10), "standard deviation of the normal noise added to each action", 0.0)
    seed: int = option(SEED, "random seed for the markets and the episodes", 0)
    out: str | None = option(text, "the .npz file to write the dataset to")
    overwrite: bool = option(switch, "replace the --out file if it exists", False)
    world: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)


_PASSED = CODE_AGAIN | WORLD_OPTIONS
COLLECT_OPTIONS = table_of(CollectOptions) | _PASSED


@documented(COLLECT_OPTIONS)
def collect(policy: Any, **flags: Any) -> Dataset:
    """Runs a policy in simulated markets, and returns its logged transitions as a `Dataset`.

    `policy` may be any policy that `evaluate` accepts. If `out` is given, the dataset is also written to that file.
    Actions are always stored as continuous ones.
    """
    options = read_options(CollectOptions, flags, _PASSED)
    out = output_file(options.out, options.overwrite, [".npz"]) if options.out else None
    subject = find_subject(policy, options.code)
    chosen = choose_markets(subject, options.markets, options.n_markets, {**options.world, "seed": options.seed})
    if chosen.settings.sellers > 1:
        raise InputError(f"--sellers is {chosen.settings.sellers}, but a dataset logs a lone seller. Add --sellers 1.")
    check_code_is_used(options.code, [subject])
    _check_size(chosen, options.episodes)

    from phantom_market.lab.evaluation.logged_episodes import log_episodes

    dataset = log_episodes(subject, chosen, options.episodes, options.noise, options.seed)
    if out:
        dataset.save(out)
    return dataset


def _check_size(chosen: Chosen, episodes: int) -> None:
    settings, n_products = chosen.settings, chosen.split.columns["valuation"].shape[1]
    # Two observations, the actions, the products' rewards and the reward are float32, and two flags take a byte each.
    step_bytes = 4 * (2 * settings.layout.size(n_products) + 2 * n_products + 1) + 2
    episode_bytes = settings.episode_length * step_bytes
    if episodes > (most := (MAX_INPUT_BYTES - _HEADER_BYTES) // episode_bytes):
        raise InputError(
            f"--episodes is {episodes:,}, which makes {episodes * episode_bytes / 2**30:.1f} GiB, "
            f"but a dataset may have 2 GiB. Use --episodes {most} or fewer."
        )
