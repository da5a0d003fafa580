"""Lets a Weights & Biases (W&B) sweep propose the trials, which the search then runs like any others."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError, RunFailed, require
from phantom_market.lab.studies.space import Parameter, Space
from phantom_market.lab.training.trackers import import_wandb, wandb_project, wandb_settings

_HEARTBEAT_SECONDS, _PATIENCE_SECONDS = 5.0, 120.0


def sweep_config(space: Space, method: str, run_cap: int | None) -> dict[str, Any]:
    def described(parameter: Parameter) -> dict[str, Any]:
        if parameter.values or method == "grid":
            return {"values": list(parameter.grid())}
        kinds = ("int_uniform", "q_log_uniform_values") if parameter.whole else ("uniform", "log_uniform_values")
        return {"distribution": kinds[parameter.log], "min": parameter.low, "max": parameter.high}

    return {
        "description": space.about,
        "method": method,
        "metric": {"name": f"validation_{space.metric}", "goal": "maximize"},
        "parameters": {name: described(parameter) for name, parameter in space.parameters.items()},
        **({"run_cap": run_cap} if run_cap else {}),
    }


@contextlib.contextmanager
def _asking_wandb(what: str) -> Iterator[Any]:
    require("wandb", "wandb")
    try:
        yield import_wandb()
    except InputError:
        raise
    except Exception as error:  # The client has many kinds of error, and few in common.
        raise RunFailed(f"W&B could not {what}: {error}. Check `wandb login`, --project and --entity.") from error


def create_sweep(space: Space, method: str, run_cap: int | None) -> str:
    """Returns the id for `--sweep_id`."""
    project, entity = wandb_project(space.fixed.get("project")), space.fixed.get("entity")
    with _asking_wandb("create the sweep") as wandb:
        return "/".join(
            filter(None, [entity, project, wandb.sweep(sweep_config(space, method, run_cap), entity, project)])
        )


class Agents:
    """One W&B agent for each run under way.

    `wandb.agent` asks for a trial ahead of need and runs it in a thread, so it could keep neither
    an exact cap nor our executors. This speaks the same two requests through the client's own helpers.
    """

    def __init__(self, sweep_id: str, space: Space) -> None:
        *owners, self.sweep = sweep_id.split("/")
        self.project = owners[-1] if owners else wandb_project(space.fixed.get("project"))
        self.entity = owners[0] if len(owners) > 1 else space.fixed.get("entity")
        self._space, self._is_over, self._beaten_at, self._ask_again_at = space, False, 0.0, 0.0
        self._idle: list[str] = []
        self._busy: dict[str, str] = {}
        with _asking_wandb("be reached") as wandb:
            from wandb.apis.public import sweeps

            self._api, self._requests = wandb.Api(timeout=20), sweeps

    def propose(self) -> tuple[str, dict[str, Any]] | None:
        """The next trial's W&B run id and parameters, or None if the sweep has none to give."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._is_over and (not self._busy or time.monotonic() >= self._ask_again_at):
            with _asking_wandb(f"give a trial of the sweep {self.sweep}"):
                if not self._idle:
                    owners = {"project": self.project, "entity": self.entity}
                    agent = self._requests._register_agent(
                        self._api, socket.gethostname(), sweep_id=self.sweep, **owners
                    )
                    self._idle.append(agent["id"])
                commands = self._requests._agent_heartbeat(self._api, self._idle[-1], {}, {})
            for command in commands:
                if command["type"] in ("run", "resume"):
                    self._busy[command["run_id"]] = self._idle.pop()
                    return command["run_id"], self._checked(
                        {name: arg["value"] for name, arg in command["args"].items()}
                    )
                self._is_over = self._is_over or command["type"] == "exit"
            if self._busy:  # Runs under way must be watched; there will be another chance to ask.
                self._ask_again_at = time.monotonic() + _HEARTBEAT_SECONDS
                return None
            if time.monotonic() > deadline:
                raise RunFailed(f"The sweep {self.sweep} has given no trial for two minutes. See whether it is paused.")
            time.sleep(0 if self._is_over else _HEARTBEAT_SECONDS)
        return None

    def beat(self) -> set[str]:
        """Tells W&B which runs are still under way, and returns those that it wants stopped."""
        stopped: set[str] = set()
        if time.monotonic() - self._beaten_at < _HEARTBEAT_SECONDS:
            return stopped
        self._beaten_at = time.monotonic()
        for run_id, agent in self._busy.items():
            with contextlib.suppress(Exception):  # A missed beat is made up for by the next.
                for command in self._requests._agent_heartbeat(self._api, agent, {}, {run_id: True}):
                    self._is_over = self._is_over or command["type"] == "exit"
                    if command["type"] in ("stop", "exit"):
                        stopped.add(command.get("run_id") or run_id)
        return stopped

    def release(self, run_id: str) -> None:
        if run_id in self._busy:
            self._idle.append(self._busy.pop(run_id))

    def run_settings(self, run_id: str) -> tuple[dict[str, Any], dict[str, str]]:
        """The options and the environment that make a run report to its place in the sweep."""
        trackers = tuple(dict.fromkeys([*self._space.fixed.get("tracker", ()), "wandb"]))
        options = {"tracker": trackers, "project": self.project, "entity": self.entity}
        # In a sweep, W&B takes these from the environment alone, and ignores those given to `init`.
        place = {"RUN_ID": run_id, "SWEEP_ID": self.sweep, "PROJECT": self.project, "ENTITY": self.entity}
        return options, {f"WANDB_{name}": value for name, value in place.items() if value}

    def report(self, run_id: str, params: Mapping[str, Any], value: float) -> None:
        """For a baseline's trial, which has no run to report for it."""
        try:
            wandb = import_wandb()
            settings = wandb_settings(sweep_id=self.sweep)
            owners = {"project": self.project, "entity": self.entity}
            with wandb.init(id=run_id, config=dict(params), settings=settings, reinit="create_new", **owners) as run:
                run.log({f"validation_{self._space.metric}": value})
        except Exception as error:
            warn(f"W&B did not take the result of {run_id}: {error}")

    def _checked(self, params: dict[str, Any]) -> dict[str, Any]:
        if params.keys() != self._space.parameters.keys():
            raise InputError(
                f"The sweep {self.sweep} varies {', '.join(params)}, but this space has "
                f"{', '.join(self._space.parameters)}. Give the --kind or --space that the sweep was made from."
            )
        return params
