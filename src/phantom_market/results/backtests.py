"""The sentences and tables about a backtest, which the terminal and the report share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.console import counted, money

REPLAY_CAVEAT = "A replay rests on a fitted model, and only an experiment can prove a gain."


def forecast_table(document: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    names = {"error": "the fit", "loglog_error": "log-log regression", "same_as_before_error": "same as before"}
    return ["forecast", "error"], [[name, f"{document['forecast'][key]:.1%}"] for key, name in names.items()]


def forecast_line(document: Mapping[str, Any]) -> str:
    return (
        f"Fitted to {document['earlier']}, it forecasts {counted(document['forecast']['rows'], 'row')} in "
        f"{document['later']}, at the prices really charged. Forecasts are medians, and the error is absolute, as a "
        "share of the units."
    )


def replay_table(document: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    objective = document["replay"]["objective"]
    rows = [
        [
            row["name"],
            money(row["per_period"]),
            *("" if row[key] is None else format(row[key], form) for key, form in (("gain", "+.1%"), ("score", ".3f"))),
        ]
        for row in document["replay"]["policies"]
    ]
    return ["replay", f"{objective} a {document['period']}", "over the last price", "score"], rows


def replay_line(document: Mapping[str, Any]) -> str:
    return (
        "Each pricer has seen only the earlier periods, stays within their prices, and meets a demand that was fitted "
        f"to all. The score is a share of that demand's best {document['replay']['objective']}."
    )
