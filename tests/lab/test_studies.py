"""Sweeps, benchmarks and searches, on real worker processes."""

import csv
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import wandb_mock
from helpers import (
    FIXTURES,
    TINY,
    TINY_FLAGS,
    WORLD,
    contents,
    in_process,
    phantom,
    rows_in,
    start,
    strict_json,
    wait_for,
)

import phantom_market as pm
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.studies import space as spaces
from phantom_market.lab.studies import sweeps
from phantom_market.lab.studies.trials import Trials

# The quickest learner to compile.
QUICK = {**TINY, "algo": "qtable", "num_evals": 4, "steps": 10_240, "max_parallel": 1}
QUICK_FLAGS = [*TINY_FLAGS, "--num_evals", "4", "--steps", "10240"]


@pytest.mark.process
def test_a_sweep_carries_on_past_a_failure_and_skips_what_is_finished(monkeypatch, capsys):
    monkeypatch.setattr(sweeps, "CLASSIC_MARKETS", ["premium"])
    Path("runs").mkdir()
    Path("runs/scaling_n2_s0.pkl").write_text("torn")
    options = {**QUICK, "n_markets": [1, 2, 30], "seeds": 0, "specialists": True}
    summary = pm.sweep(**options)
    assert [(run["tag"], "is whole" in run["error"]) for run in summary["failed"]] == [("scaling_n2_s0", True)]
    assert [point["n_markets"] for point in summary["points"]] == [1, 30]
    assert "leaves out the spread between seeds" in summary["note"]
    (row,) = summary["specialists"]
    assert row["generalist"] == pm.evaluate("runs/scaling_n30_s0.pkl", markets="premium", episodes=256)["score"]
    assert row["difference"]["mean"] == pytest.approx(row["generalist"]["mean"] - row["specialist"]["mean"])
    assert "specialist" in pm.report("runs").read_text()

    before = contents("runs")
    assert in_process(capsys, "sweep", "--no_specialists").returncode == 1
    assert {path for path, data in contents("runs").items() if before[path] != data} == {Path("runs/summary.json")}
    with pytest.raises(pm.InputError, match=r"--learning_rate 0\.1, but this study has 0\.2"):
        pm.sweep(**options, learning_rate=0.2)


@pytest.mark.process
def test_a_benchmark_pairs_its_arms():
    options = {name: value for name, value in QUICK.items() if name != "algo"}
    result = pm.benchmark(
        **options, tiers="surge,qtable", alpha_values="0,0.6", train_alpha=0.1, seeds=0, episodes=1, compare_robust=True
    )
    rows = {(row["tier"], row["alpha"], row["robust"]): row for row in result["rows"]}
    assert (len(rows), len(result["all_alphas"]), result["failed"]) == (8, 2, [])
    assert rows["surge", 0.6, True] == rows["surge", 0.6, False] | {"robust": True}
    assert rows["surge", 0.6, False]["revenue"] < 0.6 * rows["surge", 0, False]["revenue"]
    robust = pm.load_run("runs/benchmark/qtable_a0.1_robust_s0.json")["config"]
    assert [robust[name] for name in ("alpha", "robust_radius", "robust_points")] == [0.1, 0.2, 7]
    alone = pm.evaluate("runs/benchmark/qtable_a0.1_robust_s0.pkl", alpha=0.6, robust_radius=0, episodes=1)
    assert rows["qtable", 0.6, True]["score"] == pytest.approx(alone["score"]["mean"])
    effect = next(
        cell["effect"]
        for cell in result["cells"]
        if (cell["tier"], cell["alpha"], cell["arm"]) == ("qtable", 0.6, "robust")
    )
    assert effect["mean"] == pytest.approx(rows["qtable", 0.6, True]["score"] - rows["qtable", 0.6, False]["score"])
    table = list(csv.DictReader(Path("runs/benchmark/benchmark.csv").read_text().splitlines()))
    assert [float(row["volatility"]) for row in table] == [row["volatility"] for row in result["rows"]]


