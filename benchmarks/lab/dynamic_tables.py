"""Computes the figures on the dynamic market that docs/results.md reports.

Run `python -m benchmarks.lab.dynamic_tables [TABLE ...]`. The runs that the tables need are trained into runs/dynamic,
unless they are there already.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import phantom_market as pm
from benchmarks.lab.wide_tables import Rows, print_tables, scores
from benchmarks.market.dynamic import PARTS, with_parts
from phantom_market.lab.evaluation.best_results import best_results
from phantom_market.market.columns import rows_of
from phantom_market.market.planner import AFTERMATH
from phantom_market.market.populations.solved import solve
from phantom_market.results.stats import summarise, with_interval
from phantom_market.shop.outcomes import visitor_outcomes

_STILL = "season traffic_noise product_noise popularity_drift valuation_drift valuation_jumps cost_jumps spike_chance"
_ONE_PRODUCT = dict.fromkeys(
    (*_STILL.split(), "alpha", "robust_radius", "lambda_coi", "curvature", "competitor_noise"), 0
)
_ONE_PRODUCT_CURVE = {"n_products": 1, "demand": "elastic", "willing_share": 0.02}


def trained(algo: str) -> str:
    options = {"population": "dynamic", "n_markets": 1000, "num_evals": 1, "eval_episodes": 1, "threads": 1}
    pm.train(algo=algo, **options, robust_training="adversary", out="runs/dynamic", tag=algo, resume=True, quiet=True)
    return f"runs/dynamic/{algo}.pkl"


def by_part() -> Rows:
    """Mean scores on the held-out markets with each part alone, and then on the population as it is drawn."""
    policies = {"`--algo apg`": trained("apg"), "PPO": trained("ppo")}
    rules = (f"baseline:{name}" for name in ("pace", "climb", "bayes", "informed", "static"))
    policies |= {f"`{name}`": name for name in ("pretrained:dynamic", "pretrained:wide", *rules)}
    columns = {"Watchers" if part == "watcher" else part.capitalize(): with_parts(part) for part in PARTS}
    paced = 1 - scores("baseline:pace", "dynamic", episodes=2).mean()
    yield ["Policy", *columns, "The population", "Loss ÷ that of `pace`"]
    for name, policy in policies.items():
        alone = (scores(policy, "dynamic", episodes=1, **ranges).mean() for ranges in columns.values())
        overall = summarise(scores(policy, "dynamic", episodes=2))
        yield [name, *(f"{mean:.3f}" for mean in alone), with_interval(overall), f"{(1 - overall['mean']) / paced:.2f}"]


def against_dynamic_programming() -> Rows:
    """The planner's objective over the exact optimum, in 100 validation markets of one product without shocks."""
    settings = pm.Settings(margin_floor=-1)
    yield ["Part", "Median", "Within 1%", "Lowest"]
    for part in ("competitor", "memory"):
        options: dict[str, Any] = {**_ONE_PRODUCT, **_ONE_PRODUCT_CURVE, **with_parts(part)}
        markets = solve(
            settings, pm.sample_markets(100, split="validation", population="dynamic", **options), "markets"
        )
        exact = [_exact_optimum(settings, shop) for shop in rows_of(markets.markets.columns())]
        ratios = np.ravel(np.array(best_results(settings, markets, 1))) / exact
        yield [part, f"{np.median(ratios):.3f}", f"{np.mean(ratios > 0.99):.0%}", f"{ratios.min():.2f}"]


def _exact_optimum(settings: pm.Settings, fields: dict[str, Any]) -> float:
    """Per scored step. The state is the log of the competitor's price, or of the remembered one."""
    shop = {name: np.ravel(value)[0] for name, value in fields.items()}
    logs = np.linspace(np.log(shop["price_low"]), np.log(shop["price_high"]), 401)
    willing = shop["willing_share"] * np.exp(shop["elasticity"] * (np.exp(logs) / shop["reference_price"] - 1))
    margins = (np.exp(logs) - shop["unit_cost"]) * shop["traffic"] * visitor_outcomes(settings).means[1, 2]

    def aim(logs: Any) -> Any:
        alone = np.log(shop["competitor_price"])
        aimed = alone + shop["competitor_follow"] * (logs + shop["competitor_offset"] - alone)
        return np.maximum(aimed, np.log(shop["competitor_floor"])) if shop["competitor_share"] else logs

    def step(state: Any) -> tuple[NDArray, NDArray]:
        if shop["competitor_share"]:
            factor = 1 + shop["competitor_share"] * (2 * expit((state - logs) / shop["competitor_scale"]) - 1)
            change = shop["competitor_speed"] * (aim(logs) - state)
        else:
            felt = 0.2 * np.tanh((logs - state) / 0.2)
            loss = np.exp(-shop["loss_sensitivity"] * (logs - state))
            factor, change = (
                np.where(felt > 0, loss, 1 - shop["gain_sensitivity"] * felt),
                (1 - shop["price_memory"]) * felt,
            )
        return margins * np.minimum(np.minimum(willing, 1) * factor, 1), state + change

    states = np.linspace(aim(logs[0]) - 1e-3, aim(logs[-1]) + 1e-3, len(logs))
    (rewards, following), values = step(states[:, None]), [0 * states]
    for _ in range(settings.episode_length + AFTERMATH - 1):
        values.append((rewards + np.interp(following, states, values[-1])).max(axis=1))
    state, earned = aim(np.log(shop["start_price"])), 0.0
    for later in values[::-1][: settings.episode_length]:
        rewards, following = step(state)
        best = np.argmax(rewards + np.interp(following, states, later))
        earned, state = earned + rewards[best], following[best]
    return float(earned / settings.episode_length)


if __name__ == "__main__":
    print_tables(by_part, against_dynamic_programming)
