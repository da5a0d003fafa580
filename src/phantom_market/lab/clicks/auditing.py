"""Implements `audit`, which estimates the agents' share of visits from a click log without labels.

The sessions are modelled as a mixture of Markov chains, and the share is found by maximum likelihood.
"""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy

from phantom_market.common import console
from phantom_market.common.options import BOM_OPTION, documented, from_flags, option, table_of
from phantom_market.common.reading import read_json
from phantom_market.common.rules import switch, text
from phantom_market.common.table_output import write_table
from phantom_market.common.writes import Output, StrPath, output_files, plain
from phantom_market.lab.clicks.log import EventLog, read_events
from phantom_market.lab.clicks.mixture import fit_mixture
from phantom_market.lab.clicks.options import EventOptions, skipped_lines
from phantom_market.shop.behaviour import END, EVENTS, START, load_behaviour
from phantom_market.shop.sessions import class_kernels

# The kernels do not fit if more sessions than this are impossible under both, or if more of the
# transitions than this go elsewhere than the best mixture says, beyond what chance explains.
_MOST_IMPOSSIBLE, _MOST_MISPLACED, _SIGNIFICANCE = 0.02, 0.015, 1e-3
_IMPOSSIBLE = -1e6
# Log likelihoods are rounded to thousandths, down to exp(-30), so that a session's four make one 64-bit key.
_STEPS_PER_UNIT, _MOST_STEPS = 1000, 30_000
_DAY_SECONDS = 86_400


@dataclasses.dataclass(frozen=True)
class AuditOptions(EventOptions):
    behaviour: Any = option(
        lambda _, source: source,
        "a file of session kernels from `phantom fit behaviour` (default: the built-in kernels)",
    )
    per_session: str | None = option(text, "write the probability that an agent made each session to this CSV file")
    overwrite: bool = option(switch, "replace the file of --per_session if it exists", False)
    bom: bool = option(**vars(BOM_OPTION))


AUDIT_OPTIONS = table_of(AuditOptions)


