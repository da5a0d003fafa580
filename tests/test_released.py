"""What commit f3b1c80 wrote and promised. The fixtures in format1/ are its own files: never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, ROOT

import phantom_market as pm

RELEASED = FIXTURES / "format1"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


def test_the_published_policy_scores_the_same_in_each_held_out_market():
    markets = pm.evaluate(ROOT / "runs/published/scaling_n100_s0.pkl")["markets"]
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
    assert run["final"]["heldout"]["mean"] == pytest.approx(expected["resumed_score"], abs=3e-3)
