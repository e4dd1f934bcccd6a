"""Telling the spectrum from the other columns of a table."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from overparam._typing import Array, Indices

_NUMBER = re.compile(r"\d+(?:[.,]\d+)?(?:[eE][+-]\d+)?")
_THOUSANDS_MARK = re.compile(r"(?<=\d)[.,\s](?=\d{3}(?!\d))")
_DIGITS_AND_MARKS = re.compile(r"[\d\s.,+-]")
_SHORTEST_SPECTRUM = 8
"""Fewer columns that are named alike, such as T1 to T4, are no spectrum beside other columns."""


def find_spectrum(names: Sequence[str], frozen: ArrayLike | None = None) -> Indices:
    """Return the positions of the columns that form the spectrum, in the order of their axis.

    They are the largest family of names that differ only in a number, such as ``900``, ``902``
    or ``NIR.900 nm``, ``NIR.902 nm``. Without such a family, they are all the columns.

    Parameters
    ----------
    names : sequence of str
    frozen : array of bool, optional
        Columns that cannot be part of it, such as one-hot columns.

    Returns
    -------
    ndarray of int

    Examples
    --------
    >>> find_spectrum(["temperature", "904 nm", "900 nm", "902 nm"])
    array([2, 3, 1])
    """
    usable = np.flatnonzero(~np.broadcast_to(False if frozen is None else frozen, len(names)))
    families = defaultdict(list)
    for column in usable.tolist():
        if _NUMBER.search(name := str(names[column])):
            families[_DIGITS_AND_MARKS.sub("", _NUMBER.sub("", name))].append(column)
    largest = np.array(max(families.values(), key=len, default=[]), dtype=np.intp)
    if len(largest) < _SHORTEST_SPECTRUM and 2 * len(largest) <= len(usable):
        return usable
    axis = [str(names[column]) for column in largest.tolist()]
    if axis_positions(axis) is not None:
        return largest
    return largest[np.argsort(_readings(axis)[0], kind="stable")]


def axis_positions(names: Sequence[str]) -> Array | None:
    """Return the numbers in a spectrum's names, if each has one and they only rise or fall."""
    if len(names) < 2 or not all(map(_NUMBER.search, names)):
        return None
    ordered = (each for each in _readings(names) if abs(np.sign(np.diff(each)).mean()) == 1)
    return next(ordered, None)


def _readings(names: Sequence[str]) -> list[Array]:
    """Return the numbers in the names, read in several ways, the likelier first."""
    # In "X1.9", "X1.10" the stem is no part of the number, but in "1.9", "1.95" it is.
    shared = os.path.commonprefix(list(names))  # noqa: RUF071  These are no paths.
    stem = re.sub(r"\d+$", "", shared)
    starts = (0, len(stem)) if re.match(r"-?\d|-$", stem) else (len(stem), 0)
    texts = [[name[start:] for name in names] for start in starts]
    texts.append([_THOUSANDS_MARK.sub("", name) for name in names])
    return [np.array(list(map(_first_number, each))) for each in texts]


def _first_number(text: str) -> float:
    if (found := _NUMBER.search(text)) is None:
        return 0.0
    return float(found[0].replace(",", ".")) * (-1 if text.startswith("-") else 1)
