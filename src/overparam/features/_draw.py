"""Drawing a feature map that suits some data."""

import math
import numbers
from typing import Any

import numpy as np
import scipy.linalg

from overparam._memory import require_memory
from overparam._typing import Array, Seed
from overparam._validation import check_choice, check_count
from overparam.features._fourier import FourierMap
from overparam.features._map import FeatureMap
from overparam.features._rbf import RBFMap
from overparam.features._relu import ReLUMap
from overparam.threat import lp_norm

KINDS = ("fourier", "relu", "rbf")


def check_gamma(gamma: Any) -> float | str:
    """Return ``gamma`` if it is ``"scale"`` or a positive number."""
    if isinstance(gamma, str) and gamma == "scale":
        return gamma
    if not (isinstance(gamma, numbers.Real) and 0 < float(gamma) < math.inf):
        raise ValueError(f"gamma={gamma!r} is not valid; use 'scale' or a finite number > 0.")
    return float(gamma)


def draw_features(
    kind: str,
    X: Array,
    n_features: int,
    *,
    gamma: float | str = "scale",
    seed: Seed = 0,
    sample_weight: Array | None = None,
) -> FeatureMap:
    """Return random features for inputs like the rows of ``X``.

    Parameters
    ----------
    kind : {"fourier", "relu", "rbf"}
    X : float64 array of shape (n_samples, n_inputs)
        The training inputs. Only their mean and spread are used.
    n_features : int
        With the same seed, a smaller map is the start of a larger one.
    gamma : float or "scale", default="scale"
        The inverse squared bandwidth. ``"scale"`` is one over the sum of the columns' variances,
        which follows the units of ``X`` and ignores its means.
    seed : int, SeedSequence, Generator or None, default=0
    sample_weight : array of shape (n_samples,), optional
        The weight of each row in the mean and the spread.
    """
    check_choice(kind, "kind", KINDS)
    n_features = check_count(n_features, "n_features")
    chosen = check_gamma(gamma)
    require_memory(
        8 * n_features * (X.shape[1] + 2),
        f"A map from {X.shape[1]:,} inputs to {n_features:,} random features",
        "use fewer features",
    )
    shares = np.ones(len(X)) if sample_weight is None else sample_weight
    shares = shares / shares.sum()
    # Measuring from a row leaves a constant column with a spread of exactly zero.
    anchor = X[shares.argmax()]
    spread = X - anchor
    mean = shares @ spread
    spread -= mean
    spread *= np.sqrt(shares)[:, None]
    bandwidth = _scale_gamma(spread) if isinstance(chosen, str) else chosen

    no_units = (bandwidth, anchor + mean, np.empty((0, X.shape[1])), np.empty(0))
    family: FeatureMap
    if kind == "rbf":
        _, deviations, axes = scipy.linalg.svd(spread, full_matrices=False)
        family = RBFMap(*no_units, axes, deviations)
    else:
        family = FourierMap(*no_units) if kind == "fourier" else ReLUMap(*no_units)
    return family.redraw(n_features, np.random.default_rng(seed))


def _scale_gamma(spread: Array) -> float:
    length = float(lp_norm(spread.ravel(order="K"), 2))
    if length == 0:
        return 1.0
    if not 1e-153 < length < 1e153:
        raise ValueError(
            f"The spread of X is {length:.1e}, whose square is beyond floating point; rescale X."
        )
    return length**-2
