"""A single test set: drawn from the table, given by the user, or the end of a record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from overparam._options import by_interface, option
from overparam._typing import Array, Indices, MatrixLike
from overparam._validation import as_regression_data, check_number, column_names
from overparam.splits._folds import Dependence, Fold, nothing_to_train_on


@dataclass(frozen=True, eq=False)
class HoldOut:
    """Training and test rows for each repeat of an experiment.

    Attributes
    ----------
    bundles : ndarray of int
        The labels of the rows that stay together.
    fixed : Fold or None
        The two sides, unless each repeat draws its own: a given test set, or the latest rows.
    n_train : int
        The number of training rows in every repeat.
    in_time : bool
        Whether the rows depend on their neighbours.
    codes : ndarray of int or None
        Each row's class, if random splits share the classes out evenly.
    """

    bundles: Indices
    fixed: Fold | None
    n_train: int
    in_time: bool
    codes: Indices | None = None

    @classmethod
    def of(
        cls,
        X: MatrixLike,
        y: Array | None,
        test_size: float,
        groups: MatrixLike | None = None,
        times: MatrixLike | None = None,
        codes: Indices | None = None,
    ) -> Self:
        """Hold out a share of the rows: at random, or the latest if they depend on neighbours.

        Without ``y``, rows are taken to be independent of their neighbours. With ``codes``, the
        rows have those classes.
        """
        if not 0 < check_number(test_size, "test_size", high=1) < 1:
            raise ValueError(
                f"{option('test_size', test_size)} leaves one side empty; use a share such as 0.2."
            )
        rows = Dependence(X, y, groups, times, stratify=y is not None and codes is not None)
        n_rows = len(rows.bundles)
        if rows.reach and len((fold := _latest(rows, test_size)).train) >= 2 and len(fold.test):
            return cls(rows.joined, fold, len(fold.train), True)
        bundles = rows.joined
        # Whichever bundle comes last must fit into the test set whole.
        n_test = max(math.ceil(round(test_size * n_rows, 9)), int(np.bincount(bundles).max()))
        if n_rows - n_test < 2:
            raise ValueError(
                f"{n_rows} rows, with duplicates and groups kept together, leave fewer than 2 "
                "for training; give more distinct rows, or a separate test set."
            )
        return cls(bundles, None, n_rows - n_test, False, codes)

    @classmethod
    def given(
        cls, X: MatrixLike, n_test: int, groups: MatrixLike | None = None, y: Array | None = None
    ) -> Self:
        """Test on the last ``n_test`` rows, and train on the others that `purge` keeps."""
        rows = Dependence(X, y, groups)
        fold = _last_rows(rows, n_test)
        return cls(rows.joined, fold, len(fold.train), bool(rows.reach))

    def draw(self, rng: np.random.Generator, n_samples: int) -> Fold:
        """Return ``n_samples`` training rows in random order, and the test rows."""
        if self.fixed is not None:
            train, test = self.fixed
            return Fold(train[rng.permutation(len(train))[:n_samples]], test)
        turns = rng.permutation(self.bundles.max() + 1)
        if self.codes is not None:
            turns = _interleaved(
                turns, self.codes[np.unique(self.bundles, return_index=True)[1]], rng
            )
        turns = turns[self.bundles]
        rows = rng.permutation(len(turns))
        train = rows[np.argsort(turns[rows], kind="stable")][: self.n_train]
        # What is left of a bundle that the count cuts in two is used on neither side.
        test = np.flatnonzero(turns > turns[train[-1]])
        return Fold((rng.permutation(train) if self.codes is None else train)[:n_samples], test)


def _interleaved(turns: Indices, codes: Indices, rng: np.random.Generator) -> Indices:
    """Reorder random turns so that every stretch of them holds each class in proportion."""
    places = np.empty(len(turns))
    for code in np.unique(codes):
        ranks = turns[codes == code].argsort().argsort()
        places[codes == code] = (ranks + rng.random()) / len(ranks)
    return places.argsort().argsort()


def _latest(rows: Dependence, share: float) -> Fold:
    if rows.groups_overlap:
        # This share of the groups, in this share of the time, gives the sides the ratio asked for.
        share = 1 / (1 + math.sqrt(1 / share - 1))
    start = max(1, rows.count - math.ceil(round(share * rows.count, 9)))
    if rows.groups_overlap:
        return rows.later_rows(start, rows.count, 1 - share)
    return rows.later_stretch(start, rows.count)


def purge(X: MatrixLike, n_test: int, groups: MatrixLike | None = None) -> Indices:
    """Return the training rows that have no twin and no group mate in a given test set.

    ``X`` and ``groups`` hold the training rows, and then the ``n_test`` test rows.
    """
    return _last_rows(Dependence(X, None, groups), n_test).train


def _last_rows(rows: Dependence, n_test: int) -> Fold:
    train, test = np.split(np.arange(len(rows.bundles)), [-n_test])
    if not len(train := rows.purged(train, test)):
        raise nothing_to_train_on("The table", "leave out test=")
    return Fold(train, test)


def check_test_set(test: Any, X: MatrixLike, y: MatrixLike) -> tuple[Array, Array]:
    """Return ``test=(X_test, y_test)`` as arrays, if it has the columns of the user's X and y."""
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise ValueError("test must be a pair; use test=(X_test, y_test).")
    arrays = as_regression_data(*test, suffix="_test")
    for name, ours, theirs, array in zip("Xy", (X, y), test, arrays, strict=True):
        width, test_width = (math.prod(np.shape(each)[1:]) for each in (ours, array))
        if width != test_width:
            raise ValueError(
                f"{name} has {width} columns but {name}_test has {test_width}; "
                "give both the same columns."
            )
        if (names := column_names(ours)) and column_names(theirs) not in (None, names):
            raise ValueError(
                f"{name} and {name}_test have other column names, or another order; "
                f"use {name}_test[{name}.columns]."
            )
    return arrays


def cut_records(lengths: Sequence[int], test_size: float, shortest: int) -> list[int]:
    """Return how many of each record's samples train; the later ones test.

    Each part has at least ``shortest`` samples. Records too short to cut go to one side whole,
    the earliest to training.
    """
    share = check_number(test_size, "test_size", high=1)
    sizes = np.array(lengths)
    cuts = np.rint(sizes * (1 - share)).astype(int)
    whole = np.flatnonzero(np.minimum(cuts, sizes - cuts) < shortest)
    trained = np.r_[0, sizes[whole].cumsum()]
    misses = np.abs(trained - (1 - share) * trained[-1])
    if len(whole) == len(sizes):
        if len(sizes) == 1 or share in (0, 1):
            raise ValueError(
                f"A test share of {share:g} cuts a record into {cuts[0]} and {sizes[0] - cuts[0]} "
                f"samples, but each part needs more than the longest lag, {shortest - 1}; "
                f"change {by_interface('test_size', '--test-size')} or the lags."
            )
        misses[[0, -1]] = np.inf
    cuts[whole] = np.where(np.arange(len(whole)) < misses.argmin(), sizes[whole], 0)
    return [int(cut) for cut in cuts]
