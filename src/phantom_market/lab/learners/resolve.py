"""From a user's flags to a run's `Config`.

`read_flags` checks the flags, and `build_config` gives every option its value. The first of these that has one wins:

1. a flag
2. what the dataset implies
3. the run that is resumed, or whose weights training starts from
4. the learner's defaults for this device and observation version, from `Learner.defaults_for`
5. the population's defaults, and then the option's own

Last, sizes that were not given are fitted to those that were, and to the number of devices. On a CPU it is
the other way round: the devices, one for each core, are fitted to the sizes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from phantom_market.common.errors import InputError
from phantom_market.common.named import require_named_again
from phantom_market.common.options import check_options, flag
from phantom_market.lab.datasets import Dataset
from phantom_market.lab.learners import LEARNERS, TRAIN_OPTIONS, applies_to, learner_of
from phantom_market.lab.learners.base import Learner, round_up
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.flags import Flags
from phantom_market.lab.options.world import (
    parts_called_for,
    parts_of,
    pins_of,
    population_settings,
    rivals_of,
    sellers_of,
    with_kernels,
)
from phantom_market.market.declarations import as_a_seller_has, default_observation, features_to_show
from phantom_market.market.fields import DEFAULT_PRODUCTS, Parts, count_products
from phantom_market.market.populations.named import products_in_named

_SMOKE_SCORING = {"num_evals": 2, "eval_episodes": 1}
_HOLDOUT = 0.15
_SIZES = "num_envs", "batch_size"
# A default number of marketplaces is a multiple of this, so that a CPU's cores can share them.
_USUAL_CORES = 4


class Hardware(NamedTuple):
    """Where a run trains: on `devices` of one `platform`, on each of `hosts`.

    cores: of a CPU, where the learner is free to make a device of each.
    """

    platform: str = "cpu"
    devices: int = 1
    hosts: int = 1
    cores: int = 1


@dataclasses.dataclass(frozen=True)
class Facts:
    """All that a run's defaults depend on, apart from its flags.

    inherited: the stored options that it keeps from the run that it resumes or starts from.
    parts: those that its markets file or its sampler calls for, which no flag shows.
    """

    hardware: Hardware = dataclasses.field(default_factory=Hardware)
    inherited: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    dataset: Dataset | None = None
    parts: Parts = ()


def read_flags(options: Mapping[str, Any]) -> Flags:
    """Checks the keywords of `train`, each alone and then together."""
    return Flags.of(with_kernels(check_options(options, TRAIN_OPTIONS)))


def resolve(
    options: Mapping[str, Any],
    platform: str = "cpu",
    devices: int = 1,
    *,
    inherited: Mapping[str, Any] | None = None,
) -> Config:
    """The config that the keywords of `train` give on one host, without reading a markets file or a dataset."""
    return build_config(read_flags(options), Facts(Hardware(platform, devices), inherited or {}))


def build_config(flags: Flags, facts: Facts) -> Config:
    """Gives every option its value, or refuses the flags. The module's docstring has the order of precedence."""
    require_named_again(facts.inherited, flags.given, "The run")
    given = {**_implied_by_dataset(flags, facts), **flags.given}
    chosen = {**facts.inherited, **given}
    algo = chosen.get("algo", Config.algo)
    learner, (platform, devices, hosts, cores) = learner_of(algo), facts.hardware
    _check_learner(algo, flags.given)

    if (sellers := sellers_of(chosen)) > 1 and "markets" not in chosen:
        chosen.setdefault("population", "marketplace")
    parts = parts_called_for(chosen)
    version = _observation_version(
        algo, chosen.get("observation_version"), as_a_seller_has((*parts, *facts.parts), sellers)
    )
    options = {
        "platform": platform,
        "devices": devices,
        "action": learner.actions[0],
        "observation_version": version,
        **population_settings(chosen.get("population", Config.population), sellers),
        **learner.defaults_for(platform, chosen.get("network"), flags.smoke, observation_version=version),
        **(_SMOKE_SCORING if flags.smoke else {}),
        **chosen,
        **market_sizes(chosen, given),
    }
    if shown := features_to_show(parts, options.get("part_features"), "part_features" in given, flag):
        options["part_features"] = shown
    if "reward" not in given and options.get("reward") == "shaped" and options.get("discounting") == 1:
        options["reward"] = "expected"  # Shaping needs a discount below 1.
    # The sellers of one marketplace must be on one device.
    together = 1 if rivals_of(chosen) else sellers
    if together > 1:
        unset = [name for name in _SIZES if name in options and name not in chosen]
        options |= {name: round_up(options[name], together * _USUAL_CORES) for name in unset}
    _spread_over(devices * hosts, together, options, given)
    is_resumed = "steps" in facts.inherited
    learner.settle(options, given, is_resumed, devices * hosts * together)
    if cores > 1:
        options["devices"] = _cores_to_use(learner, cores, together, options)
    return Config.from_dict(options, learner.names)


