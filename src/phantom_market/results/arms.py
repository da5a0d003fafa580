"""Compares the arms of a sweep. An arm is one combination of the values that `--vary` gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from phantom_market.common.console import counted
from phantom_market.results.groups import described
from phantom_market.results.stats import with_interval

Arm = Mapping[str, Any]


def are_comparable(arms: Sequence[Arm]) -> bool:
    return len({arm["test_markets"] for arm in arms}) == 1


def finding(arms: Sequence[Arm]) -> str:
    """The best arm is chosen on the validation markets, so that its held-out score is not flattered."""
    if not are_comparable(arms):
        return (
            "These arms were scored on different markets, so a higher score does not mean a better policy. "
            "--eval_with scores them all on the same ones."
        )
    arm, point = max(((arm, point) for arm in arms for point in arm["points"]), key=lambda pair: pair[1]["validation"])
    return (
        f"{described(arm['set'])} does best on the validation markets. Its held-out score is "
        f"{with_interval(point['heldout'])}, with {counted(point['n_markets'], 'training market')}."
    )


def table(arms: Sequence[Arm]) -> tuple[list[str], list[list[str]]]:
    header = ["arm", "markets", "seeds", "validation", "held-out", "p10", "gain on the first like it"]
    return header, [
        [
            described(arm["set"]),
            f"{point['n_markets']:,}",
            str(len(point["seeds"])),
            f"{point['validation']:.3f}",
            with_interval(point["heldout"]),
            f"{point['heldout']['p10']:.3f}",
            with_interval(point["difference"], signed=True) if "difference" in point else "",
        ]
        for arm in arms
        for point in arm["points"]
    ]
