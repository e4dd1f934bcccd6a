"""Options that say how the inputs may change."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from overparam.cli._radii import Radius, read_radii

if TYPE_CHECKING:
    from overparam._typing import Array, DataFrame
    from overparam.tables import Table
    from overparam.threat import Threat

_PANEL = "Threat"


class Drift(StrEnum):
    """Changes that move a whole spectrum, each a polynomial along the columns."""

    OFFSET = "offset"
    LINEAR = "linear"
    SMOOTH = "smooth"


_DRIFT_DEGREE = {Drift.OFFSET: 0, Drift.LINEAR: 1, Drift.SMOOTH: 3}
_DRIFT_WORDS = {
    Drift.OFFSET: "the whole row offset",
    Drift.LINEAR: "the whole row offset and tilted",
    Drift.SMOOTH: "the whole row drifting along a cubic curve",
}


@dataclass(frozen=True)
class ThreatOptions:
    norm: Annotated[
        list[str] | None,
        Option(
            metavar="P",
            help="Norm of the input change, from 1 to inf. Repeatable. Default: inf.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    radius: Annotated[
        list[str] | None,
        Option(
            metavar="SIZE",
            help="Size of the change: 1% is a share of each column's standard deviation, "
            "a bare number is in the file's units. Repeatable. Default: 1%.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    radii: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Table of column names and their own sizes; other columns take --radius.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    freeze: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column that never changes. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    max_features: Annotated[
        int | None,
        Option(
            metavar="K", min=1, help="At most this many columns change.", rich_help_panel=_PANEL
        ),
    ] = None
    drift: Annotated[
        Drift | None,
        Option(
            help="For spectra: the row moves as a whole, by a constant, a line or a cubic. "
            "A percentage is then a share of the columns' mean standard deviation.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        self.sizes()
        if self.drift and self.max_features:
            raise ValueError(
                "--drift moves every column and --max-features only a few; give one of them."
            )

    def sizes(self) -> list[tuple[float, Radius]]:
        """Return every distinct pair of norm and radius, in the order given."""
        norms = map(_parse_norm, self.norm or ["inf"])
        radii = map(Radius.parse, self.radius or ["1%"])
        return list(dict.fromkeys(product(norms, radii)))

    def for_table(self, table: "Table", divisors: "Array") -> list["Threat"]:
        """Return `threats` for a table's features, with its one-hot columns frozen."""
        import pandas as pd

        X = pd.DataFrame(table.X, columns=table.feature_names, copy=False)
        freeze = [*(self.freeze or ()), *X.columns[table.frozen]]
        return replace(self, freeze=freeze).threats(X, divisors)

    def threats(self, X: "DataFrame", divisors: "Array | None" = None) -> list["Threat"]:
        """Return a threat for each of `sizes`.

        ``X`` holds the features in the file's units. The threats apply to ``X / divisors``.
        """
        import numpy as np

        from overparam._rounding import column_spread
        from overparam._validation import column_names, unknown_column
        from overparam.threat import Threat

        names = column_names(X) or ()
        own = {} if self.radii is None else read_radii(self.radii, names)
        frozen = _split_names(self.freeze or [], names)
        if missing := [name for name in frozen if name not in names]:
            raise unknown_column(missing[0], names)
        moving = ~np.isin(names, frozen)
        if not moving.any():
            raise ValueError("Every column is frozen; leave at least one out of --freeze.")
        spread, basis = column_spread(X), None
        if self.drift:
            # An offset is the same in every column, or it would not be an offset.
            spread = np.full(len(names), spread[moving].mean())
            first, last = np.flatnonzero(moving)[[0, -1]]
            along = np.interp(np.arange(len(names)), [first, last], [-1, 1])
            basis = np.polynomial.legendre.legvander(along, _DRIFT_DEGREE[self.drift]).astype(float)

        threats = []
        for p, radius in self.sizes():
            size = radius.size or float(bool(own))
            sizes = [own.get(name, radius) for name in names]
            scale = np.where([each.relative for each in sizes], spread, 1.0) * moving
            if size:
                scale *= np.array([each.size for each in sizes]) / size
            if divisors is not None:
                scale /= divisors
            threats.append(
                Threat(
                    p,
                    size,
                    scale=None if np.allclose(scale, 1, rtol=1e-12, atol=0) else scale,
                    basis=basis,
                    max_features=self.max_features,
                )
            )
        return threats

    def descriptions(self) -> list[str]:
        """Return each of `sizes` as words that can follow "with"."""
        return [self._describe(p, radius) for p, radius in self.sizes()]

    def _describe(self, p: float, radius: Radius) -> str:
        subject = f"any {self.max_features} of the inputs" if self.max_features else "every input"
        spread = "the mean standard deviation" if self.drift else "its standard deviation"
        size = f"{radius} of {spread}" if radius.relative else str(radius)
        words = f"{_DRIFT_WORDS[self.drift] if self.drift else subject + ' off'} by up to {size}"
        if p != math.inf:
            words += f" (together, in the ℓ{p:g} norm)"
        elif self.drift and _DRIFT_DEGREE[self.drift]:
            words += " in each term"
        if self.radii:
            words += ", or by a column's own radius where it has one"
        if self.freeze:
            words += f", except {', '.join(self.freeze)}"
        return words


def _parse_norm(text: str) -> float:
    try:
        p = float(text.strip().lower().removeprefix("l").replace("∞", "inf"))
    except ValueError:
        p = math.nan
    if not p >= 1:
        raise ValueError(
            f"--norm {text} is not a norm; use a number from 1 to inf, "
            "or --max-features for changes to few columns."
        )
    return p


def _split_names(given: list[str], names: tuple[str, ...]) -> list[str]:
    """Read ``a,b`` as two columns, unless a column has that very name."""
    return [
        name
        for text in given
        for name in ([text] if text in names else map(str.strip, text.split(",")))
    ]
