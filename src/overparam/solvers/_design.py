"""Nested least-squares problems, and the passes over them that never hold a matrix whole.

A tall problem's matrix is X and a wide problem's is X.T, so one set of passes serves both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lapack

from overparam._rounding import Rounding
from overparam._typing import Array

Block: TypeAlias = Any
"""A dense or sparse float64 matrix."""
QR_BLOCK_ENTRIES = 2**18
"""A block of rows that joins a QR factorisation fits in a processor's cache."""
QR_PANEL = 32
"""LAPACK's usual number of columns to factor at a time."""


class Size(NamedTuple):
    """The shape of one problem."""

    n_samples: int
    n_features: int


@dataclass(frozen=True, eq=False)
class Problem:
    """One member of a `Design`: ``X = scale * (base[:n, :m] + left[:n] @ mix @ right[:m].T)``."""

    size: Size
    targets: Array
    """Shape (n, n_targets)."""
    scale: float = 1.0
    mix: Array | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """Problems that share the leading rows and columns of one base matrix.

    An optional low-rank term, with fixed outer factors and a small middle factor for each
    problem, expresses latent factors and implicit centring.
    """

    columns: Callable[[int], Iterator[Block]]
    """``columns(m)`` yields consecutive blocks, each (all rows, some columns), that cover at least
    the first ``m`` columns of the base. Every call yields the same numbers."""
    problems: Sequence[Problem]
    left: Array | None = None
    right: Array | None = None
    offsets: Array | None = None
    """What was subtracted from each column of the base, whose rounding error stayed behind."""
    rounding: Rounding | None = None
    """That of the table whose columns make the base. Without it the columns share one unit, as
    drawn or computed features do, and a column far shorter than the others is rounding."""


@dataclass(frozen=True, eq=False)
class Solution:
    """A least-squares fit and its evidence."""

    coef: Array
    """Shape (n_targets, n_features)."""
    intercept: Array
    """Shape (n_targets,)."""
    train_risk: float
    rank: float
    """The numerical rank of the (centred) matrix; NaN if the method does not find it."""
    route: str = ""
    """``"cholesky"``, ``"svd"``, ``"cg"`` or ``"lsmr"`` for this package's own solver."""


def leading_columns(design: Design, count: int) -> Block:
    """Return at least the first ``count`` columns of the base as one matrix."""
    blocks: list[Block] = []
    covered = 0
    for block in design.columns(count):
        if block.shape[1] >= count and not blocks:
            return block
        blocks.append(block[:, : count - covered])
        covered += block.shape[1]
        if covered >= count:
            break
    return np.hstack(blocks)


@dataclass(frozen=True, eq=False)
class Member:
    """The matrix ``S = base[:length, :width] + loadings[:length] @ mix``."""

    length: int
    width: int
    mix: Array | None


