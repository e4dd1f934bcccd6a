"""The threat as a value, and how it finds the columns that it names."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from overparam._rounding import column_spread
from overparam._typing import Array, Indices, Mask, MatrixLike
from overparam._validation import (
    as_finite_array,
    check_count,
    check_number,
    column_names,
    unknown_column,
)
from overparam.threat._norms import check_norm, dual_exponent, keep_largest, lp_norm, maximiser


@dataclass(frozen=True, eq=False, repr=False)
class Threat:
    """The input changes ``scale * (basis @ z)`` with ``||z||_p <= radius``.

    Parameters
    ----------
    p : float, default=inf
        The attack's norm, from 1 to infinity.
    radius : float, default=0.01
        The attack's size.
    scale : array of shape (n_features,), optional
        Each feature's unit of change; 0 freezes the feature. The labels of a pandas Series are
        matched to a DataFrame's columns.
    basis : array of shape (n_features, n_directions), optional
        The directions in which inputs may move, such as an offset or a drift.
    max_features : int, optional
        At most this many entries of ``z`` are non-zero.
    frozen : sequence of int, str or bool, optional
        Features that never change, as positions, column names or a mask. A mask that is a pandas
        Series is matched by its labels.
    feature_names : sequence of str, optional
        The columns that the entries of ``scale`` and the rows of ``basis`` belong to.

    Examples
    --------
    >>> threat = Threat(p=np.inf, radius=0.5)
    >>> float(threat.max_shift([1, -2]))
    1.5
    >>> threat.attack([1, -2])
    array([ 0.5, -0.5])
    """

    p: float = math.inf
    radius: float = 0.01
    _: KW_ONLY
    scale: Array | None = None
    basis: Array | None = None
    max_features: int | None = None
    frozen: tuple[int | str, ...] = ()
    feature_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        names = self.feature_names
        if names is None:
            names = _row_labels(self.scale) or _row_labels(self.basis)
        frozen, mask = _read_frozen(self.frozen)
        checked: dict[str, Any] = {
            "p": check_norm(self.p),
            "radius": check_number(self.radius, "radius"),
            "scale": _read_only(self.scale, "scale", ndim=1),
            "basis": _read_only(self.basis, "basis", ndim=2),
            "frozen": frozen,
            "feature_names": None if names is None else tuple(map(str, names)),
        }
        if mask is not None:
            # A mask, unlike positions, also fixes the number of features.
            checked["scale"] = _masked(checked["scale"], mask)
        if self.max_features is not None:
            checked["max_features"] = check_count(self.max_features, "max_features")
        if _row_labels(self.basis) not in (None, checked["feature_names"]):
            raise ValueError("scale and basis label their features differently; use one order.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.scale is not None and self.scale.min() < 0:
            raise ValueError(
                "scale has negative entries; use sizes >= 0, where 0 freezes a feature."
            )
        lengths = self._lengths()
        if len(set(lengths.values())) > 1:
            described = " but ".join(f"{name} covers {count}" for name, count in lengths.items())
            raise ValueError(f"{described} features; give one entry or row for each feature.")

    @classmethod
    def relative(
        cls, X: MatrixLike, p: float = math.inf, radius: float = 0.01, **options: Any
    ) -> Self:
        """Return a threat whose radius is a share of each column's standard deviation.

        Missing cells are skipped, columns of text are frozen, and a vector counts as one column.
        ``options`` are ``basis``, ``max_features`` and ``frozen``.
        """
        if "scale" in options:
            raise ValueError("A relative threat takes its scale from X; use Threat(scale=...).")
        threat = cls(p, radius, scale=column_spread(X), feature_names=column_names(X), **options)
        return threat.for_features(threat.n_features or 0)

    @property
    def q(self) -> float:
        """The exponent of the dual norm."""
        return dual_exponent(self.p)

    @property
    def n_features(self) -> int | None:
        """The number of features that the threat is written for; None if it suits any number."""
        return next(iter(self._lengths().values()), None)

    @property
    def is_plain(self) -> bool:
        """Whether the threat is a bare lp ball."""
        shaping = (self.scale, self.basis, self.max_features)
        return all(part is None for part in shaping) and not self.frozen

    @property
    def ball(self) -> "Threat":
        """The allowed values of ``z``: the threat without its scale, basis and frozen features."""
        return Threat(self.p, self.radius, max_features=self.max_features)

    @property
    def label(self) -> str:
        """A short description for tables and legends, such as ``"linf 0.1, scaled"``."""
        parts = [f"l{self.p:g} {self.radius:g}"]
        if self.scale is not None:
            parts.append("scaled")
        if self.basis is not None:
            parts.append(f"basis of {self.basis.shape[1]}")
        if self.frozen:
            parts.append(f"{len(self.frozen)} frozen")
        if self.max_features is not None:
            parts.append(f"at most {self.max_features}")
        return ", ".join(parts)

    def max_shift(self, coef: ArrayLike) -> Array:
        """Return the largest change of ``x @ coef``, for each vector along the last axis."""
        gains = keep_largest(self._aligned(coef).pull_back(coef), self.max_features)
        shift = self.radius * lp_norm(gains, self.q)
        if not np.isfinite(shift).all():
            as_finite_array(coef, "coef", ndim=gains.ndim)
        return shift

    def attack(self, coef: ArrayLike) -> Array:
        """Return the allowed change that raises ``x @ coef`` by `max_shift`; shaped as ``coef``."""
        threat = self._aligned(coef)
        coef = as_finite_array(coef, "coef", ndim=max(np.ndim(coef), 1))
        gains = keep_largest(threat.pull_back(coef), self.max_features)
        return threat.push_forward(self.radius * maximiser(gains, self.p))

    def pull_back(self, coef: ArrayLike) -> Array:
        """Turn gradients with respect to the input into gradients with respect to ``z``."""
        gains = self._scaled(np.atleast_1d(np.asarray(coef, dtype=np.float64)))
        return gains if self.basis is None else gains @ self.basis

    def push_forward(self, z: Array) -> Array:
        """Return the input change that each ``z`` stands for."""
        return self._scaled(z if self.basis is None else z @ self.basis.T)

    def with_radius(self, radius: float) -> Self:
        """Return the same threat at another radius."""
        return replace(self, radius=radius)

    def for_features(self, n_features: int, names: Sequence[str] | None = None) -> Self:
        """Return the threat in the column order of some data, with ``frozen`` moved into ``scale``.

        Raises ValueError if the threat does not fit the data.
        """
        self._check_length(n_features)
        threat = self
        if self.frozen:
            scale = self._scale_with_frozen(n_features, self.feature_names or names)
            threat = replace(self, scale=scale, frozen=())
        if names is None or self.feature_names is None or self.feature_names == tuple(names):
            return threat
        return threat.select(_reordering(self.feature_names, names))

    def select(self, columns: Indices | slice) -> Self:
        """Return the threat on some of its features. Call `for_features` first."""
        if self.n_features is None:
            return self
        names = self.feature_names
        return replace(
            self,
            scale=None if self.scale is None else self.scale[columns],
            basis=None if self.basis is None else self.basis[columns],
            feature_names=None if names is None else tuple(np.array(names, object)[columns]),
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values; `from_dict` reverses it."""
        settings = {
            name: np.asarray(value).tolist() if isinstance(value, np.ndarray) else value
            for name, value in self._settings().items()
        }
        return settings | {"p": "inf" if self.p == math.inf else self.p}

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> Self:
        """Rebuild a threat from `to_dict`."""
        values = dict(settings)
        return cls(float(values.pop("p")), **values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Threat) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.p, self.radius, self.max_features, self.frozen))

    def __repr__(self) -> str:
        shown = (
            f"{name}=<{'x'.join(map(str, value.shape))} array>"
            if isinstance(value, np.ndarray)
            else f"{name}={value!r}"
            for name, value in self._settings().items()
            if name != "feature_names"
        )
        return f"Threat({', '.join(shown)})"

    def _settings(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value for name, value in values.items() if np.size(value) and value is not None
        }

    def _aligned(self, coef: ArrayLike) -> Self:
        """Return the threat in the order of labelled coefficients."""
        if isinstance(coef, np.ndarray):
            return self
        names = column_names(coef) or _row_labels(coef)
        return self if names is None else self.for_features(len(names), names)

    def _lengths(self) -> dict[str, int]:
        parts = {"scale": self.scale, "basis": self.basis, "feature_names": self.feature_names}
        return {name: len(part) for name, part in parts.items() if part is not None}

    def _check_length(self, n_features: int) -> None:
        if self.n_features not in (None, n_features):
            raise ValueError(
                f"The threat covers {self.n_features} features but there are {n_features}; "
                "give scale one entry, and basis one row, for each feature."
            )

    def _scaled(self, vectors: Array) -> Array:
        self._check_length(vectors.shape[-1])
        if self.frozen:
            return vectors * self._scale_with_frozen(vectors.shape[-1], self.feature_names)
        return vectors if self.scale is None else vectors * self.scale

    def _scale_with_frozen(self, n_features: int, names: Sequence[str] | None) -> Array:
        return _unfrozen(self.frozen, n_features, names) * (
            1.0 if self.scale is None else self.scale
        )


