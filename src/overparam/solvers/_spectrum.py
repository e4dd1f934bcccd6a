"""The singular values and vectors of a design, from which every ridge penalty follows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from overparam._arrays import EPS
from overparam._threads import single_threaded_blas
from overparam._typing import Array
from overparam.solvers._factors import rank_cutoff, svd
from overparam.threat import lp_norm

# The eigenvectors of a Gram matrix err by about eps over its least relative eigenvalue. Leverages
# of tall data are then subtracted from 1, so they need more digits.
_LEAST_EIGENVALUE_WIDE, _LEAST_EIGENVALUE_TALL = 1e-6, 1e-4
_THREADED_SIZE = 1000


@dataclass(frozen=True, eq=False)
class Spectrum:
    """``X = unit * (left * values) @ mix @ rows`` at its numerical rank.

    ``mix @ rows`` are the right singular vectors. For wide data ``rows`` is ``X`` itself, which
    saves a product with it; otherwise ``mix`` is None.
    """

    left: Array
    values: Array
    unit: float
    mix: Array | None
    rows: Array

    def relative_penalty(self, alpha: float) -> float:
        """Return ``alpha`` on the scale of ``values**2``."""
        return min(float(alpha) / self.unit / self.unit, 1e100)

    def gains(self, alpha: float) -> Array:
        """Return the factors that turn ``y @ left`` into coordinates of the ridge coefficients."""
        return self.values / (self.values**2 + self.relative_penalty(alpha)) / self.unit

    def coef(self, coordinates: Array, rows: Array | None = None) -> Array:
        """Return the vectors with these coordinates, or their image under a map of ``rows``."""
        weights = coordinates if self.mix is None else coordinates @ self.mix
        return weights @ (self.rows if rows is None else rows)

    def ridge_path(self, y: Array, alphas: Array) -> Array:
        """Return the ridge coefficients for each penalty, as rows."""
        return self.coef(y @ self.left * np.array([self.gains(alpha) for alpha in alphas]))

    def penalties(self, count: int) -> Array:
        """Return 0, then penalties from where the fit starts to change until little is left."""
        least = max(self.values.min(initial=1.0) ** 2 / 100, 1e-14)
        unit = min(max(self.unit, 1e-154), 1e152)
        return np.append(0.0, np.geomspace(least, 1e3, count - 1) * unit**2)


def centred(values: Array, shares: Array) -> tuple[Array, Array]:
    """Return a centred copy and the weighted mean; a second pass removes the first's rounding."""
    # Measuring from one row instead would cost every row digits if that row is an outlier.
    mean = shares @ values
    deviations = values - mean
    deviations -= shares @ deviations
    return deviations, mean


def decompose(X: Array, is_centred: bool, offsets: Array | None = None) -> Spectrum:
    """Decompose through the smaller Gram matrix where that is accurate, else by the SVD.

    ``offsets`` is the length of what centring took from each column; its rounding error stayed.
    """
    if spectrum := _from_gram(X, is_centred):
        return spectrum
    n, m = X.shape
    # The triangle of a QR factorisation has the same left vectors, for a fraction of the work.
    is_wide = m >= 2 * n
    with single_threaded_blas(when=min(n, m) < _THREADED_SIZE):
        square = np.triu(lapack.dgeqrt(min(32, n), X.T)[0][:n]).T if is_wide else X
        left, values, right = svd(square)
    kept = (values > rank_cutoff((n, m)) * values[0]) & (np.arange(len(values)) < n - is_centred)
    if offsets is not None and m < n:
        kept &= values > lp_norm(right * (EPS * offsets * X.any(axis=0)), 2)
    unit, left, values = float(values[0]) or 1.0, left[:, kept], values[kept]
    if is_wide:
        return Spectrum(left, values / unit, unit, (left / values).T, X)
    return Spectrum(left, values / unit, unit, None, right[kept])


def _from_gram(X: Array, is_centred: bool) -> Spectrum | None:
    is_wide = len(X) <= X.shape[1]
    with np.errstate(over="ignore", invalid="ignore"):
        gram = X @ X.T if is_wide else X.T @ X
        if not 1e-200 < gram.trace() < 1e200:
            return None
    try:
        squares, vectors = np.linalg.eigh(gram)
    except np.linalg.LinAlgError:
        return None
    if is_wide and is_centred:
        squares, vectors = squares[1:], vectors[:, 1:]
    if squares[0] < squares[-1] * (_LEAST_EIGENVALUE_WIDE if is_wide else _LEAST_EIGENVALUE_TALL):
        return None
    values = np.sqrt(squares)
    unit, inverse = float(values[-1]), vectors / values
    if is_wide:
        return Spectrum(vectors, values / unit, unit, inverse.T, X)
    return Spectrum(X @ inverse, values / unit, unit, None, vectors.T)
