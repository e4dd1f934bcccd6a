"""Large sparse problems, whose Gram matrix would be dense."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, lsmr

from overparam._rounding import Rounding
from overparam._threads import single_threaded_blas
from overparam._typing import Array
from overparam.solvers._design import Block
from overparam.solvers._path import Solution

_TOLERANCE = 1e-14
_CONVERGED = (0, 1, 2, 4, 5)
# Past this the tolerance no longer implies an accurate answer.
_MAX_CONDITION = 1e4
_PROVEN_ERROR = 1e-10
_MAX_ITERATIONS = 20_000
_SHORTEST_SEEN = 1e-7
"""An iteration can meet its tolerance without seeing a column this much shorter than another."""
_DENSE_FLOPS_PER_ENTRY = 400
"""Roughly the dense arithmetic that fits into the time an iteration spends on a stored entry."""
_DENSE_FLOPS_PER_GRAM_ENTRY = 4000
"""The same for the time that filling, copying and checking a Gram matrix spend on an entry."""


def solve_iteratively(
    X: Block, left: Array, right: Array, targets: Array, alpha: float, rounding: Rounding
) -> Solution | None:
    """Fit to ``X + outer(left, right)`` from products with vectors alone.

    Returns None if that would take longer than a factorisation, or be less accurate.
    """
    cost = _DENSE_FLOPS_PER_ENTRY * (X.nnz + sum(X.shape)) * targets.shape[1]
    order = min(X.shape)
    budget = min(order**2 * (order + _DENSE_FLOPS_PER_GRAM_ENTRY) // cost, _MAX_ITERATIONS)
    live = rounding.signal > 0
    shortest = rounding.signal.min(where=live, initial=np.inf) + math.sqrt(alpha / X.shape[0])
    if budget < 10 or shortest < _SHORTEST_SEEN * rounding.signal.max():
        return None
    if not live.all():
        X, right = X @ sparse.diags_array(1.0 * live), right * live
    coefs, squares = [], 0.0
    with single_threaded_blas():
        # A penalty far below the mean eigenvalue would prove nothing about the error.
        route = "cg" if alpha * _MAX_CONDITION > X.data @ X.data / order else "lsmr"
        for target in targets.T:
            problem = X, left, right, target, alpha, budget
            coef = _conjugate_gradients(*problem) if route == "cg" else None
            if coef is None:
                route, coef = "lsmr", _lsmr(*problem)
            if coef is None:
                return None
            coefs.append(coef)
            squares += float(np.sum((target - X @ coef - left * (right @ coef)) ** 2))
    return Solution(np.array(coefs), np.zeros(len(coefs)), squares / targets.size, math.nan, route)


def _conjugate_gradients(
    X: Block, left: Array, right: Array, target: Array, alpha: float, budget: int
) -> Array | None:
    """Solve the ridge system on the shorter side, where the penalty bounds the error."""
    wide = X.shape[1] > X.shape[0]
    tall, long, short = (X.T, right, left) if wide else (X, left, right)
    flat = tall.T
    cross = flat @ long + short * (long @ long / 2)

    def multiply(vector: Array) -> Array:
        product: Array = flat @ (tall @ vector) + alpha * vector
        product += cross * (short @ vector) + short * (cross @ vector)
        return product

    rhs = target if wide else flat @ target + short * (long @ target)
    system = LinearOperator((len(short),) * 2, multiply, dtype=np.float64)
    solution: Array = cg(system, rhs, rtol=_TOLERANCE, maxiter=budget)[0]
    coef: Array = tall @ solution + long * (short @ solution) if wide else solution
    error = np.linalg.norm(rhs - multiply(solution)) / (2 * math.sqrt(alpha) if wide else alpha)
    return coef if error <= _PROVEN_ERROR * np.linalg.norm(coef) else None


def _lsmr(
    X: Block, left: Array, right: Array, target: Array, alpha: float, budget: int
) -> Array | None:
    """Run LSMR, which needs no penalty and tends to the solution of least norm."""
    transposed = X.T
    operator = LinearOperator(
        X.shape,
        matvec=lambda coef: X @ coef + left * (right @ coef),
        rmatvec=lambda residual: transposed @ residual + right * (left @ residual),
        dtype=np.float64,
    )
    coef, status, *_ = lsmr(
        operator, target, math.sqrt(alpha), _TOLERANCE, _TOLERANCE, _MAX_CONDITION, budget
    )
    return coef if status in _CONVERGED else None
