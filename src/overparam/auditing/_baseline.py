"""The model that ignores its input, and the evidence that another model does more."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtr
from scipy.stats import rankdata

from overparam._typing import Array, Indices
from overparam.auditing._uncertainty import Blocks
from overparam.losses import Loss
from overparam.splits import FoldPlan

_SHARED_TRAINING = 2.0
"""Two rows in different folds each train the other's model, which can double the variance."""
_FEWEST_RUNS = 10
"""Serial rows are judged in runs as long as their dependence, but in no fewer runs than this."""
_DECIMALS = 10
"""Beyond these, a share of the largest value is rounding, and has no sign or rank."""
_FEWEST_CHANGES = 6
_TREND_DEGREE = 3
_SHARE_OF_TREND = 0.5
"""An unrelated series does not predict with this share of the error of a trend in hindsight."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The best constant prediction of each fold's training rows.

    Attributes
    ----------
    y, prediction : ndarray of shape (test rows of every fold, n_targets)
    loss : Loss
    blocks : Blocks
        The independent rows. They give a test far more degrees of freedom than the folds do.
    series : ndarray of shape (2, n_rows) or None
        If serial rows were assessed in time order, their positions in that order, and their folds.
    folds_leak : bool
        Whether serial rows had their neighbours among the training rows.
    """

    y: Array
    prediction: Array
    loss: Loss
    blocks: Blocks
    series: Indices | None
    folds_leak: bool

    @classmethod
    def of(cls, y: Array, plan: FoldPlan, loss: Loss) -> Self:
        """Return the baseline on the folds of a table."""
        y, dependence = y.reshape(len(y), -1), plan.dependence
        rows, folds, is_forward = plan.rows, plan.fold_of_row, plan.is_forward
        if plan.trains is None:
            constants = loss.left_out_baselines(y, dependence.places)
        else:
            constants = np.array([loss.baseline(y[train]) for train in plan.trains])
        units, series = dependence.places[rows], None
        inflation = 1.0 if is_forward or len(plan) == 1 else _SHARED_TRAINING
        if dependence.is_serial and is_forward:
            if dependence.groups_overlap:
                order = np.lexsort((dependence.times[rows], folds))
            else:
                order = np.unique(units, return_index=True)[1]
                units = units // max(1, min(dependence.reach, len(order) // _FEWEST_RUNS))
            series = np.array([order, folds[order]])
        elif len(plan) > 1:
            # Bartlett's factor, for dependence that a short table can neither show nor rule out.
            inflation *= (1 + dependence.doubt) / (1 - dependence.doubt)
        blocks, leaks = Blocks.of_rows(units, inflation), dependence.is_serial and not is_forward
        return cls(y[rows], constants[folds], loss, blocks, series, leaks)

    @property
    def errors(self) -> Array:
        """The error on each test row, which no attack changes."""
        return self.loss.error(self.prediction, self.y)

    def shows_signal(self, prediction: Array, level: float) -> bool:
        """Return whether predictions follow the targets beyond chance, at a one-sided level.

        On independent rows both must lie on the same side of the baseline. Unrelated series that
        drift do so too, so there predictions must follow each change, or be closer than a trend.
        """
        if self.series is None:
            ours, theirs = (_signed_ranks(each - self.prediction) for each in (self.y, prediction))
            return _chance((ours * theirs).sum(axis=1), self.blocks) < level
        order, folds = self.series
        y, prediction = self.y[order], prediction[order]
        if (is_within := np.diff(folds) == 0).sum() < _FEWEST_CHANGES:
            return False
        ours, theirs = (np.diff(each, axis=0)[is_within] for each in (y, prediction))
        return _chance_of_shared_changes(ours, theirs) < level or self._beats_trend(y, prediction)

    def _beats_trend(self, y: Array, prediction: Array) -> bool:
        basis = np.linalg.qr(np.vander(np.linspace(-1, 1, len(y)), _TREND_DEGREE + 1))[0]
        risks = [self.loss.risk(each, y) for each in (prediction, basis @ (basis.T @ y))]
        ours, trend = self.loss.reported(np.array(risks))
        return bool(ours < _SHARE_OF_TREND * trend)


def _chance_of_shared_changes(ours: Array, theirs: Array) -> float:
    """Return the p-value that two series of changes agree.

    Their products are summed both over time and over frequencies, and the larger spread decides.
    An unrelated trend or season lies in a few frequencies, and a run of replicates changes at a
    few times, so neither can pass for evidence.
    """
    ours, theirs = (_unit_size(each - each.mean(axis=0)) for each in (ours, theirs))
    spectra = np.fft.rfft([ours, theirs], axis=1)[:, 1:]
    return max(
        _chance(products.sum(axis=1), Blocks.of_rows(np.arange(len(products))))
        for products in (ours * theirs, (spectra[0] * spectra[1].conj()).real)
    )


def _chance(terms: Array, blocks: Blocks) -> float:
    """Return the one-sided p-value that terms have a positive mean."""
    error = blocks.standard_error(terms)
    return float(stdtr(blocks.count - 1, -terms.mean() / error)) if 0 < error < math.inf else 1.0


def _signed_ranks(values: Array) -> Array:
    """Return signs times the ranks of the sizes, which no outlier can dominate."""
    values = _unit_size(values).round(_DECIMALS)
    return np.asarray(np.sign(values) * rankdata(np.abs(values), axis=0))


def _unit_size(values: Array) -> Array:
    """Scale values so that their products cannot overflow."""
    return values / (float(np.abs(values).max()) or 1.0)
