"""`Config`: every option of a training run, for every learner."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from phantom_market import values as rules
from phantom_market.errors import InputError
from phantom_market.market.fields import DEFAULT_PRODUCTS, FIELDS, MAX_MARKETS, MAX_PRODUCTS, check_fields
from phantom_market.market.settings import SETTING_RULES, Settings, make_settings
from phantom_market.options.defaults import ALGORITHMS
from phantom_market.options.spec import Option, assignments, flag
from phantom_market.populations import RANGE_RULES, Ranges, mode_rule
from phantom_market.values import NOT_NEGATIVE, POSITIVE, SHARE, ListOf, Number, Rule, choice, count, switch, text

ACTIVATIONS = ("relu", "swish", "tanh", "gelu", "elu")
_LAYERS = ListOf(count(1, 16_384))
_SIZE = count(1, 2**24)
_RATE = Number(0, 1e38, above=True)
# The settings that an evaluation may change without changing what a policy sees or does.
JUDGING_SETTINGS = ("robust_points", "margin_floor", "margin_floor_patience")


def judging_rule(name: str, raw: Any) -> dict[str, Any]:
    """Market fields and `JUDGING_SETTINGS`, as a table or as `alpha=0.6,robust_radius=0`."""
    given = assignments(name, raw)
    settings = {
        key: SETTING_RULES[key][0](f"{key} in {name}", given.pop(key)) for key in JUDGING_SETTINGS if key in given
    }
    return check_fields(given, lambda key: f"{key} in {name}") | settings


def address_rule(name: str, raw: Any) -> str:
    host, _, port = str(raw).rpartition(":")
    if raw != "auto" and not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"{name} is {rules.shown(raw)}, but it must be host:port or auto. Name the first host.")
    return str(raw)


def selector_rule(name: str, raw: Any) -> str:
    word = str(raw).lower().replace("-", "_")
    return choice("one_step", "best_of_n", "beam")(name, "beam" if word == "qgbs" else word)


def _in(group: str) -> Any:
    def option(rule: Rule, help: str, default: Any = None) -> Any:
        return dataclasses.field(default=default, metadata={"option": Option(rule, help, default, group)})

    return option


_run, _markets, _learner, _ppo, _values, _fmq, _saving, _machine = map(
    _in, ("run", "markets", "learner", "PPO and A2C", "DQN and Q-table", "FMQ", "saving and watching", "machine")
)


@dataclasses.dataclass(frozen=True)
class Config:
    """A resolved run. An option that its learner does not use is None; `defaults.py` has the others."""

    tag: str = _run(rules.tag, "the run's name; made from the mode, size and seed unless given")
    out: str = _run(text, "folder for the results", "runs")
    seed: int = _run(rules.SEED, "seed of the training markets and the learner", 0)
    steps: int = _run(count(), "market steps to train for (for FMQ, updates in both phases together)")
    smoke: bool = _run(switch, "a tiny run that proves the loop", False)
    resume: bool = _run(switch, "go on from the newest checkpoint, or start if there is none", False)
    overwrite: bool = _run(switch, "replace an earlier run of this tag", False)
    init_from: str = _run(text, "start from the weights of this run or checkpoint")
    quiet: bool = _run(switch, "print only warnings", False)

    mode: str = _markets(mode_rule, "scaling, single or test:<name>", "scaling")
    n_markets: int = _markets(count(1, MAX_MARKETS), "markets to train on (default: 100)")
    n_products: int = _markets(count(1, MAX_PRODUCTS), f"products in each market (default: {DEFAULT_PRODUCTS})")
    markets: str = _markets(text, "train on the markets of this JSON or CSV file")
    holdout: float = _markets(Number(0, 0.45), "share of a file's markets held out, and as many again for validation")
    jitter: float = _markets(Number(0, 10), "widen a file's markets to --n_markets, by this many standard errors")
    eval_with: dict[str, Any] = _markets(judging_rule, "pins for the test markets in place of the run's own: alpha=0.6")
    behaviour: str = _markets(text, "JSON file of session kernels, from `phantom fit behaviour`")
    kernels: dict[str, Any] = _markets(rules.table, "the kernels themselves, in a config file")

    algo: str = _learner(choice(*ALGORITHMS), "the learner", "ppo")
    network: str = _learner(choice("shared", "mlp", "attention"), "the network")
    hidden: tuple[int, ...] = _learner(_LAYERS, "widths of the hidden layers")
    value_hidden: tuple[int, ...] = _learner(_LAYERS, "widths of the critic's hidden layers")
    activation: str = _learner(choice(*ACTIVATIONS), "the hidden layers' activation")
    precision: str = _learner(choice("float32", "bfloat16"), "arithmetic in the networks; weights stay float32")
    num_envs: int = _learner(_SIZE, "markets stepped at once, over all devices")
    batch_size: int = _learner(_SIZE, "rows in one gradient step (for PPO and A2C, each is an unroll)")
    learning_rate: float = _learner(_RATE, "the learning rate")
    anneal_lr: bool = _learner(switch, "let the learning rate fall linearly to 0")
    discounting: float = _learner(SHARE, "discount factor")
    max_grad_norm: float = _learner(NOT_NEGATIVE, "clip on the gradient's norm; 0 for none")
    reward: str = _learner(choice("shaped", "expected", "sampled"), "what the learner is paid; see docs/training.md")

    unroll_length: int = _ppo(count(1, 100_000), "steps in one unroll")
    num_minibatches: int = _ppo(_SIZE, "minibatches in one batch")
    num_updates_per_batch: int = _ppo(count(1, 1000), "passes over each batch")
    entropy_cost: float = _ppo(NOT_NEGATIVE, "weight of the entropy bonus")
    gae_lambda: float = _ppo(SHARE, "lambda of generalised advantage estimation")
    clipping_epsilon: float = _ppo(POSITIVE, "clip on the probability ratio")
    clipping_epsilon_value: float = _ppo(POSITIVE, "clip on the change in value; off unless given")
    vf_loss_coefficient: float = _ppo(NOT_NEGATIVE, "weight of the value loss")
    reward_scaling: float = _ppo(POSITIVE, "factor on rewards")
    normalize_advantage: bool = _ppo(switch, "standardise advantages in each minibatch")
    normalize_observations: bool = _ppo(switch, "standardise observations by running statistics")
    normalize_observations_std_eps: float = _ppo(NOT_NEGATIVE, "added to their variance")
    target_kl: float = _ppo(POSITIVE, "lower the learning rate while updates exceed this KL; turns annealing off")

    buffer_size: int = _values(count(1, 2**30), "market steps kept for replay (for FMQ, beside the dataset)")
    learning_starts: int = _values(count(0), "market steps before the first update")
    train_freq: int = _values(_SIZE, "market steps for each update")
    target_update: int = _values(count(), "market steps between copies to the target network")
    epsilon_start: float = _values(SHARE, "first chance of a random level")
    epsilon_end: float = _values(SHARE, "last chance of a random level")
    exploration_fraction: float = _values(SHARE, "share of the run over which that chance falls")
    bins: int = _values(count(2, 100_000), "bins for each feature of the Q-table")

    dataset: str = _fmq(text, "the .npz of logged transitions, from `phantom collect`")
    offline_steps: int = _fmq(count(0, 2**30), "updates on the dataset alone")
    online_steps: int = _fmq(count(0, 2**30), "updates online, each after one step in every environment")
    actor_lr: float = _fmq(_RATE, "the actor's learning rate")
    critic_lr: float = _fmq(_RATE, "the critics' learning rate")
    tau: float = _fmq(Number(0, 1, above=True), "Polyak rate of the target critics")
    action_clip: float = _fmq(Number(0, 1, above=True), "bound on each coordinate of an action")
    distillation_type: str = _fmq(choice("mf", "lsd", "psd"), "Eulerian, Lagrangian or progressive self-distillation")
    warmup_steps: int = _fmq(count(0, 2**30), "updates before self-distillation starts")
    anneal_end_step: int = _fmq(count(0, 2**30), "update from which jumps have their full length")
    sigma_sq: float = _fmq(POSITIVE, "the trust region's radius is sigma_sq / (2 * fmq_alpha)")
    fmq_alpha: float = _fmq(POSITIVE, "see --sigma_sq")
    eta_override: float = _fmq(NOT_NEGATIVE, "the radius itself, in place of that ratio")
    normalize_grad: bool = _fmq(switch, "step along the critic's gradient at unit length")
    grad_at_online: bool = _fmq(switch, "take that gradient at the live action, not the anchor's")
    adaptive_eta: bool = _fmq(switch, "shrink the radius where the critics disagree")
    eta_beta: float = _fmq(NOT_NEGATIVE, "how strongly")
    diag_weight: float = _fmq(NOT_NEGATIVE, "weight of flow matching online")
    esd_weight: float = _fmq(NOT_NEGATIVE, "weight of self-distillation online")
    esd_warmup_steps: int = _fmq(count(0, 2**30), "--warmup_steps for that term")
    esd_anneal_end_step: int = _fmq(count(0, 2**30), "--anneal_end_step for that term")
    selector: str = _fmq(selector_rule, "how to act in evaluations: one_step, best_of_n or beam")
    n_candidates: int = _fmq(count(1, 1024), "N of best_of_n")
    beam_width: int = _fmq(count(1, 64), "members of the beam")
    beam_branches: int = _fmq(count(1, 64), "branches from each member")
    beam_rounds: int = _fmq(count(0, 64), "rounds of branching")
    beam_snr: float = _fmq(POSITIVE, "signal-to-noise ratio of a branch")
    beam_eta: float = _fmq(NOT_NEGATIVE, "gradient step after each round")

    num_evals: int = _saving(count(1, 100_000), "evaluations, each with a log row and a checkpoint", 10)
    eval_episodes: int = _saving(count(1, 1000), "episodes in each market for the final score", 4)
    checkpoint_minutes: float = _saving(POSITIVE, "longest time between checkpoints", 10.0)
    keep: int = _saving(count(1), "newest checkpoints to keep, beside the best", 5)
    tracker: tuple[str, ...] = _saving(ListOf(choice("tensorboard", "wandb"), True, True), "tensorboard,wandb", ())
    project: str = _saving(text, "W&B project (default: WANDB_PROJECT, or phantom-market)")
    entity: str = _saving(text, "W&B user or team")

    platform: str = _machine(choice("cpu", "gpu", "tpu"), "force a kind of device")
    devices: int = _machine(count(1, 4096), "devices to use on each host (default: all)")
    threads: int = _machine(count(1, 1024), "CPU threads (default: all cores); their number affects the last digits")
    coordinator: str = _machine(address_rule, "host:port of process 0, or auto to detect a TPU pod or Slurm")
    num_processes: int = _machine(count(1, 100_000), "hosts in the run")
    process_id: int = _machine(count(0, 99_999), "this host's index, from 0")
    compile_cache: str = _machine(text, "folder that keeps compiled code between runs")

    pins: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: Settings = Settings()
    ranges: Ranges = Ranges()

    @classmethod
    def from_dict(cls, options: Mapping[str, Any]) -> Config:
        """From checked options under their flags' names, as `to_dict` gives them."""
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
        return cls(
            **{name: options[name] for name in _OWN if options.get(name) is not None},
            pins={name: options[name] for name in FIELDS if options.get(name) is not None},
            settings=settings_from(options),
            ranges=ranges_from(options),
        )

    def to_dict(self) -> dict[str, Any]:
        """Every option that applies, under its flag's name."""
        return {
            **{name: value for name in _OWN if (value := getattr(self, name)) is not None},
            **self.pins,
            **{name: getattr(self.settings, name) for name in SETTING_RULES},
            **{f"{name}_range": getattr(self.ranges, name) for name in RANGE_RULES},
        }


