"""More and more random features of a table's rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from overparam._typing import Array, Indices, MatrixLike
from overparam._validation import check_choice
from overparam.features import KINDS, FeatureMap, check_gamma, draw_features
from overparam.solvers import Size, predict_with_kernel, solve_nested
from overparam.sources._base import Draw, Fit, Score, Source
from overparam.sources._exact_scores import exact_scores
from overparam.sources._rows import Rows, draw_rows
from overparam.sources._split import SplitTable
from overparam.splits import label_duplicates
from overparam.threat import Threat

_KERNEL_ROWS = 4000
"""The kernel limit is left out with more rows than this and than features; it would cost most."""


class RandomFeatures(Source):
    """Regression problems on random features of a table, nested across sizes.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_inputs)
        Used in the units given. All columns share one bandwidth, so scale them if units differ.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
    kind : {"fourier", "relu", "rbf"}, default="fourier"
        The family of features, as in `RandomFeaturesRegressor`.
    gamma : float or "scale", default="scale"
        The inverse squared bandwidth. ``"scale"`` is one over the sum of the columns' variances
        in each repeat's training rows.
    test : (X_test, y_test), optional
        Fixed test rows. By default each repeat makes a fresh split, in which equal rows stay on
        one side.
    attack : {"input", "features"}, default="input"
        What a threat changes. An attack on the input is bracketed; one on the features is exact.
    test_size : float, default=0.2
        The share of rows that such a split holds out.
    groups : array-like of shape (n_rows,), optional
        Rows with the same label stay on one side too.
    """

    fit_intercept = True

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        kind: str = "fourier",
        gamma: float | str = "scale",
        test: tuple[MatrixLike, MatrixLike] | None = None,
        *,
        attack: str = "input",
        test_size: float = 0.2,
        groups: MatrixLike | None = None,
    ) -> None:
        self.kind = check_choice(kind, "kind", KINDS)
        self.gamma = check_gamma(gamma)
        self.attack = check_choice(attack, "attack", ("input", "features"))
        self.table = SplitTable(X, y, test, test_size, groups)

    @property
    def max_samples(self) -> int:
        return self.table.n_train

    def default_threat(self) -> Threat:
        return Threat.relative(self.table.X) if self.attack == "input" else Threat()

    def prepare(self, threat: Threat, n_features: int) -> Threat:
        if self.attack == "input":
            return threat.for_features(self.table.X.shape[1], self.table.names)
        if threat.feature_names is not None and threat.feature_names == self.table.names:
            raise ValueError("The threat is written for the columns of X; use attack='input'.")
        if (threat.n_features or n_features) < n_features:
            raise ValueError(
                f"The threat covers {threat.n_features} features but the sweep reaches "
                f"{n_features}; use attack='input' for a threat on the columns of X."
            )
        return threat.for_features(threat.n_features or n_features)

    def draw(self, sizes: Sequence[Size], seed: np.random.SeedSequence) -> "FeaturesDraw":
        return FeaturesDraw(self, sizes, draw_rows(self.table, seed))

    def describe(self) -> dict[str, Any]:
        settings = {"features": self.kind, "gamma": self.gamma, "attack": self.attack}
        return {"kind": "RandomFeatures", **settings, **self.table.describe()}

    def working_memory(self, largest: Size) -> float:
        n_rows, n_inputs = self.table.X.shape
        weights = 2 * largest.n_features * (n_inputs + 2) if self.attack == "input" else 0
        kernel = 3 * largest.n_samples**2 if _affords_kernel(largest) else 0
        return float(8 * (weights + kernel + n_rows * (n_inputs + 1024)))


class FeaturesDraw(Draw):
    """One split and one endless sequence of features, which is made anew on each pass."""

    def __init__(self, source: RandomFeatures, sizes: Sequence[Size], rows: Rows) -> None:
        self.sizes, self.rows, self.attack = sizes, rows, source.attack
        self._family = draw_features(source.kind, rows.X_train, 1, gamma=source.gamma)
        self._kernel_risks: dict[int, float] = {}

    def features(self, n_features: int) -> FeatureMap:
        """Return the whole map of one size."""
        return self._family.redraw(n_features, np.random.default_rng(self.rows.model_seed))

    def fit_min_norm(self, alpha: float, fit_intercept: bool) -> Iterator[Fit]:
        X, y = self.rows.training(self.sizes[-1].n_samples)
        for n in {n for n, _ in self.sizes if _affords_kernel(Size(n, self.sizes[-1].n_features))}:
            limit = predict_with_kernel(
                self._family.kernel, X[:n], y[:n], self.rows.X_test, alpha, fit_intercept
            )
            if limit is not None:
                self._kernel_risks[n] = float(np.mean((limit - self.rows.y_test) ** 2))

        def blocks(rows: Indices, n_features: int) -> Iterator[Array]:
            inputs = X[rows]
            return (piece.units(inputs) for _, piece in self._pieces(n_features, len(rows)))

        scales = {size: self._family.scale_at(size.n_features) for size in self.sizes}
        return iter(solve_nested(blocks, label_duplicates(X), y, scales, alpha, fit_intercept))

    def training_set(self, size: Size) -> tuple[Array, Array]:
        X, y = self.rows.training(size.n_samples)
        return self.features(size.n_features).transform(X), y

    def score_on_features(
        self, fits: Mapping[Size, Fit], threats: Sequence[Threat]
    ) -> list[list[Score]]:
        """Return the exact worst case of each fit under threats to its features."""
        scores = []
        for (size, fit), residuals in zip(fits.items(), self.residuals(fits), strict=True):
            leading = (threat.select(slice(size.n_features)) for threat in threats)
            scores.append(exact_scores(residuals, fit.coef, leading, **self.limit(size)))
        return scores

    def residuals(self, fits: Mapping[Size, Fit]) -> Array:
        """Return the test residuals, (n_fits, n_targets, n_rows), from one pass for all fits."""
        X, y = self.rows.X_test, self.rows.y_test
        counts = np.array([size.n_features for size in fits])
        coefs = [fit.coef for fit in fits.values()]
        sums = np.zeros((len(fits), *y.T.shape))
        for start, piece in self._pieces(int(counts.max()), len(X)):
            reaching = np.flatnonzero(counts > start)
            padded = np.zeros((len(reaching), y.shape[1], piece.n_features))
            for slot, index in zip(padded, reaching, strict=True):
                part = coefs[index][:, start : start + piece.n_features]
                slot[:, : part.shape[1]] = part
            values = piece.combine(X, padded.reshape(-1, piece.n_features))
            sums[reaching] += values.T.reshape(len(reaching), *y.T.shape)
        scales = np.array([self._family.scale_at(count) for count in counts])
        intercepts = np.array([fit.intercept for fit in fits.values()])
        residuals: Array = y.T - intercepts[:, :, None] - scales[:, None, None] * sums
        return residuals

    def limit(self, size: Size) -> dict[str, float]:
        """Return the table's column for the risk at infinite width; NaN where it is not known."""
        return {"kernel_risk": self._kernel_risks.get(size.n_samples, math.nan)}

    def _pieces(self, n_features: int, n_rows: int) -> Iterator[tuple[int, FeatureMap]]:
        rng, width = np.random.default_rng(self.rows.model_seed), self._family.block_width(n_rows)
        for start in range(0, n_features, width):
            yield start, self._family.redraw(min(width, n_features - start), rng)


def _affords_kernel(size: Size) -> bool:
    return size.n_samples <= max(_KERNEL_ROWS, size.n_features)
