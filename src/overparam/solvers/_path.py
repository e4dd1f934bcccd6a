"""Minimum-norm and ridge fits of nested problems, from shared passes over the data.

Each problem's Gram matrix is a running sum. Its Cholesky factor, or failing that the SVD of a
running QR triangle, gives a first solution, which is refined against the data itself until its
error is about ``eps * cond(X)``. Where that may have fitted a table's rounding, or lost a column
in small units, the problem is solved again by the rule of `overparam._rounding`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from overparam._arrays import slices
from overparam._memory import require_memory
from overparam._rounding import DOUBLE_ERROR, Rounding
from overparam._threads import single_threaded_blas
from overparam._typing import Array
from overparam.solvers._design import (
    QR_BLOCK_ENTRIES,
    Block,
    Design,
    Member,
    Problem,
    Size,
    Solution,
    Stream,
    dense,
    leading_columns,
)
from overparam.solvers._inverses import (
    CholeskyInverse,
    Inverse,
    cholesky_inverse,
    deflated_inverse,
    spectral_inverse,
)
from overparam.solvers._spectrum import can_trust, decompose_by_rule, rank_cutoff
from overparam.threat import lp_norm

_FACTOR_BYTES = 2**27
"""Factors that wait for refinement are worked off whenever they fill this many bytes."""
_THREADED_WIDTH = 2000
"""Narrower matrices are factored faster on one BLAS thread."""
_COPIES_BY_RULE = 8
"""An SVD and two QR factorisations hold about this many copies of their matrix."""
_DEFLATED_ASPECT = 20
"""Up to this length for each unit of width, deflation's own passes cost less than an SVD."""


@dataclass(eq=False)
class _Task:
    """One problem on its way to a solution, in the units of the unscaled base."""

    problem: Problem
    member: Member
    alpha: float
    noise: Array
    """The length of the rounding error in each column of the member."""
    rank: int = 0
    least: Array | float = 0.0
    """As in `can_trust`."""
    route: str = ""
    inverse: Inverse | None = None
    """Held only while refinements remain."""
    rhs: Array = field(init=False)
    """What the Gram system still lacks."""
    step: Array = field(init=False)
    coef: Array = field(init=False)
    residual: Array = field(init=False)

    def solve(self, inverse: Inverse, turn: int) -> None:
        self.step = inverse.solve(self.rhs, turn)
        self.rank, self.route, self.least = inverse.rank, inverse.route, inverse.least
        n, m = self.problem.size
        if isinstance(inverse, CholeskyInverse) and m <= n and inverse.least > 0:
            self.least = inverse.least_by_column
        self.inverse = inverse if turn < inverse.refinements else None

    def solution(self) -> Solution:
        self.coef /= self.problem.scale
        train_risk = float(np.vdot(self.residual, self.residual)) / self.problem.targets.size
        return Solution(
            self.coef.T, np.zeros(self.coef.shape[1]), train_risk, self.rank, self.route
        )


def solve_path(design: Design, alpha: float = 0.0) -> list[Solution]:
    """Minimise ``||y - X @ coef||**2 + alpha * ||coef||**2`` for every problem of a design.

    Among equally good fits the one of least norm is returned. There is no intercept.
    """
    design = _without_constants(design)
    tall: list[_Task] = []
    wide: list[_Task] = []
    solutions = {}
    for problem in design.problems:
        n, m = problem.size
        penalty = alpha / problem.scale / problem.scale
        if n == 0:
            zeros = np.zeros((problem.targets.shape[1], m))
            solutions[problem] = Solution(zeros, zeros[:, 0].copy(), 0.0, 0)
            continue
        mix = None
        if design.left is not None and design.right is not None and problem.mix is not None:
            left, right = design.left[:n], design.right[:m]
            mix = problem.mix @ right.T if m <= n else (left @ problem.mix).T
        member, noise = Member(max(n, m), min(n, m), mix), _centring_noise(design, Size(n, m))
        (tall if m <= n else wide).append(_Task(problem, member, penalty, noise))
    if tall:
        base = leading_columns(design, max(task.member.width for task in tall))
        _solve_tall(Stream(lambda _: iter([base]), design.left), _by_length(tall))
    if wide:
        stream = Stream(lambda m: (block.T for block in design.columns(m)), design.right)
        _solve_wide(stream, _by_length(wide))
    for task in tall + wide:
        n, m = task.problem.size
        rounding = design.rounding and design.rounding.select(slice(m))
        if rounding and not can_trust(rounding, n, task.rank, task.least, task.alpha):
            _solve_by_rule(design, task, rounding)
        solutions[task.problem] = task.solution()
    return [solutions[problem] for problem in design.problems]


