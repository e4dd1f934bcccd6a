"""The methods for a sum of norms: a primal-dual interior-point method, and when to leave it.

A Newton step is one weighted ridge system, and one small system for the cones' scalars.
"""

import math
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
from scipy.linalg import lapack

from overparam._typing import Array
from overparam.solvers._linear_systems import (
    Algebra,
    RidgeSystem,
    cholesky_solve,
    factor_gram,
    jittered_cholesky,
)
from overparam.solvers._penalty import Penalty
from overparam.solvers.adversarial._cones import Cone, EuclideanNorm, LinkedNorm, Rows
from overparam.solvers.adversarial._euclidean_sums import newton_steps
from overparam.solvers.adversarial._methods import LARGEST_SECOND_QR, STEPS_PER_METHOD
from overparam.solvers.adversarial._sum_problem import Lag, SumFit, SumProblem

_COLD_GAP, _WARM_GAP = 1.0, 0.1
"""A start is centred at this gap, so that its steps can be long."""
_LEAST_SHIFT = 0.1
"""A start has room for a shift of this share of the errors, even if it is immune."""
_LEAST_GAP = 1e-14
"""Below this estimate, steps only move rounding errors."""
_MEASURED_GAP = 3.0
"""The proven gap is about this many times smaller than the estimate."""
_REFINEMENT_GAP = 1e-4
"""Below this gap, a Cholesky solve needs iterative refinement."""
_LONG_STEP, _SHORT_STEP = 0.99, 0.9
"""The share of the way to the boundary. Curved links and ill-conditioned data need short steps."""
_CURVED_CENTRING = 0.1
"""A curved link is linearised well only while the gap falls by no more than this factor."""
_FINE_GAP = 1e-6
"""A tolerance above this needs no refinement, and cannot tell zeros from small coefficients."""
_STEPS_FOR_ZEROS = 3
"""If this many more steps do not prove the zeros, the fit keeps its tiny coefficients."""
_HANDOVER_GAPS = (0.1, 1e-6)
"""Semismooth Newton is tried at each tenfold fall of the gap within this range."""

Steps = Iterator[tuple[str, SumFit | None]]
"""For each step its method, and a fit if that is worth measuring."""


def minimise_sum(
    problem: SumProblem, penalty: Penalty, tol: float, max_iter: int, start: SumFit | None = None
) -> tuple[SumFit, str, int]:
    """Return the best fit at the radii of ``penalty``, its method, and the number of steps."""
    zero, best, solver, taken = problem.rows.zero_fit, None, "zero", 0
    shares = np.zeros(len(problem.order) - len(zero.dual)) if start is None else start.shares
    with np.errstate(all="ignore"):
        if start is None or not start.coef.any():
            start, best = None, problem.certify_zero(penalty, zero.dual, shares)
            if best.gap <= tol:
                return best, solver, taken
        for name, fit in islice(_methods(problem, penalty, tol, start), max_iter):
            taken += 1
            if fit is not None and (best is None or fit.gap < best.gap):
                best, solver = fit, name if fit.coef.any() else "zero"
                if fit.gap <= tol:
                    break
        return best or problem.certify_zero(penalty, zero.dual, shares), solver, taken


def _methods(problem: SumProblem, penalty: Penalty, tol: float, start: SumFit | None) -> Steps:
    """Yield the steps of one method after another, from the fastest to the most accurate."""
    if start is not None and problem.is_euclidean:
        yield from _newton(problem, penalty, tol, start)
    attempts = [(point, Algebra.CHOLESKY) for point in ([None] if start is None else [start, None])]
    shape = problem.design.shape
    sides = zip(shape, (Algebra.QR_OF_ROWS, Algebra.QR_OF_COLUMNS), strict=True)
    for size, algebra in sorted(sides, key=lambda side: side[0]):
        if size <= max(min(shape), LARGEST_SECOND_QR):
            attempts.append((None, algebra))
    for point, algebra in attempts:
        yield from _Iterate(problem, penalty, algebra, point).steps(tol)


