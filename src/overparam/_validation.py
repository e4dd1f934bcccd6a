"""Checks of users' arguments. Every error names the cause and the remedy."""

import difflib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from overparam._options import option
from overparam._typing import Array, Mask, MatrixLike

_MOST_LISTED = 8
"""More columns than this would not fit on the line of a message."""


def as_finite_array(values: MatrixLike, name: str, *, ndim: int | tuple[int, ...]) -> Array:
    """Return ``values`` as a dense, non-empty, finite float64 array; copy only if needed."""
    if hasattr(values, "toarray"):
        values = values.toarray()
    elif hasattr(values, "detach"):  # A PyTorch tensor, of any device and type.
        values = values.detach().cpu().double().numpy()
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is not an array of real numbers ({error}); encode or drop text columns, "
            "fill missing values and give every row the same length."
        ) from None
    allowed = (ndim,) if isinstance(ndim, int) else ndim
    if array.ndim not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise ValueError(f"{name} has shape {array.shape}; reshape it to {wanted} dimension(s).")
    if array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}); give at least one value.")
    if not np.isfinite(array).all():
        raise ValueError(_describe_non_finite(array, name, column_names(values)))
    return array


def as_array_with_gaps(
    values: MatrixLike, name: str, *, ndim: int | tuple[int, ...]
) -> tuple[Array, Mask | None]:
    """Return `as_finite_array` with 0 in each missing cell, and those cells if there are any."""
    try:
        return as_finite_array(values, name, ndim=ndim), None
    except ValueError:
        import pandas as pd

        gaps = np.asarray(pd.isna(values if hasattr(values, "ndim") else np.array(values, object)))
        if not gaps.any():
            raise
    return as_finite_array(np.where(gaps, 0.0, values), name, ndim=ndim), gaps


def _describe_non_finite(array: Array, name: str, columns: Sequence[str] | None) -> str:
    position = [int(index) for index in np.argwhere(~np.isfinite(array))[0]]
    kind = "NaN" if np.isnan(array[tuple(position)]) else "infinity"
    if array.ndim == 2:
        row, column = position
        place = f"row {row}, column {columns[column] if columns else column!r}"
    else:
        place = f"position {', '.join(map(str, position)) or 0}"
    return f"{name} contains {kind} at {place}; drop or replace the values that are not finite."


def as_regression_data(X: MatrixLike, y: MatrixLike, *, suffix: str = "") -> tuple[Array, Array]:
    """Return finite ``X`` of shape (n, m) and ``y`` of shape (n,) or (n, targets)."""
    features = as_finite_array(X, f"X{suffix}", ndim=2)
    targets = as_finite_array(y, f"y{suffix}", ndim=(1, 2))
    check_row_counts(len(features), len(targets), suffix=suffix)
    return features, targets


def check_row_counts(n_rows: int, n_targets: int, *, suffix: str = "") -> None:
    """Refuse an ``X`` and a ``y`` of different lengths."""
    if n_rows != n_targets:
        raise ValueError(
            f"X{suffix} has {n_rows} rows but y{suffix} has {n_targets}; "
            "give one target for each row."
        )


def as_non_negative(values: MatrixLike, name: str) -> Array:
    """Return one or several radii or penalties as a vector."""
    array = np.atleast_1d(as_finite_array(values, name, ndim=(0, 1)))
    if array.min() < 0:
        raise ValueError(f"{name} has negative entries; use {name} >= 0.")
    return array


def as_sample_weight(sample_weight: MatrixLike | None, n_samples: int) -> Array | None:
    """Return one non-negative weight for each row, or None if none was given."""
    if sample_weight is None:
        return None
    weights = as_finite_array(sample_weight, "sample_weight", ndim=(0, 1))
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if len(weights) != n_samples:
        raise ValueError(
            f"sample_weight has {len(weights)} entries for {n_samples} rows; give one for each row."
        )
    if weights.min() < 0:
        raise ValueError("sample_weight has negative entries; use 0 to leave a row out.")
    if not weights.any():
        raise ValueError("Every sample weight is zero; give at least one row a positive weight.")
    return weights


def column_names(table: MatrixLike) -> tuple[str, ...] | None:
    """Return a DataFrame's column labels as text, or None for an unlabelled array."""
    columns = getattr(table, "columns", None)
    if columns is None:
        return None
    # Iterating over an index that Arrow backs is ten times slower.
    return tuple(map(str, columns.tolist() if hasattr(columns, "tolist") else columns))


def target_names(y: MatrixLike) -> tuple[str, ...] | None:
    """Return `column_names`, or the name of a pandas Series."""
    if hasattr(y, "to_frame") and y.ndim == 1 and y.name is not None:
        return (str(y.name),)
    return column_names(y)


class UnknownColumnError(ValueError):
    """A name that no column has."""


def unknown_column(name: str, known: Iterable[str]) -> ValueError:
    """Return the error for a column that does not exist, with the likeliest alternatives."""
    names = list(known)
    close = difflib.get_close_matches(name, names)
    if close:
        return UnknownColumnError(
            f"There is no column {name!r}; did you mean {' or '.join(map(repr, close))}?"
        )
    shown = [repr(column) for column in names]
    if len(shown) > _MOST_LISTED:
        shown[5:-2] = ["..."]
    return UnknownColumnError(f"There is no column {name!r}; use one of {', '.join(shown)}.")


def _as_typed(name: str, value: Any) -> str:
    """Return an argument in the words of the interface in use. ``name`` may be a flag."""
    return option(name, value, flag=None if name.isidentifier() else name)


def check_number(value: Any, name: str, *, low: float = 0.0, high: float = math.inf) -> float:
    """Return ``value`` as a float if it is finite and lies in ``[low, high]``."""
    if not (
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high
    ):
        limits = f">= {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{_as_typed(name, value)} is not valid; use a finite number {limits}.")
    return float(value)


def check_count(value: Any, name: str, *, low: int = 1) -> int:
    """Return ``value`` as an int if it is a whole number of at least ``low``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise ValueError(f"{_as_typed(name, value)} is not valid; use a whole number >= {low}.")
    return int(value)


def check_choice(value: Any, name: str, choices: Sequence[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{_as_typed(name, value)} is not known; use {', '.join(map(repr, choices))}."
        )
    return value


def check_flag(value: Any, name: str) -> bool:
    """Return ``value`` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{_as_typed(name, value)} is not valid; use True or False.")
    return bool(value)


def as_generator(random_state: Any) -> np.random.Generator:
    """Return a generator from a seed, a generator of either kind, or None."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**32, size=4, dtype=np.uint32)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"The seed or random_state={random_state!r} is not valid; use a whole number >= 0, "
            "a NumPy generator or None."
        ) from None
