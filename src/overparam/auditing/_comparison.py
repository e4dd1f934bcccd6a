"""The outcome of a comparison, and what it means for the choice of a model."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from overparam._arrays import EPS
from overparam._options import option
from overparam._text import format_number, join_words
from overparam._typing import Array, DataFrame, Indices
from overparam._validation import as_non_negative, check_choice
from overparam.auditing._baseline import Baseline
from overparam.auditing._fold_fits import HeldOutErrors
from overparam.auditing._result import default_radii
from overparam.auditing._uncertainty import Blocks, Estimate
from overparam.losses import Loss
from overparam.plots import plot_comparison, plot_radius_curves
from overparam.threat import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Standing = Literal["best", "tied", "not clearly worse", "worse"]

_RISKS = ("risk", "adversarial_risk", "adversarial_risk_upper")
_TIE = 0.005
"""Errors within this share of each other agree to nearly the three digits that are printed."""
_FAR_WORSE = 5.0
_FEWEST_FOR_FAR_WORSE = 5
"""On so many rows, chance makes an error five times another about once in 600."""
_SOLVER_ERROR = 1e-10
"""Fits that are the same in theory differ by up to this share of the baseline's error."""
_PREDICTION_STEPS = 16
"""The rounding of a prediction, in steps of the precision of the largest target."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """Held-out clean and worst-case errors of several models on the same folds.

    Attributes
    ----------
    threat : Threat
    loss : Loss
        It names the columns of `table`; squared error gives ``rmse``.
    errors : dict
        Each model's errors on the test rows of every fold, in order.
    rows, fold_of_row : ndarray of int
        The position in ``X`` of each of those test rows, and its fold.
    scheme : {"shuffled", "time", "leave-one-out", "given"}
        How the folds were made.
    assessment : str
        The same in words, such as "on 5 folds of the 60 distinct rows, shuffled once".
    failures : dict
        Why each model that is missing from the table could not be fitted or audited.
    confidence : float
        The level of the intervals and of `standings`.
    in_time_order : Comparison or None
        `best` assessed again, if it beat the mean on folds that mix rows with their neighbours.
    """

    threat: Threat
    loss: Loss
    errors: dict[str, HeldOutErrors]
    rows: Indices
    fold_of_row: Indices
    scheme: str
    assessment: str
    blocks: Blocks
    baseline: Baseline
    failures: dict[str, str]
    confidence: float
    in_time_order: "Comparison | None" = None

    @cached_property
    def baseline_losses(self) -> Array:
        """The loss of predicting the training mean, on each test row."""
        return self._row_losses(self.baseline.errors)

    @property
    def baseline_risk(self) -> float:
        """The held-out risk of predicting the training mean."""
        return float(self.baseline_losses.mean())

    def difference(self, first: str, second: str, metric: str | None = None) -> Estimate:
        """Return ``first``'s error minus ``second``'s, paired.

        ``metric`` is ``"adversarial_rmse"``, the default, or ``"rmse"``. Against a model that
        predicts the mean, the interval is that of `above_the_mean`.
        """
        if check_choice(second, "model", list(self.errors)) in self._baselines:
            return self.above_the_mean(first, metric)
        if check_choice(first, "model", list(self.errors)) in self._baselines:
            return -self.above_the_mean(second, metric)
        terms = self._terms(first, metric), self._terms(second, metric)
        return self.blocks.difference(*terms, self.confidence, self._rounding)

    def above_the_mean(self, model: str, metric: str | None = None) -> Estimate:
        """Return a model's error minus that of predicting the mean.

        The interval is widened for the number of models, since the best of them is reported.
        """
        terms = self._terms(model, metric), self.loss.reported_terms(self.baseline_losses)
        return self.baseline.blocks.difference(*terms, self.selection_confidence, self._rounding)

    @property
    def selection_confidence(self) -> float:
        """The level at which no upper end, of all the models', errs beyond ``1 - confidence``."""
        return 1 - 2 * (1 - self.confidence) / max(2, len(self.errors) - len(self._baselines))

    @cached_property
    def best(self) -> str:
        """The model of least adversarial risk; among equals, the one given first."""
        least = min(map(self._size, self.errors)) + self._rounding
        return next(name for name in self.errors if self._size(name) <= least)

    @cached_property
    def standings(self) -> dict[str, Standing]:
        """Each model, best first, as "best", "tied", "not clearly worse" or "worse".

        A model is tied if its worst case is within half a percent of the best. It is worse if
        the difference is significant, or if its worst case is five times the best.
        """
        others = sorted((name for name in self.errors if name != self.best), key=self._rank)
        return {name: self._standing(name) for name in (self.best, *others)}

    @property
    def tied(self) -> tuple[str, ...]:
        """The other models whose worst case the data cannot tell from that of `best`."""
        return tuple(name for name, word in self.standings.items() if word not in ("best", "worse"))

    @cached_property
    def beats_baseline(self) -> bool:
        """Whether the data show that `best` does better under the threat than the mean."""
        if self.baseline.folds_leak:
            is_confirmed = self.in_time_order is not None and self.in_time_order.beats_baseline
            return is_confirmed and self._is_ahead(self.best)
        return self._is_surely_ahead(self.best)

    @property
    def recommended(self) -> str | None:
        """The model to use, or None if none of them is of use.

        It is `best` if that beats the mean, or if it has the lower worst case and its predictions
        follow the target beyond chance. Otherwise it is the model that predicts the mean.
        """
        if self._best_is_of_use:
            return self.best
        return next((name for name in self._baselines if self.standings[name] != "worse"), None)

    @property
    def needs_time_order(self) -> bool:
        """Whether `best` seems of use, on folds that mix rows with their neighbours."""
        return self.baseline.folds_leak and self._seems_of_use

    @property
    def verdict(self) -> str:
        """Which model to use and how sure that is, in plain words."""
        parts = self._recommendation(), self._doubts(), self._notes_on_time(), self._cautions()
        return " ".join(itertools.chain(*parts))

    @property
    def table(self) -> DataFrame:
        """A line per model, indexed by name. Differences are in worst-case error, from `best`."""
        return self._table.copy()

    @property
    def folds(self) -> DataFrame:
        """A line per model and fold: ``n_test`` and the three risks."""
        sizes = np.bincount(self.fold_of_row)
        tables = [
            pd.DataFrame(
                {"model": name, "fold": np.arange(len(sizes)), "n_test": sizes}
                | {risk: np.bincount(self.fold_of_row, each) / sizes for risk, each in by.items()}
            )
            for name, by in self._losses.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def curve(self, radii: ArrayLike | None = None) -> DataFrame:
        """Return each affine model's adversarial risk by radius, with the fits held as they are.

        By default the radii run from 0 to four times the threat's.
        """
        given = default_radii(self.threat.radius) if radii is None else radii
        sizes = as_non_negative(given, "radii")
        lines = [
            (name, size, self.loss.risk_of(self.errors[name].clean + size * unit_shift))
            for name, unit_shift in self._unit_shifts().items()
            for size in sizes.tolist()
        ]
        return pd.DataFrame(lines, columns=["model", "radius", "adversarial_risk"])

    @property
    def break_even_radii(self) -> dict[str, float]:
        """The radius from which each affine model is worse than predicting the mean."""
        return {
            name: self.loss.radius_of_risk(self.errors[name].clean, unit_shift, self.baseline_risk)
            if self._size(name, self.loss.key) < self._baseline_size - self._rounding
            else 0.0
            for name, unit_shift in self._unit_shifts().items()
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's clean and worst-case error, and return the axes."""
        return plot_comparison(self.table, loss=self.loss, ax=ax)

    def plot_curves(self, ax: "Axes | None" = None, *, radii: ArrayLike | None = None) -> "Axes":
        """Draw `curve`, and return the axes."""
        curve, radius = self.curve(radii), self.threat.radius
        return plot_radius_curves(curve, self.baseline_risk, radius, loss=self.loss, ax=ax)

    def __repr__(self) -> str:
        return f"{self._table[[*self._metrics, 'evidence']]}\n{self.verdict}"

    # Figures

    @property
    def _metrics(self) -> dict[str, str]:
        return {self.loss.key: "risk", f"adversarial_{self.loss.key}": "adversarial_risk"}

    @cached_property
    def _losses(self) -> dict[str, dict[str, Array]]:
        return {
            name: dict(zip(_RISKS, map(self._row_losses, (e.clean, e.worst, e.upper)), strict=True))
            for name, e in self.errors.items()
        }

    def _row_losses(self, errors: Array) -> Array:
        return np.asarray(self.loss.of_error(errors).mean(axis=1))

    def _losses_in(self, model: str, metric: str | None) -> Array:
        metrics = list(self._metrics)
        risk = self._metrics[check_choice(metric or metrics[1], "metric", metrics)]
        return self._losses[check_choice(model, "model", list(self.errors))][risk]

    def _terms(self, model: str, metric: str | None = None) -> Array:
        return self.loss.reported_terms(self._losses_in(model, metric))

    def _size(self, model: str, metric: str | None = None) -> float:
        """Return a model's reported error, which is 0 if it is only rounding."""
        return self._sizes[model][metric or f"adversarial_{self.loss.key}"]

    @cached_property
    def _sizes(self) -> dict[str, dict[str, float]]:
        def size(losses: Array) -> float:
            reported = float(self.loss.reported(losses.mean()))
            return reported if reported > self._rounding else 0.0

        return {
            name: {metric: size(losses[risk]) for metric, risk in self._metrics.items()}
            for name, losses in self._losses.items()
        }

    @cached_property
    def _baseline_size(self) -> float:
        return float(self.loss.reported(self.baseline_risk))

    @cached_property
    def _rounding(self) -> float:
        largest = np.asarray(np.abs(self.baseline.y).max())
        step = self.loss.error(largest * (1 + _PREDICTION_STEPS * EPS), largest)
        return _SOLVER_ERROR * self._baseline_size + float(step)

    @cached_property
    def _baselines(self) -> list[str]:
        """The models that predict the mean on every fold, in the order given."""
        return [
            name
            for name, errors in self.errors.items()
            if np.abs(errors.worst - self.baseline.errors).max() <= self._rounding
        ]

    @cached_property
    def _table(self) -> DataFrame:
        lines, key = {}, self.loss.key
        for name, errors in self.errors.items():
            clean, worst, upper = self._losses[name].values()
            excess = self.difference(name, self.best)
            lines[name] = {
                **{metric: self._size(name, metric) for metric in self._metrics},
                "evidence": errors.evidence,
                "risk": clean.mean(),
                "risk_se": self.blocks.standard_error(clean),
                "adversarial_risk": worst.mean(),
                "adversarial_risk_se": self.blocks.standard_error(worst),
                "adversarial_risk_upper": upper.mean(),
                "exact": np.array_equal(errors.worst, errors.upper),
                f"{key}_difference": excess.value,
                f"{key}_difference_low": excess.low,
                f"{key}_difference_high": excess.high,
                "p_value": excess.p_value,
            }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("model")

    def _unit_shifts(self) -> dict[str, Array]:
        """Return what a radius of 1 adds to the errors of each affine model."""
        if self.threat.radius == 0:
            raise ValueError("A radius of 0 says nothing about others; compare at a larger one.")
        return {
            name: (each.worst - each.clean) / self.threat.radius
            for name, each in self.errors.items()
            if each.is_affine
        }

    # Judgements

    def _rank(self, model: str) -> float:
        """Order by error, but keep the order given among models that differ by rounding."""
        size = self._size(model)
        return min(s for s in map(self._size, self.errors) if s >= size - self._rounding)

    def _standing(self, model: str) -> Standing:
        size, least = self._size(model), self._size(self.best)
        if self._is_tied(size, least):
            return "best" if model == self.best else "tied"
        if model in self._baselines:
            is_far = self._is_far_worse(size, least) and not self.baseline.folds_leak
            is_clear = is_far or self.beats_baseline
        else:
            is_clear = self._is_far_worse(size, least) or self._is_clearly_above(model, self.best)
        return "worse" if is_clear else "not clearly worse"

    def _is_clearly_above(self, model: str, other: str, metric: str | None = None) -> bool:
        return self.difference(model, other, metric).low > 0

    def _is_tied(self, size: float, least: float) -> bool:
        return size <= least * (1 + _TIE) + self._rounding

    def _is_far_worse(self, size: float, least: float) -> bool:
        has_rows = self.baseline.blocks.count >= _FEWEST_FOR_FAR_WORSE
        return has_rows and size >= _FAR_WORSE * least

    def _is_ahead(self, model: str, metric: str | None = None) -> bool:
        """Return whether a model's error is clearly below the mean's, whatever the cause."""
        size = self._size(model, metric)
        if self._is_tied(self._baseline_size, size):
            return False
        is_far = self._is_far_worse(self._baseline_size, size)
        return is_far or self.above_the_mean(model, metric).high < 0

    def _is_surely_ahead(self, model: str, metric: str | None = None) -> bool:
        """Return whether it is ahead, and not through a trend that it shares by chance."""
        is_ahead = self._is_ahead(model, metric)
        return is_ahead and (self.baseline.series is None or self._shows_signal(model))

    def _shows_signal(self, model: str) -> bool:
        level = (1 - self.selection_confidence) / 2
        return self.baseline.shows_signal(self.errors[model].prediction, level)

    @property
    def _is_futile(self) -> bool:
        return self._is_tied(self._baseline_size, self._size(self.best))

    @property
    def _seems_of_use(self) -> bool:
        is_lower = not self._is_futile
        return is_lower and (self._is_surely_ahead(self.best) or self._shows_signal(self.best))

    @cached_property
    def _best_is_of_use(self) -> bool:
        if self.baseline.folds_leak:
            return self.in_time_order is not None and self.in_time_order._best_is_of_use
        return self._seems_of_use

    # Words

    def _sizes_in_words(self, model: str) -> str:
        worst, clean = map(format_number, (self._size(model), self._size(model, self.loss.key)))
        hedge = "" if self._table["exact"][model] else "at least "
        return f"{self.loss.label} {hedge}{worst}, against {clean} on clean inputs"

    def _baseline_in_words(self) -> str:
        size = format_number(self._baseline_size if self._baseline_size > self._rounding else 0.0)
        return f"{self.loss.baseline_label} ({self.loss.label} {size})"

    def _recommendation(self) -> Iterator[str]:
        best, chosen, mean = self.best, self.recommended, self._baseline_in_words()
        sizes = self._sizes_in_words(best)
        lowest = f"the lowest worst-case error ({sizes})"
        if len(self.errors) == 1:
            yield f"Only the {best} model was assessed: worst-case {sizes}."
        elif self._best_is_of_use and self.tied:
            yield f"Use the {best} model: it has {lowest},"
            yield f"but the data cannot tell it apart from {join_words(self.tied, 'or')}."
        elif self._best_is_of_use:
            yield f"Use the {best} model: it {'clearly ' * self.beats_baseline}has {lowest}."
        else:
            advice = f"Use the {chosen} model" if chosen else "Use none of these"
            does = "does" if self._is_futile else "is shown to do"
            yield f"{advice}: under this threat nothing here {does} better than {mean}."
            if not self._is_futile:
                yield f"The {best} model has {lowest}."
            elif chosen is None:
                yield f"The {best} model comes closest ({sizes})."
            elif alike := [name for name in (best, *self.tied) if name != chosen]:
                yield f"The data cannot tell it apart from {join_words(alike, 'or')}."

    def _doubts(self) -> Iterator[str]:
        """Yield why the lead of `best` over the mean is not a claim to beat it."""
        mean = self._baseline_in_words()
        if self._is_futile:
            if len(self.errors) == 1:
                yield f"That is no better than {mean}."
        elif not self._is_ahead(self.best):
            if self._best_is_of_use:
                yield "Its predictions follow the target beyond chance."
            elif len(self.errors) > 1:
                mean = self.loss.baseline_label
            yield f"It is not clearly better than {mean}; more rows could settle that."
        elif self.baseline.series is not None and not self.beats_baseline:
            yield "It does not clearly follow the target's changes from row to row, so its lead"
            yield "may come from an unrelated trend or season."

    def _notes_on_time(self) -> Iterator[str]:
        if self.baseline.series is not None:
            yield "The rows depend on their neighbours, so each was predicted from earlier ones."
        elif self.baseline.folds_leak:
            yield "The rows depend on their neighbours and these folds mix them, so the errors may"
            yield f"be too low; {option('cv', 'time')} assesses them in time order."
            if (check := self.in_time_order) is not None:
                yield f"In that order the worst-case {self.loss.label} of {self.best} is"
                yield f"{format_number(check._size(self.best))}, which is"
                yield "still" if check.beats_baseline else "not shown to be"
                yield f"better than {check._baseline_in_words()}."

    def _cautions(self) -> Iterator[str]:
        best, table, clean = self.best, self._table, self.loss.key
        sharpest = table[clean].idxmin()
        if (
            self.standings[sharpest] == "worse"
            and not self._is_tied(self._size(best, clean), self._size(sharpest, clean))
            and self._is_clearly_above(best, sharpest, clean)
            and self._is_surely_ahead(sharpest, clean)
            and not self.baseline.folds_leak
        ):
            low, high = (format_number(self._size(sharpest, metric)) for metric in self._metrics)
            yield f"On clean inputs {sharpest} is better ({self.loss.label} {low}),"
            yield f"but its worst case is {high}."
            if 0 < (radius := self.break_even_radii.get(sharpest, 0)) < self.threat.radius:
                share = format_number(100 * radius / self.threat.radius, 2)
                yield f"It does better than {self.loss.baseline_label} only if input errors stay"
                yield f"within {share}% of those assumed."
        rivals = list(table["adversarial_risk"].drop(best))
        rivals += [self.baseline_risk] if self.beats_baseline else []
        bound = table["adversarial_risk_upper"][best]
        if not table["exact"][best] and any(risk < bound for risk in rivals):
            yield f"A stronger attack on {best} could change the order."
        for name, reason in self.failures.items():
            yield f"The {name} model failed and is left out ({reason})."
