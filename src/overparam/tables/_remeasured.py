"""A second measurement of some of a table's samples, and which rows they are."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from overparam._options import option
from overparam._typing import Array, Indices
from overparam.tables._description import abridge, count
from overparam.tables._files import naming_the_file
from overparam.tables._schema import NewRows
from overparam.tables._table import Table

_SAME_TARGET = 0.01
"""Of the target's range. Another export may round it, and a row out of place differs by more."""


class Remeasured(NamedTuple):
    """The features ``X``, with NaN in gaps, that were measured again for ``rows`` of a table."""

    rows: Indices
    X: Array
    notes: list[str]


def read_remeasured(table: Table, path: str | PathLike[str], **file_format: Any) -> Remeasured:
    """Read a file with some of a table's samples, measured again.

    Columns are matched by name, and the target may be absent. Rows are matched by their labels.
    Without labels they go by position, so the file must then have all the table's rows.

    Parameters
    ----------
    table : Table
    path : path-like
    **file_format
        Settings of `FileFormat`, where they differ from the table's.

    Returns
    -------
    Remeasured
    """
    new, notes = table.schema.read(path, missing="drop", **file_format), []
    with naming_the_file(Path(path)):
        if new.gaps.any():
            row, column = np.argwhere(new.gaps)[0]
            first = f"{new.labels.name} {new.labels[row]}"
            first += f" has no number for {table.feature_names[column]!r}"
            if table.missing == "error":
                raise ValueError(
                    f"The {first}; correct it, or allow gaps with {option('missing', 'mean')}."
                )
            notes.append(f"Gaps show no difference; the {first}.")
        labels = _table_labels(table, new)
        by_label = new.has_labels and labels is not None and not _only_counts(new)
        # Labels in the table's own order add nothing, and need not tell the rows apart.
        by_label = by_label and _keys(labels) != _keys(new.labels)
        rows = _by_label(table, labels, new, notes) if by_label else _by_position(table, new)
        known = rows >= 0
        if np.array_equal(table.X_raw[rows[known]], new.X[known], equal_nan=True):
            raise ValueError("Its values are those of the table; give a separate measurement.")
    how = f"by {new.labels.name}" if by_label else "by position"
    matched = f"Remeasured: {count(int(known.sum()), 'row')} of {Path(path).name}, matched {how}."
    return Remeasured(rows[known], new.X[known], [matched, *notes])


def _table_labels(table: Table, new: NewRows) -> Any:
    """Return the table's labels of the same name as the new rows', or else the most alike."""
    if new.labels.name in table.label_columns:
        return table.label_columns[new.labels.name]
    given = set(_keys(new.labels))
    alike = [each for each in table.label_columns.values() if given.intersection(_keys(each))]
    return max(
        alike,
        key=lambda each: len(given.intersection(_keys(each))),
        default=table.label_columns.get(""),
    )


def _only_counts(new: NewRows) -> bool:
    """Return whether the labels are the row numbers that an export adds without a name."""
    is_unnamed = new.labels.name in ("label", "index") or new.labels.name.startswith(
        ("Unnamed", "column ")
    )
    return is_unnamed and _is_counter(new.labels)


def _is_counter(labels: Iterable[object]) -> bool:
    keys = _keys(labels)
    return any(keys == [*map(str, range(first, first + len(keys)))] for first in (0, 1))


def _by_label(table: Table, labels: Any, new: NewRows, notes: list[str]) -> Indices:
    """Return the row of each label, or -1 for one that the table left out."""
    scans, uses, rows = defaultdict[str, list[int]](list), Counter[str](), np.full(len(new.X), -1)
    for row, key in enumerate(_keys(labels)):
        scans[key].append(row)
    for position, key in enumerate(_keys(new.labels)):
        if key and key in scans:
            if (table.y[scans[key]] != table.y[scans[key][0]]).any():
                raise ValueError(
                    f"Rows of the table with different targets share the label {key!r}, so it "
                    f"names no sample; {_label_advice()}."
                )
            # The scans of a sample are paired in turn.
            rows[position] = scans[key][uses[key] % len(scans[key])]
            uses[key] += 1
    if (rows < 0).any():
        unknown = abridge(map(repr, new.labels[rows < 0]))
        lost_rows = table.missing == "drop" or table.schema.has_separate_target
        if (rows < 0).all() or not lost_rows:
            raise ValueError(
                f"The table has no row with the {new.labels.name} {unknown}; give only its own "
                f"samples, under the same labels ({abridge(map(repr, labels))})."
            )
        notes.append(f"Skipped, since they are not among the table's rows: {unknown}.")
    if _is_counter(new.labels):
        _check_targets(table, new, rows)
    return rows


def _by_position(table: Table, new: NewRows) -> Indices:
    if len(new.X) != len(table.X):
        raise ValueError(
            f"No labels say which of the table's {len(table.X):,} rows it repeats with its "
            f"{len(new.X):,}; {_label_advice()}."
        )
    _check_targets(table, new, rows := np.arange(len(new.X)))
    return rows


def _check_targets(table: Table, new: NewRows, rows: Indices) -> None:
    """Refuse rows that are paired by their order alone, if their targets show it to be wrong."""
    for name, y in zip(table.target_names, table.y.reshape(len(table.X), -1).T, strict=True):
        if (
            name in new.y
            and (np.abs(new.y[name] - y[rows]) > _SAME_TARGET * np.ptp(y))[rows >= 0].any()
        ):
            raise ValueError(
                f"Its {name!r} differs from the table's, so its rows are other samples or in "
                f"another order; {_label_advice()}."
            )


def _label_advice() -> str:
    return f"give both files a column of sample names, and name it with {option('index')}"


def _keys(labels: Any) -> list[str]:
    """Return labels as text. A spreadsheet or a typed format may hold 7 as 7.0."""
    return [str(label).strip().removesuffix(".0") for label in labels]
