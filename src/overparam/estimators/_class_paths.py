"""Paths of linear classifiers, and their cross-validation by clean and worst-case error.

The models of a path have coefficients of shape (n_settings, n_scores, n_features).
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from overparam._typing import Array, Indices
from overparam.estimators._classifier import untied
from overparam.estimators._paths import Models, ThreatFold, pool_folds
from overparam.losses import MISCLASSIFICATION, TIED_RISK, margins
from overparam.solvers.logistic import LabelledSet, softplus
from overparam.splits import Fold
from overparam.threat import Threat

_TIED_LOSS = 1e-6
"""Losses this close differ by the solver's tolerance, as those of one largest margin do."""

ClassPath = Callable[[tuple[Array, Indices, Array | None], Threat], Models]
"""Fits all of its models to rows, codes and weights, given the part of the threat it may see."""


def by_setting(scores: Sequence[Models]) -> Models:
    """Return the models of a path, given the path of each score."""
    coefs, intercepts = (np.stack(part, axis=1) for part in zip(*scores, strict=True))
    return coefs, untied(coefs, intercepts)


def cross_validate_classes(
    data: LabelledSet,
    path: ClassPath,
    threat: Threat,
    folds: Sequence[Fold],
    n_jobs: int | None = None,
) -> tuple[Array, Indices]:
    """Return the held-out error rates, clean and in the worst case, and the best settings.

    Error rates often tie. Among the least, the best have the least worst-case logistic loss, which
    also sees by how much each row is right or wrong.
    """
    weights = np.ones(len(data.X)) if data.weights is None else data.weights
    counted = weights * data.class_weights[data.codes]
    shared = data.X, data.codes, weights, counted, path
    (risks,) = pool_folds(_fold_risks, shared, threat, data.X, counted, folds, n_jobs)
    _, worst, losses = risks
    losses = np.where(worst <= worst.min() * (1 + TIED_RISK), losses, np.inf)
    return risks[:2], np.flatnonzero(losses <= losses.min() * (1 + _TIED_LOSS))


def _fold_risks(shared: tuple[Any, ...], piece: ThreatFold) -> list[Array]:
    X, codes, weights, counted, path = shared
    (train, test), (seen, unseen) = piece
    coefs, intercepts = path((X[train], codes[train], weights[train]), seen)
    scores = np.einsum("im,skm->sik", X[test], coefs, optimize=True) + intercepts[:, None]
    clean = np.array([margins(each, codes[test]) for each in scores])
    worst = _worst_margins(coefs, scores, X[test], codes[test], unseen)
    losses = [*(MISCLASSIFICATION.of_error(-each) for each in (clean, worst)), softplus(-worst)]
    return [np.array(losses) @ counted[test] / (counted[test].sum() or 1.0)]


def _worst_margins(coefs: Array, scores: Array, X: Array, codes: Indices, threat: Threat) -> Array:
    """Return for each model and row the least lead of the row's class under the threat."""
    if coefs.shape[1] == 1:
        coefs = np.concatenate([np.zeros_like(coefs), coefs], axis=1)
        scores = np.concatenate([np.zeros_like(scores), scores], axis=2)
    worst = np.full(scores.shape[:2], np.inf)
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        for rival in np.delete(np.arange(coefs.shape[1]), code):
            fall = threat.shift_limits(coefs[:, code] - coefs[:, rival], X[rows])[0].T
            leads = scores[:, rows, code] - scores[:, rows, rival]
            worst[:, rows] = np.minimum(worst[:, rows], leads - fall)
    return worst