def _without_constants(design: Design) -> Design:
    """Return the design with exact zeros in the columns that are only rounding."""
    if design.rounding is None or not design.rounding.sizes[design.rounding.signal == 0].any():
        return design
    live = design.rounding.signal > 0

    def columns(count: int) -> Iterator[Block]:
        start = 0
        for block in design.columns(count):
            kept = live[start : start + block.shape[1]]
            start += block.shape[1]
            if sparse.issparse(block):
                yield block @ sparse.diags_array(1.0 * kept)
            else:
                yield block * kept if block[:, ~kept].any() else block

    right = None if design.right is None else design.right * live[:, None]
    return replace(design, columns=columns, right=right)


def _centring_noise(design: Design, size: Size) -> Array:
    """Return the length of the error that centring left in each column, or row if wide."""
    (n, m), offsets = size, design.offsets
    # In the rows of a table one column's offset would hide the others, so the rule judges those.
    if offsets is None or (m > n and design.rounding):
        return np.zeros(min(size))
    if m <= n:
        return DOUBLE_ERROR * math.sqrt(n) * np.abs(offsets[:m])
    return np.full(n, DOUBLE_ERROR * lp_norm(offsets[:m], 2))


def _solve_by_rule(design: Design, task: _Task, rounding: Rounding) -> None:
    """Replace a task's solution by the one from `decompose_by_rule`."""
    (n, m), targets = task.problem.size, task.problem.targets
    require_memory(
        8.0 * _COPIES_BY_RULE * min(n, m) * m,
        f"Fitting {m:,} columns of very different sizes",
        "bring the columns to similar scales",
    )
    base = leading_columns(design, m)

    def matrix(rows: slice) -> Array:
        part = dense(base[:n][rows, :m])
        if design.left is None or design.right is None or task.problem.mix is None:
            return part
        return part + design.left[:n][rows] @ task.problem.mix @ design.right[:m].T

    # A QR factorisation errs in each column by a share of that column, whatever the others are.
    reduced = np.empty((0, m + targets.shape[1]))
    for rows in slices(n, max(m, QR_BLOCK_ENTRIES // m)):
        reduced = np.vstack([reduced, np.c_[matrix(rows), targets[rows]]])
        if len(reduced) > reduced.shape[1]:
            reduced = np.asarray(np.linalg.qr(reduced, mode="r"))
    spectrum = decompose_by_rule(reduced[:, :m], n, rounding)
    task.coef = spectrum.coef(reduced[:, m:].T @ spectrum.left * spectrum.gains(task.alpha)).T
    task.residual = reduced[:, m:] - reduced[:, :m] @ task.coef
    task.rank, task.route = len(spectrum.values), "svd"


def path_memory(sizes: Sequence[Size]) -> float:
    """Return about the most bytes that `solve_path` holds at once, for one target."""
    gram_and_factor = 3.0 * max(min(size) for size in sizes) ** 2
    tall_base = max((2.0 * n * m for n, m in sizes if m <= n), default=0.0)
    return 8 * (gram_and_factor + tall_base + 2.0 * sum(map(sum, sizes)))


def _solve_tall(stream: Stream, tasks: list[_Task]) -> None:
    """Solve ``(X.T @ X + alpha) @ coef = X.T @ y``."""

    def find_gradients(group: list[_Task]) -> None:
        products = stream.multiply(_members(group), [task.residual for task in group], add=None)
        for task, product in zip(group, products, strict=True):
            task.rhs = product - task.alpha * task.coef

    for task in tasks:
        task.residual = task.problem.targets
        task.coef = np.zeros((task.member.width, task.residual.shape[1]))
    find_gradients(tasks)
    for group in _rounds(stream, tasks):
        for task in group:
            task.coef += task.step
            task.residual = task.problem.targets.copy()
        residuals = [task.residual for task in group]
        stream.multiply(_members(group), residuals, add=[-t.coef for t in group], project=False)
        if unfinished := [task for task in group if task.inverse]:
            find_gradients(unfinished)


def _solve_wide(stream: Stream, tasks: list[_Task]) -> None:
    """Solve ``(X @ X.T + alpha) @ dual = y``, with ``coef = X.T @ dual``."""
    duals = {task: np.zeros_like(task.problem.targets) for task in tasks}
    for task in tasks:
        task.rhs = task.problem.targets
        task.coef = np.zeros((task.member.length, task.rhs.shape[1]))
    for group in _rounds(stream, tasks):
        # Corrections go onto the coefficients: rebuilding them from the duals would cancel.
        coefs, steps = [task.coef for task in group], [task.step for task in group]
        fitted = stream.multiply(_members(group), coefs, add=steps)
        for task, values in zip(group, fitted, strict=True):
            duals[task] += task.step
            task.residual = task.problem.targets - values
            task.rhs = task.residual - task.alpha * duals[task]


def _rounds(stream: Stream, tasks: list[_Task]) -> Iterator[list[_Task]]:
    """Yield groups of tasks with a new ``step``, for the caller to apply and to update ``rhs``."""
    group, held = [], 0
    for count, (task, inverse) in enumerate(_inverses(stream, tasks), 1):
        task.solve(inverse, 0)
        group.append(task)
        held += inverse.factor.nbytes if task.inverse else 0
        if held <= _FACTOR_BYTES and count < len(tasks):
            continue
        turn = held = 0
        while group:
            yield _by_length(group)
            group, turn = [task for task in group if task.inverse], turn + 1
            for unfinished in group:
                assert unfinished.inverse
                unfinished.solve(unfinished.inverse, turn)


def _by_length(tasks: list[_Task]) -> list[_Task]:
    """Sort by length, and the widest first, whose factor holds those of the narrower."""
    return sorted(tasks, key=lambda task: (task.member.length, -task.member.width))


def _members(tasks: list[_Task]) -> list[Member]:
    return [task.member for task in tasks]


def _inverses(stream: Stream, tasks: list[_Task]) -> Iterator[tuple[_Task, Inverse]]:
    hard, may_deflate = [], True
    last: tuple[_Task, CholeskyInverse] | None = None
    grams = stream.grams(_members(tasks))
    for task, (gram, magnitudes) in zip(tasks, grams, strict=True):
        member, cutoff = task.member, rank_cutoff(task.problem.size)
        known, wider = 0.0, None
        if last is not None and stream.loadings is None and member.width <= last[0].member.width:
            # More rows of data, or fewer columns, cannot lower the least eigenvalue.
            known = last[1].least_eigenvalue
            if (member.length, task.alpha) == (last[0].member.length, last[0].alpha):
                wider = last[1]
        with single_threaded_blas(when=len(gram) < _THREADED_WIDTH):
            inverse = cholesky_inverse(gram, task.alpha, cutoff, magnitudes, known, wider)
        if inverse is not None:
            last = task, inverse
            yield task, inverse
            continue
        # A constant column is exact, however large it was.
        task.noise = np.minimum(task.noise, 2 * np.sqrt(magnitudes))
        if may_deflate and (len(tasks) == 1 or member.length <= _DEFLATED_ASPECT * member.width):
            deflated = deflated_inverse(
                stream, member, gram, magnitudes, task.noise, task.alpha, cutoff
            )
            if deflated is not None:
                yield task, deflated
                continue
            # The problems are nested, so the next is likely to fail too, unless this one is empty.
            may_deflate = not magnitudes.any()
        hard.append(task)
    del gram, magnitudes
    if not hard:
        return
    with single_threaded_blas(when=max(task.member.width for task in hard) < _THREADED_WIDTH):
        for task, (root, floor) in zip(hard, stream.roots(_members(hard)), strict=True):
            size = task.problem.size
            wide = size.n_features > size.n_samples
            cutoff = rank_cutoff(size)
            yield task, spectral_inverse(root, task.alpha, cutoff, floor, task.noise, wide=wide)