def settings_from(options: Mapping[str, Any]) -> Settings:
    given = {name: options.get(name) for name in SETTING_RULES}
    return make_settings({**given, "behaviour": options.get("kernels")}, flag)


def ranges_from(options: Mapping[str, Any]) -> Ranges:
    return Ranges(**{name: ends for name in RANGE_RULES if (ends := options.get(f"{name}_range"))})


_OWN: dict[str, Option] = {
    field.name: field.metadata["option"] for field in dataclasses.fields(Config) if field.metadata
}

FIELD_OPTIONS = {
    name: Option(field.rule, field.meaning, group="market fields (each pins that field in every market)")
    for name, field in FIELDS.items()
}
SETTING_OPTIONS = {
    name: Option(rule, meaning, getattr(Settings, name), "environment")
    for name, (rule, meaning) in SETTING_RULES.items()
}
RANGE_OPTIONS = {
    f"{name}_range": Option(rule, meaning, getattr(Ranges, name), "ranges of the population, as low,high")
    for name, (rule, meaning) in RANGE_RULES.items()
}
# Everything that describes markets and their environment, for the commands that train nothing.
WORLD_OPTIONS = {
    **{name: _OWN[name] for name in ("n_products", "behaviour", "kernels")},
    **FIELD_OPTIONS,
    **SETTING_OPTIONS,
    **RANGE_OPTIONS,
}
TRAIN_OPTIONS = _OWN | WORLD_OPTIONS
# How a trained policy acts, which an evaluation may change.
ACTING_OPTIONS = {name: _OWN[name] for name in _OWN if name in ("selector", "n_candidates") or name.startswith("beam_")}
