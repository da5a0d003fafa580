"""Sweeps that vary an option, and how their arms are named and compared."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, contents, in_process

import phantom_market as pm
from phantom_market.common.options import as_flags, check_options
from phantom_market.lab.evaluation.comparable import by_test_markets
from phantom_market.lab.report import learning_by_markets
from phantom_market.lab.studies.arms import slug
from phantom_market.lab.studies.sweeps import SWEEP_OPTIONS
from phantom_market.results import plots
from phantom_market.results.folder import read_folder
from phantom_market.results.groups import labels

QUICK = {**TINY, "algo": "qtable", "steps": 5120, "max_parallel": 1, "seeds": 0}


@pytest.mark.process
def test_arms_are_paired_on_the_same_markets_and_kept_apart_on_others(capsys):
    summary = pm.sweep(**QUICK, vary="learning_rate=0.3,0.001")
    fast, slow = (pm.load_run(f"runs/scaling_learning_rate-{rate}_n100_s0.json") for rate in (0.3, 0.001))
    assert [run["config"]["learning_rate"] for run in (fast, slow)] == [0.3, 0.001]
    gain = np.mean(slow["final"]["scores"]["heldout"]) - np.mean(fast["final"]["scores"]["heldout"])
    assert summary["arms"][1]["points"][0]["difference"]["mean"] == pytest.approx(gain)
    best = max(fast, slow, key=lambda run: run["final"]["validation"]["mean"])["config"]["learning_rate"]
    assert summary["finding"].startswith(f"learning_rate={best} does best")
    assert "Which arm is best?" in pm.report("runs").read_text()

    before = contents("runs")
    assert "skipping 2 finished, 0 to train" in in_process(capsys, "sweep").stdout
    assert contents("runs") == before

    summary = pm.sweep(**QUICK, vary={"alpha": [0, 0.6]}, out="shares")
    assert "different markets" in summary["finding"]
    assert not any("difference" in arm["points"][0] for arm in summary["arms"])
    figure = plots.learning_panels(learning_by_markets(read_folder("shares")))
    assert [ax.get_title() for ax in figure.axes] == ["Scored with alpha=0.0", "Scored with alpha=0.6"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": "learning_rat=1,2"}, "learning_rate"),
        ({"vary": "learning_rate=0.1,-1"}, "learning_rate in --vary is"),
        ({"vary": "learning_rate=0.1,0.1"}, "learning_rate in --vary"),
        ({"vary": "seed=1,2"}, "Use --seeds"),
        ({"vary": "out=a,b"}, "no option that changes what a run learns"),
        ({"vary": "alpha=0,1", "alpha": 0.5}, "Drop one"),
        ({"vary": "alpha=0,1", "specialists": True}, "Drop one"),
        ({"vary": {"steps": list(range(1, 300))}}, "limit is 200"),
        ({"vary": "algo=ppo,dqn", "entropy_cost": 0.1}, "entropy_cost"),
    ],
)
def test_a_bad_vary_is_refused_before_any_run(options, message):
    with pytest.raises(pm.InputError, match=message):
        pm.sweep(**options)
    assert not list(Path().rglob("*.json"))


def test_a_stored_sweep_cannot_load_code():
    Path("runs").mkdir()
    Path("mine.py").write_text("open('loaded', 'w')")
    options = {"tag": "scaling", "vary": {"algo": ["ppo", "mine:Learner"]}}
    Path("runs/summary.json").write_text(json.dumps({"format": 1, "kind": "sweep", "options": options}))
    with pytest.raises(pm.InputError, match="Give --vary again"):
        pm.sweep()
    assert not Path("loaded").exists()


def test_lists_as_values_come_back_from_their_own_command():
    varied = check_options({"vary": ["hidden=32,32;64", "alpha=0,0.5"]}, SWEEP_OPTIONS)
    assert varied == {"vary": {"hidden": ((32, 32), (64,)), "alpha": (0, 0.5)}}
    assert check_options({"vary": shlex.split(shlex.join(as_flags(varied)))[1]}, SWEEP_OPTIONS) == varied
    assert slug({"markets": "a/b.json"}) != slug({"markets": "a-b.json"})
    assert "/" not in slug({"markets": "../" * 99})


def test_a_label_names_what_differs_and_not_what_follows_from_it():
    assert labels([{"algo": "ppo"}]) == [""]
    assert labels([{"algo": "ppo", "alpha": 0.4}, {"algo": "ppo"}]) == ["alpha=0.4", "default alpha"]
    learners = [{"algo": "apg", "hidden": [8]}, {"algo": "ppo", "hidden": [4, 4]}, {"algo": "ppo", "hidden": [2]}]
    assert labels(learners) == ["apg", "ppo, hidden=4,4", "ppo, hidden=2"]


def test_runs_share_markets_if_they_are_scored_on_the_same():
    def count(*configs):
        return len(by_test_markets({"config": {"mode": "scaling", **config}} for config in configs))

    assert count({"learning_rate": 1, "action": "levels"}, {"algo": "dqn"}) == 1
    assert count({"alpha": 0.1}, {"alpha": 0.2}, {"population": "wide"}) == 3
    assert count({"alpha": 0.1, "eval_with": {"alpha": 0.2}}, {"alpha": 0.2}) == 1
