"""Which past samples a model sees, and the table of regressors that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from overparam._memory import require_memory
from overparam._typing import Array
from overparam._validation import check_count
from overparam.dynamics._records import Record

LagSpec: TypeAlias = int | Sequence[int]


@dataclass(frozen=True)
class Lags:
    """The layout of a row of regressors: outputs, then inputs; by lag, then by channel."""

    y: tuple[int, ...]
    u: tuple[int, ...]
    n_outputs: int
    n_inputs: int

    @classmethod
    def parse(cls, y_lags: LagSpec, u_lags: LagSpec, n_outputs: int, n_inputs: int) -> "Lags":
        """Read a count as the lags 1 to that count, and a sequence as the lags themselves."""
        y, u = _as_lags(y_lags, "y_lags", shortest=1), _as_lags(u_lags, "u_lags", shortest=0)
        lags = cls(y, u if n_inputs else (), n_outputs, n_inputs)
        if lags.width == 0:
            raise ValueError("The model sees no signal; use y_lags >= 1, or an input and u_lags.")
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

    def names(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """Return each column's name, such as ``y[k-1]``."""
        return [
            f"{channel}[k-{lag}]" if lag else f"{channel}[k]"
            for lags, channels in ((self.y, outputs), (self.u, inputs))
            for lag in lags
            for channel in channels
        ]


def _as_lags(spec: LagSpec, name: str, *, shortest: int) -> tuple[int, ...]:
    if isinstance(spec, str) or not isinstance(spec, Iterable):
        count = check_count(spec, name, low=0)
        require_memory(64 * count, f"{name}={count}", "use fewer lags")
        return tuple(range(1, count + 1))
    return tuple(sorted({check_count(lag, f"A lag in {name}", low=shortest) for lag in spec}))
