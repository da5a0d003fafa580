import itertools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import WORLD

import phantom_market as pm
from phantom_market.cli import main
from phantom_market.lab.policies.baselines import BASELINES


def score(name, **options):
    return pm.evaluate(f"baseline:{name}", episodes=1, **options)["score"]["mean"]


def test_the_floor_and_the_ceiling():
    assert score("static") == pytest.approx(0.30, abs=0.025)
    assert score("informed") == pytest.approx(0.985, abs=0.006)


def test_the_rules_lie_between_them():
    scores = [
        score(name, n_markets=64, episode_length=40, n_products=4)
        for name in ("static", "surge", "linear", "bayes", "informed")
    ]
    assert scores == sorted(scores)
    assert scores[1] > 0.6
    assert score("thompson", n_markets=64, episode_length=40, n_products=4) > 0.7


def test_no_two_baselines_look_alike_to_jit():
    structures = [jax.tree.structure(pm.baseline(name)) for name in BASELINES]
    assert all(first != second for first, second in itertools.combinations(structures, 2))


def test_surge_moves_by_a_fifth_up_and_a_tenth_down():
    visits, ones = jnp.full(3, 1000.0), jnp.ones(3)
    view = pm.View(
        None,
        50 * ones,
        pm.Catalogue(ones, 100 * ones, ones),
        pm.Traffic(visits, visits * jnp.array([4.9, 3.4, 1.8]), ones, ones),
    )
    action, _ = pm.baseline("surge", pooling=0.0).act(pm.Settings(), pm.Traffic(*[0 * ones] * 4), view, None)
    assert (1 + 0.2 * action).tolist() == pytest.approx([1.2, 1, 0.9])


def test_policies_meet_the_same_random_numbers():
    result = pm.evaluate(lambda obs: jnp.zeros(3), **WORLD, against="baseline:static")
    assert result["against"]["difference"]["ci95"] == [0, 0]
    fewer = pm.evaluate("baseline:static", **WORLD, n_markets=10)
    assert [m["score"] for m in fewer["markets"]] == pytest.approx([m["score"] for m in result["markets"][:10]])
    assert pm.evaluate("baseline:static", **WORLD, seed=1)["score"] != result["score"]
    assert "leaves out the spread between seeds" in result["note"]


def test_a_policy_may_carry_memory_and_lost_steps_count_as_zero():
    class FiveStepsThenCut(pm.Policy):
        def start(self, settings, view):
            return 0

        def act(self, settings, memory, view, key):
            return jnp.full(3, jnp.where(memory < 5, 1.0, -1.0)), memory + 1

    result = pm.evaluate(
        FiveStepsThenCut(), **WORLD, markets="single", price_low=40, price_high=45, trace=0, episodes=1
    )
    prices, market = np.array(result["trace"]["prices"]), result["markets"][0]
    assert prices[1:, 0].tolist() == [45] * 5 + [40] * 5
    assert market["ep_len"] == 10
    assert market["score"] == pytest.approx(market["objective"] / market["oracle"])
    assert market["revenue"] / market["units"] < 45
    long = pm.evaluate(
        FiveStepsThenCut(), **WORLD | {"episode_length": 40}, markets="single", price_low=40, price_high=45, episodes=1
    )
    assert long["markets"][0]["score"] == pytest.approx(market["score"] / 2)


def test_a_file_is_scored_in_its_own_order_and_can_be_varied(capsys):
    Path("m.json").write_text(json.dumps([{"name": "rich\x1b[2J", "valuation": 90}, {"name": "poor", "valuation": 30}]))
    result = pm.evaluate("baseline:static", **WORLD, markets="m.json", vary=["alpha=0,0.8", "eta_ux=0,1"], out="e.json")
    assert result["markets"][0]["oracle"] > 3 * result["markets"][1]["oracle"]
    assert [cell["set"] for cell in result["vary"]] == [{"alpha": a, "eta_ux": e} for a in (0, 0.8) for e in (0, 1)]
    assert result["vary"][0]["revenue"] == result["vary"][1]["revenue"] > 2 * result["vary"][2]["revenue"]
    assert json.loads(Path("e.json").read_text()) == result

    assert main(["evaluate", "baseline:static", "--markets", "m.json", *[f"--{k}={v}" for k, v in WORLD.items()]]) == 0
    assert "rich?[2J" in capsys.readouterr().out
    with pytest.raises(pm.InputError, match=r"Market 'poor'.*nobody buys"):
        pm.evaluate("baseline:static", **WORLD, markets="m.json", price_low=140, valuation_cv=0.1)
