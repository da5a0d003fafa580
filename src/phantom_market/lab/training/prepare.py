"""All the checking and setting up of a run that is possible before JAX is imported.

`claim` finds what the run starts from, and `prepare` gathers the facts that its defaults depend on and has its `Config`
built. Everything after that takes the `Config`.
"""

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
from phantom_market.lab.evaluation.rivals import find_rivals
from phantom_market.lab.evaluation.splits import check_splits, drawn_split, sized_to_file
from phantom_market.lab.learners import applies_to, learner_of
from phantom_market.lab.learners.footprint import needs_by_place
from phantom_market.lab.learners.resolve import Facts, Hardware, build_config, market_sizes, read_flags
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.flags import Flags
from phantom_market.lab.options.world import parts_of
from phantom_market.lab.training import resume
from phantom_market.lab.training.inputs import Inputs, weights_file
from phantom_market.lab.training.trackers import check_trackers, fetch_checkpoint
from phantom_market.market.fields import Parts, parts_in_use
from phantom_market.market.runtime.accelerators import likely_platform
from phantom_market.results.runs import RunFiles, claim_new_tag
from phantom_market.shop.policy_files import read_policy_file

# Markets drawn from a user's sampler to see which fields it sets.
_TRIAL_MARKETS = 8


@dataclasses.dataclass(frozen=True)
class Origin:
    """What a run starts from.

    inherited: the stored options that it keeps. checkpoint: the record to go on from.
    weights: the params of `--init_from`.
    """

    inherited: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    weights: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A run that is ready to train, with its `config` and what that was built from."""

    config: Config
    flags: Flags
    origin: Origin
    hardware: Hardware
    inputs: Inputs

    def on(self, hardware: Hardware) -> Prepared:
        """The same run on the devices that JAX has found, which need other defaults unless they were expected."""
        if hardware == self.hardware:
            return self
        moved = prepare(self.flags, self.origin, hardware, self.inputs)
        moved.check_host_memory(hardware.platform)
        return moved

    def check_host_memory(self, platform: str) -> None:
        config = dataclasses.replace(self.config, platform=platform)
        hosts = max(self.hardware.hosts, config.num_processes or 1)
        on_host, _ = needs_by_place(config, learner_of(config.algo), self.inputs.dataset_bytes, hosts)
        check_memory(on_host)


@dataclasses.dataclass(frozen=True)
class Finished:
    """A resumed run that has nothing left to do."""

    log: RunLog


def claim(stack: contextlib.ExitStack, flags: Flags, hardware: Hardware) -> Prepared | Finished:
    """Locks the run's tag for the life of `stack`, finds what the run starts from, and prepares it."""
    out, origin = output_folder(flags.out), Origin()
    if flags.tag is not None:
        files = stack.enter_context(RunFiles(out, flags.tag).locked())
        if flags.resume:
            log = files.read_log()
            if log and _is_done(log, flags):
                return Finished(log)
            origin = _earlier_run(flags, files, log)
        elif files.exists() and not flags.overwrite:
            raise InputError(
                f"--tag is {files.tag!r}, but {out} already has a run of that name. "
                "Use another tag, --resume to go on with it, or --overwrite to replace it."
            )
    run = prepare(flags, _with_initial_weights(flags, origin, out), hardware, Inputs())
    run.check_host_memory(hardware.platform)
    if flags.tag is not None:
        return run
    tag = claim_new_tag(stack, out, default_tag(run.config)).tag
    return dataclasses.replace(run, flags=flags.with_tag(tag), config=dataclasses.replace(run.config, tag=tag))


def preflight(
    given: Mapping[str, Any],
    platform: str | None = None,
    devices: int | None = None,
    inputs: Inputs | None = None,
    is_elsewhere: bool = False,
) -> tuple[Config, Inputs]:
    """What a new run of these options would be, without touching anything. Earlier `inputs` are not read again.

    If the run `is_elsewhere`, this machine's memory has no say.
    """
    flags = read_flags(given)
    hardware = Hardware(platform or flags.platform or "cpu", devices or flags.devices or 1)
    run = prepare(flags, _with_initial_weights(flags, Origin(), Path(flags.out)), hardware, inputs or Inputs())
    if not is_elsewhere:
        run.check_host_memory(platform or flags.platform or likely_platform())
    return run.config, run.inputs


