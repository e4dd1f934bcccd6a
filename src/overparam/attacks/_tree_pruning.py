"""What is left of a sum of trees once every branch that a threat cannot reach is dropped."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from overparam._typing import Array, Indices
from overparam.models import Trees

FULL = 1 + 1e-12
"""The most load that a point may carry. A sum that is 1 but for rounding counts as within reach."""


@dataclass(frozen=True, eq=False)
class Vicinity:
    """The inputs within reach of some rows: a box, and in it a weighted ball.

    ``centre``, ``low`` and ``high`` have shape (n_rows, n_inputs), and NaN in missing cells.
    """

    centre: Array
    low: Array
    high: Array
    unit: Array
    """The change of each input that takes the whole radius."""
    margin: Array
    """How far past a cut each input must go: half a step where it takes only whole steps."""
    p: float = math.inf
    max_features: int | None = None

    def of_rows(self, rows: Indices | slice) -> Self:
        """Return the region of some rows."""
        return replace(self, centre=self.centre[rows], low=self.low[rows], high=self.high[rows])

    def loads(self, rows: Indices | int, inputs: Indices, above: Array, up_to: Array) -> Array:
        """Return the share of each limit that moving an input into ``(above, up_to]`` takes.

        The result has a row for the norm, if it is not infinity, and one for any `max_features`.
        Loads add up over the inputs.
        """
        loads = []
        if self.p < math.inf:
            values = self.centre[rows, inputs]
            distance = np.maximum(above - values, values - up_to)
            distance = np.where(distance > 0, distance + self.margin[inputs], 0.0)
            loads.append(np.minimum(distance / self.unit[inputs], 1.0) ** self.p)
        if self.max_features is not None:
            values = self.centre[rows, inputs]
            loads.append(((values <= above) | (values > up_to)) / self.max_features)
        return np.reshape(loads, (len(loads), len(inputs)))


class Splits(NamedTuple):
    """The splits whose two sides a row can both reach. The last axis runs over them.

    Each divides a *box*, the set of inputs that reach it, at a *cut*, a distinct threshold.
    """

    cuts: Indices
    """Shape (3, n): the nearest cuts of the box along the same input, with its own between."""
    boxes: NDArray[np.uint64]
    """Shape (3, n): the keys of its left part, its right part and the whole box."""
    values: Array
    """Shape (2, 2, n): the least and the most that is certain to be added in the two parts."""
    parents: Indices
    """The part that each lies in: twice its split's position, plus 1 on the right; or else -1."""


class Pruned(NamedTuple):
    """The sum for one row. Pairs hold the lower end first."""

    splits: Splits
    constant: Array
    """What is added everywhere."""
    limits: Array
    """The sums of each tree's own extremes."""
    is_whole: bool
    """False if subtrees stand in as the range of their leaves, to save work."""


class Pruner:
    """One output of a sum of trees, with its cuts numbered by input and then by threshold.

    The numbers -1 and ``n_cuts`` stand for no cut below and no cut above. ``thresholds`` place
    each node's cut; they must divide the values that a moving input takes as the node's own do.
    """

    def __init__(self, trees: Trees, output: int, thresholds: Array) -> None:
        self.trees, self.base = trees, trees.base[output]
        self.values = trees.values[:, [output]].toarray().ravel()
        splits = np.flatnonzero(trees.feature >= 0)
        # Complex numbers sort by their real part first.
        pairs = trees.feature[splits] + 1j * thresholds[splits]
        cuts, numbers = np.unique(pairs, return_inverse=True)
        self.n_cuts, self.cut = len(cuts), np.zeros(len(trees.feature), np.intp)
        self.cut[splits] = numbers
        self.feature = cuts.real.astype(np.intp)
        self.threshold = np.r_[cuts.imag, np.inf, -np.inf]
        # A box's key is the sum of a random number for each face, so that trees which reach it by
        # different paths share it. Two of a row's boxes collide with a chance below 1e-10.
        rng = np.random.default_rng(0)
        self._faces = rng.integers(2**64, size=(2, len(cuts) + 1), dtype=np.uint64)
        self._faces[:, -1] = 0

    def prune(self, region: Vicinity, most_splits: float) -> list[Pruned]:
        """Walk all trees for all rows at once, one level at a time."""
        trees, (n_rows, width) = self.trees, region.centre.shape
        low, high, children = region.low.ravel(), region.high.ravel(), trees.children.ravel()
        branches = _Branches(self, region)
        # A path is a node, the branch of the pruned trees that it lies in, and its row's offset.
        branch = np.arange(n_rows).repeat(len(trees.roots))
        node, offset = np.tile(trees.roots, n_rows), branch * width
        leaves, subtrees = [(branch[:0], node[:0])], [(branch[:0], node[:0])]
        while len(node):
            feature = trees.feature[node]
            if (ends := feature < 0).any():
                leaves.append((branch[ends], node[ends]))
                going = np.flatnonzero(~ends)
                node, branch, offset, feature = (a[going] for a in (node, branch, offset, feature))
            cells, threshold = offset + feature, trees.threshold[node]
            left, right = low[cells] <= threshold, high[cells] > threshold
            both = np.flatnonzero(left & right)
            parts = branches.parts(branch[both], self.cut[node[both]])
            left[both], right[both] = parts.is_reached
            is_open = parts.is_reached.all(axis=0)
            is_kept = is_open & (branches.counts[parts.row] < most_splits)
            opened, closed = both[is_kept], both[is_open & ~is_kept]
            subtrees.append((branch[closed], node[closed]))
            branch[opened], others = branches.add(parts, is_kept)
            # Neither side is reached by a missing value, which has the third child.
            following = children[3 * node + ~left * (2 - right)]
            node = np.concatenate([following, children[3 * node[opened] + 1]])
            branch, offset = np.concatenate([branch, others]), np.r_[offset, offset[opened]]
            if len(closed):
                node, branch, offset = (np.delete(a, closed) for a in (node, branch, offset))
        count = len(branches.row)
        branch, node = map(np.concatenate, zip(*leaves, strict=True))
        values = np.tile(np.bincount(branch, self.values[node], count).astype(float), (2, 1))
        branch, node = map(np.concatenate, zip(*subtrees, strict=True))
        if len(node):
            values += [np.bincount(branch, ends[node], count) for ends in self._ranges]
        values[:, :n_rows] += self.base
        return branches.by_row(values, np.bincount(branches.row[branch], minlength=n_rows) == 0)

    @cached_property
    def _ranges(self) -> Array:
        """The least and the greatest leaf below each node."""
        splits = np.flatnonzero(self.trees.feature >= 0)
        ends, children = np.array([-self.values, self.values]), self.trees.children[splits].T
        ends[:, splits] = -np.inf
        while not np.array_equal(ends[:, splits], found := ends[:, children].max(axis=1)):
            ends[:, splits] = found
        return np.array([-ends[0], ends[1]])