@dataclass(frozen=True, eq=False)
class Stream:
    """The base and loadings of some members, which are always given in order of length."""

    blocks: Callable[[int], Iterator[Block]]
    loadings: Array | None

    def grams(self, members: Sequence[Member]) -> Iterator[tuple[Array, Array]]:
        """Yield each ``S.T @ S`` and its diagonal before cancellation.

        Each is valid only until the next is asked for.
        """
        width = max(member.width for member in members)
        n_loadings = 0 if self.loadings is None else self.loadings.shape[1]
        cross, inner = np.zeros((n_loadings, width)), np.zeros((n_loadings, n_loadings))
        for rows, piece, complete in self._pieces(members):
            if rows.start == 0:
                total = np.ascontiguousarray(dense(piece.T @ piece))
            else:
                total += dense(piece.T @ piece)
            if self.loadings is not None:
                loadings = self.loadings[rows]
                cross += loadings.T @ piece
                inner += loadings.T @ loadings
            for member in complete:
                base = total[: member.width, : member.width]
                if member.mix is None:
                    yield base, base.diagonal()
                    continue
                half = cross[:, : member.width] + inner @ member.mix / 2
                gram = np.vstack([half, member.mix]).T @ np.vstack([member.mix, half])
                gram += base
                yield gram, np.maximum(gram.diagonal(), base.diagonal())

    def roots(self, members: Sequence[Member]) -> Iterator[tuple[Array, float]]:
        """Yield a small matrix with the singular values of each S, and the size of its mix term."""
        width = max(member.width for member in members)
        n_loadings = 0 if self.loadings is None else self.loadings.shape[1]
        triangle = np.zeros((n_loadings + width,) * 2, order="F")
        step, panel = max(256, QR_BLOCK_ENTRIES // width), min(QR_PANEL, len(triangle))
        for rows, piece, complete in self._pieces(members):
            for start in range(0, piece.shape[0], step):
                part = dense(piece[start : start + step])
                if self.loadings is not None:
                    part = np.hstack([self.loadings[rows][start : start + step], part])
                triangle = lapack.dtpqrt(0, panel, triangle, part, overwrite_a=1)[0]
            for member in complete:
                end = n_loadings + member.width
                root, floor = triangle[:end, n_loadings:end], 0.0
                if member.mix is not None:
                    mixed = triangle[:end, :n_loadings] @ member.mix
                    root, floor = root + mixed, float(np.linalg.norm(mixed))
                yield root, floor

    def multiply(
        self,
        members: Sequence[Member],
        totals: Sequence[Array],
        *,
        add: Sequence[Array] | None,
        project: bool = True,
    ) -> list[Array]:
        """In one pass, do ``totals[i] += S_i @ add[i]``, then return each ``S_i.T @ totals[i]``.

        Either half can be left out. All members share each matrix product.
        """
        edges = [0, *accumulate(total.shape[1] for total in totals)]
        slots = [slice(edges[i], edges[i + 1]) for i in range(len(members))]
        shape = (edges[-1], max(member.width for member in members))
        vectors, projected = np.zeros(shape), np.zeros(shape)
        for member, total, slot, vector in zip(members, totals, slots, add or (), strict=False):
            vectors[slot, : member.width] = vector.T
            if self.loadings is not None and member.mix is not None:
                total += self.loadings[: member.length] @ (member.mix @ vector)
        first = 0
        for rows, piece, complete in self._pieces(members):
            active = slice(edges[first], None)
            stacked = np.concatenate([total[rows].T for total in totals[first:]])
            if add is not None:
                stacked += vectors[active] @ piece.T
                for total, edge in zip(totals[first:], edges[first:], strict=False):
                    total[rows] = stacked[edge - edges[first] :][: total.shape[1]].T
            if project:
                projected[active] += stacked @ piece
            first += len(complete)
        results = [projected[s, : m.width].T for m, s in zip(members, slots, strict=True)]
        for member, total, result in zip(members, totals, results, strict=True):
            if project and self.loadings is not None and member.mix is not None:
                result += ((total.T @ self.loadings[: member.length]) @ member.mix).T
        return results

    def _pieces(self, members: Sequence[Member]) -> Iterator[tuple[slice, Block, list[Member]]]:
        """Cut the blocks where members end; yield rows, their values and the members that end."""
        width = max(member.width for member in members)
        waiting, position = list(members), 0
        for block in self.blocks(members[-1].length):
            offset, end = position, position + block.shape[0]
            while position < end:
                stop = min(end, waiting[0].length)
                complete = [member for member in waiting if member.length == stop]
                whole = block.shape == (stop - position, width)  # Slicing copies a sparse block.
                piece = block if whole else block[position - offset : stop - offset, :width]
                yield slice(position, stop), piece, complete
                position, waiting = stop, waiting[len(complete) :]
                if not waiting:
                    return
        raise ValueError(f"The design ends after {position} of {members[-1].length} columns.")


def dense(block: Block) -> Array:
    """Return a dense or sparse matrix as an array."""
    array: Array = block if isinstance(block, np.ndarray) else block.toarray()
    return array
