"""A covariance's eigenvalues, and where their flat tail begins."""

from typing import TYPE_CHECKING

import numpy as np

from overparam._typing import Array
from overparam.plots._style import BLUE, GREY, VERMILION, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWN_POINTS = 2000
"""More cannot be told apart on the page, and make large files."""
_MARKED_POINTS = 50
"""Up to this many eigenvalues, each has a marker."""


def plot_spectrum(
    eigenvalues: Array, k_star: int | None, n_samples: int, ax: "Axes | None" = None
) -> "Axes":
    """Draw decreasing eigenvalues on log axes, with a line after the first ``k_star``."""
    ax = ax or new_axes(size=(6.0, 3.8))[0]
    rank = int(np.count_nonzero(eigenvalues))
    spread = np.geomspace(1, rank, _DRAWN_POINTS).round().astype(int)
    shown = np.unique(np.r_[spread, max(k_star or 1, 1), (k_star or 0) + 1])
    marker = "o" if rank <= _MARKED_POINTS else None
    ax.loglog(shown, eigenvalues[shown - 1], color=BLUE, marker=marker, label="Eigenvalues")
    ax.axvline(n_samples, color=GREY, linestyle=":", label=f"$n$ = {n_samples:,}")
    if k_star is None:
        ax.plot([], [], " ", label="No $k^*$: the tail is too short")
    else:
        # Halfway to the next eigenvalue, which also keeps 0 on a logarithmic axis.
        ax.axvline(k_star + 0.5, color=VERMILION, linestyle="--", label=f"$k^*$ = {k_star:,}")
    ax.set(xlabel="Position in the spectrum", ylabel="Eigenvalue")
    ax.legend(frameon=False)
    return ax