def _newton(problem: SumProblem, penalty: Penalty, tol: float, start: SumFit) -> Steps:
    # The method cannot reach a fit of zero, so it waits for a start that is better than that.
    if start.objective >= problem.rows.zero_fit.objective:
        return
    try:
        for fit in newton_steps(problem, penalty, tol, start):
            yield "kernel-newton", fit
    except (np.linalg.LinAlgError, ArithmeticError):
        # Its system is singular, and the interior-point method goes on.
        return


class _Iterate:
    """The cones' points, whose values and duals are also held end to end."""

    def __init__(
        self, problem: SumProblem, penalty: Penalty, algebra: Algebra, start: SumFit | None
    ) -> None:
        self.problem, self.penalty, self.algebra = problem, penalty, algebra
        exposure, terms, n = problem.rows.exposure, penalty.terms, len(problem.rows.y)
        if start is None:
            values = shares = np.zeros(len(problem.order) - n)
            residual, dual, shift, gap = problem.rows.y, np.zeros(n), 1.0, _COLD_GAP
            worst = np.abs(residual) + exposure
        else:
            residual, values, gap = start.residual, penalty.entries(start.coef), _WARM_GAP
            shift = penalty.h(start.coef)
            before, worst = start.worst, np.abs(residual) + shift * exposure
            dual = start.dual * worst / (before + 1e-300)
            shares = start.shares * float(exposure @ worst / (exposure @ before))
            for term, old in zip(terms, start.penalty.terms, strict=True):
                shares[term.entries] *= term.radius / old.radius
        lam = float(exposure @ worst)
        shift = max(shift, _LEAST_SHIFT * lam)
        # An l2 norm counts as much as the rows; with a weight of 1 it would take tiny steps.
        degrees = [n if term.p == 2 else 2 * len(term.entries) for term in terms]
        self._degree = 2 * n + sum(degrees)
        product = gap * float(worst @ worst) / self._degree
        self.rows = Rows(residual, dual, worst, exposure, product)
        self.cones: list[Cone] = [self.rows]
        for term, degree in zip(terms, degrees, strict=True):
            own, radius = term.entries, term.radius
            point = values[own], shares[own], radius * lam, shift / radius
            self.cones.append(
                EuclideanNorm(radius, *point, product, degree)
                if term.p == 2
                else LinkedNorm(term.p, radius, *point, product)
            )
        ends = np.cumsum([0, *(len(cone.value) for cone in self.cones)]).tolist()
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        self._is_curved = any(term.p not in (1, 2, math.inf) for term in terms)
        self._update_derived()

    def steps(self, tol: float) -> Steps:
        """Step until rounding stops the method. The first fit within ``tol`` is final."""
        problem, is_fine = self.problem, tol <= _FINE_GAP
        is_plain = self.algebra is Algebra.CHOLESKY
        is_sparse = is_fine and any(term.q == 1 for term in self.penalty.terms)
        name, spare_steps = "cones" if is_plain else "cones-qr", _STEPS_FOR_ZEROS * is_sparse
        handover, last = _HANDOVER_GAPS
        certified = None
        for _ in range(STEPS_PER_METHOD):
            try:
                self._step(is_fine)
            except (np.linalg.LinAlgError, ArithmeticError):
                # Rounding has broken the system. A later attempt takes over if this is not enough.
                break
            if not self.estimated_gap > _LEAST_GAP:
                break
            fit = self._certify() if self.estimated_gap < _MEASURED_GAP * tol else None
            if fit is not None and fit.gap <= tol:
                certified, fit = fit, problem.with_zeros(fit, tol, is_sparse)
                if fit is None and (spare_steps := spare_steps - 1) < 0:
                    break
            yield name, fit
            if is_plain and problem.is_euclidean and handover > max(last, self.estimated_gap):
                handover = self.estimated_gap / 10
                yield from _newton(problem, self.penalty, tol, self._certify())
        yield name, certified or self._certify()

    def _certify(self) -> SumFit:
        problem, rows, order = self.problem, self.rows, self.problem.inverse_order
        coef, shares = self.values[order[problem.coordinates]], self.duals[order[len(rows.dual) :]]
        free_coef = -(rows.value @ problem.rows.free)
        return problem.certify(self.penalty, coef, free_coef, rows.dual, shares)

    def _update_derived(self) -> None:
        cones, rows = self.cones, self.rows
        self.values = np.concatenate([cone.value for cone in cones])
        self.duals = np.concatenate([cone.dual for cone in cones])
        rows.shift = sum(cone.radius * cone.t for cone in cones[1:])
        self.complementarity = sum(cone.complementarity for cone in cones)
        objective = max(float(rows.bound @ rows.bound), self.problem.rows.gap_floor)
        self.estimated_gap = 2 * self.complementarity / objective

    def _step(self, is_fine: bool) -> None:
        """Take one predictor-corrector step."""
        cones, uses_qr = self.cones, self.algebra is not Algebra.CHOLESKY
        newton = _ConeSystem(self)
        length = 1 / max(1.0, newton.predict())
        curvature = sum(cone.curvature() for cone in cones) / self.complementarity
        remaining = 1 - length + length**2 * curvature
        centring = min(max(remaining**3, _CURVED_CENTRING * self._is_curved), 1.0)
        refinements = 2 if uses_qr else int(is_fine and self.estimated_gap < _REFINEMENT_GAP)
        nearest = newton.correct(centring * self.complementarity / self._degree, refinements)
        fraction = _SHORT_STEP if uses_qr or self._is_curved else _LONG_STEP
        for cone in cones:
            cone.advance(fraction / max(fraction, nearest))
        self._update_derived()


