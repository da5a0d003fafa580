"""`collect`: the logs that a shop would have after running a policy for a while."""

from __future__ import annotations

from typing import Any

from phantom_market.errors import InputError
from phantom_market.experiments.subjects import choose_markets, find_subject
from phantom_market.files.datasets import Dataset
from phantom_market.files.io import MAX_INPUT_BYTES, output_file
from phantom_market.market.fields import MAX_MARKETS
from phantom_market.market.layout import observation_size
from phantom_market.options.config import WORLD_OPTIONS
from phantom_market.options.spec import Option, split_options
from phantom_market.values import SEED, Number, count, switch, text

OWN_OPTIONS = {
    "markets": Option(text, "train (the training population), a named market, or a markets file", "train"),
    "n_markets": Option(count(1, MAX_MARKETS), "markets to take turns in (default: 100, or the run's own)"),
    "episodes": Option(count(1), "episodes in all", 1000),
    "noise": Option(Number(0, 10), "standard deviation of the normal noise added to each action", 0.0),
    "seed": Option(SEED, "seed of the population and the episodes", 0),
    "out": Option(text, "the .npz to write"),
    "overwrite": Option(switch, "replace that file if it exists", False),
}
COLLECT_OPTIONS = OWN_OPTIONS | WORLD_OPTIONS


def collect(policy: Any, **options: Any) -> Dataset:
    """Logs the transitions of any policy that `evaluate` takes, and writes them if `out` is given.

    `options` are the flags of `phantom collect`. Actions are always stored as continuous ones.
    """
    own, world = split_options(options, OWN_OPTIONS, WORLD_OPTIONS)
    out = own["out"] and output_file(own["out"], own["overwrite"])
    subject = find_subject(policy)
    split, settings = choose_markets(subject, own["markets"], own["n_markets"], world | {"seed": own["seed"]})
    n_products = split.columns["valuation"].shape[1]
    episode_bytes = settings.episode_length * (8 * (observation_size(n_products) + n_products) + 6)
    if own["episodes"] > (most := (MAX_INPUT_BYTES - 2**12) // episode_bytes):
        raise InputError(
            f"--episodes is {own['episodes']:,}, which makes {own['episodes'] * episode_bytes / 2**30:.1f} GiB, "
            f"but a dataset may have 2 GiB. Use --episodes {most} or fewer."
        )

    from phantom_market.experiments.logged_episodes import log_episodes

    dataset = log_episodes(settings, subject.load(), split, own["episodes"], own["noise"], own["seed"])
    if out:
        dataset.save(out)
    return dataset
