"""Newton's method for the logistic loss under one ball, with an l2 or an l-infinity norm.

It minimises ``loss(margins - radius * ||b||_q) + alpha * ||b||_q ** q / q``, so it also fits ridge
and lasso logistic regression. The dual that a full step predicts meets the linearised conditions
of optimality exactly, so the gap that it proves falls with the square of the step.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.sparse.linalg import LinearOperator, cg

from overparam._typing import Array, Indices
from overparam.solvers._linear_systems import add_to_diagonal, cholesky_solve, jittered_cholesky
from overparam.solvers.logistic._problem import (
    LEAST_CURVATURE,
    SEPARATED,
    LogisticProblem,
    Plane,
    Steps,
)

PIVOT_ROUNDS = 10
"""Block pivoting ends in a few rounds, unless it cycles."""
_FAR = 1e-2
"""A step that promises more than this share of the objective is likely to fall short."""
_NEAR = 1e-7
"""A step that promises less than this share of the objective is worth a certificate."""
_ARRIVED = 1e-19
"""After a step that promises this share, only rounding is left."""
_SINGLE_PROMISE = 1e-10
"""Down to this share, a Hessian in single precision serves, as long as the promises halve."""
_SUFFICIENT_FALL = 0.01
"""The share of the promised fall that a step must deliver."""
_VISIBLE_FALL = 1e-13
"""A smaller share of the objective is lost in its rounding."""
_COLUMNS_PER_ITERATION, _FEWEST_ITERATIONS = 7, 40
"""A Hessian costs as much as one iteration of conjugate gradients for so many columns. A step
takes about 10 on well-spread columns, so they are not worth trying where that pays for few."""
_ITERATIVE_ACCURACY = (1e-7, 0.03)
"""Between these, a step is solved as closely as the last one promised to come."""
_HALVINGS = 40
_FIRST_COLUMNS = 16
"""So many columns may enter at once, or as many as are in use."""
_DAMPING = 1e-14
"""As a share of the diagonal. It makes a step unique where columns depend on one another."""


def backtrack(
    objective: Callable[[float], float], value: float, promise: float, length: float = 1.0
) -> tuple[float, float]:
    """Halve a step until it delivers; return its length, or 0, and the objective there.

    ``value`` is the objective at 0, and ``promise`` minus its slope.
    """
    for _ in range(_HALVINGS):
        trial = objective(length)
        if trial <= value - _SUFFICIENT_FALL * length * promise + _VISIBLE_FALL * abs(value):
            return length, trial
        length /= 2
    return 0.0, value


def newton_steps(
    problem: LogisticProblem, q: float, radius: float, alpha: float, start: Plane
) -> Steps:
    """Yield the iterates for q = 1 or 2. For q = 2 and a radius, ``start`` must beat zero."""
    iterations = min(problem.X.shape) // _COLUMNS_PER_ITERATION
    if q == 2 and iterations >= _FEWEST_ITERATIONS:
        # Where conjugate gradients give up, factorisations go on from their last iterate.
        for point in _steps(problem, q, radius, alpha, start, iterations):
            yield (start := point)
    if q == 1 or problem.X.shape[1] <= len(problem.X):
        yield from _steps(problem, q, radius, alpha, start)
        return
    # The l2 norm sees the columns only through the kernel, whose square root is narrower.
    root = problem.kernel_root
    coef = solve_triangular(root, problem.X @ start.coef, lower=True, check_finite=False)
    for point in _steps(replace(problem, X=root), q, radius, alpha, start._replace(coef=coef)):
        weights = solve_triangular(root, point.coef, lower=True, trans=1, check_finite=False)
        lifted = problem.kernel_lift * (weights @ problem.free)
        yield point._replace(coef=weights @ problem.X, free_coef=point.free_coef + lifted)


def _steps(
    problem: LogisticProblem,
    q: float,
    radius: float,
    alpha: float,
    start: Plane,
    iterations: int = 0,
) -> Steps:
    """Do `newton_steps` on the columns themselves; with ``iterations``, by conjugate gradients.

    For q = 1, fixed signs leave a smooth problem with bounds. A step solves its quadratic model on
    the columns in use and on those that most want to enter.
    """
    X, free, signs, k = problem.X, problem.free, problem.signs, problem.free.shape[1]
    coef, free_coef, clean = start.coef, start.free_coef, problem.margins(start)
    border = np.column_stack([free, signs])

    def size(coef: Array) -> float:
        return float(np.abs(coef).sum()) if q == 1 else math.sqrt(coef @ coef)

    def objective(length: float) -> float:
        norm = size(current + length * step[k:])
        return problem.loss(clean + length * moved - radius * norm) + alpha * math.pow(norm, q) / q

    norm, promise, is_rough = size(coef), math.inf, True
    value = problem.loss(clean - radius * norm) + alpha * norm**q / q
    while True:
        dual, curvature = problem.derivatives(clean - radius * norm)
        pull, price = dual * signs, radius * float(dual.sum()) + alpha * norm ** (q - 1)
        correlation = pull @ X
        chosen: Indices | slice = slice(None)
        if q == 1:
            chosen = _working_set(coef, np.abs(correlation) - price, len(X))
            columns, current = X.take(chosen, axis=1), coef[chosen]
            slope = np.sign(np.where(current != 0, current, correlation[chosen]))
        else:
            columns, current, slope = X, coef, coef / (norm or 1.0)
        force = np.concatenate([pull @ free, correlation[chosen] - price * slope])
        bend = radius * float(dual.sum()) / norm if radius and q == 2 else 0.0
        if iterations:
            product = partial(_hessian_times, X, border, curvature, slope, radius, bend, alpha)
            operator = LinearOperator((len(force),) * 2, product, dtype=np.float64)
            accuracy = np.clip(promise / value, *_ITERATIVE_ACCURACY)
            step, is_unfinished = cg(operator, force, rtol=accuracy, maxiter=iterations)
            if is_unfinished:
                return
        else:
            precision = problem.precision(columns.shape) if is_rough else np.float64
            hessian = _hessian(columns, border, curvature, radius * slope, precision)
            if q == 1:
                step = _bounded_step(hessian, force, current, slope)
            else:
                hessian[k:, k:] -= np.dot(bend * slope[:, None], slope[None])
                hessian.flat[k * (len(force) + 1) :: len(force) + 1] += alpha + bend
                step = cholesky_solve(jittered_cholesky(hessian), force)
        moved = signs * (columns @ step[k:] + free @ step[:k])
        promise, last = float(force @ step), promise
        if last < min(promise, _VISIBLE_FALL * value):
            # Rows that can be separated have lost their curvature, so rounding would steer.
            return
        is_rough &= _SINGLE_PROMISE * value < promise < last / 2
        guess = None
        if promise < _NEAR * value:
            guess = dual - curvature * (moved - radius * float(slope @ step[k:]))
        length, value = backtrack(objective, value, promise)
        coef = np.zeros(len(coef))
        coef[chosen] = current + length * step[k:]
        free_coef, clean, norm = free_coef + length * step[:k], clean + length * moved, size(coef)
        worst = clean - radius * norm
        separates = bool(worst.min() > SEPARATED)
        if length == 1 and promise > _FAR * value and not (alpha or separates):
            factor, value = _stretch(problem, worst, value)
            coef, free_coef, clean = factor * coef, factor * free_coef, factor * clean
            norm *= factor
        yield Plane(coef, free_coef, guess, separates=separates)
        if not length or promise <= _ARRIVED * value:
            return


def _stretch(problem: LogisticProblem, margins: Array, value: float) -> tuple[float, float]:
    """Return a factor for all coefficients that lowers the loss, and the loss there.

    The loss flattens as the margins grow, so early steps fall short, mostly in this direction.
    """
    dual, curvature = problem.derivatives(margins)
    factor = 1 + max(float(dual @ margins) / (float(curvature @ margins**2) + LEAST_CURVATURE), 0.0)
    stretched = problem.loss(factor * margins)
    return (factor, stretched) if stretched < value else (1.0, value)


def _hessian(X: Array, border: Array, curvature: Array, slope: Array, precision: type) -> Array:
    """Return the loss's Hessian in the free and the other coefficients, for an h of this slope.

    ``border`` holds the free columns and then the signs, along which h moves the scores.
    """
    k, roots = border.shape[1] - 1, np.sqrt(curvature)[:, None]
    weighted = np.empty((len(X), k + 1 + X.shape[1]), precision)
    np.multiply(border[:, :k], roots, out=weighted[:, :k])
    np.multiply(X, roots, out=weighted[:, k:-1])
    np.multiply(border[:, k:], roots, out=weighted[:, -1:])
    gram = weighted.T @ weighted
    shift = np.concatenate([np.zeros(k), slope])
    pair = np.array([shift, gram[-1, -1] / 2 * shift - gram[-1, :-1]])
    hessian: Array = pair.T @ pair[::-1].copy()
    hessian += gram[:-1, :-1]
    add_to_diagonal(hessian, _DAMPING * gram.diagonal()[:-1].astype(np.float64) + LEAST_CURVATURE)
    return hessian


def _hessian_times(
    X: Array,
    border: Array,
    curvature: Array,
    slope: Array,
    radius: float,
    bend: float,
    alpha: float,
    vector: Array,
) -> Array:
    """Return the whole objective's Hessian for q = 2 times a vector, without forming it."""
    k = border.shape[1] - 1
    coef, growth = vector[k:], float(slope @ vector[k:])
    pull = curvature * (X @ coef + border @ np.append(vector[:k], -radius * growth))
    along = pull @ border
    on_coef = pull @ X + (alpha + bend) * coef - (radius * along[-1] + bend * growth) * slope
    return np.concatenate([along[:-1], on_coef])


