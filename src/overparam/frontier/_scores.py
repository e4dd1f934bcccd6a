"""The worst cases of a path's models, within the threat's bounds."""

import numpy as np

from overparam._typing import Array, Indices
from overparam.estimators import mean_squares, path_risks
from overparam.threat import Region, Threat


def bracketed_risks(
    models: tuple[Array, Array],
    X: Array,
    y: Array,
    threat: Threat,
    weights: Array | None = None,
    unit: float = 1.0,
    *,
    work: float,
) -> Array:
    """Return the clean risks, limits on the worst-case ones, and those attained; (3, n_models).

    `path_risks` is quick enough for tuning, but its limits can be several times the worst case
    where bounds cut a round ball or a basis. ``work`` is each model's, as in `Region.solve`.
    """
    if not threat.is_bounded or threat.is_zero:
        return path_risks(models, X, y, threat, weights, unit)[[0, 1, 1]]
    coefs, intercepts = models
    region = Region(threat.balls(X.shape[1]), X, threat.lower, threat.upper, None)
    errors = X @ coefs.T + intercepts - y[:, None]
    fall, rise = region.shift_limits(coefs)
    ends = fall - errors, rise + errors
    upper, other = np.maximum(*ends), np.minimum(*ends)
    attained = upper.copy()
    low, high = region.raw_box
    is_cut = ((low > -region.widths) | (high < region.widths)).any(axis=1)
    is_box = region.is_separable and all(b.p == np.inf and not b.max_features for b in region.balls)

    def push(model: int, rows: Indices, signs: Array) -> tuple[Array, Array]:
        """Return the attained error and its limit, when the predictions move by these signs."""
        slopes, start = signs[:, None] * coefs[model], signs * errors[rows, model]
        z, bound, is_exact = region.solve(slopes, rows, work / 2)
        shift = np.einsum("ij,ij->i", slopes, region.raw_change(z))
        return start + shift, start + np.where(is_exact, shift, bound)

    for model in range(len(coefs)) if is_cut.any() and not is_box else ():
        rows = np.flatnonzero(is_cut)
        signs = np.where(ends[1][rows, model] >= ends[0][rows, model], 1.0, -1.0)
        attained[rows, model], upper[rows, model] = push(model, rows, signs)
        # The other side matters only where its limit passes what the first attains.
        if (is_open := other[rows, model] > attained[rows, model]).any():
            rows = rows[is_open]
            found = push(model, rows, -signs[is_open])
            for worst, second in zip((attained, upper), found, strict=True):
                worst[rows, model] = np.maximum(worst[rows, model], second)
    return mean_squares(np.array([errors, upper, attained]), weights, unit)
