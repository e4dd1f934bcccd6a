"""A quick bound on pruned trees whose linear programme is too large to solve.

Each tree may choose its own leaf, but pays a price for each part that it enters. Each axis may
choose its own cell, and collects the prices of the parts that hold that cell. At a real point the
axes collect at least what the trees pay, so for any prices the best choices add up to a bound.
The prices rise where the trees want a part more than the axes do. While they settle, the choices
are softened, and ever less so. Thirty rounds close most of the way to the programme's own bound.
"""

import math

import numpy as np

from overparam._typing import Array, Indices
from overparam.attacks._tree_grid import Grid

_ROUND_WORK, _PART_WORK, _LOAD_WORK = 100.0, 0.03, 100.0
"""What a round costs: in all, for each part, and for each limit on the loads."""
_FEWEST_ROUNDS, _MOST_ROUNDS, _SETUP_ROUNDS = 3, 300, 5
_TEMPERATURES = (0.05, 0.005)
"""The first and the last softening of a tree's choice, as a share of the range of its leaves."""
_AXIS_TEMPERATURE = 0.25
"""As a share of the sum over the trees that use the axis. At a tenth of this the prices swing."""
_STEP, _MOMENTUM = 0.3, 0.75
_RARE = 1e-3
"""A part that both sides want less often than this keeps its price."""
_NEWTON_STEPS = 2


def price(grid: Grid, end: int, work: float) -> tuple[float, Indices, float]:
    """Return a bound on one end's signed weights, a point that the axes favour, and the work."""
    splits, own_axis, loads = grid.pruned.splits, grid.cell_axis, grid.loads
    (paths, trees), (first, last), axes = grid.paths, grid.part_spans, grid.ends[0]
    users = paths.T.tocsr()
    own_tree = np.searchsorted(trees, np.arange(paths.shape[0]), "right") - 1
    leaves = paths @ ((2 * end - 1) * splits.values[end].T.ravel())
    ranges = np.maximum.reduceat(leaves, trees) - np.minimum.reduceat(leaves, trees)
    ranges = (ranges + _RARE * (ranges.mean() or 1.0))[own_tree]
    part_ranges = ranges[users.indices[users.indptr[:-1]]]
    part_axis, past, size = own_axis[first], last + 1, len(own_axis) + 1

    cost = _ROUND_WORK + _PART_WORK * len(first) + _LOAD_WORK * len(loads)
    rounds = int(np.clip(work / cost - _SETUP_ROUNDS, _FEWEST_ROUNDS, _MOST_ROUNDS))
    (prices, change), tolls, bound = np.zeros((2, len(first))), np.zeros(len(loads)), math.inf
    for share in np.geomspace(*_TEMPERATURES, rounds):
        chances, paid = _choose(leaves - paths @ prices, share * ranges, trees, own_tree)
        wanted, steps = users @ chances, share * part_ranges
        heat = np.bincount(part_axis, _AXIS_TEMPERATURE * steps * (wanted + _RARE)).astype(float)
        income = np.cumsum(np.bincount(first, prices, size) - np.bincount(past, prices, size))[:-1]
        # A toll on each load keeps the axes within its limit of 1, on average.
        for _ in range(_NEWTON_STEPS if len(loads) else 0):
            cells = _choose(income - tolls @ loads, heat[own_axis], axes, own_axis)[0]
            means, squares = np.add.reduceat([cells * loads, cells * loads**2], axes, axis=2)
            curvature = len(loads) * ((squares - means**2) / heat).sum(axis=1) + _RARE / heat.sum()
            step = (means.sum(axis=1) - 1) / curvature
            tolls = np.clip(tolls + step, tolls / 2, 2 * tolls + heat.max())
        cells, collected = _choose(income - tolls @ loads, heat[own_axis], axes, own_axis)
        bound = min(bound, paid + collected + tolls.sum())
        below = np.concatenate([[0.0], np.cumsum(cells)])
        excess = np.log((wanted + _RARE) / (below[past] - below[first] + _RARE))
        change = np.maximum(_STEP * steps * excess + _MOMENTUM * change, -prices)
        prices = prices + change
    return bound, _favoured(grid, cells), cost * (rounds + _SETUP_ROUNDS)


def _choose(values: Array, heat: Array, starts: Indices, groups: Indices) -> tuple[Array, float]:
    """Return the softened choice within each group, and the sum of the groups' best values."""
    best = np.maximum.reduceat(values, starts)
    odds = np.exp(np.maximum((values - best[groups]) / heat, -50.0))
    return odds / np.add.reduceat(odds, starts)[groups], float(best.sum())


def _favoured(grid: Grid, chances: Array) -> Indices:
    """Return the median cell of each axis, making the likeliest moves while the loads allow."""
    below = np.cumsum(chances) - grid.cell_axis
    wanted, point = grid.point(below[grid.cell_below] < 0.5), grid.start.copy()
    if grid.fits(wanted):
        return wanted
    for axis in np.argsort(chances[grid.start], kind="stable"):
        point[axis] = wanted[axis]
        if not grid.fits(point):
            point[axis] = grid.start[axis]
    return point
