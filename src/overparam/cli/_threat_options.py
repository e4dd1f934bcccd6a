"""Options that say how the inputs may change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from overparam.cli._console import options_of

if TYPE_CHECKING:
    from overparam._typing import DataFrame
    from overparam.tables import Table
    from overparam.threat import Threat


threat_option = options_of("Threat")


class Drift(StrEnum):
    """Changes that move a whole spectrum, each a polynomial along the columns."""

    OFFSET = "offset"
    LINEAR = "linear"
    SMOOTH = "smooth"


_UNIT_SCALE = 1e-12  # a scale this near to 1 in every column is that of standardised data
_DRIFT_DEGREE = {Drift.OFFSET: 0, Drift.LINEAR: 1, Drift.SMOOTH: 3}
_DRIFT_WORDS = {
    Drift.OFFSET: "the whole row offset",
    Drift.LINEAR: "the whole row offset and tilted",
    Drift.SMOOTH: "the whole row drifting along a cubic curve",
}


@dataclass(frozen=True)
class Radius:
    """A size in the file's units, or a share of a column's standard deviation."""

    size: float
    relative: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read ``0.5`` or ``1%``."""
        number = text.strip().removesuffix("%")
        try:
            size = float(number)
        except ValueError:
            size = math.nan
        if not 0 <= size < math.inf:
            raise ValueError(
                f"{text!r} is not a radius; use a number >= 0 such as 0.05, "
                "or a share of the standard deviation such as 1%."
            )
        relative = number != text.strip()
        return cls(size / 100 if relative else size, relative)

    def __str__(self) -> str:
        return f"{100 * self.size:g}%" if self.relative else f"{self.size:g}"


@dataclass(frozen=True)
class ThreatOptions:
    norm: Annotated[
        list[str] | None,
        threat_option("Norm of the input change, from 1 to inf. Repeatable. Default: inf.", "P"),
    ] = None
    radius: Annotated[
        list[str] | None,
        threat_option(
            "Size of the change: 1% is a share of each column's standard deviation, "
            "a bare number is in the file's units. Repeatable. Default: 1%.",
            "SIZE",
        ),
    ] = None
    radii: Annotated[
        Path | None,
        threat_option(
            "Table of column names and their own sizes; other columns take --radius.", "FILE"
        ),
    ] = None
    freeze: Annotated[
        list[str] | None, threat_option("A column that never changes. Repeatable.", "COLUMN")
    ] = None
    max_features: Annotated[
        int | None, threat_option("At most this many columns change.", "K", min=1)
    ] = None
    drift: Annotated[
        Drift | None,
        threat_option(
            "For spectra: the row moves as a whole, by a constant, a line or a cubic. "
            "A percentage is then a share of the columns' mean standard deviation."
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

    def for_table(self, table: "Table") -> list["Threat"]:
        """Return `threats` for a table's features, with its one-hot columns frozen."""
        import pandas as pd

        X = pd.DataFrame(table.X_raw, columns=table.feature_names, copy=False)
        freeze = [*(self.freeze or ()), *X.columns[table.frozen]]
        return replace(self, freeze=freeze).threats(X)

    def threats(self, X: "DataFrame") -> list["Threat"]:
        """Return a threat on these raw columns for each of `sizes`. NaN cells are gaps."""
        import numpy as np

        from overparam._rounding import column_spread
        from overparam._validation import column_names, unknown_column
        from overparam.threat import Threat

        names = column_names(X) or ()
        own = {} if self.radii is None else _read_radii(self.radii, names)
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
            threats.append(
                Threat(
                    p,
                    size,
                    scale=None if np.allclose(scale, 1, rtol=_UNIT_SCALE, atol=0) else scale,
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


def _read_radii(path: Path, names: Sequence[str]) -> dict[str, Radius]:
    """Read a name and a radius from each row, or a row of names above a row of radii."""
    from overparam._validation import unknown_column
    from overparam.tables import read_rows

    known, rows = {_comparable(name): name for name in names}, read_rows(path)
    first = [_comparable(cell) in known for cell in rows[0]]
    if len(rows) == 2 and (len(first) != 2 or all(first)):
        rows = list(zip(*rows, strict=True))
    elif not first[0] and not rows[0][-1].lstrip(".")[:1].isdigit():
        rows = rows[1:]
    if not rows or len(rows[0]) != 2:
        raise ValueError(f"{path.name} is no table of radii; give a name and a radius on each row.")
    radii = {}
    for given, text in rows:
        if (name := known.get(_comparable(given))) is None:
            raise ValueError(f"{path.name}: {unknown_column(given, names)}")
        if name in radii:
            raise ValueError(f"{path.name}: {name!r} is listed twice; keep one of its radii.")
        try:
            radii[name] = Radius.parse(text)
        except ValueError as error:
            raise ValueError(f"{path.name}: For {name!r}, {error}") from None
    return radii


def _comparable(name: str) -> str | float:
    """Let the wavelength 900.50 match 900.5, as which the reader returns it."""
    try:
        return float(name) if name[-1:].isdigit() else name
    except ValueError:
        return name
