"""A threat's settings for each column, and how they find the columns that they name."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from overparam._typing import Array, Indices, Mask
from overparam._validation import as_finite_array, unknown_column

Bound: TypeAlias = Any
"""None, a float for all columns, an array with an entry for each, or a dict by column name."""


def row_labels(values: Any) -> tuple[str, ...] | None:
    """Return the index of a pandas object, unless it only counts the rows."""
    if not hasattr(values, "iloc") or list(values.index) == list(range(len(values))):
        return None
    return tuple(map(str, values.index))


def reordering(ours: Sequence[str], wanted: Sequence[str]) -> Indices:
    """Return the position among a threat's names of each of the data's."""
    positions = {name: index for index, name in enumerate(ours)}
    if missing := [name for name in wanted if name not in positions]:
        raise ValueError(
            f"The threat has no entry for column {missing[0]!r}; build it from the same "
            "columns as the data, or from an unlabelled array."
        )
    if len(set(wanted)) < len(wanted):
        raise ValueError(
            "Some columns share a name, so the threat cannot be matched to them; rename them, "
            "or give the threat in the order of the data."
        )
    return np.array([positions[name] for name in wanted])


def read_frozen(frozen: Any) -> tuple[tuple[int | str, ...], Mask | None]:
    """Return the positions and names in ``frozen``, or else the unlabelled mask that it is."""
    if isinstance(frozen, str) or not isinstance(frozen, Iterable):
        frozen = () if frozen is None else [frozen]
    items = list(frozen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if (labels := row_labels(frozen)) is None:
            return (), np.array(items)
        items = [label for label, item in zip(labels, items, strict=True) if item]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | numbers.Integral):
            raise ValueError(
                f"frozen holds {item!r}; use whole-number positions, column names as text, "
                "or a mask of True and False."
            )
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items), None


def unfrozen(frozen: Sequence[int | str], n_features: int, names: Sequence[str] | None) -> Array:
    """Return 0 for each frozen feature and 1 for the others."""
    free = np.ones(n_features)
    chosen = {feature for feature in frozen if isinstance(feature, str)}
    if chosen:
        if names is None:
            raise ValueError(
                f"Frozen feature {min(chosen)!r} is a name but the columns have none; "
                "use a DataFrame, or freeze by position."
            )
        if unknown := chosen.difference(names):
            raise unknown_column(min(unknown), names)
        free[[name in chosen for name in names]] = 0.0
    for position in (feature for feature in frozen if not isinstance(feature, str)):
        if not -n_features <= position < n_features:
            raise ValueError(
                f"Frozen feature {position} does not exist; use positions 0 to {n_features - 1}."
            )
        free[position] = 0.0
    return free


def masked(scale: Any, mask: Mask) -> Array | None:
    """Return ``scale`` with 0 for the features in a mask."""
    if scale is not None and scale.shape != mask.shape:
        raise ValueError(
            f"scale covers {len(scale)} features but the frozen mask covers {mask.size}; "
            "give one entry for each feature."
        )
    return read_only(~mask * (1.0 if scale is None else scale), "frozen", ndim=1)


def read_only(values: Any, name: str, *, ndim: int) -> Array | None:
    """Return a finite copy that cannot be changed, or None."""
    if values is None:
        return None
    array = as_finite_array(values, name, ndim=ndim).copy()
    array.flags.writeable = False
    return array


def read_bound(bound: Any, name: str, absent: float) -> Bound:
    """Return a user's bound. A missing entry becomes ``absent``, which limits nothing."""
    if bound is None:
        return None
    labels = row_labels(bound)
    if isinstance(bound, Mapping):
        labels, bound = tuple(map(str, bound)), list(bound.values())
    try:
        values = np.array(bound, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if values.ndim > 1 or (values.ndim == 0 and np.isnan(values)) or (values == -absent).any():
        raise ValueError(
            f"{name} is not a bound; use a number, one number for each feature, or a mapping from "
            "column names to numbers."
        )
    values[np.isnan(values)] = absent
    values.flags.writeable = False
    if (values == absent).all():
        return None
    if labels is None:
        return values if values.ndim else float(values)
    pairs = zip(labels, values.tolist(), strict=True)
    return {label: value for label, value in pairs if value != absent}


def by_position(bound: Bound, absent: float, n_features: int, names: Sequence[str] | None) -> Bound:
    """Turn a bound by name into an array. The columns of an array are named by their positions."""
    if not isinstance(bound, dict):
        return bound
    known = [str(position) for position in range(n_features)] if names is None else names
    if unknown := set(bound).difference(known):
        if names is None:
            raise ValueError(
                f"There is a bound for {min(unknown)!r} but the columns have no names; use a "
                f"DataFrame, or positions from 0 to {n_features - 1}."
            )
        raise unknown_column(min(unknown), names)
    return np.array([bound.get(name, absent) for name in known])


def check_order(lower: Bound, upper: Bound, names: Sequence[str] | None) -> None:
    """Refuse bounds that leave no value between them. Those by name wait for the columns."""
    if any(bound is None or isinstance(bound, dict) for bound in (lower, upper)):
        return
    if (crossed := np.greater(lower, upper)).any():
        position = int(crossed.argmax())
        place = f" for feature {names[position] if names else position!r}" if crossed.ndim else ""
        raise ValueError(f"lower is above upper{place}; give bounds that leave some values.")
