"""The limiting risk and distribution of ridge and minimum-norm coefficients.

The risk is that of Hastie, Montanari, Rosset and Tibshirani (2022), and the Gaussian law of the
coefficients that of Han and Xu (2026).
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv

from overparam._typing import Array
from overparam.covariance import pad
from overparam.sources import Population, expand
from overparam.theory._norms import CoefLaw, gamma_root_moments

_SMALLEST = 1e-290
"""Smaller eigenvalues and penalties count as zero, because their reciprocals overflow."""
_N_STRENGTHS = 256
"""This many quantiles average a square root far more closely than the limit holds."""


@dataclass(frozen=True, eq=False)
class Limit:
    """All that theory says of one fit, before any threat."""

    effective_penalty: float
    train_risk: float
    noise_variance: float
    bias: float
    variance: float
    coef_distance: float
    law: CoefLaw
    shift_factor: float = 1.0
    coupling: float = 1.0
    """With ``shift_factor``, the corrections from `_scatter_factors`."""

    @property
    def risk(self) -> float:
        return self.noise_variance + self.bias + self.variance


class Asymptotics:
    """A population reduced to sums over eigenspaces, for any number of samples and penalty."""

    def __init__(self, population: Population) -> None:
        self._population = population
        covariance = population.covariance
        self._counts = covariance.multiplicities.astype(np.float64)
        self._present = (covariance.eigenvalues > _SMALLEST) & (self._counts > 0)
        self._energies = population.coef_energies()
        self._signal = self._energies + self._counts * population.coef_variances
        self._test_variances = self._variances_on_test_data()
        self.eigenvalues = covariance.eigenvalues[self._present]
        """The positive eigenvalues."""

    def limit(self, n_samples: int, alpha: float) -> Limit:
        """Return the limit of the fit that minimises ``|y - X b|² + alpha |b|²``."""
        population, counts = self._population, self._counts
        covariance, noise = population.covariance, population.noise_variance
        penalty = _effective_penalty(self.eigenvalues, counts[self._present], n_samples, alpha)
        kept, lost, spread = self._shrinkage(penalty)
        spread /= n_samples
        # These are 1 - df1 / n and 1 - df2 / n, written as sums that cannot cancel.
        unfitted = 1.0
        if penalty == 0:
            unfitted -= float(counts @ self._present) / n_samples
        elif penalty < math.inf:
            unfitted = alpha / penalty / n_samples
        gap = unfitted + float(counts @ (kept * lost)) / n_samples

        lost_signal = lost**2 * self._signal
        missed = float(covariance.eigenvalues @ lost_signal)
        from_noise, from_signal = _over(noise, gap), _over(missed, gap)
        risk = from_noise + from_signal
        exposure = float(self._test_variances @ spread)
        limit = Limit(
            effective_penalty=penalty,
            train_risk=times(risk, unfitted**2),
            noise_variance=(population.test or population).noise_variance,
            bias=self._missed_on_test_data(kept, lost, missed) + times(from_signal, exposure),
            variance=times(from_noise, exposure),
            coef_distance=math.sqrt(lost_signal.sum() + times(risk, float(counts @ spread))),
            law=self._law(kept, spread, risk),
        )
        if population.signal_degrees is None or not 0 < risk < math.inf:
            return limit
        if (square := limit.law.covariance.trace()) == 0:
            return limit
        # All but the steady noise, and what the fit makes of it, grows with the signal.
        steady = noise - population.unseen_signal
        shift_factor, coupling = _scatter_factors(
            population.signal_degrees,
            risk_share=1 - steady * (1 + exposure / gap) / limit.risk,
            norm_share=1 - steady / gap * float(counts @ spread) / square,
            known_share=float(kept**2 @ self._signal) / square,
        )
        return replace(limit, shift_factor=shift_factor, coupling=coupling)

    def _shrinkage(self, penalty: float) -> tuple[Array, Array, Array]:
        """Return λ / (λ + κ), κ / (λ + κ) and λ / (λ + κ)² in each eigenspace."""
        eigenvalues, present = self._population.covariance.eigenvalues, self._present
        inverses = np.reciprocal(eigenvalues + penalty, out=np.zeros(len(present)), where=present)
        kept = eigenvalues * inverses
        lost = np.where(present, penalty * inverses, 1.0) if penalty < math.inf else 1 - kept
        return kept, lost, kept * inverses

    def _law(self, kept: Array, spread: Array, risk: float) -> CoefLaw:
        population = self._population
        diverges = risk == math.inf
        if diverges:
            kept, risk = np.zeros_like(kept), 1.0
        variances = risk * spread + kept**2 * population.coef_variances
        return CoefLaw(
            mean=population.shrunk_coef(kept),
            runs=population.runs,
            covariance=population.covariance.with_eigenvalues(variances),
            mean_energies=kept**2 * self._energies,
            rotated=population.rotated,
            diverges=diverges,
        )

    def _variances_on_test_data(self) -> Array:
        """Return the total variance of the test features in each eigenspace."""
        covariance, test = self._population.covariance, self._population.test
        if test is None:
            return covariance.eigenvalues * self._counts
        if self._population.rotated:
            return self._counts * float(test.covariance.diagonal()[: covariance.n_features].mean())
        return covariance.overlaps(test.covariance)

    def _missed_on_test_data(self, kept: Array, lost: Array, missed: float) -> float:
        """Return the excess test risk of the mean fit, which is ``missed`` without a shift."""
        population, test = self._population, self._population.test
        if test is None:
            return missed
        if population.rotated:
            return float((lost**2 * self._signal) @ (self._test_variances / self._counts))
        from_random = float(self._test_variances @ (lost**2 * population.coef_variances))
        mean = pad(expand(population.shrunk_coef(kept), population.runs), len(test.coef))
        return from_random + float(test.covariance.quadratic_form(mean - test.coef))


def times(left: float, right: float) -> float:
    """Multiply, with zero times infinity equal to zero."""
    return left * right if left and right else 0.0


def _over(value: float, gap: float) -> float:
    return value / gap if gap > 0 else times(value, math.inf)


def _effective_penalty(eigenvalues: Array, counts: Array, n_samples: int, alpha: float) -> float:
    """Return the κ ≥ 0 that solves ``n - alpha / κ = sum(counts * λ / (λ + κ))``.

    The eigenvalues λ are positive, and ``counts`` are their multiplicities.
    """
    surplus = float(counts.sum()) - n_samples
    if (alpha == 0 and surplus <= 0) or alpha == math.inf:
        return alpha
    masses = counts * eigenvalues

    def excess(log_penalty: float) -> float:
        penalty = math.exp(log_penalty)
        inverses = np.reciprocal(eigenvalues + penalty)
        if surplus < n_samples:
            # Near the threshold the sum all but cancels n, so subtract them exactly.
            return surplus + alpha / penalty - penalty * float(counts @ inverses)
        return float(masses @ inverses) + alpha / penalty - n_samples

    floor = float(eigenvalues.min()) * surplus if surplus > 0 else 0.0
    low = max(max(alpha, floor) / (2 * n_samples), _SMALLEST)
    high = max(2 * (float(masses.sum()) + alpha) / n_samples, low)
    if excess(math.log(low)) <= 0:
        return low
    return math.exp(brentq(excess, math.log(low), math.log(high), xtol=1e-13))


def _scatter_factors(
    degrees: int, risk_share: float, norm_share: float, known_share: float
) -> tuple[float, float]:
    """Return the corrections to ``E h``, and then to ``sqrt(E R) E h`` as ``E[sqrt(R) h]``.

    A signal of random strength u, chi-squared over its ``degrees``, makes the risk and the norm
    rise and fall together. Mean squares are linear in u; the means of their roots are not.

    The shares are those of the risk and of the squared norm that are proportional to u, and the
    part of the latter whose scatter the Gaussian law already has.
    """
    excess = _strengths(degrees) - 1
    risks, norms = np.sqrt(1 + risk_share * excess), np.sqrt(1 + norm_share * excess)
    known = gamma_root_moments(1.0, 2 * known_share**2 / degrees, 2).mean
    return float(norms.mean()) / known, float(risks @ norms / norms.sum())


@lru_cache(maxsize=16)
def _strengths(degrees: int) -> Array:
    """Return equally likely values of u."""
    quantiles = gammaincinv(degrees / 2, (np.arange(_N_STRENGTHS) + 0.5) / _N_STRENGTHS)
    return np.asarray(quantiles / quantiles.mean())
