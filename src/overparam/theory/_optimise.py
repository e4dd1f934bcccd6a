"""The penalty, and the number of features, with the least predicted adversarial risk."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from overparam.losses import TIED_RISK
from overparam.sources import Source
from overparam.theory._forecast import (
    Forecast,
    check_alpha,
    check_n_features,
    check_size,
    check_source,
    forecast,
)
from overparam.theory._limit import Asymptotics
from overparam.threat import Threat

_SPAN = 100
"""Without a limit from the source or the threat, sizes are searched to this multiple of n."""
_EXHAUSTIVE = 256
"""Up to this many sizes, trying them all costs about as much as a search."""
_VALLEYS = 3
"""There is one on each side of the threshold, and a spectrum with steps can add another."""
_DECADES_BELOW, _DECADES_ABOVE, _MOST_DECADES = 12, 7, 50
"""A penalty matters only near n times the eigenvalues, or far below that at the threshold."""


@dataclass(frozen=True, eq=False)
class Optimum(Forecast):
    """The `Forecast` at the best ``alpha`` or ``n_features``.

    Attributes
    ----------
    at_limit : bool
        Whether the best value is the largest one searched. More features may then be better
        still; an infinite ``alpha`` means that no fit beats predicting zero.
    """

    at_limit: bool


def best_alpha(
    source: Source,
    n_samples: int,
    n_features: int | None = None,
    threat: Threat | None = None,
    *,
    test_covariance: Any = None,
) -> Optimum:
    """Return the forecast at the ridge penalty, from 0 to infinity, of least adversarial risk.

    The arguments are those of `predict`, for one size. A threat of radius 0 gives the penalty of
    least ordinary risk.
    """
    gaussian = check_source(source, test_covariance)
    n, m = check_size(n_samples, "n_samples"), check_n_features(n_features, gaussian)
    prepared = gaussian.prepare(gaussian.default_threat() if threat is None else threat, m)
    theory = Asymptotics(gaussian.population(m))

    @cache
    def at(alpha: float) -> Forecast:
        return forecast(theory.limit(n, alpha), prepared, n, alpha)

    def cost(log_alpha: float) -> float:
        return float(at(10.0**log_alpha).adversarial_risk)

    candidates = [at(0.0), at(math.inf)]
    if len(theory.eigenvalues):
        high = math.log10(n * theory.eigenvalues.max()) + _DECADES_ABOVE
        low = max(math.log10(n * theory.eigenvalues.min()) - _DECADES_BELOW, high - _MOST_DECADES)
        start = min(np.arange(low, high, 0.5).tolist(), key=cost)
        found = minimize_scalar(cost, bounds=(start - 0.5, start + 0.5), options={"xatol": 1e-5})
        candidates.append(at(10.0 ** float(found.x)))
    least = min(candidate.adversarial_risk for candidate in candidates)
    # In a tie, the penalties 0 and infinity come first.
    best = next(item for item in candidates if item.adversarial_risk <= least * (1 + TIED_RISK))
    return Optimum(**vars(best), at_limit=best.alpha == math.inf)


def best_n_features(
    source: Source,
    n_samples: int,
    n_features: Iterable[int] | None = None,
    threat: Threat | None = None,
    alpha: float = 0.0,
    *,
    test_covariance: Any = None,
) -> Optimum:
    """Return the forecast at the number of features of least adversarial risk.

    Parameters
    ----------
    n_features : list or range of int, optional
        The sizes to choose from. The default runs from 1 to all the features that the source and
        the threat have, or else to 100 times ``n_samples``. Up to 256 sizes are all tried; more
        are searched on a logarithmic grid that is refined in its three deepest valleys.
    source, n_samples, threat, alpha, test_covariance
        As in `predict`.
    """
    gaussian = check_source(source, test_covariance)
    n, alpha = check_size(n_samples, "n_samples"), check_alpha(alpha)
    threat = gaussian.default_threat() if threat is None else threat
    if n_features is None:
        shift = gaussian.test_covariance
        limits = [gaussian.feature_limit, *(getattr(x, "n_features", 0) for x in (threat, shift))]
        n_features = range(1, min(filter(None, limits), default=_SPAN * n) + 1)
    sizes = _sorted_sizes(n_features)
    prepared = gaussian.prepare(threat, sizes[-1])

    @cache
    def at(index: int) -> Forecast:
        limit = Asymptotics(gaussian.population(sizes[index])).limit(n, alpha)
        return forecast(limit, prepared.select(slice(sizes[index])), n, alpha)

    best = at(_search(lambda index: at(index).adversarial_risk, len(sizes)))
    return Optimum(**vars(best), at_limit=best.n_features == sizes[-1])


def _sorted_sizes(sizes: Iterable[int]) -> list[int] | range:
    if isinstance(sizes, range) and sizes and sizes.start > 0 and sizes.step > 0:
        return sizes
    if np.size(items := list(sizes) if isinstance(sizes, Iterable) else []) == 0:
        raise ValueError("n_features must list the sizes to choose from, such as range(1, 1000).")
    return sorted({check_size(size, "n_features") for size in items})


def _search(cost: Callable[[int], float], count: int) -> int:
    """Return the index below ``count`` of least cost."""
    if count <= _EXHAUSTIVE:
        return min(range(count), key=cost)
    spread = np.r_[np.geomspace(1, count, 60), np.linspace(1, count, 12)]
    grid = np.unique(np.rint(spread).astype(int) - 1).tolist()
    triples = zip([grid[0], *grid[:-1]], grid, [*grid[1:], grid[-1]], strict=True)
    valleys = [triple for triple in triples if cost(triple[1]) == min(map(cost, triple))]
    valleys.sort(key=lambda triple: cost(triple[1]))
    return min((_descend(cost, *triple) for triple in valleys[:_VALLEYS]), key=cost)


def _descend(cost: Callable[[int], float], low: int, best: int, high: int) -> int:
    """Narrow a bracket around its best index until the neighbours on both sides are tried."""
    while max(best - low, high - best) > 1:
        trial = (low + best) // 2 if best - low > high - best else (best + high) // 2
        if cost(trial) < cost(best):
            best, trial = trial, best
        low, high = (trial, high) if trial < best else (low, trial)
    return best
