"""Cross-validation folds in which no test row has a twin, or a group mate, in training."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import model_selection

from overparam._memory import require_memory
from overparam._typing import Indices, MatrixLike
from overparam._validation import as_finite_array, check_count
from overparam.splits._equal_rows import label_duplicates

# These treat all rows alike, so they may just as well deal out whole bundles of rows.
_ORDERLESS = (
    model_selection.KFold,
    model_selection.RepeatedKFold,
    model_selection.ShuffleSplit,
    model_selection.LeaveOneOut,
    model_selection.LeavePOut,
)


class Fold(NamedTuple):
    """The rows of one split."""

    train: Indices
    test: Indices


class LeakFreeSplit:
    """Wrap any scikit-learn ``cv`` so that duplicate rows, and groups, are never split.

    A splitter that ignores order deals out whole groups, or else whole sets of duplicates. Any
    other keeps its test rows, and their twins and group mates are taken out of training.
    """

    def __init__(self, cv: Any) -> None:
        self.cv = cv

    def split(self, X: MatrixLike, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield the folds."""
        labels = [twin_labels(X)]
        if groups is not None:
            labels.append(group_labels(groups, len(labels[0])))
        for number, (train, test) in enumerate(self._deal(X, y, groups, labels[-1]), 1):
            for label in labels:
                tested = np.zeros(len(label), dtype=bool)
                tested[label[test]] = True
                train = train[~tested[label[train]]]
            if not (len(train) and len(test)):
                raise ValueError(
                    f"Split {number} has no test rows, or no training rows apart from duplicates "
                    "and group mates of its test rows; test on rows that differ from the others."
                )
            yield Fold(train, test)

    def get_n_splits(self, X: MatrixLike, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return sum(1 for _ in self.split(X, y, groups))

    def __repr__(self) -> str:
        return f"LeakFreeSplit({self.cv!r})"

    def _deal(self, X: MatrixLike, y: Any, groups: Any, bundles: Indices) -> Iterator[Fold]:
        splitter = as_splitter(self.cv)
        rows = np.arange(len(bundles))
        if type(splitter) not in _ORDERLESS:
            options = {"groups": groups} if uses_groups(splitter) else {}
            for train, test in splitter.split(X, y, **options):
                yield Fold(rows[train], rows[test])
            return
        distinct, bundle = np.unique(bundles, return_inverse=True)
        needed = splitter.n_splits if type(splitter) is model_selection.KFold else 2
        if len(distinct) < needed:
            raise ValueError(
                f"Cannot make {needed} folds from n_samples={len(distinct)} "
                f"{'distinct rows' if groups is None else 'groups'}; use fewer folds or more data."
            )
        n_bytes = splitter.get_n_splits(distinct) * rows.nbytes
        require_memory(n_bytes, f"Splitting {len(rows):,} rows", "use fewer folds")
        for sides in splitter.split(distinct):
            yield Fold(*(np.flatnonzero(np.isin(bundle, side)) for side in sides))


def uses_groups(cv: Any) -> bool:
    """Return whether a splitter wants to be told each row's group."""
    if hasattr(cv, "get_metadata_routing"):
        return bool(cv.get_metadata_routing().consumes("split", ["groups"]))
    return hasattr(cv, "split") and not isinstance(cv, str)


def twin_labels(X: MatrixLike) -> Indices:
    """Return a label below ``len(X)`` for each row, shared by rows with equal features."""
    if hasattr(X, "tocsr"):
        rows = X.tocsr(copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        parts = (np.split(part, rows.indptr[1:-1]) for part in (rows.indices, rows.data))
        keys = [
            columns.tobytes() + values.tobytes() for columns, values in zip(*parts, strict=True)
        ]
        return group_labels(np.array(keys, dtype=object), len(keys))
    try:
        return label_duplicates(as_finite_array(X, "X", ndim=2))
    except ValueError:
        if np.ndim(X) != 2:
            raise
    # A pipeline may encode text or fill gaps, so such tables are split too.
    hashes = pd.util.hash_pandas_object(pd.DataFrame(X), index=False)
    return group_labels(hashes, len(hashes))


def group_labels(groups: Any, n_samples: int) -> Indices:
    """Number the groups in order of appearance."""
    if np.shape(groups) != (n_samples,):
        raise ValueError(
            f"groups has shape {np.shape(groups)} for {n_samples} rows; give one label for each."
        )
    labels: Indices = pd.Series(groups).factorize()[0]
    if labels.min() < 0:
        raise ValueError(f"Row {labels.argmin()} has no group; fill it in or drop the row.")
    return labels


def as_splitter(cv: Any) -> Any:
    """Return the splitter that a number of folds, ``"loo"`` or a list of splits stands for."""
    if isinstance(cv, numbers.Number):
        return model_selection.KFold(check_count(cv, "cv", low=2))
    if isinstance(cv, str) and cv == "loo":
        return model_selection.LeaveOneOut()
    return model_selection.check_cv(cv)
