"""Defines the schemas of a run's log and of its checkpoints.

Both are plain dicts, and docs/files.md explains each key.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain

Status = Literal["running", "finished", "interrupted", "failed"]
Row = dict[str, Any]


class RunLog(TypedDict):
    """`<tag>.json`."""

    format: int
    status: Status
    error: NotRequired[str]
    config: dict[str, Any]
    versions: dict[str, Any]
    fingerprints: dict[str, str]
    resumes: list[dict[str, Any]]
    log: list[Row]
    final: Any  # None until the run is finished.


class History(TypedDict):
    """What a checkpoint carries beside the learner, so that it alone is enough to go on."""

    run_id: str
    log: list[Row]
    resumes: list[dict[str, Any]]
    seconds: dict[str, float]
    best: dict[str, float] | None


class LearnerState(TypedDict):
    """cursors: each device's place in the population. seen: a bit for each market that was trained on."""

    state: dict[str, Any]
    cursors: NotRequired[list[int]]
    seen: NotRequired[Any]
    diagnostics: NotRequired[dict[str, float]]


class Checkpoint(TypedDict):
    """`<tag>.pkl`, or one of the run's checkpoints. An agent that ran outside `train` has no `history`."""

    format: int
    params: dict[str, Any]
    mode: str
    n_markets: int
    seed: int
    hidden: tuple[int, ...]
    config: dict[str, Any]
    observation_version: int
    step: int
    learner: LearnerState
    history: NotRequired[History]
    fingerprints: NotRequired[dict[str, str]]
    part_options: NotRequired[list[str]]
    part_curves: NotRequired[list[str]]
    test_markets: NotRequired[dict[str, dict[str, Any]]]
    is_frozen: NotRequired[bool]


def make_checkpoint(config: Mapping[str, Any], params: dict[str, Any], step: int, learner: LearnerState) -> Checkpoint:
    """`config` is as `Config.to_dict` gives it."""
    return Checkpoint(
        format=FORMAT,
        params=params,
        mode=config["mode"],
        n_markets=config["n_markets"],
        seed=config["seed"],
        hidden=tuple(config.get("hidden", ())),
        config=plain(dict(config)),
        observation_version=config["observation_version"],
        step=step,
        learner=learner,
    )


# What belongs to one start of one run, rather than to the experiment.
NOT_REPEATED = (
    "tag",
    "out",
    "resume",
    "overwrite",
    "quiet",
    "compile_cache",
    "coordinator",
    "num_processes",
    "process_id",
)
# What changes how a run is kept and watched, but not what it learns.
BOOKKEEPING = (
    *NOT_REPEATED,
    *("num_evals", "checkpoint_minutes", "keep", "tracker", "project", "entity", "threads", "smoke"),
)

# Each option that names a behaviour file, and the one that holds what the file said.
KERNELS = {"behaviour": "kernels", "believed_behaviour": "believed_kernels"}
