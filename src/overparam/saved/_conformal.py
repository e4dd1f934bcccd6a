"""From held-out errors to the half-width of a prediction interval, at any level."""

import math
from typing import Self

import numpy as np

from overparam._typing import Array, Indices
from overparam.saved._part import FilePart, require_shape

_KEPT_LEVELS = np.r_[
    np.arange(1, 200) / 200, 1 - np.outer(10.0 ** -np.arange(3, 8), range(1, 10)).ravel()
]
"""These get their exact quantile, and others that of the next one, so the size is bounded."""
_SUM_ERROR = 1e-9
"""19 rows are just enough for 95%, which rounding in a sum of weights must not undo."""


class Calibration(FilePart, frozen=True):
    """A prediction is within ``half_widths[i]`` of the target with probability ``levels[i]``.

    For a classifier, the score of the true class is within that of the largest.
    """

    levels: Array
    half_widths: Array
    n_units: int

    def __post_init__(self) -> None:
        require_shape("levels", self.levels, self.levels.size)
        require_shape("half_widths", self.half_widths, self.levels.size)
        steps = np.diff([np.r_[0, self.levels, 1], np.r_[0, self.half_widths, math.inf]])
        if (steps < 0).any():
            raise ValueError(
                "`levels` and `half_widths` must rise from 0, and `levels` end below 1"
            )

    @classmethod
    def of(cls, errors: Array, units: Indices) -> Self:
        """Return the conformal quantiles of errors, of which those of one unit are dependent.

        Each of the n units has the weight 1 / (n + 1), which its rows and repeats share. The rest
        stands for the new row, whose error may exceed them all.
        """
        order = np.argsort(errors, kind="stable")
        _, unit, sizes = np.unique(units[order], return_inverse=True, return_counts=True)
        n = len(sizes)
        # Large groups may have the larger errors, so the level must hold when counted by row too.
        by_row = np.arange(1, len(errors) + 1) * n / len(errors)
        levels = np.minimum(np.cumsum(1 / sizes[unit]), by_row) / (n + 1)
        kept = np.unique(
            np.searchsorted(levels, _KEPT_LEVELS - _SUM_ERROR).clip(max=len(order) - 1)
        )
        return cls(levels[kept], errors[order[kept]], n)

    def half_width(self, level: float) -> float:
        """Return the least half-width that reaches the level; infinity if none does."""
        place = np.searchsorted(self.levels, level - _SUM_ERROR)
        return float(self.half_widths[place]) if place < len(self.levels) else math.inf


def units_needed(level: float) -> int:
    """Return the fewest independent errors that bound a new one with this probability."""
    return math.ceil((level - _SUM_ERROR) / (1 - level + _SUM_ERROR))
