"""This module is the program that a submitted job runs on the cluster's head node.

It sends the training itself to the nodes that have room for it.
"""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import phantom_market
from phantom_market.common.console import say, warn
from phantom_market.common.errors import InputError, Interrupted, RunFailed
from phantom_market.common.exits import end_process, exit_status, refuse_failures
from phantom_market.common.options import check_options, from_flags, table_of
from phantom_market.common.reading import shipped_files
from phantom_market.common.signals import catching_signals
from phantom_market.lab.cluster.pack import results_folder
from phantom_market.lab.cluster.submission import Placement
from phantom_market.lab.evaluation.text import describe
from phantom_market.lab.execution.executors import open_pool
from phantom_market.lab.execution.pool import Exit, Launch
from phantom_market.lab.execution.ray_connection import connected, job_settings, places, wanted_resources
from phantom_market.lab.execution.user_code import Code, receive
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.studies.study import Resources, Study, StudyOptions, failures, wind_down


def main() -> None:
    os.environ.update(job_settings())
    job = json.loads(Path("job.json").read_text())
    shipped_files.update({given: str(Path(place).absolute()) for given, place in job["files"].items()})
    folders = [os.path.abspath("code")] if os.path.isdir("code") else []
    receive(Code(folders=folders, objects=job["objects"]))
    out, flags, placement = results_folder(job["submission_id"]), job["options"], Placement(**job["placement"])
    if job["command"] == "evaluate":
        say(describe(phantom_market.evaluate(job["policy"], **flags | {"out": out / flags["out"]})))
        return
    # `submit` has put any of these that the command gave into the placement.
    on_cluster = {name: getattr(placement, name) for name in table_of(Resources)}
    on_cluster |= {"executor": "ray", "address": "auto", "out": str(out)}
    with connected("auto") as ray:
        nodes = list(places(ray, wanted_resources(vars(placement))))
        if (placement.num_nodes or 0) > len(nodes):
            raise InputError(
                f"--num_nodes is {placement.num_nodes}, but only {len(nodes)} of the cluster's nodes can hold a run. "
                "Lower it, or add nodes."
            )
        if job["command"] == "train":
            study = Study(from_flags(StudyOptions, on_cluster | {"overwrite": flags.pop("overwrite", None)}))
            run = {name: value for name, value in flags.items() if name not in on_cluster}
            _train(ray, study, check_options({"quiet": False} | run, TRAIN_OPTIONS), placement, nodes)
        else:
            refuse_failures(getattr(phantom_market, job["command"])(**flags | on_cluster))


def _train(ray: Any, study: Study, options: dict[str, Any], placement: Placement, nodes: list[str]) -> None:
    """One run wherever there is room, or with `num_nodes` one on each of that many `nodes`, or one across them."""
    nodes = nodes[: placement.num_nodes or 0]
    first_seed = options.get("seed", 0) if placement.base_seed is None else placement.base_seed
    if placement.sync_jax:
        _train_across(ray, study, options | {"seed": first_seed}, nodes)
        return
    stem = str(options["tag"]).removesuffix(f"_s{options.get('seed', 0)}")
    runs = [options | {"seed": first_seed + i, "tag": f"{stem}_s{first_seed + i}"} for i in range(len(nodes))]
    for run, node in zip(runs, nodes, strict=True):
        say(f"{run['tag']} trains on node {node[:8]}")
    study.check(runs or [options])
    refuse_failures({"failed": failures(study.run_all(runs or [options], nodes))})


def _train_across(ray: Any, study: Study, options: Mapping[str, Any], nodes: list[str]) -> None:
    """One run over `nodes`, through `jax.distributed`. If a process is lost, all start again from the checkpoint."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    host = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == nodes[0])
    on_first = ray.remote(_free_port).options(
        num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(nodes[0], False)
    )
    for attempt in range(study.options.retries + 1):
        group = {"coordinator": f"{host}:{ray.get(on_first.remote(host))}", "num_processes": len(nodes)}
        launches = [
            Launch(f"process {i}", {**options, **group, "process_id": i}, node=node) for i, node in enumerate(nodes)
        ]
        ended = _run_group(study, launches)
        if all(end.status == 0 for end in ended):
            return
        if all(end.status >= 0 for end in ended):
            reason = (ended[0].output.splitlines() or [""])[-1].removeprefix("error: ")
            raise InputError(reason) if ended[0].status == 2 else RunFailed(reason)
        warn(f"A process of {options['tag']} died on attempt {attempt + 1}.")
    raise RunFailed(f"The processes of {options['tag']} kept dying. Its last checkpoint can be fetched.")


def _run_group(study: Study, launches: list[Launch]) -> list[Exit]:
    ended: list[Exit] = []
    with open_pool(vars(study.options)) as pool, catching_signals() as stop:
        for launch in launches:
            pool.start(study.placed(launch))
        while len(ended) < len(launches) and not stop.signal and not any(end.status for end in ended):
            time.sleep(0.2)
            ended += pool.poll()
        wind_down(pool, {launch.name for launch in launches} - {end.name for end in ended})
        if stop.signal:
            raise Interrupted(stop.signal)
    return ended


def _free_port(host: str) -> int:
    with socket.socket() as probe:
        probe.bind((host, 0))
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    end_process(exit_status(main))
