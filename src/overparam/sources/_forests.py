"""Random forests that grow first by leaves and then by trees."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from overparam._arrays import power_of_two
from overparam._rounding import column_spread
from overparam._typing import Array, Estimator, MatrixLike
from overparam._validation import check_number
from overparam.solvers import Size
from overparam.sources._base import Draw, Fit, Source
from overparam.sources._rows import Rows, draw_rows
from overparam.sources._split import SplitTable
from overparam.threat import Threat

_BYTES_PER_LEAF = 200
_SINGLE = np.finfo(np.float32)
_ONLY_TREES = "Forests fit their own trees; leave estimator out, or use RandomFeatures."


class Forests(Source):
    """Random forests of growing size, after Belkin, Hsu, Ma and Mandal (2019).

    A sweep's ``n_features`` is the budget of leaves. Up to the number of training rows it grows
    one tree, which then interpolates; beyond that it buys ``n_features // n_samples`` such trees.
    Every tree sees all the rows. Attacks come from a search, so their risks are lower bounds.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_inputs)
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
    test : (X_test, y_test), optional
        Fixed test rows. By default each repeat makes a fresh split, in which equal rows stay on
        one side.
    max_features : float, default=1/3
        The share of the columns that each split chooses from. It is what makes the trees differ.
    test_size : float, default=0.2
        The share of rows that a random split holds out.
    groups : array-like of shape (n_rows,), optional
        Rows with the same label stay on one side too.
    """

    fit_intercept = False

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        test: tuple[MatrixLike, MatrixLike] | None = None,
        *,
        max_features: float = 1 / 3,
        test_size: float = 0.2,
        groups: MatrixLike | None = None,
    ) -> None:
        self.column_share = check_number(max_features, "max_features", low=1e-9, high=1)
        self.table = SplitTable(X, y, test, test_size, groups)
        _check_single_precision(self.table)

    @property
    def max_samples(self) -> int:
        return self.table.n_train

    def default_threat(self) -> Threat:
        return Threat.relative(self.table.X)

    def prepare(self, threat: Threat, n_features: int) -> Threat:
        return threat.for_features(self.table.X.shape[1], self.table.names)

    def draw(self, sizes: Sequence[Size], seed: np.random.SeedSequence) -> "ForestsDraw":
        return ForestsDraw(sizes, draw_rows(self.table, seed), self.column_share)

    def describe(self) -> dict[str, Any]:
        return {"kind": "Forests", "max_features": self.column_share, **self.table.describe()}

    def working_memory(self, largest: Size) -> float:
        return 2.0 * self.table.X.nbytes + _BYTES_PER_LEAF * largest.n_features


class ForestsDraw(Draw):
    """One split and one sequence of trees. A fit's coefficients are the values of its leaves."""

    def __init__(self, sizes: Sequence[Size], rows: Rows, column_share: float) -> None:
        self.sizes, self.rows, self._column_share = sizes, rows, column_share
        self._forests: dict[tuple[int, int, int], Estimator] = {}

    def forest(self, size: Size) -> Estimator:
        """Return the fitted forest of a size; sizes with the same trees share one."""
        n, budget = size
        shape = n, min(budget, n), max(budget // n, 1)
        if shape not in self._forests:
            self._forests[shape] = self._grow(*shape)
        return self._forests[shape]

    def fit_min_norm(self, alpha: float, fit_intercept: bool) -> Iterator[Fit]:
        if alpha or fit_intercept:
            raise ValueError(_ONLY_TREES)
        for size in self.sizes:
            X, y = self.rows.training(size.n_samples)
            forest = self.forest(size)
            trees = [member.tree_ for member in forest.estimators_]
            leaves = np.vstack([tree.value[tree.children_left < 0, :, 0] for tree in trees])
            train_risk = float(np.mean((forest.predict(X).reshape(y.shape) - y) ** 2))
            yield Fit(leaves.T / len(trees), np.zeros(y.shape[1]), train_risk, math.nan)

    def training_set(self, size: Size) -> tuple[Array, Array]:
        raise ValueError(_ONLY_TREES)

    def _grow(self, n_samples: int, leaves: int, trees: int) -> Estimator:
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(
            n_estimators=trees,
            max_leaf_nodes=max(leaves, 2),
            # scikit-learn asks for at least two leaves, so one is had by forbidding the split.
            min_samples_split=2 if leaves > 1 else n_samples + 1,
            max_features=self._column_share,
            bootstrap=False,
            random_state=self.rows.model_seed,
        )
        X, y = self.rows.training(n_samples)
        # scikit-learn's trees overlook differences below fixed limits, so they grow on data of
        # unit size and are then put back into the user's units. Powers of two make that exact.
        x_units = 2 * power_of_two(column_spread(X))
        y_unit = 2 * power_of_two(column_spread(y).max())
        y_mean = y.mean(axis=0)
        targets = (y - y_mean) / y_unit
        forest.fit(X / x_units, targets[:, 0] if y.shape[1] == 1 else targets)
        for tree in (member.tree_ for member in forest.estimators_):
            splits = tree.children_left >= 0
            tree.threshold[splits] *= x_units[tree.feature[splits]]
            tree.value[:] = tree.value * y_unit + y_mean[:, None]
            tree.impurity[:] *= y_unit**2
        return forest


def _check_single_precision(table: SplitTable) -> None:
    """Refuse columns that the trees, which read their input as float32, could not resolve."""
    spread, largest = column_spread(table.X), np.abs(table.X).max(axis=0)
    resolution = np.maximum(_SINGLE.eps * largest, _SINGLE.smallest_subnormal)
    lost = (largest > _SINGLE.max) | ((spread > 0) & (resolution > spread / 100))
    if lost.any():
        column = int(lost.argmax())
        raise ValueError(
            f"Column {table.names[column] if table.names else column!r} varies by "
            f"{spread[column]:.3g} at a size of {largest[column]:.3g}, which trees cannot resolve "
            "in single precision; subtract its mean and divide by its deviation."
        )
