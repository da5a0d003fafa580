"""From the options that a user gave to a whole, consistent `Config`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.errors import InputError
from phantom_market.files.io import read_json
from phantom_market.market.behaviour import DEFAULT_BEHAVIOUR, Behaviour
from phantom_market.market.fields import DEFAULT_PRODUCTS, FIELDS, count_products
from phantom_market.options.config import TRAIN_OPTIONS, Config
from phantom_market.options.defaults import ACTIONS, CPU, LEARNER_OPTIONS, learner_defaults
from phantom_market.options.sizes import fit_sizes
from phantom_market.options.spec import check_options, flag


def resolve(
    given: Mapping[str, Any],
    platform: str = "cpu",
    devices: int = 1,
    hosts: int = 1,
    inherited: Mapping[str, Any] | None = None,
) -> Config:
    """Fills in what was not `given`: from `inherited`, or the defaults for `devices` on each of `hosts`."""
    given, inherited = with_kernels(check_options(given, TRAIN_OPTIONS)), dict(inherited or {})
    chosen = inherited | given
    algo = chosen.get("algo", "ppo")
    _check_learner(algo, given)
    check_pairings(given)

    options = {"algo": algo, "action": ACTIONS[algo][0], "platform": platform, "devices": devices}
    options |= learner_defaults(algo, platform, chosen.get("network"), given.get("smoke", False)) | inherited
    if given.get("anneal_lr"):
        options.pop("target_kl", None)
    if "target_kl" in given:
        options["anneal_lr"] = False
    if given.get("discounting") == 1 and options.get("reward") == "shaped":
        options["reward"] = "expected"
    options |= given

    if algo == "fmq":
        _settle_phases(options, given, is_resumed="offline_steps" in inherited)
    if "markets" in options:
        options.setdefault("holdout", 0.15)
    else:
        pins = {name: given[name] for name in FIELDS if name in given}
        options.setdefault("n_markets", 100 if options.get("mode", "scaling") == "scaling" else 1)
        options["n_products"] = count_products(pins, chosen.get("n_products")) or DEFAULT_PRODUCTS
    fit_sizes(options, given, devices * hosts)
    return Config.from_dict(options)


def _settle_phases(options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool) -> None:
    """FMQ's `steps` is the sum of its phases. If it is given, the phases that are not give way."""
    offline, online = options["offline_steps"], options["online_steps"]
    if steps := given.get("steps"):
        if "offline_steps" not in given and not is_resumed:
            offline = steps - online if "online_steps" in given else steps * offline // (offline + online)
        if "online_steps" not in given:
            online = steps - offline
    if min(offline, online) < 0 or offline + online != (steps or offline + online):
        raise InputError(f"--steps is {steps}, but it must be --offline_steps plus --online_steps. Leave it out.")
    if not offline + online:
        raise InputError("--offline_steps and --online_steps are both 0, so nothing would be trained. Raise one.")
    options |= {"offline_steps": offline, "online_steps": online, "steps": offline + online}


def with_kernels(given: dict[str, Any]) -> dict[str, Any]:
    """Reads `behaviour`'s file into `kernels`, so that a stored run does not depend on that file."""
    if "behaviour" not in given or "kernels" in given:
        return given
    return given | {"kernels": load_behaviour(given["behaviour"]).to_dict()}


def load_behaviour(source: Any = None) -> Behaviour:
    """A `Behaviour` from itself, its dict or the path of its file; the default one from None."""
    if source is None or isinstance(source, Behaviour):
        return source or DEFAULT_BEHAVIOUR
    if isinstance(source, Mapping):
        return Behaviour.from_dict(source)
    data = read_json(source, "behaviour file")
    try:
        return Behaviour.from_dict(data if isinstance(data, dict) else {})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def applies_to(algo: str, name: str) -> bool:
    return name not in LEARNER_OPTIONS or name in CPU[algo]


def _check_learner(algo: str, given: Mapping[str, Any]) -> None:
    for name in given:
        if not applies_to(algo, name):
            users = " or ".join(other for other in CPU if name in CPU[other])
            raise InputError(
                f"{flag(name)} is {given[name]}, but --algo {algo} would ignore it. Leave it out, or use "
                f"--algo {users}."
            )
    if given.get("action", ACTIONS[algo][0]) not in ACTIONS[algo]:
        raise InputError(
            f"--action is {given['action']}, but --algo {algo} cannot use it. Use --action "
            f"{' or '.join(ACTIONS[algo])}."
        )
    if algo == "qtable" and given.get("learning_rate", 0) > 1:
        raise InputError(f"--learning_rate is {given['learning_rate']:g}, but a Q-table's is at most 1. Try 0.1.")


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
            "target_kl" in given and given.get("anneal_lr"),
            "--target_kl and --anneal_lr both set the learning rate, so only one may be given. Drop one.",
        ),
        (
            given.get("reward") == "shaped" and given.get("discounting") == 1,
            "--discounting is 1, but --reward shaped needs it below 1. Lower it, or use --reward expected.",
        ),
        (
            0 < len(hosts) < 3 and given.get("coordinator") != "auto",
            f"Only {' and '.join(map(flag, hosts))} given, but several hosts need --coordinator, --num_processes "
            "and --process_id together. Add the rest.",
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
