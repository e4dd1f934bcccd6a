"""What a curve says, as numbers and in words, and whether it beats a constant prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from overparam._typing import Array, Indices
from overparam.losses import SAME_RISK, Loss

_PEAK_PROMINENCE = 1.5
"""A bump in the test risk counts as a peak if it stands this many times above both sides."""
_PEAK_ERRORS, _LEAST_PEAK = 5, 0.02
"""An error rate's peak must rise by more standard errors than 45 sizes span by chance, and by two
points in a hundred."""
_PEAK_ERRORS_OF_ONE_SET = 4
"""Fewer, since sizes that share their test rows err together."""
_ROUNDING_RISK = 1e-20
"""Below this share of the baseline's risk, a fit is exact but for rounding."""
_LEVEL = 0.025
"""Of each test against the baseline. The size that is tested is the best of many, and with this
level at most 5% of simulated sweeps of pure noise are still said to beat the mean."""
LEAST_GAIN = 0.02
"""A risk that is lower than the baseline's by less than this share is no better in practice."""
_SINGULAR = {"features": "feature", "training samples": "training sample", "leaves": "leaf"}


@dataclass(frozen=True)
class Point:
    """A size and its test risk, as in `Curve.summary`."""

    size: int
    risk: float


@dataclass(frozen=True)
class BestUnderAttack:
    """The size with the least median adversarial risk under one threat."""

    threat: str
    description: str
    size: int
    risk: float
    adversarial_risk: float
    adversarial_risk_upper: float
    at_best_clean: float
    """The adversarial risk of the size that is best on clean inputs."""
    exact: bool
    """False if the adversarial risks are only those of the strongest attack found."""


@dataclass(frozen=True)
class Findings:
    """The landmarks of a curve. ``str`` puts them in words, with errors as people read them."""

    axis: str
    unit: str
    """What the sizes count, such as ``"features"``."""
    threshold: int | None
    peak: Point | None
    """None if the test risk has no marked peak between the smallest and the largest size."""
    best: Point | None
    """None if no size clearly beats the baseline, and always if the sizes count samples."""
    largest: Point
    attacks: tuple[BestUnderAttack, ...]
    """Empty unless a size beats the baseline. Of training samples, only the most compete."""
    beats_baseline: bool | None
    """Whether a size clearly beats the baseline; None if the curve does not hold that."""
    baseline_risk: float | None
    """The median risk of the best constant prediction, where it was measured."""
    least_risk: float
    """The least median risk of the sizes that compete."""
    is_min_norm: bool
    loss: Loss = field(repr=False)

    def __str__(self) -> str:
        where = ""
        if self.threshold is not None:
            where = f"; the interpolation threshold is at {self.threshold:,}"
        if self.peak is None:
            lines = [f"The test error has no peak among these sizes{where}."]
        else:
            lines = [f"The test error peaks at {self._point(self.peak)}{where}."]
        lines += self._on_samples() if self.axis == "n_samples" else [self._on_best_size()]
        return "\n".join([*lines, *map(self._on_attack, self.attacks)])

    def _on_best_size(self) -> str:
        if self.best is None:
            least = f"The least {self.loss.label} of any size is {self._shown(self.least_risk)}."
            return f"No size clearly beats {self._baseline()}, so none is best. {least}"
        words = f"Best on clean inputs: {self._point(self.best)}"
        if self.largest.size == self.best.size:
            words += ", the largest size tried."
        else:
            words += f". The largest size tried: {self._point(self.largest)}."
        if self.baseline_risk is not None:
            baseline = self.loss.baseline_label.capitalize()
            words += f" {baseline} gives {self._shown(self.baseline_risk)}."
        return words

    def _on_samples(self) -> list[str]:
        lines = []
        if self.is_min_norm:
            rise = "Any rise towards the threshold" if self.peak is None else "This"
            lines.append(
                f"{rise} is the minimum-norm fit's peak, and no reason to leave rows out: a ridge "
                "penalty removes it."
            )
        elif self.peak is not None:
            lines.append("This is no reason to leave rows out: regularise the fit more instead.")
        most = f"With the most rows, {self._point(self.largest)}"
        if self.baseline_risk is None:
            return [*lines, f"{most}."]
        verb = "beats" if self.beats_baseline else "does not clearly beat"
        return [*lines, f"{most}, the fit {verb} {self._baseline()}."]

    def _on_attack(self, best: BestUnderAttack) -> str:
        worst = self._shown(best.adversarial_risk)
        if not best.exact and math.isinf(best.adversarial_risk_upper):
            worst = f"at least {worst}"
        elif not best.exact and best.adversarial_risk_upper > best.adversarial_risk:
            worst = f"between {worst} and {self._shown(best.adversarial_risk_upper)}"
        worst = f"worst-case {self.loss.label} {worst}"
        # No attack moves a constant prediction.
        is_useless = self.baseline_risk is not None and best.adversarial_risk >= self.baseline_risk
        if self.axis == "n_samples":
            verdict = f", no better than {self.loss.baseline_label}" if is_useless else ""
            return f"With {best.description}: {worst}{verdict}."
        found = f"{self._size(best.size)} ({worst})"
        words = f"Best with {best.description}: {found}."
        if is_useless:
            words = (
                f"With {best.description}, no size beats {self.loss.baseline_label}; "
                f"the nearest is {found}."
            )
        if self.best is not None and best.size != self.best.size:
            other = f"{'' if best.exact else 'at least '}{self._shown(best.at_best_clean)}"
            words += f" The worst case at {self._size(self.best.size)} is {other}."
        return words

    def _baseline(self) -> str:
        assert self.baseline_risk is not None
        return f"{self.loss.baseline_label} ({self.loss.label} {self._shown(self.baseline_risk)})"

    def _point(self, point: Point) -> str:
        return f"{self._size(point.size)} ({self.loss.label} {self._shown(point.risk)})"

    def _size(self, size: int) -> str:
        return f"{size:,} {self.unit}" if size > 1 else f"1 {_SINGULAR[self.unit]}"

    def _shown(self, risk: float) -> str:
        if math.isinf(risk):
            return "infinite"
        if self.loss.is_count:
            return self.loss.text(risk)
        return f"{float(f'{float(self.loss.reported(risk)):.3g}'):,.6g}"


