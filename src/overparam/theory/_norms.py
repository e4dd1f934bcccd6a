"""Expected norms of Gaussian coefficients: by formula if they are independent, else by draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import hyp1f1, ndtr, poch

from overparam._arrays import EPS
from overparam._typing import Array, Indices
from overparam.covariance import Covariance, Diagonal, Exchangeable
from overparam.sources import expand, normal_rows, require_vectors
from overparam.threat import Threat

_STANDARD_ERROR = 0.003
"""The relative error allowed in a moment. It is below that of the limit at a few hundred rows."""
_WEAK_DEPENDENCE = 0.005
"""Correlations that add less to a norm's relative variance move its moments by less than that."""
_NEGLIGIBLE_CORRELATIONS = (-0.02, 0.01)
"""A negative correlation, which is at least -1 / m, matters only to second order."""
_SKEW_TOLERANCE = 0.04
"""A third cumulant that is off by this much moves either moment by at most 0.3%."""
_LARGEST_SPREAD = 0.5
"""A sum with a larger relative variance has too few terms to be like a gamma distribution."""
_LARGEST_POWER = 12
"""Higher powers vary too fast for the table of cumulants."""
_SHARES = np.linspace(0, 1, 1025)

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_RARE = 1e-5
"""The integral for a maximum leaves out the levels that it falls below this seldom."""
_SURE_DEVIATIONS, _TAIL_MARGIN = 5, 20
"""These put the ends of that integral where the chance beyond is at most about as small."""
_LEAST_DEVIATION = 1e-12
"""Keeps a coefficient without variance from dividing by zero."""

_FEWEST_DRAWS, _MOST_DRAWS = 16, 8192
"""Fewer draws cannot estimate their own error; the most reach it for a single coefficient."""
_BATCH_ENTRIES, _MOST_ENTRIES = 2**16, 2**20
"""A batch fits the cache, and all of them take milliseconds."""


@dataclass(frozen=True, eq=False)
class CoefLaw:
    """Coefficients distributed as N(mean, covariance), then turned at random if ``rotated``."""

    mean: Array
    runs: Indices | None
    """The number of features that each entry of the mean stands for, as in `Population`."""
    covariance: Covariance
    mean_energies: Array
    """The squared length of the mean in each eigenspace of the covariance."""
    rotated: bool
    diverges: bool
    """At the threshold the coefficients are infinite, and the law gives only their direction."""


class Moments(NamedTuple):
    """The mean and the mean square of a norm."""

    mean: float
    square: float


def euclidean_moments(law: CoefLaw) -> Moments:
    """Return the moments of the l2 norm, whose square is taken to follow a gamma distribution."""
    square = float(law.mean_energies.sum()) + law.covariance.trace()
    if square == 0:
        return Moments(0.0, 0.0)
    shares = law.covariance.eigenvalues / square
    masses = 2 * shares * law.covariance.multiplicities + 4 * law.mean_energies / square
    return Moments(gamma_root_moments(square, float(shares @ masses), 2).mean, square)


def dual_moments(law: CoefLaw, euclidean: Moments, threat: Threat) -> Moments:
    """Return the moments of ``threat.max_shift``, at radius 1, given those of the l2 norm."""
    if euclidean.square == 0 or (threat.is_plain and threat.p == 2):
        return euclidean
    if law.rotated:
        # The direction is uniform and independent of the length, as for a standard normal vector.
        identity, zero = Diagonal.constant(1.0, law.covariance.n_features), np.zeros(1)
        standard = CoefLaw(zero, identity.multiplicities, identity, zero, False, False)
        length = euclidean_moments(standard)
        dual = dual_moments(standard, length, threat)
        return Moments(
            dual.mean * euclidean.mean / length.mean, dual.square * euclidean.square / length.square
        )
    moments = _entrywise_moments(law, euclidean.square, threat) or _drawn_moments(law, threat)
    if not threat.is_plain:
        return moments
    # No approximation may leave the range that the l2 norm allows.
    least, most = norm_ratios(law.covariance.n_features, threat.p)
    square = min(max(moments.square, least**2 * euclidean.square), most**2 * euclidean.square)
    return Moments(moments.mean * min(math.sqrt(square / moments.square), 1.0), square)


def norm_ratios(n_features: int, p: float) -> list[float]:
    """Return the least and the largest ratio of the dual of the lp norm to the l2 norm."""
    return sorted((1.0, n_features ** (0.5 - 1 / p)))