def market_sizes(chosen: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers of markets and products. A markets file has its own, so it gets only the share to hold out."""
    if "markets" in chosen:
        return {"holdout": chosen.get("holdout", _HOLDOUT)}
    mode, parts = chosen.get("mode", Config.mode), parts_of(chosen)
    usual_products = products_in_named(mode.removeprefix("test:")) or DEFAULT_PRODUCTS
    return {
        "n_markets": chosen.get("n_markets", Config.n_markets if mode == "scaling" else 1),
        "n_products": count_products(pins_of(given, parts), chosen.get("n_products"), parts) or usual_products,
    }


def _implied_by_dataset(flags: Flags, facts: Facts) -> dict[str, Any]:
    if facts.dataset is None:
        return {}
    implied = {name: value for name, value in facts.dataset.layout_options().items() if value is not None}
    if not (flags.markets or "markets" in facts.inherited):
        implied["n_products"] = facts.dataset.n_products
    return implied


def _observation_version(algo: str, chosen: int | None, parts: Parts) -> int:
    """The `chosen` version, or else the one that the markets' `parts` call for, as `Learner` describes."""
    readable, called_for = learner_of(algo).observation_versions, default_observation(parts)
    if chosen is not None:
        version = chosen
    elif called_for == 1:
        version = called_for
    else:
        version = max((version for version in readable if 2 < version <= called_for), default=readable[0])
    if version not in readable:
        raise InputError(f"--observation_version is {version}, but --algo {algo} cannot read it. Leave it out.")
    return version


def _spread_over(devices: int, sellers: int, options: dict[str, Any], given: Mapping[str, Any]) -> None:
    unit = f"the devices ({devices})" + (f" times the sellers ({sellers})" if sellers > 1 else "")
    for name in _SIZES:
        if name in options:
            even = round_up(options[name], devices * sellers)
            if name in given and even != options[name]:
                raise InputError(
                    f"--{name} is {options[name]}, but it must be a multiple of {unit}. Use --{name} {even}."
                )
            options[name] = even


def _cores_to_use(learner: Learner, cores: int, sellers: int, options: Mapping[str, Any]) -> int:
    """As many as share the batch evenly. No size is changed to suit them, so a run can resume on any machine."""
    if learner.least_envs_per_core is None:
        return 1
    most = max(1, min(cores, options["num_envs"] // learner.least_envs_per_core))
    whole = math.gcd(options["num_envs"] // sellers, options.get("batch_size", 0))
    return max(count for count in range(1, most + 1) if whole % count == 0)


def _check_learner(algo: str, given: Mapping[str, Any]) -> None:
    for name in given:
        if not applies_to(algo, name):
            users = " or ".join(other for other, learner in LEARNERS.items() if name in learner.names)
            raise InputError(
                f"{flag(name)} is {given[name]}, but --algo {algo} would ignore it. Leave it out, or use "
                f"--algo {users}."
            )
    actions = learner_of(algo).actions
    if given.get("action", actions[0]) not in actions:
        raise InputError(
            f"--action is {given['action']}, but --algo {algo} cannot use it. Use --action {' or '.join(actions)}."
        )
