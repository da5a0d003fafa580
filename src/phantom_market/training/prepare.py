"""Everything about a run that can be settled, or refused, before JAX is imported."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.console import warn
from phantom_market.errors import InputError
from phantom_market.files.datasets import Dataset, load_dataset
from phantom_market.files.io import StrPath, input_file, output_folder
from phantom_market.files.markets import Entry, as_columns, fingerprint, read_markets
from phantom_market.files.pickles import check_observation_version, read_policy_file
from phantom_market.files.runs import RunFiles, claim_new_tag
from phantom_market.options.config import Config
from phantom_market.options.resolve import check_pairings, resolve
from phantom_market.options.sizes import check_memory, memory_needs
from phantom_market.splits import check_splits, drawn_split, sized_to_file
from phantom_market.training import resume
from phantom_market.training.trackers import check_trackers, fetch_checkpoint


@dataclasses.dataclass
class Request:
    """A run as it was asked for.

    given: the user's checked options. inherited: those of the run that it resumes or starts from.
    checkpoint: the record to go on from. weights: the params of `--init_from`.
    finished: the stored log, if there is nothing left to do.
    """

    given: dict[str, Any]
    inherited: dict[str, Any] = dataclasses.field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None
    weights: dict[str, Any] | None = None
    finished: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a run reads from the user's files."""

    entries: list[Entry] | None
    dataset: Dataset | None
    fingerprints: dict[str, str]


def read_inputs(markets: str | None, dataset: str | None) -> Inputs:
    entries, logged = read_markets(markets) if markets else None, load_dataset(dataset) if dataset else None
    fingerprints = {"markets": entries and fingerprint(entries), "dataset": logged and logged.fingerprint()}
    return Inputs(entries, logged, {name: str(value) for name, value in fingerprints.items() if value})


def configure(request: Request, platform: str = "cpu", devices: int = 1, hosts: int = 1) -> tuple[Config, Inputs]:
    """The whole config for these devices, checked as far as is possible without JAX."""
    config = resolve(request.given, platform, devices, hosts, request.inherited)
    if config.algo == "fmq" and not config.dataset:
        raise InputError("--algo fmq learns from logs, so it needs --dataset FILE. Make one with phantom collect.")
    inputs = read_inputs(config.markets, config.dataset)
    if inputs.dataset and not config.markets and "n_products" not in request.given:
        given = request.given | {"n_products": inputs.dataset.n_products}
        config = resolve(given, platform, devices, hosts, request.inherited)
    if request.checkpoint:
        resume.check_fingerprints(request.checkpoint["fingerprints"], inputs.fingerprints, config.tag)
        resume.check_phases(request.checkpoint, config)
    if inputs.entries:
        config = sized_to_file(config, inputs.entries)
        as_columns(inputs.entries, config.pins, config.n_products)
    elif config.mode != "scaling":
        drawn_split(config, "train")
    check_splits(config)
    if inputs.dataset:
        inputs.dataset.check_fits(config.n_products, config.settings)
    check_memory(
        memory_needs(config) | {"the rows of --dataset": 2.0 * inputs.dataset.nbytes if inputs.dataset else 0.0}
    )
    check_trackers(config)
    return config, inputs


def preflight(given: Mapping[str, Any], platform: str = "cpu", devices: int = 1) -> tuple[Config, Inputs]:
    """What a new run of these options would be, without touching anything."""
    request = Request(dict(given))
    if "init_from" in given:
        _find_weights(request, Path(given.get("out", Config.out)))
    return configure(request, given.get("platform", platform), given.get("devices", devices))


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
                f"--tag is {files.tag!r}, but {out} has a run of that name, and none is replaced unasked. "
                "Use another tag, --resume to go on with it, or --overwrite."
            )
    if "init_from" in given and not request.checkpoint and not request.finished:
        _find_weights(request, out)
    if not request.finished:
        config, _ = configure(request, given.get("platform", "cpu"), given.get("devices", 1))
        if "tag" not in given:
            request.given = given | {"tag": claim_new_tag(stack, out, default_tag(config)).tag}
    return request


def default_tag(config: Config) -> str:
    kind = Path(config.markets).stem.lstrip(".")[:30] if config.markets else config.mode.replace(":", "-")
    words = [
        "smoke" * config.smoke,
        config.algo * (config.algo != "ppo"),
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
            found = read_inputs(request.given.get("markets"), request.given.get("dataset")).fingerprints
            resume.check_fingerprints(log.get("fingerprints", {}), found, files.tag)
            request.finished = log
            return
    record = files.newest_checkpoint(warn)
    if record is None and not files.exists():
        record = fetch_checkpoint(resolve(request.given))
    if record is None and log and log["log"]:
        raise InputError(
            f"The run {files.tag!r} has a log but no checkpoint to go on from. Restore {files.policy}, "
            "or start again with --overwrite."
        )
    if stored := record or log:
        request.inherited = resume.inherited_options(stored["config"], request.given)
    if record:
        if not {"step", "learner", "history", "fingerprints"} <= record.keys():
            raise InputError(f"The run {files.tag!r} has weights but no state to go on from. Use --init_from.")
        check_observation_version(record, f"The run {files.tag!r}")
        request.checkpoint = record


def weights_file(source: str, out: StrPath) -> StrPath:
    """`--init_from` takes a `.pkl`, the run's `.json`, or the tag of a run in `--out`."""
    guesses = Path(f"{source.removesuffix('.json')}.pkl"), Path(out) / f"{source}.pkl"
    return next((path for path in guesses if path.is_file()), source)


def named_files(options: Mapping[str, Any]) -> dict[str, Path]:
    """The files that a run reads, under the names that its options give them."""
    found = {
        options[name]: input_file(options[name], f"{name} file") for name in ("markets", "dataset") if options.get(name)
    }
    if source := options.get("init_from"):
        found[source] = input_file(weights_file(source, options.get("out", Config.out)), "policy file")
    return found


def _find_weights(request: Request, out: Path) -> None:
    path = weights_file(request.given["init_from"], out)
    record = read_policy_file(path)
    check_observation_version(record, path)
    request.inherited = resume.shape_options(record["config"], request.given, str(path)) | request.inherited
    request.weights = record["params"]
