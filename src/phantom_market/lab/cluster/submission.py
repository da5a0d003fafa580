"""Provides `submit`, which checks a command locally and then runs it on a Ray cluster.

The code and the files that the command needs are uploaded with it.
"""

from __future__ import annotations

import dataclasses
import io
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

import phantom_market
from phantom_market.common.console import counted, speaker
from phantom_market.common.errors import InputError, Interrupted
from phantom_market.common.named import Named
from phantom_market.common.options import (
    as_command,
    check_options,
    documented,
    flag,
    from_flags,
    option,
    table_of,
)
from phantom_market.common.reading import input_file, read_text
from phantom_market.common.records import KERNELS
from phantom_market.common.rules import SEED, choice, count, switch, text
from phantom_market.common.writes import StrPath, write_json
from phantom_market.lab.cluster.jobs import DEFAULT_ADDRESS, Jobs, pinned_requirements, submission_id_rule
from phantom_market.lab.evaluation.evaluating import EVALUATE_OPTIONS
from phantom_market.lab.evaluation.rivals import rival_files
from phantom_market.lab.evaluation.subjects import listed, names_code, own_policy
from phantom_market.lab.execution.executors import requested_platform
from phantom_market.lab.execution.ray_connection import (
    EXACT_SETTINGS,
    IN_JOB,
    as_job_settings,
    forwarded_settings,
    wanted_resources,
)
from phantom_market.lab.execution.user_code import code_of, source_files
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.options.world import rivals_of, with_kernels, with_markets_in_memory, without_kernels
from phantom_market.lab.studies.benchmarking import BENCHMARK_OPTIONS
from phantom_market.lab.studies.searching import SEARCH_OPTIONS
from phantom_market.lab.studies.space import read_space
from phantom_market.lab.studies.study import Resources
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
# Ray allows an install ten minutes, and CUDA's wheels are gigabytes.
_INSTALL_SECONDS = 3600
# Ray's dashboard takes no larger request, and Ray does not compress. The rest is for the package and the archive.
_MOST_BYTES, _OWN_BYTES = 100 * 2**20, 2 * 2**20


@dataclasses.dataclass(frozen=True)
class Placement(Resources):
    """Where a job's runs go. This part of `submit`'s options travels with the job."""

    num_nodes: int | None = option(
        count(1, 10_000), "number of nodes that the cluster must have; train starts one run on each"
    )
    base_seed: int | None = option(
        SEED, "with --num_nodes, node i trains with this seed plus i (default: train's --seed)"
    )
    sync_jax: bool = option(
        switch, "train a single run across the --num_nodes nodes, rather than one run on each", False
    )


@dataclasses.dataclass(frozen=True)
class SubmitOptions(Placement):
    address: str | None = option(
        text, f"URL of the Ray dashboard (default: RAY_API_SERVER_ADDRESS, or {DEFAULT_ADDRESS})"
    )
    submission_id: str | None = option(submission_id_rule, "the job's id (default: one made from the date and time)")
    no_wait: bool = option(switch, "return as soon as the job is submitted, without waiting for its results", False)
    no_install: bool = option(
        switch, "do not install the dependencies, because the cluster's nodes already have them", False
    )
    env_file: str | None = option(
        text, "a file of environment variables to send with the job (default: .env, if there is one)"
    )
    dry_run: bool = option(switch, "show what would be sent, and send nothing", False)
    quiet: bool = option(switch, "print nothing", False)


SUBMIT_OPTIONS = table_of(SubmitOptions)


@dataclasses.dataclass(frozen=True)
class _Job:
    """A checked command, and all that goes with it.

    files: its inputs, by the names that it gives them. code: whatever names the user's code. sources: its files.
    variables: its environment, of which those in `hidden` are kept out of any output.
    """

    submission_id: str
    command: str
    flags: Mapping[str, Any]
    policy: list[str] | None
    placement: Placement
    files: Mapping[str, Path]
    code: Any
    sources: Mapping[str, Path]
    variables: Mapping[str, str]
    hidden: list[str]
    requirements: list[str]


