"""Provides `submit`, which checks a command locally and then runs it on a Ray cluster.

The code and the files that the command needs are uploaded with it.
"""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import phantom_market
from phantom_market.common.console import counted, speaker
from phantom_market.common.errors import InputError, Interrupted
from phantom_market.common.named import Named
from phantom_market.common.options import Option, as_command, check_options, documented, flag, with_defaults
from phantom_market.common.reading import input_file
from phantom_market.common.records import KERNELS
from phantom_market.common.rules import SEED, choice, count, switch, text
from phantom_market.common.writes import write_json
from phantom_market.lab.cluster.environment import read_env_file
from phantom_market.lab.cluster.jobs import DEFAULT_ADDRESS, Jobs, pinned_requirements, submission_id_rule
from phantom_market.lab.evaluation.evaluating import EVALUATE_OPTIONS
from phantom_market.lab.evaluation.subjects import listed, names_code, own_policy
from phantom_market.lab.execution.executors import EXECUTOR_OPTIONS, requested_platform, resources_for
from phantom_market.lab.execution.ray_connection import (
    EXACT_SETTINGS,
    IN_JOB,
    as_job_settings,
    forwarded_settings,
    wanted_resources,
)
from phantom_market.lab.execution.user_code import code_of, source_files
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.options.world import with_kernels, with_markets_in_memory, without_kernels
from phantom_market.lab.studies.benchmarking import BENCHMARK_OPTIONS
from phantom_market.lab.studies.searching import SEARCH_OPTIONS
from phantom_market.lab.studies.space import read_space
from phantom_market.lab.studies.sweeps import SWEEP_OPTIONS
from phantom_market.lab.training.inputs import named_files
from phantom_market.lab.training.prepare import default_tag, preflight
from phantom_market.shop.policy_files import is_shipped

COMMAND_OPTIONS = {
    "train": TRAIN_OPTIONS,
    "sweep": SWEEP_OPTIONS,
    "benchmark": BENCHMARK_OPTIONS,
    "search": SEARCH_OPTIONS,
    "evaluate": EVALUATE_OPTIONS,
}
_RESOURCES = ("worker_cpus", "gpus_per_task", "tpus_per_task", "threads", "max_parallel", "retries")
# Ray allows an install ten minutes, and CUDA's wheels are gigabytes.
_INSTALL_SECONDS = 3600
# Ray's dashboard takes no larger request, and Ray does not compress. The rest is for the package and the archive.
_MOST_BYTES, _OWN_BYTES = 100 * 2**20, 2 * 2**20
SUBMIT_OPTIONS = {
    "address": Option(text, f"URL of the Ray dashboard (default: RAY_API_SERVER_ADDRESS, or {DEFAULT_ADDRESS})"),
    "submission_id": Option(submission_id_rule, "the job's id (default: one made from the date and time)"),
    "no_wait": Option(switch, "return as soon as the job is submitted, without waiting for its results", False),
    "no_install": Option(
        switch, "do not install the dependencies, because the cluster's nodes already have them", False
    ),
    "env_file": Option(text, "a file of environment variables to send with the job (default: .env, if there is one)"),
    "dry_run": Option(switch, "show what would be sent, and send nothing", False),
    "num_nodes": Option(count(1, 10_000), "number of nodes that the cluster must have; train starts one run on each"),
    "base_seed": Option(SEED, "with --num_nodes, node i trains with this seed plus i (default: train's --seed)"),
    "sync_jax": Option(switch, "train a single run across the --num_nodes nodes, rather than one run on each", False),
    "quiet": Option(switch, "print nothing", False),
    **{name: EXECUTOR_OPTIONS[name] for name in _RESOURCES},
}


