"""From the fits of one repeat to the rows of a sweep's table.

Only a fit that is known to be affine gets exact figures. Any other goes through `read_model` and
`attack`, which load scikit-learn.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.linalg.blas import dnrm2

from overparam._typing import Array, Estimator
from overparam.features import FeatureMap
from overparam.losses import Interval, Loss
from overparam.solvers import Size, Solution, predict_with_kernel
from overparam.sources import (
    Draw,
    FeaturesDraw,
    GaussianDraw,
    TableDraw,
    affords_kernel,
    attacked_risk,
)
from overparam.sweeps._engine import Row
from overparam.sweeps._findings import degrees_of_freedom
from overparam.sweeps._fitting import Failure, Fit, Method, Refitted
from overparam.threat import Threat

FIGURES = (
    *("train_risk", "risk", "adversarial_risk", "adversarial_risk_upper"),
    *("coef_norm", "max_shift", "rank"),
)
"""The measured columns of every table. Each is a mean over the targets."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """Measures fits on the test data of one draw, under threats from `Source.prepare`."""

    draw: Draw
    threats: Sequence[Threat]
    loss: Loss
    method: Method
    budget: float
    _baselines: dict[int, Row] = field(default_factory=dict)
    _kernel_risks: dict[int, float] = field(default_factory=dict)

    def rows(self, sizes: Sequence[Size], fits: Iterable[Fit]) -> list[list[Row]]:
        """Return the measured columns for each size, and each threat."""
        products: dict[Size, Array] = {}
        if isinstance(self.draw, FeaturesDraw):
            fits = list(fits)
            pairs = zip(sizes, fits, strict=True)
            if coefs := {size: fit.coef for size, fit in pairs if isinstance(fit, Solution)}:
                products = dict(zip(coefs, self.draw.test_products([*coefs.values()]), strict=True))
        rows: list[list[Row]] = []
        before = None
        for size, fit in zip(sizes, fits, strict=True):
            rows.append(rows[-1] if fit is before else self._measure(size, fit, products.get(size)))
            before = fit
        return rows

    def baseline(self, size: Size, *, is_affine: bool = True) -> Row:
        """Return what a size's data say without a fit: chiefly the risk of the best constant."""
        draw = self.draw
        if isinstance(draw, GaussianDraw) and is_affine:
            return {"baseline_risk": draw.target_variance(size), "baseline_dof": math.inf}
        if not (isinstance(draw, TableDraw) and size.n_samples in self._baselines):
            y, y_test = draw.targets(size)
            # A wandering level leaves the training mean behind, and a fit may follow it by luck.
            constant = self.loss.baseline(y_test if draw.in_time else y)
            losses = self.loss.of_error(self.loss.error(constant, y_test)).mean(axis=1)
            self._baselines[size.n_samples] = {
                "baseline_risk": float(losses.mean()),
                "baseline_dof": degrees_of_freedom(losses, draw.test_bundles, in_time=draw.in_time),
            } | ({"distinct_rows": draw.distinct_rows(size)} if isinstance(draw, TableDraw) else {})
        return self._baselines[size.n_samples]

    def _measure(self, size: Size, fit: Fit, products: Array | None) -> list[Row]:
        shared: Row = dict.fromkeys(FIGURES, math.nan)
        scores: list[Row] = [{}] * len(self.threats)
        if isinstance(fit, Solution):
            scores = self._affine(size, fit, products)
            shared |= {
                "train_risk": fit.train_risk,
                "coef_norm": mean_norm(fit.coef),
                "rank": fit.rank,
            }
        elif isinstance(fit, Refitted):
            try:
                scores = [self._attacked(size, fit.estimator, threat) for threat in self.threats]
                shared |= {"train_risk": fit.train_risk} | fit.columns
            except Exception as error:  # A user's estimator may fail on rows that it has not seen.
                fit = Failure.of(error)
        if isinstance(self.draw, FeaturesDraw):
            shared["kernel_risk"] = self._kernel_risk(self.draw, size)
        baseline = self.baseline(size, is_affine=not isinstance(fit, Refitted))
        reason = {"error": fit.reason if isinstance(fit, Failure) else ""}
        return [
            {name: float(value) for name, value in (shared | score).items()} | baseline | reason
            for score in scores
        ]

    def _affine(self, size: Size, fit: Solution, products: Array | None) -> list[Row]:
        draw, loss = self.draw, self.loss
        threats = [draw.threat_at(threat, size) for threat in self.threats]
        if isinstance(draw, GaussianDraw):
            variance, offset = draw.residual_variance(fit.coef[0]), float(fit.intercept[0])
            moves = [float(threat.max_shift(fit.coef[0])) for threat in threats]
            risk = variance + offset * offset
            return [
                exact_row(risk, attacked_risk(variance, offset, shift), shift) for shift in moves
            ]
        if products is None:
            X, y = draw.test_set(size)
            products = (fit.coef @ X.T).T
        else:
            y = draw.targets(size)[1]
        prediction = products + fit.intercept
        if isinstance(draw, FeaturesDraw) and draw.source.attack == "input":
            return self._bracketed(draw, threats, fit, prediction, y)
        if any(threat.is_bounded for threat in threats):
            X = draw.test_set(size)[0]
            intervals = (
                _stacked(
                    [threat.interval(*each, X) for each in zip(prediction.T, fit.coef, strict=True)]
                )
                for threat in threats
            )
            return [self._from_interval(interval, prediction, y) for interval in intervals]
        risk = loss.risk(prediction, y)
        shifts = np.array([threat.max_shift(fit.coef) for threat in threats])
        worst = loss.of_error(loss.shifted_error(prediction, shifts[:, None], y)).mean(axis=(1, 2))
        return list(map(partial(exact_row, risk), worst, shifts.mean(axis=1)))

    def _bracketed(
        self,
        draw: FeaturesDraw,
        threats: Sequence[Threat],
        fit: Solution,
        prediction: Array,
        y: Array,
    ) -> list[Row]:
        """Bracket a sum of random features under attacks on its input, and its steepest slope."""
        from overparam.attacks import bracket_features, lipschitz_bounds

        X, features = draw.X_test, draw.features(fit.coef.shape[1])
        amplitudes = fit.coef * features.scale
        lower, upper = np.mean([lipschitz_bounds(features, each, X) for each in amplitudes], axis=0)
        rows = []
        for threat in threats:
            interval = _stacked(
                [
                    bracket_features(features, each, X, threat, intercept=level, y=target)
                    for each, level, target in zip(amplitudes, fit.intercept, y.T, strict=True)
                ]
            )
            slopes = {"lipschitz_lower": lower, "lipschitz_upper": upper}
            rows.append(self._from_interval(interval, prediction, y) | slopes)
        return rows

    def _attacked(self, size: Size, estimator: Estimator, threat: Threat) -> Row:
        from overparam.attacks import Budget, attack
        from overparam.models import read_model

        draw = self.draw
        if isinstance(draw, FeaturesDraw) and draw.source.attack == "input":
            X, y = draw.X_test, draw.targets(size)[1]
            estimator = partial(_predict_from_features, estimator, draw.features(size.n_features))
        else:
            X, y = draw.test_set(size)
        model = read_model(estimator, X, draw.threat_at(threat, size))
        found = attack(model, y, loss=self.loss, seed=draw.model_seed, budget=Budget(self.budget))
        row = self._from_interval(found.interval, model.prediction, y)
        is_on_inputs = isinstance(estimator, partial)
        return (
            row
            if found.coef is None or is_on_inputs
            else row | {"coef_norm": mean_norm(found.coef)}
        )

    def _from_interval(self, interval: Interval, prediction: Array, y: Array) -> Row:
        risk = self.loss.risk(prediction, y)
        # The clean risk comes from other sums, whose rounding must not turn the order around.
        attained, bound = np.maximum(self.loss.risks(interval, y), risk)
        shifts = np.maximum(abs(interval.highest - prediction), abs(interval.lowest - prediction))
        return exact_row(risk, attained, shifts.mean()) | {"adversarial_risk_upper": bound}

    def _kernel_risk(self, draw: FeaturesDraw, size: Size) -> float:
        """Return the one pass's risk at infinite width; NaN where it is not known."""
        n, (estimator, alpha, fit_intercept) = size.n_samples, self.method
        if estimator is not None or not affords_kernel(Size(n, draw.sizes[-1].n_features)):
            return math.nan
        if n not in self._kernel_risks:
            rows = draw.training_rows(size)
            X, y = draw.X[rows], draw.source.y[rows]
            limit = predict_with_kernel(draw.family.kernel, X, y, draw.X_test, alpha, fit_intercept)
            y_test = draw.targets(size)[1]
            self._kernel_risks[n] = math.nan if limit is None else self.loss.risk(limit, y_test)
        return self._kernel_risks[n]


def _stacked(targets: Sequence[Interval]) -> Interval:
    ends = zip(*(vars(interval).values() for interval in targets), strict=True)
    return Interval(*map(np.column_stack, ends))


def exact_row(risk: float, worst: float, shift: float) -> Row:
    """Return the figures of a worst case that is both attained and proven."""
    return {
        "risk": risk,
        "adversarial_risk": worst,
        "adversarial_risk_upper": worst,
        "max_shift": shift,
    }


def mean_norm(coef: Array) -> float:
    """Return the mean l2 norm of the rows."""
    return float(sum(map(dnrm2, coef))) / len(coef)


def _predict_from_features(estimator: Estimator, features: FeatureMap, X: Array) -> Array:
    return np.asarray(estimator.predict(features.transform(X)))
