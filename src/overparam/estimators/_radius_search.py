"""The grid, the folds and the scores with which training radii are compared."""

import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from overparam._typing import Array, MatrixLike
from overparam._validation import check_count
from overparam.estimators._seeds import as_generator
from overparam.solvers.adversarial import TrainingSet, interpolate
from overparam.splits import Fold, LeakFreeSplit
from overparam.threat import Threat, lp_norm


def radius_grid(targets: Iterable[TrainingSet], threat: Threat, count: int) -> Array:
    """Return falling radii that span the distinct fits to one or more targets."""
    spans = [_useful_span(data, threat) for data in targets if data.zero_radius]
    # If the zero radius is 0, every radius gives the same fit.
    tops, ends = zip(*spans or [(1.0, 1e-3)], strict=True)
    return np.geomspace(max(tops), min(ends), count)


def least_share(data: TrainingSet, threat: Threat) -> float:
    """Return how far below the zero radius a search must go, as a share of it."""
    # Columns in small units enter the fit at radii as far below the others' as their units are.
    sizes = lp_norm(data.problem.X.T, 2)
    floor = max(1e-6 * sizes[sizes > 0].min() / sizes.max(), 1e-12)
    return float(np.clip(threat.radius / 2 / data.zero_radius, floor, 1e-3))


def _useful_span(data: TrainingSet, threat: Threat) -> tuple[float, float]:
    top, problem = data.zero_radius, data.problem
    end = top * least_share(data, threat)
    if problem.X.shape[1] + problem.free.shape[1] >= len(problem.X):
        with warnings.catch_warnings():
            # This fit only places the grid; those on the grid have their own certificates.
            warnings.simplefilter("ignore", ConvergenceWarning)
            exact = interpolate(data)
        if exact is not None:
            end = max(end, min(exact.radius, top / 2))
    return top, end


def weighted_folds(
    cv: Any, X: Array, y: Array, weights: Array, groups: MatrixLike | None, seed: Any
) -> list[Fold]:
    """Return the folds that have weight on both sides; a number of folds means shuffled ones."""
    if isinstance(cv, numbers.Number | None):
        count = check_count(5 if cv is None else cv, "cv", low=2)
        if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
            seed = int(as_generator(seed).integers(2**32))
        cv = KFold(count, shuffle=True, random_state=seed)
    if isinstance(cv, str) or hasattr(cv, "split"):
        splitter = cv if isinstance(cv, LeakFreeSplit) else LeakFreeSplit(cv)
        folds = list(splitter.split(X, y, groups))
    else:
        folds = _listed_folds(cv, len(X))
    folds = [fold for fold in folds if all(weights[side].any() for side in fold)]
    if not folds:
        raise ValueError(
            "No fold has rows of positive weight both to train on and to test on; "
            "give more rows a weight, or use another cv."
        )
    return folds


def _listed_folds(splits: Any, n_samples: int) -> list[Fold]:
    rows = np.arange(n_samples)
    try:
        return [Fold(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits]
    except (TypeError, IndexError) as error:
        raise ValueError(
            f"cv is not valid for {n_samples} rows ({error}); use a number of folds, a splitter, "
            "or pairs of training and test row positions."
        ) from None


def error_sums(
    coefs: Array, intercepts: Array, X: Array, y: Array, weights: Array, threat: Threat
) -> Array:
    """Return the weighted sums of clean and of worst squared errors, of shape (2, n_models)."""
    errors = np.abs(y[:, None] - X @ coefs.T - intercepts)
    sums: Array = weights @ np.square([errors, errors + threat.max_shift(coefs)])
    return sums
