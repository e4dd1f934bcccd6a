"""Finding the rows that must stay on one side of a split."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from overparam._typing import MatrixLike

_ODD = np.uint64(0x9E3779B97F4A7C15)


def label_duplicates(X: MatrixLike, groups: ArrayLike | None = None) -> NDArray[np.intp]:
    """Give rows with the same features the same label, for use as cross-validation groups.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    groups : array-like of shape (n_samples,), optional
        Rows of one group share a label too, so a duplicate joins the groups it appears in.

    Returns
    -------
    ndarray of shape (n_samples,)
        Labels 0, 1, ... in order of first appearance.
    """
    rows = np.asarray(X, dtype=np.float64)
    labels = _label_equal_rows(rows.reshape(len(rows), -1))
    if groups is None:
        return labels
    given = np.asarray(groups)
    if given.shape != labels.shape:
        raise ValueError(
            f"groups has shape {given.shape} for {len(labels)} rows; give one label for each row."
        )
    n = len(labels)
    group_nodes = n + pd.factorize(given, use_na_sentinel=False)[0]
    links = coo_array((np.ones(n), (labels, group_nodes)), shape=(2 * n, 2 * n))
    return _in_order(connected_components(links, directed=False)[1][labels])


def _label_equal_rows(rows: NDArray[np.float64]) -> NDArray[np.intp]:
    # A few columns tell most rows apart, so only the rows that agree on them are read in full.
    probe = _bits(rows[:, :: max(1, rows.shape[1] // 8)])
    hashes = (probe ^ (probe >> np.uint64(32))) @ np.cumprod(np.full(probe.shape[1], _ODD))
    labels = np.arange(len(rows))
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return labels
    suspects = np.flatnonzero(np.isin(hashes, repeated))
    keys = _bits(rows[suspects]).view(f"V{8 * rows.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    labels[suspects] = suspects[first[which]]
    return _in_order(labels)


def _bits(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Return bits that are equal where the values are; adding zero turns -0.0 into 0.0."""
    return np.add(values, 0.0, order="C").view(np.uint64)


def _in_order(labels: ArrayLike) -> NDArray[np.intp]:
    return np.asarray(pd.factorize(labels)[0], dtype=np.intp)
