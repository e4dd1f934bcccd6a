"""The outcome of a comparison."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from overparam._typing import Array, DataFrame, Indices
from overparam._validation import (
    as_non_negative,
    check_choice,
)
from overparam.auditing._held_out import RISKS, HeldOutErrors
from overparam.auditing._radius import LinearGrowth, default_radii
from overparam.auditing._uncertainty import Blocks, Estimate
from overparam.auditing._verdict import verdict
from overparam.losses import SQUARED_ERROR
from overparam.plots import plot_comparison, plot_radius_curves
from overparam.threat import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RISK_OF = {"rmse": "risk", "adversarial_rmse": "adversarial_risk"}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Held-out clean and worst-case errors of several models on the same folds.

    Attributes
    ----------
    threat : Threat
    errors : dict
        Each model's absolute errors on the test rows of every fold, in order.
    rows, fold_of_row : ndarray of int
        The position in ``X`` of each of those test rows, and its fold.
    baseline_losses : ndarray
        The squared error of predicting the training mean, on each of those rows.
    failures : dict
        Why each model that is missing from the table could not be fitted or audited.
    confidence : float
        The level of the intervals and of `tied`.
    """

    threat: Threat
    errors: dict[str, HeldOutErrors]
    rows: Indices
    fold_of_row: Indices
    blocks: Blocks
    baseline_losses: Array
    failures: dict[str, str]
    confidence: float

    @property
    def baseline_risk(self) -> float:
        """The held-out risk of predicting the training mean."""
        return float(self.baseline_losses.mean())

    def difference(self, first: str, second: str, metric: str = "adversarial_rmse") -> Estimate:
        """Return ``first``'s ``"adversarial_rmse"`` or ``"rmse"`` minus ``second``'s, paired."""
        return self._paired(self._losses(first, metric), self._losses(second, metric))

    def above_the_mean(self, model: str) -> Estimate:
        """Return a model's worst-case RMSE minus the RMSE of predicting the mean."""
        return self._paired(self._losses(model), self.baseline_losses)

    @cached_property
    def best(self) -> str:
        """The model of least adversarial risk; among equals, the one given first."""
        risks = {name: self._losses(name).mean() for name in self.errors}
        least = min(risks.values()) * (1 + 1e-9) + 1e-22 * self.baseline_risk
        return next(name for name, risk in risks.items() if risk <= least)

    @cached_property
    def tied(self) -> tuple[str, ...]:
        """The other models whose worst case the data cannot tell from that of `best`."""
        ranked = sorted(self.errors, key=lambda name: self._losses(name).mean())
        others = (name for name in ranked if name != self.best)
        return tuple(name for name in others if self.difference(name, self.best).low <= 0)

    @property
    def table(self) -> DataFrame:
        """A line per model, indexed by name. Differences are in worst-case RMSE, from `best`."""
        return self._table.copy()

    @cached_property
    def _table(self) -> DataFrame:
        lines = {}
        for name, errors in self.errors.items():
            clean, worst, upper = map(errors.losses, RISKS)
            excess = self.difference(name, self.best)
            lines[name] = {
                "rmse": math.sqrt(clean.mean()),
                "adversarial_rmse": math.sqrt(worst.mean()),
                "evidence": errors.evidence,
                "risk": clean.mean(),
                "risk_se": self.blocks.standard_error(clean),
                "adversarial_risk": worst.mean(),
                "adversarial_risk_se": self.blocks.standard_error(worst),
                "adversarial_risk_upper": upper.mean(),
                "exact": np.array_equal(errors.worst, errors.upper),
                "rmse_difference": excess.value,
                "rmse_difference_low": excess.low,
                "rmse_difference_high": excess.high,
                "p_value": excess.p_value,
            }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("model")

    @property
    def folds(self) -> DataFrame:
        """A line per model and fold: ``n_test`` and the three risks."""
        sizes = np.bincount(self.fold_of_row)
        tables = [
            pd.DataFrame(
                {"model": name, "fold": np.arange(len(sizes)), "n_test": sizes}
                | {key: np.bincount(self.fold_of_row, each.losses(key)) / sizes for key in RISKS}
            )
            for name, each in self.errors.items()
        ]
        return pd.concat(tables, ignore_index=True)

    @property
    def verdict(self) -> str:
        """Which model to use and how sure that is, in plain words."""
        return verdict(self)

    def curve(self, radii: ArrayLike | None = None) -> DataFrame:
        """Return each affine model's adversarial risk by radius, with the fits held as they are.

        By default the radii run from 0 to four times the threat's.
        """
        given = default_radii(self.threat.radius) if radii is None else radii
        sizes = as_non_negative(given, "radii")
        lines = [
            (name, size, SQUARED_ERROR.risks(growth(size), np.zeros(1))[0])
            for name, growth in self._growth.items()
            for size in sizes.tolist()
        ]
        return pd.DataFrame(lines, columns=["model", "radius", "adversarial_risk"])

    @property
    def break_even_radii(self) -> dict[str, float]:
        """The radius from which each affine model is worse than predicting the mean."""
        return {
            name: growth.radius_of_risk(np.zeros(1), self.baseline_risk)
            if self._losses(name, "rmse").mean() < self.baseline_risk * (1 - 1e-9)
            else 0.0
            for name, growth in self._growth.items()
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's clean and worst-case RMSE, and return the axes."""
        return plot_comparison(self.table, ax=ax)

    def plot_curves(self, ax: "Axes | None" = None, *, radii: ArrayLike | None = None) -> "Axes":
        """Draw `curve` as RMSE, and return the axes."""
        return plot_radius_curves(self.curve(radii), self.baseline_risk, self.threat.radius, ax=ax)

    def __repr__(self) -> str:
        return f"{self.table[['rmse', 'adversarial_rmse', 'evidence']]}\n{self.verdict}"

    @property
    def _growth(self) -> dict[str, LinearGrowth]:
        """Return the errors of the affine models, as predictions of a target of zero."""
        if self.threat.radius == 0:
            raise ValueError("A radius of 0 says nothing about others; compare at a larger one.")
        return {
            name: LinearGrowth(each.clean, (each.worst - each.clean) / self.threat.radius)
            for name, each in self.errors.items()
            if each.is_affine
        }

    def _losses(self, model: str, metric: str = "adversarial_rmse") -> Array:
        risk = _RISK_OF[check_choice(metric, "metric", list(_RISK_OF))]
        return self.errors[check_choice(model, "model", list(self.errors))].losses(risk)

    def _paired(self, first: Array, second: Array) -> Estimate:
        rounding = 1e-11 * math.sqrt(self.baseline_risk)
        return self.blocks.rmse_difference(first, second, self.confidence, rounding)