def find_landmarks(
    medians: pd.DataFrame,
    fits: pd.DataFrame,
    *,
    axis: str,
    unit: str,
    threshold: int | None,
    descriptions: Mapping[str, str],
    overlap: float,
    is_min_norm: bool,
    loss: Loss,
) -> Findings:
    """Read the findings off a row per threat and size, and a row per fit.

    ``overlap`` is as in `_beats_baseline`.
    """
    fitted = medians[medians["risk"].notna()].set_index(axis).sort_index(kind="stable")
    if fitted.empty:
        raise ValueError("Every fit failed; the table's `error` column gives the reasons.")
    clean = fitted.groupby(axis).first()
    risk = clean["risk"]

    def point(size: int) -> Point:
        return Point(int(size), float(risk[size]))

    # A well-regularised fit never loses by more rows, so fewer are never on offer.
    choices = risk.index[-1:] if axis == "n_samples" else risk.index
    lowest = _least(risk[choices])
    baseline_risk = is_better = None
    if "baseline_risk" in fits:
        baseline_risk = float(clean["baseline_risk"][lowest])
        rows = fits[(fits[axis] == lowest) & fits["risk"].notna()]
        measured = rows[["risk", "baseline_risk", "baseline_dof"]].to_numpy().T
        is_lower = float(risk[lowest]) < (1 - LEAST_GAIN) * baseline_risk
        test = _beats_majority if loss.is_count else _beats_baseline
        is_better = is_lower and test(*measured, overlap=overlap)

    attacks = []
    for threat, description in () if is_better is False else descriptions.items():
        rows = fitted[fitted["threat"] == threat]
        attained, upper = rows["adversarial_risk"], rows["adversarial_risk_upper"]
        size = _least(attained[choices])
        attacks.append(
            BestUnderAttack(
                threat,
                description,
                size,
                risk=float(risk[size]),
                adversarial_risk=float(attained[size]),
                adversarial_risk_upper=float(upper[size]),
                at_best_clean=float(attained[lowest]),
                exact=not (upper > attained * (1 + SAME_RISK)).any(),
            )
        )
    sides = np.maximum(risk.cummin(), risk[::-1].cummin()[::-1])
    level = sides + _least_rise(fits, axis, overlap) if loss.is_count else _PEAK_PROMINENCE * sides
    peak = int(risk[risk > level].idxmax()) if (risk > level).any() else None
    largest = point(risk.index[-1])
    return Findings(
        axis,
        unit,
        threshold,
        None if peak is None else point(peak),
        None if is_better is False or axis == "n_samples" else point(lowest),
        largest,
        tuple(attacks),
        is_better,
        baseline_risk,
        float(risk[lowest]),
        is_min_norm,
        loss,
    )


