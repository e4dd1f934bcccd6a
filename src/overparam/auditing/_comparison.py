"""The outcome of a comparison, and what it means for the choice of a model."""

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


@dataclass(frozen=True, eq=False)
class Baseline:
    """The model that ignores its input, and what a claim to beat it must pass.

    Attributes
    ----------
    errors : ndarray of shape (test rows of every fold, n_targets)
    blocks : Blocks
        The independent rows. They give this one test far more degrees of freedom than the folds.
    largest_target : float
    chance_of_trend : dict or None
        If serial rows were assessed in time order, for each model, the p-value that it shares
        no more with the target than a trend or a season.
    folds_leak : bool
        Whether serial rows had their neighbours among the training rows.
    """

    errors: Array
    blocks: Blocks
    largest_target: float
    chance_of_trend: dict[str, float] | None
    folds_leak: bool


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
        return {self.best: "best"} | {name: self._standing(name) for name in others}

    @property
    def tied(self) -> tuple[str, ...]:
        """The other models whose worst case the data cannot tell from that of `best`."""
        return tuple(name for name, word in self.standings.items() if word not in ("best", "worse"))

    @property
    def beats_baseline(self) -> bool:
        """Whether the data show that `best` does better under the threat than the mean."""
        if self.baseline.folds_leak:
            return self.in_time_order is not None and self.in_time_order.beats_baseline
        return self.is_ahead(self.best) and self._follows_changes(self.best)

    @property
    def recommended(self) -> str | None:
        """`best` if it beats the mean; else the model that predicts the mean, if it is good."""
        if self.beats_baseline:
            return self.best
        return next((name for name in self._baselines if self.standings[name] != "worse"), None)

    def is_ahead(self, model: str, metric: str | None = None) -> bool:
        """Return whether a model is clearly ahead of the mean on these folds, leaking or not."""
        size = self._size(model, metric)
        if self._is_tied(self._baseline_size, size):
            return False
        is_far = self._is_far_worse(self._baseline_size, size)
        return is_far or self.above_the_mean(model, metric).high < 0

    @property
    def verdict(self) -> str:
        """Which model to use and how sure that is, in plain words."""
        return " ".join([*self._recommendation(), *self._notes_on_time(), *self._cautions()])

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
        return plot_comparison(self.table, ax=ax)

    def plot_curves(self, ax: "Axes | None" = None, *, radii: ArrayLike | None = None) -> "Axes":
        """Draw `curve`, and return the axes."""
        return plot_radius_curves(self.curve(radii), self.baseline_risk, self.threat.radius, ax=ax)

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
        size = float(self.loss.reported(self._losses_in(model, metric).mean()))
        return size if size > self._rounding else 0.0

    @cached_property
    def _baseline_size(self) -> float:
        return float(self.loss.reported(self.baseline_risk))

    @cached_property
    def _rounding(self) -> float:
        largest = np.asarray(self.baseline.largest_target)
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
            return "tied"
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
        has_rows = self.baseline.blocks.labels.max() + 1 >= _FEWEST_FOR_FAR_WORSE
        return bool(has_rows) and size >= _FAR_WORSE * least

    def _follows_changes(self, model: str) -> bool:
        chances = self.baseline.chance_of_trend
        return chances is None or chances[model] < (1 - self.confidence) / 2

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
        is_futile = self._is_tied(self._baseline_size, self._size(best))
        if len(self.errors) == 1:
            yield f"Only the {best} model was assessed: worst-case {sizes}."
            if not self.beats_baseline:
                yield f"That is {'no' if is_futile else 'not clearly'} better than {mean}."
        elif self.beats_baseline and self.tied:
            yield f"Use the {best} model: it has the lowest worst-case error ({sizes}),"
            yield f"but the data cannot tell it apart from {join_words(self.tied, 'or')}."
        elif self.beats_baseline:
            yield f"Use the {best} model: it clearly has the lowest worst-case error ({sizes})."
        else:
            advice = f"Use the {chosen} model" if chosen else "Use none of these"
            does = "does" if is_futile else "is shown to do"
            yield f"{advice}: under this threat nothing here {does} better than {mean}."
            if not is_futile:
                yield f"The {best} model has the lowest worst-case error ({sizes}),"
                yield f"but it is not clearly better than {self.loss.baseline_label}."
            elif chosen is None:
                yield f"The {best} model comes closest ({sizes})."
            elif alike := [name for name in (best, *self.tied) if name != chosen]:
                yield f"The data cannot tell it apart from {join_words(alike, 'or')}."
        if not (is_futile or self.is_ahead(best)):
            yield "More rows could settle that."

    def _notes_on_time(self) -> Iterator[str]:
        if self.baseline.chance_of_trend is not None:
            yield "The rows depend on their neighbours, so each was predicted from earlier ones."
            if self.is_ahead(self.best) and not self.beats_baseline:
                yield f"The {self.best} model does not clearly follow the target's changes from row"
                yield "to row, so its lead may come from an unrelated trend or season."
        elif self.baseline.folds_leak:
            yield "The rows depend on their neighbours and these folds mix them, so the errors may"
            yield f"be too low; {option('cv', 'time')} assesses them in time order."
            if (check := self.in_time_order) is not None:
                yield f"In that order the worst-case {self.loss.label} of {self.best} is"
                yield f"{format_number(check._size(self.best))}, which is"
                yield f"{'still' if check.beats_baseline else 'not clearly'} better than"
                yield f"{check._baseline_in_words()}."

    def _cautions(self) -> Iterator[str]:
        best, table, clean = self.best, self._table, self.loss.key
        sharpest = table[clean].idxmin()
        if (
            self.standings[sharpest] == "worse"
            and not self._is_tied(self._size(best, clean), self._size(sharpest, clean))
            and self._is_clearly_above(best, sharpest, clean)
            and self.is_ahead(sharpest, clean)
            and self._follows_changes(sharpest)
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
