"""Both ends of each row's range under a sum of trees, within a budget of work."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from overparam._typing import Array, Indices, Mask
from overparam.attacks._tree_grid import Grid
from overparam.attacks._tree_halving import MOST_DIRECTIONS, HalvingSearch
from overparam.attacks._tree_links import LinkedSearch, RowLinks, SharedLinks
from overparam.attacks._tree_pruning import Pruned, Pruner, Vicinity
from overparam.attacks._tree_search import BranchAndBound
from overparam.losses import Loss
from overparam.models import LINKS

ROW_WORK = 50_000.0
"""The default for a row, about 50 ms. What easy rows leave goes to the hard ones of their block."""
_SPLIT_WORK = 3.0
"""What it costs to find a split within reach and to list its boxes."""
_PRUNING_SHARE = 0.25
"""Past this share of a row's work no deeper level of the trees is opened."""
_IDLE_SHARE = 0.1
"""The share of a row's work for the end that cannot have the larger loss."""
_FEWEST_SOLVES = 8
"""A budget that pays for fewer first programmes does more by halving a threat of few directions."""
_BLOCK_ROWS, _BLOCK_PATHS = 64, 2**20
"""Enough rows to share the overhead of pruning, if all that they may reach fits in 300 MB."""


class Ends(NamedTuple):
    """What was found for one row. Pairs hold the lower end first."""

    bounds: Array
    is_exact: Mask
    inputs: Indices
    """Those with cuts within reach."""
    cells: Array
    """Shape (2, 2, len(inputs)): each end's best point is above the first and up to the second."""
    is_rough: bool
    """Whether the points are open to improvement by a search that knows nothing of the trees."""
    z: tuple[Indices, Array] | None = None
    """For inputs that move together: some entries of ``z``, and their values at both ends."""
    is_open: bool = False
    """Whether the work ran out while a larger loss was possible."""
    work: float = 0.0


@dataclass(frozen=True, eq=False)
class RowSolver:
    """All that a worker needs. ``work`` is each row's share."""

    pruner: Pruner
    region: Vicinity
    links: SharedLinks | None
    y: Array
    loss: Loss
    work: float

    @property
    def block_rows(self) -> int:
        """The number of rows in a block. It does not depend on the cores, so nor do the results."""
        trees = self.pruner.trees
        paths = min(len(trees.feature), len(trees.roots) + 4 * self._most_splits)
        # A raised budget gets smaller blocks, so that few rows still share cores and show progress.
        most = _BLOCK_ROWS / math.sqrt(max(self.work / ROW_WORK, 1.0))
        return max(1, int(min(_BLOCK_PATHS // max(paths, 1), most)))

    @property
    def _most_splits(self) -> float:
        return _PRUNING_SHARE * self.work / _SPLIT_WORK

    def solve_block(self, block: slice) -> list[Ends]:
        """Give each row its share of the work, and then the hard rows what the others left."""
        rows = range(len(self.y))[block]
        pruned = self.pruner.prune(self.region.of_rows(block), self._most_splits)
        found = [self._solve(*each, self.work) for each in zip(rows, pruned, strict=True)]
        spare = self.work * len(rows) - sum(ends.work for ends in found)
        hard = [index for index, ends in enumerate(found) if ends.is_open]
        hard.sort(key=lambda index: pruned[index].splits.cuts.size)
        for position, index in enumerate(hard):
            # A second try starts afresh, so it pays only with clearly more work.
            if (share := max(spare / (len(hard) - position), 2 * self.work)) <= spare:
                found[index] = self._solve(rows[index], pruned[index], share)
                spare -= found[index].work
        return found

    def _solve(self, row: int, pruned: Pruned, work: float) -> Ends:
        link, n_splits = LINKS[self.pruner.trees.link], pruned.splits.cuts.shape[1]
        if n_splits == 0:
            inputs, cells, is_whole = np.zeros(0, np.intp), np.zeros((2, 2, 0)), pruned.is_whole
            return Ends(link(pruned.limits), np.full(2, is_whole), inputs, cells, not is_whole)
        grid = Grid(self.pruner, self.region, row, pruned)
        links = self.links.of_row(row, grid.inputs, self.region) if self.links else None
        ends = [_search(grid, end, links, work) for end in (0, 1)]
        # Otherwise a point's value is only a bound, since subtrees or links were left out.
        is_faithful = pruned.is_whole and (self.links is None or links is not None)

        def contenders() -> list[BranchAndBound]:
            """Return the ends that may yet raise the loss, the most promising first."""
            totals = np.array([[end.attained, end.bound] for end in ends])
            attained, bounds = self.loss.of_error(self.loss.error(link(totals), self.y[row])).T
            worst = attained.max() if is_faithful else 0.0
            order = (1, 0) if bounds[1] > bounds[0] else (0, 1)
            return [ends[end] for end in order if bounds[end] > worst and ends[end].is_open]

        spent, limit = _SPLIT_WORK * n_splits, (1 - _IDLE_SHARE) * work
        while spent < limit and (rivals := [end for end in contenders() if not end.is_too_large]):
            spent += rivals[0].step((limit - spent) / len(rivals))
        limit = spent + _IDLE_SHARE * work
        # A loss with a floor needs only the lower end, and only its sign.
        for end in sorted(ends, key=lambda end: end.steps) if self.loss.floor is None else ():
            while end.is_open and not end.is_too_large and spent < limit:
                spent += end.step(limit - spent)
        points = np.array([end.point for end in ends])
        is_exact = np.array([is_faithful and end.bound == end.attained for end in ends])
        return Ends(
            link(np.array([end.bound for end in ends])),
            is_exact,
            grid.inputs,
            np.stack([grid.above[points], grid.up_to[points]], axis=1),
            not is_faithful or (links is not None and not is_exact.all()),
            links and (links.entries, np.array([end.z for end in ends])),  # type: ignore[attr-defined]
            bool(contenders()),
            spent,
        )


def _search(grid: Grid, end: int, links: RowLinks | None, work: float) -> BranchAndBound:
    if links is None:
        return BranchAndBound(grid, end)
    if len(links.entries) <= (MOST_DIRECTIONS if _FEWEST_SOLVES * grid.solve_work > work else 1):
        return HalvingSearch(grid, end, links)
    return LinkedSearch(grid, end, links)