class _ConeSystem:
    """Joins the cones' equations. Its scalars are their ``own`` unknowns, and the change of lam."""

    def __init__(self, state: _Iterate) -> None:
        self._state, count = state, len(state.cones)
        lam = float(state.rows.exposure @ state.rows.bound)
        self._pieces = list(enumerate(zip(state.cones, state.slices, strict=True)))
        # The last row of the inputs is for the predictor, so that one solve serves all.
        inputs, outputs = np.zeros((2, count + 2, len(state.values)))
        direct, self._weights = np.zeros((count + 1, count + 1)), np.empty(len(state.values))
        for k, (cone, own) in self._pieces:
            radius, found = cone.radius, cone.linearise(cone.radius * lam)
            self._weights[own], outputs[k, own] = found.weights, found.output
            inputs[k, own], inputs[count, own] = found.inputs[0], radius * found.inputs[1]
            (a, b), (c, d) = found.direct.tolist()
            direct[k, k], direct[k, count], direct[count, k] = a, radius * b, radius * c
            direct[count, count] += radius * radius * d
        self._coupling = _Coupling(state.problem, self._weights, state.algebra)
        self._lag = state.problem.lag(state.values, state.duals)
        inputs[-1], self._errors = self._aim(None)
        solved = self._coupling.solve(inputs, self._lag)
        self._base, self._d_dual = inputs[-1], solved[-1]
        self._inputs, self._outputs = inputs[:-1], outputs[:-1]
        self._direct, self._units = direct, solved[:-1]
        self._factor = lapack.dgetrf(direct + self._outputs.dot(self._units.T))[:2]

    def predict(self) -> float:
        """Direct the cones at the optimum; return the reciprocal of the longest step."""
        return self._direct_cones(self._base, self._errors, self._d_dual, 0)

    def correct(self, target: float, refinements: int) -> float:
        """Direct the cones at a point of the central path; return the same."""
        base, errors = self._aim(target)
        return self._direct_cones(
            base, errors, self._coupling.solve(base[None], self._lag)[0], refinements
        )

    def _aim(self, target: float | None) -> tuple[Array, Array]:
        errors, base = np.zeros(len(self._pieces) + 1), np.empty(len(self._weights))
        for k, (cone, own) in self._pieces:
            base[own], errors[k], dt = cone.aim(target)
            errors[-1] += cone.radius * dt
        return base, errors

    def _direct_cones(self, base: Array, errors: Array, d_dual: Array, refinements: int) -> float:
        state, scalars = self._state, np.zeros(len(errors))
        for left in range(refinements, -1, -1):
            excess = errors + self._direct.dot(scalars) + self._outputs.dot(d_dual)
            change = lapack.dgetrs(*self._factor, -excess)[0]
            scalars, d_dual = scalars + change, d_dual + change.dot(self._units)
            d_value = base + self._weights * d_dual + scalars.dot(self._inputs)
            if left:
                # The answers to the scalars are large and cancel, so only their sum can be refined.
                lag = state.problem.lag(state.values + d_value, state.duals + d_dual)
                d_dual += self._coupling.solve(np.zeros((1, len(base))), lag)[0]
        *owns, d_lam = scalars.tolist()
        return max(
            cone.direct(d_dual[own], d_value[own], owns[k], cone.radius * d_lam)
            for k, (cone, own) in self._pieces
        )


