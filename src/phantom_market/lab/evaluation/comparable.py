"""Tells which runs were scored on the same markets, since only their scores can be compared."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from phantom_market.common.records import KERNELS
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.options.world import WORLD_OPTIONS, pinnable
from phantom_market.results.groups import Run, grouped
from phantom_market.shop.settings import SCORING_SETTINGS

# These options of the world change what a policy sees or may do, but not the market that it is in.
_OF_THE_POLICY = (
    *("action", "action_levels", "action_scale_low", "action_scale_high"),
    *("observation_version", "part_features", "train_history"),
)


def by_test_markets(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The runs that share their held-out markets, under a label that is empty if all of them do."""
    return grouped(runs, _test_markets)


def _test_markets(run: Run) -> dict[str, Any]:
    config = run["config"]
    # The fields of a user's parts are known only by their being no option of ours.
    own_fields = [name for name in config if name not in TRAIN_OPTIONS] if config.get("parts") else []
    names = [name for name in (*WORLD_OPTIONS, *own_fields) if name not in (*_OF_THE_POLICY, *KERNELS)]
    world = {name: config.get(name) for name in names}
    if (scored_with := config.get("eval_with")) is not None:
        pins = {*pinnable(WORLD_OPTIONS), *own_fields} - set(SCORING_SETTINGS)
        world = {name: value for name, value in world.items() if name not in pins} | scored_with
    if fingerprint := run.get("fingerprints", {}).get("markets"):
        world |= {"markets": fingerprint, "holdout": config.get("holdout"), "jitter": config.get("jitter")}
    return world
