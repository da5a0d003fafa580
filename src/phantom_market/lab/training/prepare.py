"""Does all the checking and setting up of a run that is possible before JAX is imported."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError
from phantom_market.common.memory import check_memory
from phantom_market.common.named import is_reference, object_name
from phantom_market.common.records import Checkpoint, RunLog
from phantom_market.common.writes import output_folder
from phantom_market.lab.evaluation.splits import check_splits, drawn_split, sized_to_file
from phantom_market.lab.learners import learner_of
from phantom_market.lab.learners.footprint import needs_by_place
from phantom_market.lab.learners.resolve import check_pairings, resolve
from phantom_market.lab.options.config import Config
from phantom_market.lab.training import resume
from phantom_market.lab.training.inputs import Inputs, weights_file
from phantom_market.lab.training.trackers import check_trackers, fetch_checkpoint
from phantom_market.market.fields import Parts, parts_in_use
from phantom_market.market.runtime.accelerators import likely_platform
from phantom_market.results.runs import RunFiles, claim_new_tag
from phantom_market.shop.policy_files import read_policy_file


@dataclasses.dataclass
class Request:
    """A run as it was asked for.

    given: the user's checked options. inherited: those of the run that it resumes or starts from.
    checkpoint: the record to go on from. weights: the params of `--init_from`.
    finished: the stored log, if there is nothing left to do. inputs: the files, once they are read.
    """

    given: dict[str, Any]
    inherited: dict[str, Any] = dataclasses.field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    weights: dict[str, Any] | None = None
    finished: RunLog | None = None
    inputs: Inputs = dataclasses.field(default_factory=Inputs)


def configure(
    request: Request,
    platform: str | None = None,
    devices: int | None = None,
    hosts: int = 1,
    is_elsewhere: bool = False,
) -> Config:
    """The whole config, checked as far as is possible without JAX, for these devices or else those asked for.

    If the run `is_elsewhere`, this machine's memory has no say.
    """
    given, inherited = request.given, request.inherited
    machine = platform or given.get("platform", "cpu"), devices or given.get("devices", 1), hosts
    config = resolve(given, *machine, inherited)
    if "dataset" in config.learning and not config.dataset:
        raise InputError(
            f"--algo {config.algo} learns from logs, so it needs --dataset FILE. Make one with phantom collect."
        )
    request.inputs = inputs = request.inputs.of(config.to_dict())
    if logged := inputs.dataset:
        sizes = {} if config.markets else {"n_products": logged.n_products}
        config = resolve({**sizes, **logged.layout_options(), **given}, *machine, inherited)
    elif more_parts := _parts_beyond_options(config, inputs):
        config = resolve(given, *machine, inherited, more_parts=more_parts)
    if record := request.checkpoint:
        resume.check_fingerprints(record["fingerprints"], inputs.fingerprints, str(config.tag))
        learner_of(config.algo).check_resume(record["config"], record["step"], config)
    if inputs.entries:
        config = sized_to_file(config, inputs.entries, inherited | given)
    elif config.mode != "scaling":
        drawn_split(config, "train")
    inputs.check_fit(config)
    check_splits(config)
    if not is_elsewhere:
        # Until JAX has started, the platform is a guess.
        placed = dataclasses.replace(config, platform=platform or given.get("platform") or likely_platform())
        check_memory(
            needs_by_place(
                placed, learner_of(config.algo), logged.nbytes if logged else 0, max(hosts, config.num_processes or 1)
            )[0]
        )
    check_trackers(config)
    return config


def _parts_beyond_options(config: Config, inputs: Inputs) -> Parts:
    """Those that a markets file or a sampler calls for."""
    if inputs.entries:
        return tuple({part for entry in inputs.entries for part in parts_in_use(config.own_parts, entry.fields)})
    if is_reference(config.population):
        return parts_in_use(config.own_parts, drawn_split(config, "validation", 8).columns)
    return ()


def preflight(
    given: Mapping[str, Any],
    platform: str | None = None,
    devices: int | None = None,
    inputs: Inputs | None = None,
    is_elsewhere: bool = False,
) -> tuple[Config, Inputs]:
    """What a new run of these options would be, without touching anything. Earlier `inputs` are not read again."""
    request = Request(dict(given), inputs=inputs or Inputs())
    if "init_from" in given:
        _find_weights(request, Path(given.get("out", Config.out)))
    return configure(request, platform, devices, is_elsewhere=is_elsewhere), request.inputs


def claim(stack: contextlib.ExitStack, given: dict[str, Any]) -> Request:
    """Locks the run's tag for the life of `stack`, and finds what the run starts from."""
    request, out = Request(given), output_folder(given.get("out", Config.out))
    check_pairings(given)
    if "tag" in given:
        files = stack.enter_context(RunFiles(out, given["tag"]).locked())
        if given.get("resume"):
            _find_earlier(request, files)
        elif files.exists() and not given.get("overwrite"):
            raise InputError(
                f"--tag is {files.tag!r}, but {out} already has a run of that name. "
                "Use another tag, --resume to go on with it, or --overwrite to replace it."
            )
    if "init_from" in given and not request.checkpoint and not request.finished:
        _find_weights(request, out)
    if not request.finished:
        config = configure(request)
        if "tag" not in given:
            request.given = given | {"tag": claim_new_tag(stack, out, default_tag(config)).tag}
    return request


def default_tag(config: Config) -> str:
    kind = Path(config.markets).stem.lstrip(".").strip("<>")[:30] if config.markets else config.mode.replace(":", "-")
    words = [
        "smoke" * config.smoke,
        *(
            re.sub(r"\W", "", object_name(code).rpartition(".")[2]).lower()[:20]
            for code in (*config.parts, config.population, config.algo)
            if code not in ("classic", "ppo")
        ),
        kind,
        f"n{config.n_markets}",
        f"s{config.seed}",
    ]
    return "_".join(filter(None, words))


def _find_earlier(request: Request, files: RunFiles) -> None:
    log = files.read_log()
    if log and log["status"] == "finished":
        asked = resolve(request.given, inherited=resume.inherited_options(log["config"], request.given))
        if asked.steps <= log["final"]["steps"]:
            found = request.inputs.of(request.given).fingerprints
            resume.check_fingerprints(log.get("fingerprints", {}), found, files.tag)
            request.finished = log
            return
    record = files.newest_checkpoint(warn)
    if record is None and not files.exists():
        record = fetch_checkpoint(resolve(request.given))
    if record is None and log and log["log"]:
        raise InputError(
            f"The run {files.tag!r} has a log but no checkpoint to resume from. Restore {files.policy}, "
            "or start again with --overwrite."
        )
    if stored := record or log:
        request.inherited = resume.inherited_options(stored["config"], request.given)
    if record:
        if not {"step", "learner", "history", "fingerprints"} <= record.keys():
            raise InputError(f"The run {files.tag!r} has weights but no state to resume from. Use --init_from.")
        request.checkpoint = record


def _find_weights(request: Request, out: Path) -> None:
    path = weights_file(request.given["init_from"], out, request.given)
    record = read_policy_file(path)
    request.inherited = resume.shape_options(record["config"], request.given, str(path)) | request.inherited
    request.weights = record["params"]