def _entrywise_moments(law: CoefLaw, square: float, threat: Threat) -> Moments | None:
    """Return the moments if each coefficient's own distribution is enough to tell them."""
    if len(threat.parts) > 1 or threat.basis is not None or threat.max_features not in (None, 1):
        return None
    q = math.inf if threat.max_features == 1 else threat.q
    variances, counts = _marginals(law)
    # A long sum of low powers averages out correlations that would move a maximum.
    is_sum = threat.is_plain and q < 2
    if not (
        _is_uncorrelated(law) or (is_sum and _is_weakly_dependent(law, variances, counts, square))
    ):
        return None
    if threat.scale is None:
        return independent_moments(law.mean, variances, counts, q)
    means, variances = expand(law.mean, law.runs), expand(variances, law.runs)
    return independent_moments(
        means * threat.scale, variances * threat.scale**2, np.ones(len(means)), q
    )


def _marginals(law: CoefLaw) -> tuple[Array, Array]:
    """Return the variance that goes with each entry of the mean, and how many features share it."""
    covariance = law.covariance
    if law.runs is None:
        return covariance.diagonal(), np.ones(len(law.mean))
    if isinstance(covariance, Diagonal):
        return covariance.eigenvalues, law.runs.astype(np.float64)
    return covariance.diagonal()[np.cumsum(law.runs) - 1], law.runs.astype(np.float64)


def _is_uncorrelated(law: CoefLaw) -> bool:
    """Say whether the coefficients are independent, or share one negligible correlation."""
    covariance = law.covariance
    if isinstance(covariance, Exchangeable):
        along, across = covariance.eigenvalues
        least, most = _NEGLIGIBLE_CORRELATIONS
        return bool(least <= (along - across) / covariance.trace() <= most)
    return isinstance(covariance, Diagonal)


def _is_weakly_dependent(law: CoefLaw, variances: Array, counts: Array, square: float) -> bool:
    """Say whether correlations between coefficients add little to the variance of their norm."""
    shares, on_axes = law.covariance.eigenvalues / square, variances / square
    from_spread = shares**2 @ law.covariance.multiplicities - on_axes**2 @ counts
    from_mean = (shares @ law.mean_energies - (on_axes * law.mean**2) @ counts) / square
    return bool(from_spread + 2 * abs(from_mean) < _WEAK_DEPENDENCE)


def _drawn_moments(law: CoefLaw, threat: Threat) -> Moments:
    """Average over draws from a fixed seed, until the moments are precise or the batches end."""
    # The parts of a sum see the same draws, which are therefore made of the coefficients.
    ball, threat = (threat, Threat()) if len(threat.parts) > 1 else (threat.ball, threat)
    ball = ball.with_radius(1.0)
    require_vectors(law.covariance.n_features)
    centre = threat.pull_back(expand(law.mean, law.runs))
    exact_square, deviations = _gain_deviations(law, threat)
    exact_square += float(centre @ centre)
    if exact_square == 0:
        return Moments(0.0, 0.0)
    shifts, squares = np.empty(0), np.empty(0)
    for gains in deviations:
        gains += centre
        shifts = np.append(shifts, ball.max_shift(gains))
        squares = np.append(squares, np.einsum("ij,ij->i", gains, gains))
        if len(shifts) >= _FEWEST_DRAWS and _relative_error(shifts, squares) < _STANDARD_ERROR:
            break
    # The mean square l2 norm is known, and matching it removes most of the sampling error.
    shifts *= math.sqrt(exact_square / squares.mean())
    return Moments(float(shifts.mean()), float(np.mean(shifts**2)))


def _relative_error(shifts: Array, squares: Array) -> float:
    """Return the larger standard error of the squared mean and the mean square, once matched."""
    relative = shifts / shifts.mean()
    influences = np.array([2 * relative, relative**2 / np.mean(relative**2)])
    return float((influences - squares / squares.mean()).std(axis=1).max()) / math.sqrt(len(shifts))


def _gain_deviations(law: CoefLaw, threat: Threat) -> tuple[float, Iterator[Array]]:
    """Return the total variance of ``threat.pull_back(coef)``, and batches of centred draws."""
    root, size = law.covariance.sqrt(), law.covariance.n_features
    if threat.basis is None:
        weights = threat.pull_back(np.ones(size))
        total = float(law.covariance.diagonal() @ weights**2)
        return total, (root.apply(batch) * weights for batch in _normal_batches(size, size))
    directions = threat.basis if threat.scale is None else threat.scale[:, None] * threat.basis
    factor = np.asarray(np.linalg.qr(root.apply(directions.T).T, mode="r"))
    return float(np.sum(factor**2)), (batch @ factor for batch in _normal_batches(*factor.shape))


