"""Regression data from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from overparam._arrays import power_of_two
from overparam._memory import require_memory
from overparam._typing import Array
from overparam._validation import check_choice
from overparam.splits import label_duplicates
from overparam.tables._cells import Cells, Texts, object_array
from overparam.tables._description import Description, abridge, count
from overparam.tables._files import naming_the_file, read_cells
from overparam.tables._format import FileFormat
from overparam.tables._gaps import MISSING_CHOICES, impute, usable_rows
from overparam.tables._join import join_targets
from overparam.tables._roles import Roles, assign_roles
from overparam.tables._suspects import suspect_features

Names = str | int | Sequence[str | int] | None


@dataclass(frozen=True)
class _Recipe:
    """What a second file must follow to give the same features."""

    file_format: FileFormat
    missing: str
    asked: list[str]
    labels: list[str]
    levels: dict[str, list[str]] = field(default_factory=dict)
    fill: Array | None = None
    width: int = 0


@dataclass(frozen=True, eq=False)
class Table:
    """Features and targets in the file's units, with an account of how they were read.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,) or (n_samples, n_targets)
    feature_names, target_names : tuple of str
        One-hot columns come last, named ``column=level``.
    frozen : ndarray of bool, shape (n_features,)
        True for one-hot columns, which an attack must leave alone.
    groups : ndarray of int, shape (n_samples,), or None
        A label shared by duplicate rows and by rows of one group; None if every row stands alone.
    description : Description
    """

    X: Array = field(repr=False)
    y: Array = field(repr=False)
    feature_names: tuple[str, ...] = field(repr=False)
    target_names: tuple[str, ...]
    frozen: NDArray[np.bool_] = field(repr=False)
    groups: NDArray[np.intp] | None = field(repr=False)
    description: Description = field(repr=False)
    _labels: NDArray[Any] = field(repr=False)
    _recipe: _Recipe = field(repr=False)

    @cached_property
    def index(self) -> Texts:
        """The rows' labels, or else their numbers in the file, as text."""
        return object_array(list(map(str, self._labels.tolist())))

    @cached_property
    def deviations(self) -> Array:
        """Each feature's standard deviation (``ddof=0``); exactly 0 for a constant one."""
        # The unit keeps the squares from overflowing.
        unit = power_of_two(np.abs(self.X).max(axis=0))
        return np.where(np.ptp(self.X, axis=0) == 0, 0.0, (self.X / unit).std(axis=0) * unit)

    @property
    def scales(self) -> Array:
        """What to divide each feature by: its deviation, or 1 if it is constant."""
        return np.where(self.deviations > 0, self.deviations, 1.0)

    def to_frame(self) -> pd.DataFrame:
        """Return the features, then the targets, as a labelled DataFrame."""
        names = [*self.feature_names, *self.target_names]
        return pd.DataFrame(np.column_stack([self.X, self.y]), index=self.index, columns=names)

    def read_matching(
        self, path: str | PathLike[str], target_file: str | PathLike[str] | None = None
    ) -> "Table":
        """Read a test file into the same features, whatever the order of its columns.

        One-hot levels and imputed values are those of this table.
        """
        path = Path(path)
        # Where the first file's data ended says nothing about this one.
        file_format = replace(self._recipe.file_format, last_row=None)
        recipe = replace(self._recipe, file_format=file_format)
        cells, joined = _read(path, target_file, recipe)
        with naming_the_file(path):
            width = len(cells.own_columns())
            if cells.names[0] == "1" and width != recipe.width:
                raise ValueError(
                    f"It has {width} numbered columns where {self.description.file} has "
                    f"{recipe.width}; give both files the same columns."
                )
            # A lone target may be named after its file.
            targets = joined if len(joined) == len(self.target_names) == 1 else self.target_names
            numeric = self.feature_names[: int(np.sum(~self.frozen))]
            roles = Roles(cells.find(targets), cells.find(numeric), cells.find(recipe.levels))
            used = {*roles.targets, *roles.numeric, *roles.categorical}
            ignored = {
                name: f"not a feature of {self.description.file}"
                for column, name in enumerate(cells.names)
                if column not in used
            }
            table = _build(path, cells, roles, ignored, recipe)
        return replace(table, feature_names=self.feature_names, target_names=self.target_names)

    def __str__(self) -> str:
        return str(self.description)


