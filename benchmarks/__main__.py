"""`python -m benchmarks [GROUP ...]`. Run nothing else meanwhile."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile

GROUPS = {
    "market": ("market.market", "figures"),
    "wide": ("market.market", "wide_figures"),
    "quotes": ("market.market", "quote_figures"),
    "dynamic": ("market.dynamic", "figures"),
    "marketplace": ("market.marketplace", "figures"),
    "training": ("lab.training", "figures"),
    "default_run": ("lab.training", "default_run_figures"),
    "studies": ("lab.studies", "figures"),
    "ray": ("lab.studies", "ray_figures"),
    "fmq": ("lab.data", "fmq_figures"),
    "fits": ("retail.shop_data", "fit_figures"),
    "pricing": ("retail.shop_data", "pricing_figures"),
    "known_shops": ("retail.shop_data", "known_shop_figures"),
    "slow_sellers": ("retail.slow_sellers", "figures"),
    "weekly": ("retail.weekly", "figures"),
    "web_shops": ("retail.web_lists", "figures"),
    "weekly_harder": ("retail.weekly", "harder_figures"),
    "weekly_rivals": ("retail.weekly", "rival_figures"),
    "duopoly": ("retail.duopoly", "figures"),
    "duopoly_watching": ("retail.duopoly", "watching_figures"),
    "review": ("retail.trials", "figures"),
    "review_lists": ("retail.trials", "end_to_end_figures"),
    "daily": ("retail.shop_data", "daily_figures"),
    "start": ("lab.start", "figures"),
    "usable": ("lab.start", "usable_figures"),
    "cores": ("lab.cores", "figures"),
    "race": ("lab.race", "figures"),
    "accelerator": ("lab.accelerator", "figures"),
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in GROUPS]:
        print(f"{unknown[0]!r} is not a group. Use some of: {', '.join(GROUPS)}.", file=sys.stderr)
        return 2
    if len(names) != 1:  # Each group gets a process of its own, so that none inherits another's compiled code.
        return max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names or GROUPS)
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    module, function = GROUPS[names[0]]
    with tempfile.TemporaryDirectory() as os.environ["PHANTOM_COMPILE_CACHE"]:
        for figure in getattr(importlib.import_module(f"benchmarks.{module}"), function)():
            print(figure, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