@documented(AUDIT_OPTIONS)
def audit(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Estimates the share of the sessions in a click log that AI shopping agents made. The log needs no labels.

    `flags` are those of `phantom audit`. Returns a dictionary with the share `"alpha"`, its 95% interval
    `"ci95"`, the number of `"sessions"`, and an estimate for each of the `"days"`. If the session kernels do not fit
    the log, `"fits"` is False, `"alpha"` is None, `"ci95"` is [0, 1], and `"warning"` says why.
    """
    options = from_flags(AuditOptions, flags)
    (out,) = output_files(
        Output("--per_session", options.per_session, [".csv"]), overwrite=options.overwrite, inputs=[path]
    )
    kernels = class_kernels(load_behaviour(options.behaviour))
    log = read_events(path, options, with_labels=False)
    likelihoods, pattern = _patterns(log, kernels)
    # Analytics tools write no row for a session without an event.
    shows_empty = bool((log.transition == START * len(EVENTS) + END).any())
    seen = np.ones(4) if shows_empty else 1 - kernels[:, START, END]
    is_possible = (likelihoods.max(axis=1) > 0)[pattern]

    def estimate(sessions: NDArray) -> Any:
        found, counts = np.unique(pattern[sessions], return_counts=True)
        return fit_mixture(likelihoods[found], counts, seen)

    result: dict[str, Any] = {"alpha": None, "ci95": [0.0, 1.0], "sessions": len(log), "fits": False, "warning": None}
    result |= {"impossible_sessions": int((~is_possible).sum()), "days": [], "skipped": log.skipped, "notes": log.notes}
    problem: str | None = f"{(~is_possible).mean():.0%} of its sessions have a step that neither people nor agents take"
    if (~is_possible).mean() <= _MOST_IMPOSSIBLE:
        mixture, ends = estimate(is_possible)
        problem = _misfit(log.counts(is_possible), kernels, mixture.weights, shows_empty)
    if _has_no_labels(options.behaviour):
        result["warning"] = (
            "No share is given, because these kernels were fitted to a log without labels: their people include its "
            "agents, who would then pass for people. Fit them to a labelled sample, or leave out --behaviour."
        )
    elif problem:
        which = "these kernels" if options.behaviour else "the default kernels"
        result["warning"] = (
            f"No share is given, because {which} do not fit this log: {problem}. Check --mapping, or fit kernels to "
            "a labelled sample with phantom fit behaviour."
        )
    if result["warning"]:
        if out:
            result["warning"] += f" {out} was not written."
        return plain(result)
    if not shows_empty:
        log.notes.append("No session in the log is without an event. The share allows for those that left no row.")

    result |= {"alpha": mixture.alpha, "ci95": ends, "fits": True}
    result["willing_share"] = {"person": mixture.willing_people, "agent": mixture.willing_agents}
    if log.began is not None:
        rows = np.flatnonzero(is_possible)
        rows = rows[np.argsort(log.began[rows], kind="stable")]
        days, starts = np.unique(log.began[rows] // _DAY_SECONDS, return_index=True)
        for day, sessions in zip(days, np.split(rows, starts[1:]), strict=True):
            daily, daily_ends = estimate(sessions)
            date = datetime.date(1970, 1, 1) + datetime.timedelta(days=int(day))
            result["days"].append(
                {"day": date.isoformat(), "alpha": daily.alpha, "ci95": daily_ends, "sessions": len(sessions)}
            )
    if out:
        joint = likelihoods * mixture.weights
        with np.errstate(invalid="ignore"):
            _write_sessions(out, log, (joint[:, 2:].sum(axis=1) / joint.sum(axis=1))[pattern], options.bom)
    return plain(result)


def _patterns(log: EventLog, kernels: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct likelihoods (patterns, 4), scaled to a largest of 1 or all 0, and each session's pattern."""
    logs = np.stack(
        [log.totals(np.where(kernel > 0, np.log(np.maximum(kernel, 1e-300)), _IMPOSSIBLE)) for kernel in kernels]
    )
    best = logs.max(axis=0)
    steps = np.minimum(np.round(_STEPS_PER_UNIT * (best - logs)), _MOST_STEPS)
    steps = np.where(best > _IMPOSSIBLE, steps, _MOST_STEPS).astype(np.uint16)
    keys, pattern = np.unique(np.ascontiguousarray(steps.T).view(np.uint64).ravel(), return_inverse=True)
    distinct = keys.view(np.uint16).reshape(-1, 4)
    return np.where(distinct < _MOST_STEPS, np.exp(distinct / -float(_STEPS_PER_UNIT)), 0.0), pattern


def _misfit(observed: NDArray, kernels: NDArray, weights: NDArray, shows_empty: bool) -> str | None:
    """Compares where sessions went from each event with where the fitted mixture says that they go."""
    visits = np.linalg.pinv(np.eye(END) - kernels[:, :END, :END])[:, START]
    flows = np.einsum("c,ce,cet->et", weights, visits, kernels[:, :END])
    if not shows_empty:
        flows[START, END] = 0.0
    observed = observed[:END]
    expected = observed.sum(axis=1, keepdims=True) * flows / np.maximum(flows.sum(axis=1, keepdims=True), 1e-300)
    misplaced = 0.5 * np.abs(observed - expected).sum() / observed.sum()
    deviance = 2 * xlogy(observed, observed / np.maximum(expected, 1e-300)).sum()
    degrees = max(1, int((expected > 0.1).sum() - observed.any(axis=1).sum()))
    if misplaced > _MOST_MISPLACED and chdtrc(degrees, deviance) < _SIGNIFICANCE:
        return f"even at the best mixture, {misplaced:.0%} of its steps lead to a different event than expected"
    return None


def _has_no_labels(source: Any) -> bool:
    """Whether a behaviour, or its file, says that it was fitted without them."""
    document = read_json(source, "behaviour file") if isinstance(source, str | os.PathLike) else source
    if not isinstance(document, Mapping) or not isinstance(fit := document.get("fit"), Mapping):
        return False
    # Files from before `has_labels` say it only in a note.
    return not fit.get("has_labels", "The log has no labels" not in str(fit))


def _write_sessions(path: Path, log: EventLog, probabilities: NDArray, bom: bool) -> None:
    shares = pl.Series(probabilities.round(4), nan_to_null=True)
    write_table(path, pl.DataFrame({"sessionId": log.ids.cast(pl.String), "agent_probability": shares}), bom)


def describe(result: Mapping[str, Any]) -> str:
    def share(row: Mapping[str, Any]) -> str:
        return f"{row['alpha']:.3f} ({row['ci95'][0]:.3f} to {row['ci95'][1]:.3f})"

    sessions = console.counted(result["sessions"], "session")
    lines = [
        f"Agents' share of {sessions}: " + (f"{share(result)}, with a 95% interval." if result["fits"] else "unknown.")
    ]
    if result["days"]:
        lines += [
            "",
            console.table(
                ["day (UTC)", "sessions", "share"], [[d["day"], f"{d['sessions']:,}", share(d)] for d in result["days"]]
            ),
        ]
    if result["fits"] and result["impossible_sessions"]:
        lines.append(
            f"Left out {console.counted(result['impossible_sessions'], 'session')} that neither kernel allows."
        )
    return "\n".join([*lines, *result["notes"], *skipped_lines(result["skipped"])])
