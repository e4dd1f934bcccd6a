"""Finding repeated measurements of one sample that no label marks.

*Replicates* differ by more than rounding, so they are not twins. They lie far closer to each other
than to any other row, and share their target. A few rows do so by chance, so a table must show
many such sets before any counts.
"""

import numpy as np

from overparam._arrays import slices
from overparam._rounding import column_spread
from overparam._typing import Array, Indices, MatrixLike
from overparam.splits._labels import as_numbers, label_components, label_duplicates

_GAP = 1 / 3
"""A row's replicates are all nearer than this share of the distance to the next row."""
_LARGEST_SET = 10
_FEWEST_SETS = 8
"""Fewer or larger clusters are kinds of sample, such as species, which a model may well learn."""
_LEAST_SHARE = 0.25
"""Of the rows. Rows that vary in only two ways have this gap by chance about once in ten."""
_MOST = 0.8
"""Rows along one curve have it about half the time, so without equal targets most must."""
_RARE = 0.1
"""A target that a larger share of the rows has is a grade or a class, and marks no sample."""
_FEWEST_COLUMNS = 5
"""In fewer columns, unrelated samples are close."""
_SHARED_TARGET = 0.8
"""The most that replicates' targets may differ, as a share of the next row's."""
_MOST_COLUMNS, _PROBED_ROWS = 64, 16
"""So many columns give the distances, and so many rows show whether to search the rest."""
_MOST_ROWS = 5000
"""The search takes time in the square of the rows, and only so long for these."""
_BLOCK_ROWS = 256


def label_replicates(X: MatrixLike, y: Array, rows: Indices) -> Indices | None:
    """Label the distinct ``rows`` so that replicates share a label; None if there are none."""
    if not 2 * _FEWEST_SETS <= len(rows) <= _MOST_ROWS or np.shape(X)[1] < _FEWEST_COLUMNS:
        return None
    points, positions = _measurements(X, rows), np.arange(len(rows))
    if points.shape[1] < _FEWEST_COLUMNS:
        return None
    probed = positions[:: max(1, len(rows) // _PROBED_ROWS)]
    if (_nearest(points, probed)[1] > 1).mean() < _LEAST_SHARE / 2:
        return None
    blocks = (_nearest(points, positions[part]) for part in slices(len(rows), _BLOCK_ROWS))
    nearest, sizes = map(np.concatenate, zip(*blocks, strict=True))
    found = np.flatnonzero(sizes > 1)
    if len(found) < _LEAST_SHARE * len(rows) or (1 / sizes[found]).sum() < _FEWEST_SETS - 0.5:
        return None
    targets = y.reshape(len(y), -1)[rows]
    values = label_duplicates(targets)
    is_rare = np.bincount(values)[values] <= max(_LARGEST_SET, _RARE * len(rows))
    is_equal = (values[nearest] == values[:, None]) & is_rare[:, None]
    if is_equal[found, 1].mean() >= _MOST:
        # The samples carry one reference value each, which also shows the sets without a gap.
        sizes = np.maximum(sizes, is_equal.argmin(axis=1))
    elif len(found) < _MOST * len(rows) or not _share_targets(targets, nearest, sizes):
        return None
    first, place = np.nonzero(np.arange(nearest.shape[1]) < sizes[:, None])
    return label_components(first, nearest[first, place], len(rows))


def _share_targets(targets: Array, nearest: Indices, sizes: Indices) -> bool:
    """Return whether some target is much more alike within the sets than beyond their gaps."""
    rows = np.flatnonzero(sizes > 1)
    near, far = (
        np.abs(targets[rows] - targets[nearest[rows, place]]).sum(axis=0)
        for place in (1, sizes[rows])
    )
    return bool((near < _SHARED_TARGET * far).any())


def _measurements(X: MatrixLike, rows: Indices) -> Array:
    """Return standardised columns, without the indicators whose rare levels would form sets."""
    table = X.tocsr() if hasattr(X, "tocsr") else X if hasattr(X, "iloc") else np.asarray(X)
    step = -(-table.shape[1] // _MOST_COLUMNS)
    values = as_numbers(getattr(table, "iloc", table)[:, ::step])[rows]
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    values = values[:, ((lowest < values) & (values < highest)).any(axis=0)]
    if not values.size or np.isinf(values).any():
        return np.empty((len(rows), 0))
    spread = column_spread(values)
    values = values[:, spread > 0] / spread[spread > 0]
    if not np.isnan(values).any():
        return np.asarray(values - values.mean(axis=0))
    return np.asarray(np.nan_to_num(values - np.nanmean(values, axis=0)))


def _nearest(points: Array, rows: Indices) -> tuple[Indices, Indices]:
    """Return each row and its nearest others, and how many of them come before the last gap."""
    lengths = np.einsum("ij,ij->i", points, points)
    squares = lengths[rows, None] + lengths - 2 * points[rows] @ points.T
    squares[np.arange(len(rows)), rows] = -np.inf
    nearest = np.argpartition(squares, _LARGEST_SET, axis=1)[:, : _LARGEST_SET + 1]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(1), 1)
    squares = np.take_along_axis(squares, nearest, axis=1)
    is_gap = squares[:, :-1] < _GAP**2 * squares[:, 1:]
    return nearest, _LARGEST_SET - is_gap[:, ::-1].argmax(axis=1)
