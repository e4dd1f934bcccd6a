"""The outcome of an audit, and how it grows with the radius."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from overparam._typing import Array, DataFrame, MatrixLike
from overparam._validation import as_non_negative
from overparam.attacks import Method
from overparam.losses import SQUARED_ERROR, Interval, Loss
from overparam.plots import plot_drivers, plot_intervals, plot_radius_curve
from overparam.threat import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EVIDENCE = {
    "affine": "exact: the model is affine",
    "exact": "exact: the attack meets a proven bound",
    "probed": "found by probing; the model looks linear, and op.Linear declares that it is",
    "bracket": "bracketed by an attack and a proven bound",
    "search": "found by a search; worse inputs may exist",
}
_EXPANSION, _MAX_EXPANSIONS = 4.0, 12
"""A break-even radius is sought within a factor of 4**12, some 17 million, of the audited one."""
_RADIUS_TOLERANCE = 0.01
"""Each further halving costs a whole attack."""


@dataclass(frozen=True, eq=False)
class LinearGrowth:
    """The predictions of an affine model, which move in proportion to the radius."""

    prediction: Array
    unit_shift: Array

    def __call__(self, radius: float) -> Interval:
        shift = radius * self.unit_shift
        return Interval.exactly(self.prediction - shift, self.prediction + shift)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AuditResult:
    """Clean and worst-case error of a model, with the evidence for it.

    Risks are mean squared errors over rows and targets. Each target gets its own worst case.

    Attributes
    ----------
    threat : Threat
        The allowed changes.
    method : {"affine", "probed", "bracket", "search"}
        How the worst case was found; `evidence` puts it in words.
    y, prediction : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The targets and the clean predictions.
    interval : Interval
        The range of each prediction within the threat.
    X_adv : ndarray or DataFrame
        The inputs that attain `adversarial_risk`, in the form of ``X``. With several targets it
        is an array of shape (n_targets, n_samples, n_features); see `attacked`.
    contributions : ndarray of shape (n_targets, n_samples or 1, n_features)
        How much each feature's change adds to the error; one row if all rows are alike.
    coef : ndarray of shape (n_features,) or (n_targets, n_features), or None
        An affine or probed model's coefficients on the raw features that the threat can move.
    loss : Loss
        What turns errors into risks.
    """

    threat: Threat
    method: Method
    y: Array
    prediction: Array
    interval: Interval
    contributions: Array
    interval_at: Callable[[float], Interval]
    X_adv: MatrixLike = None
    coef: Array | None = None
    feature_names: Sequence[str] | None = None
    target_names: Sequence[str] | None = None
    index: Any = None
    loss: Loss = SQUARED_ERROR
    as_given: Callable[[Array], MatrixLike] = field(default=np.asarray)

    @classmethod
    def from_shifts(
        cls, y: Array, prediction: Array, unit_shift: Array, threat: Threat, **fields: Any
    ) -> Self:
        """Return the exact result for predictions that move by ``radius * unit_shift``.

        ``unit_shift`` broadcasts against ``y``. ``fields`` must hold ``contributions``, and may
        replace any other attribute.
        """
        growth = LinearGrowth(prediction, unit_shift)
        defaults: dict[str, Any] = {
            "method": "affine",
            "interval": growth(threat.radius),
            "interval_at": growth,
        }
        return cls(threat=threat, y=y, prediction=prediction, **defaults | fields)

    @property
    def error(self) -> Array:
        """The absolute clean error of each prediction."""
        return self.loss.error(self.prediction, self.y)

    @property
    def worst_error(self) -> Array:
        """The absolute error of each prediction under the attack."""
        return self.loss.worst_error(self.interval, self.y)

    @property
    def worst_error_upper(self) -> Array:
        """The error of each prediction that no attack exceeds."""
        return self.loss.worst_error_upper(self.interval, self.y)

    @property
    def risk(self) -> float:
        """The clean mean squared error."""
        return self.loss.risk_of(self.error)

    @cached_property
    def baseline_risk(self) -> float:
        """The risk of predicting the mean of ``y``, which no attack changes."""
        return self.loss.baseline_risk(self.y)

    @property
    def adversarial_risk(self) -> float:
        """The mean squared error that the attack attains."""
        return self.loss.risk_of(self.worst_error)

    @property
    def adversarial_risk_upper(self) -> float:
        """The mean squared error that no attack exceeds; infinite if there is no such bound."""
        return self.loss.risk_of(self.worst_error_upper)

    @property
    def exact(self) -> bool:
        """Whether the attack and the upper bound coincide."""
        return self.adversarial_risk == self.adversarial_risk_upper

    @property
    def evidence(self) -> str:
        """What the worst case rests on, in words."""
        return _EVIDENCE[self.method]

    @property
    def rows(self) -> DataFrame:
        """A line per row and target: errors, the prediction interval and the main driver."""
        n_samples, n_targets = len(self.y), len(self._targets)
        largest = np.array(self._features, dtype=object)[self.contributions.argmax(axis=2)]
        drivers = np.where(self.contributions.max(axis=2) > 0, largest, np.array(None))
        columns = {
            "y": self.y,
            "prediction": self.prediction,
            **vars(self.interval),
            "error": self.error,
            "worst_error": self.worst_error,
            "worst_error_upper": self.worst_error_upper,
            "driver": np.broadcast_to(drivers.T, (n_samples, n_targets)),
        }
        index = pd.RangeIndex(n_samples) if self.index is None else self.index
        table = {name: np.ravel(values) for name, values in columns.items()}
        targets = list(self._targets) * n_samples
        return pd.DataFrame({"target": targets} | table, index=index.repeat(n_targets))

    @property
    def targets(self) -> DataFrame:
        """A line per target: ``risk``, ``adversarial_risk`` and ``adversarial_risk_upper``."""
        errors = {
            "risk": self.error,
            "adversarial_risk": self.worst_error,
            "adversarial_risk_upper": self.worst_error_upper,
        }
        risks = {
            name: np.atleast_1d(self.loss.of_error(error).mean(axis=0))
            for name, error in errors.items()
        }
        return pd.DataFrame({"target": self._targets} | risks)

    @property
    def drivers(self) -> DataFrame:
        """A line per target and feature, largest first: the error it adds, and its share."""
        tables = []
        for target, added in zip(self._targets, self.contributions.mean(axis=1), strict=True):
            share = np.abs(added) / (np.abs(added).sum() or 1.0)
            table = pd.DataFrame(
                {"target": target, "feature": self._features, "contribution": added, "share": share}
            )
            tables.append(table.sort_values("share", ascending=False, kind="stable"))
        return pd.concat(tables, ignore_index=True)

    def attacked(self, target: int | str = 0) -> MatrixLike:
        """Return the worst inputs for one target, in the form that the model takes."""
        position = self._position(target)
        if self.X_adv is None or len(self._targets) == 1:
            return self.X_adv
        return self.as_given(self.X_adv[position])

    def curve(self, radii: ArrayLike | None = None) -> DataFrame:
        """Return the risks at each radius; by default from 0 to four times the threat's.

        A model that is not affine is attacked anew at each radius.
        """
        if radii is None:
            count = 41 if isinstance(self.interval_at, LinearGrowth) else 9
            radii = default_radii(self.threat.radius or 0.01, count)
        given = as_non_negative(radii, "radii")
        sizes, order = np.unique(given, return_inverse=True)
        intervals = [self._interval(size) for size in sizes.tolist()]
        # An attack that fits a radius fits all larger ones, and a bound holds for all smaller.
        attained = np.maximum.accumulate(
            [self.loss.worst_error(each, self.y) for each in intervals]
        )
        bounds = np.minimum.accumulate(
            [self.loss.worst_error_upper(each, self.y) for each in intervals[::-1]]
        )
        columns = {"adversarial_risk": attained, "adversarial_risk_upper": bounds[::-1]}
        risks = {
            name: self.loss.of_error(errors.reshape(len(sizes), -1)).mean(axis=1)[order]
            for name, errors in columns.items()
        }
        return pd.DataFrame({"radius": given, "risk": self.risk} | risks)

    @cached_property
    def break_even_radius(self) -> float:
        """The radius from which the attack makes the model worse than predicting the mean.

        It is 0 if the clean model is already worse, and infinite if no attack makes it so. Unless
        the result is exact, a better attack could need less: see `safe_radius`.
        """
        return self._crossing(proven=False)

    @cached_property
    def safe_radius(self) -> float:
        """The radius up to which the model is proven to be no worse than predicting the mean."""
        return self._crossing(proven=True) if self._is_proven else 0.0

    def plot(self, ax: "Axes | None" = None, *, radii: ArrayLike | None = None) -> "Axes":
        """Draw the worst-case RMSE against the radius, and return the axes."""
        return plot_radius_curve(
            self.curve(radii),
            self.baseline_risk,
            self.threat.radius,
            exact=self.exact,
            loss=self.loss,
            ax=ax,
        )

    def plot_drivers(
        self, ax: "Axes | None" = None, *, target: int | str = 0, top: int = 15
    ) -> "Axes":
        """Draw the features that add most to one target's error, and return the axes."""
        start = self._position(target) * len(self._features)
        return plot_drivers(self.drivers[start : start + len(self._features)], top=top, ax=ax)

    def plot_intervals(self, ax: "Axes | None" = None, *, target: int | str = 0) -> "Axes":
        """Draw each prediction's range against the true value, and return the axes."""
        rows = self.rows.iloc[self._position(target) :: len(self._targets)]
        return plot_intervals(rows, exact=self.exact, ax=ax)

    def __repr__(self) -> str:
        risks = np.array([self.risk, self.adversarial_risk, self.adversarial_risk_upper])
        clean, worst, upper = (f"{value:.4g}" for value in self.loss.reported(risks))
        if not self._is_proven:
            worst = f"at least {worst}"
        elif not self.exact:
            worst = f"{worst} to {upper}"
        return (
            f"AuditResult({self.loss.label} {clean}, worst case {worst} "
            f"under {self.threat.label}; {self.evidence})"
        )

    @property
    def _is_proven(self) -> bool:
        return self.method in ("affine", "exact", "bracket")

    @property
    def _features(self) -> Sequence[str | int]:
        return self.feature_names or range(self.contributions.shape[2])

    @property
    def _targets(self) -> Sequence[str | int]:
        return self.target_names or range(len(self.contributions))

    def _position(self, target: int | str) -> int:
        known = self._targets if isinstance(target, str) else range(len(self._targets))
        if target not in known:
            raise ValueError(f"There is no target {target!r}; use one of {list(self._targets)}.")
        return list(known).index(target)

    def _interval(self, radius: float) -> Interval:
        return self.interval if radius == self.threat.radius else self.interval_at(radius)

    def _crossing(self, *, proven: bool) -> float:
        if self.risk >= self.baseline_risk:
            return 0.0
        if isinstance(self.interval_at, LinearGrowth):
            unit_shift = self.interval_at.unit_shift
            return self.loss.radius_of_risk(self.error, unit_shift, self.baseline_risk)
        below, above = _crossing_radius(
            lambda radius: (
                self.loss.risks(self._interval(radius), self.y)[proven] > self.baseline_risk
            ),
            start=self.threat.radius or 0.01,
        )
        return below if proven else above


def default_radii(radius: float, count: int = 41) -> Array:
    """Return the radii of a curve: evenly spaced, from 0 to four times the audited one."""
    return np.linspace(0, 4, count) * radius


def _crossing_radius(is_beyond: Callable[[float], bool], start: float) -> tuple[float, float]:
    """Return radii, 1% apart, on either side of the one from which ``is_beyond`` holds."""
    below, above, radius = 0.0, math.inf, start
    for _ in range(_MAX_EXPANSIONS):
        below, above = (below, radius) if is_beyond(radius) else (radius, above)
        if below > 0 and above < math.inf:
            break
        radius = radius / _EXPANSION if below == 0 else radius * _EXPANSION
    else:
        return below, above
    while above > below * (1 + _RADIUS_TOLERANCE):
        radius = math.sqrt(below) * math.sqrt(above)
        below, above = (below, radius) if is_beyond(radius) else (radius, above)
    return below, above
