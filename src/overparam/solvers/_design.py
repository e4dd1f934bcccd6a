"""Nested least-squares problems, described so that no matrix need be held whole."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from overparam._rounding import Rounding
from overparam._typing import Array

Block: TypeAlias = Any
"""A dense or sparse float64 matrix."""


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
