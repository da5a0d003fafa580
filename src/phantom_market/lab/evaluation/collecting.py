"""Provides `collect`, which simulates the logs that a shop would have after running a policy."""

from __future__ import annotations

from typing import Any

from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option, documented, split_options
from phantom_market.common.reading import MAX_INPUT_BYTES
from phantom_market.common.rules import SEED, Number, count, switch, text
from phantom_market.common.writes import output_file
from phantom_market.lab.datasets import Dataset
from phantom_market.lab.evaluation.chosen_markets import choose_markets
from phantom_market.lab.evaluation.subjects import check_code_is_used, find_subject, take_code
from phantom_market.lab.learners.code_again import CODE_AGAIN
from phantom_market.lab.options.world import WORLD_OPTIONS, with_markets_in_memory
from phantom_market.market.files.reading import markets_rule

OWN_OPTIONS = {
    "markets": Option(
        markets_rule, "markets to log in: train (the training population), a named market, or a markets file", "train"
    ),
    "n_markets": Option(
        count(1, MAX_MARKETS),
        "number of markets that the episodes are spread over (default: 100, or as in the policy's run)",
    ),
    "episodes": Option(count(1), "total number of episodes to log, over all markets", 1000),
    "noise": Option(Number(0, 10), "standard deviation of the normal noise added to each action", 0.0),
    "seed": Option(SEED, "random seed for the markets and the episodes", 0),
    "out": Option(text, "the .npz file to write the dataset to"),
    "overwrite": Option(switch, "replace the --out file if it exists", False),
}
COLLECT_OPTIONS = OWN_OPTIONS | CODE_AGAIN | WORLD_OPTIONS


@documented(COLLECT_OPTIONS)
def collect(policy: Any, **options: Any) -> Dataset:
    """Runs a policy in simulated markets, and returns its logged transitions as a `Dataset`.

    `policy` may be any policy that `evaluate` accepts. If `out` is given, the dataset is also written to that file.
    Actions are always stored as continuous ones.
    """
    own, world = split_options(with_markets_in_memory(options), OWN_OPTIONS, CODE_AGAIN | WORLD_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"], [".npz"])
    code = take_code(world)
    subject = find_subject(policy, code)
    chosen = choose_markets(subject, own["markets"], own["n_markets"], world | {"seed": own["seed"]})
    check_code_is_used(code, [subject])
    settings, n_products = chosen.settings, chosen.split.columns["valuation"].shape[1]
    episode_bytes = settings.episode_length * (8 * (settings.layout.size(n_products) + n_products) + 6)
    if own["episodes"] > (most := (MAX_INPUT_BYTES - 2**12) // episode_bytes):
        raise InputError(
            f"--episodes is {own['episodes']:,}, which makes {own['episodes'] * episode_bytes / 2**30:.1f} GiB, "
            f"but a dataset may have 2 GiB. Use --episodes {most} or fewer."
        )

    from phantom_market.lab.evaluation.logged_episodes import log_episodes

    dataset = log_episodes(subject, chosen, own["episodes"], own["noise"], own["seed"])
    if out:
        dataset.save(out)
    return dataset