class _Parts(NamedTuple):
    """Branches, each divided at a cut."""

    whole: Indices
    row: Indices
    cuts: Indices
    loads: Array
    """Shape (2, n_limits, n): what reaching the left and the right part takes."""
    is_reached: NDArray[np.bool_]


class _Branches:
    """The boxes that a walk has met. The first ones are the rows' whole regions."""

    def __init__(self, pruner: Pruner, region: Vicinity) -> None:
        self._pruner, self._region, self._n_rows = pruner, region, len(region.centre)
        self.row = np.arange(self._n_rows)
        self.counts = np.zeros_like(self.row)
        self._parent, self._feature = np.full((2, self._n_rows), -1)
        self._faces = np.zeros((2, self._n_rows), np.intp)
        self._key = np.zeros(self._n_rows, np.uint64)
        n_limits = (region.p < math.inf) + (region.max_features is not None)
        self._loads = np.zeros((n_limits, self._n_rows))
        self._levels: list[tuple[Indices, Indices]] = []

    def parts(self, whole: Indices, cut: Indices) -> _Parts:
        """Divide branches. An earlier cut on the same input, or the load, may rule a part out."""
        pruner, row = self._pruner, self.row[whole]
        cuts = np.array([np.full(len(cut), -1), cut, np.full(len(cut), pruner.n_cuts)])
        feature, searching, at = pruner.feature[cut], np.arange(len(cut)), whole
        while len(searching):
            found = self._feature[at] == feature[searching]
            cuts[::2, searching[found]] = self._faces[:, at[found]]
            going = ~found & (at >= self._n_rows)
            searching, at = searching[going], self._parent[at[going]]
        below, middle, above = pruner.threshold[cuts]
        rest = self._loads[:, whole] - self._region.loads(row, feature, below, above)
        sides = (below, middle), (middle, above)
        loads = np.array([rest + self._region.loads(row, feature, *side) for side in sides])
        is_reached = cuts[:2] < cuts[1:]
        is_reached &= (loads <= FULL).all(axis=1) | ~is_reached[::-1]
        return _Parts(whole, row, cuts, loads, is_reached)

    def add(self, parts: _Parts, kept: NDArray[np.bool_]) -> Indices:
        """Make branches of some parts, and return the numbers of the left and the right ones."""
        whole, row = parts.whole[kept], parts.row[kept]
        cuts, loads = parts.cuts[:, kept], parts.loads[..., kept]
        (lower, upper), key = self._pruner._faces, self._key[whole]
        left, right = key - upper[cuts[2]] + upper[cuts[1]], key - lower[cuts[0]] + lower[cuts[1]]
        numbers = len(self.row) + np.arange(2 * len(row)).reshape(2, -1)
        feature = self._pruner.feature[cuts[1]]
        self.row = np.concatenate([self.row, row, row])
        self._parent = np.concatenate([self._parent, whole, whole])
        self._feature = np.concatenate([self._feature, feature, feature])
        self._key = np.concatenate([self._key, left, right])
        self._faces = np.hstack([self._faces, cuts[:2], cuts[1:]])
        self._loads = np.hstack([self._loads, *loads])
        self.counts += np.bincount(row, minlength=self._n_rows)
        self._levels.append((np.vstack([numbers, whole]), cuts))
        return numbers

    def by_row(self, values: Array, is_whole: NDArray[np.bool_]) -> list[Pruned]:
        """Return each row's splits, given the least and the most that each branch adds."""
        limits = values.copy()
        for (left, right, whole), _ in reversed(self._levels):
            np.add.at(limits[0], whole, np.minimum(limits[0, left], limits[0, right]))
            np.add.at(limits[1], whole, np.maximum(limits[1, left], limits[1, right]))
        levels: list[Any] = self._levels or [np.zeros((2, 3, 0), np.intp)]
        branches, cuts = map(np.hstack, zip(*levels, strict=True))
        order = np.argsort(self.row[branches[2]], kind="stable")
        branches, ends = branches[:, order], np.cumsum(self.counts)[:-1]
        places = np.full(len(self.row), -1)
        positions = np.arange(len(order)) - np.r_[0, ends].repeat(self.counts)
        places[branches[:2]] = 2 * positions + [[0], [1]]
        fields = cuts[:, order], self._key[branches], values[:, branches[:2]], places[branches[2]]
        rows = zip(*(np.split(field, ends, axis=-1) for field in fields), strict=True)
        return [
            Pruned(Splits(*splits), values[:, row], limits[:, row], bool(is_whole[row]))
            for row, splits in enumerate(rows)
        ]
