"""Users' signals: their channels, their unbroken records, and the lags that a model sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from overparam._memory import require_memory
from overparam._options import by_interface, option
from overparam._typing import Array, Mask
from overparam._validation import as_array_with_gaps, check_count, column_names

Item = TypeVar("Item")
Signals: TypeAlias = Any
"""An array of shape (samples,) or (samples, channels), or a list of them, one for each record."""
LagSpec: TypeAlias = int | Sequence[int]

_REGULAR_SHARE = 0.9
"""An index is a clock if this share of its steps are alike. Trading days, at 0.8, are not one."""
_STEP_TOLERANCE = 0.5
"""Steps are alike within this share of the usual one: jitter passes, a skipped sample does not."""
_MOST_NAMED = 3


class Record(NamedTuple):
    """One experiment. Both signals have shape (samples, channels)."""

    u: Array
    y: Array


class Stretch(NamedTuple):
    """Consecutive samples of one of the user's records."""

    record: int
    start: int
    stop: int

    @property
    def length(self) -> int:
        """The number of samples."""
        return self.stop - self.start

    def __str__(self) -> str:
        first = by_interface(0, 1)
        return (
            f"samples {self.start + first:,} to {self.stop - 1 + first:,} "
            f"of record {self.record + first}"
        )


@dataclass(frozen=True)
class Channels:
    """The channels of a signal, as the training data had them."""

    count: int
    names: tuple[str, ...] | None = None
    is_flat: bool = False
    """Whether the signal came with one dimension."""

    @classmethod
    def of(cls, signals: Signals, name: str) -> Self:
        """Return the channels of the first record."""
        if signals is None:
            return cls(0)
        first = signals[0] if is_record_list(signals) else signals
        array = _as_signal(first, name)[0]
        if array.ndim == 1:
            return cls(1, is_flat=True)
        if isinstance(first, list | tuple) and array.shape[1] > len(array):
            raise ValueError(
                f"{name} could be {len(array)} records or {array.shape[1]} channels; give a list "
                "of NumPy arrays for records, or one array of shape (samples, channels)."
            )
        return cls(array.shape[1], column_names(first))

    def labels(self, letter: str) -> tuple[str, ...]:
        """Return the names, or else ``y`` for one channel and ``y0``, ``y1``, ... for several."""
        numbers = [""] if self.count == 1 else range(self.count)
        return self.names or tuple(f"{letter}{number}" for number in numbers)

    def read(self, signals: Signals, name: str) -> tuple[list[Array], bool]:
        """Return each record as floats (samples, channels), and whether any value is missing."""
        named = {name: signals}
        if is_record_list(signals):
            named = {f"{name}[{index}]": signal for index, signal in enumerate(signals)}
        records, has_gaps = [], False
        for label, signal in named.items():
            array, is_incomplete = _as_signal(signal, label)
            records.append(self._aligned(array.reshape(len(array), -1), signal, label))
            has_gaps |= is_incomplete
        return records, has_gaps

    def restore(self, records: Sequence[Array], like: Signals) -> Signals:
        """Undo `read`: a list if ``like`` is one, and no channel axis if the signal had none."""
        shaped = [record[..., 0] if self.is_flat else record for record in records]
        return shaped if is_record_list(like) else shaped[0]

    def labelled(self, records: Sequence[Array]) -> Signals:
        """Return records as a user would give them, so that `of` finds these channels again."""
        if self.names is None:
            shaped = self.restore(records, like=records)
        else:
            shaped = [pd.DataFrame(record, columns=list(self.names)) for record in records]
        return shaped if len(shaped) > 1 else shaped[0]

    def _aligned(self, array: Array, signal: Any, name: str) -> Array:
        if array.shape[1] != self.count:
            raise ValueError(
                f"{name} has {array.shape[1]} channel(s) but the model has {self.count}; give an "
                "array of shape (samples, channels), or a list of NumPy arrays for several records."
            )
        names = column_names(signal)
        if names is None or self.names is None or names == self.names:
            return array
        if sorted(names) == sorted(self.names):
            return array[:, [names.index(column) for column in self.names]]
        # Records that lie side by side in a table have names of their own, and match by position.
        if any(
            new != old and new in self.names for new, old in zip(names, self.names, strict=True)
        ):
            raise ValueError(
                f"{name} has the columns {list(names)} but the model has {list(self.names)}; "
                "give the same channels in the same order."
            )
        return array


