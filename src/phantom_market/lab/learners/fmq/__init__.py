"""Implements flow map Q-guidance (FMQ), which learns from logged prices and then improves online.

The offline phase fits a generative policy, called a flow map, to the logged actions. The online phase freezes a copy of
it, called the anchor, and follows the critics' gradient within a trust region around that copy. The method is from
arXiv:2605.12416.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from phantom_market.common.arrays import Array
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, Number, choice, count, switch
from phantom_market.lab.learners.base import Learner
from phantom_market.lab.learners.epochs import Plan
from phantom_market.lab.learners.shared_options import RATE
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import TrainingContext


def selector_rule(name: str, raw: Any) -> str:
    word = str(raw).lower().replace("-", "_")
    return choice("one_step", "best_of_n", "beam")(name, "beam" if word == "qgbs" else word)


class FlowMapQ(Learner):
    """Flow map Q-guidance. Its steps count updates: `offline_steps` on the dataset, and then `online_steps`."""

    options: ClassVar = {
        "offline_steps": Option(
            count(0, 2**30), "updates in the offline phase, which learns from the dataset alone", 8_000
        ),
        "online_steps": Option(
            count(0, 2**30), "updates in the online phase, each made after one step in every environment", 12_000
        ),
        "actor_lr": Option(RATE, "learning rate of the actor, the network that proposes actions", 0.001),
        "critic_lr": Option(
            RATE, "learning rate of the critics, the two networks that estimate an action's value", 0.001
        ),
        "tau": Option(
            Number(0, 1, above=True),
            "rate at which the target critics follow the trained critics (Polyak averaging)",
            0.02,
        ),
        "action_clip": Option(Number(0, 1, above=True), "largest absolute value of each product's action", 1.0),
        "distillation_type": Option(
            choice("mf", "lsd", "psd"),
            "the flow map's self-distillation loss: Eulerian (mf), Lagrangian (lsd) or progressive (psd)",
            "mf",
        ),
        "warmup_steps": Option(
            count(0, 2**30), "updates before the self-distillation loss starts, in the offline phase", 500
        ),
        "anneal_end_step": Option(
            count(0, 2**30),
            "update by which offline self-distillation has grown from short jumps of the flow to full ones",
            3_000,
        ),
        "sigma_sq": Option(
            POSITIVE, "scale of the online trust region, whose radius is sigma_sq / (2 * fmq_alpha)", 3.0
        ),
        "fmq_alpha": Option(
            POSITIVE, "tightness of the online trust region, whose radius is sigma_sq / (2 * fmq_alpha)", 1.0
        ),
        "eta_override": Option(
            NOT_NEGATIVE, "radius of the online trust region, used in place of sigma_sq / (2 * fmq_alpha)"
        ),
        "normalize_grad": Option(
            switch, "scale the critic's gradient to unit length before the trust-region step follows it", True
        ),
        "grad_at_online": Option(
            switch,
            "take the critic's gradient at the current policy's action, not at the frozen offline policy's",
            False,
        ),
        "adaptive_eta": Option(switch, "shrink the trust region's radius where the two critics disagree", True),
        "eta_beta": Option(
            NOT_NEGATIVE,
            "how strongly disagreement between the critics shrinks the trust region, with --adaptive_eta",
            0.3,
        ),
        "diag_weight": Option(NOT_NEGATIVE, "weight of the flow-matching loss in the online phase", 0.0),
        "esd_weight": Option(NOT_NEGATIVE, "weight of the self-distillation loss in the online phase", 0.0),
        "esd_warmup_steps": Option(
            count(0, 2**30), "updates, counted over both phases, before the online self-distillation loss starts", 0
        ),
        "esd_anneal_end_step": Option(
            count(0, 2**30),
            "update, counted over both phases, by which online self-distillation uses full-length jumps",
            5_000,
        ),
        "selector": Option(
            selector_rule, "how the policy chooses its action in evaluations: one_step, best_of_n or beam", "best_of_n"
        ),
        "n_candidates": Option(
            count(1, 1024), "actions that --selector best_of_n samples before the critics choose the best", 8
        ),
        "beam_width": Option(count(1, 64), "actions that --selector beam keeps after each round of its search", 4),
        "beam_branches": Option(
            count(1, 64), "noisy variants that --selector beam makes of each kept action in a round", 4
        ),
        "beam_rounds": Option(count(0, 64), "rounds of branching and selection in --selector beam", 1),
        "beam_snr": Option(
            POSITIVE, "signal-to-noise ratio of the variants that --selector beam makes; higher keeps them closer", 1.5
        ),
        "beam_eta": Option(
            NOT_NEGATIVE, "length of the step up the critics' gradient after each round of --selector beam", 0.3
        ),
    }
    defaults: ClassVar = {
        "dataset": None,
        "network": "shared",
        "activation": "gelu",
        "value_hidden": (32, 32),
        "max_grad_norm": 1.0,
        "num_envs": 32,
        "batch_size": 128,
        "discounting": 0.7,
        "buffer_size": 200_000,
        "learning_starts": 256,
    }
    on_accelerator: ClassVar = {"offline_steps": 50_000, "online_steps": 50_000, "num_envs": 128, "batch_size": 1024}
    on_smoke: ClassVar = {
        "offline_steps": 100,
        "online_steps": 100,
        "num_envs": 16,
        "n_candidates": 4,
        "warmup_steps": 20,
    }
    observation_versions = (1, 2, 3, 4)  # Its dataset settles which.
    acting = ("selector", "n_candidates", "beam_width", "beam_branches", "beam_rounds", "beam_snr", "beam_eta")
    latest = ("skipped_updates", "bad_actions", "market_steps")

    def train(self, context: TrainingContext) -> None:
        from phantom_market.lab.learners.fmq import loop

        loop.train(context, functools.partial(self.market_steps, context.config))

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        from phantom_market.lab.learners.fmq import model

        return model.act(spec, params, obs, key)

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        """Makes `steps` the sum of the two phases. If `steps` is given, phases that are not given are adjusted."""
        offline, online = options["offline_steps"], options["online_steps"]
        if steps := given.get("steps"):
            if "offline_steps" not in given and not is_resumed:
                offline = steps - online if "online_steps" in given else steps * offline // (offline + online)
            if "online_steps" not in given:
                online = steps - offline
        if min(offline, online) < 0 or offline + online != (steps or offline + online):
            raise InputError(f"--steps is {steps}, but it must be --offline_steps plus --online_steps. Leave it out.")
        if not offline + online:
            raise InputError("--offline_steps and --online_steps are both 0, so nothing would be trained. Raise one.")
        options |= {"offline_steps": offline, "online_steps": online, "steps": offline + online}

    def round_steps(self, config: Config) -> int:
        return 1

    def plan(self, config: Config, start: int = 0) -> Plan:
        """FMQ's epochs vary in length, so its steps need no rounding."""
        return Plan(start, 1, 1, max(0, config.steps - start))

    def market_steps(self, config: Config, steps: int) -> int:
        """Only the updates after the offline phase take steps in markets."""
        return int(max(0, steps - config.offline_steps) * config.num_envs)

    def milestones(self, config: Config) -> tuple[int, ...]:
        return (config.offline_steps,)

    def check_resume(self, stored: Mapping[str, Any], step: int, config: Config) -> None:
        """The offline phase can change only while the run is still in it."""
        before = stored["offline_steps"]
        if config.offline_steps != before and step > min(before, config.offline_steps):
            raise InputError(
                f"--offline_steps is {config.offline_steps}, but the run has {before} and is at step {step}, so that "
                "phase can no longer end there. Leave the flag out, and extend the run with --online_steps."
            )
