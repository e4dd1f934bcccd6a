"""From a user's labelled rows to one problem for each score, and from the solutions back."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from overparam._memory import require_memory
from overparam._typing import Array, Indices, Mask
from overparam._validation import check_count, check_number
from overparam.solvers._penalty import Penalty
from overparam.solvers._pls_path import pls_path
from overparam.solvers.adversarial import Settings, TrainingSet, noise_radius, warn_uncertified
from overparam.solvers.logistic._methods import LogisticTrainer, Solved
from overparam.solvers.logistic._newton import newton_steps
from overparam.solvers.logistic._problem import LogisticProblem, Plane
from overparam.splits import label_duplicates
from overparam.threat import Threat

_CERTAIN = 700.0
"""The score of a class that all or none of the rows belong to; its exponential is still finite."""
_NEGLIGIBLE_RADIUS = 1e-15
"""Below this share of the zero radius, an attack changes the margins by rounding alone."""
_PATH_STEPS = 100
"""A step along a path of penalties takes three to five of Newton's."""


@dataclass(frozen=True, eq=False)
class LogisticFit:
    """The score of one class against the rest, with its certificate.

    ``margin`` is 0 unless the rows can be separated under the threat. It is then the radius that
    they all withstand, and the coefficients are those of the largest margin, scaled for
    probabilities. The least of the rows' signed scores is then ``least_score``.
    """

    coef: Array
    intercept: float
    duality_gap: float
    n_iter: int
    solver: str
    margin: float = 0.0
    least_score: float = 1.0