def check_threat(threat: object) -> Threat:
    """Return ``threat`` if it is one."""
    if not isinstance(threat, Threat):
        raise ValueError(
            f"threat={threat!r} is not a Threat; use Threat(p=..., radius=...) "
            "or Threat.relative(X)."
        )
    return threat


def project(z: Array, threat: Threat) -> Array:
    """Return each ``z``, along the last axis, moved inside the threat's ball if it lies outside.

    The result is the nearest allowed point for p = 1, 2 and infinity. Other norms shrink it
    towards zero. `Threat.push_forward` turns it into an input change.
    """
    z = keep_largest(z, threat.max_features)
    if threat.p == math.inf:
        return np.clip(z, -threat.radius, threat.radius)
    if threat.p == 1:
        magnitudes = np.abs(z)
        totals = np.cumsum(np.sort(magnitudes)[..., ::-1], axis=-1)
        levels = (totals - threat.radius) / np.arange(1, z.shape[-1] + 1)
        z = np.sign(z) * np.maximum(magnitudes - levels.max(axis=-1, keepdims=True, initial=0), 0)
    # For p = 1 this only removes what rounding left outside.
    norms = lp_norm(z, threat.p)[..., None]
    return z * np.divide(threat.radius, norms, out=np.ones_like(norms), where=norms > threat.radius)


