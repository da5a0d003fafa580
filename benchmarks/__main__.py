"""`python -m benchmarks [GROUP ...]`. Run nothing else meanwhile."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile

GROUPS = {
    "market": ("market", "figures"),
    "wide": ("market", "wide_figures"),
    "dynamic": ("dynamic", "figures"),
    "training": ("training", "figures"),
    "default_run": ("training", "default_run_figures"),
    "studies": ("studies", "figures"),
    "ray": ("studies", "ray_figures"),
    "fmq": ("data", "fmq_figures"),
    "fits": ("shop_data", "fit_figures"),
    "pricing": ("shop_data", "pricing_figures"),
    "known_shops": ("shop_data", "known_shop_figures"),
    "slow_sellers": ("slow_sellers", "figures"),
    "weekly": ("weekly", "figures"),
    "weekly_harder": ("weekly", "harder_figures"),
    "weekly_rivals": ("weekly", "rival_figures"),
    "duopoly": ("duopoly", "figures"),
    "review": ("trials", "figures"),
    "review_lists": ("trials", "end_to_end_figures"),
    "daily": ("shop_data", "daily_figures"),
    "start": ("start", "figures"),
    "sb3": ("race", "figures"),
    "accelerator": ("accelerator", "figures"),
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
