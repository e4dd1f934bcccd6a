"""A user's table as training and test rows."""

import math
from typing import Any

import numpy as np

from overparam._digest import digest
from overparam._typing import Indices, MatrixLike
from overparam._validation import as_regression_data, check_number, column_names
from overparam.splits import label_duplicates


class SplitTable:
    """All the rows of a table and of its optional test set, and a split of them for each repeat.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
    y : ndarray of shape (n_rows, n_targets)
    names : tuple of str or None
    twins : ndarray of shape (n_rows,)
        Labels that are equal where the rows of ``X`` are.
    n_train : int
        The number of training rows in every split.
    """

    def __init__(
        self,
        X: MatrixLike,
        y: MatrixLike,
        test: tuple[MatrixLike, MatrixLike] | None = None,
        test_size: float = 0.2,
        groups: MatrixLike | None = None,
    ) -> None:
        self.names = column_names(X)
        self.X, targets = as_regression_data(X, y)
        self.y = targets.reshape(len(targets), -1)
        self._labels: Indices | None = None
        if test is None:
            self.twins = label_duplicates(self.X)
            self._labels = label_duplicates(self.twins, groups)
            self.n_train = _training_count(self._labels, test_size)
        elif groups is not None:
            raise ValueError("groups shape a random split, but a test set was given; drop one.")
        else:
            self.n_train = len(self.X)
            self._append(test, column_names(y))
            self.twins = label_duplicates(self.X)

    def split(self, rng: np.random.Generator, n_samples: int) -> tuple[Indices, Indices]:
        """Return ``n_samples`` training rows in random order, and the test rows.

        Duplicates, and rows of one group, never lie on both sides.
        """
        if self._labels is None:
            return rng.permutation(self.n_train)[:n_samples], np.arange(self.n_train, len(self.X))
        turns = rng.permutation(self._labels.max() + 1)[self._labels]
        rows = rng.permutation(len(turns))
        rows = rows[np.argsort(turns[rows], kind="stable")]
        train = rows[: self.n_train]
        # What is left of a group that the count cuts in two is used on neither side.
        return rng.permutation(train)[:n_samples], np.flatnonzero(turns > turns[train[-1]])

    def describe(self) -> dict[str, Any]:
        """Return the shape and a digest as JSON values."""
        labels = [] if self._labels is None else [self._labels.astype(np.float64)]
        return {
            "rows": len(self.X),
            "columns": self.X.shape[1],
            "training_rows": self.n_train,
            "split": "given" if self._labels is None else "random",
            "digest": digest(self.X.T, self.y, *labels),
        }

    def _append(
        self, test: tuple[MatrixLike, MatrixLike], target_names: tuple[str, ...] | None
    ) -> None:
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise ValueError("test must be a pair; use test=(X_test, y_test).")
        X, y = as_regression_data(*test, suffix="_test")
        y = y.reshape(len(y), -1)
        for name, ours, theirs in (("X", self.X, X), ("y", self.y, y)):
            if ours.shape[1] != theirs.shape[1]:
                raise ValueError(
                    f"{name} has {ours.shape[1]} columns but {name}_test has {theirs.shape[1]}; "
                    "give both the same columns."
                )
        for name, labels, part in zip("Xy", (self.names, target_names), test, strict=True):
            if labels and column_names(part) not in (None, labels):
                raise ValueError(
                    f"{name} and {name}_test have other column names, or another order; "
                    f"use {name}_test[{name}.columns]."
                )
        self.X, self.y = np.vstack([self.X, X]), np.vstack([self.y, y])


def _training_count(labels: Indices, test_size: float) -> int:
    if not 0 < check_number(test_size, "test_size", high=1) < 1:
        raise ValueError(f"test_size={test_size} leaves one side empty; use a share such as 0.2.")
    # Whichever group comes last must fit into the test set whole.
    n_test = max(math.ceil(round(test_size * len(labels), 9)), int(np.bincount(labels).max()))
    if len(labels) - n_test < 2:
        raise ValueError(
            f"{len(labels)} rows, with duplicates and groups kept together, leave fewer than 2 "
            "for training; give more distinct rows, or a separate test set."
        )
    return len(labels) - n_test