def _working_set(coef: Array, excess: Array, n_rows: int) -> Indices:
    used = np.flatnonzero(coef)
    excess[used] = 0
    entering = np.flatnonzero(excess > 0)
    count = max(_FIRST_COLUMNS, min(len(used), (n_rows - len(used)) // 2))
    if len(entering) > count:
        entering = entering[np.argpartition(-excess[entering], count)[:count]]
    return np.concatenate([used, entering])


def _bounded_step(hessian: Array, force: Array, coef: Array, sides: Array) -> Array:
    """Minimise ``step @ hessian @ step / 2 - force @ step``, with no change of a sign."""
    k = len(force) - len(coef)
    to_zero, sides = np.concatenate([np.zeros(k), -coef]), np.concatenate([np.zeros(k), sides])
    moving = np.ones(len(force), dtype=bool)
    for _ in range(PIVOT_ROUNDS):
        step: Array = to_zero * ~moving
        kept = np.flatnonzero(moving)
        if len(kept):
            factor = jittered_cholesky(hessian.take(kept, 0).take(kept, 1))
            step[kept] = cholesky_solve(factor, (force - hessian @ step)[kept])
        wrong = sides * np.where(moving, step - to_zero, hessian @ step - force) < 0
        if not wrong.any():
            return step
        moving ^= wrong
    root = np.tril(jittered_cholesky(hessian.copy())).T
    target = solve_triangular(root, force, trans=1) - root @ to_zero
    step = np.empty(len(force))
    step[k:] = sides[k:] * nnls(root[k:, k:] * sides[k:], target[k:], maxiter=30 * len(coef))[0]
    step[:k] = solve_triangular(root[:k, :k], target[:k] - root[:k, k:] @ step[k:])
    return step + to_zero
