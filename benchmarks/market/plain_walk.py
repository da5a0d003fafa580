"""This module is the baseline for speed: it simulates sessions event by event in plain Python.

It has no prices and does no accounting. One market step is 100 sessions. Run this file to see how many such steps it
simulates in a second.
"""

from __future__ import annotations

import random
import time

# event -> {next event: (person, agent)}
KERNEL = {
    "session_start": {"page_view": (0.80, 0.90), "view_item_page": (0.15, 0.08), "end": (0.05, 0.02)},
    "page_view": {"view_item_page": (0.55, 0.40), "search": (0.25, 0.35), "end": (0.20, 0.25)},
    "search": {"end": (1.0, 1.0)},
    "view_item_page": {"learn_more_about_item": (0.40, 0.55), "add_item_to_cart": (0.28, 0.15), "end": (0.32, 0.30)},
    "learn_more_about_item": {"add_item_to_cart": (0.50, 0.20), "view_item_page": (0.30, 0.45), "end": (0.20, 0.35)},
    "add_item_to_cart": {"checkout_start": (0.58, 0.42), "view_item_page": (0.24, 0.28), "end": (0.18, 0.30)},
    "checkout_start": {"purchase_complete": (0.70, 0.52), "end": (0.30, 0.48)},
    "purchase_complete": {"end": (1.0, 1.0)},
}


def session(rng: random.Random, is_agent: bool, willing: bool) -> list[str]:
    events = ["session_start"]
    for _ in range(40):
        draw = rng.random()
        for target, odds in KERNEL[events[-1]].items():
            draw -= odds[is_agent]
            if draw < 0:
                break
        if target == "end" or (target == "add_item_to_cart" and not willing):
            break
        events.append(target)
    return events


def steps_per_second(steps: int = 1000, repeats: int = 5) -> float:
    """The best of several timings."""
    rng, times = random.Random(0), []
    for _ in range(repeats):
        start = time.perf_counter()
        for _ in range(100 * steps):
            session(rng, rng.random() < 0.3, rng.random() < 0.8)
        times.append(time.perf_counter() - start)
    return steps / min(times)


if __name__ == "__main__":
    print(f"{steps_per_second():,.0f} steps/s")
