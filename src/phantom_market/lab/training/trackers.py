"""Puts two experiment trackers, TensorBoard and Weights & Biases (W&B), behind one interface.

A tracker that fails never ends a run.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from phantom_market.common.console import warn
from phantom_market.common.errors import RunFailed, missing_extra
from phantom_market.common.records import Checkpoint
from phantom_market.common.writes import plain
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.flags import RunOptions
from phantom_market.shop.policy_files import read_policy_file

_MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}
_LOGIN_SECONDS, _FINISH_SECONDS = 10, 60


class Tracker(Protocol):
    def log(self, row: Mapping[str, float]) -> None:
        """One row of the log, as plain numbers, with its `step`."""

    def store(self, checkpoint: Path, step: int) -> None:
        """A checkpoint that was just written."""

    def close(self, status: str) -> None: ...


class TensorBoard:
    def __init__(self, config: Config, run_id: str, step: int) -> None:
        from tensorboardX import SummaryWriter

        # Purging hides rows that a killed run wrote beyond the checkpoint that it resumes from.
        folder = config.files.tensorboard.absolute()
        self._writer = SummaryWriter(
            str(folder), purge_step=step + 1 if step else None, filename_suffix=f".{os.getpid()}"
        )

    def log(self, row: Mapping[str, float]) -> None:
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(name, value, int(row["step"]))
        self._writer.flush()

    def store(self, checkpoint: Path, step: int) -> None:
        pass

    def close(self, status: str) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, config: Config, run_id: str, step: int) -> None:
        wandb = import_wandb()
        self._artifact = artifact_name(config.files.tag)
        self._run = wandb.init(
            project=wandb_project(config.project),
            entity=config.entity,
            name=config.tag,
            id=run_id,
            resume="allow",
            dir=Path(config.out).absolute(),  # W&B's service may have been started from another folder.
            config=plain(config.to_dict()),
            allow_val_change=True,
            reinit="create_new",
            settings=wandb_settings(),
        )
        if self._run.disabled and os.environ.get("WANDB_MODE", "").lower() != "disabled":
            raise RunFailed("nobody logged in. Run `wandb login`, or set WANDB_API_KEY.")
        # W&B drops rows whose own step goes back, as ours may after a resume, so ours is a metric.
        self._run.define_metric("*", step_metric="step")

    def log(self, row: Mapping[str, float]) -> None:
        self._run.log(dict(row))

    def store(self, checkpoint: Path, step: int) -> None:
        artifact = import_wandb().Artifact(self._artifact, type="checkpoint", metadata={"step": step})
        artifact.add_file(str(checkpoint), name="checkpoint.pkl")
        self._run.log_artifact(artifact)

    def close(self, status: str) -> None:
        self._run.finish(exit_code=int(status == "failed"))


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb
    from wandb.sdk.wandb_setup import singleton

    # The prompt for a key reads the process's settings, and not those given to `init`.
    singleton().settings.login_timeout = singleton().settings.login_timeout or _LOGIN_SECONDS
    return wandb


def wandb_settings(**more: Any) -> Any:
    """Quiet, and with a limit on every wait. What is not uploaded in time stays on disk, for `wandb sync`."""
    limit = os.environ.get("WANDB_FINISH_TIMEOUT") or _FINISH_SECONDS
    return import_wandb().Settings(
        silent=True, console="off", init_timeout=30, finish_timeout=limit, finish_timeout_raises=True, **more
    )


def wandb_project(given: str | None) -> str:
    return given or os.environ.get("WANDB_PROJECT") or "phantom-market"


def artifact_name(tag: str) -> str:
    """W&B allows few characters in a name; the hash keeps tags apart that differ in the others."""
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '-', tag)[:80]}-{hashlib.sha256(tag.encode()).hexdigest()[:8]}"


def check_trackers(config: Config) -> None:
    for name in config.tracker:
        if importlib.util.find_spec(_MODULES[name]) is None:
            raise missing_extra(_MODULES[name], name)


def fetch_checkpoint(flags: RunOptions) -> Checkpoint | None:
    """The newest checkpoint of this tag that W&B holds, if the run uses W&B and it can be reached."""
    if "wandb" not in flags.tracker or os.environ.get("WANDB_MODE", "online").lower() != "online":
        return None
    name = "/".join(
        filter(None, [flags.entity, wandb_project(flags.project), f"{artifact_name(flags.files.tag)}:latest"])
    )
    with tempfile.TemporaryDirectory() as folder:
        try:
            import_wandb().Api(timeout=20).artifact(name).download(folder)
        except Exception as error:  # The client raises one kind for "no such artifact" and for "no service".
            warn(f"W&B gave no checkpoint for {flags.tag!r}, so the run starts from scratch: {error}")
            return None
        return read_policy_file(Path(folder) / "checkpoint.pkl")


class Trackers:
    """All of a run's trackers as one. One that fails warns once and is dropped."""

    def __init__(self, config: Config, run_id: str, step: int) -> None:
        self._open: dict[str, Tracker] = {}
        kinds: dict[str, Callable[[Config, str, int], Tracker]] = {
            "tensorboard": TensorBoard,
            "wandb": WeightsAndBiases,
        }
        for name in config.tracker:
            try:
                self._open[name] = kinds[name](config, run_id, step)
            except Exception as error:
                self._drop(name, error)

    def log(self, row: Mapping[str, Any]) -> None:
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
        self._each(lambda tracker: tracker.log(numbers))

    def store(self, checkpoint: Path, step: int) -> None:
        self._each(lambda tracker: tracker.store(checkpoint, step))

    def close(self, status: str) -> None:
        self._each(lambda tracker: tracker.close(status))
        self._open.clear()

    def _each(self, call: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._open.items()):
            try:
                call(tracker)
            except Exception as error:
                self._drop(name, error)

    def _drop(self, name: str, error: Exception) -> None:
        self._open.pop(name, None)
        warn(f"The {name} tracker failed, and the run goes on without it: {error}")
