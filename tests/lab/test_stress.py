"""`stress` finds a failure that was planted, blames the right field, and finds none where there is none."""

import json
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
import pytest
from helpers import in_process

import phantom_market as pm
from phantom_market.lab.stress.text import describe

pytestmark = pytest.mark.xdist_group("stress")


class Levy(pm.Part):
    """A duty on each unit. The policies below are told of it by their cost."""

    is_exogenous: ClassVar[bool] = True
    fields: ClassVar = {
        "levy": pm.Field(0.0, pm.Number(0, 2), "duty as a share of the cost"),
        "colour": pm.Field(0.5, pm.Number(0, 1), "what nobody minds"),
    }

    def today(self, market, state):
        return market.replace(unit_cost=market.unit_cost * (1 + market.levy))


class Blinkered(pm.Policy):
    """It charges the best price, but gives up once a unit costs it more than 20."""

    knows_oracle: ClassVar[bool] = True

    def act(self, settings, memory, view, key):
        target = jnp.where(view.catalogue.unit_cost > 20, view.catalogue.price_high, memory)
        return pm.action_towards(settings, target / view.prices, view.obs), memory


SEARCH = {"markets": "single", "parts": Levy, "n_products": 1, "episode_length": 20, "margin_floor": -1, "budget": 120}
SEARCH |= {"against": "baseline:informed,baseline:static", "fields": "levy,colour,alpha"}


def test_it_blames_the_field_that_causes_a_failure_and_writes_markets_that_have_it():
    found = pm.stress(Blinkered, **SEARCH, out="failures.json", plot="failures.png")
    (failure,) = found["failures"]
    (cause,) = failure["fields"]
    assert (cause["name"], cause["was"], failure["rule"]) == ("levy", 0, "baseline:informed")
    assert cause["value"] > 1
    assert failure["loss"]["ci95"][0] > 0.5
    assert failure["elsewhere"][0]["loss"]["mean"] == pytest.approx(0, abs=1e-6)
    assert "Where levy is" in describe(found)
    assert (pm.load_markets("failures.json", parts=Levy).levy > 1).all()
    assert [one["name"] for one in json.loads(Path("failures.json").read_text())["markets"]] == failure["markets"]
    assert Path("failures.png").read_bytes().startswith(b"\x89PNG")


def test_without_that_field_it_finds_nothing_and_writes_nothing():
    found = pm.stress(Blinkered, **SEARCH | {"fields": "colour,alpha"}, out="failures.json")
    assert found["failures"] == []
    assert "found no market" in " ".join(describe(found).split())
    assert not Path("failures.json").exists()


def test_a_search_whose_markets_are_all_left_out_is_refused():
    with pytest.raises(pm.InputError, match="had to be left out"):
        pm.stress(Blinkered, **SEARCH, valuation=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--fields alpha --alpha 0.3", "nothing to vary"),
        ("--fields popularity", "nothing to vary"),
        ("--fields alpah", "Did you mean"),
        ("--plot failures.gif", ".png"),
    ],
)
def test_bad_input_is_refused_with_the_fix(capsys, words, message):
    done = in_process(capsys, "stress", "baseline:pace", *words.split())
    assert done.returncode == 2
    assert message in done.stderr
