"""Scoring nonlinear fits under attacks on their raw input."""

from collections.abc import Mapping, Sequence

import numpy as np

from overparam._typing import Array, Estimator
from overparam.attacks import NonlinearAttack, Predictor, bracket_features, lipschitz_bounds
from overparam.losses import SQUARED_ERROR, Interval
from overparam.solvers import Size
from overparam.sources import FeaturesDraw, Fit, ForestsDraw, Score
from overparam.threat import Threat


def score_random_features(
    draw: FeaturesDraw, fits: Mapping[Size, Fit], threats: Sequence[Threat]
) -> list[list[Score]]:
    """Return each fit's bracket under each threat, with the bracket of its Lipschitz constant."""
    X, Y = draw.rows.X_test, draw.rows.y_test.T
    largest = draw.features(max(size.n_features for size in fits))
    scores = []
    for (size, fit), residuals in zip(fits.items(), draw.residuals(fits), strict=True):
        features = largest[: size.n_features]
        amplitudes = fit.coef * features.scale
        lower, upper = np.mean([lipschitz_bounds(features, a, X) for a in amplitudes], axis=0)
        extra = draw.limit(size) | {"lipschitz_lower": lower, "lipschitz_upper": upper}
        row = []
        for threat in threats:
            intervals = [
                bracket_features(features, a, X, threat, intercept=intercept, y=y)
                for a, intercept, y in zip(amplitudes, fit.intercept, Y, strict=True)
            ]
            row.append(_score(intervals, Y, residuals, extra))
        scores.append(row)
    return scores


def score_forests(
    draw: ForestsDraw, fits: Mapping[Size, Fit], threats: Sequence[Threat]
) -> list[list[Score]]:
    """Return the risk that a search attains against each forest; nothing bounds it from above."""
    X, Y = draw.rows.X_test, draw.rows.y_test.T
    scores: dict[Estimator, list[Score]] = {}
    for forest in dict.fromkeys(draw.forest(size) for size in fits):
        predictor = Predictor(forest, X)
        residuals = Y - predictor.prediction.T
        extra = {"trees": float(len(forest.estimators_))}
        scores[forest] = [
            _score(_search(predictor, threat, draw.rows.model_seed), Y, residuals, extra)
            for threat in threats
        ]
    return [scores[draw.forest(size)] for size in fits]


def _search(predictor: Predictor, threat: Threat, seed: int) -> list[Interval]:
    attack, intervals = NonlinearAttack(predictor, threat, None, seed), []
    for target, clean in enumerate(predictor.prediction.T):
        changes, limits = attack.run(threat.radius, target)
        lowest, highest = (predictor(predictor.X + change)[:, target] for change in changes)
        intervals.append(Interval(lowest, highest, clean - limits[0], clean + limits[1]))
    return intervals


def _score(
    intervals: Sequence[Interval], Y: Array, residuals: Array, extra: dict[str, float]
) -> Score:
    """Average over the targets; the shift is the mean over the rows of the largest one found."""
    risk = float(np.mean(residuals**2))
    risks, shifts = [], []
    for interval, y, residual in zip(intervals, Y, residuals, strict=True):
        risks.append(SQUARED_ERROR.risks(interval, y))
        shifts.append(SQUARED_ERROR.worst_error(interval, y - residual))
    # The clean risk comes from other sums, whose rounding must not turn the order around.
    attained, bound = np.maximum(np.mean(risks, axis=0), risk)
    return Score(risk, attained, bound, float(np.mean(shifts)), extra)
