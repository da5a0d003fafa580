"""Lists the options of PPO that are coefficients of its loss."""

# The options of the loss that travel as data, in the order of `brax_hooks.COEFFICIENTS`.
LOSS_OPTIONS = (
    "entropy_cost",
    "discounting",
    "reward_scaling",
    "gae_lambda",
    "clipping_epsilon",
    "vf_loss_coefficient",
)
