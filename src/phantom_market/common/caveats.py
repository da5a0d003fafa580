"""Writes the notes beside a score about markets left out and episodes that ended early."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MOST_NAMED = 3


def left_out_note(left_out: Sequence[Mapping[str, str]], of: str = "") -> str:
    named = [f"Market {one['name']!r} is left out{of}. {one['reason']}" for one in left_out[:_MOST_NAMED]]
    if len(left_out) > _MOST_NAMED:
        named.append(f"So are {len(left_out) - _MOST_NAMED:,} more.")
    return " ".join(named)


def ended_early_note(share: float, whose: str = "the episodes") -> str:
    if not share:
        return ""
    percent = "Under 0.1%" if share < 0.001 else f"{share:.1%}"
    return f"{percent} of {whose} ended early, below margin_floor, and their lost steps count as 0."


def caveats_of(results: Iterable[Mapping[str, Any]]) -> str:
    """For results that may each have `left_out` and `ended_early`. It starts with a space, unless it is empty."""
    results = list(results)
    left_out = {one["name"]: one for result in results for one in result.get("left_out", ())}
    early = max((result.get("ended_early", 0) for result in results), default=0)
    notes = (
        left_out_note(list(left_out.values())),
        ended_early_note(early, "the episodes behind one score" if len(results) > 1 else "the episodes"),
    )
    return "".join(f" {note}" for note in notes if note)