@dataclass(frozen=True)
class Lags:
    """The layout of a row of regressors: outputs, then inputs; by lag, then by channel."""

    y: tuple[int, ...]
    u: tuple[int, ...]
    n_outputs: int
    n_inputs: int

    @classmethod
    def parse(cls, y_lags: LagSpec, u_lags: LagSpec, n_outputs: int, n_inputs: int) -> Self:
        """Read a count as the lags 1 to that count, and a sequence as the lags themselves."""
        y, u = _as_lags(y_lags, "y_lags", shortest=1), _as_lags(u_lags, "u_lags", shortest=0)
        lags = cls(y, u if n_inputs else (), n_outputs, n_inputs)
        if lags.width == 0:
            raise ValueError(
                f"The model sees no signal; use {option('y_lags', 1)} or more, or an input with "
                f"{option('u_lags', 1)} or more."
            )
        return lags

    @property
    def longest(self) -> int:
        """The number of samples that come before the first prediction."""
        return max(self.y + self.u)

    @property
    def feedback_width(self) -> int:
        """The number of leading columns, which hold outputs."""
        return len(self.y) * self.n_outputs

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.feedback_width + len(self.u) * self.n_inputs

    def regressors(self, u: Array, y: Array) -> Array:
        """Return a row for each sample from `longest` on. Signals are (..., samples, channels)."""
        start, stop = self.longest, u.shape[-2]
        y = np.broadcast_to(y, (*u.shape[:-1], self.n_outputs))
        seen = [y[..., start - lag : stop - lag, :] for lag in self.y]
        seen += [u[..., start - lag : stop - lag, :] for lag in self.u]
        # Each column is a slice of a signal, and is copied fastest if it stays contiguous.
        columns = np.empty((self.width, *u.shape[:-2], stop - start))
        return np.concatenate(seen, axis=-1, out=columns.transpose(*range(1, columns.ndim), 0))

    def training_set(self, records: Sequence[Record]) -> tuple[Array, Array]:
        """Return the rows and targets of all records; no lag reaches from one into another."""
        n_rows = sum(len(record.y) - self.longest for record in records)
        require_memory(16 * n_rows * self.width, "The table of lagged signals", "use fewer lags")
        parts = [self.regressors(*record) for record in records]
        targets = np.concatenate([record.y[self.longest :] for record in records])
        return parts[0] if len(parts) == 1 else np.concatenate(parts), targets

    def for_columns(self, inputs: Array, outputs: Array) -> Array:
        """Spread a value for each channel over the columns."""
        return np.concatenate([np.tile(outputs, len(self.y)), np.tile(inputs, len(self.u))])

    def names(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """Return each column's name, such as ``y[k-1]``."""
        return [
            f"{channel}[k-{lag}]" if lag else f"{channel}[k]"
            for lags, channels in ((self.y, outputs), (self.u, inputs))
            for lag in lags
            for channel in channels
        ]


@dataclass(frozen=True, eq=False)
class Recording:
    """A user's records, and the unbroken stretches of them that have a sample to predict."""

    given: list[Record]
    """NaN where a value is missing."""
    stretches: list[Stretch]
    notes: tuple[str, ...] = ()
    """What the user must be told about samples that were left out."""

    @cached_property
    def records(self) -> list[Record]:
        """The signals of each stretch."""
        return [
            Record(self.given[record].u[start:stop], self.given[record].y[start:stop])
            for record, start, stop in self.stretches
        ]

    def usable(self, stretches: Iterable[Stretch], lags: Lags) -> "Recording":
        """Return the same records with those of ``stretches`` that are longer than the lags."""
        kept = [stretch for stretch in stretches if stretch.length > lags.longest]
        return Recording(self.given, kept, self.notes)

    def assemble(self, parts: Sequence[Array], fill: float = np.nan) -> list[Array]:
        """Lay out outputs, one array for each stretch, as the user's records are."""
        if [len(part) for part in parts] == [len(record.y) for record in self.given]:
            return list(parts)
        whole = [np.full(record.y.shape, fill) for record in self.given]
        for (record, start, stop), part in zip(self.stretches, parts, strict=True):
            whole[record][start:stop] = part
        return whole


@dataclass(frozen=True)
class Layout:
    """The channels and the lags of a model."""

    inputs: Channels
    outputs: Channels
    lags: Lags

    @classmethod
    def of(cls, u: Signals, y: Signals, y_lags: LagSpec, u_lags: LagSpec) -> Self:
        """Return the layout of a model that is trained on ``u`` and ``y``."""
        if y is None:
            raise ValueError("y is None; give the outputs, and u=None if there is no input.")
        inputs, outputs = Channels.of(u, "u"), Channels.of(y, "y")
        return cls(inputs, outputs, Lags.parse(y_lags, u_lags, outputs.count, inputs.count))

    def read(self, u: Signals, y: Signals) -> Recording:
        """Check the signals, and split them at missing values and at jumps of a pandas index."""
        measured, output_gaps = self.outputs.read(y, "y")
        driving, input_gaps = self.read_inputs(u, [len(output) for output in measured])
        given = [Record(*pair) for pair in zip(driving, measured, strict=True)]
        jumps = [_index_jumps(signal) for signal in (y if is_record_list(y) else [y])]
        stretches = []
        for index, record in enumerate(given):
            if len(record.u) != len(record.y):
                raise ValueError(
                    f"{f'Record {index}' if len(given) > 1 else 'The record'} has {len(record.u)} "
                    f"input samples but {len(record.y)} output samples; give both signals at the "
                    "same instants, with NaN where one is missing."
                )
            whole = Stretch(index, 0, len(record.y))
            if input_gaps or output_gaps or jumps[index]:
                is_complete = ~np.isnan(np.hstack(record)).any(axis=1)
                stretches += split_stretch(whole, is_complete, jumps[index])
            else:
                stretches.append(whole)
        notes = self._note_short(stretches)
        if count := sum(map(len, jumps)):
            notes.append(
                f"The index of y jumps in {count:,} place(s), and no lag reaches across them. If "
                "the samples do follow each other, give y.reset_index(drop=True)."
            )
        return Recording(given, [], tuple(notes)).usable(stretches, self.lags)

    def read_inputs(self, u: Signals, lengths: Sequence[int]) -> tuple[list[Array], bool]:
        """Return `Channels.read` of the input. Without one, records get these lengths."""
        if (u is None) != (self.inputs.count == 0):
            raise ValueError(
                f"The model has {self.inputs.count} input(s); give u."
                if u is None
                else "The model was fitted without an input; pass u=None."
            )
        if u is None:
            return [np.empty((length, 0)) for length in lengths], False
        records, has_gaps = self.inputs.read(u, "u")
        if len(records) != len(lengths):
            raise ValueError(
                f"There are {len(records)} input record(s) but {len(lengths)} output record(s); "
                "give one of each for every experiment."
            )
        return records, has_gaps

    def signals(self, records: Sequence[Record]) -> tuple[Signals, Signals]:
        """Return records as ``u`` and ``y``, with the shapes and names that the user gave."""
        u, y = zip(*records, strict=True)
        return self.inputs.labelled(u) if self.inputs.count else None, self.outputs.labelled(y)

    def _note_short(self, stretches: Sequence[Stretch]) -> list[str]:
        """Name the stretches with nothing to predict, and refuse the signals if all are such."""
        lag = self.lags.longest
        short = [stretch for stretch in stretches if stretch.length <= lag]
        if len(short) == len(stretches):
            longest = max((stretch.length for stretch in short), default=0)
            raise ValueError(
                f"The longest unbroken record has {longest:,} sample(s) but the longest lag is "
                f"{lag}; use shorter lags, or longer records with time down the rows."
            )
        if not short:
            return []
        return [f"Left out as too short for a lag of {lag}: {name_stretches(short)}."]


def split_stretch(stretch: Stretch, keep: Mask, breaks: Sequence[int] = ()) -> list[Stretch]:
    """Return the runs of samples in ``keep``. A run also ends before each sample in ``breaks``."""
    edges = np.union1d(np.flatnonzero(keep[1:] != keep[:-1]) + 1, [0, *breaks, len(keep)]).tolist()
    return [
        Stretch(stretch.record, stretch.start + start, stretch.start + stop)
        for start, stop in pairwise(edges)
        if keep[start]
    ]


def name_stretches(stretches: Sequence[Stretch]) -> str:
    """Return the first few stretches in words, and the count of the others."""
    named, more = "; ".join(map(str, stretches[:_MOST_NAMED])), len(stretches) - _MOST_NAMED
    return f"{named}; and {more:,} more" if more > 0 else named


def is_record_list(signals: Signals) -> bool:
    """Tell a list of records from one record that is written as a list of numbers or of rows."""
    if not isinstance(signals, list | tuple) or not signals:
        return False
    first = signals[0]
    if not isinstance(first, list | tuple):
        return np.ndim(first) > 0
    lengths = {len(item) for item in signals if isinstance(item, list | tuple)}
    return len(lengths) > 1 or (len(first) > 0 and np.ndim(first[0]) > 0)


def pick(items: Sequence[Item], index: int, name: str) -> Item:
    """Return the record or channel that a user chose by its position."""
    if not isinstance(index, Integral) or not -len(items) <= index < len(items):
        raise ValueError(f"{name}={index!r} is not valid; use a number from 0 to {len(items) - 1}.")
    return items[index]


def _as_signal(signal: Any, name: str) -> tuple[Array, bool]:
    """Return floats with NaN for each missing or masked value, and whether there is one."""
    if isinstance(signal, np.ma.MaskedArray):
        signal = signal.astype(np.float64).filled(np.nan)
    array, gaps = as_array_with_gaps(signal, name, ndim=(1, 2))
    return (array, False) if gaps is None else (np.where(gaps, np.nan, array), True)


def _index_jumps(signal: Any) -> list[int]:
    """Return the samples before which a regular pandas index skips or starts again."""
    if not isinstance(signal, pd.Series | pd.DataFrame) or isinstance(signal.index, pd.RangeIndex):
        return []
    index = (
        signal.index.to_timestamp() if isinstance(signal.index, pd.PeriodIndex) else signal.index
    )
    if index.dtype.kind not in "iufmM" or len(index) < 2 or index.hasnans:
        return []
    steps = np.diff((index - index.min()).to_numpy().astype(np.float64))
    usual = np.median(steps)
    is_usual = np.abs(steps - usual) < _STEP_TOLERANCE * usual
    jumps: list[int] = (np.flatnonzero(~is_usual) + 1).tolist()
    return jumps if is_usual.mean() >= _REGULAR_SHARE else []


def _as_lags(spec: LagSpec, name: str, *, shortest: int) -> tuple[int, ...]:
    name = by_interface(name, option(name))
    if isinstance(spec, str) or not isinstance(spec, Iterable):
        count = check_count(spec, name, low=0)
        require_memory(64 * count, f"{name}={count}", "use fewer lags")
        return tuple(range(1, count + 1))
    return tuple(sorted({check_count(lag, f"A lag in {name}", low=shortest) for lag in spec}))
