"""A shortcut for matrices that are singular but otherwise well-conditioned.

Duplicate rows and one-hot columns are everyday data. Their null space can be read from the Gram
matrix and confirmed against the data, at far less cost than QR and an SVD.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from overparam._threads import single_threaded_blas
from overparam._typing import Array
from overparam.solvers._factors import CholeskyInverse, cholesky_inverse, pivoted_cholesky
from overparam.solvers._stream import Member, Stream

_MAX_IMAGE_ENTRIES = 2**25


@dataclass(frozen=True, eq=False)
class DeflatedInverse:
    """The pseudo-inverse, from a Gram matrix whose null space has been filled in."""

    filled: CholeskyInverse
    null: Array
    route = "cholesky"

    @property
    def factor(self) -> Array:
        return self.filled.factor

    @property
    def rank(self) -> int:
        return len(self.null) - int(self.null.shape[1])

    @property
    def refinements(self) -> int:
        return self.filled.refinements

    @property
    def least(self) -> float:
        return self.filled.least

    def solve(self, rhs: Array, step: int = 0) -> Array:
        return self._project(self.filled.solve(self._project(rhs)))

    def _project(self, vectors: Array) -> Array:
        return vectors - self.null @ (self.null.T @ vectors)


def deflated_inverse(
    stream: Stream,
    member: Member,
    gram: Array,
    magnitudes: Array,
    noise: Array,
    alpha: float,
    cutoff: float,
) -> DeflatedInverse | None:
    """Return the pseudo-inverse if what is null for the Gram matrix is null for the data too."""
    with single_threaded_blas():
        factor, order, rank, row_scale = pivoted_cholesky(gram, magnitudes, cutoff)
        nullity = len(gram) - rank
        if rank == 0 or not 0 < nullity * member.length <= _MAX_IMAGE_ENTRIES:
            return None
        gram = np.triu(gram) + np.triu(gram, 1).T
        kept, scale = order[:rank], row_scale[order[:rank], None]
        leading = np.asfortranarray(factor[:rank, :rank])

        def regress(products: Array) -> Array:
            solved: Array = linalg.cho_solve((leading, True), scale * products[kept])
            return scale * solved

        # Each dropped column, less its regression on the kept ones, is a null vector. The Gram
        # matrix gives the regression to eps * cond**2, and one step against the data mends that.
        null = np.zeros((len(gram), nullity))
        null[order[rank:], np.arange(nullity)] = 1
        null[kept] -= regress(gram[:, order[rank:]])
        image = np.zeros((member.length, nullity))
        null[kept] -= regress(stream.multiply([member], [image], add=[null])[0])
        null = linalg.qr(null, mode="economic")[0]
        image[:] = 0
        stream.multiply([member], [image], add=[null], project=False)
        largest = gram.diagonal().max()
        limits = np.maximum(cutoff**2 * largest, noise**2 @ null**2)
        if np.any(np.einsum("ij,ij->j", image, image) > limits):
            return None
        filling = largest * (null @ null.T)
        filled = cholesky_inverse(gram + filling, alpha, cutoff, magnitudes + filling.diagonal())
    return None if filled is None else DeflatedInverse(filled, null)
