"""A study's worker, which keeps its process and its programs from one run to the next."""

import re
import sys
import types
from pathlib import Path

import psutil
import pytest
from helpers import TINY, rows_in, same, wait_for

import phantom_market as pm
from phantom_market.common.options import check_options
from phantom_market.lab.execution.local_pool import LocalPool
from phantom_market.lab.execution.pool import Launch
from phantom_market.lab.execution.worker import _leave_nothing_behind
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.shop.policy_files import read_policy_file

# A learner with a state of its own, which a second run in the same process must not meet.
COUNTING = """
import tally
runs = []
class Counting(tally.Tally):
    def train(self, context):
        runs.append(context)
        super().train(context)
    def gain(self, context):
        return len(runs)
"""


@pytest.fixture
def pool():
    yield (pool := LocalPool(1))
    pool.close()


def begin(pool, tag, environment={}, **options):  # noqa: B006
    options = check_options(TINY | options | {"tag": tag, "out": "runs"}, TRAIN_OPTIONS)
    pool.start(Launch(tag, options, environment))
    return pool._workers[tag]


def end(pool):
    return wait_for(pool.poll)[0]


def compiled_by(worker):
    """All but the empty program that stands in for Brax's reset."""
    return re.findall(r"Compiling (\S+) with global shapes and types \((?!\))", worker.output())


@pytest.mark.process
def test_the_next_run_of_the_same_shape_compiles_nothing_and_gives_what_a_fresh_process_would(pool):
    logged = {"JAX_LOG_COMPILES": "1"}
    worker = begin(pool, "first", logged)
    assert (end(pool).status, len(compiled_by(worker)) > 3) == (0, True)

    others = {"seed": 77, "n_markets": 30, "learning_rate": 0.00123, "discounting": 0.654, "entropy_cost": 0.0123}
    assert begin(pool, "second", logged, **others) is worker
    assert (end(pool).status, compiled_by(worker)) == (0, [])

    # A run that fails takes its process with it.
    assert begin(pool, "third", logged, learning_rate=1e30) is worker
    failure = end(pool)
    assert (failure.status, "NaN" in failure.output, worker.process.poll()) == (1, True, 1)

    alone = pm.train(**TINY, **others, tag="alone")
    assert pm.load_run("runs/second.json")["final"] == alone["final"]
    assert same(*(read_policy_file(f"runs/{tag}.pkl")["params"] for tag in ("second", "alone")))


@pytest.mark.process
def test_no_run_meets_what_another_left_behind_and_an_idle_worker_ends(pool):
    Path("counting.py").write_text(COUNTING)
    short = {"algo": "counting:Counting", "steps": 5120}
    worker = begin(pool, "first", **short)
    assert end(pool).status == 0
    assert begin(pool, "endless", **short | {"steps": 2560 * 10**5, "num_evals": 10**5}) is worker
    wait_for(lambda: rows_in("runs/endless.json"))
    worker.process.kill()
    assert end(pool).status == -9
    record = read_policy_file("runs/checkpoints/endless/best.pkl")
    assert record["params"]["rounds"] * 128 == record["step"]

    fresh = begin(pool, "after", **short)
    assert (fresh is worker, end(pool).status) == (False, 0)
    assert pm.load_run("runs/after.json")["final"] == pm.load_run("runs/first.json")["final"]
    options = TINY | short
    code = {"folders": fresh._setup["folders"], "objects": {}}
    assert fresh.can_take(options | {"seed": 1}, {"WANDB_RUN_ID": "other"}, code)
    assert not fresh.can_take(options | {"threads": 7}, {}, code)
    assert not fresh.can_take(options, {"CUDA_VISIBLE_DEVICES": "1"}, code)
    assert (pool.poll(), fresh.process.poll(), psutil.pid_exists(fresh.process.pid)) == ([], 0, False)


def test_a_failed_wandb_service_does_not_end_the_worker_before_it_reports(monkeypatch):
    calls = []
    monkeypatch.setitem(sys.modules, "wandb", types.SimpleNamespace(teardown=lambda: sys.exit(calls.append(1) or 1)))
    _leave_nothing_behind({})
    assert calls == [1]
