"""Which pieces of an earlier release a job may go on from."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from overparam._threads import single_threaded_blas
from overparam.losses import SAME_RISK

Piece = TypeVar("Piece")


def adoptable(
    stored: Mapping[Piece, Any],
    recompute: Callable[[Piece], Any],
    *,
    series: Callable[[Piece], Hashable],
    figures: Callable[[Any], ArrayLike],
) -> list[Piece]:
    """Return the stored pieces that this release would compute in the same way.

    Whether it would shows only in the figures, so the first piece of each series is computed
    again, and stands for the rest.

    Parameters
    ----------
    stored : mapping
        The result of each piece.
    recompute : callable
        Returns a piece's result now, or None if that fails.
    series : callable
        Names the pieces that differ only in their random draw, or in their fold.
    figures : callable
        Returns a result's numbers. Each must agree to a share of the largest along its last axis.
    """
    agrees: dict[Hashable, bool] = {}
    with single_threaded_blas():
        for piece, old in stored.items():
            if series(piece) not in agrees:
                new = recompute(piece)
                agrees[series(piece)] = new is not None and _agree(figures(old), figures(new))
    return [piece for piece in stored if agrees[series(piece)]]


def _agree(old: ArrayLike, new: ArrayLike) -> bool:
    largest = np.abs(new).max(axis=-1, keepdims=True, where=np.isfinite(new), initial=0.0)
    return bool(np.isclose(old, new, rtol=0, atol=SAME_RISK * largest, equal_nan=True).all())
