"""A user's inputs as a float matrix, and the way back to the form that the model takes."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from overparam._memory import require_memory
from overparam._typing import Array, Indices, Mask, MatrixLike
from overparam._validation import as_array_with_gaps, as_finite_array, column_names
from overparam.threat import Threat, check_threat


class Inputs:
    """An array or a DataFrame, whose text and missing cells no attack changes.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
        The inputs, with zeros in missing cells and in columns of text, categories or dates.
    missing : ndarray of bool, shape (n_samples, n_features), or None
        The missing cells of numeric columns, if there are any.
    names : tuple of str or None
        The column names of a DataFrame.
    """

    def __init__(self, X: MatrixLike) -> None:
        self.names = column_names(X)
        self._frame = X if isinstance(X, pd.DataFrame) else None
        if hasattr(X, "toarray"):
            require_memory(8.0 * X.shape[0] * X.shape[1], "A dense copy of X", "audit fewer rows")
            X = X.toarray()
        self._text = self._whole = np.zeros(0, dtype=bool)
        if self._frame is not None and ((kinds := _kinds(X)) != "f").any():
            if "O" in kinds:
                X = X.infer_objects()
                kinds = _kinds(X)
            self._text, self._whole = ~np.isin(kinds, list("biufc")), np.isin(kinds, list("biu"))
        self.missing: Mask | None = None
        if getattr(X, "ndim", None) != 2:
            self.X = as_finite_array(X, "X", ndim=2)
        elif self.is_numeric:
            self.X, self.missing = as_array_with_gaps(X, "X", ndim=2)
        elif self._text.all():
            raise ValueError("X has no column of numbers to attack; convert its columns first.")
        else:
            self.X, gaps = np.zeros(X.shape), np.zeros(X.shape, dtype=bool)
            self.X[:, ~self._text], missing = as_array_with_gaps(X.loc[:, ~self._text], "X", ndim=2)
            gaps[:, ~self._text] = False if missing is None else missing
            self.missing = None if missing is None else gaps

    @property
    def is_numeric(self) -> bool:
        """Whether every column holds numbers."""
        return not self._text.any()

    def as_given(self, values: Array, rows: Indices | None = None) -> MatrixLike:
        """Return changed versions of ``rows`` as an array, or as a DataFrame with its labels.

        Integer and Boolean columns keep their type unless they have changed, since a model may
        use them as codes.
        """
        taken = slice(None) if rows is None else rows
        kept = self._text
        if self._whole.any():
            kept = kept | (self._whole & (values == self.X[taken]).all(axis=0))
        if self.missing is not None:
            values = np.where(self.missing[taken], np.nan, values)
        if self._frame is None:
            return values
        # Repeated rows would repeat labels, and transformers that join frames refuse those.
        index = self._frame.index if rows is None else pd.RangeIndex(len(rows))
        if not kept.any():
            return pd.DataFrame(values, index=index, columns=self._frame.columns, copy=False)
        if kept.all():
            return self._frame.iloc[taken].set_axis(index)
        changed = pd.DataFrame(values[:, ~kept], copy=False)
        unchanged = self._frame.iloc[:, kept].iloc[taken].reset_index(drop=True)
        order = np.argsort(np.argsort(kept, kind="stable"))
        frame = pd.concat([changed, unchanged], axis=1, ignore_index=True).iloc[:, order]
        return frame.set_axis(index).set_axis(self._frame.columns, axis=1)

    def align(self, threat: Threat) -> Threat:
        """Return the threat in the order of the columns, with those that hold text frozen."""
        threat = check_threat(threat)
        n_features = self.X.shape[1]
        if self._frame is None or self.names is None or self.is_numeric:
            return threat.for_features(n_features, self.names)
        names = np.array(self.names, dtype=object)
        if threat.n_features is None:
            frozen = (*threat.frozen, *np.flatnonzero(self._text).tolist())
            return replace(threat, frozen=frozen).for_features(n_features, self.names)
        if threat.n_features == n_features:
            threat = threat.for_features(n_features, self.names)
            if (stuck := self._text & movable(threat, n_features)).any():
                raise ValueError(
                    f"Column {names[stuck][0]!r} does not hold numbers, so it cannot be attacked; "
                    "freeze it, or convert it to numbers."
                )
            return threat
        covered = ~self._text
        if threat.n_features != covered.sum():
            # DataFrame.select_dtypes("number") leaves out the Boolean columns too.
            covered &= _kinds(self._frame) != "b"
        threat = threat.for_features(int(covered.sum()), list(names[covered]))
        wide = threat.select(np.maximum(np.cumsum(covered) - 1, 0))
        scale = np.where(covered, 1.0 if wide.scale is None else wide.scale, 0.0)
        return replace(wide, scale=scale, feature_names=self.names)


def movable(threat: Threat, n_features: int) -> Mask:
    """Return which features an aligned threat can change, at some radius."""
    moves = np.ones(n_features, dtype=bool) if threat.scale is None else threat.scale > 0
    return moves if threat.basis is None else moves & threat.basis.any(axis=1)


def _kinds(frame: pd.DataFrame) -> NDArray[np.str_]:
    return np.array([dtype.kind for dtype in frame.dtypes.tolist()], dtype=str)
