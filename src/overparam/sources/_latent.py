"""Many noisy views of a few hidden factors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from overparam._memory import require_memory
from overparam._typing import Array
from overparam._validation import check_choice, check_count
from overparam.covariance import Diagonal, Spiked
from overparam.solvers import Design, Problem, Size
from overparam.sources._gaussian_draw import Recipe
from overparam.sources._gaussian_model import GaussianModel
from overparam.sources._gaussian_source import COEFS, GaussianSource, coef_pattern
from overparam.sources._normal_columns import NormalColumns, draw_noise
from overparam.sources._population import Population
from overparam.sources._seeds import Stream, generator, normal_rows


@dataclass(frozen=True)
class Latent(GaussianSource):
    """``x = W @ z + e`` and ``y = theta @ z + noise``, with standard normal z and e.

    For m features and d factors, W is uniformly random with ``W.T @ W = (m / d) I``, or with
    orthonormal rows if m < d. More features reveal the factors better.

    Parameters
    ----------
    n_latent : int, default=20
        The number of factors, d.
    signal, noise, coef, scaling
        As in `Isotropic`; ``signal`` and ``coef`` describe theta.
    """

    n_latent: int = 20
    signal: float = 1.0
    noise: float = 1.0
    coef: str = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_numbers("signal", "noise")
        self._set(n_latent=check_count(self.n_latent, "n_latent"))
        check_choice(self.coef, "coef", COEFS)

    def working_memory(self, largest: Size) -> float:
        return super().working_memory(largest) + 8.0 * self.n_latent * sum(largest)

    def _gain(self, n_features: int) -> float:
        """Return the non-zero eigenvalue of ``W @ W.T``."""
        return max(n_features / self.n_latent, 1.0)

    def _theta(self, seed: np.random.SeedSequence) -> Array:
        return self.signal / math.sqrt(self.n_latent) * coef_pattern(self.coef, self.n_latent, seed)

    def _loadings(
        self, widths: Sequence[int], seed: np.random.SeedSequence
    ) -> tuple[Array, dict[int, Array]]:
        """Return a Gaussian G, and for each width m the ``mix`` with ``W = G[:m] @ mix.T``."""
        d = self.n_latent
        require_memory(
            8.0 * d * (2 * widths[-1] + d * len(set(widths))),
            f"A model of {widths[-1]:,} features and {d:,} factors",
            "use fewer features, factors or sizes",
        )
        raw = normal_rows(generator(seed, Stream.ORIENTATION), widths[-1], d)
        gram, done, mixes = np.zeros((d, d)), 0, {}
        for width in dict.fromkeys(widths):
            if width < 2 * d:
                # A nearly square G is too ill-conditioned for its Gram matrix.
                _, singular, right = np.linalg.svd(raw[:width], full_matrices=False)
                whitener = (right.T / singular) @ right
            else:
                gram += raw[done:width].T @ raw[done:width]
                done = width
                whitener = dtrtri(dpotrf(gram, lower=True)[0], lower=True)[0]
            mixes[width] = math.sqrt(self._gain(width)) * whitener
        return raw, mixes

    def _model(self, n_features: int, seed: np.random.SeedSequence) -> GaussianModel:
        raw, mixes = self._loadings([n_features], seed)
        loadings, theta = raw @ mixes[n_features].T, self._theta(seed)
        gain = self._gain(n_features)
        coef = loadings @ theta / (1 + gain)
        missed = theta - coef @ loadings
        noise_variance = self.noise**2 + float(coef @ coef + missed @ missed)
        if n_features <= self.n_latent:
            return GaussianModel(Diagonal.constant(2.0, n_features), coef, noise_variance)
        loadings /= math.sqrt(gain)
        covariance = Spiked.of(loadings.T, np.full(self.n_latent, 1 + gain), 1.0)
        return GaussianModel(covariance, coef, noise_variance)

    def _population(self, n_features: int) -> Population:
        d, gain = self.n_latent, self._gain(n_features)
        n_spikes = min(d, n_features)
        groups = slice(1 + (n_features > d))
        counts = np.array([n_spikes, n_features - n_spikes])
        covariance = Diagonal(np.array([1 + gain, 1.0])[groups], counts[groups])
        share = self.signal**2 / d * gain / (1 + gain) ** 2
        unseen = self.signal**2 * (1 - n_spikes / d + n_spikes / d / (1 + gain))
        shares = np.array([share, 0.0])[groups]
        # With fewer features than factors, even a constant theta is seen through a random
        # projection.
        variances = shares * (self.coef == "gaussian" or n_features < d)
        coef, runs = np.sqrt(shares - variances), counts[groups]
        return Population(
            covariance,
            self.noise**2 + unseen,
            coef,
            runs,
            variances,
            rotated=True,
            signal_degrees=d if self.coef == "gaussian" else None,
            unseen_signal=unseen,
        )

    def _recipe(self, sizes: Sequence[Size], seed: np.random.SeedSequence) -> Recipe:
        n_samples, theta = sizes[-1].n_samples, self._theta(seed)
        raw, mixes = self._loadings([size.n_features for size in sizes], seed)
        factors = generator(seed, Stream.FACTORS).standard_normal((n_samples, self.n_latent))
        targets = (factors @ theta + draw_noise(self.noise, n_samples, seed))[:, None]
        problems = [
            Problem(size, targets[: size.n_samples], mix=mixes[size.n_features]) for size in sizes
        ]

        def residual_variance(coef: Array) -> float:
            missed = theta - mixes[len(coef)] @ (coef @ raw[: len(coef)])
            return self.noise**2 + float(coef @ coef + missed @ missed)

        design = Design(NormalColumns(sizes[-1], seed), problems, left=factors, right=raw)
        return Recipe(design, residual_variance)