def _normal_batches(length: int, width: int) -> Iterator[Array]:
    """Yield standard normal rows of ``length`` entries that will become ``width`` gains."""
    rng = np.random.Generator(np.random.SFC64(0))
    step = max(1, _BATCH_ENTRIES // width)
    n_draws = min(max(_MOST_ENTRIES // width, _FEWEST_DRAWS), _MOST_DRAWS)
    for start in range(0, n_draws, step):
        yield normal_rows(rng, min(step, n_draws - start), length)


def gamma_root_moments(mean: float, relative_variance: float, q: float) -> Moments:
    """Return the moments of ``S ** (1 / q)``, for S with a gamma distribution."""
    shape = 1 / max(relative_variance, EPS)
    first, second = (float(poch(shape, power)) / shape**power for power in (1 / q, 2 / q))
    return Moments(mean ** (1 / q) * first, mean ** (2 / q) * second)


def independent_moments(means: Array, variances: Array, counts: Array, q: float) -> Moments | None:
    """Return the moments of the lq norm, where entry j occurs ``counts[j]`` times.

    They are exact for q = 1 and infinity. In between, the sum of powers is taken to follow a gamma
    distribution, and the answer is None if its skewness says otherwise.
    """
    squares = means**2 + variances
    if (largest := float(squares.max())) == 0:
        return Moments(0.0, 0.0)
    unit = math.sqrt(largest)
    moments = None
    if q == math.inf:
        moments = _maximum(np.abs(means) / unit, np.sqrt(variances) / unit, counts)
    elif q <= _LARGEST_POWER:
        shares = np.divide(variances, squares, out=np.zeros(len(squares)), where=squares > 0)
        moments = _power_sum(squares / largest, shares, counts, q)
    return moments and Moments(moments.mean * unit, moments.square * largest)


def _power_sum(squares: Array, shares: Array, counts: Array, q: float) -> Moments | None:
    """Return the moments from each entry's mean square, and the share of it that is variance."""
    powers, positions = squares ** (q / 2), shares * (len(_SHARES) - 1)
    cells = positions.astype(np.intp)
    positions -= cells
    sums, weights = [], counts
    for values, slopes in _cumulants(q):
        weights = weights * powers
        sums.append(float(weights @ (values[cells] + positions * slopes[cells])))
    spread, skew = sums[1] / sums[0] ** 2, sums[2] / sums[0] ** 3
    if q > 1 and (spread > _LARGEST_SPREAD or abs(skew - 2 * spread**2) > _SKEW_TOLERANCE):
        return None
    return gamma_root_moments(sums[0], spread, q)


@lru_cache(maxsize=16)
def _cumulants(q: float) -> list[tuple[Array, Array]]:
    """Tabulate three cumulants of ``|x| ** q``, with their slopes, for x ~ N(√(1 - s), s)."""
    shares = _SHARES[1:]
    first, second, third = (
        (2 * shares) ** (power / 2)
        * (math.gamma((power + 1) / 2) / math.sqrt(math.pi))
        * hyp1f1(-power / 2, 0.5, (shares - 1) / (2 * shares))
        for power in (q, 2 * q, 3 * q)
    )
    tables = (
        np.r_[1.0, first],
        np.r_[0.0, second - first**2],
        np.r_[0.0, third - 3 * second * first + 2 * first**3],
    )
    return [(table, np.diff(table, append=table[-1])) for table in tables]


def _maximum(sizes: Array, deviations: Array, counts: Array) -> Moments:
    """Integrate the chance that the largest magnitude exceeds each level."""
    deviations = np.maximum(deviations, _LEAST_DEVIATION)
    reaches = sizes + deviations * math.sqrt(2 * math.log(counts.sum()) + _TAIL_MARGIN)
    low, high = max(float((sizes - _SURE_DEVIATIONS * deviations).max()), 0.0), float(reaches.max())

    def below(level: float) -> float:
        near = np.flatnonzero(reaches > level)
        size, deviation = sizes[near], deviations[near]
        beyond = ndtr((size - level) / deviation) + ndtr((-size - level) / deviation)
        return math.exp(counts[near] @ np.log1p(-np.minimum(beyond, 1 - EPS)))

    # The maximum of many entries is concentrated, so skip the levels that it always exceeds.
    for step in (high - low) / 2.0 ** np.arange(1, 5):
        if below(low + step) < _RARE:
            low += float(step)
    levels = low + (high - low) * (_NODES + 1) / 2
    above = (high - low) / 2 * _WEIGHTS * [1 - below(level) for level in levels]
    return Moments(low + float(above.sum()), low**2 + 2 * float(above @ levels))
