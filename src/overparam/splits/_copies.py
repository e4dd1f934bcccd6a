"""Stretches of a signal that lie on both sides of a split."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from overparam._typing import Array, Mask
from overparam.splits._labels import label_bundles, label_duplicates

_FINE_STEPS = 16
"""A signal is finely resolved if it usually moves by this many of its smallest steps."""
_FINE_MATCH, _COARSE_MATCH = 8, 32
"""So many successive values agree only in a copy. Coarse signals agree on fewer by chance."""


def find_copies(train: Sequence[Array], test: Sequence[Array]) -> tuple[Mask, Mask]:
    """Return which samples of each side lie in a run of values that the other side has too.

    Each side is a list of records (samples, channels), and its mask runs over all of them.
    A level that is held counts as one value with a duration, since separate experiments rest or
    saturate at the same levels.
    """
    records = [*train, *test]
    y, n_train = np.concatenate(records), sum(map(len, train))
    record = np.repeat(np.arange(len(records)), list(map(len, records)))
    starts = np.flatnonzero(np.r_[True, (y[1:] != y[:-1]).any(axis=1) | (np.diff(record) > 0)])
    durations, is_copy = np.diff(starts, append=len(y)), np.zeros(len(starts), dtype=bool)
    is_fine = any(map(_is_finely_resolved, y[:n_train].T))
    count = _FINE_MATCH if is_fine else _COARSE_MATCH
    if len(starts) > count:
        levels = np.column_stack([y[starts], durations])
        runs = sliding_window_view(levels.ravel(), count * levels.shape[1])[:: levels.shape[1]]
        # Only where rounding is finer than the signal can a rounded copy be told from chance.
        labels = label_bundles(runs) if is_fine else label_duplicates(runs)
        first, last = starts[: len(runs)], starts[count - 1 :]
        is_whole, trains = record[first] == record[last], first < n_train
        shared = np.intersect1d(labels[is_whole & trains], labels[is_whole & ~trains])
        is_copy = np.convolve(is_whole & np.isin(labels, shared), np.ones(count)) > 0
    by_sample = np.repeat(is_copy, durations)
    return by_sample[:n_train], by_sample[n_train:]


def _is_finely_resolved(signal: Array) -> bool:
    """Return whether most values occur once, and most changes span many of the smallest steps."""
    levels, changes = np.unique(signal), np.abs(np.diff(signal))
    if 2 * len(levels) <= len(signal):
        return False
    return bool(np.median(changes) > _FINE_STEPS * np.diff(levels).min(initial=np.inf))
