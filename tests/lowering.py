"""A learner's run without the trainer around it, and its first epoch as a program's text."""

from typing import NamedTuple

import jax
import pytest
from helpers import FIXTURES

import phantom_market as pm
from phantom_market.lab.evaluation.splits import drawn_split
from phantom_market.lab.learners import context, data_options_of, learner_of


class Epoch(NamedTuple):
    text: str
    compiler_options: dict
    key: object


def train(config, dataset=None):
    """The snapshots of a run on this CPU, whatever platform the config is for."""
    markets, snapshots = drawn_split(config, "train").solved(config.settings, ()), []
    learner = learner_of(config.algo)
    learner.train(
        context.TrainingContext(
            config, learner.plan(config), markets, None, snapshots.append, dataset, data_options_of(config)
        )
    )
    return snapshots


def first_epoch(config, monkeypatch):
    """It is lowered for the config's platform, and is not compiled."""

    class Lowered(Exception):
        pass

    def lowering(program, options, key):
        def call(*arguments):
            if len(arguments) == 1:  # It makes a replay buffer.
                return program(*arguments)
            platform = "cuda" if config.platform == "gpu" else "cpu"
            lowered = jax.jit(program).trace(*arguments).lower(lowering_platforms=(platform,))
            raise Lowered(lowered.as_text(), options, key)

        return call

    monkeypatch.setattr(context, "compiled", lowering)
    with pytest.raises(Lowered) as caught:
        train(config, pm.load_dataset(FIXTURES / "format1/logs.npz"))
    return Epoch(*caught.value.args)