@documented(SUBMIT_OPTIONS)
def submit(command: str, options: Mapping[str, Any] | None = None, policy: Any = None, **flags: Any) -> dict[str, Any]:
    """Runs `phantom <command>` with `options` as a Ray job, and returns the job's status as `Jobs.status` does.

    `policy` is the policy to score when the command is `evaluate`. Unless `no_wait` is set, it streams the job's log,
    waits for the job to end and fetches its results.
    """
    own = from_flags(SubmitOptions, flags)
    say = speaker(own.quiet)
    job = _prepare(own, choice(*COMMAND_OPTIONS)("The command to submit", command), options or {}, policy)
    submission_id, size = job.submission_id, _checked_size([*job.files.values(), *job.sources.values()])
    if own.dry_run:
        say(_describe(job, own.address or DEFAULT_ADDRESS, size))
        return {"submission_id": submission_id, "status": "dry_run", "exit_status": 0, "message": ""}

    jobs = Jobs(own.address)
    if jobs.exists(submission_id):
        raise InputError(f"--submission_id is {submission_id!r}, but {jobs.address} has such a job. Choose another id.")
    out = _start(jobs, job)
    later = f"phantom job status|logs|stop|fetch {submission_id} --address {jobs.address}"
    say(f"Submitted {submission_id}. At any time: {later}")
    if own.no_wait:
        return jobs.status(submission_id)
    try:
        status = jobs.wait(submission_id, stream=not own.quiet)
    except KeyboardInterrupt as error:
        raise Interrupted(getattr(error, "signal", 2), f"Stopped watching. The job goes on: {later}") from None
    fetched = jobs.fetch(submission_id, overwrite=bool(job.flags.get("overwrite")))
    say(f"The job has {status['status']}. Fetched {counted(len(fetched), 'file')} into {out}")
    return status


def _prepare(own: SubmitOptions, command: str, given: Mapping[str, Any], policy: Any) -> _Job:
    flags = with_kernels(check_options(with_markets_in_memory(given), COMMAND_OPTIONS[command]))
    _check(own, command, flags)
    if command == "train":
        flags.setdefault("tag", default_tag(preflight(flags, is_elsewhere=True)[0]))
    if command == "evaluate":
        policy = _policies(policy)
        if "against" in flags:
            flags["against"] = _policies(flags["against"])
    files = _files_named(command, flags, policy)
    code, run = [flags, policy], flags
    if "space" in flags:
        space = read_space(flags["space"], flags)
        code, run = [*code, space.code], space.fixed | flags
        files |= named_files(space.fixed)
        files |= {name: input_file(name, "file") for name in (flags["space"], *map(space.fixed.get, KERNELS)) if name}

    # The command's own request, if it makes one, is the one that holds.
    asked = {name: getattr(own, name) for name in table_of(Placement)}
    asked |= {name: flags[name] for name in table_of(Resources) if name in flags}
    placement = Placement(**asked).suited_to(run)
    platform = requested_platform(vars(placement))
    from_file = _variables_in_file(own.env_file, files)
    variables = forwarded_settings(bool(platform)) | from_file
    return _Job(
        submission_id=own.submission_id or f"phantom-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}",
        command=command,
        flags=flags,
        policy=policy,
        placement=placement,
        files=files,
        code=code,
        sources=source_files(code),
        variables=variables,
        hidden=[name for name in variables if name in from_file or "KEY" in name],
        requirements=[] if own.no_install else pinned_requirements(_extras(command, run, platform)),
    )


def _describe(job: _Job, address: str, size: int) -> str:
    command = as_command(job.command, without_kernels(job.flags))
    if job.policy:
        command += f" (policy: {', '.join(job.policy)})"
    wanted = wanted_resources(vars(job.placement))
    lines = {
        "Job": f"{job.submission_id}, to {address}",
        "Command": command,
        "Files": f"{', '.join(['the phantom_market package', *job.sources, *job.files])} ({size / 2**20:.1f} MiB)",
        "Each run": ", ".join(f"{amount:g} {name}" for name, amount in wanted.items()),
        "Installs": " ".join(job.requirements) or "nothing",
        "Environment": " ".join(f"{name}=***" for name in job.variables) or "nothing",
    }
    return "\n".join(f"{title:<13}{line}" for title, line in lines.items())


def _start(jobs: Jobs, job: _Job) -> str:
    """Uploads and starts the job, and returns the folder on this machine that its results will be fetched into."""
    flags, usual = dict(job.flags), Path("runs", job.submission_id)
    out = flags.pop("out", None)
    if job.command == "evaluate":  # Its --out is a file.
        file = Path(out or usual / "evaluation.json")
        flags["out"], out = file.name, file.parent
    out = str(out or usual)
    with tempfile.TemporaryDirectory() as folder:
        _stage(Path(folder), job, flags)
        # Ray gives a job three seconds to stop unless told otherwise, and a run may need ten to save.
        internal = {IN_JOB: "1", "RAY_JOB_STOP_WAIT_TIME_S": "30", "PYTHONUNBUFFERED": "1"}
        runtime_env: dict[str, Any] = {"working_dir": folder, "env_vars": as_job_settings(job.variables) | internal}
        if job.requirements:
            runtime_env |= {"pip": job.requirements, "config": {"setup_timeout_seconds": _INSTALL_SECONDS}}
        # The arguments travel in job.json, so no shell ever sees them.
        hidden = ",".join([EXACT_SETTINGS, *job.hidden])
        jobs.start(job.submission_id, "python -m phantom_market.lab.cluster.entry", runtime_env, out=out, hidden=hidden)
    return out


