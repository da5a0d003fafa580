"""Each learner's options with their defaults. An option that a learner lacks here is refused for it."""

from __future__ import annotations

from typing import Any

_NETWORK = {
    "network": "shared",
    "hidden": (32, 32),
    "activation": "relu",
    "precision": "float32",
    "max_grad_norm": 1.0,
}
_ACTOR_CRITIC = {
    **_NETWORK,
    "steps": 3_000_000,
    "value_hidden": (64, 64),
    "anneal_lr": True,
    "discounting": 0.7,
    "reward": "shaped",
    "entropy_cost": 0.003,
    "gae_lambda": 0.9,
    "vf_loss_coefficient": 0.5,
    "reward_scaling": 1.0,
    "normalize_advantage": True,
    "normalize_observations": True,
    "normalize_observations_std_eps": 0.01,
    "target_kl": None,
}
_EPSILON_GREEDY = {
    "reward": "expected",
    "epsilon_start": 1.0,
    "epsilon_end": 0.05,
    "exploration_fraction": 0.2,
    "anneal_lr": True,
}

CPU: dict[str, dict[str, Any]] = {
    "ppo": {
        **_ACTOR_CRITIC,
        "num_envs": 1024,
        "batch_size": 64,
        "num_minibatches": 16,
        "unroll_length": 10,
        "num_updates_per_batch": 2,
        "learning_rate": 0.004,
        "clipping_epsilon": 0.3,
        "clipping_epsilon_value": None,
    },
    "a2c": {
        **_ACTOR_CRITIC,
        "num_envs": 256,
        "unroll_length": 5,
        # With nothing to clip its steps, a higher rate or a smaller bonus lets the policy saturate its tanh.
        "learning_rate": 0.001,
        "entropy_cost": 0.01,
        "discounting": 0.85,
    },
    "dqn": {
        **_NETWORK,
        **_EPSILON_GREEDY,
        "steps": 1_000_000,
        "hidden": (64, 64),
        "num_envs": 128,
        "batch_size": 256,
        "learning_rate": 0.001,
        "discounting": 0.8,
        "buffer_size": 50_000,
        "learning_starts": 2_000,
        "train_freq": 64,
        "target_update": 1_000,
    },
    "qtable": {
        **_EPSILON_GREEDY,
        "steps": 3_000_000,
        "num_envs": 256,
        "learning_rate": 0.1,
        "discounting": 0.7,
        "bins": 6,
    },
    "fmq": {
        **_NETWORK,
        "activation": "gelu",
        "value_hidden": (32, 32),
        "steps": None,
        "dataset": None,
        "offline_steps": 8_000,
        "online_steps": 12_000,
        "num_envs": 32,
        "batch_size": 128,
        "actor_lr": 0.001,
        "critic_lr": 0.001,
        "discounting": 0.7,
        "tau": 0.02,
        "buffer_size": 200_000,
        "learning_starts": 256,
        "action_clip": 1.0,
        "distillation_type": "mf",
        "warmup_steps": 500,
        "anneal_end_step": 3_000,
        "sigma_sq": 3.0,
        "fmq_alpha": 1.0,
        "eta_override": None,
        "normalize_grad": True,
        "grad_at_online": False,
        "adaptive_eta": True,
        "eta_beta": 0.3,
        "diag_weight": 0.0,
        "esd_weight": 0.0,
        "esd_warmup_steps": 0,
        "esd_anneal_end_step": 5_000,
        "selector": "best_of_n",
        "n_candidates": 8,
        "beam_width": 4,
        "beam_branches": 4,
        "beam_rounds": 1,
        "beam_snr": 1.5,
        "beam_eta": 0.3,
    },
}
ALGORITHMS = tuple(CPU)
# Options that belong to some learners only.
LEARNER_OPTIONS = {name for defaults in CPU.values() for name in defaults}

# What changes on a GPU or a TPU. Chosen to fill such a device, and not measured on one.
ACCELERATOR: dict[str, dict[str, Any]] = {
    "ppo": {"steps": 100_000_000, "num_envs": 4096, "batch_size": 256, "learning_rate": 0.001},
    "a2c": {"steps": 100_000_000, "num_envs": 4096},
    "dqn": {"steps": 20_000_000, "num_envs": 1024, "batch_size": 2048, "train_freq": 512, "buffer_size": 500_000},
    "qtable": {"steps": 100_000_000, "num_envs": 4096},
    "fmq": {"offline_steps": 50_000, "online_steps": 50_000, "num_envs": 128, "batch_size": 1024},
}
MLP_ON_CPU = {"hidden": (64, 64), "learning_rate": 0.001}
MLP_ON_ACCELERATOR = {"hidden": (256, 256, 128), "value_hidden": (256, 256, 128), "learning_rate": 0.0003}

SMOKE = {"steps": 40_960, "num_envs": 128, "batch_size": 32, "num_minibatches": 4, "num_evals": 2, "eval_episodes": 1}
SMOKE_FMQ = {"offline_steps": 100, "online_steps": 100, "num_envs": 16, "n_candidates": 4, "warmup_steps": 20}

# The action modes that each learner can use, its default first.
ACTIONS = {
    "ppo": ("continuous", "levels", "uniform"),
    "a2c": ("continuous", "levels", "uniform"),
    "dqn": ("levels", "uniform"),
    "qtable": ("levels", "uniform"),
    "fmq": ("continuous",),
}


def learner_defaults(algo: str, platform: str, network: str | None, smoke: bool) -> dict[str, Any]:
    defaults = CPU[algo] | ({} if platform == "cpu" else ACCELERATOR[algo])
    changes = (MLP_ON_CPU if platform == "cpu" else MLP_ON_ACCELERATOR) if network == "mlp" else {}
    if smoke:
        changes = changes | SMOKE | (SMOKE_FMQ if algo == "fmq" else {})
    return defaults | {
        name: value for name, value in changes.items() if name in defaults or name not in LEARNER_OPTIONS
    }
