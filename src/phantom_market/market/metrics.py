"""Lists the names of the metrics that each step reports."""

METRICS = (
    "objective",
    "revenue",
    "profit",
    "units",
    "proxy_revenue",
    "agent_prob",
    "coi_leakage",
    "ux_penalty",
    "alpha_adv",
)
# Where buyers are told apart: the watchers' units, and the cost of information for them and for all other buyers.
BUYER_METRICS = ("watcher_units", "coi_watchers", "coi_others")
# What an evaluation reports beside the metrics, so that no part's metric may have these names.
EVALUATION_FIGURES = (
    *("name", "score", "oracle", "against", "volatility", "ep_len", "ended_early", "set", "left_out", "historical"),
    *("watchers_paid", "others_paid", "nan_actions", "far_actions", "nan_steps", "indices"),
    *("format", "kind", "policy", "on", "episodes", "seed", "seeds", "note", "vary", "trace", "markets"),
)
