"""The options that several learners have, and those that compiled code takes as data."""

from __future__ import annotations

import dataclasses
from typing import Any

from phantom_market.common.named import Named, load, wrong_kind
from phantom_market.common.options import Option
from phantom_market.common.rules import NOT_NEGATIVE, SHARE, ListOf, Number, OursOrYours, choice, count, switch, text

ACTIVATIONS = ("relu", "swish", "swiglu", "tanh", "gelu", "elu")
SIZE, RATE = count(1, 2**24), Number(0, 1e38, above=True)
_LAYERS = ListOf(count(1, 16_384))
_NETWORK_EXPECTED = "a Flax module class with the attributes hidden, outputs and activation"


def _network(label: str, raw: Any) -> Named:
    named = load(label, raw, _NETWORK_EXPECTED)
    attributes = getattr(named.target, "__dataclass_fields__", {}) if hasattr(named.target, "apply") else {}
    if not isinstance(named.target, type) or not {"hidden", "outputs", "activation"} <= attributes.keys():
        raise wrong_kind(label, named, _NETWORK_EXPECTED)
    return named


# A learner takes those of these that it gives a default for.
_SHARED = {
    "network": Option(
        OursOrYours(("shared", "mlp", "attention"), _network),
        "the policy's neural network: a built-in architecture, or your own Flax module as module:name",
    ),
    "hidden": Option(_LAYERS, "widths of the network's hidden layers, such as 64,64"),
    "value_hidden": Option(
        _LAYERS, "widths of the hidden layers of the critic, the network that estimates future reward"
    ),
    "activation": Option(
        choice(*ACTIVATIONS), "activation function of the hidden layers; swiglu gates half of a layer by the rest"
    ),
    "precision": Option(
        choice("float32", "bfloat16"),
        "floating-point type of the networks' arithmetic; the weights are always stored as float32",
    ),
    "num_envs": Option(SIZE, "number of markets simulated in parallel, in total over all devices"),
    "batch_size": Option(
        SIZE, "samples in one gradient step; for PPO and A2C, a sample is a sequence of --unroll_length steps"
    ),
    "learning_rate": Option(RATE, "step size of the learner's updates"),
    "anneal_lr": Option(switch, "lower the learning rate gradually to 0 over the run"),
    "discounting": Option(SHARE, "discount factor on future rewards"),
    "max_grad_norm": Option(NOT_NEGATIVE, "clip each gradient to this norm; 0 turns clipping off"),
    "reward": Option(
        choice("shaped", "expected", "sampled"),
        "the training reward: sampled from sales, its expected value, or shaped (the change in that value)",
    ),
    "buffer_size": Option(count(1, 2**30), "market steps kept in the replay buffer, in addition to any --dataset"),
    "learning_starts": Option(count(0), "market steps to collect in the replay buffer before learning from it"),
    "dataset": Option(text, "an .npz file of logged transitions to learn from, as `phantom collect` writes"),
}
SHARED_OPTIONS = {name: dataclasses.replace(option, group="learner") for name, option in _SHARED.items()}

# What `TrainingContext.as_data` traces.
TRACED_OPTIONS = ("learning_rate", "discounting", "epsilon_start", "epsilon_end")
# What the loss of PPO and A2C takes as data, in the order of `ppo.brax_hooks.COEFFICIENTS`.
LOSS_OPTIONS = (
    "entropy_cost",
    "discounting",
    "reward_scaling",
    "gae_lambda",
    "clipping_epsilon",
    "vf_loss_coefficient",
)
