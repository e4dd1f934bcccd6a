"""Training against a sum of norms, by a primal-dual interior-point method.

The entries that a basis makes of the coefficients join the rows, with a target of zero. A Newton
step is then one weighted ridge system, and one small system for the cones' scalars.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from overparam._arrays import project_off
from overparam._typing import Array, Indices
from overparam.solvers._linear_systems import (
    Algebra,
    RidgeSystem,
    cholesky_solve,
    factor_gram,
    jittered_cholesky,
    rows_are_cheaper,
)
from overparam.solvers._penalty import Penalty
from overparam.solvers.adversarial._cones import Cone, EuclideanNorm, LinkedNorm, Rows
from overparam.solvers.adversarial._methods import LARGEST_SECOND_QR, STEPS_PER_METHOD
from overparam.solvers.adversarial._problem import TrainingProblem
from overparam.threat import lp_norm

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
_VANISHING_SHARES = (1e-4, 1e-6)
"""Coefficients below these shares of the largest are tried at zero."""
_ZERO_VALUE = 1e-10
"""Residuals and entries below this size, beside a target of length 1, are all equally zero."""
_STEPS_FOR_ZEROS = 3
"""If this many more steps do not prove the zeros, the fit keeps its tiny coefficients."""


class SumFit(NamedTuple):
    """A primal point, a dual point with its split among the entries, and the gap they prove."""

    penalty: Penalty
    coef: Array
    free_coef: Array
    residual: Array
    worst: Array
    dual: Array
    shares: Array
    objective: float
    gap: float


class _Lag(NamedTuple):
    """What an iterate lacks to be feasible: in its values, its correlations and its dual."""

    values: Array
    drift: Array
    along_free: Array


@dataclass(frozen=True, eq=False)
class SumProblem:
    """A `TrainingProblem` with ``penalty.h`` in place of its norm, at any radii of the terms."""

    rows: TrainingProblem
    penalty: Penalty

    def minimise(
        self, penalty: Penalty, tol: float, max_iter: int, start: SumFit | None = None
    ) -> tuple[SumFit, str, int]:
        """Return the best fit at the radii of ``penalty``, its method, and the number of steps."""
        best, solver, taken = None, "zero", 0
        with np.errstate(all="ignore"):
            if start is None or not start.coef.any():
                zero, n_entries = self.rows.zero_fit, len(self.order) - len(self.rows.y)
                shares = np.zeros(n_entries) if start is None else start.shares
                start, best = (
                    None,
                    self.certify(penalty, zero.coef, zero.free_coef, zero.dual, shares),
                )
            for point, algebra in self._attempts(start):
                if best is not None and best.gap <= tol:
                    break
                steps = _Iterate(self, penalty, algebra, point).fits(tol)
                for fit in islice(steps, min(STEPS_PER_METHOD, max_iter - taken)):
                    taken += 1
                    if fit is not None and (best is None or fit.gap < max(best.gap, tol)):
                        best, solver = fit, "cones" if algebra is Algebra.CHOLESKY else "cones-qr"
        if best is None:
            assert start is not None
            best, solver = (
                self.certify(penalty, start.coef, start.free_coef, start.dual, start.shares),
                "cones",
            )
        return best, solver if best.coef.any() else "zero", taken

    def with_zeros(self, fit: SumFit, tol: float, is_sparse: bool) -> SumFit | None:
        """Return a certified fit with exact zeros for all coefficients, or for the vanishing ones."""
        zero, duals = self.rows.zero_fit, (fit.dual, fit.shares)
        if zero.objective <= fit.objective * (1 + tol):
            if (found := self.certify(fit.penalty, zero.coef, zero.free_coef, *duals)).gap <= tol:
                return found
        for share in _VANISHING_SHARES if is_sparse else ():
            kept = np.abs(fit.coef) > share * np.abs(fit.coef).max()
            coef, free_coef = fit.coef * kept, fit.free_coef
            if 0 < np.count_nonzero(kept) <= min(len(self.design), len(kept) - 1):
                # Residuals and entries at zero must stay there, so the others make up for the loss.
                sizes = np.abs(np.r_[fit.residual, self.penalty.rows @ fit.coef]) + _ZERO_VALUE
                columns = np.hstack([self.design[:, kept], self.free]) / sizes[:, None]
                move = np.linalg.lstsq(columns, self.design @ (fit.coef - coef) / sizes)[0]
                coef[kept] += move[: np.count_nonzero(kept)]
                free_coef = free_coef + move[np.count_nonzero(kept) :]
            if (found := self.certify(fit.penalty, coef, free_coef, *duals)).gap <= tol:
                return found
        return None

    def certify(
        self, penalty: Penalty, coef: Array, free_coef: Array, dual: Array, shares: Array
    ) -> SumFit:
        """Measure any primal and dual point, and any split of the dual's correlations."""
        rows = self.rows
        residual = rows.y - rows.X @ coef - rows.free @ free_coef
        worst = np.abs(residual) + penalty.h(coef) * rows.exposure
        objective, dual = float(worst @ worst), rows.project(dual)
        bound = rows.lower_bound(dual, penalty.gauge(dual @ rows.X, shares), float(dual @ rows.y))
        gap = rows.relative_gap(objective, bound)
        return SumFit(penalty, coef, free_coef, residual, worst, dual, shares, objective, gap)

    def lag(self, values: Array, duals: Array) -> _Lag:
        """Return what the cones' values and duals lack to be those of one model."""
        values, duals = values.take(self.inverse_order), duals.take(self.inverse_order)
        rows, n, coef = self.rows, len(self.rows.y), values[self.coordinates]
        lag = values - np.concatenate([rows.y - rows.X @ coef, self.penalty.entries(coef)])
        lag[:n], dual = rows.project(lag[:n]), rows.project(duals[:n])
        drift = self.penalty.remainder(dual @ rows.X, duals[n:]) - duals[self.coordinates]
        return _Lag(lag, drift, duals[:n] - dual)

    def _attempts(self, start: SumFit | None) -> Iterator[tuple[SumFit | None, Algebra]]:
        """Yield starts and factorisations, from the fastest to the most accurate."""
        if start is not None:
            yield start, Algebra.CHOLESKY
        yield None, Algebra.CHOLESKY
        shape = self.design.shape
        sides = zip(shape, (Algebra.QR_OF_ROWS, Algebra.QR_OF_COLUMNS), strict=True)
        for size, algebra in sorted(sides, key=lambda side: side[0]):
            if size <= max(min(shape), LARGEST_SECOND_QR):
                yield None, algebra

    @cached_property
    def design(self) -> Array:
        return np.vstack([self.rows.X, -self.penalty.rows])

    @cached_property
    def free(self) -> Array:
        return np.pad(self.rows.free, ((0, len(self.penalty.rows)), (0, 0)))

    @cached_property
    def coordinates(self) -> slice:
        """Where the coefficients themselves are among the rows and entries."""
        return slice(len(self.design), sum(self.design.shape))

    @cached_property
    def order(self) -> Indices:
        """The position, among the rows and entries, of each value of the cones."""
        n = len(self.rows.y)
        return np.concatenate([np.arange(n), *(n + term.entries for term in self.penalty.terms)])

    @cached_property
    def inverse_order(self) -> Indices:
        return np.argsort(self.order)

    @property
    def is_wide(self) -> bool:
        return rows_are_cheaper(len(self.design), self.design.shape[1] + self.free.shape[1])

    @cached_property
    def dual_basis(self) -> Array:
        """A basis of the feasible duals, as columns: of the design's rows, then of its columns.

        Spectra are nearly dependent, so a weighted Gram matrix of the rows loses every digit.
        Along the rows' principal axes it is only badly scaled, which Cholesky does not mind.
        """
        design, free = self.design, self.free
        gram = design @ design.T
        lengths = np.sqrt(gram.diagonal())
        lengths[: len(self.rows.y)] = lp_norm(lengths[: len(self.rows.y)], 2)
        lengths[lengths == 0] = 1.0
        # The free columns get the least eigenvalue, -1, and are left out.
        axes = np.linalg.eigh(gram / lengths / lengths[:, None] - free @ free.T)[1]
        axes = project_off(axes[:, free.shape[1] :].T / lengths, free.T)
        return np.hstack([axes, axes @ design]).T

    @cached_property
    def column_gram(self) -> Array | None:
        """The columns' part of the rows' system, if a single l2 ball gives them all one weight."""
        ball = max(self.penalty.terms, key=lambda term: len(term.entries))
        own = np.arange(self.penalty.size) + len(self.penalty.rows)
        if ball.p != 2 or self.penalty.copies.nnz or not np.isin(own, ball.entries).all():
            return None
        columns = self.dual_basis[self.coordinates]
        return columns.T @ columns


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
            before = start.worst
            worst = np.abs(residual) + shift * exposure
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
            point = (
                values[term.entries],
                shares[term.entries],
                term.radius * lam,
                shift / term.radius,
            )
            self.cones.append(
                EuclideanNorm(term.radius, *point, product, degree)
                if term.p == 2
                else LinkedNorm(term.p, term.radius, *point, product)
            )
        ends = np.cumsum([0, *(len(cone.value) for cone in self.cones)]).tolist()
        self.slices = [slice(*pair) for pair in pairwise(ends)]
        self._is_curved = any(term.p not in (1, 2, math.inf) for term in terms)
        self._update_derived()

    def fits(self, tol: float) -> Iterator[SumFit | None]:
        """Yield once for each step, with a fit if it is worth measuring, until one is final."""
        is_fine = tol <= _FINE_GAP
        is_sparse = is_fine and any(term.q == 1 for term in self.penalty.terms)
        spare_steps = _STEPS_FOR_ZEROS if is_sparse else 0
        while self.estimated_gap > _LEAST_GAP:
            try:
                self._step(is_fine)
            except (np.linalg.LinAlgError, ArithmeticError):
                # Rounding has broken the system. A later attempt takes over if this is not enough.
                break
            if self.estimated_gap > _MEASURED_GAP * tol:
                yield None
                continue
            fit = self._certify()
            if fit.gap <= tol:
                tidy = self.problem.with_zeros(fit, tol, is_sparse) if is_fine else None
                if tidy is not None or not spare_steps:
                    yield tidy or fit
                    return
                spare_steps -= 1
            yield fit
        yield self._certify()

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
        newton = _NewtonSystem(self)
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


