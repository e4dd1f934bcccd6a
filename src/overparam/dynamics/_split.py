"""Training and test records that share no sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from overparam._options import by_interface
from overparam._typing import Array, Mask
from overparam.dynamics._signals import (
    LagSpec,
    Layout,
    Record,
    Recording,
    Signals,
    Stretch,
    name_stretches,
    split_stretch,
)
from overparam.splits import cut_records, label_bundles, label_duplicates

_FINE_STEPS = 16
"""A signal is finely resolved if it usually moves by this many of its smallest steps."""
_FINE_MATCH, _COARSE_MATCH = 8, 32
"""So many successive values agree only in a copy. Coarse signals agree on fewer by chance."""


@dataclass(frozen=True, eq=False)
class RecordSplit:
    """The records that a sweep fits, and those that it scores. See `split_records`."""

    layout: Layout
    train: list[Record]
    test: list[Record]
    test_stretches: list[Stretch]
    """Where each test record lies in the signals that it came from."""
    notes: tuple[str, ...]
    """Which samples were left out, and why."""

    @property
    def n_samples(self) -> int:
        """The number of training rows."""
        return sum(len(record.y) - self.layout.lags.longest for record in self.train)

    @property
    def training_inputs(self) -> Array:
        """All training samples of the input, (samples, n_inputs)."""
        return np.concatenate([record.u for record in self.train])


def split_records(
    u: Signals, y: Signals, y_lags: LagSpec, u_lags: LagSpec, test: Any, test_size: float
) -> RecordSplit:
    """Return the records that `narx_sweep` uses with these arguments.

    Records are split at their gaps. Without ``test``, the end of each is held out. Outputs that
    then lie on both sides are kept on one.
    """
    layout = Layout.of(u, y, y_lags, u_lags)
    training, lags = layout.read(u, y), layout.lags
    notes = list(training.notes)
    if test is None:
        whole = training.stretches
        cuts = cut_records([stretch.length for stretch in whole], test_size, lags.longest + 1)
        pairs = list(zip(whole, cuts, strict=True))
        held_out = training.usable((s._replace(start=s.start + cut) for s, cut in pairs), lags)
        training = training.usable((s._replace(stop=s.start + cut) for s, cut in pairs), lags)
    elif isinstance(test, tuple | list) and len(test) == 2:
        held_out = layout.read(*test)
        notes += [f"In the test records: {note}" for note in held_out.notes]
    else:
        raise ValueError("test must be a pair; give test=(u_test, y_test).")
    sides = {"training": training, "test": held_out}
    in_training, in_test = _find_copies(training.records, held_out.records)
    if in_test.any():
        # The test records are what the user asked about, unless training would lose most by it.
        name = "test" if in_training.mean() > max(in_test.mean(), 0.5) else "training"
        is_copy = in_test if name == "test" else in_training
        copies = name_stretches(_stretches_where(sides[name], is_copy))
        sides[name] = sides[name].usable(_stretches_where(sides[name], ~is_copy), lags)
        if not sides[name].stretches:
            advice = by_interface(
                "give test= records of another experiment, or one copy of the data and no test=",
                "name another experiment with --test-output, or use one copy of the data",
            )
            raise ValueError(
                "The test records repeat the training records, so they cannot show how a model "
                f"does on new data; {advice}."
            )
        notes.append(f"Left out of the {name} records, as both sides hold them: {copies}.")
    training, held_out = sides.values()
    return RecordSplit(layout, training.records, held_out.records, held_out.stretches, tuple(notes))


def _stretches_where(recording: Recording, keep: Mask) -> list[Stretch]:
    """Return the runs of ``keep``, which has an entry for each sample of the stretches."""
    ends = np.cumsum([stretch.length for stretch in recording.stretches])
    parts = zip(recording.stretches, np.split(keep, ends[:-1]), strict=True)
    return [run for stretch, part in parts for run in split_stretch(stretch, part)]


def _find_copies(train: Sequence[Record], test: Sequence[Record]) -> tuple[Mask, Mask]:
    """Return which samples of each side lie in a run of outputs that the other side has too.

    A level that is held counts as one value with a duration, since separate experiments rest or
    saturate at the same levels.
    """
    y = np.concatenate([record.y for record in (*train, *test)])
    record = np.repeat(np.arange(len(train) + len(test)), [len(r.y) for r in (*train, *test)])
    n_train = sum(len(r.y) for r in train)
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
