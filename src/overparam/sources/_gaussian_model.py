"""A Gaussian linear model at one size, and its exact risks."""

import math
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from overparam._memory import require_memory
from overparam._typing import Array, Seed
from overparam._validation import as_finite_array, check_count, check_number
from overparam.covariance import Covariance, pad
from overparam.sources._seeds import Stream, as_seed, generator
from overparam.threat import Threat, check_threat


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """``y = x @ coef + noise``, for centred Gaussian ``x`` and noise.

    Attributes
    ----------
    covariance : Covariance
        The covariance of ``x``, as an operator; ``numpy.asarray`` forms the matrix.
    coef : ndarray of shape (n_features,)
        The best linear coefficients.
    noise_variance : float
        The variance of all that ``x`` does not explain.
    test : GaussianModel or None
        Under covariate shift, the model that risks are measured on. It includes the features
        that a misspecified model leaves out.
    feature_names : tuple of str or None
        The labels of a covariance that was given as a DataFrame; labelled threats follow them.
    """

    covariance: Covariance
    coef: Array
    noise_variance: float
    test: "GaussianModel | None" = None
    feature_names: tuple[str, ...] | None = None

    def sample(self, n_samples: int, seed: Seed = None) -> tuple[Array, Array]:
        """Return ``X`` of shape (n_samples, n_features) and ``y`` of shape (n_samples,)."""
        n_samples = check_count(n_samples, "n_samples")
        require_memory(
            24.0 * n_samples * self.covariance.n_features,
            f"A sample of {n_samples:,} x {len(self.coef):,}",
            "draw fewer rows at a time",
        )
        rng = generator(as_seed(seed), Stream.SAMPLE)
        X = self.covariance.sample(n_samples, rng)[:, : len(self.coef)]
        return X, X @ self.coef + math.sqrt(self.noise_variance) * rng.standard_normal(n_samples)

    def risk(self, coef: ArrayLike, intercept: float = 0.0) -> float:
        """Return the exact mean squared error of ``x @ coef + intercept``, noise included."""
        intercept = check_number(intercept, "intercept", low=-math.inf)
        return self.residual_variance(self._checked(coef)) + intercept**2

    def adversarial_risk(self, coef: ArrayLike, threat: Threat, intercept: float = 0.0) -> float:
        """Return the exact mean squared error when every input suffers its worst allowed change."""
        coef = self._checked(coef)
        intercept = check_number(intercept, "intercept", low=-math.inf)
        shift = float(leading_threat(threat, len(coef), self.feature_names).max_shift(coef))
        return attacked_risk(self.residual_variance(coef), intercept, shift)

    def residual_variance(self, coef: Array) -> float:
        """Return the variance of ``y - x[:len(coef)] @ coef`` on test data."""
        truth = self.test or self
        error = pad(coef, len(truth.coef)) - truth.coef
        return truth.noise_variance + float(truth.covariance.quadratic_form(error))

    def scaled(self, divisor: float) -> "GaussianModel":
        """Return the model of the same ``y`` given ``x / divisor``."""
        if divisor == 1:
            return self
        return replace(
            self,
            covariance=self.covariance.scaled(divisor),
            coef=self.coef * divisor,
            test=self.test and self.test.scaled(divisor),
        )

    def _checked(self, coef: ArrayLike) -> Array:
        array = as_finite_array(coef, "coef", ndim=1)
        if len(array) != len(self.coef):
            raise ValueError(
                f"coef has {len(array)} entries but the model has {len(self.coef)} features; "
                "give one for each feature."
            )
        return array


def attacked_risk(variance: float, offset: float, shift: float) -> float:
    """Return the mean of ``(|r| + shift) ** 2`` for a residual r ~ N(offset, variance)."""
    mean_size = abs(offset)
    if variance > 0:
        ratio = offset / math.sqrt(2 * variance)
        mean_size = math.sqrt(2 * variance / math.pi) * math.exp(-ratio * ratio)
        mean_size += offset * math.erf(ratio)
    return variance + offset * offset + (2 * mean_size + shift) * shift


def leading_threat(threat: Threat, n_features: int, names: tuple[str, ...] | None = None) -> Threat:
    """Return a threat on its first ``n_features`` features; refuse one that has fewer."""
    threat = check_threat(threat)
    covered = threat.n_features or n_features
    if covered < n_features:
        raise ValueError(
            f"The threat covers {covered} features but the model has {n_features}; give scale "
            "one entry, and basis one row, for each feature of the largest model."
        )
    if names is not None:
        names = names[: covered if threat.feature_names is None else n_features]
    return threat.for_features(covered, names).select(slice(n_features))