class _NewtonSystem:
    """Joins the cones' equations. Its scalars are their ``own`` unknowns, and the change of lam."""

    def __init__(self, state: _Iterate) -> None:
        self._state, count = state, len(state.cones)
        lam = float(state.rows.exposure @ state.rows.bound)
        self._pieces = list(enumerate(zip(state.cones, state.slices, strict=True)))
        # The last row of the inputs is for the predictor, so that one solve serves all.
        inputs, outputs = np.zeros((2, count + 2, len(state.values)))
        direct, self._weights = np.zeros((count + 1, count + 1)), np.empty(len(state.values))
        for k, (cone, own) in self._pieces:
            radius = cone.radius
            self._weights[own], (inputs[k, own], by_limit), outputs[k, own], ((a, b), (c, d)) = (
                cone.linearise(radius * lam)
            )
            inputs[count, own] = radius * by_limit
            direct[k, k], direct[k, count], direct[count, k] = a, radius * b, radius * c
            direct[count, count] += radius * radius * d
        self._coupling = _Coupling(state.problem, self._weights, state.algebra)
        self._lag = state.problem.lag(state.values, state.duals)
        inputs[-1], self._errors = self._aim(None)
        solved = self._coupling.solve(inputs, self._lag)
        self._base, self._d_dual = inputs[-1], solved[-1]
        self._inputs, self._outputs, self._direct, self._units = (
            inputs[:-1],
            outputs[:-1],
            direct,
            solved[:-1],
        )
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

    def solve(self, bases: Array, lag: _Lag) -> Array:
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
        if uses_qr or problem.column_gram is None:
            nothing = np.zeros(self._basis.shape[1])
            self._factor = factor_gram(self._basis, np.sqrt(weights), nothing, uses_qr)
        else:
            rows = self._basis[: self._own.start] * np.sqrt(weights[: self._own.start, None])
            self._factor = jittered_cholesky(rows.T.dot(rows) + weights[-1] * problem.column_gram)

    def solve(self, base: Array, drift: Array, refinements: int) -> Array:
        h = np.zeros_like(base)
        h[:, self._own] = drift
        for _ in range(refinements + 1):
            h -= cholesky_solve(self._factor, (base + self._weights * h).dot(self._basis)).dot(
                self._basis.T
            )
        return h
