"""The one rule for what is only rounding. Every scale, threat and solver asks it."""

import numpy as np

from overparam._arrays import EPS, power_of_two, slices
from overparam._typing import Array, Mask, MatrixLike
from overparam._validation import as_array_with_gaps

_DOUBLE_STEPS = 128
"""Sums of thousands of terms, and numbers printed to 15 digits, stay within this many steps."""
_SINGLE_STEPS = 16
"""Fewer, because single precision has few digits to spare for a real spread."""
_SINGLE_EPS = float(np.finfo(np.float32).eps)
_REMAINDER_STEPS = 256
_REMAINDER_GRID = (2.0**-70, 2.0**-22)
"""A cancellation of everyday numbers leaves a few multiples of a power of two in this range."""
_BLOCK_ENTRIES = 2**22


def is_constant(X: Array) -> Mask:
    """Return which columns of a float matrix vary by rounding alone. NaN cells are skipped.

    Whole numbers are taken as exact. Other columns count as constant if they span only a few
    steps of the precision that they were computed in, or are the remainder of a cancellation.
    """
    lowest, highest = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    span, size = np.nan_to_num(highest - lowest), np.maximum(highest, -lowest)
    constant: Mask = span == 0
    limit = np.maximum(_SINGLE_STEPS * _SINGLE_EPS * size, _REMAINDER_STEPS * _REMAINDER_GRID[1])
    doubtful = np.flatnonzero(~constant & (span <= limit))
    for block in slices(len(doubtful), max(1, _BLOCK_ENTRIES // len(X))):
        columns = doubtful[block]
        values = np.where(np.isnan(X[:, columns]), lowest[columns], X[:, columns])
        constant[columns] = _varies_by_rounding(values, span[columns], size[columns])
    return constant


def column_spread(X: MatrixLike) -> Array:
    """Return each column's standard deviation (``ddof=0``) over the cells that are not missing.

    It is exactly 0 for a column that `is_constant` or does not hold numbers.
    """
    if hasattr(X, "tocsc"):
        columns, step = X.tocsc(), max(1, _BLOCK_ENTRIES // X.shape[0])
        blocks = (columns[:, part] for part in slices(X.shape[1], step))
        return np.concatenate([column_spread(block.toarray()) for block in blocks])
    if hasattr(X, "infer_objects") and X.ndim == 2:
        frame = X.infer_objects()
        numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes.tolist()], dtype=bool)
        if numeric.any() and not numeric.all():
            spread = np.zeros(len(numeric))
            spread[numeric] = column_spread(frame.iloc[:, numeric])
            return spread
    table, gaps = as_array_with_gaps(X, "X", ndim=(1, 2))
    table = table.reshape(len(table), -1)
    if gaps is None:
        present: Array | int = len(table)
        deviations = table - table[0]
        deviations -= deviations.mean(axis=0)
    else:
        gaps = gaps.reshape(table.shape)
        present = np.maximum((~gaps).sum(axis=0), 1.0)
        first = table[gaps.argmin(axis=0), np.arange(table.shape[1])]
        deviations = np.where(gaps, 0.0, table - first)
        deviations = np.where(gaps, 0.0, deviations - deviations.sum(axis=0) / present)
        table = np.where(gaps, np.nan, table)
    return np.where(is_constant(table), 0.0, _column_norms(deviations) / np.sqrt(present))


def _varies_by_rounding(values: Array, span: Array, size: Array) -> Mask:
    is_exact = (values == np.rint(values)).all(axis=0) & (size < 2.0**53)
    rounded = span <= _DOUBLE_STEPS * EPS * size
    near = np.flatnonzero(~rounded & (span <= _SINGLE_STEPS * _SINGLE_EPS * size))
    rounded[near] = [_is_single_precision(values[:, column]) for column in near]
    finest, coarsest = _REMAINDER_GRID
    step = 2 * power_of_two(span) / _REMAINDER_STEPS
    small = np.flatnonzero((size <= 2 * span) & (finest <= step) & (step <= coarsest))
    rounded[small] |= (values[:, small] % step[small] == 0).all(axis=0)
    return np.asarray(rounded & ~is_exact)


def _is_single_precision(column: Array) -> bool:
    """Return whether the values are those of float32, stored as such or printed from it."""
    distinct = np.unique(column)
    if len(distinct) > 2 * _SINGLE_STEPS + 1 or np.abs(distinct).max() > np.finfo(np.float32).max:
        return False
    single = distinct.astype(np.float32)
    return bool(np.all((single == distinct) | (single.astype(str).astype(np.float64) == distinct)))


def _column_norms(deviations: Array) -> Array:
    with np.errstate(over="ignore"):
        norms: Array = np.sqrt(np.einsum("ij,ij->j", deviations, deviations))
    # Squares overflow or underflow outside this range.
    if len(unsafe := np.flatnonzero((norms <= 1e-140) | (norms >= 1e140))):
        unit = power_of_two(np.abs(deviations[:, unsafe]).max(axis=0))
        norms[unsafe] = unit * np.linalg.norm(deviations[:, unsafe] / unit, axis=0)
    return norms