@documented(SUBMIT_OPTIONS)
def submit(command: str, options: Mapping[str, Any] | None = None, policy: Any = None, **flags: Any) -> dict[str, Any]:
    """Runs `phantom <command>` with `options` as a Ray job, and returns the job's status as `Jobs.status` does.

    `policy` is the policy to score when the command is `evaluate`. Unless `no_wait` is set, it streams the job's log,
    waits for the job to end and fetches its results.
    """
    own, say = with_defaults(flags, SUBMIT_OPTIONS), speaker(bool(flags.get("quiet")))
    command = choice(*COMMAND_OPTIONS)("The command to submit", command)
    submission_id = own["submission_id"] or f"phantom-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    options = with_kernels(check_options(with_markets_in_memory(options or {}), COMMAND_OPTIONS[command]))
    _check(command, options, own)
    if command == "evaluate":
        policy = _policies(policy)
        options |= {"against": _policies(options["against"])} if "against" in options else {}
    files, space = _files_named(command, options, policy), _space_file(options)
    searched = read_space(space, options) if space else None
    named, run = [options, policy, searched and searched.code], {**(searched.fixed if searched else {}), **options}
    # The command's own request, if it makes one, is the one that holds.
    own |= {name: options[name] for name in _RESOURCES if name in options}
    own |= resources_for(run, own)
    platform = requested_platform(own)
    sources = source_files(named)
    env_file = own["env_file"] or (".env" if os.path.isfile(".env") else None)
    if env_file and any(path.samefile(input_file(env_file, "env file")) for path in files.values()):
        raise InputError(f"The command names {env_file} as an input, but that file is never uploaded. Name another.")
    from_file = read_env_file(env_file) if env_file else {}
    variables = forwarded_settings(bool(platform)) | from_file
    requirements = [] if own["no_install"] else pinned_requirements(_extras(command, run, platform))
    size = _checked_size([*files.values(), *sources.values()])

    if own["dry_run"]:
        say(f"Job          {submission_id}, to {own['address'] or DEFAULT_ADDRESS}")
        say(
            f"Command      {as_command(command, without_kernels(options))}"
            + (f" (policy: {', '.join(policy)})" if policy else "")
        )
        say(f"Files        {', '.join(['the phantom_market package', *sources, *files])} ({size / 2**20:.1f} MiB)")
        say(f"Each run     {', '.join(f'{n:g} {name}' for name, n in wanted_resources(own).items())}")
        say(f"Installs     {' '.join(requirements) or 'nothing'}")
        say(f"Environment  {' '.join(f'{name}=***' for name in variables) or 'nothing'}")
        return {"submission_id": submission_id, "status": "dry_run", "exit_status": 0, "message": ""}

    jobs = Jobs(own["address"])
    if jobs.exists(submission_id):
        raise InputError(f"--submission_id is {submission_id!r}, but {jobs.address} has such a job. Choose another id.")
    out = options.pop("out", None) or str(Path("runs", submission_id, "evaluation.json" * (command == "evaluate")))
    if command == "evaluate":
        options["out"], out = Path(out).name, str(Path(out).parent)
    plan = {name: own[name] for name in ("num_nodes", "base_seed", "sync_jax", *_RESOURCES)}
    job = {"submission_id": submission_id, "command": command, "policy": policy, "options": options, "plan": plan}
    with tempfile.TemporaryDirectory() as folder:
        _stage(Path(folder), job | {"objects": code_of(named)["objects"]}, files, sources)
        # Ray gives a job three seconds to stop unless told otherwise, and a run may need ten to save.
        internal = {IN_JOB: "1", "RAY_JOB_STOP_WAIT_TIME_S": "30", "PYTHONUNBUFFERED": "1"}
        runtime_env = {
            "working_dir": folder,
            "env_vars": as_job_settings(variables) | internal,
            **({"pip": requirements, "config": {"setup_timeout_seconds": _INSTALL_SECONDS}} if requirements else {}),
        }
        # The arguments travel in job.json, so no shell ever sees them.
        hidden = ",".join([EXACT_SETTINGS, *(name for name in variables if name in from_file or "KEY" in name)])
        jobs.start(submission_id, "python -m phantom_market.lab.cluster.entry", runtime_env, out=out, hidden=hidden)

    later = f"phantom job status|logs|stop|fetch {submission_id} --address {jobs.address}"
    say(f"Submitted {submission_id}. At any time: {later}")
    if own["no_wait"]:
        return jobs.status(submission_id)
    try:
        status = jobs.wait(submission_id, stream=not own["quiet"])
    except KeyboardInterrupt as error:
        raise Interrupted(getattr(error, "signal", 2), f"Stopped watching. The job goes on: {later}") from None
    fetched = jobs.fetch(submission_id, overwrite=bool(options.get("overwrite")))
    say(f"The job has {status['status']}. Fetched {counted(len(fetched), 'file')} into {out}")
    return status