def without_rounding(risk: Any, baseline_risk: Any) -> Any:
    """Return risks with 0 for those of fits that are exact but for rounding."""
    return risk * (risk > _ROUNDING_RISK * baseline_risk)


def _least(risk: pd.Series) -> int:
    """Return the smallest size whose risk is the least but for rounding."""
    return int((risk <= risk.min() * (1 + SAME_RISK)).idxmax())


def _least_rise(fits: pd.DataFrame, axis: str, overlap: float) -> float:
    """Return how far a mean error rate must stand above both sides to be a peak."""
    error = float(fits.groupby(axis)["risk"].sem().median())
    rises = [_LEAST_PEAK, _PEAK_ERRORS * error]
    if math.isnan(error) or math.isinf(overlap):
        # One set of test rows does not show its own scatter, so that of a binomial stands in.
        rate, rows = fits["risk"].median(), fits[["baseline_dof", "n_samples"]].median().min()
        rises.append(_PEAK_ERRORS_OF_ONE_SET * math.sqrt(rate * (1 - rate) / rows))
    return float(np.nanmax(rises))


def _beats_majority(risk: Array, baseline: Array, dof: Array, *, overlap: float) -> bool:
    """Do `_beats_baseline` for error rates, whose ``dof`` count the independent test rows.

    This is McNemar's test, with the share of rows that just one of two unrelated answers has right.
    """
    from scipy.special import ndtri

    ours, theirs = float(risk.mean()), float(baseline.mean())
    rows = float(np.median(dof)) / min(1 / len(risk) + overlap, 1.0)
    differing = ours * (1 - theirs) + theirs * (1 - ours)
    return bool(ours - theirs < ndtri(_LEVEL) * math.sqrt(differing / rows))


def degrees_of_freedom(losses: Array, bundles: Indices | None, *, in_time: bool) -> float:
    """Return how many independent Gaussian errors give a risk as uncertain as this one.

    That is Satterthwaite's approximation, and never more than the independent test rows. Rows of
    one bundle count together, and rows ``in_time`` order are discounted by their autocorrelation.
    """
    labels = np.arange(len(losses)) if bundles is None else bundles
    independent = independent_rows(losses, bundles, in_time=False)
    if not 0 < losses.mean() < math.inf or independent <= 1:
        return 1.0
    deviations = losses / losses.mean() - 1
    sums = np.bincount(labels, deviations) / len(losses)
    variance = float(sums @ sums) * independent / (independent - 1)
    dof = 2 / max(variance, 2 / independent)
    return max(dof * (_serial_discount(deviations) if in_time else 1.0), 1.0)


def independent_rows(losses: Array, bundles: Indices | None, *, in_time: bool) -> float:
    """Return how many independent rows these are worth, if those of a bundle count together."""
    counts = np.ones(len(losses)) if bundles is None else np.bincount(bundles)
    count = len(losses) ** 2 / float(counts @ counts)
    return max(count * (_serial_discount(losses - losses.mean()) if in_time else 1.0), 1.0)


def _serial_discount(deviations: Array) -> float:
    if not deviations.any():
        return 1.0
    correlation = max(float(deviations[1:] @ deviations[:-1] / (deviations @ deviations)), 0.0)
    return (1 - correlation) / (1 + correlation)


def _beats_baseline(risk: Array, baseline: Array, dof: Array, *, overlap: float) -> bool:
    """Return whether the fits of one size clearly beat the constant prediction.

    Either of two tests suffices. Large gains fall below all that the baseline's risk could be by
    chance on such test rows, and small ones show in a paired t test over the repeats.

    Parameters
    ----------
    risk, baseline, dof : ndarray of shape (n_repeats,)
        Both risks on the same test rows, and the baseline's `degrees_of_freedom`, which are
        infinite if the risks are exact.
    overlap : float
        How much the repeats share, as in Nadeau and Bengio (2003): 0 for fresh data, test rows
        over training rows for random splits of one table, and infinity for fixed test rows.
    """
    from scipy.special import chdtri, stdtrit

    if not (np.all(baseline > 0) and np.isfinite(risk).all()):
        return False
    logs = np.log(np.maximum(risk / baseline, _ROUNDING_RISK))
    mean, share = float(logs.mean()), 1 / len(logs) + overlap
    pooled = float(np.median(dof)) / min(share, 1.0)
    if math.isinf(pooled) or math.exp(mean) < chdtri(pooled, 1 - _LEVEL) / pooled:
        return True
    if len(logs) == 1 or math.isinf(overlap):
        return False
    return bool(mean < stdtrit(len(logs) - 1, _LEVEL) * math.sqrt(share * logs.var(ddof=1)))
