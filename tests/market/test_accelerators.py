"""What is decided for GPUs and TPUs: the environment, the request and the message. No device is needed."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import FIXTURES, TINY

import phantom_market as pm
from phantom_market.lab.evaluation import rollouts
from phantom_market.lab.evaluation.splits import drawn_split
from phantom_market.lab.execution import local_pool
from phantom_market.lab.execution.pool import Launch
from phantom_market.lab.execution.ray_pool import device_settings
from phantom_market.lab.learners import LEARNERS
from phantom_market.lab.learners.footprint import needs_by_place
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.studies.study import Study, StudyOptions
from phantom_market.lab.training import machine
from phantom_market.lab.training.prepare import preflight
from phantom_market.market.runtime import accelerators

SHARE = "XLA_CLIENT_MEM_FRACTION"


@pytest.fixture
def gpu_machine(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr(accelerators, "has_plugin", lambda platform: platform == "gpu")


@pytest.mark.process
def test_a_studys_driver_scores_on_the_cpu_and_then_lets_go():
    Path("jax_plugins").mkdir()
    Path("s.toml").write_text('method = "grid"\n[parameters]\ntier = ["static"]\n')
    code = """
import os, jax, phantom_market as pm
from jax._src import xla_bridge
def start():
    print("started", "JAX_PLATFORMS" in os.environ)
    raise RuntimeError("the driver is old")
xla_bridge.register_backend_factory("rocm", start, priority=500, fail_quietly=False)
pm.search(space="s.toml", n_products=3, n_sessions=30, episode_length=20, quiet=True)
print("scored")
try:
    pm.train(platform="gpu")
except pm.InputError as error:
    print(error)
"""
    env = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=env | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    scored, started, message = done.stdout.splitlines()
    assert (scored, started) == ("scored", "started False"), done.stderr
    assert ("the driver is old" in message, "pip install" in message) == (True, False)


@pytest.mark.parametrize(
    ("slots", "gpus", "shares"),
    [
        (2, ["4,5", "6,7"], [None] * 2),
        (4, list("4567"), [None] * 4),
        (5, list("45674"), ["0.375", None, None, None, "0.375"]),
    ],
)
def test_runs_side_by_side_get_gpus_of_their_own(gpu_machine, monkeypatch, slots, gpus, shares):
    monkeypatch.setattr(local_pool, "Worker", lambda options, environment, **_: environment)
    pool = local_pool.LocalPool(slots)
    for name in "abcde"[:slots]:
        pool.start(Launch(name, {}))
    assert [(env["CUDA_VISIBLE_DEVICES"], env.get(SHARE)) for env in pool._workers.values()] == list(
        zip(gpus, shares, strict=True)
    )
    freed = pool._workers.pop("b")
    with pytest.raises(pm.InputError, match="a TPU serves one process"):
        pool.start(Launch("f", {"platform": "tpu"}))
    pool.start(Launch("f", {}))
    assert pool._workers["f"] == freed


def test_runs_that_share_a_gpu_on_ray_share_its_memory():
    assert device_settings({"GPU": 0.25}, {}, {}) == {SHARE: "0.1875"}
    assert device_settings({"GPU": 1}, {}, {}) == device_settings({"GPU": 0.5}, {}, {SHARE: "0.4"}) == {}
    assert device_settings({"GPU": 0.5}, {}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.4"}) == {}
    assert device_settings({"CPU": 1}, {}, {}) == {"JAX_PLATFORMS": "cpu"}


@pytest.mark.parametrize(("flags", "options"), [({"gpus_per_task": 1}, {}), ({}, {"platform": "gpu"})])
def test_a_job_for_a_gpu_asks_for_one_installs_cuda_and_leaves_the_laptops_platform_behind(flags, options, capsys):
    pm.submit("train", options, dry_run=True, **flags)
    printed = capsys.readouterr().out
    assert ("1 GPU" in printed, "jax[cuda12]" in printed, "JAX_PLATFORMS" in printed) == (True, True, False)
    study = Study(StudyOptions(executor="ray", shared=options, **flags))
    assert (study.options.gpus_per_task, study.placed(Launch("r", {"tag": "r"})).options["platform"]) == (1, "gpu")


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ({"tpus_per_task": 3}, {}, "1, 2, 4 or 8"),
        ({"gpus_per_task": 1.5}, {}, "a whole number"),
        ({"tpus_per_task": 4}, {"platform": "gpu"}, "--tpus_per_task is 4"),
        ({"gpus_per_task": 1}, {"platform": "gpu", "devices": 4}, "Ask for as many"),
        ({"gpus_per_task": 0}, {"platform": "gpu"}, "--gpus_per_task is 0"),
        ({}, {"platform": "tpu"}, "Add --tpus_per_task"),
    ],
)
def test_a_request_that_ray_cannot_meet_is_refused(flags, options, message):
    with pytest.raises(pm.InputError, match=message):
        pm.submit("train", options, dry_run=True, **flags)


def test_memory_is_judged_where_it_is_used(monkeypatch):
    monkeypatch.setattr("phantom_market.common.memory.host_memory", lambda: 2**30)
    large = {"num_envs": 2**18}
    with pytest.raises(pm.InputError, match=r"the machine has 1\.0 GiB"):
        preflight(large)
    assert preflight(large | {"platform": "gpu"})
    assert pm.submit("train", large, dry_run=True, quiet=True)["status"] == "dry_run"
    host, device = needs_by_place(resolve({"algo": "fmq"}, "gpu"), LEARNERS["fmq"], 10**10, hosts=2)
    assert (max(host.values()), max(device.values())) == (2e10, 5e9)


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4,2(x3)", "SLURM_LOCALID": "1"}, [2, 3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_LOCALID": "3"}, [3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({}, None),
    ],
)
def test_a_slurm_task_takes_its_part_of_the_nodes_gpus(gpu_machine, monkeypatch, variables, gpus):
    for name, value in ({"SLURM_NODEID": "1"} | variables).items():
        monkeypatch.setenv(name, value)
    asked = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.update(options))
    machine._join(resolve({"coordinator": "auto"}), "auto")
    assert asked["local_device_ids"] == gpus


@pytest.mark.parametrize(("steps", "first"), [((-1, -1), 1), ((2**33, 5), 0), ((7, 7), 1)])
def test_the_host_with_the_files_leads_whatever_its_index(monkeypatch, steps, first):
    claims = []
    monkeypatch.setattr(machine, "_first_host", 0)
    monkeypatch.setattr(
        machine.multihost_utils, "process_allgather", lambda mine: claims.append(mine) or np.stack(claims)
    )
    for step, process_id in zip(steps, (1, 0), strict=True):  # As on a TPU pod, the indices are not the ids.
        machine.choose_first_host(step, process_id)
    assert machine._first_host == first


@pytest.mark.parametrize("name", ["bayes", "ppo", "dqn", "fmq"])
def test_every_product_of_matrices_asks_for_true_float32(name):
    policy = pm.baseline(name) if name == "bayes" else pm.load_policy(FIXTURES / f"format1/{name}.pkl")
    config = resolve(TINY | {"algo": "dqn"} if name == "dqn" else TINY)
    markets, index = drawn_split(config, "heldout").solved(config.settings, ()), np.zeros(512, np.int32)
    text = rollouts._episodes.lower(
        config.settings, policy, rollouts._Asked(), markets.markets, markets.oracle, index, index
    ).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