def _check(command: str, options: dict[str, Any], own: Mapping[str, Any]) -> None:
    for name in ("sync_jax", "base_seed"):
        if own[name] not in (None, False) and (command != "train" or not own["num_nodes"]):
            raise InputError(f"{flag(name)} is for train on several nodes. Add --num_nodes, and submit train.")
    for name in ("address", "coordinator", "num_processes", "process_id"):
        if name in options:
            raise InputError(
                f"{flag(name)} is {options[name]}, but the job sets that itself. Leave it out of the command."
            )
    if command == "train":
        options.setdefault("tag", default_tag(preflight(options, is_elsewhere=True)[0]))


def _policies(policies: Any) -> list[str]:
    found = listed(policies or [])
    if not found:
        raise InputError("evaluate needs a policy, but none is given. Name a .pkl, baseline:<name> or module:name.")
    return [
        own_policy("The policy", one) if names_code(one) or not isinstance(one, str | os.PathLike) else os.fspath(one)
        for one in found
    ]


def _space_file(options: Mapping[str, Any]) -> str | None:
    return options.get("space") or (options.get("kind") if str(options.get("kind")).endswith(".toml") else None)


def _files_named(command: str, options: Mapping[str, Any], policies: list[str]) -> dict[str, Path]:
    if command == "evaluate":
        named = [
            name
            for name in (*policies, *options.get("against", ()))
            if not isinstance(name, Named) and not name.startswith("baseline:")
        ]
        named = [name for name in named if not is_shipped(name)]  # Those go with the package.
        named += [name for name in [options.get("markets", "")] if os.path.isfile(name)]
        return {name: input_file(name, "file") for name in named}
    files = named_files(options)
    if space := _space_file(options):
        fixed = read_space(space, options).fixed
        files |= named_files(fixed) | {
            name: input_file(name, "file") for name in (space, *map(fixed.get, KERNELS)) if name
        }
    return files


def _extras(command: str, options: Mapping[str, Any], platform: str | None) -> list[str]:
    wanted = {
        "search": command == "search",
        "wandb": "sweep_id" in options,
        "cuda": platform == "gpu",
        "tpu": platform == "tpu",
        "excel": str(options.get("markets")).lower().endswith((".xlsx", ".xls")),
    }
    return [*options.get("tracker", ()), *(extra for extra, is_wanted in wanted.items() if is_wanted)]


def _checked_size(paths: list[Path]) -> int:
    if (size := _OWN_BYTES + sum(path.stat().st_size for path in paths)) > _MOST_BYTES:
        raise InputError(
            f"The job would upload {size / 2**20:.0f} MiB, most of it {max(paths, key=os.path.getsize)}, but Ray takes "
            f"{_MOST_BYTES // 2**20} MiB. Use a smaller file, or copy it to the head and run the command there."
        )
    return size


def _stage(folder: Path, job: dict[str, Any], files: Mapping[str, Path], sources: Mapping[str, Path]) -> None:
    """All that is uploaded: the package, the named files and code, and the job's description."""
    package = Path(phantom_market.__file__).parent
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    places = {given: f"inputs/{index}/input{path.suffix}" for index, (given, path) in enumerate(files.items())}
    copies = {place: files[given] for given, place in places.items()} | {
        f"code/{name}": path for name, path in sources.items()
    }
    for place, path in copies.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / place)
    write_json(folder / "job.json", job | {"files": places})