class _Coupling:
    """Finds the change of the duals that makes the cones' values and duals fit the data."""

    def __init__(self, problem: SumProblem, weights: Array, algebra: Algebra) -> None:
        self._problem, copies = problem, problem.penalty.copies
        self._weights = weights.take(problem.inverse_order)
        own = problem.coordinates
        self._merged = merged = self._weights[: own.stop].copy()
        if copies.nnz:
            # Entries that copy one coordinate act on it like springs side by side.
            merged[own] = 1 / (1 / merged[own] + (1 / self._weights[own.stop :]) @ copies.power(2))
        self._ridge: _RowSystem | RidgeSystem
        if algebra is Algebra.QR_OF_ROWS or (algebra is Algebra.CHOLESKY and problem.is_wide):
            self._ridge = _RowSystem(problem, merged, algebra is Algebra.QR_OF_ROWS)
        else:
            self._ridge = RidgeSystem(problem.design, problem.free, merged, algebra)

    def solve(self, bases: Array, lag: Lag) -> Array:
        """Solve for each row. The last also makes up for ``lag``."""
        problem, weights = self._problem, self._weights
        own, copies, n = problem.coordinates, problem.penalty.copies, len(lag.along_free)
        base = bases.take(problem.inverse_order, axis=1)
        base[-1] += lag.values
        base[-1, :n] -= weights[:n] * lag.along_free
        drift = np.zeros((len(base), len(lag.drift)))
        drift[-1] = lag.drift
        if copies.nnz:
            scaled, merged = base / weights, base[:, : own.stop].copy()
            merged[:, own] = self._merged[own] * (scaled[:, own] + scaled[:, own.stop :] @ copies)
            solved = self._ridge.solve(merged, drift, 0)
            d_coef = merged[:, own] + self._merged[own] * solved[:, own]
            d_copies = d_coef @ copies.T / weights[own.stop :] - scaled[:, own.stop :]
            solved[:, own] -= d_copies @ copies
            solved = np.hstack([solved, d_copies])
        else:
            solved = self._ridge.solve(base, drift, 0)
        solved[-1, :n] -= lag.along_free
        return solved.take(problem.order, axis=1)


class _RowSystem:
    """A `RidgeSystem` on the rows' side, in the problem's `dual_basis`."""

    def __init__(self, problem: SumProblem, weights: Array, uses_qr: bool) -> None:
        self._basis, self._weights, self._own = problem.dual_basis, weights, problem.coordinates
        if uses_qr or problem.ball is None:
            nothing = np.zeros(self._basis.shape[1])
            self._factor = factor_gram(self._basis, np.sqrt(weights), nothing, uses_qr)
        else:
            rows = self._basis[: self._own.start] * np.sqrt(weights[: self._own.start, None])
            self._factor = jittered_cholesky(
                rows.T.dot(rows) + weights[-1] * problem.kernels[problem.ball]
            )

    def solve(self, base: Array, drift: Array, refinements: int) -> Array:
        h = np.zeros_like(base)
        h[:, self._own] = drift
        for _ in range(refinements + 1):
            h -= cholesky_solve(self._factor, (base + self._weights * h).dot(self._basis)).dot(
                self._basis.T
            )
        return h
