"""The largest shift of every left-out ridge fit, at every penalty."""

import numpy as np

from overparam._arrays import slices
from overparam._threads import single_threaded_blas
from overparam._typing import Array
from overparam.solvers._factors import svd
from overparam.solvers._spectrum import Spectrum
from overparam.threat import Threat, lp_norm

_CACHED_ENTRIES = 2**17
_PRODUCT_ROWS = 256
_ROUNDING = 1e-15


class RankOneShifts:
    """Shifts of the fits whose coordinates are ``(projected - update * left[i]) * gains(alpha)``.

    The gains change smoothly with the penalty, so to rounding those of many penalties are
    combinations of a few. Only those few need the costly product with the data.
    """

    def __init__(self, spectrum: Spectrum, left: Array, alphas: Array, threat: Threat) -> None:
        self._spectrum, self._left, self._threat = spectrum, left, threat
        self._gains = np.array([spectrum.gains(alpha) for alpha in alphas])
        self._ball = threat.ball
        self._rows = threat.pull_back(spectrum.rows)

    def largest(self, projected: Array, updates: Array) -> Array:
        """Return the shifts for ``updates``; both have shape (n_alphas, n_rows)."""
        count, rank = self._gains.shape
        # The Euclidean norm is that of the coordinates, with no product at all.
        is_euclidean = self._threat.is_plain and self._threat.p == 2
        if not is_euclidean and min(count, rank) > 8:
            sizes = lp_norm(self._gains, 2)[:, None]
            with single_threaded_blas():
                loadings, values, modes = svd(self._gains / np.where(sizes > 0, sizes, 1.0))
            kept = np.count_nonzero(values > _ROUNDING * values[0])
            if kept * (rank + 2 * count) < count * rank:
                loadings = sizes * (loadings * values)[:, :kept]
                return self._from_modes(projected, updates, loadings, modes[:kept])
        shifts = np.empty_like(updates)
        step = max(_PRODUCT_ROWS, _CACHED_ENTRIES // self._rows.shape[1])
        for shift, update, gains in zip(shifts, updates, self._gains, strict=True):
            for rows in slices(len(shift), step):
                vectors = (projected - update[rows, None] * self._left[rows]) * gains
                if not is_euclidean:
                    vectors = self._spectrum.coef(vectors, self._rows)
                shift[rows] = self._ball.max_shift(vectors)
        return shifts

    def _from_modes(self, projected: Array, updates: Array, loadings: Array, modes: Array) -> Array:
        full_fits = self._spectrum.coef(projected * self._gains, self._rows)
        shifts = np.empty_like(updates)
        cached = max(1, _CACHED_ENTRIES // full_fits.size)
        for rows in slices(updates.shape[1], max(cached, _PRODUCT_ROWS // len(modes))):
            coordinates = (self._left[rows, None] * modes).reshape(-1, modes.shape[1])
            changes = self._spectrum.coef(coordinates, self._rows)
            changes = changes.reshape(-1, len(modes), changes.shape[1])
            weights = -updates[:, rows].T[..., None] * loadings
            for part in slices(len(changes), cached):
                coefs = weights[part] @ changes[part]
                coefs += full_fits
                shifts[:, rows][:, part] = self._ball.max_shift(coefs).T
        return shifts
