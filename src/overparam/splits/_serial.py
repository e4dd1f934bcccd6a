"""Whether rows depend on their neighbours, so that shuffled folds would leak.

A model can copy a held-out row's target from its neighbours only if both the targets and some
features resemble those of the neighbours, so both must fail a test of independence.
"""

import math
from statistics import NormalDist

import numpy as np

from overparam._arrays import slices
from overparam._typing import Array, Indices, MatrixLike
from overparam.splits._labels import as_numbers

_FALSE_ALARMS = 0.002
"""The level of each test: a false alarm costs half the training rows, so it must be rare."""
_FEWEST_ROWS = 10
_LEAST_CORRELATION = 0.2
"""Weaker dependence, which a long table can still show, leaks too little to matter."""
_STEPS_OUT_OF_ORDER = 0.05
"""A table counts as sorted if so few steps go the other way, as when sorted files are joined."""
_TREND_DEGREE = 3
_SHUFFLES = 40
_BLOCK_ENTRIES = 2**20


def serial_reach(X: MatrixLike, y: Array, rows: Indices, *, is_dated: bool = False) -> int:
    """Return over how many rows neighbours resemble each other; 0 if the rows are independent.

    ``rows`` are the positions to test, in order. Unless that order ``is_dated``, it may come from
    sorting by a target or a feature, and what the sorting explains is no dependence.
    """
    if len(rows) < _FEWEST_ROWS:
        return 0
    targets = y.reshape(len(y), -1)[rows]
    level = _FALSE_ALARMS / targets.shape[1]
    serial = [target for target in targets.T if len(_dependent_lags(target, level))]
    if not serial:
        return 0
    features = X.tocsr()[rows] if hasattr(X, "tocsr") else as_numbers(X)[rows]
    return max(_reach(features, target, level, is_dated) for target in serial)


def _reach(X: MatrixLike, y: Array, level: float, is_dated: bool) -> int:
    parts = list(slices(X.shape[1], max(1, _BLOCK_ENTRIES // len(y))))
    lags, key = _dependent_lags(y, level), None
    if not is_dated and _is_sorted(y[:, None], _STEPS_OUT_OF_ORDER)[0]:
        key = y
    elif not is_dated:
        for block in (as_numbers(X[:, part]) for part in parts):
            for column in block.T[_is_sorted(block, 0.0)][:1]:
                if not len(_dependent_lags(_without_trend(y, column), 10 * level)):
                    return 0
    rng = np.random.default_rng(0)
    orders = [np.arange(len(y)), *(rng.permutation(len(y)) for _ in range(_SHUFFLES))]
    totals, largest = np.zeros(len(orders)), 0.0
    for part in parts:
        scores = _scores(as_numbers(X[:, part]))
        if key is not None:
            scores = _scores(_without_trend(scores, key).round(9))
        likeness = np.array([_likeness(scores[order], lags[0]) for order in orders])
        totals += likeness.sum(axis=1)
        # Ties and rare values widen the spread under shuffling.
        spread = np.maximum(likeness[1:].std(axis=0), 1 / math.sqrt(len(y)))
        strong = np.where(likeness[0] >= _LEAST_CORRELATION, likeness[0] / spread, 0.0)
        largest = max(largest, float(strong.max()))
    is_common = totals[0] - totals[1:].mean() > _quantile(level / 4) * totals[1:].std()
    is_common &= totals[0] >= _LEAST_CORRELATION / 2 * X.shape[1]
    if not (is_common or largest > _quantile(level / X.shape[1])):
        return 0
    return 1 + int(np.argmax(np.r_[_autocorrelation(y)[2:], 0.0] < _LEAST_CORRELATION)) + 1


def _dependent_lags(y: Array, level: float) -> Indices:
    """Return the lags at which values resemble each other, the most telling first."""
    correlation = _autocorrelation(y)[1:]
    lags = np.arange(1, len(correlation) + 1)
    z = (correlation + 1 / len(y)) * len(y) / np.sqrt(len(y) - lags)
    # Lag 1 gets as much of the level as all the seasons together.
    limits = np.where(lags == 1, _quantile(level), _quantile(level / len(lags)))
    found = (z > limits) & (correlation >= _LEAST_CORRELATION)
    return lags[found][np.argsort((limits - z)[found])]


def _autocorrelation(y: Array) -> Array:
    """Return that of the ranks, at lags from 0 to half the length."""
    size = 1 << (len(y) + len(y) // 2).bit_length()
    power = np.abs(np.fft.rfft(_scores(y[:, None])[:, 0], size)) ** 2
    return np.fft.irfft(power, size)[: len(y) // 2 + 1]


def _likeness(scores: Array, lag: int) -> Array:
    return np.asarray(np.einsum("ij,ij->j", scores[lag:], scores[:-lag]))


def _scores(X: Array) -> Array:
    """Return each column's centred ranks, with norm 1; missing cells get 0."""
    order = np.argsort(X, axis=0)
    ordered, places = np.take_along_axis(X, order, axis=0), np.arange(len(X))[:, None]
    edge = np.ones((1, X.shape[1]), dtype=bool)
    is_new = np.r_[edge, ordered[1:] != ordered[:-1], edge]
    first = np.maximum.accumulate(np.where(is_new[:-1], places, 0), axis=0)
    last = np.minimum.accumulate(np.where(is_new[1:], places, len(X))[::-1], axis=0)[::-1]
    is_present, scores = ~np.isnan(ordered), np.empty(X.shape)
    centred = (first + last + 1 - is_present.sum(axis=0)) * is_present
    np.put_along_axis(scores, order, centred, axis=0)
    return np.asarray(scores / np.maximum(np.linalg.norm(scores, axis=0), 1.0))


def _is_sorted(X: Array, allowed: float) -> Array:
    steps = np.diff(X, axis=0)
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    is_ordered = np.minimum(rises, falls) <= allowed * (rises + falls)
    return np.asarray(is_ordered & (rises + falls > 0) & np.isfinite(steps).all(axis=0))


def _without_trend(values: Array, key: Array) -> Array:
    """Subtract the best fit by a smooth function of ``key``."""
    ranks = _scores(key[:, None])[:, 0]
    forms = (key - key.mean(), ranks)
    basis = np.hstack([np.vander(form / np.abs(form).max(), _TREND_DEGREE + 1) for form in forms])
    return np.asarray(values - basis @ np.linalg.lstsq(basis, values, rcond=1e-3)[0])


def _quantile(tail: float) -> float:
    return -NormalDist().inv_cdf(tail)