class LabelledSet:
    """Validated rows with class codes, and a problem for each score: one for two classes.

    The columns are prepared as for regression, once for all classes. The radius of every fit is a
    multiple of ``threat``. ``class_weights`` multiply the rows' weights in the loss.
    """

    def __init__(
        self,
        X: Array,
        codes: Indices,
        weights: Array | None,
        class_weights: Array,
        threat: Threat,
        fit_intercept: bool,
    ) -> None:
        self.X, self.codes, self.class_weights, self.weights = X, codes, class_weights, weights
        self.threat, self.fit_intercept = threat, fit_intercept
        require_memory(
            3.0 * X.nbytes + 48 * min(X.shape) ** 2,
            f"Training a classifier on {X.shape[0]:,} x {X.shape[1]:,} values",
            "use fewer rows or columns",
        )
        self._penalty = Penalty(threat, X.shape[1])
        self._columns = self._penalty.columns(X, fit_intercept)
        # The weight of each class at each distinct row.
        labels, count = label_duplicates(self._columns.X), len(class_weights)
        firsts = np.unique(labels, return_index=True)[1]
        table = np.bincount(labels * count + codes, weights, len(firsts) * count).reshape(-1, count)
        table = table * (class_weights > 0.0)
        present = table.any(axis=1)
        self._table, firsts = table[present], firsts[present]
        is_whole = np.array_equal(firsts, np.arange(len(X)))
        terms = self._penalty.terms
        settings = Settings(terms[0].p if terms else 2.0, self._columns.scale, fit_intercept)
        rows = self._columns.X if is_whole else self._columns.X[firsts]
        # With a target of zero, restoring a fit is a linear map.
        self.prepared = TrainingSet(rows, np.zeros(len(rows)), self._table.sum(axis=1), settings)

    def without(self, directions: Array) -> Self:
        """Return the set with orthonormal rows projected out, as `TrainingSet.without` does."""
        other = copy(self)
        vars(other).pop("problems", None)
        other.prepared = self.prepared.without(directions)
        return other

    @property
    def scores(self) -> range:
        """The positions of the scores."""
        return range(len(self._sides))

    @property
    def unit(self) -> float:
        """The problems' columns are the user's, over their scales, divided by this."""
        return self.prepared.radius_unit / self.prepared.error_unit

    @cached_property
    def _sides(self) -> list[Array]:
        """For each score, the weights of its class and of the others at each distinct row."""
        table, count = self._table * self.class_weights, len(self.class_weights)
        table /= table.sum()
        members = np.eye(count)[1:] if count == 2 else np.eye(count)
        return [table @ np.column_stack([member, 1 - member]) for member in members]

    def _unweighted(self, columns: Array, rows: Indices) -> Array:
        """Return some rows of a matrix of the regression problem, without their weights."""
        exposure = self.prepared.problem.exposure
        if len(rows) == len(columns) and exposure.min() == exposure.max():
            return columns
        return columns[rows] * (self.prepared.error_unit / exposure[rows])[:, None]

    @cached_property
    def problems(self) -> list[LogisticProblem]:
        """The problem of each score. A row with labels on both sides stands in it twice."""
        prepared, problems = self.prepared.problem, []
        for sides in self._sides:
            rows, side = np.nonzero(sides)
            X, free = (self._unweighted(part, rows) for part in (prepared.X, prepared.free))
            penalty = self._penalty.scaled(1 / self.unit)
            problems.append(
                LogisticProblem(
                    X,
                    free,
                    np.where(side, -1.0, 1.0),
                    sides[rows, side],
                    penalty,
                    self.fit_intercept,
                )
            )
        return problems

    def restore(self, points: Sequence[Plane]) -> tuple[Array, Array]:
        """Return the user's coefficients and the intercept of each point."""
        parts = (np.array([point[index] for point in points]) for index in (0, 1))
        coefs, intercepts = self.prepared.restore_path(*parts)
        return self._penalty.restore(self._columns, coefs), intercepts

    @cached_property
    def zero_radius(self) -> float:
        """A radius from which every attacked coefficient is zero; for a ball, the least one."""
        radii = [
            LogisticTrainer(problem).zero_radius for problem in self.problems if problem.is_mixed
        ]
        return max(radii, default=0.0)

    @property
    def zero_penalty(self) -> float:
        """The least ``alpha`` at which an l1 penalty sets every attacked coefficient to zero."""
        slopes = (LogisticTrainer(problem).slope for problem in self.problems)
        return max(float(np.abs(slope).max()) for slope in slopes) * self.unit

    def noise_radii(self) -> Array:
        """Return for each score the radius at which shuffled labels get zero 95 times in 100.

        The threat is one ball of radius 1. Half the distance between the means of shuffled classes
        is a multiple of the zero radius of a Gaussian target.
        """
        if not self._penalty.size:
            return np.zeros(len(self.scores))
        gaussian = noise_radius(self.prepared) * math.sqrt(2 / math.pi)
        shares = self._table.sum(axis=0)[-len(self.problems) :] / self._table.sum()
        spreads = 2 * np.sqrt(shares * (1 - shares)) if self.fit_intercept else np.ones(len(shares))
        radii: Array = gaussian / np.where(spreads > 0, spreads, 1.0)
        return radii

    def fit(
        self,
        score: int,
        radii: Sequence[float],
        tol: float = LogisticTrainer.tol,
        max_iter: int = LogisticTrainer.max_iter,
        part: int | None = None,
    ) -> list[LogisticFit]:
        """Fit one score at each radius, best falling; warn if a fit is not certified.

        With ``part``, the radii multiply only that part of the threat.
        """
        tol, max_iter = check_number(tol, "tol"), check_count(max_iter, "max_iter")
        problem, outcomes = self.problems[score], list[Solved]()
        if not problem.is_mixed:
            return [self._constant(problem)] * len(radii)
        trainer = LogisticTrainer(problem, tol, max_iter)
        with self.prepared.blas_threads():
            for radius in radii:
                if any(part not in (None, term.part) for term in problem.penalty.terms):
                    # A part of no size still keeps its columns apart from the free ones.
                    penalty = problem.penalty.scaled(max(radius, tol * trainer.zero_radius), part)
                    found = LogisticTrainer(
                        replace(problem, penalty=penalty), tol, max_iter
                    ).minimise(1.0)
                elif radius >= _NEGLIGIBLE_RADIUS * trainer.zero_radius:
                    last = outcomes[-1] if outcomes else None
                    found = trainer.minimise(
                        radius, last.point if last and not last.margin else None
                    )
                else:
                    found = self._unattacked(trainer, np.nonzero(self._sides[score])[0])
                outcomes.append(found)
        worst = max(outcomes, key=lambda outcome: outcome.gap)
        if worst.gap > tol:
            warn_uncertified(worst.gap, tol, worst.n_steps >= max_iter, "on a classifier")
        return [self._finished(problem, outcome) for outcome in outcomes]

    def penalised_path(self, score: int, q: float, alphas: Array) -> tuple[Array, Array]:
        """Minimise the mean loss plus ``alpha * ||scale * coef||_q ** q / q`` at falling alphas."""
        problem = self.problems[score]
        if not problem.is_mixed:
            fit = self._constant(problem)
            return np.tile(fit.coef, (len(alphas), 1)), np.full(len(alphas), fit.intercept)
        points = [LogisticTrainer(problem).zero]
        with self.prepared.blas_threads():
            for alpha in alphas / self.unit**q:
                for point in islice(newton_steps(problem, q, 0.0, alpha, points[-1]), _PATH_STEPS):
                    if point.dual is not None:
                        break
                points.append(point)
        return self.restore(points[1:])

    def pls_path(self, score: int, counts: Array) -> tuple[Array, Array]:
        """Fit partial least squares to labels of ±1, with each number of components."""
        prepared, (ours, others) = self.prepared.problem, self._sides[score].T
        target = prepared.exposure * (ours - others) / (ours + others) / self.prepared.error_unit
        coefs = pls_path(prepared.X, prepared.project(target), counts, self.prepared.rounding)
        return self.restore([Plane(coef, target @ prepared.free) for coef in coefs])

    def _unattacked(self, trainer: LogisticTrainer, rows: Indices) -> Solved:
        """Fit at radius 0, where all columns are free. Of equal fits, return the shortest."""
        problem, point = trainer.problem, trainer.separating_point()
        if point is None:
            spectrum, k = self.prepared.spectrum, problem.free.shape[1]
            free = np.hstack([problem.free, self._unweighted(spectrum.left, rows)])
            inner = replace(
                problem, X=problem.X[:, :0], free=free, penalty=Penalty(Threat(radius=0), 1)
            )
            plain = replace(trainer, problem=inner)
            free_coef, along = np.split(plain.zero.free_coef, [k])
            point = Plane(spectrum.coef(along * spectrum.gains(0.0)), free_coef)
            if not plain.zero.separates:
                return plain.minimise(0.0)._replace(point=point, solver="newton")
        return trainer.largest_margin(point)

    def _finished(self, problem: LogisticProblem, outcome: Solved) -> LogisticFit:
        (coef,), (intercept,) = self.restore([outcome.point])
        fit = LogisticFit(coef, float(intercept), outcome.gap, outcome.n_steps, outcome.solver)
        if not outcome.margin:
            return fit
        margins = problem.margins(outcome.point)
        slope = probability_slope(margins, problem.signs > 0)
        scaled = replace(fit, coef=slope * coef, intercept=slope * fit.intercept)
        return replace(scaled, margin=outcome.margin, least_score=slope * float(margins.min()))

    def _constant(self, problem: LogisticProblem) -> LogisticFit:
        return LogisticFit(np.zeros(self.X.shape[1]), _CERTAIN * problem.signs[0], 0.0, 0, "zero")


def probability_slope(margins: Array, is_positive: Mask) -> float:
    """Return the factor that makes log-odds of scores, from the rows' signed scores.

    It fits Platt's (1999) targets, by which each of a class's k rows belongs to it with chance
    (k + 1) / (k + 2). The factor is therefore finite even if every row is right. Several scores,
    in columns, get one factor.
    """
    counts = np.where(is_positive, is_positive.sum(axis=0), (~is_positive).sum(axis=0)).ravel()
    targets, unit = (counts + 1) / (counts + 2), float(np.abs(margins).max()) or 1.0
    relative = margins.ravel() / unit

    def slope(factor: float) -> float:
        return float(relative @ (targets - expit(factor * relative)))

    high = 1.0
    if slope(0.0) <= 0:
        return high
    while slope(high) > 0:
        high *= 4
    return float(brentq(slope, 0.0, high)) / unit