def read_table(
    path: str | PathLike[str],
    target: Names = None,
    *,
    target_file: str | PathLike[str] | None = None,
    drop: Names = None,
    one_hot: Names = None,
    groups: str | None = None,
    index: str | None = None,
    missing: str = "error",
    **file_format: Any,
) -> Table:
    """Read regression data from a text, spreadsheet, Parquet, NumPy, MATLAB or R file.

    Every numeric column without another role is a feature. Text columns are left out, and an
    unnamed first column is the index. Print the result to see what was taken for what.

    Parameters
    ----------
    path : path-like
    target : str or list of str
        Columns or variables to predict. Letter case and stray spaces do not matter. In a file
        without a header, columns are called 1, 2, ...; ``"first"`` and ``"last"`` always work.
    target_file : path-like, optional
        A second file with the targets. ``target`` may be left out if it has one numeric column.
    drop : str or list of str, optional
        Columns to leave out.
    one_hot : str or list of str, optional
        Columns to encode as one frozen 0/1 feature for each level.
    groups : str, optional
        A column whose equal values mark rows that belong in one fold.
    index : str, optional
        A column that labels the rows.
    missing : {"error", "drop", "mean", "median"}
        What to do about a missing or non-numeric cell in a numeric column: report it, drop its
        row, or impute it. A target is never imputed; its row is dropped.
    **file_format
        ``separator``, ``decimal``, ``encoding``, ``header_row``, ``first_row``, ``last_row``,
        ``sheet``, ``variable`` and ``transpose``; see `overparam.tables.FileFormat`.

    Returns
    -------
    Table

    Raises
    ------
    ValueError
        If the file is flawed or ambiguous. The message spells options as the command line does:
        ``--header-row`` is ``header_row`` here.
    """
    path = Path(path)
    check_choice(missing, "missing", MISSING_CHOICES)
    targets, *others = map(_as_list, (target, drop, one_hot, groups, index))
    asked = [name for names in (targets, *others) for name in names]
    labels = [name for names in others[1:] for name in names]
    for option in file_format:
        check_choice(option, "option", [setting.name for setting in fields(FileFormat)])
    recipe = _Recipe(FileFormat(**file_format), missing, asked, labels)
    cells, joined = _read(path, target_file, recipe)
    with naming_the_file(path):
        if not targets and len(joined) != 1:
            choices = abridge(joined or cells.names)
            raise ValueError(f"Name the column to predict with --target, from: {choices}.")
        roles, ignored = assign_roles(cells, targets or joined, *others)
        return _build(path, cells, roles, ignored, recipe)


def _as_list(names: Names) -> list[str]:
    if names is None:
        return []
    return [str(names)] if isinstance(names, str | int | float) else [str(name) for name in names]


def _read(
    path: Path, target_file: str | PathLike[str] | None, recipe: _Recipe
) -> tuple[Cells, list[str]]:
    """Return the cells of both files, and the names of the second one's numeric columns."""
    with naming_the_file(path):
        cells = read_cells(path, recipe.file_format, recipe.asked, recipe.labels)
    if target_file is None:
        return cells, []
    with naming_the_file(Path(target_file)):
        return join_targets(
            cells, Path(target_file), recipe.file_format, recipe.asked, recipe.labels
        )


def _build(
    path: Path, cells: Cells, roles: Roles, ignored: dict[str, str], recipe: _Recipe
) -> Table:
    names, notes = cells.names, cells.notes
    rows = usable_rows(cells, roles, recipe.missing)
    X = cells.numbers(roles.numeric)
    X = X if len(rows) == len(X) else X[rows]
    y = cells.numbers(roles.targets)[rows]
    feature_names = [names[column] for column in roles.numeric]
    fill = impute(X, feature_names, recipe.missing, recipe.fill, notes)
    notes += suspect_features(X, y, feature_names)

    levels: dict[str, list[str]] = {}
    indicators = []
    known_levels = iter(recipe.levels.values())
    for column in roles.categorical:
        labels, name = cells.labels(column)[rows], names[column]
        levels[name] = next(known_levels, []) or sorted(set(labels) - {""})
        require_memory(
            9 * len(rows) * (len(feature_names) + len(levels[name])),
            f"One-hot encoding the {len(levels[name]):,} levels of {name!r}",
            "leave the column out, or give it to --groups or --index",
        )
        codes = pd.Index(levels[name]).get_indexer(labels)
        indicators.append(codes[:, None] == np.arange(len(levels[name])))
        feature_names += [f"{name}={level}" for level in levels[name]]
        if unknown := set(labels[codes < 0]):
            shown = abridge(map(repr, sorted(unknown)))
            notes.append(f"{name} has no one-hot column for {shown}; those rows get zeros.")
    if indicators:
        X = np.hstack([X, *indicators])

    groups = label_duplicates(X)
    if duplicates := len(X) - 1 - int(groups.max()):
        notes.append(f"{count(duplicates, 'row')} with the features of an earlier row.")
    if roles.groups is not None:
        groups = label_duplicates(groups, cells.labels(roles.groups)[rows])
    index = cells.index if roles.index is None else cells.labels(roles.index)
    description = Description(
        file=path.name,
        n_rows=len(X),
        roles={
            "Target": tuple(names[column] for column in roles.targets),
            "Features": tuple(feature_names),
            "Frozen": tuple(feature_names[len(roles.numeric) :]),
            "Groups": () if roles.groups is None else (names[roles.groups],),
        },
        index=cells.index_name if roles.index is None else names[roles.index],
        ignored=ignored,
        notes=tuple(notes),
    )
    return Table(
        X=X,
        y=y[:, 0] if y.shape[1] == 1 else y,
        feature_names=description.roles["Features"],
        target_names=description.roles["Target"],
        frozen=np.arange(X.shape[1]) >= len(roles.numeric),
        groups=groups if groups.max() + 1 < len(X) else None,
        _labels=(cells.rows if index is None else index)[rows],
        description=description,
        _recipe=replace(recipe, levels=levels, fill=fill, width=len(cells.own_columns())),
    )