@pytest.mark.process
def test_a_killed_search_ends_with_exactly_its_cap_and_scores_on_one_objective(capsys):
    Path("s.toml").write_text('[fixed]\nalgo = "qtable"\n[parameters]\nlambda_coi = { low = 0.0, high = 1.0 }\n')
    words = ["search", *QUICK_FLAGS, "--space", "s.toml", "--run_cap", "3", "--max_parallel", "1", "--out", "out"]
    process = start(*words)
    wait_for(Path("out/trial_0001.json").exists, process)
    children, drawn = psutil.Process(process.pid).children(), strict_json("out/trial_0001.json")["config"]["lambda_coi"]
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    with Path("out/study.journal").open("a") as journal:
        journal.write('{"op_code":')

    done = in_process(capsys, *words, "--compare_best", "--compare_seeds", "7")
    assert done.returncode == 0, done.stderr
    summary = strict_json("out/summary.json")
    assert [trial["status"] for trial in summary["trials"]] == ["finished"] * 3
    assert len({trial["params"]["lambda_coi"] for trial in summary["trials"]}) == 3
    assert summary["trials"][1]["params"] == {"lambda_coi": drawn}
    runs = [pm.load_run(f"out/trial_000{i}.json") for i in range(3)]
    assert len({run["final"]["static"]["mean"] for run in runs}) == 1
    best = max(runs, key=lambda run: run["final"]["validation"]["mean"])
    assert summary["best"]["tag"] == best["config"]["tag"]
    assert summary["best"]["heldout"] == best["final"]["heldout"]
    arms = [
        pm.load_run(next(Path("out").glob(f"best_*_{arm}_s7.json")))["final"]["heldout"]["mean"]
        for arm in ("robust", "plain")
    ]
    assert summary["compare_best"]["difference"]["mean"] == pytest.approx(arms[0] - arms[1])
    with pytest.raises(pm.InputError, match="must not mix"):
        pm.search(space="s.toml", out="out", method="grid")

    # A search that was stored with its file under `kind` goes on without flags.
    summary["options"] |= {"kind": "s.toml", "space": None}
    Path("out/summary.json").write_text(json.dumps(summary))
    assert [trial["params"] for trial in pm.search(out="out")["trials"]] == [t["params"] for t in summary["trials"]]


def test_only_a_hopeless_trial_is_pruned():
    trials = Trials(Path("journal"), spaces.read_space(spaces.shipped_space("ppo_calibration")), "random", 0)
    for value in (0.8, 0.85, 0.9, 0.95):
        trials.is_hopeless(trial := trials.begin(), dict.fromkeys((10, 50, 100), value))
        trials.end(trial, "finished", value)
    assert [trials.is_hopeless(trials.begin(), curve) for curve in ({10: 0.1}, {50: 0.86}, {50: 0.5})] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("path", sorted(spaces.SHIPPED.glob("*.toml")), ids=lambda path: path.stem)
def test_every_point_of_a_shipped_space_is_a_valid_run(path):
    space = spaces.read_space(path)
    tested = set()
    for params in space.grid(0):
        tested.add(repr(space.conditions(params)))
        if space.tier_of(params) in ("ppo", "a2c", "dqn", "qtable"):
            resolve(space.options(params))
    assert len(tested) == (len(space.parameters["alpha"].values) if space.follow else 1)


def test_a_format_1_space_still_opens():
    assert spaces.read_space(FIXTURES / "format1/space.toml").eval_with


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[parameters", "not valid TOML"),
        ("about = 'x'", "nothing to search"),
        ("[paramters]\nseed = [1]", "Did you mean parameters"),
        ("[parameters]\nlearnig_rate = [1]", "Did you mean --learning_rate"),
        ("[parameters]\nalpha = [0.1, 2]", "alpha is 2"),
        ("[parameters]\nalpha = 0.1", "a list of values"),
        ("[parameters]\nalpha = { low = 0, high = 1, log = true }", "above 0 with log"),
        ("[parameters]\nn_sessions = [10, 20]", "could not be compared"),
    ],
)
def test_a_malformed_space_is_refused(text, message):
    Path("s.toml").write_text(text)
    with pytest.raises(pm.InputError, match=message):
        pm.search(space="s.toml")


@pytest.fixture
def wandb_service(monkeypatch):
    monkeypatch.delenv("WANDB_SERVICE", raising=False)  # An earlier test may have left an offline one running.
    with wandb_mock.serving() as service:
        yield service, os.environ | {"WANDB_MODE": "online", "WANDB_BASE_URL": service.url, "WANDB_API_KEY": "k" * 40}


@pytest.mark.process
def test_agents_keep_a_wandb_sweeps_cap_exactly(wandb_service):
    service, env = wandb_service
    Path("s.toml").write_text('method = "grid"\n[parameters]\ntier = ["qtable", "static"]\neta_ux = [0.0, 1.0]\n')
    words = ["search", *QUICK_FLAGS, "--space", "s.toml", "--project", "shop", "--entity", "team", "--run_cap", "3"]
    assert "--sweep_id team/shop/sw1" in phantom(*words, "--create_sweep", env=env).stdout
    assert (service.sweep["run_cap"], service.sweep["metric"]["name"]) == (3, "validation_score")
    done = phantom(*words, "--sweep_id", "team/shop/sw1", "--agents_per_node", 2, env=env)
    assert done.returncode == 0, done.stderr
    assert (service.proposed, service.agents) == (3, 2)
    assert {name: run["sweep"] for name, run in service.runs.items()} == dict.fromkeys(["run1", "run2", "run3"], "sw1")
    assert {run["place"] for run in service.runs.values()} == {"team/shop"}
    values = [trial["value"] for trial in strict_json("runs/search/summary.json")["trials"]]
    assert [service.history[f"run{i}"][-1]["validation_score"] for i in (1, 2, 3)] == pytest.approx(values)


