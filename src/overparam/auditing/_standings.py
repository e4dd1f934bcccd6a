"""Which of some held-out errors is best, and how sure that is.

A claim for a model rests on its proven bound, and a claim against it on the attack that was found.
So a loose bracket can leave a question open, but it cannot answer one wrongly.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from overparam._typing import Array
from overparam.auditing._baseline import Baseline
from overparam.auditing._held_out import HeldOutErrors
from overparam.auditing._uncertainty import Blocks, Estimate
from overparam.losses import Loss

Standing: TypeAlias = Literal["best", "tied", "not clearly worse", "worse"]
Side: TypeAlias = Literal["clean", "worst", "upper", "assured", "by_chance"]
"""One of the errors of `HeldOutErrors`."""

_TIE = 0.005
"""Errors within this share of each other agree to nearly the three digits that are printed."""
_FAR_WORSE = 5.0
_FEWEST_FOR_FAR_WORSE = 5
"""On so many rows, chance makes an error five times another about once in 600."""
_SOLVER_ERROR = 1e-10
"""Fits that are the same in theory differ by up to this share of the baseline's error."""


@dataclass(frozen=True, eq=False)
class Standings:
    """The judgements of a `Comparison`, which describes those that it shows."""

    errors: dict[str, HeldOutErrors]
    loss: Loss
    blocks: Blocks
    baseline: Baseline
    confidence: float
    in_time_order: "Standings | None"
    is_measured: bool

    # Figures

    def losses(self, model: str, side: Side) -> Array:
        """Return a model's loss on each test row."""
        if (model, side) not in self._losses:
            self._losses[model, side] = self._row_losses(getattr(self.errors[model], side))
        return self._losses[model, side]

    def size(self, model: str, side: Side = "worst") -> float:
        """Return a model's reported error, which is 0 if it is only rounding."""
        reported = float(self.loss.reported(self.losses(model, side).mean()))
        return reported if reported > self.rounding else 0.0

    def exact_rows(self, model: str) -> float:
        """Return the share of the rows on which the attack meets the bound."""
        return float(np.mean(self.losses(model, "worst") == self.losses(model, "upper")))

    def evidence(self, model: str) -> str:
        """Return whether a worst case is "exact", "bracketed" or "at least"."""
        if self.exact_rows(model) == 1:
            return "exact"
        # A bound is infinite where a divisor can vanish, or a sum overflow.
        is_bounded = self.errors[model].is_proven and np.isfinite(self.size(model, "upper"))
        return "bracketed" if is_bounded else "at least"

    @cached_property
    def baseline_losses(self) -> Array:
        return self._row_losses(self.baseline.errors)

    @cached_property
    def baseline_size(self) -> float:
        return float(self.loss.reported(self.baseline_losses.mean()))

    @cached_property
    def rounding(self) -> float:
        """Reported errors that differ by this much are equal."""
        return _SOLVER_ERROR * self.baseline_size + self.baseline.y_rounding

    @cached_property
    def baselines(self) -> list[str]:
        """The models that are the baseline on every fold, in the order given."""
        return [n for n, each in self.errors.items() if self.baseline.is_model(each, self.rounding)]

    @property
    def selection_confidence(self) -> float:
        return 1 - 2 * (1 - self.confidence) / max(2, len(self.errors) - len(self.baselines))

    def difference(self, first: tuple[str, Side], second: tuple[str, Side]) -> Estimate:
        """Return one model's error minus another's, paired."""
        # Rare classes can leave a fold's majority behind the baseline, which takes the best one.
        if self._is_the_baseline(second[0]):
            return self.above_baseline(*first)
        if self._is_the_baseline(first[0]):
            return -self.above_baseline(*second)
        return self._paired(self.blocks, self.losses(*first), self.losses(*second), self.confidence)

    def above_baseline(self, model: str, side: Side) -> Estimate:
        losses = self.losses(model, side), self.baseline_losses
        return self._paired(self.baseline.blocks, *losses, self.selection_confidence)

    def _is_the_baseline(self, model: str) -> bool:
        is_same = abs(self.size(model) - self.baseline_size) <= self.rounding
        return model in self.baselines and (is_same or not self.loss.is_count)

    def _paired(self, blocks: Blocks, first: Array, second: Array, confidence: float) -> Estimate:
        terms = self.loss.reported_terms(first), self.loss.reported_terms(second)
        return blocks.difference(*terms, confidence, self.rounding, by_ratio=not self.loss.is_count)

    def _row_losses(self, errors: Array) -> Array:
        return np.asarray(self.loss.of_error(errors).mean(axis=1))

    @cached_property
    def _losses(self) -> dict[tuple[str, Side], Array]:
        return {}

    # Judgements

    @cached_property
    def lowest(self) -> str:
        """The model whose attack found the least error; among equals, the one given first."""
        return min(self.errors, key=self._rank)

    @cached_property
    def best(self) -> str:
        lowest = self.lowest
        ceiling = self.size(lowest, "upper") - self.rounding
        surer = [
            name
            for name in self.errors
            if self.size(name, "upper") < ceiling
            and self.is_ahead(name)
            and not self.is_worse(name, lowest, "worst")
        ]
        return min(surer, key=lambda name: self.size(name, "upper"), default=lowest)

    @cached_property
    def standings(self) -> dict[str, Standing]:
        others = sorted((name for name in self.errors if name != self.best), key=self._rank)
        return {self.best: "best", **{name: self._standing(name) for name in others}}

    @property
    def tied(self) -> tuple[str, ...]:
        return tuple(name for name, word in self.standings.items() if word not in ("best", "worse"))

    @cached_property
    def beats_baseline(self) -> bool:
        if self.baseline.folds_leak:
            is_confirmed = self.in_time_order is not None and self.in_time_order.beats_baseline
            return is_confirmed and self.is_ahead(self.best)
        return self.is_surely_ahead(self.best)

    @property
    def recommended(self) -> str | None:
        if self.best_is_of_use:
            return self.best
        baselines = (name for name in self.baselines if self.standings[name] != "worse")
        return self.useful_when_remeasured or next(baselines, None)

    @cached_property
    def remeasured(self) -> dict[str, float]:
        """The error to expect of each affine regressor, if the whole threat was measured."""
        if not self.is_measured or self.loss.is_count:
            return {}
        return {n: self.size(n, "by_chance") for n, each in self.errors.items() if each.is_affine}

    @cached_property
    def useful_when_remeasured(self) -> str | None:
        """The model of least `remeasured` error, if that is of use although no worst case is."""
        if self.best_is_of_use or self.baseline.folds_leak or not self.remeasured:
            return None
        model = min(self.remeasured, key=self.remeasured.__getitem__)
        return model if self.seems_of_use(model, "by_chance") else None

    @property
    def is_futile(self) -> bool:
        """Whether even the best model is no better than the baseline."""
        return self.is_tied(self.baseline_size, self.size(self.best))

    def seems_of_use(self, model: str, side: Side = "worst") -> bool:
        """Return whether a model is of use, if these folds can be trusted."""
        if self.is_tied(self.baseline_size, self.size(model, side)):
            return False
        is_ahead = self.is_surely_ahead(model, "assured" if side == "worst" else side)
        return is_ahead or self._shows_signal(model)

    @cached_property
    def best_is_of_use(self) -> bool:
        if self.baseline.folds_leak:
            return self.in_time_order is not None and self.in_time_order.best_is_of_use
        return self.seems_of_use(self.best)

    def is_tied(self, size: float, least: float) -> bool:
        """Return whether an error is no higher than another, to the digits that are printed."""
        return size <= least * (1 + _TIE) + self.rounding

    def is_worse(self, model: str, other: str, side: Side = "assured") -> bool:
        """Return whether a model's attained error is clearly above one of another's."""
        size, least = self.size(model), self.size(other, side)
        if self.is_tied(size, least):
            return False
        return self._is_far(size, least) or self.difference((model, "worst"), (other, side)).low > 0

    def is_ahead(self, model: str, side: Side = "assured") -> bool:
        """Return whether a model's error is clearly below the baseline's, whatever the cause."""
        size = self.size(model, side)
        if self.is_tied(self.baseline_size, size):
            return False
        return self._is_far(self.baseline_size, size) or self.above_baseline(model, side).high < 0

    def is_surely_ahead(self, model: str, side: Side = "assured") -> bool:
        """Return whether it is ahead, and not through a trend that it shares by chance."""
        is_ahead = self.is_ahead(model, side)
        return is_ahead and (self.baseline.series is None or self._shows_signal(model))

    def _rank(self, model: str) -> float:
        """Order by error, but keep the order given among models that differ by rounding."""
        size = self.size(model)
        return min(s for s in map(self.size, self.errors) if s >= size - self.rounding)

    def _standing(self, model: str) -> Standing:
        pair = model, self.best
        highest = max(self.size(name, "assured") for name in pair)
        if self.is_tied(highest, min(map(self.size, pair))):
            return "tied"
        if model in self.baselines:
            is_far = self._is_far(self.size(model), self.size(self.best, "assured"))
            is_clear = (is_far and not self.baseline.folds_leak) or self.beats_baseline
        else:
            is_clear = self.is_worse(model, self.best)
        return "worse" if is_clear else "not clearly worse"

    def _is_far(self, size: float, least: float) -> bool:
        """Return whether an error is so many times another that no test is needed."""
        has_rows = self.baseline.blocks.count >= _FEWEST_FOR_FAR_WORSE
        return has_rows and size >= _FAR_WORSE * least and not self.loss.is_count

    def _shows_signal(self, model: str) -> bool:
        level = (1 - self.selection_confidence) / 2
        return self.baseline.shows_signal(self.errors[model].prediction, level)
