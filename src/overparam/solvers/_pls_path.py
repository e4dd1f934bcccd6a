"""Partial least squares with one target, for every number of components at once."""

import numpy as np

from overparam._rounding import Rounding
from overparam._typing import Array
from overparam.threat import lp_norm

_EXHAUSTED = 1e-12
"""A column whose correlation with the residual is below this has only rounding to add."""


def pls_path(X: Array, y: Array, counts: Array, rounding: Rounding | None = None) -> Array:
    """Return the coefficients, of shape (len(counts), n_features), for centred ``X`` and ``y``.

    Orthogonalising each new direction against the earlier ones gives the fits of NIPALS without
    deflating ``X``. Components beyond the rank add nothing. ``rounding`` is that of the table
    before it was centred, in the units of ``X``.
    """
    most = int(counts.max())
    scores, directions = np.zeros((most, len(X))), np.zeros((most, X.shape[1]))
    path = np.zeros((most + 1, X.shape[1]))
    residual = y.copy()
    rounding = rounding or Rounding.of(X, False)
    floors = _EXHAUSTED * lp_norm(X.T, 2) * np.linalg.norm(y)
    for index in range(most):
        direction = residual @ X
        # What rounding leaves of a long column's correlation could outweigh a short column's.
        direction[np.abs(direction) <= floors] = 0
        score = X @ direction
        for _ in range(2):
            overlap = scores[:index] @ score
            score -= overlap @ scores[:index]
            direction -= overlap @ directions[:index]
        length = float(lp_norm(score, 2))
        if rounding.hides(direction, length, len(X)):
            path[index + 1 :] = path[index]
            break
        scores[index], directions[index] = score / length, direction / length
        loading = scores[index] @ residual
        residual -= loading * scores[index]
        path[index + 1] = path[index] + loading * directions[index]
    return path[counts.astype(np.intp)]
