"""Says in plain words what `stress` has found."""

from __future__ import annotations

import textwrap
from typing import Any

from phantom_market.common.console import counted

_MOST_DESCRIBED, _WIDTH = 8, 100


def describe(document: dict[str, Any]) -> str:
    failures = document["failures"]
    opening = (
        f"{document['policy']} played about {document['tried']:,} changes of {document['on']}, in "
        f"{counted(len(document['fields']), 'field')}, against the best of {', '.join(document['rules'])}. "
    )
    if not failures:
        return _wrapped(
            f"{opening}The search found no market in which it surely loses {document['least_loss']:.0%} or more."
        )
    parts = [f"{opening}It fails in {counted(len(failures), 'way')}, the most widespread first."]
    parts += [f"{number}. {_in_words(failure)}" for number, failure in enumerate(failures[:_MOST_DESCRIBED], 1)]
    if rest := failures[_MOST_DESCRIBED:]:
        causes = (" with ".join(field["name"] for field in failure["fields"]) or "no change" for failure in rest)
        parts.append(f"The others come from {'; '.join(causes)}. --json describes them all.")
    parts.append("Losses are shares of what the rule earns, on fresh episodes, with 95% intervals. They stop at 100%.")
    return "\n\n".join(map(_wrapped, parts))


def _in_words(failure: dict[str, Any]) -> str:
    low, high = failure["loss"]["ci95"]
    loss = f"it earns {failure['loss']['mean']:.0%} ({low:.0%} to {high:.0%}) less than {failure['rule']}"
    if not failure["fields"]:
        return f"In {counted(len(failure['markets']), 'market')} it fails with nothing changed. In the worst, {loss}."
    causes = " and ".join(
        f"{field['name']} is {shown_value(field['value'])} and not {shown_value(field['was'])}"
        for field in failure["fields"]
    )
    meanings = " ".join(f"{field['name']}: {field['meaning']}." for field in failure["fields"])
    elsewhere = ""
    if len(doses := failure["elsewhere"]) > 1:
        before, after = (doses[end]["loss"]["mean"] for end in (0, -1))
        where = f"In {doses[-1]['markets']} of the starting markets"
        elsewhere = f" {where}, that change takes its mean loss from {before:+.0%} to {after:+.0%}."
    return f"Where {causes}, {loss}.{elsewhere} ({meanings})"


def shown_value(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(
        paragraph, _WIDTH, subsequent_indent="   " if paragraph[0].isdigit() else "", break_on_hyphens=False
    )
