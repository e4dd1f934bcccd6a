"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None

# These libraries ship no types; the aliases say what is meant.
DataFrame: TypeAlias = Any
Estimator: TypeAlias = Any
MatrixLike: TypeAlias = Any
"""An array, a DataFrame, nested lists or a SciPy sparse matrix."""
Matrix: TypeAlias = Any
"""A float64 array or a SciPy sparse array, of two dimensions."""
