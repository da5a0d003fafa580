"""What earlier releases stored still opens. The fixtures are those releases' own files: never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, contents

import phantom_market as pm
from phantom_market.lab.learners import LEARNERS
from phantom_market.market.files.reading import read_markets
from phantom_market.shop.policy_files import read_policy_file, write_pickle

RELEASED = FIXTURES / "format1"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def test_a_released_policy_scores_the_same_in_each_held_out_market():
    markets = pm.evaluate(RELEASED / "published.pkl")["markets"]
    errors = np.abs([market["score"] for market in markets] - np.array(EXPECTED["published_scores"]))
    # Another processor rounds differently, which now and then turns one visitor's choice.
    assert np.mean(errors < 1e-4) > 0.9
    assert errors.max() < 0.03


@pytest.mark.parametrize("name", EXPECTED["populations"])
def test_populations_hold_the_same_markets(name):
    split, seed = name.split()
    markets = pm.sample_markets(512, int(seed), split, n_products=2).take(np.array([0, 511]))
    for field, values in EXPECTED["populations"][name].items():
        np.testing.assert_allclose(getattr(markets, field), values, rtol=1e-6)


@pytest.mark.parametrize("tag", EXPECTED["runs"])
def test_a_stopped_run_of_each_learner_evaluates_and_resumes(tag):
    shutil.copytree(RELEASED / "stopped", "runs")
    for name in ("logs.npz", "shops.csv"):
        shutil.copy(RELEASED / name, ".")
    expected, (checkpoint,) = EXPECTED["runs"][tag], Path("runs/checkpoints", tag).iterdir()
    assert pm.evaluate(checkpoint)["score"]["mean"] == pytest.approx(expected["score"], abs=1e-3)
    run = pm.train(tag=tag, resume=True)
    assert (run["final"]["steps"], run["resumes"][0]["changed"]) == (expected["steps"], {})
    assert run["final"]["heldout"]["mean"] == pytest.approx(
        expected["resumed_score"], abs=0.01
    )  # On other random numbers.


def test_stored_test_markets_get_a_field_that_is_new():
    (checkpoint,) = (RELEASED / "stopped/checkpoints/shops").iterdir()
    record = read_policy_file(checkpoint)
    del record["test_markets"]["heldout"]["columns"]["agent_cv"]  # As if this release had added it.
    write_pickle("p.pkl", record)
    assert pm.evaluate("p.pkl")["score"] == pm.evaluate(checkpoint)["score"]


@pytest.fixture
def retuned(monkeypatch):
    """Copies of the released studies, under other defaults than they were run with."""
    shutil.copytree(RELEASED / "studies", ".", dirs_exist_ok=True)
    table = type(LEARNERS["qtable"])
    monkeypatch.setattr(table, "defaults", table.defaults | {"discounting": 0.5})
    monkeypatch.setattr(table, "options", table.options | {"brand_new": pm.Option(pm.Number(), "", 1.0)})


def differences(folder, first, second):
    one, other = (pm.load_run(f"{folder}/{tag}.json")["config"] for tag in (first, second))
    return {name for name in one | other if one.get(name) != other.get(name)} - {"tag", "smoke", "num_evals"}


@pytest.mark.parametrize("kind", ["sweep", "benchmark", "search"])
def test_a_finished_study_is_still_finished_with_no_flag_given(kind, retuned):
    result = Path(kind, "benchmark.json" if kind == "benchmark" else "summary.json")
    before, runs = json.loads(result.read_text()), contents(kind)
    after = getattr(pm, kind)(out=kind)
    assert {path for path, data in contents(kind).items() if runs.get(path) != data} <= {result}
    assert after["options"] == before["options"]
    scores = {
        "sweep": lambda d: d["points"][0]["heldout"],
        "benchmark": lambda d: d["cells"][1]["score"],
        "search": lambda d: d["best"]["heldout"],
    }
    assert scores[kind](after)["mean"] == pytest.approx(scores[kind](before)["mean"], abs=1e-3)
    with pytest.raises(pm.InputError, match="must not mix"):
        getattr(pm, kind)(out=kind, discounting=0.5)
    assert getattr(pm, kind)(out=kind)["options"] == before["options"]  # The refused flag did not stick.


@pytest.mark.process
def test_a_studys_new_runs_are_like_its_earlier_ones(retuned, capsys):
    Path("sweep/summary.json").unlink()  # As if it had been killed.
    summary = pm.sweep(out="sweep", n_markets=2, seeds=[0, 1], max_parallel=1)
    assert (summary["points"][0]["seeds"], differences("sweep", "scaling_n2_s0", "scaling_n2_s1")) == ([0, 1], {"seed"})
    assert "--discounting 0.7" in capsys.readouterr().err
    pm.search(out="search", run_cap=2)
    assert differences("search", "trial_0000", "trial_0001") == {"learning_rate"}


def test_a_lone_run_in_a_studys_folder_sets_none_of_its_options(retuned):
    Path("sweep/summary.json").unlink()
    run = json.loads((log := Path("sweep/scaling_n2_s0.json")).read_text())
    log.write_text(json.dumps(run | {"config": run["config"] | {"quiet": False}}))
    with pytest.raises(pm.InputError, match="must not mix"):
        pm.sweep(out="sweep", n_markets=2)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "qtable", "fmq"])
def test_format_1_policies_still_act_as_they_did(algo):
    stored = json.loads((RELEASED / "actions.json").read_text())
    actions = pm.load_policy(RELEASED / f"{algo}.pkl")(np.array(stored["obs"]))
    np.testing.assert_allclose(actions, stored[algo], atol=1e-3)


def test_format_1_observations_still_mean_the_same():
    stored = pm.load_dataset(RELEASED / "logs.npz")
    again = pm.collect("baseline:static", n_products=3, n_sessions=30, episode_length=20, episodes=2, noise=0.5)
    np.testing.assert_allclose(again.observations, stored.observations, atol=1e-3)


def test_format_1_markets_and_behaviour_files_open():
    assert [entry.name for entry in read_markets(RELEASED / "markets.json")] == ["north", "south"]
    assert pm.MarketEnv(behaviour=RELEASED / "behaviour.json", n_products=3).settings.behaviour.person[0][
        1
    ] == pytest.approx(0.8, abs=0.05)


def test_what_release_0_2_stored_opens_whole(capsys):
    """A run with a part of its own, its evaluation, a benchmark, a backtest and fitted markets, from commit 96b857d."""
    shutil.copytree(FIXTURES / "release_0.2", ".", dirs_exist_ok=True)
    expected, parts = json.loads(Path("expected.json").read_text()), "examples.stock:WeeklyStock"
    scored = pm.evaluate("runs/own_part.pkl", parts=parts, n_markets=4, episodes=1)
    assert scored["score"]["mean"] == pytest.approx(expected["score"], abs=1e-3)
    assert pm.train(tag="own_part", resume=True, parts=parts)["final"]["steps"] == expected["steps"]
    page = pm.report("runs").read_text() + pm.report("runs/benchmark").read_text()
    assert all(words in page for words in ("own_part", "Evaluation of", "log-log regression", "static"))
    assert "left out" not in capsys.readouterr().err
    assert pm.load_markets("fitted.json").n_products == 9