def _check(own: SubmitOptions, command: str, flags: Mapping[str, Any]) -> None:
    if (own.sync_jax or own.base_seed) and not (command == "train" and own.num_nodes):
        name = "sync_jax" if own.sync_jax else "base_seed"
        raise InputError(f"{flag(name)} is for train on several nodes. Add --num_nodes, and submit train.")
    for name in ("address", "coordinator", "num_processes", "process_id"):
        if name in flags:
            raise InputError(
                f"{flag(name)} is {flags[name]}, but the job sets that itself. Leave it out of the command."
            )


def _variables_in_file(env_file: str | None, inputs: Mapping[str, Path]) -> dict[str, str]:
    if not env_file and not os.path.isfile(".env"):
        return {}
    env_file = env_file or ".env"
    if any(path.samefile(input_file(env_file, "env file")) for path in inputs.values()):
        raise InputError(f"The command names {env_file} as an input, but that file is never uploaded. Name another.")
    return read_env_file(env_file)


def read_env_file(path: StrPath) -> dict[str, str]:
    """The non-empty values of a `.env` file. Nothing in one is expanded or run."""
    values = {}
    # `dotenv_values` would only warn of a bad line, and the job would run without that variable.
    for binding in parse_stream(io.StringIO(read_text(path, "env file"))):
        text = binding.original.string  # It begins with any empty lines before it.
        number = binding.original.line + text[: -len(text.lstrip())].count("\n")
        is_named = binding.key and re.fullmatch(r"[A-Za-z_]\w*", binding.key, re.ASCII)
        if is_named and binding.value is not None and "\n" not in text.strip():
            # As in "C:\temp". Nobody would see that a hidden value had gained a tab.
            if (re.search(r"[\a\b\f\r\t\v]", binding.value) and "\\" in text) or re.search(r"=\s*'.*\\[\\']", text):
                raise InputError(
                    f"{path}, line {number} has a backslash that its quotes would change. Drop the quotes."
                )
            values[str(binding.key)] = binding.value
        elif binding.key or binding.error:
            raise InputError(
                f"{path}, line {number} is not NAME=value (it is not shown, as it may hold a secret). Give it a name "
                "of letters, digits and _, close its quotes, or start it with #."
            )
    return {name: value for name, value in values.items() if value}


def _policies(policies: Any) -> list[str]:
    found = listed(policies or [])
    if not found:
        raise InputError("evaluate needs a policy, but none is given. Name a .pkl, baseline:<name> or module:name.")
    return [
        own_policy("The policy", one) if names_code(one) or not isinstance(one, str | os.PathLike) else os.fspath(one)
        for one in found
    ]


def _files_named(command: str, options: Mapping[str, Any], policies: list[str]) -> dict[str, Path]:
    if command == "evaluate":
        named = [
            name
            for name in (*policies, *options.get("against", ()))
            if not isinstance(name, Named) and not name.startswith("baseline:")
        ]
        named = [name for name in named if not is_shipped(name)]  # Those go with the package.
        named += [name for name in [options.get("markets", "")] if os.path.isfile(name)]
        return {name: input_file(name, "file") for name in (*named, *rival_files(rivals_of(options)))}
    return named_files(options)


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


def _stage(folder: Path, job: _Job, flags: Mapping[str, Any]) -> None:
    """All that is uploaded: the package, the named files and code, and the job's description."""
    package = Path(phantom_market.__file__).parent
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    places = {given: f"inputs/{index}/input{path.suffix}" for index, (given, path) in enumerate(job.files.items())}
    copies = {place: job.files[given] for given, place in places.items()}
    copies |= {f"code/{name}": path for name, path in job.sources.items()}
    for place, path in copies.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / place)
    description = {
        "submission_id": job.submission_id,
        "command": job.command,
        "policy": job.policy,
        "options": flags,
        "placement": vars(job.placement),
        "objects": code_of(job.code)["objects"],
        "files": places,
    }
    write_json(folder / "job.json", description)
