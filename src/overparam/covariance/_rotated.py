"""Uniformly random eigenvectors."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dormqr

from overparam._memory import require_memory
from overparam._typing import Array
from overparam.covariance._base import Covariance

_PANEL = 64


class RandomRotation:
    """A uniformly random orthogonal matrix Q of every size up to ``n_features``.

    Q is the product of one Householder reflector of each length, so the sizes share their
    reflectors, and drawing or applying Q costs m² operations where a QR factorisation costs m³.
    """

    def __init__(self, n_features: int, rng: np.random.Generator) -> None:
        require_memory(
            self.memory(n_features),
            f"A random rotation of {n_features:,} features",
            "use fewer features, or keep the eigenvectors on the axes",
        )
        self._panels: list[tuple[Array, Array]] = []
        signs: list[Array] = []
        for length in range(_PANEL, n_features + _PANEL, _PANEL):
            rows = rng.standard_normal((_PANEL, length))
            rows[:, :_PANEL] = np.triu(rows[:, :_PANEL])
            heads, norms = np.diag(rows).copy(), np.sqrt(np.einsum("ij,ij->i", rows, rows))
            rows /= (heads + np.copysign(norms, heads))[:, None]
            np.fill_diagonal(rows, 1.0)
            self._panels.append((rows.T, 1 + np.abs(heads) / norms))
            signs.insert(0, -np.copysign(1.0, heads))
        self._signs = np.concatenate(signs)

    @staticmethod
    def memory(n_features: int) -> float:
        """Return the bytes that the reflectors take."""
        return 4.0 * (n_features + _PANEL) ** 2

    def apply(self, vectors: Array, *, inverse: bool = False) -> Array:
        """Return Q, or its inverse, times each vector; their length selects the size of Q."""
        size = vectors.shape[-1]
        signs = self._signs[-size:, None]
        columns = vectors.reshape(-1, size).T * (1.0 if inverse else signs)
        panels = self._panels[: -(-size // _PANEL)]
        # The least workspace selects LAPACK's unblocked code, which is faster for few vectors.
        count = columns.shape[1]
        workspace = count if count < 8 else (count + _PANEL + 1) * _PANEL
        for reflectors, factors in reversed(panels) if inverse else panels:
            unused = max(len(reflectors) - size, 0)
            tail = columns[size + unused - len(reflectors) :]
            used = reflectors[unused:, unused:]
            tail[:] = dormqr("L", "T" if inverse else "N", used, factors[unused:], tail, workspace)[
                0
            ]
        if inverse:
            columns *= signs
        return columns.T.reshape(vectors.shape)


@dataclass(frozen=True, eq=False)
class Rotated(Covariance):
    """``Q @ diag(eigenvalues) @ Q.T``, with one eigenvalue for each feature."""

    rotation: RandomRotation

    @property
    def n_features(self) -> int:
        return len(self.eigenvalues)

    def apply(self, vectors: Array) -> Array:
        return self.rotation.apply(self.rotation.apply(vectors, inverse=True) * self.eigenvalues)

    def energies(self, vectors: Array) -> Array:
        return np.square(self.rotation.apply(vectors, inverse=True))

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        on_axes = rng.standard_normal((n_samples, self.n_features))
        return self.rotation.apply(on_axes * np.sqrt(self.eigenvalues))