def distinct_labels(threats: Sequence[Threat]) -> list[str]:
    """Return the threats' labels, numbered where two would be the same."""
    totals, seen = Counter(threat.label for threat in threats), Counter[str]()
    labels = []
    for label in (threat.label for threat in threats):
        seen[label] += 1
        labels.append(f"{label} ({seen[label]})" if totals[label] > 1 else label)
    return labels


def _row_labels(values: Any) -> tuple[str, ...] | None:
    """Return the index of a pandas object, unless it only counts the rows."""
    if not hasattr(values, "iloc") or list(values.index) == list(range(len(values))):
        return None
    return tuple(map(str, values.index))


def _reordering(ours: Sequence[str], wanted: Sequence[str]) -> Indices:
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


def _read_frozen(frozen: Any) -> tuple[tuple[int | str, ...], Mask | None]:
    """Return the positions and names in ``frozen``, or else the unlabelled mask that it is."""
    if isinstance(frozen, str) or not isinstance(frozen, Iterable):
        frozen = () if frozen is None else [frozen]
    items = list(frozen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if (labels := _row_labels(frozen)) is None:
            return (), np.array(items)
        items = [label for label, item in zip(labels, items, strict=True) if item]
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | numbers.Integral):
            raise ValueError(
                f"frozen holds {item!r}; use whole-number positions, column names as text, "
                "or a mask of True and False."
            )
    return tuple(str(item) if isinstance(item, str) else int(item) for item in items), None


def _unfrozen(frozen: Sequence[int | str], n_features: int, names: Sequence[str] | None) -> Array:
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


def _masked(scale: Any, mask: Mask) -> Array | None:
    if scale is not None and scale.shape != mask.shape:
        raise ValueError(
            f"scale covers {len(scale)} features but the frozen mask covers {mask.size}; "
            "give one entry for each feature."
        )
    return _read_only(~mask * (1.0 if scale is None else scale), "frozen", ndim=1)


def _read_only(values: Any, name: str, *, ndim: int) -> Array | None:
    if values is None:
        return None
    array = as_finite_array(values, name, ndim=ndim).copy()
    array.flags.writeable = False
    return array