def prepare(flags: Flags, origin: Origin, hardware: Hardware, read_before: Inputs) -> Prepared:
    """Reads the run's files, builds its config, and checks that they fit each other."""
    chosen = {**origin.inherited, **flags.given}
    # A learner that would ignore a dataset is refused below, whatever the file holds.
    takes_dataset = applies_to(chosen.get("algo", Config.algo), "dataset")
    inputs = read_before.of(chosen if takes_dataset else chosen | {"dataset": None})
    parts = _parts_beyond_flags(flags, chosen, inputs)
    config = build_config(flags, Facts(hardware, origin.inherited, inputs.dataset, parts))

    if "dataset" in config.learning and inputs.dataset is None:
        raise InputError(
            f"--algo {config.algo} learns from logs, so it needs --dataset FILE. Make one with phantom collect."
        )
    if record := origin.checkpoint:
        resume.check_fingerprints(record["fingerprints"], inputs.fingerprints, str(config.tag))
        learner_of(config.algo).check_resume(record["config"], record["step"], config)
    if inputs.entries:
        config = sized_to_file(config, inputs.entries, chosen)
    elif config.mode != "scaling":
        drawn_split(config, "train")  # It refuses pins that make the one market invalid.
    inputs.check_fit(config)
    check_splits(config)
    find_rivals(config)
    check_trackers(config)
    return Prepared(config, flags, origin, hardware, inputs)


def _parts_beyond_flags(flags: Flags, chosen: Mapping[str, Any], inputs: Inputs) -> Parts:
    """Those that a markets file or a sampler calls for. They decide the observation, unless a dataset does."""
    if inputs.dataset:
        return ()
    own = parts_of(chosen)
    if inputs.entries:
        return tuple({part for entry in inputs.entries for part in parts_in_use(own, entry.fields)})
    if is_reference(chosen.get("population")):
        markets = Config.from_dict({**chosen, **market_sizes(chosen, flags.given)})
        return parts_in_use(own, drawn_split(markets, "validation", _TRIAL_MARKETS).columns)
    return ()


def default_tag(config: Config) -> str:
    """A name such as `smoke_dqn_scaling_n100_s0`, which leaves out the default learner and population."""
    words = ["smoke"] if config.smoke else []
    for code in (*config.parts, config.population, config.algo):
        if code not in (Config.population, Config.algo):
            words.append(re.sub(r"\W", "", object_name(code).rpartition(".")[2]).lower()[:20])
    kind = Path(config.markets).stem.lstrip(".").strip("<>")[:30] if config.markets else config.mode.replace(":", "-")
    words += [kind, f"n{config.n_markets}", f"s{config.seed}"]
    return "_".join(filter(None, words))


def _is_done(log: RunLog, flags: Flags) -> bool:
    """Whether the stored run has all the steps that the flags ask for. It reads only files that the flags name."""
    if log["status"] != "finished":
        return False
    asked = build_config(flags, Facts(inherited=resume.inherited_options(log["config"], flags.given)))
    if asked.steps > log["final"]["steps"]:
        return False
    inputs = Inputs().of(flags.given)
    resume.check_fingerprints(log.get("fingerprints", {}), inputs.fingerprints, str(flags.tag))
    return True


def _earlier_run(flags: Flags, files: RunFiles, log: RunLog | None) -> Origin:
    record = files.newest_checkpoint(warn)
    if record is None and not files.exists():
        record = fetch_checkpoint(flags)
    if record is None and log and log["log"]:
        raise InputError(
            f"The run {files.tag!r} has a log but no checkpoint to resume from. Restore {files.policy}, "
            "or start again with --overwrite."
        )
    stored = record or log
    inherited = resume.inherited_options(stored["config"], flags.given) if stored else {}
    if record and not {"step", "learner", "history", "fingerprints"} <= record.keys():
        raise InputError(f"The run {files.tag!r} has weights but no state to resume from. Use --init_from.")
    return Origin(inherited, record)


def _with_initial_weights(flags: Flags, origin: Origin, out: Path) -> Origin:
    """`origin` with the weights of `--init_from`, unless it has a checkpoint of its own."""
    if flags.init_from is None or origin.checkpoint:
        return origin
    path = weights_file(flags.init_from, out)
    record = read_policy_file(path)
    shapes = resume.shape_options(record["config"], flags.given, str(path))
    return Origin({**shapes, **origin.inherited}, weights=record["params"])
