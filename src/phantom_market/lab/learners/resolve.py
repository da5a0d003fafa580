"""Turns the options that a user gave into a complete, consistent `Config`, or refuses them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.named import require_named_again
from phantom_market.common.options import check_options, flag
from phantom_market.lab.learners import LEARNERS, TRAIN_OPTIONS, applies_to, learner_of
from phantom_market.lab.learners.base import round_up
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import parts_called_for, parts_of, pins_of, population_settings, with_kernels
from phantom_market.market.declarations import default_observation, features_to_show
from phantom_market.market.fields import DEFAULT_PRODUCTS, Parts, count_products

_SMOKE = {"num_evals": 2, "eval_episodes": 1}


def resolve(
    given: Mapping[str, Any],
    platform: str = "cpu",
    devices: int = 1,
    hosts: int = 1,
    inherited: Mapping[str, Any] | None = None,
    has_wide_field: bool = False,
    more_parts: Parts = (),
) -> Config:
    """Fills in what was not `given`: from `inherited`, or the defaults for `devices` on each of `hosts`.

    `has_wide_field` and `more_parts` say what the options cannot: what a file or a sampler sets.
    """
    given, inherited = with_kernels(check_options(given, TRAIN_OPTIONS)), dict(inherited or {})
    require_named_again(inherited, given, "The run")
    chosen = inherited | given
    algo = chosen.get("algo", "ppo")
    learner = learner_of(algo)
    _check_learner(algo, given)
    check_pairings(given)

    options = {"algo": algo, "action": learner.actions[0], "platform": platform, "devices": devices}
    parts, readable = parts_called_for(chosen), learner.observation_versions
    usual = max(1 + has_wide_field, default_observation((*parts, *more_parts)))
    version = chosen.get(
        "observation_version", usual if usual == 1 or (usual > 2 and usual in readable) else readable[0]
    )
    if version not in learner.observation_versions:
        raise InputError(f"--observation_version is {version}, but --algo {algo} cannot read it. Leave it out.")
    options |= {"observation_version": version, **population_settings(chosen.get("population", "classic"))}
    options |= learner.defaults_for(platform, chosen.get("network"), given.get("smoke", False), version > 1)
    if version > 2:
        on_cpu = learner.defaults_for("cpu", None, False, True)
        options |= {name: value for name, value in learner.on_dynamic.items() if options[name] == on_cpu[name]}
    options |= (_SMOKE if given.get("smoke") else {}) | chosen
    if shown := features_to_show(parts, options.get("part_features"), "part_features" in given, flag):
        options["part_features"] = shown
    if "reward" not in given and options.get("discounting") == 1 and options.get("reward") == "shaped":
        options["reward"] = "expected"
    if "markets" in options:  # The file has its own say in the sizes; see `sized_to_file`.
        options.setdefault("holdout", 0.15)
    else:
        options.setdefault("n_markets", Config.n_markets if options.get("mode", "scaling") == "scaling" else 1)
        pins = pins_of(given, parts_of(options))
        options["n_products"] = count_products(pins, chosen.get("n_products")) or DEFAULT_PRODUCTS
    _spread_over(devices * hosts, options, given)
    learner.settle(options, given, "steps" in inherited, devices * hosts)
    return Config.from_dict(options, learner.names)


def _spread_over(devices: int, options: dict[str, Any], given: Mapping[str, Any]) -> None:
    for name in ("num_envs", "batch_size"):
        if name in options:
            even = round_up(options[name], devices)
            if name in given and even != options[name]:
                raise InputError(
                    f"--{name} is {options[name]}, but it must be a multiple of the devices ({devices}). "
                    f"Use --{name} {even}."
                )
            options[name] = even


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


def check_pairings(given: Mapping[str, Any]) -> None:
    mode = given.get("mode", "scaling")
    hosts = [name for name in ("coordinator", "num_processes", "process_id") if name in given]
    problems = (
        (given.get("resume") and "tag" not in given, "--resume needs a tag, to know which run. Add --tag NAME."),
        (
            given.get("resume") and given.get("overwrite"),
            "--resume keeps a run and --overwrite replaces it, so only one may be given. Drop one.",
        ),
        (
            mode != "scaling" and given.get("n_markets", 1) != 1,
            f"--n_markets is {given.get('n_markets')}, but --mode {mode} has one market. Use --mode scaling.",
        ),
        (
            mode != "scaling" and "markets" in given,
            f"--mode {mode} and --markets both choose the markets, so only one may be given. Drop one.",
        ),
        *(
            (
                name in given and "markets" not in given,
                f"{flag(name)} is {given.get(name)}, but it applies to a markets file. Add --markets FILE.",
            )
            for name in ("holdout", "jitter")
        ),
        (
            given.get("population", "classic") != "classic" and "markets" in given,
            "--population and --markets both choose the markets, so only one may be given. Drop one.",
        ),
        (
            given.get("reward") == "shaped" and given.get("discounting") == 1,
            "--discounting is 1, but --reward shaped needs it below 1. Lower it, or use --reward expected.",
        ),
        (
            0 < len(hosts) < 3 and given.get("coordinator") != "auto",
            f"You gave only {' and '.join(map(flag, hosts))}, but training on several hosts needs --coordinator, "
            "--num_processes and --process_id together. Add the rest.",
        ),
        (
            given.get("process_id", 0) >= given.get("num_processes", float("inf")),
            f"--process_id is {given.get('process_id')}, but it must be below --num_processes "
            f"({given.get('num_processes')}). Count from 0.",
        ),
    )
    for is_wrong, message in problems:
        if is_wrong:
            raise InputError(message)
