"""Estimates the long-run response to a price, with its uncertainty, from which a price list is planned.

It starts from a demand fit, adds the regressors of `influences`, and takes as its prior that the shop's prices are
about right. Each iteration solves the linearised model exactly, for the series and for all that they share.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from phantom_market.retail.demand.competitor import Following
from phantom_market.retail.demand.expectations import Expected, Verdict
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.influences import MEMORIES
from phantom_market.retail.demand.model import BEND, SIZE, TOLL, linearised, settle_noise
from phantom_market.retail.demand.response_model import ResponseModel, Slopes

_WHOLE_STEPS, _MOST_ROUNDS, _SETTLED = 3, 7, 0.015


@dataclasses.dataclass(frozen=True)
class Response:
    """fitted: its panel's controls end with the `influences`, whose effects are the same in all series.

    borrowed: the share of what a cut first adds to the units that later periods give back.
    """

    fitted: Fitted
    slopes: Slopes
    draws: Slopes
    following: Following
    borrowed: float
    verdict: Verdict


def fit_response(fitted: Fitted, expected: Expected) -> Response:
    model = ResponseModel(fitted, expected)
    panel, fit = model.panel, model.fit
    leverage, trust = np.zeros((2, len(panel.series)), np.float32)
    for done in range(_MOST_ROUNDS):
        pace, before = 1.0 if done < _WHOLE_STEPS else 0.6, fit.parameters[:, SIZE]
        model.settle_bias()
        parts = linearised(panel, fit, model.firmness(), leverage, trust)
        posterior = model.solved(parts)
        model.move_to(posterior, parts, pace)
        settle_noise(panel, fit, parts, pace, TOLL)
        if done and np.mean(np.abs(fit.parameters[:, SIZE] - before) / (before + 1)) < _SETTLED * pace:
            break
    draws = model.draws(posterior)
    drawn = np.stack([*draws.shape, draws.substitution], axis=-1)
    drawn -= drawn.mean(axis=0)
    places = np.ix_(np.arange(len(fit.parameters)), *np.array([[SIZE, BEND, -1]] * 2))
    fit.covariance = np.zeros((len(fit.parameters), *[fit.parameters.shape[1] + 1] * 2))
    fit.covariance[places] = drawn.transpose(1, 2, 0) @ drawn.transpose(1, 0, 2) / len(drawn)

    remembered = max(posterior.verdict.shared.estimate(**dict.fromkeys(MEMORIES, 1.0))[0], 0.0)
    scales = np.concatenate([fitted.control_scales, np.ones(len(model.influences))])
    return Response(
        dataclasses.replace(fitted, panel=panel, fit=fit, control_scales=scales),
        Slopes(fit.shape, fit.substitution, model.following.share * model.pull(fit.parameters[..., None])[0]),
        draws,
        model.following,
        remembered / (remembered + float(np.median(fit.shape[0]))),
        posterior.verdict,
    )