@pytest.mark.process
def test_a_wandb_sweep_can_stop_a_run_and_end_the_search(wandb_service):
    service, env = wandb_service
    service.sweep = {"parameters": {"seed": {"values": [0, 1, 2]}}}
    service.orders = {"run1": {"type": "stop", "run_id": "run1"}, "run2": {"type": "exit"}}
    Path("s.toml").write_text('method = "grid"\n[parameters]\nseed = [0, 1, 2]\n')
    endless = [*QUICK_FLAGS, "--algo", "qtable", "--steps", "1e12", "--max_parallel", 1]
    done = phantom("search", *endless, "--space", "s.toml", "--sweep_id", "team/shop/sw1", env=env)
    assert done.returncode == 0, done.stderr
    assert [trial["status"] for trial in strict_json("runs/search/summary.json")["trials"]] == ["pruned"] * 2


@pytest.mark.process
@pytest.mark.parametrize("fault", ["login", "upload"])
def test_a_run_does_not_wait_for_wandb_for_ever(wandb_service, fault, tmp_path):
    service, env = wandb_service
    service.hangs.set()
    env = {name: value for name, value in env.items() if fault == "upload" or name != "WANDB_API_KEY"}
    code = """
from phantom_market.lab.options.config import Config
from phantom_market.lab.training import trackers
trackers._LOGIN_SECONDS = trackers._FINISH_SECONDS = 1
trackers.Trackers(Config(tag="r", tracker=("wandb",)), "id", 0).close("finished")
"""
    terminal, keyboard = pty.openpty()  # At which nobody types.
    options = {"stdin": keyboard, "stderr": keyboard, "env": env | {"HOME": str(tmp_path)}, "timeout": 100}
    assert subprocess.run([sys.executable, "-c", code], **options).returncode == 0
    os.close(keyboard)
    with open(terminal, "rb", buffering=0) as screen:
        shown = screen.read(100_000).decode()
    assert ("nobody logged in" if fault == "login" else "Timed out") in shown.partition("The wandb tracker failed")[2]


@pytest.mark.process
def test_a_new_machine_resumes_the_same_wandb_run_from_its_artifact(wandb_service):
    service, env = wandb_service
    words = [
        "train",
        *QUICK_FLAGS,
        "--algo",
        "qtable",
        "--tracker",
        "wandb",
        "--project",
        "shop",
        "--tag",
        "r",
        "--resume",
    ]
    assert phantom(*words, "--out", "first", env=env).returncode == 0
    done = phantom(*words, "--out", "second", "--steps", 20_480, env=env)
    assert "going on from 10,240" in done.stdout, done.stderr
    assert rows_in("second/r.json")[:4] == rows_in("first/r.json")
    (history,) = service.history.values()
    assert [row["step"] for row in history] == [row["step"] for row in rows_in("second/r.json")]


@pytest.mark.process
def test_a_sweep_takes_objects_that_no_module_has():
    factor = 0.5

    class Halved(pm.Part):
        def willing(self, market, state, prices, willing):
            return factor * willing.person, factor * willing.agent

    markets = pm.sample_markets(10, n_products=3, parts=Halved)
    assert not pm.sweep(**QUICK, markets=markets, n_markets=2, seeds=0)["failed"]
    run = pm.load_run("runs/scaling_n2_s0.json")
    assert run["final"]["heldout_on"] == "1 held-out markets from <memory> with Halved"
    assert pm.evaluate("runs/scaling_n2_s0.pkl", parts=Halved)["score"]["mean"] == pytest.approx(
        run["final"]["heldout"]["mean"]
    )
    with pytest.raises(pm.InputError, match="pass the same objects in Python"):
        pm.evaluate("runs/scaling_n2_s0.pkl")


def test_a_larger_cap_in_its_space_extends_a_search():
    for cap in (1, 2):
        Path("s.toml").write_text(
            f'method = "grid"\nrun_cap = {cap}\n[fixed]\ntier = "static"\n[parameters]\neta_ux = [0, 1, 2]\n'
        )
        assert len(pm.search(space="s.toml", **(WORLD if cap == 1 else {}))["trials"]) == cap
